"""What many tests share."""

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
