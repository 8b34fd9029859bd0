"""Bayesian-network-augmented naive Bayes (Friedman, Geiger and Goldszmidt, 1997).

maximise    Σ score(v, S) · family[v, S]
subject to  the class is a root and a parent of every attribute
            each attribute has at most `max_parents` other parents
"""

from bcopt import Acyclicity, Formulation
from bcopt.constraints import Augmented, MaxParents
from bcopt.objectives import FamilyScore
from bcopt.scores import Score


def ban(
    score: Score = "bic", max_parents: int | None = 2, *, acyclicity: Acyclicity = "auto"
) -> Formulation:
    """Return BAN: naive Bayes with the best-scoring network among the attributes.

    Parameters
    ----------
    score : str or callable
        As for `objectives.FamilyScore`.
    max_parents : int or None
        Of each attribute, besides the class. None sets no limit.
    acyclicity : str or callable
        As for `Formulation`.

    Returns
    -------
    Formulation
    """
    limit = () if max_parents is None else (MaxParents(max_parents),)
    return Formulation(FamilyScore(score), (Augmented(), *limit), acyclicity)
