"""The Python API: `load`, and proxies for a program's globals, functions and instances."""

import inspect
import json
import keyword
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import DataError
from ..runtime.files import replacing
from ..trace.array import Traced, asarray, has_traced, lift, see
from ..trace.tape import active, current
from . import syntax as s
from .compiler.codegen import variable
from .compiler.renewal import with_parts_renewed
from .errors import PhysikaError, Trap
from .frontend.imports import with_imports
from .frontend.lowering import lower
from .frontend.parser import read
from .frontend.type_checker import check
from .machine import Machine, deep_stack
from .runtime import values, watching
from .runtime.display import Plots
from .runtime.values import Numeric, Value


def load(
    path: str | os.PathLike[str],
    *,
    run: bool = True,
    seed: int | None = None,
    plots: str | os.PathLike[str] | None = None,
) -> "Program":
    """Check a `.phyk` file and run it. Its functions and globals are the result's attributes.

    Args:
        run: False leaves the statements outside its functions for `Program.run`.
        seed: For its random variables.
        plots: A folder for its plots. By default they go to a window or, with no screen, to the
            current folder.
    """
    path = Path(path)
    with deep_stack():
        module = lower(with_imports(read(path), path.absolute().parent))
        check(module)
        module = with_parts_renewed(module)
        machine = Machine(module, Plots(path.stem, None if plots is None else Path(plots)), seed)
    program = Program(machine)
    if run:
        program.run()
    return program


def _inward(value: object) -> Any:
    """A Python value as the program's. An array is copied."""
    if isinstance(value, FunctionProxy | InstanceProxy):
        return value._value
    if type(value) is int or type(value) is float:
        return value
    if has_traced(value) and active() is not None:
        value = lift(see(value))
        return value.__copy__() if value.kind == "c" else asarray(value).__copy__()
    if isinstance(value, np.integer):
        return int(value)
    array = np.asarray(value)
    if array.dtype.kind not in "biufc":
        raise DataError(f"Physika takes numbers, arrays and its own functions, not {value!r:.60}.")
    return np.array(array, complex if array.dtype.kind == "c" else float)[()]


def _outward(machine: Machine, value: Value) -> Any:
    if isinstance(value, values.Procedure | values.Bound):
        return FunctionProxy(machine, value)
    if isinstance(value, values.Instance):
        return InstanceProxy(machine, value)
    if isinstance(value, values.Group):
        return tuple(_outward(machine, item) for item in value)
    if type(value) is Traced and not value.tape.open:
        return values.plain(value)
    return values.copied(value)


class FunctionProxy:
    """A function, method or class of a program. It can be differentiated like any other."""

    def __init__(self, machine: Machine, value: Value) -> None:
        self._machine, self._value = machine, value
        self._routine, self._before = values.resolved(value, None)
        self.__name__ = self._routine.name
        module = machine.module
        self._node: Any = module.functions.get(self.__name__) or module.classes.get(self.__name__)
        names = getattr(self._node, "parameters", None) or getattr(self._node, "fields", {})
        names = [name + "_" * keyword.iskeyword(name) for name in names][len(self._before) :]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])

    def __repr__(self) -> str:
        return f"<Physika function {self.__name__}{self.__signature__}>"

    def __call__(self, *args: object, **kwargs: object) -> Any:
        machine, routine = self._machine, self._routine
        if self._node is not None and (kwargs or len(args) != len(self.__signature__.parameters)):
            args = self.__signature__.bind(*args, **kwargs).args
        arguments = [*self._before, *map(_inward, args)]

        def run(*arguments: Value) -> Any:
            if routine.reach.watches and not current().graph.blocks:
                watching.watch_sources(current().graph)
            return values.call(routine, *arguments)

        with machine.running(getattr(self._node, "place", None)):
            tape = active()
            unit = machine.unit(("Python", routine), run, routine.reach, routine.reach.watches)
            if tape is None and not machine.analysis.traced:
                return _outward(machine, values.call(routine, *arguments))
            return _outward(machine, unit.call_in(tape, arguments, True))


class InstanceProxy:
    """An instance of a program's class, with its fields and methods. Calling it runs `λ`."""

    def __init__(self, machine: Machine, value: values.Instance) -> None:
        vars(self).update(_machine=machine, _value=value)

    _machine: Machine
    _value: values.Instance

    def __getattr__(self, name: str) -> Any:
        try:
            return _outward(self._machine, values.attribute(self._value, name))
        except Trap as error:
            raise AttributeError(str(error)) from None

    def __setattr__(self, name: str, value: object) -> None:
        self._value.fields[name] = _inward(value)

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return self.λ(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Physika {self._value.kind.name}>"


class Program:
    """Functions and globals are attributes, and items too: `program.θ`, `program["run"]`.

    Assigning one sets that global for later calls.
    """

    _machine: Machine

    def __init__(self, machine: Machine) -> None:
        vars(self)["_machine"] = machine

    def run(self) -> None:
        """Run the statements outside the functions."""
        self._machine.run()

    def numbers(self) -> Mapping[str, Any]:
        """The globals that are numbers or arrays."""
        names = s.assigned(self._machine.module.statements)
        found = {name: self._machine.names.get(variable(name)) for name in names if name != "i"}
        return {k: _outward(self._machine, x) for k, x in found.items() if values.is_numeric(x)}

    def dump(self, path: str | os.PathLike[str]) -> None:
        """Write `numbers` as JSON. A complex number is a pair, and inf or nan is null."""
        text = json.dumps({k: _listed(x) for k, x in self.numbers().items()}, ensure_ascii=False)
        with replacing(path) as temporary:
            temporary.write_text(text + "\n", "utf-8")

    def __getitem__(self, name: str) -> Any:
        machine = self._machine
        if variable(name) in machine.names:
            return _outward(machine, machine.names[variable(name)])
        if name in machine.routines:
            return FunctionProxy(machine, machine.routines[name])
        raise KeyError(name)

    def __setitem__(self, name: str, value: object) -> None:
        self._machine.names[variable(name)] = _inward(value)

    __setattr__ = __setitem__

    def __getattr__(self, name: str) -> Any:
        try:
            if name != "_machine":
                return self[name]
        except KeyError:
            pass
        raise AttributeError(f"The program has no function or global called {name!r}.")

    def __iter__(self) -> Iterator[str]:
        machine = self._machine
        prefix = variable("")
        yield from (name for name in machine.routines if "." not in name)
        yield from (name.removeprefix(prefix) for name in machine.names if name.startswith(prefix))

    def __dir__(self) -> list[str]:
        return [*self, "dump", "numbers", "run"]


def _listed(value: Numeric) -> Any:
    if type(value) is int:
        if value.bit_length() > 14_000:
            raise PhysikaError("An integer among the globals has too many digits to write.")
        return value
    array = np.asarray(value)
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], axis=-1)
    return np.where(np.isfinite(array), array, np.array(None)).tolist()
