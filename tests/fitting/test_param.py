"""A Param keeps its options in arrays, and acts as its start in a model called by hand."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, stats

import retrodict as rd

T = np.arange(5.0)
DATA = {"t": T, "y": 3 - T}
ONE, PAIR = rd.Param(1.0, lower=0), rd.Param([1.0, 1.0], lower=0)


def line(t, k):
    a, b, *others = np.ravel(k)
    return a + b * t + sum(c * t for c in others)


def fits(k):
    """With `k` as a start, and as a default."""
    yield rd.fit(line, DATA, start={"k": k})
    yield rd.fit(lambda t, k=k: line(t, k), DATA)


@pytest.mark.parametrize(
    "make",
    [
        lambda p, q: [p, p],
        lambda p, q: ((1.0, p),),
        lambda p, q: np.array([p, p]),
        lambda p, q: np.array([1, p]),
        lambda p, q: np.array([[p], [p]], dtype=object),
        lambda p, q: np.array([q, q]),
        lambda p, q: np.asarray(q),
        lambda p, q: [np.array([p, p]), q],
        lambda p, q: np.full(2, p),
        lambda p, q: np.stack([p, p]),
        lambda p, q: np.vstack([q, q]),
        lambda p, q: np.concatenate([[2.0], q]),
        lambda p, q: np.r_[p, p],
        lambda p, q: np.tile(p, 2),
        lambda p, q: q.reshape(2, 1),
        lambda p, q: q.copy(),
        lambda p, q: pd.Series([p, p]),
        lambda p, q: pickle.loads(pickle.dumps(np.array([p, p]))),
    ],
)
def test_bounds_survive_in_an_array(make):
    for result in fits(make(ONE, PAIR)):
        a, *slopes = np.ravel(result.params["k"])
        assert (a, slopes) == (pytest.approx(1), [0] * len(slopes))


@pytest.mark.parametrize(
    "make",
    [
        lambda p, q: p * np.ones(2),
        lambda p, q: np.ones(2) * p,
        lambda p, q: [p, 2 * p],
        lambda p, q: np.array([p, -p]),
        lambda p, q: q / 2,
        lambda p, q: q[::-1],
        lambda p, q: np.exp(q),
        lambda p, q: np.linspace(p, 2, 2),
        lambda p, q: np.full_like(np.ones(2), p),
        lambda p, q: np.array([p, p], dtype=float),
    ],
)
def test_what_would_lose_the_bounds_is_refused(make):
    with pytest.raises(rd.DataError, match=r"lost its bounds|cannot hold the options"):
        next(fits(make(ONE, PAIR)))


def test_a_start_computed_from_the_default_keeps_its_bounds():
    result = rd.fit(lambda t, k=PAIR: line(t, k), DATA, start={"k": 2 * PAIR})
    assert result.at_bound == ["k[1]"]


def test_the_bare_start_may_be_used_again():
    assert float(ONE) == +ONE == 1.0
    assert list(pd.Series([1.0, 2.0]) * ONE) == [1, 2]
    assert rd.fit(line, DATA, start={"k": [1.0, ONE.start]}).params["k"] == pytest.approx([3, -1])


def test_minimize_does_not_drop_the_bounds():
    with pytest.raises(rd.DataError, match="`lower` and `upper`"):
        rd.minimize(lambda p: (p["k"] + 1) ** 2, {"k": ONE})


def chain(t, a=ONE, both=PAIR, more=(ONE, ONE)):
    rates = np.array([[-a, 0], [a, -2 * both[1]]])
    return [
        np.linalg.eigvals(rates).min(),
        linalg.expm(rates * t)[1, 0],
        np.exp(np.array(more)).sum() + np.exp(np.array([a, 0], dtype=float)).sum(),
        np.stack([both, both]).sum() + both.sum() + len(both) + sum(both) + math.sqrt(a),
        stats.norm(a, both).pdf(t).sum() + np.interp(a, [0, 2], both) + max(a, 0) + round(a),
        integrate.solve_ivp(lambda t, y: np.array([a, a]) * y, (0, a), both).y[0, -1],
        rd.solve_ivp(lambda t, y: -a * both * y, (0, a), [a, a], t_eval=[a]).y[0, -1],
        rd.grad(lambda x: np.sum(a * x**both))(2.0) + rd.jit(lambda x: x @ x)(both),
    ]


def test_a_model_called_by_hand_gets_plain_numbers():
    class Model:
        def __call__(self, *, a=ONE):
            return np.array([a, a])

    assert_allclose(chain(0.5), chain(0.5, 1.0, np.ones(2), (1.0, 1.0)))
    assert Model()().dtype == float
    assert isinstance(ONE, float)
    assert isinstance(PAIR, np.ndarray)
