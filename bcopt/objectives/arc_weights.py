"""Objectives that give each arc a weight."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from bcopt.aliases import Array
from bcopt.arguments import required_class
from bcopt.milp.view import View
from bcopt.scores import Measure, by_relevance, dependence, relevance

_TIED = 1e-10  # two weights within this share differ by rounding alone


class Dependence(BaseEstimator):
    """Σ w[u, v] · A[u, v], for a dependence measure w.

    Parameters
    ----------
    measure : callable, optional
        One from `bcopt.scores`, or any function of the data that returns a number for each pair
        of columns. The default is the measure that fits the classifier's density.
    class_arcs : bool
        Whether the arcs to and from the class count.
    """

    def __init__(self, measure: Measure | None = None, class_arcs: bool = False) -> None:
        self.measure = measure
        self.class_arcs = class_arcs

    def __call__(self, m: View) -> Any:
        weights, n = dependence(m.data, self.measure).to_numpy(), len(m.attributes)
        if not self.class_arcs:
            weights[n:] = weights[:, n:] = 0
        elif np.isnan(weights).any():
            raise ValueError("the measure must also give each attribute's value with the class.")
        if constants := [m.nodes.index(v) for v in m.data.constants]:
            # A constant's zeros must not stand in for a negative arc that a constraint calls for.
            penalty = 2 * weights.min()
            weights[constants, :n] += penalty
            weights[n:, constants] += penalty if self.class_arcs else 0
        return m.arc_sum(weights)


class Relevance(BaseEstimator):
    """Σ I(v; class) · A[C, v], measured on bins."""

    def __call__(self, m: View) -> Any:
        required_class(m.target)
        weights = np.zeros((len(m.nodes),) * 2)
        weights[-1, :-1] = relevance(m.data)
        return m.arc_sum(weights)


class Orientation(BaseEstimator):
    """The tie rule, for `then=`: few arcs, pointing away from the more relevant attributes.

        − Σ (n + 1 − rank[v]) · A[u, v]

    The class has rank 0, and the attributes follow by falling I(v; class). Without a class they
    keep their own order.

    Parameters
    ----------
    root_at_heaviest : bool
        Whether rank 1 goes to the more relevant end of the first objective's heaviest edge.
    """

    def __init__(self, root_at_heaviest: bool = False) -> None:
        self.root_at_heaviest = root_at_heaviest

    def __call__(self, m: View) -> Any:
        n, place = len(m.attributes), {v: i for i, v in enumerate(m.attributes)}
        order = [place[v] for v in (m.attributes if m.target is None else by_relevance(m.data))]
        if self.root_at_heaviest:
            heaviest = _heaviest_edge_of_each_attribute(m)[order]
            root = np.isclose(heaviest, heaviest.max(), rtol=_TIED, atol=0).argmax()
            order.insert(0, order.pop(root))
        rank = np.zeros(len(m.nodes))
        rank[order] = np.arange(1, n + 1)
        return m.arc_sum(np.broadcast_to(rank - (n + 1), (len(m.nodes),) * 2))


def _heaviest_edge_of_each_attribute(m: View) -> Array:
    n, weights = len(m.attributes), m.coefficients
    weights = np.where(m.allowed & (weights != 0), weights, -np.inf)[:n, :n]
    return np.maximum(weights.max(axis=0), weights.max(axis=1))
