import math
from collections import namedtuple

import numpy as np
import pytest
import scipy.optimize
from support import both_modes, close

import retrodict as rd

X = np.array([0.5, -1.2, 2.0])


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@both_modes
def test_gradient(mode):
    value, gradient = rd.value_and_grad(rosenbrock, mode=mode)(X)
    close(value, scipy.optimize.rosen(X), 1e-14)
    close(gradient, scipy.optimize.rosen_der(X), 1e-14)
    assert type(gradient) is np.ndarray


def test_hessian():
    close(rd.hessian(rosenbrock)(X), scipy.optimize.rosen_hess(X), 1e-14)


@both_modes
def test_jacobian_has_the_outputs_shape_then_the_inputs(mode):
    a = np.arange(6.0).reshape(2, 3)
    result = rd.jacobian(lambda m: (a @ m).T, mode=mode)(np.ones((3, 4)))
    close(result, np.einsum("ik,jl->jikl", a, np.eye(4)))


@both_modes
def test_gradient_has_its_arguments_structure(mode):
    Pair = namedtuple("Pair", "u v")

    def f(a, scale, b):
        return scale * a["k"] * np.sum(a["w"]) + b.u * b.v[1][0] ** 2

    a, b = {"k": 2, "w": [1, 2.0]}, Pair(3.0, [np.ones(3), np.array([2.0])])
    da, db = rd.grad(f, argnums=(0, 2), mode=mode)(a, 10, b)
    assert da["k"] == 30
    assert da["w"].tolist() == [20, 20]
    assert (type(db), db.u, [x.tolist() for x in db.v]) == (Pair, 4, [[0, 0, 0], [12]])


def test_jvp_and_vjp_are_products_with_the_jacobian():
    def f(x, k):
        return {"a": k * np.sin(x), "b": x[0] * k}

    v, w = np.array([1.0, 2, 3]), np.array([4.0, 5, 6])
    out, tangent = rd.jvp(f, (X, 2.0), (v, 0.5))
    close(out["a"], 2 * np.sin(X))
    close(tangent["a"], 2 * np.cos(X) * v + 0.5 * np.sin(X))
    _, pullback = rd.vjp(f, X, 2.0)
    for c in (0.0, 7.0):
        dx, dk = pullback({"b": c, "a": w})
        close(dx, 2 * np.cos(X) * w + [2 * c, 0, 0])
        close(dk, w @ np.sin(X) + c * X[0])


def test_transforms_nest_without_confusing_their_variables():
    assert rd.grad(lambda x: x * rd.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert rd.grad(lambda x: rd.grad(lambda y: x * y)(x))(3.0) == 1
    close(rd.grad(rd.grad(rd.grad(math.sin)))(0.3), -math.cos(0.3))
    close(rd.grad(lambda x: rd.vjp(np.sin, x)[1](x)[0])(0.3), math.cos(0.3) - 0.3 * math.sin(0.3))


def test_control_flow_and_globals_are_live():
    scale = [1.0]

    def f(x):
        while x < 10:
            x = x * x * scale[0]
        return x

    assert rd.grad(f)(2.0) == 32
    scale[0] = 3.0
    assert rd.grad(f)(2.0) == 12


@both_modes
@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (lambda x: np.where(x > 1, np.sqrt(x - 1), 2 * x), 0.0, 2),
        (lambda x: np.where(x > 1, x * np.log(x - 1), x) ** 2, 0.5, 1),
        (lambda x: np.sqrt(np.maximum(x, 0)) + x, -1.0, 1),
        (lambda x: np.sum(np.sqrt(x * np.array([0.0, 4.0]))), 1.0, 1),
        (lambda x: 0.0**x, 2.0, 0),
        (lambda x: x**1.5 + x**0, 0.0, 0),
        (lambda x: np.abs(x), 0.0, 0),
        (lambda x: x + 1 / (1 + np.exp(-2000 * x)), -0.4, 1),
        (lambda x: x + 1 / (1 + np.exp(-2000 * x)), -0.353, 1),
    ],
)
def test_limits_and_sides_not_taken(mode, f, x, slope):
    assert rd.grad(f, mode=mode)(x) == slope


@both_modes
@pytest.mark.parametrize("f", [lambda x: np.sqrt(x) ** 2, lambda x: np.cbrt(x**3), np.sqrt])
def test_zero_times_infinity_warns(mode, f):
    jitted = rd.jit(rd.grad(f, mode=mode))
    jitted(1.0)
    for gradient in (rd.grad(f, mode=mode), jitted):
        with pytest.warns(rd.GradientWarning, match="not finite"):
            assert not np.isfinite(gradient(0.0))


@pytest.mark.parametrize(
    "derivative", [rd.jacobian(np.sin), rd.grad(lambda x: np.sum(x[:, None] * x))]
)
def test_what_cannot_fit_is_refused_at_once(derivative):
    with pytest.raises(rd.TraceError, match=r"test_derivatives.py:\d+: .* the limit is"):
        derivative(np.ones(100_000))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rd.grad(np.sin)(X), "returns 3.*rd.jacobian"),
        (lambda: rd.grad(np.sin, mode="reverse"), "adjoint"),
        (lambda: rd.grad(np.sin, argnums=1)(1.0), "argnums=1"),
        (lambda: rd.grad(np.sin)("1"), "real numbers"),
        (lambda: rd.grad(np.sin)(1j), "real numbers"),
        (lambda: rd.grad(lambda x: None)(1.0), "results.*None"),
        (lambda: rd.jvp(np.sin, (X,), (X[:2],)), "shaped like primals"),
        (lambda: rd.jvp(np.sin, X, X), "tuples"),
        (lambda: rd.vjp(np.sin, X)[1](1.0), "shaped like the result"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(rd.DataError, match=message):
        call()
