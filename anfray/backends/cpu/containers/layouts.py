"""Choosing which kinds of container lie in memory of their own, and how."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from anfray.backends.cpu.containers import attributes, sequences, sorting, tables
from anfray.backends.cpu.containers.attributes import Attributes
from anfray.backends.cpu.containers.requests import Request, request_of
from anfray.backends.cpu.containers.sequences import Row
from anfray.backends.cpu.containers.tables import Table
from anfray.backends.cpu.containers.to_array import Conversion
from anfray.boundary.containers import CONTAINERS, MAPPINGS, SEQUENCES, containers_in, is_container
from anfray.boundary.schema import Form
from anfray.boundary.structure import Fixed
from anfray.ir.types import BOOL, INT, ObjectType, Type
from anfray.passes.families import DisjointSets
from anfray.vm.sunk import Step

Layout: TypeAlias = Row | Table | Attributes


class Layouts:
    """A kind is *real* if Python could see one of its containers before the unit has ended. The others have layouts."""

    def __init__(self, steps: Sequence[Step], inputs: Sequence[Type], outputs: Sequence[Type]) -> None:
        self.requests = {step: request for step in steps if (request := request_of(step))}
        self.factories: dict[ObjectType, tuple[Any, ...]] = {}  # What a defaultdict is made with.
        self._alike = DisjointSets[ObjectType]()
        self._forms: dict[ObjectType, list[Form]] = defaultdict(list)
        self._keys: dict[ObjectType, list[Form]] = defaultdict(list)
        self._real: set[ObjectType] = set()
        self._layouts: dict[ObjectType, Layout] = {}
        for request in self.requests.values():
            if request.subject.cls in SEQUENCES and (source := sequences.source_of(request)):
                self._alike.unite(request.subject, source)
        self._make_real(inputs)
        for request in self.requests.values():
            self._note(request)
        for kind, keys in self._keys.items():
            outlines = set(map(tables.outline_of, keys))
            self._make_real([kind] * (len(outlines) > 1 or None in outlines))
        self._make_real(kind for kind, forms in self._forms.items() if len(set(forms)) > attributes.MOST)
        # Counting cannot free a cycle. And the order of a set that has lost items depends on where they were.
        self._make_real(kind for kind in list(self._forms) if kind in self._inside([kind]))
        returned = self._inside(outputs).union(map(self._alike.find, containers_in(outputs)))
        emptied = (x.subject for x in self.requests.values() if x.subject.cls is set and x.name not in _KEEP_ORDER)
        self._make_real(kind for kind in emptied if kind in returned)
        self._spread(steps)

    def of(self, kind: ObjectType) -> Layout | None:
        if (kind := self._alike.find(kind)) in self._real:
            return None
        if kind not in self._layouts:
            name, forms = str(len(self._layouts)), self._forms[kind]
            if kind.cls in SEQUENCES:
                self._layouts[kind] = Row(name, forms)
            else:
                is_table = kind.cls in CONTAINERS
                self._layouts[kind] = Table(name, self._keys[kind], forms) if is_table else Attributes(name, forms)
        return self._layouts[kind]

    def row_of(self, kind: ObjectType) -> Row | None:
        return layout if isinstance(layout := self.of(kind), Row) else None

    def _make_real(self, types: Iterable[Type]) -> None:
        self._real.update(map(self._alike.find, containers_in(types)))

    def _note(self, request: Request) -> None:
        kind, cls = self._alike.find(request.subject), request.subject.cls
        if request.name == "order":
            for positions in containers_in(request.forms):
                self._forms[self._alike.find(positions)].append(INT)
        if request.name in ("array", "is", "order", "sort"):  # `_is_native` judges these, once all forms are known.
            return
        stored = (sequences if cls in SEQUENCES else tables if cls in CONTAINERS else attributes).stored_by(request)
        source = sequences.source_of(request) if cls in SEQUENCES else None
        if stored is None or (source and source.cls not in SEQUENCES):
            self._real.add(kind)
            return
        self._forms[kind] += stored
        if cls in (set, *MAPPINGS) and (key := tables.key_of(request)) is not None:
            self._keys[kind].append(key)
        if request.name == "new" and cls is defaultdict:
            given = tuple(arg.value for arg in request.args if isinstance(arg, Fixed))
            self._make_real([kind] * (self.factories.setdefault(kind, given) != given))

    def _inside(self, types: Iterable[Type]) -> set[ObjectType]:
        found: set[ObjectType] = set()
        pending = containers_in(types)
        for each in pending:
            inner = set(map(self._alike.find, containers_in(self._forms.get(self._alike.find(each), ())))) - found
            found |= inner
            pending += inner
        return found

    def _spread(self, steps: Sequence[Step]) -> None:
        """All that Python is given or gives is real, and so is all that a real container holds."""
        count = -1
        while count != len(self._real):
            count = len(self._real)
            for step in steps:
                if not self._is_native(step):
                    self._make_real(each.type for each in (*step.args, *step.results))
            self._real |= self._inside(list(self._real))

    def _is_native(self, step: Step) -> bool:
        if (request := self.requests.get(step)) is None or self.of(request.subject) is None:
            return False
        if request.name == "is":
            other = request.container_at(0)
            return request.is_like("c", BOOL) and other is not None and self.of(other) is not None
        if request.name in ("order", "sort"):
            row, made = self.row_of(request.subject), request.forms[0] if len(request.forms) == 1 else None
            gives = (
                made == Fixed(None)
                if request.name == "sort"
                else is_container(made) and made.cls is list and self.of(made)
            )
            return bool(gives) and row is not None and sorting.is_possible(request, row)
        return request.name != "array" or Conversion(request, self.row_of).is_possible


_KEEP_ORDER = ("new", "add", "__contains__", "__len__")  # Python's set is as if these alone had made it.
