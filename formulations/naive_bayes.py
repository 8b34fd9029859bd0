"""Naive Bayes.

    find        A
    subject to  the class is a root and a parent of every attribute
                no arc joins two attributes

Where attributes may drop out, `bcopt.solve` keeps the most relevant ones.
"""

from bcopt import Acyclicity, Formulation
from bcopt.constraints import Augmented, MaxParents
from bcopt.objectives import Relevance


def naive_bayes(*, acyclicity: Acyclicity = "auto") -> Formulation:
    """Return naive Bayes: the class is each attribute's only parent.

    Parameters
    ----------
    acyclicity : str or callable
        As for `Formulation`.

    Returns
    -------
    Formulation
    """
    return Formulation(None, (Augmented(), MaxParents(0)), acyclicity, then=Relevance())
