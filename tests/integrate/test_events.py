"""Declared events, against closed forms."""

import numpy as np
import pytest
import scipy.integrate
from hypothesis import given
from hypothesis import strategies as st
from support import both_modes, close, differences, final

import retrodict as rd


def fall(t, y, g=10.0, e=0.5):
    return [y[1], -g]


def height(t, y, *args):
    return y[0]


def bounce(t, y, g=10.0, e=0.5):
    y[1] *= -e
    return y


def add(t, y, amount):
    y[0] += amount
    return y


@both_modes
def test_bounce_times_and_heights(mode):
    times = np.arange(1, 49) * 0.05

    def exact(p):
        g, e, h0 = p
        speed = np.sqrt(2 * g * h0)
        impacts = speed / g * (2 * np.cumsum(e ** np.arange(4)) - 1)
        n = np.searchsorted(impacts, times)
        s = times - impacts[n - 1]
        h = np.where(n, e**n * speed * s - g * s**2 / 2, h0 - g * times**2 / 2)
        return np.concatenate([h, impacts, -speed * e ** np.arange(4)])

    def solved(p):
        event = rd.Event(height, bounce, direction=-1)
        sol = rd.solve_ivp(fall, (0, 2.4), [p[2], 0], t_eval=times, events=event, args=p[:2])
        return np.concatenate([sol.y[0], sol.t_events[0], sol.y_events[0][:, 1]])

    p = np.array([9.5, 0.78, 1.05])
    close(solved(p), exact(p), 1e-9)
    close(rd.jacobian(solved, mode=mode)(p), differences(exact, p), atol=1e-8)


@both_modes
def test_sample_on_an_event_takes_the_value_after_it(mode):
    def sample(k):
        dose = rd.Event.at([0.1 + 0.2], add, [5.0])
        return rd.solve_ivp(lambda t, y: -k * y, (0, 1), [5], t_eval=[0.3], events=dose).y[0, 0]

    close(rd.value_and_grad(sample, mode=mode)(1.0), (8.704091, -1.111227))


@pytest.mark.parametrize(
    "event",
    [rd.Event.at(0.1 + 0.2, add, 5), rd.Event(lambda t, y: t - (0.1 + 0.2), lambda t, y: y + 5)],
)
def test_event_at_the_end_of_the_span_fires(event):
    close(final(lambda t, y: -y, 0.3, [5], events=event), 8.704091)


@both_modes
def test_repeated_doses_with_a_lag(mode):
    def body(lag):
        doses = rd.Event.at(np.array([24, 0, 12]) + lag, add, [100] * 3)
        return final(lambda t, y: [-1.5 * y[0], 1.5 * y[0] - 0.1 * y[1]], 30, [0, 0], events=doses)[
            1
        ]

    close(rd.value_and_grad(body, mode=mode)(0.4), (85.16228331, 8.48249823), 1e-7)


@given(st.lists(st.tuples(st.integers(-2, 12), st.floats(0.1, 5)), max_size=6))
def test_any_doses_superpose(doses):
    times, amounts = np.array(doses, dtype=float).reshape(-1, 2).T
    weights = np.where((times >= 0) & (times <= 10), np.exp(-0.3 * (10 - times)), 0)

    def level(amounts):
        return final(lambda t, y: -0.3 * y, 10, [0.0], events=rd.Event.at(times, add, amounts))[0]

    close(level(amounts), weights @ amounts, atol=1e-9)
    for mode in ("forward", "adjoint"):
        close(rd.grad(level, mode=mode)(amounts), weights, atol=1e-9)


def dosed_backward():
    doses = rd.Event.at([1, 2], add, [1, 10])
    return rd.solve_ivp(lambda t, y: 0 * y, (3, 0), [0], t_eval=[2.5, 1.5, 0.5], events=doses)


def test_doses_backward_in_time():
    close(dosed_backward().y[0], [0, 10, 11])


def test_the_times_of_doses_are_in_the_order_of_the_solve():
    assert dosed_backward().t_events[0].tolist() == [2, 1]


def test_two_crossings_in_one_step():
    sol = rd.solve_ivp(lambda t, x: [1], (0, 10), [0], events=lambda t, x: (x[0] - 5) ** 2 - 0.01)
    close(sol.t_events[0], [4.9, 5.1], 1e-12)


def test_rapid_guard_on_an_easy_state():
    sol = rd.solve_ivp(
        lambda t, x: [1], (0, 10), [0], events=lambda t, x: np.sin(300 * x[0]) - 0.999
    )
    assert len(sol.t_events[0]) == 2 * 478


@pytest.mark.parametrize("direction", [0, -1])
def test_guard_at_zero_does_not_fire_at_a_start_or_restart(direction):
    sol = rd.solve_ivp(fall, (0, 0.25), [0, 1], events=rd.Event(height, bounce, direction))
    close(sol.t_events[0], [0.2])
    close(sol.y[:, -1], [0.0125, 0], atol=1e-12)


def accumulating(e, floor, start):
    event = rd.Event(lambda t, y, *args: y[0] - floor, bounce, -1)
    return rd.solve_ivp(fall, (start, 40), [floor + 5, 0], events=event, args=(10, e))


bouncing_balls = pytest.mark.parametrize(  # The last one's bounces accumulate at t = 0.
    ("e", "floor", "start"),
    [(0.5, 0, 0), (0.1, 0, 0), (0.9, 0, 0), (0.5, 1000, 0), (0.01, 1, 0), (0.5, 0, -3)],
)


@bouncing_balls
def test_accumulating_bounces_come_to_rest(e, floor, start):
    close(accumulating(e, floor, start).y[:, -1], [floor, 0], 1e-14, 1e-14)


@bouncing_balls
def test_no_ball_falls_through_as_its_bounces_accumulate(e, floor, start):
    sol = accumulating(e, floor, start)
    assert sol.y[0].min() > floor - 1e-9
    close(sol.t_events[0][-1] - start, (1 + e) / (1 - e), 1e-3)


def test_a_resting_mode_ends_the_bounces():
    def land(t, y):
        return [0, 0, 0] if abs(y[1]) < 1e-6 else [0, -0.9 * y[1], 1]

    close(
        final(lambda t, y: [y[1], -10 * y[2], 0], 30, [5, 0, 1], events=rd.Event(height, land, -1)),
        0,
    )


@both_modes
def test_simultaneous_events_all_fire(mode):
    events = [
        rd.Event(lambda t, y: y[0], lambda t, y: [1, y[1]], -1),
        rd.Event(lambda t, y: y[1], lambda t, y: [y[0], 1], -1),
    ]

    def end(y0):
        return final(lambda t, y: [-1, -1], 1.5, y0, events=events)

    close(end([1, 1]), 0.5)
    close(rd.jacobian(end, mode=mode)([1, 1]), np.eye(2), atol=1e-12)


@both_modes
def test_simultaneous_events_that_do_not_commute_warn(mode):
    events = [
        rd.Event(lambda t, y: y[0], lambda t, y: [1, y[1], y[2] + 1], -1),
        rd.Event(lambda t, y: y[1], lambda t, y: [y[0], 1, y[2] * 2], -1),
    ]

    def end(y0):
        return final(lambda t, y: [-1, -1, 0], 1.5, y0, events=events)[2]

    assert end([1, 1, 1]) == 4  # In list order.
    with pytest.warns(rd.GradientWarning, match="simultaneous.*do not commute"):
        rd.grad(end, mode=mode)([1, 1, 1])


@both_modes
def test_events_with_one_guard_need_not_commute(mode):
    def end(a):
        events = [
            rd.Event(lambda t, y: y[0] - a, lambda t, y: [y[0] - 5, y[1] + y[0]]),
            rd.Event(lambda t, y: y[0] - a, lambda t, y: [y[0], y[1] * 3]),
        ]
        return final(lambda t, y: [1, 0], 2, [0, 1], events=events)[1]

    close(rd.value_and_grad(end, mode=mode)(1.0), (6, 3))


@both_modes
def test_a_reset_carries_another_guard_across(mode):
    def times(a):
        events = [
            rd.Event(lambda t, y: y[0] - 3, direction=1),
            rd.Event(lambda t, y: y[1] - a, lambda t, y: np.add(y, [5, 0])),
        ]
        return rd.solve_ivp(
            lambda t, y: [0, 2], (0, 2), [0, 0], t_eval=[2], events=events
        ).t_events[0][0]

    close(rd.value_and_grad(times, mode=mode)(1.0), (0.5, 0.5))


@both_modes
def test_event_time_enters_the_gradient(mode):
    def results(a):
        off = rd.Event(lambda t, y: y[0], lambda t, y: [y[0], y[1], 0], -1)
        sol = rd.solve_ivp(lambda t, y: [-a, y[2], 0], (0, 1), [1, 0, 1], events=off)
        return sol.t_events[0][0], sol.y[1, -1]

    close(results(2.0), 0.5)
    close(rd.jacobian(results, mode=mode)(2.0), -0.25)


@both_modes
def test_terminal_event_moves_the_end(mode):
    def end(g):
        sol = rd.solve_ivp(
            fall, (0, np.inf), [5, 0], events=rd.Event(height, terminal=True), args=(g,)
        )
        assert sol.status == 1
        return np.array([sol.t[-1], *sol.y[:, -1]])

    close(end(10.0), [1, 0, -10], atol=1e-12)
    close(rd.jacobian(end, mode=mode)(10.0), [-0.05, 0, -0.5], atol=1e-10)


def test_scipy_event_functions_behave_as_in_scipy():
    def rising(t, y):
        return y[0] - 0.3

    def turning(t, y):
        return y[1]

    rising.direction, rising.terminal = 1, 3
    problem = (lambda t, y: [y[1], -y[0]], (0, 50), [1, 0.1])
    options = {"t_eval": np.arange(50), "events": [rising, turning], "rtol": 1e-11, "atol": 1e-12}
    ours, theirs = rd.solve_ivp(*problem, **options), scipy.integrate.solve_ivp(*problem, **options)
    assert (ours.status, ours.message) == (theirs.status, theirs.message)
    close(ours.y, theirs.y, atol=1e-9)
    for field in ("t_events", "y_events"):
        for a, b in zip(ours[field], theirs[field], strict=True):
            close(a, b, atol=1e-9)


@both_modes
@pytest.mark.parametrize("gap", [1e-10, 0.0])
def test_grazing_warns(mode, gap):
    def end(v):
        ceiling = rd.Event(lambda t, y: y[0] - (5 - gap), bounce, 1)
        return final(fall, 1.7, [0, v], events=ceiling)[0]

    with pytest.warns(rd.GradientWarning, match="is grazing"):
        rd.grad(end, mode=mode)(10.0)
    rd.grad(end, mode=mode)(10.01)


@both_modes
def test_warnings_name_events_and_times(mode):
    def grazing(v):
        return final(fall, 1.7, [0, v], events=rd.Event(lambda t, y: y[0] - 5, bounce, 1))[0]

    def together(times):
        events = [rd.Event.at(times[0], add, 1), rd.Event.at(times[1], lambda t, y: 2 * y)]
        return final(lambda t, y: y, 2, [1], events=events)[0]

    with pytest.warns(rd.GradientWarning, match=r"event 0 is grazing at t = (0\.99|1)"):
        rd.grad(grazing, mode=mode)(10.0)
    with pytest.warns(rd.GradientWarning, match="event 0 and event 1 .* t = 1"):
        rd.grad(together, mode=mode)([1.0, 1.0])


def test_replay_follows_the_events_that_happen():
    def total(h0):
        sol = rd.solve_ivp(fall, (0, 2.2), [h0, 0], t_eval=[2.2], events=rd.Event(height, bounce))
        return sol.t_events[0].sum()

    jitted = rd.jit(rd.value_and_grad(total))
    for h0 in (5.0, 5.1, 20.0, 30.0, 5.2):
        close(jitted(h0), rd.value_and_grad(total)(h0))
    close(jitted(5.0), (3, 0.3))


def test_events_that_set_each_other_off_for_ever_stop_the_solve():
    events = [
        rd.Event(lambda t, y: y[0] - 1, lambda t, y: [0, 2], 1),
        rd.Event(lambda t, y: y[1] - 1, lambda t, y: [2, 0], 1),
    ]
    with pytest.warns(RuntimeWarning, match="without time passing"):
        assert not rd.solve_ivp(lambda t, y: [1, 0], (0, 2), [0, 0], events=events).success


@pytest.mark.parametrize(
    ("event", "message"),
    [
        (3, "rd.Event or a function"),
        (rd.Event(lambda t, y: y), "guard of event 0.*returns 2 numbers"),
        (rd.Event(height, lambda t, y: None), "reset of event 0.*needs a `return`"),
        (rd.Event(height, terminal=-1), "terminal"),
        (rd.Event.at([1, 2], add, [1]), "2 times and 1 values"),
        (rd.Event.at([np.nan], add, [1]), "NaN"),
    ],
)
def test_bad_events_are_named(event, message):
    with pytest.raises(rd.DataError, match=message):
        rd.solve_ivp(fall, (0, 1), [1, 0], events=event)


def test_a_dose_at_the_start_comes_before_the_model():
    dose = rd.Event.at([0.3 - 0.1 - 0.2], add, [2])
    close(final(lambda t, y: -y * np.log(y), 1, [0], events=dose), 2 ** np.exp(-1))


@pytest.mark.parametrize(
    "guard", [lambda t, y: 1.0 if y[0] < 2 else 0.0, lambda t, y: max(2 - y[0], 0)]
)
def test_a_guard_that_drops_to_zero_and_stays_fires(guard):
    close(rd.solve_ivp(lambda t, y: [1], (0, 3), [0], events=guard).t_events[0], [2])


def test_the_adjoint_of_many_doses():
    times = 0.1 * np.arange(1000)

    def level(p):
        doses = rd.Event.at(times + p[0], add, p[1] * np.ones(1000))
        return final(lambda t, y: -y, 100, [0], events=doses)[0]

    total = np.exp(times + 0.05 - 100).sum()
    close(rd.grad(level, mode="adjoint")([0.05, 2.0]), [2 * total, total])


@both_modes
@pytest.mark.parametrize("stiffness", [1e4, 1e8])
def test_times_move_rightly_on_a_stiff_problem(mode, stiffness):
    def results(x):
        def rate(t, y):
            return stiffness * (np.sin(t) - y) + np.cos(t)

        sol = rd.solve_ivp(rate, (0, 2), [0], t_eval=x[1:], events=lambda t, y: y[0] - x[0])
        return np.array([*sol.t_events[0], *sol.y[0]])

    expected = np.diag([1 / np.sqrt(1 - 0.3**2), np.cos(1.3)])
    close(rd.jacobian(results, mode=mode)(np.array([0.3, 1.3])), expected, 1e-5, 1e-9)


@pytest.mark.parametrize("distance", [lambda x, r: abs(x), lambda x, r: np.hypot(x, r / 2)])
@pytest.mark.parametrize("radius", [1e-2, 1e-5])
def test_a_brief_approach_is_found_wherever_it_is(distance, radius):
    def count(centre):
        near = rd.Event(lambda t, y: distance(y[0] - centre, radius) - radius)
        return len(rd.solve_ivp(lambda t, y: [1], (0, 10), [0], events=near).t_events[0])

    assert {count(centre) for centre in np.linspace(1, 9, 150)} == {2}


def test_restarting_from_a_terminal_event_goes_on():
    t, y = 0.0, [1, 0]
    for _ in range(5):
        sol = rd.solve_ivp(
            lambda t, y: [y[1], -y[0]], (t, 300), y, events=rd.Event(height, terminal=True)
        )
        t, y = sol.t[-1], sol.y[:, -1]
    close(t, 4.5 * np.pi)


def test_many_bounces_on_an_open_span():
    floor = rd.Event(height, bounce, -1, terminal=100)
    sol = rd.solve_ivp(fall, (0, np.inf), [5, 0], events=floor, args=(10, 0.9))
    close(sol.t[-1], 2 * np.sum(0.9 ** np.arange(100)) - 1, 1e-9)


def test_a_dose_may_name_its_compartment():
    doses = rd.Event.at([1, 2, 3], lambda t, y, i: y + np.eye(2)[i], [0, 1, 1])
    close(final(lambda t, y: 0 * y, 4, [0, 0], events=doses), [1, 2])


def test_regular_events_in_a_long_span_do_not_accumulate():
    spike = rd.Event(lambda t, y: y[0] - 1, lambda t, y: 0 * y, terminal=900)
    close(rd.solve_ivp(lambda t, y: [1], (0, 1e9), [0], events=spike).t[-1], 900, 1e-11)
