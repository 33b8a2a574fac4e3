"""A solve's options: its method, tolerances and kind of gradient, checked."""

from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from ...errors import DataError, warn
from ...graph.graph import Floats, Indices
from ...trace.array import concrete
from ..methods.catalogue import AUTOMATIC, METHODS, automatic_pair
from ..methods.explicit import TSIT5
from ..methods.ida import IDA
from ..methods.method import Method

MAX_STEPS = 2_000_000  # The default for adaptive methods.
MAX_FIXED_STEPS = 10**11
MIN_RTOL = 100 * float(np.finfo(float).eps)

_NAMES = {name.lower(): name for name in (*AUTOMATIC, *METHODS)}
_GRADIENTS = ("auto", "solver", "trapezoidal")


@dataclass(frozen=True, eq=False)
class Options:
    method: Method | None  # None leaves the choice to the solver, which may switch as it goes.
    rtol: float
    atol: Floats  # Of each state, and for an external method of each algebraic variable too.
    dt: float  # This and the next are 0 unless they are given.
    first_step: float
    max_step: float
    max_steps: int
    unit_free: bool = False  # Whether no `atol` was given. It is then 0.
    fields: Floats | None = None  # The model's, which that needs. See driver/tolerances/fields.py.
    invariants: Floats | None = None  # Likewise; see invariants.py there.
    trapezoidal: bool = False
    adjoint_step: float = 0.0  # 0 leaves it to the mesh.
    blend: float = 0.0
    auxiliary: int = 0  # The first algebraic variables, if the steps need not follow them.
    critical_times: tuple[float, ...] = ()  # At which steps must end, in rising order.

    @property
    def switching(self) -> bool:
        return self.method is None

    def methods(self, rough: bool) -> tuple[Method, ...]:
        return automatic_pair(rough, self.rtol) if self.method is None else (self.method,)


def method_named(method: object) -> Method | None:
    """What the user's `method` stands for. It may be one of SciPy's classes, or one of ours."""
    if isinstance(method, Method):
        return method
    name = _NAMES.get(str(getattr(method, "__name__", method)).lower())
    if name is None:
        raise DataError(f"method={method!r} is unknown. Choose from {', '.join(_NAMES.values())}.")
    return METHODS.get(name)


def _positive(name: str, value: object) -> float:
    try:
        number = float(concrete(value))
    except (TypeError, ValueError):
        number = np.nan
    if not number > 0:
        raise DataError(f"{name} must be a positive number, not {value!r:.40}.")
    return number


def _tolerance(name: str, value: object, n: int, observed: int) -> Floats:
    if type(value) is float and 0 <= value < np.inf:  # The usual case, quickly.
        return np.full(n, value)
    try:
        values = np.asarray(concrete(value), dtype=float)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    fits = values.shape in ((), (1,), (n,), (observed,))
    if not (fits and 0 <= values.min() <= values.max() < np.inf):
        raise DataError(
            f"{name} must be a number that is not negative, or one for each of the {n} states, "
            f"not {value!r:.40}."
        )
    return np.full(n, values[:n] if values.ndim else values)


def check_options(
    n: int,
    observed: int,
    method: object,
    rtol: object,
    atol: object,
    dt: object,
    first_step: object,
    max_step: object,
    max_steps: object,
) -> Options:
    chosen = method_named(method)
    if dt is None and chosen is not None and not chosen.error_order:
        raise DataError(f"{chosen.name} takes a fixed step. Pass dt, or choose an adaptive method.")
    relative = float(_tolerance("rtol", rtol, n, observed).min())
    if relative < MIN_RTOL:
        warn(f"rtol={relative:g} is below what rounding allows, so {MIN_RTOL:.1e} is used.")
    default = MAX_STEPS if dt is None else MAX_FIXED_STEPS
    steps = default if max_steps is None else min(_positive("max_steps", max_steps), 2**62)
    options = Options(
        method=chosen or (None if dt is None else TSIT5),
        rtol=max(relative, MIN_RTOL),
        atol=_tolerance("atol", 0.0 if atol is None else atol, n, observed),
        unit_free=atol is None,
        dt=0.0 if dt is None else min(_positive("dt", dt), 1e300),
        first_step=0.0 if first_step is None else _positive("first_step", first_step),
        max_step=_positive("max_step", max_step),
        max_steps=int(steps),
    )
    return _for_ida(options, observed, 0.0 if atol is None else atol) if chosen is IDA else options


def _for_ida(options: Options, observed: int, atol: object) -> Options:
    if options.dt:
        raise DataError("IDA chooses its own steps. Leave dt out, or pass max_step.")
    if find_spec("sksundae") is None:
        raise DataError(
            'method="IDA" needs scikit-sundae, which is not installed. Run '
            '`pip install "retrodict[ida]"`, or choose method="auto".'
        )
    n, given = len(options.atol), np.ravel(concrete(atol)).astype(float)
    algebraic = given[n:] if len(given) == observed else np.full(observed - n, given.min())
    return replace(options, atol=np.append(options.atol, algebraic), trapezoidal=True)


def for_states(tolerance: Any, states: Indices) -> object:
    """A tolerance for each of a user's variables, as one for each of these."""
    return np.ravel(concrete(tolerance))[states] if np.size(tolerance) > 1 else tolerance


def with_gradient(
    options: Options, gradient: object, adjoint_step: object, blend: object
) -> Options:
    """The options with those that only `solve_dae` has."""
    if not isinstance(gradient, str) or gradient not in _GRADIENTS:
        raise DataError(
            f"gradient={gradient!r} is unknown. Choose from {', '.join(map(repr, _GRADIENTS))}."
        )
    if gradient == "solver" and options.method is IDA:
        raise DataError(
            'gradient="solver" differentiates the steps of a solver, and those of method="IDA" are '
            'SUNDIALS\' own. Use gradient="trapezoidal", or another method.'
        )
    if gradient != "trapezoidal" and adjoint_step is None and blend is None:
        return options
    if blend is not None and _positive("blend", blend) == np.inf:
        raise DataError("blend must be finite. For sharp events, leave it out.")
    implied = gradient == "auto" and (options.method is IDA or adjoint_step is not None)
    return replace(
        options,
        trapezoidal=implied or gradient == "trapezoidal",
        adjoint_step=0.0 if adjoint_step is None else _positive("adjoint_step", adjoint_step),
        blend=0.0 if blend is None else _positive("blend", blend),
    )
