"""The rules of docs/architecture.md that import-linter cannot see."""

import inspect
from pathlib import Path

import bcopt

ROOT = Path(__file__).parents[1]


def test_there_is_no_symbolic_link():
    folders = "bcopt", "formulations", "tests", "docs", "examples", "benchmarks"
    assert [path for x in folders for path in (ROOT / x).rglob("*") if path.is_symlink()] == []


def public_callables():
    modules = [getattr(bcopt, name) for name in bcopt.__all__]
    for module in [bcopt, *filter(inspect.ismodule, modules)]:
        for member in (getattr(module, name) for name in module.__all__):
            if inspect.isfunction(member) or inspect.isclass(member):
                yield member
            for name, method in vars(member).items() if inspect.isclass(member) else []:
                if inspect.isfunction(method) and not name.startswith(("_", "set_")):
                    yield method


def test_every_public_parameter_is_documented():
    never_constructed = {"Dataset", "View", "Solution", "Task", "FittedNetwork", "NearOptimal"}
    never_constructed |= {"Event", "Point", "Status"}
    undocumented = []
    for each in public_callables():
        is_exception = inspect.isclass(each) and issubclass(each, Exception)
        if not is_exception and each.__name__ not in never_constructed:
            listed = (inspect.getdoc(each) or "").partition("Parameters")[2]
            names = inspect.signature(each).parameters.keys() - {"self"}
            undocumented += [(each.__qualname__, name) for name in names if name not in listed]
    assert undocumented == []
