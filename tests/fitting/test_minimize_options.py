"""rd.minimize's `tol` and `options`, against SciPy's own runs."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import retrodict as rd

START = [-1.2, 1.0]


def rosenbrock(x):
    return 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2


SIMPLEX = {"initial_simplex": [START, [0, 0], [-1, 2]]}


@pytest.mark.parametrize(
    ("method", "given"),
    [
        ("L-BFGS-B", {"tol": 1e-4}),
        ("L-BFGS-B", {"options": {"ftol": 1e-4, "maxcor": 3}}),
        ("L-BFGS-B", {"tol": 1e-30, "options": {"gtol": 1e-2}}),
        ("L-BFGS-B", {"options": {"maxiter": 5.0}}),
        ("L-BFGS-B", {"options": {"maxfun": 10}}),
        ("BFGS", {"tol": 1e-2}),
        ("BFGS", {"options": {"gtol": 0.1, "norm": 1, "c2": 0.5, "hess_inv0": np.eye(2) / 100}}),
        ("BFGS", {"options": {"xrtol": 1e-3}}),
        ("Nelder-Mead", {"tol": 1e-2, "options": SIMPLEX}),
        ("Nelder-Mead", {"options": {"xatol": 1.0, "fatol": 1e-6, **SIMPLEX}}),
    ],
)
def test_a_search_stops_where_scipys_does(method, given):
    slopes = {} if method == "Nelder-Mead" else {"jac": optimize.rosen_der}
    known = optimize.minimize(rosenbrock, START, method=method, **slopes, **given)
    found = rd.minimize(rosenbrock, START, method=method, **given)
    assert found.success == known.success
    assert_allclose(found.x, known.x, rtol=1e-7)
    assert found.nit < rd.minimize(rosenbrock, START, method=method).nit


def test_a_simplex_keeps_to_its_evaluations():
    result = rd.minimize(rosenbrock, START, method="Nelder-Mead", options={"maxfev": 20})
    assert (result.success, result.status) == (False, 1)
    assert result.nfev <= 20


@pytest.mark.parametrize("method", ["GD", "Adam"])
def test_a_descent_stops_at_its_tolerance_or_says_that_it_did_not(method):
    call = {"method": method, "learning_rate": 0.1, "lower": [-9, 0.5], "tol": 1e-3}
    result = rd.minimize(lambda x: x @ x, [1.0, 1.0], **call)
    assert (result.success, result.nit < 1000) == (True, True)
    assert 1e-6 < abs(result.jac[0]) <= 1e-3
    result = rd.minimize(lambda x: x @ x, [1.0, 1.0], options={"maxiter": 3}, **call)
    assert (result.success, result.status, result.nit) == (False, 1, 3)


def test_what_is_shown_and_kept(capsys):
    options = {"disp": True, "return_all": True, "eps": 1e-8}
    result = rd.minimize(lambda p: (p["a"] - 1) ** 4, {"a": 0.0}, method="BFGS", options=options)
    assert capsys.readouterr().out.startswith("Converged.")
    assert_allclose([(p["a"] - 1) ** 4 for p in result.allvecs], result.history)


def test_an_unknown_option_warns_as_in_scipy():
    with pytest.warns(optimize.OptimizeWarning, match="no option 'xtol'.*'xatol'"):
        assert rd.minimize(rosenbrock, START, method="Nelder-Mead", options={"xtol": 1}).success


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"tol": -1}, "`tol` must be a number from 0 up"),
        ({"options": {"gtol": "1e-3"}}, "`gtol` must be a number"),
        ({"options": {"maxiter": 0}}, "`maxiter` must be a positive integer"),
        ({"options": {"maxiter": 5}, "steps": 5}, "either `steps` or"),
        ({"options": [1]}, "must be a dict"),
        ({"options": {"maxcor": 10**8}}, "Lower `maxcor`"),
        ({"method": "BFGS", "options": {"hess_inv0": -np.eye(2)}}, "positive definite"),
        ({"method": "BFGS", "options": {"c1": 0.95}}, "0 < c1 < c2 < 1"),
        ({"method": "Nelder-Mead", "options": {"initial_simplex": np.eye(2)}}, "shape (3, 2)"),
    ],
)
def test_bad_options_name_their_cause(given, message):
    with pytest.raises(rd.DataError, match=re.escape(message)):
        rd.minimize(rosenbrock, START, **given)
