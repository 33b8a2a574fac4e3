"""Measured data with known optima, fitted as ODEs at the default settings."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

import retrodict as rd
from retrodict.demos import pinene, theophylline
from retrodict.fitting.estimation.local_search import LocalSearch

DATA = Path(__file__).parents[1] / "data"
PINENE = Path(pinene.__file__).with_suffix(".csv")
PELTS = PINENE.with_name("lynx_hare.csv")
OPTIMA = json.loads((DATA / "fits.json").read_text())
RATE = rd.Param(1.0, lower=0)


def methanol(t, k1=RATE, k2=RATE, k3=RATE, k4=RATE, k5=RATE):
    def rates(t, y):
        y1, y2, _ = y
        total = (k2 + k5) * y1 + y2
        return [
            -(2 * k2 - k1 * y2 / total + k3 + k4) * y1,
            k1 * y1 * (k2 * y1 - y2) / total + k3 * y1,
            k1 * y1 * (y2 + k5 * y1) / total + k4 * y1,
        ]

    y1, y2, y3 = rd.solve_ivp(rates, (0, t.max()), [1, 0, 0], t_eval=t).y
    return {"y1": y1, "y2": y2, "y3": y3}


def lynx_hare(year, alpha=0.5, beta=0.025, gamma=0.8, delta=0.025, hare0=30, lynx0=4):
    def rates(t, y):
        hare, lynx = y
        return [(alpha - beta * lynx) * hare, (delta * hare - gamma) * lynx]

    hare, lynx = rd.solve_ivp(rates, (1900, year.max()), [hare0, lynx0], t_eval=year).y
    return {"hare": hare, "lynx": lynx}


def saturation(t, b1, b2):
    return rd.solve_ivp(lambda t, y: b2 * (b1 - y), (0, t.max()), [0], t_eval=t).y[0]


def on_log_scale(start):
    return {name: rd.Param(start, log=True) for name in OPTIMA["pinene"]["params"]}


@pytest.mark.parametrize(
    ("name", "model", "start"),
    [
        ("pinene", pinene.model, None),
        ("pinene", pinene.model, on_log_scale(1e-4)),
        ("methanol", methanol, None),
        ("lynx_hare", lynx_hare, None),
        ("misra1a", saturation, {"b1": 500, "b2": 1e-4}),
        ("misra1a", saturation, {"b1": 250, "b2": 5e-4}),
        ("boxbod", saturation, {"b1": 1, "b2": 1}),
        ("boxbod", saturation, {"b1": 100, "b2": 0.75}),
    ],
)
def test_reaches_the_optimum(name, model, start):
    known = OPTIMA[name]
    data = {"pinene": PINENE, "lynx_hare": PELTS}.get(name, DATA / f"{name}.csv")
    assert_optimum(rd.fit(model, data, start=start), known)


def assert_optimum(result, known):
    errors = {k: math.nan if error is None else error for k, error in known["stderr"].items()}
    assert result.success
    assert result.warnings == []
    assert result.dof == known["dof"]
    assert result.sse == pytest.approx(known["sse"], rel=1e-6, abs=0)
    assert result.params == pytest.approx(known["params"], rel=1e-4, abs=0)
    assert result.stderr == pytest.approx(errors, rel=1e-3, abs=0, nan_ok=True)
    assert result.at_bound == [k for k, error in errors.items() if math.isnan(error)]


def test_pinene_takes_few_evaluations():
    assert rd.fit(pinene.model, PINENE).nfev <= 9


def test_a_wrong_minimum_is_left_or_else_called_poor(monkeypatch):
    start = {"alpha": 2.0, "beta": 0.1, "gamma": 1.0, "delta": 0.03, "hare0": 30, "lynx0": 20}
    assert rd.fit(lynx_hare, PELTS, start=start).sse == pytest.approx(594.7445608, rel=1e-6)
    monkeypatch.setattr(LocalSearch, "_is_lost", lambda *_: False)
    result = rd.fit(lynx_hare, PELTS, start=start)
    assert result.sse > 10 * OPTIMA["lynx_hare"]["sse"]
    assert any("The fit is poor" in warning for warning in result.warnings)


def test_a_log_scale_that_cannot_reach_zero_says_so():
    result = rd.fit(methanol, DATA / "methanol.csv", start={"k5": rd.Param(1, log=True)})
    assert result.sse == pytest.approx(OPTIMA["methanol"]["sse"], rel=1e-6)
    assert any("'k5' towards zero" in warning for warning in result.warnings)


def test_a_loose_solve_still_converges():
    def loose(t, b1=100, b2=0.75):
        return rd.solve_ivp(lambda t, y: b2 * (b1 - y), (0, 10), [0], t_eval=t, rtol=1e-4).y[0]

    result = rd.fit(loose, DATA / "boxbod.csv")
    assert result.success
    assert np.isclose(result.sse, OPTIMA["boxbod"]["sse"], rtol=1e-2)


def test_lynx_and_hare_under_log_normal_noise():
    assert_optimum(rd.fit(lynx_hare, PELTS, noise="lognormal"), OPTIMA["lynx_hare_log"])


def test_many_starts_leave_a_wrong_minimum():
    start = {"alpha": 2.0, "beta": 0.1, "gamma": 1.0, "delta": 0.03, "hare0": 30, "lynx0": 20}
    result = rd.fit(lynx_hare, PELTS, start=start, starts=20)
    assert result.sse == pytest.approx(594.7445608, rel=1e-6)
    assert result.starts[np.isfinite(result.starts)].max() > result.nll + 10


def test_theophylline_with_a_shared_rate():
    result, known = rd.fit(theophylline.model, theophylline.DATA, group="subject"), OPTIMA["joint"]
    assert (result.success, result.warnings, result.dof) == (True, [], 107)
    assert result.sse == pytest.approx(54.12916099, rel=1e-7)
    assert result.nfev <= 10
    for found, kind, tolerance in (
        (result.params, "params", 1e-4),
        (result.stderr, "stderr", 1e-3),
    ):
        flat = {f"{name}_{i}": found[name][i] for name in ("lKa", "lCl") for i in range(1, 13)}
        assert flat | {"lKe": found["lKe"]} == pytest.approx(known[kind], rel=tolerance)


def test_theophylline_gives_the_36_published_estimates():
    start = {"lKe": rd.Param(-2.5, per_group=True)}
    result = rd.fit(theophylline.model, theophylline.DATA, group="subject", start=start)
    digits = {"lKe": 2, "lKa": 3, "lCl": 2}
    found = [[round(result.params[k][i], n) for k, n in digits.items()] for i in range(1, 13)]
    assert found == OPTIMA["published_by_subject"]
    assert (math.sqrt(result.sse / result.dof), result.dof) == (pytest.approx(0.70019, 1e-5), 96)


def test_theophylline_pooled_is_called_poor():
    start = {"lKa": rd.Param(0.5), "lCl": rd.Param(-3.0)}
    result = rd.fit(theophylline.model, theophylline.DATA, group="subject", start=start)
    assert result.sse == pytest.approx(274.4491346, rel=1e-7)
    assert result.stderr["lKe"] == pytest.approx(0.11034673, rel=1e-3)
    assert "The fit is poor" in result.warnings[0]
