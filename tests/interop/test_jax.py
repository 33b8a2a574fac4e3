"""rd.to_jax, against closed forms that JAX differentiates itself."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import retrodict as rd

jax = pytest.importorskip("jax")
jnp = jax.numpy
T = np.array([0.5, 1.0, 2.0])


@pytest.fixture(autouse=True)
def _float64():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


def decay(k, y0):
    return rd.solve_ivp(lambda t, y: -k * y, (0, 2), y0, t_eval=T).y


def exact(k, y0):
    return y0[:, None] * jnp.exp(-k * T)


def loss(f):
    return lambda k, y0: jnp.sum(jnp.sin(f(2 * k, y0)))


def assert_close(found, known, rtol=1e-6):
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol), found, known)


@pytest.mark.parametrize("states", [2, 20])
@pytest.mark.parametrize("f", [decay, rd.jit(decay)])
def test_values_and_gradients_under_jit_and_vmap(f, states):
    k, y0, f = jnp.array([0.2, 0.7]), jnp.linspace(1, 2, states), rd.to_jax(f)
    found, known = (
        jax.jit(jax.vmap(jax.value_and_grad(loss(g), (0, 1)), (0, None)))(k, y0) for g in (f, exact)
    )
    assert_close(found, known)
    assert_close(f(0.3, y0), exact(0.3, y0))
    assert_close(jax.grad(loss(f))(0.3, y0), jax.grad(loss(exact))(0.3, y0))


def test_forward_mode_and_float32():
    jax.config.update("jax_enable_x64", False)
    found, known = (jax.jacfwd(g)(0.3, jnp.ones(2)) for g in (rd.to_jax(decay), exact))
    assert found.dtype == jnp.float32
    assert_close(found, known, 1e-5)


def test_trees_counts_indices_and_keywords():
    def f(p, picked, terms, method="auto"):
        y = rd.solve_ivp(lambda t, y: -p["k"] * y, (0, 2), p["y0"], method, T).y
        return {"picked": y[0, picked], "both": (sum(y[1, i] for i in range(terms)), p["k"])}

    def total(p):
        out = rd.to_jax(f)(p, jnp.array([2, 0]), 2, method="RK45")
        return out["picked"][0] + out["both"][0]

    found = jax.jit(jax.grad(total))({"k": 0.5, "y0": [1.0, 2.0]})
    assert_close(found["y0"], [np.exp(-1), np.exp(-0.25) + np.exp(-0.5)])


def blow_up(k):
    return rd.solve_ivp(lambda t, y: (k[0] + 5) * y**2, (0, 2), [1], t_eval=T).y[0]


@pytest.mark.parametrize("size", [1, 20])
@pytest.mark.parametrize("f", [blow_up, rd.jit(blow_up)])
def test_a_failed_solve_gives_nan_and_spoils_no_other(f, size):
    f = rd.to_jax(f, example=(np.full(size, -5.0),))
    k = jnp.array([-4.8, 0.0, jnp.nan])[:, None] * jnp.ones(size)
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(lambda k: f(k)[2])))(k)
    assert_allclose(values, [1 / 0.6, np.nan, np.nan], 1e-6)
    assert_allclose(gradients[:, 0], [2 / 0.36, np.nan, np.nan], 1e-6)
    assert np.isnan(f(k[1])).tolist() == [True] * 3


def test_what_cannot_work_says_why():
    with pytest.raises(rd.DataError, match=r"rd\.to_jax\(f, example="):
        jax.jit(rd.to_jax(blow_up))(jnp.array([-5.0]))
    with pytest.raises(rd.DataError, match="a tuple"):
        rd.to_jax(blow_up, example=np.ones(1))
    with pytest.raises(rd.DataError, match="must be real"):
        rd.to_jax(blow_up)(jnp.array([1j]))
    with pytest.raises(ValueError, match="do not support JVP"):
        jax.hessian(loss(rd.to_jax(decay)))(0.3, jnp.ones(2))


def test_outside_jit_the_arguments_serve_as_the_example():
    found = jax.grad(lambda k: rd.to_jax(blow_up)(k)[2])(jnp.array([-4.8]))
    assert_allclose(found, [2 / 0.36], 1e-6)


@pytest.mark.parametrize("keep", [lambda f: f, rd.jit])
def test_a_list_is_an_array_and_data_get_no_derivative(keep):
    f = rd.to_jax(keep(lambda k, t: 2 * k * np.sqrt(t)))
    t = np.array([0.0, 4.0])
    assert_allclose(f([1.0, 2.0], t), [0, 8])
    assert_allclose(jax.jacfwd(f)([1.0, 2.0], t), [[0, 0], [0, 4]])
    assert_allclose(jax.jit(jax.grad(lambda k, t: f(k, t).sum()))(1.0, t), 4)


@pytest.mark.parametrize("size", [2, 20])
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit, jax.grad])
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x * np.ones(3), "broadcast"),
        (lambda x: math.log(-x[0]) + 1 // 0, "domain|positive input|by zero"),
        (lambda x: x[0] * np.linalg.inv(np.zeros((2, 2))), "Singular"),
    ],
)
def test_a_mistake_raises_even_beside_missing_data(mistake, message, transform, size):
    f = rd.to_jax(lambda x, data: np.sum(mistake(x) if x[0] > 2 else x))
    with pytest.raises(Exception, match=message):
        np.asarray(transform(f)(jnp.full(size, 3.0), jnp.array([1.0, jnp.nan])))


@pytest.mark.parametrize("keep", [rd.jit, lambda f: f])
def test_a_backward_pass_after_a_change_is_refused(keep):
    weights, x = np.ones(40), np.zeros(40)  # At zero, the results show no change.
    f = rd.to_jax(keep(lambda x: weights * np.sin(x)))
    results, pullback = jax.vjp(f, x)
    assert_allclose(pullback(results + 1)[0], 1)
    weights[:] = 2
    with pytest.raises(Exception, match="changed between the forward and the backward"):
        np.asarray(pullback(results + 1)[0])
    assert_allclose(jax.grad(lambda x: f(x).sum())(x), 2)


def test_a_function_that_counts_its_calls_has_a_gradient_and_one_that_draws_has_none():
    calls, random, x = [], np.random.default_rng(0), np.ones((3, 40))

    def counting(x):
        calls.append(None)
        return x**2

    def gradient(f):
        return np.asarray(jax.grad(lambda x: jax.vmap(rd.to_jax(f))(x).sum())(x))

    assert_allclose(gradient(counting), 2)
    with pytest.raises(Exception, match="is random"):
        gradient(lambda x: x * random.normal())


def test_a_jitted_jacobian_follows_what_the_function_reads():
    scale = np.ones(1)
    gradient = jax.grad(rd.to_jax(rd.jit(lambda x: scale[0] * x**2)))
    for scale[0] in (1.0, 1.0, 3.0):
        assert_allclose(gradient(2.0), 4 * scale[0])
