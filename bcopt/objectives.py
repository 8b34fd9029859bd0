"""Built-in objectives. Each is a callable that takes the view `m` and returns an expression.

A user's own function of `m` has the same standing. Every objective is maximised. It can
declare three things by an attribute that is True:

- `attributes_first`: a classifier under a budget chooses the attributes before it.
- `is_log_score`: exp(objective) is a network's weight, so `near_optimal` adds no caveat.
- `only_orients`: as a second objective it only directs the arcs, so ITCAN's forests skip it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np
import pyomo.core as pyo
from sklearn.base import BaseEstimator

from bcopt.aliases import Arc, Array, Name
from bcopt.arguments import known_nodes, listed, required_class, whole_number
from bcopt.data.dataset import Dataset
from bcopt.milp.view import View
from bcopt.network.discriminative import held_out_gains
from bcopt.network.generative import family_leads
from bcopt.scores import (
    ChildScores,
    Measure,
    Score,
    by_relevance,
    dependence,
    family_scores,
    relevance,
)

__all__ = [
    "ClassInformation",
    "Dependence",
    "FamilyScore",
    "HeldOutGain",
    "ListedScores",
    "Margin",
    "Orientation",
    "Relevance",
    "WeightedSum",
    "family_leads",
    "held_out_gains",
]

_TIED = 1e-10  # two weights within this share differ by rounding alone
_DIGITS = 10  # weights that agree to so many are tied, and then keep the columns' order
_NO_PARENT = -1  # pads a row of parents
_MOST_TERMS = 1_000_000  # coefficients in the constraints; a solver's memory grows with them
_SCREENED_PARTNERS = 3
_LEAST_CASES = 20  # in a sample, however wide the table
_SWEEPS = 5  # of the greedy start over the attributes; it has mostly settled after three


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

    attributes_first = True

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

    attributes_first = True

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

    only_orients = True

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


class FamilyScore(BaseEstimator):
    """Σ score(v, S) · family[v, S], over the parent sets that the constraints leave open.

    Parameters
    ----------
    score : str or callable, optional
        "loglik", "aic", "bic" (or "mdl"), "bdeu", "k2", "loo" (leave-one-out likelihood with
        Laplace smoothing), "gaussian_bic", "bge", or ``function(data, child, parents)``. "bge"
        takes numeric columns only, and no class. The others, but for "gaussian_bic", see numeric
        columns binned, and a missing value as a level. Under ``missing="ignore"`` it is completed
        by structural EM instead, as a missing number always is for the two Gaussian scores.
        The default suits the factors: "gaussian_bic" where numeric columns get a named density, as
        they do in `BayesNet`, and otherwise `on_tables`.
    ess : float
        BDeu's equivalent sample size.
    candidates : int, optional
        Screen each attribute's parents to so many of its strongest partners. The solution then
        says that its proof covers only those.
    alpha_mu, alpha_w : float
        The weights, in rows, of BGe's priors on the means and on the precision matrix. `alpha_w`
        must pass the number of columns + 1, and its default is that number + 2.
    on_tables : str
        The default score where the factors are tables.
    penalty : float
        Multiplies the charge for parameters in AIC and the two BICs.
    """

    attributes_first = True
    is_log_score = True

    def __init__(
        self,
        score: Score | None = None,
        ess: float = 1.0,
        candidates: int | None = None,
        *,
        alpha_mu: float = 1.0,
        alpha_w: float | None = None,
        on_tables: str = "bic",
        penalty: float = 1.0,
    ) -> None:
        self.score = score
        self.ess = ess
        self.candidates = candidates
        self.alpha_mu = alpha_mu
        self.alpha_w = alpha_w
        self.on_tables = on_tables
        self.penalty = penalty

    def __call__(self, m: View) -> Any:
        screened = {} if self.candidates is None else _screened_sets(m, self.candidates)
        return sum(m.family_sum(v, screened.get(v), self._scores(m.data, v)) for v in m.nodes)

    def _scores(self, data: Dataset, child: Name) -> ChildScores:
        has_densities = data._settings.density not in ("auto", "discrete")
        has_regressions = has_densities and data._counts.table.continuous
        score = self.score or ("gaussian_bic" if has_regressions else self.on_tables)
        return ChildScores(data, child, score, self.ess, self.alpha_mu, self.alpha_w, self.penalty)


def _screened_sets(m: View, candidates: int | None) -> dict[Name, Array]:
    """Return each node's open parent sets, among so many of its strongest partners or among all."""
    if candidates is None:
        return {child: m.parent_array(child) for child in m.nodes}
    m.data._require_observational("Screening the candidate parents")
    count, sets = whole_number("candidates", candidates), {}
    weights = dependence(m.data).to_numpy()[:, : len(m.attributes)]
    for v, (child, own) in enumerate(zip(m.nodes, weights, strict=True)):
        shares = np.round(own / (np.abs(own).max() or 1), _DIGITS)
        ranked = np.argsort(-shares, kind="stable")
        sets[child] = m.parent_array(child, [m.nodes[u] for u in ranked[ranked != v][:count]])
    return sets


class ListedScores(BaseEstimator):
    """Σ score · family[v, S], over listed parent sets. A listed child may take no other.

    Most score files leave out the sets that a subset outscores. So if the model has any other
    constraint or objective, the solution says that its optimum is over the listed sets only.

    Parameters
    ----------
    table : dict
        ``{child: {(parent, ...): score}}``, as `bcopt.read_scores` and `scores.local_scores` give.
        It must list every node.

    Examples
    --------
    >>> import bcopt
    >>> table = {"a": {(): -5, ("b",): -1}, "b": {(): -4, ("a",): -2}}
    >>> bcopt.solve(bcopt.Formulation(ListedScores(table)), list(table)).arcs
    [('b', 'a')]
    """

    is_log_score = True

    def __init__(self, table: Mapping[Any, Mapping[Any, float]]) -> None:
        self.table = table

    def __repr__(self) -> str:
        sets = sum(map(len, self.table.values()))
        return f"ListedScores(<{sets:,} parent sets of {len(self.table):,} nodes>)"

    def __sklearn_clone__(self) -> "ListedScores":
        return type(self)(self.table)  # nothing changes the table, and a copy of it is slow

    def __call__(self, m: View) -> Any:
        known_nodes(self.table, m.nodes)
        terms = []
        for child in m.nodes:
            if not (scores := self.table.get(child)):
                raise ValueError(f"the table lists no parent set for {child!r}.")
            if len(set(map(frozenset, map(listed, scores)))) < len(scores):
                raise ValueError(f"the table lists a parent set of {child!r} twice.")
            m.restrict(child, scores, pruned=True)
            terms.append(m.family_sum(child, scores, list(scores.values())))
        return sum(terms)


class ClassInformation(BaseEstimator):
    """The information about the class, in nats, that is lost with the attributes that drop out.

    It is 0 if all are used, and otherwise negative. Information is measured on bins, less Akaike's
    charge for each parameter, so that noise with many values counts for nothing. Attributes are
    paired off where what they tell together differs most from the sum, so a copy is not bought
    twice, and two that predict only together are bought together.

    Examples
    --------
    Let a budget choose the attributes for their information, and BIC their arcs:

    >>> from bcopt import constraints, formulations, objectives
    >>> method = formulations.ban().subject_to(constraints.MaxAttributes(3))
    >>> method = method.maximize(objectives.ClassInformation(), then=objectives.FamilyScore())
    """

    def __call__(self, m: View) -> Any:
        required_class(m.target)
        alone, together = _information(m.data)
        interaction = together - alone - alone[:, None]
        used = [m.used[v] for v in m.attributes]
        lost = [float(nats) * (1 - kept) for nats, kept in zip(alone, used, strict=True)]
        lost += [float(interaction[u, v]) * (1 - used[u] * used[v]) for u, v in _pairs(interaction)]
        return -sum(lost)


def _information(data: Dataset) -> tuple[Array, Array]:
    """Return what each attribute tells about the class, and what each pair does."""
    n, rows = len(data.attributes), data.sample_weight.sum()
    first, second = np.triu_indices(n, 1)
    empty, singles = [_NO_PARENT] * 2, np.column_stack([np.full(n, _NO_PARENT), np.arange(n)])
    sets = np.vstack([empty, singles, np.column_stack([first, second])])
    scores = family_scores(data, data.target, sets, "aic")
    gains = np.maximum(scores[1:] - scores[0], 0) / rows
    alone, together = gains[:n], np.zeros((n, n))
    together[first, second] = together[second, first] = gains[n:]
    return alone, np.maximum(together, np.maximum.outer(alone, alone))


def _pairs(interaction: Array) -> list[tuple[int, int]]:
    """Pair attributes off greedily, by the size of their interaction."""
    size, pairs = np.triu(np.abs(interaction), 1), []
    while size.any():
        u, v = np.unravel_index(size.argmax(), size.shape)
        pairs.append((int(u), int(v)))
        size[[u, v]] = size[:, [u, v]] = 0
    return pairs


class HeldOutGain(BaseEstimator):
    """Σ gain(u, v) · A[u, v]: the leave-one-out likelihood of the class, linearised.

    The gains are those of `held_out_gains`, near the network `m.start`, or near naive Bayes
    if the solve has no start. They hold for small changes only, so an attribute may drop out, or
    keep its parents and gain at most one.

    Parameters
    ----------
    conditional : bool
        If False, only the joint likelihood counts, and no attribute gains by dropping out.

    Examples
    --------
    >>> import bcopt
    >>> one_step = bcopt.Formulation(HeldOutGain(), [bcopt.constraints.ClassIsRoot()])
    >>> bcopt.BayesNetClassifier(one_step).fit(*bcopt.load_table("iris")).solution_.status
    'optimal'
    """

    attributes_first = True

    def __init__(self, conditional: bool = True) -> None:
        self.conditional = conditional

    def __call__(self, m: View) -> Any:
        required_class(m.target)
        network = [(m.target, v) for v in m.attributes] if m.start is None else m.start
        graph, allowed = nx.DiGraph(network), m.allowed
        graph.add_nodes_from(m.nodes)
        for v, child in enumerate(m.attributes):
            now = tuple(graph.pred[child])
            kept = tuple(u for u in now if u != m.target)
            tails = (m.attributes[u] for u in np.flatnonzero(allowed[:-1, v]))
            grown = [(*kept, u, m.target) for u in tails if u not in kept]
            m.restrict(child, [(), now, (*kept, m.target), *grown])
        m.caveat("the objective is a local estimate of the held-out likelihood")
        m.caveat("candidate parents were screened, so the proof covers only those")
        return m.arc_sum(held_out_gains(m.data, network, allowed, conditional=self.conditional))


class Margin(BaseEstimator):
    """The soft margin of the training rows.

        Σ_i t[i],    t[i] ≤ gamma,    t[i] ≤ log P(c_i, x_i) − log P(c, x_i)  for every c ≠ c_i

    Each log-probability is linear in the family variables. Past a million coefficients, parents
    are screened and then rows are sampled, and the solution says so.

    Parameters
    ----------
    gamma : float
        The margin past which a row earns no more. The default is the log-odds of 0.9.

    References
    ----------
    R. Peharz and F. Pernkopf, "Exact maximum margin structure learning of Bayesian networks",
    ICML 2012.
    """

    attributes_first = True

    def __init__(self, gamma: float = math.log(9)) -> None:
        self.gamma = gamma

    def __call__(self, m: View) -> Any:
        required_class(m.target)
        _, all_weights = family_leads(m.data, {})
        cases, rivals = len(all_weights), max(len(m.data.classes) - 1, 1)
        every, sets = _parent_sets(m, constraints=rivals * cases)
        terms_per_case = rivals * sum(map(len, sets.values()))
        room = max(_MOST_TERMS // terms_per_case, _LEAST_CASES)
        if cases > room:
            m.caveat(f"the margin is that of a sample of {room} rows")
        margins, weights = family_leads(m.data, sets, most=room)
        if len(m.data.classes) > 1:
            m.suggest(_greedy_arcs(m, sets, margins, weights, self.gamma))

        m.block.margin = margin = pyo.Var(range(len(weights)), bounds=(None, self.gamma))
        m.block.rows = pyo.ConstraintList()
        for i, rival in np.ndindex(len(weights), len(m.data.classes) - 1):
            log_odds = sum(m.family_sum(v, own, margins[v][i, rival]) for v, own in sets.items())
            m.block.rows.add(log_odds >= margin[i])
        # Naming the other sets too gives every child all its variables, and so the tighter links.
        others = sum(m.family_sum(v, own, np.zeros(len(own))) for v, own in every.items())
        return sum(float(weight) * margin[i] for i, weight in enumerate(weights)) + others


def _parent_sets(m: View, constraints: int) -> tuple[dict[Name, Array], dict[Name, Array]]:
    """Return every node's sets, and those of them whose factor differs between the classes."""
    n, every = len(m.attributes), None
    if constraints * m.allowed[:n, :n].sum() <= _MOST_TERMS:  # or listing them is in vain
        every = _screened_sets(m, None)
    # Half the sets hold the class, and only those stand in the constraints.
    if every is None or constraints * (sum(map(len, every.values())) // 2) > _MOST_TERMS:
        every = _screened_sets(m, _SCREENED_PARTNERS)
    with_class = {v: every[v][(every[v] == n).any(axis=1)] for v in m.attributes}
    return every, with_class | {m.target: every[m.target]}


def _greedy_arcs(
    m: View, sets: dict[Name, Array], margins: dict[Name, Array], weights: Array, gamma: float
) -> list[Arc]:
    """Climb by changing one attribute's family at a time, and return the arcs, as a start."""
    graph, place = nx.empty_graph(m.nodes, nx.DiGraph), {v: i for i, v in enumerate(m.nodes)}
    current = dict.fromkeys(m.attributes, np.zeros(1))
    total = margins[m.target][..., 0].copy()
    for v in m.attributes * _SWEEPS:
        below = [place[w] for w in nx.descendants(graph, v)]
        options = np.flatnonzero(~np.isin(sets[v], below).any(axis=1))
        choices = np.pad(margins[v][..., options], ((0, 0), (0, 0), (1, 0)))  # first, no arc
        total -= current[v]
        least = (total[..., None] + choices).min(axis=1)
        best = int(np.argmax(weights @ np.minimum(least, gamma)))
        current[v] = choices[..., best]
        total += current[v]
        graph.remove_edges_from(list(graph.in_edges(v)))
        parents = sets[v][options[best - 1]] if best else []
        graph.add_edges_from((m.nodes[u], v) for u in parents if u >= 0)
    return list(graph.edges)


class WeightedSum(BaseEstimator):
    """Σ weight · objective.

    Parameters
    ----------
    terms : list of (weight, objective)

    Examples
    --------
    >>> from bcopt import objectives
    >>> def arcs(m):
    ...     return sum(m.arc[u, v] for u, v in m.attribute_arcs)
    >>> sparse = objectives.WeightedSum([(1, objectives.Dependence()), (-0.05, arcs)])
    """

    def __init__(self, terms: Sequence[tuple[float, Callable[[View], Any]]]) -> None:
        self.terms = terms

    def __call__(self, m: View) -> Any:
        block, parts = m.block, []
        for number, term in enumerate(self.terms):
            if not (isinstance(term, Sequence) and len(term) == 2 and callable(term[1])):
                raise TypeError(f"each term is a pair of a weight and an objective, not {term!r}.")
            m.block = pyo.Block(concrete=True)
            block.add_component(f"term_{number}", m.block)
            parts.append(term[0] * term[1](m))
        m.block = block
        return sum(parts)
