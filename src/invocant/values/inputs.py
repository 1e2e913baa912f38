"""The arguments of `invoke`, which are the same in the host and in model code."""

import keyword
from collections.abc import Mapping
from typing import Any

from invocant.values import returns


def check_inputs(inputs: Mapping[str, Any], option: type) -> None:
    for name, value in inputs.items():
        if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
            raise ValueError(f"the input name {name!r} is not a Python identifier, so it cannot be a variable")
        if isinstance(value, option):
            kind = type(value).__name__
            raise ValueError(f"`{name}` would be an input, but {kind} is an option: pass it positionally")


def split(arguments: tuple[Any, ...], inputs: Mapping[str, Any], option: type) -> tuple[list[Any], dict[str, Any], Any]:
    """Sort `invoke`'s arguments into options, inputs and the return type."""
    options, named, kind = [], dict(inputs), None
    for argument in arguments:
        if isinstance(argument, option):
            options.append(argument)
        elif isinstance(argument, str):
            if "task" in named:
                raise ValueError("the task is given twice; pass every other input by keyword")
            named = {"task": argument, **named}
        elif isinstance(argument, type) and issubclass(argument, option):
            raise ValueError(f"{argument.__name__} is a class; pass {argument.__name__}(...)")
        elif not returns.is_type(argument):
            raise ValueError(
                f"a positional argument is the task, a return type or an option, not a {type(argument).__name__}; "
                "pass inputs by keyword"
            )
        elif kind is not None:
            raise ValueError("two return types were given")
        else:
            kind = argument
    check_inputs(named, option)
    return options, named, kind
