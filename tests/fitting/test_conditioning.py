"""Fits against an input that is far from zero, checked against the same fit near zero."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import retrodict as rd

EPOCH = 1.7e9
S = np.arange(20.0)
NOISE = 0.01 * np.random.default_rng(0).normal(size=20)
LINE = 3 + 0.5 * S + NOISE


def line(t, a=1.0, b=1.0):
    return a + b * t


def parabola(t, a=1.0, c=1.0, b=1.0):
    return a + c * t + b * t**2


def drifting(t, k=0.1, a=1.0, b=0.0):
    return rd.solve_ivp(lambda t, y: -k * y, (t[0], t[-1]), [3.0], t_eval=t).y[0] + a + b * t


@pytest.mark.parametrize(
    ("model", "seconds", "y", "options"),
    [
        (line, S, LINE, {}),
        (line, S / 20, LINE, {}),
        (line, 30 * S, LINE, {}),
        (line, S, 3 + NOISE, {}),
        (line, S, LINE, {"sigma": "fit", "starts": 3}),
        (line, S, LINE, {"noise": "lognormal"}),
        (line, S, LINE, {"start": {"b": rd.Param(0.1, 0, 1)}}),
        (parabola, 500 * S, LINE + 0.01 * S**2, {}),
        (lambda t, a=0.0, b=0.0: np.exp(a - b * t), S, 3 * np.exp(-0.2 * S) + NOISE, {}),
        (lambda t, a=0.0, b=1.0: b * (t - a), S, LINE, {}),
        (drifting, S, LINE + 3 * np.exp(-0.2 * S), {}),
    ],
)
def test_unix_time_gives_the_value_and_its_error(model, seconds, y, options):
    near, far = (rd.fit(model, {"t": t, "y": y}, **options) for t in (seconds, EPOCH + seconds))
    assert (far.success, far.warnings, far.dof) == (True, [], near.dof)
    assert abs(far.params["b"] - near.params["b"]) < 0.05 * near.stderr["b"]
    assert far.stderr["b"] == pytest.approx(near.stderr["b"], rel=1e-2, abs=0)


def test_profiles_and_bands_hold_too_even_from_a_file(tmp_path):
    near, far = (rd.fit(line, {"t": t, "y": LINE}) for t in (S, EPOCH + S))
    assert_allclose(far.profile("b"), near.profile("b"))
    far.save(tmp_path / "fit.json")
    for result in (far, rd.FitResult.load(tmp_path / "fit.json", line)):
        assert_allclose(result.confidence_band(t=EPOCH + S), near.confidence_band(t=S), 1e-6)


def test_each_of_many_groups_gets_its_slope():
    start = dict.fromkeys("ab", rd.Param(0.0, per_group=True))
    data = {"run": np.repeat(np.arange(40), 20), "y": np.outer(np.arange(40), LINE).ravel()}
    result = rd.fit(line, data | {"t": np.tile(EPOCH + S, 40)}, group="run", start=start)
    slopes = np.arange(40) * np.polyfit(S, LINE, 1)[0]
    assert_allclose(list(result.params["b"].values()), slopes, atol=1e-5)


def test_a_true_tangle_is_still_named():
    result = rd.fit(lambda t, a=1.0, c=2.0, b=1.0: a + c + b * t, {"t": EPOCH + S, "y": LINE})
    assert result.params["b"] == pytest.approx(np.polyfit(S, LINE, 1)[0], rel=1e-6)
    assert (result.success, "determine 'a' and 'c'" in result.warnings[0]) == (True, True)


@pytest.mark.parametrize("options", [{}, {"sigma": "fit"}, {"noise": "lognormal"}])
@pytest.mark.parametrize("model", [parabola, lambda t, a=1.0, k=0.0: a * np.exp(k * t)])
def test_what_a_float_cannot_hold_is_no_success(model, options):
    result = rd.fit(model, {"t": EPOCH + S, "y": LINE + 0.1 * S**2}, **options)
    assert not result.success
    assert "'t' is far from zero" in result.warnings[0]
