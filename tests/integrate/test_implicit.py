"""Mass matrices, implicit equations and higher index.

The amplifier and the car axis are from Mazzia & Magherini, Test Set for IVP Solvers (2008). The
other references come from equations reduced by hand, with their sensitivities by CVODES at 1e-13.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import retrodict as rd

both_modes = pytest.mark.parametrize("mode", ["forward", "adjoint"])
B = np.array([[-1.0, 1.0], [1.0, -1.0]])


def amplifier(q):
    beta, R4, C3 = np.exp(q) * [1e-6, 9000, 3e-6]
    M = np.zeros((8, 8)) * C3
    M[:2, :2], M[2, 2], M[3:5, 3:5], M[5, 5], M[6:, 6:] = 1e-6 * B, -2e-6, C3 * B, -4e-6, 5e-6 * B

    def f(t, y):
        a, b = (beta * (np.exp(v / 0.026) - 1) for v in (y[1] - y[2], y[4] - y[5]))
        return [
            (y[0] - 0.1 * np.sin(200 * np.pi * t)) / 1000,
            (2 * y[1] - 6) / 9000 + 0.01 * a,
            y[2] / 9000 - a,
            (y[3] - 6) / R4 + 0.99 * a,
            (2 * y[4] - 6) / 9000 + 0.01 * b,
            y[5] / 9000 - b,
            (y[6] - 6) / 9000 + 0.99 * b,
            y[7] / 9000,
        ]

    return rd.solve_ivp(f, (0, 0.2), [0, 3, 3, 6, 3, 3, 6, 0], mass=M, t_eval=[0.2]).y[:, 0]


def test_the_transistor_amplifier():
    expected = [-0.005562145012, 3.006522471903, 2.849958788608, 2.926422536206]
    expected += [2.704617865011, 2.761837778393, 4.770927631617, 1.236995868092]
    assert_allclose(amplifier(np.zeros(3)), expected, 1e-6)


@both_modes
def test_a_derivative_by_a_singular_mass_matrix(mode):
    slopes = rd.grad(lambda q: amplifier(q)[7], mode=mode)(np.zeros(3))
    assert_allclose(slopes, [0.014933647, -0.00013702, -0.037282112], 1e-5, 1e-8)


@pytest.mark.parametrize("form", [np.array, list, sparse.csr_array, lambda M: lambda t, y: M])
def test_a_regular_mass_matrix_in_any_form(form):
    M = [[2.0, 1.0], [1.0, 2.0]]
    sol = rd.solve_ivp(lambda t, y: -y, (0, 1), [1, 0], mass=form(M), dense_output=True)
    slow, fast = np.exp(-sol.t / 3) / 2, np.exp(-sol.t) / 2
    assert_allclose(sol.y, [slow + fast, slow - fast], 1e-7, 1e-12)
    assert sol.sol(0.5).shape == (2,)


def test_a_mass_that_varies_and_a_large_sparse_one():
    sol = rd.solve_ivp(
        lambda t, y: [1, 1], (0, 4), [1, 0], mass=lambda t, y: np.diag([y[0], 1 + t])
    )
    assert_allclose(sol.y[:, -1], [3, np.log(5)], 1e-7)
    n, mode = 80, np.sin(np.pi * np.arange(1, 81) / 81)
    M = sparse.diags_array([1.0, 4.0, 1.0], offsets=[-1, 0, 1], shape=(n, n)).tocsr()
    sol = rd.solve_ivp(lambda t, y: -y, (0, 1), mode, mass=M)
    assert_allclose(sol.y[:, -1], mode * np.exp(-1 / (4 + 2 * np.cos(np.pi / 81))), 1e-7)


@both_modes
def test_charge_survives_a_jump_of_the_source_and_a_reset(mode):
    # A source drives a floating capacitor between two unit resistors: 2C w′ = source − w.
    def ends(p):
        C, on, kick = p
        dose = rd.Event.at([2.0], lambda t, v: [v[0] + kick, v[1]])
        rate = lambda t, v: [(1.0 if t > on else 0.0) - v[0], -v[1]]  # noqa: E731
        sol = rd.solve_ivp(rate, (0, 3), [5, 5], mass=-C * B, events=dose, t_eval=[0, 3])
        assert sol.y_events[0].shape == (1, 2)
        return sol.y.ravel()

    def closed(p):
        C, on, kick = p
        w = 1 - np.exp((on - 3) / (2 * C)) + kick * np.exp(-1 / (2 * C))
        return np.array([0, (1 + w) / 2, 0, (1 - w) / 2])

    p = np.array([0.7, 1.0, 0.3])
    assert_allclose(ends(p), closed(p), 1e-7, 1e-12)
    assert_allclose(rd.jacobian(ends, mode=mode)(p), rd.jacobian(closed)(p), 1e-6, 1e-10)


def element(p):
    def F(t, v, rates, c, R, a):
        w, dw = v[0] - v[1], rates[0] - rates[1]
        i = c * (1 + w**2) * dw + a * dw**3
        return [i - (2 * np.sin(t) - v[0]) / R, i - v[1] - v[1] ** 3]

    return rd.solve_implicit(F, (0, 10), [0, 0], args=p).y[:, -1]


def capacitors(p):
    def f(t, v, i):
        return [i[0] / p[0], (i[0] - v[1] / p[2] - v[1] ** 3) / p[1]]

    sol = rd.solve_dae(f, lambda t, v, i: v[0] + v[1] - np.sin(3 * t), (0, 5), [0, 0], [0])
    return sol.y[1:, -1]


def swing(g=9.81, L=1.0, x0=None, end=3, **options):
    def f(t, x, z):
        return [x[2], x[3], -z[0] * x[0], -z[0] * x[1] - g]

    def rod(t, x, z):
        return x[0] ** 2 + x[1] ** 2 - L**2

    return rd.solve_dae(f, rod, (0, end), x0 or [L, 0, 0, 0], [0], **options)


def car_axis(p):
    k, g, e = 10 * np.exp(p[0]) * 1e-4 / 2, p[1], np.array([0.0, 1.0])

    def f(t, y):
        left, right, yb = y[:2], y[2:4], 0.1 * np.sin(10 * t)
        road, bar = np.array([np.sqrt(1 - yb**2), yb]), y[:2] - y[2:4]
        springs = [(0.5 / np.linalg.norm(x) - 1) * x - k * g * e for x in (left, right - road)]
        forces = springs[0] + y[8] * road + 2 * y[9] * bar, springs[1] - 2 * y[9] * bar
        return np.concatenate([y[4:8], *forces, [road @ left, bar @ bar - 1]])

    M, y0 = np.diag([1, 1, 1, 1, k, k, k, k, 0, 0]), [0, 0.5, 1, 0.5, -0.5, 0, -0.5, 0, 0, 0]
    return rd.solve_ivp(f, (0, 3), y0, mass=M, t_eval=[3]).y[3:4, 0]


REFERENCES = {
    "implicit": (
        element,
        [0.5, 2, 0.1],
        [0.03757583142, -0.4633383958],
        [
            [-0.03444128467, 0.1197169053, -0.1123315112],
            [0.01047454122, 0.1347564916, 0.03416309976],
        ],
    ),
    "index 2": (
        capacitors,
        [1, 2, 4],
        [0.2010205349, -1.499916418],
        [
            [0.1349144239, -0.06156278109, 0.00237929919],
            [-0.9832496184, -0.2673337115, -0.00389350717],
        ],
    ),
    "index 3": (
        lambda p: swing(*p).y[[0, 1, 4], -1],
        [9.81, 1],
        [-0.1766517900, -0.9842734097, 28.96716645],
        [[-0.661371357, 6.31140122], [0.118699167, -2.14871224], [-0.54049626, 5.3022683]],
    ),
    "car axis": (car_axis, [0, 1], [0.3739110273], [[-0.91498068, -0.00078892153]]),
}


@both_modes
@pytest.mark.parametrize("name", REFERENCES)
def test_references(name, mode):
    f, p, values, slopes = REFERENCES[name]
    assert_allclose(f(p := np.array(p, float)), values, 1e-6)
    assert_allclose(rd.jacobian(f, mode=mode)(p), slopes, 1e-5)


@pytest.mark.parametrize("rtol", [1e-4, 1e-8])
def test_constraints_do_not_drift(rtol):
    x, y, u, v = swing(end=1000, rtol=rtol, t_eval=np.linspace(0, 1000, 77)).x
    assert_allclose([np.hypot(x, y) - 1, x * u + y * v], 0, atol=1e-11)
    assert np.abs((u * u + v * v) / 2 + 9.81 * y).max() < 3e4 * rtol


def test_a_start_that_breaks_a_constraint_is_refused_also_in_a_replay():
    with pytest.raises(rd.DataError, match=r"constraint: g\[0\] is not zero"):
        swing(x0=[0.7, 0.7, 0, 0])
    assert swing(x0=[0.70710678, 0.70710678, 1, -1]).success
    last = rd.jit(lambda u: swing(x0=[1, 0, u, 1], t_eval=[1]).x[0, 0])
    assert last(0.0) == last(0.0)
    with pytest.raises(rd.DataError, match=r"the rate of g\[0\] is not zero"):
        last(0.1)


def test_a_pendulum_that_hangs_at_rest_can_be_pushed():
    # Gravity and the tension cancel, so the vertical speed is rounding noise at first.
    def end(push):
        def f(t, x, z):
            return [
                x[2],
                x[3],
                -z[0] * x[0] - push * t * x[1],
                (push * t) * x[0] - z[0] * x[1] - 9.81,
            ]

        rod = lambda t, x, z: x[0] ** 2 + x[1] ** 2 - 1  # noqa: E731
        return rd.solve_dae(f, rod, (0, 1), [0, -1, 0, 0], [0], t_eval=[1]).x[0, 0]

    angle = rd.solve_ivp(lambda t, y: [y[1], 7 * t - 9.81 * np.sin(y[0])], (0, 1), [0, 0]).y[0, -1]
    assert_allclose(rd.jit(end)(7.0), np.sin(angle), 1e-6)


def test_a_stepped_source_divides_its_jump_by_the_capacitances():
    def f(t, v, i):
        return [i[0] / 1.0, i[0] / 3.0]

    sol = rd.solve_dae(f, lambda t, v, i: v[0] + v[1] - 4.0 * (t > 1), (0, 2), [0, 0], [0])
    assert_allclose(sol.y[:, -1], [3, 1, 0], atol=1e-12)


def test_a_reset_off_the_constraints_is_an_impact():
    # The rod takes the radial part of the kick, whatever the time of the next sample.
    kick = rd.Event.at([0.0], lambda t, x, z: x + np.array([0, 0, 5.0, 1.0]))
    sol = swing(g=0.0, events=kick)
    assert_allclose(sol.x[:2, -1], [np.cos(3), np.sin(3)], 1e-6)


def test_a_replay_notices_that_the_rank_has_changed():
    def last(small):
        rate = lambda t, y: [-y[0], y[0] - y[1]]  # noqa: E731
        return rd.solve_ivp(rate, (0, 1), [1, 0], mass=np.diag([1, small]), t_eval=[1]).y[1, 0]

    replayed = rd.jit(last)
    for small in (0.0, 0.5, 0.0):
        expected = 2 * (np.exp(-1) - np.exp(-2)) if small else np.exp(-1)
        assert_allclose(replayed(small), expected, 1e-7)
    with pytest.raises(rd.DataError, match="singular only at"):
        rd.grad(last)(0.0)


@pytest.mark.parametrize(
    ("message", "solve"),
    [
        (r"shape \(2, 2\)", lambda: rd.solve_ivp(lambda t, y: y, (0, 1), [1, 1], mass=[1, 1])),
        ("singular", lambda: rd.solve_implicit(lambda t, y, v: [v[0], y[0]], (0, 1), [0, 1])),
        ("nothing to integrate", lambda: rd.solve_implicit(lambda t, y, v: y - t, (0, 1), [0])),
        ("yp0 has 1", lambda: rd.solve_implicit(lambda t, y, v: v, (0, 1), [0, 1], [0])),
        ("returns 1 number", lambda: rd.solve_implicit(lambda t, y, v: v[0], (0, 1), [0, 1])),
        (
            "direction that changes",
            lambda: rd.solve_ivp(lambda t, y: -y, (0, 1), [1, 2], mass=lambda t, y: np.outer(y, y)),
        ),
    ],
)
def test_refusals(message, solve):
    with pytest.raises(rd.DataError, match=message):
        solve()
