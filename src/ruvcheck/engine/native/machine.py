"""LLVM text as a function that can be called."""

import ctypes
import sys
from functools import cache, lru_cache

import llvmlite.binding as llvm

from ruvcheck.core.arrays import Floats
from ruvcheck.engine.native.values import C_FUNCTIONS, INTRINSICS

_PASSES = """sroa instruction_combine simplify_cfg always_inliner sccp simplify_cfg
    loop_rotate loop_unroll instruction_combine new_gvn instruction_combine simplify_cfg"""
"""These give code as fast as LLVM's standard pipeline does, in a sixth of its time."""
_SUBSTITUTES = "exp2 exp10 __exp10 ldexp sincos __sincos_stret memset memcpy memmove bzero __bzero"
"""C functions that LLVM may call in place of those in the text, on a platform that has them."""


@cache
def _target() -> llvm.Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # On Windows, a function with a large frame calls __chkstk, which is in ntdll.
    for library in map(ctypes.CDLL, ("ntdll", "ucrtbase") if sys.platform == "win32" else (None,)):
        for name in (*INTRINSICS, *C_FUNCTIONS, *_SUBSTITUTES.split(), "__chkstk"):
            if hasattr(library, name):
                llvm.add_symbol(name, ctypes.cast(getattr(library, name), ctypes.c_void_p).value)
    return llvm.Target.from_triple(llvm.get_process_triple())


class Compiled:
    """Runs without the interpreter's lock, so several threads may call it, each with its own workspace."""

    def __init__(self, text: str) -> None:
        machine = _target().create_target_machine(opt=1, jit=True)
        module = llvm.parse_assembly(text)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        passes = llvm.create_new_module_pass_manager()
        for name in _PASSES.split():
            getattr(passes, f"add_{name}_pass")()
        passes.run(
            module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1))
        )
        self._owner = llvm.create_mcjit_compiler(module, machine)
        self._owner.finalize_object()
        self._entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._owner.get_function_address("entry"))

    def __call__(self, workspace: Floats) -> None:
        self._entry(workspace.ctypes.data)


compiled = lru_cache(maxsize=16)(Compiled)
"""Bootstrap runs share their text, and so their machine code."""
