"""`jit`: trace a function once, and replay its graph in native code."""

from collections.abc import Callable, Hashable
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ..errors import SolveError
from ..graph.graph import SYMBOLIC
from ..graph.structure import Stale
from ..trace.array import lift
from ..trace.python.adapt import adapt
from ..trace.slots import is_wide
from ..trace.snapshot import Snapshot
from ..trace.tape import Tape, active
from .cache import TraceCache, Variants
from .derivatives import in_trace
from .mutation import Arguments, make_plain
from .traces import STATIC, Trace, is_inexact, record_call
from .trees import flatten, is_given_as_pythons, is_numeric

P = ParamSpec("P")
R = TypeVar("R")

_FLOAT = np.dtype(float)


def jit(f: Callable[P, R]) -> Callable[P, R]:
    """`f`, replayed without running it again.

    `f` is traced again when a shape changes, or a truth value, an index or a length that it read,
    or a global, a closure's variable, an attribute or an array that it can read. If it writes to
    any of those, prints or draws random numbers, it is not replayed.
    """
    cache: TraceCache[Trace] = TraceCache()

    @wraps(f, updated=())
    def jitted(*args: P.args, **kwargs: P.kwargs) -> R:
        leaves, structure = flatten((args, kwargs) if kwargs else args)
        tape = active()
        signature, arrays = _signature(leaves, tape)
        if signature is None:
            return adapt(f)(*args, **kwargs)
        variants = cache[structure, bool(kwargs), signature]
        try:
            return variants.replay(partial(_replay, tape, arrays))
        except _MustRun:
            due = False
        except (Stale, SolveError):  # `f` itself decides what a failure means: it may catch it.
            # What could not be replayed may have been a first call's preparations. So it is traced
            # again, but ever more seldom. A list has to be traced to become an array.
            due = variants.is_due() or list in map(type, leaves)
        if not due:
            return adapt(f)(*args, **kwargs)
        return in_trace(partial(_record, f, args, kwargs, variants))

    vars(jitted)["_traces"] = cache
    return jitted


class _MustRun(Exception):
    """A trace cannot be inlined, since the enclosing trace has to watch what its function reads."""


def _replay(tape: Tape | None, arrays: list[Any], trace: Trace) -> Any:
    if not trace.snapshot.unchanged():
        raise Stale
    if tape is None:
        return trace.replay(arrays)
    if trace.opaque or trace.reads_shadows(tape):
        raise _MustRun
    return trace.inline(tape, arrays)


def _record(
    f: Callable[..., R],
    args: tuple[object, ...],
    kwargs: dict[str, object],
    variants: Variants[Trace],
    tape: Tape,
) -> R:
    """Call `f` in a trace, and keep that if a replay would do the same."""
    leaves, structure = flatten(given := (args, kwargs))

    def call(leaves: list[object]) -> R:
        built = structure.build(leaves)
        before = Arguments(given, built)
        result = adapt(f)(*built[0], **built[1])
        before.write_back()
        return result

    snapshot = Snapshot(f, *[leaf for leaf in leaves if callable(leaf)])
    result, trace = record_call(tape, call, leaves)
    if trace is None or snapshot.has_streams or not snapshot.unchanged():
        tape.replayable = False
        tape.on_close.append(partial(make_plain, f))
        return result
    trace.snapshot = snapshot
    if not trace.reads_shadows(tape):
        variants.add(trace)
        variants.served()
    return result


def is_jitted(f: object) -> bool:
    """Whether `f` is a result of `jit`, so that its traces may be kept."""
    return getattr(f, "__code__", None) is _JITTED


def replayed(
    jitted: Callable[..., R], args: tuple[object, ...], kwargs: dict[str, object]
) -> tuple[R, Trace]:
    """A jitted function's result from a trace that holds all that it read, and that trace.

    Raises Stale if it has none.
    """
    leaves, structure = flatten((args, kwargs) if kwargs else args)
    signature, arrays = _signature(leaves, None)

    def replay(trace: Trace) -> tuple[R, Trace]:
        if trace.opaque or not trace.snapshot.unchanged():
            raise Stale
        return trace.replay(arrays), trace

    return vars(jitted)["_traces"][structure, bool(kwargs), signature].replay(replay)


def _signature(leaves: list[object], tape: Tape | None) -> tuple[Hashable, list[Any]]:
    """What selects a trace (None if these arguments allow no replay), and the numeric leaves."""
    signature: list[Hashable] = []
    arrays = []
    for leaf in leaves:
        if type(leaf) is np.ndarray and leaf.dtype is _FLOAT and tape is None:  # The usual case.
            signature.append((leaf.shape, "f", False))
            arrays.append(leaf)
            continue
        if isinstance(leaf, STATIC):
            signature.append(repr(leaf) if type(leaf) is slice else (type(leaf), leaf))
            continue
        if not is_numeric(leaf):
            return None, []
        array: Any = np.asarray(leaf) if tape is None else lift(leaf)
        kind = array.dtype.kind
        if kind in "iu" and (not is_wide(array.dtype) or is_inexact(leaf)):
            return None, []
        if isinstance(leaf, np.ndarray) and type(leaf) is not np.ndarray:  # Masked, or a matrix.
            return None, []
        if kind in "cO" or (tape is not None and array.level == SYMBOLIC):
            return None, []
        signature.append((array.shape, kind, is_given_as_pythons(leaf)))
        arrays.append(array)
    return tuple(signature), arrays


_JITTED = jit(is_jitted).__code__
