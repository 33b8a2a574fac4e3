"""pandas on traced values, against pandas on plain ones."""

import math

import numpy as np
import pandas as pd
import pytest
from support import both_modes, close

import retrodict as rd

SEEN = pd.Series([1.0, np.nan, 3.0, 0.5, -2.0, 4.0], index=[5, 3, 1, 0, 2, 4], name="seen")
OTHER = pd.Series([0.5, 1.5, 2.5, 3.5], index=[2, 3, 4, 7])
TABLE = pd.DataFrame({"a": [1.0, 2, 4], "b": [3.0, np.nan, 6]}, index=[10, 20, 30])
STUDY = pd.DataFrame({"who": list("xyxyzz"), "t": range(6), "seen": [1, 2, np.nan, 4, 5, 7]})
DOSES = pd.Series([0.0, 5.0, 2.0, 1.0], index=[1, -1, 0, 2])
INPUTS = pd.DataFrame({"u": [1.0, 2, np.nan, 8], "v": [3, 4, 5, 6]}, index=[-0.5, 0.5, 1.0, 1.5])
NOTES = pd.DataFrame({"note": list("abc"), "dose": [1.0, 2.0, 4.0]})


def by_column(y):
    table = STUDY.copy()
    table["model"] = y
    table["miss"] = (table.model - table["seen"]) ** 2
    table.model = table.model * y[0]
    return table.groupby("who")[["miss", "model"]].mean().to_numpy()


def by_cell(y):
    table, series = TABLE.copy(), pd.Series(0.0, index=list("abc"))
    table.loc[20, "b"] = y[0]
    table.iloc[0] = y[1:3]
    table.loc[table.a > 3, "a"] = y[3]
    table.at[30, "b"] *= y[4]
    table["c"] = y[5]
    series["b"] = y[0] * y[1]
    series.iloc[0] += y[2]
    return table.values, series.values


def in_place(y):
    series = alias = SEEN.copy()
    series -= y
    series *= y[0]
    series += OTHER * y[1]
    return alias.fillna(7).to_numpy()


ANYWHERE = {
    "skips NaN": lambda y: [((SEEN - y) ** 2).sum(), (y * SEEN).mean(), (SEEN * y).max()],
    "spread": lambda y: [(SEEN * y).std(), (SEEN * y).var(ddof=0), (SEEN * y).sem()],
    "numpy delegates": lambda y: [np.sum(SEEN * y), np.mean(SEEN - y), np.std(SEEN * y)],
    "aligns": lambda y: (SEEN * y - OTHER * y[0]).sum(),
    "reordered": lambda y: (SEEN * y * SEEN.sort_index()).sum(),
    "labels": lambda y: [(SEEN * y)[5], (SEEN * y).loc[0], (SEEN * y).iloc[2:].sum()],
    "by column": lambda y: ((TABLE * y[0] - (TABLE * y[1]).mean()) ** 2).sum().values,
    "by row": lambda y: (TABLE - y.reshape(3, 2)).sum(axis=1).to_numpy(),
    "row means": lambda y: (TABLE * y[:2]).mean(axis="columns").values,
    "ufuncs": lambda y: [np.exp(SEEN * y[0]).sum(), np.maximum(y, SEEN).sum(), abs(SEEN - y).sum()],
    "running": lambda y: (SEEN * y).cumsum().iloc[2:].values,
    "shift": lambda y: [(SEEN * y).diff().sum(), (SEEN * y).shift(2).sum()],
    "built": lambda y: (pd.Series(y, index=[0, 1, 2, 3, 4, 5]) * SEEN).sum(),
    "named states": lambda y: (s := pd.Series(y[:2], index=["a", "b"])).a * s["b"] + (s * 2).b,
    "frame": lambda y: (
        (pd.DataFrame(y.reshape(3, 2), TABLE.index, ["b", "a"]) * TABLE).sum().values
    ),
    "from a dict": lambda y: pd.DataFrame({"p": y, "q": y**2, "r": 1.0}).prod(axis=1).values,
    "product": lambda y: (TABLE.fillna(1) @ y[:2]).loc[20] + (y[:3] @ TABLE.fillna(0))["b"],
    "methods": lambda y: TABLE.mul(y[:3], axis=0).sub(y[3]).sum().sum(),
    "transposed": lambda y: (TABLE * y[0]).T.sum().values,
    "concat": lambda y: pd.concat([SEEN * y, OTHER * y[1]]).sum(),
    "to NumPy": lambda y: np.nansum(np.asarray(SEEN * y)) + np.dot(OTHER * y[0], y[:4]),
    "iloc": lambda y: DOSES.iloc[int(y[0] + 1)] * y[1] + INPUTS.iloc[int(y[0] + 1), 1],
    "loc": lambda y: DOSES.loc[int(y[0])] * y[1] + DOSES[int(y[1])] + DOSES.at[int(y[0])],
    "row": lambda y: INPUTS.iloc[int(y[0] + 1)]["v"] * y[1] + INPUTS.iloc[int(y[1] + 1)].v,
    "row with text": lambda y: NOTES.loc[int(y[0] + 1)]["dose"] * y[1],
    "cell": lambda y: NOTES.loc[int(y[0] + 1), "dose"] * y[1],
    "get": lambda y: DOSES.get(int(3 * y[0]), -1.0) * y[1],
    "asof": lambda y: INPUTS.u.asof(y[0] + 1) * y[1] + INPUTS.asof(y[1] + 0.3)["v"],
    "last before": lambda y: INPUTS.v.loc[: y[0] + 1].iloc[-1] * y[1],
    "mask": lambda y: INPUTS.loc[INPUTS.v <= 5 + y[0], "v"].sum() * y[1],
    "searchsorted": lambda y: INPUTS.v.iloc[INPUTS.index.searchsorted(y[0]) - 1] * y[1],
    "last row": lambda y: INPUTS.loc[: y[0] + 1].iloc[-1]["v"] * y[1],
    "rows by a mask": lambda y: [
        NOTES[NOTES.dose <= 2 + y[0]].iloc[-1].dose * y[1],
        INPUTS[INPUTS.v <= 5 + y[0]]["u"].sum() * y[1],
        (INPUTS.u[INPUTS.v > 4 + y[0]] * y[1]).max(),
        INPUTS.v[INPUTS.index <= y[0] + 1].tail(1).item() * y[1],
        0.0 if INPUTS[INPUTS.index < y[0]].empty else y[1],
    ],
    "nearest": lambda y: [
        INPUTS.v.iloc[(INPUTS.u - 3 * y[0]).abs().argmin()] * y[1],
        INPUTS.v[(INPUTS.u - 3 * y[0]).abs().idxmax()] * y[1],
        *[INPUTS.index.get_indexer(y, method) for method in ("nearest", "pad", "bfill")],
    ],
    "time along the rows": lambda y: INPUTS.T.iloc[1, int(y[0] + 1)] * y[1],
    "membership": lambda y: [y[1] if int(2 * y[0]) in x else 0.0 for x in (DOSES, DOSES.index)],
    "isna": lambda y: np.where(pd.isna(y * SEEN.values), 0.0, y),
}
OUTER_CODE = {
    "columns": by_column,
    "cells": by_cell,
    "in place": in_place,
    "dropna": lambda y: (SEEN * y).dropna().to_numpy(),
    "fillna": lambda y: (SEEN * y).fillna(y[0]).values + SEEN.fillna(y[1]).values,
    "selected": lambda y: (r := SEEN - y)[r > 0].sum() + r.where(r < 1, y[0]).sum(),
    "clip": lambda y: [(SEEN * y).clip(0, 1).sum(), np.clip(SEEN, y[0], 5).sum()],
    "order": lambda y: [(SEEN * y).median(), (SEEN * y).sort_values().iloc[0], (SEEN * y).idxmax()],
    "quantile": lambda y: (SEEN * y).quantile(0.3),
    "fill_value": lambda y: (SEEN * y).add(OTHER, fill_value=1.0).sum(),
    "groupby": lambda y: ((STUDY.seen - y) ** 2).groupby(STUDY.who).sum().values,
    "transform": lambda y: (STUDY.t * y).groupby(STUDY.who).transform("mean").values,
    "assign": lambda y: STUDY.assign(m=y).m.sum(),
    "apply": lambda y: STUDY.apply(lambda row: row.seen * np.exp(y[0] * row.t), axis=1).sum(),
    "map": lambda y: STUDY.who.map({"x": y[0], "y": y[1] ** 2}).mean(),
    "merge": lambda y: pd.DataFrame({"t": range(6), "m": y}).merge(STUDY[::2], on="t").m.values,
    "count": lambda y: (SEEN * y).count() * y[0] + (SEEN * y).mean(skipna=True),
    "stack": lambda y: (TABLE * y[:2]).stack().sum() + np.mean((TABLE.fillna(1) * y[0]).values),
    "types": lambda y: [
        STUDY.assign(m=y).select_dtypes(float).sum().sum(),
        y[0] * ((SEEN * y).dtype == float) * pd.api.types.is_scalar(y[0]),
    ],
    "query": lambda y, least=2: STUDY.assign(m=y).query("t > @least").m.sum(),
    "math": lambda y: (OTHER * y[0]).apply(math.exp).sum(),
    "nullable": lambda y: (SEEN.astype("Float64") * y).sum(),
    "reindex": lambda y: (OTHER * y[0]).reindex(SEEN.index).sum(),
}


@pytest.mark.parametrize("name", ANYWHERE)
def test_idiom(check, name):
    check(ANYWHERE[name])


@pytest.mark.parametrize("name", OUTER_CODE)
def test_idiom_of_outer_code(check, name):
    check(OUTER_CODE[name], model=False)


@pytest.mark.parametrize(
    ("f", "name"),
    [
        (lambda y: (SEEN * y).rolling(2).mean().sum(), "rolling.mean"),
        (lambda y: (SEEN * y).nlargest(2).sum(), "nlargest"),
        (lambda y: (SEEN * y).skew(), "skew"),
        (lambda y: (SEEN * y).interpolate().sum(), "interpolate"),
        (lambda y: (SEEN * y).corr(OTHER), "corr"),
        (lambda y: SEEN.groupby(SEEN * y).sum().sum(), "groupby|sum"),
        (lambda y: pd.to_timedelta(y[0], "s").seconds, "to_timedelta"),
    ],
)
def test_the_rest_is_refused_by_name_through_any_handler(f, name):
    def guarded(y):
        try:
            return f(y)
        except Exception:
            return 0.0

    with pytest.raises(rd.TraceError, match=name):
        rd.grad(guarded)(np.arange(1.0, 7.0))


def test_a_missing_label_reaches_the_models_own_handler():
    def rate(y, t, scale):
        try:
            return scale * DOSES.loc[int(t)]
        except KeyError:
            return 0.0

    value, slope = rd.value_and_grad(lambda k: rd.odeint(rate, 0.0, [0, 6], (k,))[-1, 0])(2.0)
    close([value, slope], [6, 3])


@both_modes
def test_arguments_and_results_keep_their_labels(mode):
    gradient = rd.grad(lambda p: p["b"] ** 2 + 3 * p.a, mode=mode)(pd.Series({"a": 1.0, "b": 2.0}))
    assert gradient.to_dict() == {"a": 3, "b": 4}
    scaled = rd.jit(lambda k, table: k * table)
    for k, table in [(2.0, TABLE), (3.0, TABLE), (3.0, TABLE.rename(columns=str.upper))]:
        pd.testing.assert_frame_equal(scaled(k, table), k * table)


def test_a_column_that_a_loss_stores_is_plain_afterwards():
    table = STUDY.copy()

    def loss(k):
        table["model"] = k * table.t
        return ((table.model - table.seen) ** 2).sum()

    for f in (rd.value_and_grad(loss), rd.jit(rd.value_and_grad(loss))):
        for k in (1.0, 2.0, 3.0):
            assert f(k)[1] == pytest.approx((2 * (k * STUDY.t - STUDY.seen) * STUDY.t).sum())
            pd.testing.assert_series_equal(table.model, k * STUDY.t, check_names=False)
