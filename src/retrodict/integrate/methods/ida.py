"""SUNDIALS IDA as a method of the solver's loop, through scikit-sundae.

IDA takes one step at a time on the coupled system x′ = f, 0 = g. The loop then searches the step's
polynomial for events, as it does for any method: IDA's own root finder only compares signs at the
ends of a step, and so misses a double crossing.
"""

import sys
import threading
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import lru_cache, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.polynomial import Polynomial

from ...graph.derivatives import Steep, forward, identity
from ...graph.function import define
from ...graph.graph import Floats, Graph, Indices
from ...kernels.compiler import Maker, compiled
from ...kernels.kernel import Kernel, address, callback
from ..model.system import System
from ..native import records as s

if TYPE_CHECKING:
    from ..driver.solver import Run

# What the loop knows of the method: the probes' error goes as h², and IDA counts its own work.
FACTS = np.zeros(2 * s.FACTS)
FACTS[[s.EXPONENT, s.ESTIMATES]] = 1 / 2, 1

_PROBE_RTOL = 0.1
_NOISE = 200 * float(np.finfo(float).eps)
_ATTEMPTS = 100  # Steps of IDA that may pass before the time moves by one rounding unit.
_FAILED = 1e100  # An error that makes the loop reject a step.
_ONE_AT_A_TIME = threading.RLock()  # Standard output belongs to all threads.

# The loop's interpolant is Σ pieceⱼ θ^⌈j/2⌉ (1 − θ)^⌊j/2⌋. IDA's has a degree of at most 5, so its
# pieces follow from its values at both ends, and its values and slopes at two points inside.
_THETA = Polynomial([0, 1])
_BASIS = [_THETA ** (j - j // 2) * (1 - _THETA) ** (j // 2) for j in range(6)]
_INSIDE = 1 / 3, 2 / 3
_CONDITIONS = [(1, 0), *[(theta, order) for theta in _INSIDE for order in (0, 1)]]
_TO_PIECES = np.linalg.inv([[b.deriv(k)(theta) for b in _BASIS[1:]] for theta, k in _CONDITIONS])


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
        held = p[: len(system.latched.inputs[-1])]
        return [np.concatenate(system.latched.inline(graph, t, y, held)[:2])]

    def jacobian(graph: Graph, t: Indices, y: Indices, p: Indices) -> list[Indices]:
        (values,) = both(graph, t, y, p)
        return [forward(graph, 0, y, identity(len(y)), values, Steep.DROP)[1].T]

    sizes = 1, system.observed, system.size
    return compiled(define(both, *sizes)), compiled(define(jacobian, *sizes))


def _on_arrays(kernel: Kernel, p: int, size: int, *shape: int) -> Callable[[Any, Floats], Floats]:
    """A kernel of (t, y, p) as a function of (t, y), whose result the next call overwrites."""
    time, point, result = np.zeros(2), np.empty(size), np.empty(shape)
    call = kernel.bind(address(time), address(point), p, address(result))

    def function(t: Any, y: Floats) -> Floats:
        time[:], point[:] = t, y
        call()
        return result

    return function


class _Integrator:
    """IDA on one motion. Filippov's rate needs z on both sides, so sliding has z eliminated."""

    def __init__(self, run: "Run", motion: int) -> None:
        from sksundae.ida import IDA

        system, options, p = run.plan.system, run.plan.options, run.state.p
        n, plain = system.n, np.empty(0, np.intp)
        self.size = size = n if motion else system.observed
        reduced = [system.maker(kind, motion, 1, plain)() for kind in (s.RATE, s.JACOBIAN)]
        kernels = reduced if size == n else [maker() for maker in _coupled(system)]
        self.rate, self.jacobian = (
            _on_arrays(reduced[0], p, n, n),
            _on_arrays(reduced[1], p, n, n, n),
        )
        self.observe = _on_arrays(
            system.maker(s.OBSERVE, motion, 2, plain)(), p, 2 * n, 2 * system.observed
        )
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
            rtol=options.rtol,
            atol=np.maximum(np.append(options.atol, options.algebraic_atol)[:size], 1e-100),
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


class Stepper:
    """The STEP and DENSE kernels of a run."""

    def __init__(self, run: "Run") -> None:
        self.run = run
        self.kernels = {s.STEP: callback(self._step, ()), s.DENSE: callback(self._dense, ())}
        self._integrators: dict[int, _Integrator] = {}
        self._rates: dict[int, Callable[[Any, Floats], Floats]] = {}
        size = run.plan.system.n * run.plan.lanes
        self._work = (
            run.part("work").reshape(s.ROWS, -1)[:, :size].reshape(s.ROWS, -1, run.plan.lanes)
        )
        self._sizes = np.zeros(run.plan.lanes - 1)  # The largest that each probe has been.
        self._expected: Any = None  # Where IDA stands, and on which equations.
        self._counts = 0, 0
        self._log: list[tuple[float, float, Floats]] = []

    def _step(self) -> None:
        run, state, system = self.run, self.run.state, self.run.plan.system
        scalars, p, motion = run.part("scalars"), run.part("p"), state.motion
        t, limit, x = state.t, float(scalars[s.T_NEW]), self._work[s.Y][:, 0]
        if state.steps == 1:
            self._expected, self._log, self._sizes[:] = None, [], 0
        if motion not in self._integrators:
            self._integrators[motion] = _Integrator(run, motion)
            kernel = system.maker(s.RATE, motion, state.lanes, run.plan.active)()
            self._rates[motion] = _on_arrays(
                kernel, state.p, x.size * state.lanes, x.size, state.lanes
            )
        integrator = self._integrators[motion]
        equations = motion, p[: len(system.latched.inputs[-1])].tobytes()
        # IDA extrapolates to a limit within 100 rounding units, which would hide a singularity.
        hopeless = state.rejected and abs(limit - t) < 5 * _NOISE * abs(t)
        if self._expected != (t, x.tobytes(), equations):
            integrator.start(t, x)
            self._counts = 0, 0

        scalars[s.SIZE :], self._expected = 0, None
        with np.errstate(all="ignore"):
            result = None if hopeless else integrator.step(t, limit)
            if result is None:  # The loop tries a shorter step, and gives up at rounding's size.
                beyond = integrator.rate(limit, x + (limit - t) * self._work[s.RATE_NOW][:, 0])
                scalars[s.ERROR] = _FAILED if np.isfinite(beyond).all() else np.inf
                return
            state.nfev += result.nfev - self._counts[0]
            state.njev += result.njev - self._counts[1]
            self._counts = result.nfev, result.njev
            scalars[s.T_NEW], scalars[s.H] = result.t, result.t - t
            new = self._work[s.Y_NEW]
            new[:], new[:, 0] = self._work[s.Y], result.y[: system.n]
            self._work[s.RATE_NEW][:] = self._rates[motion](result.t, new.ravel())
            if state.lanes > 1:
                self._carry_probes(integrator.jacobian(result.t, new[:, 0]), result.t - t)
        self._expected = result.t, new[:, 0].tobytes(), equations
        if state.tape_limit and scalars[s.ERROR :].max() <= system.n:
            self._dense()
            pieces = self._work[s.PIECES : s.PIECES + len(_BASIS), :, 0].copy()
            self._log.append((t, result.t - t, pieces))
            state.dense = 1

    def _carry_probes(self, jacobian: Floats, h: float) -> None:
        """Advance the probes by the trapezoidal rule, and keep steps short enough to follow them.

        Their error is estimated by the backward Euler rule. They are not part of any gradient.
        """
        new, f0, f1 = (self._work[i][:, 1:] for i in (s.Y_NEW, s.RATE_NOW, s.RATE_NEW))
        try:
            inverse = np.linalg.inv(2 / h * np.eye(len(new)) - jacobian)
        except np.linalg.LinAlgError:
            inverse = np.full_like(jacobian, np.nan)  # The loop rejects the step.
        change = inverse @ (f0 + f1)
        new += change
        f1 += jacobian @ change
        error = np.abs(inverse @ (f1 - f0)).max(axis=0)
        sizes = np.maximum(self._sizes, np.abs(new).max(axis=0))
        error /= _PROBE_RTOL * sizes + 1e3 * self._work[s.TOLERANCE][:, 1:].max(axis=0)
        self.run.part("scalars")[s.ERROR + 1 :][: len(error)] = len(new) * error**2
        if error.max() <= 1:
            self._sizes = sizes

    def _dense(self) -> None:
        run, state = self.run, self.run.state
        t, h = run.part("scalars")[[s.T, s.H]].tolist()
        y0, y1, f0, f1 = self._work[[s.Y, s.Y_NEW, s.RATE_NOW, s.RATE_NEW]]
        pieces = self._work[s.PIECES : s.PIECES + s.MAX_PIECES]
        pieces[0], pieces[1], pieces[3:] = y0, y1 - y0, 0
        pieces[2] = h / 2 * (f0 - f1)  # For the probes, a parabola.
        known = [y1[:, 0] - y0[:, 0]]
        for theta in _INSIDE:
            inside = self._integrators[state.motion].ida.step(t + theta * h)
            known += [inside.y[: state.n] - y0[:, 0], h * inside.yp[: state.n]]
        # IDA restarts with tiny steps. A polynomial through their rounding errors would waver, and
        # cross a guard that the solution is leaving, so a state that barely moves gets a line.
        moves = np.abs(known).max(axis=0) > _NOISE * np.abs(y0[:, 0])
        pieces[2 : len(_BASIS), :, 0] = moves * (_TO_PIECES[1:] @ known)

    def states(self, times: Floats) -> Floats:
        """The solution inside the steps of a run that kept a tape."""
        if not len(times):
            return np.empty((0, self.run.state.n))
        starts, lengths, pieces = map(np.array, zip(*self._log, strict=True))
        direction = self.run.state.direction
        steps = np.searchsorted(direction * starts, direction * times, side="right") - 1
        theta = ((times - starts[steps]) / lengths[steps])[:, None]
        return reduce(np.add, (pieces[steps, j] * basis(theta) for j, basis in enumerate(_BASIS)))
