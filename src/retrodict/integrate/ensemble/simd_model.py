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
from ..events.saltation import directional
from ..methods.method import Method
from ..model.system import System
from ..native import codes
from ..native.layout import FIRST_VECTOR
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
        self._sweeps: dict[Method, Kernel] = {}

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
        kinds = [(codes.RATE, 0), (codes.GUARDS, 0)]
        kinds += [(codes.INNER, 0), (codes.SWEEP, codes.EXACT)] * bool(self.system.features)
        plain = (self.system.function(*kind) for kind in kinds)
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

    def sweep_of_step(self, method: Method) -> Kernel:
        """(scalars, vectors, p) to the sweep. A stiff method's slopes are its dense output's."""
        system, stiff, port = self.system, method.traits.stiff, self._port
        names = ("y", "y_new") if stiff else ("y", "y_new", "rate", "rate_new")
        vectors = [FIRST_VECTOR[name] for name in names]
        vectors += [FIRST_VECTOR["dense"] + j for j in range(stiff * method.traits.coefficients)]

        def body(graph: Graph, scalars: Indices, *inputs: Indices) -> list[Indices]:
            (t, h, new), (y, y_new, *slopes, p) = scalars[:, None], inputs
            coefficients = [Term(graph, slots) for slots in slopes]

            def dense(theta: Indices) -> Indices:
                return np.ravel(method.interpolate(Term(graph, theta.item()), coefficients).slots)

            if stiff:
                per_step = (1 / Term(graph, h)).slots[None]
                thetas = [(Term(graph, h) - Term(graph, h) + x).slots for x in (0, 1)]
                slopes = [directional(graph, dense, (theta,), per_step)[0] for theta in thetas]
            ends = zip((t, new), (y, y_new), slopes, strict=True)
            values = [system.function(codes.INNER).inline(graph, *end, p)[0] for end in ends]
            return system.function(codes.SWEEP, codes.EXACT).inline(graph, h, *values)

        if method not in self._sweeps:
            function = define(body, 3, *[system.n] * len(vectors), system.size)
            rows = [port(2, j * system.n * self.duals, self.duals) for j in vectors]
            self._sweeps.setdefault(
                method, self._kernel(function, port(1), *rows, port(3), port(4))
            )
        return self._sweeps[method]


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
    literal = (seeds <= ONE).all() and not plan.system.varies_table(plan.active)
    known = seeds.tobytes() if literal else None
    model = _simd_model(plan.system, plan.directions, plan.active.tobytes(), known)
    one_step = not any(method.traits.history or method.has_stepper for method in plan.methods)
    return model if one_step and not plan.moving_samples and model.fits else None
