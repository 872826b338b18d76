"""Making real containers of those that a unit returns. Each is made once, and its header then holds it."""

from __future__ import annotations

import functools
import sys
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from anfray.backends.cpu.codegen.emitter import LlvmFunction, LlvmValue
from anfray.backends.cpu.codegen.types import I32, PTR, VOID
from anfray.backends.cpu.constants import Made
from anfray.backends.cpu.containers.attributes import Attributes
from anfray.backends.cpu.containers.layouts import Layout, Layouts
from anfray.backends.cpu.containers.sequences import Row
from anfray.backends.cpu.containers.tables import Table
from anfray.backends.cpu.interop.making import Maker
from anfray.backends.cpu.natives.step import Parts
from anfray.backends.cpu.signature import WORD
from anfray.backends.cpu.support.objects import Object, new_reference, none, raised_if
from anfray.backends.cpu.support.records import Header, Owner, call
from anfray.boundary.containers import is_container, new_object
from anfray.boundary.schema import Form
from anfray.ir.types import INT, ObjectType


class Exporter:
    def __init__(self, layouts: Layouts, place_of: Callable[[Any], int]) -> None:
        self._layouts, self._place_of = layouts, place_of

    def export(self, state: LlvmValue, value: Parts) -> None:
        """In a function that returns a status."""
        if not is_container(kind := value.type) or (layout := self._layouts.of(kind)) is None:
            return
        f, write = state.function, functools.partial(self._write, kind, layout)
        function = f.module.shared(f"export.{layout.name}.{kind.cls.__name__}", I32, [PTR, PTR], write)
        raised_if(f.call(function, I32, state, value.owner).ne(0))

    def _write(self, kind: ObjectType, layout: Layout, f: LlvmFunction, state: LlvmValue, header: LlvmValue) -> None:
        with f.when(header.eq(0)):
            f.ret(0)
        with f.when(Owner.object.get(header).ne(0)):
            f.ret(0)
        call(f, "anfray.take_gil", VOID, state)
        maker = Maker(state, self._place_of)
        if isinstance(layout, Row):
            self._sequence(maker, kind, layout, header)
        elif isinstance(layout, Table):
            self._table(maker, kind, layout, header)
        else:
            self._object(maker, kind, layout, header)
        f.ret(0)

    def _item(self, maker: Maker, cases: Iterator[tuple[Form, list[Parts]]]) -> LlvmValue:
        made = maker.f.variable(PTR, 0)
        for form, leaves in cases:
            for leaf in leaves:
                self.export(maker.state, leaf)
            made.set(maker.of_form(form, leaves))
        return made.get()

    def _sequence(self, maker: Maker, kind: ObjectType, row: Row, header: LlvmValue) -> None:
        f, length = maker.f, Header.length.get(header)
        Owner.object.set(header, items := maker.new("PyList_New", length))
        with f.range(0, length) as position:
            item = self._item(maker, row.cells.cases(row.cell(header, position)))
            f.store(Object.list_items.get(items) + position * WORD, item)
        if kind.cls is deque:
            limit = f.variable(PTR)
            with f.when(Header.limit.get(header) < 0) as otherwise:
                limit.set(new_reference(f, none(f)))
                otherwise()
                limit.set(maker.leaf(Parts(INT, (Header.limit.get(header),))))
            Owner.object.set(header, maker.called(maker.constant(deque), [new_reference(f, items), limit.get()]))
            maker.drop(items)

    def _table(self, maker: Maker, kind: ObjectType, table: Table, header: LlvmValue) -> None:
        f = maker.f
        factory = [new_reference(f, maker.constant(each)) for each in self._layouts.factories.get(kind, ())]
        Owner.object.set(header, made := maker.called(maker.constant(kind.cls), factory))
        for entry in table.each_entry(header):
            parts = [self._item(maker, table.key_cases(maker.state, entry))]
            parts += [] if kind.cls is set else [self._item(maker, table.cells.cases(table.cell(entry)))]
            status = call(f, "PySet_Add" if kind.cls is set else "PyDict_SetItem", I32, made, *parts)
            maker.drop(*parts)
            raised_if(status < 0)

    def _object(self, maker: Maker, kind: ObjectType, layout: Attributes, header: LlvmValue) -> None:
        f = maker.f
        made = maker.called(maker.constant(new_object), [new_reference(f, maker.constant(kind.cls))])
        Owner.object.set(header, made)
        for name, cases in layout.in_order(header):
            value = self._item(maker, cases)
            status = call(f, "PyObject_GenericSetAttr", I32, made, maker.constant(Made(sys.intern, (name,))), value)
            maker.drop(value)
            raised_if(status < 0)
