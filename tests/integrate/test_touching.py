"""Switches whose guards reach zero at a kink, and do not cross it."""

import numpy as np
import pytest

import retrodict as rd

NOTHING = {  # Each is zero for |y| < 1, except perhaps at y = 0.
    "trunc": np.trunc,
    "floor of abs": lambda y: np.floor(abs(y)),
    "floor of where": lambda y: np.floor(np.where(y < 0, -y, y)),
    "floor of max": lambda y: np.floor(np.maximum(y, 0)),
    "trunc and floor of max": lambda y: np.trunc(y) + np.floor(np.maximum(y, 0)),
    "ceil of min": lambda y: np.ceil(np.minimum(y, 0)),
    "abs above zero": lambda y: (abs(y) > 0) - 1.0,
    "search of abs": lambda y: np.searchsorted([0, 1], abs(y), "right") - 1.0,
}


@pytest.mark.parametrize("name", NOTHING)
def test_a_state_passes_where_a_guard_only_touches_zero(name):
    def rate(t, y, p):
        return p[0] * (1 + p[1] * NOTHING[name](y))

    def end(y0, p):
        return rd.solve_ivp(rate, (0, 1), y0, t_eval=[1], args=(p,)).y.sum()

    params = np.array([[speed, k] for speed in (1, -1) for k in (2.0, -2.0)])
    starts = -params[:, :1] / 2
    for y0, p in zip(starts, params, strict=True):
        value, slope = rd.value_and_grad(end)(y0, p)
        np.testing.assert_allclose([value, *slope], [-y0[0], 1])
    runs = rd.solve_ensemble(rate, (0, 1), starts, params, [1])
    np.testing.assert_allclose(runs.y[..., 0], -starts)
