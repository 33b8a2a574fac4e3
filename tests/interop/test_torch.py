"""rd.to_torch, against PyTorch's own checks and closed forms."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import runs_of

import retrodict as rd

torch = pytest.importorskip("torch")
T = np.array([0.5, 1.0, 2.0])


def decay(k, y0):
    return rd.solve_ivp(lambda t, y: -k * y, (0, 2), y0, t_eval=T, rtol=1e-11, atol=1e-13).y


def leaf(value, dtype=torch.float64):
    return torch.tensor(value, dtype=dtype, requires_grad=True)


@pytest.mark.parametrize("f", [decay, rd.jit(decay)])
def test_gradcheck(f):
    assert torch.autograd.gradcheck(rd.to_torch(f), (leaf(0.4), leaf([1.0, -2.0])))


@pytest.mark.parametrize("keep", [rd.jit, lambda f: f])
def test_trees_float32_and_arguments_without_gradients(keep):
    @keep
    def f(p, picked, scale=1.0):
        y = decay(p["k"], p["y0"])
        return {"picked": scale * y[0, picked], "last": y[1, -1]}

    k, y0 = leaf(0.5, torch.float32), torch.tensor([1.0, 2.0])
    out = rd.to_torch(f)({"k": k, "y0": y0}, torch.tensor([2, 0]), scale=3.0)
    y0 += 1
    out["picked"][0].backward()
    assert out["last"].dtype == k.grad.dtype == torch.float32
    assert_allclose([out["last"].item(), k.grad], [2 / np.e, -6 / np.e], 1e-6)
    with torch.no_grad():
        assert not rd.to_torch(decay)(k, y0).requires_grad


@pytest.mark.parametrize("keep", [rd.jit, lambda f: f])
def test_the_backward_pass_sees_what_the_forward_pass_saw(keep):
    start, k, outputs = np.ones(1), leaf(0.5), []
    f = rd.to_torch(keep(lambda k, scale: scale * decay(k, start)[0, 1]))
    for start[0] in (1.0, 1.0, 2.0, 2.0, 5.0, 5.0):  # Under jit, every second call is a replay.
        outputs.append(f(k, scale=2.0))
    sum(outputs).backward()
    assert_allclose(k.grad, -32 * np.exp(-0.5))
    for start[0] in (3.0, 3.0, 4.0, 4.0):
        assert_allclose(torch.autograd.grad(f(k, scale=1.0), k)[0], -start[0] * np.exp(-0.5))


def test_a_jitted_function_that_draws_has_the_gradient_of_its_draw():
    random, k = np.random.default_rng(0), leaf(0.5)
    f = rd.to_torch(rd.jit(lambda k: random.normal() * k))
    total = f(k) + f(k) + f(k)
    total.backward()
    assert_allclose(k.grad, total.item() / 0.5)


def test_both_passes_of_a_jitted_function_are_replayed():
    k, f = leaf(0.5), rd.to_torch(rd.jit(decay))
    for _ in range(2):
        f(k, [1.0]).sum().backward()
    with runs_of(decay) as runs:
        f(k, [1.0]).sum().backward()
    assert not runs


def test_failures_and_second_derivatives_raise():
    f = rd.to_torch(lambda k: rd.solve_ivp(lambda t, y: k * y**2, (0, 2), [1], t_eval=T).y.sum())
    for k in (leaf(1.0), torch.tensor(1.0)):
        with pytest.raises(rd.SolveError):
            f(k)
    with pytest.raises(rd.DataError, match="first derivatives only"):
        torch.autograd.functional.hessian(f, leaf(0.1))


def test_a_missing_framework_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(rd.Error, match="`torch` extra"):
        rd.to_torch(decay)


def test_a_list_of_numbers_is_an_array():
    a = torch.tensor(3.0, requires_grad=True)
    doubled = rd.to_torch(lambda k: 2 * k)([a, 5.0])
    doubled.prod().backward()
    assert (doubled.tolist(), a.grad) == ([6, 10], 20)
