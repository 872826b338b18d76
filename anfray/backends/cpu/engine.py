"""Turns a module's text into callable addresses, by way of the disk cache."""

from __future__ import annotations

import functools
import itertools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from anfray.backends.cpu import cache, host
from anfray.backends.cpu.emitter import Module

_lock = threading.RLock()  # Held across a fork, so that the child never finds LLVM half way through something.
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
_libraries: dict[str, Code] = {}
_loaded: dict[int, Any] = {}  # What keeps each Code's memory mapped, by its number.
_dropped: list[int] = []
_numbers = itertools.count()


class Code:
    """Loaded machine code. `code[name]` is the address of an exported function, valid while this object lives."""

    def __init__(self, number: int, addresses: dict[str, int]) -> None:
        self.addresses = addresses
        # The collector may run anywhere, even inside LLVM, so the next load does the unloading.
        weakref.finalize(self, _dropped.append, number)

    def __getitem__(self, name: str) -> int:
        return self.addresses[name]


def load(module: Module) -> Code:
    """Names that the module only declares come from its `addresses`, its libraries, or the process."""
    text = str(module)
    key = cache.key_of(text, host.processor().triple, host.processor().name, host.processor().flags, _versions())
    with _lock:
        while _dropped:
            _loaded.pop(_dropped.pop()).close()
        addresses = dict(module.addresses)
        for name, write in module.libraries.items():
            addresses |= library(name, write).addresses
        image = cache.read(key)
        if image is None:
            image = _compile(text)
            cache.write(key, image)
        builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
        for name in module.declared:
            if name in addresses and name not in module.functions:
                builder.import_symbol(name, addresses[name])
        exports = [name for name, function in module.functions.items() if function.exported]
        for name in exports:
            builder.export_symbol(name)
        number = next(_numbers)
        tracker = _loaded[number] = builder.link(_linker(), f"anfray{number}")
        return Code(number, {name: tracker[name] for name in exports})


def library(name: str, write: Callable[[Module], object], start: Callable[[Code], None] = lambda code: None) -> Code:
    """Code that is loaded and started once, and stays for the life of the process."""
    with _lock:
        if name not in _libraries:
            module = Module()
            write(module)
            code = load(module)
            start(code)
            _libraries[name] = code
        return _libraries[name]


@functools.cache
def _versions() -> str:
    with open(__file__, encoding="utf-8") as source:  # It holds the pipeline and the options.
        return cache.key_of(llvmlite.__version__, str(llvm.llvm_version_info), source.read())


@functools.cache
def _machine(processor: host.Processor) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(processor.triple)
    return target.create_target_machine(processor.name, processor.flags, opt=2, reloc="pic", codemodel="small")


@functools.cache
def _linker() -> Any:
    _machine(host.processor())
    return llvm.create_lljit_compiler(use_jit_link=True)


def _compile(text: str) -> bytes:
    machine = _machine(host.processor())
    # A context keeps every constant that it has seen, so each module gets its own.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        with (
            llvm.create_pipeline_tuning_options(speed_level=1) as options,
            llvm.create_pass_builder(machine, options) as builder,
            llvm.create_new_module_pass_manager() as passes,
        ):
            passes.add_always_inliner_pass()
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.add_instruction_combine_pass()
            passes.add_loop_rotate_pass()
            passes.add_simplify_cfg_pass()
            passes.add_global_dead_code_eliminate_pass()
            passes.run(module, builder)
        image: bytes = machine.emit_object(module)
    return image
