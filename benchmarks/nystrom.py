"""`Nystrom` against the exact fit on 10,000 samples: is it inside the noise, and does it know?"""

import jax
import numpy as np

import jaxmk as mk
from jaxmk.kernels import Gaussian, Laplacian, Linear, Matern32, Matern52

from . import peers
from .harness import print_table, print_target

SIZE, MAX_RANK = 10_000, 2048
# A kernel, the dimension and λ. Each is fitted to all of the noise levels at once.
PROBLEMS = {
    "Gaussian 0.02": (Gaussian(0.02), 1, 1e-5),
    "Gaussian 0.5": (Gaussian(0.5), 3, 1e-5),
    "Gaussian 2": (Gaussian(2.0), 8, 1e-5),
    "Laplacian 1": (Laplacian(1.0), 1, 1e-4),
    "Laplacian 2": (Laplacian(2.0), 2, 1e-3),
    "Matérn 3/2 0.5": (Matern32(0.5), 1, 1e-5),
    "Matérn 3/2 1": (Matern32(1.0), 2, 1e-5),
    "Matérn 5/2 2 + linear": (Matern52(2.0) + Linear(), 4, 1e-4),
}
NOISES = 0.0, 0.15, 1.0


def measure(name, kernel, dimension, regularization):
    samples = [peers.sine_transitions(SIZE, dimension, noise=noise) for noise in NOISES]
    x, targets = samples[0][0], np.stack([y for _, y in samples], axis=1)
    exact = mk.KernelRidge(kernel, regularization, solver=mk.solvers.Exact()).fit(x, targets)
    ridge = mk.KernelRidge(kernel, regularization, solver=mk.solvers.Nystrom(MAX_RANK))
    for noise, y, expected in zip(NOISES, targets.T, np.asarray(exact.predict(x)).T, strict=True):
        model = ridge.fit(x, y, throw=False)
        distance = np.sqrt(np.mean((np.asarray(model.predict(x)) - expected) ** 2))
        yield {
            "kernel": name,
            "d": dimension,
            "noise": noise,
            "rank": int(model.rank),
            "status": mk.Status(int(model.status)).name,
            "distance": float(distance),
            "(distance ÷ sampling_error)²": float(distance / model.sampling_error) ** 2,
            "solver_error ÷ distance": float(model.solver_error / distance),
        }


def main():
    jax.config.update("jax_enable_x64", True)
    rows = [row for name, problem in PROBLEMS.items() for row in measure(name, *problem)]
    print_table(f"Nystrom(max_rank={MAX_RANK}) on {SIZE:,} samples", rows)
    share = max(row["(distance ÷ sampling_error)²"] for row in rows if row["status"] == "OK")
    print_target("a quarter of the squared sampling error", f"{share:.3f} at most", share < 0.25)
    least = min(row["solver_error ÷ distance"] for row in rows)
    print_target("solver_error a third of the distance", f"{least:.2f} at least", least >= 1 / 3)


if __name__ == "__main__":
    main()
