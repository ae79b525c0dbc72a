"""The records of kernels."""

from .records import Kind, kind, not_negative, positive

KINDS: dict[str, Kind] = {
    "gaussian": kind("kernels.Gaussian", **positive("lengthscale")),
    "laplacian": kind("kernels.Laplacian", **positive("lengthscale")),
    "matern32": kind("kernels.Matern32", **positive("lengthscale")),
    "matern52": kind("kernels.Matern52", **positive("lengthscale")),
    "periodic": kind("kernels.Periodic", **positive("period", "lengthscale")),
    "delta": kind("kernels.Delta"),
    "linear": kind("kernels.Linear", **not_negative("offset")),
    "polynomial": kind("kernels.Polynomial", **positive("degree"), **not_negative("offset")),
    "geometric series": kind("kernels.GeometricSeries", **positive("scale")),
    "sum": kind("kernels.Sum", "left", "right"),
    "product": kind("kernels.Product", "left", "right"),
    "scaled": kind("kernels.Scaled", "kernel", **positive("scale")),
    "on columns": kind("kernels.OnColumns", "kernel", "columns"),
    "from features": kind("kernels.FromFeatures", "feature_map"),
    "from function": kind("kernels.FromFunction", "function"),
    "separable": kind("kernels.Separable", "kernel", "coupling", "num_outputs"),
    "from matrix function": kind("kernels.FromMatrixFunction", "function", "num_outputs"),
    "matrix entry": kind("kernels.matrix_valued.EntryKernel", "kernel"),
}
