"""Noise models, against likelihoods written out and minimised by SciPy."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import retrodict as rd

T = np.linspace(0, 5, 40)
RNG = np.random.default_rng(1)
TRUTH = 10 * np.exp(-0.6 * T)
DATA = {"t": T, "y": TRUTH + (0.05 + 0.1 * TRUTH) * RNG.normal(size=len(T))}
Y = DATA["y"]


def decay(t, c=5.0, k=1.0):
    return c * np.exp(-k * t)


def assert_most_likely(result, log_density):
    """`log_density` takes the parameters, in the order of `names`."""
    x = np.array([result.params[name] for name in result.names])
    options = {"xatol": 1e-8, "fatol": 1e-12, "maxiter": 5000}
    known = optimize.minimize(
        lambda x: -log_density(*x).sum(), 1.02 * x, method="Nelder-Mead", options=options
    )
    assert result.success
    assert_allclose(x, known.x, rtol=1e-4)
    assert result.nll == pytest.approx(known.fun, abs=1e-7)


def test_a_fitted_sigma():
    result, plain = rd.fit(decay, DATA, sigma="fit"), rd.fit(decay, DATA)
    assert result.names == ["c", "k", "sigma_y"]
    assert_most_likely(result, lambda c, k, s: stats.norm.logpdf(Y, decay(T, c, k), s))
    assert result.stderr["sigma_y"] == pytest.approx(result.params["sigma_y"] / np.sqrt(80))
    assert result.nfev <= plain.nfev + 1
    assert [result.aic, result.bic] == pytest.approx([plain.aic, plain.bic])
    assert plain.aic == pytest.approx(2 * plain.nll + 6)
    assert plain.bic == pytest.approx(2 * plain.nll + 3 * np.log(40))
    assert_allclose(result.intervals()["k"], plain.intervals()["k"], 1e-5)
    assert_allclose(result.profile("k"), plain.profile("k"), 1e-5)


@pytest.mark.parametrize(
    "sigma",
    [
        lambda prediction, b=1.0: b * prediction,
        lambda prediction, a=0.1, b=0.2: a + b * prediction,
        lambda prediction, a=30.0, b=30.0: np.sqrt(a**2 + (b * prediction) ** 2),
        lambda prediction, b=0.001: b * (prediction + prediction.max() / 20),
    ],
)
def test_sigma_as_a_function_of_the_prediction(sigma):
    def log_density(c, k, *own):
        return stats.norm.logpdf(Y, decay(T, c, k), sigma(decay(T, c, k), *own))

    result = rd.fit(decay, DATA, sigma=sigma)
    assert_most_likely(result, log_density)
    assert result.warnings == []

    x = np.array([result.params[name] for name in result.names])
    mean, scale = lambda x: decay(T, *x[:2]), lambda x: sigma(decay(T, *x[:2]), *x[2:])
    A, B = (optimize.approx_fprime(x, f, 1e-8) / scale(x)[:, None] for f in (mean, scale))
    assert_allclose(result.covariance, np.linalg.inv(A.T @ A + 2 * B.T @ B), 1e-3, 1e-9)
    assert_allclose(result.residuals, (mean(x) - Y) / scale(x))


@pytest.mark.parametrize("sigma", [None, 0.2, "fit"])
def test_log_normal_noise(sigma):
    result = rd.fit(decay, DATA, noise="lognormal", sigma=sigma)

    def log_density(c, k, s=sigma):
        s = s or np.sqrt(np.mean(np.log(Y / decay(T, c, k)) ** 2))
        return stats.lognorm.logpdf(Y, s, scale=decay(T, c, k))

    assert_most_likely(result, log_density)
    known = stats.linregress(T, np.log(Y))
    assert result.params["k"] == pytest.approx(-known.slope, rel=1e-6)
    assert sigma or result.stderr["k"] == pytest.approx(known.stderr, rel=1e-5)


def test_each_column_has_its_own_kind():
    u, v = TRUTH + np.sin(40 * T), np.where(T > 1, TRUTH + 0.1 * np.cos(50 * T), np.nan)
    result = rd.fit(
        lambda t, c=5.0, k=1.0: dict.fromkeys("uvy", decay(t, c, k)),
        DATA | {"u": u, "v": v},
        sigma={"u": 0.7, "v": "fit", "y": lambda prediction, b=0.2: b * prediction},
    )

    def log_density(c, k, b, s):
        mean = decay(T, c, k)
        each = [stats.norm.logpdf(x, mean, s) for x, s in ((u, 0.7), (v, s), (Y, b * mean))]
        return np.nansum(each)

    assert result.names == ["c", "k", "b", "sigma_v"]
    assert_most_likely(result, log_density)


def test_the_noise_takes_starts_bounds_fixed_values_and_groups():
    known = rd.fit(decay, DATA, sigma=0.3)
    held = rd.fit(decay, DATA, sigma="fit", fixed={"sigma_y": 0.3})
    capped = rd.fit(decay, DATA, sigma="fit", start={"sigma_y": rd.Param(0.1, 0.01, 0.3, True)})
    assert capped.at_bound == ["sigma_y"]
    for result in (held, capped):
        assert [result.nll, result.stderr["k"]] == pytest.approx(
            [known.nll, known.stderr["k"]], 1e-5
        )
    assert_allclose(held.profile("k"), known.profile("k"), 1e-6)
    start = {"sigma_y": rd.Param(1.0, log=True, per_group=True)}
    halves = rd.fit(decay, DATA | {"late": T > 2}, group="late", sigma="fit", start=start)
    misfit = halves.predict() - Y
    rms = {late: np.sqrt(np.mean(misfit[late == (T > 2)] ** 2)) for late in (False, True)}
    assert halves.params["sigma_y"] == pytest.approx(rms, rel=1e-4)


def test_the_interval_of_a_fitted_sigma_is_that_of_chi_squared():
    sse = rd.fit(decay, DATA).sse
    known = np.sqrt(sse / stats.chi2(38).ppf([0.95, 0.05]))
    assert_allclose(rd.fit(decay, DATA, sigma="fit").intervals(0.9)["sigma_y"], known, 1e-6)


def test_a_sigma_that_would_shrink_onto_one_measurement_is_kept_positive():
    t = np.linspace(0.2, 6, 8)
    y = decay(t, 10, 0.6) + np.array([0.01, -0.02, 0.05, -0.06, 0.04, -0.07, 0.08, -0.05])
    data = {"t": t, "y": y}
    result = rd.fit(decay, data, sigma=lambda p, a=0.1, b=0.2: a + b * p)
    assert (result.success, result.at_bound) == (True, ["b"])
    assert "kept 'a' and 'b' from going negative" in result.warnings[0]
    assert result.nll == pytest.approx(rd.fit(decay, data).nll)


@pytest.mark.slow
def test_a_term_that_enters_sigma_as_a_square_may_vanish():
    def sigma(prediction, a=0.1, b=0.2):
        return np.sqrt(a**2 + (b * prediction) ** 2)

    t, model, hits, vanished = np.linspace(0, 5, 10), rd.jit(decay), [], 0
    true, random = decay(t, 10, 0.6), np.random.default_rng(1)
    for _ in range(100):
        y = true + sigma(true, 0.05, 0.1) * random.normal(size=10)
        result = rd.fit(model, {"t": t, "y": y}, sigma=sigma)
        assert result.success
        low, high = result.intervals()["c"]
        hits.append(low < 10 < high)
        vanished += bool(result.at_bound)
    assert (vanished > 20, sum(hits) >= 92) == (True, True)


def test_a_likelihood_with_no_maximum_is_no_success():
    def rise(t, c=5.0, k=1.0):
        return c - decay(t, c, k)

    y = rise(T, 10, 0.6) * (1 + 0.05 * np.sin(40 * T))
    result = rd.fit(rise, {"t": T, "y": y}, sigma=lambda p, a=0.1, b=0.2: a + b * p)
    assert not result.success
    assert re.search("no maximum.*index 0, column 'y'", result.warnings[0])


def test_a_proportional_sigma_may_span_many_decades():
    y = decay(T, 10, 8) * (1 + 0.05 * np.sin(40 * T))
    result = rd.fit(decay, {"t": T, "y": y}, start={"k": 7.9}, sigma=lambda p, b=0.2: b * p)
    assert result.success
    assert result.params["k"] == pytest.approx(8, rel=1e-3)


def test_exact_data_leave_a_tiny_sigma():
    result = rd.fit(decay, {"t": T, "y": TRUTH}, sigma="fit")
    assert result.success
    assert result.params == pytest.approx({"c": 10, "k": 0.6, "sigma_y": 0}, abs=1e-8)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DATA, {"noise": "poisson"}, "no noise 'poisson'"),
        ({"t": [0, 1], "y": [1, 0]}, {"noise": "lognormal"}, "index 1, column 'y': the value is 0"),
        (DATA, {"noise": "lognormal", "start": {"c": -1}}, "prediction is -1, which has no log"),
        (DATA, {"sigma": lambda p, a=-1.0: a}, "sigma is -1, and needs a constant term"),
        (DATA, {"sigma": lambda p, k=1.0: k}, "'k' is an argument of the model and a parameter"),
        (DATA, {"sigma": rd.Param(0.3)}, "To fit it, pass sigma='fit'"),
        (DATA, {"sigma": lambda p, a=1.0: "a"}, "must return one number"),
        (pd.DataFrame(DATA)[::-1], {"sigma": pd.Series(1 + T)}, "rows in another order"),
        (DATA, {"sigma": lambda p, a: a}, "'a' of `sigma` needs a number"),
        (DATA, {"sigma": lambda a=1.0: a}, "takes the prediction and then"),
        (DATA, {"sigma": lambda p, a=1.0: p[:3]}, "one for each of the 40"),
        (DATA, {"sigma": "fit", "start": {"sigma_u": 1}}, "Those of `sigma` are 'sigma_y'"),
        (DATA, {"sigma": {"y": lambda p, a=1: a, "t": lambda p, a=2: a}}, "different defaults"),
    ],
)
def test_bad_noise_names_its_cause(data, options, message):
    with pytest.raises(rd.DataError, match=re.escape(message)):
        rd.fit(decay, data, **options)
