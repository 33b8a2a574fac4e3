"""`opaque`: a callback to code that cannot be traced, with a given Jacobian or differences."""

import inspect
from collections.abc import Callable
from copy import copy
from functools import wraps
from typing import Any

import numpy as np

from ..errors import DataError, GradientWarning, TraceError, user_place, warn
from ..graph.function import extract
from ..graph.graph import ONE, SYMBOLIC, ZERO, Block, Floats, Graph, Indices
from ..graph.operations import times
from ..graph.structure import Node, sum_runs
from ..trace.array import Traced, has_traced, is_pythons, lift
from ..trace.tape import Watch, active, suspended
from .trees import flatten, is_numeric, ravel

_EPSILON = float(np.finfo(float).eps)
_STEP = _EPSILON ** (1 / 3)  # Balances truncation against rounding in a central difference.
_SHRINK = 7.3  # Between steps that are compared; no period divides both.
_FIXED = "Return one shape for all arguments, padded with zeros if need be."


def opaque(
    f: Callable[..., object], jacobian: Callable[..., object] | None = None
) -> Callable[..., Any]:
    """Let a function that cannot be traced, such as a C library's, be part of a model.

    Args:
        f: Takes and returns numbers or arrays. It is called with plain values.
        jacobian: Takes the same arguments, and returns the derivative of the result (the
            result's shape, then the argument's); for several arguments, a tuple with one for
            each. Without it, central differences are used, which are usually good to about 1e-8.
    """

    @wraps(f, updated=())
    def wrapped(*args: object, **kwargs: object) -> Any:
        tape = active()
        if tape is None or not has_traced((args, kwargs)):
            with suspended():
                return f(*args, **kwargs)
        if jacobian is not None and len(kwargs) > 1:
            kwargs = _in_order(f, kwargs)
        leaves, structure = flatten((args, kwargs))
        masks = [] if jacobian is None else [_mask(x) for x in (*args, *kwargs.values())]
        traced = {
            i: leaf if is_pythons(leaf) else lift(leaf)
            for i, leaf in enumerate(leaves)
            if has_traced(leaf)
        }
        vector, unravel = ravel(traced, "the arguments of an opaque function")
        slots = lift(vector).array
        # The function is called again later, when the caller may have reused a buffer.
        kept = [copy(x) if isinstance(x, np.ndarray | list) else x for x in leaves]
        kept = [None if i in traced else x for i, x in enumerate(kept)]

        def call(function: Callable[..., object], x: Floats) -> Any:
            values = unravel(x.copy(), as_given=True)
            args, kwargs = structure.build([values.get(i, leaf) for i, leaf in enumerate(leaves)])
            with suspended():
                return function(*args, **kwargs)

        what = f"the result of the opaque function {getattr(f, '__name__', f)}"
        point = example_values(tape.graph, slots)
        first = call(f, point)
        example, rebuild = ravel(first, what)
        leaves, shape = kept, getattr(first, "shape", ())

        def flat(x: Floats) -> Floats:
            numbers = ravel(result := call(f, x), what)[0]
            if numbers.size != example.size:
                raise DataError(
                    f"{what} changed its size from {example.size} to {numbers.size}. {_FIXED}"
                )
            if len(shape) > 1 and getattr(result, "shape", shape) != shape:
                raise DataError(
                    f"{what} changed its shape from {shape} to {result.shape}. {_FIXED}"
                )
            return numbers

        def derivative(x: Floats) -> Floats:
            assert jacobian is not None
            return _columns(call(jacobian, x), masks, len(example), what)

        node = _Opaque(flat, len(example), what)
        node.jacobian = None if jacobian is None or not len(example) else derivative
        reached = ONE if tape.paths is None else tape.paths.condition()
        result = Traced(tape, node(tape.graph, slots, reached))
        if result.level == SYMBOLIC:
            tape.callbacks += 1  # The solver watches it, along the whole solution.
        else:
            tape.graph.settle()
            name = f"{user_place()}: the opaque function {getattr(f, '__name__', f)}"
            tape.watches.append(Watch(name, node.watch(point, example)))
        return rebuild(result)

    return wrapped


def example_values(graph: Graph, slots: Indices) -> Floats:
    """The values of slots; inside a model, at its initial point."""
    if graph.level(slots) < SYMBOLIC:
        return graph.value(slots)
    function, read = extract(graph, [], [slots], level=SYMBOLIC)
    return function(graph.value(read))[0]


def _in_order(f: Callable[..., object], kwargs: dict[str, object]) -> dict[str, Any]:
    """Keyword arguments in the order of the signature, which is that of a Jacobian's parts."""
    try:
        names = inspect.signature(f).parameters
    except ValueError:  # A built-in with no signature.
        return kwargs
    return {name: kwargs[name] for name in names if name in kwargs} | kwargs


def _mask(argument: object) -> np.ndarray:
    """For each number in an argument, whether it is traced."""
    leaves = [leaf for leaf in flatten(argument)[0] if is_numeric(leaf)]
    return np.repeat(np.array([*map(has_traced, leaves)], bool), [*map(np.size, leaves)] or 0)


def _columns(result: object, masks: list[np.ndarray], rows: int, what: str) -> Floats:
    """A user's Jacobian as a matrix, with a column for each traced number."""
    parts = [(result, np.concatenate(masks))]
    # A list of several rows is a matrix.
    given = result if isinstance(result, tuple) or (type(result) is list and rows == 1) else ()
    if 1 < len(given) == len(masks):
        parts = [(part, mask) for part, mask in zip(given, masks, strict=True) if mask.any()]
    wanted, blocks, shapes = sum(map(np.count_nonzero, masks)), [], []
    for part, mask in parts:
        try:
            array = np.asarray(part, dtype=float)
        except ValueError:
            array = np.empty(0)
        shapes.append(str(array.shape))
        columns = array.size // rows
        transposed = array.shape == (columns, rows) and 1 < columns != rows > 1
        if array.size == rows * columns and not transposed:
            if columns == len(mask):
                blocks.append(array.reshape(rows, -1)[:, mask])
            elif columns == np.count_nonzero(mask):
                blocks.append(array.reshape(rows, -1))
    if sum(block.shape[1] for block in blocks) != wanted:
        raise DataError(
            f"the Jacobian of {what} has shape {' and '.join(shapes)}, for {rows} results and "
            f"{wanted} differentiated numbers. Return the result's shape followed by the "
            "argument's, or a tuple of those with one for each argument."
        )
    return np.hstack(blocks)


class _Opaque(Node):
    """The last input says whether the call is on the side of a branch that is taken."""

    jacobian: Callable[[Floats], Floats] | None = None
    approximate = False
    unreached = np.nan
    guarded = True

    def __init__(self, function: Callable[[Floats], Floats], size: int, what: str) -> None:
        self.function, self.size, self.what = function, size, what

    def value(self, *operands: Floats) -> Any:
        *_, reached = inputs = operands[0]
        if not reached:
            return self.unreached
        return self.function(inputs[:-1])

    def watch(self, x: Floats, value: Floats) -> Callable[[], bool]:
        """A test of whether the function still has its present value and slopes at x."""
        beside = x + 1e-3 * np.where(x == 0, 1, x) * np.sin(1.0 + np.arange(len(x)))

        def slopes() -> Floats:
            if self.jacobian is not None:
                return self.jacobian(x)
            try:
                with np.errstate(all="ignore"):
                    return self.function(beside)
            except Exception:  # The point is ours, and may be outside the function's domain.
                return np.empty(0)

        before = slopes()
        return lambda: same(self.function(x), value) and same(slopes(), before)

    def _matrix(self, graph: Graph, block: Block, wanted: np.ndarray) -> Indices:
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
            node.unreached = 0.0  # It meets cotangents that are zero.
            matrix[:, columns] = node(graph, block.operands[0]).reshape(self.size, -1)
        return matrix

    def push(self, graph: Graph, block: Block, tangents: Indices) -> Indices:
        return _products(graph, self._matrix(graph, block, tangents.max(axis=0) != ZERO), tangents)

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: np.ndarray) -> Indices:
        return _products(graph, self._matrix(graph, block, wanted).T, cotangents)


def _products(graph: Graph, matrix: Indices, vectors: Indices) -> Indices:
    """The matrix times each row. Zeros take no memory, so that n unit vectors need n², not n³."""
    products = np.full((len(vectors), len(matrix)), ZERO)
    rows, entries = np.nonzero(vectors)
    if len(rows) and len(matrix):
        present, counts = np.unique(rows, return_counts=True)
        terms = times(graph, matrix[:, entries], vectors[rows, entries])
        products[present] = sum_runs(graph, np.asarray(terms), counts).T
    return products


def same(a: Floats, b: Floats, tolerance: float = 1e-8) -> bool:
    """Whether two results of opaque code agree, but for the noise of an iteration."""
    floor = 1e-6 * tolerance * np.abs(b[np.isfinite(b)]).max(initial=0)
    return a.shape == b.shape and np.allclose(a, b, tolerance, floor, equal_nan=True)


def _difference(function: Callable[[Floats], Floats], x: Floats, i: int) -> Floats:
    """∂f/∂xᵢ. The step is relative to xᵢ. It grows if rounding hides it, and shrinks if f bends."""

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
            break
        step = min(100 * step, _STEP)

    slopes, first_miss = [(high - low) / (2 * step)], None
    for _ in range(20):
        step = (x[i] + step / _SHRINK) - x[i]
        high, low = beside(step), beside(-step)
        if not step or high is None or low is None:
            break
        slopes.append((high - low) / (2 * step))
        scale = np.abs(slopes).max(axis=0)
        rounding = 8 * _EPSILON * np.maximum(np.abs(high), np.abs(low)) / step
        miss = np.max((np.abs(slopes[-1] - slopes[-2]) - rounding) / np.where(scale, scale, 1))
        if first_miss is None:
            first_miss = miss
        elif np.any((high == low) & (slopes[0] != 0)) or np.any(
            rounding * (scale > 0) > 1e-3 * scale
        ):
            break  # Agreement would now mean nothing.
        if miss <= 1e-5:
            return slopes[-2]
    if first_miss is not None and first_miss > 1e-3:
        warn(
            "differences of an opaque function disagree from one step size to the next: it is "
            "noisy, or jumps. Tighten its tolerances, or pass `jacobian` to rd.opaque.",
            GradientWarning,
        )
    return slopes[0]
