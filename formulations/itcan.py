"""Incremental tree construction augmented naive Bayes (Ruz and Araya-Díaz, 2018).

First TAN, and then for h = 0 … n − 1:

    maximise    Σ I(u; v | C) · A[u, v]
    subject to  the class is a root and a parent of every attribute
                exactly h arcs join the attributes, all of them the TAN's

Stratified cross-validation chooses h, the smallest on a tie.
"""

from typing import Any

from bcopt import Acyclicity, Formulation
from bcopt.constraints import Augmented, MaxParents
from bcopt.objectives import Dependence, Orientation
from bcopt.scores import Measure
from bcopt.search import Incremental


def itcan(
    cv: Any = 5, dependence: Measure | None = None, *, acyclicity: Acyclicity = "prefer_powers"
) -> Formulation:
    """Return ITCAN: as many of the TAN's arcs as cross-validation finds best.

    Parameters
    ----------
    cv : int or scikit-learn splitter
        The folds that choose the number of arcs.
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
        (Augmented(), MaxParents(1)),
        acyclicity,
        search=Incremental(cv),
        then=Orientation(root_at_heaviest=True),
    )
