"""Instances of the user's classes, named tuples, and `super()`."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
from collections.abc import Sequence
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, NoReturn

from anfray.api.custom_gradients import Derivative
from anfray.api.errors import MOVE_IT_OUT, Refusal
from anfray.boundary.classes import defines, has_own, is_named_tuple, is_plain_class
from anfray.boundary.containers import new_object, own_attribute, pairs_in
from anfray.boundary.scan import UNREAD
from anfray.boundary.schema import Form
from anfray.boundary.structure import MISSING, UNBOUND, Fixed, Function, Method, Placed
from anfray.boundary.survey import ANYTHING
from anfray.frontend.builder import Args, Builder, Kwargs
from anfray.frontend.constants import require_known
from anfray.frontend.exceptions import new_exception
from anfray.frontend.fallback.python_calls import call_python
from anfray.frontend.flow.control import without_unions
from anfray.frontend.library import kinds
from anfray.frontend.values.base import Kind, Ref, Structure, Value, kind_of_class, structure
from anfray.frontend.values.containers import AnyTuple, as_next_translation_has_it, compare_entries, copied_into_a_list
from anfray.frontend.values.operators import Operator, class_attribute, identical, is_generated
from anfray.frontend.values.protocols import special_method, with_contents
from anfray.frontend.values.queries import is_plain_data, is_structure
from anfray.frontend.values.run_time_containers import Container, found_or, with_absent
from anfray.frontend.values.types import class_name, class_of


class HasUsersClass(Kind):
    has_special_methods = True

    def special_method(self, b: Builder, name: str) -> Value:
        found = class_attribute(b, self.python_class, name)
        return found if found is MISSING else bound(b, found, self.value, self.python_class)


@kind_of_class(where=is_named_tuple)
class NamedTupleValue(HasUsersClass, AnyTuple, Structure):
    def attribute(self, b: Builder, name: str) -> Value:
        is_own = has_own(self.cls, name) and type(inspect.getattr_static(self.cls, name)).__name__ != "_tuplegetter"
        if name in self.cls._fields and not is_own:
            return self.items[self.cls._fields.index(name)]
        found = MISSING if name in ("_replace", "_asdict") and not is_own else self.special_method(b, name)
        return super().attribute(b, name) if found is MISSING else found


class AnyInstance(HasUsersClass):
    """An object of a plain class. Its subclasses say where its attributes are kept."""

    def inherited(self, b: Builder, name: str) -> Value:
        """The attribute, where the object itself has none of that name."""
        cls = self.python_class
        found = class_attribute(b, cls, name)
        is_there = found is not MISSING and not isinstance(found, MemberDescriptorType)
        may_be_missed = not is_there or is_structure(found, property)
        has_fallback = may_be_missed and class_attribute(b, cls, "__getattr__") is not MISSING
        if is_there and not has_fallback:
            return bound(b, found, self, cls)
        if has_fallback or (found is MISSING and defines(cls, name)):
            raise Refusal(f"the attribute {name} of a {self.name} is not supported", "use a plain attribute")
        return MISSING

    def may_own(self, b: Builder, name: str) -> bool:
        """Whether an attribute of its own would be the one that is found."""
        if class_attribute(b, self.python_class, "__getattribute__") is not MISSING:
            raise Refusal(f"{self.name} has its own __getattribute__", "use plain attributes")
        class_attribute(b, self.python_class, name)  # Even if it is shadowed: it may become a property.
        return not _intercepts(self.python_class, name)

    def store(self, b: Builder, name: str, value: Value) -> None:
        raise NotImplementedError

    def set_attribute(self, b: Builder, name: str, value: Value, *, initialising: bool = False) -> None:
        cls = self.python_class
        found = class_attribute(b, cls, name)
        hook = "__delattr__" if value is UNBOUND else "__setattr__"
        if not initialising and class_attribute(b, cls, hook) is not MISSING:
            _refuse_or_freeze(b, cls, hook, name)
        if is_structure(found, property):
            if value is UNBOUND:
                raise Refusal("deleting a property is not supported", "call a method")
            if found.items[1] is None:
                b.fail(AttributeError(f"property '{name}' of '{cls.__name__}' object has no setter"))
            b.call(found.items[1], self, value)
            return
        if _intercepts(cls, name):
            raise Refusal(f"the attribute {name} has a descriptor", "use a plain attribute or a property")
        if not cls.__dictoffset__ and not isinstance(found, MemberDescriptorType):
            b.fail(AttributeError(f"'{cls.__name__}' object has no attribute '{name}'"))
        self.store(b, name, value)


@kind_of_class(where=is_plain_class)
class Instance(AnyInstance, Ref):
    def attribute(self, b: Builder, name: str) -> Value:
        def find(contents: Structure) -> Value:
            if not self.may_own(b, name) or name not in contents.detail:
                return self.inherited(b, name)
            return b.want(self, name) if (value := contents.as_dict()[name]) is UNREAD else value

        return with_contents(b, self, find)

    def store(self, b: Builder, name: str, value: Value) -> None:
        with_contents(b, self, lambda contents: _store(b, self, contents, name, value))

    def operate(self, b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
        is_namespace = self.cls is SimpleNamespace and not any(isinstance(x, Container) for x in operands)
        return compare_entries(b, op, operands) if is_namespace else NotImplemented

    def item_form(self, b: Builder) -> Form:
        return copied_into_a_list(b, self)

    def in_draft(self, b: Builder) -> Value:
        return as_next_translation_has_it(b, self)


@kind_of_class(where=is_plain_class)
class RuntimeInstance(AnyInstance, Container):
    """A real object, because a run-time container holds it."""

    def attribute(self, b: Builder, name: str) -> Value:
        forms = [form for key, form in pairs_in(self.forms(b)) if key == Fixed(name)]
        if not self.may_own(b, name) or not forms:
            return self.inherited(b, name)
        if ANYTHING in forms:
            raise Refusal(f"the attribute {name} of these objects is not supported", "keep plain data in it")

        def missing() -> Value:
            found = self.inherited(b, name)
            if found is MISSING:
                b.fail(AttributeError(f"'{self.name}' object has no attribute '{name}'"))
            return found

        return found_or(b, self.apply(b, "get", own_attribute, name, forms=with_absent(forms)), missing)

    def store(self, b: Builder, name: str, value: Value) -> None:
        def store() -> None:
            kinds.learn_forms(b, self.type, [kinds.form_of(b, (name, value))])
            self.apply(b, "set", object.__setattr__, name, value, forms=[Fixed(None)], changes=True)

        if value is UNBOUND:
            raise Refusal("an object in a growing container cannot lose an attribute", "set it to None")
        without_unions(b, [value], store)

    def operate(self, b: Builder, op: Operator, operands: Sequence[Value]) -> Value:
        if self.python_class is SimpleNamespace:
            raise Refusal(f"{op.symbol} on these namespaces is not supported", "compare their attributes")
        return NotImplemented


def _refuse_or_freeze(b: Builder, cls: type, hook: str, name: str) -> NoReturn:
    """The class has its own way to set or delete an attribute. Only that of a frozen dataclass is known."""
    declaring = next(base for base in cls.__mro__ if hook in vars(base))
    if _is_frozen(declaring) and (declaring is cls or name in vars(declaring)["__dataclass_fields__"]):
        b.fail(dataclasses.FrozenInstanceError(f"cannot assign to field '{name}'"))
    raise Refusal(f"{cls.__name__} has its own {hook}", "use a plain class or a dataclass")


def _is_frozen(cls: type) -> bool:
    return getattr(vars(cls).get("__dataclass_params__"), "frozen", False)


@kind_of_class(super)
class Super(Structure):
    """Items: the class to skip to, and the object or class that methods are bound to."""

    def attribute(self, b: Builder, name: str) -> Value:
        after, owner = self.items
        assert isinstance(after, type)
        cls = owner if isinstance(owner, type) else class_of(owner)
        if (found := class_attribute(b, cls, name, after)) is not MISSING:
            return bound(b, found, MISSING if owner is cls else owner, cls)
        if name == "__init__":
            return structure(Method, (object.__init__, owner))
        if hasattr(object, name) or not is_plain_class(cls):
            raise Refusal(f"super().{name} is not one of your own methods", "do without it, or call it outside")
        return MISSING


def bound(b: Builder, found: Value, owner: Value, cls: type) -> Value:
    """Python's descriptor protocol. `owner` is MISSING for a lookup on the class."""
    if isinstance(found, Structure):
        if found.cls is staticmethod:
            return found.items[0]
        if found.cls is classmethod:
            return structure(Method, (found.items[0], cls))
        if found.cls is property and owner is not MISSING:
            if found.items[0] is None:
                b.fail(AttributeError(f"this property of a '{cls.__name__}' object has no getter"))
            return b.call(found.items[0], owner)
        if found.cls in (Function, Placed, Derivative) and owner is not MISSING:
            return structure(Method, (found, owner))
    elif hasattr(class_of(found), "__get__") and not isinstance(found, type):
        raise Refusal(f"a {class_name(found)} attribute is not supported", "use a plain attribute, method or property")
    return found


def _intercepts(cls: type, name: str) -> bool:
    """Whether the class has a descriptor, other than a slot, that goes before an instance's own attribute."""
    found = inspect.getattr_static(cls, name, None)
    return inspect.isdatadescriptor(found) and not isinstance(found, MemberDescriptorType)


def _store(b: Builder, owner: Ref, contents: Structure, name: str, value: Value) -> None:
    attributes = contents.as_dict()
    if value is UNBOUND:
        if attributes.pop(name, MISSING) is MISSING:
            b.fail(AttributeError(name))
    else:
        attributes[name] = value
    b.heap.update(owner, contents, structure(owner.cls, tuple(attributes.values()), tuple(attributes)), [name])


def instantiate(b: Builder, cls: Any, args: Args, kwargs: Kwargs) -> Value:
    """None if it is no class whose instances the interpreter knows."""
    if issubclass(cls, BaseException):
        return new_exception(b, cls, args, kwargs)
    if issubclass(cls, enum.Enum) and len(args) == 1 and not kwargs:
        value = require_known(b, args[0], f"the value of a {cls.__name__}")
        if has_own(cls, "_missing_") and not (is_plain_data(value) and any(value == each.value for each in cls)):
            raise Refusal(f"{cls.__name__} has its own _missing_", "look the member up outside, and pass it")
        return b.evaluate(cls, value)
    if is_named_tuple(cls):
        if any("__new__" in vars(base) and "_fields" not in vars(base) for base in cls.__mro__[:-2]):
            raise Refusal(f"{cls.__name__} has its own __new__", "use a plain named tuple")
        return structure(cls, (*iter(b.evaluate(cls, *args, **kwargs)),))
    return _construct(b, cls, args, kwargs) if is_plain_class(cls) else None


def _new_instance(b: Builder, cls: type) -> Any:
    if b.site not in b.guesses.kinds.by_site:
        return b.heap.allocate(structure(cls, (), ()))
    return call_python(b, "object", new_object, [cls], forms=[kinds.type_at(b, cls, b.site)], aliases=True)


def _construct(b: Builder, cls: type, args: Args, kwargs: Kwargs) -> Value:
    if cls is SimpleNamespace and not args:
        namespace = _new_instance(b, cls)
        for name, value in kwargs.items():
            namespace.store(b, name, value)
        return namespace
    if class_attribute(b, cls, "__new__") is not MISSING or type(cls).__call__ is not type.__call__:
        raise Refusal(f"{cls.__name__} has its own __new__ or metaclass", MOVE_IT_OUT)
    if class_attribute(b, cls, "__del__") is not MISSING:
        raise Refusal(f"{cls.__name__} has a __del__, which would not run", "make the object outside, and pass it")
    if inspect.isabstract(cls):
        b.evaluate(object.__new__, cls)
    instance = _new_instance(b, cls)
    initialiser = special_method(b, instance, "__init__")
    if initialiser is not MISSING:
        is_none = identical(b, b.call(initialiser, *args, **kwargs), None)
        b.check(is_none, TypeError, "__init__() should return None")
    elif args or kwargs:
        b.fail(TypeError(f"{cls.__name__}() takes no arguments"))
    return instance


def initialised_by(function: Structure, args: Sequence[Value]) -> Any:
    """The dataclass whose generated `__init__` this is, if any."""
    if not args or not is_generated(structure(Method, (function, args[0]))):
        return None
    code = getattr(function.detail, "compiled", None)
    bases = class_of(args[0]).__mro__
    return next((base for base in bases if getattr(vars(base).get("__init__"), "__code__", None) is code), None)


def initialise_dataclass(b: Builder, cls: Any, args: Args, kwargs: Kwargs) -> None:
    """The generated `__init__` has no source."""
    instance, signature = args[0], inspect.signature(cls.__init__)
    assert isinstance(instance, AnyInstance)
    given = b.evaluate(signature.bind, *args, **kwargs).arguments
    fields = dataclasses.fields(cls)
    if set(list(signature.parameters)[1:]) - {field.name for field in fields}:
        raise Refusal(f"{cls.__name__} has an InitVar", "make the object outside, and pass it")
    for field in fields:
        if field.name in given:
            value = given[field.name]
        elif field.default is not dataclasses.MISSING:
            if not field.init and "__slots__" not in vars(cls):  # It stays an attribute of the class.
                continue
            value = b.capture(_defaults(field), "default")
        elif field.default_factory is not dataclasses.MISSING:
            value = b.call(b.capture(_defaults(field), "default_factory"))
        else:
            continue
        instance.set_attribute(b, field.name, value, initialising=_is_frozen(cls))
    if "__post_init__" in cls.__init__.__code__.co_names:
        b.call(special_method(b, instance, "__post_init__"))


@functools.lru_cache(maxsize=1024)
def _defaults(field: dataclasses.Field[Any]) -> SimpleNamespace:
    """A dataclass field's defaults, as the variables of a namespace."""
    return SimpleNamespace(default=field.default, default_factory=field.default_factory)
