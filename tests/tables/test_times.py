"""Dates, clock times and durations become numbers in the unit that the user names."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import retrodict as rd
from retrodict.tables.sources import as_table


def read(data, name, **options):
    table = as_table(data, [name], name, **options)
    return table.values(table.find(name, "", ""))


@pytest.mark.parametrize(
    ("cells", "asked", "expected"),
    [
        ("0:01:30|1:00:00|36:00:00|-0:00:30", "in minutes", [1.5, 60, 2160, -0.5]),
        ("01:30.5|00:00:02,25", "in seconds", [90.5, 2.25]),
        ("1:30|90:00", "as %M:%S in minutes", [1.5, 90]),
        ("1:30|90:00", "as %H:%M in hours", [1.5, 90]),
        ("0 days 01:00:00|1 day, 2:00:00|NA", "in hours", [1, 26, np.nan]),
        ("23:00:00|0:30:00|20:00:00|01:00:00", "in elapsed hours", [0, 1.5, 21, 26]),
        ("11:30 PM|12:15 AM|12:00 pm", "in elapsed minutes", [0, 45, 750]),
        ("2024-03-01|2024-02-28", "in elapsed days", [2, 0]),
        ("2024-05-01T18:00:00|2024-05-01 18:00:00.25", "in elapsed milliseconds", [0, 250]),
        ("2024-03-31T01:30+01:00|2024-03-31T03:30+02:00", "in elapsed hours", [0, 1]),
        ("2024-03-31T00:30Z|2024-03-31 02:30:00 UTC", "in elapsed hours", [0, 2]),
        ("01/02/2024|01/03/2024", "as %d/%m/%Y in elapsed days", [0, 29]),
        ("01/02/2024|01/03/2024", "as %m/%d/%Y in elapsed days", [0, 1]),
    ],
)
def test_times_are_read(cells, asked, expected, tmp_path):
    (path := tmp_path / "log.csv").write_text("y;t\n1;" + cells.replace("|", "\n1;"))
    for data in (path, {"t": cells.split("|")}):
        assert_allclose(read(data, f"t {asked}"), expected)


@pytest.mark.parametrize(
    ("cells", "asked", "message"),
    [
        ("1:30|2:00", "in hours", "could be hours and minutes, or minutes and seconds"),
        ("01/02/2024", "in elapsed days", "Give its form"),
        ("01/02/2024|01/13/2024", "as %d/%m/%Y in elapsed days", "index 1, column 't'"),
        ("2024-01-01", "in days", "ask for 'elapsed days'"),
        ("2024-01-01T10:00Z|2024-01-01T11:00", "in elapsed hours", "without a time zone, after"),
        ("2024-01-01T10:00|11:00:00", "in elapsed hours", "a time without a date, after"),
        ("08:00:00|12:00:00|08:00:00", "in elapsed hours", "out of order, or of the next day"),
        ("9" * 30 + ":00:00", "in hours", "out of range"),
        ("5|6", "in hours", "is neither an ISO date"),
    ],
)
def test_what_is_ambiguous_is_named(cells, asked, message):
    with pytest.raises(rd.DataError, match=message):
        read({"t": cells.split("|")}, f"t {asked}")


def test_pandas_times():
    stamps = pd.date_range("2024-03-31", periods=4, freq="h", tz="Europe/Paris")  # Clocks change.
    for times in (stamps, stamps.tz_convert(None), stamps - stamps[0]):
        frame = pd.DataFrame({"t": times, "y": 1.0})
        for data in (frame, frame.set_index("t"), {"t": times}):
            assert_allclose(read(data, "t in elapsed hours"), [0, 1, 2, 3])
        gapped = frame.assign(t=frame.t.where(frame.index != 1))
        assert_allclose(read(gapped, "t in elapsed hours"), [0, np.nan, 2, 3])


def test_dates_in_a_column_of_their_own_are_not_ignored():
    data = {"Date": ["2024-05-01", "2024-05-03"], "Time": ["09:00:00", "10:00:00"]}
    with pytest.raises(rd.DataError, match=re.escape("'Date + Time in elapsed hours'")):
        read(data, "Time in elapsed hours")
    assert_allclose(read(data, "Date + Time in elapsed hours"), [0, 49])


def test_time_elapses_within_each_group():
    data = {"id": list("ABAB"), "t": ["09:00:00", "23:00:00", "11:00:00", "02:00:00"]}
    assert_allclose(read(data, "t in elapsed hours", group="id"), [0, 0, 2, 3])


def test_an_unnamed_column_of_stamps(tmp_path):
    pd.DataFrame({"y": [1, 2]}, pd.date_range("2024", periods=2)).to_csv(tmp_path / "log.csv")
    assert_allclose(read(tmp_path / "log.csv", "t in elapsed hours"), [0, 24])


@pytest.mark.parametrize(
    "times",
    [("2024-05-01T18:00:00", "2024-05-01T21:00:00"), ("18:00", "21:00"), ("6:00 PM", "9:00 PM")],
)
def test_the_cure_in_the_error_works_and_is_saved(times, tmp_path):
    def model(t, k=1.0):
        return k * t

    (path := tmp_path / "log.csv").write_text("t,y\n{},0\n{},6\n".format(*times))
    with pytest.raises(rd.DataError, match="row 2, column 't'") as caught:
        rd.fit(model, path)
    (phrase,) = re.findall(r"NAME: '(.*?)'", str(caught.value))
    rd.fit(model, path, columns={"t": phrase}).save(tmp_path / "fit.json")
    assert_allclose(rd.FitResult.load(tmp_path / "fit.json", model, path).predict(), [0, 6])
