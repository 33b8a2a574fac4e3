"""Every group's predictions and their derivatives, from as few traces of the model as possible.

Groups with the same number of rows are of one *kind*. The model is traced for one of them with its
numeric columns as arguments, and that trace is replayed for the others, natively and on threads.
Whatever the model reads from the columns as a truth value, an index or a length is checked in each
replay. A model that needs its columns as plain numbers is traced once for each group instead.

Traces last for one fit, so that no global is stale, unless the user has wrapped the model in `jit`.
"""

import gc
import weakref
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from time import thread_time
from typing import Any

import numpy as np

from ...errors import SolveError
from ...graph.derivatives import dependents
from ...graph.graph import Floats, Indices
from ...graph.structure import Stale
from ...kernels.repeat import MOST_ROWS
from ...runtime.parallel import in_order, thread_count
from ...trace.array import Traced, lift
from ...trace.tape import Tape, current
from ...transforms.cache import TraceCache, Variants
from ...transforms.derivatives import value_and_jacobian
from ...transforms.traces import Trace
from ...transforms.trials import failed_solve, held_warnings
from .batches import Kind, Memo, Path, kinds, memos
from .problem import Problem
from .unknowns import Unknowns
from .wide_jacobian import recorded

WORTH_THREADS = 1e-3  # Seconds for one evaluation, below which handing work over costs more.
_MOST_SHARED = 16  # Paths for one kind. Beyond that, groups get traces of their own.


Job = tuple[Kind, Path | None, Indices]


class Replay:
    """Maps the unknowns to a row for each observation, and then for each fitted σ.

    A row holds the value, and its derivatives by the elements that its group takes.

    Attributes:
        jumps: Whether a reset in the model may move past a sample.
        rtol: The tightest tolerance of its solves; 0 if it has none.
        opaque: Whether a replay calls users' code, which must then stay on one thread.
        seconds: About how long a replay takes, for one group.
        traces: How many times the model has run.
    """

    def __init__(self, problem: Problem, unknowns: Unknowns, held: list[Warning]) -> None:
        self._problem, self._unknowns, self._held = problem, unknowns, held
        self._width = unknowns.index.shape[1]
        self._memos, self._key = memos(problem, unknowns)
        self._kinds = kinds(problem, unknowns, frozen=self._memos is not None)
        self._key = self._key, self._kinds[0].key  # Its labels may choose the outputs.
        self._jobs: list[Job] | None = None
        self._table: Any = None
        self._tapes: list[weakref.ref[Tape]] = []
        self._whole = False  # Whether the table holds all of the last point's results.
        self._settled = self.jumps = self.opaque = False
        self.rtol, self.seconds, self._timed, self.traces = 0.0, 0.0, False, 0

    def __call__(self, values: Floats) -> Floats:
        if self._problem.groups is None and (kind := self._kinds[0]).wide:
            kind.inputs[0, : self._width] = values
            return self._record(kind, 0, share=False)[0]  # It is too large to copy lightly.
        if self._table is None and self._memos and (memo := self._memos.get(self._key)):
            self._recall(memo)
        jobs = self._jobs = self._jobs or self._plan()
        partly = len(self._problem.parts) > MOST_ROWS and self._whole
        for kind in self._kinds:
            new = values[kind.index]
            if partly:
                kind.moved = (new != kind.inputs[:, : self._width]).any(axis=1)
            kind.inputs[:, : self._width] = new
        if partly:
            jobs = [(kind, path, members[kind.moved[members]]) for kind, path, members in jobs]
        self._whole = False
        count, threads = sum(len(members) for *_, members in jobs), 1
        if count > 1 and count * self.seconds > WORTH_THREADS and not self.opaque:
            threads = thread_count()
        began, traces = thread_time(), self.traces
        for (kind, _, _), (left, failed) in self._run(jobs, threads):
            if failed is not None:  # The model decides what that means: it may catch the error.
                self._trace(kind, failed)
            if left:
                self._resolve(kind, left)
        if not self._settled:
            self._settle()
        self._whole = not self._held  # A warning must be given again.
        if traces == self.traces and threads == 1 and count == len(self._problem.parts):
            spent = thread_time() - began  # The first replay also builds its interpreter.
            self.seconds = spent / count if self._timed or spent > 10 * WORTH_THREADS else 0.0
            self._timed = True
        return self._table.take(self._picks, axis=0)

    def _shape(self, kind: Kind) -> Hashable:
        """All that a kind's traces depend on, besides the model and its parameters."""
        outputs = [(o.name, o.formula and (*o.formula.defaults,)) for o in self._problem.outputs]
        return kind.key, kind.kept.tobytes(), *outputs

    def _recall(self, memo: Memo) -> None:
        with self._problem.lock:
            self._problem.adopt(memo.returned)
        self._lay_out()
        self.jumps, self.rtol = memo.jumps, memo.rtol
        for kind in self._kinds:
            kind.shared.traces = memo.paths[self._shape(kind)].traces
            kind.taken = [next(reversed(kind.shared.traces), None)] * len(kind.groups)

    def _remember(self, kind: Kind) -> None:
        assert self._memos is not None
        paths = known.paths if (known := self._memos.get(self._key)) else TraceCache()
        paths[self._shape(kind)].traces = kind.shared.traces
        self._memos[self._key] = Memo(self._problem.returned, self.jumps, self.rtol, paths)

    def _plan(self) -> list[Job]:
        jobs: list[Job] = []
        for kind in self._kinds:
            members: dict[Path | None, list[int]] = {}
            for member, path in enumerate(kind.taken):
                members.setdefault(path, []).append(member)
            jobs += [(kind, path, np.array(rows)) for path, rows in members.items()]
        return jobs

    def _run(self, jobs: list[Job], threads: int) -> Any:
        if threads == 1:
            return ((job, _done(job)) for job in jobs)
        # A few shares for each thread, so that none waits long for the last.
        size = sum(len(members) for *_, members in jobs) // (4 * threads) + 1
        cut = [(k, p, m[i : i + size]) for k, p, m in jobs for i in range(0, len(m), size)]
        step = len(cut) // (8 * threads) + 1
        shares = [cut[i : i + step] for i in range(0, len(cut), step)]
        results = []
        for outcomes, warnings in in_order(_share, shares):
            results += outcomes
            self._held += warnings
        return zip(cut, results, strict=True)

    def _resolve(self, kind: Kind, members: list[int]) -> None:
        """Fill in rows whose last path no longer holds: by another, or by a new trace."""
        self._jobs = None
        for path in reversed(kind.shared.traces):
            members = self._try(kind, path, members)
        members.reverse()
        while members:
            member = members.pop()
            with suppress(Stale):
                kind.private[member].replay(partial(self._replay_one, kind, member))
                continue
            if (new := self._trace(kind, member)) in kind.shared.traces:
                members = self._try(kind, new, members[::-1])[::-1]

    def _replay_one(self, kind: Kind, member: int, path: Path) -> None:
        if self._try(kind, path, [member]):
            raise Stale

    def _try(self, kind: Kind, path: Any, members: list[int]) -> list[int]:
        """Those that the path does not serve."""
        left, failed = path.run(kind, np.array(members, np.intp))
        for member in set(members).difference(left):
            kind.taken[member] = path
        if failed is not None:
            self._trace(kind, failed)
        return left

    def _trace(self, kind: Kind, member: int) -> Path | None:
        """Run the model for one group, and keep its trace."""
        self._jobs, warned = None, len(self._held)
        share = kind.may_share and len(kind.shared.traces) < _MOST_SHARED
        try:
            found = None
            try:
                found = self._record(kind, member, share)
                if share and self._memos is None and self._kept_something():
                    found = None  # It records what it is given, so it must see every group.
            except Exception as error:
                if not share or (self._settled and isinstance(error, SolveError)):
                    raise
                del self._held[warned:]
            if found is None:
                found = self._record(kind, member, share=False)
                kind.may_share = share = False
        except SolveError as error:
            if (groups := self._problem.groups) is not None:
                error.args = (f"For {groups.title(kind.groups[member])}: {error}",)
            raise
        result, trace = found
        if self._table is None:
            self._lay_out()
        kind.outputs[member] = result.ravel()
        path = kind.taken[member] = None if trace is None else Path(trace.function)
        if path is not None and share:
            kind.shared.add(path, _MOST_SHARED)
            if self._memos is not None and not self.opaque:
                self._remember(kind)
                path.run(kind, np.array([member]))  # So that it rounds as later fits will.
        elif path is not None:
            kind.private[member].add(path)
        return path

    def _record(self, kind: Kind, member: int, share: bool) -> tuple[Floats, Trace | None]:
        problem, unknowns, group = self._problem, self._unknowns, kind.groups[member]
        constants = {name: values[group] for name, values in unknowns.constants.items()}
        data = {name: values[member] for name, values in kind.data.items()} if share else {}

        def predictions(row: Any, columns: dict[str, Any], length: int) -> Any:
            pieces = problem.evaluate(unknowns.arguments(row) | constants | columns, length)
            if isinstance(row, Traced):
                self._note(current(), row)
            return np.concatenate(pieces) if len(pieces) > 1 else pieces[0]

        def results(columns: list[Any], row: Any) -> Any:
            inputs = problem.inputs_of(group) | dict(zip(data, columns, strict=True))
            return predictions(row, inputs, kind.rows.shape[1])[self._kept(kind)]

        def linearised(leaves: list[Any]) -> Traced:
            value, slopes = value_and_jacobian(partial(results, leaves[1:]))(leaves[0])
            return Traced(value.tape, np.column_stack([value.slots, slopes.slots]))

        row = kind.inputs[member, : self._width]
        with problem.lock:
            self.traces += 1
            if kind.wide:
                table, kept = kind.wide[member](predictions, row.copy()), self._kept(kind)
                return table if len(kept) == len(table) else table[kept], None
            if self._width:
                return recorded(linearised, [row.copy(), *data.values()])
            try:  # With nothing to vary, the model need not be traceable.
                return results(list(data.values()), row), None
            finally:
                if message := failed_solve(self._held):
                    raise SolveError(message) from None

    def _note(self, tape: Tape, row: Traced) -> None:
        """What tracing has shown of the model."""
        self._tapes = [*filter(lambda known: known() is not None, self._tapes[-8:])]
        self._tapes.append(weakref.ref(tape))
        self.opaque |= bool(tape.watches or tape.callbacks)
        self.jumps |= tape.jumps
        self.rtol = min(filter(None, [self.rtol, *tape.rtols]), default=0.0)
        if tape.schedules and not self.jumps:
            moved = dependents(tape.graph.size, tape.graph.blocks, row.slots)
            self.jumps = any(moved[lift(times).flat_slots].any() for times in tape.schedules)

    def _kept_something(self) -> bool:
        """Whether a traced value has outlived the model's last run."""
        for generation in (1, 2):  # A long run, as one that compiles, ages its garbage.
            if self._tapes and self._tapes[-1]() is not None:
                gc.collect(generation)
        return bool(self._tapes) and self._tapes[-1]() is not None

    @property
    def left_traced_values(self) -> bool:
        """Whether the model may have kept some, as in `self.k = k`."""
        return any(tape() is not None for tape in self._tapes)

    def _kept(self, kind: Kind) -> np.ndarray:
        if kind.kept is None:
            outputs = self._problem.outputs
            present = self._problem.present.reshape(len(outputs), -1)
            blocks = [*range(len(outputs)), *(i for i, o in enumerate(outputs) if o.formula)]
            kind.wanted = present[blocks][:, kind.rows].swapaxes(0, 1).reshape(len(kind.rows), -1)
            kind.kept = np.flatnonzero(kind.wanted.any(axis=0))
        return kind.kept

    def _lay_out(self) -> None:
        """One table for the results of all kinds, and where the observations are in it."""
        sizes = [len(kind.groups) * len(self._kept(kind)) for kind in self._kinds]
        self._table = np.empty((sum(sizes), 1 + self._width))
        blocks = self._kinds[0].wanted.shape[1] // self._kinds[0].rows.shape[1]
        places, start = np.full((blocks, self._problem.table.length), -1), 0
        for kind, size in zip(self._kinds, sizes, strict=True):
            count = len(kind.groups)
            kind.outputs = self._table[start : start + size].reshape(count, -1 if size else 0)
            where = np.full(kind.wanted.shape, -1)
            where[:, kind.kept] = np.arange(start, start + size).reshape(count, len(kind.kept))
            where[~kind.wanted] = -1
            places[:, kind.rows] = where.reshape(count, blocks, -1).swapaxes(0, 1)
            start += size
        self._picks = places[places >= 0]

    def _settle(self) -> None:
        """Trace alone any group that sharing spoils.

        A zero in the data is exact only as a constant: √(k t) then has the slope 0 at t = 0.
        """
        for kind in self._kinds:
            if kind.shared.traces and not np.isfinite(kind.outputs).all():
                rows = kind.outputs.reshape(len(kind.groups), len(kind.kept), -1)
                spoilt = ~np.isfinite(rows).all(axis=2) & kind.wanted[:, kind.kept]
                for member in np.flatnonzero(spoilt.any(axis=1)).tolist():
                    kind.may_share, kind.shared = False, Variants()
                    self._trace(kind, member)
        self._settled = True


def _done(job: Job) -> tuple[list[int], int | None]:
    kind, path, members = job
    return (members.tolist(), None) if path is None else path.run(kind, members)


def _share(jobs: list[Job]) -> tuple[list[tuple[list[int], int | None]], list[Warning]]:
    with held_warnings() as held:
        return list(map(_done, jobs)), held
