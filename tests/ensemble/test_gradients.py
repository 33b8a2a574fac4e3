"""Derivatives of ensembles, against closed forms and single solves."""

import numpy as np
import pytest
from ensemble_problems import blow_up, decay, lorenz, lorenz_params, singly
from support import both_modes, close, runs_of

import retrodict as rd

TIMES = np.array([1.0, 0.0, 0.4, 0.4])


@pytest.mark.parametrize("sensitivities", [None, "params", "both"])
def test_vjp_and_jacobians_are_those_of_single_solves(sensitivities, work):
    rng, params = np.random.default_rng(0), lorenz_params(21)
    y0, cotangent = rng.uniform(1, 2, (21, 3)), rng.normal(size=(21, 3, 4))
    runs = rd.solve_ensemble(lorenz, (0, 1), y0, params, TIMES, sensitivities=sensitivities)
    solved = work.lane_steps
    d_y0, d_params = runs.vjp(cotangent)
    assert (work.lane_steps == solved) == (sensitivities == "both")
    assert work.single_steps == 0
    close(runs.vjp(cotangent, wrt="params"), d_params, atol=1e-6)
    for i in (0, 20):
        y, by_y0, by_params = singly(lorenz, (0, 1), y0[i], params[i], TIMES, rtol=1e-11)
        close(runs.y[i], y)
        close(runs.dy_dy0[i], by_y0, atol=1e-7)
        close(runs.dy_dparams[i], by_params, atol=1e-7)
        close(d_y0[i], np.tensordot(cotangent[i], by_y0), atol=1e-7)
        close(d_params[i], np.tensordot(cotangent[i], by_params), atol=1e-7)


@pytest.mark.parametrize("sensitivities", [None, "params"])
def test_changing_a_jacobian_changes_no_gradient(sensitivities):
    runs = rd.solve_ensemble(
        lambda t, y, p: -p * y, (0, 1), [1], [[1], [2]], [1], sensitivities=sensitivities
    )
    runs.dy_dparams[:] = 0
    close(runs.vjp(1, wrt="params"), -runs.y[:, 0])


@pytest.mark.parametrize("sensitivities", [None, "both"])
def test_a_shared_argument_gets_the_sum(sensitivities):
    x = np.linspace(0.5, 2, 50)[:, None]
    runs = rd.solve_ensemble(decay, (0, 1), [2], x, [1], sensitivities=sensitivities)
    d_y0, d_k = runs.vjp(1)
    close(d_y0, [np.exp(-x).sum()])
    close(d_k, -2 * np.exp(-x))
    d_y0, d_k = rd.solve_ensemble(decay, (0, 1), x, [2], [1], sensitivities=sensitivities).vjp(1)
    close(d_y0, np.full_like(x, np.exp(-2)))
    close(d_k, [-np.exp(-2) * x.sum()])


def test_vjp_is_of_the_numbers_that_were_solved():
    k = np.array([[1.0], [2.0]])
    runs = rd.solve_ensemble(decay, (0, 1), [1], k, [1])
    k[:] = 0
    close(runs.vjp(1, wrt="params").ravel(), -np.exp([-1, -2]))


def test_the_tolerance_governs_the_derivative_at_an_equilibrium():
    runs = rd.solve_ensemble(decay, (0, 5), [[0], [0]], [[2], [1]], [5])
    close(runs.vjp(1, wrt="y0").ravel(), np.exp([-10, -5]), 1e-5)


@both_modes
def test_a_value_may_reach_the_ensemble_by_any_road(mode):
    def exact(x):
        return np.sum((x["y0"] * np.exp(-x["c"] * x["k"] * (x["t"] - x["t0"]))) ** 2)

    def loss(x):
        def rates(t, y, p):
            return -x["c"] * p[0] * y

        runs = rd.solve_ensemble(rates, (x["t0"], 2), x["y0"], x["k"], x["t"])
        return np.sum(runs.y**2)

    x = {"y0": [2.0], "k": np.array([[0.5], [1], [2]]), "c": 0.7, "t0": 0.1, "t": [1.5, 0.5]}
    found, expected = rd.grad(loss, mode=mode)(x), rd.grad(exact)(x)
    for name in x:
        close(found[name], expected[name])


@both_modes
def test_members_made_from_a_few_numbers(mode, work):
    noise = np.random.default_rng(0).normal(size=(30, 1))

    def mean(x, solved=True):
        k = np.exp(x[0] + x[1] * noise)
        y = (
            rd.solve_ensemble(decay, (0, 1), [1], k, [0.5, 1]).y[:, 0]
            if solved
            else np.exp(-k * [0.5, 1])
        )
        return y.mean(axis=0)

    x = np.array([0.2, 0.3])
    close(rd.jacobian(mean, mode=mode)(x), rd.jacobian(mean)(x, False))
    assert work.single_steps == 0


def test_a_taylor_test_and_a_replay():
    def loss(params):
        return np.sum(rd.solve_ensemble(lorenz, (0, 1), [1, 0, 0], params, [1]).y ** 2)

    params = lorenz_params(9)
    assert rd.check_grad(loss, params).ok
    replay = rd.jit(rd.grad(loss))
    replay(params)
    with runs_of(loss) as runs:
        found = replay(1.1 * params)
    assert runs == []
    assert np.array_equal(found, rd.grad(loss)(1.1 * params))


@pytest.mark.parametrize("n", [10, 40])
def test_many_parameters_take_several_passes_or_an_adjoint(n, work):
    rng = np.random.default_rng(n)
    y0, k = rng.uniform(1, 2, n), rng.uniform(0.5, 2, (5, n))
    k[3, 0] = np.nan
    with pytest.warns(RuntimeWarning, match="1 of 5"):
        runs = rd.solve_ensemble(lambda t, y, p: -p * y, (0, 1), y0, k, [1, 0.5])
    work.workers.clear()
    d_y0, d_k = runs.vjp(np.where(runs.success[:, None, None], [1, 2], np.zeros((n, 2))))
    assert (work.lane_steps > 0) == (n == 10)
    close(d_y0, np.nansum((np.exp(-k) + 2 * np.exp(-k / 2))[runs.success], axis=0))
    close(d_k, runs.success[:, None] * np.nan_to_num(-y0 * (np.exp(-k) + np.exp(-k / 2))))
    with pytest.warns(rd.GradientWarning, match=r"1 of 5 members \(3\)"):
        assert np.isnan(runs.vjp(1)[1]).any(axis=1).tolist() == [False] * 3 + [True, False]


@pytest.mark.parametrize("sensitivities", [None, "both"])
def test_a_failed_member_has_no_gradient_and_the_others_keep_theirs(sensitivities):
    k = np.array([[0.1], [2.0], [0.3]])
    with pytest.warns(RuntimeWarning, match="1 of 3"):
        runs = rd.solve_ensemble(blow_up, (0, 1), [1], k, [0.25, 1], sensitivities=sensitivities)
    with pytest.warns(rd.GradientWarning, match=r"1 of 3 members \(1\)"):
        d_y0, d_k = runs.vjp(np.ones_like(runs.y))
    slopes = runs.t / (1 - k * runs.t) ** 2
    close(d_k.ravel(), slopes.sum(axis=1) * [1, np.nan, 1])
    assert np.isnan(d_y0).all()
    d_y0, d_k = runs.vjp(np.ones_like(runs.y) * runs.success[:, None, None])
    close(d_k.ravel(), slopes.sum(axis=1) * [1, 0, 1])
    assert np.isfinite(d_y0).all()
    # What it reached before it failed has its derivative.
    close(runs.vjp(np.ones_like(runs.y) * [1, 0], wrt="params").ravel(), slopes[:, 0])


@both_modes
def test_failed_members_can_be_left_out_of_a_loss(mode):
    def loss(k):
        runs = rd.solve_ensemble(blow_up, (0, 1), [1], k, [1])
        return np.sum(runs.y[runs.success])

    replay = rd.jit(rd.grad(loss, mode=mode))
    for k in np.array([[0.1, 2, 0.3], [3, 0.2, 0.3]])[..., None]:
        with pytest.warns(RuntimeWarning, match="1 of 3"):
            close(replay(k), np.where(k < 1, 1 / (1 - k) ** 2, 0))


def test_an_infinite_derivative_is_reported():
    runs = rd.solve_ensemble(lambda t, y, p: np.sqrt(p), (0, 1), [0], [[4], [0]], [1])
    with pytest.warns(rd.GradientWarning, match=r"members \(1\)"):
        close(runs.vjp(1, wrt="params").ravel(), [0.25, np.nan])


def test_what_is_not_available_is_refused():
    def solve(k):
        return rd.solve_ensemble(decay, (0, 1), [1], k, [1])

    with pytest.raises(rd.TraceError, match="first derivatives only"):
        rd.hessian(lambda k: solve(k).y.sum())(np.ones((2, 1)))
    with pytest.raises(rd.TraceError, match=r"runs\.vjp is used inside"):
        rd.grad(lambda k: solve(k).vjp(1)[1].sum())(np.ones((2, 1)))
    with pytest.raises(rd.DataError, match=r"shape of y, \(2, 1, 1\), and has shape \(2, 1\)"):
        solve([[1], [2]]).vjp(np.ones((2, 1)))
    with pytest.raises(rd.DataError, match="wrt='p' is unknown"):
        solve([1]).vjp(1, wrt="p")
