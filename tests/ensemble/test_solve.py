"""The values of ensembles, their failures and their arguments."""

import math
import sys

import numpy as np
import pytest
from ensemble_problems import blow_up, decay, lorenz, lorenz_params
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from support import close

import retrodict as rd


@given(
    count=st.integers(1, 40),
    times=st.lists(st.sampled_from([0.0, 0.1, 0.7, 1.3, 2.0]), max_size=6),
    direction=st.sampled_from([1, -1]),
    own=st.sampled_from(["y0", "params", "both"]),
)
def test_any_batch_and_times_give_the_closed_form(count, times, direction, own):
    rng, t = np.random.default_rng(count), direction * np.array(times)
    y0 = rng.uniform(1, 2, 2 if own == "params" else (count, 2))
    k = rng.uniform(0, 3, 1 if own == "y0" else (count, 1))
    runs = rd.solve_ensemble(decay, (0, 2 * direction), y0, k, t)
    assert runs.y.shape == (count, 2, len(t))
    assert runs.success.tolist() == [True] * count
    close(runs.y, y0[..., None] * np.exp(-k[..., None] * t))
    close(runs.y_end, y0 * np.exp(-2 * direction * k))
    assert (runs.t_end == 2 * direction).all()


@pytest.mark.parametrize("method", ["auto", "Tsit5", "RK23", "RK45", "Rodas5P"])
def test_each_lane_takes_the_steps_of_a_single_solve(method, work):
    params, times = lorenz_params(40), [1, 0.25, 0.5]
    runs = rd.solve_ensemble(lorenz, (0, 1), [1, 0, 0], params, times, method=method)
    for i in (0, 17, 39):
        one = rd.solve_ivp(lorenz, (0, 1), [1, 0, 0], method, times, args=(params[i],))
        close(runs.y[i], one.y, 1e-9)
        assert runs.nsteps[i] == one.nsteps
    exact = solve_ivp(
        lorenz, (0, 1), [1, 0, 0], "DOP853", args=(params[-1],), rtol=1e-12, atol=1e-12
    )
    close(runs.y[-1, :, 0], exact.y[:, -1])
    assert runs.nsteps[-1] > 1.5 * runs.nsteps[0]
    assert work.single_steps <= runs.nsteps.sum() / 64  # Those that review the floors.


def test_a_lane_is_refilled_as_soon_as_its_member_ends(work):
    rates = np.resize([0.1, 0.1, 0.1, 30.0], (64 * 400, 1))
    runs = rd.solve_ensemble(decay, (0, 1), [1], rates, [1])
    assert runs.nsteps.max() > 2 * runs.nsteps.mean()
    assert work.lane_steps < 1.15 * runs.nsteps.sum()


@pytest.mark.parametrize(("method", "order"), [("RK23", 3), ("Tsit5", 5), ("Rodas5P", 5)])
def test_observed_order(method, order):
    def error(h):
        options = {"method": method, "max_step": h, "rtol": 0.9, "atol": 1e3}
        runs = rd.solve_ensemble(
            lambda t, y, p: p * np.cos(t) * y, (0, 8), [1], [1], [8], **options
        )
        return abs(runs.y.item() - np.exp(np.sin(8)))

    assert np.log2(error(1 / 16) / error(1 / 32)) > order - 0.4


def test_a_member_does_not_depend_on_its_neighbours_or_the_threads(monkeypatch):
    params, order = lorenz_params(300), np.random.default_rng(0).permutation(300)
    results = []
    for threads, rows in (("1", np.arange(300)), ("3", np.arange(300)), ("2", order)):
        monkeypatch.setenv("RETRODICT_THREADS", threads)
        runs = rd.solve_ensemble(lorenz, (0, 1), [1, 0, 0], params[rows], [0.5, 1])
        d_y0, d_params = runs.vjp(runs.y)
        results.append((runs.y[rows.argsort()], d_params[rows.argsort()], d_y0))
    for y, d_params, _ in results[1:]:
        assert np.array_equal(y, results[0][0])
        assert np.array_equal(d_params, results[0][1])
    assert np.array_equal(results[0][2], results[1][2])


def test_members_branch_on_their_own_parameters():
    calls = []

    def rates(t, y, p):
        calls.append(1)
        p[1] *= 2
        if p[0] > 1:
            return [-math.exp(p[1]) * y[0]]
        return [-[1.0, 2.0, 3.0][int(p[1])] * y[0]]

    runs = rd.solve_ensemble(rates, (0, 1), [1], [[0, 0], [2, 0.25], [0, 1], [0, 0.5]], [1])
    close(runs.y.ravel(), np.exp(-np.array([1, math.exp(0.5), 3, 2])))


def test_sines_are_right_at_any_size(work):
    def solve(x):
        rates = lambda t, y, p: [np.sin(p[0] + 0 * t), np.cos(p[0] + 0 * t)]  # noqa: E731
        runs = rd.solve_ensemble(rates, (0, 1), [0, 0], x[:, None], [1], method="RK23")
        close(runs.y[..., 0], np.column_stack([np.sin(x), np.cos(x)]), 4e-15)

    solve(
        np.concatenate(
            [np.linspace(-10, 10, 301), np.pi / 2 * np.arange(9), np.geomspace(1e-9, 9e5, 99)]
        )
    )
    assert work.single_steps == 0
    solve(np.array([1e6, -3e9, 1e300]))


def test_a_failure_spoils_no_other_member():
    k = np.array([[0.1], [2.0], [0.3], [np.nan], [0.4]])
    y0 = np.array([[1], [1], [1], [1], [np.inf]])
    with pytest.warns(RuntimeWarning, match=r"3 of 5 members \(1, 3, 4\).*t = 0\.5.*blows up"):
        runs = rd.solve_ensemble(blow_up, (0, 1), y0, k, [0.25, 1])
    assert runs.success.tolist() == [True, False, True, False, False]
    assert runs.status.tolist() == [0, -1, 0, -1, -1]
    healthy = rd.solve_ensemble(blow_up, (0, 1), [1], k[[0, 2]], [0.25, 1])
    assert np.array_equal(runs.y[[0, 2]], healthy.y)
    close(runs.y[1, 0], [2, np.nan])
    close(runs.t_end, [1, 0.5, 1, 0, 0])
    assert np.isnan(runs.y_end[~runs.success]).all()
    assert "NaN" in runs.message(3)
    assert "successfully" in runs.message(0)
    with pytest.raises(rd.DataError, match="there is no member"):
        runs.message([0, 3])
    assert "3 failed" in repr(runs)


def test_the_first_member_may_be_the_bad_one():
    def rates(t, y, p):
        if p[0] < 0:
            raise ValueError("negative rate")
        return -p[0] * y

    with pytest.warns(RuntimeWarning, match="negative rate"):
        runs = rd.solve_ensemble(rates, (0, 1), [1], [[-1], [1]], [1])
    close(runs.y.ravel(), [np.nan, np.exp(-1)])


def test_max_steps_bounds_each_member():
    with pytest.warns(RuntimeWarning, match="max_steps=50"):
        runs = rd.solve_ensemble(
            decay, (0, 1), [1], [[1], [1e6]], [1], method="Tsit5", max_steps=50
        )
    assert (runs.success.tolist(), runs.nsteps[1]) == ([True, False], 50)


def test_a_model_too_large_for_lanes(work):
    def ring(t, y, p):
        return p[0] * (np.roll(y, 1) - 2 * y + np.roll(y, -1))

    wave, p = np.cos(2 * np.pi * 300 * np.arange(3000) / 3000), np.array([[0.5], [1], [2]])
    runs = rd.solve_ensemble(ring, (0, 1), wave, p, [1])
    rate = 2 * np.cos(2 * np.pi / 10) - 2
    close(runs.y[..., 0], np.exp(rate * p) * wave)
    close(runs.vjp(runs.y, wrt="params"), rate * np.exp(2 * rate * p) * (wave @ wave))
    assert work.lane_steps == 0


def test_code_that_cannot_be_traced_still_runs():
    def rates(t, y, p):
        return -float.fromhex(float(p[0]).hex()) * y

    with pytest.warns(RuntimeWarning, match="uncompiled"):
        runs = rd.solve_ensemble(rates, (0, 1), [1], [[1], [2]], [1])
    close(runs.y.ravel(), np.exp([-1, -2]))


def test_an_error_in_opaque_code_is_raised():
    def rate(k):
        if k > 1:
            raise KeyError("no such rate")
        return k

    with pytest.raises(KeyError, match="no such rate"):
        rd.solve_ensemble(lambda t, y, p: -rd.opaque(rate)(p[0]) * y, (0, 1), [1], [[1], [2]], [1])


def test_shapes_at_the_edges():
    assert rd.solve_ensemble(decay, (0, 1), 1, 2, 1).y.shape == (1, 1, 1)
    assert rd.solve_ensemble(decay, (1, 1), [[3], [4]], [2], [1]).y.ravel().tolist() == [3, 4]
    none = rd.solve_ensemble(decay, (0, 1), [1, 2], np.empty((0, 1)), [1])
    assert (none.y.shape, none.success.shape) == ((0, 2, 1), (0,))
    assert [x.shape for x in none.vjp(none.y)] == [(2,), (0, 1)]
    free = rd.solve_ensemble(lambda t, y, p: -y, (0, 1), [[1], [2]], [], [1])
    assert [x.shape for x in free.vjp(free.y)] == [(2, 1), (0,)]
    row = rd.solve_ensemble(decay, (0, 1), [[1, 2]], [[1], [2], [3]], [1])
    assert [x.shape for x in row.vjp(row.y)] == [(1, 2), (3, 1)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y0": np.ones((3, 1))}, "differ in the number of members"),
        ({"y0": np.ones((2, 1, 1))}, r"\(batch, n\), and has shape \(2, 1, 1\)"),
        ({"y0": []}, "y0 is empty"),
        ({"y0": [np.nan]}, "must be finite"),
        ({"y0": [1j]}, "real numbers"),
        ({"params": [[1], [2, 3]]}, "params must be real numbers"),
        ({"params": None}, r"For none, pass \[\]"),
        ({"params": {"k": 1}}, "params must be real numbers"),
        ({"t_eval": None}, "t_eval is needed"),
        ({"t_eval": [2]}, "outside t_span"),
        ({"t_span": (0, np.inf)}, "must be finite"),
        ({"fun": lambda t, y, p: [1, 2]}, "returns 2 numbers"),
        ({"method": "RK4"}, "adaptive"),
        ({"method": "fast"}, "unknown"),
        ({"rtol": -1}, "rtol"),
        ({"device": "tpu"}, '"cpu", "cuda" or'),
        ({"client": 4}, "Client"),
        ({"sensitivities": True}, '"both" or None'),
    ],
)
def test_bad_arguments_are_named(change, message):
    good = {"fun": decay, "t_span": (0, 1), "y0": [1], "params": [[1], [2]], "t_eval": [1]}
    with pytest.raises(rd.DataError, match=message):
        rd.solve_ensemble(**good | change)


def test_a_flat_sweep_is_pointed_out():
    with pytest.warns(UserWarning, match=r"params\[:, None\]"):
        rd.solve_ensemble(decay, (0, 1), [1], np.linspace(1, 2, 50), [1])


def test_cuda_never_falls_back_to_the_cpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(rd.DeviceError, match='device="cpu"'):
        rd.solve_ensemble(decay, (0, 1), [1], [1], [1], device="cuda")


def test_what_cannot_fit_in_memory_is_refused_before_it_starts(monkeypatch):
    def never(t, y, p):
        raise AssertionError

    params = np.broadcast_to([10.0, 28.0, 2.5], (10**9, 3))
    with pytest.raises(rd.DataError, match=r"1,000,000,000 members.*would need 24\.1 TB"):
        rd.solve_ensemble(never, (0, 1), [1, 0, 0], params, np.linspace(0, 1, 1000))
    monkeypatch.setenv("RETRODICT_MEMORY", "0.1")
    with pytest.raises(rd.DataError, match="would need 176"):
        rd.solve_ensemble(never, (0, 1), [1, 0, 0], params[: 10**6], [1], sensitivities="params")
