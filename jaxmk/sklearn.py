"""The learners as scikit-learn regressors. They compute in float64 and return NumPy arrays.

Each builds a learner from its parameters, and keeps the model in `model_`. This needs the `sklearn`
extra.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jax.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from . import kernels
from ._core import on_host
from .kernels import Kernel
from .learners import KernelRidge, KernelRLS, KernelSGD, Model, OnlineModel
from .solvers import Solver

__all__ = ["KernelRLSRegressor", "KernelRidgeRegressor", "KernelSGDRegressor"]

_NAMED_KERNELS: dict[str, Any] = {
    "gaussian": kernels.Gaussian,
    "laplacian": kernels.Laplacian,
    "matern32": kernels.Matern32,
    "matern52": kernels.Matern52,
}


# scikit-learn reads an estimator's parameters from its constructor, and prints them itself.
@dataclass(eq=False, repr=False)
class _Regressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    _learner_type: ClassVar[Callable[..., Any]]

    kernel: str | Kernel = "gaussian"
    _: KW_ONLY
    lengthscale: ArrayLike | None = None
    solver: Solver | None = None
    center: bool | None = None

    def _learner(self, num_inputs: int) -> Any:
        """The learner that has the estimator's parameters, and its own default for each None."""
        given = {name: each for name, each in self.get_params(False).items() if each is not None}
        given.pop("lengthscale", None)
        return type(self)._learner_type(**given | {"kernel": self._kernel(num_inputs)})

    def _kernel(self, num_inputs: int) -> Kernel:
        if not isinstance(self.kernel, str):
            if self.lengthscale is not None:
                raise ValueError("lengthscale goes with a kernel's name. A kernel has its own.")
            return self.kernel
        if self.kernel not in _NAMED_KERNELS:
            raise ValueError(
                f"kernel must be a jaxmk kernel or one of {', '.join(_NAMED_KERNELS)}, but is "
                f"{self.kernel!r}."
            )
        # The default is scikit-learn's own: gamma = 1 / (number of inputs).
        lengthscale = np.sqrt(num_inputs / 2) if self.lengthscale is None else self.lengthscale
        return _NAMED_KERNELS[self.kernel](lengthscale)

    def _samples(self, x: Any, y: Any, reset: bool) -> tuple[np.ndarray, np.ndarray]:
        x, y = validate_data(
            self, x, y, reset=reset, dtype=np.float64, multi_output=True, y_numeric=True
        )
        return x, np.asarray(y, np.float64)

    def _keep(self, model: Model) -> Self:
        # As NumPy arrays, the float64 values survive pickling where x64 mode is off.
        self.model_ = on_host(model)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The predictions for inputs of shape (q, d)."""
        check_is_fitted(self, "model_")
        points = validate_data(self, X, reset=False, dtype=np.float64)
        with jax.enable_x64(True):
            return np.array(self.model_.predict(points))


class _OnlineRegressor(_Regressor):
    model_: OnlineModel

    def fit(self, X: Any, y: Any) -> Self:
        """Learn afresh from the rows of X (n, d) and y (n,) or (n, m), in order."""
        x, y = self._samples(X, y, reset=True)
        with jax.enable_x64(True):
            return self._keep(self._learner(x.shape[1]).fit(x, y))

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Go on learning from further rows, with the parameters of the first call."""
        if not hasattr(self, "model_"):
            return self.fit(X, y)
        x, y = self._samples(X, y, reset=False)
        with jax.enable_x64(True):
            return self._keep(self.model_.update(x, y))


@dataclass(eq=False, repr=False, kw_only=True)
class KernelRidgeRegressor(_Regressor):
    """`KernelRidge` for scikit-learn, whose `KernelRidge` has alpha = n · regularization.

    Args:
        kernel: "gaussian", "laplacian", "matern32", "matern52", or any jaxmk kernel.
        lengthscale: For a named kernel. The default is √(d / 2), for d inputs.
        regularization: λ.
        solver: As for the learner.
        center: As for the learner. True is like scikit-learn's `fit_intercept`.

    Examples:
        >>> from jaxmk.sklearn import KernelRidgeRegressor
        >>> x = np.linspace(0, 3, 50)[:, None]
        >>> KernelRidgeRegressor().fit(x, np.sin(x[:, 0])).score(x, np.sin(x[:, 0])) > 0.99
        True
    """

    _learner_type = KernelRidge

    regularization: ArrayLike = 1e-3

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X (n, d) and y (n,) or (n, m). A weight of 2 is the same as repeating the row."""
        x, y = self._samples(X, y, reset=True)
        if sample_weight is not None:
            sample_weight = _check_sample_weight(sample_weight, x)
        with jax.enable_x64(True):
            return self._keep(self._learner(x.shape[1]).fit(x, y, weights=sample_weight))


@dataclass(eq=False, repr=False, kw_only=True)
class KernelRLSRegressor(_OnlineRegressor):
    """`KernelRLS` for scikit-learn, whose `KernelRidge` has alpha = penalty.

    `kernel` and `lengthscale` are as for `KernelRidgeRegressor`, and the rest as for the learner.
    """

    _learner_type = KernelRLS

    penalty: float = 0.1
    forgetting: float | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class KernelSGDRegressor(_OnlineRegressor):
    """`KernelSGD` for scikit-learn. `fit` makes one pass over the rows.

    `kernel` and `lengthscale` are as for `KernelRidgeRegressor`, and the rest as for the learner,
    whose default a `regularization` of None stands for.
    """

    _learner_type = KernelSGD

    step_size: Any = None
    regularization: Any = None
    average: bool = False
