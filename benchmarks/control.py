"""The planner's cost on the true system over the optimum, and the time for one action."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from scipy.linalg import solve_discrete_are
from scipy.ndimage import map_coordinates

import jaxmk as mk
from jaxmk.control import Planner, evaluate

from .harness import print_table, print_target, race

KEY, STEPS, PENDULUM = jax.random.key(0), 100, mk.catalog.Pendulum()
STARTS = np.random.default_rng(7).uniform([-np.pi, -1], [np.pi, 1], (12, 2))


def swing(angle, speed, torque):
    speed = np.clip(speed + 0.05 * (15 * np.sin(angle) + 3 * torque), -8, 8)
    return (angle + 0.05 * speed + np.pi) % (2 * np.pi) - np.pi, speed


def pendulum_cost(x, a):
    return x[0] ** 2 + 0.1 * x[1] ** 2 + 0.001 * a**2


def pendulum_optimum():
    """The mean cost of the policy from value iteration on a grid of 241 × 161 states."""
    grid = np.meshgrid(np.linspace(-np.pi, np.pi, 241), np.linspace(-8, 8, 161), indexing="ij")

    def choices(values, x, torques):
        angle, speed = swing(*x, torques)
        places = [(angle + np.pi) * 120 / np.pi, (speed + 8) * 10]
        return pendulum_cost(x, torques) + map_coordinates(values, places, order=1, mode="nearest")

    values, x, total, torques = 0 * grid[0], STARTS.T, 0, np.linspace(-2, 2, 81)
    for _ in range(110):
        values = choices(values, grid, torques[::10, None, None]).min(axis=0)
    for _ in range(STEPS):
        action = torques[choices(values, x, torques[:, None]).argmin(axis=0)]
        total, x = total + pendulum_cost(x, action), swing(*x, action)
    return total.mean()


def learned_pendulum(seed, num_logs):
    random = np.random.default_rng(seed)
    torques = list(random.uniform(-2, 2, (num_logs, 51)))
    starts = random.uniform([-np.pi, -1], [np.pi, 1], (num_logs, 2))
    logs = [
        mk.simulate(KEY, PENDULUM, x, actions=a[:-1]) for x, a in zip(starts, torques, strict=True)
    ]
    return mk.identify(logs, torques, periods={0: 2 * np.pi})


def on_the_true_pendulum(planner):
    """The mean cost. A path ends once it is upright and still, as the rest is next to nothing."""
    total = 0
    for start in STARTS:
        past, actions = [start], []
        while len(past) <= STEPS and pendulum_cost(past[-1], 0) > 0.003:
            is_ready = len(past) >= planner.chain.lags
            state = planner.chain.state(np.array(past), np.array(actions)) if is_ready else None
            actions.append(float(planner(state)) if is_ready else 0.0)
            total += pendulum_cost(past[-1], actions[-1])
            past.append(swing(*past[-1], actions[-1]))
    return total / len(STARTS)


def pendulum():
    optimum, rows = pendulum_optimum(), []
    for num_logs, horizons in [(2, [45]), (5, [45]), (10, [30, 45, 60])]:
        chains = [learned_pendulum(seed, num_logs) for seed in range(2)]
        for horizon in horizons:
            planners = [Planner(chain, pendulum_cost, (-2, 2), horizon) for chain in chains]
            timing = race({0: lambda p=planners[0]: p(p.chain.default_start)}, repeats=10)[0]
            ratio = float(np.mean([on_the_true_pendulum(each) for each in planners]) / optimum)
            times = {"first action (s)": timing.first, "later (ms)": 1e3 * timing.warm}
            rows.append({"transitions": 50 * num_logs, "horizon": horizon, "cost": ratio} | times)
    print_table("The learned pendulum: cost over dynamic programming's", rows)
    worst, slowest = (max(row[key] for row in rows[2:]) for key in ("cost", "later (ms)"))
    print_target("500 transitions: at most 1.1", f"{worst:.3f}", worst <= 1.1)
    print_target("an action in 20 ms", f"{slowest:.1f} ms", slowest <= 20)


def scalar_optimum(plant, cost, states, actions):
    """The policy from value iteration on a grid."""
    noise = (np.arange(41) + 0.5) / 41
    following = plant.step(*np.meshgrid(states, actions, noise, indexing="ij"))
    costs, values = np.asarray(cost(*np.meshgrid(states, actions, indexing="ij"))), 0 * states
    for _ in range(60):
        choices = costs + np.interp(following, states, values).mean(axis=2)
        values = choices.min(axis=1)
    return lambda x: jnp.interp(x, states, actions[choices.argmin(axis=1)])


def given_plants():
    a, b = np.array([[1.05, 0.2], [0.1, 0.9]]), np.array([[0.0], [0.3]])
    p = solve_discrete_are(a, b, np.eye(2), 0.1)
    gain = np.linalg.solve(0.1 + b.T @ p @ b, b.T @ p @ a)[0]
    linear = mk.ControlledChain(lambda x, c, u: a @ x + b[:, 0] * c + 0.2 * ndtri(u), (), 2)
    cases = [
        (
            "linear, unstable",
            linear,
            lambda x, c: x @ x + 0.1 * c**2,
            (-50, 50),
            lambda x: -gain @ x,
            np.ones(2),
        )
    ]
    scalars = {
        "stock, skewed demand": (
            lambda x, c, u: x + c + 3 * jnp.log(u),
            lambda x, c: jnp.maximum(x, -9 * x) + 0.1 * c,
            (0, 8),
            30,
        ),
        "the hill between two wells": (
            lambda x, c, u: 0.79 * x + 0.45 * jnp.tanh(2 * x) + 0.3 * c + 0.25 * ndtri(u),
            lambda x, c: x**2 + 0.1 * c**2,
            (-1.2, 1.2),
            5,
        ),
    }
    for name, (step, cost, ends, reach) in scalars.items():
        plant, states = mk.ControlledChain(step), np.linspace(-reach, reach, 241)
        cases.append(
            (
                name,
                plant,
                cost,
                ends,
                scalar_optimum(plant, cost, states, np.linspace(*ends, 65)),
                1.0,
            )
        )
    rows = []
    for name, plant, cost, ends, best, start in cases:
        policies = Planner(plant, cost, ends), best
        own, least = (evaluate(KEY, plant, each, cost, start, 50, 10).value for each in policies)
        rows.append({"plant": name, "cost over the optimum": f"{own / least:.3f}"})
    print_table("Noisy plants that are given, on the same noise", rows)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    pendulum()
    given_plants()
