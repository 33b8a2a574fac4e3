"""What a method's step may ask of the model, as calls in its graph, each with its pullback."""

import numpy as np

from ...graph.graph import ZERO, Block, Graph, Indices
from ...graph.operations import Term
from ...kernels.entrywise import KernelCall
from ..native import codes


class _ModelCall(KernelCall):
    """f(t, y) or its ∂/∂t. The pullback is the model's own, which adds to the parameters' too."""

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: np.ndarray) -> Indices:
        adjoint = KernelCall(self.callee + codes.RATE_PULL, scalars=1, accumulates=True)
        return np.array([[ZERO, *adjoint(graph, block.operands[0], cotangents)]])


class _SolveCall(KernelCall):
    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: np.ndarray) -> Indices:
        adjoint = KernelCall(codes.SOLVE_PULL, scalars=1, size=2, accumulates=True)
        pulled = adjoint(graph, block.operands[0][:2], block.results, cotangents)
        return np.array([[ZERO, *pulled, ZERO]])


def _called(call: KernelCall, *operands: Term) -> Term:
    graph = operands[0].graph
    return Term(graph, call(graph, *[term.slots for term in operands]).item())


def rate(t: Term, y: Term) -> Term:
    """f(t, y)."""
    return _called(_ModelCall(codes.RATE, 1), t, y)


def drift(t: Term, y: Term) -> Term:
    """∂f/∂t."""
    return _called(_ModelCall(codes.DRIFT, 1), t, y)


def factorise(t: Term, y: Term, shift: Term) -> Term:
    """Factorise W = shift·I − ∂f/∂y, once in a step. The result is a token for `solve`."""
    return _called(KernelCall(codes.FACTORISE, 2), t, shift, y)


def solve(t: Term, y: Term, r: Term, factors: Term) -> Term:
    """W⁻¹r, where W was factorised at (t, y)."""
    return _called(_SolveCall(codes.SOLVE, 1), t, y, r, factors)
