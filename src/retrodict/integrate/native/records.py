"""The state of one solve, as native loops and Python both see it.

A number under a derivative is a row of `lanes`: its value, then its derivative in each direction.
"""

from __future__ import annotations

from ...kernels.kernel import Doubles, Integers, Structure, structure

# The highest term of DOP853's interpolant has the factor θ⁴(1 − θ)³ ≤ 1/119. With it, the term is
# under 50 tolerances in a sound step.
TOP_TERM = 119 * 50
COINCIDENT = 16 * 2.0**-52  # Times that are relatively this close are the same.
# At equal accuracy this takes up to 30% less work than the customary 0.9, which rejects more steps.
SAFETY = 0.7
MAX_LANES = 16
FEWEST_LEFT = 500  # With fewer explicit steps to go, a sparse Jacobian is not even looked for.
MAX_PIECES = 8  # Vectors that make up an interpolant.

# Rows of `scan`: the guards at the points of an interval, and then these.
SCAN_POINTS = 9
TRIAL, LOWS, HIGHS, MARGINS, SCAN_ROWS = range(SCAN_POINTS, SCAN_POINTS + 5)

# Rows of `work`. Those up to TOLERANCE carry over from one step to the next.
Y, RATE_NOW, TOLERANCE, Y_NEW, RATE_NEW, POINT, SLOPE_AT, PLAIN, ADJOINT, SPARE = range(10)
PIECES = 10
PIECE_ADJOINTS = PIECES + MAX_PIECES
STAGES = PIECE_ADJOINTS + MAX_PIECES
ROWS = 112

# Entries of `scalars`. Each of the sums takes MAX_LANES entries.
T, H, T_NEW, RTOL, THETA, WHEN, ASKED = range(7)
SIZE, ERROR, SECOND_ERROR, RATE_GAP, STATE_GAP, SCALARS = range(16, 112, MAX_LANES)

# Kernels, which Python builds when the loop first asks for one. Steps call the first seven.
(
    # One for the model's own motion, and one for sliding along each switch:
    RATE, DRIFT, FACTORISE, SOLVE, RATE_PULL, DRIFT_PULL, SOLVE_PULL,
    JACOBIAN, CURVATURE, CURVATURE_PULL, GUARDS, OBSERVE, OBSERVE_PULL,
    ENTRIES, FACTORS, TANGENT,  # Of a sparse Jacobian J: its entries, its solver, and J v.
    # One for each method:
    STEP, DENSE, INTERPOLATE, SLOPE, STEP_PULL, DENSE_PULL, INTERPOLATE_PULL,
    # One for each guard:
    GRADIENT, ENABLED, RESET, RESET_PULL,
    # One in all:
    SCAN, HULL, INSTANT, REPLAY,
    KERNELS,
) = range(32)  # fmt: skip
GROW = -1  # Asked for like a kernel: doubles one of the logs.
APPRAISE = -2  # Likewise: sets `costlier` and `worthwhile` for a sparse matrix.
LISTEN = -3  # Likewise: does nothing, but Python can then notice Ctrl-C.

# Methods, and what the loop knows of each.
EXPLICIT, STIFF = range(2)
EXPONENT, STABILITY, ESTIMATES, STEP_COST, DENSE_COST, FACTS = range(6)

# Logs, and what a record of the tape holds before its state and the model's memory.
TAPE, STEP_LOG, EVENT_LOG = range(3)
KIND, START, END, STOP, FIRST, LAST, METHOD, MOTION, HEADER = range(9)
STEPPED, ARRIVED, FIRED, LEFT = range(4)

# Guards: the columns of `guard_facts`, the kinds, and the arrays in `guard_state`.
GUARD_KIND, DIRECTION, TERMINAL, CELL, ACTS, TIME_ONLY, KINK, GUARD_FACTS = range(8)
EVENT, TIMED, COMPARISON, LOWER, UPPER, EXIT = range(6)
(
    VALUE,
    FREE,  # What its cell would hold if it were not latched.
    BEFORE,  # Its value before the resets of this instant.
    SIDE,  # The sign that it has had since it last crossed; 0 while it rests at zero.
    SLACK,  # How far it began on the wrong side, by rounding or drift.
    BAND,  # Within this it still counts as being at the zero that it has just crossed.
    HEADING,  # Its sign beyond the crossing.
    MARK,
    HELD,  # Its sign on the positive side of the surface that the solution slides along, or 0.
    EARLIER,  # Its value a little before the crossing.
    SCALE,  # Its greatest size so far.
    PEAK,  # The same, since it last crossed.
    LAST_TIME,
    CRAMPED,  # How many crossings in a row came with next to no time or motion between them.
    COUNT,  # How often its event has fired.
    GUARD_ARRAYS,
) = range(16)
# Marks: crosses without effect; crosses, and its event fires; has crossed; has stopped sliding.
NONE, PENDING, FIRING, CROSSED, RELEASED = range(5)

# The last outputs of a solve.
REACHED, STATUS, EVENT_COUNT, NFEV, NJEV, STEP_COUNT, SUMMARY = range(7)

# Statuses. From UNDEFINED on, the solve has failed.
RUNNING, RAISED, PAUSED, FINISHED, TERMINATED = range(5)
UNDEFINED, STALLED, EXHAUSTED, ZENO, CYCLING, SLIDES_TWICE = range(5, 11)

# Reasons to doubt a derivative; each has a time and two guards in `doubts`.
GRAZING, SIMULTANEOUS, DOUBTS = range(3)


@structure
class Run(Structure):
    function: int
    provider: int
    assistant: int

    # The problem.
    n: int
    lanes: int
    directions: int  # The lanes after the first that are in use.
    length: int  # Of a row of `work`.
    width: int  # Of the vectors in which rows are swept.
    observed: int  # Outputs at each sample: the states, then any algebraic variables.
    parameters: int  # Including the model's memory, which comes last and starts with `direction`.
    memory: int
    actives: int
    samples: int  # The last one is the end of the span.
    guards: int
    declared: int  # The guards of events, which come before those of switches.
    scan_length: int  # Of a row of `scan`.
    event_rows: int
    moving: int  # Whether the sample times have derivatives.
    guards_read_state: int
    watching: int  # Whether the steps must also resolve the algebraic variables.
    sparse: int  # Whether the stiff method's matrix is.
    costlier: float  # A stiff step over an explicit one; 0 until that is known.
    worthwhile: float  # It pays to go stiff if so many explicit steps are left.

    # Options.
    rtol: float
    dt: float
    first_step: float
    max_step: float
    max_steps: int
    first_method: int
    switching: int
    tape_limit: int
    stages: int  # How many stages of an explicit step its record ends with.
    logging: int
    pause_every: int
    listen_every: int

    # Memory.
    kernels: Integers
    logs: Integers  # For each log, its address and its capacity.
    table: Integers
    active: Integers
    guard_facts: Integers
    facts: Doubles
    atol: Doubles
    nodes: Doubles  # The scan's points, then the matrix from values there to Bernstein's basis.
    times: Doubles  # The start, then the samples.
    outputs: Doubles
    scalars: Doubles
    gradient: Doubles
    scan: Doubles
    crossers: Integers
    shifts: Doubles  # The derivatives of the time of each guard's crossing, and two more rows.
    saved: Doubles
    watched: Doubles
    matrix: Doubles
    pivots: Integers
    doubts: Doubles
    # The rest, up to row TOLERANCE of `work`, is one piece: all that a checkpoint needs.
    lane_state: Doubles
    mode: Doubles
    guard_state: Doubles
    p: Doubles
    work: Doubles

    # Progress.
    status: int
    t: float
    h: float
    direction: float
    stop: float  # Where the step just taken is cut.
    hit: int
    reach: float  # The length of time in which to look for a crossing first.
    dense: int  # Whether its interpolant has been built.
    rejected: int
    grid: int
    method: int
    motion: int  # 0, or 1 + the guard that the solution slides along.
    radius: float
    streak: int
    patience: int
    rate_scale: float
    kinked: int  # Whether a kink has been passed at this instant.
    acted: int  # Whether a reset has been applied at this instant.
    sample: int
    steps: int
    nfev: int
    njev: int
    taped: int
    logged: int
    events: int
    terminal: int
    culprit: int  # The guard or lane behind a failure.
    doubted: int
    calls: int  # Of kernels, since the clock was read.
    listened: float  # When Python last ran, by the clock.

    # The backward sweep.
    cotangents: Doubles
    replay: Doubles  # The recorded stages of the step that is reversed.
    replayed: int
    time_adjoints: Doubles
    totals: Doubles
    shift_adjoint: float
    end_adjoint: float
