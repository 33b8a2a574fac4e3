"""Replay for a small call that keeps coming back, such as one `odeint` for each sample of a loop.

Tracing a model costs more than a short solve. So such a call is traced whole, as by `jit`, but with
no request from the user: it must give what the plain call would, and where that is in any doubt,
the plain call is made. A function among the arguments is *closure-converted*. Its code selects the
trace, and the numbers in its closure, defaults and globals are inputs, so a new lambda is no miss.

The trace is made on copies that hold those inputs. What is reached twice is copied once, and what
the model also reaches by a way that is not copied, such as a class's attribute, is not copied.
"""

import dis
import math
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from ..errors import SolveError, is_library
from ..graph.graph import Floats
from ..graph.structure import Stale
from ..trace.array import Traced, as_pythons
from ..trace.snapshot import EVALUATION, Snapshot, is_users_namespace, names_in
from ..trace.tape import Tape, active, recording
from .cache import TraceCache
from .opaque import same
from .traces import Trace, record_call
from .trials import held_warnings

_WARM_UP = 2  # Plain calls before the first trace.
_DEPTH = 5  # Of containers and functions. What lies deeper is known by its identity.
_MOST_ITEMS, _MOST_ENTRIES = 32, 128  # Of a container that is opened, and of an array.
_MOST_BYTES = 1 << 20  # Of the arrays that a kept trace watches, and of its results.
_KINDS = {float: "f", np.float64: "f", int: "i", np.int64: "i"}
_FLOAT, _MISSING = np.dtype(float), object()

Met = dict[int, object]  # The arrays, containers, instances and functions of a call, by their ids.
Recorded = tuple[Trace, list[int]]  # With its `_shared`.
_CACHE: TraceCache[Recorded] = TraceCache(16)


def recurring(f: Callable[..., Floats], *args: object) -> Floats:
    """`f(*args)`, replayed if such calls recur. `f` has no effects of its own but warnings."""
    if active() is not None:
        return f(*args)
    numbers: list[float] = []
    met: Met = {}
    variants = _CACHE[f, tuple([_signature(x, numbers, met, _DEPTH) for x in args])]
    try:
        return variants.replay(partial(_replay, np.array(numbers, float), met))
    except (Stale, SolveError):  # The plain call reports a failure.
        pass
    result = f(*args)
    if variants.is_due(_WARM_UP) and result.nbytes <= _MOST_BYTES:
        with suppress(Exception), held_warnings() as held, recording() as tape:
            traced, trace = _record(tape, f, args, numbers, met)
            if not (held or trace.opaque) and same(traced.peek(), result):
                variants.add((trace, _shared(met, trace.snapshot)))
    return result


def _shared(met: Met, snapshot: Snapshot) -> list[int]:
    """The id of each of these that the snapshot reaches too, and 0 for each other."""
    return [key if value in snapshot else 0 for key, value in met.items()]


def _replay(numbers: Floats, met: Met, recorded: Recorded) -> Floats:
    trace, shared = recorded
    if not trace.snapshot.unchanged() or _shared(met, trace.snapshot) != shared:
        raise Stale
    return trace.replay([numbers])


def _record(
    tape: Tape, f: Callable[..., Floats], args: tuple[object, ...], numbers: list[float], met: Met
) -> tuple[Traced, Trace]:
    """Trace the call as a function of `numbers`. Any exception means that it cannot be replayed."""
    snapshots: list[Snapshot] = []

    def call(leaves: list[Traced]) -> Floats:
        def copied(kept: Collection[int]) -> tuple[list[object], Snapshot]:
            copier = _Copier(tape, iter(leaves[0].slots.tolist()), kept)
            given = [copier.copy(x, _DEPTH) for x in args]
            return given, Snapshot(given, most_bytes=_MOST_BYTES)

        given, snapshot = copied(())
        if any(shared := _shared(met, snapshot)):
            given, snapshot = copied(shared)
        snapshots.append(snapshot)
        if not snapshot.is_complete:
            raise Stale
        return f(*given)

    tape.pure = True
    result, trace = record_call(tape, call, [np.array(numbers, float)])
    if trace is None or not snapshots[0].unchanged():
        raise Stale
    trace.snapshot = snapshots[0]  # It also keeps alive what the signature knows by its id.
    return result, trace


@lru_cache(maxsize=256)
def _globals_of(code: CodeType) -> tuple[str, ...] | None:
    """Those that a function reads; or None, if a copy of it with other globals would not do."""
    used, named = names_in(code)
    if is_library(code.co_filename) or named & EVALUATION or _assigns_global(code):
        return None
    return tuple(used)


def _assigns_global(code: CodeType) -> bool:
    inner = (x for x in code.co_consts if type(x) is CodeType)
    return dis.opmap["STORE_GLOBAL"] in code.co_code[::2] or any(map(_assigns_global, inner))


@lru_cache(maxsize=256)
def _is_record(kind: type) -> bool:
    """Whether all of an instance is in its `__dict__`, and a copy is made by filling that."""
    special = {"__new__", "__slots__", "__del__", "__getattribute__"}
    own = kind.__mro__[:-1]
    return bool(own) and all(is_users_namespace(c) and special.isdisjoint(vars(c)) for c in own)


def _opened(value: Any) -> tuple[Hashable, Any] | None:
    """What a small container, an instance or a function is, and what it holds."""
    kind: Any = type(value)
    if (
        kind is FunctionType
        and not vars(value)
        and (names := _globals_of(value.__code__)) is not None
    ):
        with suppress(ValueError):  # A cell is empty.
            parts = [cell.cell_contents for cell in value.__closure__ or ()]
            parts += [value.__globals__.get(name, _MISSING) for name in names]
            code = value.__code__  # Equal code may come from another file.
            what = code, code.co_filename, value.__name__
            return what, [value.__defaults__, value.__kwdefaults__, *parts]
    if kind is MethodType:
        return kind, (value.__func__, value.__self__)
    if _is_record(kind) and len(vars(value)) <= _MOST_ITEMS:
        return (kind, *vars(value)), vars(value).values()
    if kind is dict and len(value) <= _MOST_ITEMS:
        return (dict, *value, *map(type, value)), value.values()
    if kind in (tuple, list) and len(value) <= _MOST_ITEMS:
        return kind, value
    return None


def _is_small_array(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype is _FLOAT and 0 < value.size <= _MOST_ENTRIES


def _is_number(value: Any) -> bool:
    """Whether it can be an input. NaN cannot, because `in` finds it by its identity."""
    kind = _KINDS.get(type(value))
    return not math.isnan(value) if kind == "f" else kind == "i" and abs(value) < 2**53


def _signature(value: Any, numbers: list[float], met: Met, depth: int) -> Hashable:
    """All that selects a trace. The inputs are added to `numbers`, and their holders to `met`."""
    kind: Any = type(value)
    if value is None or kind is bool or kind is str:
        return value
    if _is_number(value):
        numbers.append(value)
        return kind
    if (key := id(value)) in met:
        return list(met).index(key), None
    signature: Hashable
    if _is_small_array(value) and value.ndim:
        numbers += value.ravel().tolist()
        signature = np.ndarray, value.shape
    elif depth and (opened := _opened(value)):
        signature = opened[0], *[_signature(part, numbers, met, depth - 1) for part in opened[1]]
    else:
        return id, key
    met[key] = value
    return signature


class _Copier:
    """Copies in which the inputs are traced. It walks as `_signature` does, taking `slots`."""

    def __init__(self, tape: Tape, slots: Iterator[int], kept: Collection[int]) -> None:
        self._tape, self._slots, self._kept = tape, slots, kept
        self._copies: Met = {}

    def copy(self, value: Any, depth: int) -> Any:
        kind, key = type(value), id(value)
        if _is_number(value):
            number = Traced(self._tape, next(self._slots), _KINDS[kind])
            return as_pythons(number) if kind in (float, int) else number
        if key in self._copies:
            return self._copies[key]
        if _is_small_array(value) and value.ndim:
            copy = Traced(self._tape, np.reshape([*islice(self._slots, value.size)], value.shape))
        elif depth and (opened := _opened(value)):
            copy = _rebuilt(value, [self.copy(part, depth - 1) for part in opened[1]])
        else:
            return value
        self._copies[key] = value if key in self._kept else copy
        return self._copies[key]


def _rebuilt(value: Any, parts: list[Any]) -> Any:
    """The inverse of `_opened`: one like `value`, which holds these parts."""
    kind = type(value)
    if kind is MethodType:
        return MethodType(*parts)
    if kind in (tuple, list, dict):
        return kind(zip(value, parts, strict=True) if kind is dict else parts)
    if kind is not FunctionType:
        vars(record := object.__new__(kind)).update(zip(vars(value), parts, strict=True))
        return record
    defaults, keyword_defaults, *parts = parts
    count = len((code := value.__code__).co_freevars)
    read = zip(_globals_of(code) or (), parts[count:], strict=True)
    namespace = {name: part for name, part in read if part is not _MISSING}
    namespace |= {name: x for name, x in value.__globals__.items() if name[:2] == "__"}
    cells = tuple(map(CellType, parts[:count]))
    copy = FunctionType(code, namespace, value.__name__, defaults, cells)
    copy.__kwdefaults__ = keyword_defaults
    return copy
