"""What to call in place of any callable while tracing. No shared module is ever patched."""

import builtins
import dis
import logging
import random
import types
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from ...errors import is_library, is_ours
from ...graph.graph import SYMBOLIC
from ..array import Traced, attempt, example, has_traced, lift, map_traced, method_named, specimen
from ..input_output import is_random, is_saving, package_of
from ..registry import is_labelled, method_replacement, replacement, rule
from ..shadows import shadow
from ..symbolic.branches import explore
from ..tape import active
from ..text import UNKNOWN, call_minding_text, show
from .handlers import handling
from .library_calls import call_foreign, call_replacement
from .rewrite import HOOKS, NEED_THEIR_FRAME, is_instrumented, rewritten

Adapted = Callable[..., Any]

_FRAME_READERS = {id(vars(builtins)[name]) for name in NEED_THEIR_FRAME}
_SHARED_GENERATORS = (random, "_inst"), (np.random.mtrand, "_rand")
_DISPLAYS = {"pprint", "rich", "IPython", "_pytest"}
_WRITERS = {"at", "copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"}
_READING = {"get", "items", "keys", "values", "index", "count", "copy"}  # Of containers.
_LOOKING_UP = {"get", "index", "count", "pop", "setdefault"}


def adapt(function: Any) -> Any:
    """A callable that does what `function` does, and also takes traced values."""
    if active() is None:
        return function
    kind = type(function)
    if kind is np.ufunc:
        return partial(_ufunc, function)
    if is_users(function):
        return as_users_code(function)
    if kind is partial:
        return partial(adapt(function.func), *function.args, **function.keywords)
    if (traced := replacement(function)) is not None:
        return partial(call_minding_text, function, partial(_if_traced, traced, function))
    if kind is types.MethodType or kind is types.BuiltinMethodType:
        return _method(function)
    if not callable(function):
        return function
    if isinstance(function, type):
        return _constructor(function)
    if kind is not types.FunctionType:
        if is_users(call := kind.__call__):
            return partial(adapt(call), function)
        if (traced := method_replacement(function, "__call__")) is not None:
            return partial(_if_traced, partial(traced, function), function)
        # Behind a Numba dispatcher or functools.cache is a Python function.
        inner = getattr(function, "py_func", None) or getattr(function, "__wrapped__", None)
        if is_users(inner) and not is_ours(kind):
            return partial(call_minding_text, function, partial(_unwrapped, inner, function))
    elif hasattr(function, "dispatch"):  # Of functools.singledispatch.
        return lambda x, *args, **kwargs: adapt(function.dispatch(type(specimen(x))))(
            x, *args, **kwargs
        )
    return _library(function)


def is_users(function: Any) -> bool:
    return type(function) is types.FunctionType and not is_library(function.__code__.co_filename)


def _library(function: Adapted, call: Adapted = call_foreign) -> Adapted:
    """A function or a method that has no replacement."""
    if is_ours(getattr(function, "__func__", function)) or id(function) in _FRAME_READERS:
        return function
    package = package_of(function)
    if package in ("logging", "tqdm"):
        return partial(_log, function)
    if function is print or function is warnings.warn or package in _DISPLAYS:
        return partial(show, function, function)
    if is_saving(function) or package == "matplotlib":  # These may compute with what they get.
        return partial(show, function, partial(call, function))
    return partial(call_minding_text, function, partial(call, function))


def _log(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """These libraries format numbers themselves, and so get plain ones."""
    logger, level = getattr(function, "__self__", None), getattr(function, "__name__", "").upper()
    if isinstance(logger, logging.Logger) and level in ("DEBUG", "INFO"):  # noqa: SIM102
        if not logger.isEnabledFor(getattr(logging, level)):  # A snapshot watches its level.
            return None
    args, kwargs = map_traced(
        lambda x: _Placeholder() if x.level == SYMBOLIC else example(x), (args, kwargs)
    )
    return show(function, function, *args, **kwargs)


class _Placeholder(int):
    """What is logged in the place of a value that a model does not have yet."""

    def __float__(self) -> float:
        return np.nan

    def __repr__(self) -> str:
        return UNKNOWN


def _if_traced(traced: Callable[..., Any], plain: Any, /, *args: Any, **kwargs: Any) -> Any:
    if has_traced(args) or (kwargs and has_traced(kwargs)) or hasattr(traced, "calls_back"):
        return call_replacement(traced, plain, args, kwargs)
    if args and getattr(plain, "__name__", "") in _WRITERS:
        _writing(args[0])
    if kwargs:
        _writing(kwargs.get("out"))
    return plain(*args, **kwargs)


def _builtin(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Python's own functions work on traced values, if at all, by those values' methods."""
    if any(type(x) is Traced for x in args):
        return attempt(function, function, *args, **kwargs)
    return function(*args, **kwargs)


def _writing(target: Any) -> None:
    """Announce that code which tracing does not see may change `target`."""
    if (tape := active()) is None or tape.paths is None:
        return
    if type(target) is np.ndarray:
        tape.touch_plain(target)
    elif isinstance(target, list | dict | set | deque):
        tape.touch(target)
    elif type(target) is tuple:
        for item in target:
            _writing(item)
    elif isinstance(target, Iterator):
        tape.spoil()
    elif is_random(target):
        tape.draw(target)


def _ufunc(ufunc: np.ufunc, /, *args: Any, **options: Any) -> Any:
    if len(args) > ufunc.nin:
        args, options["out"] = args[: ufunc.nin], args[ufunc.nin :]
    if (has_traced(args) or (options and has_traced(options))) and active() is not None:
        return attempt(partial(rule(ufunc, "__call__"), ufunc), ufunc, *args, **options)
    if options:
        _writing(options.get("out"))
    return ufunc(*args, **options)


def _unwrapped(inner: Any, wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
    # In a model, what it writes into plain arrays must be seen too.
    tape = active()
    in_model = tape is not None and tape.paths is not None
    if has_traced((args, kwargs)) or (in_model and any(type(a) is np.ndarray for a in args)):
        return adapt(inner)(*args, **kwargs)
    return wrapper(*args, **kwargs)


def _method(method: Any) -> Any:
    owner = method.__self__
    if is_users(function := getattr(method, "__func__", None)):
        return partial(adapt(function), owner)
    name = getattr(method, "__name__", "")
    if type(owner) is np.ndarray:
        if writes := name in ("fill", "partition", "put", "sort"):
            _writing(owner)
        convert = shadow if writes else lift
        return partial(_if_traced, lambda *a, **k: getattr(convert(owner), name)(*a, **k), method)
    if (name == "rvs" or is_random(owner)) and (tape := active()) is not None:
        shared = name == "rvs" or any(owner is vars(m)[key] for m, key in _SHARED_GENERATORS)
        tape.draw(None if shared else owner)
    if (traced := method_replacement(owner, name)) is not None:
        if is_labelled(owner) and has_traced(owner):
            return partial(attempt, traced, method_named(name), owner)
        return partial(
            call_minding_text, method, partial(_if_traced, partial(traced, owner), method)
        )
    if isinstance(owner, list | dict | set | deque):
        if name not in _READING:
            _writing(owner)
        return partial(call_minding_text, method, method) if name in _LOOKING_UP else method
    return _library(method, _builtin if owner is builtins or type(owner) is str else call_foreign)


def _constructor(cls: Any) -> Any:
    initialise = cls.__init__
    is_usual = type(cls).__call__ is type.__call__ and cls.__new__ is object.__new__
    if not (is_users(initialise) and is_usual) or any(map(is_ours, cls.__mro__)):
        if issubclass(cls, BaseException):
            return cls
        return _library(cls, _builtin if cls.__module__ == "builtins" else call_foreign)

    def construct(*args: Any, **kwargs: Any) -> Any:
        adapt(initialise)(instance := object.__new__(cls), *args, **kwargs)
        return instance

    return construct


def as_users_code(function: Any) -> Any:
    """A Python function, with its calls and branches followed, wherever its source lies."""
    code = function.__code__
    if HOOKS in code.co_freevars:
        return partial(explore, code, function)
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    cells[HOOKS] = types.CellType(import_module(".hooks", __package__))
    new = code if is_instrumented(code) else rewritten(code, code.co_filename)
    new = new or import_module(".bytecode", __package__).instrumented(code, code.co_filename)
    closure = tuple([cells[name] for name in new.co_freevars])
    copy = types.FunctionType(new, function.__globals__, None, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return partial(explore, code, partial(_without_source, copy) if is_instrumented(new) else copy)


def _without_source(function: types.FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    """Bytecode does not announce what it assigns or catches, so that is done for the whole call."""
    code = function.__code__
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    if (tape := active()) is not None:
        for name in _assigned_outside(code):
            tape.touch(cells.get(name, function.__globals__))
    if dis.opmap["PUSH_EXC_INFO"] not in code.co_code[::2]:  # No handler.
        return function(*args, **kwargs)
    with handling(code):
        return function(*args, **kwargs)


@lru_cache(maxsize=4096)
def _assigned_outside(code: types.CodeType) -> list[str]:
    """The globals and the closure's variables that some code may assign."""
    steps = [s for s in dis.get_instructions(code) if s.opname in ("STORE_GLOBAL", "STORE_DEREF")]
    return [step.argval for step in steps if step.argval not in code.co_cellvars]
