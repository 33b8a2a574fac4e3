"""Code that cannot be traced, as a node that calls it with plain values."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from ..errors import DataError, TraceError
from ..graph.function import extract
from ..graph.graph import ONE, SYMBOLIC, ZERO, Block, Floats, Graph, Indices
from ..graph.operations import times
from ..graph.structure import Node, sum_last
from ..trace.array import Traced, has_traced, lift
from ..trace.tape import active, suspended
from .trees import flatten, ravel

_EPSILON = float(np.finfo(float).eps)
_STEP = _EPSILON ** (1 / 3)  # Balances truncation against rounding in a central difference.


def opaque(f: Callable[..., Any], jacobian: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """Let a function that cannot be traced, such as a C library's, be part of a model.

    Args:
        f: Takes and returns numbers or arrays. It is called with plain values.
        jacobian: Takes the same arguments, and returns the derivative of the result (the
            result's shape, then the argument's); for several arguments, a tuple with one for
            each. Without it, central differences are used, which are good to about 1e-8.
    """

    @wraps(f, updated=())
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        tape = active()
        if tape is None or not has_traced((args, kwargs)):
            with suspended():
                return f(*args, **kwargs)
        leaves, structure = flatten((args, kwargs))
        traced = {i: lift(leaf) for i, leaf in enumerate(leaves) if has_traced(leaf)}
        vector, unravel = ravel(traced, "the arguments of an opaque function")
        slots = lift(vector).array

        def call(function: Callable[..., Any], x: Floats) -> Any:
            values = unravel(x.copy())
            args, kwargs = structure.build([values.get(i, leaf) for i, leaf in enumerate(leaves)])
            with suspended():
                return function(*args, **kwargs)

        what = f"the result of the opaque function {getattr(f, '__name__', f)}"
        example, rebuild = ravel(call(f, _example(tape.graph, slots)), what)

        def derivative(x: Floats) -> Floats:
            assert jacobian is not None
            return _columns(call(jacobian, x), args, len(example), len(x), what)

        node = _Opaque(lambda x: ravel(call(f, x), what)[0], len(example), what)
        node.jacobian = None if jacobian is None else derivative
        reached = ONE if tape.paths is None else tape.paths.condition()
        return rebuild(Traced(tape, node(tape.graph, slots, reached)))

    return wrapped


def _example(graph: Graph, slots: Indices) -> Floats:
    """The values of slots; inside a model, at its initial point."""
    if graph.level(slots) < SYMBOLIC:
        return graph.value(slots)
    function, read = extract(graph, [], [slots], level=SYMBOLIC)
    return function(graph.value(read))[0]


def _columns(result: Any, args: tuple[Any, ...], rows: int, columns: int, what: str) -> Floats:
    """A user's Jacobian as a matrix, with a column for each traced number."""
    parts = [result]
    if len(args) > 1 and isinstance(result, tuple | list) and len(result) == len(args):
        parts = [part for part, arg in zip(result, args, strict=True) if has_traced(arg)]
    arrays = [np.asarray(part, dtype=float) for part in parts]
    transposed = rows != columns and [array.shape for array in arrays] == [(columns, rows)]
    if sum(array.size for array in arrays) != rows * columns or (
        transposed and min(rows, columns) > 1
    ):
        raise DataError(
            f"the Jacobian of {what} has shape {' and '.join(str(a.shape) for a in arrays)}, for "
            f"{rows} results and {columns} differentiated numbers. Return the result's shape "
            "followed by the argument's, or a tuple of those with one for each argument."
        )
    return np.hstack([array.reshape(rows, -1) for array in arrays])


class _Opaque(Node):
    """The last input says whether the call is on the side of a branch that is taken."""

    jacobian: Callable[[Floats], Floats] | None = None
    approximate = False
    guarded = True

    def __init__(self, function: Callable[[Floats], Floats], size: int, what: str) -> None:
        self.function, self.size, self.what = function, size, what

    def value(self, *operands: Any) -> Any:
        *_, reached = inputs = operands[0]
        if not reached:
            return np.nan
        result = self.function(inputs[:-1])
        if result.size != self.size:
            raise DataError(f"{self.what} changed its size from {self.size} to {result.size}.")
        return result

    def _matrix(self, graph: Graph, block: Block, wanted: Any) -> Indices:
        """The slots of the Jacobian, whose columns are zero unless wanted."""
        if self.approximate:
            raise TraceError(
                f"differences of differences would give poor second derivatives of {self.what}. "
                "Pass `jacobian` to rd.opaque."
            )
        columns = np.flatnonzero(wanted[:-1])

        def entries(x: Floats) -> Floats:
            if self.jacobian is not None:
                return self.jacobian(x)[:, columns].ravel()
            return np.column_stack(
                [_difference(self.function, x, i) for i in columns.tolist()]
            ).ravel()

        matrix = np.full((self.size, len(wanted)), ZERO)
        if len(columns):
            node = _Opaque(entries, self.size * len(columns), self.what)
            node.approximate = self.jacobian is None
            matrix[:, columns] = node(graph, block.operands[0]).reshape(self.size, -1)
        return matrix

    def push(self, graph: Graph, block: Block, tangents: Indices) -> Indices:
        matrix = self._matrix(graph, block, tangents.any(axis=0))
        return sum_last(graph, times(graph, matrix, tangents[:, None, :]))

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: Any) -> Indices:
        matrix = self._matrix(graph, block, wanted)
        return sum_last(graph, times(graph, matrix.T, cotangents[:, None, :]))


def _difference(function: Callable[[Floats], Floats], x: Floats, i: int) -> Floats:
    """∂f/∂xᵢ. The step is relative to xᵢ, and grows if rounding hides it."""

    def at(offset: float) -> Floats:
        moved = x.copy()
        moved[i] += offset
        return function(moved)

    def beside(offset: float) -> Any:
        try:
            value = at(offset)
        except (ValueError, ArithmeticError):
            return None
        return value if np.isfinite(value).all() else None

    size = abs(x[i])
    step = _STEP * (size or 1.0)
    while True:
        step = (x[i] + step) - x[i]
        high, low = beside(step), beside(-step)
        if high is None or low is None:  # At the edge of the domain, as at the end of a table.
            inward = -step if high is None else step
            return (4 * at(inward) - at(2 * inward) - 3 * at(0)) / (2 * inward)
        change = np.abs(high - low)
        hidden = change <= 1e8 * _EPSILON * np.abs(high)
        too_short = hidden.all() or (hidden & (change > 0)).any()
        if not too_short or step > _STEP / 2 or 200 * step > size > 1e-6:
            return (high - low) / (2 * step)
        step = min(100 * step, _STEP)
