"""What every guarantee returns: a number, its parts, and the hypotheses it rests on."""

import abc
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from .._core import is_traced, namespace


class Hypothesis(eqx.Module):
    """One condition of a bound.

    Attributes:
        statement: The condition, in words.
        holds: False if it is violated.
        checked: False if it is taken on the caller's word.
    """

    statement: str = eqx.field(static=True)
    holds: Bool[Array, "*batch"]
    checked: bool = eqx.field(static=True)

    @property
    def status(self) -> str:
        """`"met"`, `"violated"` or `"assumed"`. A batch is violated if any member is. Eager."""
        if not np.all(self.holds):
            return "violated"
        return "met" if self.checked else "assumed"


def _everywhere(conditions: ArrayLike, value: bool = True) -> Bool[Array, ""]:
    # NumPy judges concrete conditions, for which JAX would compile a program.
    xp = namespace(conditions)
    return jax.device_put(xp.all(xp.asarray(conditions, bool) == value))


def check(statement: str, holds: ArrayLike) -> Hypothesis:
    """A hypothesis that is met or violated."""
    return Hypothesis(statement, _everywhere(holds), checked=True)


def assume(statement: str, unless: ArrayLike = False) -> Hypothesis:
    """A hypothesis taken on the caller's word, unless what is known contradicts it."""
    return Hypothesis(statement, _everywhere(unless, False), checked=False)


class Guarantee(eqx.Module):
    """A result that holds under its hypotheses. It is a pytree, and prints as a small table.

    Attributes:
        hypotheses: Each condition as met, violated or assumed.
        asymptotic: False if it holds at every sample size, and True if only in the limit of many.
    """

    hypotheses: tuple[Hypothesis, ...] = eqx.field(kw_only=True)
    asymptotic: bool = eqx.field(static=True, kw_only=True)
    _printed: ClassVar[tuple[str, ...]] = ()

    @property
    def valid(self) -> Bool[Array, "*batch"]:
        """Whether no hypothesis is violated."""
        return all_hold(self.hypotheses)

    @abc.abstractmethod
    def _title(self) -> str: ...

    def _figures(self) -> Iterable[tuple[str, ArrayLike]]:
        return ((name, getattr(self, name)) for name in self._printed)

    def __repr__(self) -> str:
        if is_traced(self):
            return f"{self._title()} (traced)"
        rows = [(name, _number(figure)) for name, figure in self._figures()]
        rows.append(("kind", "asymptotic" if self.asymptotic else "finite-sample"))
        rows += [(each.status, each.statement) for each in self.hypotheses]
        width = max(len(name) for name, _ in rows)
        return "\n".join([self._title(), *(f"  {name:<{width}}  {text}" for name, text in rows)])


def all_hold(hypotheses: Iterable[Hypothesis]) -> Bool[Array, "*batch"]:
    """Whether none is violated."""
    holds = [each.holds for each in hypotheses]
    xp = namespace(holds)
    return jax.device_put(xp.all(xp.asarray(holds, bool), axis=0))


class Bound(Guarantee):
    """An upper bound with its hypotheses. It is a pytree, and prints as a small table.

    Attributes:
        quantity: What is bounded.
        source: Where the result comes from.
        formula_value: What the formula gives, whether or not its hypotheses hold.
        terms: The named parts and constants of the formula.
        hypotheses: Each condition as met, violated or assumed.
        trivial: What holds with no data, such as the error of the zero function; inf if unknown.
        asymptotic: False if it holds at every sample size, and True if only in the limit of many.

    Examples:
        >>> flip = mk.FiniteChain([[0.0, 1.0], [1.0, 0.0]])
        >>> bound = mk.bounds.mean_deviation(flip, 1000, start=0)
        >>> bool(bound.valid), float(bound.value), bound.hypotheses[0].status
        (False, inf, 'violated')
    """

    quantity: str = eqx.field(static=True)
    source: str = eqx.field(static=True)
    formula_value: Float[Array, "*shape"]
    terms: Mapping[str, Array]
    trivial: Float[Array, "*shape"]

    def __init__(
        self,
        quantity: str,
        source: str,
        formula_value: ArrayLike,
        terms: Mapping[str, ArrayLike],
        hypotheses: Iterable[Hypothesis],
        trivial: ArrayLike = np.inf,
        *,
        asymptotic: bool = False,
    ) -> None:
        self.quantity, self.source, self.asymptotic = quantity, source, asymptotic
        # An infinite constant times a vanishing one bounds nothing.
        self.formula_value = jnp.where(jnp.isnan(formula_value), jnp.inf, formula_value)
        # JAX would sort the keys of a plain dict.
        self.terms = OrderedDict((name, jnp.asarray(term)) for name, term in terms.items())
        self.hypotheses = tuple(hypotheses)
        self.trivial = jnp.asarray(trivial, self.formula_value.dtype)

    @property
    def value(self) -> Float[Array, "*shape"]:
        """The guarantee: `formula_value` if the bound is valid, and otherwise inf."""
        valid, value = self.valid, self.formula_value
        valid = valid.reshape(valid.shape + (1,) * (value.ndim - valid.ndim))
        return jnp.where(valid, value, jnp.inf)

    def _title(self) -> str:
        return f"Bound on {self.quantity} ({self.source})"

    def _figures(self) -> Iterable[tuple[str, ArrayLike]]:
        yield "value", self.value
        if not np.all(self.valid):
            yield "formula (no guarantee)", self.formula_value
        yield "trivial", self.trivial
        yield from self.terms.items()


def _number(value: ArrayLike) -> str:
    array = np.asarray(value, float)
    if array.size == 1:
        return f"{array.item():.4g}"
    return f"{array.min():.4g} to {array.max():.4g} over {array.size} values" if array.size else ""


def settle(
    bound: Bound, known: Sequence[Hypothesis], trivial: ArrayLike, extra: Iterable[Hypothesis] = ()
) -> Bound:
    """The bound with what is known in place of its assumptions.

    A known hypothesis replaces the one with which its statement begins. A violation that the
    formula found stands, and the `extra` hypotheses are appended.
    """

    def settled(old: Hypothesis) -> Hypothesis:
        new = next((each for each in known if each.statement.startswith(old.statement)), old)
        return Hypothesis(new.statement, new.holds & old.holds, new.checked)

    hypotheses = [*map(settled, bound.hypotheses), *extra]
    parts = bound.quantity, bound.source, bound.formula_value, bound.terms
    return Bound(*parts, hypotheses, trivial, asymptotic=bound.asymptotic)


def with_terms(bound: Bound, terms: Mapping[str, Array]) -> Bound:
    """The bound with further terms."""
    return eqx.tree_at(lambda old: old.terms, bound, OrderedDict({**bound.terms, **terms}))
