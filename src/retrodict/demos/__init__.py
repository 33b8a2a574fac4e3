"""Worked examples: short scripts to copy, each with a `main(out)` that writes into a folder."""

import ast
from pathlib import Path

FOLDER = Path(__file__).parent


def catalogue() -> dict[str, str]:
    """Each demo's name and the first line of its docstring, found without importing it."""
    return {
        script.stem: str(ast.get_docstring(ast.parse(script.read_bytes()))).splitlines()[0]
        for script in sorted(FOLDER.glob("[!_]*.py"))
    }
