"""How the loops call their kernels on a CPU. `ensemble/cuda/thread.cu` is the GPU's version.

Once Python has raised, every call does nothing, so a loop need only check the status to end.
"""

import inspect

from ...kernels.kernel import Doubles
from ...kernels.native import tools
from ...kernels.native.tools import at, clock, copy, doubles, integers, invoke, loop, overdue
from . import codes, formulas
from .records import Guards, MethodFacts, SolverState

solver_at = tools.reader(SolverState)
_FACTS, _GUARD_ARRAYS = len(MethodFacts.kinds), len(Guards.kinds)

# They are also evaluated on terms, where Numba must not be imported, so they are not decorated.
for _, _formula in inspect.getmembers(formulas, inspect.isfunction):
    loop(_formula)


@loop
def ask(solver: SolverState, kind: int, index: int) -> None:
    """Have Python build a kernel, or meet another request."""
    host = solver.host
    host.request[0], host.request[1] = kind, index
    if solver.progress.status != codes.RAISED and invoke(host.provider, (host.request,)):
        solver.progress.status = codes.RAISED


@loop
def _prepare(solver: SolverState, kind: int, index: int) -> None:
    """Let Python run now and then: one step may hold any number of samples and events."""
    host = solver.host
    host.calls = 0
    if overdue(host.listened):
        ask(solver, codes.LISTEN, 0)
        host.listened = clock()
    if not host.kernels[index * codes.KERNELS + kind]:
        ask(solver, kind, index)


@loop
def kernel(solver: SolverState, kind: int, index: int) -> int:
    """The handle of a kernel that is about to be called, or 0 if Python has raised."""
    host, place = solver.host, index * codes.KERNELS + kind
    host.calls += 1
    if host.calls > host.listen_every or not host.kernels[place]:
        _prepare(solver, kind, index)
    return 0 if solver.progress.status == codes.RAISED else host.kernels[place]


@loop
def call(solver: SolverState, kind: int, index: int, pointers: tuple[Doubles, ...]) -> None:
    handle = kernel(solver, kind, index)
    if handle and invoke(handle, pointers):
        solver.progress.status = codes.RAISED


@loop
def call_method(solver: SolverState, kind: int, vector: Doubles) -> None:
    """One of the present method's kernels. Those that interpolate or pull back use `vector`."""
    pointers = (solver.work.y, doubles(solver.step), doubles(solver.step_context), vector)
    call(solver, kind, solver.control.method, pointers)


@loop
def connect(solver: SolverState, backward: bool) -> None:
    """Take up the present method and motion, and give the steps the kernels that they call."""
    host = solver.host
    copy(integers(solver.method), at(host.methods, solver.control.method * _FACTS), _FACTS)
    for kind in range(codes.CALLEES if backward else codes.RATE_PULL):
        if solver.method.stiff or kind == codes.RATE or kind == codes.RATE_PULL:
            host.callees[kind] = kernel(solver, kind, solver.events.motion)


@loop
def call_flow(solver: SolverState, time: Doubles, y: Doubles, rate: Doubles, sign: float) -> None:
    """The kernel FLOW, on each state in its place."""
    handle, lanes, given = kernel(solver, codes.FLOW, 0), solver.size.lanes, solver.model.sign
    given[0] = sign
    for i in range(0, solver.size.n * lanes if handle else 0, lanes):
        invoke(handle, (time, at(y, i), at(rate, i), given, at(y, i)))


@loop
def bound_guards(solver: SolverState) -> None:
    """Fill `lows` and `highs` from the guards' samples."""
    samples = solver.location.samples
    call(solver, codes.HULL, 0, (samples, samples, doubles(solver.hull_context), samples))


@loop
def save_guards(solver: SolverState, restore: bool) -> None:
    """Copy the guards' arrays and the model's memory to `saved`, or back from there."""
    size, saved = solver.size, solver.jump.saved
    count, guards = _GUARD_ARRAYS * size.guards, integers(solver.guards.value)
    memory = integers(at(solver.model.p, size.parameters - size.memory))
    if restore:
        copy(guards, saved, count)
        copy(memory, at(saved, count), size.memory)
    else:
        copy(saved, guards, count)
        copy(at(saved, count), memory, size.memory)
