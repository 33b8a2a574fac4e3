"""Files as people save them give the clean table, or a message that names the cause."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import retrodict as rd
from retrodict.tables.sources import as_table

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
    "returns": "t,y\r1,0.125\r2.5,\r1230,-7.25\r\x1a",
    "blank in aligned": "t      y      z\n1      0.125  1\n2.5           2\n1230   -7.25  3\n",
    "blank first in aligned": " z     t      y\n       1  0.125\n 5   2.5\n    1230  -7.25\n",
    "spaces in aligned cells": "t      run id  y\n1      A 1     0.125\n2.5    A 2\n"
    "1 230  A 3     -7.25",
    "units in names": "t y z (m s)\n1 0.125 0\n2.5 . 0\n1230 -7.25 0\n",
    "stamps in aligned": "t     when              y\n1     2024-01-01 10:00  0.125\n"
    "2.5   2024-01-01 11:00  NA\n1230  2024-01-01 12:00  -7.25\n",
    "printed by pandas": pd.DataFrame(CLEAN).to_string(),
    "pandas' index": pd.DataFrame(CLEAN).to_csv(),
    "R's row names": '"t" "y"\n"1" 1 0.125\n"2" 2.5 NA\n"3" 1230 -7.25\n',
    "R's row names and tabs": '"t"\t"y"\n"a"\t1\t0.125\n"b"\t2.5\tNA\n"c"\t1230\t-7.25\n',
    "markdown": "| t | y |\n|---|---|\n| 1 | 0.125 |\n| 2.5 | |\n| 1230 | -7.25 |\n",
    "units": "t,y\nmin,mg\n1,0.125\n2.5,\n1230,-7.25\n",
    "units in brackets": "t y\n[1/s] (-)\n---- ----\n1 0.125\n2.5 NA\n1230 -7.25\n",
    "one unit": "t;y\n;10^3/µL\n1;0,125\n2,5;\n1230;-7,25\n",
    "tabs in the header alone": "t\ty\n1 0.125\n2.5 NA\n1230 -7.25\n",
    "hash": "#t,y\n#s,V\n1,0.125\n2.5,\n1230,-7.25\n",
    "remarks on the names": "# t measured\n# t y\n# then t drifted\n1 0.125\n2.5 nan\n1230 -7.25\n",
    "labels after a gap": "id,t,y\n1,1,0.125\n1,2.5,\n\nB,1230,-7.25\n",
    "hash and blank": "id   t     y\n# 1  1     0.125\n# 1  2.5\nB    1230  -7.25\n",
    "numbered rows": "#,t,y\n#1,1,0.125\n#2,2.5,\n#3,1230,-7.25\n",
    "labels with a hash": "id,t,y\n# 1,1,0.125\nB,2.5,\n#2,1230,-7.25\n",
    "long preamble": "".join(f"Setting {i} : {i},5 V\n" for i in range(500))
    + "t\ty\n1\t0,125\n2,5\t\n1230\t-7,25\n",
    "names in the preamble": "sep=,\nt,25,by,hand\nT,Operator\n21,Ann\n\n"
    "t,y\n1,0.125\n2.5,\n1230,-7.25",
    "points between thousands": "t;y\n1;0,125\n2,5;\n1.230,0;-7,25\n",
    "notes left off": "t,y,note\n1,0.125\n2.5,,lost\n1230,-7.25\n",
    "empty cells left off": "t,x,z,y\n1,,3,0.125\n2.5,4\n1230,5,6,-7.25\n",
    "notes": 't,note,y\n1,"a, b\nc",0.125\n2.5,,\n1230,fine,-7.25\n',
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_give_the_clean_table(variant, tmp_path):
    assert_clean(path := saved(tmp_path, VARIANTS[variant]))
    assert as_table(path, ["t"]).notes == []


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("t,y\n1,0.125\n#2,9\n2.5,\n# 3,9\n1230,-7.25\n", "behind a #, in rows 3 and 5"),
        ("id,t,y\nA,1,0.125\n# A,2,9\nA,2.5,\nB,1230,-7.25\n", "behind a #, in row 3"),
        ("t,y\ns,V\n,Avg\n1,0.125\n2.5,\n1230,-7.25\n", "under the header, in row 3"),
        (VARIANTS["plain"] + "End of data\n", "a footer, in row 5"),
        (VARIANTS["plain"] + "Mean,-3.5\nSD,5.2\n", "a footer, in rows 5 and 6"),
        (VARIANTS["plain"] + "\nTemperature,25\nLid,open\n", "a footer, in rows 6 and 7"),
        (VARIANTS["aligned"] + "Stopped after 3 readings\n", "a footer, in row 5"),
        (VARIANTS["labels with a hash"] + "Total,1233.5,-7\nMax,1230,1\n", "in rows 5 and 6"),
        ("t,y,,z\n1,0.125,1,0\n2.5,,2,0\n1230,-7.25,3,0\n", "no name, 'Unnamed: 2'"),
    ],
)
def test_what_is_left_out_is_reported(content, note, tmp_path):
    assert_clean(path := saved(tmp_path, content))
    (found,) = as_table(path, ["t"]).notes
    assert note in found


@pytest.mark.parametrize("labels", [["free", "total"] * 2, ["Low", "Mid", "Min", "Max"]])
def test_a_label_is_no_footer(labels, tmp_path):
    text = "kind,t\n" + "".join(f"{label},{t}\n" for t, label in enumerate(labels))
    assert as_table(saved(tmp_path, text), ["t"]).values(0).tolist() == labels


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("y;x\n1.200;0\n1.200.000;0\n", [1200, 1.2e6]),
        ("y;x\n1.200;0.5\n600;0\n", [1.2, 600]),
        ("y\tx\n1,200\t0\n2,400.5\t0\n", [1200, 2400.5]),
        ("y\tx\n0\t1\n1.200\t2\n", [0, 1.2]),
        ("y,x\n600,1\n1.200,2\n", [600, 1.2]),
    ],
)
def test_other_numbers_settle_a_mark(content, values, tmp_path):
    assert as_table(saved(tmp_path, content), ["y"]).numbers(0).tolist() == values


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("name", ["µ", "°", "é", "T (°C)", "c/µM", "Größe ±", "€"])
def test_names_survive_each_encoding(name, encoding, tmp_path):
    path = saved(tmp_path, f"t,{name}\r\n1,2\r\n2,4\r\n".encode(encoding))
    assert as_table(path, ["t"]).headers == ["t", name]


def test_one_accent_at_the_end_of_a_long_file(tmp_path):
    path = saved(tmp_path, ("t,site\n" + f"1,{'a' * 300}\n" * 1000 + "2,Liège\n").encode("cp1252"))
    assert as_table(path, ["t"]).values(1)[-1] == "Liège"


def test_a_hash_before_a_name_is_optional(tmp_path):
    path = saved(tmp_path, "#ID t y\n1 1 2\n1 2 4\n2 1 2.1\n")
    for group in ("ID", "#ID"):
        assert rd.fit(lambda t, k=1.0: k * t, path, group=group).groups == [1, 2]


def line(t, k=1.0):
    return {"y": k * t}


def test_subtotals_are_not_fitted(tmp_path):
    path = saved(tmp_path, "id,t,y\nA,1,2\nA,2,4\nA Total,3,6\nB,1,2\n")
    with pytest.raises(rd.DataError, match="row 4, column 'id': 'A Total' seems to sum up"):
        rd.fit(line, path)


@pytest.mark.parametrize(
    "text", ["Run,Ann\n,y\ns,mM\n0,0\n10,20\n30,60\n", "      y\n0.5   1\n1.5   3\n"]
)
def test_an_unnamed_first_column_is_the_time(text, tmp_path):
    assert rd.fit(line, saved(tmp_path, text)).params["k"] == pytest.approx(2)


@pytest.mark.parametrize(
    "text",
    [",y\n0,0\n1,2\n2,4\n", '"","y"\n"1",2\n"2",4\n', ",time,y\n0,1,0\n2,7,4\n5,9,10\n"],
    ids=["pandas' row numbers", "R's", "those left by a filter"],
)
def test_an_unnamed_column_that_may_number_the_rows_must_be_asked_for(text, tmp_path):
    path = saved(tmp_path, text)
    for data in (path, pd.read_csv(path)):
        with pytest.raises(rd.DataError, match=r"no column 't'.*no name.*'Unnamed: 0'"):
            rd.fit(line, data)
        assert rd.fit(line, data, columns={"t": "Unnamed: 0"}).params["k"] == pytest.approx(2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("t,y\n1,2\n\n3,<0.1\n", "data.csv, row 4, column 'y': '<0.1' is not a number. Correct"),
        ("t,y\nbefore,BLQ\n1,2\n", "row 2, column 't': 'before' is not a number"),
        ("t,y\ns,<0.1\n1,2\n", "row 2, column 't': 's' is not a number"),
        ("t,y\n1,2\n2 h,4\n", "row 3, column 't': '2 h' is not a number"),
        ("t,y\n1,2\n####,4\n", "row 3, column 't': '####' is not a number"),
        ("t,y\n1,2\n#REF!,4\n", "row 3, column 't': '#REF!' is not a number"),
        ("t,y\n1,2\n\nt,y\n3,4\n5,6\n", "row 4, column 't': 't' is not a number"),
        ("id,t,y\nA,1,2\n# B,2,4\n", "row 3: '# B' could be a label, or start a comment"),
        ("t x y\n1 2 3\n2 6\n", "row 3 has 2 cells for the 3 names in row 1"),
        ("t    x    y\n1    2    3\n2       6\n", "row 3 has 2 cells for the 3 names"),
        ("t  id  y\n1000  A 1  3\n2000  A 2\n", "row 3 has"),
        ("t;y\n1;2\n2,4\n3;6\n", "row 3 has fewer cells than the header"),
        ("# t y\n1 2 0.1\n2 4 0.1\n", "row 2 has 3 cells for the 2 names"),
        ("t [s]  y [V]\n1  2\n", "Its columns are 't [s]' and 'y [V]'"),
        ("t,x,y\n1,2,3\n2,6\n3,6,9\n", "row 3 has fewer cells than the header"),
        ("t,y,note\n1,900,\n2,1,200,\n", "row 3 has more cells than the header"),
        ("t\ty\n1\t2\t25\n2\t4\t25\n", "row 2 has more cells than the header"),
        ("t\t\ty\n1\t\t2\n10000000\t4\n", "row 3 has a number under no name"),
        ('t,y,note\n1,2,"\n2,4,"\n3,6,\n', "row 2 has a quotation that does not end"),
        ("t;y\n1;600\n2;1.200\n", "row 3, column 'y': '1.200' could be 1.2 or 1200"),
        ("t;y\n1;1.200\n2;2.400\n", "'1.200' could be 1.2 or 1200"),
        ("t;y\n1;600\n2;1,200\n", "'1,200' could be 1200 or 1.2"),
        ("t\ty\n1\t600\n2\t1.200\n", "'1.200' could be 1.2 or 1200"),
        ("t;y\n0.5;950,5\n1.5;1.200\n", "'1.200' could be 1.2 or 1200"),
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
        (b"PK\3\4" + bytes(40), "is not text"),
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


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(
    st.lists(
        st.tuples(*[st.none() | st.integers(-(10**6), 10**6).map(lambda n: n / 4)] * 3).filter(any),
        min_size=1,
        max_size=5,
    ),
    st.sampled_from("<>^"),
    st.integers(1, 4),
)
def test_a_blank_never_shifts_aligned_cells(tmp_path_factory, rows, side, gap):
    cells = [["a", "b", "c"], *(["" if x is None else str(x) for x in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [(" " * gap).join(map(f"{{:{side}{{}}}}".format, row, widths)) for row in cells]
    try:
        table = as_table(saved(tmp_path_factory.mktemp("table"), "\n".join(lines)), "abc")
    except rd.DataError:
        assert gap == 1
    else:
        assert_array_equal([table.numbers(k) for k in range(3)], np.array(rows, float).T)


PIECES = [*'ty12.,;|#"\t \n\n\n', "  ", "t,y\n", "t  y\n", "Total", "(s)", "NA", "1:30", "1.200"]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_text_is_read_or_refused(tmp_path_factory, text):
    with suppress(rd.DataError):
        table = as_table(saved(tmp_path_factory.getbasetemp(), text), ["t"], "t")
        assert all(len(table.values(k)) == table.length for k in range(len(table.headers)))
