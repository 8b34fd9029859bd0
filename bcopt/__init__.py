"""Bayesian network classifiers learned by mixed-integer programming."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

# Nothing is imported until it is used, so that the command line starts at once. A public name
# therefore stands three times: here for type checkers and editors, in `__all__`, and in `_MODULES`.
if TYPE_CHECKING:
    from bcopt import constraints, formulations, objectives, report, scores, search, study
    from bcopt.credible import NearOptimal, near_optimal
    from bcopt.data.dataset import Dataset
    from bcopt.estimators.bayes_net import BayesNet
    from bcopt.estimators.classifier import BayesNetClassifier
    from bcopt.estimators.ensemble import BayesNetEnsemble
    from bcopt.io.datasets import load_folder, load_table
    from bcopt.io.export import export, write_model
    from bcopt.io.model_file import load, save
    from bcopt.io.network_files import read_network
    from bcopt.io.score_files import read_scores, write_scores
    from bcopt.io.tables import read_table
    from bcopt.milp.formulation import Formulation
    from bcopt.milp.model import Acyclicity
    from bcopt.milp.view import View
    from bcopt.network.fitted import FittedNetwork
    from bcopt.solver.backends import Highs, PyomoSolver
    from bcopt.solver.solution import InfeasibleError, Solution, UnprovedWarning
    from bcopt.solving import solve, solve_all

__version__ = "0.3.0"

__all__ = [
    "Acyclicity",
    "BayesNet",
    "BayesNetClassifier",
    "BayesNetEnsemble",
    "Dataset",
    "FittedNetwork",
    "Formulation",
    "Highs",
    "InfeasibleError",
    "NearOptimal",
    "PyomoSolver",
    "Solution",
    "UnprovedWarning",
    "View",
    "constraints",
    "export",
    "formulations",
    "load",
    "load_folder",
    "load_table",
    "near_optimal",
    "objectives",
    "read_network",
    "read_scores",
    "read_table",
    "report",
    "save",
    "scores",
    "search",
    "solve",
    "solve_all",
    "study",
    "write_model",
    "write_scores",
]

# The module that defines each public name. The names that are modules need no entry.
_MODULES = {
    "Acyclicity": "bcopt.milp.model",
    "BayesNet": "bcopt.estimators.bayes_net",
    "BayesNetClassifier": "bcopt.estimators.classifier",
    "BayesNetEnsemble": "bcopt.estimators.ensemble",
    "Dataset": "bcopt.data.dataset",
    "FittedNetwork": "bcopt.network.fitted",
    "Formulation": "bcopt.milp.formulation",
    "Highs": "bcopt.solver.backends",
    "InfeasibleError": "bcopt.solver.solution",
    "NearOptimal": "bcopt.credible",
    "PyomoSolver": "bcopt.solver.backends",
    "Solution": "bcopt.solver.solution",
    "UnprovedWarning": "bcopt.solver.solution",
    "View": "bcopt.milp.view",
    "export": "bcopt.io.export",
    "load": "bcopt.io.model_file",
    "load_folder": "bcopt.io.datasets",
    "load_table": "bcopt.io.datasets",
    "near_optimal": "bcopt.credible",
    "read_network": "bcopt.io.network_files",
    "read_scores": "bcopt.io.score_files",
    "read_table": "bcopt.io.tables",
    "save": "bcopt.io.model_file",
    "solve": "bcopt.solving",
    "solve_all": "bcopt.solving",
    "write_model": "bcopt.io.export",
    "write_scores": "bcopt.io.score_files",
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            globals()[name] = getattr(import_module(_MODULES[name]), name)
            return globals()[name]
        if name.isidentifier() and not name.startswith("_") and find_spec(f"bcopt.{name}"):
            return import_module(f"bcopt.{name}")
        raise AttributeError(f"module 'bcopt' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
