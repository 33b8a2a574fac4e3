"""Automatic differentiation of Python functions: `grad`, `jacobian`, `hessian`, `jvp` and `vjp`.

Each traces its function, and adds the blocks of a forward or a reverse sweep to the same graph.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from itertools import zip_longest
from typing import Any

import numpy as np

from ..errors import DataError, NonFiniteGradientWarning, warn
from ..graph.derivatives import forward, identity, independent, reverse, taped
from ..graph.function import extract
from ..graph.graph import CONSTANT, MAX_SLOTS, SYMBOLIC, Graph, Indices, check_size
from ..graph.operations import ABS, EQ, LT, Term
from ..graph.singularities import with_fixed_singularities
from ..graph.structure import ASSUME, Check, Node
from ..graph.ties import tie_broken
from ..trace.array import Traced, example, lift, map_traced
from ..trace.python.adapt import adapt
from ..trace.tape import Tape, active, recording, refuse, users_code
from .control_flow.loop import Loop
from .trees import flatten, ravel, real_array

Positions = int | Sequence[int]
Arrange = Callable[["_Primal", str], object]  # From a call and a mode, to a transform's result.
_MODES = ("auto", "forward", "adjoint")
_TWICE = "twice"  # A mode whose result can be differentiated again.

_NOT_FINITE = (
    "the derivative is not finite. Either the value or a step towards it is not, or a slope is "
    "infinite here, as that of a root or a norm is at zero. Move the point, or rewrite the "
    "function there, as in np.sqrt(x + 1e-12), or scipy.special.expit(x) for 1 / (1 + exp(-x))."
)
_FINITE = Check(lambda: warn(_NOT_FINITE, NonFiniteGradientWarning))


def _checked(tape: Tape, derivatives: Indices) -> Traced:
    graph = tape.graph
    if derivatives.size and graph.level(derivatives) < SYMBOLIC:
        finite = LT(ABS(Term(graph, derivatives.ravel())), np.inf).slots
        # A replay that meets a new singularity traces again, since that may be a fixed one.
        graph.append(ASSUME if tape.call and graph.value(finite).all() else _FINITE, (finite,), 0)
    if tape.watches:
        graph.settle()  # While opaque code is known to be as it was.
    return Traced(tape, derivatives)


def _refuse_cached(graph: Graph, start: int, inputs: Indices, outputs: Indices) -> None:
    """A function that remembers its last point returns a plain number there, or adds one."""
    is_constant = outputs.size > 0 and graph.level(outputs) == CONSTANT
    blocks = graph.blocks[start:] if is_constant or len(inputs) > 1 else []
    for block, following in zip_longest(blocks, blocks[1:]):
        # Before an assumption, it is the tracer that compares, for a replay.
        if block.op is not EQ or (following is not None and following.op is ASSUME):
            continue
        is_whole = all(np.size(x) == len(inputs) for x in block.operands)
        if (is_constant or is_whole) and any(np.isin(x, inputs).all() for x in block.operands):
            a, b = map(graph.value, block.operands)
            if np.all(a == b) and np.any(a) and min(map(graph.level, block.operands)) == CONSTANT:
                raise refuse(
                    "the function found its argument equal to a stored one, so its result may "
                    "come from a cache, with no derivative",
                    "Differentiate the function behind the cache",
                )


class _Primal:
    """One traced call of `f`, from the arguments to differentiate to its result."""

    def __init__(self, tape: Tape, f: Callable[[Any], Any], argument: object) -> None:
        self.tape, self.graph = tape, tape.graph
        vector, self.unravel_input = ravel(argument, "the arguments to differentiate")
        self.inputs = independent(self.graph, lift(vector).array)
        self.start, watched = len(self.graph.blocks), len(tape.watches)
        tape.derivatives.append(self.inputs)
        try:
            with users_code(tape):
                result = f(self.unravel_input(Traced(tape, self.inputs.copy()), as_given=True))
        finally:
            tape.derivatives.pop()
        vector, self.unravel_output = ravel(result, "a differentiated function's results")
        self.outputs = lift(vector).array
        if tape.paths is None:
            _refuse_cached(self.graph, self.start, self.inputs, self.outputs)
            graph, start, inputs = self.graph, self.start, self.inputs
            outputs = tie_broken(graph, start, self.outputs, inputs, replayed=bool(tape.call))
            self.outputs = with_fixed_singularities(graph, start, inputs, outputs)
        self.watches = tape.watches[watched:]
        for watch in self.watches:
            watch.verify()

    def value(self) -> Any:
        return self.unravel_output(Traced(self.tape, self.outputs))

    def push(self, seeds: Indices) -> Indices:
        self.outputs, tangents = forward(self.graph, self.start, self.inputs, seeds, self.outputs)
        return tangents

    def pull(self, seeds: Indices) -> Indices:
        return reverse(self.graph, self.start, self.inputs, seeds, self.outputs)

    def jacobian(self, mode: str) -> Traced:
        """The matrix of outputs by inputs."""
        inputs, outputs = len(self.inputs), len(self.outputs)
        if inputs == 0 or outputs == 0:
            return Traced(self.tape, np.zeros((outputs, inputs), np.intp))
        if mode not in ("forward", "adjoint"):
            nodes = [b.op for b in self.graph.blocks[self.start :] if isinstance(b.op, Node)]
            cheaper = inputs <= max([node.adjoint_cost for node in nodes], default=1) * outputs
            # A loop's adjoint can be differentiated again, and a solver's cannot.
            final = not all(isinstance(node, Loop) for node in nodes)
            mode = "forward" if cheaper or (mode == _TWICE and final) else "adjoint"
        directions = inputs if mode == "forward" else outputs
        cure = "Take products with rd.jvp or rd.vjp, or choose the other mode"
        check_size(directions * self.graph.size, 5 * MAX_SLOTS, cure)
        if mode == "forward":
            return _checked(self.tape, self.push(identity(inputs)).T)
        self.outputs = taped(self.graph, self.start, self.inputs, self.outputs)
        return _checked(self.tape, self.pull(identity(outputs)))


def in_trace(body: Callable[[Tape], object]) -> Any:
    """The result of `body`, as plain values unless an enclosing transform is still tracing."""
    outermost = active() is None
    with recording() as tape:
        result = body(tape)
        if not outermost:
            return result
        tape.graph.settle()
        leaves, structure = flatten(result)
        return structure.build(map_traced(example, leaves))


def _of_chosen(
    f: Callable[..., object],
    argnums: Positions,
    args: tuple[object, ...],
    kwargs: dict[str, object],
) -> tuple[Any, Any]:
    """`f` as a function of the arguments that `argnums` names, and those arguments."""
    single = isinstance(argnums, int | np.integer)
    positions = np.ravel(argnums).tolist()
    valid = all(-len(args) <= i < len(args) for i in positions)
    if not valid or len({i % len(args) for i in positions}) < len(positions):
        raise DataError(
            f"argnums={argnums} must name different positional arguments, and the call has "
            f"{len(args)}. Pass what you differentiate by position."
        )

    def chosen(argument: Any) -> Any:
        full = list(args)
        for i, value in zip(positions, (argument,) if single else argument, strict=True):
            full[i] = value
        return adapt(f)(*full, **kwargs)

    return chosen, args[positions[0]] if single else tuple(args[i] for i in positions)


def _check_mode(mode: str) -> str:
    if mode not in _MODES:
        raise DataError(f"mode={mode!r} is unknown. Choose from {', '.join(map(repr, _MODES))}.")
    return mode


def _differentiated(
    f: Callable[..., object], argnums: Positions, mode: str, arrange: Arrange
) -> Callable[..., Any]:
    @wraps(f, updated=())
    def derivative(*args: object, **kwargs: object) -> Any:
        function, argument = _of_chosen(f, argnums, args, kwargs)
        return in_trace(lambda tape: arrange(_Primal(tape, function, argument), mode))

    return derivative


def _gradient(call: _Primal, mode: str) -> Any:
    if len(call.outputs) != 1:
        raise DataError(
            f"grad needs a function that returns one number, and this one returns "
            f"{len(call.outputs)}. Sum them, or use rd.jacobian."
        )
    return call.unravel_input(call.jacobian(mode)[0])


def _jacobian(call: _Primal, mode: str) -> Any:
    """For each leaf of the output, a tree like the input."""
    matrix = call.jacobian(mode)
    rows, outer = flatten(call.unravel_output(np.arange(len(call.outputs))))
    columns, inner = flatten(call.unravel_input(np.arange(len(call.inputs))))
    return outer.build(
        [
            inner.build([matrix[np.reshape(r, r.shape + (1,) * c.ndim), c] for c in columns])
            for r in rows
        ]
    )


def _with_value(arrange: Arrange) -> Arrange:
    def both(call: _Primal, mode: str) -> Any:
        derivative = arrange(call, mode)
        return call.value(), derivative

    return both


def grad(
    f: Callable[..., object], argnums: Positions = 0, mode: str = "auto"
) -> Callable[..., Any]:
    """The gradient of a function that returns one number.

    Args:
        f: NumPy code, which may call Retrodict's solvers.
        argnums: The position of the argument to differentiate, or a tuple of positions. The
            gradient has that argument's structure.
        mode: "forward" (cost grows with the inputs), "adjoint" (with the outputs) or "auto".
    """
    return _differentiated(f, argnums, _check_mode(mode), _gradient)


def value_and_grad(
    f: Callable[..., object], argnums: Positions = 0, mode: str = "auto"
) -> Callable[..., Any]:
    """As `grad`, but the new function returns (value, gradient)."""
    return _differentiated(f, argnums, _check_mode(mode), _with_value(_gradient))


def jacobian(
    f: Callable[..., object], argnums: Positions = 0, mode: str = "auto"
) -> Callable[..., Any]:
    """As `grad`, for any results. The shape is the output's, then the input's."""
    return _differentiated(f, argnums, _check_mode(mode), _jacobian)


def value_and_jacobian(
    f: Callable[..., object], argnums: Positions = 0, mode: str = "auto"
) -> Callable[..., Any]:
    return _differentiated(f, argnums, _check_mode(mode), _with_value(_jacobian))


def hessian(f: Callable[..., object], argnums: Positions = 0) -> Callable[..., Any]:
    """Second derivatives. The shape is the output's, then the input's twice."""
    return jacobian(_differentiated(f, argnums, _TWICE, _jacobian), argnums, "forward")


def _matching(tree: object, like: object, what: str) -> Indices:
    """The slots of a tree that must have the structure and shapes of `like`."""

    def ordered(tree: object, like: Any) -> Any:
        if isinstance(tree, dict) and isinstance(like, dict) and tree.keys() == like.keys():
            return {key: ordered(tree[key], like[key]) for key in like}
        if (
            isinstance(tree, tuple | list)
            and isinstance(like, tuple | list)
            and len(tree) == len(like)
        ):
            return tuple(map(ordered, tree, like))
        if isinstance(like, dict | tuple | list):
            raise DataError(f"{what}: got {tree!r:.60} where there is {like!r:.60}.")
        if (shape := real_array(tree, f"{what}, and so").shape) != np.shape(like):
            raise DataError(f"{what}: got the shape {shape} where there is {np.shape(like)}.")
        return tree

    return lift(ravel(ordered(tree, like), what)[0]).array


def _positional(primals: object) -> tuple[Any, ...]:
    if not isinstance(primals, tuple | list):
        raise DataError("primals and tangents are tuples, with one entry for each argument of f.")
    return tuple(primals)


def jvp(
    f: Callable[..., object], primals: Sequence[object], tangents: Sequence[object]
) -> tuple[Any, Any]:
    """f(*primals), and its derivative in the direction `tangents`."""

    def body(tape: Tape) -> Any:
        call = _Primal(tape, lambda args: adapt(f)(*args), _positional(primals))
        like = call.unravel_input(np.zeros(len(call.inputs)))
        seeds = _matching(_positional(tangents), like, "tangents must be shaped like primals")
        tangent = _checked(tape, call.push(seeds[None])[0])
        return call.value(), call.unravel_output(tangent)

    return in_trace(body)


def vjp(f: Callable[..., object], *primals: object) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """f(*primals), and a function from a cotangent of it to a tuple of those of the primals."""

    def body(tape: Tape) -> Any:
        call = _Primal(tape, lambda args: adapt(f)(*args), primals)
        start, seeds = len(tape.graph.blocks), tape.graph.symbols(1, len(call.outputs))
        function, read = extract(
            tape.graph, [seeds], [call.pull(seeds)], start=start, level=SYMBOLIC
        )
        like = call.unravel_output(np.zeros(len(call.outputs)))

        def pull(now: Tape, cotangent: object) -> Any:
            seeds = _matching(cotangent, like, "the cotangent must be shaped like the result")
            for watch in call.watches:
                watch.verify()
            now.watches += call.watches
            (pulled,) = function.inline(now.graph, seeds, lift(Traced(tape, read)).slots)
            return call.unravel_input(_checked(now, pulled))

        return call.value(), lambda cotangent: in_trace(lambda now: pull(now, cotangent))

    return in_trace(body)
