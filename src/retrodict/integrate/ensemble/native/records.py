"""The state of one thread's SIMD lanes, as records that the native loop and Python both see.

A *wide* number has an entry for each lane, and so for each of several members. A wide vector is the
states in turn, each as its value and then its derivatives, which a step takes for further states.
"""

from __future__ import annotations

from ....kernels.kernel import Doubles, Integers, Structure, structure
from ....kernels.native.context import CallContext
from ...native import codes
from ...native.records import Norms, Vectors

OWN = 1 << 40  # From here on, the index of a number is that of a column in a member's own row.
AWAY = -1  # In place of a lane's method: it is empty, or its member is with the single solver.

# Verdicts on a step: left to the single solver; not taken; taken; taken, with samples in it.
TROUBLE, NOT_TAKEN, TAKEN, SAMPLED = range(-1, 3)

# Kernels of the lanes, after those that they share with a single solver. See ensemble/control.py.
AIM, JUDGE, COMMIT, GUARDS_IN_STEP, KERNELS = range(codes.KERNELS, codes.KERNELS + 5)
UNAVAILABLE = -1  # In place of the step of a method whose kernels would be too large.

# The columns of a member's summary.
STATUS, STEP_COUNT, DOUBTED, SUMMARY = range(4)


@structure
class MemberTable(Structure):
    """The members that are to be solved."""

    count: int
    taken: int
    done: int
    own: Doubles  # A row of `own_size` numbers for each member.
    own_size: int
    inputs: Doubles  # Those of a single solver.
    varying: int  # How many of them are the member's own:
    places: Integers  # where they are among the inputs,
    sources: Integers  # and in its row.


@structure
class ResultTables(Structure):
    """Where their results go, by member."""

    picked: int
    picks: Integers  # The outputs of a solve that are results.
    summaries: Integers
    rows: int  # Of cotangents, for each member.
    cotangents: Doubles
    products: Doubles  # Of those with the derivatives. Without any, the next four are filled.
    samples: Doubles
    ends: Doubles
    sample_slopes: Doubles
    end_slopes: Doubles


@structure
class LaneTable(Structure):
    width: int
    wide: int  # Whether the lanes take any steps together.
    length: int  # Of a wide vector.
    solvers: Integers  # Each lane has a single solver,
    members: Integers  # and a member or −1.
    spread: Integers  # Where each entry of a wide vector is in a single solver's.
    seeded: int  # How many parameters have derivatives that the kernels read.


@structure
class LaneSettings(Structure):
    """What all members share. The names are those of a single solver's `Settings` and span."""

    start: float
    end: float
    direction: float
    max_step: float
    max_steps: float
    states: float
    switching: float
    stiff_cost: float
    worthwhile: float


@structure
class LaneScalars(Structure):
    """Wide numbers. The first six are those of a `TrialStep`, for a method's kernels."""

    t: Doubles
    h: Doubles
    t_new: Doubles
    h_before: Doubles
    rtol: Doubles
    theta: Doubles
    method: Doubles
    h_next: Doubles
    rejected: Doubles
    steps: Doubles
    streak: Doubles
    patience: Doubles
    due: Doubles  # The time of the next sample.
    verdict: Doubles


@structure
class LaneModel(Structure):
    """Wide arrays, each after the last. The kernels find the first four from p."""

    p: Doubles
    radius: Doubles  # The Jacobian's spectral radius,
    mode: Doubles  # its power iteration,
    factors: Doubles  # and a stiff method's LU factors.
    samples: Doubles  # The guards at each point of the step,
    lows: Doubles  # and bounds on them.
    highs: Doubles


@structure
class WorkerHost(Structure):
    """The loop's way to Python and to its kernels."""

    provider: int
    request: Doubles
    kernels: Integers  # By method and kind.
    callees: Integers
    budget: int  # Steps until the return to Python, where Ctrl-C is noticed.
    raised: int
    wide_steps: int  # Counts of work.
    single_steps: int


@structure
class WorkerState(Structure):
    function: int
    members: MemberTable
    results: ResultTables
    lanes: LaneTable
    settings: LaneSettings
    scalars: LaneScalars
    norms: Norms
    work: Vectors
    model: LaneModel
    host: WorkerHost
    step_context: CallContext
    hull_context: CallContext
