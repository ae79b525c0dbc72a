"""Naming a learner's hyperparameters, and choosing those to tune."""

from collections.abc import Mapping, Sequence

import equinox as eqx
import jax
import numpy as np
from jax.typing import ArrayLike

from .._core import with_fields
from ..learners import KernelLearner, KernelRLS, KernelSGD, Learner, PowerDecay

_SCHEDULE_OFFSETS = ("step_size.offset", "regularization.offset")
_FIRST_FORGETTING = 0.999


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def hyperparameters(learner: Learner) -> dict[str, np.ndarray]:
    """The floating leaves of a concrete learner, by names such as `kernel.lengthscale`."""
    return {
        _name(path): np.asarray(leaf, np.float64)
        for path, leaf in jax.tree.leaves_with_path(learner)
        if eqx.is_inexact_array_like(leaf)
        and not _name(path).startswith(("initial_function", "solver."))
    }


def with_values(learner: Learner, values: Mapping[str, ArrayLike]) -> Learner:
    """The learner with the named hyperparameters replaced."""
    return jax.tree.map_with_path(lambda path, leaf: values.get(_name(path), leaf), learner)


def select(
    learner: Learner, trainable: str | Sequence[str] | None, kernel_peak: float
) -> tuple[Learner, tuple[str, ...]]:
    """The full names to tune, and the learner with a number in place of each None among them."""
    spelled_out = _spelled_out(learner, kernel_peak)
    values = hyperparameters(spelled_out)
    if trainable is None:
        names = [name for name in values if _is_tuned_by_default(learner, name, values)]
    else:
        wanted = [trainable] if isinstance(trainable, str) else trainable
        if not isinstance(wanted, list | tuple | set) or not all(
            isinstance(w, str) for w in wanted
        ):
            raise ValueError(
                f"trainable must be a name or a list of names, out of {', '.join(values)}, but is "
                f"a {type(trainable).__name__}."
            )
        for word in wanted:
            if not any(_matches(word, name) for name in values):
                raise ValueError(
                    f"This learner has no hyperparameter {word!r}. Choose from {', '.join(values)}."
                )
        names = [name for name in values if any(_matches(word, name) for word in wanted)]
    if not names:
        raise ValueError("There is nothing to tune: name a hyperparameter in trainable.")
    fields = {name.partition(".")[0] for name in names}
    changes = {field: getattr(spelled_out, field) for field in fields}
    return with_fields(learner, **changes), tuple(names)


def _spelled_out(learner: Learner, kernel_peak: float) -> Learner:
    if isinstance(learner, KernelRLS) and learner.forgetting is None:
        return with_fields(learner, forgetting=np.float64(_FIRST_FORGETTING))
    if isinstance(learner, KernelSGD) and learner.step_size is None:
        first_step, _ = eqx.filter_jit(KernelSGD.schedule)(learner, 0, np.float64(kernel_peak))
        return with_fields(learner, step_size=PowerDecay(float(first_step), 0.5))
    return learner


def _matches(word: str, name: str) -> bool:
    """Whether the word is a run of the name's parts. A schedule's offset needs its full name."""
    return word == name if name in _SCHEDULE_OFFSETS else f".{word}." in f".{name}."


def _is_tuned_by_default(learner: Learner, name: str, values: dict[str, np.ndarray]) -> bool:
    if not isinstance(learner, KernelLearner):
        return True
    if isinstance(learner, KernelRLS) and name == "forgetting":
        return learner.forgetting is not None
    if (
        name in ("regularization.initial", "regularization.power")
        and not values["regularization.initial"].any()
    ):
        return False
    is_switched_off = name.endswith(".offset") and not values[name].any()
    return name not in _SCHEDULE_OFFSETS and not is_switched_off
