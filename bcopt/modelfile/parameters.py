"""Constructor arguments as JSON. Only the classes listed here are ever made from a file."""

from inspect import signature
from typing import Any, NoReturn

from bcopt import constraints, objectives, scores, search
from bcopt.formulation import Formulation
from bcopt.milp.model import describe
from bcopt.modelfile import values
from bcopt.solver.backends import Highs, PyomoSolver

_BUILT_IN: list[Any] = [
    *(getattr(module, name) for module in (constraints, objectives) for name in module.__all__),
    *(scores.ChiSquare, scores.DiscreteCMI, scores.GaussianCMI, scores.KernelCMI, scores.KnnCMI),
    *(scores.Significant, scores.by_relevance, search.Incremental, search.KBest, search.PerClass),
    *(search.Stepwise, search.SuperParents, Formulation, Highs, PyomoSolver),
]
_CLASSES = {part.__name__: part for part in _BUILT_IN if isinstance(part, type)}
_FUNCTIONS = {part.__name__: part for part in _BUILT_IN if not isinstance(part, type)}


class Unsaved:
    """Stands in a loaded model for a function or object of the user's."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __repr__(self) -> str:
        return f"<unsaved {self.__name__}>"

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            f"{self.__name__} is your own code, which a model file does not hold. The loaded "
            "model predicts without it. To fit again, put it back with set_params."
        )


def encode_arguments(part: Any) -> dict[str, Any]:
    """Return the arguments that `part` was made with, by name."""
    names = signature(type(part)).parameters
    return {name: values.encode(getattr(part, name), _encode_part) for name in names}


def construct(cls: type, arguments: dict[str, Any]) -> Any:
    return cls(**{name: values.decode(x, _decode_part) for name, x in arguments.items()})


def _encode_part(part: Any) -> dict[str, Any]:
    if type(part) in _CLASSES.values():
        return {"type": "object", "name": type(part).__name__, "arguments": encode_arguments(part)}
    built_in = any(part is function for function in _FUNCTIONS.values())
    return {"type": "function" if built_in else "unsaved", "name": str(describe(part))}


def _decode_part(stored: dict[str, Any]) -> Any:
    match stored:
        case {"type": "object", "name": str(name)} if name in _CLASSES:
            return construct(_CLASSES[name], stored["arguments"])
        case {"type": "function", "name": str(name)} if name in _FUNCTIONS:
            return _FUNCTIONS[name]
        case {"type": "unsaved", "name": str(name)}:
            return Unsaved(name)
    raise ValueError(f"the {stored['type']} {stored.get('name')!r} is not part of bcopt")
