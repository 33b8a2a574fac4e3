"""Flows that go as a power below one of a head, which they bring to zero in a finite time."""

import math

import numpy as np
import pytest
from support import both_modes, close, differences

import retrodict as rd


def orifice(head):
    return np.sign(head) * np.sqrt(np.abs(head))


def agree(solved, exact, p, mode, rtol=1e-6):
    p = np.array(p, float)
    close(solved(p), exact(p), rtol)
    close(rd.jacobian(solved, mode=mode)(p), rd.jacobian(exact)(p), rtol, 1e-8)


def time_to_drain(law, p, level=0.0, start=0.0, **options):
    empty = rd.Event(lambda t, h: h[0] - level, terminal=True)
    span = start, start + 1e5
    sol = rd.solve_ivp(lambda t, h: [-p[0] * law(h[0])], span, p[1:], events=empty, **options)
    return sol.t_events[0][0] - start


def torricelli(p):
    return 2 * np.sqrt(p[1]) / p[0]


LAWS = {  # Each with the integral of its reciprocal.
    "plain": (np.sqrt, lambda h: 2 * h**0.5),
    "clamped": (lambda h: np.sqrt(4 * np.maximum(h, 0)), lambda h: h**0.5),
    "branched": (lambda h: math.sqrt(h) if h > 0 else 0.0, lambda h: 2 * h**0.5),
    "cube root": (np.cbrt, lambda h: 1.5 * h ** (2 / 3)),
    "power": (lambda h: h**0.9, lambda h: 10 * h**0.1),
    "cone": (lambda h: np.sqrt(h) / h**2, lambda h: 0.4 * h**2.5),
    "bowl": (lambda h: np.sqrt(h) / (10 * h - h * h), lambda h: 20 / 3 * h**1.5 - 0.4 * h**2.5),
    "weir": (lambda h: np.sqrt(h) + h**1.5, lambda h: 2 * np.arctan(h**0.5)),
    "pump": (lambda h: 1 + np.sqrt(h), lambda h: 2 * (h**0.5 - np.log(1 + h**0.5))),
}


@both_modes
@pytest.mark.parametrize("name", LAWS)
def test_time_to_drain(name, mode):
    law, integral = LAWS[name]
    agree(lambda p: time_to_drain(law, p), lambda p: integral(p[1]) / p[0], [1, 4], mode)


@pytest.mark.parametrize(
    "options", [{"atol": 1e-10}, {"method": "RK45"}, {"method": "Radau"}, {"start": 1.7e9}]
)
def test_time_to_drain_by_other_means(options):
    agree(lambda p: time_to_drain(np.sqrt, p, **options), torricelli, [0.01, 4], "adjoint", 1e-5)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_draining_has_no_units(unit):
    value, slopes = rd.value_and_grad(lambda p: time_to_drain(np.sqrt, p * [unit**0.5, unit]))(
        [1, 4]
    )
    close([value, *slopes], [4, -4, 0.5])


@both_modes
def test_time_to_drain_to_an_outlet(mode):
    """The head is a difference, and has lost six digits when the layer opens."""

    def solved(p):
        return time_to_drain(lambda h: np.sqrt(h - 1), p + np.array([0, 1]), level=1)

    agree(solved, torricelli, [1, 4], mode, 1e-4)


@pytest.mark.parametrize("method", ["auto", "RK45"])
def test_a_tank_stays_empty_and_its_event_fires_once(method):
    empty = rd.Event(lambda t, h: h[0])
    sol = rd.solve_ivp(lambda t, h: -np.sqrt(h), (0, 100), [4], events=empty, method=method)
    close(sol.t_events[0], [4])
    close(sol.y[0], np.maximum(2 - sol.t / 2, 0) ** 2, atol=1e-8)
    assert abs(sol.y[0, -1]) < 1e-20
    assert sol.nsteps < 700


def test_a_root_of_a_head_that_is_drawn_below_zero_still_fails():
    with pytest.warns(RuntimeWarning, match=r"t = 0\.6137.*NaN"):
        assert not rd.solve_ivp(lambda t, h: -1 - np.sqrt(h), (0, 2), [1]).success


def levels(p):
    """Of the first of two tanks, at t = 0.5 and at rest. The second has the area p[2]."""
    mean, head = (p[0] + p[2]) / (1 + p[2]), (np.sqrt(p[0] - 1) - p[1] * (1 + 1 / p[2]) / 4) ** 2
    return np.array([mean + head * p[2] / (1 + p[2]), mean])


LINKS = {
    "sign": lambda a, b: orifice(a - b),
    "branches": lambda a, b: math.sqrt(a - b) if a > b else -math.sqrt(b - a),
    "quotient": lambda a, b: (a - b) / np.sqrt(abs(a - b)),
    "check valve": lambda a, b: np.sqrt(np.maximum(a - b, 0)),
}


@both_modes
@pytest.mark.parametrize("name", LINKS)
def test_linked_tanks(name, mode):
    def solved(p):
        def rate(t, h):
            flow = p[1] * LINKS[name](*h)
            return [-flow, flow / p[2]]

        return rd.solve_ivp(rate, (0, 30), [p[0], 1], t_eval=[0.5, 30]).y[0]

    agree(solved, levels, [2, 1, 2], mode)


VALVES = {
    "abs": lambda q, h, k: q * abs(q) - k * k * (h[0] - h[1]),
    "sign": lambda q, h, k: h[0] - np.sign(q) * (q / k) ** 2 - h[1],
    "explicit": lambda q, h, k: q - k * orifice(h[0] - h[1]),
}


def through_a_valve(g, p, guess=1, **options):
    equations = lambda t, h, q: [-q[0], q[0] / p[2]], lambda t, h, q: g(q, h, p[1])
    return rd.solve_dae(*equations, (0, 30), [p[0], 1], [guess], t_eval=[0.5, 30], **options)


@both_modes
@pytest.mark.parametrize("name", VALVES)
def test_linked_tanks_with_a_valve_law(name, mode):
    agree(lambda p: through_a_valve(VALVES[name], p).x[0], levels, [2, 1, 2], mode)


@pytest.mark.parametrize(("method", "steps"), [("auto", 200), ("RK45", 200), ("IDA", 4000)])
def test_a_valve_comes_to_rest_in_few_steps(method, steps):
    sol = through_a_valve(VALVES["abs"], [2, 1, 2], method=method)
    close(sol.x[0], levels([2, 1, 2]))
    assert abs(sol.z[0, -1]) < 1e-9
    assert sol.nsteps < steps


@both_modes
@pytest.mark.parametrize("start", [1.0, 2.0])
def test_a_pipe_of_another_power_levels_tanks_that_may_start_level(start, mode):
    def g(q, h, k):
        return k * q * abs(q) ** 0.852 - (h[0] - h[1])

    def solved(p):
        return through_a_valve(g, p, guess=0).x[0, -1]

    agree(solved, lambda p: (p[0] + p[2]) / (1 + p[2]), [start, 1, 2], mode)


@both_modes
def test_valves_about_a_junction(mode):
    def solved(p):
        def flows(h, z):
            return p[1] * orifice(h[0] - z[0]), orifice(z[0] - h[1])

        def f(t, h, z):
            return [-flows(h, z)[0], flows(h, z)[1]]

        def g(t, h, z):
            return flows(h, z)[0] - flows(h, z)[1]

        return rd.solve_dae(f, g, (0, 30), [p[0], 1], [1.5], t_eval=[30]).x[0, 0]

    agree(solved, lambda p: (p[0] + 1) / 2, [2, 3], mode)


@both_modes
def test_a_row_of_tanks_levels_at_once(mode):
    def solved(h):
        def rate(t, h):
            return -np.diff(orifice(-np.diff(h)), prepend=0, append=0)

        return rd.solve_ivp(rate, (0, 60), h, t_eval=[60]).y[0, 0]

    agree(solved, np.mean, 2 + np.cos(np.arange(5)), mode)


@both_modes
def test_a_cascade_empties_into_its_last_tank(mode):
    def solved(p):
        def rate(t, h):
            return -np.diff(p[1] * np.array([1, 3, 2]) * np.sqrt(h[:3]), prepend=0, append=0)

        return rd.solve_ivp(rate, (0, 30), [p[0], 0, 0, 0], t_eval=[30]).y[3, 0]

    agree(solved, lambda p: p[0], [4, 1], mode)


@both_modes
@pytest.mark.parametrize(("level", "sign", "atol"), [(0, 1, None), (0, 1, 1e-10), (1, -1, None)])
def test_a_tank_at_rest_follows_a_growing_inflow(level, sign, atol, mode):
    """A stiff step out of the layer would damp the inflow away, and its own error with it."""

    def solved(p):
        def rate(t, h):
            return sign * p[0] * np.maximum(t - 6, 0) - p[1] * orifice(h - 1 if level else h)

        return rd.solve_ivp(rate, (0, 9), [4], t_eval=[9], atol=atol).y[0, 0] - level

    agree(
        solved, lambda p: sign * (0.75 * (np.sqrt(p[1] ** 2 + 8 * p[0]) - p[1])) ** 2, [1, 1], mode
    )


@both_modes
def test_a_pulse_into_tanks_at_rest(mode):
    def solved(p):
        def rate(t, h):
            flow = p[1] * orifice(h[0] - h[1])
            return [p[0] * np.exp(-((t - 20) ** 2)) - flow, flow]

        return rd.solve_ivp(rate, (0, 100), [2, 1], t_eval=[100]).y[1, 0]

    agree(solved, lambda p: 1.5 + p[0] * np.sqrt(np.pi) / 2, [1, 1], mode)


@both_modes
def test_a_tank_that_is_refilled_whenever_it_is_empty(mode):
    def solved(p):
        refill = rd.Event(lambda t, h: h[0], lambda t, h: p[1:], direction=-1)
        return rd.solve_ivp(lambda t, h: -p[0] * np.sqrt(h), (0, 9), [4], events=refill).t_events[0]

    agree(solved, lambda p: 4 / p[0] + torricelli(p) * np.arange(3), [1, 1], mode)


@both_modes
def test_friction_with_a_root_sticks_and_slips(mode):
    def distance(k):
        def rate(t, y):
            return [y[1], 2 * np.sin(t) - np.sign(y[1]) * (k + np.sqrt(abs(y[1])))]

        return rd.solve_ivp(rate, (0, 8), [0, 0], t_eval=[8]).y[0, 0]

    close(rd.grad(distance, mode=mode)(1.5), differences(distance, 1.5, 1e-3), 1e-4)


@both_modes
def test_an_ensemble_drains(mode):
    factors = np.linspace(1, 2, 9)

    def solved(p):
        empty = rd.Event(lambda t, h, k: h[0], terminal=True)
        model = lambda t, h, k: -k[0] * np.sqrt(h), (0, 30), p[1:], p[0] * factors[:, None]
        return rd.solve_ensemble(*model, t_eval=[30], events=empty).t_end

    agree(solved, lambda p: torricelli(p) / factors, [1, 4], mode)


def test_a_norm_has_no_layer():
    """A guard would cost a search in each step."""
    from retrodict.integrate.model.tracing import UserModel, trace_system
    from retrodict.trace.tape import recording

    def guards(rate):
        model = UserModel(rate, None, [], lambda f, t, y: f(t, y), 2)
        with recording() as tape:
            return len(trace_system(tape, model, 0.0, np.ones(2), 1.0).system.guards)

    assert guards(lambda t, y: -y * np.sqrt(y[0] ** 2 + y[1] ** 2 + 0.1)) == 0
    assert guards(lambda t, y: -(y**2.7)) == 0
    assert guards(lambda t, y: -y * np.sqrt(y[0] - y[1]) * np.cbrt(y[1] - y[0])) == 1
