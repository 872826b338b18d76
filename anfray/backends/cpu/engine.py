"""Compiles a module's text to object code with LLVM."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from anfray.backends import cache
from anfray.backends.cpu import host, linker
from anfray.backends.cpu.codegen.emitter import Effort, LlvmModule

_linked: dict[int, Any] = {}  # What keeps the memory of code that LLVM has linked, by its number.
_dropped: list[int] = []
_numbers = itertools.count()


def build(module: LlvmModule) -> linker.Image:
    """Also loads the libraries that the module needs."""
    text = str(module)
    key = cache.key_of(_llvm_key(host.processor()), module.effort.name, text)
    with linker.lock:
        for name, write in module.libraries.items():
            linker.library(name, functools.partial(build_library, write))
        code = cache.read(key)
        if code is None:
            code = _compile(text, module.effort)
            cache.write(key, code)
    return linker.Image(code, module.exports, tuple(module.libraries), module.imports)


@functools.cache
def _llvm_key(processor: host.Processor) -> str:
    """All that object code depends on besides its text. So other versions of Python and NumPy share it."""
    versions = repr((llvmlite.__version__, llvm.llvm_version_info))
    return cache.key_of(versions, processor.triple, processor.name, processor.flags, Path(__file__).read_bytes())


def build_library(write: Callable[[LlvmModule], object]) -> linker.Image:
    module = LlvmModule()
    write(module)
    return build(module)


def load(module: LlvmModule) -> linker.LoadedCode:
    return linker.load(build(module))


def link(image: linker.Image, addresses: dict[str, int]) -> linker.LoadedCode:
    """Load object code of any format, with LLVM's linker."""
    while _dropped:
        _linked.pop(_dropped.pop()).close()
    builder = llvm.JITLibraryBuilder().add_object_img(image.code).add_current_process()
    for name, address in addresses.items():
        if name not in image.exports:
            builder.import_symbol(name, address)
    for name in image.exports:
        builder.export_symbol(name)
    number = next(_numbers)
    tracker = _linked[number] = builder.link(_jit(), f"anfray{number}")
    code = linker.LoadedCode(None, {name: tracker[name] for name in image.exports})
    weakref.finalize(code, _dropped.append, number)  # It may run inside LLVM, so the next link does the unloading.
    return code


@functools.cache
def _machine(processor: host.Processor, hurried: bool) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    target = llvm.Target.from_triple(processor.triple)
    level = 0 if hurried else 2
    return target.create_target_machine(processor.name, processor.flags, opt=level, reloc="pic", codemodel="small")


@functools.cache
def _jit() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True)


def _few_passes() -> Any:
    """Kernels come already vectorised."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    return passes


def _tuning() -> Any:
    """For LLVM's own passes, which are to leave loops as they are."""
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.slp_vectorization = True
    options.loop_vectorization = options.loop_interleaving = options.loop_unrolling = False
    return options


def _compile(text: str, effort: Effort) -> bytes:
    machine = _machine(host.processor(), effort is Effort.HURRIED)
    # A context keeps every constant that it has seen, so each module gets its own.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        with _tuning() as options, llvm.create_pass_builder(machine, options) as builder:
            passes = builder.getModulePassManager() if effort is Effort.THOROUGH else _few_passes()
            passes.run(module, builder)
            llvm.NewPassManager._dispose(passes)  # Closing it would not free it.
            passes.detach()
        code: bytes = machine.emit_object(module)
    return code
