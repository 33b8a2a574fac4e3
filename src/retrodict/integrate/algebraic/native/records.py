"""What the loops for algebraic equations share with Python."""

from __future__ import annotations

from ....kernels.kernel import Doubles, Integers, Structure, structure

# A record in the model's memory: 1 + the block that failed last and when; its status; the anchor
# (t, x) at which the torn unknowns were last found; the witnesses there; and those unknowns.
FAILED, FAILED_AT, STATUS, SWITCHES, ANCHOR = range(5)
GUESSED, SWITCHED, RESET, ANCHORED = range(4)  # What has happened since, if anything.

DIVISOR, DETERMINANT, ENTRY = range(3)  # Kinds of witness. See branches.py.

TARGET, REACHED, TRIAL, INSIDE, POINTS = range(5)  # Rows of `points`, each (t, x).

# Rows of `work`.
(
    CORRECTION, RESIDUAL, WEIGHT,  # J⁻¹r, r and |J||J⁻¹r|.
    NOISE,  # The rounding error of r that changes with z, over ε.
    BLUR,  # How far all rounding, that of t and x too, may move z, over ε. Seldom needed.
    KEPT, SAFE, AFTER, TREND, REACH,  # For the continuation.
    GUESS, BASE, DIRECTION, SCALE,  # For the search.
    DONE, LAST, MERIT, DAMPING, AGE, RESTARTS,  # An entry for each block.
    ROWS,
) = range(21)  # fmt: skip
# Rows of `signs`: the witnesses as last evaluated, and at the places of those names in `work`.
LATEST, AT_SAFE, AT_AFTER, AT_BASE, SIGN_ROWS = range(5)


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
    witnesses: int
    record: int  # This and the next two are places in p.
    guesses: int
    loose: int  # −1 if there is no such flag.
    latched: int  # The end of the switches' cells, which follow that flag.
    continuous: int  # Whether z can jump only at a reset or a switch.
    swaps: int  # Whether a switch may put another equation for z in the place of one.
    resets: int
    kernels: Integers  # One for each stage, one for BLUR, and one for the angles if there are any.
    first_blocks: Integers  # Of each stage, and then the number of blocks.
    starts: Integers  # Of each block, and then the number of unknowns.
    first_witnesses: Integers  # Of each block, and then their number.
    kinds_of_witness: Integers
    signs: Doubles
    points: Doubles
    phases: Doubles  # The angles at both ends of a stretch.
    work: Doubles
    p: Doubles
    z: Doubles
    anchored: Doubles  # The witnesses in the record.
    loyal: int  # Whether a search passes over roots whose witnesses differ from those.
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
