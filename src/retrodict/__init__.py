"""Exact gradients through simulations written in plain NumPy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import physika, sbml
    from .energy.energy import Energy
    from .energy.fields import Connectivity, Field
    from .errors import (
        DataError,
        DeviceError,
        Error,
        GradientWarning,
        MeshError,
        SolveError,
        TraceError,
    )
    from .fitting.fit import fit
    from .fitting.result import FitResult
    from .integrate.dae import solve_dae
    from .integrate.ensemble.solve import solve_ensemble
    from .integrate.ivp import solve_implicit, solve_ivp
    from .integrate.model.event import Event
    from .integrate.odeint import odeint
    from .integrate.steady_state import steady_state
    from .interop.jax import to_jax
    from .interop.torch import to_torch
    from .linalg.solve import linear_solve
    from .optimize.minimize import minimize
    from .optimize.param import Param
    from .solids.contact.energies import Contact
    from .solids.contact.obstacles import Plane
    from .solids.dynamics.modes import modes
    from .solids.dynamics.simulation import simulate
    from .solids.equilibrium import equilibrium
    from .solids.materials.hyperelastic import Hyperelastic
    from .solids.materials.inelastic import Plastic, Viscoelastic
    from .solids.materials.rubber import MooneyRivlin, Ogden
    from .solids.mesh.mesh import Mesh
    from .solids.solid import Solid
    from .transforms.control_flow.scan import scan
    from .transforms.derivatives import grad, hessian, jacobian, jvp, value_and_grad, vjp
    from .transforms.jit import jit
    from .transforms.opaque import opaque
    from .transforms.taylor_test import check_grad

__all__ = [
    "Connectivity",
    "Contact",
    "DataError",
    "DeviceError",
    "Energy",
    "Error",
    "Event",
    "Field",
    "FitResult",
    "GradientWarning",
    "Hyperelastic",
    "Mesh",
    "MeshError",
    "MooneyRivlin",
    "Ogden",
    "Param",
    "Plane",
    "Plastic",
    "Solid",
    "SolveError",
    "TraceError",
    "Viscoelastic",
    "check_grad",
    "equilibrium",
    "fit",
    "grad",
    "hessian",
    "jacobian",
    "jit",
    "jvp",
    "linear_solve",
    "minimize",
    "modes",
    "odeint",
    "opaque",
    "physika",
    "sbml",
    "scan",
    "simulate",
    "solve_dae",
    "solve_ensemble",
    "solve_implicit",
    "solve_ivp",
    "steady_state",
    "to_jax",
    "to_torch",
    "value_and_grad",
    "vjp",
]

# Each name is imported on first use, so that `import retrodict` costs nothing.
_HOMES = {
    "energy.energy": ("Energy",),
    "energy.fields": ("Connectivity", "Field"),
    "linalg.solve": ("linear_solve",),
    "errors": (
        "DataError",
        "DeviceError",
        "Error",
        "GradientWarning",
        "MeshError",
        "SolveError",
        "TraceError",
    ),
    "fitting.fit": ("fit",),
    "optimize.minimize": ("minimize",),
    "optimize.param": ("Param",),
    "fitting.result": ("FitResult",),
    "integrate.dae": ("solve_dae",),
    "integrate.ensemble.solve": ("solve_ensemble",),
    "integrate.model.event": ("Event",),
    "integrate.ivp": ("solve_implicit", "solve_ivp"),
    "integrate.steady_state": ("steady_state",),
    "integrate.odeint": ("odeint",),
    "interop.jax": ("to_jax",),
    "interop.torch": ("to_torch",),
    "solids.contact.energies": ("Contact",),
    "solids.contact.obstacles": ("Plane",),
    "solids.dynamics.modes": ("modes",),
    "solids.dynamics.simulation": ("simulate",),
    "solids.equilibrium": ("equilibrium",),
    "solids.materials.hyperelastic": ("Hyperelastic",),
    "solids.materials.inelastic": ("Plastic", "Viscoelastic"),
    "solids.materials.rubber": ("MooneyRivlin", "Ogden"),
    "solids.mesh.mesh": ("Mesh",),
    "solids.solid": ("Solid",),
    "transforms.taylor_test": ("check_grad",),
    "transforms.control_flow.scan": ("scan",),
    "transforms.derivatives": ("grad", "hessian", "jacobian", "jvp", "value_and_grad", "vjp"),
    "transforms.jit": ("jit",),
    "transforms.opaque": ("opaque",),
}


def __getattr__(name: str) -> Any:
    if name in ("physika", "sbml"):
        return import_module(f".{name}", __name__)
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = value = getattr(import_module(f".{home}", __name__), name)
            return value
    raise AttributeError(f"module 'retrodict' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
