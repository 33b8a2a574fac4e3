"""An SBML model, as differentiable functions of its parameters."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Unpack

import numpy as np
from numpy.typing import ArrayLike

from ..errors import DataError, first_few, warn
from ..graph.graph import Floats
from ..runtime.memory import within_memory
from ..trace.array import asarray, concrete
from .equations import SbmlEquations
from .evaluator import Evaluator
from .formulas import TIME, Postfix, dependencies, number, symbol
from .integration import Integrator, SolverOptions, consistent
from .state import SbmlState
from .symbolic import SymPyExpression, from_sympy

if TYPE_CHECKING:
    import libsbml

Values = Mapping[str, ArrayLike]


def _numbers(values: Values) -> Floats:
    """The values as a vector, which is traced if any of them is."""
    if not isinstance(values, Mapping):
        raise DataError(f"the values must be a dict by id, as {{'k': 0.5}}, not {values!r:.40}.")
    for name, value in values.items():
        try:
            is_number = not isinstance(value, str | None) and asarray(value).ndim == 0
        except (TypeError, ValueError):
            is_number = False
        if not is_number or np.iscomplexobj(value):
            raise DataError(f"the value of {name} must be one real number, not {value!r:.40}.")
    return asarray(list(values.values()))


class Observables:
    """Formulas on a model's symbols, as a function of its state."""

    def __init__(self, evaluator: Evaluator, placeholders: Sequence[str] = ()) -> None:
        self._evaluator, self._placeholders = evaluator, tuple(placeholders)

    def __call__(self, state: SbmlState, values: Values | None = None) -> Floats:
        """A row for each formula, with a column for each time if the state has several.

        Args:
            values: For each placeholder a number, or one for each time.
        """
        values, shape = values or {}, (1, *np.shape(state.t))
        if missing := [name for name in self._placeholders if name not in values]:
            raise DataError(f"the placeholders {first_few(missing)} need values.")
        rows = [np.broadcast_to(asarray(values[name]), shape) for name in self._placeholders]
        return self._evaluator(state.inputs(*rows))


class SbmlModel:
    """A model that `rd.sbml.load` has read. It never changes, and can be pickled.

    Quantities are named by id. For a species, "S" is the amount and "[S]" the concentration. A
    reaction's local parameter is "reaction.parameter".
    """

    def __init__(self, equations: SbmlEquations) -> None:
        self._equations, self._integrator = equations, Integrator(equations)
        self._constraints = Observables(equations.evaluator(equations.constraints.values()))
        self._needed = equations.needed()

    def __repr__(self) -> str:
        counts = len(self.variables), len(self.constants), len(self._equations.events)
        return "<SBML model {!r}: {} variables, {} constants, {} events>".format(self.name, *counts)

    @property
    def name(self) -> str:
        """The model's name, or else its id."""
        return self._equations.name

    @property
    def variables(self) -> tuple[str, ...]:
        """The rows of a state's `y`. Those that algebraic rules determine come last."""
        return self._equations.variables + self._equations.algebraic

    @property
    def constants(self) -> tuple[str, ...]:
        """The entries of a state's `constants`."""
        return self._equations.constants

    @property
    def reactions(self) -> tuple[str, ...]:
        """The ids of the reactions, which stand for their rates."""
        return self._equations.reactions

    @property
    def symbols(self) -> dict[str, str]:
        """For each id, what a formula means by it: for a species, "S" or "[S]"."""
        return dict(self._equations.in_formulas)

    @within_memory
    def simulate(
        self, times: ArrayLike, parameters: Values | None = None, **options: Unpack[SolverOptions]
    ) -> dict[str, Floats]:
        """Every quantity of the model at these times, from its initial state at t = 0.

        Args:
            times: In any order, and perhaps repeated.
            parameters: Values by id, in place of the file's values or initial assignments.
            options: Those of `rd.solve_ivp`, such as `rtol`.

        Raises:
            SolveError: If the solve fails.
        """
        return self.values(self.advance(self.initial_state(parameters), times, **options))

    def initial_state(self, parameters: Values | None = None) -> SbmlState:
        """The state at t = 0, before any event, with `parameters` as in `simulate`."""
        equations, parameters = self._equations, {} if parameters is None else parameters
        known, given = np.concatenate([[0.0], _numbers(parameters)]), [TIME, *parameters]
        equations.check_assignable(given[1:])
        if algebraic := equations.algebraic:
            guess = self._initially(map(symbol, algebraic), given)(known)
            given += algebraic
            z = consistent(self._initially(equations.residuals, given), known, guess, algebraic)
            known = np.concatenate([known, z])
        inputs = self._initially(map(symbol, equations.inputs), given)(known)
        return self._state(0.0, inputs, self._integrator.queue.empty())

    def _initially(self, formulas: Iterable[Postfix], given: list[str]) -> Evaluator:
        """These formulas at t = 0, from the given symbols. What has no value and no use is NaN."""
        definitions = self._equations.initial_definitions(given)
        unset = set(self._equations.inputs).difference(definitions, given)
        if unset:
            needed = dependencies(map(symbol, self._needed), definitions)
            if missing := [name for name in needed if name in unset]:
                raise DataError(
                    f"the model gives no value for {first_few(missing)}. Set it in the file, in "
                    "`parameters`, or with --set."
                )
        return Evaluator(list(formulas), definitions | dict.fromkeys(unset, number(np.nan)), given)

    def _state(self, t: Floats | float, inputs: Floats, queue: Floats) -> SbmlState:
        end = 1 + len(self.variables)
        return SbmlState(t, inputs[1:end], inputs[end:], queue)

    def assign(self, state: SbmlState, values: Values) -> SbmlState:
        """The state at one time, with new values by id, as an event would assign them.

        Constants may be assigned too. No initial assignment is repeated.
        """
        self._equations.check_assignable(list(values))
        inputs = self._equations.assignment(list(values))(state.inputs(_numbers(values)))
        return self._state(state.t, inputs, state.queue)

    def advance(
        self, state: SbmlState, times: ArrayLike, **options: Unpack[SolverOptions]
    ) -> SbmlState:
        """The state at these times, from that at one time which is no later than any of them."""
        if unknown := sorted(options.keys() - SolverOptions.__annotations__):
            known = first_few(list(SolverOptions.__annotations__), 10)
            raise DataError(f"an SBML model has no option {first_few(unknown)}. It has {known}.")
        try:
            samples = np.atleast_1d(asarray(times))
        except (TypeError, ValueError):
            raise DataError(f"times must be numbers, not {times!r:.60}.") from None
        if samples.ndim > 1 or not len(samples):
            raise DataError(f"times must be a list of one or more, and has shape {samples.shape}.")
        if not np.all((samples >= state.t) & (samples < np.inf)):
            raise DataError(
                f"times must be finite, and not before the start at t = {concrete(state.t):g}."
            )
        reached = self._integrator.advance(state, samples, **options)
        for text, holds in zip(
            self._equations.constraints, self._constraints(reached), strict=True
        ):
            if not np.all(holds):
                first = np.min(concrete(samples)[concrete(holds) == 0])
                warn(
                    f"the constraint {text:.200} fails at t = {first:g}, so the model's results "
                    "are not valid from there on."
                )
        return reached

    def rates(self, t: float, y: Floats, constants: Floats) -> Floats:
        """The right-hand side, without events. The algebraic rules' residuals come last."""
        return self._integrator.rates(SbmlState(t, asarray(y), constants, np.empty(0)))

    @cached_property
    def _outputs(self) -> Observables:
        return Observables(self._equations.evaluator(map(symbol, self._equations.outputs)))

    def values(self, state: SbmlState) -> dict[str, Floats]:
        """Every quantity in a state, by id."""
        return dict(zip(self._equations.outputs, self._outputs(state), strict=True))

    def observables(
        self,
        formulas: Iterable["libsbml.ASTNode | SymPyExpression"],
        placeholders: Sequence[str] = (),
    ) -> Observables:
        """Formulas from outside the file, as libSBML's or SymPy's trees.

        An id means what it does in the model's own formulas, and `time` is the time.

        Args:
            placeholders: Further names, whose values are given at each call.
        """
        import libsbml

        from .mathml import MathReader

        more = {name: f"placeholder {name}" for name in placeholders}
        names = {"time": TIME} | self._equations.in_formulas | more

        def scope(name: str) -> Postfix:
            if name not in names:
                raise DataError(f"{name!r:.60} is neither an id of the model nor a placeholder.")
            return symbol(names[name])

        def read(formula: "libsbml.ASTNode | SymPyExpression") -> Postfix:
            if isinstance(formula, libsbml.ASTNode):
                return MathReader().read(formula, scope)
            if not hasattr(formula, "args"):
                raise DataError(
                    f"{formula!r:.60} is not a parsed formula. Use libsbml.parseL3Formula(text)."
                )
            return from_sympy(formula, scope)

        evaluator = self._equations.evaluator(map(read, formulas), list(more.values()))
        return Observables(evaluator, list(more))
