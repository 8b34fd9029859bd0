"""Forest-augmented naive Bayes, or FAN (Lucas, 2004).

maximise    Σ I(u; v | C) · A[u, v]
subject to  the class is a root and a parent of every attribute
            each attribute has at most one other parent
            exactly `arcs` arcs join the attributes
"""

from bcopt import Acyclicity, Formulation
from bcopt.constraints import ArcCount, Augmented, MaxParents
from bcopt.objectives import Dependence, Orientation
from bcopt.scores import Measure


def forest(
    arcs: int, dependence: Measure | None = None, *, acyclicity: Acyclicity = "prefer_powers"
) -> Formulation:
    """Return FAN: naive Bayes with the heaviest forest of a given size.

    Parameters
    ----------
    arcs : int
        The number of arcs between attributes.
    dependence : callable, optional
        A measure from `bcopt.scores`, or your own. The default fits the density.
    acyclicity : str or callable
        As for `Formulation`. The default solves on the powers of the adjacency matrix.

    Returns
    -------
    Formulation
    """
    return Formulation(
        Dependence(dependence),
        (Augmented(), MaxParents(1), ArcCount(arcs)),
        acyclicity,
        then=Orientation(root_at_heaviest=True),
    )
