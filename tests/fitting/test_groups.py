"""Fits to many experiments at once."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal
from scipy.interpolate import interp1d
from scipy.optimize import lsq_linear

import retrodict as rd
from retrodict.fitting.model import replay
from retrodict.optimize.least_squares import schur as arrow

EACH = rd.Param(1.0, per_group=True)
T = np.array([0.0, 0.5, 1, 2, 4])


def decays(count, noise=0.01, seed=0):
    rng = np.random.default_rng(seed)
    well, t = np.repeat(np.arange(count), len(T)), np.tile(T, count)
    dose, k = rng.uniform(1, 3, count)[well], rng.uniform(0.3, 1.5, count)[well]
    y = dose * np.exp(-k * t) + 0.2 + rng.normal(0, noise, len(t))
    return {"well": well, "t": t, "dose": dose, "y": y}


def decay(t, dose, k=EACH, base=0.0):
    return rd.solve_ivp(lambda t, y: -k * y, (0, t.max()), [dose[0]], t_eval=t).y[0] + base


def line(t, a=EACH, c=0.0, b=EACH):
    return a + b * t + c * t * t


def assert_same_fit(found, known, rtol=1e-5):
    assert (found.names, found.dof, found.success) == (known.names, known.dof, True)
    assert_allclose(found.residuals, known.residuals, rtol=0, atol=rtol)
    assert_allclose(found.covariance, known.covariance, 100 * rtol, 1e-14)


@pytest.mark.parametrize("most_dense", [0, 1000])
@given(seed=st.integers(0, 2**32 - 1), bounded=st.booleans())
def test_ragged_groups_match_linear_regression(most_dense, seed, bounded):
    rng = np.random.default_rng(seed)
    site = rng.permutation(np.repeat(np.arange(6), rng.choice([4, 5, 19], 6)))
    t, y = rng.uniform(0, 3, len(site)), rng.normal(size=len(site))
    y[np.flatnonzero(site == 0)[0]] = np.nan
    lower = 0 if bounded else -np.inf
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrow, "MOST_DENSE", most_dense)
        start = {"b": rd.Param(1.0, lower, per_group=True)}
        result = rd.fit(line, {"site": site, "t": t, "y": y}, group="site", start=start)
    member, seen = site[:, None] == result.groups, ~np.isnan(y)
    X = np.column_stack([member, t * t, member * t[:, None]])[seen]
    known = lsq_linear(X, y[seen], ([-np.inf] * 7 + [lower] * 6, np.inf), "bvls", tol=1e-14)
    assert_allclose(result.residuals, known.fun, rtol=0, atol=1e-4)
    assert_allclose(result.predict()[seen], y[seen] + known.fun, rtol=0, atol=1e-4)
    free = known.active_mask == 0
    covariance = result.sse / result.dof * np.linalg.inv(X[:, free].T @ X[:, free])
    assert result.dof == seen.sum() - free.sum()
    assert_allclose(result.covariance[np.ix_(free, free)], covariance, 1e-6, 1e-10)
    assert result.at_bound == np.array(result.names)[~free].tolist()


@pytest.fixture
def traces(monkeypatch):
    """The group of each run of the model."""
    seen, record = [], replay.Replay._record

    def counted(self, kind, member, share):
        seen.append(kind.groups[member])
        return record(self, kind, member, share)

    monkeypatch.setattr(replay.Replay, "_record", counted)
    return seen


def test_one_trace_serves_a_thousand_groups_in_few_steps(traces):
    result = rd.fit(decay, decays(1000), group="well")
    assert (result.success, result.warnings, traces) == (True, [], [0])
    assert result.nfev <= 9
    assert abs(result.params["base"] - 0.2) < 3 * result.stderr["base"] < 1e-3
    assert len(result.to_json()) < 500_000


def test_threads_change_nothing(monkeypatch):
    results = []
    monkeypatch.setattr(replay, "WORTH_THREADS", -1)
    for threads in "13":
        monkeypatch.setenv("RETRODICT_THREADS", threads)
        results.append(rd.fit(decay, decays(150), group="well"))
    assert results[0].to_json() == results[1].to_json()


def branching(t, dose, k=EACH, base=0.0):
    if dose[0] > 2:
        return dose * np.exp(-k * t) + base
    return dose / np.exp(k * t) + base if k > 0.8 else base + dose * np.exp(-t) ** k


def plain_numbers(t, dose, k=EACH, base=0.0):
    return interp1d(t, dose)(0.1) * np.exp(-k * t) + base + dict.fromkeys(dose, 0)[dose[0]]


def root_of_zero(t, dose, k=EACH, base=0.0):
    return dose * np.exp(-(np.sqrt(k * t) ** 2)) + base


def through_pandas(t, dose, k=EACH, base=0.0):
    return pd.Series(dose).median() * np.exp(-k * t) + base


def changing(t, dose, k=EACH, base=0.0):
    t *= -k
    return dose * np.exp(t) + base


@pytest.mark.parametrize(
    "model", [branching, plain_numbers, root_of_zero, through_pandas, changing]
)
def test_whatever_a_model_does_with_its_columns(model):
    data = decays(8)
    assert_same_fit(rd.fit(model, data, group="well"), rd.fit(decay, data, group="well"))


def test_rows_may_come_in_any_order_and_repeat():
    data = pd.DataFrame(decays(20))
    mixed = pd.concat([data, data]).sample(frac=1, random_state=0)
    found, known = (rd.fit(decay, table, group="well") for table in (mixed, data))
    assert found.params["k"] == pytest.approx(known.params["k"], rel=1e-6)
    assert_allclose(found.residuals, known.residuals[mixed.index], atol=1e-6)


def test_a_model_that_reads_the_group_gets_its_rows():
    seen = {}

    def model(t, subject, sex, a=EACH):
        seen[subject[0]] = t.tolist(), sex[0]
        return a * t

    data = {"subject": list("BABA"), "sex": list("fmfm"), "t": [1, 2, 3, 4], "y": [2, 6, 6, 12]}
    assert rd.fit(model, data, group="subject").params["a"] == pytest.approx({"B": 2, "A": 3})
    assert seen == {"B": ([1, 3], "f"), "A": ([2, 4], "m")}


def dosed(t, amount, ke=EACH, lag=None):
    given = ~np.isnan(amount)
    times = t[given] if lag is None else t[given] + lag
    doses = rd.Event.at(times, lambda t, y, dose: y + dose, amount[given])
    return rd.solve_ivp(lambda t, y: -ke * y, (0, t.max()), [0], t_eval=t, events=doses).y[0]


def dose_rows(count, lag=0.0):
    rows = []
    for subject in range(count):
        ke, doses = 0.2 + 0.01 * subject, {0: 10.0, 4 + subject % 2: 5.0 + subject}
        rows += [(subject, t, amount, np.nan) for t, amount in doses.items()]
        for t in (0.5, 1, 3, 4.5, 6, 9):
            level = sum(a * np.exp(-ke * (t - at - lag)) for at, a in doses.items() if at + lag < t)
            rows.append((subject, t, np.nan, level))
    return pd.DataFrame(rows, columns=["id", "t", "amount", "level"]).sort_values(["id", "t"])


def test_dose_rows_among_the_observations(traces, tmp_path):
    result = rd.fit(dosed, dose_rows(6), group="id")
    assert result.params["ke"] == pytest.approx({i: 0.2 + 0.01 * i for i in range(6)}, rel=1e-6)
    assert (len(result.residuals), len(traces)) == (36, 2)
    assert result.nfev < 15
    lines = result.plot(tmp_path / "fit.png").axes[0].lines
    t, level = next(line for line in lines if line.get_label() == "fitted").get_data()
    assert_allclose(level[t > 4], (10 + 5 * np.exp(0.8)) * np.exp(-0.2 * t[t > 4]), 1e-5)


def test_a_lag_that_moves_doses_past_samples(monkeypatch):
    monkeypatch.setattr(arrow, "MOST_DENSE", 0)
    result = rd.fit(dosed, dose_rows(4, lag=0.3), group="id", start={"lag": 0.1}, sigma="fit")
    assert result.params["lag"] == pytest.approx(0.3, rel=1e-5)


@pytest.mark.parametrize("count", [4, 80])
def test_starts_and_fixed_values_by_group(count):
    data = decays(count)
    result = rd.fit(decay, data, group="well", start={"k": {0: 2.0}}, fixed={"k": {"2": 0.7}})
    assert (result.params["k"][2], result.stderr["k"][2], result.fixed) == (0.7, 0, ["k[2]"])
    assert len(result.names) == len(result.covariance) == count
    assert re.search(r"k\[2\] +0.7 +- +fixed", result.summary())
    again = rd.fit(decay, data, group="well", fixed={"k": result.params["k"]})
    assert (again.names, again.params["k"]) == (["base"], result.params["k"])
    assert again.params["base"] == pytest.approx(result.params["base"], rel=1e-4)


def test_arrays_and_counts_by_group():
    def model(t, c=rd.Param([0.0, 0.0], per_group=True), n=1):  # noqa: B008
        return c[0] + c[1] * sum(t for _ in range(n))

    data = {"g": list("aabb"), "t": [0, 1, 0, 1], "y": [1, 3, 2, 8]}
    result = rd.fit(model, data, group="g", fixed={"n": {"a": 1, "b": 2}}, sigma=1)
    assert result.names == ["c[a][0]", "c[a][1]", "c[b][0]", "c[b][1]"]
    assert_allclose(list(result.params["c"].values()), [[1, 2], [2, 3]])
    assert_allclose(result.predict(t=[2], g="b"), [14])


@pytest.mark.parametrize("count", [3, 70])
def test_tangles_within_and_across_groups(count):
    data = decays(count)
    known = rd.fit(lambda t, k=EACH, V=EACH: np.exp(-k * t) / V, data, y="y", group="well")
    for F in (1.0, EACH):
        result = rd.fit(
            lambda t, k=EACH, V=EACH, F=F: F * np.exp(-k * t) / V, data, y="y", group="well"
        )
        assert result.dof == known.dof
        assert set(result.stderr["V"].values()) == {np.inf}
        assert result.stderr["k"] == pytest.approx(known.stderr["k"], rel=1e-4)
        assert any(re.search(r"only V\[0\]/F(\[0\])? = ", text) for text in result.warnings)
        assert_allclose(
            result.confidence_band(t=T, well=1), known.confidence_band(t=T, well=1), 1e-4
        )


@pytest.mark.parametrize("count", [6, 70])
def test_a_group_with_no_values_or_wild_ones_is_named(count):
    data = decays(count)
    data["y"][data["well"] == 1] = np.nan
    data["y"][data["well"] == 3] += [0.5, -0.5, 0.5, -0.5, 0.5]
    result = rd.fit(decay, data, group="well")
    assert result.stderr["k"][1] == np.inf
    assert "poor for well 3," in result.warnings[0]
    assert any("do not change with 'k[1]'" in warning for warning in result.warnings)


def test_predictions_by_group():
    data = decays(3)
    result = rd.fit(decay, data, group="well")
    k, base, dose = result.params["k"], result.params["base"], data["dose"][::5]
    assert_allclose(result.predict(t=[9], well=2), dose[2] * np.exp(-9 * k[2]) + base)
    assert_allclose(result.predict(well=1, dose=7), 7 * np.exp(-T * k[1]) + base)
    assert_allclose(result.predict(t=1, well=[2, 0]), dose[[2, 0]] / np.exp([k[2], k[0]]) + base)
    with pytest.raises(rd.DataError, match=r"say which, as in predict\(well=0"):
        result.predict(t=[1, 2])
    with pytest.raises(rd.DataError, match="well is 7, which is not one of the groups"):
        result.predict(well=7)


@pytest.mark.parametrize(
    ("cells", "keys"),
    [
        (["2", "1"], [2, 1]),
        (["0.5", " 1"], [0.5, 1]),
        (["1", "1b"], ["1", "1b"]),
        (["none", "NA"], ["none", "NA"]),
        (["90071992547409931", "90071992547409932"], [90071992547409931, 90071992547409932]),
    ],
)
def test_keys_keep_their_types_in_tables_and_in_results(cells, keys, tmp_path):
    (tmp_path / "data.csv").write_text("ID,y\n" + "".join(f"{cell},1\n" for cell in cells * 2))
    for data in (tmp_path / "data.csv", pd.DataFrame({"id": keys * 2, "y": 1.0})):
        rd.fit(lambda c=EACH: c, data, group="id").save(tmp_path / "fit.json")
        found = list(rd.FitResult.load(tmp_path / "fit.json").params["c"])
        assert found == keys
        assert list(map(type, found)) == list(map(type, keys)) or 0.5 in keys


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        ("1,,2", {}, "row 3, column 'g': the cell is empty"),
        ("1,NA,2", {}, "has no group"),
        ("1.1,1.10,2", {}, "may be one group or two"),
        ("1,1,2", {"group": None, "y": "y"}, "no column is named as the group"),
        ("1,1,2", {"group": "h"}, "no column 'h'"),
        ("1,1,2", {"group": ["g", "y"]}, "name of one column"),
        ("1,1,2", {"start": {"c": {3: 1.0}}}, "given for 3, which is not one of the groups"),
        ("1,1,2", {"start": {"d": {1: 1.0}}}, "'d' has no value for 2"),
        ("1,1,2", {"start": {"c": {1: [1.0, 2.0]}}}, "same shape in every group"),
    ],
)
def test_bad_groups_name_their_cause(cells, options, message, tmp_path):
    (tmp_path / "data.csv").write_text("g,y\n" + "".join(f"{c},1\n" for c in cells.split(",")))
    with pytest.raises(rd.DataError, match=re.escape(message)):
        rd.fit(lambda c=EACH, d=None: c, tmp_path / "data.csv", **{"group": "g"} | options)


def test_a_failing_group_is_named_and_a_failing_trial_rejected():
    def blow_up(t, y0, k=0.4):
        return rd.solve_ivp(lambda t, y: k * y**2, (0, 1.5), [y0[0]], t_eval=t).y[0]

    t, y0 = np.tile([0.5, 1, 1.5], 3), np.repeat([0.5, 1, 0.2], 3)
    data = {"run": np.repeat(list("abc"), 3), "t": t, "y0": y0, "y": y0 / (1 - 0.6 * y0 * t)}
    assert rd.fit(blow_up, data, group="run").params["k"] == pytest.approx(0.6)
    with pytest.raises(rd.SolveError, match=r"k = 1\): For run b: "):
        rd.fit(blow_up, data, group="run", start={"k": 1})


def test_a_large_result_is_saved_as_factors_and_loads_whole(tmp_path):
    data = decays(210)
    result = rd.fit(decay, data, group="well", start={"k": rd.Param(1, 0.4, per_group=True)})
    result.save(tmp_path / "fit.json")
    loaded = rd.FitResult.load(tmp_path / "fit.json", decay, data)
    assert result.at_bound
    assert_equal(loaded.covariance, result.covariance)
    assert loaded.summary() == result.summary()
    assert_equal(loaded.prediction_band(well=3), result.prediction_band(well=3))
    assert loaded.profile("base") == pytest.approx(result.profile("base"))


def test_a_jitted_model_is_traced_once_for_many_fits(traces):
    model = rd.jit(decay)
    first = rd.fit(model, decays(5), group="well")
    assert rd.fit(model, decays(5), group="well").to_json() == first.to_json()
    other = rd.fit(model, decays(7, seed=1), group="well")
    assert traces == [0]
    assert_same_fit(other, rd.fit(decay, decays(7, seed=1), group="well"))
    gappy = decays(5)
    gappy["y"][::5] = np.nan
    for data, options in (
        (gappy, {}),
        (decays(5), {"fixed": {"base": 0.1}}),
        (decays(5), {"fixed": {"base": 0.2}}),
        (decays(5), {"sigma": "fit"}),
        (decays(5), {"start": {"k": rd.Param(1.0)}}),
    ):
        assert_same_fit(*(rd.fit(f, data, group="well", **options) for f in (model, decay)))


def test_a_few_hard_groups_cost_the_others_nothing():
    """In some of these subjects the best absorption rate is infinite."""
    rng, t = np.random.default_rng(2), np.array([0.25, 0.5, 1, 2, 4, 6, 9, 12, 24])

    def level(t, lKe=-2.5, lKa=rd.Param(0.5, per_group=True), lV=EACH):  # noqa: B008
        ke, ka = np.exp(lKe), np.exp(lKa)
        return 25 / np.exp(lV) * ka / (ka - ke) * (np.exp(-ke * t) - np.exp(-ka * t))

    truth = -2.45, rng.normal(0.5, 0.8, (600, 1)), rng.normal(1, 0.2, (600, 1))
    y = level(t, *truth) + rng.normal(0, 0.7, (600, 9))
    data = {"id": np.arange(600).repeat(9), "t": np.tile(t, 600), "y": y.ravel()}
    result = rd.fit(level, data, group="id")
    assert (result.success, max(result.params["lKa"].values()) > 4) == (True, True)
    assert result.nfev <= 9
    at_truth = level(t, result.params["lKe"], *truth[1:]) - y
    assert np.all(np.sum(result.residuals.reshape(600, 9) ** 2 - at_truth**2, axis=1) < 0)


def test_labels_that_look_alike():
    names = ["Zoë B", "Zoe\u0308\u00a0B ", "zoë b", "Total"]
    result = rd.fit(lambda c=EACH: c, {"g": names, "y": [1, 3, 5, 9]}, group="g")
    assert result.params["c"] == pytest.approx({"Zoë B": 2, "zoë b": 5, "Total": 9})
    assert "'Zoë B' and 'zoë b' were fitted as two groups" in result.warnings[-2]
    assert "The row 'Total'" in result.warnings[-1]


@pytest.mark.parametrize("seed", [0, 4])
def test_groups_are_not_blamed_for_a_bad_shared_step(seed, monkeypatch):
    def two_phases(t, a=EACH, fast=1.0, slow=0.1, share=rd.Param(0.5, 0, 1)):  # noqa: B008
        return a * (share * np.exp(-fast * t) + (1 - share) * np.exp(-slow * t))

    rng, g = np.random.default_rng(seed), np.arange(30).repeat(8)
    t, a = rng.uniform(0.05, 5, 240), rng.lognormal(2.3, 0.7, 30)[g]
    data = {"g": g, "t": t, "y": two_phases(t, a, 3, 0.3, 0.7) + rng.normal(0, 0.1, 240)}
    dense = rd.fit(two_phases, data, group="g")
    monkeypatch.setattr(arrow, "MOST_DENSE", 0)
    result = rd.fit(two_phases, data, group="g")
    assert (result.success, result.sse) == (True, pytest.approx(dense.sse))
    assert result.nfev < 60


def test_a_model_that_records_its_rows_sees_every_group():
    seen = []

    def model(t, dose, k=EACH, base=0.0):
        seen.append(dose)
        return dose * np.exp(-k * t) + base

    rd.fit(model, data := decays(4), group="well")
    assert {float(dose[0]) for dose in seen} == set(data["dose"])


def test_a_column_written_as_text_is_read_for_each_group():
    def model(t, dose, k=1.0):
        return k * t * {"1.0": 2, "2.0": 3}.get(str(dose[0]), 5)

    data = {"g": [0, 1, 2], "t": [1.0, 1, 1], "dose": [1, 2, 3], "y": [8, 12, 20]}
    assert rd.fit(model, data, group="g").params["k"] == pytest.approx(4)
