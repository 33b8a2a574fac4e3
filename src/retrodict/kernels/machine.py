"""The JIT compiler: LLVM IR to machine code for this processor, loaded into this process."""

import ctypes
import itertools
import os
import re
import threading
from collections.abc import Callable
from functools import cache, lru_cache, wraps
from importlib import import_module
from typing import Any, TypeVar, cast

import llvmlite
import llvmlite.binding as llvm

from .cache import cached

F = TypeVar("F", bound=Callable[..., Any])

ENTRY = "entry"
SPECIAL = "scipy."  # The prefix of symbols that are functions of scipy.special.cython_special.

_LOCK = threading.RLock()  # A target machine and a JIT serve one caller at a time.
_NAMES = itertools.count()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
    )


def once(build: F) -> F:
    """As `functools.cache`, but threads that race all get the one result that is kept.

    Native code holds only addresses, so the loser's code would be unloaded while in use.
    """
    built: dict[tuple[Any, ...], Any] = {}

    @wraps(build)
    def kept(*arguments: object) -> Any:
        if arguments not in built:
            with _LOCK:
                if arguments not in built:
                    built[arguments] = build(*arguments)
        return built[arguments]

    return cast(F, kept)


@cache
def _features() -> str:
    return llvm.get_host_cpu_features().flatten()


@cache
def simd_width() -> int:
    """How many float64 fit in a vector register."""
    features = _features().split(",")
    return 8 if "+avx512f" in features else 4 if "+avx" in features else 2


@cache
def _target() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=_features(), opt=2, reloc="pic", jit=True
    )


@cache
def _jit() -> Any:
    """Arm's branches and addresses reach only so far, which the older linker does not heed."""
    is_arm = llvm.get_process_triple().startswith(("aarch64", "arm64"))
    return llvm.create_lljit_compiler(_target(), use_jit_link=is_arm and os.name != "nt")


def _machine_code(text: str, optimise: bool) -> bytes:
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = _target().triple, str(_target().target_data)
    if optimise:
        for value in (*module.functions, *module.global_variables):
            if not value.is_declaration and value.name != ENTRY:
                value.linkage = "internal"
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        passes = llvm.create_pass_builder(_target(), options)
        passes.getModulePassManager().run(module, passes)
    module.verify()
    return _target().emit_object(module)


def exported(capsule: object) -> tuple[bytes, int]:
    """The C signature and the address of a function in a Cython module's `__pyx_capi__`."""
    api = ctypes.pythonapi
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = name(capsule)
    return signature, pointer(("PyCapsule_GetPointer", api))(capsule, signature)


def _special(name: str) -> int:
    """The address of the float64 version of a function that SciPy exports for Cython."""
    for key, capsule in import_module("scipy.special.cython_special").__pyx_capi__.items():
        if re.fullmatch(rf"(__pyx_fuse_\d+)?{name}", key):
            signature, location = exported(capsule)
            if re.fullmatch(rb"double \((double, )+int __pyx_skip_dispatch\)", signature):
                return location
    raise LookupError(f"scipy.special.cython_special has no float64 {name}")


class Code:
    """A function in memory, which stays there for as long as this object lives."""

    def __init__(self, key: str, text: Callable[[], str], optimise: bool = False) -> None:
        host = (
            llvmlite.__version__,
            llvm.get_process_triple(),
            llvm.get_host_cpu_name(),
            _features(),
        )
        with _LOCK:
            image = cached(f"{host}\n{key}", lambda: _machine_code(text(), optimise))
            linker = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
            for name in set(re.findall(rf"@{re.escape(SPECIAL)}(\w+)", key)):
                linker.import_symbol(SPECIAL + name, _special(name))
            self._library = linker.export_symbol(ENTRY).link(_jit(), f"code{next(_NAMES)}")
        self.address: int = self._library[ENTRY]


@lru_cache(maxsize=256)
def load(text: str) -> Code:
    """The function `@entry` of a module whose text is already as simple as it should be."""
    return Code(text, lambda: text)
