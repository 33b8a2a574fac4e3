"""Algebraic variables, against closed forms and against ODEs that say the same."""

import numpy as np
import pytest
import scipy.optimize
from hybrid_problems import PROBLEMS
from hypothesis import given
from hypothesis import strategies as st
from support import both_modes, close, differences, final

import retrodict as rd
from retrodict.integrate import problem

both_methods = pytest.mark.parametrize("method", ["Tsit5", "Radau"])


def clock(t, x, z):
    return [1.0]


def start(g, z0):
    """The consistent z at t = 0 and x = 0."""
    return rd.solve_dae(clock, g, (0, 1e-3), [0], z0, t_eval=[0]).z[:, 0]


def agree(solved, exact, p, mode, atol=2e-7):
    p = np.array(p, float)
    close(solved(p), exact(p), 1e-7, 1e-8)
    close(rd.jacobian(solved, mode=mode)(p), differences(exact, p, 1e-5), 2e-6, atol)


@both_modes
@both_methods
def test_explicit_linear_and_nonlinear_blocks(method, mode):
    times = np.array([0, 0.4, 1.5])

    def solved(p):
        k, a, x0 = p

        def g(t, x, z):
            rate, log, u, v = z
            return [u + v - x[0], rate + k * np.exp(log), np.exp(log) - x[0], a * u - t * v - log]

        sol = rd.solve_dae(
            lambda t, x, z: z[:1], g, (0, 1.5), [x0], np.zeros(4), t_eval=times, method=method
        )
        return sol.y

    def exact(p):
        k, a, x0 = p
        x = x0 * np.exp(-k * times)
        u = (np.log(x) + times * x) / (a + times)
        return np.array([x, -k * x, np.log(x), u, x - u])

    agree(solved, exact, [0.7, 1.3, 2.0], mode)


@both_modes
def test_stiff_steps_are_differentiated_exactly(mode):
    """With long fixed steps, the derivative is wrong unless z's second derivatives are right."""

    def end(p):
        def g(t, x, z):
            return [
                z[0] + p[0] * z[0] ** 3 - x[0] - t,
                x[0] * z[1] + z[2] - z[0],
                z[1] - p[1] * z[2],
            ]

        def f(t, x, z):
            return -z[:1] * z[1]

        return rd.solve_dae(f, g, (0, 2), p[2:], [0, 0, 0], t_eval=[2], method="Radau", dt=1).y

    p = np.array([2.0, 0.6, 1.5])
    close(rd.jacobian(end, mode=mode)(p), differences(end, p, 1e-5), 1e-7, 1e-10)


@both_modes
@both_methods
def test_guard_and_reset_read_z(method, mode):
    def solved(p):
        a, b = p
        sol = rd.solve_dae(
            lambda t, x, z: [a],
            lambda t, x, z: z + z**3 - x,
            (0, 2.625),
            [0],
            [5],
            t_eval=[0, 2.625],
            events=rd.Event(lambda t, x, z: z[0] - b, lambda t, x, z: x - 2 * z, direction=1),
            method=method,
        )
        return np.concatenate([sol.z[0, :1], sol.t_events[0], sol.y[:, 1], sol.y_events[0][0]])

    close(solved([1, 1]), [0, 2, 0.625, 0.5, 2, 1], 1e-9, 1e-12)
    expected = [[0, 0], [-2, 4], [2.625, -2], [1.5, -8 / 7], [0, 4], [0, 1]]
    close(rd.jacobian(solved, mode=mode)([1.0, 1.0]), expected, 1e-8, 1e-9)


@both_modes
def test_moving_sample_times_and_the_guess(mode):
    def z(time, guess):
        def g(t, x, z):
            return np.sinh(z) - x * t

        return rd.solve_dae(clock, g, (0, 2), [0], [guess], t_eval=[time]).z[0, 0]

    by_time, by_guess = rd.grad(z, (0, 1), mode=mode)(1.5, 3.0)
    close(by_time, 3 / np.hypot(1, 1.5**2))
    assert by_guess == 0


def test_dense_output_and_steps_satisfy_the_constraint():
    sol = rd.solve_dae(
        lambda t, x, z: -(z**3), lambda t, x, z: z**3 - x, (0, 3), [8], [1], dense_output=True
    )
    times = np.linspace(0, 3, 17)
    close(sol.sol(times), [8 * np.exp(-times), 2 * np.exp(-times / 3)])
    close(sol.z**3, sol.x, 1e-14)


@pytest.mark.parametrize("guess", [0, -5, 0.3, 3, 30, 1e4, -1e6])
@pytest.mark.parametrize("current", [1.0, 1e-9, -0.5e-14])
def test_diode_starts_from_any_guess(guess, current):
    (w,) = start(lambda t, x, z: 1e-14 * (np.exp(z / 0.025) - 1) - current, [guess])
    close(w, 0.025 * np.log1p(current / 1e-14), 1e-12)


@pytest.mark.parametrize(
    ("g", "guess", "root"),
    [
        (lambda z: z**2 - 4, -100, -2),
        (lambda z: z**2 - 4, 0, 2),
        (lambda z: np.cosh(z) - np.cosh(1), 50, 1),
        (lambda z: np.arctan(z - 1), 40, 1),
        (lambda z: np.log(z) + 20, 0, np.exp(-20)),
        (lambda z: np.sqrt(z) - 3, 0, 9),
        (lambda z: np.sqrt(z) - 3, -7, 9),
        (lambda z: z**3 - 2 * z + 2, 0, -1.7692923542386314),
        (lambda z: 1e-30 * (z + z**3 / 1e40 - 2e20), 0, 1e20),
        (lambda z: (1e7 + np.sinh(z)) - 1e7 - 1e-3, 5, np.arcsinh(1e-3)),
        (lambda z: z - np.floor(z) / 2 - 2.25, 3.9, 3.75),
    ],
)
def test_start_from_a_rough_guess(g, guess, root):
    close(start(lambda t, x, z: g(z), [guess]), root, 1e-5)


@given(st.lists(st.floats(-3, 3), min_size=9, max_size=9), st.floats(-50, 50))
def test_monotone_systems_are_solved_with_their_derivatives(numbers, guess):
    root = np.reshape(numbers, (3, 3)) + np.pi  # No structural zeros, so one model serves.
    A, b = root @ root.T + np.eye(3), np.array([1.0, -2.0, 3.0])

    def z(scale):
        return start(lambda t, x, z: A @ z + np.sinh(z) - scale * b, np.full(3, guess))

    found = z(4.0)
    close(A @ found + np.sinh(found), 4 * b, 1e-11)
    close(rd.jacobian(z)(4.0), np.linalg.solve(A + np.diag(np.cosh(found)), b), 1e-9, 1e-12)


@pytest.mark.parametrize("end", [3, 2 * np.pi, 20 * np.pi, 200])
def test_z_stays_on_its_branch_through_long_steps(end):
    """A crank turns a link. x is so easy that a step takes many turns, and z must count them."""

    def g(t, x, z):
        return np.sin(z - x) - 0.5 * np.sin(z)

    sol = rd.solve_dae(clock, g, (0, end), [0], [0], t_eval=np.linspace(0, end, 3))
    close(sol.z[0], sol.t + np.arctan2(np.sin(sol.t), 2 - np.cos(sol.t)), atol=1e-12)


@pytest.mark.parametrize(
    ("g", "exact"),
    [
        (lambda z, u: z * abs(z) - u, lambda u: np.sign(u) * np.sqrt(abs(u))),
        (lambda z, u: np.sign(z) * z**2 - u, lambda u: np.sign(u) * np.sqrt(abs(u))),
        (lambda z, u: np.maximum(z, 1e-4 * z) - u, lambda u: np.minimum(u, 1e4 * u)),
        (lambda z, u: (z > 0) * z + (z < 0) * 3 * z - u, lambda u: np.maximum(u, u / 3)),
        (lambda z, u: z - (np.sqrt(u) if u > 0 else 0), lambda u: np.sqrt(np.maximum(u, 0))),
    ],
)
def test_z_passes_kinks_and_infinite_slopes(g, exact):
    times = np.linspace(0.1, 9, 12)
    sol = rd.solve_dae(clock, lambda t, x, z: g(z, np.cos(t)), (0, 9), [0], [1], t_eval=times)
    close(sol.z[0], exact(np.cos(times)), 1e-9)


@both_modes
@both_methods
def test_ideal_diode(method, mode):
    """Its equation gives the voltage while it conducts, and the current while it blocks."""
    times = np.linspace(0.3, 9, 10)

    def solved(p):
        C, R, Rs = p

        def g(t, x, z):
            w, i = z
            return [w if i > -w else i, np.cos(t) - x[0] - w - Rs * i]

        def f(t, x, z):
            return (z[1] - x / R) / C

        options = {"t_eval": times, "method": method, "rtol": 1e-10, "atol": 1e-12}
        return rd.solve_dae(f, g, (0, 9), [0], [0, 0], **options).y

    def reduced(p):
        C, R, Rs = p

        def current(t, v):
            return np.where(np.cos(t) > v, (np.cos(t) - v) / Rs, 0)

        def rate(t, v):
            return (current(t, v) - v / R) / C

        (v,) = rd.solve_ivp(rate, (0, 9), [0], t_eval=times, rtol=1e-13, atol=1e-14).y
        return np.array([v, np.minimum(np.cos(times) - v, 0), current(times, v)])

    agree(solved, reduced, [0.8, 4.0, 0.5], mode)


@both_modes
def test_mode_set_by_an_event_changes_what_an_equation_determines(mode):
    def solved(p):
        def g(t, x, z):
            return [z[0] if x[1] == 1 else z[1], 1 - x[0] - z[0] - p[0] * z[1]]

        opening = rd.Event(lambda t, x, z: z[1] - p[1], lambda t, x, z: [x[0], 0], direction=-1)
        sol = rd.solve_dae(
            lambda t, x, z: [z[1], 0], g, (0, 5), [0, 1], [0, 0], t_eval=[5], events=opening
        )
        return np.append(sol.z[:, 0], sol.t_events[0])

    agree(solved, lambda p: np.array([p.prod(), 0, -p[0] * np.log(p.prod())]), [2, 0.1], mode)


@both_modes
def test_jump_in_the_rate_where_z_passes_a_level(mode):
    def solved(p):
        def f(t, x, z):
            return [1 if z[0] < p[0] else p[1]]

        return rd.solve_dae(f, lambda t, x, z: np.exp(z) - x, (0, 4), [1], [2], t_eval=[4]).x[0]

    agree(solved, lambda p: np.exp(p[:1]) + p[1] * (5 - np.exp(p[0])), [0.8, 3], mode)


@both_modes
def test_table_of_z_is_inverted(mode):
    knots, times = np.array([0.0, 1, 2, 4]), np.array([0.2, 1.1, 2.9])

    def solved(values):
        def g(t, x, z):
            return np.interp(z, knots, values) - x

        return rd.solve_dae(clock, g, (0, 3), [0.1], [0.5], t_eval=times).z[0]

    agree(solved, lambda values: np.interp(times + 0.1, values, knots), [0, 0.5, 2.5, 3.5], mode)


@pytest.mark.parametrize(("guess", "off"), [(0, [0, 0, 0]), (1, [1, 1, 0])])
def test_guess_chooses_the_mode_of_a_latch(guess, off):
    def g(t, x, z):
        return z - (z + 0.2 - x > 0.5)

    assert rd.solve_dae(clock, g, (0, 1), [0], [guess], t_eval=[0, 0.5, 1]).z[0].tolist() == off


@both_modes
@pytest.mark.parametrize("law", [lambda z: z, np.sinh])
def test_sliding_along_a_switch_in_the_constraint(law, mode):
    """A block stops, sticks, and slips again when the growing force overcomes the friction."""

    def solved(p):
        def g(t, v, z):
            return law(z) - law(p[0] * np.sign(v))

        return rd.solve_dae(lambda t, v, z: t - z, g, (0, 3), p[1:], [0], t_eval=[1.5, 3]).y

    agree(solved, lambda p: np.array([[0, (3 - p[0]) ** 2 / 2], [1.5, p[0]]]), [2, 0.5], mode)


def laplacian(z):
    padded = np.concatenate([[0], z, [0]])
    return (len(z) + 1) ** 2 * (padded[:-2] - 2 * z + padded[2:])


@both_modes
@both_methods
@pytest.mark.parametrize("law", [lambda z: z, np.sinh])
def test_hundreds_of_coupled_unknowns(law, method, mode):
    """The source is made so that z = x·shape solves the equations, when a = 1."""
    shape = np.sin(np.linspace(0.1, 3, 300))

    def end(p):
        a, k = p

        def g(t, x, z):
            drift = 40 * np.diff(z - x * shape, prepend=0)
            return laplacian(z - x * shape) - drift - 900 * (law(z) - a * law(x * shape))

        def f(t, x, z):
            return [-k * z[150] / shape[150]]

        options = {"t_eval": [1], "method": method, "rtol": 1e-9}
        return rd.solve_dae(f, g, (0, 1), [2], np.zeros(300), **options).y[[0, 40], 0]

    p = np.array([1, 0.5])
    close(end(p), 2 * np.exp(-0.5) * np.array([1, shape[39]]))
    close(rd.jacobian(end, mode=mode)(p), differences(end, p, 1e-4), 1e-5)


@pytest.mark.parametrize("size", [2, 5, 7, 30])
def test_linear_blocks_need_pivoting(size):
    A = np.random.default_rng(size).normal(size=(size, size))
    b = np.arange(1.0, size + 1)

    def z(diagonal):
        return start(lambda t, x, z: (A * (1 - np.eye(size))) @ z + diagonal * z - b, 0 * b)

    inverse = np.linalg.inv(A * (1 - np.eye(size)))
    close(z(0.0), inverse @ b, 1e-9)
    for mode in ("forward", "adjoint"):
        close(rd.jacobian(z, mode=mode)(0.0), -inverse @ inverse @ b, 1e-9)


def test_long_chain_of_nonlinear_blocks():
    def g(t, x, z):
        return np.sinh(z) - np.concatenate([x + 5, z[:-1]])

    expected = [np.arcsinh(5)]
    for _ in range(39):
        expected.append(np.arcsinh(expected[-1]))
    close(start(g, np.zeros(40)), expected, 1e-13)


def test_constraint_that_cannot_be_traced():
    @rd.opaque
    def cube(z):
        return scipy.optimize.brentq(lambda u: np.cbrt(u) - z, -1e3, 1e3, xtol=1e-14)

    def z(a):
        return start(lambda t, x, z: cube(z[0]) - a, [1])[0]

    close(rd.value_and_grad(z)(8.0), (2, 1 / 12))


@pytest.fixture
def structure(monkeypatch):
    """Runs a solve, and gives its blocks in order as (unknowns, those that are iterated on)."""
    traced, trace = [], problem.trace_system
    monkeypatch.setattr(problem, "trace_system", lambda *a: traced.append(trace(*a)) or traced[-1])

    def blocks(solve, *args):
        solve(*args)
        found = traced[-1][0].algebra.blocks
        return [(b.unknowns.tolist(), [] if b.linear else b.torn.tolist()) for b in found]

    return blocks


@pytest.mark.parametrize(
    ("name", "blocks"),
    [("cauer", [([0, 1, 2], [])]), ("robertson", [([0], [])]), ("rectifier", [([0, 1], [0])])],
)
def test_structure_of_the_reference_problems(structure, name, blocks):
    assert structure(PROBLEMS[name].solve, PROBLEMS[name].true) == blocks


def test_blocks_are_ordered_and_torn(structure):
    def g(t, x, z):
        a, b, c, d, e = z
        return [e * a - b, b - np.exp(-c), c + d - a, d - 3 * b + 1, a - 2 - t]

    assert structure(start, g, np.zeros(5)) == [([0], []), ([1, 2, 3], [2]), ([4], [])]


def test_switch_on_time_leaves_a_block_linear(structure):
    def g(t, x, z):
        return [z[0] if t < 1 else z[1], z[0] + 2 * z[1] - np.interp(t, [0, 1], [1, 2])]

    assert structure(start, g, [0, 0]) == [([0, 1], [])]


@pytest.mark.parametrize(
    ("g", "text"),
    [
        (lambda x, z: [z[0] - z[1], x - 1, z[2]], r"g\[1\] can determine no algebraic variable"),
        (
            lambda x, z: [z[0] - x, z[1] + z[2], z[0] ** 2 - 1],
            r"g\[0\] and g\[2\] can determine only z\[0\], "
            r"and only g\[1\] is left for z\[1\] and z\[2\]",
        ),
        (
            lambda x, z: [z[0], z[1], z[2] > x],
            r"no equation is left for z\[2\].*repeated or missing",
        ),
    ],
)
def test_structurally_singular_systems_are_refused(g, text):
    with pytest.raises(rd.DataError, match=text):
        start(lambda t, x, z: g(x[0], z), [0, 0, 0])


@pytest.mark.parametrize(
    ("g", "text"),
    [
        (
            lambda t, z: [z[0] - 1, z[1] + z[2] - 1, 2 * z[1] + 2 * z[2]],
            r"t = 0,.*g\[1\] and g\[2\] for z\[1\] and z\[2\] is singular",
        ),
        (
            lambda t, z: [z[0] - 1, 0.1 * z[1] + 0.3 * z[2] - 1, 0.7 * z[1] + 2.1 * z[2]],
            r"g\[1\] and g\[2\] for z\[1\] and z\[2\] is singular",
        ),
        (lambda t, z: [z[0], z[2] ** 2 + 1, z[1]], r"t = 0,.*no solution of g\[1\] for z\[2\].*z0"),
        (
            lambda t, z: [z[0] ** 3 - 3 * z[0] + 4 * t, z[1], z[2]],
            r"t = 0\.(5|49999\d*),.*g\[0\] for z\[0\] ends just beyond",
        ),
        (
            lambda t, z: [z[0], z[1] - np.sqrt(0.5 - t), z[2]],
            r"g\[1\] for z\[1\] is singular or un",
        ),
    ],
)
def test_failures_name_the_equations(g, text):
    """The rate ignores z, and still the solve must not succeed."""

    def solve(x0):
        return rd.solve_dae(clock, lambda t, x, z: g(t, z), (0, 1), [x0], [2, 0, 0], t_eval=[1])

    with pytest.warns(RuntimeWarning, match=text):
        assert not solve(0.0).success
    with pytest.raises(rd.SolveError, match=text):
        rd.grad(lambda x0: solve(x0).x[0, 0])(0.0)


def test_large_singular_block_is_named():
    def g(t, x, z):
        return np.diff(0.1 * np.arange(1, 20) * np.diff(z), prepend=0, append=0) - 1

    with pytest.warns(RuntimeWarning, match=r"g\[7\] and 12 more for z\[0\].*is singular"):
        rd.solve_dae(clock, g, (0, 1), [0], np.zeros(20))


def test_coefficient_that_passes_zero_is_named():
    with pytest.warns(RuntimeWarning, match=r"g\[0\] for z\[0\] is singular"):
        rd.solve_dae(lambda t, x, z: z, lambda t, x, z: (1 - t) * z - 1, (0, 2), [0], [0])


def test_reset_that_leaves_no_solution():
    event = rd.Event.at([0.5], lambda t, x, z: -x)
    with pytest.warns(RuntimeWarning, match=r"t = 0.5,.*no solution of g\[0\] for z\[0\]"):
        rd.solve_dae(clock, lambda t, x, z: z**2 - x, (0, 1), [1], [1], events=event)


def test_no_algebraic_variables_is_an_ode():
    sol = rd.solve_dae(lambda t, x, z: -x, lambda t, x, z: [], (0, 1), [1], [], t_eval=[1])
    close(sol.x[:, 0], final(lambda t, y: -y, 1, [1]), 1e-15)
    assert sol.z.shape == (0, 1)


def test_derivative_at_a_singular_root_is_refused():
    def end(a):
        return rd.solve_dae(lambda t, x, z: z, lambda t, x, z: z**3 - a * t, (0, 1), [0], [0]).x[
            0, -1
        ]

    close(end(1.0), 0.75)
    with pytest.raises(rd.SolveError, match=r"t = 0,.*g\[0\] for z\[0\] is singular"):
        rd.grad(end)(1.0)


def test_mistakes_name_the_function():
    def solve(g=lambda t, x, z: z - x, **options):
        return rd.solve_dae(clock, g, (0, 1), [0], [0], **options)

    with pytest.raises(rd.DataError, match=r"^g .* returns 2 numbers.*against z0"):
        solve(lambda t, x, z: [z[0], x[0]])
    with pytest.raises(rd.DataError, match=r"guard of event 0.*True or False"):
        solve(events=rd.Event(lambda t, x, z: z[0] > 0.5))
    with pytest.raises(TypeError, match="calling the guard of event 0"):
        solve(events=rd.Event(lambda t, y: y[0]))
    noise = np.random.default_rng(0)
    with pytest.raises(rd.TraceError, match="random numbers"):
        rd.grad(lambda a: solve(lambda t, x, z: z * a - x - noise.normal()).z[0, -1])(1.0)


@pytest.mark.parametrize("method", ["auto", "Radau"])
def test_steps_resolve_z_where_x_is_flat(method):
    """A lightly loaded rectifier conducts briefly in each of 50 periods."""

    def charged(load):
        def g(t, x, z):
            w, i = z
            return [i - 1e-12 * (np.exp(w / 0.026) - 1), 5 * np.sin(314 * t) - x[0] - w - 0.1 * i]

        def f(t, x, z):
            return (z[1] - x / load) / 1e-3

        return rd.solve_dae(f, g, (0, 1), [0], [0, 0], t_eval=[0.5, 1], method=method).x[0]

    close(charged(1e4), [4.38708, 4.38720], 1e-5)
    forward, adjoint = (rd.jacobian(charged, mode=mode)(1e4) for mode in ("forward", "adjoint"))
    close(adjoint, forward, 1e-4)
    close(forward, (charged(1.01e4) - charged(0.99e4)) / 200, 1e-2)
