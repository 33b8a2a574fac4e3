"""A result refuses a model or a table other than the one that was fitted."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal

import retrodict as rd

T = np.arange(1.0, 8.0)
Y = 10 * np.exp(-0.3 * T) + 0.01 * np.cos(5 * T)
DATA = {"t": T, "y": Y}
USES = {
    "predict": lambda result, path: result.predict(t=[2.5]),
    "band": lambda result, path: result.confidence_band(),
    "prediction": lambda result, path: result.prediction_band(t=[2.5]),
    "profile": lambda result, path: tuple(result.profile("k")),
    "plot": lambda result, path: result.plot(path / "fit.png"),
    "report": lambda result, path: result.report(path / "fit.html"),
}


def dosed(dose):
    return lambda t, k=0.5: dose[0] * np.exp(-k * t)


@pytest.mark.parametrize("use", USES)
def test_a_change_in_what_the_model_reads_is_noticed(use, tmp_path):
    result = rd.fit(dosed(dose := np.array([10.0])), DATA)
    before = USES["band"](result, tmp_path)
    dose[0] = 10.01
    with pytest.raises(rd.DataError, match="not a fit of this model"):
        USES[use](result, tmp_path)
    assert not list(tmp_path.iterdir())
    dose[0] = 10
    assert_equal(USES["band"](result, tmp_path), before)


def test_so_is_one_in_the_noise_or_in_one_group():
    floor, doses = [0.01], {1: 10.0, 2: 10.0}
    result = rd.fit(dosed([10]), DATA, sigma=lambda p, b=0.01: floor[0] + b**2 * p)
    floor[0] = 0.1
    with pytest.raises(rd.DataError, match="not a fit"):
        result.prediction_band()

    data = {"run": np.repeat([1, 2], 7), "t": np.tile(T, 2), "y": np.tile(Y, 2)}
    result = rd.fit(lambda t, run, k=0.5: doses[int(run[0])] * np.exp(-k * t), data, group="run")
    doses[2] = 20.0
    assert result.predict(run=1, t=0) == 10
    with pytest.raises(rd.DataError, match="not a fit"):
        result.predict(run=2, t=0)


@pytest.mark.parametrize("kind", [dict, pd.DataFrame])
def test_a_result_keeps_the_table_as_it_was(kind):
    data, sigma = kind({"t": T.copy(), "on": T > 1, "y": Y.copy()}), np.full(7, 0.01)
    result = rd.fit(lambda t, on, k=0.5: 10 * np.exp(-k * t) * on, data, sigma=sigma)
    uses = [USES[name] for name in ("band", "profile")]
    before = [use(result, None) for use in uses]
    for name in ("t", "on", "y"):
        if kind is dict:
            data[name][:3] = data[name][-1]
        else:
            data.loc[:2, name] = data[name].iloc[-1]
    sigma *= 2
    assert_equal([use(result, None) for use in uses], before)


def test_a_loose_solve_is_not_taken_for_another_model(tmp_path):
    def model(t, k=0.9):
        swing = rd.solve_ivp(lambda t, y: [y[1], -k * y[0]], (0, 7), [1, 0], t_eval=t, rtol=1e-2)
        return swing.y[0]

    data = {"t": T, "y": np.cos(T)}
    rd.fit(model, data).save(tmp_path / "fit.json")
    loaded = rd.FitResult.load(tmp_path / "fit.json", model, data)
    assert_allclose(loaded.predict(), np.cos(T), atol=0.05)


@pytest.mark.parametrize("sigma", [None, lambda p, b=0.01: b * p])
@pytest.mark.parametrize(
    ("dose", "data"),
    [(20, DATA), (20, None), (10, {"t": T, "y": 2 * Y}), (10, {"t": T[1:], "y": Y[1:]})],
)
def test_a_file_knows_its_model_and_its_table(dose, data, sigma, tmp_path):
    rd.fit(dosed([10]), DATA, sigma=sigma).save(path := tmp_path / "fit.json")
    rd.FitResult.load(path).save(path)
    with pytest.raises(rd.DataError, match=r"not a fit of this model|these data have 6"):
        rd.FitResult.load(path, dosed([dose]), data)


def test_a_loaded_result_notices_a_later_change_and_takes_rows_in_any_order(tmp_path):
    model = dosed(dose := [10])
    (result := rd.fit(model, DATA)).save(path := tmp_path / "fit.json")
    backwards = rd.FitResult.load(path, model, {"t": T[::-1], "y": Y[::-1]})
    assert_allclose(backwards.profile("k"), result.profile("k"))
    alone, dose[0] = rd.FitResult.load(path, model), 20
    with pytest.raises(rd.DataError, match="not a fit"):
        alone.predict(t=T)


def test_a_result_is_saved_whatever_has_become_of_its_model():
    result = rd.fit(dosed(dose := [10]), DATA)
    dose.clear()
    assert json.loads(result.to_json())["sample"] is None
