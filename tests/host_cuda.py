"""A stand-in for CuPy, so that the code for a GPU runs where there is none.

Each kernel's text must compile under NVRTC, and then a C++ compiler builds the same text for the
host. Its arrays are as strict as CuPy's: they do not mix with NumPy's or turn into them, they have
only the functions, arguments and methods that CuPy has, and a reduction gives an array. Memory
starts as rubbish, and each launch takes its threads in another order.
"""

import ctypes
import hashlib
import inspect
import re
import subprocess
import types
from contextlib import nullcontext, suppress
from functools import cache, partial
from pathlib import Path

import cupy
import numpy as np
from cupy.cuda import nvrtc

from retrodict.kernels.cache import folder
from retrodict.runtime.files import replacing

nvrtc.getVersion()  # Loads the library while `cupy` is still the real one.
HEADER = Path(__file__).with_name("host_cuda.h")
MOVED = {"up": 0, "down": 0}  # Bytes, between the host and the device.
ORDERS = np.random.default_rng(0)  # Of threads.
CHECK_WITH_NVRTC = True  # Tests of many kernels that differ only in their models turn this off.
_ADDED = "-ftz=true", "--device-as-default-execution-space"  # To the options, by CuPy.


def _plain(value, strict=True):
    if isinstance(value, list | tuple):
        return type(value)(_plain(each, strict) for each in value)
    if isinstance(value, dict):
        return {key: _plain(each, strict) for key, each in value.items()}
    if isinstance(value, np.ndarray) and strict:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return value.host if isinstance(value, ndarray) else value


def _wrapped(value):
    if isinstance(value, list | tuple):
        return [*map(_wrapped, value)] if isinstance(value, list) else (*map(_wrapped, value),)
    return ndarray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _call(function, theirs, *args, **kwargs):
    """NumPy's `function`, if CuPy's own takes these arguments."""
    if inspect.isfunction(theirs):
        inspect.signature(theirs).bind(*args, **kwargs)
    with np.errstate(all="ignore"):
        result = function(*_plain(args), **_plain(kwargs))
    if function is np.empty or function is np.empty_like:
        result[...] = np.nan if result.dtype.kind == "f" else 1 << 30
    return _wrapped(result)


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, host):
        self.host = host

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        if method != "__call__" or any(isinstance(x, list | tuple) for x in args):
            return NotImplemented
        return _call(ufunc, getattr(cupy, ufunc.__name__), *args, **kwargs)

    def __array_function__(self, function, kinds, args, kwargs):
        module = cupy.linalg if "linalg" in function.__module__ else cupy
        if function is np.array_equal:  # CuPy's gives an array too.
            return _wrapped(np.bool_(function(*_plain(args))))
        return _call(function, getattr(module, function.__name__), *args, **kwargs)

    def __getattr__(self, name):
        if name.startswith("_") or name in ("data", "tobytes", "tolist", "flat"):
            raise AttributeError(name)
        getattr(cupy.ndarray, name)
        found = getattr(self.host, name)
        if not callable(found):
            return _wrapped(found) if name in ("T", "mT") else found

        def method(*args, **kwargs):
            assert not {"initial", "where"} & set(kwargs), "CuPy's reductions lack these."
            return _call(found, None, *args, **kwargs)

        return method

    def __getitem__(self, index):
        return _wrapped(self.host[_plain(index)])

    def __setitem__(self, index, value):
        assert not isinstance(value, list | tuple)
        self.host[_plain(index)] = _plain(value)

    def __len__(self):
        return len(self.host)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def get(self):
        MOVED["down"] += self.host.nbytes
        return self.host.copy()

    def item(self):
        return self.get().item()

    def __bool__(self):
        return bool(self.item())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __format__(self, spec):
        return format(self.get(), spec)


def asarray(value, dtype=None, order=None):
    if isinstance(value, ndarray):
        return ndarray(np.asarray(value.host, dtype, order))
    host = np.array(value, dtype, order=order or "A")  # Fortran's order is kept.
    MOVED["up"] += host.nbytes
    return ndarray(host)


class RawModule:
    def __init__(self, code, options=()):
        self.library = _built(code, tuple(options), CHECK_WITH_NVRTC)

    def get_function(self, name):
        run = getattr(self.library, f"run_{name}")
        run.restype = ctypes.c_char_p
        return partial(_launch, run, run(ctypes.c_long(0), None, None).decode().split())


def _launch(run, signature, grid, block, arguments):
    assert 0 < grid[0] < 2**31
    assert block[0] % 32 == 0
    assert all(isinstance(a, ndarray | np.generic) for a in arguments)
    kinds = ["*" * isinstance(a, ndarray) + a.dtype.str[1:].replace("u", "i") for a in arguments]
    assert kinds == signature
    held = [np.array(a.host.ctypes.data if isinstance(a, ndarray) else a) for a in arguments]
    pointers = (ctypes.c_void_p * len(held))(*[each.ctypes.data for each in held])
    order = ORDERS.permutation(grid[0] * block[0])
    run(ctypes.c_long(len(order)), ctypes.c_void_p(order.ctypes.data), pointers)


@cache
def _built(code, options, with_nvrtc):
    names = re.findall(r"^KERNEL\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\(", code, re.MULTILINE)
    entry = (
        'extern "C" const char* run_{0}(long n, long* order, void** arguments) '
        "{{ return launch_on_host({0}, n, order, arguments); }}"
    )
    text, header = "\n".join([code, *map(entry.format, names)]), _precompiled_header()
    path = _cached(f"{header}{with_nvrtc}{text}", ".so")
    if not path.exists():
        if with_nvrtc:
            compile_with_nvrtc(code, options)
        _compile(path, "-include", header, "-shared", "-xc++", "-", text=text)
    return ctypes.CDLL(path)


@cache
def _precompiled_header():
    """That saves a third of a kernel's compiling. A compiler that cannot use it reads the text."""
    text = HEADER.read_text()
    path = _cached(text, ".h")
    if not (compiled := path.with_suffix(".h.gch")).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as copy:
            copy.write_text(text)
        _compile(compiled, "-xc++-header", path)
    return path


def _cached(key, suffix):
    return folder() / "host_cuda" / (hashlib.sha256(key.encode()).hexdigest()[:32] + suffix)


def _compile(path, *options, text=""):
    with replacing(path) as output:
        command = ["c++", "-std=c++17", "-O0", "-fPIC", *options, "-o", output]
        subprocess.run(command, input=text.encode(), check=True)


def compile_with_nvrtc(code, options, architecture="compute_80"):
    """The PTX."""
    program = nvrtc.createProgram(code, "kernel.cu", [], [])
    try:
        with suppress(nvrtc.NVRTCError):
            nvrtc.compileProgram(program, [f"-arch={architecture}", *options, *_ADDED])
            return nvrtc.getPTX(program).decode()
        raise cupy.cuda.compiler.CompileException(nvrtc.getProgramLog(program), code, "", options)
    finally:
        nvrtc.destroyProgram(program)


class _StandIn(types.ModuleType):
    def __getattr__(self, name):
        theirs = getattr(cupy, name)
        found = getattr(np, name)
        return (
            partial(_call, found, theirs)
            if callable(found) and not isinstance(found, type)
            else found
        )


def stand_in(free=8 << 30):
    """The module, with one card that has so many bytes free."""
    module, real = _StandIn("cupy"), cupy.cuda
    runtime = types.SimpleNamespace(
        CUDARuntimeError=real.runtime.CUDARuntimeError,
        getDeviceCount=lambda: 1,
        getDevice=lambda: 0,
        memGetInfo=lambda: (free, free),
        deviceSynchronize=lambda: None,
    )
    module.cuda = types.SimpleNamespace(
        Device=nullcontext,
        runtime=runtime,
        memory=real.memory,
    )
    module.ndarray, module.asarray, module.RawModule = ndarray, asarray, RawModule
    module.get_default_memory_pool = lambda: types.SimpleNamespace(free_bytes=lambda: 0)
    return module
