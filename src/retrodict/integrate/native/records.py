"""The state of one solve, as records that native loops and Python both see.

Under a derivative each number is a *dual number*: `lanes` entries, which are its value and then its
derivative in each direction. A *vector* is n dual numbers in a row, and a *plain* one is n values.
`layout.py` gives the length of each array.
"""

from __future__ import annotations

from ...kernels.kernel import Doubles, Integers, Structure, structure
from ...kernels.native.context import CallContext


@structure
class Sizes(Structure):
    n: int  # States.
    own: int  # The first of them that are the model's own. A variational system has others.
    shifts: int  # Whether those jump with times that move. See events/shifts.py.
    observed: int  # Outputs at each sample: the states, then any algebraic variables.
    lanes: int
    directions: int  # The lanes after the first that are in use.
    width: int  # Of the SIMD vectors in which a step goes through its vectors.
    length: int  # Of a vector, padded to a multiple of that.
    parameters: int  # Entries of p, with the model's memory.
    memory: int  # That comes last in p: the direction of time, the switches' cells and the like.
    anchor: int  # The last of that, which is where Newton's method last found z.
    actives: int  # Parameters that have derivatives.
    terms: int  # Constants that the model adds to something.
    guards: int
    declared: int  # The guards of events, which come before those of switches.
    guard_stride: int  # `guards`, padded.
    inner: int  # Numbers that describe the model's inner values at one time.


@structure
class Settings(Structure):
    """The user's options, and what is known of the model beforehand."""

    rtol: float
    atol: Doubles
    unit_free: int  # Whether no `atol` was given. It is then 0.
    invariant_count: int
    invariants: Doubles  # Their rows. See driver/tolerances/invariants.py.
    has_fields: int
    fields: Doubles  # For each state, the first of its field. See driver/tolerances/fields.py.
    dt: float  # 0 for adaptive steps.
    first_step: float
    max_step: float
    max_steps: int
    critical_count: int
    critical_times: Doubles  # At which steps must end.
    switching: int  # Whether the solve moves between an explicit and a stiff method.
    stability: float  # How far the explicit one's stability region reaches along the real axis.
    stiff_cost: float  # A stiff step over an explicit one; 0 until that is known.
    worthwhile: float  # It pays to go stiff if so many explicit steps are left.
    wary: int  # Whether an explicit step that is unstable is rejected, whatever its error.
    external: int  # Whether the method is, as IDA, another library's.
    subdivides: int  # Whether a step may be shorter than the clock can tell.
    sparse: int  # Whether the stiff method's matrix is.
    guards_read_state: int
    layers: int  # Whether the model has square-root flows whose layers may open.
    own_layers: int  # Whether a variational system has any that are not its tangents' alone.
    implicit: int  # Whether the first method can be stiff.
    resolves_algebraic: int  # Whether the steps must also follow the algebraic variables,
    auxiliary: int  # but for so many at the front.
    direct: int  # Whether a sample is a vector as it stands, and can be interpolated in its place.


@structure
class TimeSpan(Structure):
    start: float
    end: float
    direction: float
    samples: int  # The last one is the end.
    times: Doubles  # Dual numbers: the start, then the samples.
    moving_start: int  # Whether the start has derivatives,
    moving_samples: int  # and whether any sample's time has.


@structure
class ModelInputs(Structure):
    """What the model's kernels take beside a state."""

    time: Doubles  # Room for one number each.
    sign: Doubles
    p: Doubles  # The parameters and the memory; then a dual number for each active parameter.
    active: Integers  # Where those are among the parameters.
    rounded: Integers  # See model/terms.py.
    terms: Doubles  # The constants there, while their noise is measured.


@structure
class SolveProgress(Structure):
    status: int
    culprit: int  # The guard or the lane behind a failure.
    t: float
    sample: int  # The next one.
    steps: int  # Tried.
    grid: int  # Whole steps taken, which places the next one if `dt` is given.


@structure
class WorkCounts(Structure):
    nfev: int
    njev: int
    events: int  # These three count the entries of the logs.
    records: int
    logged: int


@structure
class StepControl(Structure):
    h: float  # The size to try next.
    h_before: float  # The last step, with its sign; 0 after a restart, which voids any history.
    rejected: int
    restarted: float  # When the solve started, or an event last changed it.
    lag: float  # What the time lacks, after steps that it is too coarse for.
    atol_factor: Doubles  # For each lane, what `atol` is multiplied by,
    atol_ceiling: Doubles  # and how far that may grow.
    exposure: Doubles  # For each lane, the integral over time of its share (see formulas.py),
    strictness: Doubles  # and what `rtol` is multiplied by.
    review_at: int  # The step at which the floors are next reviewed.
    born: float  # When the sizes of newborn entries were foreseen,
    expiry: float  # and for how long they hold.
    last_error: float  # That of the last rejected step; 0 once it has ceased to fall.
    algebraic_floor: Doubles  # Below this, an algebraic variable need not be resolved.
    method: int  # 0, or 1 for the stiff method of a solve that is `switching`.
    streak: int  # The evidence for the other method,
    patience: int  # and how much it takes.
    radius: float  # The Jacobian's spectral radius,
    mode: Doubles  # and the vector of its power iteration.


@structure
class MethodFacts(Structure):
    """What the loops know of the present method. See `Traits` in methods/method.py."""

    exponent: float  # 1 / (the order of its error estimate + 1).
    stiff: int
    history: int
    step_cost: int
    dense_cost: int


@structure
class TrialStep(Structure):
    """The step that is being tried, or was just taken. A method's kernels read the first five."""

    t: float
    h: float
    t_new: float
    h_before: float
    theta: float  # Where to interpolate, as a fraction of h.
    stop: float  # Where a crossing cuts it short; otherwise t_new.
    instant: int  # Whether it is too short for the clock. See driver/instants.py.
    has_dense: int  # Whether its dense output's coefficients have been computed.


@structure
class Norms(Structure):
    """Sums over the states that a method's kernels leave, with an entry for each SIMD lane.

    All but the first are sums of squares, in units of the tolerance, of the vectors of the same
    names in methods/method.py.
    """

    size: Doubles  # Σ|y_new|. It is not finite if the step is not.
    error: Doubles
    rough_error: Doubles
    defect: Doubles
    rate_gap: Doubles
    state_gap: Doubles
    dense_error: Doubles


@structure
class Vectors(Structure):
    """They follow each other in memory, so that a method's kernels find them all from the first."""

    y: Doubles
    rate: Doubles  # f(t, y), after a start or a step of a method that gives it.
    relative: Doubles  # The relative tolerance,
    tolerance: Doubles  # and the absolute one, which is the sum of the next two.
    base: Doubles
    floor: Doubles  # These six are for driver/tolerances/floors.py.
    peak: Doubles  # The greatest size so far, if no `atol` is given.
    noise: Doubles
    expected: Doubles  # The sizes that newborn entries are held to for a while,
    lasting: Doubles  # and others until they reach them.
    measured: Doubles
    y_new: Doubles
    rate_new: Doubles
    y_point: Doubles  # A state inside the step,
    slope: Doubles  # and how it moves with time.
    plain: Doubles  # A plain vector, until the next one is made.
    spare: Doubles
    relaxed: Doubles  # These three are for `relax`.
    defect: Doubles
    correction: Doubles
    adjoint: Doubles  # The cotangent of y, in the backward sweep.
    # Several vectors each:
    dense: Doubles  # The coefficients of the step's dense output.
    dense_adjoint: Doubles
    stages: Doubles  # And then whatever else the method's kernels need.
    history: Doubles  # What a method keeps of earlier steps.
    history_new: Doubles
    history_adjoint: Doubles


@structure
class InnerValues(Structure):
    """Those that announce the model's narrow features. See model/features/."""

    known: int  # Whether `start` is that of the next step.
    start: Doubles
    end: Doubles
    sweep: Doubles  # Of the step just tried, of the next if it is as long, and over any jump.
    wanted: float  # The step that error control asked for, if the features shortened it; or 0.


@structure
class LinearSystem(Structure):
    matrix: Doubles  # A stiff method's W, and then its factors; or the entries of a sparse J.
    pivots: Integers
    task: Doubles  # Room for one number, which says what is asked of a sparse LU.


@structure
class GuardTable(Structure):
    """What never changes about each guard. See `GuardFacts` in model/switches.py."""

    kind: Integers
    direction: Integers
    terminal: Integers
    cell: Integers
    acts: Integers
    time_only: Integers
    kink: Integers
    conditional: Integers
    layer: Integers
    bounces: Integers


@structure
class Guards(Structure):
    """The state of each guard (event function)."""

    value: Doubles
    side: Doubles  # The sign that it has had since it last crossed; 0 while it rests at zero.
    slack: Doubles  # How far it began on the wrong side, by rounding or drift.
    sliding: Doubles  # Its sign on the positive side of the surface that is slid along, or 0.
    leader: Integers  # 1 + the guard that stands for that surface, or rests; or 0, LANDING, LIFTED.
    home: Doubles  # The side that a bounce keeps to while it is all but at rest; or 0.
    scale: Doubles  # Its greatest size so far.
    peak: Doubles  # The same, since it last crossed.
    last_time: Doubles  # When that was.
    cramped: Integers  # How many crossings in a row had next to no time or motion between them.
    count: Integers  # How often its event has fired.
    head: Doubles  # For a layer's guard: its head at the step's start;
    remaining: Doubles  # the time that it had left to reach zero,
    looked: Doubles  # when that was,
    pace: Doubles  # and how fast that time ran out. See driver/layers.py.
    # At the instant of a crossing:
    mark: Integers
    free: Doubles  # What its switch's cell would hold if it were not latched.
    before: Doubles  # Its value before the resets.
    speed: Doubles  # Its speed then, if it rests.
    earlier: Doubles  # Its value a little before the instant.
    band: Doubles  # Within this it still counts as being at the zero that it has just crossed.
    heading: Doubles  # Its sign beyond the crossing.
    ties: Integers  # How many more of its times coincide with this one, while that is looked into.


@structure
class EventState(Structure):
    """What the guards have in common."""

    hit: int  # Whether any crosses at the end of the step just taken.
    kinked: int  # Whether a kink has been passed at this instant.
    acted: int  # Whether a reset has been applied at this instant.
    pivoted: int  # Whether a jump has made a surface let go at this instant.
    crowded: int  # Whether several guards cross at this instant.
    arriving: int  # Whether a square-root flow is just bringing its head to zero.
    motion: int  # 0, or 1 + the one guard that is slid along. For more or a rest, 1 + EXIT's.
    leaving: float  # The EXIT guard's `free`, just beyond the crossing.
    terminal: int  # Whether an event has ended the solve,
    ending: Doubles  # and its time, as a dual number.
    reach: float  # The length of time in which to look for a crossing first.
    rate_scale: float  # The largest rate seen at any crossing.
    doubted: int  # A bit for each reason to doubt the derivatives. For each reason,
    doubt_time: Doubles  # when it first arose,
    doubt_guard: Integers  # at which guard,
    doubt_other: Integers  # and with which other.


@structure
class EventLocation(Structure):
    """Room to find the first crossing in a step."""

    samples: Doubles  # The guards at each point of an interval.
    lows: Doubles  # Bounds on each guard over the interval.
    highs: Doubles
    trial: Doubles  # The guards at one more point.
    margins: Doubles  # One guard's margin at each point.
    crossers: Integers  # The guards that have crossed.
    nodes: Doubles  # The points, and then the rows of `points_and_matrix` in events/bernstein.py.


@structure
class EventJump(Structure):
    """Room to carry out the crossings of one instant."""

    gradient: Doubles  # One guard's, by t and then by the states.
    enabled: Doubles  # One event's `when`.
    time: Doubles  # The time of the crossing in hand, as a dual number.
    times: Doubles  # The same for each guard.
    rate_before: Doubles
    origin: Doubles  # The state, while a one-sided limit is taken beside it.
    normal: Doubles  # Of the surface that the solution starts to slide along.
    saved: Integers  # The guards and the model's memory, while the opposite order is rehearsed;
    y_saved: Doubles  # the state meanwhile;
    y_rehearsed: Doubles  # and the state that that order gives.


@structure
class AlgebraicSamples(Structure):
    """Room to see whether a step resolves the algebraic variables."""

    time: Doubles  # A dual number without derivatives.
    outputs: Doubles  # At five times, and once more at the last.
    anchor: Doubles  # The model's, from before the step.


@structure
class Logs(Structure):
    """What a solve writes down."""

    outputs: Doubles
    event_rows: int  # How many events the outputs have room for.
    logging: int  # Whether the time and the state are kept after each step.
    tape_limit: int  # The solve pauses when its tape has so many records. With 0 it keeps none.
    record_size: int  # A `TapeRecord`, the state, the model's memory, any history, any stages,
    resting: int  # and from this word on a bit for each state that has no derivative.
    history: int  # How many vectors of history that has room for,
    stages: int  # and how many stages.
    addresses: Integers  # Of each log.
    capacities: Integers


@structure
class TapeRecord(Structure):
    """Something that the solve did, from the time t and the state that follows this header."""

    kind: int
    method: int
    motion: int
    t: float
    h: float  # These seven are a step's.
    instant: int
    t_new: float
    stop: float
    h_before: float
    first_sample: int
    end_sample: int
    guard: int
    event: int  # Counted over all guards.


@structure
class AdjointSweep(Structure):
    """Cotangents, beside those of vectors."""

    outputs: Doubles  # Given.
    times: Doubles
    parameters: Doubles  # The active ones.
    crossing_time: float
    ending: float  # Of the time of a terminal event.
    result: Doubles  # Room for one number.
    stages: Doubles  # Not cotangents: the recorded stages of the step that is being reversed,
    replayed: int  # and how many of them it has read.


@structure
class Host(Structure):
    """The loops' way to Python and to their kernels."""

    provider: int  # A kernel that answers a request,
    request: Doubles  # which is two numbers.
    assistant: int  # A kernel that finishes a solve that has paused, failed or cast doubt; or 0.
    kernels: Integers  # Handles, by index and kind; 0 until they are first needed.
    callees: Integers  # Those that the present method and motion give a step.
    methods: Integers  # The `MethodFacts` of each method.
    pause_every: int  # Steps between returns to Python.
    listen_every: int  # Calls of kernels between looks at the clock.
    calls: int
    listened: float  # When Python last ran, by the clock.


@structure
class SolverState(Structure):
    function: int
    size: Sizes
    settings: Settings
    span: TimeSpan
    model: ModelInputs
    progress: SolveProgress
    counts: WorkCounts
    control: StepControl
    method: MethodFacts
    step: TrialStep
    norms: Norms
    work: Vectors
    inner: InnerValues
    linear: LinearSystem
    facts: GuardTable
    guards: Guards
    events: EventState
    location: EventLocation
    jump: EventJump
    algebraic: AlgebraicSamples
    logs: Logs
    adjoint: AdjointSweep
    host: Host
    step_context: CallContext
    hull_context: CallContext
