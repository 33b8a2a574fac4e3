"""An event's jump as one graph: against the saltation matrix, and to higher orders."""

import numpy as np
import pytest
from support import close, differences

import retrodict as rd
from retrodict.graph.derivatives import identity
from retrodict.graph.function import define
from retrodict.graph.graph import ONE
from retrodict.graph.operations import Term
from retrodict.integrate.events.saltation import crossing_time, directional, flow, taylor_series

# Each flow has a closed form, and the guard and the reset depend on the time as well as the state.
T, X = 0.5, np.array([1.25, 2.0])


def before(t, a, b):
    return [t * b, -b * b]


def after(t, a, b):
    return [b, -2 * t]


def guard(t, a, b):
    return [a * b + t * t]


def reset(t, a, b):
    return [a * a + t, -b * a]


def exact_jump(x):
    """The state at T after the event, from that at T before it, each flow being continued."""
    level = guard(T, *X)[0]

    def earlier(t):
        u = 1 + x[1] * (t - T)
        return x[0] + (t - T) + (T - 1 / x[1]) * np.log(u), x[1] / u

    tau = T
    for _ in range(
        3
    ):  # At X the root is T itself, so Newton's method is there for its derivatives.
        g, speed = rd.value_and_grad(lambda t: guard(t, *earlier(t))[0], mode="forward")(tau)
        tau = tau - (g - level) / speed
    a, b = reset(tau, *earlier(tau))
    return np.array([a + (b + tau**2) * (T - tau) - (T**3 - tau**3) / 3, b + tau**2 - T**2])


def jump(graph, x, order):
    def on_slots(function):
        def evaluate(t, x):
            terms = [Term(graph, slot) for slot in [*t.tolist(), *x.tolist()]]
            return np.array([term.slots for term in function(*terms)])

        return evaluate

    t, minus = graph.constants(np.array([T])), graph.constants(np.array([-1.0]))
    series = taylor_series(graph, on_slots(before), t, x, order)
    tau = crossing_time(graph, on_slots(guard), t, x, series)
    x = on_slots(reset)(tau, flow(graph, tau, x, series, np.array([ONE])))
    return flow(graph, tau, x, taylor_series(graph, on_slots(after), tau, x, order), minus)


def derivative(order, count):
    """The graph's derivatives of that count at X, with the outputs last."""

    def body(graph, x, count):
        if not count:
            return jump(graph, x, order)
        return directional(graph, lambda x: body(graph, x, count - 1), [x], identity(2)).ravel()

    return define(lambda graph, x: [body(graph, x, count)], 2)(X)[0].reshape([2] * (count + 1))


@pytest.mark.parametrize("order", [1, 2, 3])
def test_the_value_is_the_reset_and_the_jacobian_is_the_saltation_matrix(order):
    def slopes(function):
        both = differences(lambda z: np.array(function(*z)), [T, *X])
        return both[:, 0], both[:, 1:]

    (g_t, g_x), (r_t, r_x) = slopes(guard), slopes(reset)
    minus, plus = np.array(before(T, *X)), np.array(after(T, *reset(T, *X)))
    saltation = r_x + np.outer(plus - r_x @ minus - r_t, g_x) / (g_t + g_x @ minus)
    assert derivative(order, 0).tolist() == reset(T, *X)
    close(derivative(order, 1).T, saltation, 1e-8)


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("count", [2, 3])
def test_it_has_as_many_right_derivatives_as_its_order(order, count):
    function = exact_jump
    for _ in range(count):
        function = rd.jacobian(function, mode="forward")
    assert np.allclose(derivative(order, count).T, function(X), 1e-9) == (count <= order)
