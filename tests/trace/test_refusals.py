"""What cannot be traced is refused at the user's line, with a way to write it."""

import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import interpolate, ndimage, optimize, sparse

import retrodict as rd

CONTROLLER = SimpleNamespace(integral=0.0)
HISTORY = [0.0]


def unbounded(y):
    v = y[0]
    while v > 1:
        v = v / 2
    return v


def newton(y):
    x = y[0]
    while True:
        step = (x * x - y[1]) / (2 * x)
        x = x - step
        if abs(step) < 1e-12:
            return x


def swallowed(y):
    try:
        return optimize.least_squares(lambda x: x - y[0], 0.3).x
    except Exception:
        return 0.0


def integrating(y):
    CONTROLLER.integral += y[0]
    return CONTROLLER.integral * y


def delayed(y):
    HISTORY.append(y[0])
    return HISTORY[-2] * y


def complex_into_real(y):
    dy = np.zeros(2)
    dy[0] = 1j * y[0]
    return dy


def through_a_traced_row(y):
    table = np.outer(y, y)
    table[int(y[0])][0] = 1.0
    return table


ANYWHERE = [
    (swallowed, "`least_squares` cannot take.*rd.opaque"),
    (complex_into_real, "dtype=complex"),
    (lambda y: ndimage.gaussian_filter1d(y, 1.0), "`gaussian_filter1d` cannot take.*rd.opaque"),
    (lambda y: np.linalg.eigvals(np.outer(y, y)), "`eigvals` cannot take"),
    (lambda y: np.put_along_axis(y, np.array([0]), 1.0, 0), "`put_along_axis` cannot take"),
    (lambda y: np.median(y, overwrite_input=True), "`median` is not traced with these options"),
    (lambda y: np.pad(y, 1, "mean"), "np.concatenate"),
    (lambda y: np.interp(y, [2, 1, 0], [0, 1, 2]), "increasing.*argsort"),
    (lambda y: interpolate.CubicSpline(np.cumsum(y**2), y), "not in its knots"),
    (lambda y: y * np.ma.masked_invalid([1, np.nan, 1, 1, 1, 1]), "MaskedArray.*boolean mask"),
    (lambda y: y * sparse.eye_array(6), r"sparse.*toarray"),
    (lambda y: y.view(np.int64), "astype"),
]
IN_MODELS = [
    (lambda y: y.astype(int) & 1, "Compare the numbers"),
    (unbounded, "`while` loop.*fixed number of rounds"),
    (newton, "`while` loop.*fixed number of rounds"),
    (through_a_traced_row, "one subscript"),
    (lambda y: y[y > 0], "length of this selection.*np.where"),
    (lambda y: y[y > 0] * np.ones(4), "length of this selection"),
    (lambda y: sum(range(int(y[0]))), "no value while a model is traced"),
    (lambda y: y[: int(y[0])].sum(), "no value while a model is traced"),
    (lambda y: [v for v in np.tile(y, 2) + np.arange(12) if v > 0][-1:] or [0], "1024 paths"),
    (integrating, "remembers values.*a state"),
    (delayed, "remembers values"),
    (lambda y: y if y[0] > 0 else y[:2], "differ in shape"),
]


@pytest.mark.parametrize(("f", "message"), ANYWHERE + IN_MODELS)
def test_refused_in_a_model(model, f, message):
    with pytest.raises(rd.TraceError, match=message) as caught:
        model(f)
    assert re.match(r".*(test_refusals|conftest)\.py:\d+: ", str(caught.value))


def test_a_minimisers_iterations_are_not_differentiated():
    with pytest.raises(rd.TraceError, match="`fminbound` cannot take"):
        rd.grad(lambda k: optimize.fminbound(lambda x: abs(x - k), -5, 5))(1.0)


@pytest.mark.parametrize(("f", "message"), ANYWHERE)
def test_refused_in_outer_code_at_its_own_line(f, message):
    with pytest.raises(rd.TraceError, match=message) as caught:
        rd.jacobian(f)(np.arange(1.0, 7.0) / 2)
    filename, line = str(caught.value).split(": ")[0].rsplit(":", 1)
    assert filename == __file__
    assert 0 <= int(line) - f.__code__.co_firstlineno <= 2


def test_traced_integers_truncate_as_in_numpy_with_a_warning():
    def f(x):
        counts = x.astype(int)
        counts[0] = 1.5 * x[1]
        return counts

    with pytest.warns(UserWarning, match="truncated"):
        assert rd.jit(f)(np.array([0.2, 2.5])).tolist() == [3, 2]
    with pytest.raises(TypeError, match="Cannot cast"):
        rd.jit(lambda x: np.add(x, 0.5, out=np.zeros(2, int)))(np.ones(2))


def test_index_out_of_range_raises_under_jit():
    f = rd.jit(lambda x: np.arange(3.0)[x.astype(int)])
    assert f(np.array([2.5, -1.0])).tolist() == [2, 2]
    with pytest.raises(IndexError):
        f(np.array([3.5, 0.0]))


def test_function_from_the_command_line_is_traced_without_scipy():
    program = (
        "import math, sys, retrodict as rd\n"
        "print(rd.grad(lambda x: math.sin(max(x, 0.0)))(1e-9), 'scipy.special' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout.split() == ["1.0", "False"], result.stderr


def test_a_mask_is_never_lost():
    with pytest.raises(rd.DataError, match="mask"):
        rd.grad(np.sum)(np.ma.array([1.0, 2], mask=[0, 1]))
