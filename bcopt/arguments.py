"""Checks on arguments that several tiers take, and on the optional packages."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np


def whole_number(name: str, value: Any, least: int = 0) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def one_of(name: str, value: Any, options: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} is one of {', '.join(map(repr, options))}, not {value!r}.")
    return value


def unknown_name(name: object, known: Iterable[object], what: str = "column") -> ValueError:
    """Return the error for a name that is not among `known`, with the nearest that is."""
    spelled = {str(option).casefold(): option for option in known}
    nearest = get_close_matches(str(name).casefold(), spelled, n=1, cutoff=0)
    hint = f" The nearest is {spelled[nearest[0]]!r}." if nearest else ""
    return ValueError(f"Unknown {what} {name!r}.{hint}")


def listed(names: Any) -> list[Any]:
    """Let one name stand for a list of one."""
    return list(names) if isinstance(names, Collection) and not isinstance(names, str) else [names]


def known_nodes(names: Iterable[Any], nodes: Collection[Any]) -> list[Any]:
    """Return the names as a list, refusing one that is no node."""
    names, known = list(names), set(nodes)
    for name in names:
        if name not in known:
            raise unknown_name(name, nodes)
    return names


def required_class(target: Any) -> Any:
    """Return the class node's name, or tell a component's user that it needs one."""
    if target is None:
        raise ValueError("it needs a class. Give y to Dataset.from_table, or target= to solve.")
    return target


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which extra brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f"This needs {package}, from bcopt's '{extra}' extra: "
            f'run pip install {package}, or pip install ".[{extra}]" in a checkout of bcopt.'
        ) from error
