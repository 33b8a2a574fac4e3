"""The one calling convention of native code, and how Python joins it.

A kernel is a structure whose first field is the address of `int64 f(void *arguments[])`.
`arguments[0]` is the structure itself; the inputs follow, then the outputs. The result is 0,
unless Python code that the kernel called has raised.
"""

import ctypes
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from functools import cache, cached_property
from typing import Any, ClassVar, Protocol, TypeAlias, TypeVar

import numpy as np

from ..graph.graph import Floats
from .machine import Code

T = TypeVar("T")
S = TypeVar("S", bound="Structure")


class Pointer(Protocol[T]):
    """What a native loop indexes. Python sets such a field with `Structure.hold` or `point`."""

    def __getitem__(self, index: int) -> T: ...
    def __setitem__(self, index: int, value: T) -> None: ...


Doubles: TypeAlias = Pointer[float]
Singles: TypeAlias = Pointer[float]
Integers: TypeAlias = Pointer[int]
ShortIntegers: TypeAlias = Pointer[int]
_FIELDS: dict[object, Any] = {
    "int": ctypes.c_int64,
    "float": ctypes.c_double,
    **dict.fromkeys(("Doubles", "Singles", "Integers", "ShortIntegers"), ctypes.c_void_p),
}
_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
_RAISED = threading.local()


class Structure(ctypes.Structure):
    """A record that Python and native loops share. Declare one with `@structure`.

    Each field is a word of 8 bytes, or another structure, which is embedded as in C.
    """

    kinds: ClassVar[dict[str, "str | type[Structure]"]]

    @classmethod
    @cache
    def word_of(cls, path: str) -> int:
        """How many words come before a field, such as "step.h"."""
        name, _, rest = path.partition(".")
        kind = cls.kinds[name]
        inner = 0 if isinstance(kind, str) or not rest else kind.word_of(rest)
        return getattr(cls, name).offset // 8 + inner

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        return {}

    def point(self, **addresses: int) -> None:
        """Set the pointers of these names."""
        for name, location in addresses.items():
            setattr(self, name, location)

    def hold(self, **arrays: np.ndarray) -> None:
        """Point the fields of these names to the arrays, and keep those alive."""
        self.arrays.update(arrays)
        self.point(**{name: address(array) for name, array in arrays.items()})


def structure(cls: type[S]) -> type[S]:
    """Give a `Structure` its annotations (as strings) for fields."""
    known = vars(sys.modules[cls.__module__])
    cls.kinds = {name: x if x in _FIELDS else known[x] for name, x in cls.__annotations__.items()}
    cls._fields_ = [(name, _FIELDS.get(kind, kind)) for name, kind in cls.kinds.items()]
    return cls


def address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def aligned(size: int) -> Floats:
    """Zeros from the start of a cache line, so that no vector straddles two."""
    memory = np.zeros(size + 8)
    return memory[-address(memory) // 8 % 8 :][:size]


def view(location: int, size: int) -> Floats:
    return np.frombuffer(memoryview((ctypes.c_double * size).from_address(location)))


def take_error() -> BaseException:
    """The exception for which a kernel has just returned 1 on this thread. It is given once."""
    return _RAISED.__dict__.pop("error")


class Kernel:
    """A kernel, and whatever must stay alive for it to work."""

    def __init__(
        self, function: int, *keep: object, state: ctypes.Structure | ctypes.Array | None = None
    ) -> None:
        self.state = (ctypes.c_int64 * 1)() if state is None else state
        self.address = function
        self.handle = ctypes.addressof(self.state)
        ctypes.c_int64.from_address(self.handle).value = function
        self._function = _FUNCTION(function)
        self._keep = keep

    @staticmethod
    def of(code: Code) -> "Kernel":
        return Kernel(code.address, code)

    def bind(self, *addresses: int) -> Callable[[], None]:
        """A Python function that calls the kernel on fixed memory, without the GIL."""
        arguments = (ctypes.c_int64 * (1 + len(addresses)))(self.handle, *addresses)

        def call() -> None:
            if self._function(arguments):
                raise take_error()

        return call

    def __call__(self, *arrays: np.ndarray) -> None:
        self.bind(*map(address, arrays))()


def callback(function: Callable[..., None], sizes: Sequence[int]) -> Kernel:
    """A kernel, for one thread at a time, that calls `function` with arrays of these sizes."""

    def serve() -> Generator[int, int, None]:
        # Ctrl-C strikes as soon as Python runs again. A function would not have entered its `try`
        # by then, and ctypes would discard the exception; a generator waits inside it.
        status = 0
        while True:
            try:
                while True:
                    pointers = (ctypes.c_int64 * (1 + len(sizes))).from_address((yield status))
                    function(*map(view, pointers[1:], sizes))
                    status = 0
            except GeneratorExit:
                return
            except BaseException as error:
                _RAISED.__dict__.setdefault("error", error)
                status = 1

    server = serve()
    next(server)
    pointer = _FUNCTION(server.send)
    return Kernel(ctypes.c_void_p.from_buffer(pointer).value or 0, pointer)
