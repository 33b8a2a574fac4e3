"""Step size control, as formulas (Hairer, Nørsett & Wanner 1993, §II.4).

Each is stated here alone. Native loops call it, a GPU runs its translation, and a method's kernels
and an ensemble's SIMD lanes evaluate it on a graph's terms. So a formula only assigns and returns:
see `kernels/native/on_terms.py`.
"""

COINCIDENT = 16 * 2.0**-52  # Times that are relatively this close are the same.
# At equal accuracy this takes up to 30% less work than the customary 0.9, which rejects more steps.
SAFETY = 0.7


def coincidence(t: float, start: float) -> float:
    """Within this of t, times coincide. Rounding that began at the start is still in them."""
    return COINCIDENT * max(abs(t), abs(start))


def allowed_error(tolerance: float, rtol: float, y: float, y_new: float) -> float:
    """The error that one state may have in a step from y to y_new. Its weight is 1 over this."""
    return tolerance + rtol * max(abs(y), abs(y_new))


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


def shortest_step(t: float) -> float:
    """A solve that needs a shorter one has failed."""
    return max(0.25 * COINCIDENT * abs(t), 1e-200)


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


def favours_explicit(h: float, radius: float, stability: float, stiff_cost: float) -> bool:
    """Whether stable explicit steps would cover a stiff one for less."""
    return h * radius < stiff_cost * stability


def next_streak(streak: int, favours_other: bool) -> int:
    return streak + 2 if favours_other else max(streak - 1, 0)


def changes_method(streak: int, patience: int) -> bool:
    return streak > 2 * patience
