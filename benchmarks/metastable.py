"""Metastable diffusions, and their exact timescales and committors on a fine grid."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numba
import numpy as np
from scipy import ndimage, signal, sparse
from scipy.interpolate import RegularGridInterpolator
from scipy.sparse.linalg import eigsh


@numba.njit
def triple_well(x, y):
    """The potential of deeptime's `triple_well_2d`, and its gradient."""
    value, across, along = 0.2 * x**4 + 0.2 * (y - 1 / 3) ** 4, 0.8 * x**3, 0.8 * (y - 1 / 3) ** 3
    for height, a, b in (
        (3.0, 0.0, 1 / 3),
        (-3.0, 0.0, 5 / 3),
        (-5.0, 1.0, 0.0),
        (-5.0, -1.0, 0.0),
    ):
        bump = height * np.exp(-((x - a) ** 2) - (y - b) ** 2)
        value, across, along = value + bump, across - 2 * (x - a) * bump, along - 2 * (y - b) * bump
    return value, across, along


@numba.njit
def four_wells(x, y):
    """The potential of deeptime's `prinz_potential`, which depends on x alone."""
    value, slope = 4 * x**8, 32 * x**7
    for height, a, sharpness in ((3.2, 0.0, 80.0), (0.8, 0.5, 80.0), (2.0, -0.5, 40.0)):
        bump = height * np.exp(-sharpness * (x - a) ** 2)
        value, slope = value + bump, slope - 2 * sharpness * (x - a) * bump
    return value, slope, 0 * y


@numba.njit
def two_angles(x, y):
    """Four wells on a torus, of unequal depth, two of them across the seam at ±π."""
    value = -2 * np.cos(2 * x) - 1.3 * np.cos(2 * y) + 0.4 * np.cos(x - y)
    coupling = 0.4 * np.sin(x - y)
    return value, 4 * np.sin(2 * x) - coupling, 2.6 * np.sin(2 * y) + coupling


@numba.njit
def _integrate(potential, start, dimension, noise, step, substeps, length, random):
    """Heun's scheme, whose error in the law of a path is of second order in the step."""
    path, (x, y), size = np.empty((length, 2)), start, noise * np.sqrt(step)
    for frame in range(length):
        for _ in range(substeps):
            u = size * random.standard_normal()
            v = size * random.standard_normal() if dimension > 1 else 0.0
            _, across, along = potential(x, y)
            _, then_across, then_along = potential(x - step * across + u, y - step * along + v)
            x += u - step * (across + then_across) / 2
            y += v - step * (along + then_along) / 2
        path[frame] = x, y
    return path[:, :dimension]


@dataclass(frozen=True)
class Diffusion:
    """dX = −∇V dt + noise · dW, seen every `frame` of time."""

    potential: Callable
    noise: float
    frame: float
    substeps: int
    start: tuple
    box: tuple
    periodic: bool = False

    def path(self, length, seed):
        step, random = self.frame / self.substeps, np.random.default_rng(seed)
        settings = self.start, len(self.box), self.noise, step, self.substeps, length + 1000
        path = _integrate(self.potential, *settings, random)[1000:]
        return (path + np.pi) % (2 * np.pi) - np.pi if self.periodic else path

    @property
    def periods(self):
        return dict.fromkeys(range(len(self.box)), 2 * np.pi) if self.periodic else None

    @cache  # noqa: B019
    def spectrum(self, num_modes=3):
        """The grid's axes and law, and the generator's slowest rates and orthonormal modes."""
        cells = 2000 if len(self.box) == 1 else 160
        axes = [low + (high - low) * (np.arange(cells) + 0.5) / cells for low, high in self.box]
        points = np.meshgrid(*axes, indexing="ij")
        energy = 2 * self.potential(points[0], points[-1])[0].ravel() / self.noise**2
        index, jumps = np.arange(energy.size).reshape(points[0].shape), 0
        for axis, ticks in enumerate(axes):
            kept = np.arange(cells if self.periodic else cells - 1)
            here, there = (
                np.take(i, kept, axis).ravel() for i in (index, np.roll(index, -1, axis))
            )
            rate = np.full(len(here), self.noise**2 / 2 / (ticks[1] - ticks[0]) ** 2)
            jumps = jumps + sparse.coo_array((rate, (here, there)), shape=(energy.size,) * 2)
        # Jumps at the rate √(π'/π) · D/h² are reversible, so the generator is similar to this.
        jumps, roots = jumps + jumps.T, np.exp(-(energy - energy.min()) / 2)
        symmetric = (sparse.diags_array(jumps @ roots / roots) - jumps).tocsc()
        rates, modes = eigsh(symmetric, num_modes + 1, sigma=-1e-3)
        return axes, roots / np.linalg.norm(roots), np.sort(rates), modes[:, np.argsort(rates)]

    def timescales(self):
        """The two slowest, in frames."""
        return 1 / self.spectrum()[2][1:3] / self.frame

    def ideal_timescales(self, path):
        """Those that the exact eigenfunctions give on a path, whose only error is its noise."""
        axes, roots, _, modes = self.spectrum()
        places = [
            (x - ticks[0]) / (ticks[1] - ticks[0]) for x, ticks in zip(path.T, axes, strict=True)
        ]
        edge, shape = "grid-wrap" if self.periodic else "nearest", [len(ticks) for ticks in axes]
        # Where the law is below rounding, a mode's quotient by its root is noise.
        grids = (modes[:, 1:3] / np.maximum(roots, 1e-12)[:, None]).T.reshape(2, *shape)
        values = [ndimage.map_coordinates(grid, places, mode=edge) for grid in grids]
        features = np.column_stack([np.ones(len(path)), *values])
        matrix = np.linalg.solve(features[:-1].T @ features[:-1], features[:-1].T @ features[1:])
        return -1 / np.log(np.sort(np.abs(np.linalg.eigvals(matrix)))[1::-1])

    @cache  # noqa: B019
    def committor(self, source, target):
        """The committor of the chain of frames, which can step over a set, as a function."""
        axes, roots, rates, modes = self.spectrum(150)
        points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
        free, factors = ~(source(points) | target(points)), np.exp(-rates * self.frame)
        arrivals = factors * (modes.T @ (roots * target(points)))
        stays = factors[:, None] * (modes[free].T @ modes[free])
        weights = np.linalg.solve(np.eye(len(rates)) - stays, arrivals)
        values = np.where(free, modes @ weights / roots, target(points)).clip(0, 1)
        on_grid = values.reshape([len(ticks) for ticks in axes])
        between = RegularGridInterpolator(axes, on_grid, bounds_error=False, fill_value=None)
        return lambda x: np.where(source(x), 0, np.where(target(x), 1, between(x)))


TRIPLE_WELL = Diffusion(triple_well, 1.09, 0.1, 20, (-1.0, 0.0), ((-2.6, 2.6), (-2.0, 3.0)))
FOUR_WELLS = Diffusion(four_wells, 2**0.5, 0.005, 25, (-0.7, 0.0), ((-1.25, 1.25),))
TWO_ANGLES = Diffusion(two_angles, 2**0.5, 0.1, 20, (0.0, 0.0), ((-np.pi, np.pi),) * 2, True)


def among_fast_coordinates(path, seed, timescales=(0.5, 2.0)):
    """The path beside 8 independent autoregressions of variance 1, all turned at random."""
    random = np.random.default_rng([seed, 1])
    noise = [
        signal.lfilter([np.sqrt(1 - factor**2)], [1, -factor], random.normal(size=len(path)))
        for factor in np.exp(-1 / np.geomspace(*timescales, 8))
    ]
    columns = np.column_stack([path, *noise])
    return columns @ np.linalg.qr(random.normal(size=(columns.shape[1],) * 2))[0]
