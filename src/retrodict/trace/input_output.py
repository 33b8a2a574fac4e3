"""Which library code reads or changes what lies outside the program: files, clocks and screens."""

import sys

# The modules of Python whose functions do neither.
_PURE = {"builtins", "math", "cmath", "operator", "functools", "itertools", "copy", "dataclasses"}
_PURE |= {"collections", "types", "typing", "enum", "numbers", "fractions", "decimal", "statistics"}
_PURE |= {"bisect", "heapq", "re", "string", "contextlib", "warnings", "inspect", "abc", "json"}
_PURE |= {"datetime", "calendar", "array"}  # Their clocks go by name.
_WORLDLY = sys.stdlib_module_names - _PURE - {f"_{name}" for name in _PURE}
_SHOWING = {"print", "pprint", "warn", "log", "debug", "info", "warning", "error", "critical"}

# The beginnings of functions' names, in any library.
_INPUT = "read", "load", "genfromtxt", "fromfile", "getvalue"
_SAVING = "write", "save", "tofile", "to_csv", "to_excel"
_CHANGING = "now", "utcnow", "today", "sample", "rand"


def package_of(thing: object) -> str:
    """The package that defines a function, a class or an instance, or a method's instance."""
    owner = getattr(thing, "__self__", None)
    if owner is None or type(owner) is type(sys):
        module = getattr(thing, "__module__", None) or type(thing).__module__
    else:
        module = (owner if isinstance(owner, type) else type(owner)).__module__
    return str(module).partition(".")[0]


def _name(function: object) -> str:
    return str(getattr(function, "__name__", ""))


def is_random(value: object) -> bool:
    module = str(type(value).__module__)
    return module == "random" or module.startswith("numpy.random")


def is_input(function: object) -> bool:
    """Whether it may read what the program has written."""
    return _name(function).startswith(_INPUT) or package_of(function) == "subprocess"


def is_saving(function: object) -> bool:
    return _name(function).startswith(_SAVING)


def is_output(function: object) -> bool:
    """Whether all that it does is to print, log or write."""
    return _name(function) in _SHOWING or is_saving(function)


def is_worldly(thing: object) -> bool:
    """Whether a replay would miss something, if it left out a call or a look-up of this."""
    if is_random(getattr(thing, "__self__", None)):
        return False  # Its draws are noted.
    return package_of(thing) in _WORLDLY or _name(thing).startswith((*_INPUT, *_CHANGING))
