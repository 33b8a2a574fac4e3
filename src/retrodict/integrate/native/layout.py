"""The memory of a solver: how long each array of its records is, and what a paused solve needs."""

import ctypes
from itertools import accumulate

from ...kernels.kernel import Kernel
from ...kernels.loops import native_loop
from ...kernels.native.arena import PADDING
from . import codes
from .records import Guards, Norms, Sizes, SolverState, Vectors

MAX_LANES = 16
MAX_COEFFICIENTS = 8  # Of a dense output, whose degree is so at most 7.
MAX_STAGES = 80  # With the vectors that a method's kernels need on the way.
MAX_HISTORY = 8
SAMPLE_POINTS = 9  # At which the guards are sampled in an interval.

# How many vectors each field of `Vectors` has, and how many come before it.
VECTORS = dict.fromkeys(Vectors.kinds, 1) | {"stages": MAX_STAGES}
VECTORS |= dict.fromkeys(("dense", "dense_adjoint"), MAX_COEFFICIENTS)
VECTORS |= dict.fromkeys(("history", "history_new", "history_adjoint"), MAX_HISTORY)
FIRST_VECTOR = dict(zip(VECTORS, accumulate(VECTORS.values(), initial=0), strict=False))

# What carries over from one step to the next, beside the model's memory and the method's history.
# A checkpoint of the adjoint keeps it, and so does a thread of a GPU between its launches.
_TOLERANCES = "relative", "tolerance", "base", "floor", "peak", "noise", "expected", "lasting"
CARRIED = "progress", "control", "inner", *[f"work.{name}" for name in ("y", "rate", *_TOLERANCES)]
CARRIED_WITH_GUARDS = "guards", "events"


def array_lengths(size: Sizes, samples: int) -> dict[str, dict[str, int]]:
    """By record and field. Pointers that are not here lead to arrays from elsewhere."""
    n, lanes, guards, stride = size.n, size.lanes, size.guards, size.guard_stride
    vector = size.length * bool(guards)
    return {
        "span": {"times": (1 + samples) * lanes},
        "model": {  # The dual numbers in p start on a cache line.
            "time": 1, "sign": 1, PADDING: (-2 - size.parameters) % 8,
            "p": size.parameters + size.actives * lanes, "terms": size.terms,
        },
        "control": {"mode": n, "algebraic_floor": size.observed - n}
        | dict.fromkeys(("atol_factor", "atol_ceiling", "exposure", "strictness"), lanes),
        "norms": dict.fromkeys(Norms.kinds, size.width),
        "work": {name: count * size.length for name, count in VECTORS.items()},
        "inner": {"start": size.inner, "end": size.inner, "sweep": 3},
        "linear": {"pivots": n, "task": 1},
        "guards": dict.fromkeys(Guards.kinds, guards),
        "events": {"ending": lanes}
        | dict.fromkeys(("doubt_time", "doubt_guard", "doubt_other"), codes.DOUBTS),
        "location": {
            "samples": SAMPLE_POINTS * stride, "lows": stride, "highs": stride, "trial": guards,
            "margins": SAMPLE_POINTS, "crossers": guards,
        },
        "jump": dict.fromkeys(("rate_before", "origin", "y_saved", "y_rehearsed"), vector) | {
            "gradient": 1 + n, "enabled": 1, "time": lanes, "times": guards * lanes, "normal": n,
            "saved": len(Guards.kinds) * guards + size.memory,
        },
        "algebraic": {
            "time": lanes, "outputs": 6 * size.observed * lanes * (size.observed > n),
            "anchor": size.anchor,
        },
        "logs": {"addresses": codes.LOGS, "capacities": codes.LOGS},
        "adjoint": {"times": 1 + samples, "parameters": size.actives, "result": 1},
        "host": {
            "request": 2, "kernels": codes.KERNELS * (guards + 2) * (1 + size.shifts),
            "callees": codes.CALLEES,
        },
    }  # fmt: skip


def loop_kernel(state: SolverState, module: str, name: str, purpose: str) -> Kernel:
    """A native loop as a kernel, whose structure has the address of the solver's after its own."""
    code = native_loop(f"integrate.{module}", name, purpose)
    return Kernel(code.address, state=(ctypes.c_int64 * 2)(0, ctypes.addressof(state)))
