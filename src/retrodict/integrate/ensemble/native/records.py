"""The state of one thread's lanes, as the native loop and Python both see it.

A *wide* number has an entry for each lane. A wide state is the states in turn, each as its value
and then its derivatives, which the steps take for a longer state.
"""

from __future__ import annotations

from ....kernels.kernel import Doubles, Integers, Structure, structure
from ...native import records as s

# The wide scalars that follow those of a step.
(
    METHOD,  # EXPLICIT, STIFF or AWAY.
    SIZE,  # Of the next step.
    REJECTED,
    STEPS,
    STREAK,
    PATIENCE,
    DUE,  # The time of the next sample.
    VERDICT,
    SCALARS,
) = range(s.SCALARS, s.SCALARS + 9)
AWAY = -1  # The lane is empty, or its member is with the single solver.

# Verdicts on a step: not taken; taken; taken, with samples in it; left to the single solver.
TROUBLE, NOT_TAKEN, TAKEN, SAMPLED = range(-1, 3)

# The numbers that all members share.
START, END, DIRECTION, MAX_STEP, MAX_STEPS, STATES, SWITCHING, COSTLIER, WORTHWHILE = range(9)
SETTINGS = 9

# Kernels, for each method. Python builds one when the loop first asks for it.
AIM, STEP, JUDGE, DENSE, INTERPOLATE, LOOK, HULL, COMMIT, KERNELS = range(9)
UNAVAILABLE = -1  # In place of the step of a method whose kernels would be too large.

# What is kept of each solve beside its results.
STATUS, STEP_COUNT, DOUBTED, SUMMARY = range(4)


@structure
class Crew(Structure):
    function: int
    provider: int

    # The members, and where their results go.
    count: int
    own: Doubles  # A row of `own_size` numbers for each member.
    own_size: int
    varying: int  # How many of a solve's inputs are the member's own:
    places: Integers  # where they are among the inputs,
    sources: Integers  # and in its row.
    inputs: Doubles
    picked: int
    picks: Integers  # The outputs of a solve that are results.
    rows: int  # Of cotangents, for each member.
    cotangents: Doubles
    products: (
        Doubles  # Of those with the derivatives. Without cotangents, the next four are filled.
    )
    samples: Doubles
    ends: Doubles
    sample_slopes: Doubles
    end_slopes: Doubles
    summaries: Integers

    # The lanes.
    width: int
    wide: int  # Whether they take any steps together.
    runs: Integers  # Each has a single solver,
    members: Integers  # and a member or −1.
    length: int  # Of a row of `work`.
    spread: Integers  # Where each entry of a wide state is in a single solver's.
    seeded: int  # How many parameters have derivatives that the kernels read.
    kernels: Integers
    table: Integers
    settings: Doubles
    scalars: Doubles
    work: Doubles
    p: Doubles
    stiff: Doubles  # The Jacobian's spectral radius, its power iteration, and the factors.
    scan: Doubles
    scan_length: Integers
    request: Doubles

    # Progress.
    taken: int
    done: int
    budget: int  # Steps until the return to Python, where Ctrl-C is noticed.
    raised: int
    wide_steps: int
    single_steps: int
