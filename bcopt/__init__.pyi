# The public names. `lazy_loader` reads this file, and so do type checkers and editors.
from . import constraints as constraints
from . import formulations as formulations
from . import objectives as objectives
from . import report as report
from . import scores as scores
from . import search as search
from . import study as study
from .credible import NearOptimal as NearOptimal
from .credible import near_optimal as near_optimal
from .data.dataset import Dataset as Dataset
from .estimators.bayes_net import BayesNet as BayesNet
from .estimators.classifier import BayesNetClassifier as BayesNetClassifier
from .estimators.ensemble import BayesNetEnsemble as BayesNetEnsemble
from .graphs import graph_of as graph_of
from .io.datasets import load_folder as load_folder
from .io.datasets import load_table as load_table
from .io.export import export as export
from .io.export import write_model as write_model
from .io.model_file import load as load
from .io.model_file import save as save
from .io.network_files import read_network as read_network
from .io.score_files import read_scores as read_scores
from .io.score_files import write_scores as write_scores
from .io.tables import read_table as read_table
from .milp.formulation import Formulation as Formulation
from .milp.model import Acyclicity as Acyclicity
from .milp.view import View as View
from .network.fitted import FittedNetwork as FittedNetwork
from .solver.backends import Highs as Highs
from .solver.backends import PyomoSolver as PyomoSolver
from .solver.solution import InfeasibleError as InfeasibleError
from .solver.solution import Solution as Solution
from .solver.solution import UnprovedWarning as UnprovedWarning
from .solving import solve as solve
from .solving import solve_all as solve_all

__version__: str
