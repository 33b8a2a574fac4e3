"""Branches on a model's time or state: run each side, and merge the outcomes with selects.

A region of code (an `if`, a conditional expression, a call) runs once for each path through it.
A region without such a branch runs once. If its outcomes cannot be merged, the trace starts again
and leaves that branch to the enclosing region, where more code is repeated.
"""

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from numbers import Number
from types import TracebackType
from typing import Any

import numpy as np

from ...errors import Error, user_place
from ...graph.graph import ONE, SYMBOLIC, ZERO
from ...graph.operations import EQ, choose, times
from ..array import Traced, common_kind, is_pythons, lift, see
from ..blame import as_python_would, place_of
from ..containers import UNBOUND, contents_of, put
from ..shadows import shadow, slots_like
from ..slots import PAIR, owner_of, paired
from ..tape import OPAQUE, Decisions, Region, Tape, active, current, refuse

MAX_PATHS = 1024
MAX_DECISIONS = 200  # On one path.


class Restart(BaseException):
    """The outcomes of a region cannot be merged."""


_FAILED = object()


class Paths(Region):
    """The paths through one region. Iterate over it, and run the region inside `with`."""

    def __init__(self, tape: Tape, site: Any) -> None:
        super().__init__(tape.paths)
        self.tape, self.site = tape, site
        self.plan: list[bool] = []
        self.handled = tape.handlers > 0  # What a side raises may be caught outside.
        self.outcomes: list[tuple[Decisions, Any, dict[int, Any]]] = []
        self.ends: list[dict[int, Any]] = []  # For a whole model, what each path leaves.
        self.error: BaseException | None = None
        self.failed = False
        self.done = False

    def __iter__(self) -> Iterator["Paths"]:
        while not self.done:
            yield self

    def _decisions(self) -> Iterator[tuple[int, bool]]:
        paths: Region | None = self
        while paths is not None:
            yield from paths.taken
            paths = paths.outer

    def decide(self, condition: int) -> bool:
        depth = 0
        for slot, side in self._decisions():
            if slot == condition:
                return side
            depth += 1
        if depth >= MAX_DECISIONS or len(self.outcomes) >= MAX_PATHS:
            raise refuse(
                f"the model has more than {MAX_PATHS} paths, or {MAX_DECISIONS} branches on one, "
                "that depend on its time or state",
                "If the model has no source file (it was typed at a plain prompt, or passed to "
                "`exec`), save it in one. Otherwise give the loop a fixed number of rounds, "
                f"choose with np.where, {OPAQUE}",
            )
        side = self.plan[len(self.taken)] if len(self.taken) < len(self.plan) else True
        self.taken.append((condition, side))
        return side

    def restart(self, site: Any) -> BaseException:
        self.tape.restart = Restart(site)  # Kept, in case a bare `except` swallows it.
        return self.tape.restart

    def touch(self, container: Any, plain: bool = False) -> None:
        if isinstance(container, np.ndarray):
            container = owner_of(container)
        for site, itself, *others in self.tape.aliases.get(id(container), ()):
            if itself() is container and any(other() is not None for other in others):
                raise self.restart(site)  # On some path, the write should reach the other too.
        journal = self.written if plain else self.touched
        if id(container) not in journal:
            journal[id(container)] = container, contents_of(container)

    def _shadow_written(self) -> None:
        """Turn the plain arrays that this path changed into traced ones, which can be merged."""
        for key, (array, before) in self.written.items():
            if key in self.tape.shadows or array.tobytes() != before.tobytes():
                shadow(array)
                _, contents, slots, _ = self.tape.shadows[key]
                contents[...] = before
                self.touched[id(slots)] = slots, slots_like(array, lift(before))
        self.written = {}

    def __enter__(self) -> "Paths":
        self.taken, self.failed = [], False
        self.tape.paths = self
        return self

    def __exit__(self, kind: Any, error: BaseException | None, trace: TracebackType | None) -> bool:
        raised = isinstance(error, Exception) and not isinstance(error, Error) and bool(self.taken)
        self.failed = raised and not isinstance(error, TypeError | AttributeError)
        if self.taken and self.outer is not None and (self.spoiled or raised & self.handled):
            self.tape.paths = self.outer
            raise self.restart(self.site)
        if self.failed:
            # A side that raises is a failure of the solve, should the solution ever go there.
            self.error = self.error or error
            self.tape.failures.append(
                (self.condition(), f"{place_of(trace) or 'the model'}: {error!r}")
            )
        self.tape.paths = self.outer
        if not self.taken or (error is not None and not self.failed):
            self._finish()
        return self.failed

    def condition(self) -> int:
        graph, whole = self.tape.graph, ONE
        for slot, side in self._decisions():
            whole = times(graph, whole, slot if side else graph.apply(EQ, slot, ZERO))
        return whole

    def _finish(self) -> None:
        self.done = True
        if self.outer is not None:
            for key, before in self.touched.items():
                self.outer.touched.setdefault(key, before)
            for key, before in self.written.items():
                self.outer.written.setdefault(key, before)
            self.outer.spoiled |= self.spoiled

    def undo(self) -> None:
        for container, before in self.touched.values():
            put(container, before)

    def restore_plain(self) -> None:
        for array, before in self.written.values():
            array[...] = before

    def record(self, outcome: Any) -> Any:
        """End a path. After the last one, return the merged outcome."""
        if self.done and self.outer is not None:
            return outcome
        self._shadow_written()
        after = {key: contents_of(container) for key, (container, _) in self.touched.items()}
        if self.outer is None:
            self.ends.append(after)
        if self.done:
            self.undo()
            return outcome
        self.outcomes.append((self.taken, _FAILED if self.failed else outcome, after))
        self.undo()
        self.plan = [side for _, side in self.taken]
        while self.plan and not self.plan[-1]:
            self.plan.pop()
        if not self.plan:
            return self._merge_all()
        self.plan[-1] = False
        return None

    def _merge_all(self) -> Any:
        self._finish()
        outcomes = [outcome for outcome in self.outcomes if outcome[1] is not _FAILED]
        self.outcomes = []
        if self.error is not None and not outcomes:
            raise self.error
        touched = self.touched.items() if self.outer is not None else ()
        # Arrays first: lists and variables may refer to them.
        for key, (container, before) in sorted(touched, key=lambda item: not _is_slots(item[1][0])):
            if isinstance(container, set):
                raise self.restart(self.site)
            states = [(taken, after.get(key, before)) for taken, _, after in outcomes]
            merge = self._merge_slots if _is_slots(container) else self._merge
            put(container, _along_tree(states, 0, merge))
        return _along_tree([(taken, outcome) for taken, outcome, _ in outcomes], 0, self._merge)

    def _merge_slots(self, condition: int, a: Any, b: Any) -> Any:
        if type(a) is int or a.dtype != PAIR:
            return choose(self.tape.graph, condition, a, b)
        return paired(
            *[self._merge_slots(condition, a[part], b[part]) for part in ("real", "imag")]
        )

    def _link(self, merged: Any, *sources: Any) -> Any:
        """Note that `merged` stands for one of the sources, and so must not diverge from them."""
        aliases = self.tape.aliases
        if not isinstance(merged, np.ndarray):
            aliases[id(merged)] = [(self.site, lambda: merged, lambda: sources)]
            for source in sources:
                aliases.setdefault(id(source), []).append(
                    (self.site, lambda x=source: x, lambda: merged)
                )
            return merged
        whole, *parts = (weakref.ref(owner_of(array)) for array in (merged, *sources))
        aliases[id(whole())] = [(self.site, whole, *parts)]
        for part in parts:
            aliases.setdefault(id(part()), []).append((self.site, part, whole))
        return merged

    def _merge(self, condition: int, a: Any, b: Any) -> Any:
        if a is b:
            return a
        if a is UNBOUND or b is UNBOUND:
            other = see(b if a is UNBOUND else a)
            if not isinstance(other, Traced | float):
                return other
            a, b = (np.full(np.shape(other), np.nan) if x is UNBOUND else x for x in (a, b))
        if isinstance(a, dict) and type(a) is type(b) and a.keys() == b.keys():
            entries = copy(a)
            dict.update(entries, {key: self._merge(condition, a[key], b[key]) for key in a})
            return self._link(entries, a, b)
        if isinstance(a, tuple | list) and type(a) is type(b) and len(a) == len(b):
            items = [self._merge(condition, *pair) for pair in zip(a, b, strict=True)]
            whole = getattr(a, "_make", type(a))(items)
            return whole if isinstance(a, tuple) else self._link(whole, a, b)
        if isinstance(a, str | int) and isinstance(b, str | int) and a == b:
            return a
        numeric: Any = Traced | Number | np.ndarray | np.bool_
        if isinstance(a, numeric) and isinstance(b, numeric) and np.shape(a) == np.shape(b):
            x, y = lift(a), lift(b)
            kind = common_kind(x, y)
            slots = self._merge_slots(condition, x.slots_as(kind), y.slots_as(kind))
            if x.ndim:
                self._link(
                    slots, *[v.slots if isinstance(v, Traced) else v for v in map(see, (a, b))]
                )
            elif kind == "i" and x.slots != y.slots:
                self.tape.joins[slots] = self.site
            merged = Traced(self.tape, slots, kind)
            merged.python = is_pythons(a) and is_pythons(b)
            return merged
        raise self.restart(self.site)


def _is_slots(container: Any) -> bool:
    return isinstance(container, np.ndarray)


def _along_tree(leaves: list[tuple[Decisions, Any]], depth: int, merge: Callable[..., Any]) -> Any:
    """Merge the values of paths that share their first `depth` decisions."""
    while len(leaves) > 1:
        sides = [[leaf for leaf in leaves if leaf[0][depth][1] is side] for side in (True, False)]
        if all(sides):
            yes, no = (_along_tree(side, depth + 1, merge) for side in sides)
            return merge(leaves[0][0][depth][0], yes, no)
        depth += 1
    return leaves[0][1]


def _paths(site: Any) -> Paths | None:
    tape = active()
    return (
        None if tape is None or tape.paths is None or site in tape.unmerged else Paths(tape, site)
    )


def explore(site: Any, region: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The value of a region of code, merged over its paths."""
    if (paths := _paths(site)) is None:
        return region(*args, **kwargs)
    return run_paths(paths, region, *args, **kwargs)


def run_paths(paths: Paths, region: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    outcome = None
    while not paths.done:
        with paths:
            outcome = region(*args, **kwargs)
        outcome = paths.record(outcome)
    return outcome


def is_finite(x: Any) -> Any:
    """As np.isfinite, by a test that a solver need not watch as a switch."""
    zero = x - x
    return zero == zero


def require(holds: Any, error: Exception) -> None:
    """Raise `error` unless all of `holds` is true. In a model, that fails the solve instead."""
    tape, holds = current(), lift(holds)
    holds = np.all(holds) if holds.ndim else holds
    paths = tape.paths
    if paths is None or tape.handlers or holds.level < SYMBOLIC:
        if not holds:
            raise as_python_would(error)
    else:
        fail_unless(holds, repr(error))


def fail_unless(holds: Any, cause: str) -> None:
    """In a model, fail the solve if it takes this path while `holds` is false."""
    tape = current()
    assert tape.paths is not None
    failing = times(tape.graph, tape.paths.condition(), (~holds).slots)
    tape.failures.append((failing, f"{user_place()}: {cause}"))


class Statement:
    """The paths through a statement, whose outcome is the variables that it assigns."""

    forked = False

    def __init__(self, site: Any, names: Sequence[str], variables: Mapping[str, Any]) -> None:
        self.paths = _paths(site)
        self.names = names
        self.before = self._read(variables) if self.paths is not None else []

    def _read(self, variables: Mapping[str, Any]) -> list[Any]:
        return [variables.get(name, UNBOUND) for name in self.names]

    def __iter__(self) -> Iterator["Statement"]:
        return iter((self,)) if self.paths is None else (self for _ in self.paths)

    def __enter__(self) -> None:
        if self.paths is not None:
            self.paths.__enter__()

    def __exit__(self, *error: Any) -> bool:
        if self.paths is None:
            return False
        self.forked = bool(self.paths.taken)
        return self.paths.__exit__(*error)

    def next(self, variables: Mapping[str, Any]) -> list[Any]:
        """The variables' values for the next path or, after the last, merged."""
        assert self.paths is not None
        merged = self.paths.record(self._read(variables))
        if merged is None:
            return self.before
        self.before = []  # So that arrays which no variable holds any more are known to be gone.
        return merged
