"""Groups that one trace of the model can serve, and the traces that are kept for them."""

from collections.abc import Hashable
from inspect import unwrap
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ...errors import SolveError
from ...graph.function import Function
from ...graph.graph import Floats, Indices
from ...graph.structure import Stale
from ...kernels.interpreter import interpret
from ...kernels.repeat import MOST_ROWS, Repeated
from ...trace.snapshot import Snapshot
from ...transforms.cache import BoundedDict, TraceCache, Variants
from ...transforms.jit import is_jitted
from .problem import Problem
from .unknowns import Unknowns
from .wide_jacobian import WideJacobian, is_wide


class Kind:
    """Groups of one length. Row i of `inputs` and of `outputs` is for `groups[i]`.

    Attributes:
        data: The columns, and the fixed values by group, that a shared trace takes as arguments.
        shared: The traces that take them.
        private: By member, those that hold them as constants.
        wide: By member, what stands in for those if the Jacobian is too large to trace whole.
        taken: For each member, the trace that served it last.
    """

    outputs: Floats
    moved: np.ndarray  # Whose inputs differ from the last point's.
    wanted: np.ndarray  # For each group, which of the model's results it has measured.
    kept: Any = None  # The positions of those that any group has.

    def __init__(
        self, key: Hashable, groups: list[int], problem: Problem, unknowns: Unknowns, frozen: bool
    ) -> None:
        self.key, self.groups, self.index = key, groups, unknowns.index[groups]
        self.rows = np.array([problem.parts[group] for group in groups])
        self.wide: list[WideJacobian] = []
        if is_wide(self.index.shape[1], length := self.rows.shape[1]):
            self.wide = [WideJacobian(problem.inputs_of(group), length) for group in groups]
        self.may_share = (len(groups) > 1 or frozen) and not self.wide
        self.data = {
            name: values[self.rows]
            for name, values in problem.inputs.items()
            if self.may_share and _is_data(problem, name)
        } | {
            name: np.array([values[group] for group in groups])
            for name, values in unknowns.constants.items()
            if not isinstance(values[groups[0]], int)
        }
        flat = [values.reshape(len(groups), -1) for values in self.data.values()]
        self.inputs = np.concatenate([np.zeros(self.index.shape), *flat], axis=1)
        self.shared: Variants[Path] = Variants()
        self.private: TraceCache[Path] = TraceCache(len(groups))
        self.taken: list[Path | None] = [None] * len(groups)


class Path:
    """A trace, with an interpreter for each thread that replays it."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._idle: list[Repeated] = []

    def run(self, kind: Kind, members: Indices) -> tuple[list[int], int | None]:
        """Fill in these rows of a kind. Returns those that are not, and one whose solve fails."""
        try:
            worker = self._idle.pop()
            if worker.inputs is not kind.inputs:
                worker = Repeated(worker.kernel, kind.inputs, kind.outputs)
        except IndexError:
            worker = Repeated(interpret(self._function), kind.inputs, kind.outputs)
        left: list[int] = []
        failed = None
        while len(members) and failed is None:
            try:
                worker(members[:MOST_ROWS])
                members = members[MOST_ROWS:]
            except (Stale, SolveError) as error:
                stopped, members = int(members[worker.reached]), members[worker.reached + 1 :]
                if isinstance(error, Stale):
                    left.append(stopped)
                else:
                    left, failed = left + members.tolist(), stopped
        self._idle.append(worker)
        return left, failed


class Memo(NamedTuple):
    """What fits of a jitted model have found out, for later ones."""

    returned: Any  # Like the model's result, for `Problem.adopt`.
    jumps: bool
    rtol: float
    paths: TraceCache[Path]


_MEMOS: WeakKeyDictionary[Any, tuple[Snapshot, dict[Hashable, Memo]]] = WeakKeyDictionary()


def memos(problem: Problem, unknowns: Unknowns) -> tuple[dict[Hashable, Memo] | None, Hashable]:
    """If the model's traces may outlive this fit: where they are kept, and under what key."""
    if not is_jitted(problem.model) or problem.noise.has_functions or not unknowns.names:
        return None, None
    snapshot, known = _MEMOS.get(problem.model, (None, {}))
    if snapshot is None or snapshot.has_streams or not snapshot.unchanged():
        _, known = _MEMOS[problem.model] = Snapshot(unwrap(problem.model)), BoundedDict()
    return known, (unknowns.key(), *problem.inputs)


def _is_data(problem: Problem, name: str) -> bool:
    """Whether a column can be an argument of a shared trace."""
    return problem.inputs[name].dtype.kind == "f" and not problem.names_the_group(name)


def kinds(problem: Problem, unknowns: Unknowns, frozen: bool) -> list[Kind]:
    """The groups, gathered by their length and by all that cannot be an argument of a trace."""
    labels = {k: values for k, values in problem.inputs.items() if not _is_data(problem, k)}
    alike: dict[Hashable, list[int]] = {}
    for group, rows in enumerate(problem.parts):
        key: Hashable = len(rows)
        if labels or unknowns.constants:
            counts = [values[group] for values in unknowns.constants.values()]
            counts = [count if isinstance(count, int) else None for count in counts]
            key = len(rows), *[(k, v.dtype, v[rows].tobytes()) for k, v in labels.items()], *counts
        alike.setdefault(key, []).append(group)
    return [Kind(key, groups, problem, unknowns, frozen) for key, groups in alike.items()]
