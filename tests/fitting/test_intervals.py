"""Intervals, profiles and bands: against closed forms, and by how often they hold the truth."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import retrodict as rd

T = np.array([0.25, 0.5, 1, 1.5, 2, 3, 4, 6])
Y = 4 * np.exp(-0.6 * T) + np.array([0.1, -0.2, 0.05, 0.1, -0.15, 0.1, -0.05, 0.1])
DATA = {"t": T, "y": Y}
NEW = np.array([0.0, 2.5, 9])


def line(t, a=0.0, b=1.0):
    return a + b * t


def decay(t, c=3.0, k=0.5):
    return c * np.exp(-k * t)


@pytest.mark.parametrize("sigma", [None, 0.3])
def test_a_line_has_the_textbook_intervals_and_bands(sigma):
    result = rd.fit(line, DATA, sigma=sigma)
    X, new = np.vander(T, 2, True), np.vander(NEW, 2, True)
    beta, (sse,) = np.linalg.lstsq(X, Y)[:2]
    variance = sigma**2 if sigma else sse / 6
    C, q = (
        variance * np.linalg.inv(X.T @ X),
        (stats.norm if sigma else stats.t(6)).ppf([0.05, 0.95]),
    )
    assert_allclose(result.intervals(0.9)["b"], beta[1] + q * np.sqrt(C[1, 1]))
    assert_allclose(result.profile("b", 0.9), beta[1] + q * np.sqrt(C[1, 1]), 1e-5)
    assert result.correlation[0, 1] == pytest.approx(C[0, 1] / np.sqrt(C[0, 0] * C[1, 1]))
    spread = np.diag(new @ C @ new.T)
    assert_allclose(result.confidence_band(0.9, t=NEW), new @ beta + np.outer(q, np.sqrt(spread)))
    wider = np.outer(q, np.sqrt(spread + variance))
    assert_allclose(result.prediction_band(t=NEW, level=0.9), new @ beta + wider)


@pytest.mark.parametrize("log", [False, True])
def test_a_profile_ends_where_the_f_test_does(log, tmp_path):
    result = rd.fit(decay, DATA, start={"k": rd.Param(0.5, log=log)})

    def excess(k):
        sse = np.linalg.lstsq(np.exp(-k * T)[:, None], Y)[1][0]
        return (sse / result.sse - 1) * 6 - stats.f(1, 6).ppf(0.95)

    found, k = result.profile("k"), result.params["k"]
    assert_allclose(found, [optimize.brentq(excess, k, end) for end in (0.1, 2)], 1e-5)
    assert found.upper - k > 1.05 * (k - found.lower)
    assert np.interp(found.upper, found.values, found.nll) == pytest.approx(found.threshold, 1e-4)
    assert found.plot(tmp_path / "profile.png").axes[0].get_xlabel() == "k"


def test_the_profile_of_sigma():
    result = rd.fit(line, DATA, sigma="fit")
    found, best = result.profile("sigma_y"), result.params["sigma_y"]
    loss = [8 * (np.log(end / best) + (best**2 / end**2 - 1) / 2) for end in found]
    assert_allclose(loss, found.threshold - result.nll, 1e-4)
    assert found.lower < best < found.upper


def test_a_profile_reaches_a_bound_or_infinity_where_the_data_set_no_limit():
    tangled = rd.fit(lambda t, c=3.0, a=0.1, b=0.2: decay(t, c, a + b), DATA)
    assert tangled.profile("a") == tangled.intervals()["a"] == (-np.inf, np.inf)
    whole = rd.fit(decay, DATA)
    assert_allclose(tangled.profile("c"), whole.profile("c"), 1e-5)
    assert_allclose(tangled.confidence_band(t=NEW), whole.confidence_band(t=NEW), 1e-4)

    floor = rd.Param(0.3, upper=0.9, lower=0.2)
    pressed = rd.fit(lambda t, c=3.0, k=0.5, d=floor: decay(t, c, k) + d, DATA)
    assert pressed.at_bound == ["d"]
    assert np.isnan(pressed.intervals()["d"]).all()
    assert pressed.profile("d").lower == 0.2 < pressed.profile("d").upper < 0.9


def test_a_band_is_infinite_where_the_prediction_is_not_determined():
    result = rd.fit(lambda t, x, a=1.0, b=2.0: a * t + b * x, DATA | {"x": T})
    low, high = result.confidence_band(t=[1, 1], x=[1, 2])
    assert np.isfinite(high - low).tolist() == [True, False]


def test_a_profile_that_meets_failures_says_so():
    result = rd.fit(lambda t, c=3.0, k=0.5: decay(t, c, k) + 0 * np.sqrt(0.64 - k), DATA)
    with pytest.warns(UserWarning, match="stops at 0.63"):
        result.profile("k")


def test_a_profile_that_levels_off_has_no_end():
    result = rd.fit(
        lambda t, c=3.0, lk=1.0: c * -np.expm1(-np.exp(lk) * t), {"t": T, "y": 4 + Y % 0.3}
    )
    assert result.profile("lk").upper == np.inf


def test_bands_follow_the_noise():
    q = stats.t(6).ppf(0.975)
    logs = rd.fit(decay, DATA, noise="lognormal")
    known = rd.fit(line, {"t": T, "y": np.log(Y)})
    assert_allclose(np.log(logs.prediction_band(t=NEW)), known.prediction_band(t=NEW), 1e-4)

    def relative(prediction, b=0.1):
        return b * prediction

    result = rd.fit(lambda t, c=3.0, k=0.5: {"y": decay(t, c, k)}, DATA, sigma=relative)
    inner, outer = (band(t=NEW)["y"] for band in (result.confidence_band, result.prediction_band))
    sigma = np.sqrt(np.ptp(outer, axis=0) ** 2 - np.ptp(inner, axis=0) ** 2) / 2 / q
    assert_allclose(sigma, result.params["b"] * result.predict(t=NEW)["y"] * np.sqrt(8 / 6), 1e-2)

    by_row = rd.fit(decay, DATA, sigma=0.1 + T)
    assert np.all(np.ptp(by_row.prediction_band(), axis=0) > 3.9 * (0.1 + T))
    with pytest.raises(rd.DataError, match="not known at new rows"):
        by_row.prediction_band(t=NEW)


def test_bad_requests_name_their_cause():
    result = rd.fit(decay, DATA, fixed={"c": 4})
    with pytest.raises(rd.DataError, match=r"'c' is no single varied.*from 'k'"):
        result.profile("c")
    with pytest.raises(rd.DataError, match=r"between 0 and 1, such as 0\.95, not 95"):
        result.intervals(95)


def test_95_percent_intervals_cover_the_truth_in_2000_experiments():
    @rd.jit
    def model(t, c=3.0, k=0.5):
        return rd.solve_ivp(lambda t, y: -k * y, (0, 6), [c], t_eval=t).y[0]

    rng, hits = np.random.default_rng(0), []
    for _ in range(2000):
        found = rd.fit(model, {"t": T, "y": decay(T, 4, 0.6) + rng.normal(0, 0.15, len(T))})
        hits.append(
            [a < x < b for x, (a, b) in zip((4, 0.6), found.intervals().values(), strict=True)]
        )
    assert np.mean(hits, axis=0) == pytest.approx([0.95, 0.95], abs=0.02)


def test_intervals_cover_the_truth_with_two_noise_parameters_on_ten_rows():
    def sigma(prediction, a=0.1, b=0.8):
        return a * prediction**b

    rng, t, truth, hits = np.random.default_rng(0), np.linspace(0, 5, 10), (10, 0.6, 0.1, 0.7), []
    mean = decay(t, *truth[:2])
    for _ in range(300):
        y = mean + sigma(mean, *truth[2:]) * rng.normal(size=10)
        found = rd.fit(decay, {"t": t, "y": y}, start={"c": 9}, sigma=sigma).intervals().values()
        hits.append([a < x < b for x, (a, b) in zip(truth, found, strict=True)])
    assert np.mean(hits, axis=0) == pytest.approx([0.955] * 4, abs=0.035)


@pytest.mark.parametrize("groups", [2, 30])
def test_a_group_with_its_own_sigma_has_its_own_degrees_of_freedom(groups):
    run = np.repeat(np.arange(groups), [3] + [8] * (groups - 1))
    t = np.append(T[:3], np.tile(T, groups - 1))
    data = {"run": run, "t": t, "y": t + np.random.default_rng(0).normal(size=len(t))}
    start = dict.fromkeys("ab", rd.Param(1.0, per_group=True))
    start["sigma_y"] = rd.Param(1.0, log=True, per_group=True)
    joint = rd.fit(line, data, group="run", sigma="fit", start=start)
    for key in (0, 1):
        alone = rd.fit(line, {name: data[name][run == key] for name in "ty"}, sigma="fit")
        for name in ("b", "sigma_y"):
            assert_allclose(joint.intervals()[f"{name}[{key}]"], alone.intervals()[name], 1e-3)
        assert_allclose(joint.prediction_band(run=key), alone.prediction_band(), 1e-3)
