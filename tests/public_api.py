"""Describe the public API of whichever bcopt Python imports.

To record a release, run this file in a checkout of it:

    PYTHONPATH=. python PATH/TO/public_api.py > PATH/TO/fixtures/api-VERSION.json
"""

import inspect
import json
from importlib import import_module
from types import ModuleType

import click

import bcopt
from bcopt.cli.main import main

# Users are handed these, and were never invited to make one.
NOT_CONSTRUCTED = {"Dataset", "View", "Solution", "Task", "NearOptimal", "FittedNetwork", "Point"}


def describe():
    """Return each public name with its parameters, or None if it takes none, and the commands."""
    modules = [getattr(bcopt, name) for name in bcopt.__all__]
    modules = [bcopt, *(module for module in modules if isinstance(module, ModuleType))]
    modules += [import_module("bcopt.io.tables"), import_module("bcopt.io.datasets")]
    specimens, names = _specimens(), {}
    for module in modules:
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            names[path] = None if name in NOT_CONSTRUCTED else _parameters(value)
            if inspect.isclass(value) and _is_ours(value):
                members = _members(value, specimens.get(name))
                names |= {f"{path}.{member}": found for member, found in members.items()}
    commands = {"": main, **main.commands}
    return {"names": names, "commands": {name: _options(x) for name, x in commands.items()}}


def _is_ours(value):
    return getattr(value, "__module__", "").startswith("bcopt")


def _parameters(value):
    """Write each parameter as `name`, `*name` if it is keyword-only, and with `=` if optional."""
    if not (inspect.isfunction(value) or inspect.ismethod(value) or inspect.isclass(value)):
        return None
    if not _is_ours(value) or (inspect.isclass(value) and issubclass(value, BaseException)):
        return None
    marks = {"KEYWORD_ONLY": "*{}", "VAR_POSITIONAL": "*...", "VAR_KEYWORD": "**..."}
    return [
        marks.get(x.kind.name, "{}").format(x.name) + ("" if x.default is x.empty else "=")
        for x in inspect.signature(value).parameters.values()
        if x.name != "self"
    ]


def _members(cls, specimen):
    own = [name for base in cls.__mro__ if _is_ours(base) for name in vars(base)]
    held = [] if specimen is None else vars(specimen)
    fields = getattr(cls, "__dataclass_fields__", ())
    # scikit-learn adds these to an estimator, and changes them as it pleases.
    names = [name for name in {*own, *held, *fields} if not name.endswith("_request")]
    return {
        name: _parameters(getattr(cls, name, None))
        for name in sorted(names)
        if name == "__call__" or not name.startswith("_")
    }


def _specimens():
    """One instance of each class that has attributes beyond its arguments."""
    found = {}

    def constraint(m):
        found.update(View=m, Dataset=m.data, Coefficients=bcopt.scores.DiscreteCMI()(m.data))
        return []

    def search(formulation, task):
        found.update(Task=task, Solution=task.solve(formulation))
        return [(found["Solution"], 1)]

    X, y = bcopt.load_table("iris")
    method = bcopt.formulations.tan().subject_to(constraint).set_params(search=search)
    found["BayesNetClassifier"] = bcopt.BayesNetClassifier(method).fit(X, y)
    found["BayesNetEnsemble"] = bcopt.BayesNetEnsemble(2).fit(X, y)
    found["BayesNet"] = bcopt.BayesNet().fit(X)
    found["FittedNetwork"] = found["BayesNet"].network_
    found["NearOptimal"] = bcopt.near_optimal("exact_dag", found["Dataset"], 0)
    found["DropCorrelated"] = bcopt.study.DropCorrelated().fit(X)
    return found


def _options(command):
    """Return the arguments in order, and what each flag takes."""
    arguments, flags = [], {}
    for parameter in command.params:
        if isinstance(parameter, click.Argument):
            arguments.append(parameter.name)
            continue
        takes = "nothing" if parameter.is_flag else "several" if parameter.multiple else "one"
        choices = list(getattr(parameter.type, "choices", []))
        flags |= dict.fromkeys(parameter.opts, (takes, *choices))
    return {"arguments": arguments, "flags": flags}


if __name__ == "__main__":
    print(json.dumps(describe(), indent=1))
