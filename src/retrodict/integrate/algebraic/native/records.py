"""What the loops for algebraic equations share with Python."""

from __future__ import annotations

from ....kernels.kernel import Doubles, Integers, Structure, structure

# A record in the model's memory: its status, 1 + the block that failed last and when, then the
# anchor (t, x) at which the torn unknowns were last found, then those.
STATUS, FAILED, FAILED_AT, SWITCHES, ANCHOR = range(5)
GUESSED, DISPLACED, ANCHORED = range(3)

TARGET, REACHED, TRIAL, INSIDE, POINTS = range(5)  # Rows of `points`, each (t, x).

# Rows of `work`: the results of a stage's kernel; more for each unknown; more for each block.
(
    CORRECTION, RESIDUAL, WEIGHT, NOISE,
    KEPT, SAFE, AFTER, GUESS, BASE, DIRECTION, SCALE,
    DONE, MERIT, DAMPING, AGE, RESTARTS,
    ROWS,
) = range(17)  # fmt: skip


@structure
class NewtonState(Structure):
    function: int
    inner: int  # The kernel that is wrapped.
    lanes: int  # The stride of x.
    last: int  # Which argument p is.
    n: int
    unknowns: int
    stages: int
    angles: int
    record: int  # This and the next two are places in p.
    guesses: int
    loose: int  # −1 if there is no such flag.
    latched: int  # The end of the switches' cells, which follow that flag.
    continuous: int  # Whether z can jump only at a reset or a switch.
    resets: int
    kernels: Integers  # One for each stage, then one for the angles if there are any.
    first_blocks: Integers  # Of each stage, and then the number of blocks.
    starts: Integers  # Of each block, and then the number of unknowns.
    points: Doubles
    phases: Doubles  # The angles at both ends of a stretch.
    work: Doubles
    p: Doubles
    z: Doubles
    turn: float  # The most that an angle changed over the last stretch.
    failed: int
    raised: int


@structure
class BandedSystem(Structure):
    """Entry (i, j) of the reordered matrix is factors[i * stride + j]."""

    function: int
    n: int
    entries: int
    count: int  # Of right-hand sides.
    lower: int
    upper: int
    stride: int
    place: Integers  # Of each unknown and its equation, in the new order.
    rows: Integers
    columns: Integers
    pivots: Integers
    factorised: Doubles  # The entries that the factors belong to.
    factors: Doubles
    scales: Doubles
    x: Doubles
