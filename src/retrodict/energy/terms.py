"""The terms of an energy, and their tracing into an assembly.

Each call of a method of `rd.Energy` traces every term's function for one element, and copies the
fields' values of that moment.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..errors import DataError, MeshError
from ..graph.graph import CONSTANT, Floats, Indices
from ..graph.structure import Node
from ..trace.array import Traced, lift
from ..trace.python.adapt import adapt
from ..trace.symbolic.model import trace_model
from ..trace.tape import Tape, active, current, recording, refuse
from .assembly.connectivity import Detection, RowAccess
from .assembly.element_functions import interned
from .assembly.vectors import Assembly, AssemblyTerm, Operand, OperandLayout, TracedDual, is_slots
from .fields import DynamicConnectivity, Field, Gathered


class PrimalDual(NamedTuple):
    """A primal-dual Newton model, for a term that bends so sharply that its Hessian misleads.

    Each element keeps `dual` variables. `model` is an energy whose Hessian stands in for the
    term's, and `update` gives the next duals from the end of Newton's step. Both read the last
    iterate of `moving` as `anchor`. At a solution, the two Hessians must agree.
    """

    model: "EnergyTerm"
    update: "EnergyTerm"
    moving: Field
    anchor: Field
    dual: Field


@dataclass(frozen=True, eq=False)
class EnergyTerm:
    """A function of one element, with its arguments. `AssemblyTerm` describes the options.

    A term that is not `conservative` is a follower force, such as a pressure on an open surface,
    which has no energy. Its function gives the forces on its first argument, in that one's shape.
    """

    function: Callable[..., ArrayLike]
    arguments: tuple[object, ...]
    project: str | None = None
    conservative: bool = True
    load: bool = False
    primal_dual: PrimalDual | None = None
    labels: Indices | None = None  # What messages call its elements or points.
    shape: tuple[int, ...] = ()  # Of its function's result, where that is no energy.

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    @property
    def fields(self) -> dict[int, Field]:
        """By the position of their argument."""
        return {
            i: argument.field if isinstance(argument, Gathered) else argument
            for i, argument in enumerate(self.arguments)
            if isinstance(argument, Field | Gathered)
        }

    @property
    def dynamic(self) -> DynamicConnectivity | None:
        """One of its connectivities, if those are dynamic."""
        gathered = (a.connectivity for a in self.arguments if isinstance(a, Gathered))
        return next((each for each in gathered if isinstance(each, DynamicConnectivity)), None)


class TracedEnergy:
    """The terms as an assembly, and its arrays. Those of `fields` come first, in order.

    Next come those of the `optional` fields, which the terms need not read.

    If `primal_dual`, terms come with their primal-dual models for a solve for the first field.
    """

    def __init__(
        self,
        terms: Sequence[EnergyTerm],
        *fields: Field,
        primal_dual: bool = False,
        optional: Sequence[Field] = (),
    ) -> None:
        used = [field for term in terms for field in term.fields.values()]
        used += [field for term in terms if term.dynamic for field in term.dynamic.fields]
        every = {term: term.primal_dual for term in terms if primal_dual and term.primal_dual}
        models = {term: model for term, model in every.items() if model.moving is fields[0]}
        used += [field for model in models.values() for field in (model.anchor, model.dual)]
        for field in fields:
            if not any(field is other for other in used):
                raise DataError(
                    f"this energy does not depend on {field!r:.60}. Pass one of the rd.Field "
                    "objects that it was built from."
                )
        ordered = dict.fromkeys([*fields, *optional, *used])
        self.numbers = {field: i for i, field in enumerate(ordered)}
        self.operands: list[Operand] = [field.read() for field in self.numbers]
        self._nested = active() is not None
        with recording() as tape:
            assembled = [
                replace(each, primal_dual=self._dual(tape, models[t])) if t in models else each
                for t in terms
                if (each := self._traced(tape, t))
            ]
        self.assembly = Assembly(tuple(assembled), tuple(map(len, self.operands)), (1,))

    def evaluate(self, assembly: Assembly, shape: tuple[int, ...], *more: Operand) -> Any:
        """The one result of an assembly, traced if any of its arrays is."""
        return evaluate(assembly, [*self.operands, *more]).reshape(shape)[()]

    def plain(self, what: str) -> list[Floats]:
        """The arrays' values, for a result that has no derivative."""
        if not any(map(is_slots, self.operands)):
            return self.operands
        tape = current()
        if tape.derivatives:
            raise refuse(
                f"Energy.{what} cannot be differentiated, and its fields or parameters are",
                "Use Energy.product or Energy.gradient, which can, or call it outside rd.grad",
            )
        tape.replayable = False
        return [tape.graph.value(x) if is_slots(x) else x for x in self.operands]

    def _dual(self, tape: Tape, given: PrimalDual) -> TracedDual:
        model = self._traced(tape, given.model)
        update = self._traced(tape, replace(given.update, shape=given.dual.row_shape))
        assert model is not None
        assert update is not None
        update = replace(update, outputs=(RowAccess(0, given.dual.width),))
        return TracedDual(model, update, self.numbers[given.anchor], self.numbers[given.dual])

    def _traced(self, tape: Tape, term: EnergyTerm) -> AssemblyTerm | None:
        """Trace a term, or give None if it has no elements.

        Whatever else its function reads joins the operands, as arrays that all elements share.
        """
        if dynamic := term.dynamic:
            dynamic.check(f"the energy {term.name}")
        inputs, count = self._accesses(term)
        if count == 0:
            return None
        examples = [self._example(tape, term, i, access) for i, access in inputs.items()]
        shape = term.shape if term.conservative else examples[0].shape

        def body(*symbols: Traced) -> Traced:
            given = dict(zip(inputs, symbols, strict=True))
            result = adapt(term.function)(*[given.get(i, x) for i, x in enumerate(term.arguments)])
            return _checked(term, result, shape)

        model = trace_model(tape, body, examples, (term.function, term.arguments))
        *symbols, parameters = model.function.inputs
        varies = (tape.graph.levels[model.parameters] > CONSTANT) & self._nested
        accesses = list(inputs.values())
        for group, known in ((~varies, True), (varies, False)):
            if len(slots := model.parameters[group]):
                symbols.append(parameters[group])
                accesses.append(RowAccess(len(self.operands), len(slots), shared=True))
                self.operands.append(tape.graph.value(slots) if known else slots)
        function = interned(replace(model.function, inputs=tuple(symbols)))
        output, detection = RowAccess(0, 1, shared=True), None
        if dynamic:
            detection = Detection(dynamic.finder, tuple(self.numbers[f] for f in dynamic.fields))
        how = term.project, term.conservative, term.load, detection, None, term.labels
        return AssemblyTerm(term.name, function, count, tuple(accesses), (output,), *how)

    def _accesses(self, term: EnergyTerm) -> tuple[dict[int, RowAccess], int]:
        """How each field among the arguments is read, and the number of elements."""
        accesses, counts = {}, {}
        for i, field in term.fields.items():
            table, dynamic, basis = None, "", None
            if isinstance(argument := term.arguments[i], Gathered):
                if isinstance(argument.connectivity, DynamicConnectivity):
                    dynamic = argument.connectivity.name
                table, rows = argument.connectivity.read(), field._shape[0]
                basis = argument.basis
                counts[i] = len(table.indices) * (basis.points if basis else 1)
                if table.rows > rows:
                    element, corner = np.argwhere(table.indices >= rows)[0]
                    raise MeshError(
                        f"element {element} of the energy {term.name} has the index "
                        f"{table.indices[element, corner]}, but argument {i + 1} is a field of "
                        f"{rows} rows. Number the rows from 0."
                    )
            elif not field.shared:
                counts[i] = field._shape[0]
            array = self.numbers[field]
            accesses[i] = RowAccess(array, field.width, table, field.shared, dynamic, basis)
        if len(set(counts.values())) > 1:
            each = ", ".join(f"argument {i + 1} has {count}" for i, count in counts.items())
            raise DataError(
                f"the arguments of the energy {term.name} differ in their number of elements: "
                f"{each}. Index a field of vertices by a connectivity, as in field[elements]."
            )
        return accesses, next(iter(counts.values()), 1)

    def _example(self, tape: Tape, term: EnergyTerm, i: int, access: RowAccess) -> Floats:
        """The first element's argument."""
        shape, argument = term.fields[i].row_shape, term.arguments[i]
        rows = self.operands[access.array].reshape(-1, access.width)[access.rows(1)[0]]
        values = tape.graph.value(rows) if is_slots(rows) else rows
        if access.basis is not None:
            values, shape = access.basis.table[0] @ values, access.basis.shape + shape
        elif isinstance(argument, Gathered):
            shape = argument.connectivity._shape + shape
        return values.reshape(shape)


def _checked(term: EnergyTerm, result: ArrayLike | None, shape: tuple[int, ...]) -> Traced:
    traced = None if result is None else lift(result)
    if traced is not None and traced.kind != "c" and traced.shape in (shape, shape or (1,)):
        return Traced(traced.tape, traced.array.reshape(shape))
    given = "None" if traced is None else f"{traced.dtype} of shape {traced.shape}"
    wanted = f"an array of shape {shape}" if shape else "one real number"
    raise refuse(
        f"{term.name} returns {given} for one element",
        f"Return {wanted}. A plain array is given whole to each element; rd.Field(array), by rows",
    )


def element_values(
    function: Callable[..., ArrayLike], *arguments: Field | Gathered, shape: tuple[int, ...] = ()
) -> Any:
    """The array of this shape that a function gives for each element, or each quadrature point."""
    traced, width = TracedEnergy([EnergyTerm(function, arguments, shape=shape)]), math.prod(shape)
    term = replace(traced.assembly.terms[0], outputs=(RowAccess(0, width),))
    assembly = Assembly((term,), traced.assembly.sizes, (term.count * width,))
    return traced.evaluate(assembly, (term.count, *shape))


def results_of(node: Node, layout: OperandLayout, operands: Sequence[Operand]) -> Any:
    """The results of a solver's node, traced if any of its operands is."""
    if not layout.size:
        return node.value(np.empty(0))
    tape = current()
    slots = node(tape.graph, layout.slots(operands))
    tape.graph.settle()  # A failure is raised here, where the caller can catch it.
    return Traced(tape, slots)


def evaluate(assembly: Assembly, operands: Sequence[Operand]) -> Any:
    """The one result of an assembly, flat, and traced if any of the operands is."""
    if not any(map(is_slots, operands)):
        return assembly.from_host(operands)[0]
    return Traced(tape := current(), assembly.on(tape.graph, operands))
