"""Free vibration about a state of rest, Kφ = ω²Mφ, as a node of the graph.

For φᵀMφ = 1, a frequency has the derivative d(ω²) = φᵀ(dK − ω² dM)φ (Fox & Kapoor 1968). Equal
frequencies share the mean of theirs, which does not depend on the choice of their shapes. That is
exact for a change that keeps them equal, and for their sum under any change.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ..errors import DataError, SolveError
from ..graph.graph import Floats
from ..linalg.eigenvalues import lowest_vectors
from ..linalg.factoriser import Factoriser
from ..linalg.krylov import Inverse
from ..runtime.parallel import serial_blas
from ..transforms.solver_node import Seeds, SolverNode
from .assembly.matrices import AssembledJacobian
from .assembly.vectors import Mask, OperandLayout
from .fields import Field
from .newton.potential import Balance, DegreesOfFreedom, Potential
from .terms import EnergyTerm, TracedEnergy, results_of

_UNKNOWN, _SHIFT = range(2)  # The first arrays of the energy.
_SHIFTS = 1e-9, 1e-6  # Of tr K/tr M, which make the matrix of a free body definite.
_EQUAL = 1e-8  # The relative difference below which eigenvalues count as repeated.
_RIGID = 1e-19  # An eigenvalue this small beside |φ|ᵀ|K||φ| is rounding error.


class _Spectrum(NamedTuple):
    """The eigenpairs that were asked for, and any others with the same eigenvalues."""

    values: Floats  # ω², rising.
    shapes: Floats  # A row for each.

    def slopes(self, count: int) -> Floats:
        """The derivatives of the first frequencies, in cycles, by each eigenvalue."""
        values = self.values
        labels = np.cumsum(np.diff(values, prepend=0) > _EQUAL * values)
        same = labels[:count, None] == labels
        scales = 1 / (4 * np.pi * np.sqrt(np.where(values > 0, values, np.inf)))
        return scales * same / same.sum(axis=1, keepdims=True)


def solve_vibration(
    terms: Sequence[EnergyTerm],
    field: Field,
    shift: Field,
    fixed: Mask,
    dofs: DegreesOfFreedom,
    count: int,
) -> tuple[Floats, Floats]:
    """The lowest frequencies, in cycles; and their shapes, which have no derivatives.

    The terms' Hessian by the field, at its present value, is K + shift × M.
    """
    traced = TracedEnergy(terms, field, shift)
    balance = Balance(traced.assembly, field.width, fixed.ravel(), dofs)
    node = _VibrationNode(balance, OperandLayout(traced.operands), count)
    results = results_of(node, node.layout, traced.operands)
    return results[:count], results[count:].reshape(count, *fixed.shape)


class _VibrationNode(SolverNode[_Spectrum]):
    first_order_only = "frequencies have first derivatives only. Take differences of the gradient."

    def __init__(self, balance: Balance, layout: OperandLayout, count: int) -> None:
        self.balance, self.layout, self.count = balance, layout, count
        self.statuses = count * len(balance.fixed)
        self.size, self._product = count + self.statuses, balance.residual.pushed([_UNKNOWN])

    def _arrays(self, inputs: Floats, shift: float) -> list[Floats]:
        arrays = self.layout.operands(inputs)
        arrays[_SHIFT] = np.array([shift], float)
        return arrays

    def solve(self, inputs: Floats) -> tuple[Floats, _Spectrum]:
        with serial_blas():
            values, shapes = found = self._spectrum(inputs)
        frequencies = np.sqrt(values[: self.count]) / (2 * np.pi)
        return np.append(frequencies, shapes[: self.count]), found

    def _spectrum(self, inputs: Floats) -> _Spectrum:
        balance, block = self.balance, (self.balance.width,) * 2
        inertial = tuple(term for term in balance.residual.terms if term.positions([_SHIFT]))
        mass = AssembledJacobian(replace(balance.residual, terms=inertial), _UNKNOWN, block, True)
        M = mass.by_rows(self._arrays(inputs, 1), False)
        moving = np.flatnonzero((M.diagonal() > 0) & ~balance.constrained)
        if self.count > len(moving):
            raise DataError(
                f"`count` is {self.count}, but there are only {len(moving)} modes: one for each "
                "coordinate that is free. Ask for fewer, or refine the mesh."
            )
        potential = Potential(balance)
        potential.pose(at_rest := self._arrays(inputs, 0))
        potential.check()
        K = abs(potential.hessian(at_rest[_UNKNOWN]))
        if not np.isfinite(K.data).all():
            raise SolveError("the stiffness at rest is not finite, so there are no modes.")
        inverse = self._inverse(inputs, K.diagonal()[moving].sum() / M.diagonal()[moving].sum())

        def response(forces: Floats) -> Floats:
            whole = np.zeros(M.shape[0])
            whole[moving] = forces
            return balance.on_free(inverse(whole))

        inner = M[moving][:, moving]
        vectors = lowest_vectors(lambda b: response(b)[moving], inner, self.count)
        basis = np.zeros((vectors.shape[1], M.shape[0]))
        if len(moving) < np.count_nonzero(~balance.constrained):  # What has no mass follows.
            basis[:] = [response(inner @ vector) for vector in vectors.T]
            basis /= np.sqrt(np.sum(basis.T * (M @ basis.T), axis=0))[:, None]
        else:
            basis[:, moving] = vectors.T
        # Rayleigh-Ritz. Products by elements give a rigid motion far less energy than K's rounding.
        forces = np.stack([self._product([*at_rest, shape])[0] for shape in basis])
        shapes = linalg.eigh(basis @ forces.T, basis @ (M @ basis.T))[1].T @ basis
        values = np.array([shape @ self._product([*at_rest, shape])[0] for shape in shapes])
        noise = _RIGID * np.sum(np.abs(shapes.T) * (K @ np.abs(shapes.T)), axis=0)
        if (values < -noise).any():
            raise SolveError("the rest shape is unstable, so it has no modes. Check the material.")
        values = np.where(values > noise, values, 0)
        peaks = shapes[np.arange(len(shapes)), moving[np.abs(shapes[:, moving]).argmax(axis=1)]]
        rising = values.argsort(kind="stable")
        return _Spectrum(values[rising], (np.sign(peaks)[:, None] * shapes)[rising])

    def _inverse(self, inputs: Floats, scale: float) -> Inverse:
        balance, potential = self.balance, Potential(self.balance)
        pattern, multipliers = balance.sparsity.pattern, balance.multipliers
        negative = 0 if multipliers is None else int(np.sum(multipliers & ~balance.constrained))
        shape = pattern.starts, pattern.neighbours, balance.width
        factoriser = Factoriser(*shape, "cholesky", negative=negative)
        for shift in _SHIFTS:
            potential.pose(arrays := self._arrays(inputs, shift * scale))
            stiffness = potential.stiffness(potential.hessian(arrays[_UNKNOWN]))
            if (inverse := factoriser(stiffness.matrix)) is not None:
                return inverse
        raise SolveError("the rest shape is unstable, so it has no modes. Check the material.")

    def _pairs(
        self, inputs: Floats, weights: Floats, found: _Spectrum
    ) -> Iterator[tuple[Floats, list[Floats]]]:
        """For each eigenpair that has any: its column of weights, and the arrays of (K − ω²M)φ."""
        for column, value, shape in zip(weights.T, *found, strict=True):
            if column.any():
                yield column, [*self._arrays(inputs, -value), shape]

    def forward(self, inputs: Floats, tangents: Seeds) -> Floats:
        varied = self.layout.wanted(np.isin(np.arange(len(inputs)), tangents.columns))
        pushed, results = self._product.pushed(varied), np.zeros((len(tangents.values), self.count))
        with self.tape(inputs) as found:
            for slopes, arrays in self._pairs(inputs, found.slopes(self.count), found):
                for result, parts in zip(
                    results, map(self.layout.parts, tangents.dense()), strict=True
                ):
                    result += slopes * (
                        arrays[-1] @ pushed([*arrays, *[parts[i] for i in varied]])[0]
                    )
        return results

    def adjoint(self, inputs: Floats, cotangents: Seeds, wanted: Mask) -> Floats:
        sought = self.layout.wanted(wanted)
        pulled, results = (
            self._product.pulled(sought),
            np.zeros((len(cotangents.values), len(inputs))),
        )
        with self.tape(inputs) as found:
            weights = cotangents.dense() @ found.slopes(self.count)
            for column, arrays in self._pairs(inputs, weights, found):
                for i, slopes in zip(sought, pulled([*arrays, arrays[-1]]), strict=True):
                    results[:, self.layout.spans[i]] += np.outer(column, slopes)
        return results
