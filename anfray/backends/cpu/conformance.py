"""Surveying a container at a few nanoseconds an item: a guess from a sample or an earlier call, checked in native code.

`boundary.survey` is the definition. A check may fail where that would agree, and then costs a survey of every item.
"""

from __future__ import annotations

import array
import ctypes
import itertools
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from anfray.backends.cpu import linker
from anfray.backends.cpu.signature import WRITABLE
from anfray.boundary.containers import CONTAINERS, MAPPINGS, is_container, pair
from anfray.boundary.schema import Form
from anfray.boundary.structure import Compound, Fixed
from anfray.boundary.survey import Contents, Findings, survey
from anfray.ir.types import ArrayType, ScalarType

# What a node asks of an item. Up to TUPLE, the item must first be of the node's class.
CLASS, FLOAT64, FLOAT32, ARRAY, RECORD, CONTAINER, TUPLE, WORD_OF_TEXT, SAME, ANY = range(10)
# How the items of a kind of container are reached.
LIST, ITERABLE, DICT, OBJECT = range(4)

_NANOSECONDS_FOR_AN_ITEM, _NANOSECONDS_TO_START = 4, 3000
_SAMPLE, _MOST_CHECKS = 40, 16
_WORTH_LOADING = 2e6  # Nanoseconds of surveys. Until then, a process that has only small containers needs no checks.

_stamps = itertools.count(1)


class _Surveyor:
    def __init__(self) -> None:
        self._checks: list[tuple[bool, _Check]] = []  # The latest first.
        self._spent = 0.0

    def __call__(self, container: Any, *, copies_records: bool) -> Findings:
        for for_records, check in self._checks:
            if (for_records, check.contents.cls) == (copies_records, type(container)) and (found := check(container)):
                return found
        found = survey(container, copies_records=copies_records, most=_SAMPLE)
        self._spent += found.nanoseconds
        if found.is_whole and self._spent < _WORTH_LOADING:
            return found
        if checked := self._checked(container, found.contents, copies_records):
            return checked
        if not found.is_whole:
            found = survey(container, copies_records=copies_records)
        return self._checked(container, found.contents, copies_records) or found

    def _checked(self, container: Any, contents: Contents, copies_records: bool) -> Findings | None:
        with suppress(_Inexpressible):
            if found := (check := _Check(contents))(container):
                self._checks = [(copies_records, check), *self._checks[: _MOST_CHECKS - 1]]
                return found
        return None


quick_survey = _Surveyor()


class _Inexpressible(Exception):
    pass


class _Check:
    """A table of nodes, as `support.conformance` lays them out."""

    def __init__(self, contents: Contents) -> None:
        self.contents, self._options = contents, 0
        self._kinds = [array.array("q", [0] * 5) for _ in contents.kinds]
        self._kept: list[Any] = []
        for node, (cls, forms) in zip(self._kinds, contents.kinds, strict=True):
            if cls not in CONTAINERS and any("__slots__" in vars(base) for base in cls.__mro__):
                raise _Inexpressible
            reach = LIST if cls is list else DICT if cls in MAPPINGS else ITERABLE if cls in CONTAINERS else OBJECT
            factories = [form for form in forms if cls is defaultdict and isinstance(form, Fixed)]
            options = [self._node(form) for form in forms if form not in factories]
            self._options += len(options)
            node[:4] = array.array("q", [reach, sum(id(x.value) for x in factories), len(options), self._row(options)])
        prototype = ctypes.PYFUNCTYPE(ctypes.c_int64, *[ctypes.py_object] * 2, *[ctypes.c_int64] * 4)
        self._run = prototype(linker.library("conformance", _build)["anfray.conforms"])

    def __call__(self, container: Any) -> Findings | None:
        root, shared = self._kinds[0].buffer_info()[0], dict[int, int]()
        shared[id(container)] = root
        items = self._run(container, shared, root, next(_stamps), self._options, self.contents.has_nan)
        if items < 0:
            return None
        return Findings(self.contents, shared.keys(), _NANOSECONDS_TO_START + _NANOSECONDS_FOR_AN_ITEM * items)

    def _row(self, words: Iterable[int]) -> int:
        self._kept.append(row := array.array("q", words))
        return row.buffer_info()[0]

    def _node(self, form: Form) -> int:
        def node(test: int, value: Any, count: int = 0, detail: int = 0) -> int:
            return self._row([test, id(value), count, detail, 0])

        if isinstance(form, Fixed):
            self._kept.append(form)
            return node(WORD_OF_TEXT if type(form.value) is str else SAME, form.value)
        if isinstance(form, Compound):
            parts = (
                form.items
                if form.detail is None
                else [pair(Fixed(k), x) for k, x in zip(form.detail, form.items, strict=True)]
            )
            return node(RECORD if form.cls is dict else TUPLE, form.cls, len(parts), self._row(map(self._node, parts)))
        if isinstance(form, ArrayType):
            if form.order != tuple(range(form.ndim)):
                raise _Inexpressible
            return node(ARRAY, np.ndarray, form.ndim, self._row([id(form.dtype.type), WRITABLE * bool(form.writable)]))
        if isinstance(form, ScalarType):
            if form.dtype.char in "eFD":
                raise _Inexpressible
            return node({"d": FLOAT64, "f": FLOAT32}.get(form.dtype.char, CLASS), form.cls)
        if is_container(form):
            return node(CONTAINER, form.cls, 0, self._kinds[form.detail].buffer_info()[0])
        return node(ANY if form.cls is object else CLASS, form.cls)


def _build() -> linker.Image:
    from anfray.backends.cpu import engine
    from anfray.backends.cpu.support.conformance import write_conformance

    return engine.build_library(write_conformance)
