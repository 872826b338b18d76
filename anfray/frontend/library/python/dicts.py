"""Making dicts, and their methods."""

from __future__ import annotations

from anfray.boundary.structure import DictView
from anfray.frontend.builder import Builder
from anfray.frontend.library.registry import method, rule
from anfray.frontend.values.base import Value, structure
from anfray.frontend.values.containers import DictValue, all_entries, all_items, as_key, new_dict, unpack
from anfray.frontend.values.protocols import with_contents
from anfray.frontend.values.types import class_of


@rule(dict)
def _dict(b: Builder, source: Value = (), /, **entries: Value) -> Value:
    result = new_dict(b, {})
    _update(b, result, source, **entries)
    return result


@method(dict, "update")
def _update(b: Builder, owner: DictValue, source: Value = (), /, **entries: Value) -> None:
    if class_of(source) is dict:
        pairs = list(all_entries(b, source).items())
    else:
        pairs = [(as_key(b, key), value) for key, value in (unpack(b, x, 2, None) for x in all_items(b, source))]
    owner.edit(b, lambda real: real.update(pairs, **entries), [*dict(pairs), *entries])


@method(dict, "copy")
def _copy_dict(b: Builder, owner: DictValue) -> Value:
    return with_contents(b, owner, lambda contents: new_dict(b, contents.as_dict()))


method(dict, "get")(lambda b, owner, key, default=None, /: owner.get(b, key, default))


def _keyed_method(name: str) -> None:
    @method(dict, name)
    def call(b: Builder, owner: DictValue, /, *args: Value) -> Value:
        known = [as_key(b, key) for key in args[:1]]
        return owner.edit(b, lambda real: getattr(real, name)(*known, *args[1:]))


for _name in "pop", "popitem", "setdefault", "clear", "__delitem__":
    _keyed_method(_name)
for _name in "keys", "values", "items":
    method(dict, _name)(lambda b, owner, kind=_name: structure(DictView, (owner,), kind))
