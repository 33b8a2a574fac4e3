"""Second derivatives through events, switches and algebraic equations, in all pairs of modes."""

import numpy as np
import pytest
from support import close, differences, final

import retrodict as rd

MODES = "forward", "adjoint"
all_pairs = pytest.mark.parametrize("modes", [(a, b) for a in MODES for b in MODES], ids="-".join)


def twice(f, modes):
    return rd.jacobian(rd.jacobian(f, mode=modes[1]), mode=modes[0])


def agrees(f, exact, point, rtol=1e-6):
    """Each mode is both the inner and the outer one."""
    point = np.array(point, float)
    close(f(point), exact(point), atol=1e-8)
    expected = rd.hessian(exact)(point)
    for second in rd.hessian(f), twice(f, ("adjoint", "adjoint")):
        close(second(point), expected, rtol, 0.1 * rtol * np.abs(expected).max())


def height(p):
    e, c, h0 = p
    bounce = rd.Event(lambda t, y: y[0], lambda t, y: [y[0], -e * y[1]], direction=-1)
    return final(lambda t, y: [y[1], -10 - c * y[1]], 1.8, [h0, 0], events=bounce)[0]


@all_pairs
def test_a_bounce(modes):
    expected = [  # From the closed form, in 40 digits.
        [0, -5.617138792, -0.2582173573],
        [-5.617138792, 3.346919796, -0.3072086674],
        [-0.2582173573, -0.3072086674, -0.2960773019],
    ]
    close(twice(height, modes)(np.array([0.8, 0.3, 5])), expected, 1e-7, 1e-8)


def test_a_replay_follows_the_number_of_events():
    replayed = rd.jit(rd.hessian(height))
    for p in [0.8, 0.3, 5], [0.7, 0.3, 1], [0.8, 0.1, 30]:
        close(replayed(np.array(p)), differences(rd.grad(height), p, 1e-4), 1e-4, 1e-5)


@pytest.mark.parametrize("terminal", [0, 2])
def test_the_times_and_states_of_events(terminal):
    def solved(p):
        e, g, h0 = p
        bounce = rd.Event(lambda t, y: y[0], lambda t, y: [0, -e * y[1]], -1, terminal)
        sol = rd.solve_ivp(lambda t, y: [y[1], -g], (0, 3), [h0, 0], events=bounce)
        last = [sol.t[-1], sol.y[1, -1]] * bool(terminal)
        return np.array([*sol.t_events[0], *sol.y_events[0][:, 1], *last]) ** 2

    def exact(p):
        e, g, h0 = p
        t = np.sqrt(2 * h0 / g)
        last = [t * (1 + 2 * e), e * e * g * t] * bool(terminal)
        return np.array([t, t * (1 + 2 * e), -g * t, -e * g * t, *last]) ** 2

    agrees(solved, exact, [0.8, 10, 5])


def test_a_dose_that_stays_has_derivatives_of_any_order():
    def left(k):
        return final(lambda t, y: -k * y, 2, [1], events=rd.Event.at([1], lambda t, y: y + 1))[0]

    close(rd.hessian(left)(0.8), 4 * np.exp(-1.6) + np.exp(-0.8))
    close(rd.grad(rd.hessian(left))(0.8), -8 * np.exp(-1.6) - np.exp(-0.8))


@pytest.mark.parametrize("count", [3, 40])
def test_doses_that_move(count):
    times = np.linspace(0, 1.5, count)

    def solved(p):
        k, lag, amount = p
        doses = rd.Event.at(times + lag**2, lambda t, y, a: y + a * t, amount * (1 + times))
        return final(lambda t, y: -k * y, 2, [0], events=doses)[0]

    def exact(p):
        k, lag, amount = p
        return np.sum(amount * (1 + times) * (times + lag**2) * np.exp(k * (times + lag**2 - 2)))

    agrees(solved, exact, [0.8, 0.5, 2])


def test_a_replayed_product_with_the_hessian_by_many_inputs():
    def solved(times):
        doses = rd.Event.at(times, lambda t, y: y + 1)
        return final(lambda t, y: -y, 2, [0], events=doses)[0] ** 2

    def exact(times):
        return np.exp(times - 2).sum() ** 2

    product = rd.jit(lambda p, v: rd.jvp(rd.grad(solved, mode="adjoint"), (p,), (v,))[1])
    for last in 1.5, 1.9:
        times, v = np.linspace(0.1, last, 18), np.cos(np.arange(18))
        close(product(times, v), rd.hessian(exact)(times) @ v)


def test_a_measured_input():
    def solved(p):
        return final(lambda t, y: p[0] ** 2 * np.interp(t, [0, 1, 2], [0, 1, 0]) + 0 * y, 2, [0])[0]

    agrees(solved, lambda p: p[0] ** 2, [0.8])


def test_a_table_of_the_state():
    def solved(p):
        return final(lambda t, y: np.interp(y, [0, p[0], 9], [1, 1, 10 - p[0]]) * p[1], 1, [0])[0]

    agrees(solved, lambda p: p[0] + np.expm1(p[1] - p[0]), [0.7, 1.5])


def test_a_switch_in_the_state():
    def solved(p):
        a, b, c = p
        return final(lambda t, y: a * y if y[0] < c else b * t / y, 2, [1])[0]

    def exact(p):
        a, b, c = p
        return np.sqrt(c * c + b * (4 - (np.log(c) / a) ** 2))

    agrees(solved, exact, [0.9, 0.5, 2])


def test_a_period():
    def solved(p):
        return final(lambda t, y: [(t % p[0]) ** 2], 2.5, [0])[0]

    agrees(solved, lambda p: (2 * p[0] ** 3 + (2.5 - 2 * p[0]) ** 3) / 3, [1.1])


def test_a_switch_that_a_kink_sets_off():
    def solved(p):
        rate = lambda t, y: [-p[0], np.where(np.maximum(y[0], 0) > 0, t, 0)]  # noqa: E731
        return final(rate, 2, [p[1], 0])[1]

    agrees(solved, lambda p: (p[1] / p[0]) ** 2 / 2, [1.3, 0.9])


SIGNS = {
    "quotient": lambda t, v: -t * v / -abs(v),
    "inverse": lambda t, v: abs(v) * t**2 / (t * v),
    "root": lambda t, v: t * v / np.sqrt(v * v),
}


@pytest.mark.parametrize("name", SIGNS)
def test_a_sign_that_is_written_as_a_quotient(name):
    def solved(p):
        return final(lambda t, y: [-p[0], SIGNS[name](1 + t, y[0])], 2, [p[1], 0])[1]

    agrees(solved, lambda p: (1 + p[1] / p[0]) ** 2 - 5, [1.3, 1.05])


def test_a_side_that_has_no_value_beyond_its_switch():
    def solved(p):
        return final(lambda t, y: [p[1] + (t - p[0]) ** 2.5 if t > p[0] else 0], 2, [0])[0]

    agrees(solved, lambda p: p[1] * (2 - p[0]) + (2 - p[0]) ** 3.5 / 3.5, [0.7, 1.2], 1e-5)


def test_a_kink_is_found_whatever_the_size_of_the_derivatives():
    def end(c):
        return final(lambda t, y: [1e12 * c, max(y[0] - 1, 0)], 2, [0, 0])[1]

    close(rd.hessian(end)(1e-12), 1e24)


@pytest.mark.slow
def test_more_knots_than_a_solve_stops_at():
    knots = np.linspace(0.1, 0.9, 120)

    def end(a):
        rate = lambda t, y: [a, np.interp(y[0] - knots, [-9, 0, 9], [0, 0, 9]).sum()]  # noqa: E731
        return final(rate, 1, [0, 1])[1]

    close(rd.hessian(end)(1.0), np.sum(knots**2))


@pytest.mark.parametrize("method", ["auto", "Rodas5P"])
def test_the_start_the_samples_and_the_end_move(method):
    def solved(p):
        k, start, sample, end = p
        span, times = (start, end), [sample * end, end]
        return rd.solve_ivp(lambda t, y: -k * t * y, span, [k], t_eval=times, method=method).y[0]

    def exact(p):
        k, start, sample, end = p
        return k * np.exp(k * (start**2 - np.array([sample * end, end]) ** 2) / 2)

    agrees(solved, exact, [0.8, 0.2, 0.5, 1.5])


@all_pairs
def test_events_that_coincide_and_part_in_only_one_of_the_two_directions(modes):
    def heights(e, h0):
        first = rd.Event(lambda t, y: y[0], lambda t, y: y * np.array([1, 1, -e, 1]), -1)
        second = rd.Event(lambda t, y: y[1], lambda t, y: y * np.array([1, 1, 1, -e]), -1)
        return final(lambda t, y: [*y[2:], -10, -10], 1.5, [5, h0, 0, 0], events=[first, second])[
            :2
        ]

    outer, inner = modes
    close(rd.jacobian(rd.jacobian(heights, 1, inner), 0, outer)(0.8, 5.0), [0, -0.5], atol=1e-8)


@pytest.mark.parametrize("stiffness", [1e4, 1e7])
def test_the_guard_reads_a_stiff_state(stiffness):
    def solved(p):
        def rate(t, y):
            return -stiffness * (y - p[0] * np.sin(t)) + p[0] * np.cos(t)

        full = rd.Event(lambda t, y: y[0] - p[1], terminal=True)
        return rd.solve_ivp(rate, (0, 3), [0], events=full).t[-1]

    agrees(solved, lambda p: np.arcsin(p[1] / p[0]), [2, 1.2], 1e-5)


def test_a_dae_with_an_event_on_z():
    def solved(p):
        a, b = p
        trip = rd.Event(lambda t, x, z: z[0] - b, lambda t, x, z: x * z / 4, 1, terminal=2)
        sol = rd.solve_dae(
            lambda t, x, z: [a], lambda t, x, z: z + z**3 - x - t, (0, 9), [0], [5], events=trip
        )
        return np.array([*sol.t_events[0], sol.y_events[0][1, 1] ** 2])

    def exact(p):
        a, b = p
        t = (b + b**3) / (a + 1)
        return np.array([t, t + a * t * (1 - b / 4) / (a + 1), b**2])

    agrees(solved, exact, [1.5, 1.1])


def test_z_at_a_time_that_moves_keeps_its_branch():
    def solved(p):
        f, g = (lambda t, x, z: -p[0] * x), (lambda t, x, z: z * z - x - t)
        return rd.solve_dae(f, g, (0, p[1]), [1], [-3]).z[0, -1]

    agrees(solved, lambda p: -np.sqrt(np.exp(-p[0] * p[1]) + p[1]), [0.7, 1.3])


def test_an_ideal_diode():
    def solved(p):
        def g(t, x, z):
            w, i = z
            return [w if i + w > 0 else i, p[0] - t - w - p[1] * i]

        return rd.solve_dae(lambda t, x, z: z[1:], g, (0, 2), [0], [0, 1]).x[0, -1]

    agrees(solved, lambda p: p[0] ** 2 / (2 * p[1]), [1.2, 3])


def test_a_kink_in_a_dae_gives_no_warning():
    def solved(p):
        f, g = (lambda t, x, z: [-p[0], z[0]]), (lambda t, x, z: z - abs(x[0]))
        return rd.solve_dae(f, g, (0, 2), [p[1], 0], [1]).x[1, -1]

    agrees(solved, lambda p: (p[1] ** 2 + (2 * p[0] - p[1]) ** 2) / (2 * p[0]), [1.3, 1.05])


def test_a_pendulum_of_index_3():
    def cartesian(p):
        g, length = p
        return rd.solve_dae(
            lambda t, x, z: [x[2], x[3], -z[0] * x[0], -z[0] * x[1] - g],
            lambda t, x, z: [x[0] ** 2 + x[1] ** 2 - length**2],
            (0, 1), [length, 0, 0, 0], [0],
        ).y[[0, 4], -1]  # fmt: skip

    def polar(p):
        g, length = p
        angle, _ = final(lambda t, y: [y[1], -g / length * np.sin(y[0])], 1, [np.pi / 2, 0])
        return np.array([length * np.sin(angle), 3 * g / length * np.cos(angle)])

    point = np.array([9.81, 1])
    close(rd.hessian(cartesian)(point), rd.hessian(polar)(point), 1e-5)


def test_a_singular_mass_matrix():
    def solved(p):
        mass = p[0] * np.array([[1, -1], [-1, 1]])
        return final(lambda t, y: [-y[0], -y[1] / p[1]], 1, [1, -p[1]], mass=mass)[0]

    agrees(solved, lambda p: np.exp(-1 / (p[0] * (1 + p[1]))), [0.7, 2])


def test_an_outer_adjoint_wants_more_than_the_inner_one_of_a_large_model():
    def loss(a, b):
        return np.sum(final(lambda t, y: -a * y - b * y, 1, np.ones(3000)) ** 2)

    mixed = rd.grad(rd.grad(loss, 0, "adjoint"), 1, "adjoint")
    close(mixed(0.3, 0.2), 12000 / np.e)


def test_sliding_is_refused_by_name():
    def distance(friction):
        return final(lambda t, y: [y[1], -friction * np.sign(y[1])], 5, [0, 3])[0]

    close(rd.hessian(distance)(0.5), 0, atol=1e-9)
    with pytest.raises(rd.SolveError, match=r"t = 1\.5,.*slide.*second derivatives"):
        rd.hessian(distance)(2.0)


@pytest.mark.parametrize("e", [0, 0.5])
def test_a_bounce_that_comes_to_rest_is_refused_by_name(e):
    with pytest.raises(rd.SolveError, match=r"accumulate.*second derivatives"):
        rd.hessian(height)(np.array([e, 0.3, 0.5]))


def test_a_switch_at_which_a_divisor_vanishes_is_refused():
    def end(c):
        return final(lambda t, y: [np.sin(t - c) / (t - c) if t > c else 0], 2, [0])[0]

    with pytest.raises(rd.SolveError, match=r"divisor is zero.*second derivatives"):
        rd.hessian(end)(0.7)


CONTACTS = {
    "clamp": lambda depth: np.maximum(depth, 0) ** 1.5,
    "branch": lambda depth: depth**1.5 if depth > 0 else 0,
}


@pytest.mark.parametrize("name", CONTACTS)
def test_hertzian_contact(name):
    def flight(p, rtol=1e-8):
        rate = lambda t, y: [y[1], 300 * p[0] * CONTACTS[name](-y[0]) - 10]  # noqa: E731
        return final(rate, 1, [p[1], 0], rtol=rtol)[0]

    point, gradient = np.array([1.3, 1.05]), rd.grad(lambda p: flight(p, 1e-12))
    close(rd.hessian(flight)(point), differences(gradient, point, 1e-4), 1e-5)


STEEP = {
    "power of time": lambda t, y, c: (t - c) ** 0.7 if t > c else 0,
    "power of the state": lambda t, y, c: np.maximum(y - c, 0) ** 1.6,
    "weir": lambda t, y, c: np.sqrt(np.maximum(y - c, 0)),
}


@pytest.mark.parametrize("name", STEEP)
def test_a_side_that_is_too_steep_is_refused(name):
    with pytest.raises(rd.SolveError, match=r"unbounded.*second derivatives"):
        rd.hessian(lambda c: final(lambda t, y: 1 - STEEP[name](t, y[0], c), 2, [0])[0])(0.7)


def test_a_tank_that_runs_dry():
    def outflow(t, y, k):
        return [-k * np.sqrt(np.maximum(y[0], 0)), y[0]]

    def emptied(k):
        empty = rd.Event(lambda t, y, k: y[0], terminal=True)
        return rd.solve_ivp(outflow, (0, 3), [1, 0], args=(k,), events=empty).t[-1]

    def by_a_valve(k):
        f, g = (lambda t, x, z: -k * z), (lambda t, x, z: z * abs(z) - x)
        return rd.solve_dae(f, g, (0, 3), [1], [1]).x[0, -1]

    close(rd.hessian(lambda k: final(outflow, 3, [1, 0], args=(k,))[1])(1.0), 4 / 3)
    for refused in emptied, by_a_valve:
        with pytest.raises(rd.SolveError, match=r"runs dry.*second derivatives"):
            rd.hessian(refused)(1.0)


def test_third_derivatives_are_refused_where_times_move():
    with pytest.raises(rd.TraceError, match="third derivatives"):
        rd.jacobian(rd.hessian(height))(np.array([0.8, 0.3, 5]))
