"""Ensembles on a GPU, against the CPU's and against closed forms."""

import numpy as np
import pytest
import scipy.special
from absorption import CASES, amounts, misses
from absorption import rates as absorbed
from outside_methods import AB2, RODAS3, pendulum, rebound, wall

import retrodict as rd
from retrodict.integrate.ensemble.cuda import members
from retrodict.kernels.cuda.runtime import fetch

PARAMS = np.array([[10, rho, 8 / 3] for rho in np.linspace(1, 28, 150)])


def lorenz(t, y, p):
    return [p[0] * (y[1] - y[0]), y[0] * (p[1] - y[2]) - y[1], y[0] * y[1] - p[2] * y[2]]


def growth(t, y, p):
    return p[0] * y**2


def on_gpu(*arguments, **options):
    return rd.solve_ensemble(*arguments, device="cuda", **options)


def agree(found, expected, tolerance=1e-7):
    """Relative to each member's largest number, and NaN in the same places."""
    expected = np.array(expected, float)
    scale = np.abs(np.nan_to_num(expected)).max(axis=tuple(range(1, expected.ndim)), keepdims=True)
    scale[scale == 0] = 1
    np.testing.assert_allclose(fetch(found) / scale, expected / scale, 0, tolerance, strict=True)


def test_lorenz_agrees_with_the_cpu(cupy):
    given = lorenz, (0, 1), [1, 0, 0], PARAMS, [1, 0.3, 0, 0.3]
    expected, runs = rd.solve_ensemble(*given), on_gpu(*given, sensitivities="params")
    assert type(runs.y) is np.ndarray
    assert runs.success.all()
    for name in ("y", "y_end", "t_end", "dy_dparams", "dy_dy0"):
        agree(getattr(runs, name), getattr(expected, name))
    assert runs.nsteps.max() < 60
    d_y0, d_params = expected.vjp(2 * expected.y)
    agree(runs.vjp(2 * runs.y, wrt="params"), d_params)
    agree(runs.vjp(2 * runs.y, wrt="y0")[None], d_y0[None])


def test_cupy_arrays_stay_on_the_gpu(cupy, request):
    starts = np.random.default_rng(0).normal(size=PARAMS.shape)
    y0, params, times = cupy.asarray(starts), cupy.asarray(PARAMS), cupy.asarray([1.0])
    if on_host := request.node.callspec.params["cupy"] == "on_host":
        from host_cuda import MOVED

        MOVED.update(up=0, down=0)
    runs = on_gpu(lorenz, (0, 1), y0, params, times, sensitivities="params")
    params[:] = 0  # The result has its own copy.
    gradients = runs.vjp(2 * runs.y)
    fields = [runs.y, runs.t, runs.t_end, runs.success, runs.status, runs.nsteps, runs.dy_dy0]
    assert all(isinstance(x, cupy.ndarray) for x in (*gradients, *fields))
    again = gradients[0], runs.vjp(2 * runs.y, wrt="params")  # From the Jacobian at hand.
    assert not on_host or max(MOVED.values()) < 8 * len(PARAMS)
    expected = rd.solve_ensemble(lorenz, (0, 1), starts, PARAMS, [1])
    for found in (gradients, again):
        for ours, theirs in zip(found, expected.vjp(2 * expected.y), strict=True):
            agree(ours, theirs)
    assert "150 members" in repr(runs)


def test_a_table_of_members_may_be_in_fortrans_order(cupy):
    columns = np.array([[0.1, 0.2, 0.3], [0.5, 1.0, 2.0]])
    (k, unused), ones = columns, np.ones((1, 1, 3)).T
    runs = on_gpu(growth, (0, 1), [1], columns.T, [1])
    agree(runs.y[:, 0, 0], 1 / (1 - k))
    agree(runs.vjp(ones, wrt="params"), np.column_stack([1 / (1 - k) ** 2, 0 * unused]))


def oscillator(t, y, p):
    return [y[1], p[0] * (1 - y[0] ** 2) * y[1] - y[0] + np.cos(t)]


def test_each_member_goes_stiff_and_back_and_launches_change_nothing(cupy, monkeypatch):
    given = oscillator, (0, 200), [2, 0], [[0.1], [100], [1e4]], [7, 200]
    options = {"sensitivities": "params", "rtol": 1e-9, "atol": 1e-11}
    expected, runs = rd.solve_ensemble(*given, **options), on_gpu(*given, **options)
    agree(runs.y, expected.y, 1e-6)
    agree(runs.dy_dparams, expected.dy_dparams, 1e-5)
    assert (runs.nsteps < 1.3 * expected.nsteps).all()
    stiff = on_gpu(*given, method="Rodas5P", **options)
    agree(stiff.dy_dparams, expected.dy_dparams, 1e-5)
    assert stiff.nsteps[0] > 2 * runs.nsteps[0]

    monkeypatch.setattr(members, "THREAD_BUDGET", 50_000)
    monkeypatch.setattr(members, "BATCH", 2)
    paused = on_gpu(*given, **options)
    assert np.array_equal(paused.dy_dparams, runs.dy_dparams)
    assert np.array_equal(paused.nsteps, runs.nsteps)


def test_a_member_fails_alone(cupy):
    k, t = np.array([[0.1], [2], [np.nan], [-1]]), np.array([0.25, 1])
    with pytest.warns(RuntimeWarning, match=r"2 of 4 members \(1, 2\).*Member 1.*t = 0\.[45]"):
        runs = on_gpu(growth, (0, 1), [1], cupy.asarray(k), t, sensitivities="params")
    y = np.where(k * t < 1, 1 / (1 - k * t), np.nan)
    agree(runs.y[:, 0], y)
    agree(runs.t_end, [1, 0.5, 0, 1])
    assert fetch(runs.status).tolist() == [0, -1, -1, 0]
    assert "NaN" in runs.message(2)
    with pytest.warns(rd.GradientWarning, match=r"2 of 4 members \(1, 2\)"):
        agree(runs.vjp(1.0, wrt="params")[:, 0], (t * y**2).sum(axis=1))
    reached = np.isfinite(y)[:, None]
    agree(runs.vjp(reached, wrt="params")[:, 0], np.nansum(t * y**2, axis=1))
    with pytest.warns(RuntimeWarning, match="max_steps=2"):
        on_gpu(growth, (0, 1), [1], k[3:], t, sensitivities="params", max_steps=2)
    assert on_gpu(growth, (0, 1), [1], k[:0], t, sensitivities="params").y.shape == (0, 1, 2)


def test_transforms_and_a_backward_span(cupy):
    k = np.array([[0.5], [1.0], [3.0]])

    def ends(k):
        return on_gpu(growth, (0, -1), [1], k, [-0.5]).y_end[:, 0]

    agree(rd.grad(lambda k: ends(k).sum())(k), -1 / (1 + k) ** 2)
    agree(rd.jacobian(lambda scale: ends(scale * k))(1.0), -(k / (1 + k) ** 2)[:, 0])
    with pytest.raises(rd.DeviceError, match="no derivatives by t_span or t_eval"):
        rd.grad(lambda t: on_gpu(growth, (0, -1), [1], k, [t]).y.sum())(-0.5)
    with pytest.raises(rd.DeviceError, match="transforms take NumPy arrays"):
        rd.grad(lambda y0: on_gpu(growth, (0, -1), [y0], cupy.asarray(k), [-1]).y.sum())(1.0)


def test_events_and_switches_agree_with_the_cpu(cupy, monkeypatch):
    def ball(t, y, p):
        wind = 1.0 if t % 1 < p[1] / 2 else 0.0
        return [y[1], wind - p[0] - 0.1 * abs(y[1]) * y[1] - 2 * (y[0] > 1.5)]

    events = [
        rd.Event(lambda t, y, p: y[0], lambda t, y, p: [0, -p[1] * y[1]], direction=-1, terminal=4),
        rd.Event.at([0, 0.7], lambda t, y, p: [y[0], y[1] + p[1]]),
    ]
    params = np.column_stack([np.linspace(4, 20, 9), np.linspace(0.9, 0.5, 9)])
    given = ball, (0, 4), [2, 0], params, [0.7, 1.1, 3.9]
    options = {"events": events, "sensitivities": "params", "rtol": 1e-10, "atol": 1e-12}
    expected = rd.solve_ensemble(*given, **options)
    assert set(expected.status) == {0, 1}
    monkeypatch.setattr(members, "THREAD_BUDGET", 50_000)
    for method in ("auto", "Rodas5P"):
        runs = on_gpu(*given, method=method, **options)
        for name in ("y", "status", "t_end", "y_end", "dy_dparams"):
            agree(getattr(runs, name), getattr(expected, name))


def test_the_time_of_an_event_has_a_gradient_and_grazing_is_doubted(cupy):
    def times(p):
        reaches = rd.Event(lambda t, y, p: y[0] - p[0], terminal=True)
        return on_gpu(lambda t, y, p: 2 - 2 * t, (0, 3), [0], p, [], events=reaches).t_end.sum()

    heights = np.array([[0.19], [0.75]])
    agree(rd.grad(times)(heights), 0.5 / np.sqrt(1 - heights))
    with pytest.warns(rd.GradientWarning, match=r"1 of 2 members \(1\) an event is grazing"):
        rd.grad(times)(np.array([[0.5], [1 - 1e-10]]))


def test_noise_at_a_switch_is_not_sliding(cupy):
    def chain(t, y, p):
        y = np.where(y > 0, y, 0)
        return np.append(0, y[:-1]) - y

    assert np.abs(on_gpu(chain, (0, 200), [1, 0, 0, 0, 0], [], [200]).y).max() < 1e-8


def rotation(t, y, p):
    return [p[0] * (y[1] - t) + 1, 1 - p[0] * (y[0] - t)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"fun": rotation, "y0": [0, 0], "params": [[1], [1e12]], "method": "Rodas5P"},
            "Member 1 has a stiff matrix that needs pivoting",
        ),
        ({"fun": lambda t, y, p: rd.opaque(np.cos)(y)}, "rd.opaque"),
        ({"fun": lambda t, y, p: scipy.special.jv(2, y)}, "the function jv"),
        ({"y0": np.ones(65)}, "65 states.*at most 64"),
        ({"fun": lambda t, y, p: np.sum(y > np.arange(101))}, "events and switches"),
    ],
)
def test_what_a_thread_cannot_do_is_refused_by_name(cupy, change, message):
    good = {"fun": growth, "t_span": (0, 3), "y0": [1], "params": [[2], [0.5]], "t_eval": [3]}
    with pytest.raises(rd.DeviceError, match=f'{message}.*device="cpu"'):
        on_gpu(**good | change)


def test_bad_arrays_are_named(cupy):
    k = cupy.asarray([[-1], [-2]])
    with pytest.raises(rd.DataError, match=r'CuPy array\. Pass device="cuda"'):
        rd.solve_ensemble(growth, (0, 1), [1], k, [1])
    with pytest.raises(rd.DataError, match="params must be real numbers"):
        on_gpu(growth, (0, 1), [1], k * 1j, [1])
    runs = on_gpu(growth, (0, 1), cupy.asarray([1]), k, [0.5], sensitivities="params")
    agree(runs.y[:, 0, 0], [2 / 3, 1 / 2])
    with pytest.raises(rd.DataError, match=r"cotangent.*has shape \(2, 1\)"):
        runs.vjp(k)


def test_what_cannot_fit_on_the_gpu_is_refused_before_it_starts(cupy):
    def never(t, y, p):
        raise AssertionError

    params = cupy.broadcast_to(cupy.ones(3), (10**8, 3))
    with pytest.raises(rd.DeviceError, match=r"would need 2\.4 TB on the GPU, and .* is free"):
        on_gpu(never, (0, 1), [1, 0, 0], params, np.linspace(0, 1, 1000))


def test_python_runs_between_the_launches_of_a_long_solve(cupy, monkeypatch):
    """That is where Ctrl-C is noticed."""
    launches, kernel = [], members.kernel

    def interrupted(*given):
        launches.append(given)
        if len(launches) == 2:
            raise KeyboardInterrupt
        return kernel(*given)

    monkeypatch.setattr(members, "kernel", interrupted)
    with pytest.raises(KeyboardInterrupt):
        on_gpu(
            growth, (0, 1), [1], [[-1]], [0.5], sensitivities="params", max_step=1e-12,
            max_steps=10**12,
        )  # fmt: skip


def test_a_state_passes_where_a_guard_only_touches_zero(cupy):
    def rate(t, y, p):
        return p[0] * (1 + p[1] * (np.trunc(y) + np.floor(np.maximum(-np.sign(p[0]) * y, 0))))

    params = np.array([[speed, k] for speed in (1, -1) for k in (2.0, -2.0)])
    starts = -params[:, :1] / 2
    agree(on_gpu(rate, (0, 1), starts, params, [1]).y[..., 0], -starts)


@pytest.mark.parametrize("method", ["auto", "Rodas5P"])
def test_a_jump_counts_where_one_side_has_no_value_past_it(cupy, method):
    def rate(t, y, p):
        return p[0] * np.where(y < 1.2, (1.2 - y) ** 1.5 + 0.5, 1 + y)

    starts = np.append(np.linspace(1.3, 1.7, 5), np.linspace(1.1, 1.18, 5))[:, None]
    params = np.sign(1.2 - starts)
    with np.errstate(all="ignore"):
        options = {"method": method, "sensitivities": "params", "rtol": 1e-9}
        runs = on_gpu(rate, (0, 0.4), starts, params, [0.4], **options)
        expected = 0.4 * rate(0, runs.y.ravel(), [1])  # p scales the time.
    np.testing.assert_allclose(runs.dy_dparams.ravel(), expected, rtol=1e-4)


def test_samples_in_long_steps_keep_near_the_tolerance(cupy):
    for ka, end, rtol in CASES:
        t = np.linspace(0, end, 500)
        runs = on_gpu(absorbed, (0, end), [1, 0], [[ka]], t, rtol=rtol, atol=rtol / 100)
        assert misses(runs.y, amounts(t, ka), rtol) < 50


def test_only_some_members_slide(cupy):
    """Dry friction stops a block at t = 1/(μ − 1) if μ > 1, and then holds it against the slope."""
    mu = np.array([0.5, 0.9, 1.8, 3.0])

    def block(t, y, p):
        return [y[1], 1 - p[0] * np.sign(y[1])]

    runs = on_gpu(block, (0, 2), [0, 1], mu[:, None], [2], sensitivities="params")
    stops = mu > 1
    agree(runs.y[:, 0], np.where(stops, 0.5 / (mu - 1), 4 - 2 * mu)[:, None])
    agree(runs.dy_dparams[:, 0, 0], np.where(stops, -0.5 / (mu - 1) ** 2, -2)[:, None])


@pytest.mark.parametrize("method", [RODAS3, AB2], ids=repr)
def test_a_method_from_outside_runs_there_too(cupy, method, monkeypatch):
    monkeypatch.setattr(members, "THREAD_BUDGET", 50_000)
    given = pendulum, (0, 3), [1, 0], [[2, 0.9], [3, 0.5]], [1, 3]
    options = {"events": rd.Event(wall, rebound, -1), "sensitivities": "params", "method": method}
    expected, runs = [solve(*given, rtol=1e-6, **options) for solve in (rd.solve_ensemble, on_gpu)]
    agree(runs.y, expected.y, 1e-6)
    agree(runs.dy_dparams, expected.dy_dparams, 1e-6)
