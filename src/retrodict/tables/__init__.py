"""Tables of measurements, from files, DataFrames and dicts.

Start with `sources.py`, which makes a `Table` (`table.py`) of whatever the user gives. A file is
first split into rows of cells, by `delimited.py` or `workbook.py`, and `layout.py` then tells the
measurements from the preamble, header, units, comments and footer. A column is converted only when
it is asked for: to numbers by `cells.py`, or to a time by `times.py`. `selection.py` deals with
unnamed and unused columns, and `nonmem.py` with the rows of a pharmacometric data set that are not
observations.
"""
