"""The best-scoring network, with the class as an ordinary node (Cussens, 2011).

maximise    Σ score(v, S) · family[v, S]
subject to  each node has at most `max_parents` parents, the class counted
"""

from bcopt import Acyclicity, Formulation
from bcopt.constraints import MaxParents
from bcopt.objectives import FamilyScore
from bcopt.scores import Score


def exact_dag(
    score: Score | None = None,
    max_parents: int | None = 2,
    *,
    ess: float = 1.0,
    alpha_mu: float = 1.0,
    alpha_w: float | None = None,
    penalty: float = 1.0,
    acyclicity: Acyclicity = "auto",
) -> Formulation:
    """Return exact structure learning: the best-scoring network of any shape.

    Parameters
    ----------
    score : str or callable, optional
        As for `objectives.FamilyScore`. The default is "bdeu", or "gaussian_bic" where numeric
        columns get a named density, as they do in `BayesNet`.
    max_parents : int or None
        Of each node, the class counted. None sets no limit.
    ess, alpha_mu, alpha_w : float
        The weights of BDeu's prior, and of BGe's two, as for `objectives.FamilyScore`.
    penalty : float
        Multiplies the charge for parameters in AIC and the two BICs.
    acyclicity : str or callable
        As for `Formulation`.

    Returns
    -------
    Formulation
    """
    limit = () if max_parents is None else (MaxParents(max_parents, count_class=True),)
    objective = FamilyScore(
        score, ess, alpha_mu=alpha_mu, alpha_w=alpha_w, on_tables="bdeu", penalty=penalty
    )
    return Formulation(objective, limit, acyclicity)
