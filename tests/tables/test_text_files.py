"""Files as people save them give the clean table, or a message that names the cause."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import retrodict as rd
from retrodict.tables.table import as_table

CLEAN = {"t": [1, 2.5, 1230], "y": [0.125, np.nan, -7.25]}


def read(source):
    table = as_table(source, ["t"])
    return {name: table.numbers(table.find(name, "", "")) for name in CLEAN}


def assert_clean(source):
    for name, values in read(source).items():
        assert_array_equal(values, CLEAN[name])


def saved(folder, content, name="data.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


VARIANTS = {
    "plain": "t,y\n1,0.125\n2.5,\n1230,-7.25\n",
    "windows": "\ufefft,y\r\n1,0.125\r\n2.5,\r\n1230,-7.25",
    "tabs": "t\ty\n1\t0.125\n2.5\t\n1230\t-7.25\n",
    "aligned": "   t      y\n   1  0.125\n 2.5     NA\n1230  -7.25\n",
    "savetxt": "# t y\n1.0e+00 1.25e-01\n2.5e+00 nan\n1.23e+03 -7.25e+00\n",
    "decimal commas": "t;y\n1;0,125\n2,5;\n1 230;−7,25\n",
    "quoted decimal commas": 't,y\n1,"0,125"\n"2,5",\n1230,"-7,25"\n',
    "thousands": 't,y\n1,0.125\n2.5,n/a\n"1,230",-7.25\n',
    "title": "Run 4, 12 May\nTemperature;25\n\nt;y\n1;0.125\n2.5;#N/A\n1230;-7.25\n",
    "empty rows and columns": ",,,\n,t,y,\n,1,0.125,\n\n,,,\n,2.5,-,\n,1230,-7.25,\n,,,\n",
    "names": ' T , "Y"\n1, 0.125\n2.5, NaN\n1230, -7.25\n',
    "comments": "# made by hand\nt,y\n1,0.125\n# lid opened, briefly\n2.5\n1230,-7.25\n",
    "notes": 't,note,y\n1,"a, b\nc",0.125\n2.5,,\n1230,fine,-7.25\n',
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_give_the_clean_table(variant, tmp_path):
    assert_clean(saved(tmp_path, VARIANTS[variant]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("t,y\n1,2\n\n3,<0.1\n", "data.csv, row 4, column 'y': '<0.1' is not a number. Correct"),
        ("t,y\nmin,mg\n1,2\n", "row 2, column 't': 'min' is not a number"),
        ("t,y\n1,2\nt,y\n3,4\n", "row 3, column 't': 't' is not a number"),
        ("t,y\n01/02/2024,2\n", "time elapsed"),
        ("t,y\n1,2,5\n2,3,5\n", "row 2 has more cells than the header"),
        ("t;y\n1.230;2,5\n", "row 2, column 't': '1.230' could be 1.23 or 1230"),
        ("t\ty\n1,230\t2.5\n", "'1,230' could be 1230 or 1.23"),
        ("t,y,y\n1,2,3\n", "2 columns that could be 'y'"),
        ("time,y\n1,2\n", "data.csv has no column 't'"),
        ("1,2\n3,4\n", "has no header"),
        ("t,y\n", "has no rows"),
        ("", "is empty"),
        ('t,y\n1,"2\n3,4\n', "quotation marks"),
        ("t,y (µg)\n1,2\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_faults_are_named(content, message, tmp_path):
    with pytest.raises(rd.DataError, match=re.escape(message)):
        read(saved(tmp_path, content))


def test_files_that_cannot_be_read_are_named(tmp_path):
    for path, message in [
        (tmp_path / "absent.csv", "Cannot read .*absent.csv"),
        (tmp_path, "Cannot read"),
        (saved(tmp_path, "t,y", "bad.xlsx"), "not a readable xlsx"),
        (saved(tmp_path, "t,y", "old.xls"), "Save it as xlsx or CSV"),
    ]:
        with pytest.raises(rd.DataError, match=message):
            read(path)


def test_a_stray_word_in_an_input_is_an_error_but_labels_are_not(tmp_path):
    table = as_table(saved(tmp_path, "t,site\n1,none\n2,7\nthree,east\n"), ["t"])
    assert table.values(1).tolist() == ["none", "7", "east"]
    with pytest.raises(rd.DataError, match="row 4, column 't': 'three'"):
        table.values(0)


def test_the_sheet_with_the_columns_is_read(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["Run 4"]}).to_excel(book, sheet_name="Notes")
        pd.DataFrame(CLEAN).to_excel(book, sheet_name="Monday", startrow=2, startcol=1)
        (2 * pd.DataFrame(CLEAN)).to_excel(book, sheet_name="Tuesday")
    assert_clean(path)
    (warning,) = rd.fit(lambda t, a=1.0: a * t, path).warnings
    assert "Only sheet 'Monday'" in warning


def test_missing_values_in_memory():
    assert_clean(pd.DataFrame(CLEAN).convert_dtypes())
    assert_clean(pd.DataFrame(CLEAN).assign(note="x"))
    assert_clean({"t": CLEAN["t"], "y": np.ma.array([0.125, 9, -7.25], mask=[0, 1, 0])})


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5),
    st.sampled_from([",.", ";.", ";,", "\t.", "\t,", "|.", " ."]),
)
def test_what_pandas_writes_is_read_exactly(tmp_path_factory, values, marks):
    frame = pd.DataFrame({"t": np.arange(len(values)) + 0.5, "y": values})
    path = tmp_path_factory.mktemp("table") / "data.csv"
    frame.to_csv(path, sep=marks[0], decimal=marks[1], index=False)
    assert_array_equal(read(path)["y"], values)
