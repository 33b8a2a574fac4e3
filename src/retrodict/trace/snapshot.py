"""A snapshot of all that a function can read besides its arguments, to tell when that changes.

It follows closures, defaults, globals, attributes and containers, and keeps a copy of each array.
Of an object, a class or a module it follows only the attributes that the code names, so a history
or a data set that merely lies beside a model costs nothing.
"""

import builtins
import dis
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from itertools import pairwise
from logging import Logger
from operator import eq, is_, setitem
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from ..errors import is_library, is_ours
from .array import Traced, example, has_traced, map_traced
from .slots import owner_of

MAX_WATCHED = 200_000  # Objects. With more, a comparison would cost more than it could save.
_MAX_INSTALLED = 300  # Functions of installed packages, the nearest first.
_LONG = 1000  # Entries, from which an array or a list is compared in one piece.

_MISSING = object()
_ATOMS = {int, float, complex, bool, str, bytes, type(None), np.float64, np.ufunc, object, CodeType}
_REFLECTION = {"getattr", "hasattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"}
EVALUATION = {"eval", "exec", "globals"}  # They may read any global.
_READ_BY_SOLVERS = {"terminal", "direction"}  # Of an event in SciPy's form.
# These methods name every attribute, so an instance's are followed only if code may call them.
_SETUP = {"__init__", "__post_init__", "__repr__", "__eq__"}
_CONSTRUCTING = {"type", "__class__", "replace"}
# Library code reads the objects of these packages, so all their attributes are followed.
_WHOLE = {"numpy", "scipy", "pandas", "sklearn", "collections", "functools"}
_TRANSPARENT = _WHOLE | {"builtins", "types", "datetime", "array"}
_SETTINGS = int, float, ModuleType  # What is watched in a library's module.
_MEMOISED = type(lru_cache(len))  # What it has stored cannot be seen.
_FROZEN = tuple(f"__create_fn__.<locals>.__{x}attr__" for x in ("set", "del"))  # A dataclass's.
_VIEWS = {type({}.keys()), type({}.values()), type({}.items())}


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals that some code uses, and all the names that it holds or implies."""
    steps = list(dis.get_instructions(code))
    used, named = {s.argval for s in steps if s.opname.endswith("_GLOBAL")}, set(code.co_names)
    if named & _CONSTRUCTING:
        named |= {"__init__", "__post_init__"}
    for before, step in pairwise(steps):
        equates = step.opname == "COMPARE_OP" and step.argval in ("==", "!=")
        if (equates or step.opname == "CONTAINS_OP") and before.opcode not in dis.hasconst:
            named.add("__eq__")
        elif step.opname == "MATCH_CLASS":
            named.add("getattr")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = names_in(constant)
            used, named = used | inner[0], named | inner[1]
        elif type(constant) is str:  # As in pandas' `query`, and in `str.format`.
            used |= set(re.findall(r"@(\w+)", constant))
            named |= set(re.findall(r"\.(\w+)", constant) if "format" in named else ())
    return frozenset(used), frozenset(named)


class Snapshot:
    """The present contents of all that can be reached from `roots`."""

    def __init__(self, *roots: object, most_bytes: float = np.inf) -> None:
        self._mappings: list[Any] = []
        self._keys: list[str] = []
        self._items: list[object] = []
        self._owners: list[object] = []
        self._attributes: list[str] = []
        self._values: list[object] = []
        self._collections: list[tuple[Any, list[object]]] = []
        self._arrays: list[tuple[np.ndarray, bytes]] = []
        self._tests: list[Callable[[], bool]] = []  # For what is large or rare.
        self._seen: dict[int, Any] = {}
        self._named = set(_READ_BY_SOLVERS)
        self._classes: set[type] = set()  # Those whose instances have been seen.
        self._namespaces: list[tuple[Any, set[str]]] = []  # With the keys that are watched.
        self._setups: list[tuple[Any, str]] = []  # Methods of `_SETUP` that nothing has named.
        self._libraries: list[tuple[dict[str, object], set[str]]] = []  # As `_namespaces`.
        self._queue = deque(roots)
        self._installed = self._size = 0
        self._bytes_left = most_bytes
        self._compiled = False  # Whether it has met compiled code, which may hide a state.
        self.has_streams = False  # Iterators and files, whose changes cannot be seen.
        while self._queue and self._size <= MAX_WATCHED:
            while self._queue and self._size <= MAX_WATCHED:
                self._visit(self._queue.popleft())
            for namespace, watched in self._namespaces:  # The code just found may name more.
                self._watch_named(namespace, watched)
            for library, watched in self._libraries:
                named = (library.keys() & self._named) - watched
                watched |= named
                self._watch_items(library, [n for n in named if isinstance(library[n], _SETTINGS)])
            setups, self._setups = self._setups, []
            for space, name in setups:
                if name in self._named:
                    self._watch_items(space, [name])
                else:
                    self._setups.append((space, name))
        # A name that is new in one namespace may hide that in another, as a class's.
        self._sizes = [(space, len(space)) for space, _ in self._namespaces]
        self._lookups = [mapping.get for mapping in self._mappings]

    @property
    def is_complete(self) -> bool:
        """Whether there is nothing within reach whose change it could miss."""
        too_much = self._size > MAX_WATCHED or self._installed > _MAX_INSTALLED
        return not (too_much or self._compiled or self.has_streams)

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
            if self._tests and not all(test() for test in self._tests):
                return False
        except (AttributeError, ValueError):  # One has been deleted, or is an array now.
            return False
        for namespace, size in self._sizes:
            if len(namespace) != size:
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

    def make_plain(self) -> None:
        """Put plain values in the place of the traced ones that all this holds."""
        for owner, name, value in zip(self._owners, self._attributes, self._values, strict=True):
            if _is_leftover(value):
                setattr(owner, name, map_traced(example, value))
        for holder in self._seen.values():
            kind = type(holder)
            put: Callable[..., None] = setitem
            entries: list[tuple[Any, Any]]
            if issubclass(kind, type) and is_users_namespace(holder):
                entries, put = list(vars(holder).items()), setattr
            elif issubclass(kind, dict | list | deque):
                entries = list(holder.items() if issubclass(kind, dict) else enumerate(holder))
            else:
                continue
            for key, value in entries:
                if _is_leftover(value):
                    put(holder, key, map_traced(example, value))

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
        elif issubclass(kind, np.ndarray):
            self._seen[id(owner_of(value))] = owner_of(value)
            self._watch_array(value)
            self._queue += list(value.flat) if value.dtype == object else ()
            self._queue += [value.mask] if hasattr(value, "mask") else ()
            if kind is not np.ndarray and is_users_namespace(kind):
                self._queue.append(kind)
                self._namespaces.append((getattr(value, "__dict__", {}), set()))
        elif issubclass(kind, np.void):  # A row of a structured array is a view of it.
            self._queue.append(value.base)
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
        elif kind in _VIEWS:
            self._queue.append(value.mapping)
        elif issubclass(kind, Logger):
            level = value.getEffectiveLevel()
            self._tests.append(lambda: value.getEffectiveLevel() == level)
        elif issubclass(kind, type):
            self._namespaces += [(vars(c), set()) for c in value.__mro__ if is_users_namespace(c)]
            self._queue.append(kind)  # Its metaclass.
        elif issubclass(kind, ModuleType):
            if is_users_namespace(value):
                self._compiled |= str(vars(value).get("__file__")).endswith((".so", ".pyd"))
                self._seen[id(vars(value))] = vars(value)
                self._namespaces.append((vars(value), set()))
            else:
                self._libraries.append((vars(value), set()))
        else:
            self._instance(value)

    def _function(self, function: FunctionType) -> None:
        code = function.__code__
        if code.co_filename == "<string>" and code.co_qualname.startswith(_FROZEN):
            return
        if is_library(code.co_filename):
            wrapped = getattr(function, "__wrapped__", None)
            self._queue += [wrapped] if wrapped else function.__closure__ or ()
            self._queue.append(getattr(function, "registry", None))  # Of `singledispatch`.
            return
        self._installed += "-packages" in code.co_filename
        if "-packages" in code.co_filename and self._installed > _MAX_INSTALLED:
            return
        used, named = names_in(code)
        self._queue += [sys.modules.get(name) for name in named - used]  # What it may import.
        self._named |= named
        self._seen[id(function.__globals__)] = function.__globals__
        self._watch_items(function.__globals__, used)
        added = [name for name in used if not callable(vars(builtins).get(name, len))]
        self._watch_items(vars(builtins), added)
        if not named.isdisjoint(EVALUATION):
            self._namespaces.append((function.__globals__, set(used)))
        self._watch_attributes(
            function,
            [n for n in ("__code__", "__defaults__", "__kwdefaults__") if getattr(function, n)],
        )
        self._queue += function.__closure__ or ()
        self._seen[id(function.__dict__)] = function.__dict__
        self._namespaces.append((function.__dict__, set()))

    def _instance(self, value: Any) -> None:
        kind: Any = type(value)
        package = _package(kind)
        self.has_streams |= issubclass(kind, Iterator)
        if issubclass(kind, tuple | frozenset):
            self._queue += value
        elif issubclass(kind, dict | MappingProxyType):
            self._watch_collection(value)
            self._watch_collection(value.values())
        elif kind is list and len(value) > _LONG and set(map(type, value)) <= _ATOMS:
            self._tests.append(partial(eq, value, value.copy()))
        elif issubclass(kind, list | set | deque | bytearray):
            self._watch_collection(value)
        elif package == "pandas" and hasattr(value, "_mgr"):  # No public view shows all changes.
            self._watch_attributes(value, ["_mgr", "attrs", *{"_name"} & vars(value).keys()])
            self._watch_items(vars(value), [name for name in vars(value) if name[0] != "_"])
            count = len(vars(value))
            self._tests.append(lambda: len(vars(value)) == count)
            self._watch_attributes(value._mgr, ["blocks"])
            self._watch_collection(value._mgr.axes)
            for block in value._mgr.blocks:
                self._watch_attributes(block, ["values"])
            return
        elif package == "pandas":  # The array of a column of dates, and the table of a `.loc`.
            self._watch_attributes(value, [n for n in ("_ndarray", "obj") if hasattr(kind, n)])
        elif package == "array":
            self._watch_array(value)
        elif package == "torch" and hasattr(value, "data_ptr") and value.is_cpu:
            self._queue.append(value.detach().numpy())
        if kind not in self._classes:
            self._classes.add(kind)
            maker = next(
                c for c in kind.__mro__ if type(vars(c).get("__new__")) is BuiltinMethodType
            )
            self._compiled |= _package(maker) not in _TRANSPARENT or kind is _MEMOISED
            for space in (vars(c) for c in kind.__mro__ if is_users_namespace(c)):
                # An `__eq__` that is not a dataclass's may also take a constant.
                setup = _SETUP if "__dataclass_fields__" in space else _SETUP - {"__eq__"}
                self._namespaces.append((space, set(setup)))
                self._setups += [(space, name) for name in setup & space.keys()]
        members = [x for c in kind.__mro__ if "__slots__" in vars(c) for x in vars(c).values()]
        if members and not is_ours(kind):
            slots = [x.__name__ for x in members if type(x) is MemberDescriptorType]
            self._watch_attributes(value, slots)
        try:
            attributes = kind.__getattribute__(value, "__dict__")  # That runs no `__getattr__`.
        except AttributeError:
            return
        if is_ours(kind):  # What is private is a cache, or guards itself.
            self._watch_items(attributes, [name for name in attributes if name[0] != "_"])
        elif package in _WHOLE or any(_package(c) in _WHOLE for c in kind.__mro__[1:]):
            self._queue.append(attributes)
        else:
            self._seen[id(attributes)] = attributes
            self._namespaces.append((attributes, set()))

    def _watch_named(self, namespace: Any, watched: set[str]) -> None:
        reflective = not self._named.isdisjoint(_REFLECTION | EVALUATION)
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
            except (AttributeError, ValueError):
                self._tests.append(partial(_is_unassigned, owner, name))
                continue
            self._owners.append(owner)
            self._attributes.append(name)
            self._values.append(value)
            self._queue.append(value)

    def _watch_array(self, array: Any) -> None:
        self._bytes_left -= getattr(array, "size", 1) * array.itemsize
        if self._bytes_left < 0:
            self._size += MAX_WATCHED
            return
        if (shape := getattr(array, "shape", None)) is not None:
            self._tests.append(lambda: array.shape == shape)
        if type(array) is np.ndarray and array.size > _LONG and array.dtype.kind in "biufc":
            whole = array.T if array.flags.f_contiguous else array
            if whole.flags.c_contiguous:  # Its memory is then compared where it lies.
                self._tests.append(partial(eq, bytearray(whole.data), whole.data))
                return
        self._arrays.append((array, array.tobytes()))

    def _watch_collection(self, collection: Any) -> None:
        self._collections.append((collection, items := list(collection)))
        self._size += len(items)
        self._queue += items


def _is_unassigned(owner: object, name: str) -> bool:
    try:
        getattr(owner, name)
    except (AttributeError, ValueError):  # The second is an empty cell's.
        return True
    return False


def _is_leftover(value: object) -> bool:
    return type(value) in (Traced, tuple) and has_traced(value)


def _package(cls: type) -> str:
    return "" if cls.__module__ == "collections.abc" else str(cls.__module__).partition(".")[0]


def is_users_namespace(namespace: Any) -> bool:
    """Whether a module or a class is users' code."""
    name = namespace.__module__ if isinstance(namespace, type) else namespace.__name__
    module = sys.modules.get(name) if isinstance(namespace, type) else namespace
    if (filename := getattr(module, "__file__", None)) is None:
        return name not in sys.builtin_module_names
    return not is_library(filename)
