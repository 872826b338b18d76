"""What can be called: the user's functions, methods, and the wrappers around them."""

from __future__ import annotations

import functools
from contextlib import nullcontext, suppress

from anfray.api.custom_gradients import Derivative, Request, custom_vjp
from anfray.api.errors import Refusal
from anfray.api.targets import Target
from anfray.boundary.reconstruct import Invoke, Reconstruction
from anfray.boundary.structure import BuiltinMethod, Compound, Fixed, Function, Identity, Method, Placed
from anfray.frontend.builder import Args, Builder, Kwargs
from anfray.frontend.flow.control import each
from anfray.frontend.flow.functions import call_function
from anfray.frontend.library import polyfills
from anfray.frontend.library.calls import call_builtin_method
from anfray.frontend.library.derivatives import call_custom, call_derivative
from anfray.frontend.reconstruct import Reconstructor
from anfray.frontend.syntax.interpreter import Interpreter
from anfray.frontend.syntax.source import Code
from anfray.frontend.values.base import Structure, Value, kind_of_class
from anfray.frontend.values.objects import initialise_dataclass, initialised_by
from anfray.frontend.values.queries import is_array


class _Callable(Structure):
    @property
    def is_callable(self) -> bool:
        return True

    def call(self, b: Builder, args: Args, kwargs: Kwargs) -> Value:
        return each(b, self.items, lambda *items: self.with_parts(items).enter(b, args, kwargs))

    def enter(self, b: Builder, args: Args, kwargs: Kwargs) -> Value:
        """`call`, where no item is a Union."""
        raise NotImplementedError


@kind_of_class(Function)
class FunctionValue(_Callable):
    """Its detail is a `Code`, and its cells are in the order of that code's free names."""

    def attribute(self, b: Builder, name: str) -> Value:
        raise Refusal("the attributes of a function are not supported", "keep the value in a variable")

    def enter(self, b: Builder, args: Args, kwargs: Kwargs) -> Value:
        if (cls := initialised_by(self, args)) is not None:
            initialise_dataclass(b, cls, args, kwargs)
            return None
        assert isinstance(b, Interpreter)
        return call_function(b, self, args, kwargs)

    def describe(self, to: Reconstructor) -> Reconstruction:
        # A pause needs only a function that does the same.
        with suppress(Refusal) if to.is_for_a_pause else nullcontext():
            if (original := to.original(self)) is not None:
                return original
        code: Code = self.detail
        if code.compiled is None:
            raise Refusal("this lambda cannot leave compiled code", "put it on a line of its own, or use def")
        if polyfills.is_polyfill(code):
            raise Refusal("this function of a library's cannot leave compiled code", "make it outside")
        if code.lacks and not to.is_for_a_pause:
            raise Refusal(f"{code.name}() would leave compiled code without {min(code.lacks)}", "define it outside")
        defaults, keywords, *cells = map(to.describe, self.items)
        closure = (cells[code.free_names.index(name)] for name in code.compiled.co_freevars)
        return Compound(Function, (Identity(code.compiled), Identity(code.namespace)), (defaults, keywords, *closure))


@kind_of_class(Method)
class BoundMethod(_Callable):
    def call(self, b: Builder, args: Args, kwargs: Kwargs) -> Value:
        return b.call(*self.items, *args, **kwargs)


@kind_of_class(functools.partial)
class Partial(_Callable):
    def call(self, b: Builder, args: Args, kwargs: Kwargs) -> Value:
        count = len(self.items) - len(self.detail)
        return b.call(*self.items[:count], *args, **dict(zip(self.detail, self.items[count:], strict=True)) | kwargs)

    def describe(self, to: Reconstructor) -> Reconstruction:
        return to.original(self) or super().describe(to)


@kind_of_class(BuiltinMethod)
class MethodOfBuiltin(_Callable):
    def enter(self, b: Builder, args: Args, kwargs: Kwargs) -> Value:
        (owner,) = self.items
        result = call_builtin_method(b, owner, self.detail, args, kwargs)
        if b.maps.inputs and is_array(owner):
            b.maps.note_call(None, self.detail, b.heap.nodes_in((owner, *args)), b.heap.nodes_in(result))
        return result


@kind_of_class(Placed)
class PlacedFunction(_Callable):
    def enter(self, b: Builder, args: Args, kwargs: Kwargs) -> Value:
        function, target = self.items
        assert isinstance(target, Target)
        with b.placed(target):
            return b.call(function, *args, **kwargs)


@kind_of_class(Derivative)
class Gradient(_Callable):
    def enter(self, b: Builder, args: Args, kwargs: Kwargs) -> Value:
        function, request = self.items
        assert isinstance(request, Request)
        return call_derivative(b, function, request, args, kwargs)

    def describe(self, to: Reconstructor) -> Reconstruction:
        return (
            Invoke(Fixed(Derivative), tuple(map(to.describe, self.items)))
            if to.is_for_a_pause
            else super().describe(to)
        )


@kind_of_class(custom_vjp)
class WithCustomRule(_Callable):
    def enter(self, b: Builder, args: Args, kwargs: Kwargs) -> Value:
        return call_custom(b, self.items, args, kwargs)
