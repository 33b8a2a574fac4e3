"""A model's functions as kernels with a member of an ensemble in each SIMD lane."""

from functools import cached_property, lru_cache

import numpy as np

from ...graph.function import Function, define
from ...graph.graph import ONE, Graph, Indices
from ...graph.operations import MAX, MIN, SELECT, Term
from ...kernels.compiler import is_small
from ...kernels.kernel import Kernel
from ...kernels.lanes import across_lanes
from ...kernels.machine import simd_width
from ...kernels.unrolled import Port
from ..driver.plan import SolvePlan
from ..methods.method import Method
from ..model.system import System
from ..native import codes
from .static_lu import factorisation, substitution

_SHORT = 6  # Steps on a state this short wait on latency, which more lanes hide.


class SimdModel:
    """The numbers have `duals` entries: a value and its derivatives, as in `on_duals`."""

    def __init__(self, system: System, duals: int, active: Indices, seeds: Indices | None) -> None:
        self.system, self.duals, self.active, self.seeds = system, duals, active, seeds
        self.width = simd_width() * (2 if system.n * duals <= _SHORT else 1)
        self.length = system.n * duals * self.width
        self.parameters = system.size + len(active) * duals
        self._guards: dict[Method, Kernel] = {}

    def _function(self, kind: int) -> Function:
        return self.system.on_duals(kind, 0, self.duals, self.active, self.seeds)

    def _port(self, argument: int, first: int = 0, stride: int = 1) -> Port:
        return Port(argument, first * self.width, stride * self.width, True)

    def _kernel(self, function: Function, *ports: Port) -> Kernel:
        ports = ports or tuple(map(self._port, (1, 2, 3, 4)))
        return across_lanes(function, ports, self.width, limited=True)  # NaN: see `lend`.

    @cached_property
    def _rate(self) -> Function:
        return self._function(codes.RATE)

    @cached_property
    def fits(self) -> bool:
        """Whether the model is small enough for lanes, and calls no other code."""
        plain = (self.system.function(kind) for kind in (codes.RATE, codes.GUARDS))
        return self.system.small and all(map(is_small, plain)) and is_small(self._rate)

    @cached_property
    def explicit(self) -> dict[int, Kernel]:
        """The kernels that an explicit step calls."""
        return {codes.RATE: self._kernel(self._rate)}

    @cached_property
    def stiff(self) -> dict[int, Kernel]:
        """Those that a stiff step calls, or none if any would be too large."""
        n, port = self.system.n, self._port
        if self.system.sparse or not is_small(jacobian := self.system.function(codes.JACOBIAN)):
            return {}
        factorise, pattern = factorisation(jacobian)
        solve = substitution(pattern, self._function(codes.CURVATURE), self.duals)
        if not all(map(is_small, (factorise, solve, drift := self._function(codes.DRIFT)))):
            return {}
        # What a factorisation leaves is kept behind the parameters.
        radius, mode, factors = (self.parameters + i for i in (0, 1, 1 + n))
        given = port(1), port(2), port(3, 0, self.duals), port(4), port(4, mode)
        left = port(4, radius), port(4, mode), port(4, factors)
        reads = port(1), port(2), port(3), port(5, factors), port(5), port(6)
        return self.explicit | {
            codes.DRIFT: self._kernel(drift),
            codes.FACTORISE: self._kernel(factorise, *given, *left),
            codes.SOLVE: self._kernel(solve, *reads),
        }

    def guards_in_step(self, method: Method) -> Kernel:
        """(θ, scalars, the dense output's coefficients, p) to the guards at t + θh."""
        n, count, port = self.system.n, method.traits.coefficients, self._port

        def body(graph: Graph, *inputs: Indices) -> list[Indices]:
            (theta,), scalars, *coefficients, p = inputs
            t, h, new = (Term(graph, slot) for slot in scalars.tolist())
            part = Term(graph, int(theta))
            y = method.interpolate(part, [Term(graph, slots) for slots in coefficients])
            time = SELECT(part - 1, t + part * h, new)
            guards, _ = self.system.function(codes.GUARDS).inline(graph, time.slots, y.slots, p)
            # A guard that can never cross is infinite, and would have no bounds.
            return [np.ravel(MAX(MIN(Term(graph, guards), 1e200), -1e200).slots)]

        if method not in self._guards:
            function = define(body, 1, 3, *[n] * count, self.system.size)
            rows = [port(3, j * n * self.duals, self.duals) for j in range(count)]
            kernel = self._kernel(function, Port(1), port(2), *rows, port(4), port(5))
            self._guards.setdefault(method, kernel)
        return self._guards[method]


@lru_cache(maxsize=64)
def _simd_model(system: System, directions: int, active: bytes, seeds: bytes | None) -> SimdModel:
    columns = np.frombuffer(active, np.intp)
    known = (
        None if seeds is None else np.frombuffer(seeds, np.intp).reshape(len(columns), directions)
    )
    return SimdModel(system, 1 + directions, columns, known)


def lanes_for(plan: SolvePlan, origin: Indices) -> SimdModel | None:
    """The plan's model across lanes, or None if its members are solved one at a time.

    Where the `origin` of an input is ZERO or ONE, so is its value.
    """
    tangents = origin[len(origin) - len(plan.active) * plan.lanes :].reshape(-1, plan.lanes)
    seeds = tangents[:, 1 : 1 + plan.directions]
    known = seeds.tobytes() if (seeds <= ONE).all() else None
    model = _simd_model(plan.system, plan.directions, plan.active.tobytes(), known)
    one_step = not any(method.traits.history or method.has_stepper for method in plan.methods)
    return model if one_step and not plan.moving_samples and model.fits else None
