"""Step size control, as formulas (Hairer, Nørsett & Wanner 1993, §II.4).

Each is stated here alone. Native loops call it, a GPU runs its translation, and a method's kernels
and an ensemble's SIMD lanes evaluate it on a graph's terms. So a formula only assigns and returns:
see `kernels/native/on_terms.py`.
"""

ULP = 2.0**-52
COINCIDENT = 16 * ULP  # Times that are relatively this close are the same.
# At equal accuracy this takes up to 30% less work than the customary 0.9, which rejects more steps.
SAFETY = 0.7
UNDERFLOW = 1e-290  # The least tolerance.
SLACK = 1e-2  # A size that is borrowed from elsewhere counts for so much.


def coincidence(t: float, start: float) -> float:
    """Within this of t, times coincide. Rounding that began at the start is still in them."""
    return COINCIDENT * max(abs(t), abs(start))


def allowed_error(tolerance: float, rtol: float, y: float, y_new: float) -> float:
    """The error that one state may have in a step from y to y_new. Its weight is 1 over this."""
    return tolerance + rtol * max(abs(y), abs(y_new))


def per_size(values: float) -> float:
    """A lane's *share* is the sum of its derivatives' sizes, times this of the states' sum."""
    return 1 / values if values > 1e-280 else 0.0


def lent_size(
    y: float, y_new: float, share: float, factor: float, ceiling: float, exposure: float
) -> float:
    """What the error of a derivative is also measured against, from a step of its state.

    The first term is what the other states' derivatives lead one to expect, and a little before
    there are any. The second is there since p·∂y/∂p inherits the error of a y that moves.
    The `ceiling` is 1/p, and the `factor` the lesser of that and 1.
    """
    expected = min(share if exposure > 0 else max(share, 1e-8 * factor), min(ceiling, 1e100))
    moved = min(max(abs(y), abs(y_new)), 1e4 * abs(y_new - y))
    return SLACK * expected * abs(y_new) + (0.1 * factor * moved if ceiling < 1e100 else 0.0)


def strictness(share: float, usual: float, rtol: float) -> float:
    """The factor on `rtol` for derivatives whose share is far above its `usual` mean over time.

    They will fall again, as after the jump of a relaxation oscillator, and their errors will not.
    """
    return (
        1.0 if share <= 10 * usual else min(max(10 * usual / share, max(1e-6, 1e-13 / rtol)), 1.0)
    )


def jitter(index: int, seed: int) -> float:
    """An irregular number of up to two rounding errors."""
    turn = ((index + seed) * (index + 7) * 40503 + seed * 9973) & 1023
    return (turn - 511.5) * (ULP / 256)


def combined_error(error: float, rough: float, defect: float) -> float:
    """A step's squared error, from the squared norms of its estimates. Those it lacks are 0.

    One of lower order damps the first, as in DOP853 (§II.10).
    """
    damped = error * (error / (error + 0.01 * rough)) if error > 0 and rough > 0 else error
    return max(damped, defect)


def growth(error: float, exponent: float, rejected: float) -> float:
    """The next step over this one, from its squared error. It is at most 1 after a rejection."""
    factor = SAFETY * max(error, 1e-40) ** (-0.5 * exponent)
    return min(max(factor, 0.2), 1.0 if rejected else 10.0)


def snapped(t_new: float, slack: float, direction: float, start: float, end: float) -> float:
    """The end of a step, which is that of the span if no more than `slack` would be left."""
    return end if direction * (end - t_new) <= slack + coincidence(end, start) else t_new


def step_end(
    t: float, h: float, max_step: float, direction: float, start: float, end: float
) -> float:
    """Where an adaptive step of about the size h ends."""
    size = min(h, max_step)
    return snapped(t + direction * size, min(0.01 * size, max_step - size), direction, start, end)


def foreseen_step(h_next: float, h: float, sweep: float, finest: float) -> float:
    """The next step, shortened if one of the size h would have this sweep over the features."""
    return min(h_next, max(h / max(sweep, 1e-100), finest))


def shortest_step(t: float) -> float:
    """A solve that needs a shorter one has failed."""
    return max(0.25 * COINCIDENT * abs(t), 1e-200)


def is_short(h: float, t: float) -> bool:
    """Whether a step is near the shortest."""
    return h <= 16 * shortest_step(t)


def is_due(time: float, stop: float, direction: float, start: float) -> bool:
    """Whether a step that stops there has passed a sample. One at its end waits for any event."""
    return direction * (stop - time) > coincidence(stop, start)


# Stiffness detection (Hairer & Wanner 1996, §IV.2). `stability` is that of the explicit method.


def favours_stiff(
    h: float, left: float, rate_gap: float, state_gap: float, stability: float, worthwhile: float
) -> bool:
    """Whether stability sets an explicit step, with enough time left for a change to pay.

    The gaps are squared norms, whose ratio estimates the square of the Jacobian's spectral radius.
    """
    return h * h * rate_gap > (0.25 * stability) ** 2 * state_gap and left > worthwhile * h


def stable_step(rate_gap: float, state_gap: float, stability: float) -> float:
    """The longest explicit step that is stable.

    Error control passes a longer one for a state below `atol`, though it takes the wrong sign.
    """
    return stability * (state_gap / rate_gap) ** 0.5 if rate_gap > 0 and state_gap > 0 else 1e300


def with_instability(error: float, h: float, stable: float) -> float:
    """A squared error that also rejects a step well beyond the stable one."""
    return max(error, 2.0) if h > 1.25 * stable else error


def favours_explicit(h: float, radius: float, stability: float, stiff_cost: float) -> bool:
    """Whether stable explicit steps would cover a stiff one for less."""
    return h * radius < stiff_cost * stability


def next_streak(streak: int, favours_other: bool) -> int:
    return streak + 2 if favours_other else max(streak - 1, 0)


def changes_method(streak: int, patience: int) -> bool:
    return streak > 2 * patience
