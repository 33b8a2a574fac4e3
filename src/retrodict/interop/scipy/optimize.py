"""SciPy's root finders as the implicit node.

A root is polished by Newton's method, so that its derivatives do not inherit a loose tolerance.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize

from ...errors import SolveError, user_place
from ...graph.function import Function, define
from ...graph.graph import CONSTANT, Floats, Graph, Indices, joined
from ...graph.operations import SUB
from ...trace.array import Traced, as_pythons, concrete, has_traced, lift
from ...trace.blame import as_python_would
from ...trace.python.library_calls import call_foreign
from ...trace.registry import calls_back, replaces
from ...trace.symbolic.branches import is_finite, require
from ...trace.tape import Tape, active, refuse, suspended
from ...transforms.opaque import example_values
from ...transforms.roots import MAX_UNKNOWNS, Root, polished, with_jacobian
from ...transforms.trees import ravel
from ...transforms.trials import held_warnings
from .callables import TracedCallable, UserCall, arguments_of, on_its_path, symbolic

_BRACKETING = "brentq", "brenth", "ridder", "bisect", "toms748"
_DERIVATIVES = "fprime", "fprime2", "jac"
_STARTS = "x0", "x1", "a", "b", "bracket"


class _Problem:
    """One call of a root finder, which can be made again on other numbers."""

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        self.name, self.options = name, options
        extra = options.pop("args", ())
        self.starts = {key: options.pop(key) for key in _STARTS if options.get(key) is not None}
        vector, self.unravel = ravel(self.starts, f"the start of {name}")
        self.numbers: Indices = lift(vector).flat_slots
        first = self.starts.get("x0", next(iter(self.starts.values()), 0.0))
        shape = () if name == "root_scalar" else np.shape(lift(first))
        self.shape = (int(np.prod(shape)),) if name in ("fsolve", "root") else shape
        paired = any(options.get(key) is True for key in _DERIVATIVES)
        keys = [next(iter(options)), *[key for key in _DERIVATIVES if callable(options.get(key))]]
        extra = extra if isinstance(extra, tuple) else (extra,)
        self.calls = {
            key: UserCall(options.pop(key), extra, self.shape, paired and key == keys[0])
            for key in keys
        }

    def run(self, functions: list[Callable[..., Any]], numbers: Floats) -> Any:
        """SciPy's own result."""
        given = dict(zip(self.calls, functions, strict=True)) | self.unravel(numbers.copy())
        try:
            return getattr(optimize, self.name)(**self.options | given)
        except (ValueError, RuntimeError) as error:
            raise as_python_would(error) from None

    def equations(self, traced: TracedCallable) -> Function:
        def body(graph: Graph, x: Indices, theta: Indices) -> list[Indices]:
            values = traced.function.inline(graph, x, theta)[0][: len(x)]
            return [graph.apply(SUB, values, x) if self.name == "fixed_point" else values]

        return define(body, *map(len, traced.function.inputs))


def _root_of(result: Any) -> Floats:
    """From any of SciPy's forms of result. NaN if that reports a failure."""
    x, *more = result if isinstance(result, tuple) else (result,)
    report = more[0] if len(more) == 1 else x
    succeeded = more[1] == 1 if len(more) == 3 else np.all(getattr(result, "converged", True))
    succeeded &= getattr(report, "success", getattr(report, "converged", True))
    root: Any = getattr(x, "x", getattr(x, "root", x))
    return np.ravel(root) * (1.0 if succeeded else np.nan)


def _with_root(result: Any, x: Traced, found: Any) -> Any:
    """SciPy's result, with the traced root, and whether there is one, in the place of its own."""
    if isinstance(result, tuple):
        items = [_with_root(result[0], x, found), *result[1:]]
        if len(items) == 2:
            items[1] = _with_root(items[1], x, found)
        if len(items) == 4:
            items[2] = 1 if found is True else np.where(found, 1, 5)
        return getattr(result, "_make", tuple)(items)
    if isinstance(result, optimize.RootResults | optimize.OptimizeResult):
        names = ("root", "converged") if hasattr(result, "root") else ("x", "success")
        result = copy.copy(result)
        result.update(zip(names, (_with_root(result[names[0]], x, found), found), strict=True))
        return result
    root = x.reshape(np.shape(result))
    return as_pythons(root) if type(result) is float else root


def _node(
    problem: _Problem, traced: list[TracedCallable], exact: bool, failure: str | None
) -> tuple[Root, Callable[[Floats], Any]]:
    """The node, and SciPy's result for its inputs. If `exact`, only a simple root will do."""
    equations = problem.equations(traced[0])
    linearised, ends = with_jacobian(equations), np.cumsum([len(f.parameters) for f in traced])

    def run(inputs: Floats) -> Any:
        *thetas, numbers = np.split(inputs, ends)
        with suspended():
            return problem.run([f.at(p) for f, p in zip(traced, thetas, strict=True)], numbers)

    def find(inputs: Floats) -> Floats:
        try:
            with held_warnings() as held:
                x = _root_of(run(inputs))
        except (ValueError, RuntimeError):
            return np.full(len(equations.inputs[0]), np.nan)
        better = polished(linearised, x, inputs[: ends[0]], np.abs(inputs[ends[-1] :]).max())
        return better if better is not None else x * (np.nan if exact or held else 1.0)

    return Root(equations, find, failure), run


def _in_a_model(
    tape: Tape, problem: _Problem, traced: list[TracedCallable], inputs: Indices
) -> Any:
    node, run = _node(problem, traced, bool(tape.derivatives or tape.call), None)
    x = Traced(tape, node(tape.graph, inputs))
    found = np.all(is_finite(x))
    is_bare = problem.name not in ("root", "root_scalar") and not problem.options.get("full_output")
    if problem.name not in ("fsolve", "root") and problem.options.get("disp", True):
        error = ValueError if problem.name in _BRACKETING else RuntimeError
        require(found, error(f"`{problem.name}` finds no root"))
    if is_bare:
        return _with_root(np.empty(problem.shape) if problem.shape else 0.0, x, found)
    with held_warnings():
        return _with_root(run(example_values(tape.graph, inputs)), x, found)


def _on_one_path(tape: Tape, problem: _Problem, failure: str) -> Any:
    """For a function that has loops or solves: SciPy sees its values, and only the last is kept."""

    def values(call: UserCall, x: Floats | float) -> Any:
        parts = [part.peek() for part in call(np.ravel(x).astype(float))]
        return tuple(parts) if call.paired else parts[0]

    tape.replayable, calls = False, problem.calls.values()
    numbers = tape.graph.value(problem.numbers)
    result = problem.run([partial(values, call) for call in calls], numbers)
    if not tape.derivatives:
        return result
    x = _root_of(result)
    traced = on_its_path(tape, next(iter(calls)), numbers[: len(x)] if np.isnan(x).any() else x)
    if not tape.differentiates(traced.parameters):
        return result
    equations, theta = problem.equations(traced), tape.graph.value(traced.parameters)
    if (root := polished(with_jacobian(equations), x, theta, np.abs(numbers).max(), 1e-6)) is None:
        raise SolveError(failure)
    node = Root(equations, lambda _: root, failure)
    return _with_root(result, Traced(tape, node(tape.graph, traced.parameters)), True)


def _find_root(name: str, /, *args: Any, **kwargs: Any) -> Any:
    original = getattr(optimize, name)
    if (tape := active()) is None:
        return original(*args, **kwargs)
    plainly = partial(call_foreign, original, *args, **kwargs)
    problem, graph = _Problem(name, arguments_of(original, args, kwargs)), tape.graph
    size = int(np.prod(problem.shape))
    if has_traced(problem.options) or problem.options.get("callback") or size > MAX_UNKNOWNS:
        return plainly()
    failure = (
        f"{user_place()}: `{name}` finds no simple root, so there is no derivative. Start it "
        "nearer, and check that the Jacobian is not singular there."
    )
    example = example_values(graph, problem.numbers)[:size]
    attempts = [symbolic(tape, call, example) for call in problem.calls.values()]
    traced = [f for f in attempts if f is not None]
    if len(traced) < len(attempts):
        return _on_one_path(tape, problem, failure) if tape.paths is None else plainly()
    inputs = joined([*[f.parameters for f in traced], problem.numbers])
    if graph.level(inputs) == CONSTANT:
        return plainly()
    if np.prod(traced[0].shapes[0]) != size:
        raise refuse(f"`{name}` has {size} unknowns and another number of equations", "Use rd.fit")
    if tape.paths is not None:
        return _in_a_model(tape, problem, traced, inputs)
    node, run = _node(problem, traced, True, failure)
    replayable, tape.replayable = tape.replayable, False  # Its caller may catch a failure.
    result = run(values := graph.value(inputs))
    if not np.isfinite(x := node.find(values)).all():
        if tape.differentiates(traced[0].parameters):
            raise SolveError(failure)
        return result
    tape.replayable = replayable
    node.remember(values, x, None)
    root = Traced(tape, node(graph, inputs))
    concrete(np.all(is_finite(root)))  # A replay then looks for it, even if nothing reads it.
    return _with_root(result, root, True)


for _name in (*_BRACKETING, "fsolve", "root", "root_scalar", "newton", "fixed_point"):
    replaces("scipy.optimize", _name)(calls_back(partial(_find_root, _name)))
