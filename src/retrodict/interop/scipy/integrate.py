"""SciPy's `quad`, differentiated under the integral sign by Leibniz's rule:

d ∫ₐᵇ f(x, θ) dx = f(b, θ) db − f(a, θ) da + ∫ₐᵇ ∂f/∂θ dθ dx

That fails where θ moves a jump of f. Such an integral is solved as an ODE, which locates the jump.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import integrate

from ...errors import SolveError, user_place
from ...graph.dependence import flow
from ...graph.derivatives import Steep, forward, identity
from ...graph.function import Function, define
from ...graph.graph import CONSTANT, ZERO, Block, Floats, Graph, Indices
from ...graph.operations import negative
from ...graph.structure import SEARCH, Node
from ...integrate.ivp import solve_ivp
from ...trace.array import Traced, as_pythons, has_traced, lift
from ...trace.python.adapt import adapt
from ...trace.python.library_calls import call_foreign
from ...trace.registry import calls_back, replaces
from ...trace.tape import Tape, active, refuse, suspended
from ...transforms.opaque import example_values, products
from .callables import TracedCallable, UserCall, arguments_of, symbolic

_RTOL = 1e-10


class _Integrals(Node):
    """From (a, b, θ), the integral of each result of f(x, θ), to `_RTOL` of that of |f|."""

    def __init__(self, f: Function, options: dict[str, Any], failure: str | None) -> None:
        self.f, self.options, self.failure = f, options, failure
        self.size = len(f.outputs[0])

    def value(self, *operands: Floats) -> Floats:
        (a, b), theta = operands[0][:2], operands[0][2:]
        at, results = cache(lambda x: self.f([x], theta)[0]), np.full(self.size, np.nan)
        for i in range(self.size * (not np.isnan(operands[0]).any())):
            seen: list[float] = []  # Their size tells what rounding leaves of a zero integral.

            def entry(x: float, i: int = i, seen: list[float] = seen) -> float:
                seen.append(abs(value := at(x)[i]))
                return value

            value, error, *_ = integrate.quad(entry, a, b, **self.options)
            typical = np.median(seen or 0) * (abs(b - a) if np.isfinite(b - a) else 1.0)
            if error <= 1e-7 * abs(value) + _RTOL * typical:
                results[i] = value
        if self.failure and not np.isfinite(results).all():
            raise SolveError(self.failure)
        return results

    def _matrix(self, graph: Graph, block: Block, wanted: NDArray[np.bool_]) -> Indices:
        """The slots of the Jacobian, whose columns are zero unless wanted."""
        inputs, moved = block.operands[0], np.flatnonzero(wanted[2:])
        matrix = np.full((self.size, len(inputs)), ZERO)
        for end in np.flatnonzero(wanted[:2]):
            (height,) = self.f.inline(graph, inputs[end : end + 1], inputs[2:])
            matrix[:, end] = height if end else negative(graph, height)

        def slopes(graph: Graph, x: Indices, theta: Indices) -> list[Indices]:
            seeds, (f,) = identity(len(moved)), self.f.inline(graph, x, theta)
            return [forward(graph, 0, theta[moved], seeds, f, Steep.ZERO_WINS)[1].T]

        if len(moved):
            node = _Integrals(define(slopes, 1, len(inputs) - 2), self.options, self.failure)
            matrix[:, 2 + moved] = node(graph, inputs).reshape(self.size, -1)
        return matrix

    def push(self, graph: Graph, block: Block, tangents: Indices) -> Indices:
        return products(graph, self._matrix(graph, block, tangents.max(axis=0) != ZERO), tangents)

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: Any) -> Indices:
        return products(graph, self._matrix(graph, block, wanted).T, cotangents)


def _has_moving_jumps(tape: Tape, traced: TracedCallable) -> bool:
    f = traced.function
    bits = np.zeros(len(f.values), np.uint8)  # 1 for x, and 2 for a θ that varies.
    bits[f.inputs[0]], bits[f.inputs[1]] = 1, 2 * (tape.graph.levels[traced.parameters] > CONSTANT)
    flow(f, bits, through_jumps=True)
    jumps = [b for b in f.blocks if getattr(b.op, "jumps", b.op is SEARCH)]
    return any((bits[block.span] == 3).any() for block in jumps)


def _as_an_ode(call: UserCall, a: Traced, b: Traced) -> Traced:
    """On a finite range of u. Towards an infinite end, x = u/(1 − u²) away from the other one."""

    def f(x: Any, _: object = None) -> Any:
        return adapt(call.f)(x, *call.extra)

    open_ends = np.isinf([a.peek(), b.peek()])
    if not open_ends.any():
        return solve_ivp(f, [a, b], [0.0], rtol=_RTOL).y[0, -1]
    origin = 0.0 if open_ends.all() else b if open_ends[0] else a
    span = open_ends * np.sign([a.peek(), b.peek()]) * (1 - 1e-15)

    def rate(u: Traced, _: object) -> Any:
        return f(origin + u / (1 - u * u)) * (1 + u * u) / (1 - u * u) ** 2

    return solve_ivp(rate, span, [0.0], rtol=_RTOL).y[0, -1]


@replaces("scipy.integrate", "quad")
@calls_back
def _quad(*args: Any, **kwargs: Any) -> Any:
    if (tape := active()) is None:
        return integrate.quad(*args, **kwargs)
    options, graph = arguments_of(integrate.quad, args, kwargs), tape.graph
    f, a, b, extra = (options.pop(key, ()) for key in ("func", "a", "b", "args"))
    call, ends = UserCall(f, extra if isinstance(extra, tuple) else (extra,), ()), lift([a, b])
    inside = np.clip(example_values(graph, ends.slots), -1e300, 1e300).mean(keepdims=True)
    traced = symbolic(tape, call, inside)
    if traced is None or (traced.is_constant(tape) and ends.level == CONSTANT):
        return call_foreign(integrate.quad, *args, **kwargs)
    if has_traced(options.get("points")):
        del options["points"]  # They mark branches that move, which the ODE finds by itself.
    if has_traced(options) or (options.get("weight") and ends.level > CONSTANT):
        raise refuse("the weight of `quad` is not traced", "Make it a factor of the integrand")
    inputs, in_model = np.append(ends.slots, traced.parameters), tape.paths is not None
    values = example_values(graph, inputs)
    with suspended():
        report = options | {"full_output": in_model or options.get("full_output", 0)}
        _, *rest = integrate.quad(traced.at(values[2:]), *values[:2], **report)
    if _has_moving_jumps(tape, traced):
        if in_model or options.get("weight"):
            raise refuse(
                "the integrand of `quad` has a branch whose place varies",
                "Split the integral there, so that the place is a limit",
            )
        total = _as_an_ode(call, ends[0], ends[1])
    else:
        failure = (
            f"{user_place()}: `quad` does not converge, on the integrand or on its derivative. "
            "Split the range at any singularity, or substitute it away."
        )
        tight: dict[str, float] = {"epsabs": 0, "epsrel": _RTOL, "limit": 500, "full_output": 1}
        if options.get("weight") in ("sin", "cos"):
            tight["epsabs"] = 1e-12  # A Fourier integral takes no relative tolerance.
        node = _Integrals(traced.function, options | tight, None if in_model else failure)
        total = Traced(tape, node(graph, inputs))[0]
    return as_pythons(total), *rest[: None if options.get("full_output") else 1]
