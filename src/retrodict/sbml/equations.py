"""What an SBML model means: a system of differential and algebraic equations, with events.

Symbols are named by id. A species has two: "S" is its amount, and "[S]" its concentration. One of
them is a variable or a constant, and the other is defined by it. "x'" is the rate of x.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import DataError, first_few
from .evaluator import Evaluator
from .formulas import TIME, Postfix, apply, dependencies, symbol


def rate_of(name: str) -> str:
    return f"{name}'"


def concentration(species: str) -> str:
    return f"[{species}]"


class Species(NamedTuple):
    """The symbols of a species, and that of its compartment's size."""

    amount: str
    concentration: str
    size: str

    def other(self, name: str) -> str:
        return self.concentration if name == self.amount else self.amount

    def other_from(self, name: str, value: Postfix | None = None) -> Postfix:
        """The concentration from the amount, or the reverse, where `name` has this value."""
        operator = "divide" if name == self.amount else "times"
        return apply(operator, value or symbol(name), symbol(self.size))


class SbmlEvent(NamedTuple):
    """An event, with the attributes of SBML level 3."""

    label: str  # For messages.
    trigger: Postfix
    initial_value: bool  # Of the trigger, just before the start.
    persistent: bool
    use_values_from_trigger_time: bool
    delay: Postfix | None
    priority: Postfix | None
    assignments: dict[str, Postfix]


@dataclass(frozen=True, eq=False)
class SbmlEquations:
    """x′ = rates, 0 = residuals, for the `variables` x and the `algebraic` variables z."""

    name: str
    outputs: tuple[str, ...]  # All the symbols that have an id.
    in_formulas: dict[str, str]  # By id, the symbol that a formula means by it.
    species: dict[str, Species]  # By either of its symbols.
    reactions: tuple[str, ...]
    variables: tuple[str, ...]  # With those that only events change, whose rates are zero.
    algebraic: tuple[str, ...]
    constants: tuple[str, ...]
    definitions: dict[str, Postfix]  # Of all other symbols, and of every rate.
    initial: dict[str, Postfix]  # What holds instead at t = 0. For z, it is a guess.
    residuals: tuple[Postfix, ...]
    events: tuple[SbmlEvent, ...]
    constraints: dict[str, Postfix]  # By their labels.

    @property
    def inputs(self) -> tuple[str, ...]:
        """The symbols that determine all others."""
        return TIME, *self.variables, *self.algebraic, *self.constants

    def formulas(self) -> list[Postfix]:
        """All that a simulation computes, but for a species' other symbol if nothing reads it."""
        constants, formulas = set(self.constants), [*self.residuals, *self.constraints.values()]
        formulas += [symbol(n) for n in self.in_formulas.values() if n not in constants]
        formulas += [symbol(rate_of(name)) for name in self.variables]
        for event in self.events:
            formulas += [event.trigger, event.delay or (), event.priority or ()]
            formulas += event.assignments.values()
        return formulas

    def needed(self) -> list[str]:
        """The `inputs` without whose values the model cannot be simulated."""
        read = set(dependencies(self.formulas(), self.definitions))
        return [name for name in self.inputs if name in read]

    def evaluator(self, formulas: Iterable[Postfix], more: Sequence[str] = ()) -> Evaluator:
        """These formulas as a function of `inputs`, and of `more` symbols after them."""
        return Evaluator(list(formulas), self.definitions, (*self.inputs, *more))

    def initial_definitions(self, given: Iterable[str]) -> dict[str, Postfix]:
        """What holds at t = 0, if these symbols have values from elsewhere."""
        definitions = self.definitions | self.initial
        for name in given:
            definitions.pop(name, None)
            if species := self.species.get(name):
                definitions[species.other(name)] = species.other_from(name)
        return definitions

    def check_assignable(self, names: Sequence[str]) -> None:
        free, given = {*self.variables, *self.constants}, set(names)
        for name in names:
            other = self.species[name].other(name) if name in self.species else name
            if name not in free and other not in free:
                if name in self.outputs:
                    raise DataError(f"{name} cannot be set: a rule or a kinetic law determines it.")
                raise DataError(
                    f"the model has no id {name!r:.60}. It has {first_few(self.outputs, 20)}."
                )
            if other != name and other in given:
                raise DataError(f"{name} and {other} are one species. Set only one of them.")

    def assignment(self, targets: Sequence[str]) -> Evaluator:
        """All `inputs` after an event's assignments, from them before it and the targets' values.

        A concentration is assigned at the compartment's old size, and a new size keeps amounts.
        """
        new = {name: symbol(f"new {name}") for name in targets}

        def after(name: str) -> Postfix:
            value = new.get(name, symbol(name))
            if (species := self.species.get(name)) is None:
                return value
            if (other := species.other(name)) in new:
                value = species.other_from(other, new[other])
            if name == species.concentration and species.size in new:
                value = apply("divide", species.other_from(name, value), new[species.size])
            return value

        return self.evaluator(map(after, self.inputs), [f"new {name}" for name in targets])
