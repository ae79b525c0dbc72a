"""Estimators that build a learner from their parameters and keep its model in `model_`."""

import abc
from typing import Any, Self

import jax
import numpy as np
from jax.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from .. import kernels
from .._core import on_host
from ..kernels import Kernel
from ..learners import KernelRidge, KernelRLS, KernelSGD, Model, OnlineModel
from ..solvers import Solver

_NAMED_KERNELS: dict[str, Any] = {
    "gaussian": kernels.Gaussian,
    "laplacian": kernels.Laplacian,
    "matern32": kernels.Matern32,
    "matern52": kernels.Matern52,
}


class _Regressor(MultiOutputMixin, RegressorMixin, BaseEstimator, abc.ABC):
    kernel: str | Kernel
    lengthscale: ArrayLike | None

    @abc.abstractmethod
    def _learner(self, kernel: Kernel) -> Any: ...

    def _fitted_learner(self, num_inputs: int) -> Any:
        if not isinstance(self.kernel, str):
            if self.lengthscale is not None:
                raise ValueError("lengthscale goes with a kernel's name. A kernel has its own.")
            return self._learner(self.kernel)
        if self.kernel not in _NAMED_KERNELS:
            raise ValueError(
                f"kernel must be a jaxmk kernel or one of {', '.join(_NAMED_KERNELS)}, but is "
                f"{self.kernel!r}."
            )
        # The default is scikit-learn's own: gamma = 1 / (number of inputs).
        lengthscale = np.sqrt(num_inputs / 2) if self.lengthscale is None else self.lengthscale
        return self._learner(_NAMED_KERNELS[self.kernel](lengthscale))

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
            return self._keep(self._fitted_learner(x.shape[1]).fit(x, y))

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Go on learning from further rows, with the parameters of the first call."""
        if not hasattr(self, "model_"):
            return self.fit(X, y)
        x, y = self._samples(X, y, reset=False)
        with jax.enable_x64(True):
            return self._keep(self.model_.update(x, y))


class KernelRidgeRegressor(_Regressor):
    """`KernelRidge` for scikit-learn, whose `KernelRidge` has alpha = n · regularization.

    Args:
        kernel: "gaussian", "laplacian", "matern32", "matern52", or any jaxmk kernel.
        lengthscale: For a named kernel. The default is √(d / 2), for d inputs.
        regularization: λ.
        solver: As for the learner.

    Examples:
        >>> from jaxmk.sklearn import KernelRidgeRegressor
        >>> x = np.linspace(0, 3, 50)[:, None]
        >>> KernelRidgeRegressor().fit(x, np.sin(x[:, 0])).score(x, np.sin(x[:, 0])) > 0.99
        True
    """

    def __init__(
        self,
        kernel: str | Kernel = "gaussian",
        *,
        lengthscale: ArrayLike | None = None,
        regularization: ArrayLike = 1e-3,
        solver: Solver | None = None,
    ) -> None:
        self.kernel = kernel
        self.lengthscale = lengthscale
        self.regularization = regularization
        self.solver = solver

    def _learner(self, kernel: Kernel) -> KernelRidge:
        return KernelRidge(kernel, self.regularization, solver=self.solver)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X (n, d) and y (n,) or (n, m). A weight of 2 is the same as repeating the row."""
        x, y = self._samples(X, y, reset=True)
        if sample_weight is not None:
            sample_weight = _check_sample_weight(sample_weight, x)
        with jax.enable_x64(True):
            return self._keep(self._fitted_learner(x.shape[1]).fit(x, y, weights=sample_weight))


class KernelRLSRegressor(_OnlineRegressor):
    """`KernelRLS` for scikit-learn, whose `KernelRidge` has alpha = penalty.

    `kernel` and `lengthscale` are as for `KernelRidgeRegressor`, and the rest as for the learner.
    """

    def __init__(
        self,
        kernel: str | Kernel = "gaussian",
        *,
        lengthscale: ArrayLike | None = None,
        penalty: float = 0.1,
        forgetting: float | None = None,
        solver: Solver | None = None,
    ) -> None:
        self.kernel = kernel
        self.lengthscale = lengthscale
        self.penalty = penalty
        self.forgetting = forgetting
        self.solver = solver

    def _learner(self, kernel: Kernel) -> KernelRLS:
        return KernelRLS(kernel, self.penalty, forgetting=self.forgetting, solver=self.solver)


class KernelSGDRegressor(_OnlineRegressor):
    """`KernelSGD` for scikit-learn. `fit` makes one pass over the rows.

    `kernel` and `lengthscale` are as for `KernelRidgeRegressor`, and the rest as for the learner,
    whose default a `regularization` of None stands for.
    """

    def __init__(
        self,
        kernel: str | Kernel = "gaussian",
        *,
        lengthscale: ArrayLike | None = None,
        step_size: Any = None,
        regularization: Any = None,
        average: bool = False,
        solver: Solver | None = None,
    ) -> None:
        self.kernel = kernel
        self.lengthscale = lengthscale
        self.step_size = step_size
        self.regularization = regularization
        self.average = average
        self.solver = solver

    def _learner(self, kernel: Kernel) -> KernelSGD:
        given = {} if self.regularization is None else {"regularization": self.regularization}
        return KernelSGD(kernel, self.step_size, average=self.average, solver=self.solver, **given)
