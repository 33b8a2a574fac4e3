"""The base of solver nodes, under a small solver that is defined here."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import both_modes, close

import retrodict as rd
from retrodict.trace.array import Traced, lift
from retrodict.transforms.solver_node import SolverNode

POINT = np.array([2.0, 0.5, 3.0])


class Products(SolverNode):
    """The running products of three inputs, and then their number. Its tape is the Jacobian."""

    size, statuses = 4, 1

    def __init__(self):
        self.solves, self.seeds, self.recycled = 0, [], []

    def solve(self, inputs):
        self.solves += 1
        products = inputs.cumprod()
        return np.append(products, 3), np.tril(products[:, None] / inputs)

    def forward(self, inputs, tangents):
        self.seeds.append(tangents)
        with self.tape(inputs) as jacobian:
            return tangents.dense() @ jacobian.T

    def adjoint(self, inputs, cotangents, wanted):
        self.seeds.append(cotangents)
        with self.tape(inputs) as jacobian:
            return cotangents.dense() @ jacobian

    def recycle(self, tape):
        self.recycled.append(tape)

    def of(self, x):
        x = lift(x)
        return Traced(x.tape, self(x.tape.graph, x.slots))


def exactly(x):
    return np.append(np.cumprod(x), 3)


@both_modes
def test_a_derivative_reads_the_tape_of_its_one_solve(mode):
    node = Products()
    close(rd.jacobian(node.of, mode=mode)(POINT), rd.jacobian(exactly)(POINT), 1e-15)
    assert node.solves == 1


@both_modes
def test_rules_are_given_no_structural_zeros(mode):
    node = Products()
    jacobian = rd.jacobian(lambda x: node.of([2.0, x[1], 3.0])[2:], mode=mode)(POINT)
    close(jacobian, [[0, 6, 0], [0, 0, 0]], 1e-15)
    (seeds,) = node.seeds
    assert seeds.values.shape == (1, 1)
    assert list(seeds.columns) == ([1] if mode == "forward" else [2])


@both_modes
def test_each_replay_solves_once_and_recycles_the_last_tape(mode):
    node = Products()
    jitted = rd.jit(rd.jacobian(lambda x, solve=node.of: solve(x), mode=mode))
    for x in (POINT, POINT, 2 * POINT):
        close(jitted(x), rd.jacobian(exactly)(x), 1e-15)
    assert (node.solves, len(node.recycled)) == (3, 2)


def test_a_pullback_solves_again_only_if_a_later_solve_has_replaced_its_tape():
    node, last = Products(), np.eye(4)[2]
    old, new = (rd.vjp(node.of, x)[1] for x in (POINT, 2 * POINT))
    with ThreadPoolExecutor(1) as thread:
        close(thread.submit(new, last).result()[0], [6, 24, 4], 1e-15)
    assert node.solves == 2
    close(old(last)[0], [1.5, 6, 1], 1e-15)
    assert node.solves == 3


def test_another_threads_solve_leaves_this_ones_tape():
    node = Products()
    _, pullback = rd.vjp(node.of, POINT)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(node.value, 2 * POINT).result()
    close(pullback(np.eye(4)[2])[0], [1.5, 6, 1], 1e-15)
    assert node.solves == 2


def test_a_remembered_solve_serves_one_evaluation():
    node = Products()
    node.remember(POINT, *node.solve(POINT))
    for solves in (1, 2):
        close(node.value(POINT), exactly(POINT), 0)
        assert node.solves == solves


def test_a_tape_that_was_interrupted_is_not_used_again():
    node = Products()
    with pytest.raises(KeyboardInterrupt), node.tape(POINT) as first:
        raise KeyboardInterrupt
    with node.tape(POINT) as second:
        assert second is not first


@both_modes
def test_second_derivatives_are_refused(mode):
    with pytest.raises(rd.TraceError, match="first derivatives only"):
        rd.jacobian(rd.jacobian(Products().of, mode=mode), mode=mode)(POINT)
