"""Loops that are written in Python, compiled once by Numba, and loaded afterwards without it.

They take raw pointers, allocate nothing and raise nothing, so their machine code stands alone.
That keeps Numba's start-up out of every later process, and lets them share our checked cache.
"""

import re
import sys
from functools import cache
from importlib import import_module
from pathlib import Path

from .machine import ENTRY, Code, once

_PACKAGE = Path(__file__).parent.parent
_IMPORT = re.compile(r"^from (\.+)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def _source(path: Path) -> tuple[str, list[Path]]:
    """A module's text, and the files of the package that it imports."""
    text, imported = path.read_text("utf-8"), []
    for dots, module, names in _IMPORT.findall(text):
        place = path.parents[len(dots) - 1].joinpath(*module.split("."))
        found = [place, *[place / name for name in re.findall(r"\w+", names)]]
        imported += [file for x in found if (file := x.with_suffix(".py")).is_file()]
    return text, imported


def _sources(module: str) -> list[str]:
    """All that a loop is made from: its module, and whatever that imports."""
    paths = [_PACKAGE.joinpath(*module.split(".")).with_suffix(".py")]
    for path in paths:
        paths += [file for file in dict.fromkeys(_source(path)[1]) if file not in paths]
    return [_source(path)[0] for path in paths]


@once
def native_loop(module: str, name: str, purpose: str) -> Code:
    """The kernel function `name` of a module of loops, such as `kernels.native.interpret`."""
    key = "\n".join([module, name, *_sources(module)])

    def text() -> str:
        print(f"retrodict: compiling {purpose} (once per install)", file=sys.stderr, flush=True)
        function = getattr(import_module(f"..{module}", __package__), name)
        compiled = import_module(".native.tools", __package__).entry(function)
        symbol = rf'@"?{re.escape(compiled.native_name)}"?'
        llvm = re.sub(symbol, f"@{ENTRY}", compiled.inspect_llvm())
        # Numba reports an exception by way of this call. Without it, none of its runtime is used.
        return re.sub(r"declare (.*@numba_gil_ensure\(.*?\)).*", r"define \1 { unreachable }", llvm)

    return Code(key, text, optimise=True)
