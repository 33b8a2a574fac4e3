"""Stiff members, events and switches, where lanes and single solvers share the steps."""

import numpy as np
import pytest
from ensemble_problems import decay, fall, singly
from support import both_modes, close

import retrodict as rd


def robertson(t, y, p):
    a, b, c = y
    return [-p[0] * a + p[2] * b * c, p[0] * a - p[2] * b * c - p[1] * b * b, p[1] * b * b]


@pytest.mark.parametrize("method", ["auto", "Radau"])
def test_robertson_runs_in_lanes(method, work):
    params = np.array([0.04, 3e7, 1e4]) * np.linspace(1, 2, 32)[:, None]
    times = np.geomspace(0.01, 1e4, 20)
    runs = rd.solve_ensemble(robertson, (0, 1e4), [1, 0, 0], params, times, method=method)
    close(runs.vjp(2 * (runs.y - 1))[1][0], [-0.55134, 6.2766e-9, -3.7643e-5], 1e-4)
    close(runs.y.sum(axis=1), 1, 1e-12)
    assert runs.nsteps.max() < 480
    assert work.single_steps < 0.15 * runs.nsteps.sum()


def test_each_member_chooses_its_own_method():
    def rates(t, y, p):
        return -p[0] * (y - np.cos(p[1] * t)) - p[1] * np.sin(p[1] * t)

    params = np.column_stack([np.resize([1, 1e8, 10, 1e4], 20), np.linspace(1, 2, 20)])
    times = np.array([0.7, 5])
    runs = rd.solve_ensemble(rates, (0, 5), [1], params, times)
    close(runs.y[:, 0], np.cos(params[:, 1:] * times), atol=1e-7)
    close(runs.dy_dparams[:, 0, :, 0], 0, atol=1e-7)
    close(runs.dy_dparams[:, 0, :, 1], -times * np.sin(params[:, 1:] * times), atol=1e-6)
    assert runs.nsteps.max() < 1000
    alone = rd.solve_ensemble(rates, (0, 5), [1], params[1], times)
    assert np.array_equal(alone.y[0], runs.y[1])


def test_members_go_stiff_and_back():
    def van_der_pol(t, y, p):
        return [y[1], p[0] * ((1 - y[0] ** 2) * y[1] - y[0])]

    params = np.array([[1], [1e3], [1e6]])
    runs = rd.solve_ensemble(van_der_pol, (0, 2), [2, 0], params, [2], rtol=1e-7)
    for y, steps, p in zip(runs.y, runs.nsteps, params, strict=True):
        one = rd.solve_ivp(van_der_pol, (0, 2), [2, 0], t_eval=[2], args=(p,), rtol=1e-7)
        close(y, one.y, 1e-5)
        assert steps < 1.2 * one.nsteps


def test_a_matrix_that_needs_pivoting_falls_to_the_single_solver(work):
    """At rest on the centre of a fast rotation, the steps are far longer than its period."""

    def rates(t, y, p):
        return [p[0] * (y[1] - t) + 1, 1 - p[0] * (y[0] - t)]

    runs = rd.solve_ensemble(rates, (0, 1), [0, 0], [[1e12], [1]], [1], method="Rodas5P")
    close(runs.y, 1, 1e-9)
    assert work.single_steps > 0


def test_a_sparse_stiff_model_leaves_the_lanes_when_it_goes_stiff():
    k = np.geomspace(1, 1e6, 70)
    runs = rd.solve_ensemble(
        lambda t, y, p: -p[0] * k * y, (0, 1), np.ones(70), [[1], [2]], [1], atol=1e-10
    )
    close(runs.y[..., 0], np.exp(-np.outer([1, 2], k)), atol=1e-9)
    assert runs.nsteps.max() < 2000


BOUNCE = rd.Event(lambda t, y, p: y[0], lambda t, y, p: [y[0], -p[1] * y[1]], direction=-1)


def test_each_member_bounces_at_its_own_times():
    params = np.column_stack([np.linspace(8, 12, 20), np.linspace(0.9, 0.7, 20)])
    times = np.linspace(0, 3.7, 9)
    runs = rd.solve_ensemble(fall, (0, 3.7), [5, 0], params, times, events=BOUNCE)
    for i in (0, 7, 19):
        y, by_y0, by_params = singly(fall, (0, 3.7), [5, 0], params[i], times, events=BOUNCE)
        close(runs.y[i], y, atol=1e-9)
        close(runs.dy_dy0[i], by_y0, atol=1e-9)
        close(runs.dy_dparams[i], by_params, atol=1e-9)
    g, e = params.T
    first, since = np.sqrt(10 / g), times[4] - np.sqrt(10 / g)
    close(runs.y[:, 0, 4], e * g * first * since - g * since**2 / 2)


def test_zeno_in_one_member_spoils_no_other():
    event = rd.Event(BOUNCE.guard, BOUNCE.reset, -1, when=lambda t, y, p: t < 5)
    with pytest.warns(RuntimeWarning, match=r"members \(1\).*Zeno"):
        runs = rd.solve_ensemble(fall, (0, 4), [5, 0], [[10, 0.9], [10, 0.5]], [2], events=event)
    close(runs.y[:, 0, 0], [4, 0], atol=1e-9)
    close(runs.t_end, [4, 3])


def test_members_rest_and_lift_off():
    def rate(t, y, p):
        return [y[1], p[0] * (max(t - 4, 0) - 1)]

    params = np.column_stack([np.linspace(10, 20, 12), np.linspace(0, 0.5, 12)])
    runs = rd.solve_ensemble(rate, (0, 6), [5, 0], params, [4, 6], events=BOUNCE)
    close(runs.y[:, 0], np.outer(params[:, 0], [0, 1 / 6]), atol=1e-9)
    close(runs.dy_dparams[:, 0, 1], np.tile([1 / 6, 0], (12, 1)), atol=1e-7)


@both_modes
def test_a_terminal_event_gives_each_member_its_own_end(mode):
    def solve(g, end=np.inf):
        lands = rd.Event(lambda t, y, p: y[0], terminal=True)
        return rd.solve_ensemble(fall, (0, end), [5, 0], g, [0.5, 1.5], events=lands)

    g = np.array([[10.0], [1.0], [2.5]])
    close(rd.grad(lambda g: solve(g).t_end.sum(), mode=mode)(g), -np.sqrt(10 / g) / (2 * g))
    close(rd.grad(lambda g: solve(g).y_end[:, 1].sum(), mode=mode)(g), -np.sqrt(2.5 / g))
    runs = solve(g, 3)
    assert (runs.status.tolist(), runs.success.all()) == ([1, 0, 1], True)
    close(runs.t_end, [1, 3, 2])
    close(runs.y[0, 0], [3.75, np.nan])
    expected = np.nansum(runs.y * np.array([-(runs.t**2) / 2, -runs.t]), axis=(1, 2))
    close(runs.vjp(runs.y, wrt="params").ravel(), expected)
    assert (runs.dy_dparams[0, :, 1] == 0).all()
    close(runs.vjp(runs.y, wrt="params").ravel(), expected)


def test_an_adjoint_passes_through_a_terminal_event():
    def rates(t, y, p):
        return [-p.mean()]

    def loss(p):
        empty = rd.Event(lambda t, y, p: y[0], terminal=True)
        runs = rd.solve_ensemble(rates, (0, 3), [1], p, [0.25, 1.5], events=empty)
        return np.nansum(runs.y) + runs.t_end.sum()

    p = np.outer([2, 0.5, 0.25], np.ones(70))
    close(rd.grad(loss)(p), np.outer([-0.25 - 0.25, -1.75 - 4, -1.75], np.ones(70) / 70))
    empty = rd.Event(lambda t, y, p: y[0], terminal=True)
    runs = rd.solve_ensemble(rates, (0, 3), [1], p, [0.25, 1.5], events=empty)
    close(runs.vjp(runs.y)[1][0], -0.5 * 0.25 / 70)


def test_doses_and_a_sample_on_one(work):
    doses = rd.Event.at([0, 0.1 + 0.2, 4], lambda t, y, p, amount: y + p[1] * amount, [5, 5, 1])
    params = np.column_stack([np.linspace(1, 8, 32), np.linspace(1, 2, 32)])
    runs = rd.solve_ensemble(decay, (0, 3), [0], params, [0.3, 3], events=doses)
    k, scale = params.T
    unit = 5 * np.column_stack([np.exp(-0.3 * k) + 1, np.exp(-3 * k) + np.exp(-2.7 * k)])
    close(runs.y[:, 0], scale[:, None] * unit, atol=1e-9)
    assert work.single_steps < 0.4 * runs.nsteps.sum()
    close(runs.dy_dparams[:, 0, :, 1], unit, atol=1e-9)


def test_a_short_pulse_at_each_members_own_time():
    def rates(t, y, p):
        return (200 if p[0] <= t < p[0] + 0.05 else 0) - 0.1 * y

    start = np.linspace(12, 2, 20)[:, None]
    runs = rd.solve_ensemble(rates, (0, 20), [0], start, [20])
    close(runs.y[:, 0], 4.504541611 * np.exp(0.1 * (start - 12)))
    close(runs.vjp(1, wrt="params"), 0.1 * runs.y[:, 0])


def test_two_crossings_inside_one_step():
    counts = rd.Event(lambda t, y, p: (y[0] - p[0]) ** 2 - 0.01, lambda t, y, p: [y[0], y[1] + 1])
    centres = np.linspace(1, 9, 33)[:, None]
    runs = rd.solve_ensemble(lambda t, y, p: [1, 0], (0, 10), [0, 0], centres, [10], events=counts)
    assert (runs.y[:, 1] == 2).all()


def test_sliding():
    def rates(t, y, p):
        return [p[0] * t - np.sign(y[0])]

    # It reaches zero, sticks until t = 1/p, and then rises.
    p = np.array([[0.4], [0.5], [0.1]])
    runs = rd.solve_ensemble(rates, (0, 4), [0.5], p, [1.5, 4])
    rise = np.maximum(4 - 1 / p, 0)
    close(runs.y[:, 0], np.hstack([0 * p, p * rise**2 / 2]), atol=1e-9)
    close(runs.vjp(1, wrt="params"), rise**2 / 2 + rise / p, atol=1e-8)


def test_tables_and_events_in_a_stiff_member():
    knots, values = [0, 1, 2, 5], [0, 2, 1, 4]

    def rates(t, y, p):
        return [p[0] * (np.interp(t, knots, values) - y[0]), y[0]]

    empties = rd.Event(lambda t, y, p: y[1] - p[1], lambda t, y, p: [y[0], 0])
    params = np.array([[1, 2], [1e5, 2.2], [30, 3]])
    runs = rd.solve_ensemble(rates, (0, 5), [0, 0], params, [1.5, 5], events=empties)
    for i, p in enumerate(params):
        y, _, by_params = singly(rates, (0, 5), [0, 0], p, [1.5, 5], events=empties)
        close(runs.y[i], y)
        close(runs.dy_dparams[i], by_params, atol=1e-7)


def test_a_grazing_member_is_named():
    top = rd.Event(lambda t, y, p: y[0] - 0.5, lambda t, y, p: [y[0], -y[1]], direction=1)
    runs = rd.solve_ensemble(fall, (0, 2), [0, 1], [[0.5], [1 - 1e-11], [2]], [2], events=top)
    with pytest.warns(rd.GradientWarning, match=r"members \(1\) an event is grazing"):
        runs.vjp(1)
