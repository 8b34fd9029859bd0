"""BC-OM, the Bayesian classifier based on an optimisation model (Liu, Zhu and Yang, 2013).

    maximise    Σ c(u, v) · A[u, v], the class's arcs included
    subject to  the class is a root
                the class reaches an attribute

    c(u, v) = min over w of [ χ²(u, v | w) − critical value at level alpha ]

The formulas are reconstructed from the paper's prose. c is symmetric, so a tie rule orients the
arcs. The paper's last step keeps the class's Markov blanket: `selected_features_`.
"""

from bcopt import Acyclicity, Formulation
from bcopt.constraints import ClassIsRoot, ClassReaches
from bcopt.objectives import Dependence, Orientation
from bcopt.scores import Measure, Significant


def bcom(
    dependence: Measure | None = None,
    alpha: float = 0.05,
    *,
    acyclicity: Acyclicity = "prefer_powers",
) -> Formulation:
    """Return BC-OM: every pair that no third variable explains is joined.

    Parameters
    ----------
    dependence : callable, optional
        A measure, from which its critical value is subtracted. The default is chi-square.
    alpha : float
        The level of the tests.
    acyclicity : str or callable
        As for `Formulation`. The default solves on the powers of the adjacency matrix.

    Returns
    -------
    Formulation
    """
    return Formulation(
        Dependence(Significant(dependence, alpha), class_arcs=True),
        (ClassIsRoot(), ClassReaches()),
        acyclicity,
        then=Orientation(),
    )
