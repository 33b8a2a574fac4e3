import ctypes
import ctypes.util
import math

import numpy as np
import pytest
from support import both_modes, close, final

import retrodict as rd

X = np.array([0.5, -1.2, 2.0])


@pytest.mark.parametrize(
    ("f", "arguments", "order"),
    [
        (lambda x: np.sum(np.exp(x)), (X,), 2),
        (lambda x, d: np.sin(x) * d["k"], (X, {"k": 1e-9}), 2),
        (lambda x: np.sum((x - X) ** 2), (X,), 2),
        (lambda x: 3 * x[0] - x[1], (X,), np.inf),
        (lambda k: final(lambda t, y: [k[0] * y[1], np.sin(k[1] * y[0])], 9, [1, 0]), (X[:2],), 2),
    ],
)
def test_right_gradients_pass(f, arguments, order):
    check = rd.check_grad(f, *arguments)
    assert check.ok
    close(check.order, order, 0.1)
    assert "passed" in str(check)


@pytest.mark.parametrize("error", [1.0, 1e-3])
def test_wrong_gradients_fail(error):
    check = rd.check_grad(rd.opaque(math.exp, lambda x: math.exp(x) * (1 + error)), 0.7)
    assert not check.ok
    close(check.order, 1, 0.1)
    assert "FAILED" in str(check)


def test_a_kink_fails():
    assert not rd.check_grad(np.abs, 0.0).ok


@both_modes
def test_a_c_function_in_a_model(mode):
    c_exp = ctypes.CDLL(ctypes.util.find_library("m") or "ucrtbase").exp
    c_exp.restype, c_exp.argtypes = ctypes.c_double, [ctypes.c_double]
    exp = rd.opaque(c_exp)
    jitted = rd.jit(
        rd.value_and_grad(lambda k: final(lambda t, y: [k * exp(-y[0])], 3, [0])[0], mode=mode)
    )
    for k in (1.0, 2.0):
        close(jitted(k), (math.log(1 + 3 * k), 3 / (1 + 3 * k)))


@both_modes
def test_a_given_jacobian_is_used_for_each_argument(mode):
    def product(x, k):
        assert type(x) is np.ndarray
        return k * x**2

    f = rd.opaque(product, lambda x, k: (np.diag(2 * k * x), x**2))
    dx, dk = rd.jacobian(f, (0, 1), mode)(X, 3.0)
    assert (dx.tolist(), dk.tolist()) == (np.diag(6 * X).tolist(), (X**2).tolist())
    close(rd.hessian(lambda k: f(X, k * k)[0])(3.0), 0.5)


@pytest.mark.parametrize(
    ("x", "scale"), [(1e-12, 1), (1e-5, 1), (0.0, 1), (1e-9, 1e9), (1e6, 1e-6)]
)
def test_differences_find_their_step(x, scale):
    close(rd.grad(rd.opaque(lambda x: math.exp(scale * x)))(x), scale * math.exp(scale * x))


def test_foreign_code_is_not_called_from_a_side_not_taken():
    root = rd.opaque(math.sqrt)
    close(final(lambda t, y: [root(1 - t) if t < 1 else 0.0], 2, [0]), 2 / 3)


def test_an_exception_crosses_native_code():
    def fragile(t):
        if t > 1:
            raise KeyError("late")
        return t

    with pytest.raises(KeyError, match="late"):
        final(lambda t, y: [rd.opaque(fragile)(t)], 2, [0])


def test_misuse_is_named():
    with pytest.raises(rd.TraceError, match="Pass `jacobian`"):
        rd.hessian(rd.opaque(math.exp))(1.0)
    with pytest.raises(rd.DataError, match=r"shape \(3, 2\), for 2 results"):
        rd.jacobian(rd.opaque(lambda x: x[:2], lambda x: np.ones((3, 2))))(X)
