"""Finite chains, sparse beside deeptime and dense beside QuantEcon.

`python -m benchmarks.finite_chains speed` or `accuracy` runs one section.
"""

import sys
import warnings
from functools import partial

import jax
import numpy as np
import quantecon
from deeptime.markov.tools import analysis
from scipy import sparse

import jaxmk as mk

from . import simulation
from .harness import print_table, print_target, race

NUM_SPARSE, NUM_DENSE = 10**5, 2000


def stochastic(weights):
    return sparse.csr_matrix(sparse.diags(1 / np.ravel(weights.sum(axis=1))) @ weights)


def lattice(shape, energy, spin=0.0):
    """A Metropolis walk on a grid over [-1, 1]^d, and its law. With a spin it is not reversible."""
    index = np.arange(np.prod(shape)).reshape(shape)
    points = np.stack(np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij"), -1)
    heights = energy(points.reshape(index.size, -1))
    law = np.exp(heights.min() - heights)
    below, above = (
        np.concatenate([np.delete(index, end, axis).ravel() for axis in range(len(shape))])
        for end in (-1, 0)
    )
    rows, columns = np.r_[below, above], np.r_[above, below]
    flows = np.minimum(law[rows], law[columns]) / (4 * len(shape))
    if spin:  # a flow around a square leaves the law as it is
        corners = np.array([index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]])
        rows, columns = np.r_[rows, corners.ravel()], np.r_[columns, np.roll(corners, 1, 0).ravel()]
        flows = np.r_[flows, np.tile(spin * law[corners].min(axis=0).ravel(), 4)]
    moves = sparse.csr_matrix((flows / law[rows], (rows, columns)), (index.size, index.size))
    return moves + sparse.diags(1 - np.ravel(moves.sum(axis=1))), law / law.sum()


def two_wells(barrier):
    return lambda x: barrier * (2 * x[:, 0] ** 2 - 1) ** 2 + (x[:, 1:] ** 2).sum(axis=1)


def ring(size, reach):
    """Random moves to the nearest states on a ring. Its law has no formula."""
    rows = np.repeat(np.arange(size), 2 * reach + 1)
    columns = (rows + np.tile(np.arange(-reach, reach + 1), size)) % size
    weights = np.random.default_rng(0).uniform(0.1, 1, len(rows))
    return stochastic(sparse.csr_matrix((weights, (rows, columns)))), None


def network(size, degree=5):
    """Random links, on which a sparse factorisation fills up."""
    random, rows = np.random.default_rng(0), np.repeat(np.arange(size), degree)
    columns = np.concatenate([random.permutation(size)[:, None] for _ in range(degree)], 1).ravel()
    weights = random.uniform(0.1, 1, len(rows))
    return stochastic(sparse.csr_matrix((weights, (rows, columns)))), None


def imbalance(matrix, law):
    """The largest relative error in π P = π."""
    law = np.asarray(law)
    return float(np.max(np.abs(law @ matrix - law) / np.abs(law)))


def kac_error(matrix, law, times):
    """The mean time to return to state 0 must be 1/π₀."""
    return float(abs((1 + (matrix @ np.asarray(times))[0]) * law[0] - 1))


def deeptime_law(matrix):
    """Its default starts with this inverse iteration. If that gives a negative probability, as on
    the ring, the default goes on to an eigensolver that takes minutes. We leave that time out."""
    return analysis.stationary_distribution(matrix, mode="backward")


def sparse_rows(name, matrix, repeats):
    """Our times include building and checking the chain."""
    laws = race(
        {
            "jaxmk": lambda: mk.FiniteChain(matrix).stationary_distribution(),
            "deeptime": lambda: deeptime_law(matrix),
        },
        repeats,
    )
    times = race(
        {
            "jaxmk": lambda: mk.FiniteChain(matrix).passage_time([0]),
            "deeptime": lambda: analysis.mfpt(matrix, [0]),
        },
        repeats,
    )
    law = np.asarray(laws["jaxmk"].result)
    return [
        compared(name, "stationary law", "deeptime", laws, partial(imbalance, matrix)),
        compared(name, "passage times", "deeptime", times, lambda t: kac_error(matrix, law, t)),
    ]


def compared(chain, task, peer, timings, error):
    ours, theirs = timings["jaxmk"], timings[peer]
    return {
        "chain": chain,
        "task": task,
        "jaxmk (s)": ours.warm,
        f"{peer} (s)": theirs.warm,
        "ratio": ours.warm / theirs.warm,
        "our error": error(ours.result),
        "their error": error(theirs.result),
    }


def dense_rows():
    weights = np.random.default_rng(0).uniform(0.1, 1, (NUM_DENSE, NUM_DENSE))
    matrix = weights / weights.sum(axis=1, keepdims=True)
    laws = race(
        {
            "jaxmk": lambda: mk.FiniteChain(matrix).stationary_distribution(),
            "QuantEcon": lambda: quantecon.MarkovChain(matrix).stationary_distributions[0],
        },
        repeats=2,
    )
    return [
        compared("all moves", "stationary law", "QuantEcon", laws, partial(imbalance, matrix)),
        path_row("all moves", matrix),
        path_row("near moves only", ring(NUM_DENSE, 3)[0].toarray()),
    ]


def path_row(name, matrix):
    """QuantEcon keeps its cumulative sums from the first call, while ours are made in each."""
    ours, theirs, key = mk.FiniteChain(matrix), quantecon.MarkovChain(matrix), jax.random.key(0)
    paths = race(
        {
            "jaxmk": lambda: mk.simulate(key, ours, 0, simulation.NUM_STEPS),
            "QuantEcon": lambda: theirs.simulate_indices(
                simulation.NUM_STEPS + 1, init=0, random_state=np.random.default_rng(0)
            ),
        },
        repeats=5,
    )

    def misfit(path):
        return abs(simulation.misfit(np.asarray(path), matrix) - 1)

    return compared(name, f"{simulation.NUM_STEPS:,} steps", "QuantEcon", paths, misfit)


def speed():
    side = round(NUM_SPARSE**0.5) + 1
    chains = {
        "line": lattice((NUM_SPARSE,), two_wells(2)),
        "ring, not reversible": ring(NUM_SPARSE, 3),
        "plane": lattice((side, side), two_wells(2)),
        "plane, not reversible": lattice((side, side), two_wells(2), spin=0.1),
    }
    rows = [row for name, (matrix, _) in chains.items() for row in sparse_rows(name, matrix, 2)]
    print_table(f"Sparse chains of {NUM_SPARSE:,} states", rows)
    # deeptime's factors of 100,000 such states would not fit in memory.
    print_table("A random network of 4,000 states", sparse_rows("network", network(4000)[0], 1))
    worst = max(row["ratio"] for row in rows)
    print_target("sparse chains within 1.5x deeptime's time", f"{worst:.2f}x", worst <= 1.5)
    print_table(f"Dense matrices of {NUM_DENSE:,} states", rows := dense_rows())
    for row in rows:
        claim = f"{row['task']}, {row['chain']}: no slower than QuantEcon"
        print_target(claim, f"{row['ratio']:.2f}x", row["ratio"] <= 1)


def accuracy():
    """Errors against the closed forms, as the barrier between two wells rises."""
    rows = []
    for barrier in (5, 20, 40, 80):
        matrix, law = lattice((100, 100), two_wells(barrier), spin=0.1)
        chain, row = mk.FiniteChain(matrix), {"barrier": barrier}
        for name, found, times in [
            ("jaxmk", chain.stationary_distribution(), chain.passage_time([0])),
            ("deeptime", deeptime_law(matrix), analysis.mfpt(matrix, [0])),
        ]:
            row[f"{name}: law"] = float(np.abs(np.asarray(found) / law - 1).max())
            row[f"{name}: return time"] = kac_error(matrix, law, times)
        rows.append(row)
    print_table("Largest relative errors on two wells, 10,000 states, not reversible", rows)


def main():
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", sparse.SparseEfficiencyWarning)
    sections = {"speed": speed, "accuracy": accuracy}
    for name in sys.argv[1:] or sections:
        sections[name]()


if __name__ == "__main__":
    main()
