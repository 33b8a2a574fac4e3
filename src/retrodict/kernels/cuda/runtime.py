"""CuPy: finding a GPU, moving arrays, and launching kernels. Nothing else here imports it."""

import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ...errors import DataError, DeviceError
from ...runtime.memory import SURELY_FITS, size_text

_BLOCK = 128  # Threads. A multiple of 32, as `add_up` needs.
_OR_CPU = 'Or pass device="cpu".'
_NO_MEMORY = 2  # The status, in CUDA's driver and in its runtime.
_CUPYS_PACKAGES = "cupy", "cupy_backends", "cuda"
_INTEGERS = int, np.integer

Launch = Callable[..., None]


def cupy() -> Any:
    try:
        return import_module("cupy")
    except ImportError as error:
        raise DeviceError(
            f'device="cuda" needs CuPy, which cannot be imported: {str(error).strip():.200}. From '
            f'a clone of Retrodict, run pip install ".[cuda]". {_OR_CPU}'
        ) from None


def check_device(device: object) -> int | None:
    """The number of the GPU that a user's `device` names, or None for the CPU."""
    if not isinstance(device, str) or not re.fullmatch(r"cpu|cuda(:\d+)?", device.lower()):
        raise DataError(f'device={device!r:.60} is unknown. Choose "cpu", "cuda" or "cuda:1".')
    if device.lower() == "cpu":
        return None
    cuda = cupy().cuda
    try:
        count = cuda.runtime.getDeviceCount()
    except cuda.runtime.CUDARuntimeError as error:
        raise DeviceError(
            f"No GPU can be used: {error}. Check that nvidia-smi lists one, with a driver for the "
            f"CUDA version that CuPy was built for. {_OR_CPU}"
        ) from None
    number = int(device[5:]) if device[5:] else cuda.runtime.getDevice()
    if number >= count:
        raise DeviceError(f"There is no {device!r}: GPUs count from 0, and there are {count}.")
    return number


@contextmanager
def using(gpu: int | None) -> Iterator[None]:
    """Work on a GPU, with its failures as DeviceError. For None, this does nothing."""
    if gpu is None:
        yield
        return
    try:
        with cupy().cuda.Device(gpu):
            yield
    except Exception as error:
        if not _is_cudas(error):
            raise
        cause = f"{error!s:.1000}".strip().rstrip(".")
        if isinstance(error, MemoryError) or getattr(error, "status", None) == _NO_MEMORY:
            raise DeviceError(
                f"The GPU has too little memory: {cause}. Solve a smaller problem, or free the "
                f"card of other work. {_OR_CPU}"
            ) from None
        raise DeviceError(
            f"CUDA failed: {cause}. Check the driver with cupy.show_config(). For a missing "
            f'library or header, run pip install ".[cuda]" in a clone of Retrodict. {_OR_CPU}'
        ) from None


def _is_cudas(error: Exception) -> bool:
    """CuPy loads each part of the toolkit at its first use, and raises plain errors without it."""
    origin = type(error).__module__
    if isinstance(error, RuntimeError | ImportError | OSError) and origin == "builtins":
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        origin = frame.f_globals.get("__name__", "")
    return origin.partition(".")[0] in _CUPYS_PACKAGES


def check_gpu_memory(size: float, what: str, cure: str) -> None:
    """Raise DeviceError unless `what` can have `size` more bytes on the current GPU."""
    if size > SURELY_FITS:
        free = cupy().cuda.runtime.memGetInfo()[0] + cupy().get_default_memory_pool().free_bytes()
        if size > free:
            raise DeviceError(
                f"{what} would need {size_text(size)} on the GPU, and {size_text(free)} is free. "
                f"{cure}. {_OR_CPU}"
            )


def is_remote(array: object) -> bool:
    """Whether an array is CuPy's."""
    module = type(array) is not np.ndarray and sys.modules.get("cupy")
    return bool(module) and isinstance(array, getattr(module, "ndarray", ()))


def fetch(array: Any) -> Any:
    """On the host."""
    return array.get() if is_remote(array) else array


def put(array: Any, remote: bool = True) -> Any:
    """On the current GPU and in C's order if `remote`, and otherwise as it is."""
    return cupy().asarray(array, order="C") if remote else array


def namespace(array: object) -> Any:
    """NumPy or CuPy, to make new arrays beside this one. Other NumPy functions take either."""
    return cupy() if is_remote(array) else np


@cache
def text_beside(module_file: str, name: str) -> str:
    """A file of CUDA C in the same folder as a module."""
    return Path(module_file).with_name(name).read_text("utf-8")


@lru_cache(256)
def _module(library: ModuleType, text: str) -> Any:
    """CuPy keeps the machine code on disk, and loads it on each GPU that it is used on."""
    return library.RawModule(
        # CuPy writes it in the locale's encoding. Only comments are not ASCII.
        code=(text_beside(__file__, "prelude.cu") + text).encode("ascii", "replace").decode(),
        options=("-std=c++17", "--disable-warnings"),  # Unused values would bury an error.
    )


def kernel(text: str, name: str) -> Launch:
    """`launch(count, *arguments)`, for a KERNEL whose arguments are Long, double or pointers."""
    function = _module(cupy(), text).get_function(name)

    def launch(count: int, *arguments: object) -> None:
        if count:
            passed = tuple(map(_argument, (count, *arguments)))
            function(((count + _BLOCK - 1) // _BLOCK,), (_BLOCK,), passed)

    return launch


def _argument(value: Any) -> Any:
    if isinstance(value, _INTEGERS):
        return np.int64(value)
    if isinstance(value, float):
        return np.float64(value)
    assert value.flags.c_contiguous
    return value
