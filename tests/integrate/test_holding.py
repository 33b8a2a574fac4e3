"""Several switches that slide at once, and bounces that come to rest."""

import numpy as np
import pytest
from as_dae import solve_as_dae
from support import both_modes, close, differences, final

import retrodict as rd


def check(solved, exact, p, mode, atol=1e-7):
    p = np.array(p, float)
    close(solved(p), exact(p), atol=atol)
    close(rd.jacobian(solved, mode=mode)(p), differences(exact, p), 1e-5, 10 * atol)


def bounce(e, direction=-1):
    return rd.Event(lambda t, y: y[0], lambda t, y: [0, -e * y[1], *y[2:]], direction)


@both_modes
@pytest.mark.parametrize("speeds", [(3, 2, -1), (2, 1, 0.5)], ids=["in turn", "at once"])
def test_blocks_stick(mode, speeds):
    def ends(p):
        rate = lambda t, y: np.append(y[3:], -p * np.sign(y[3:]) * (1 + 0 * abs(y[3:])))  # noqa: E731
        return final(rate, 5, [0, 0, 0, *speeds])

    exact = lambda p: np.append(speeds * np.abs(speeds) / (2 * p), [0, 0, 0])  # noqa: E731
    check(ends, exact, [2, 1, 0.5], mode)


@both_modes
@pytest.mark.parametrize("method", ["auto", "Radau"])
def test_blocks_on_a_spring_stick_and_break_free(mode, method):
    """The reference has explicit stick and slip modes, solved by DOP853 at 1e-13."""

    def places(p):
        def rate(t, y):
            pull = p[2] * (y[1] - y[0])
            second = -pull - p[1] * np.sign(y[3]) + max(t - 3, 0)
            return [y[2], y[3], pull - p[0] * np.sign(y[2]), second]

        sol = rd.solve_ivp(rate, (0, 7), [0, 0, 3, 2], t_eval=[2.9, 7], method=method)
        return sol.y[:2].T.ravel()

    p = np.array([2.0, 1, 1])
    slopes = [
        [-0.7763379348, -0.1185150750, -0.1687970984],
        [-0.5468578615, -1.586635394, 0.1380564742],
        [-0.8202518274, -0.1428203056, -0.1421497724],
        [-0.9737876602, -0.7164504692, -1.885704415],
    ]
    close(places(p), [2.008785141, 2.404238169, 2.014750962, 4.497207633])
    close(rd.jacobian(places, mode=mode)(p), slopes, 1e-5)


@both_modes
def test_a_block_on_a_block(mode):
    """The lower one is pulled ever harder. Both start together, and later the upper one slips."""

    def speeds(p):
        def rate(t, v):
            between = p[1] * np.sign(v[0] - v[1])
            return [p[2] * t - p[0] * np.sign(v[0]) - between, between]

        return final(rate, 6, [0.0, 0.0])

    def exact(p):
        start, slip = p[0] / p[2], (p[0] + 2 * p[1]) / p[2]
        upper = p[1] ** 2 / p[2] + p[1] * (6 - slip)
        return np.array([p[2] * (6 - start) ** 2 / 2 - upper, upper])

    check(speeds, exact, [2, 0.7, 1.1], mode)


@both_modes
def test_a_cascade_of_tanks_runs_dry_and_fills_again(mode):
    def levels(p):
        def rate(t, h):
            first, second = (p[i] if h[i] > 0 else 0 for i in range(2))
            return [p[2] * t - first, first - second, second]

        return final(rate, 5, [0.1, 0.05, 0])

    def exact(p):
        first = (5 * p[2] - p[0]) ** 2 / (2 * p[2])
        both = (5 * p[2] - p[1]) ** 2 / (2 * p[2])
        return np.array([first, both - first, 0.15 + 12.5 * p[2] - both])

    check(levels, exact, [2, 1.5, 0.5], mode)


def test_a_surface_written_twice_slides_beside_a_floor():
    def rate(t, y):
        return [-np.sign(y[0] - y[1]), -np.sign(y[1] - y[0]) + 0.5, 2.5 - np.floor(y[2]), y[2]]

    close(final(rate, 9, [1, 0, 0.2, 0])[:3], [2.75, 2.75, 3])


def test_a_brief_pull_frees_one_of_two_blocks():
    def rate(t, v):
        return [0.9 - np.sign(v[0]), 1.05 * np.sin(t) - np.sign(v[1])]

    start = np.arcsin(1 / 1.05)
    end = 21 * np.pi - start
    close(final(rate, end, [0.0, 0.0]), [0, 2.1 * np.cos(start) - np.pi + 2 * start], atol=1e-8)


def test_sliding_on_two_switches_in_a_dae():
    def friction(t, v, z):
        return z - np.array([1, 2]) * np.sign(v)

    sol = rd.solve_dae(lambda t, v, z: 0.5 - z, friction, (0, 5), [1, 1], [0, 0])
    close(sol.y[:, -1], [0, 0, 0.5, 0.5], atol=1e-9)


@pytest.mark.parametrize(
    "third", [lambda t, s: s[0] * s[1], lambda t, s: max(t - 2.5, 0) * s[0] * s[1]]
)
def test_a_product_of_signs_has_no_unique_motion(third):
    with pytest.warns(RuntimeWarning, match="several switches at once.*not unique"):
        sol = rd.solve_ivp(lambda t, y: [*-np.sign(y[:2]), third(t, np.sign(y))], (0, 3), [1, 2, 1])
    assert not sol.success


def through_zeno(p, solve=rd.solve_ivp, **options):
    rate = lambda t, y: [y[1], -10 + p[2] * max(t - 10, 0), y[0]]  # noqa: E731
    y = solve(rate, (0, 14), [p[1], 0, 0], t_eval=[11, 14], events=bounce(p[0]), **options).y
    return np.array([y[2, 0], y[0, 0], y[1, 0], y[0, 1]])


def after_zeno(p):
    e, h, c = p
    area = 2 / 3 * h * np.sqrt(h / 5) * (1 + e**3) / (1 - e**3)
    return np.array([area, 0, 0, c * (4 - 10 / c) ** 3 / 6])


@both_modes
@pytest.mark.parametrize(("e", "method"), [(0.8, "auto"), (0, "auto"), (0.3, "Radau")])
def test_a_ball_rests_and_lifts_off(mode, e, method):
    check(lambda p: through_zeno(p, method=method), after_zeno, [e, 5, 5], mode)


def test_the_trapezoidal_adjoint_passes_through_a_rest():
    p = np.array([0.5, 5, 5])
    slopes = rd.jacobian(lambda p: through_zeno(p, solve_as_dae, gradient="trapezoidal"))(p)
    close(slopes, differences(after_zeno, p), 1e-3, 1e-4)


@pytest.mark.parametrize(("height", "times"), [(5, [1]), (0, [])])
def test_a_rest_is_no_event(height, times):
    event = bounce(0, 0 if height else -1)
    sol = rd.solve_ivp(lambda t, y: [y[1], -10], (0, 3), [height, 0], events=event)
    close(sol.t_events[0], times)
    close(sol.y[:, -1], 0)


@both_modes
def test_a_kick_ends_a_rest(mode):
    def height(p):
        kick = rd.Event.at([p[2]], lambda t, y: [y[0], y[1] + p[1]])
        return final(lambda t, y: [y[1], -10], 4.1, [5, 0], events=[bounce(p[0]), kick])[0]

    exact = lambda p: -p[0] * p[1] * (4.1 - p[2]) - 5 * (4.1 - p[2]) ** 2  # noqa: E731
    check(height, exact, [0.5, -3, 4], mode)


@both_modes
def test_a_ball_rides_a_table_until_it_drops_away(mode):
    def ends(p):
        def hit(t, y):
            return [y[0], y[1] - (1 + p[0]) * (y[1] + p[1] * t**2 / 2)]

        table = rd.Event(lambda t, y: y[0] + p[1] * t**3 / 6, hit, -1)
        return rd.solve_ivp(
            lambda t, y: [y[1], -10], (0, 6), [1, 0], t_eval=[4, 6], events=table
        ).y[0]

    def exact(p):
        off = 10 / p[1]
        return -np.array([64 * p[1] / 6, p[1] * off**2 * (3 - off / 3) + 5 * (6 - off) ** 2])

    check(ends, exact, [0.4, 2], mode)


@both_modes
def test_two_bodies_that_are_pressed_together_move_as_one(mode):
    def ends(p):
        def hit(t, y):
            impulse = (1 + p[0]) * (y[2] - y[3]) / (1 + p[1])
            return [y[0], y[1], y[2] - p[1] * impulse, y[3] + impulse]

        touch = rd.Event(lambda t, y: y[1] - y[0], hit)
        return final(lambda t, y: [y[2], y[3], p[2], 0], 6, [0, 1, 0, 0], events=touch)

    def exact(p):
        return np.repeat([p[1] + 18 * p[2], 6 * p[2]], 2) / (1 + p[1])

    check(ends, exact, [0.5, 3, 2], mode)


@both_modes
def test_a_ball_settles_into_a_bowl(mode):
    """Its impulses point at the centre, so the angular momentum stays."""

    def ends(p):
        def hit(t, y):
            return np.append(y[:2], y[2:] - (1 + p[0]) * (y[:2] @ y[2:]) / (y[:2] @ y[:2]) * y[:2])

        wall = rd.Event(lambda t, y: y[:2] @ y[:2] - p[1] ** 2, hit, 1)
        y = final(lambda t, y: [y[2], y[3], y[0], y[1]], 6, [0.5, 0, 0, p[2]], events=wall)
        return np.array([y[:2] @ y[:2], y[2:] @ y[2:]])

    check(ends, lambda p: np.array([p[1], p[2] / 2 / p[1]]) ** 2, [0.3, 1.1, 1], mode, 1e-6)


@both_modes
def test_two_balls_rest_while_friction_stops_a_block(mode):
    def ends(p):
        def floor(i):
            def hit(t, y):
                y[2 + i] *= -p[i]
                return y

            return rd.Event(lambda t, y: y[i], hit, -1)

        rate = lambda t, y: [y[2], y[3], -10, -10, -p[2] * np.sign(y[4]), y[0] + y[1] + y[4]]  # noqa: E731
        return final(rate, 6, [5, 5, 0, 0, 4, 0], events=[floor(0), floor(1)])

    def exact(p):
        return np.append(
            np.zeros(5), 10 / 3 * ((1 + p[:2] ** 3) / (1 - p[:2] ** 3)).sum() + 8 / p[2]
        )

    check(ends, exact, [0.5, 0.3, 1], mode)


@both_modes
@pytest.mark.parametrize("e", [0.5, 0.01])
def test_a_stack_rests_until_its_top_is_lifted(mode, e):
    def ends(p):
        def hit(t, y):
            impulse = (1 + p[0]) * (y[2] - y[3]) / 2
            return [y[0], y[1], y[2] - impulse, y[3] + impulse]

        floor = rd.Event(lambda t, y: y[0], lambda t, y: [y[0], y[1], -p[0] * y[2], y[3]], -1)
        touch = rd.Event(lambda t, y: y[1] - y[0] - 1, hit, -1)
        rate = lambda t, y: [y[2], y[3], -10, p[1] * max(t - 8, 0) - 10]  # noqa: E731
        return final(rate, 12, [1, 3, 0, 0], events=[floor, touch])[:2]

    check(ends, lambda p: np.array([0, 1 + p[1] * (4 - 10 / p[1]) ** 3 / 6]), [e, 5], mode)


@both_modes
@pytest.mark.parametrize("e", [0.3, 0])
def test_a_shaking_table_throws_a_ball_again_and_again(mode, e):
    """It leaves whenever the table falls faster than it can, and has settled by the next time."""

    def height(p):
        def hit(t, y):
            return [y[0], y[1] - (1 + p[0]) * (y[1] - 3 * p[1] * np.cos(3 * t))]

        table = rd.Event(lambda t, y: y[0] - p[1] * np.sin(3 * t), hit, -1)
        return final(lambda t, y: [y[1], -10], 19.5, [0, 3 * p[1]], events=table)[0]

    def exact(p):
        phase = np.arcsin(10 / 9 / p[1])
        flight = 19.5 - 6 * np.pi - phase / 3
        return 10 / 9 + 3 * p[1] * np.cos(phase) * flight - 5 * flight**2

    check(height, exact, [e, 1.2], mode, 1e-6)


@both_modes
@pytest.mark.parametrize("push", [1.3, 3])
def test_a_ball_stays_in_a_groove_until_it_is_pushed_up_one_side(mode, push):
    cos, sin = np.sqrt(0.75), 0.5

    def place(p):
        def wall(n):
            hit = lambda t, y: np.append(y[:2], y[2:] - (1 + p[0]) * (n @ y[2:]) * n)  # noqa: E731
            return rd.Event(lambda t, y: n @ y[:2], hit, -1)

        rate = lambda t, y: [y[2], y[3], p[1] * max(t - 8, 0), -10]  # noqa: E731
        walls = [wall(np.array([side * sin, cos])) for side in (1, -1)]
        return final(rate, 12, [0.3, 1, 0, 0], events=walls)[:2]

    def exact(p):
        return p[1] * cos * max(4 - 10 * sin / cos / p[1], 0) ** 3 / 6 * np.array([cos, sin])

    check(place, exact, [0.2, push], mode)


@both_modes
def test_friction_that_is_coupled_by_a_mass_matrix(mode):
    """The limit of ever steeper smooth friction."""
    inverse = np.linalg.inv([[2, 0.9, 0.3], [0.9, 1, 0.2], [0.3, 0.2, 1]])

    def speeds(p, sign=np.sign):
        rate = lambda t, v: inverse @ (p[0] * np.sin(t * np.array([1, 2, 0.7])) - p[1] * sign(v))  # noqa: E731
        return final(rate, 11, [1, -1, 0.5])

    p = np.array([1.2, 1])
    close(speeds(p), speeds(p, lambda v: np.tanh(1e6 * v)), atol=1e-5)
    close(rd.jacobian(speeds, mode=mode)(p), differences(speeds, p, 1e-5), atol=1e-6)


@pytest.mark.parametrize(
    "event",
    [
        rd.Event(lambda t, y: y[0], lambda t, y: [0, -0.5 * y[1], y[2] + 1], -1),
        rd.Event(lambda t, y: y[0], bounce(0.5).reset, -1, when=lambda t, y: t < 3.5),
    ],
    ids=["a counter", "a floor that goes"],
)
def test_bounces_without_a_limit_fail(event):
    with pytest.warns(RuntimeWarning, match="event 0.*accumulate"):
        sol = rd.solve_ivp(lambda t, y: [y[1], -10, 0], (0, 4), [5, 0, 0], events=event)
    close(sol.t[-1], 3, 1e-3)
