"""Read the terms of an energy at one moment: trace each element's function, and copy its arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..errors import DataError, MeshError
from ..graph.graph import CONSTANT, Floats
from ..graph.structure import Node
from ..trace.adapt import adapt
from ..trace.array import Traced, lift
from ..trace.model import trace_model
from ..trace.tape import Tape, active, current, recording, refuse
from .assembly import Assembly, Guided, Layout, Operand, Piece, is_slots
from .elements import Access
from .fields import Field, Found, Gathered
from .finding import Source
from .formulas import interned


class Guide(NamedTuple):
    """For a term with a sharp bend, a model that Newton's method follows better than its Hessian.

    Each element keeps some `dual` numbers. `model` is an energy whose Hessian stands in for the
    term's, and `update` gives the next duals from the end of Newton's step. Both read the last
    iterate of `moving` as `anchor`. At a solution, the two Hessians must agree.
    """

    model: "Term"
    update: "Term"
    moving: Field
    anchor: Field
    dual: Field


@dataclass(frozen=True, eq=False)
class Term:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    project: str | None = None
    conservative: bool = True
    load: bool = False
    guide: Guide | None = None
    labels: Any = None  # What messages call its elements, if they are not in the user's order.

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
    def found(self) -> Found | None:
        """One of its connectivities, if those follow the values of fields."""
        gathered = (a.connectivity for a in self.arguments if isinstance(a, Gathered))
        return next((each for each in gathered if isinstance(each, Found)), None)


class Reading:
    """The terms as an assembly, and its arrays. Those of `fields` come first, in order.

    If `guided`, the pieces have their guides for a solve for the first field.
    """

    def __init__(self, terms: Sequence[Term], *fields: Field, guided: bool = False) -> None:
        used = [field for term in terms for field in term.fields.values()]
        used += [field for term in terms if term.found for field in term.found.fields]
        guides = {t: t.guide for t in terms if guided and t.guide and t.guide.moving is fields[0]}
        used += [field for guide in guides.values() for field in (guide.anchor, guide.dual)]
        for field in fields:
            if not any(field is other for other in used):
                raise DataError(
                    f"this energy does not depend on {field!r:.60}. Pass one of the rd.Field "
                    "objects that it was built from."
                )
        self.numbers = {field: i for i, field in enumerate(dict.fromkeys([*fields, *used]))}
        self.operands: list[Operand] = [field.read() for field in self.numbers]
        self._nested = active() is not None
        with recording() as tape:
            pieces = [
                replace(piece, guide=self._guided(tape, guides[term])) if term in guides else piece
                for term in terms
                if (piece := self._piece(tape, term))
            ]
        self.assembly = Assembly(tuple(pieces), tuple(map(len, self.operands)), (1,))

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

    def _guided(self, tape: Tape, guide: Guide) -> Guided:
        model = self._piece(tape, guide.model)
        update = self._piece(tape, guide.update, guide.dual.row_shape)
        assert model is not None
        assert update is not None
        update = replace(update, outputs=(Access(0, guide.dual.width),))
        return Guided(model, update, self.numbers[guide.anchor], self.numbers[guide.dual])

    def _piece(self, tape: Tape, term: Term, shape: tuple[int, ...] = ()) -> Piece | None:
        if found := term.found:
            found.check(f"the energy {term.name}")
        inputs, count = self._accesses(term)
        if count == 0:
            return None
        examples = [self._example(tape, term, i, access) for i, access in inputs.items()]
        shape = shape if term.conservative else examples[0].shape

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
                accesses.append(Access(len(self.operands), len(slots), shared=True))
                self.operands.append(tape.graph.value(slots) if known else slots)
        function = interned(replace(model.function, inputs=tuple(symbols)))
        output = Access(0, 1, shared=True)
        source = None
        if found:
            source = Source(found.finder, tuple(self.numbers[field] for field in found.fields))
        how = term.project, term.conservative, term.load, source, None, term.labels
        return Piece(term.name, function, count, tuple(accesses), (output,), *how)

    def _accesses(self, term: Term) -> tuple[dict[int, Access], int]:
        """How each field among the arguments is read, and the number of elements."""
        accesses, counts = {}, {}
        for i, field in term.fields.items():
            table, found = None, ""
            if isinstance(argument := term.arguments[i], Gathered):
                if isinstance(argument.connectivity, Found):
                    found = argument.connectivity.name
                table, rows = argument.connectivity.read(), field._shape[0]
                counts[i] = len(table.indices)
                if table.rows > rows:
                    element, corner = np.argwhere(table.indices >= rows)[0]
                    raise MeshError(
                        f"element {element} of the energy {term.name} has the index "
                        f"{table.indices[element, corner]}, but argument {i + 1} is a field of "
                        f"{rows} rows. Number the rows from 0."
                    )
            elif not field.shared:
                counts[i] = field._shape[0]
            accesses[i] = Access(self.numbers[field], field.width, table, field.shared, found)
        if len(set(counts.values())) > 1:
            found = ", ".join(f"argument {i + 1} has {count}" for i, count in counts.items())
            raise DataError(
                f"the arguments of the energy {term.name} differ in their number of elements: "
                f"{found}. Index a field of vertices by a connectivity, as in field[elements]."
            )
        return accesses, next(iter(counts.values()), 1)

    def _example(self, tape: Tape, term: Term, i: int, access: Access) -> Floats:
        """The first element's argument."""
        shape, argument = term.fields[i].row_shape, term.arguments[i]
        if isinstance(argument, Gathered):
            shape = argument.connectivity._shape + shape
        rows = self.operands[access.array].reshape(-1, access.width)[access.rows(1)[0]]
        return (tape.graph.value(rows) if is_slots(rows) else rows).reshape(shape)


def _checked(term: Term, result: Any, shape: tuple[int, ...]) -> Traced:
    traced = None if result is None else lift(result)
    if traced is not None and traced.kind != "c" and traced.shape in (shape, shape or (1,)):
        return Traced(traced.tape, traced.array.reshape(shape))
    found = "None" if traced is None else f"{traced.dtype} of shape {traced.shape}"
    wanted = f"an array of shape {shape}" if shape else "one real number"
    raise refuse(
        f"{term.name} returns {found} for one element",
        f"Return {wanted}. A plain array is given whole to each element; rd.Field(array), by rows",
    )


def results_of(node: Node, layout: Layout, operands: Sequence[Operand]) -> Any:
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
