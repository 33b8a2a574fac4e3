"""What to call in place of any callable while tracing. No shared module is ever patched."""

import builtins
import random
import types
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from ..errors import is_library, is_ours
from .array import Traced, attempt, has_traced, lift, map_traced, method_named, see
from .branches import contents_of, explore
from .foreign import call_foreign, call_replacement
from .handlers import handling
from .registry import is_labelled, method_replacement, replacement, rule
from .rewrite import HOOKS, rewritten
from .shadows import shadow
from .tape import active, showing


def adapt(function: Any) -> Any:
    """A callable that does what `function` does, and also takes traced values."""
    tape = active()
    if tape is None:
        return function
    kind = type(function)
    if kind is types.FunctionType and not is_library(function.__code__.co_filename):
        followed = as_users_code(function)
        return showing(False)(followed) if tape.showing else followed
    if kind is np.ufunc:
        return partial(_ufunc, function)
    if (traced := replacement(function)) is not None:
        return partial(_if_traced, traced, function)
    if kind is partial:
        return partial(adapt(function.func), *function.args, **function.keywords)
    if kind is types.MethodType or kind is types.BuiltinMethodType:
        return _method(function)
    if kind is StandIn or not callable(function):
        return function
    if isinstance(function, type):
        return _constructor(function)
    if kind is not types.FunctionType:
        if _is_users(call := kind.__call__):
            return partial(adapt(call), function)
        if (traced := method_replacement(function, "__call__")) is not None:
            return partial(_if_traced, partial(traced, function), function)
        # Behind a Numba dispatcher or functools.cache is a Python function.
        inner = getattr(function, "py_func", None) or getattr(function, "__wrapped__", None)
        if _is_users(inner) and not is_ours(kind):
            return partial(_unwrapped, inner, function)
    return function if is_ours(function) else partial(call_foreign, function)


def _is_users(function: Any) -> bool:
    return type(function) is types.FunctionType and not is_library(function.__code__.co_filename)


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
    if getattr(function, "__name__", "") in _SPELLING:
        map_traced(str, (args, kwargs))  # This refuses whatever may not become text.
    if any(type(x) is Traced for x in args):
        return attempt(function, function, *args, **kwargs)
    return function(*args, **kwargs)


_SHARED_GENERATORS = (random, "_inst"), (np.random.mtrand, "_rand")
_SPELLING = {"str", "repr", "ascii", "format", "format_map"}
_WRITERS = {"at", "copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"}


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
    elif _is_random(target):
        tape.draw(target)


def _is_random(value: Any) -> bool:
    module = str(type(value).__module__)
    return module == "random" or module.startswith("numpy.random")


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
    if _is_users(function := getattr(method, "__func__", None)):
        return partial(adapt(function), owner)
    name = getattr(method, "__name__", "")
    if type(owner) is np.ndarray:
        if writes := name in ("fill", "partition", "put", "sort"):
            _writing(owner)
        convert = shadow if writes else lift
        return partial(_if_traced, lambda *a, **k: getattr(convert(owner), name)(*a, **k), method)
    if (name == "rvs" or _is_random(owner)) and (tape := active()) is not None:
        shared = name == "rvs" or any(owner is vars(m)[key] for m, key in _SHARED_GENERATORS)
        tape.draw(None if shared else owner)
    if (traced := method_replacement(owner, name)) is not None:
        if is_labelled(owner) and has_traced(owner):
            return partial(attempt, traced, method_named(name), owner)
        return partial(_if_traced, partial(traced, owner), method)
    if isinstance(owner, list | dict | set | deque):
        if name not in ("get", "items", "keys", "values", "index", "count", "copy"):
            _writing(owner)
        return method
    if owner is builtins or isinstance(owner, str):
        return partial(_builtin, method)
    if is_ours(function):
        return method
    return partial(call_foreign, method)


def _constructor(cls: Any) -> Any:
    initialise = cls.__init__
    if not (_is_users(initialise) and type(cls) is type and cls.__new__ is object.__new__):
        if cls.__module__ == "builtins":
            return partial(_builtin, cls)
        return cls if is_ours(cls) else partial(call_foreign, cls)

    def construct(*args: Any, **kwargs: Any) -> Any:
        instance: Any = object.__new__(cls)
        # A dataclass's generated __init__ has no source in which to adapt this call.
        hooked = hasattr(cls, "__post_init__") and hasattr(instance, "__dict__")
        if hooked:
            vars(instance)["__post_init__"] = adapt(instance.__post_init__)
        adapt(initialise)(instance, *args, **kwargs)
        if hooked:
            del vars(instance)["__post_init__"]
        return instance

    return construct


def as_users_code(function: Any) -> Any:
    """A Python function, with its calls and branches followed, wherever its source lies."""
    code = function.__code__
    if HOOKS not in code.co_freevars:
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        new, namespace = rewritten(code, code.co_filename), function.__globals__
        if new is None:
            new, namespace = code, _Globals(namespace)
            cells = {name: _stand_in_cell(cell) for name, cell in cells.items()}
        cells[HOOKS] = types.CellType(import_module(".hooks", __package__))
        closure = tuple([cells[name] for name in new.co_freevars])
        original = function
        function = types.FunctionType(new, namespace, None, original.__defaults__, closure)
        function.__kwdefaults__ = original.__kwdefaults__
        if new is code:
            body = partial(_without_source, function)
            return partial(explore, code, handling()(body) if code.co_exceptiontable else body)
    return partial(explore, code, function)


# A function without source (from `exec` or a plain prompt) keeps its code, and runs
# on globals in which modules and functions are stand-ins.


def _without_source(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    _writing((*args, *kwargs.values(), *map(contents_of, function.__closure__ or ())))
    try:
        return function(*args, **kwargs)
    finally:
        function.__globals__.write_back()


class StandIn:
    """A module or a callable, whose functions are adapted when they are called."""

    def __init__(self, original: Any) -> None:
        object.__setattr__(self, "_original", original)

    def __getattr__(self, name: str) -> Any:
        if name == "dtype" and isinstance(self._original, type):
            return np.dtype(self._original)  # So that `dtype=float` works.
        return _stand_in(getattr(self._original, name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._original, name, value)

    def __instancecheck__(self, instance: Any) -> bool:
        return bool(adapt(isinstance)(instance, self._original))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args = tuple(map(_original, args))
        kwargs = {name: _original(value) for name, value in kwargs.items()}
        result = adapt(self._original)(*args, **kwargs)
        # Nothing sees such code assign into a plain array, so new arrays are traced from the start.
        new = getattr(self._original, "__name__", "") in _CREATORS and active() is not None
        real = type(result) is np.ndarray and result.dtype.kind in "fc"
        return lift(result) if new and real else result


_CREATORS = {"array", "copy", "eye", "identity"} | {
    name + like for name in ("zeros", "ones", "empty", "full") for like in ("", "_like")
}


def _original(value: Any) -> Any:
    return value._original if type(value) is StandIn else value


def _stand_in(value: Any) -> Any:
    if isinstance(value, type):
        wanted = replacement(value) is not None
    else:
        wanted = isinstance(value, types.ModuleType) or callable(value)
        wanted = wanted and not hasattr(value, "__getitem__") and not _reads_its_frame(value)
    return StandIn(value) if wanted and type(value) is not StandIn else value


def _reads_its_frame(value: Any) -> bool:
    return any(value is f for f in (eval, exec, locals, globals, vars))


def _stand_in_cell(cell: types.CellType) -> types.CellType:
    try:
        contents = cell.cell_contents
    except ValueError:  # Not assigned yet.
        return cell
    return cell if (new := _stand_in(contents)) is contents else types.CellType(new)


class _Globals(dict[str, Any]):
    """A function's globals and built-ins, as stand-ins."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        super().__init__(__name__=namespace.get("__name__"), __builtins__=builtins)
        # A function that is defined inside another without source has that one's stand-ins.
        self.namespace: dict[str, Any] = getattr(namespace, "namespace", namespace)

    def write_back(self) -> None:
        """Move the globals that the function has assigned to where they belong."""
        for name in self.keys() - {"__name__", "__builtins__"}:
            if (tape := active()) is not None:
                tape.touch(self.namespace)
            self.namespace[name] = self.pop(name)

    def __missing__(self, name: str) -> Any:
        value = self.namespace[name] if name in self.namespace else vars(builtins)[name]
        _writing(value)
        return _stand_in(see(value))
