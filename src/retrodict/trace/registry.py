"""Which library functions have a traced replacement.

Functions are registered by name and matched by identity, so nothing imports SciPy: if its module
has not been imported, none of its functions can be the one called.
"""

import sys
from collections import defaultdict
from collections.abc import Callable
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, TypeVar

TRACED = "retrodict.trace.array.Traced"

F = TypeVar("F", bound=Callable[..., Any])

# Replacements that need solvers lie in a higher layer, and are loaded when they may be wanted.
_PLUG_INS = {f"scipy.{name}": f"..interop.scipy.{name}" for name in ("optimize", "integrate")}

_FUNCTIONS: dict[str, list[tuple[str, Callable[..., Any]]]] = defaultdict(list)
_METHODS: dict[str, list[tuple[str, Callable[..., Any]]]] = defaultdict(list)


def replaces(module: str, *names: str) -> Callable[[F], F]:
    """Use the decorated function for `module.name` whenever an argument is traced."""

    def register(function: F) -> F:
        for name in names:
            _FUNCTIONS[name].append((module, function))
        return function

    return register


def calls_back(function: Any) -> Any:
    """Mark a replacement that is used even when no argument is visibly traced."""
    function.calls_back = True
    return function


def takes_pythons(function: Any) -> Any:
    """Mark a replacement that tells Python's numbers and lists from NumPy's."""
    function.takes_pythons = True
    return function


def replaces_method(owner: str, *names: str) -> Callable[[F], F]:
    """As `replaces`, for methods of the class `module.Class`; the instance is passed first."""

    def register(function: F) -> F:
        for name in names:
            _METHODS[name].append((owner, function))
        return function

    return register


@cache
def _load() -> None:
    import_module(".library", __package__)


def _find(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, None)


def replacement(function: Any) -> Callable[..., Any] | None:
    _load()
    name = getattr(function, "__name__", "")
    if plug_in := _PLUG_INS.get(str(getattr(function, "__module__", "")).rpartition("._")[0]):
        import_module(plug_in, __package__)
    for module, traced in _FUNCTIONS.get(name, ()):
        if _find(module, name) is function:
            return traced
    return None


def method_replacement(instance: Any, name: str) -> Callable[..., Any] | None:
    is_labelled(instance)  # That loads the rules for pandas.
    return _method(type(instance), name)  # type: ignore[arg-type]


def rule(instance: Any, name: str) -> Any:
    """The replacement of a method that is known to have one."""
    return _method(type(instance), name)  # type: ignore[arg-type]


@lru_cache(maxsize=1024)
def _method(cls: type, name: str) -> Callable[..., Any] | None:
    _load()
    for owner, traced in _METHODS.get(name, ()):
        if issubclass(cls, _find(*owner.rsplit(".", 1)) or ()):
            return traced
    return None


@lru_cache(maxsize=1024)
def _is_pandas(cls: type) -> bool:
    if not any(base.__module__.partition(".")[0] == "pandas" for base in cls.__mro__):
        return False
    import_module(".library.pandas", __package__)  # Not before users' code has imported pandas.
    _method.cache_clear()
    return _method(cls, "__traced__") is not None


def is_labelled(value: object) -> bool:
    """Whether a value is a pandas Series or DataFrame, or the array of a traced column."""
    return _is_pandas(type(value))  # type: ignore[arg-type]
