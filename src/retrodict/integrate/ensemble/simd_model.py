"""A model's functions as kernels with a member in each lane."""

from functools import cached_property, lru_cache

import numpy as np

from ...graph.function import Function, define
from ...graph.graph import ONE, Graph, Indices
from ...graph.operations import MAX, MIN, SELECT, Term
from ...kernels.compiler import is_small, on_duals
from ...kernels.kernel import Kernel
from ...kernels.lanes import across_lanes
from ...kernels.machine import simd_width
from ...kernels.unrolled import Port
from ..driver.solver import Plan
from ..methods.step_kernels import Method, interpolant, piece_count
from ..model.system import System
from ..native import records as s
from .static_lu import factorisation, substitution

_SHORT = 6  # Steps on a state this short wait on latency, which more lanes hide.


class WideModel:
    """The numbers have `duals` entries: a value and its derivatives, as in `on_duals`."""

    def __init__(self, system: System, duals: int, active: Indices, seeds: Indices | None) -> None:
        self.system, self.duals, self.active, self.seeds = system, duals, active, seeds
        self.width = simd_width() * (2 if system.n * duals <= _SHORT else 1)
        self.length = system.n * duals * self.width
        self.parameters = system.size + len(active) * duals
        self._looks: dict[Method, Kernel] = {}

    def _function(self, kind: int, plain: tuple[int, ...] = (0,)) -> Function:
        function = self.system.function(kind)
        return (
            function
            if self.duals == 1
            else on_duals(function, self.duals, self.active, plain, self.seeds)
        )

    def _port(self, argument: int, first: int = 0, stride: int = 1) -> Port:
        return Port(argument, first * self.width, stride * self.width, True)

    def _kernel(self, function: Function, *ports: Port) -> Kernel:
        ports = ports or tuple(map(self._port, (1, 2, 3, 4)))
        return across_lanes(function, ports, self.width, limited=True)  # NaN lends the step.

    @cached_property
    def _rate(self) -> Function:
        return self._function(s.RATE)

    @cached_property
    def fits(self) -> bool:
        """Whether the model is small enough for lanes, and calls no other code."""
        plain = (self.system.function(kind) for kind in (s.RATE, s.GUARDS))
        return self.system.small and all(map(is_small, plain)) and is_small(self._rate)

    @cached_property
    def explicit(self) -> dict[int, Kernel]:
        """The kernels that an explicit step calls."""
        return {s.RATE: self._kernel(self._rate)}

    @cached_property
    def stiff(self) -> dict[int, Kernel]:
        """Those that a stiff step calls, or none if any would be too large."""
        n, port = self.system.n, self._port
        if self.system.sparse or not is_small(jacobian := self.system.function(s.JACOBIAN)):
            return {}
        factorise, pattern = factorisation(jacobian)
        solve = substitution(pattern, self._function(s.CURVATURE, (0, 2)), self.duals)
        if not all(map(is_small, (factorise, solve, drift := self._function(s.DRIFT)))):
            return {}
        # What a factorisation leaves is kept behind the parameters.
        radius, mode, factors = (self.parameters + i for i in (0, 1, 1 + n))
        given = port(1), port(2), port(3, 0, self.duals), port(4), port(4, mode)
        left = port(4, radius), port(4, mode), port(4, factors)
        return {
            **self.explicit,
            s.DRIFT: self._kernel(drift),
            s.FACTORISE: self._kernel(factorise, *given, *left),
            s.SOLVE: self._kernel(
                solve, port(1), port(2), port(3), port(5, factors), port(5), port(6)
            ),
        }

    def look(self, method: Method) -> Kernel:
        """(θ, scalars, work, p) to the guards at that part of the step."""
        n, count, port = self.system.n, piece_count(method), self._port

        def body(graph: Graph, *inputs: Indices) -> list[Indices]:
            (theta,), scalars, *pieces, p = inputs
            t, h, new = (Term(graph, scalars.item(i)) for i in (s.T, s.H, s.T_NEW))
            part = Term(graph, int(theta))
            y = interpolant(method, part, [Term(graph, piece) for piece in pieces])
            time = SELECT(part - 1, t + part * h, new)
            guards, _ = self.system.function(s.GUARDS).inline(graph, time.slots, y.slots, p)
            # A guard that can never cross is infinite, and would have no bounds.
            return [np.ravel(MAX(MIN(Term(graph, guards), 1e200), -1e200).slots)]

        if method not in self._looks:
            function = define(body, 1, s.T_NEW + 1, *[n] * count, self.system.size)
            rows = [port(3, (s.PIECES + j) * n * self.duals, self.duals) for j in range(count)]
            kernel = self._kernel(function, Port(1), port(2), *rows, port(4), port(5))
            self._looks.setdefault(method, kernel)
        return self._looks[method]


@lru_cache(maxsize=64)
def _wide_model(system: System, directions: int, active: bytes, seeds: bytes | None) -> WideModel:
    columns = np.frombuffer(active, np.intp)
    known = (
        None if seeds is None else np.frombuffer(seeds, np.intp).reshape(len(columns), directions)
    )
    return WideModel(system, 1 + directions, columns, known)


def lanes_for(plan: Plan, origin: Indices) -> WideModel | None:
    """The plan's model across lanes, or None if its members are solved one at a time.

    Where the `origin` of an input is ZERO or ONE, so is its value.
    """
    tangents = origin[len(origin) - len(plan.active) * plan.lanes :].reshape(-1, plan.lanes)
    seeds = tangents[:, 1 : 1 + plan.directions]
    known = seeds.tobytes() if (seeds <= ONE).all() else None
    model = _wide_model(plan.system, plan.directions, plan.active.tobytes(), known)
    return model if not plan.moving and model.fits else None
