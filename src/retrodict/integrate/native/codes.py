"""The enumerations that native loops and Python share."""

# Kernels, which Python builds when a loop first asks for one. A method's step calls the first
# seven. X_PULL is the pullback (vector-Jacobian product) of X.
(
    # One for each motion: the model's own, sliding along each switch, and that of model/holding/.
    RATE,  # f(t, y).
    DRIFT,  # ∂f/∂t.
    FACTORISE,  # Of W = I/(γh) − J.
    SOLVE,  # W⁻¹r.
    RATE_PULL, DRIFT_PULL, SOLVE_PULL,
    JACOBIAN,  # J = ∂f/∂y, dense.
    CURVATURE, CURVATURE_PULL,  # Ju, with its derivatives by y and p.
    GUARDS,
    OBSERVE, OBSERVE_PULL,  # The states, and then the algebraic variables.
    ENTRIES, FACTORS, TANGENT,  # Of a sparse J: its entries, its LU solver, and Jv.
    # One for each method: a step, its dense output's coefficients, and that polynomial's value
    # and slope.
    STEP, DENSE, INTERPOLATE, SLOPE, STEP_PULL, DENSE_PULL, INTERPOLATE_PULL,
    # One for each guard.
    GRADIENT,  # The guard's, by t and y.
    ENABLED,  # An event's `when`; after the last guard, the loads of resting contacts.
    RESET, RESET_PULL,
    CROSSING_TIME, CROSSING_TIME_PULL,  # See events/saltation.py, also for the next two.
    # One in all.
    FLOW, FLOW_PULL,
    HULL,  # Bounds on the guards over an interval.
    INNER, SWEEP,  # The inner values at one end of a step, and the verdict of both on its length.
    UNDECIDED,  # Whether the model depends on a condition that is NaN.
    LOCATE, CROSS,  # The loops that find crossings, and that carry them out.
    REPLAY,  # Stands in for RATE where the adjoint has a step's stages on its tape.
    KERNELS,
) = range(39)  # fmt: skip

CALLEES = SOLVE_PULL + 1
BOUND, EXACT = range(2)  # The two kernels of the kind SWEEP.

# What else a loop asks of Python.
GROW = -1  # Double one of the logs.
APPRAISE = -2  # Say what a stiff step costs with a sparse matrix.
LISTEN = -3  # Nothing, but Python can then notice Ctrl-C.

# Statuses. From UNDEFINED on, the solve has failed.
RUNNING, RAISED, PAUSED, FINISHED, TERMINATED = range(5)
UNDEFINED, STALLED, EXHAUSTED, ZENO, CYCLING = range(5, 10)
NAN_GUARD, FIRST_ORDER_ONLY, HIDDEN_JUMP, SLIDES_TWICE = range(10, 14)

# Reasons to doubt a derivative.
GRAZING, SIMULTANEOUS, DOUBTS = range(3)

# Kinds of guard. The first two are declared by the user, and the next three are those of switches.
(
    EVENT,
    TIMED,  # Of Event.at.
    COMPARISON,
    LOWER, UPPER,  # The ends of the present interval of a floor, a remainder or a table.
    EXIT,  # Ends sliding or a rest. It is the last guard.
) = range(6)  # fmt: skip

# The cells of a square-root flow's layer. See model/layers/.
WIDTH, BIAS, DEAD, LAYER_CELLS = range(4)

# What a guard does at the present instant.
# PENDING and FIRING guards are about to cross, and only the latter's event fires. A RELEASED one is
# a guard that the solution has stopped sliding along.
UNMARKED, PENDING, FIRING, CROSSED, RELEASED = range(5)
LANDING, LIFTED = -1, -2  # A bounce that is about to rest, and one that has just ceased to.

# The logs, and the kinds of record on the tape.
TAPE, STEP_LOG, EVENT_LOG, LOGS = range(4)
(
    STARTED,
    STEPPED,  # With the samples in that step. Those at the last instant have one without length.
    ARRIVED, LEFT,  # Between these two, derivatives are those at a crossing's moving time.
    BEFORE_RESET, AFTER_RESET,  # Of an event that fires, whether or not it has a reset.
    ENDED,  # The event that is about to fire ends the solve.
    SHIFTED,  # One of the resets below.
) = range(8)  # fmt: skip

# A variational system's further resets, counted on from the guards. Three depart: from a crossing,
# from one that ends the solve, and from the start. Each guard has one of the last.
DEPART, END, START, ARRIVE = range(4)

# The last outputs of a solve.
REACHED, STATUS, EVENT_COUNT, NFEV, NJEV, STEP_COUNT, SUMMARY = range(7)
