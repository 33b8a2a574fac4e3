"""A workbook gives what its user sees, or a message that names the cause."""

import datetime
import zipfile

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_array_equal

import retrodict as rd
from retrodict.tables.nonmem import measurements
from retrodict.tables.sources import as_table

LINE = [["t", "y"], [1, 2], [2, 4], [3, 6]]
STEEP = [["t", "y"], [1, 9], [2, 18], [3, 27]]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


@pytest.fixture
def save(tmp_path):
    def saved(book, *edits):
        """`edits` replace bytes in its XML, to give what other programs write."""
        book.save(draft := tmp_path / "draft.xlsx")
        with zipfile.ZipFile(draft) as old, zipfile.ZipFile(tmp_path / "book.xlsx", "w") as new:
            parts = {name: old.read(name) for name in old.namelist()}
            for before, after in edits:
                assert any(before in part for part in parts.values())
                parts = {name: part.replace(before, after) for name, part in parts.items()}
            for name, part in parts.items():
                new.writestr(name, part)
        return tmp_path / "book.xlsx"

    return saved


def fit(path, **options):
    return rd.fit(lambda t, k=1.0: {"y": k * t}, path, **options)


def test_the_first_sheet_with_the_columns_is_read(save):
    indented = [["Run 4"], [], *([None, *row] for row in LINE)]
    result = fit(save(workbook(Notes=[["t", "is the time"]], Monday=indented, Tuesday=STEEP)))
    assert result.params["k"] == pytest.approx(2)
    (warning,) = result.warnings
    assert "Only sheet 'Monday'" in warning


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_never_read(save, state):
    book = workbook(Old=STEEP, New=LINE)
    book["Old"].sheet_state, book.active = state, 1
    result = fit(save(book))
    assert (result.params["k"], result.warnings) == (pytest.approx(2), [])
    book["New"]["A1"] = "time"
    with pytest.raises(rd.DataError, match="only the hidden sheet 'Old'"):
        fit(save(book))


def test_a_hidden_row_is_refused_only_among_the_measurements(save):
    book = workbook(Run=[["Settings"], *LINE])
    book["Run"].row_dimensions[1].hidden = True
    assert len(fit(save(book)).residuals) == 3
    book["Run"].row_dimensions[4].hidden = True
    with pytest.raises(rd.DataError, match="row 4 is hidden"):
        fit(save(book))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([4, "=A5*2"], "row 5, column 'y': its formula has never been computed"),
        (["=A4+1", "=A5*2"], "row 5, column 't': its formula has never been computed"),
        ([4, "#DIV/0!"], "row 5, column 'y': it holds the error #DIV/0!"),
        (["#REF!", 8], "row 5, column 't': it holds the error #REF!"),
        ([4, "1.200"], "could be 1.2 or 1200"),
        ([4, datetime.date(2024, 5, 1)], "row 5, column 'y': '2024-05-01 00:00:00' is not a"),
    ],
)
def test_cells_without_a_number_are_named(save, row, message):
    with pytest.raises(rd.DataError, match=message):
        fit(save(workbook(Run=[*LINE, row])))


def test_cells_that_the_model_does_not_use_do_no_harm(save):
    rows = [["t", "y", "ratio"], [1, 2, "=B2/A2"], [2, 4, "#DIV/0!"], [3, "#N/A"], [4, 8]]
    result = fit(save(workbook(Run=[*rows, ["Total", "=SUM(B2:B5)"], [None] * 4 + ["slope", 2]])))
    assert len(result.residuals) == 3
    assert "a footer, in row 6" in result.warnings[-1]


def test_a_formula_gives_its_stored_value_unless_that_is_a_placeholder(save):
    book = workbook(Run=[*LINE, [0, "=A5*2"]])
    zero, computed = (b"<v />", b"<v>0</v>"), (b' fullCalcOnLoad="1"', b"")
    assert len(fit(save(book, zero, computed)).residuals) == 4
    assert len(fit(save(book, (b'r="B5"', b'r="B5" t="str"'), computed)).residuals) == 3
    with pytest.raises(rd.DataError, match="never been computed"):
        fit(save(book, zero))


def test_a_merged_cell_labels_each_row_but_is_measured_once(save):
    rows = [["id", "dose", "y"], [None, None, "mg"], ["A", 5, 1], [None, None, 2], ["B", 7, 3]]
    book = workbook(Run=[*rows, [None, 8]])
    for cells in ("A1:A2", "B1:B2", "A3:A4", "B3:B4", "A5:A6", "C5:C6"):
        book["Run"].merge_cells(cells)
    table = as_table(save(book), ["dose"])
    assert table.labels(0) == ["A", "A", "B", "B"]
    assert table.values(1).tolist() == [5, 5, 7, 8]
    assert_array_equal(measurements(table, [2]), [[1, 2, 3, np.nan]])


def test_replicates_under_a_merged_name_are_not_overlooked(save):
    book = workbook(Run=[["t", "y"], [1, 2, 2.1], [2, 4, 4.1]])
    book["Run"].merge_cells("B1:C1")
    with pytest.raises(rd.DataError, match="2 columns that could be 'y'"):
        fit(save(book))


@pytest.mark.parametrize(
    "times",
    [
        [datetime.time(23), datetime.time(0, 30)],
        [datetime.timedelta(hours=23), datetime.timedelta(hours=24.5)],
        [datetime.datetime(2024, 5, 1, 23), datetime.datetime(2024, 5, 2, 0, 30)],
    ],
)
def test_cells_that_are_formatted_as_times(save, times):
    path = save(workbook(Run=[["t", "y"], [times[0], 0], [times[1], 3]]))
    with pytest.raises(rd.DataError, match="'t in elapsed hours'"):
        fit(path)
    assert fit(path, columns={"t": "t in elapsed hours"}).params["k"] == pytest.approx(2)


def test_a_far_cell_with_only_a_format_costs_nothing(save):
    book = workbook(Run=LINE)
    book["Run"]["XFD50000"].number_format = "0.0"
    assert len(fit(save(book)).residuals) == 3
