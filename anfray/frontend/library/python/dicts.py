"""Making dicts, and their methods."""

from __future__ import annotations

from collections import Counter, defaultdict

from anfray.api.errors import Refusal
from anfray.boundary.containers import FACTORIES, MAPPINGS
from anfray.boundary.structure import MISSING, Compound, DictView, Fixed, Function
from anfray.frontend.builder import Builder
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.flow import loops
from anfray.frontend.flow.control import each
from anfray.frontend.guesses import NoRule
from anfray.frontend.library import kinds
from anfray.frontend.library.python import tables
from anfray.frontend.library.registry import method, rule
from anfray.frontend.values.base import Value, kind_of, structure
from anfray.frontend.values.containers import DictValue, all_entries, empty_dict, new_dict, unpack
from anfray.frontend.values.dicts import RuntimeDict, raise_key_error
from anfray.frontend.values.protocols import get_attribute, set_item, with_contents
from anfray.frontend.values.queries import is_known, is_structure
from anfray.frontend.values.types import class_of


@rule(dict)
def _dict(b: Builder, source: Value = (), /, **entries: Value) -> Value:
    if isinstance(source, RuntimeDict) and source.python_class is dict and not entries:
        return _copy_of_run_time(b, source)
    result = empty_dict(b)
    _update(b, result, source, **entries)
    return result


@method(dict, "update")
@method(RuntimeDict, "update")
def _update(b: Builder, owner: DictValue | RuntimeDict, source: Value = (), /, **entries: Value) -> None:
    if class_of(owner) is Counter:
        b.call(tables.count_into, owner, source, new_dict(b, entries))
        return
    if isinstance(source, DictValue) and isinstance(owner, DictValue):
        new = all_entries(b, source)
        owner.edit(b, lambda real: real.update(new), new)
    else:
        pairs = b.call(get_attribute(b, source, "items")) if class_of(source) in MAPPINGS else source

        def store(pair: Value) -> None:
            set_item(b, owner, *each(b, [pair], lambda option: unpack(b, option, 2, None)))

        if hasattr(class_of(source), "keys") and pairs is source:
            raise NoRule
        loops.for_each(b, pairs, store, loops.LoopInfo(), eager=isinstance(owner, DictValue))
    for name, value in entries.items():
        set_item(b, owner, name, value)


@method(dict, "copy")
def _copy_dict(b: Builder, owner: DictValue) -> Value:
    if b.site in b.guesses.kinds.by_site:
        return _dict(b, owner)
    return with_contents(b, owner, lambda contents: new_dict(b, contents.as_dict()))


@method(RuntimeDict, "copy")
def _copy_of_run_time(b: Builder, owner: RuntimeDict) -> Value:
    return owner.invoke(b, "copy", forms=[owner.type])


for _cls in dict, RuntimeDict:
    method(_cls, "get")(lambda b, owner, key, default=None, /: owner.get(b, key, default))


def _keyed_method(name: str) -> None:
    @method(dict, name)
    def call(b: Builder, owner: DictValue, /, *args: Value) -> Value:
        known = [owner.known_key(b, key) for key in args[:1]]
        return owner.edit(b, lambda real: getattr(real, name)(*known, *args[1:]))


for _name in "pop", "popitem", "setdefault", "clear", "__delitem__":
    _keyed_method(_name)
for _name in "keys", "values", "items":
    method(dict, _name)(lambda b, owner, kind=_name: structure(DictView, (owner,), kind))
    method(RuntimeDict, _name)(lambda b, owner, kind=_name: owner.view(kind))


@method(RuntimeDict, "pop")
def _pop(b: Builder, owner: RuntimeDict, key: Value, default: Value = MISSING, /) -> Value:
    return owner.look_up(b, "pop", key, lambda: raise_key_error(b, key) if default is MISSING else default)


@method(RuntimeDict, "__delitem__")
def _delete(b: Builder, owner: RuntimeDict, key: Value, /) -> None:
    _pop(b, owner, key, None if owner.python_class is Counter else MISSING)


@method(RuntimeDict, "setdefault")
def _setdefault(b: Builder, owner: RuntimeDict, key: Value, default: Value = None, /) -> Value:
    def store() -> Value:
        owner.set_item(b, key, default)
        return default

    return owner.look_up(b, "get", key, store)


@method(RuntimeDict, "popitem")
def _popitem(b: Builder, owner: RuntimeDict, /) -> Value:
    owner.count_change(b, removes=True)
    return owner.invoke(b, "popitem", forms=[x for x in owner.forms(b) if isinstance(x, Compound)], changes=True)


@method(RuntimeDict, "clear")
def _clear(b: Builder, owner: RuntimeDict, /) -> None:
    owner.count_change(b, removes=True)
    owner.change(b, "clear")


method(RuntimeDict, "most_common")(lambda b, owner, n=None: b.call(tables.most_common, owner, n))
method(RuntimeDict, "total")(lambda b, owner: b.call(sum, owner.view("values")))


@rule(defaultdict)
def _defaultdict(b: Builder, factory: Value, source: Value = (), /, **entries: Value) -> Value:
    if not kind_of(factory).is_callable:
        raise NoRule
    type_, is_real = kinds.type_at(b, defaultdict, (b.site, defaultdict)), any(factory is each for each in FACTORIES)
    if is_real:
        kinds.learn_forms(b, type_, [Fixed(factory)])
    elif not is_structure(factory, Function) or not is_known(factory.items):
        raise Refusal("the factory of this defaultdict uses variables of its function", "use get() with a default")
    elif b.heap.factories.setdefault(type_.detail, factory).detail is not factory.detail:
        raise Refusal("these defaultdicts have different factories", "give them the same one")
    made = call_python(b, "defaultdict", defaultdict, [factory] * is_real, forms=[type_], aliases=True)
    _update(b, made, source, **entries)
    return made


@rule(Counter)
def _counter(b: Builder, source: Value = (), /, **counts: Value) -> Value:
    made = call_python(b, "Counter", Counter, [], forms=[kinds.type_at(b, Counter, (b.site, Counter))], aliases=True)
    _update(b, made, source, **counts)
    return made
