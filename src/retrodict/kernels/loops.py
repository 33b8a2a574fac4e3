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


@cache
def _sources(module: str) -> str:
    """All that a loop is made from: `native` folders on the way to it, and calling conventions."""
    kernels = _PACKAGE / "kernels"
    shared = [kernels / "kernel.py", kernels / "sweep.py", kernels / "native" / "tools.py"]
    shared.append(_PACKAGE / "linalg" / "native" / "state.py")
    folders = Path(*module.split(".")).parents
    own = sorted(path for folder in folders for path in (_PACKAGE / folder).glob("native/*.py"))
    return "\n".join(path.read_text("utf-8") for path in (*shared, *own))


@once
def native_loop(module: str, name: str, purpose: str) -> Code:
    """The kernel function `name` of a module in a `native` folder, such as `kernels.native.x`."""
    key = "\n".join([module, name, _sources(module)])

    def text() -> str:
        print(f"retrodict: compiling {purpose} (once per install)", file=sys.stderr, flush=True)
        function = getattr(import_module(f"..{module}", __package__), name)
        compiled = import_module(".native.tools", __package__).entry(function)
        llvm = re.sub(
            rf'@"?{re.escape(compiled.native_name)}"?', f"@{ENTRY}", compiled.inspect_llvm()
        )
        # Numba reports an exception by way of this call. Without it, none of its runtime is used.
        return re.sub(r"declare (.*@numba_gil_ensure\(.*?\)).*", r"define \1 { unreachable }", llvm)

    return Code(key, text, optimise=True)
