"""A solve's method and tolerances, checked."""

import copyreg
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from ...errors import DataError, warn
from ...graph.graph import Floats
from ...trace.array import concrete
from ..methods.butcher import Tableau
from ..methods.explicit import DOP853, EULER, RK4, RK23, RK45, TSIT5
from ..methods.rosenbrock import RODAS5P

MAX_STEPS = 2_000_000  # The default for adaptive methods.
MAX_FIXED_STEPS = 10**11
MIN_RTOL = 100 * float(np.finfo(float).eps)

EXPLICIT = {method.name: method for method in (TSIT5, RK23, RK45, DOP853, EULER, RK4)}
_SWITCHING = ("auto", "LSODA")
_STIFF = (RODAS5P.name, "Radau", "BDF")
_NAMES = {name.lower(): name for name in (*_SWITCHING, *EXPLICIT, *_STIFF, "IDA")}
_GRADIENTS = ("auto", "solver", "trapezoidal")


def _named(name: str) -> Tableau:
    return EXPLICIT[name]


# Kernels are kept by a method's identity, so only its name travels to a worker.
copyreg.pickle(Tableau, lambda method: (_named, (method.name,)))


@dataclass(frozen=True, eq=False)
class Options:
    explicit: Tableau | None  # None leaves the choice to the solver.
    stiff: bool
    switching: bool
    rtol: float
    atol: Floats
    dt: float
    first_step: float
    max_step: float
    max_steps: int
    ida: bool = False
    algebraic_atol: Floats | tuple[()] = ()  # Only IDA controls the error of z.
    trapezoidal: bool = False
    adjoint_step: float = 0.0  # 0 leaves it to the mesh.
    blend: float = 0.0

    def explicit_method(self, rough: bool) -> Tableau:
        return self.explicit or (TSIT5 if rough or self.rtol > 1e-6 else DOP853)


def _positive(name: str, value: Any) -> float:
    try:
        number = float(concrete(value))
    except (TypeError, ValueError):
        number = np.nan
    if not number > 0:
        raise DataError(f"{name} must be a positive number, not {value!r:.40}.")
    return number


def _tolerance(name: str, value: Any, n: int, observed: int) -> Floats:
    try:
        values = np.asarray(concrete(value), dtype=float)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if (
        values.shape not in ((), (1,), (n,), (observed,))
        or not 0 <= values.min() <= values.max() < np.inf
    ):
        raise DataError(
            f"{name} must be a number that is not negative, or one for each of the {n} states, "
            f"not {value!r:.40}."
        )
    return np.full(n, values[:n] if values.ndim else values)


def check_options(
    n: int,
    observed: int,
    method: Any,
    rtol: Any,
    atol: Any,
    dt: Any,
    first_step: Any,
    max_step: Any,
    max_steps: Any,
) -> Options:
    name = _NAMES.get(str(getattr(method, "__name__", method)).lower())  # SciPy's classes, too.
    if name is None:
        raise DataError(f"method={method!r} is unknown. Choose from {', '.join(_NAMES.values())}.")
    explicit = EXPLICIT.get(name)
    if dt is None and explicit is not None and not explicit.errors:
        raise DataError(f"{name} takes a fixed step. Pass dt, or choose an adaptive method.")
    relative = (
        rtol
        if type(rtol) is float and 0 <= rtol < 1
        else float(_tolerance("rtol", rtol, n, observed).min())
    )
    if relative < MIN_RTOL:
        warn(f"rtol={relative:g} is below what rounding allows, so {MIN_RTOL:.1e} is used.")
    default = MAX_STEPS if dt is None else MAX_FIXED_STEPS
    options = Options(
        explicit=explicit or (None if dt is None else TSIT5),
        stiff=name in _STIFF,
        switching=name in _SWITCHING and dt is None,
        rtol=max(relative, MIN_RTOL),
        atol=np.full(n, atol)
        if type(atol) is float and 0 <= atol < np.inf
        else _tolerance("atol", atol, n, observed),
        dt=0.0 if dt is None else min(_positive("dt", dt), 1e300),
        first_step=0.0 if first_step is None else _positive("first_step", first_step),
        max_step=_positive("max_step", max_step),
        max_steps=default
        if max_steps is None
        else int(min(_positive("max_steps", max_steps), 2**62)),
    )
    return _for_ida(options, observed, atol) if name == "IDA" else options


def _for_ida(options: Options, observed: int, atol: Any) -> Options:
    if options.dt:
        raise DataError("IDA chooses its own steps. Leave dt out, or pass max_step.")
    if find_spec("sksundae") is None:
        raise DataError(
            'method="IDA" needs scikit-sundae, which is not installed. Run '
            '`pip install "retrodict[ida]"`, or choose method="auto".'
        )
    n, given = len(options.atol), np.ravel(concrete(atol)).astype(float)
    return replace(
        options,
        explicit=DOP853,  # For the form of its interpolant, which can hold IDA's.
        ida=True,
        algebraic_atol=given[n:] if len(given) == observed else np.full(observed - n, given.min()),
        trapezoidal=True,
    )


def with_gradient(options: Options, gradient: Any, adjoint_step: Any, blend: Any) -> Options:
    """The options with those that only `solve_dae` has."""
    if not isinstance(gradient, str) or gradient not in _GRADIENTS:
        raise DataError(
            f"gradient={gradient!r} is unknown. Choose from {', '.join(map(repr, _GRADIENTS))}."
        )
    if gradient == "solver" and options.ida:
        raise DataError(
            'gradient="solver" differentiates the steps of a solver, and those of method="IDA" are '
            'SUNDIALS\' own. Use gradient="trapezoidal", or another method.'
        )
    if gradient != "trapezoidal" and adjoint_step is None and blend is None:
        return options
    if blend is not None and _positive("blend", blend) == np.inf:
        raise DataError("blend must be finite. For sharp events, leave it out.")
    implied = gradient == "auto" and (options.ida or adjoint_step is not None)
    return replace(
        options,
        trapezoidal=implied or gradient == "trapezoidal",
        adjoint_step=0.0 if adjoint_step is None else _positive("adjoint_step", adjoint_step),
        blend=0.0 if blend is None else _positive("blend", blend),
    )
