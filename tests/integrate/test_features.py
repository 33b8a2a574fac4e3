"""Narrow features after rest, and jumps that hide in smooth formulas; against closed forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from scipy.interpolate import PchipInterpolator
from support import both_modes, close, differences, final

import retrodict as rd
from retrodict.integrate.model.system import System

HUMP = PchipInterpolator([-1e9, -1, 0, 1, 1e9], [0, 0, 1, 0, 0])
KNOTS = np.linspace(-1, 1, 41)

PULSES = {  # With their areas.
    "Gaussian": (lambda x: np.exp(-x * x), np.sqrt(np.pi)),
    "power of e": (lambda x: np.e ** -(x**2), np.sqrt(np.pi)),
    "far below one": (lambda x: np.exp(-x * x - 40) * np.exp(40), np.sqrt(np.pi)),
    "flat top": (lambda x: np.exp(-(x**8)), 2 * special.gamma(9 / 8)),
    "Lorentzian": (lambda x: 1 / (1 + x * x) ** 3, 3 * np.pi / 8),
    "Butterworth": (lambda x: 1 / (1 + x**20), np.pi / 10 / np.sin(np.pi / 20)),
    "sech": (lambda x: 1 / np.cosh(x), np.pi),
    "tanh": (lambda x: np.tanh(x + 3) - np.tanh(x - 3), 12),
    "erf": (lambda x: special.erf(x + 9) - special.erf(x - 9), 36),
    "logistic": (lambda x: 1 / (1 + np.exp(-x - 3)) - 1 / (1 + np.exp(3 - x)), 6),
    "Laplace": (lambda x: np.exp(-abs(x)), 2),
    "spline": (HUMP, 1),
    "kink in a divisor": (lambda x: 1 - 1 / (1 + np.maximum(0, 1 - abs(x))), 2 - 2 * np.log(2)),
    "parabola in a divisor": (
        lambda x: 1 - 1 / (1 + np.maximum(0, 1 - x * x)),
        2 - np.sqrt(2) * np.arctanh(0.5**0.5),
    ),
    "117 ramps": (
        lambda x: sum(
            k * np.maximum(0, x - KNOTS[i : i + 39]) for i, k in enumerate([1, -2, 1])
        ).sum(),
        39 / 400,
    ),
}


def gaussian(t, y, p):
    return [1.0, np.exp(-(((y[0] - p[0]) / p[1]) ** 2))]


@pytest.mark.parametrize("name", PULSES)
@given(centre=st.floats(30, 70), width=st.sampled_from([1, 1e-2, 1e-4]))
def test_a_pulse_in_a_state_has_its_area(name, centre, width):
    pulse, area = PULSES[name]
    width = max(width, 1e-2) if "ramps" in name else width  # Or their sum is rounding error.
    end = final(lambda t, y: [1, pulse((y[0] - centre) / width) / width], 100, [0, 1])
    close(end[1], 1 + area, 1e-6)


@pytest.mark.parametrize("method", ["auto", "RK23", "Radau"])
@pytest.mark.parametrize("span", [(0, 100), (100, 0)])
def test_a_pulse_in_time_has_its_area(method, span):
    sol = rd.solve_ivp(lambda t, y: [np.exp(-((100 * (t - 37)) ** 2))], span, [1], method=method)
    close(abs(sol.y[0, -1] - 1), np.sqrt(np.pi) / 100, 1e-4)


def test_a_pulse_costs_the_logarithm_of_its_narrowness():
    steps = [
        rd.solve_ivp(gaussian, (0, 100), [0, 1], args=([37, width],)).nsteps for width in (1, 1e-6)
    ]
    assert steps[0] < 50
    assert steps[1] < 100


@both_modes
def test_a_pulse_has_its_derivatives(mode):
    def end(p):
        return final(lambda t, y: np.exp(-(((t - p[0]) / p[1]) ** 2)) - 0.01 * y, 100, [0])[0]

    def exact(p):
        return np.sqrt(np.pi) * p[1] * np.exp(0.01 * (p[0] - 100) + (0.005 * p[1]) ** 2)

    p = np.array([37, 0.05])
    close(rd.grad(end, mode=mode)(p), differences(exact, p), 1e-5)


@both_modes
@pytest.mark.parametrize("name", ["kink in a divisor", "parabola in a divisor", "117 ramps"])
def test_kinks_that_are_not_switches_have_their_derivatives(mode, name):
    pulse, area = PULSES[name]

    def end(speed):
        return final(lambda t, y: [speed, pulse(y[0] - 37)], 100, [0, 0])[1]

    close(rd.value_and_grad(end, mode=mode)(1.0), (area, -area))


@pytest.mark.parametrize("name", PULSES)
def test_a_pulse_in_time_from_nothing_has_its_area(name):
    pulse, area = PULSES[name]
    sol = rd.solve_ivp(lambda t, y: [100 * pulse(100 * (t - 37))], (0, 100), [0])
    close(sol.y[0, -1], area)
    assert sol.nsteps < 1000


@pytest.mark.parametrize("name", ["kink in a divisor", "parabola in a divisor", "Laplace"])
@given(centre=st.floats(30, 70), width=st.sampled_from([1, 1e-2, 1e-4]))
def test_a_state_is_born_at_a_kink(name, centre, width):
    pulse, area = PULSES[name]
    end = final(lambda t, y: [1, *pulse((np.array([t, y[0]]) - centre) / width)], 100, [0, 0, 0])
    close(end[1:], width * area)


def test_a_state_passes_a_pulse_on_its_way_up_and_down():
    def thrown(t, y):
        return [y[1], -2, y[1] ** 2 * np.exp(-((1e3 * (y[0] - 64)) ** 2))]

    close(final(thrown, 20, [0, 20, 0])[2], 2 * 12 * np.sqrt(np.pi) / 1e3)


def test_a_window_of_hill_terms():
    def window(t, y, n=60.0):
        return [t**n / (50**n + t**n) - t**n / (51**n + t**n)]

    close(final(window, 1e4, [0]), np.pi / 60 / np.sin(np.pi / 60))


@pytest.mark.parametrize(
    "pulses",
    [
        lambda t: np.sin(t) ** 4096,
        lambda t: ((np.sin(t) ** 16) ** 16) ** 16,
        lambda t: np.exp(4096 * np.log(abs(np.sin(t)) + 1e-300)),
    ],
)
def test_a_high_power_of_a_sine(pulses):
    close(final(lambda t, y: [pulses(t)], 20 * np.pi, [0]), 20 * special.beta(0.5, 2048.5))


def test_a_train_of_smooth_pulses():
    end = final(lambda t, y: [np.exp(-((100 * (t % 10 - 5)) ** 2))], 200, [0])
    close(end, 0.2 * np.sqrt(np.pi))


def test_a_brief_response_to_a_switch():
    end = final(
        lambda t, y: [(t - 50) * np.exp(-1e4 * (t - 50)) if t > 50 else 0], 100, [0], atol=1e-20
    )
    close(end, 1e-8)


@both_modes
def test_a_pulse_in_an_algebraic_variable(mode):
    def end(width):
        equations = (
            lambda t, x, z: [1, np.exp(-(((z[0] - 3) / width) ** 2)) * (1 + 3 * z[0] ** 2)],
            lambda t, x, z: z + z**3 - x[0],
        )
        return rd.solve_dae(*equations, (0, 100), [0, 0], [0]).x[1, -1]

    def exact(width):
        return np.sqrt(np.pi) * width * (28**2 + 246 * width**2 + 27 / 4 * width**4)

    close(rd.value_and_grad(end, mode=mode)(1e-3), (exact(1e-3), differences(exact, 1e-3)), 1e-5)


@pytest.mark.parametrize("method", ["auto", "Radau"])
def test_each_member_of_an_ensemble_has_its_pulse(method):
    params = np.column_stack([np.linspace(10, 90, 20), np.geomspace(1e-4, 1, 20)])

    def areas(params):
        return rd.solve_ensemble(gaussian, (0, 100), [0, 0], params, [100], method=method).y[
            :, 1, 0
        ]

    close(areas(params), np.sqrt(np.pi) * params[:, 1], 1e-5)
    close(rd.grad(lambda params: areas(params).sum())(params)[:, 1], np.sqrt(np.pi), 1e-5)


@pytest.mark.parametrize(
    "bump",
    [
        lambda x: np.interp(x, [0, 36.9, 37, 37.1, 200], [0, 0, 1, 0, 0]),
        lambda x: np.clip(10 * (x - 36.9), 0, 1) - np.clip(10 * (x - 37), 0, 1),
        lambda x: np.exp(-np.pi * (10 * (x - 37)) ** 2),
    ],
)
def test_each_cell_of_a_large_model_has_its_bump(bump):
    def rates(t, y):
        return np.concatenate([np.ones(120), bump(y[:120])])

    close(final(rates, 100, np.append(np.arange(120) % 3, np.ones(120)))[120:], 1.1, 1e-4)


@pytest.mark.parametrize("name", ["Gaussian", "Lorentzian", "sech", "tanh", "flat top"])
@given(centre=st.floats(30, 70), level=st.sampled_from([1e-6, 0.5, 0.99]))
def test_a_narrow_guard_is_crossed_twice(name, centre, level):
    pulse, _ = PULSES[name]
    height = level * pulse(0.0)
    near = rd.Event(lambda t, y: pulse(1e3 * (y[0] - centre)) - height)
    times = rd.solve_ivp(lambda t, y: [1], (0, 100), [0], events=near).t_events[0]
    assert len(times) == 2
    close(times.mean(), centre)


def test_a_narrow_switch_is_seen():
    close(final(lambda t, y: [np.exp(-((100 * (t - 37)) ** 2)) > 1 / np.e], 100, [0]), 0.02)


def test_a_feature_narrower_than_rounding_does_not_stall_the_solve():
    def rates(t, y):
        return [np.cos(t), np.sin(2 * t) / (2 * np.sin(t)), 1e-30 * np.tanh(1e30 * (y[0] - y[1]))]

    sol = rd.solve_ivp(rates, (0.1, 3), [1, 1, 1])
    assert sol.success
    assert sol.nsteps < 100


@pytest.mark.parametrize(
    "rate",
    [
        lambda t, y: [y[1], -np.sin(y[0])],
        lambda t, y: [-y[0] / (0.1 + y[0]), y[0] * y[1]],
        lambda t, y: [y[1], -y[0] / (y[0] ** 2 + y[1] ** 2) ** 1.5],
    ],
)
def test_a_model_without_features_follows_none(rate, monkeypatch):
    monkeypatch.delattr(System, "_of_features")
    assert rd.solve_ivp(rate, (0, 1), [1, 0.5]).success


@both_modes
@pytest.mark.parametrize(
    "sawtooth",
    [
        lambda x: np.arctan(np.tan(x)),
        lambda x: np.arctan(np.sin(x) / np.cos(x)),
        lambda x: -np.arctan(1 / np.tan(x + np.pi / 2)),
    ],
)
def test_a_sawtooth_has_its_jump(mode, sawtooth):
    def area(w):
        return final(lambda t, y: [sawtooth(w * t)], 2, [0])[0]

    close(rd.grad(area, mode=mode)(1.0), 2 - np.pi**2 / 2)


SIGNS = {
    "root of a square": lambda v: v / np.sqrt(v * v),
    "root on top": lambda v: (v**2) ** 0.5 / v,
    "scaled": lambda v: 6 * v / (2 * np.sqrt(9 * v * v)),
    "ramp": lambda v: 2 * np.maximum(v, 0) / v - 1,
    "hypot": lambda v: v / np.hypot(v, 0),
    "norm": lambda v: v / np.linalg.norm([v]),
    "arctan2": lambda v: 1 - 2 / np.pi * np.arctan2(0, v),
    "arctan": lambda v: 2 / np.pi * (np.arctan(v) + np.arctan(1 / v)),
    "tanh": lambda v: np.tanh(100 / v),
}


@both_modes
@pytest.mark.parametrize("name", SIGNS)
def test_a_hidden_sign_has_its_jump(mode, name):
    def balance(start):
        return final(lambda t, y: [-1, SIGNS[name](y[0])], 3, [start, 0])[1]

    close(rd.value_and_grad(balance, mode=mode)(1.2), (-0.6, 2))


@both_modes
@pytest.mark.parametrize("name", SIGNS)
def test_a_hidden_sign_in_time_is_crossed_exactly(mode, name):
    def balance(lag):
        return final(lambda t, y: [SIGNS[name](lag - t)], 3, [1])[0]

    close(rd.value_and_grad(balance, mode=mode)(1.25), (0.5, 2))


@both_modes
@pytest.mark.parametrize(
    "sign",
    [
        lambda v: 5 * v / np.linalg.norm([3 * v, 4 * v]),
        lambda v: v / np.sqrt(v * v + 1e-300),
        lambda v: np.tanh(1e30 * v),
        lambda v: v / (v**4) ** 0.25,
    ],
)
def test_a_jump_within_rounding_has_its_value_and_refuses_a_derivative(mode, sign):
    def balance(start):
        return final(lambda t, y: [-1, sign(y[0])], 3, [start, 0])[1]

    close(balance(1.2), -0.6)
    with pytest.raises(rd.SolveError, match="jumps there within rounding"):
        rd.grad(balance, mode=mode)(1.2)


def test_friction_under_a_root_stops_a_block():
    close(
        final(lambda t, y: [y[1], -2 * y[1] / np.sqrt(y[1] * y[1])], 5, [0, 3]),
        [2.25, 0],
        atol=1e-9,
    )


def test_a_pole_that_is_not_reached_leaves_second_derivatives():
    def end(k):
        return final(lambda t, y: [np.arctan(k / (1 + t))], 1, [0])[0]

    close(rd.grad(rd.grad(end))(1.0), 1 / 5 - 1 / 2)
    with pytest.raises(rd.Error, match="second derivatives"):
        rd.grad(rd.grad(lambda k: final(lambda t, y: [np.arctan(1 / (k - t))], 2, [0])[0]))(1.0)


@pytest.mark.parametrize("times", [[0, 100], [100, 0]])
def test_odeint_ends_a_step_at_each_critical_time(times):
    pulses = rd.opaque(lambda t: np.exp(-((100 * (t - np.array([20, 50]))) ** 2)).sum())
    y = rd.odeint(lambda y, t: 100 * pulses(t), 0, times, tcrit=[50, 20, 200, 0])
    close(abs(y[-1]), 2 * np.sqrt(np.pi))


@pytest.mark.parametrize("K", [1e-9, 1e-13])
@pytest.mark.parametrize(
    "law",
    [lambda y, K: y / (K + y), lambda y, K: 2 * y / np.sum([K, y, K, y])],
)
def test_saturated_elimination_stops_at_zero(K, law):
    # y′ = −v y / (K + y) from 4 leaves ∫y dt = (8 + 4K) / v.
    def area(v):
        sol = rd.solve_ivp(lambda t, y: [-v * law(y[0], K), y[0]], (0, 10), [4, 0])
        return sol.y[1, -1]

    np.testing.assert_allclose(area(1.0), 8 + 4 * K, 1e-7)
    np.testing.assert_allclose(rd.grad(area)(1.0), -8 - 4 * K, 1e-6)


def test_saturation_written_with_a_reciprocal():
    spent = rd.Event(lambda t, y: y[0] - 1e-20, terminal=True)
    sol = rd.solve_ivp(lambda t, y: -1 / (1 + 1e-9 / y), (0, 10), [4], events=spent)
    np.testing.assert_allclose(sol.t_events[0] - 4, [1e-9 * np.log(4e20)], 1e-2)
