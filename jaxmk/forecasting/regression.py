"""Any learner, in float64, on targets taken about their average."""

from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float

from .._core import as_float, as_rows, is_traced, on_host, require_finite

if TYPE_CHECKING:
    from ..learners import Learner

Targets = Float[np.ndarray, "n m"]


def concrete(values: ArrayLike, name: str) -> np.ndarray:
    """Finite float64 samples of shape (n,) or (n, d)."""
    if is_traced(values):
        raise ValueError(f"{name} is traced. Under jit, vmap or grad, use a learner directly.")
    array = np.asarray(as_float(values, name, np.float64))
    require_finite(as_rows(array, name, np.float64), name)
    return array


def target_rows(y: ArrayLike, shape: tuple[int, ...] | None = None, name: str = "y") -> Targets:
    """Targets as rows. Those of an update must have the `shape` of one in the fit."""
    rows = np.asarray(as_rows(concrete(y, name), name, np.float64))
    if shape is None and not len(rows):
        raise ValueError(f"{name} is empty: a fit needs at least one sample.")
    if shape is not None and rows.shape[1] != int(np.prod(shape)):
        raise ValueError(
            f"{name} has shape {np.shape(y)}, but the fit had targets of shape {shape} each."
        )
    return rows


class CenteredModel(eqx.Module):
    """Regularisation shrinks it towards `center`, so a large mean costs no accuracy."""

    model: Any
    center: Float[np.ndarray, " m"]

    def predict(self, x: ArrayLike) -> Targets:
        """The estimates at concrete inputs."""
        with jax.enable_x64(True):
            return np.asarray(self.model.predict(concrete(x, "x"))) + self.center

    def predict_then_update(self, x: ArrayLike, y: Targets) -> tuple[Targets, "CenteredModel"]:
        """The predictions before each sample, and the model after all of them."""
        if not hasattr(self.model, "update"):
            raise ValueError("A ridge fit cannot be updated. Fit with KernelRLS or KernelSGD.")
        with jax.enable_x64(True):
            before, model = self.model.predict_then_update(concrete(x, "x"), y - self.center)
            return np.asarray(before) + self.center, CenteredModel(on_host(model), self.center)


def fit_centered(learner: "Learner", x: ArrayLike, y: Targets) -> CenteredModel:
    """The learner's fit of y about its average."""
    if not hasattr(learner, "fit"):
        raise ValueError(f"Expected a learner such as mk.KernelRidge(kernel), but got {learner!r}.")
    center = y.mean(axis=0)
    with jax.enable_x64(True):
        return CenteredModel(on_host(learner.fit(concrete(x, "x"), y - center)), center)
