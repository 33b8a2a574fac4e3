"""The semantics of SBML: from libSBML's model to its equations.

The source is the specification of level 3 version 2 (Hucka et al. 2019). libSBML supplies level 2's
defaults for the attributes that level 3 requires.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import libsbml

from ..errors import DataError, first_few
from .document import FlatDocument
from .equations import SbmlEquations, SbmlEvent, Species, concentration, rate_of
from .events import MAX_ENTRIES
from .formulas import Postfix, apply, dependencies, number, symbol
from .mathml import MathReader
from .triggers import located_trigger


def translate(document: FlatDocument) -> SbmlEquations:
    return _Translation(document).equations()


class _Translation:
    def __init__(self, document: FlatDocument) -> None:
        self.document, self.model = document, document.sbml.getModel()
        self.reader = MathReader(self.model.getListOfFunctionDefinitions())
        self.in_formulas: dict[str, str] = {}
        self.species: dict[str, Species] = {}
        self.outputs: list[str] = []
        self.non_constant: list[str] = []
        self.initial: dict[str, Postfix] = {}
        self.definitions: dict[str, Postfix] = {}  # From assignment rules and kinetic laws.
        self.rate_rules: dict[str, Postfix] = {}
        self.residuals: list[Postfix] = []
        self.fluxes: dict[str, list[Postfix]] = defaultdict(list)  # Into each species' amount.
        self.initially_assigned: set[str] = set()

    @contextmanager
    def at(self, element: libsbml.SBase | None = None) -> Iterator[None]:
        """Give an error its place: the file, and if there is one, the element and its line."""
        try:
            yield
        except DataError as error:
            line = element.getLine() if element is not None and self.document.has_lines else 0
            place = f"{self.document.path}{f':{line}' if line else ''}"
            inside = "" if element is None else f"in {_label(element)}, "
            raise DataError(f"{place}: {inside}{error}") from None

    def lookup(self, name: str) -> str:
        if name not in self.in_formulas:
            raise DataError(f"the model has no quantity with the id {name!r:.60}.")
        return self.in_formulas[name]

    def math(
        self, element: libsbml.SBase | None, local: Mapping[str, str] | None = None
    ) -> Postfix | None:
        """An element's formula. One that has none is as good as absent."""
        if element is None or not element.isSetMath():
            return None
        names = local or {}
        return self.reader.read(
            element.getMath(), lambda name: symbol(names.get(name) or self.lookup(name))
        )

    def declare(self, name: str, value: float | None, constant: bool) -> None:
        self.in_formulas[name] = name
        self.outputs.append(name)
        self.non_constant += [] if constant else [name]
        if value is not None:
            self.initial[name] = number(value)

    def read_quantities(self) -> None:
        for species in self.model.getListOfSpecies():
            self.read_species(species)
        for c in self.model.getListOfCompartments():
            self.declare(c.getId(), c.getSize() if c.isSetSize() else None, c.getConstant())
        for p in self.model.getListOfParameters():
            self.declare(p.getId(), p.getValue() if p.isSetValue() else None, p.getConstant())
        for reaction in self.model.getListOfReactions():
            for reference in [*reaction.getListOfReactants(), *reaction.getListOfProducts()]:
                if reference.isSetId():
                    constant = reference.getLevel() < 3 or reference.getConstant()
                    self.declare(reference.getId(), _stoichiometry(reference), constant)
            self.declare(reaction.getId(), None, True)

    def read_species(self, element: libsbml.Species) -> None:
        amount, compartment = element.getId(), self.model.getCompartment(element.getCompartment())
        if compartment is None:
            with self.at(element):
                raise DataError(f"there is no compartment {element.getCompartment()!r:.60}.")
        species = Species(amount, concentration(amount), compartment.getId())
        point = compartment.getSpatialDimensionsAsDouble() == 0 and not (
            compartment.isSetSize()
            or self.model.getInitialAssignmentBySymbol(species.size)
            or self.model.getRuleByVariable(species.size)
        )
        meant = amount if element.getHasOnlySubstanceUnits() or point else species.concentration
        self.in_formulas[amount] = meant
        self.species |= {amount: species, species.concentration: species}
        self.outputs += [amount, species.concentration]
        self.non_constant += [] if element.getConstant() else [meant]
        if element.isSetInitialAmount():
            self.set_initial(amount, number(element.getInitialAmount()))
        elif element.isSetInitialConcentration():
            self.set_initial(species.concentration, number(element.getInitialConcentration()))

    def set_initial(self, name: str, value: Postfix) -> None:
        self.initial[name] = value
        if species := self.species.get(name):
            self.initial[species.other(name)] = species.other_from(name)

    def read_rules(self) -> None:
        for assignment in self.model.getListOfInitialAssignments():
            with self.at(assignment):
                if formula := self.math(assignment):
                    self.set_initial(name := self.lookup(assignment.getSymbol()), formula)
                    self.initially_assigned.add(name)
        for rule in self.model.getListOfRules():
            with self.at(rule):
                if not (formula := self.math(rule)):
                    continue
                if rule.isAlgebraic():
                    self.residuals.append(formula)
                else:
                    rules = self.rate_rules if rule.isRate() else self.definitions
                    rules[self.lookup(rule.getVariable())] = formula

    def read_reaction(self, reaction: libsbml.Reaction) -> None:
        """dS/dt = conversion factor × Σ stoichiometry × rate, for each species' amount S."""
        name, law = reaction.getId(), reaction.getKineticLaw()
        if reaction.isSetFast() and reaction.getFast():
            raise DataError('fast="true" is not supported. Give it a fast kinetic law instead.')
        local = {}
        for p in map(law.getParameter, range(law.getNumParameters())) if law is not None else ():
            local[p.getId()] = full = f"{name}.{p.getId()}"
            self.declare(full, p.getValue() if p.isSetValue() else None, True)
        if not (rate := self.math(law, local)):
            raise DataError("there is no kinetic law, so its rate is undefined. Give it one.")
        self.definitions[name] = rate
        sides = ("minus", reaction.getListOfReactants()), ("plus", reaction.getListOfProducts())
        for sign, references in sides:
            for reference in references:
                self.lookup(species := reference.getSpecies())
                stoichiometry = self.stoichiometry(reference)
                flux = symbol(name)
                if stoichiometry != number(1):
                    flux = apply("times", stoichiometry, flux)
                if not self.model.getSpecies(species).getBoundaryCondition():
                    self.fluxes[species].append(apply(sign, flux))

    def stoichiometry(self, reference: libsbml.SpeciesReference) -> Postfix:
        formula = self.math(reference.getStoichiometryMath())
        if reference.isSetId():
            self.definitions |= {reference.getId(): formula} if formula else {}
            return symbol(reference.getId())
        if formula:
            return formula
        if (value := _stoichiometry(reference)) is None:
            raise DataError(f"{reference.getSpecies()} has no stoichiometry. Give it one.")
        return number(value)

    def read_event(self, event: libsbml.Event) -> SbmlEvent | None:
        trigger = event.getTrigger()
        if not (condition := self.math(trigger)):
            return None
        assignments = {
            self.lookup(assignment.getVariable()): formula
            for assignment in event.getListOfEventAssignments()
            if (formula := self.math(assignment))
        }
        return SbmlEvent(
            _label(event),
            condition,
            trigger.getInitialValue(),
            trigger.getPersistent(),
            event.getUseValuesFromTriggerTime(),
            self.math(event.getDelay()),
            self.math(event.getPriority()),
            assignments,
        )

    def algebraic_variables(self, assigned: set[str]) -> list[str]:
        """What the algebraic rules determine: one symbol each, which nothing else determines."""
        reacting = {self.in_formulas[name] for name in self.fluxes}
        taken = {*self.definitions, *self.rate_rules, *reacting, *assigned}
        read = set(dependencies(self.residuals, self.definitions))
        free = [name for name in self.non_constant if name in read and name not in taken]
        # Where that leaves too many, those that were given a value at the start keep it.
        for valued in (self.initially_assigned, self.initial):
            if len(free) > len(self.residuals):
                free = [name for name in free if name not in valued] or free
        if len(free) != len(self.residuals):
            raise DataError(
                f"the {len(self.residuals)} algebraic rules must determine as many variables, and "
                f"those that nothing else determines are {first_few(free)}. Make the others "
                "constant. Algebraic rules of higher index are not supported."
            )
        return free

    def rate(self, name: str) -> Postfix:
        """The rate of a variable, or of a constant."""
        species = self.species.get(name)
        if species is None or species.amount not in self.fluxes:
            return self.rate_rules.get(name, number(0))
        rate = apply("plus", *self.fluxes[species.amount])
        element = self.model.getSpecies(species.amount)
        if factor := element.getConversionFactor() or self.model.getConversionFactor():
            rate = apply("times", symbol(self.lookup(factor)), rate)
        return rate if name == species.amount else species.other_from(species.amount, rate)

    def define_rates(self, independent: dict[str, bool]) -> None:
        """Define the rate of each independent symbol, and of a species' other one."""
        for name in independent:
            self.definitions[rate_of(name)] = self.rate(name)
            if (species := self.species.get(name)) is None:
                continue
            # S = [S] V, so S′ = [S]′ V + [S] V′.
            own, size = symbol(rate_of(name)), species.size
            dilution = apply("times", symbol(species.concentration), symbol(rate_of(size)))
            if independent.get(size) is False:
                other = species.other_from(name, own)
            elif name == species.amount:
                other = species.other_from(name, apply("minus", own, dilution))
            else:
                other = apply("plus", species.other_from(name, own), dilution)
            self.definitions[rate_of(species.other(name))] = other

    def choose_independent(self, ruled: set[str], assigned: set[str]) -> dict[str, bool]:
        """The symbols that no rule determines, and whether each varies. The rest get definitions.

        Of a species' two symbols it is the one that formulas mean, so that tolerances apply to
        that. But a size that changes keeps the amount, unless a rule sets the concentration.
        """
        changed, independent = {*self.rate_rules, *assigned}, {}
        for name in self.in_formulas.values():
            varies, species = name in changed, self.species.get(name)
            if species:
                if name in self.rate_rules and name == species.concentration:
                    self.check_size_rule(species, ruled, assigned)
                elif name not in ruled and (species.size in ruled or species.size in changed):
                    name = species.amount
                self.definitions[species.other(name)] = species.other_from(name)
                varies |= species.amount in self.fluxes
            if name not in ruled:
                independent[name] = varies
            elif name in self.definitions:  # Its rule holds at the start too.
                self.initial.pop(name, None)
                self.initial.pop(species.other(name) if species else name, None)
        return independent

    def check_size_rule(self, species: Species, ruled: set[str], assigned: set[str]) -> None:
        """SBML does not say whether a jump in a ruled size keeps amount or concentration."""
        if species.size in ruled and assigned:
            rules = [self.definitions[species.size]] if species.size in self.definitions else None
            if assigned.intersection(dependencies(rules or self.residuals, self.definitions)):
                raise DataError(
                    f"a rate rule for the concentration of {species.amount} is not supported where "
                    f"an event changes {species.size} through a rule. Assign the size directly."
                )

    def equations(self) -> SbmlEquations:
        self.read_quantities()
        self.read_rules()
        for reaction in self.model.getListOfReactions():
            with self.at(reaction):
                self.read_reaction(reaction)
        with self.at():
            if self.model.getNumEvents() > MAX_ENTRIES:
                raise DataError(f"the model has over {MAX_ENTRIES:,} events, which is the limit.")
        events, constraints = [], {}
        for element in self.model.getListOfEvents():
            with self.at(element):
                events += [(element, event)] if (event := self.read_event(element)) else []
        for element in self.model.getListOfConstraints():
            with self.at(element):
                if formula := self.math(element):
                    constraints[libsbml.formulaToL3String(element.getMath())] = formula

        assigned = {name for _, event in events for name in event.assignments}
        with self.at():
            algebraic = self.algebraic_variables(assigned)
            independent = self.choose_independent({*self.definitions, *algebraic}, assigned)
            self.define_rates(independent)
        for name in algebraic:
            if name not in self.initial:
                self.set_initial(name, number(1))
        moving = {n for n in independent if self.definitions[rate_of(n)] != number(0)}
        moving.update(algebraic)
        located = []
        for element, event in events:
            with self.at(element):
                trigger = located_trigger(event.trigger, self.definitions, moving)
                located.append(event._replace(trigger=trigger))
        equations = SbmlEquations(
            name=self.model.getName() or self.model.getId() or self.document.path.stem,
            outputs=tuple(self.outputs),
            in_formulas=self.in_formulas,
            species=self.species,
            reactions=tuple(reaction.getId() for reaction in self.model.getListOfReactions()),
            variables=tuple(name for name, varies in independent.items() if varies),
            algebraic=tuple(algebraic),
            constants=tuple(name for name, varies in independent.items() if not varies),
            definitions=self.definitions,
            initial=self.initial,
            residuals=tuple(self.residuals),
            events=tuple(located),
            constraints=constraints,
        )
        with self.at():
            _check_definitions(equations)
        return equations


def _check_definitions(equations: SbmlEquations) -> None:
    """Refuse a cycle, and `rateOf` where the specification leaves it undefined."""
    dependencies(map(symbol, equations.outputs), equations.initial_definitions(()))
    read = dependencies(equations.formulas(), equations.definitions)
    for name in read:
        if name.endswith("'") and name not in equations.definitions:
            raise DataError(
                f"`rateOf` needs the rate of {name[:-1]}, which a rule or a kinetic law determines."
            )


def _stoichiometry(reference: libsbml.SpeciesReference) -> float | None:
    """libSBML turns a stoichiometryMath that is a fraction into a numerator and a denominator."""
    has_value = reference.getLevel() < 3 or reference.isSetStoichiometry()
    return reference.getStoichiometry() / reference.getDenominator() if has_value else None


def _label(element: libsbml.SBase) -> str:
    """An element for a message. libSBML gives the target of a rule or an assignment as its id."""
    return f"the {element.getElementName()} {element.getId()}".rstrip()
