"""Python's calling conventions: from a call's arguments to a function's parameters, with each TypeError."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence

from anfray.frontend.values.base import Value


def bind(
    name: str,
    signature: ast.arguments,
    defaults: Sequence[Value],
    keyword_defaults: Mapping[str, Value],
    args: Sequence[Value],
    kwargs: Mapping[str, Value],
) -> tuple[dict[str, Value], dict[str, Value]]:
    """The named parameters' values, `*args` among them, and the keywords left for `**kwargs`."""
    positional = [argument.arg for argument in (*signature.posonlyargs, *signature.args)]
    keyword_only = [argument.arg for argument in signature.kwonlyargs]
    bound = dict(zip(positional, args, strict=False))
    surplus = {}
    for keyword, value in kwargs.items():
        if keyword not in (*positional[len(signature.posonlyargs) :], *keyword_only):
            if signature.kwarg is None:
                raise TypeError(f"{name}() got an unexpected keyword argument '{keyword}'")
            surplus[keyword] = value
        elif keyword in bound:
            raise TypeError(f"{name}() got multiple values for argument '{keyword}'")
        else:
            bound[keyword] = value
    if signature.vararg is not None:
        bound[signature.vararg.arg] = tuple(args[len(positional) :])
    elif len(args) > len(positional):
        expected = f"from {len(positional) - len(defaults)} to {len(positional)}" if defaults else str(len(positional))
        raise TypeError(
            f"{name}() takes {expected} positional argument{'' if expected == '1' else 's'}"
            f" but {len(args)} {'was' if len(args) == 1 else 'were'} given"
        )
    bound = dict(zip(reversed(positional), reversed(defaults), strict=False)) | dict(keyword_defaults) | bound
    for kind, names in ("positional", positional), ("keyword-only", keyword_only):
        if missing := [f"'{parameter}'" for parameter in names if parameter not in bound]:
            plural = "s" if len(missing) > 1 else ""
            raise TypeError(
                f"{name}() missing {len(missing)} required {kind} argument{plural}: {' and '.join(missing)}"
            )
    return bound, surplus
