"""A root of a traced function: the implicit node for a few unknowns, whoever finds them."""

from collections.abc import Callable

import numpy as np

from ..errors import SolveError
from ..graph.derivatives import Steep, forward, identity
from ..graph.function import Function, define
from ..graph.graph import Floats, Graph, Indices
from .implicit import ImplicitNode

MAX_UNKNOWNS = 2000  # The Jacobian is dense.
_POLISHING = 8  # Steps of Newton's method.


def with_jacobian(function: Function) -> Function:
    """From a function of (x, θ), one that gives its first output and that one's Jacobian by x."""

    def body(graph: Graph, x: Indices, theta: Indices) -> list[Indices]:
        values = function.inline(graph, x, theta)[0]
        values, columns = forward(graph, 0, x, identity(len(x)), values, Steep.ZERO_WINS)
        return [values, columns.T]

    return define(body, *map(len, function.inputs))


def polished(
    linearised: Function, x: Floats, theta: Floats, scale: float, noise: float = 1e-9
) -> Floats | None:
    """The simple root that is near x, or None. `scale` is a typical size of x.

    The last step is below `noise`, relatively, and so leaves an error of about its square.
    """
    start, scale = x, max(scale, np.abs(x).max())
    for _ in range(_POLISHING):
        residual, jacobian = linearised(x, theta)
        if not residual.any():
            return x
        try:
            step = np.linalg.solve(jacobian.reshape(len(x), -1), residual)
        except np.linalg.LinAlgError:
            return None
        x = x - step
        if not np.abs(x - start).max() <= 0.01 * scale:
            return None
        if (np.abs(step) <= noise * (np.abs(x) + 1e-5 * scale)).all():
            return x
    return None


class Root(ImplicitNode[None]):
    """x with R(x, θ) = 0. Its inputs are θ, and then whatever else `find` reads, such as a guess.

    `find` gives NaN where there is no root. In a model that lets the solver step back; elsewhere
    `failure` is raised.
    """

    def __init__(
        self, equations: Function, find: Callable[[Floats], Floats], failure: str | None
    ) -> None:
        self.equations, self.find, self.failure = equations, find, failure
        self.size = len(equations.inputs[0])

    def residual(self, graph: Graph, x: Indices, inputs: Indices) -> Indices:
        return self.equations.inline(graph, x, inputs[: len(self.equations.inputs[1])])[0]

    def solve(self, inputs: Floats) -> tuple[Floats, None]:
        x = self.find(inputs)
        if self.failure and not np.isfinite(x).all():
            raise SolveError(self.failure)
        return x, None
