"""Traced replacements for the functions of Python, NumPy, SciPy, pandas and scikit-learn.

Read `elementwise.py` first. Each module registers its functions with `replaces` as it is imported.
`lookup_tables` indexes at traced positions, and `routines` makes one node of a call of LAPACK.
"""

from importlib import import_module
from pkgutil import iter_modules

for _folder in ("", ".numpy", ".scipy"):  # pandas waits until users' code has imported it.
    for _module in iter_modules([__path__[0] + _folder.replace(".", "/")]):
        if not _module.ispkg:
            import_module(f"{_folder}.{_module.name}", __name__)
