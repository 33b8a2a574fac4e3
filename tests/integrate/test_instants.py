"""Guards at zero or NaN, crossings that coincide or only touch, and the ends of the span."""

import numpy as np
import pytest
from scipy.interpolate import interp1d
from support import both_modes, close, final

import retrodict as rd

FLOOR = rd.Event(lambda t, y: y[0], lambda t, y: [y[0], -0.5 * y[1]], direction=-1)
HITS = [  # Of three balls in a row.
    rd.Event(lambda t, y, *p: y[1] - y[0], lambda t, y, *p: y[[0, 1, 2, 4, 3, 5]], direction=-1),
    rd.Event(lambda t, y, *p: y[2] - y[1], lambda t, y, *p: y[[0, 1, 2, 3, 5, 4]], direction=-1),
]


def fall(t, y):
    return [y[1], -10]


def roll(t, y, *p):
    return [*y[3:], 0, 0, 0]


@both_modes
def test_a_ball_that_starts_on_the_floor_bounces(mode):
    def states(speed):
        return rd.solve_ivp(fall, (0, 0.09), [0, -speed], t_eval=[0, 0.09], events=FLOOR).y

    close(states(1.0), [[0, 0.0045], [0.5, -0.4]])
    close(rd.jacobian(states, mode=mode)(1.0), [[0, 0.045], [0.5, 0.5]])


@pytest.mark.parametrize("start", [0.3, 0.1 + 0.2, np.nextafter(0.3, 0)])
@pytest.mark.parametrize("direction", [-1, 0, 1])
@pytest.mark.parametrize("speed", [-1, 1])
def test_a_guard_that_starts_at_zero_fires_only_in_its_own_direction(start, direction, speed):
    event = rd.Event(lambda t, y: y[0] - 0.3, direction=direction)
    times = rd.solve_ivp(lambda t, y: [speed], (0, 1), [start], events=event).t_events[0]
    close(times, [0] * (direction == speed), atol=1e-15)
    assert len(times) == (direction == speed)


@pytest.mark.parametrize("direction", [-1, 0, 1])
@pytest.mark.parametrize(
    ("rate", "push"),
    [
        (lambda t, y: [t > 2], None),
        (lambda t, y: [max(t - 2, 0)], None),
        (lambda t, y: 0 * y, lambda t, y: y + 1),
        (lambda t, y: t / 2 - np.sign(y), None),
        (lambda t, y: 0.5 + t / 4 - np.sign(y), None),
    ],
)
def test_a_guard_that_rests_at_zero_fires_only_in_its_own_direction(direction, rate, push):
    events = [rd.Event(lambda t, y: y[0], direction=direction), rd.Event.at([2], push)]
    times = rd.solve_ivp(rate, (0, 3), [0], events=events).t_events[0]
    assert len(times) == (direction == 1)
    close(times, 2)


def test_a_state_that_stuck_fires_when_it_breaks_away():
    slips = rd.Event(lambda t, y: y[0], direction=1)
    close(
        rd.solve_ivp(lambda t, v: t / 2 - np.sign(v), (0, 3), [0.5], events=slips).t_events, [[2]]
    )


@both_modes
def test_a_blow_passes_through_balls_that_touch(mode):
    def end(speed):
        return final(roll, 3, [-1, 0, 0, speed, 0, 0], events=HITS)

    close(end(1.0), [0, 0, 2, 0, 0, 1], atol=1e-12)
    close(rd.jacobian(end, mode=mode)(1.0), [0, 0, 3, 0, 0, 1], atol=1e-12)


def test_a_ball_that_is_hit_from_both_sides_keeps_its_place():
    starts = np.array([[-1, 0, 1, 1, 0, -1], [-1, 0, 0, 1, 0, 0], [0, 0, 0, 1, 0, -1.0]])
    ends = [[-2, 0, 2, -1, 0, 1], [0, 0, 2, 0, 0, 1], [-3, 0, 3, -1, 0, 1]]
    close([final(roll, 3, start, events=HITS) for start in starts], ends, atol=1e-12)
    runs = rd.solve_ensemble(roll, (0, 3), starts, np.zeros((3, 1)), [3], events=HITS)
    close(runs.y[..., 0], ends, atol=1e-12)


@pytest.mark.parametrize(("floor", "height"), [(0, 5), (0, 0), (1000, 5), (0.1, 0)])
def test_a_ball_without_rebound_does_not_fall_through(floor, height):
    lands = rd.Event(lambda t, y: y[0] - floor, lambda t, y: [y[0], 0], direction=-1)
    sol = rd.solve_ivp(fall, (0, 12), [floor + height, 0], events=lands)
    close(sol.y[:, -1], [floor, 0], atol=1e-12)
    assert sol.y[0].min() > floor - 1e-9


@pytest.mark.parametrize(
    ("rate", "event", "time"),
    [
        (None, rd.Event(lambda t, y: y[0] - np.nan), 0),
        (None, rd.Event(lambda t, y: np.sqrt(1 - y[0]) + 1), 1),
        (None, rd.Event(lambda t, y: y[0] - 1, when=lambda t, y: y[0] > np.nan), 1),
        (None, rd.Event(lambda t, y: y[0] - 1, when=lambda t, y: y[0] * np.nan), 1),
        (lambda t, y: [2 if t > np.nan else 1], None, 0),
        (lambda t, y: [np.maximum(1, y[0] * np.nan)], None, 0),
        (lambda t, y: [1 + (np.log(1 - y[0]) > 5)], None, 1),
    ],
)
def test_nan_in_a_guard_or_a_condition_fails_the_solve(rate, event, time):
    with pytest.warns(RuntimeWarning, match="is NaN"):
        sol = rd.solve_ivp(rate or (lambda t, y: [1]), (0, 2), [0], events=event)
    assert not sol.success
    close(sol.t[-1], time)


def test_nan_in_a_condition_fails_only_its_member():
    def rate(t, y, p):
        return [t > p[0]]

    with pytest.warns(RuntimeWarning, match="is NaN"):
        runs = rd.solve_ensemble(rate, (0, 2), [0], [[0.5], [np.nan]], [2])
    assert runs.success.tolist() == [True, False]


@pytest.mark.parametrize(
    "above_e",
    [
        lambda x: (np.log(x) > 1) if x > 0 else False,
        lambda x: (x > 0) & (np.log(x) > 1),
        lambda x: ~((x <= 0) | (np.log(x) <= 1)),
        lambda x: np.nan_to_num(np.log(x)) > 1,
        lambda x: np.isfinite(np.sqrt(x - np.e)),
        lambda x: np.fmax(np.log(x), 0) > 1,
    ],
)
def test_nan_that_decides_nothing_does_no_harm(above_e):
    with np.errstate(all="ignore"):
        close(final(lambda t, y: [1, above_e(y[0])], 5, [-1, 0])[1], 4 - np.e)


def test_a_guard_may_end_beyond_a_terminal_event():
    events = [lambda t, y: np.sqrt(y[0]) - 0.1, rd.Event(lambda t, y: y[0], terminal=True)]
    close(rd.solve_ivp(lambda t, y: [-1], (0, 5), [1], events=events).t_events, [[0.99], [1]])


@both_modes
def test_times_of_one_event_warn_if_their_order_matters(mode):
    def end(times, reset):
        return final(lambda t, y: -y, 2, [1], events=rd.Event.at(times, reset, [2, 3, 4]))[0]

    def slope(times, reset):
        return rd.grad(lambda x: end(times(x), reset), mode=mode)(1.0)

    with pytest.warns(rd.GradientWarning, match="event 0 and its next time.*do not commute"):
        slope(lambda x: [1, x, 1], lambda t, y, v: y * v + 1)
    close(slope(lambda x: [1, x, 1], lambda t, y, v: y + v), 3 / np.e)
    close(slope(lambda x: [x, x, x], lambda t, y, v: y * v + 1), 17 / np.e)


@both_modes
def test_terminal_events_that_would_part_warn(mode):
    def end(levels):
        events = [rd.Event(lambda t, y, x=x: y[0] - x, terminal=True) for x in levels]
        return rd.solve_ivp(lambda t, y: [1], (0, 2), [0], events=events).t[-1]

    with pytest.warns(rd.GradientWarning, match="event 0 and event 1"):
        rd.grad(end, mode=mode)([1.0, 1.0])
    close(rd.grad(lambda x: end([x, x]), mode=mode)(1.0), 1)


@both_modes
@pytest.mark.parametrize("enabled_in", [0, 1])
@pytest.mark.parametrize("order", [1, -1])
def test_a_when_that_a_simultaneous_event_changes_warns(mode, enabled_in, order):
    def end(level):
        events = [
            rd.Event.at([1], lambda t, y: [1, y[1]]),
            rd.Event(
                lambda t, y: t - level, lambda t, y: [y[0], 5], when=lambda t, y: y[0] == enabled_in
            ),
        ]
        return final(lambda t, y: [0, 1], 2, [0, 0], events=events[::order])[1]

    with pytest.warns(rd.GradientWarning, match="simultaneous"):
        rd.grad(end, mode=mode)(1.0)


@both_modes
@pytest.mark.parametrize("gap", [-1e-10, 0, 1e-10])
def test_a_tangent_switch_warns(mode, gap):
    def time_above(speed):
        return final(lambda t, y: [y[1], -10, y[0] > 5 + gap], 1.7, [0, speed, 0])[2]

    with pytest.warns(rd.GradientWarning, match="a switch.*is grazing"):
        rd.grad(time_above, mode=mode)(10.0)


@both_modes
def test_a_switch_that_always_touches_does_not_warn(mode):
    def time_apart(speed):
        return final(lambda t, y: [speed, y[0] ** 2 >= 0], 2, [-1, 0])[1]

    close(rd.value_and_grad(time_apart, mode=mode)(1.3), (2, 0), atol=1e-9)


@pytest.mark.parametrize(
    ("source", "last"),
    [
        (lambda t: 5.0 if t >= 2 else 1.0, 5),
        (lambda t: 5.0 if t > 2 else 1.0, 1),
        (lambda t: np.floor(t), 2),
        (lambda t: np.array([3.0, 4.0])[int(t)], 4),
        (interp1d([0, 1, 2], [1, 2, 3], "previous"), 3),
    ],
)
@both_modes
def test_a_switch_at_the_end_reaches_the_last_sample(mode, source, last):
    def end(k):
        equations = lambda t, x, z: z, lambda t, x, z: z - k * source(t)
        return rd.solve_dae(*equations, (0, 2), [0], [0], t_eval=[2]).z[0, 0]

    close(rd.value_and_grad(end, mode=mode)(1.0), last)


@both_modes
def test_dense_output_at_an_event_is_after_the_reset(mode):
    def drag(t, y):
        return [y[1], 0.3 * y[1] ** 2 - 10]

    def rebound(height):
        sol = rd.solve_ivp(drag, (0, 1.6), [height, 0], events=FLOOR, dense_output=True)
        return sol.sol(sol.t_events[0][0])[1]

    for height in np.linspace(4, 6, 6):
        speed = 0.5 * np.sqrt(10 / 0.3 * (1 - np.exp(-0.6 * height)))
        slope = 2.5 * np.exp(-0.6 * height) / speed
        close(rd.value_and_grad(rebound, mode=mode)(height), (speed, slope), 1e-5)


@pytest.mark.parametrize(
    "sinc",
    [lambda t: 1.0 if t == 0 else np.sin(t) / t, lambda t: np.where(t > 0, np.sin(t) / t, 1)],
)
@both_modes
def test_a_quotient_that_is_guarded_at_the_start(mode, sinc):
    def integral(k):
        return final(lambda t, y: [k * sinc(t)], 1, [0])[0]

    with np.errstate(all="ignore"):
        close(rd.value_and_grad(integral, mode=mode)(1.0), 0.946083070367183)
