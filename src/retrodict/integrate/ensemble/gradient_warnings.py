"""Which members' derivatives are missing or may not be valid, and one warning for each cause."""

import numpy as np

from ...errors import GradientWarning, warn
from ...graph.graph import Floats, Indices
from ...kernels.cuda.runtime import fetch
from ..native import codes
from .native.records import DOUBTED, STATUS

_FAILED = codes.DOUBTS  # A further bit, after those of a solve's doubts.
_CAUSES = {
    codes.GRAZING: "an event is grazing: a tiny change may add or remove it, so the derivative may "
    "not be valid.",
    codes.SIMULTANEOUS: "simultaneous events do not commute, so the derivative is undefined. That "
    "of list order is given.",
    _FAILED: "the solve or its derivative fails, so the derivatives of later samples are NaN, as "
    "is any sum over them. Leave those out of the loss, as with runs.y[runs.success], or give them "
    "zero cotangents.",
}


def listed(members: Indices, count: int) -> str:
    first = ", ".join(map(str, fetch(members[:5]))) + ", ..." * (len(members) > 5)
    return f"{len(members):,} of {count:,} members ({first})"


def _odd(summaries: Indices) -> Indices:
    """The members with a doubt or a failure. On a GPU, only these are fetched."""
    return np.flatnonzero(summaries[:, DOUBTED] | (summaries[:, STATUS] >= codes.UNDEFINED))


def excused(summaries: Indices, cotangents: Floats, gradients: Floats) -> Indices:
    """Without the doubts and failures that the members' gradients do not depend on."""
    if len(odd := _odd(summaries)) == 0:
        return summaries
    summaries, within = summaries.copy(), tuple(range(1, cotangents.ndim))
    summaries[odd[~cotangents[odd].any(axis=within)], DOUBTED] = 0
    summaries[odd[np.isfinite(gradients[odd]).all(axis=within)], STATUS] = codes.FINISHED
    return summaries


class Doubts:
    def __init__(self, count: int) -> None:
        self.bits = np.zeros(count, np.uint8)

    def note(self, span: slice, summaries: Indices) -> None:
        if len(odd := _odd(summaries)):
            rows = fetch(summaries[odd])
            bits = rows[:, DOUBTED] | (rows[:, STATUS] >= codes.UNDEFINED) << _FAILED
            self.bits[span][fetch(odd)] |= bits.astype(np.uint8)

    def report(self, failures: bool = True) -> None:
        for bit, cause in _CAUSES.items() if self.bits.any() else ():
            members = np.flatnonzero(self.bits & 1 << bit)
            if len(members) and (failures or bit != _FAILED):
                warn(f"in {listed(members, len(self.bits))} {cause}", GradientWarning)
