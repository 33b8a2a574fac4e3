"""An oscillator is found from poor starts. The reference is by Gauss–Newton from the truth."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import retrodict as rd

STARTS = [(1, 1, 1, 1), (0.5, 0.5, 0.5, 0.5), (3, 3, 3, 3), (4, 1, 1, 2)]
STARTS += [(0.5, 2, 6, 0.5), (5, 0.5, 8, 3), (0.3, 0.3, 1, 3), (2, 4, 0.7, 0.3)]


def predators(t, a, b, c, d):
    def rates(t, y):
        return [a * y[0] - b * y[0] * y[1], d * y[0] * y[1] - c * y[1]]

    u, v = rd.solve_ivp(rates, (0, 30), [1, 1], t_eval=t).y
    return {"u": u, "v": v}


@pytest.fixture(scope="module")
def data():
    j = np.arange(151)
    true = predators(0.2 * j, 1.5, 1, 3, 1)
    return {"t": 0.2 * j, "u": true["u"] + 0.1 * np.sin(j**2), "v": true["v"] + 0.1 * np.cos(j**2)}


@pytest.mark.parametrize(
    "declare", [float, lambda x: rd.Param(x, lower=0), lambda x: rd.Param(x, log=True)]
)
@pytest.mark.parametrize("start", STARTS)
def test_from_a_poor_start(data, start, declare):
    fit = rd.fit(predators, data, start=dict(zip("abcd", map(declare, start), strict=True)))
    assert (fit.success, fit.sse) == (True, pytest.approx(1.50320735))
    assert_allclose(
        [*fit.params.values()], [1.503077119, 1.002081419, 2.992992838, 0.996761513], 1e-6
    )
    assert_allclose([*fit.stderr.values()], [0.0037644, 0.0033497, 0.0098734, 0.0036852], 1e-4)


def test_an_easy_fit_takes_one_search(data):
    assert rd.fit(predators, data, start={"a": 1.49, "b": 1, "c": 3, "d": 1}).nfev < 10
