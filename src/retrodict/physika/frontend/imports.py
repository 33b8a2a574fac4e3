"""Imports. For `from dir.file import f, g`, the named definitions take the place of the line."""

from pathlib import Path

from .. import syntax as s
from ..errors import fault_at
from .parser import read


def with_imports(statements: s.ASTs, folder: Path) -> s.ASTs:
    files: dict[Path, s.ASTs] = {}

    def find(line: s.Import, folder: Path) -> Path:
        relative = Path(*line.path).with_suffix(".phyk")
        for parent in (folder, *folder.parents):
            try:
                if (path := parent / relative).is_file() and path.resolve().suffix == ".phyk":
                    return path
            except OSError:  # A folder that may not be read, or a name that is too long.
                continue
        cause = f"There is no {relative} in {folder} or a folder above. Only .phyk is imported."
        raise fault_at(line.place, cause)

    def definition(line: s.Import, name: s.Name, folder: Path, seen: set[Path]) -> s.AST:
        path = find(line, folder)
        if path not in files:
            files[path] = read(path)
        for node in reversed(files[path] if path not in seen else ()):
            if isinstance(node, s.Def | s.Class) and node.name == name.name:
                return node
            if isinstance(node, s.Bind) and name.name in s.assigned([node]):
                return node
            if isinstance(node, s.Import) and name in node.names:
                return definition(node, name, path.parent, seen | {path})
        raise fault_at(name.place, f"{path} does not define `{name.name}`.")

    result: list[s.AST] = []
    for node in statements:
        if isinstance(node, s.Import):
            result += [definition(node, name, folder, set()) for name in node.names]
        else:
            result.append(node)
    return tuple(result)
