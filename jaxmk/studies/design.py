"""What a study compares, and how large it may be."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import equinox as eqx
import numpy as np

from .._core import count, limited_count, parameter
from ..bounds import Bound
from ..chains import AbstractChain, resolve_start
from ..learners import Learner
from ..sampling import MAX_SPACING, checked_offset

MAX_SEEDS = 10**6
MAX_SETTINGS = 10_000  # chains × schemes × learners
MAX_SAMPLE_SIZE = 10**8
MAX_NUM_SIZES = 1000
MAX_RESULTS = 5 * 10**7  # settings × sample sizes × seeds
MAX_CONFIG_BYTES = 10**7
MAX_HOSTS = 10_000
SCHEME_OPTIONS = {
    "trajectory": (),
    "diagonal": (),
    "capped": ("num_paths",),
    "skeleton": ("stride", "offset"),
    "blocks": ("block_length", "gap"),
    "independent": (),
}


class Scheme(eqx.Module):
    """A function of `jaxmk.sampling` that draws from a chain, and its options.

    A `num_paths`, `stride`, `block_length` or `gap` that is left out is chosen for each chain
    from the autocorrelation time of a pilot path.

    Examples:
        >>> str(mk.studies.Scheme("skeleton", stride=10))
        'skeleton stride=10'
    """

    name: str = eqx.field(static=True)
    options: tuple[tuple[str, int], ...] = eqx.field(static=True)

    def __init__(self, name: str, **options: int) -> None:
        if not isinstance(name, str) or name not in SCHEME_OPTIONS:
            raise ValueError(f"A scheme must be one of {list(SCHEME_OPTIONS)}, but is {name!r}.")
        allowed = SCHEME_OPTIONS[name]
        if unknown := [key for key in options if key not in allowed]:
            raise ValueError(f"{name} has no option {unknown[0]!r}; it has {list(allowed)}.")
        self.name = name
        least = {key: 0 if key in ("gap", "offset") else 1 for key in allowed if key in options}
        self.options = tuple(
            (key, limited_count(options[key], key, MAX_SPACING, at_least=least[key]))
            for key in least
        )
        if "stride" in options:
            checked_offset(options.get("offset", 0), options["stride"])

    def __str__(self) -> str:
        return " ".join([self.name, *(f"{key}={value}" for key, value in self.options)])


@dataclass(frozen=True, eq=False)
class Source:
    """A chain, where it starts, and what is learnt from it. A bare chain means `Source(chain)`.

    Attributes:
        chain: Any chain. If it does not know its stationary law or its conditional mean, these
            are estimated by simulation, and no bounds are given.
        start: The first state. None stands for the stationary law, but a `Chain` needs a start.
        target: A batched function, for regression data. Without it the next state is predicted.
        noise_scale: The standard deviation of the noise on regression data.
        noise: Its law, "gaussian" or "uniform".
    """

    chain: AbstractChain
    _: KW_ONLY
    start: Any = None
    target: Callable[[Any], Any] | None = None
    noise_scale: float = 0.0
    noise: str = "gaussian"

    def __post_init__(self) -> None:
        resolve_start(self.chain, self.start, None if self.start is not None else lambda key: key)


class Study:
    """Every combination of a chain, a sampling scheme and a learner, run for many seeds.

    Seed i draws the same random numbers in every combination, so differences between learners are
    paired, and results depend neither on the number of seeds nor on the devices.

    Args:
        chains: Chains or `Source`s, by name.
        learners: Learners, by name.
        sampling: Schemes, or their names.
        sample_sizes: The numbers of samples at which the true error is measured.
        seeds: The number of independent runs.
        bounds: Whether to work out the bounds that apply.
        failure_probability: The chance with which a bound may fail.
        memory_mb: The budget, on each device, for the seeds that run together.
        own_bounds: Further bounds on the excess risk, by name. Each is called as
            `bound(learner, problem, num_samples, failure_probability)`, and returns a
            `mk.bounds.Bound`, or None for a learner that it does not cover.

    Examples:
        >>> kernel = mk.kernels.Gaussian(1.0)
        >>> ridges = {f"ridge {value}": mk.KernelRidge(kernel, value) for value in (0.1, 0.001)}
        >>> study = mk.studies.Study({"bilinear": mk.catalog.Bilinear()}, ridges, seeds=100)
        >>> study.sample_sizes
        (100, 300, 1000, 3000, 10000)
    """

    def __init__(
        self,
        chains: Mapping[str, AbstractChain | Source],
        learners: Mapping[str, Learner],
        sampling: Iterable[str | Scheme] | str | Scheme = "trajectory",
        *,
        sample_sizes: Iterable[int] = (100, 300, 1000, 3000, 10_000),
        seeds: int = 64,
        bounds: bool = True,
        failure_probability: float = 0.05,
        memory_mb: float = 512,
        own_bounds: Mapping[str, Callable[..., Bound | None]] | None = None,
    ) -> None:
        self.chains = {
            name: each if isinstance(each, Source) else Source(each)
            for name, each in _named(chains, "chains", AbstractChain | Source).items()
        }
        self.learners = _named(learners, "learners", Learner)
        schemes = [sampling] if isinstance(sampling, str | Scheme) else list(sampling)
        self.sampling = tuple(s if isinstance(s, Scheme) else Scheme(s) for s in schemes)
        if not schemes or len(set(map(str, self.sampling))) < len(schemes):
            raise ValueError("sampling must list at least one scheme, and none of them twice.")
        sizes = sample_sizes if isinstance(sample_sizes, Iterable) else [sample_sizes]
        self.sample_sizes = tuple(sorted({count(size, "Each of sample_sizes") for size in sizes}))
        if not self.sample_sizes:
            raise ValueError("sample_sizes must list at least one size.")
        self.seeds = limited_count(seeds, "seeds", MAX_SEEDS)
        settings = len(self.chains) * len(self.learners) * len(self.sampling)
        _refuse_large_study(settings, self.sample_sizes, self.seeds)
        if not isinstance(bounds, bool | np.bool_):
            raise ValueError(f"bounds must be true or false, but is {bounds!r}.")
        self.bounds = bool(bounds)
        self.failure_probability = float(
            parameter(failure_probability, "failure_probability", above=0, below=1)
        )
        self.memory_mb = float(parameter(memory_mb, "memory_mb", above=0))
        self.own_bounds = _named(own_bounds, "own_bounds", Callable) if own_bounds else {}


def _named(items: Any, what: str, kind: Any) -> dict[str, Any]:
    if not isinstance(items, Mapping) or not items or not all(isinstance(k, str) for k in items):
        raise ValueError(f"{what} must be a dictionary from names to {what}, and not empty.")
    for name, item in items.items():
        if not isinstance(item, kind):
            kinds = " or ".join(each.__name__ for each in getattr(kind, "__args__", [kind]))
            raise ValueError(f"{what}[{name!r}] must be a {kinds}, but is a {type(item).__name__}.")
    return dict(items)


def refuse_many_settings(num_settings: int) -> None:
    """Raise `ValueError` if a grid is past its limit."""
    if num_settings > MAX_SETTINGS:
        raise ValueError(
            f"The grid has {num_settings:,} settings (chains × schemes × learners), past the limit "
            f"of {MAX_SETTINGS:,}. Shorten its lists, or split it into several studies."
        )


def _refuse_large_study(num_settings: int, sample_sizes: Sequence[int], seeds: int) -> None:
    """Raise `ValueError` if a study's sizes are past their limits, singly or together."""
    refuse_many_settings(num_settings)
    limited_count(max(sample_sizes), "Each of sample_sizes", MAX_SAMPLE_SIZE)
    limited_count(len(sample_sizes), "The number of sample_sizes", MAX_NUM_SIZES)
    if (num_results := num_settings * len(sample_sizes) * seeds) > MAX_RESULTS:
        raise ValueError(
            f"The study has {num_results:,} results (settings × sample sizes × seeds), past the "
            f"limit of {MAX_RESULTS:,}. Use fewer, or split it into several studies."
        )
