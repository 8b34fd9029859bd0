"""The Chow-Liu multinet (Chow and Liu, 1968): TAN's program on the rows of each class.

maximise    Σ I(u; v) · A[u, v], within the class
subject to  the attributes form a tree
"""

from bcopt.formulations.tan import tan

from bcopt import Acyclicity, Formulation
from bcopt.scores import Measure
from bcopt.search import PerClass


def chow_liu(dependence: Measure | None = None, *, acyclicity: Acyclicity = "auto") -> Formulation:
    """Return the Chow-Liu multinet: one tree for each class.

    Parameters
    ----------
    dependence : callable, optional
        A measure from `bcopt.scores`, or your own. The default fits the density.
    acyclicity : str or callable
        As for `Formulation`.

    Returns
    -------
    Formulation
    """
    return tan(dependence, acyclicity=acyclicity).set_params(search=PerClass())
