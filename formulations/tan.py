"""Tree-augmented naive Bayes (Friedman, Geiger and Goldszmidt, 1997).

maximise    Σ I(u; v | C) · A[u, v]
subject to  the class is a root and a parent of every attribute
            each attribute has at most one other parent
            n − 1 arcs join the attributes
"""

from collections.abc import Hashable

from bcopt import Acyclicity, Formulation
from bcopt.constraints import ArcCount, Augmented, MaxParents
from bcopt.objectives import Dependence, Orientation
from bcopt.scores import Measure


def tan(
    dependence: Measure | None = None,
    root: Hashable = None,
    *,
    acyclicity: Acyclicity = "prefer_powers",
) -> Formulation:
    """Return TAN: naive Bayes with the heaviest tree among the attributes.

    Parameters
    ----------
    dependence : callable, optional
        A measure from `bcopt.scores`, or your own. The default fits the density.
    root : name, optional
        The attribute without a parent in the tree. The default is an end of its heaviest edge.
    acyclicity : str or callable
        As for `Formulation`. The default solves on the powers of the adjacency matrix.

    Returns
    -------
    Formulation
    """
    tree = Formulation(
        Dependence(dependence),
        (Augmented(), MaxParents(1), ArcCount("spanning")),
        acyclicity,
        then=Orientation(root_at_heaviest=True),
    )
    return tree if root is None else tree.subject_to(MaxParents(0, of=[root]))
