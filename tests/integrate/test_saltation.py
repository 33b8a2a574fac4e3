"""An event's jump as one graph, against the saltation matrix."""

import numpy as np
from support import close, differences

from retrodict.graph.derivatives import identity
from retrodict.graph.function import define
from retrodict.graph.graph import ONE
from retrodict.graph.operations import Term
from retrodict.integrate.events.saltation import crossing_time, directional, flow

# The guard and the reset depend on the time as well as the state.
T, X = 0.5, np.array([1.25, 2.0])


def before(t, a, b):
    return [t * b, -b * b]


def after(t, a, b):
    return [b, -2 * t]


def guard(t, a, b):
    return [a * b + t * t]


def reset(t, a, b):
    return [a * a + t, -b * a]


def jump(graph, x):
    def on_slots(function):
        def evaluate(t, x):
            terms = [Term(graph, slot) for slot in [*t.tolist(), *x.tolist()]]
            return np.array([term.slots for term in function(*terms)])

        return evaluate

    t, minus = graph.constants(np.array([T])), graph.constants(np.array([-1.0]))
    rate = on_slots(before)(t, x)
    tau = crossing_time(graph, on_slots(guard), t, x, rate)
    x = on_slots(reset)(tau, flow(graph, tau, x, rate, np.array([ONE])))
    return flow(graph, tau, x, on_slots(after)(tau, x), minus)


def linearised(graph, x):
    return [jump(graph, x), directional(graph, lambda x: jump(graph, x), [x], identity(2))]


def test_the_value_is_the_reset_and_the_jacobian_is_the_saltation_matrix():
    def slopes(function):
        both = differences(lambda z: np.array(function(*z)), [T, *X])
        return both[:, 0], both[:, 1:]

    (g_t, g_x), (r_t, r_x) = slopes(guard), slopes(reset)
    minus, plus = np.array(before(T, *X)), np.array(after(T, *reset(T, *X)))
    saltation = r_x + np.outer(plus - r_x @ minus - r_t, g_x) / (g_t + g_x @ minus)
    value, columns = define(linearised, 2)(X)
    assert value.tolist() == reset(T, *X)
    close(columns.reshape(2, 2).T, saltation, 1e-8)
