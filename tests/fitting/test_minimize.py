"""rd.minimize: each method, structured starts, bounds, and points where the function fails."""

import re
import warnings

import numpy as np
import pytest
from scipy.optimize import Bounds, OptimizeResult

import retrodict as rd
from retrodict.demos import orbit

SEARCHES = ["L-BFGS-B", "BFGS", "Nelder-Mead"]
OPTIONS = {name: {} for name in SEARCHES} | {
    "GD": {"learning_rate": 0.2, "steps": 60},
    "Adam": {"learning_rate": 0.2, "steps": 300},
}


def rosenbrock(x, scale=1.0):
    return scale * (100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2)


def bowl(p):
    return (p["a"] - 1) ** 2 + np.sum((p["b"][0] - np.array([2, -3])) ** 2) + p["b"][1] ** 2


START = {"a": 0.0, "b": ([0.5, 0.5], 1.0)}


@pytest.mark.parametrize("scale", [1e-12, 1, 1e9])
@pytest.mark.parametrize("method", SEARCHES)
def test_searches_converge_whatever_the_units(method, scale):
    result = rd.minimize(rosenbrock, [-1.2, 1], (scale,), method)
    assert isinstance(result, OptimizeResult)
    assert result.success
    assert result.x == pytest.approx([1, 1], abs=1e-5)
    assert len(result.history) == result.nit + 1
    assert result.history[[0, -1]] == pytest.approx([24.2 * scale, result.fun], 1e-12, 0)
    assert np.all(np.diff(result.history) <= 0)


@pytest.mark.parametrize("method", OPTIONS)
def test_the_result_has_the_structure_of_the_start(method):
    result = rd.minimize(bowl, START, method=method.lower(), **OPTIONS[method])
    assert result.success
    assert result.x["a"] == pytest.approx(1, abs=1e-4)
    assert result.x["b"][0] == pytest.approx([2, -3], abs=1e-4)


@pytest.mark.parametrize("method", ["L-BFGS-B", "Nelder-Mead", "GD", "Adam"])
def test_bounds_have_that_structure_too(method):
    lower = {"b": ([None, -1], 0.5)}
    result = rd.minimize(bowl, START, method=method, lower=lower, **OPTIONS[method])
    assert result.x["b"][0] == pytest.approx([2, -1], abs=1e-4)
    assert result.x["b"][1] == pytest.approx(0.5)


@pytest.mark.parametrize("bounds", [[(None, 0.5), (0, None)], Bounds(-2, [0.5, 2])])
def test_scipys_bounds(bounds):
    result = rd.minimize(rosenbrock, [0, 0], bounds=bounds)
    assert result.success
    assert result.x == pytest.approx([0.5, 0.25])


@pytest.mark.parametrize("start", [-1.0, 30.0])
def test_a_simplex_does_not_stick_to_a_bound(start):
    result = rd.minimize(lambda x: (x + 0.9) ** 2, start, method="Nelder-Mead", lower=-1)
    assert result.x == pytest.approx(-0.9)


def test_gradient_descent_is_never_rescaled():
    result = rd.minimize(lambda x: 3 * x**2, 2.0, method="GD", learning_rate=0.1, steps=4, lower=-9)
    assert result.x == pytest.approx(2 * 0.4**4)
    assert result.jac == pytest.approx(6 * result.x)


def test_adam_steps_in_the_logit_only_between_two_bounds():
    options = {"lower": [0, 0, 0], "upper": [1e6, np.inf, 1], "learning_rate": 0.1, "steps": 2}
    result = rd.minimize(lambda x: -np.sum(x), [5e5, 5.0, 0.0], method="Adam", **options)
    assert result.x[:2] == pytest.approx([1e6 / (1 + np.exp(-0.2)), 5.2], rel=1e-5)
    assert 0 < result.x[2] < 0.01


def test_a_rate_that_diverges_is_no_success():
    result = rd.minimize(lambda x: x**2, 1.0, method="GD", learning_rate=1.5, steps=5)
    assert not result.success
    assert "learning_rate" in result.message


@pytest.mark.parametrize("method", SEARCHES)
def test_running_out_of_steps_is_no_success(method):
    result = rd.minimize(rosenbrock, [-1.2, 1], method=method, steps=3)
    assert (result.success, result.status, result.nit) == (False, 1, 3)


def blow_up(k):
    """The misfit to y = 1 / (1 − 0.6 t). The solve fails for k ≥ 2/3, leaving fewer samples."""
    sol = rd.solve_ivp(lambda t, y: k * y**2, (0, 1.5), [1], t_eval=[0.5, 1, 1.5])
    return np.sum((sol.y[0] - 1 / (1 - 0.6 * sol.t)) ** 2)


@pytest.mark.parametrize(
    ("method", "start", "options"),
    [
        ("L-BFGS-B", 0.4, {}),
        ("BFGS", 0.4, {}),
        ("Nelder-Mead", 0.65, {}),
        ("Adam", 0.598, {"learning_rate": 0.07, "steps": 300}),
    ],
)
def test_a_failed_solve_is_rejected(method, start, options):
    result = rd.minimize(blow_up, start, method=method, **options)
    assert result.success
    assert result.x == pytest.approx(0.6, abs=1e-4)


@pytest.mark.parametrize("method", OPTIONS)
def test_a_failing_start_raises(method):
    with pytest.raises(rd.SolveError, match=r"fails at x0.*t = 0\.666"):
        rd.minimize(blow_up, 1.5, method=method)
    with pytest.raises(rd.DataError, match="the value is nan"):
        rd.minimize(np.log, -1.0, method=method)


@pytest.mark.parametrize("method", OPTIONS)
def test_the_edge_of_the_domain_is_not_a_minimum(method):
    result = rd.minimize(lambda x: x + np.sqrt(x - 1) ** 3, 3.0, method=method, **OPTIONS[method])
    assert not result.success
    assert "where the function fails" in result.message
    assert 1 <= result.x < 1.1


@pytest.mark.parametrize("method", OPTIONS)
def test_a_callback_sees_each_step_and_can_stop(method):
    seen = []

    def stop(intermediate_result):
        if intermediate_result.nit == 2:
            raise StopIteration

    result = rd.minimize(rosenbrock, [-1.2, 1], method=method, steps=5, callback=seen.append)
    assert [rosenbrock(x) for x in seen] == pytest.approx(result.history[1:])
    result = rd.minimize(rosenbrock, [-1.2, 1], method=method, callback=stop)
    assert (result.success, result.status, result.nit) == (False, 99, 2)


def test_the_function_sees_what_a_callback_changes():
    target = [0.0]

    def move(x):
        target[0] += 1

    options = {"method": "GD", "learning_rate": 0.5, "steps": 4, "callback": move}
    assert rd.minimize(lambda x: (x - target[0]) ** 2, 10.0, **options).x == 2


@pytest.mark.parametrize("method", SEARCHES)
def test_a_jitted_function_may_fail_too(method):
    assert rd.minimize(rd.jit(blow_up), 0.65, method=method).x == pytest.approx(0.6, abs=1e-4)


@pytest.mark.parametrize("method", SEARCHES)
def test_the_orbit(method):
    result = rd.minimize(orbit.loss, [1, 5], method=method)
    assert result.success
    assert result.x == pytest.approx([0.00555105, 3.17595111], abs=1e-6)
    assert result.fun == pytest.approx(2.056431e-4, rel=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "Newton"}, "no method 'Newton'"),
        ({"method": "BFGS", "lower": -5}, "BFGS takes no bounds"),
        ({"learning_rate": 0.1}, "is for 'GD' and 'Adam'"),
        ({"method": "GD", "learning_rate": -1}, "positive number"),
        ({"steps": 2.5}, "positive integer"),
        ({"lower": 0.5}, "outside its bounds [0.5, inf]"),
        ({"lower": [0, 0, 0]}, "shape (2,)"),
        ({"bounds": [0, 1]}, "pair for each of the 2"),
        ({"bounds": [(0, 1)] * 2, "upper": 1}, "not both"),
        ({"method": "Nelder-Mead", "args": (np.ones(3),)}, "one real number"),
    ],
)
def test_bad_arguments_name_their_cause(options, message):
    with pytest.raises(rd.DataError, match=re.escape(message)):
        rd.minimize(rosenbrock, [0, 1], **options)


@pytest.mark.parametrize("method", ["L-BFGS-B", "BFGS"])
@pytest.mark.parametrize("units", [[1e-5, 1e4], [1e-9, 1e-9], [1e9, 1e9]])
def test_units_do_not_stop_a_search_early(method, units):
    units = np.array(units)
    result = rd.minimize(lambda x: rosenbrock(x / units), units * [-1.2, 1], method=method)
    assert result.success
    np.testing.assert_allclose(result.x / units, 1, rtol=1e-5)


@pytest.mark.parametrize("method", SEARCHES)
def test_an_unbounded_function_is_named(method):
    result = rd.minimize(lambda x: x, 1.0, method=method)
    assert not result.success
    assert "runs away" in result.message
    assert result.nit < 500


def test_a_minimiser_is_not_differentiated():
    with pytest.raises(rd.TraceError, match="cannot be differentiated"):
        rd.grad(lambda a: rd.minimize(lambda x: (x - a) ** 2, 0.0).x)(2.0)


def test_a_warning_of_the_users_is_no_failed_solve():
    def f(x):
        warnings.warn("The solve failed, so here is an estimate", RuntimeWarning, stacklevel=1)
        return (x - 1) ** 2

    with pytest.warns(RuntimeWarning, match="an estimate"):
        assert rd.minimize(f, 0.0).x == pytest.approx(1)


WEIGHTS = np.append(np.linspace(1, 9, 39), -1)
STATIONARY = {  # A function, a start that leads to a maximum or a saddle, options, and the minimum.
    "maximum": (np.cos, 0.0, {}, -1),
    "beside one": (np.cos, 1e-30, {}, -1),
    "high": (lambda x: 1e6 + (x * x - 1) ** 2, 0.0, {}, 1e6),
    "flat": (lambda x: 1 - x**4 + x**6, 0.0, {}, 23 / 27),
    "inflection": (lambda x: 100 + x**3 + x**4, 0.0, {}, 100 - 27 / 256),
    "saddle ahead": (lambda p: p[0] * p[1] + np.sum(p**4), [1.0, 1.0], {}, -1 / 8),
    "loose": (np.cos, 0.0, {"tol": 0.1}, -1),
    "on a bound": (lambda p: p[0] + np.cos(p[1]), [0.0, 0.0], {"lower": 0}, -1),
    "one of many": (lambda p: np.sum(WEIGHTS * p * p + p**4), 1.0 * (WEIGHTS > 0), {}, -1 / 4),
}


@pytest.mark.parametrize(
    ("case", "method"),
    [
        (case, method)
        for case in STATIONARY
        for method in OPTIONS
        if (case, method) not in (("on a bound", "BFGS"), ("one of many", "Nelder-Mead"))
    ],
)
def test_a_maximum_or_a_saddle_is_no_success(case, method):
    f, x0, options, least = STATIONARY[case]
    if method in SEARCHES:
        result = rd.minimize(f, x0, method=method, **options)
        assert (result.success, result.fun) == (True, pytest.approx(least, abs=1e-2))
    else:
        result = rd.minimize(f, x0, method=method, learning_rate=0.05, steps=200, **options)
        assert result.success == (result.fun == pytest.approx(least, abs=1e-2))
        assert result.success or "a maximum or a saddle" in result.message


@pytest.mark.parametrize("method", OPTIONS)
@pytest.mark.parametrize("f", [lambda p: p @ p, lambda p: (p[0] - p[1]) ** 4, lambda p: 0 * p[0]])
def test_a_start_at_a_minimum_is_a_success_however_flat(f, method):
    assert rd.minimize(f, [0.0, 0.0], method=method, **OPTIONS[method]).success


@pytest.mark.parametrize("method", ["BFGS", "Nelder-Mead"])
def test_a_matrix_that_cannot_fit_is_refused(method):
    with pytest.raises(rd.DataError, match=r"1,000,000 values would need.*L-BFGS-B"):
        rd.minimize(np.sum, np.ones(10**6), method=method)


def test_a_result_is_not_lost_to_the_test_of_its_curvature():
    def f(x):
        assert x < 1e-6
        return (1e9 * x - 2) ** 2

    assert rd.minimize(f, 1e-9, method="Nelder-Mead").x == pytest.approx(2e-9, rel=1e-6, abs=0)
