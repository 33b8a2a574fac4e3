"""NONMEM's events reach the model, and are not fitted."""

import numpy as np
import pandas as pd
import pytest

import retrodict as rd

TIME = [0, 1, 2, 4, 8]
LEVEL = [0, *(5 * np.exp(-0.2 * np.array(TIME[1:])))]


def bolus(TIME, V=15.0, k=0.1):
    return {"DV": 100 / V * np.exp(-k * TIME)}


def assert_exact(result, observations=4):
    assert result.params == pytest.approx({"V": 20, "k": 0.2})
    assert len(result.residuals) == observations


@pytest.mark.parametrize(
    "flags",
    [
        *({"EVID": [evid, 0, 0, 0, 0]} for evid in (1, 2, 3, 4)),
        *({"MDV": [mdv, 0, 0, 0, 0]} for mdv in (1, 100, 101)),
        {"evid": [1, ".", ".", ".", "."], "mdv": ["."] * 5},
        {"EVID": [0] * 5, "MDV": [True, False, False, False, False]},
        {"AMT": [100, ".", 0, ".", "."]},
    ],
    ids=str,
)
def test_events_are_not_measurements(flags, tmp_path):
    frame = pd.DataFrame({"TIME": TIME, "DV": LEVEL, **flags})
    numeric = frame.map(lambda x: int(x) if type(x) is bool else x)
    numeric.to_csv(tmp_path / "pk.csv", index=False)
    frame.to_excel(tmp_path / "pk.xlsx", index=False)
    for data in (frame, frame.to_dict("list"), tmp_path / "pk.csv", tmp_path / "pk.xlsx"):
        assert_exact(rd.fit(bolus, data))


def test_a_model_reads_the_doses_of_an_output_table(tmp_path):
    def dosed(TIME, AMT, V=15.0, k=0.1):
        return AMT[0] / V * np.exp(-k * TIME)

    rows = [
        "".join(f"{x:16.8E}" for x in (subject, t, 100 * subject * (t == 0), y * subject, t == 0))
        for subject in (1, 2)
        for t, y in zip(TIME, LEVEL, strict=True)
    ]
    header = "".join(f" {name:15}" for name in ("ID", "TIME", "AMT", "DV", "EVID"))
    (tmp_path / "1.tab").write_text("\n".join(["TABLE NO.  1", header, *rows]))
    assert_exact(rd.fit(dosed, tmp_path / "1.tab", y="DV", group="ID"), 8)


def test_whatever_stands_in_an_ignored_cell_is_ignored():
    data = {"TIME": TIME, "DV": [*LEVEL[:4], "BLQ"], "MDV": [1, 0, 0, 0, 1]}
    assert_exact(rd.fit(bolus, data, noise="lognormal"), 3)


def test_an_amount_on_every_row_is_a_covariate():
    assert_exact(rd.fit(bolus, {"TIME": TIME[1:], "DV": LEVEL[1:], "AMT": 100}))


def test_values_left_out_of_another_column_are_reported():
    data = {"TIME": TIME, "DV": 0, "EVID": [1, 0, 0, 0, 0], "C1": [5, *LEVEL[1:]]}
    assert "'C1' were left out" in rd.fit(bolus, data, columns={"DV": "C1"}).warnings[-1]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"AMT": [100, 0, 50, 0, 0]}, "index 2, column 'DV': the row has a dose in AMT"),
        ({"MDV": [1, 0, 2.5, 0, 0]}, "index 2, column 'MDV': NONMEM's MDV is 0 or 1"),
        ({"C": [".", ".", "C", ".", "."]}, "index 2, column 'C': NONMEM's IGNORE=C"),
    ],
)
def test_what_is_ambiguous_is_named(more, message):
    with pytest.raises(rd.DataError, match=message):
        rd.fit(bolus, {"TIME": TIME, "DV": LEVEL, **more})
