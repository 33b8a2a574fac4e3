"""A snapshot of all that a function can read besides its arguments, to tell when that changes.

It follows closures, defaults, globals, attributes and containers, and keeps a copy of each array.
Of an object, a class or a module it follows only the attributes that the code names, so a history
or a data set that merely lies beside a model costs nothing.
"""

import dis
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from operator import is_
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ..errors import is_library, is_ours
from .array import Traced
from .slots import owner_of

MAX_WATCHED = 200_000  # Objects. With more, a comparison would cost more than it could save.
_MAX_INSTALLED = 300  # Functions of installed packages, the nearest first.

_MISSING = object()
_ATOMS = {int, float, complex, bool, str, bytes, type(None), np.float64, np.ufunc, object}
_REFLECTION = {"getattr", "vars", "__dict__", "attrgetter", "asdict", "astuple", "eval", "globals"}
_SETUP = {"__init__", "__post_init__", "__repr__", "__eq__"}  # They name every attribute.
_WHOLE = ("numpy", "scipy", "types", "collections")  # Their objects are read by library code.


@lru_cache(maxsize=4096)
def _names(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals that some code uses, and all the names that it holds."""
    steps = dis.get_instructions(code)
    used, named = {s.argval for s in steps if s.opname.endswith("_GLOBAL")}, set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = _names(constant)
            used, named = used | inner[0], named | inner[1]
    return frozenset(used), frozenset(named)


class Snapshot:
    """The present contents of all that can be reached from `roots`."""

    def __init__(self, *roots: object) -> None:
        self._mappings: list[Any] = []
        self._keys: list[str] = []
        self._items: list[object] = []
        self._owners: list[object] = []
        self._attributes: list[str] = []
        self._values: list[object] = []
        self._collections: list[tuple[Any, list[object]]] = []
        self._arrays: list[tuple[np.ndarray, bytes]] = []
        self._seen: dict[int, object] = {}
        self._named: set[str] = set()
        self._classes: set[type] = set()  # Those whose instances have been seen.
        self._namespaces: list[tuple[Any, set[str]]] = []  # With the keys that are watched.
        self._queue = deque(roots)
        self._installed = self._size = 0
        self.has_streams = False  # Iterators and files, whose changes cannot be seen.
        while self._queue and self._size <= MAX_WATCHED:
            while self._queue and self._size <= MAX_WATCHED:
                self._visit(self._queue.popleft())
            for namespace, watched in self._namespaces:  # The code just found may name more.
                self._watch_named(namespace, watched)
        self._lookups = [mapping.get for mapping in self._mappings]

    def unchanged(self) -> bool:
        """Whether all is as it was. Of a snapshot that is too large, that is never known."""
        if self._size > MAX_WATCHED:
            return False
        for get, key, item in zip(self._lookups, self._keys, self._items):  # noqa: B905
            if get(key, _MISSING) is not item:
                return False
        try:
            if not all(map(is_, map(getattr, self._owners, self._attributes), self._values)):
                return False
        except (AttributeError, ValueError):  # A slot or a closure's variable has been deleted.
            return False
        for collection, items in self._collections:
            if len(collection) != len(items) or not all(map(is_, collection, items)):
                return False
        for array, contents in self._arrays:  # noqa: SIM110
            if array.tobytes() != contents:
                return False
        return True

    def __contains__(self, value: object) -> bool:
        return id(value) in self._seen or self._size > MAX_WATCHED

    def leftovers(self) -> Iterator[tuple[Any, Any, Traced]]:
        """The traced values that dicts, lists and cells hold: container, key and value."""
        for holder in self._seen.values():
            entries: Iterable[tuple[Any, Any]] = ()
            if isinstance(holder, dict):
                entries = list(holder.items())
            elif isinstance(holder, list):
                entries = enumerate(holder)
            yield from ((holder, key, value) for key, value in entries if type(value) is Traced)

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if kind in _ATOMS or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        self._size += 1
        if kind is FunctionType:
            self._function(value)
        elif kind is Traced:
            if value.tape.open and value.elastic is None and type(value.slots) is not int:
                self._visit(value.slots)
        elif isinstance(value, np.ndarray):
            self._seen[id(owner_of(value))] = owner_of(value)
            self._arrays.append((value, value.tobytes()))
            self._queue += list(value.flat) if value.dtype == object else ()
            self._queue += [value.mask] if hasattr(value, "mask") else ()
        elif kind is CellType:
            self._watch_attributes(value, ["cell_contents"])
        elif kind is partial:
            self._queue += value.func, value.args, value.keywords
        elif kind is MethodType or kind is BuiltinMethodType:
            self._queue += value.__self__, getattr(value, "__func__", None)
        elif kind is property:
            self._queue += value.fget, value.fset
        elif kind is staticmethod or kind is classmethod:
            self._queue.append(value.__func__)
        elif isinstance(value, ModuleType | type):
            for namespace in filter(_is_users, getattr(value, "__mro__", [value])):
                self._namespaces.append((vars(namespace), set()))
        else:
            self._instance(value)

    def _function(self, function: FunctionType) -> None:
        code = function.__code__
        if is_library(code.co_filename):
            wrapped = getattr(function, "__wrapped__", None)
            self._queue += [wrapped] if wrapped else function.__closure__ or ()
            return
        self._installed += "-packages" in code.co_filename
        if "-packages" in code.co_filename and self._installed > _MAX_INSTALLED:
            return
        used, named = _names(code)
        self._queue += [sys.modules.get(name) for name in named - used]  # What it may import.
        self._named |= named
        self._seen[id(function.__globals__)] = function.__globals__
        self._watch_items(function.__globals__, used)
        if "eval" in named or "globals" in named:
            self._namespaces.append((function.__globals__, set(used)))
        self._watch_attributes(
            function,
            [name for name in ("__defaults__", "__kwdefaults__") if getattr(function, name)],
        )
        self._queue += function.__closure__ or ()
        if function.__dict__:
            self._seen[id(function.__dict__)] = function.__dict__
            self._namespaces.append((function.__dict__, set()))

    def _instance(self, value: Any) -> None:
        kind = type(value)
        package = str(kind.__module__).partition(".")[0]
        self.has_streams |= isinstance(value, Iterator)
        if isinstance(value, tuple | frozenset):
            self._queue += value
        elif isinstance(value, dict):
            self._watch_collection(value)
            self._watch_collection(value.values())
        elif isinstance(value, list | set | deque | bytearray):
            self._watch_collection(value)
        elif package == "pandas" and hasattr(value, "_mgr"):  # No public view shows all changes.
            self._watch_attributes(value, ["_mgr"])
            self._watch_attributes(value._mgr, ["blocks"])
            self._watch_collection(value._mgr.axes)
            for block in value._mgr.blocks:
                self._watch_attributes(block, ["values"])
            return
        elif package == "array":
            self._arrays.append((value, value.tobytes()))
        elif package == "torch" and hasattr(value, "data_ptr") and value.is_cpu:
            self._queue.append(value.detach().numpy())
        if kind not in self._classes:
            self._classes.add(kind)
            self._namespaces += [(vars(c), set(_SETUP)) for c in kind.__mro__ if _is_users(c)]
        slots = [name for cls in kind.__mro__ for name in vars(cls).get("__slots__", ())]
        if slots and not is_ours(kind):
            self._watch_attributes(value, [name for name in slots if name[:2] != "__"])
        if type(attributes := getattr(value, "__dict__", None)) is not dict:
            return
        if is_ours(kind):  # What is private is a cache, or guards itself.
            self._watch_items(attributes, [name for name in attributes if name[0] != "_"])
        elif package in (*_WHOLE, "pandas") and kind.__name__ != "SimpleNamespace":
            self._queue.append(attributes)
        else:
            self._seen[id(attributes)] = attributes
            self._namespaces.append((attributes, set()))
            self._watch_collection(attributes)  # A new one may hide one of its class.

    def _watch_named(self, namespace: Any, watched: set[str]) -> None:
        reflective = not self._named.isdisjoint(_REFLECTION)
        new = [
            key
            for key, value in namespace.items()
            if key not in watched
            and (
                key in self._named
                or key == "py_func"  # Behind a Numba dispatcher.
                or (type(value) is FunctionType if str(key)[:2] == "__" else reflective)
            )
        ]
        watched.update(new)
        self._watch_items(namespace, new)

    def _watch_items(self, mapping: Any, keys: Iterable[str]) -> None:
        for key in keys:
            self._mappings.append(mapping)
            self._keys.append(key)
            self._items.append(item := mapping.get(key, _MISSING))
            self._queue.append(item)

    def _watch_attributes(self, owner: object, names: Iterable[str]) -> None:
        for name in names:
            try:
                value = getattr(owner, name)
            except (AttributeError, ValueError):  # Not assigned yet.
                continue
            self._owners.append(owner)
            self._attributes.append(name)
            self._values.append(value)
            self._queue.append(value)

    def _watch_collection(self, collection: Any) -> None:
        self._collections.append((collection, items := list(collection)))
        self._size += len(items)
        self._queue += items


def _is_users(namespace: Any) -> bool:
    """Whether a module or a class is users' code."""
    name = namespace.__module__ if isinstance(namespace, type) else namespace.__name__
    module = sys.modules.get(name) if isinstance(namespace, type) else namespace
    if (filename := getattr(module, "__file__", None)) is None:
        return name not in sys.builtin_module_names
    return not is_library(filename)
