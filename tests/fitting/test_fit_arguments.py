"""How a model's arguments become parameters and columns, and what sigma does."""

import copy
import math
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import retrodict as rd
from retrodict.runtime import progress

T = np.array([0.0, 1, 2, 3, 4, 5])
Y = np.array([1.1, 2.9, 5.2, 6.8, 9.1, 11.0])
DATA = {"t": T, "y": Y}
KNOWN = stats.linregress(T, Y)
BEST = {"a": KNOWN.intercept, "b": KNOWN.slope}


def line(t, a=0.0, b=1.0):
    return a + b * t


def test_a_line_matches_linear_regression():
    result = rd.fit(line, DATA)
    assert result.params == pytest.approx(BEST)
    assert result.stderr == pytest.approx({"a": KNOWN.intercept_stderr, "b": KNOWN.stderr})
    assert result.names == ["a", "b"]
    assert result.covariance == pytest.approx(np.polyfit(T, Y, 1, cov=True)[1][::-1, ::-1])
    assert result.residuals == pytest.approx(line(T, **BEST) - Y)
    spread = math.sqrt(result.sse / len(T))
    assert result.nll == pytest.approx(-stats.norm.logpdf(result.residuals, scale=spread).sum())


def test_a_param_behaves_as_its_start():
    k, ks = rd.Param(2, lower=0, log=True), rd.Param([1, 2], upper=[3, 4])
    assert (k * 3, math.exp(k), f"{k:.1f}", str(k)) == (6, math.exp(2), "2.0", "2.0")
    assert type(ks * 2) is type(ks[:1]) is np.ndarray
    assert (ks @ ks, ks.sum(), list(ks)) == (5, 3, [1, 2])
    assert isinstance(k, rd.Param)
    assert repr(copy.deepcopy(k)) == "Param(2.0, lower=0.0, log=True)"
    assert list(copy.deepcopy(ks).upper) == [3, 4]
    solved = rd.solve_ivp(lambda t, y, k, ks: -k * y * ks[0], (0, 1), ks, args=(k, ks))
    assert solved.y[:, -1] == pytest.approx(np.exp(-2) * np.array([1, 2]))


def test_array_parameters_keep_their_shape():
    start = rd.Param([[0.0, 1.0]], upper=[[0.5, np.inf]])
    result = rd.fit(lambda t, c=start: c[0, 0] + c[0, 1] * t, DATA)
    assert result.names == ["c[0, 0]", "c[0, 1]"]
    assert result.at_bound == ["c[0, 0]"]
    assert result.params["c"] == pytest.approx(np.array([[0.5, T @ (Y - 0.5) / (T @ T)]]))
    assert np.isnan(result.stderr["c"]).tolist() == [[True, False]]
    assert result.dof == 5


def test_a_log_scale_changes_no_result_and_lands_on_a_bound():
    free = rd.fit(line, DATA, start={"a": rd.Param(30, log=True), "b": rd.Param(0.01, log=True)})
    assert free.covariance == pytest.approx(rd.fit(line, DATA).covariance, rel=1e-5)
    held = rd.fit(line, DATA, start={"b": rd.Param(0.1, upper=1.7, log=True)})
    assert (held.params["b"], held.at_bound) == (1.7, ["b"])


def test_fixed_and_other_defaults_are_left_alone():
    scale = rd.Param(1.0, vary=False)

    def model(t, /, c=(0, 0, 0), terms=3, scale=scale, flip=False, unit="s", extra=None):
        assert (flip, unit, extra) == (False, "s", None)
        return scale * sum(c[i] * t**i for i in range(terms))

    result = rd.fit(model, DATA, start={"c": [1, 1]}, fixed={"terms": 2})
    assert result.params["c"] == pytest.approx([BEST["a"], BEST["b"]])
    assert (result.fixed, result.stderr["scale"], result.dof) == (["terms", "scale"], 0, 4)
    assert result.predict(t=[0]) == pytest.approx([BEST["a"]])


def test_with_everything_fixed_the_model_is_only_scored():
    result = rd.fit(line, DATA, fixed={"a": 1, "b": 2})
    assert (result.success, result.names, result.dof) == (True, [], 6)
    assert result.sse == pytest.approx(np.sum((1 + 2 * T - Y) ** 2))


def test_start_may_name_keyword_arguments():
    result = rd.fit(lambda t, **p: p["a"] + p["b"] * t, DATA, start={"a": 0, "b": 0})
    assert result.params == pytest.approx(BEST)


def test_a_model_may_use_plain_python_and_change_its_arguments():
    def model(t, log_b=0.0, a=0.0):
        t += 1
        out = np.zeros(len(t))
        for i, time in enumerate(t):
            out[i] = a + math.exp(log_b) * (time - 1) if log_b > -5 else a
        return out

    result = rd.fit(model, DATA)
    assert math.exp(result.params["log_b"]) == pytest.approx(BEST["b"])
    assert T[0] == 0


def test_text_columns_reach_the_model():
    frame = pd.DataFrame({"site": ["north", "south"] * 3, "y": Y})
    result = rd.fit(lambda site, n=0.0, s=0.0: np.where(site == "north", n, s), frame)
    assert result.params == pytest.approx({"n": Y[::2].mean(), "s": Y[1::2].mean()})


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ({"Time (s)": T, "y": Y}, {"columns": {"t": "time (s)"}}),
        ({"T": -T, "t": T, "y": Y}, {"y": "y"}),
        ({" T ": T, "u": Y, "v": -Y}, {"columns": {"y": "u"}}),
        (pd.DataFrame({"t": T.astype(int), "B": Y}), {}),
        (pd.DataFrame(DATA).set_index("t"), {}),
    ],
)
def test_columns_are_found(data, options):
    assert rd.fit(line, data, **options).params == pytest.approx(BEST)


@pytest.mark.parametrize("sigma", ["s", {"y": "s"}, 0.1 + T / 10])
def test_sigma_is_absolute(sigma):
    s = 0.1 + T / 10
    data = DATA if isinstance(sigma, np.ndarray) else {**DATA, "s": s}
    result = rd.fit(line, data, sigma=sigma)
    (b, a), covariance = np.polyfit(T, Y, 1, w=1 / s, cov="unscaled")
    assert result.params == pytest.approx({"a": a, "b": b})
    assert result.covariance == pytest.approx(covariance[::-1, ::-1])
    assert result.sse == pytest.approx(np.sum(((a + b * T - Y) / s) ** 2))
    assert result.nll == pytest.approx(-stats.norm.logpdf(Y, a + b * T, s).sum())
    assert result.warnings == []


def test_sigma_by_column_weighs_the_columns():
    result = rd.fit(lambda c=0.0: {"u": c, "v": c}, {"u": [0], "v": [5]}, sigma={"u": 2, "v": 4})
    assert result.params["c"] == pytest.approx(1)


def test_a_sigma_that_is_too_small_is_noticed():
    assert "times as large as `sigma`" in rd.fit(line, DATA, sigma=0.001).warnings[0]


def test_an_empty_column_is_noticed():
    result = rd.fit(lambda t, b=1.0: {"u": b * t, "y": b * t}, {**DATA, "u": np.nan})
    assert result.warnings == ["The column 'u' has no values, so it took no part."]


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (line, DATA, {"start": {"c": 1}}, "'c', but the model has no such argument"),
        (line, DATA, {"start": [1, 2]}, "must be a dict"),
        (line, DATA, {"start": {"a": "1"}}, "given for 'a' must be a number"),
        (line, DATA, {"start": {"a": np.nan}}, "a starts at nan"),
        (line, DATA, {"start": {"a": rd.Param(-1, lower=0)}}, "outside its bounds [0, inf]"),
        (line, DATA, {"start": {"a": rd.Param(1, 2, 0)}}, "leave it no room"),
        (line, DATA, {"start": {"a": rd.Param(0, log=True)}}, "on a log scale"),
        (line, DATA, {"start": {"a": rd.Param([1, 2], [0, 0, 0])}}, "bounds have shapes"),
        (line, DATA, {"columns": {"x": "t"}}, "neither reads nor predicts"),
        (line, DATA, {"sigma": 0}, "sigma is 0"),
        (line, DATA, {"sigma": [1, 2]}, "each of the 6 rows"),
        (line, DATA, {"sigma": "error"}, "no column 'error'"),
        (line, DATA, {"sigma": {"t": 1}}, "the model predicts 'y'"),
        (line, DATA, {"progress": "yes"}, "`progress` must be"),
        (line, {"x": T, "y": Y}, {}, "no column 't', which the model reads"),
        (line, {**DATA, "z": Y}, {}, "could be 'y' and 'z'"),
        (line, {**DATA, "a": T}, {"y": "y"}, "'a' is both a parameter"),
        (line, {**DATA, "A": T}, {"y": "y"}, "'a' is both a parameter"),
        (line, {"t": T, "y": Y[1:]}, {}, "differ in length"),
        (line, {"t": T, "y": Y * np.nan}, {}, "no values to fit"),
        (line, {"t": [0, None], "y": [1, 2]}, {}, "index 1, column 't': the cell is empty"),
        (line, {"t": [0, 1], "y": [1, np.inf]}, {}, "index 1, column 'y': the value is infinite"),
        (line, {"t": pd.date_range("2020", periods=6), "y": Y}, {}, "time elapsed"),
        (line, {"t": ["2020-01-01", "2020-01-02"], "y": [1, 2]}, {}, "time elapsed"),
        (line, np.ones((3, 2)), {}, "not ndarray"),
        (lambda t, n=2: sum(t**i for i in range(n)), DATA, {}, "Hold a count with fixed"),
        (lambda t: t, DATA, {}, "no parameters"),
        (lambda t, a=1.0: None, DATA, {}, "returned nothing"),
        (lambda t, a=1.0: a * t[:1], DATA, {}, "shape (1,) for the column 'y'"),
        (lambda t, a=1.0: {"z": a * t}, DATA, {}, "no column 'z', which the model predicts"),
    ],
)
def test_bad_input_names_its_cause(model, data, options, message):
    with pytest.raises(rd.DataError, match=re.escape(message)):
        rd.fit(model, data, **options)


@pytest.mark.parametrize(
    ("choice", "patience", "shown"),
    [("auto", 1e9, False), ("auto", 0, True), (True, 1e9, True), (False, 0, False)],
)
def test_progress_shows_on_long_work(choice, patience, shown, monkeypatch, capsys):
    monkeypatch.setattr(progress, "PATIENCE", patience)
    rd.fit(line, DATA, progress=choice)
    out, err = capsys.readouterr()
    assert (out, "Fitting: step 0, SSE" in err) == ("", shown)


def test_progress_on_a_terminal_is_a_live_line(monkeypatch, capsys):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    rd.minimize(lambda x: x**2, 1.0, method="GD", steps=3, progress=True)
    err = capsys.readouterr().err
    assert "GD: step 0 of 3" in err
    assert "\x1b[" in err


def test_params_in_a_list_keep_their_bounds():
    bounded = (rd.Param(0.0), rd.Param(1.0, upper=1.5))
    assert rd.fit(lambda t, p=bounded: p[0] + p[1] * t, DATA).params["p"][1] == 1.5
    result = rd.fit(lambda t, p: p[0] + p[1] * t, DATA, start={"p": list(bounded)})
    assert result.params["p"][1] == 1.5
    with pytest.raises(rd.DataError, match="separate arguments"):
        rd.fit(lambda t, p: p[0] + p[1] * t, DATA, start={"p": [1, rd.Param(1, vary=False)]})


def test_a_model_that_keeps_its_parameters_is_left_with_the_best():
    class Line:
        def __call__(self, t, a=0.0, b=1.0):
            self.b = b
            return a + self.b * t

    rd.fit(line := Line(), DATA)
    assert isinstance(line.b, float)
    assert line.b == pytest.approx(BEST["b"])


def test_series_in_different_orders_are_refused():
    with pytest.raises(rd.DataError, match="different orders"):
        rd.fit(lambda t, b=1.0: b * t, {"t": pd.Series(T), "y": pd.Series(Y)[::-1]})


def test_a_structured_array_is_a_table():
    result = rd.fit(lambda t, a=0.0, b=1.0: a + b * t, np.rec.fromarrays([T, Y], names="t,y"))
    assert result.params == pytest.approx(BEST)


def test_ambiguous_outputs_are_named():
    with pytest.raises(rd.DataError, match="Return a dict"):
        rd.fit(lambda t, b=1.0: pd.DataFrame({"y": b * t}), DATA)
    with pytest.raises(rd.DataError, match="a name of its own"):
        rd.fit(lambda t, b=1.0: b * t, pd.DataFrame([[1.0, 2, 3]], columns=list("tyy")))


def test_a_count_that_would_be_fitted_is_named():
    with pytest.raises(rd.DataError, match=r"needs an integer.*and 'n' would be fitted"):
        rd.fit(lambda t, a=1, n=3: sum(a * t**i for i in range(n)), DATA)


def test_an_error_is_not_blamed_for_its_wording():
    def model(t, site, a=1.0):
        raise TypeError("an integer or a string of 'str'")

    with pytest.raises(TypeError, match="an integer or a string"):
        rd.fit(model, DATA | {"site": "north"})
