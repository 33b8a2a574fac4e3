"""Free vibration about a state of rest, Kφ = λMφ with λ = ω², as nodes of the graph.

For φᵀMφ = 1, the first-order perturbations are (Fox & Kapoor 1968)

    dλ = φᵀ(dK − λ dM)φ,    dφ = −(K − λM)⁺(dK − λ dM)φ − ½ φ φᵀ dM φ.

Equal eigenvalues share the mean of their derivatives, which does not depend on the choice of their
shapes. That is exact for a change that keeps them equal, and for their sum under any change. Of
their shapes, only the span has a derivative.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, gmres

from ..errors import DataError, SolveError
from ..graph.graph import Floats, Indices
from ..linalg.eigenvalues import lowest_vectors
from ..linalg.factoriser import Factoriser
from ..linalg.krylov import Inverse
from ..runtime.parallel import serial_blas
from ..trace.array import Traced
from ..trace.tape import active
from ..transforms.solver_node import Seeds, SolverNode
from .assembly.matrices import AssembledJacobian
from .assembly.vectors import Assembly, Mask, OperandLayout
from .fields import Field
from .newton.potential import Balance, DegreesOfFreedom, Potential
from .terms import EnergyTerm, TracedEnergy, results_of

_UNKNOWN, _SHIFT = range(2)  # The first arrays of the energy.
_SHIFTS = 1e-9, 1e-12  # Of tr K/tr M, which make the matrix of a free body definite.
_EQUAL = 1e-8  # The relative difference below which eigenvalues count as repeated.
_RIGID = 1e-19  # An eigenvalue this small beside |φ|ᵀ|K||φ| is rounding error.
_UNSTABLE = "the rest shape is unstable, so it has no modes. Check the material."


class _Spectrum(NamedTuple):
    """The eigenpairs that were asked for, and any others with the same eigenvalues."""

    values: Floats  # λ, rising.
    shapes: Floats  # A row for each.
    mass: sparse.csr_array
    shift: float
    inverse: Inverse  # Of K + shift × M, on the free entries.

    @property
    def same(self) -> Mask:
        """For each two eigenvalues, whether they are equal."""
        labels = np.cumsum(np.diff(self.values, prepend=0) > _EQUAL * self.values)
        return labels[:, None] == labels

    def slopes(self, count: int) -> Floats:
        """The derivatives of the first frequencies, in cycles, by each eigenvalue."""
        scales = 1 / (4 * np.pi * np.sqrt(np.where(self.values > 0, self.values, np.inf)))
        return (scales * self.same / self.same.sum(axis=1, keepdims=True))[:count]

    def resolvent(self, mode: int, b: Floats) -> Floats:
        """(K − λM)⁺ b: in closed form among the known shapes, and by iteration beyond them."""
        value, shapes, M = self.values[mode], self.shapes, self.mass

        def beyond(forces: Floats) -> Floats:
            x = self.inverse(forces - M @ (shapes @ forces @ shapes))
            return x - shapes @ (M @ x) @ shapes

        operator = LinearOperator(
            M.shape, lambda x: x - (value + self.shift) * beyond(M @ x), dtype=float
        )
        x, failed = gmres(operator, beyond(b), rtol=1e-9, restart=100, maxiter=10)
        if failed:
            raise SolveError(f"the shape of mode {mode} has no accurate derivative. Ask for more.")
        return x + (shapes @ b / np.where(self.same[mode], np.inf, self.values - value)) @ shapes


def solve_vibration(
    terms: Sequence[EnergyTerm],
    field: Field,
    shift: Field,
    fixed: Mask,
    dofs: DegreesOfFreedom,
    count: int,
) -> tuple[Floats, Callable[[], Floats]]:
    """The lowest frequencies, in cycles; and a function that gives their shapes.

    The terms' Hessian by the field, at its present value, is K + shift × M. Derivatives of shapes
    take linear solves, so shapes join the graph only if they are read.
    """
    traced = TracedEnergy(terms, field, shift)
    balance = Balance(traced.assembly, field.width, fixed.ravel(), dofs)
    node = _Frequencies(balance, OperandLayout(traced.operands), count)
    frequencies, of_shapes = results_of(node, node.layout, traced.operands), _Shapes(node)
    inputs = np.empty(0)
    if isinstance(frequencies, Traced):
        inputs = np.array(frequencies.like(node.layout.slots(traced.operands)).peek())

    def shapes() -> Floats:
        if isinstance(frequencies, Traced) and frequencies.tape is active():
            return results_of(of_shapes, node.layout, traced.operands).reshape(count, *fixed.shape)
        return of_shapes.value(inputs).reshape(count, *fixed.shape)

    return frequencies, shapes


class _Frequencies(SolverNode[_Spectrum]):
    first_order_only = "modes have first derivatives only. Take differences of the gradient."

    def __init__(self, balance: Balance, layout: OperandLayout, count: int) -> None:
        self.balance, self.layout, self.size = balance, layout, count
        inertial = tuple(term for term in balance.residual.terms if term.positions([_SHIFT]))
        self._inertia = replace(balance.residual, terms=inertial)
        # From the arrays and φ, to (K + shift × M)φ and to shift × Mφ.
        self.whole, self.mass = (a.pushed([_UNKNOWN]) for a in (balance.residual, self._inertia))

    def _arrays(self, inputs: Floats, shift: float) -> list[Floats]:
        arrays = self.layout.operands(inputs)
        arrays[_SHIFT] = np.array([shift], float)
        return arrays

    def pushed(
        self, product: Assembly, inputs: Floats, shift: float, shape: Floats, tangents: Seeds
    ) -> Floats:
        """The tangents of a product with a shape, which is held."""
        varied = self.layout.wanted(np.isin(np.arange(len(inputs)), tangents.columns))
        arrays, pushed = [*self._arrays(inputs, shift), shape], product.pushed(varied)
        rows = map(self.layout.parts, tangents.dense())
        return np.stack([pushed([*arrays, *[parts[i] for i in varied]])[0] for parts in rows])

    def pulled(
        self, product: Assembly, inputs: Floats, shift: float, pair: Sequence[Floats], wanted: Mask
    ) -> Floats:
        """The gradient by the inputs of a product with the pair's first, dotted with its second."""
        sought, gradient = self.layout.wanted(wanted), np.zeros(len(inputs))
        parts = product.pulled(sought)([*self._arrays(inputs, shift), *pair])
        for i, part in zip(sought, parts, strict=True):
            gradient[self.layout.spans[i]] = part
        return gradient

    def forward(self, inputs: Floats, tangents: Seeds) -> Floats:
        with self.tape(inputs) as found:
            values = [
                self.pushed(self.whole, inputs, -value, shape, tangents) @ shape
                for value, shape in zip(found.values, found.shapes, strict=True)
            ]
            return (found.slopes(self.size) @ values).T

    def adjoint(self, inputs: Floats, cotangents: Seeds, wanted: Mask) -> Floats:
        results = np.zeros((len(cotangents.values), len(inputs)))
        with self.tape(inputs) as found:
            weights = cotangents.dense() @ found.slopes(self.size)
            for mode in np.flatnonzero(weights.any(axis=0)):
                shift, pair = -found.values[mode], [found.shapes[mode]] * 2
                gradient = self.pulled(self.whole, inputs, shift, pair, wanted)
                results += np.outer(weights[:, mode], gradient)
        return results

    def solve(self, inputs: Floats) -> tuple[Floats, _Spectrum]:
        with serial_blas():
            found = self._spectrum(inputs)
        return np.sqrt(found.values[: self.size]) / (2 * np.pi), found

    def _spectrum(self, inputs: Floats) -> _Spectrum:
        balance, at_rest, unit = self.balance, self._arrays(inputs, 0), self._arrays(inputs, 1)
        mass = AssembledJacobian(self._inertia, _UNKNOWN, (balance.width,) * 2, square=True)
        M = sparse.csr_array(mass(unit, mass.place(unit)))
        M.eliminate_zeros()
        moving = np.flatnonzero((M.diagonal() > 0) & ~balance.constrained)
        if self.size > len(moving):
            raise DataError(
                f"`count` is {self.size}, but there are only {len(moving)} modes: one for each "
                "coordinate that is free. Ask for fewer, or refine the mesh."
            )
        potential = Potential(balance)
        potential.pose(at_rest)
        potential.check()
        magnitudes = abs(potential.hessian(at_rest[_UNKNOWN]))
        scale = magnitudes.diagonal()[moving].sum() / M.diagonal()[moving].sum()
        shift, inverse, basis = self._lowest(inputs, scale, M, moving)
        if len(moving) < np.count_nonzero(~balance.constrained):  # What has no mass follows.
            basis = np.stack([inverse(M @ shape) for shape in basis])
            basis /= np.sqrt(np.sum(basis.T * (M @ basis.T), axis=0))[:, None]

        # Rayleigh-Ritz. Products by elements give a rigid motion far less energy than K's rounding.
        forces = np.stack([self.whole([*at_rest, shape])[0] for shape in basis])
        shapes = linalg.eigh(basis @ forces.T, basis @ (M @ basis.T))[1].T @ basis
        values = np.array([shape @ self.whole([*at_rest, shape])[0] for shape in shapes])
        noise = _RIGID * np.sum(np.abs(shapes.T) * (magnitudes @ np.abs(shapes.T)), axis=0)
        if (values < -noise).any():
            raise SolveError(_UNSTABLE)
        values = np.where(values > noise, values, 0)
        # A sign that does not flip between the equal peaks of a symmetric body.
        shapes *= np.sign(shapes[:, moving] @ np.random.default_rng(0).random(len(moving)))[:, None]
        rising = values.argsort(kind="stable")
        return _Spectrum(values[rising], shapes[rising], M, shift, inverse)

    def _lowest(
        self, inputs: Floats, scale: float, M: sparse.csr_array, moving: Indices
    ) -> tuple[float, Inverse, Floats]:
        """The first shift that serves, its inverse, and the shapes of the `moving` entries."""
        balance, potential = self.balance, Potential(self.balance)
        pattern, multipliers = balance.sparsity.pattern, balance.multipliers
        negative = 0 if multipliers is None else int(np.sum(multipliers & ~balance.constrained))
        shape = pattern.starts, pattern.neighbours, balance.width
        factoriser = Factoriser(*shape, "cholesky", negative=negative)
        spread = sparse.eye_array(M.shape[0], format="csc")[:, moving]

        def inverse(b: Floats) -> Floats:
            assert factors is not None
            return factors(balance.on_free(b))

        for shift in np.multiply(scale, _SHIFTS).tolist():
            potential.pose(arrays := self._arrays(inputs, shift))
            factors = factoriser(potential.stiffness(potential.hessian(arrays[_UNKNOWN])).matrix)
            if factors is None and shift == scale * _SHIFTS[0]:
                raise SolveError(_UNSTABLE)
            if factors is not None:
                inner = M[moving][:, moving]
                vectors = lowest_vectors(lambda b: inverse(spread @ b)[moving], inner, self.size)
                if vectors is not None:
                    return shift, inverse, np.ascontiguousarray((spread @ vectors).T)
        raise SolveError(
            "the lowest frequencies are lost in rounding beside the highest: the body is too "
            "slender, or its materials too different, for solid elements. Model a part of it."
        )


class _Shapes(SolverNode[None]):
    """From the same inputs as the frequencies, whose solve it reads."""

    first_order_only = _Frequencies.first_order_only

    def __init__(self, problem: _Frequencies) -> None:
        self.problem, self.count = problem, problem.size
        self.size = self.count * len(problem.balance.fixed)

    def solve(self, inputs: Floats) -> tuple[Floats, None]:
        with self.problem.tape(inputs) as found:
            return found.shapes[: self.count].flatten(), None

    def forward(self, inputs: Floats, tangents: Seeds) -> Floats:
        problem, results = self.problem, []
        with problem.tape(inputs) as found, serial_blas():
            for mode, shape in enumerate(found.shapes[: self.count]):
                forces = problem.pushed(problem.whole, inputs, -found.values[mode], shape, tangents)
                inertia = problem.pushed(problem.mass, inputs, 1, shape, tangents)
                equal = found.shapes[found.same[mode]]
                moved = np.stack([found.resolvent(mode, row) for row in forces])
                results.append(-moved - inertia @ equal.T @ equal / 2)
        return np.hstack(results)

    def adjoint(self, inputs: Floats, cotangents: Seeds, wanted: Mask) -> Floats:
        problem, rows = (
            self.problem,
            cotangents.dense().reshape(len(cotangents.values), self.count, -1),
        )
        results = np.zeros((len(rows), len(inputs)))
        with problem.tape(inputs) as found, serial_blas():
            for row, mode in np.argwhere(rows.any(axis=2)):
                seed, shape, equal = (
                    rows[row, mode],
                    found.shapes[mode],
                    found.shapes[found.same[mode]],
                )
                for product, shift, weights in (
                    (problem.whole, -found.values[mode], found.resolvent(mode, seed)),
                    (problem.mass, 1, equal @ seed @ equal / 2),
                ):
                    results[row] -= problem.pulled(product, inputs, shift, (shape, weights), wanted)
        return results
