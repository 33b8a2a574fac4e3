"""The machine: a checked program, compiled and ready to run, with its globals and its units."""

import ast
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from copy import copy
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import FrameType
from typing import Any

import numpy as np

from ..trace.tape import active, recording, suspended
from . import diagnostics
from . import syntax as s
from .compiler.analysis import ProgramAnalysis
from .compiler.codegen import CodeGenerator, function_name, variable
from .errors import PhysikaError, Place, Trap, fault_at
from .frontend.lowering import Module
from .runtime import derivatives, journal, training, watching
from .runtime.compaction import Compactor
from .runtime.display import Plots, curve
from .runtime.distributions import DISTRIBUTIONS
from .runtime.library import BUILTINS, HIDDEN, OF_THE_MACHINE
from .runtime.replay.loops import RegionUnit
from .runtime.replay.recording import Run
from .runtime.replay.training_loops import TrainingUnit, on_globals
from .runtime.replay.units import Unit
from .runtime.values import (
    Array,
    ClassInfo,
    Instance,
    Procedure,
    Reach,
    Value,
    allowed,
    call,
    described,
    is_array,
    numeric,
    plain,
    resolved,
    scalar,
    shape_of,
    stack,
    whole,
)

# Operations in a function without loops: fewer are not worth a node, or a replay on plain values.
_LIGHT, _HEAVY = 8, 80
_FRAMES = 200  # Of `animate`.
_LOCK = threading.RLock()  # Globals, recordings and the recursion limit serve one thread at a time.


@contextmanager
def deep_stack() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, diagnostics.MAX_FRAMES))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def _prefixed(reach: Reach) -> Reach:
    return replace(reach, names=tuple(map(variable, reach.names)))


class Machine:
    def __init__(self, module: Module, plots: Plots, seed: int | None) -> None:
        self.module, self.plots = module, plots
        self.analysis = ProgramAnalysis(module)
        self.random = np.random.default_rng(seed)
        self.names: dict[str, Any] = {"__builtins__": {}}
        self.filename = f"<Physika-{id(self)}>"
        self.nodes: list[s.AST] = []
        self.units: list[Unit] = []
        self._shared: dict[Hashable, Unit] = {}
        self._compactor: Callable[[], None] | None = None
        self.routines: dict[str, Procedure] = {}
        for name, function in module.functions.items():
            count, reach = len(function.parameters), _prefixed(self.analysis.reaches[name])
            self.routines[name] = Procedure(name, call, count, count, reach)  # `run` is set below.
        for name, node in module.classes.items():
            self.routines[name] = self._class(node)
        for name, function in module.functions.items():
            run = self.define(CodeGenerator(self, name).function(function))
            self.routines[name].run, self.routines[name].direct = self._replayed(function, run), run
        self.names |= {function_name(name): routine.run for name, routine in self.routines.items()}
        self._main = self._compiled(CodeGenerator(self).block(module.statements, shown=True))

    # What the generator asks for

    def constant(self, value: object) -> str:
        self.names[name := f"%{id(value)}"] = value
        return name

    def line(self, node: s.AST) -> int:
        self.nodes.append(node)
        return len(self.nodes) + 1  # Line 1 is that of code with no place.

    def _compiled(self, statements: list[ast.stmt]) -> Any:
        tree = ast.fix_missing_locations(ast.Module(statements, []))
        return compile(tree, self.filename, "exec", dont_inherit=True)

    def define(self, function: ast.FunctionDef) -> Any:
        exec(self._compiled([function]), self.names)
        return self.names.pop(function.name)

    def routine(self, node: s.Defined | s.Builtin) -> Procedure:
        if isinstance(node, s.Defined):
            return self.routines[node.name]
        known = BUILTINS.get(node.name) or HIDDEN[node.name]
        if node.name in DISTRIBUTIONS:
            return replace(known, run=partial(known.run, self.random))
        if node.name in OF_THE_MACHINE:
            run = getattr(self, node.name)
            return replace(known, run=partial(run, node.place) if node.name == "train" else run)
        return known

    def region(self, node: s.Region, counter: str, run: Run) -> RegionUnit:
        reach = self.analysis.reach(node.body, [*node.inputs, *s.assigned(node.body)])
        self.units.append(unit := RegionUnit(self.names, run, _prefixed(reach), node, counter))
        return unit

    def training_step(self, node: s.Region, scope: str) -> TrainingUnit:
        generator = CodeGenerator(self, scope)
        reach = self.analysis.reach(node.body, [*node.inputs, *s.assigned(node.body)])
        if scope:
            run = self.define(generator.region_function(node))
        else:
            generator.integers = [""]  # Its loops are not the outermost.
            inputs, outputs = (list(map(variable, x)) for x in (node.inputs, node.outputs))
            run = on_globals(
                self.names, self._compiled(generator.block(node.body)), inputs, outputs
            )
            reach = replace(reach, names=tuple(x for x in reach.names if x not in node.inputs))
        self.units.append(unit := TrainingUnit(self.names, run, _prefixed(reach), node))
        return unit

    def unit(self, key: Hashable, run: Run, reach: Reach, needy: bool = True) -> Unit:
        if key not in self._shared:
            self._shared[key] = Unit(self.names, run, reach, needy)
            self.units.append(self._shared[key])
        return self._shared[key]

    def derivative(self, node: s.GradOfCall) -> Run:
        units: dict[Procedure, Unit] = {}

        def derivative(callee: Value, *arguments: Value) -> Any:
            routine, before = resolved(callee, len(arguments))
            if routine not in units:
                positions = tuple(len(before) + k for k in node.positions)
                run = partial(derivatives.partial, node.place, routine, positions)
                units[routine] = self.unit(
                    (node.place, routine), run, routine.reach | Reach(loops=True)
                )
            given = list(arguments)
            for k in node.positions:  # An integer would select a trace.
                given[k] = numeric(given[k])
            return units[routine].call(*before, *given)

        return derivative

    def set_field(self, value: Value, owner: Value, name: str) -> None:
        if type(owner) is not Instance:
            raise Trap(f"Only an instance has `.{name}`, and this is {described(owner)}.")
        if (owner.kind.name, name) in self.analysis.watched_fields:
            value = watching.watch_copy(value, owner.fields.get(name))
        owner.fields[name] = value

    def compact(self) -> None:
        if self._compactor is not None:
            self._compactor()

    def _replayed(self, function: s.Def, run: Run) -> Run:
        """What calls of a function go through."""
        reach, weight = self.routines[function.name].reach, self.analysis.weight(function.body)
        if reach.effects or function.name in self.analysis.recursive:
            return run
        branches = any(isinstance(node, s.If) for node in function.body)  # They may become selects.
        if not reach.loops and weight < _LIGHT and not branches:
            return run
        replayed = self.unit(function.name, run, reach, needy=False).call
        if reach.loops or weight >= _HEAVY:
            return replayed
        return lambda *arguments: run(*arguments) if active() is None else replayed(*arguments)

    def _class(self, node: s.Class) -> Procedure:
        def construct(*arguments: Value) -> Instance:
            instance = Instance(kind, {})
            for name, value in zip(node.fields, arguments, strict=True):
                self.set_field(value, instance, name)
            return instance

        def update(owner: Instance, rate: Value, *slopes: Value) -> None:
            for name, value in training.update(owner, rate, *slopes).items():
                self.set_field(value, owner, name)

        methods = {m.name: self.routines[f"{node.name}.{m.name}"] for m in node.methods}
        kind = ClassInfo(
            node.name, node.fields, {"update": Procedure("update", update, 3, np.inf), **methods}
        )
        return Procedure(node.name, construct, len(node.fields), len(node.fields))

    # Running

    @contextmanager
    def running(self, place: Place | None = None) -> Iterator[None]:
        """Report any fault at the line of the program that is running, or else at `place`."""
        try:
            with _LOCK, deep_stack(), np.errstate(all="ignore"):
                yield
        except (PhysikaError, BrokenPipeError):
            raise
        except Exception as error:
            for line in getattr(error, "unprinted", ()):  # By code that was being traced.
                journal.show(line)
            stack = diagnostics.program_stack(error, self.filename)
            nodes = [self.nodes[line - 2] for _, line in stack]
            inside = s.walk(self.module.functions.values())
            known = [*s.assigned(self.module.statements), *self.routines, *BUILTINS]
            known += [node.name for node in inside if isinstance(node, s.Declare)]
            evaluate = partial(self._evaluated, stack[-1][0] if stack else None)
            cause = diagnostics.cause(error, nodes[-1] if nodes else None, known, evaluate)
            if (place := nodes[-1].place if nodes else place) is None:
                raise PhysikaError(cause) from None
            calls = [n.place for n in nodes[:-1] if isinstance(n, s.Apply | s.GradOfCall)]
            callers = [f"\n  called from {at}" for at in dict.fromkeys(map(str, reversed(calls)))]
            raise PhysikaError(f"{fault_at(place, cause)}{''.join(callers[:5])}") from None

    def _evaluated(self, frame: FrameType | None, node: s.AST) -> Value:
        """An expression again, in the frame where a fault arose, unless it has effects."""
        reach = self.analysis.reach([node])
        if frame is None or reach.effects or reach.stores or reach.watches:
            raise LookupError
        tree = ast.fix_missing_locations(ast.Expression(CodeGenerator(self).expression(node)))
        with suspended(), np.errstate(all="ignore"):
            return eval(compile(tree, self.filename, "eval"), self.names | frame.f_locals)

    def run(self) -> None:
        copy_context().run(self._run)  # What its loops announce ends with it.

    def _run(self) -> None:
        with self.running(), suspended():
            if not self.analysis.traced:
                exec(self._main, self.names)
                return
            with recording() as tape:
                self._compactor = Compactor(tape)
                exec(self._main, self.names)
                tape.graph.settle()  # For its warnings.

    # The built-ins that need the program

    def print(self, *values: Value) -> None:
        for value in values:
            if value is not None:
                journal.show(value)

    def plot_trajectories(self, *curves: Value) -> None:
        self.plots.trajectories(*map(curve, curves))

    def simulate(self, step: Value, start: Value, count: Value, dt: Value) -> None:
        allowed(count := max(whole(count), 0) + 1, *shape_of(numeric(start)))
        state, samples = copy(numeric(start)), [_sample(start)]
        for _ in range(count - 1):
            samples.append(_sample(state := call(step, state)))
        with suspended():
            self.plots.evolution(np.arange(count) * plain(scalar(dt)), stack(samples))

    def animate(self, function: Value, *arguments: Value) -> None:
        """`function(fixed…, t)` from one time to another, with an optional count of frames."""
        routine, before = resolved(function, None)
        fixed = routine.least - len(before) - 1
        if fixed < 0 or len(arguments) - fixed not in (2, 3):
            raise Trap("`animate` takes f, all of f's arguments but its last, and two times.")
        start, stop, frames = (plain(scalar(x)) for x in (*arguments[fixed:], _FRAMES)[:3])
        allowed(frames := max(whole(frames), 2))
        times = np.linspace(start, stop, frames)
        samples = [_sample(call(function, *arguments[:fixed], t)) for t in times.tolist()]
        with suspended():
            self.plots.evolution(times, np.real(stack(samples)))

    def train(
        self, place: Place, model: Value, inputs: Value, targets: Value, epochs: Value, rate: Value
    ) -> Any:
        model, inputs, targets = training.checked(model, inputs, targets)
        reach = training.loss_reach(model)
        step = self.unit(("train", place, model.kind), partial(training.descent, place), reach).call
        trained = training.train(
            lambda model: step(model, inputs, targets, rate), model, whole(epochs), self.compact
        )
        for name, value in trained.fields.items():
            self.set_field(value, trained, name)
        return trained

    def evaluate(self, model: Value, inputs: Value, targets: Value) -> Any:
        model, inputs, targets = training.checked(model, inputs, targets)
        return training.loss(model, inputs, targets) / len(inputs)

    def odeint(self, *arguments: Value) -> Any:
        return self.unit("odeint()", _odeint, OF_THE_MACHINE["odeint"].reach).call(*arguments)


def _sample(value: Value) -> Any:
    """The present numbers, which later steps cannot change."""
    return np.array(plain(numeric(value)))[()]


def _odeint(rate: Value, start: Value, times: Value, *more: Value) -> Any:
    """The states at these times, of y′ = rate(y, t, more…) from y(times[0]) = start."""
    shape = shape_of(numeric(start))
    reach = resolved(rate, None)[0].reach
    if reach.effects and not reach.renews:
        raise Trap("`odeint` compiles its rate, which cannot draw or print. Step in a loop.")
    if not is_array(times) or times.ndim != 1 or len(times) < 2:
        raise Trap(f"`odeint` needs a vector of two or more times, not {described(times)}.")

    def flat(t: float, y: Array) -> Any:
        slope = numeric(call(rate, y.reshape(shape) if shape else y[0], t, *more))
        if shape_of(slope) != shape:
            raise Trap(f"The rate is {described(slope)}, and the state is {described(start)}.")
        return np.ravel(slope)

    solve = import_module("..integrate.ivp", __package__).solve_ivp
    solution = solve(flat, (times[0], times[-1]), np.ravel(numeric(start)), t_eval=times)
    if not solution.success:
        raise Trap(solution.message)
    return np.positive(solution.y.T).reshape(len(times), *shape)
