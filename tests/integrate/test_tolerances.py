"""Tolerances without units, their floors, and the accuracy of derivatives."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from support import both_modes, close, final

import retrodict as rd
from retrodict.errors import FailedSolveWarning

explicit_and_stiff = pytest.mark.parametrize("method", ["auto", "Rodas5P"])


def solved(rate, end, y0, **options):
    return rd.solve_ivp(rate, (0, end), y0, t_eval=[end], **options)


def robertson(t, y):
    a, b, c = 0.04 * y[0], 3e7 * y[1] * y[1], 1e4 * y[1] * y[2]
    return [c - a, a - b - c, b]


def cascade(t, y, k):
    """One state decays, two are born of it, of which one is fast, and one dips and regrows."""
    return np.array(
        [-k * y[0], k * y[0] - y[1], y[1] ** 2 - 1e5 * y[2], 3 * k * (t - 5) * y[3] + 0 * y[2]]
    )


def rescaled(t, y, p):
    """The cascade, with a unit for each state and one for time."""
    return p[1:5] * cascade(t / p[5], y / p[1:5], p[0]) / p[5]


def exact_cascade(k, t=10.0):
    terms = np.exp(-np.outer([2, 1 + k, 2 * k], t)).ravel() / (1e5 - np.array([2, 1 + k, 2 * k]))
    second = k / (k - 1) * (np.exp(-t) - np.exp(-k * t))
    return np.array([np.exp(-k * t), second, (k / (k - 1)) ** 2 * (terms @ [1, -2, 1]), 1 + 0 * k])


CASCADE = exact_cascade(2.0)
SLOPES = exact_cascade(2.0 + 1e-30j).imag[:3] / 1e-30
units = st.lists(st.sampled_from([1e-12, 1.0, 1e12]), min_size=5, max_size=5).map(np.array)


@settings(max_examples=12)
@given(units, st.sampled_from(["forward", "adjoint"]))
def test_no_digit_depends_on_a_unit(units, mode):
    y0, end = units[:4] * [1, 0, 0, 1], 10 * units[4]

    def by_ode(k):
        return final(rescaled, end, y0, args=(np.append(k, units),)) / units[:4]

    def by_dae(k):
        p = np.append(k, units)

        def f(t, x, z):
            return rescaled(t, np.concatenate([x[:1], z * p[2] / p[4], x[2:]]), p)

        def g(t, x, z):
            return np.sinh(z / p[4]) - np.sinh(x[1] / p[2])

        return rd.solve_dae(f, g, (0, end), y0, [0], t_eval=[end]).x[:, 0] / units[:4]

    for function in (by_ode, by_dae):
        close(function(2.0), CASCADE, 2e-7)
        close(rd.jacobian(function, mode=mode)(2.0)[:3], SLOPES, 1e-6)
    runs = rd.solve_ensemble(rescaled, (0, end), y0, [[2, *units]] * 2, [end])
    close(runs.y[1, :, 0] / units[:4], CASCADE, 2e-7)
    close(runs.dy_dparams[1, :3, 0, 0] / units[:3], SLOPES, 1e-6)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_nor_does_one_of_ida(unit):
    def f(t, x, z):
        return [-z[0] * unit**2, z[0] * unit**2 - x[1]]

    sol = rd.solve_dae(f, lambda t, x, z: z * unit**2 - x[0], (0, 30), [unit, 0], [0], method="IDA")
    close(sol.y[:, -1], np.exp(-30) * np.array([unit, 30 * unit, 1 / unit]), 1e-5)


def test_a_given_atol_is_absolute():
    sol = solved(lambda t, y: -y, 10, [1e-12], atol=1e-10)
    assert sol.nsteps < 5
    assert solved(lambda t, y: -y, 100, [1], atol=1e-10).nsteps < 70
    close(final(lambda t, y: -y, 100, [1]), np.exp(-100))


@both_modes
def test_a_state_dips_by_a_hundred_orders_and_regrows(mode):
    def end(k):
        return final(lambda t, y: (-k if t < 240 else 1) * y, 480, [1])[0]

    close(rd.value_and_grad(end, mode=mode)(1.0), (1, -240))


def test_a_decay_costs_nothing_after_underflow():
    def steps(end):
        return solved(lambda t, y: [-1e6 * y[0], 1e6 * y[0] - y[1] / end], end, [1, 0]).nsteps

    assert steps(1e6) < 1.05 * steps(1) < 1700


@explicit_and_stiff
def test_kinks_outlast_underflow(method):
    def chain(t, y):
        return np.append(0, abs(y[:-1])) - abs(y)

    close(final(chain, 3000, np.eye(5)[0], method=method), 0, atol=1e-280)


def test_e5():
    """Hairer & Wanner (1996), §IV.10. Once y₁ is gone, y₂′ = −MCy₂²."""

    def e5(t, y):
        second, fourth = 7.89e-10 * y[0] - 1.13e9 * y[1] * y[2], 1.1e7 * y[0] * y[2] - 1.13e3 * y[3]
        return [-7.89e-10 * y[0] - 1.1e7 * y[0] * y[2], second, second - fourth, fourth]

    given = (0, 1e13), [1.76e-3, 0, 0, 0]
    y = rd.solve_ivp(e5, *given, t_eval=[1e5, 1e11, 1e13]).y
    runs = rd.solve_ensemble(lambda t, y, p: e5(t, y), *given, [], [1e13])
    close(y[:, 0], [7.48132082e-6, 2.37347816e-12, 2.21235867e-12, 1.61119487e-13], 1e-7)
    close(y[1:3, 2], 1 / (1.13e9 * (1e13 - 1e11) + 1 / y[1, 1]))
    close(runs.y[0, :, 0], y[:, 2], atol=1e-280)


@pytest.mark.parametrize(
    ("n", "method", "steps"), [(10, "auto", 70), (10, "Rodas5P", 300), (40, "Tsit5", 750)]
)
def test_a_chain_is_born_from_zero(n, method, steps):
    k = np.arange(n)
    sol = solved(lambda t, y: np.append(0, y[:-1]) - y, n, 1e-15 * (k == 0), method=method)
    close(sol.y[:, 0], 1e-15 * np.exp(k * np.log(n) - n - special.gammaln(1 + k)))
    assert sol.nsteps < steps


def test_an_early_sample_of_a_newborn_state_has_its_digits():
    k, t = np.arange(8)[:, None], np.array([1e-6, 1e-3, 1])
    y = rd.solve_ivp(lambda t, y: np.append(0, y[:-1]) - y, (0, 1), np.eye(8)[0], t_eval=t).y
    close(y, t**k * np.exp(-t) / special.factorial(k))


@pytest.mark.parametrize("power", [0.5, 8.0])
def test_a_source_that_is_a_power_of_time(power):
    sol = solved(lambda t, y: [1e-20 * t**power], 1, [0])
    close(sol.y, 1e-20 / (1 + power), 1e-7)
    assert sol.nsteps < 120


def test_a_hidden_jump_starts_a_birth():
    close(final(rd.opaque(lambda t, y: np.array([1e-20 * (t > 1)])), 3, [0]), 2e-20)


@pytest.mark.parametrize("width", [1e-4, 0.03])
def test_two_fields_in_different_units_spread_at_an_ordinary_cost(width):
    n, sizes = 200, np.array([[300], [1e-18]])
    x = np.arange(1, n + 1) / (n + 1)
    modes = np.sqrt(2 / (n + 1)) * np.sin(np.pi * np.outer(np.arange(1, n + 1), x))
    start, rates = np.exp(-(((x - x[60]) / width) ** 2)), 2 * n**2 * (np.cos(np.pi * x) - 1)
    speeds = np.array([[0.01], [1]])

    def heat(t, y):
        u = np.pad(y.reshape(2, n), [(0, 0), (1, 1)])
        return (speeds * n**2 * (u[:, :-2] - 2 * u[:, 1:-1] + u[:, 2:])).ravel()

    sol = solved(heat, 0.05, (sizes * start).ravel(), method="Rodas5P")
    exact = (np.exp(0.05 * speeds * rates) * (modes @ start)) @ modes
    close(sol.y.reshape(2, n) / sizes, exact, atol=1e-8 * exact.max())
    assert sol.nsteps < 900


@pytest.mark.parametrize(
    ("rate", "y0", "end", "steps"),
    [
        (lambda t, y: [y[1], 9.81 - 3 * y[0] - 0.7 * y[1]], [0, 0], 500, 400),
        (lambda t, y: 1 - np.exp(y), [1], 100, 150),
        (lambda t, y: [np.sin(t) ** 2 + np.cos(t) ** 2 - 1], [0], 10, 100),
        (lambda t, y: [y[1], -y[0], 0.1 * 3 * y[0] - 0.3 * y[0]], [0, 1, 0], 10, 200),
    ],
)
def test_rounding_noise_is_not_chased(rate, y0, end, steps):
    sol = solved(rate, end, y0)
    assert abs(sol.y[-1, 0]) < 1e-12
    assert sol.nsteps < steps


def test_a_flag_is_not_taken_for_noise():
    def rates(t, y):
        return [np.where(y[1] == 1, -y[0], np.cos(t)), 0]

    close(final(rates, 100, [1, 1])[0], np.exp(-100))


@pytest.mark.parametrize(
    "rate", [lambda t, y: [1, 1 / (np.pi - y[0])], lambda t, y: [1, 1 / np.cos(t) ** 2]]
)
def test_a_pole_is_not_taken_for_noise(rate):
    with pytest.warns(FailedSolveWarning):
        assert not solved(rate, 4, [0, 0]).success


@both_modes
@pytest.mark.parametrize("atol", [None, 1e-12])
def test_the_derivatives_of_a_large_pool_are_not_chased(atol, mode):
    def bound(q):
        k = 10**q

        def rates(t, y):
            binding = k[1] * y[0] - k[2] * y[1]
            return [k[0] * 1e6 - k[0] * y[0] - binding, binding]

        return final(rates, 3600, [1, 0], atol=atol, max_steps=400)[1]

    slopes = rd.grad(bound, mode=mode)(np.array([3.2, -3.3, -1.7]))
    close(slopes, np.log(10) * 10**4.4 * np.array([0, 1, -1]), atol=1e-3)


@both_modes
def test_derivatives_where_the_value_does_not_move(mode):
    def dipping(y0):
        return final(lambda t, y: (-1 if t < 60 else 1) * (y - 1), 120, [y0])[0]

    def faint(p):
        return final(lambda t, y: [1e-12 * p * np.cos(100 * t)], 1, [1e6])[0]

    close(rd.grad(dipping, mode=mode)(1.0), 1)
    close(rd.grad(faint, mode=mode)(1.0), 1e-14 * np.sin(100))


@pytest.mark.parametrize("level", [0, 1])
def test_the_adjoint_of_a_fast_state_at_rest(level):
    def end(p):
        def rates(t, y):
            return [p[0] * (level - y[0]), np.cos(t) - p[1] * y[1] * (1 + y[0] - level)]

        return final(rates, 100, [level, 1])[1]

    close(rd.grad(end, mode="adjoint")(np.array([100, 0.1])), [0, 0.9320176])


@both_modes
def test_a_log_parameter_of_minus_infinity(mode):
    def end(q):
        return final(lambda t, y: -np.exp(q).sum() * y, 1, [1])[0]

    close(rd.grad(end, mode=mode)(np.array([0, -np.inf])), [-np.exp(-1), 0])


def van_der_pol(t, y, p):
    return [y[1], p[0] * (1 - y[0] ** 2) * y[1] - y[0]]


SECOND_ZERO = rd.Event(lambda t, y, p: y[0], terminal=2)
BY_MU = 1.6135152258  # Its time's, at μ = 1000: differences of LSODA at 1e-13.


@both_modes
@pytest.mark.parametrize(("rtol", "atol"), [(1e-8, None), (1e-4, None), (1e-4, 1e-6)])
def test_the_event_time_of_a_relaxation_oscillator(rtol, atol, mode):
    def time(p):
        options = {"args": (p,), "events": SECOND_ZERO, "rtol": rtol, "atol": atol}
        return rd.solve_ivp(van_der_pol, (0, 5020), [2, 0], **options).t_events[0][1]

    close(rd.grad(time, mode=mode)(np.array([1e3])), BY_MU, 30 * rtol)


def test_and_of_an_ensemble_of_them():
    def times(p):
        runs = rd.solve_ensemble(van_der_pol, (0, 5020), [2, 0], p, [0], events=SECOND_ZERO)
        return runs.t_end.sum()

    close(rd.grad(times)(np.full((2, 1), 1e3)), BY_MU, 3e-7)


@pytest.mark.parametrize("rtol", [1e-2, 1e-4, 1e-6])
@pytest.mark.parametrize("atol", [1e-2, 1e-3, 1e-4])
def test_auto_on_robertson_at_a_loose_atol(rtol, atol):
    close(final(robertson, 40, [1, 0, 0], rtol=rtol, atol=atol)[0], 0.7158271, 1e-3)
    options = {"rtol": rtol, "atol": atol}
    runs = rd.solve_ensemble(
        lambda t, y, p: robertson(t, y), (0, 40), [1, 0, 0], [], [40], **options
    )
    close(runs.y[0, 0], 0.7158271, 1e-3)


@both_modes
@pytest.mark.parametrize("atol", [None, 1e-10])
def test_a_fast_transient_at_unix_time(atol, mode):
    """At the start, and again after a dose. Its time scale is below the clock's resolution."""
    start, dose = 1.7e9, rd.Event.at([1.7e9 + 300], lambda t, y: y + np.array([1, 0]))

    def body(p):
        def rates(t, y):
            return [-1e8 * y[0], 1e8 * p[0] * y[0] - p[1] * y[1]]

        times = [start, start + 300, start + 600]
        sol = rd.solve_ivp(rates, times[::2], [1, 0], t_eval=times, events=dose, atol=atol)
        return sol.y[1].sum()

    left = np.exp([-0.9, -0.9, -1.8])
    value, slopes = rd.value_and_grad(body, mode=mode)(np.array([1, 0.003]))
    close([value, *slopes], [left.sum(), left.sum(), -left @ [300, 300, 600]])


def test_an_event_inside_such_a_transient_is_not_missed():
    half = rd.Event(lambda t, y: y[0] - 0.5, lambda t, y: 0 * y)
    with pytest.warns(FailedSolveWarning):
        assert not rd.solve_ivp(lambda t, y: -1e9 * y, (1.7e9, 1.8e9), [1], events=half).success


@both_modes
@pytest.mark.parametrize("direction", [1, -1])
def test_a_model_that_checks_its_time(direction, mode):
    def end(k):
        def decay(t, y):
            if not 0 <= direction * t <= 2:
                raise ValueError
            return -direction * k * y

        return final(decay, 2 * direction, [1])[0]

    close(rd.value_and_grad(end, mode=mode)(1.0), np.exp(-2) * np.array([1, -2]))


@both_modes
@pytest.mark.parametrize("lag", [1e-3, 1.0, 37.3])
def test_a_derivative_with_an_integrable_singularity(lag, mode):
    def area(lag):
        def rates(t, y):
            return [np.sqrt(np.maximum(t - lag, 0)), y[0]]

        return final(rates, 40, [0, 0], max_steps=500)[0]

    close(rd.grad(area, mode=mode)(lag), -np.sqrt(40 - lag))


def test_a_balance_that_a_flag_breaks_is_not_enforced():
    def rates(t, y):
        return [-y[0], y[0], y[0] * np.where(y[3] == 3, 1 + 1e-7, 1), 0]

    y = final(rates, 1, [1, 0, 0, 3], method="Rodas5P")
    close(y[2] / y[1] - 1, 1e-7, 1e-4)
