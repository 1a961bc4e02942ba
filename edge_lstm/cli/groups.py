"""Groups of options that a command receives as one object, which Typer itself does not offer."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, get_args


@dataclass(frozen=True)
class Group:
    """`Annotated[T, Group(make)]` stands for the parameters of `make`, which returns the T."""

    make: Callable[..., Any]


def with_groups_expanded(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, but taking each group's options in place of the group."""
    parameters, groups = list[inspect.Parameter](), dict[str, Callable[..., Any]]()
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        group = next((x for x in get_args(parameter.annotation) if isinstance(x, Group)), None)
        if group:
            groups[name] = with_groups_expanded(group.make)
            parameters += inspect.signature(groups[name]).parameters.values()
        else:
            parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY))

    @wraps(function)
    def expanded(**options: Any) -> Any:
        for name, make in groups.items():
            options[name] = make(**{k: options.pop(k) for k in inspect.signature(make).parameters})
        return function(**options)

    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded
