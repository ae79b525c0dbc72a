import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmk as mk

KEY = jax.random.key(0)
PLANT = mk.ControlledChain(lambda x, a, u: 0.9 * x + a + 0.1 * u)


def test_an_action_takes_its_state_to_the_next():
    plant = mk.ControlledChain(lambda x, a, u: 0.5 * x + a[::-1], action_shape=2)
    actions, expected = np.random.default_rng(0).normal(size=(5, 2)), [np.ones(2)]
    for action in actions:
        expected.append(0.5 * expected[-1] + action[::-1])
    np.testing.assert_allclose(mk.simulate(KEY, plant, [1, 1], 5, actions=actions), expected)


def test_a_closed_loop_is_the_open_one_on_its_own_actions():
    closed = PLANT.under(lambda x: -0.5 * x)
    path = mk.simulate(KEY, closed, 1.0, 20)
    assert isinstance(closed, mk.Chain)
    np.testing.assert_allclose(mk.simulate(KEY, PLANT, 1.0, actions=-0.5 * path[:-1]), path)


def test_a_path_is_differentiable_in_its_actions_and_in_a_policy():
    by_action = jax.grad(lambda a: mk.simulate(KEY, PLANT, 0.0, 3, actions=a)[-1])(jnp.zeros(3))
    np.testing.assert_allclose(by_action, [0.81, 0.9, 1])
    by_gain = jax.grad(lambda k: mk.simulate(KEY, PLANT.under(lambda x: k * x), 2.0, 1)[-1])(0.3)
    assert by_gain == pytest.approx(2)


def test_the_pendulum_and_the_tank_follow_their_equations():
    speed = 7.0 + 0.05 * (15 * np.sin(3.0) + 3 * 2)
    path = mk.simulate(KEY, mk.catalog.Pendulum(), [3.0, 7.0], actions=[5.0])
    np.testing.assert_allclose(path[1], [3 + 0.05 * speed - 2 * np.pi, speed])
    levels = mk.simulate(KEY, mk.catalog.Tank(), 0.0, actions=np.full(2000, 0.5))
    assert levels[200:].mean() == pytest.approx(4, abs=0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mk.simulate(KEY, PLANT, 0.0, 3), "takes actions"),
        (lambda: mk.simulate(KEY, PLANT, 0.0, 3, actions=[1.0]), r"shape \(3,\)"),
        (lambda: mk.simulate(KEY, PLANT, 0.0, actions=[1.0, np.nan]), "row 1"),
        (lambda: mk.simulate(KEY, mk.catalog.Halving(), 0.0, actions=[1.0]), "ControlledChain"),
        (lambda: mk.simulate(KEY, PLANT.under(lambda x: jnp.ones(2)), 0.0, 1), "plant takes"),
        (lambda: PLANT.under(3), "policy must be a function"),
    ],
)
def test_mistakes_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
