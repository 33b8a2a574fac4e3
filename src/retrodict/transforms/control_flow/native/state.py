"""The record that a loop's native code shares with Python."""

from __future__ import annotations

from ....kernels.kernel import Doubles, Integers, Structure, structure

# Why the loop calls Python: time has passed; a run begins whose body may be worth compiling; one of
# the body's checks has failed; the body has raised.
LISTEN, WARM_UP, CHECK, RAISED = range(4)


@structure
class LoopState(Structure):
    function: int
    body: int  # A kernel.
    length: int
    carry_size: int
    parameter_size: int
    x_size: int
    y_size: int
    carry: Doubles
    next_carry: Doubles
    checks: int
    holds: Doubles  # The conditions of the body's checks, at the last step.
    residents: int  # Parameters that go into an interpreter's `memory` once for a whole run.
    places: Integers
    memory: Doubles

    python: int  # A kernel without arguments, which reads `reason` and `step`.
    reason: int
    step: int
    warming: int
    spell: int  # Steps between looks at the clock.
    countdown: int
    listened: float

    primal: int  # In an adjoint, the address of its loop's record.
    levels: int  # Of checkpoints, with 2**bits in each. It is 0 until an adjoint needs them.
    bits: int
    checkpoints: Doubles
    saved: int  # Whether they are those of a whole run from `saved_inputs`.
    saved_inputs: Doubles
    unwanted: Doubles  # Room for the y of a step that is taken again.
