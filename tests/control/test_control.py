import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import ndtri
from scipy.linalg import solve_discrete_are
from scipy.signal import lfilter

import jaxmk as mk
from jaxmk.control import Planner, evaluate

KEY = jax.random.key(0)
SCALAR = mk.ControlledChain(lambda x, a, u: 0.9 * x + a + 0.5 * ndtri(u))


def square(x, a):
    return x**2 + a**2


def test_a_noisy_linear_system_gets_the_actions_of_the_riccati_solution():
    a, b = np.array([[1.1, 0.2], [0.0, 0.9]]), np.array([[0.0, 0.1], [0.3, 0.1]])
    q, r = np.array([[2.0, 1.0], [1.0, 1.0]]), np.diag([0.1, 0.5])
    p = solve_discrete_are(a, b, q, r)
    plant = mk.ControlledChain(lambda x, c, u: a @ x + b @ c + 0.2 * ndtri(u), 2, 2)
    planner = Planner(plant, lambda x, c: x @ q @ x + c @ r @ c, ([-50, -60], 50))
    states = np.random.default_rng(0).normal(size=(4, 2))
    expected = -states @ np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a).T
    np.testing.assert_allclose(jax.jit(jax.vmap(planner))(states), expected, atol=2e-3)


def test_a_stock_is_ordered_up_to_the_critical_quantile_of_the_demand():
    stock = mk.ControlledChain(lambda x, a, u: x + a - 10 * u)
    planner = Planner(stock, lambda x, a: jnp.maximum(x, -4 * x), (0, 20), horizon=10)
    np.testing.assert_allclose([planner(x) for x in (-3.0, 2.0, 12.0)], [11, 6, 0], atol=0.4)


def pendulum_log(random):
    actions = random.uniform(-2, 2, 51)
    start = random.uniform([-np.pi, -1], [np.pi, 1])
    return np.asarray(mk.simulate(KEY, mk.catalog.Pendulum(), start, actions=actions[:-1])), actions


@pytest.mark.usefixtures("optimized")
def test_a_pendulum_is_swung_up_from_its_logs():
    random = np.random.default_rng(0)
    outputs, inputs = zip(*(pendulum_log(random) for _ in range(6)), strict=True)
    learned = mk.identify(outputs, inputs, periods={0: 2 * np.pi}, lags=1)

    def cost(x, a):
        return x[0] ** 2 + 0.1 * x[1] ** 2 + 0.001 * a**2

    planner, true = Planner(learned, cost, (-2, 2), horizon=60), mk.catalog.Pendulum()
    path = mk.simulate(KEY, true.under(planner), true.default_start, 100)
    assert np.abs(path[-10:]).max() < 0.05


def test_a_learned_stock_keeps_a_reserve_however_far_its_record_wandered():
    orders, demands = np.random.default_rng(0).uniform([0, 0], [8, 6], (1200, 2)).T
    stock = np.cumsum(np.append(-50, orders - demands))[:-1]
    assert demands.std() < 0.005 * stock.std()
    learned = mk.identify(stock, orders, lags=1)
    planner = Planner(learned, lambda x, a: jnp.maximum(x - 500, 9 * (500 - x)), (0, 8), horizon=3)
    assert planner(learned.state([500.0], [4.0])) == pytest.approx(0.9 * 6, abs=0.5)


@pytest.fixture(scope="module")
def heater():
    """Its log has inputs from 0 to 1, and outputs from about 21 to 24."""
    u, noise = np.random.default_rng(0).uniform(size=(2, 150))
    return mk.identify(20 + lfilter([0, 1], [1, -0.8], u + 0.1 * noise)[20:], u[20:], lags=1)


def test_a_plan_on_a_learned_chain_stays_near_its_data(heater):
    def greed(y, a):
        return -y

    start, planner = heater.default_start, Planner(heater, greed, (-5, 5), horizon=10)
    path = heater.output(mk.simulate(KEY, heater.under(planner), start, 30))
    assert 23.5 < path[10:].min() < path.max() < 24.4  # full power would give 25.25
    reckless = evaluate(KEY, heater, lambda x: 3.0, greed, start, 10, 5)
    careful = evaluate(KEY, heater, lambda x: 0.5, greed, start, 10, 5)
    assert (reckless.outside, careful.outside) == (1, 0)
    with pytest.raises(ValueError, match="outside the record's inputs"):
        Planner(heater, greed, (2, 3))


def exact_value(gain):
    """Of 20 steps from x = 2 under a = −gain · x, discounted by 0.9."""
    moments = [4.0]
    for _ in range(19):
        moments.append((0.9 - gain) ** 2 * moments[-1] + 0.25)
    return (1 + gain**2) * np.dot(0.9 ** np.arange(20), moments)


def test_the_interval_covers_the_exact_value_and_the_gradient_is_its_slope():
    def result(gain, key):
        return evaluate(key, SCALAR, lambda x: -gain * x, square, 2.0, 20, 200, 0.9)

    keys = jax.random.split(KEY, 300)
    found = jax.vmap(result, (None, 0))(0.2, keys)
    assert (
        0.91 < np.mean((found.lower < exact_value(0.2)) & (exact_value(0.2) < found.upper)) < 0.98
    )
    slope = jax.grad(lambda gain: jax.vmap(result, (None, 0))(gain, keys).value.mean())(0.2)
    assert slope == pytest.approx((exact_value(0.2001) - exact_value(0.1999)) / 2e-4, rel=0.01)


def test_a_random_start_is_averaged_even_without_noise():
    still = mk.ControlledChain(lambda x, a, u: x)
    result = evaluate(KEY, still, lambda x: 0.0, square, jax.random.normal, 3, 2000)
    assert result.lower < 3 < result.upper < result.lower + 0.5


@pytest.mark.parametrize("dither", [0, 0.3])
def test_a_closed_loop_is_refused_unless_its_input_also_varied_on_its_own(dither):
    y, u = [0.0], []
    for noise, push in np.random.default_rng(0).normal(size=(120, 2)):
        u.append(-np.tanh(y[-1]) + dither * push)
        y.append(0.9 * y[-1] + u[-1] + noise)
    with pytest.warns(UserWarning, match="delay=0|no better"):
        chain = mk.identify(np.array(y[:-1]), np.array(u), lags=1)
    if dither:
        assert Planner(chain, square, (-1, 1)).horizon == 40
    else:
        with pytest.raises(ValueError, match="never varied on their own"):
            Planner(chain, square, (-1, 1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Planner(mk.catalog.Halving(), square, (-1, 1)), "chain with inputs"),
        (lambda: Planner(SCALAR, square, (1, 1)), "empty"),
        (lambda: Planner(SCALAR, square, (0, np.inf)), "finite"),
        (lambda: Planner(SCALAR, square, ([0, 0], [1, 1])), "one for each of 1 input"),
        (lambda: Planner(SCALAR, square, (0, 1), 10**6), "at most 1,000"),
        (lambda: Planner(mk.catalog.Pendulum(), square, (0, 1)), r"one finite number.*\(2,\)"),
        (lambda: Planner(SCALAR, lambda x, a: jnp.nan * x, (0, 1), 2)(0.0), "finite cost"),
        (lambda: Planner(SCALAR, square, (0, 1))(np.nan), "NaN"),
        (lambda: evaluate(KEY, SCALAR, jnp.sin, lambda x, a: jnp.log(x), -1.0, 2), "not finite"),
        (lambda: evaluate(KEY, SCALAR, jnp.sin, square, 0.0, 2, discount=1.5), "discount"),
        (lambda: evaluate(KEY, SCALAR, jnp.sin, square, 0.0, 10**9, 10**6), "at most"),
    ],
)
def test_mistakes_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
