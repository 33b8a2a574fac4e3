"""A result's summary, predictions, plot and saved form."""

import dataclasses
import json
import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import retrodict as rd

T = np.array([4.0, 0, 1, 2, 3, 5])
DATA = {"t": T, "dose": 2, "y": [0.29, 2.0, 1.2, np.nan, 0.44, 0.15]}
OFFSET = rd.Param(0.1, lower=0)
STORED = Path(__file__).parents[1] / "data"


def model(t, dose, k=(0.1, 0.2), offset=OFFSET, scale=1.0):
    return scale * dose * np.exp(-(k[0] + k[1]) * t) + offset


@pytest.fixture(scope="module")
def result():
    return rd.fit(model, DATA, fixed={"scale": 1}, sigma=0.02)


def curve(figure):
    return next(line for line in figure.axes[0].lines if line.get_label() == "fitted")


def test_the_summary_marks_each_kind_of_parameter(result):
    rows = {line.split()[0]: line for line in result.summary().splitlines() if line}
    assert rows["k[1]"].endswith("not determined")
    assert rows["offset"].endswith("on its bound")
    assert rows["scale"].endswith("fixed")
    assert "5 observations, 4 degrees of freedom" in rows["Weighted"]


def test_predict_fills_in_columns_from_the_data(result):
    rate = result.params["k"].sum()
    assert_allclose(result.predict(), 2 * np.exp(-rate * T))
    assert_allclose(result.predict(t=[0, 10]), 2 * np.exp([0, -10 * rate]))
    assert_allclose(result.predict(dose=3), 3 * np.exp(-rate * T))
    with pytest.raises(rd.DataError, match="no column 'time'"):
        result.predict(time=[1])


def test_saving_keeps_every_field_in_strict_json(result, tmp_path):
    path = tmp_path / "new" / "fit.json"
    result.save(path)
    saved = json.loads(path.read_text(), parse_constant=pytest.fail)
    assert saved["stderr"] == {"k": ["Infinity", "Infinity"], "offset": "NaN", "scale": 0}
    loaded = rd.FitResult.load(path)
    for field in dataclasses.fields(result):
        if not field.name.startswith("_"):
            assert_equal(getattr(loaded, field.name), getattr(result, field.name))
    assert loaded.summary() == result.summary()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_result_opens_after_an_editor_saved_it(result, tmp_path, encoding):
    result.save(path := tmp_path / "fit.json")
    path.write_text(path.read_text("utf-8"), encoding)
    assert_equal(rd.FitResult.load(path).params, result.params)


def test_a_loaded_result_works_with_what_it_is_given(result, tmp_path):
    path = tmp_path / "fit.json"
    result.save(path)
    with pytest.raises(rd.DataError, match="needs the model"):
        rd.FitResult.load(path).predict(t=T)
    with pytest.raises(rd.DataError, match="Give the column 'dose'"):
        rd.FitResult.load(path, model).predict(t=T)
    with pytest.raises(rd.DataError, match="needs the model and data"):
        rd.FitResult.load(path, model).plot()
    with pytest.raises(rd.DataError, match="another model"):
        rd.FitResult.load(path, lambda t, extra=1.0, **rest: t)
    assert_equal(rd.FitResult.load(path, model).predict(t=T, dose=2), result.predict())
    figure = rd.FitResult.load(path, model, DATA).plot(tmp_path / "fit.svg")
    assert curve(figure).get_ydata()[0] == 2


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:50], "not JSON"),
        (lambda text: "[]", "no 'format'"),
        (lambda text: text.replace('"format": 3', '"format": 99'), "format 99"),
        (lambda text: text.replace('"sse"', '"ssq"'), "'sse' is missing"),
        (lambda text: text.replace('"offset": "NaN",', ""), "parameters and errors differ"),
    ],
)
def test_a_damaged_file_is_refused(result, tmp_path, damage, message):
    (tmp_path / "fit.json").write_text(damage(result.to_json()))
    with pytest.raises(rd.DataError, match=message):
        rd.FitResult.load(tmp_path / "fit.json")


def test_a_failed_write_leaves_the_old_file(result, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "fit.json"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(rd.DataError, match="No space left"):
        result.save(path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_the_plot_has_data_a_smooth_curve_and_residuals(result, tmp_path):
    figure = result.plot(tmp_path / "fit.png")
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    t, fitted = curve(figure).get_data()
    assert len(t) > 100
    assert_allclose(fitted, result.predict(t=t))
    measured, residuals = (np.array(a.containers[0][0].get_ydata(), float) for a in figure.axes)
    assert_equal(measured, DATA["y"])
    assert_allclose(residuals[~np.isnan(residuals)], 0.02 * result.residuals, atol=1e-12)
    with pytest.raises(rd.DataError, match=r"\.png, \.svg or \.pdf"):
        result.plot(tmp_path / "fit.docx")


@pytest.mark.parametrize(
    "model",
    [
        lambda t, a=1.0: a * np.cumsum(t),
        lambda t, a=1.0: a * t * np.arange(6),
        lambda t, dose, a=1.0: a * t * dose,
        lambda site, a=1.0: a * (site == "$^$"),
    ],
)
def test_a_model_that_has_no_curve_is_drawn_at_the_data(model, tmp_path):
    data = {"t": T, "dose": T + 1, "site": ["$^$", "b"] * 3, "cost $^$": T}
    result = rd.fit(model, data, y="cost $^$")
    assert_equal(curve(result.plot(tmp_path / "fit.png")).get_ydata(), result.predict())


@pytest.mark.parametrize("name", ["pinene", "tangled"])
def test_the_first_format_loads_whole(name, tmp_path):
    path = STORED / f"result_1_{name}.json"
    saved, loaded = json.loads(path.read_text()), rd.FitResult.load(path)
    assert saved.pop("format") == 1
    loaded.save(tmp_path / "again.json")
    again = json.loads((tmp_path / "again.json").read_text())
    assert {key: again[key] for key in saved} == saved
    assert rd.FitResult.load(tmp_path / "again.json").summary() == loaded.summary()
    assert "95% interval" in loaded._repr_html_()


def test_the_first_format_can_do_what_later_ones_can(result, tmp_path):
    data = {"Time (h)": T, "dose": 2, "y": DATA["y"]}
    loaded = rd.FitResult.load(STORED / "result_1_tangled.json", model, data)
    assert_allclose(loaded.predict(), result.predict(), 1e-6)
    assert_allclose(loaded.profile("offset"), result.profile("offset"), 1e-4)
    assert np.isinf(loaded.confidence_band(t=[1])).all()
    loaded.report(tmp_path / "report.html")


def test_a_function_as_sigma_is_asked_for_again(tmp_path):
    def sigma(prediction, b=0.1):
        return b * prediction

    path, options = tmp_path / "fit.json", {"fixed": {"offset": 0, "k": [0.2, 0.3]}}
    (result := rd.fit(model, DATA, sigma=sigma, **options)).save(path)
    loaded = rd.FitResult.load(path, model, DATA)
    assert_allclose(loaded.confidence_band(), result.confidence_band())
    with pytest.raises(rd.DataError, match=r"sigma=\.\.\."):
        loaded.profile("scale")
    loaded = rd.FitResult.load(path, model, DATA, sigma=sigma)
    assert_allclose(loaded.profile("scale"), result.profile("scale"))
    assert_allclose(loaded.prediction_band(), result.prediction_band())


@pytest.mark.parametrize("name", ["groups", "factors"])
def test_the_second_format_loads_whole(name):
    saved = json.loads((STORED / "result_2_groups.json").read_text())
    loaded = rd.FitResult.load(STORED / f"result_2_{name}.json")
    assert_allclose(loaded.covariance, saved.pop("covariance"), 1e-12)
    again = json.loads(loaded.to_json())
    assert all(again[key] == saved[key] for key in saved.keys() - {"format", "aic", "bic"})
    assert loaded.params["lKa"][9] == 2


@pytest.mark.parametrize(
    ("per_call", "per_row", "points"), [(0, 0, 400), (3, 0, 400), (0, 0.03, 50), (0, 1, 12)]
)
def test_a_curve_is_coarse_only_if_its_rows_are_dear(
    per_call, per_row, points, monkeypatch, tmp_path
):
    clock = [0.0]

    def model(t, a=1.0):
        clock[0] += per_call + per_row * len(t)
        return a * t

    result = rd.fit(model, {"t": [0.0, 0.3, 1.0], "y": [0.1, 0.5, 2.0]})
    monkeypatch.setattr("retrodict.fitting.output.plot.perf_counter", lambda: clock[0])
    lines = result.plot(tmp_path / "fit.png").axes[0].lines
    t, y = next(line for line in lines if line.get_label() == "fitted").get_data()
    assert len(t) == points + 1
    np.testing.assert_allclose(y, result.params["a"] * t)


def test_the_third_format_loads_whole():
    path = STORED / "result_3_unix.json"
    saved, loaded = json.loads(path.read_text()), rd.FitResult.load(path, lambda t, a, b: a + b * t)
    again = json.loads(loaded.to_json())
    assert_allclose(again.pop("covariance"), saved.pop("covariance"), 1e-12)
    assert again == saved
    assert all(saved[name] for name in ("small_sample", "sample", "factors"))
    assert np.ptp(loaded.confidence_band(t=1.7e9 + 5)) == pytest.approx(0.0105578, rel=1e-4)
