"""SUNDIALS IDA as a method of the solver's loop, through scikit-sundae.

IDA takes one step at a time on the coupled system x′ = f, 0 = g. The loop then searches the step's
polynomial for events, as it does for any method: IDA's own root finder only compares signs at the
ends of a step, and so misses a double crossing.
"""

import sys
import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import ArrayLike

from ...graph.derivatives import Steep, forward, identity
from ...graph.function import define
from ...graph.graph import Floats, Graph, Indices
from ...kernels.compiler import Maker, compiled
from ...kernels.kernel import Kernel, address, callback
from ...kernels.native.arena import Arena
from ..model.system import System
from ..native import codes
from ..native.records import SolverState
from .method import Method, Traits

_PROBE_RTOL = 0.1
_NOISE = 200 * float(np.finfo(float).eps)
_ATTEMPTS = 100  # Steps of IDA that may pass before the time moves by one rounding unit.
_FAILED = 1e100  # An error that makes the loop reject a step.
_ONE_AT_A_TIME = threading.RLock()  # Standard output belongs to all threads.

# The dense output is Σ Fⱼ θ^⌈j/2⌉ (1 − θ)^⌊j/2⌋. IDA's has a degree of at most 5, so its
# coefficients follow from its values at both ends, and its values and slopes at two points inside.
_THETA = Polynomial([0, 1])
_BASIS = [_THETA ** (j - j // 2) * (1 - _THETA) ** (j // 2) for j in range(6)]
_INSIDE = 1 / 3, 2 / 3
_CONDITIONS = [(1, 0), *[(theta, order) for theta in _INSIDE for order in (0, 1)]]
_FROM_VALUES = np.linalg.inv([[b.deriv(k)(x) for b in _BASIS[1:]] for x, k in _CONDITIONS])

_OnArrays = Callable[[ArrayLike, Floats], Floats]


class _Quiet:
    """Standard output without the reports that scikit-sundae prints when a step fails."""

    def __init__(self) -> None:
        self.stream, self.dropped = sys.stdout, False

    def write(self, text: str) -> int:
        ending, self.dropped = self.dropped and text == "\n", text.startswith("\n[IDA")
        return len(text) if ending or self.dropped else self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@lru_cache(maxsize=64)
def _coupled(system: System) -> tuple[Maker, Maker]:
    """(t, y, p) to (f, g), and to its derivative by y."""

    def both(graph: Graph, t: Indices, y: Indices, p: Indices) -> list[Indices]:
        return [system.coupled(graph, t, y, p)]

    def jacobian(graph: Graph, t: Indices, y: Indices, p: Indices) -> list[Indices]:
        (values,) = both(graph, t, y, p)
        return [forward(graph, 0, y, identity(len(y)), values, Steep.DROP)[1].T]

    sizes = 1, system.observed, system.size
    return compiled(define(both, *sizes)), compiled(define(jacobian, *sizes))


def _on_arrays(kernel: Kernel, p: Floats, size: int, *shape: int) -> _OnArrays:
    """A kernel of (t, y, p) as a function of (t, y), whose result the next call overwrites."""
    time, point, result = np.zeros(2), np.empty(size), np.empty(shape)
    call = kernel.bind(address(time), address(point), address(p), address(result))

    def function(t: ArrayLike, y: Floats) -> Floats:
        time[:], point[:] = t, y
        call()
        return result

    return function


class _Integrator:
    """IDA on one motion. Filippov's rate needs z on both sides, so sliding has z eliminated."""

    def __init__(self, system: System, arena: Arena[SolverState], motion: int) -> None:
        from sksundae.ida import IDA

        n, p, plain = system.n, arena["model.p"], np.empty(0, np.intp)
        self.size = size = n if motion else system.observed
        reduced = [system.maker(kind, motion, 1, plain)() for kind in (codes.RATE, codes.JACOBIAN)]
        kernels = reduced if size == n else [maker() for maker in _coupled(system)]
        self.rate = _on_arrays(reduced[0], p, n, n)
        self.jacobian = _on_arrays(reduced[1], p, n, n, n)
        observe = system.maker(codes.OBSERVE, motion, 2, plain)()
        self.observe = _on_arrays(observe, p, 2 * n, 2 * system.observed)
        equations = _on_arrays(kernels[0], p, size, size)
        slopes = _on_arrays(kernels[1], p, size, size, size)
        mass = 1.0 * (np.arange(size) < n)

        def residual(t: float, y: Floats, rate: Floats, result: Floats) -> None:
            np.subtract(equations(t, y), mass * rate, result)

        def matrix(t: float, y: Floats, rate: Floats, _: Floats, c: float, result: Floats) -> None:
            result[:] = slopes(t, y)
            result.flat[:: size + 1] -= c * mass

        self.ida = IDA(
            residual,
            jacfn=matrix,
            algebraic_idx=list(range(n, size)) or None,
            rtol=arena.state.settings.rtol,
            atol=np.maximum(arena["settings.atol"][:size], 1e-100),
        )

    def start(self, t: float, x: Floats) -> None:
        """From consistent values and rates, which the model's own derivatives give."""
        rows = self.observe((t, 1), np.column_stack([x, self.rate(t, x)]).ravel()).reshape(-1, 2)
        y, rate = rows[: self.size].T.copy()
        self.ida.init_step(t, y, np.where(np.isfinite(rate), rate, 0))

    def step(self, t: float, limit: float) -> Any:
        """The result of one step from t, or None. After interpolating, IDA returns to t first."""
        with _ONE_AT_A_TIME, redirect_stdout(_Quiet()):
            for _ in range(_ATTEMPTS):
                result = self.ida.step(limit, "onestep", limit)
                if not result.success or not np.isfinite(result.y).all():
                    return None
                if (result.t - t) * np.sign(limit - t) > 0:
                    return result
        return None


class IdaStepper:
    """The kernels STEP and DENSE of one solver. Derivative lanes carry only probes."""

    def __init__(self, system: System, arena: Arena[SolverState]) -> None:
        self.system, self.arena, size = system, arena, arena.state.size
        # The solver keeps this object, and a cycle would keep both until the next collection.
        this = weakref.proxy(self)
        self.kernels: Mapping[int, Kernel] = {
            codes.STEP: callback(lambda: this._step(), ()),
            codes.DENSE: callback(lambda: this._dense(), ()),
        }
        self.memory = np.empty(0)  # The trapezoidal adjoint takes no checkpoints.
        self._integrators: dict[int, _Integrator] = {}
        self._rates: dict[int, _OnArrays] = {}

        def vectors(name: str) -> Floats:
            """By vector, state and lane."""
            padded = arena[f"work.{name}"].reshape(-1, size.length)
            return padded[:, : size.n * size.lanes].reshape(-1, size.n, size.lanes)

        self.y, self.rate, self.tolerance = (vectors(x)[0] for x in ("y", "rate", "tolerance"))
        self.y_new, self.rate_new = vectors("y_new")[0], vectors("rate_new")[0]
        self.coefficients = vectors("dense")[: len(_BASIS)]
        self._sizes = np.zeros(size.lanes - 1)  # The largest that each probe has been.
        self._expected: object = None  # Where IDA stands, and on which equations.
        self._counts = 0, 0
        self._log: list[tuple[float, float, Floats]] = []

    def _step(self) -> None:
        system, arena, state = self.system, self.arena, self.arena.state
        p, errors, lanes = arena["model.p"], arena["norms.error"], state.size.lanes
        t, limit, x, motion = state.step.t, state.step.t_new, self.y[:, 0], state.events.motion
        if state.progress.steps == 1:
            self._expected, self._log, self._sizes[:] = None, [], 0
        if motion not in self._integrators:
            self._integrators[motion] = _Integrator(system, arena, motion)
            active = arena["model.active"].view(np.intp)
            kernel = system.maker(codes.RATE, motion, lanes, active)()
            self._rates[motion] = _on_arrays(kernel, p, x.size * lanes, x.size, lanes)
        integrator = self._integrators[motion]
        equations = motion, p[: system.latched_size].tobytes()
        # IDA extrapolates to a limit within 100 rounding units, which would hide a singularity.
        hopeless = state.control.rejected and abs(limit - t) < 5 * _NOISE * abs(t)
        if self._expected != (t, x.tobytes(), equations):
            integrator.start(t, x)
            self._counts = 0, 0

        arena["norms"][:], self._expected = 0, None
        with np.errstate(all="ignore"):
            result = None if hopeless else integrator.step(t, limit)
            if result is None:  # The loop tries a shorter step, and gives up at rounding's size.
                beyond = integrator.rate(limit, x + (limit - t) * self.rate[:, 0])
                errors[0] = _FAILED if np.isfinite(beyond).all() else np.inf
                return
            state.counts.nfev += result.nfev - self._counts[0]
            state.counts.njev += result.njev - self._counts[1]
            self._counts = result.nfev, result.njev
            state.step.t_new, state.step.h, new = result.t, result.t - t, self.y_new
            new[:], new[:, 0] = self.y, result.y[: system.n]
            self.rate_new[:] = self._rates[motion](result.t, new.ravel())
            if lanes > 1:
                self._carry_probes(integrator.jacobian(result.t, new[:, 0]), result.t - t)
        self._expected = result.t, new[:, 0].tobytes(), equations
        if state.logs.tape_limit and errors.max() <= system.n:
            self._dense()
            self._log.append((t, result.t - t, self.coefficients[..., 0].copy()))
            state.step.has_dense = 1

    def _carry_probes(self, jacobian: Floats, h: float) -> None:
        """Advance the probes by the trapezoidal rule, and keep steps short enough to follow them.

        Their error is estimated by the backward Euler rule. They are not part of any gradient.
        """
        new, f0, f1 = (vector[:, 1:] for vector in (self.y_new, self.rate, self.rate_new))
        try:
            inverse = np.linalg.inv(2 / h * np.eye(len(new)) - jacobian)
        except np.linalg.LinAlgError:
            inverse = np.full_like(jacobian, np.nan)  # The loop rejects the step.
        change = inverse @ (f0 + f1)
        new += change
        f1 += jacobian @ change
        error = np.abs(inverse @ (f1 - f0)).max(axis=0)
        sizes = np.maximum(self._sizes, np.abs(new).max(axis=0))
        error /= _PROBE_RTOL * sizes + 1e3 * self.tolerance[:, 1:].max(axis=0)
        self.arena["norms.error"][1 : 1 + len(error)] = len(new) * error**2
        if error.max() <= 1:
            self._sizes = sizes

    def _dense(self) -> None:
        state, n, coefficients = self.arena.state, self.system.n, self.coefficients
        t, h, y0, y1 = state.step.t, state.step.h, self.y, self.y_new
        coefficients[0], coefficients[1], coefficients[3:] = y0, y1 - y0, 0
        coefficients[2] = h / 2 * (self.rate - self.rate_new)  # For the probes, a parabola.
        known = [y1[:, 0] - y0[:, 0]]
        for theta in _INSIDE:
            inside = self._integrators[state.events.motion].ida.step(t + theta * h)
            known += [inside.y[:n] - y0[:, 0], h * inside.yp[:n]]
        # IDA restarts with tiny steps. A polynomial through their rounding errors would waver, and
        # cross a guard that the solution is leaving, so a state that barely moves gets a line.
        moves = np.abs(known).max(axis=0) > _NOISE * np.abs(y0[:, 0])
        coefficients[2:, :, 0] = moves * (_FROM_VALUES[1:] @ known)

    def states(self, times: Floats) -> Floats:
        """The solution inside the steps of a solve that kept a tape."""
        if not len(times):
            return np.empty((0, self.system.n))
        starts, lengths, coefficients = map(np.array, zip(*self._log, strict=True))
        direction = self.arena.state.span.direction
        steps = np.searchsorted(direction * starts, direction * times, side="right") - 1
        theta = ((times - starts[steps]) / lengths[steps])[:, None]
        return reduce(np.add, (coefficients[steps, j] * b(theta) for j, b in enumerate(_BASIS)))


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class _Ida(Method):
    @property
    def traits(self) -> Traits:
        return Traits(0, len(_BASIS), step_cost=0, external=True)  # It counts its own work.

    def stepper(self, system: System, arena: Arena[SolverState]) -> IdaStepper:
        return IdaStepper(system, arena)


# IDA controls its own error. The estimate that the loop sees is that of the probes.
IDA = _Ida(name="IDA", source="Hindmarsh et al. (2005)", order=5, error_order=1, dense_order=5)
