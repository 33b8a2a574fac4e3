"""What many tests share."""

import sys
from contextlib import contextmanager

import numpy as np
import pytest

import retrodict as rd

both_modes = pytest.mark.parametrize("mode", ["forward", "adjoint"])


def close(actual, expected, rtol=1e-6, atol=0.0):
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def differences(f, x, step=1e-6):
    """Central differences of f, shaped like its Jacobian."""
    x = np.asarray(x, dtype=float)
    columns = [
        (np.asarray(f(x + step * e.reshape(x.shape))) - f(x - step * e.reshape(x.shape)))
        / (2 * step)
        for e in np.eye(x.size)
    ]
    return np.stack(columns, axis=-1).reshape(columns[0].shape + x.shape)


def final(rate, end, y0, **options):
    """The state at the end of a solve from time zero."""
    return rd.solve_ivp(rate, (0, end), y0, t_eval=[end], **options).y[:, 0]


def unrolled(step, carry, xs=None, length=None):
    """What `rd.scan` means, as a Python loop."""
    ys = []
    for x in [None] * length if xs is None else xs:
        carry, y = step(carry, x)
        ys.append(y)
    return carry, np.array(ys)


@contextmanager
def runs_of(f):
    """A list that gains an entry each time the body of `f` runs, traced or not.

    `f` cannot count for itself, since `rd.jit` does not replay a function that writes.
    """
    runs, place = [], (f.__code__.co_filename, f.__code__.co_firstlineno, f.__code__.co_name)

    def note(frame, event, _):
        code = frame.f_code
        if event == "call" and (code.co_filename, code.co_firstlineno, code.co_name) == place:
            runs.append(None)

    sys.setprofile(note)
    try:
        yield runs
    finally:
        sys.setprofile(None)
