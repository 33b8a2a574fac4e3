"""Jumps in a right-hand side, which need no declaration; against closed forms."""

import math

import numpy as np
import pytest
from support import both_modes, close, differences, final

import retrodict as rd


@both_modes
@pytest.mark.parametrize("method", ["auto", "RK45", "Radau"])
def test_switching_time_has_a_gradient(mode, method):
    def end(lag):
        return final(lambda t, y: -0.5 * y if t > lag else 0 * y, 3, [8], method=method)[0]

    close(rd.value_and_grad(end, mode=mode)(1.0), (8 / math.e, 4 / math.e))


@pytest.mark.parametrize(
    "pulse",
    [
        lambda t: 12 <= t < 12.05,
        lambda t: (t >= 12) & (t < 12.05),
        lambda t: abs(t - 12.025) < 0.025,
        lambda t: (t - 12) % 100 < 0.05,
        lambda t: np.heaviside(t - 12, 1) - np.heaviside(t - 12.05, 1),
        lambda t: (np.sign(t - 12) - np.sign(t - 12.05)) / 2,
        lambda t: math.floor(20 * t) == 240,
        lambda t: np.eye(401)[240][int(20 * t)],
        lambda t: np.interp(t, [0, 12, 12, 12.05, 12.05, 20], [0, 0, 1, 1, 0, 0]),
    ],
)
def test_a_short_pulse_is_not_stepped_over(pulse):
    close(final(lambda t, y: 200 * pulse(t) - 0.1 * y, 20, [0]), 4.504541611, 1e-8)


@both_modes
def test_a_sample_at_a_start_on_a_switch_is_the_start(mode):
    def first(y0):
        sol = rd.solve_ivp(lambda t, y: -2 - np.sign(y), (0, 1), [y0], t_eval=[0, 1])
        return sol.y[0, 0]

    close(rd.grad(first, mode=mode)(0.0), 1)


def test_a_pulse_made_of_kinks_in_time_is_not_stepped_over():
    close(final(lambda t, y: [max(0, 1 - 100 * abs(t - 12))], 20, [0]), 0.01, 1e-9)


@both_modes
def test_periodic_forcing(mode):
    def on_time(p):
        return final(lambda t, y: [1.0 if t % p[0] < p[1] else 0.0], 9.45, [0])[0]

    value, gradient = rd.value_and_grad(on_time, mode=mode)(np.array([1.03, 0.3]))
    close(value, 9 * 0.3 + 9.45 - 9 * 1.03)
    close(gradient, [-9, 9])


@both_modes
def test_jump_at_a_state_threshold(mode):
    def exact(p):
        a, b, c = p
        return c + b * (2 - c / a)

    def solved(p):
        return final(lambda t, y: [p[0] if y[0] < p[2] else p[1]], 2, [0])[0]

    p = np.array([2.0, 0.5, 1.2])
    close(rd.grad(solved, mode=mode)(p), differences(exact, p))


@both_modes
@pytest.mark.parametrize("method", ["auto", "Radau"])
@pytest.mark.parametrize("sign", [np.sign, lambda v: 1 if v > 0 else -1, lambda v: v / abs(v)])
def test_dry_friction_stops_a_block(mode, method, sign):
    def end(p):
        return final(lambda t, y: [y[1], -p[1] * sign(y[1])], 5, [0, p[0]], method=method)

    p = np.array([3.0, 2.0])
    close(end(p), [9 / 4, 0], atol=1e-9)
    close(rd.jacobian(end, mode=mode)(p), [[3 / 2, -9 / 8], [0, 0]], atol=1e-8)


@both_modes
def test_a_stuck_block_slips_when_the_force_exceeds_friction(mode):
    def exact(p):
        return p[0] * (3 - p[1] / p[0]) ** np.array([3, 2]) / [6, 2]

    def end(p):
        return final(lambda t, y: [y[1], p[0] * t - p[1] * np.sign(y[1])], 3, [0, 0])

    p = np.array([2.0, 1.5])
    close(end(p), exact(p))
    close(rd.jacobian(end, mode=mode)(p), differences(exact, p))


@both_modes
def test_spring_with_friction_comes_to_rest(mode):
    """Each half swing loses twice the friction, and the mass stops within it."""

    def end(p):
        return final(lambda t, y: [y[1], -y[0] - p[1] * np.sign(y[1])], 30, [p[0], 0])[0]

    value, gradient = rd.value_and_grad(end, mode=mode)(np.array([1.0, 0.12]))
    close(value, 1 - 8 * 0.12, atol=1e-7)
    close(gradient, [1, -8], 1e-5)


@both_modes
def test_a_tank_stays_empty_until_inflow_exceeds_outflow(mode):
    def exact(p):
        return p[0] * (4 - p[1] / p[0]) ** 2 / 2

    def level(p):
        return final(lambda t, h: [p[0] * t - (p[1] if h[0] > 0 else 0)], 4, [p[2]])[0]

    p = np.array([1.0, 2.5, 0.7])
    close(level(p), exact(p))
    close(rd.grad(level, mode=mode)(p), differences(exact, p), atol=1e-7)


@both_modes
@pytest.mark.parametrize(
    "root", [lambda h: math.sqrt(h) if h > 0 else 0.0, lambda h: np.sqrt(max(h, 0))]
)
def test_a_tank_drains_through_a_root(mode, root):
    def levels(p):
        rate = lambda t, h: np.array([-1, 1]) * p[0] * root(h[0])  # noqa: E731
        return rd.solve_ivp(rate, (0, 5), [p[1], 0], t_eval=[1, 5]).y[1]

    p = np.array([1.0, 1.0])
    close(levels(p), [0.75, 1])
    close(rd.jacobian(levels, mode=mode)(p), [[0.5, 0.5], [0, 1]], atol=1e-5)


@both_modes
def test_sliding_on_a_curved_moving_surface(mode):
    def end(a):
        return final(lambda t, y: [-5 * np.sign(y[0] - a * np.sin(t)), y[0]], 2, [0.0, 0.0])

    close(rd.jacobian(end, mode=mode)(1.5), [np.sin(2), 1 - np.cos(2)])


def test_sliding_on_the_edge_of_a_floor():
    close(final(lambda t, y: [2.5 - np.floor(y[0])], 9, [0.2]), 3)


def test_a_dose_knocks_the_state_off_a_switch():
    kick = rd.Event.at([3.0], lambda t, y: np.add(y, [0, 1]))
    close(final(lambda t, y: [y[1], -np.sign(y[1])], 6, [0, 1], events=kick), [1, 0], atol=1e-9)


def test_sliding_on_two_switches():
    close(final(lambda t, y: 0.5 - np.sign(y), 5, [1, 2]), 0, atol=1e-12)


def test_chattering_ends():
    """Fuller's controller switches infinitely often before it reaches the origin."""
    with pytest.warns(RuntimeWarning, match="accumulate|several switches"):
        sol = rd.solve_ivp(lambda t, y: [y[1], -2 * np.sign(y[0]) - np.sign(y[1])], (0, 50), [1, 0])
    close(sol.y[:, -1], 0, atol=1e-4)


@both_modes
@pytest.mark.parametrize("method", ["auto", "Radau"])
@pytest.mark.parametrize(
    "friction",
    [
        lambda v: np.copysign(1, v),
        pytest.param(lambda v: abs(v) / v, id="0/0 at rest"),
        lambda v: (np.sign(v) - np.sign(-v)) / 2,
        lambda v: (np.sign(v) + np.sign(2 * v)) / 2,
        lambda v: 0.25 if v == 0 else np.sign(v),
    ],
)
def test_spellings_of_friction(mode, method, friction):
    def end(v0):
        return final(lambda t, y: [y[1], 0.5 - 2 * friction(y[1])], 5, [0, v0], method=method)

    close(end(3.0), [3, 0], atol=1e-8)
    close(rd.jacobian(end, mode=mode)(3.0), [2, 0], atol=1e-7)


@both_modes
def test_two_bodies_stick_together_while_an_event_watches(mode):
    def solve(mass):
        def rate(t, v):
            return [-np.sign(v[0] - v[1]), -np.sign(v[1] - v[0]) / mass]

        return rd.solve_ivp(rate, (0, 5), [1, 0], events=lambda t, v: v[0] - v[1])

    close(solve(2.0).t_events[0], [2 / 3])
    close(rd.jacobian(lambda mass: solve(mass).y[:, -1], mode=mode)(2.0), -1 / 9)


@pytest.mark.parametrize("rtol", [1e-3, 1e-8])
@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_breakaway(method, rtol):
    slip = math.asin(1 / 1.2)
    v = final(lambda t, v: 1.2 * np.sin(t) - np.sign(v), 2, [0], method=method, rtol=rtol)
    close(v, 1.2 * (math.cos(slip) - math.cos(2)) - (2 - slip), 100 * rtol)


@both_modes
@pytest.mark.parametrize(
    "below_one",
    [
        lambda x: max(1 - x, 0) > 0,
        lambda x: not min(x, 1) >= 1,
        lambda x: not min(x, 1) == 1,  # noqa: SIM201
        lambda x: np.clip(x, -1, 1) == x,
        lambda x: 1 - np.sign(max(x - 1, 0)),
        lambda x: 1 if max(1 - x, 0) else 0,
        lambda x: np.argmax([x, 1.0]),
        lambda x: 1 / (x - 1) < 0,
        lambda x: np.array([1.0, 0, 0, 0, 0, 0, 0])[int(x)],
    ],
)
def test_time_below_a_level(mode, below_one):
    def time(speed):
        return final(lambda t, y: [speed, 1.0 * below_one(y[0])], 3, [0, 0])[1]

    close(rd.value_and_grad(time, mode=mode)(2.1), (1 / 2.1, -1 / 2.1**2))


@both_modes
def test_a_pulse_made_of_kinks_in_the_state(mode):
    def area(speed):
        return final(lambda t, y: [speed, max(0, 1 - 100 * abs(y[0] - 12))], 20, [0, 0])[1]

    close(rd.value_and_grad(area, mode=mode)(1.0), (0.01, -0.01))


@both_modes
def test_a_wrapped_angle(mode):
    def integral(w):
        return final(lambda t, y: [np.arctan2(np.sin(w * t), np.cos(w * t))], 10, [0])[0]

    close(
        rd.grad(integral, mode=mode)(1.0),
        differences(lambda w: (10 * w - 4 * np.pi) ** 2 / 2 / w, 1.0),
    )


@both_modes
def test_lags(mode):
    close(rd.grad(lambda lag: final(lambda t, y: [t >= lag], 3, [0])[0], mode=mode)(0.0), -1)

    def released(lag):
        return final(lambda t, y: [np.sqrt(t - lag) if t > lag else 0], 10, [0])[0]

    close(rd.grad(released, mode=mode)(1.0), -3)


@both_modes
def test_a_start_on_a_switch_moves_with_it(mode):
    def from_the_switch(t0):
        return rd.solve_ivp(lambda t, y: [1 if t < t0 else 5], (t0, 3), [0]).y[0, -1]

    close(rd.grad(from_the_switch, mode=mode)(2.0), -5)


@both_modes
def test_one_lag_in_two_places_moves_both_together(mode):
    def end(lag):
        dose = rd.Event.at([lag + 1], lambda t, y: y + 1)
        return final(lambda t, y: -y * (t > lag + 1), 3, [0], events=dose)[0]

    close(rd.grad(end, mode=mode)(0.5), math.exp(-1.5))


@both_modes
def test_the_nearest_of_several_times(mode):
    def time_nearest_second(p):
        return final(lambda t, y: [np.argmin(abs(t - p)) == 1], 10, [0])[0]

    close(rd.grad(time_nearest_second, mode=mode)([3.0, 4.0, 7.0]), [-0.5, 0, 0.5], atol=1e-9)


def test_a_regularised_sign():
    close(final(lambda t, y: [y[1], 0.5 - 2 * y[1] / (abs(y[1]) + 1e-12)], 5, [0, 3])[0], 3)


def test_noise_below_the_tolerance_is_not_chatter():
    def chain(t, y):
        y = np.where(y > 0, y, 0)
        return np.append(0, y[:-1]) - y

    close(final(chain, 200, [1, 0, 0, 0, 0]), 0, atol=1e-8)
    peak = rd.Event(lambda t, y: y[0] - 0.3 * y[1], direction=-1)
    sol = rd.solve_ivp(lambda t, y: [-y[0], y[0] - 0.3 * y[1]], (0, 1000), [1, 0], events=peak)
    close(sol.t_events[0][0], math.log(1 / 0.3) / 0.7)


def test_sliding_on_the_edge_of_a_table():
    close(final(lambda t, y: [np.array([1, 2, 3, -1.0])[int(y[0])]], 10, [0]), 3)
