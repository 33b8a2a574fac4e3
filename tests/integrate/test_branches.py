"""Algebraic variables keep to their branch, in any units, and a fold is reported only at a fold."""

import numpy as np
import pytest
from scipy.special import wrightomega
from support import both_modes, close

import retrodict as rd

METHODS = pytest.mark.parametrize("method", ["auto", "Radau", "IDA"])


def bound(x, K, total=1):
    """The root of (x − z)(total − z) = Kz that is below both."""
    return 2 * x * total / (x + total + K + np.sqrt((x - total) ** 2 + K * (2 * x + 2 * total + K)))


def acidity(excess):
    root = np.sqrt(excess**2 + 4e-14)
    return np.where(excess > 0, (excess + root) / 2, 2e-14 / (root + abs(excess)))


def diode(v):
    return 1e-14 * (np.exp(v / 0.02585) - 1)


def by_closed_form(f, solution, times, x0, **options):
    """x and z, from the ODE that is left when z is known."""
    span = 0, times[-1]
    options |= {"t_eval": times, "rtol": 1e-12, "atol": 1e-14 * max(x0)}
    x = rd.solve_ivp(lambda t, x: f(t, x, solution(t, x)), span, x0, **options).y
    return np.vstack([x, np.transpose([solution(*at) for at in zip(times, x.T, strict=True)])])


def clearing(t, x, z, k=0.3):
    return -k * x - 0.1 * z


def test_roots_that_nearly_cross():
    sol = rd.solve_dae(lambda t, x, z: [-1], lambda t, x, z: z * (z - x) - 1e-4, (0, 2), [1], [1])
    close(sol.z[0], 2e-4 / (np.sqrt(sol.x[0] ** 2 + 4e-4) - sol.x[0]), 1e-11)
    close(sol.x[0, -1], -1)


@METHODS
@pytest.mark.parametrize(("K", "unit"), [(1e-4, 1), (1e-14, 1), (1e-9, 1e-12), (1e-9, 1e12)])
def test_tight_binding(K, unit, method):
    times = np.linspace(0, 10, 7)

    def g(t, x, z):
        return (x - z) * (unit - z) - K * unit * z

    options = {"t_eval": times, "method": method, "atol": 1e-10 * unit}
    sol = rd.solve_dae(clearing, g, (0, 10), [5 * unit], [0.9 * unit], **options)
    close(sol.y / unit, by_closed_form(clearing, lambda t, x: bound(x, K), times, [5]))


@pytest.mark.parametrize("count", [2, 10])
def test_several_roots_that_nearly_cross_at_once(count):
    """Two such hops leave the determinant's sign alone, and a large block has no determinant."""
    times, x0 = np.linspace(0, 10, 4), np.full(count, 5.0)

    def g(t, x, z):
        return (x - z) * (1 - z) - 1e-7 * z + 1e-9 * (z - np.roll(z, 1))

    sol = rd.solve_dae(clearing, g, (0, 10), x0, 0 * x0, t_eval=times)
    close(sol.y, by_closed_form(clearing, lambda t, x: bound(x, 1e-7), times, x0))


@both_modes
def test_binding_through_doses_and_steps(mode):
    times = np.linspace(0, 30, 12)

    def total(t, x):
        return x + np.where((t > 22) & (t < 26), 4.0, 0)

    def g(t, x, z):
        return (total(t, x) - z) * (1 - z) - 1e-6 * z

    def dose(t, x, *z):
        return np.where(t == 18, 0.1 * x, x + 4)

    doses = rd.Event.at([1, 9, 17, 18], dose)

    def solved(k):
        return rd.solve_dae(
            lambda *at: clearing(*at, k), g, (0, 30), [0.5], [0], t_eval=times, events=doses
        ).y

    def exact(k):
        def z(t, x):
            return bound(total(t, x), 1e-6)

        return by_closed_form(lambda *at: clearing(*at, k), z, times, [0.5], events=doses)

    close(solved(0.3), exact(0.3), atol=1e-8)
    close(rd.jacobian(solved, mode=mode)(0.3), rd.jacobian(exact)(0.3), 1e-5, 1e-7)


@METHODS
@pytest.mark.parametrize(("start", "feed", "guess"), [(0.1, -0.2, 0.1), (-0.1, 0.2, 1e-7)])
def test_titration(start, feed, guess, method):
    """x is the excess of acid. The other root, across the pole, is a negative concentration."""
    equations = lambda t, x, z: 0.1 * (feed - x), lambda t, x, z: z - 1e-14 / z - x
    sol = rd.solve_dae(*equations, (0, 10), [start], [guess], method=method)
    close(sol.z, acidity(sol.x), 1e-8)
    close(sol.x[0, -1], feed + (start - feed) / np.e)


@both_modes
def test_slope_of_a_titration(mode):
    def end(k):
        equations = lambda t, x, z: k * (-0.2 - x), lambda t, x, z: z - 1e-14 / z - x
        return np.log(rd.solve_dae(*equations, (0, 10), [0.1], [0.1]).z[0, -1])

    close(rd.grad(end, mode=mode)(0.1), 3 / (0.3 - 0.2 * np.e))


@both_modes
@pytest.mark.parametrize("volts", [325, 1e4])
def test_half_wave_rectifier(volts, mode):
    times = np.array([0.004, 0.05, 0.1])

    def rate(load):
        return lambda t, x, z: (z - x / load) / 1e-4

    def solved(load):
        def g(t, x, z):
            return z - diode(volts * np.sin(314 * t) - 10 * z - x)

        return rd.solve_dae(rate(load), g, (0, 0.1), [1], [0], t_eval=times).x[0]

    def exact(load):
        def current(t, x):
            drive = (volts * np.sin(314 * t) - x + 1e-13) / 0.02585
            return 0.002585 * wrightomega(np.log(1e-14 / 0.002585) + drive) - 1e-14

        return by_closed_form(rate(load), current, times, [1], max_step=1e-4)[0]

    close(solved(1e3), exact(1e3))
    close(rd.jacobian(solved, mode=mode)(1e3), rd.jacobian(exact)(1e3), 1e-5)


def bridge(volts, **options):
    def currents(x, z):
        a, n = z
        return [diode(v) + 1e-9 * v for v in (a - n - x[0], -n - x[0], n - a, n)]

    def f(t, x, z):
        i = currents(x, z)
        return [(i[0] + i[1] - x[0] / 100) / 1e-3]

    def g(t, x, z):
        i = currents(x, z)
        return [volts * np.sin(314 * t) - z[0] - i[0] + i[2], i[0] + i[1] - i[2] - i[3]]

    return rd.solve_dae(f, g, (0, 0.1), [0], [0, 0], **options)


@METHODS
@pytest.mark.parametrize(("volts", "end"), [(24, 20.6874098), (325, 299.379347)])
def test_bridge_rectifier(volts, end, method):
    sol = bridge(volts, method=method)
    assert np.isfinite(sol.z).all()
    close(sol.x[0, -1], end)


@both_modes
def test_slope_of_a_bridge_rectifier(mode):
    def end(volts, rtol=1e-8):
        return bridge(volts, t_eval=[0.1], rtol=rtol).x[0, 0]

    close(rd.grad(end, mode=mode)(325.0), (end(326.0, 1e-11) - end(324.0, 1e-11)) / 2)


@METHODS
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-9, 0), (1e9, 0), (1, 1e4)])
def test_a_real_fold_is_reported_in_any_units(unit, offset, method):
    def g(t, x, z):
        u = z / unit - offset
        return u**3 - 3 * u + x

    with pytest.warns(RuntimeWarning, match=r"t = (2|1\.99999\d*),.*g\[0\] for z\[0\]"):
        sol = rd.solve_dae(
            lambda t, x, z: [1], g, (0, 9), [0], [(2 + offset) * unit], method=method
        )
    assert not sol.success


def test_a_sample_at_which_z_has_no_value_fails_the_solve():
    equations = lambda t, x, z: [1], lambda t, x, z: (t - 0.37) * z - 1
    with pytest.warns(RuntimeWarning, match="solve failed"):
        assert not rd.solve_dae(*equations, (0, 1), [0], [0], t_eval=[0.37]).success
