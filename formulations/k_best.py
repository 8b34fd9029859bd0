"""The k best structures of a method, with their log-scores averaged.

One search lists them, best first, as `bcopt.near_optimal` does.
"""

from bcopt.formulations.tan import tan

from bcopt import Acyclicity, Formulation
from bcopt.search import KBest


def k_best(
    formulation: Formulation | None = None, k: int = 5, *, acyclicity: Acyclicity | None = None
) -> Formulation:
    """Return the average of a method's best structures.

    Parameters
    ----------
    formulation : Formulation, optional
        A method of one solve. The default is TAN.
    k : int
        How many structures.
    acyclicity : str or callable, optional
        The default is that of `formulation`.

    Returns
    -------
    Formulation

    Raises
    ------
    TypeError, ValueError
        If `formulation` is no Formulation, or has a search of its own.
    """
    base = formulation or tan()
    if not isinstance(base, Formulation):
        raise TypeError(f"k_best takes a Formulation, such as tan(), and not {base!r}.")
    if base.search is not None:
        raise ValueError(f"k_best needs a method of one solve, and this one has {base.search!r}.")
    encoding = acyclicity or base.acyclicity
    return Formulation(base.objective, base.constraints, encoding, KBest(k), base.then)
