"""pandas, on traced values. This is imported only once users' code has shown a pandas object.

A traced Series or DataFrame is pandas' own, with columns of an extension type (`column.py`). So
pandas aligns, selects and groups, and only the arithmetic is traced (`tables.py`). `lookups.py`
finds the rows for a label or a position that is itself traced.
"""

from . import lookups
from .tables import call

__all__ = ["call", "lookups"]
