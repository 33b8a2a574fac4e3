"""Fits of many parameters to many rows, against the trace of the whole Jacobian."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

import retrodict as rd
from retrodict.fitting.model import batches as kinds
from retrodict.fitting.model import wide_jacobian as wide
from retrodict.optimize.least_squares import trust_region as planes

T, KNOTS = np.linspace(0, 1, 30), np.linspace(0, 1, 7)
TRUE = 1 + 0.3 * np.sin(5 * KNOTS)


def series(t, p):
    return sum(p[i] ** 2 * np.cos(np.pi * i * t) for i in range(len(p)))


def driven(t, p):
    return rd.solve_ivp(lambda s, y: series(s, p) - y, (0, 1), [0.0], t_eval=t).y[0]


MODELS = {  # Each with whether one row's trace serves.
    "loop": (series, True),
    "table": (lambda t, p: np.interp(t, KNOTS, p), True),
    "spline": (lambda t, p: CubicSpline(KNOTS, p)(t), True),
    "branch": (lambda t, p: series(t, p) if p[1] < 1.1 else series(t, p) + p[1] - 1.1, True),
    "coupled": (lambda t, p: np.cumsum(series(t, p)), False),
    "coupled unseen": (lambda t, p: series(t, p) + (p[0] - p[1]) * t.mean(), False),
    "index": (lambda t, p: p[(6.9 * t).astype(int)], True),
    "slices": (lambda t, p: np.array([sum(p[: int(6.9 * s) + 1]) for s in t]), False),
    "root at zero": (lambda t, p: np.sqrt(t * np.interp(t, KNOTS, p)), False),
    "solve": (driven, False),
}


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_rows_and_batches_give_the_same_fit(name, grouped, monkeypatch):
    model, by_rows = MODELS[name]
    y = model(T, TRUE) + 0.001 * np.cos(99 * T)
    y[3] = np.nan
    data = {"t": np.tile(T, 1 + grouped), "y": np.tile(y, 1 + grouped)}
    options = {"start": {"p": np.ones(7)}, "y": "y"}
    if grouped:
        data["run"], options = np.repeat([1, 2], len(T)), options | {"group": "run", "sigma": "fit"}
    known = rd.fit(model, data, **options)

    made = []

    def jacobian(*arguments):
        made.append(wide.WideJacobian(*arguments))
        return made[-1]

    monkeypatch.setattr(kinds, "is_wide", lambda parameters, rows: True)
    monkeypatch.setattr(kinds, "WideJacobian", jacobian)
    monkeypatch.setattr(wide, "_BATCH", 700)
    found = rd.fit(model, data, **options)
    assert (found.success, made[0]._batch == 0) == (True, by_rows)
    assert_allclose(found.params["p"], known.params["p"], 1e-5)
    assert_allclose(found.stderr["p"], known.stderr["p"], 1e-3)


def test_a_condensed_problem_is_the_same_model(monkeypatch):
    monkeypatch.setattr(planes, "_LARGE", 0)
    random = np.random.default_rng(0)
    J, r, p = random.normal(size=(1100, 70)), random.normal(size=1100), random.normal(size=70)
    small_r, small_J = planes.condensed(r, J)
    assert small_J.shape == (71, 70)
    assert np.linalg.norm(small_r + small_J @ p) == pytest.approx(np.linalg.norm(r + J @ p))


@pytest.mark.parametrize("name", ["loop", "table", "product"])
def test_memory_stays_near_that_of_the_jacobian(name):
    t, knots = np.linspace(0, 1, 2000), np.linspace(0, 1, 400)
    A = np.cos(np.pi * np.outer(t, np.arange(400)))
    model = {
        "loop": lambda t, p: sum(p[i] * np.cos(np.pi * i * t) for i in range(400)),
        "table": lambda t, p: np.interp(t, knots, p),
        "product": lambda t, p: A @ p,
    }[name]
    rd.fit(lambda t, k=1.0: k * t, {"t": T, "y": T})  # What is compiled once does not count.
    tracemalloc.start()
    result = rd.fit(model, {"t": t, "y": model(t, knots)}, start={"p": np.ones(400)})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(result.params["p"], knots, atol=1e-9)
    assert peak < 12 * A.nbytes
