"""From structures to what a classifier keeps: networks, and the graph that it shows."""

from typing import NamedTuple

import networkx as nx
import numpy as np

from bcopt.aliases import Array
from bcopt.data.columns import Categorical
from bcopt.data.counts import Counts
from bcopt.data.dataset import Dataset, counts_of, nodes_of, settings_of
from bcopt.data.weighting import WeightRule
from bcopt.discriminative.learner import weighted_networks
from bcopt.network.calibration import Choice, choose, with_steadier_weights
from bcopt.network.generative import fit_network
from bcopt.network.learned import Learned, Pooled, UpdateRule
from bcopt.scores.binned import class_information, conditional_information
from bcopt.solver.solution import Solution

KERNELS = ("kde", "flexible")
_IMPORTANCE_ROWS = 500  # enough for a mean, and quick to explain


class Plan(NamedTuple):
    """What the classifier's arguments and its search ask of the networks."""

    weighted: bool
    pooling: str
    named: bool
    missing: str
    weight_rule: WeightRule
    local_factors: bool


def learn(data: Dataset, structures: list[tuple[Array, Array]], plan: Plan) -> Learned:
    """Fit a network for each adjacency matrix and its class weights."""
    counts, settings = counts_of(data), settings_of(data)
    table, density = counts.table, settings.density
    if density == "auto" and isinstance(settings.smoothing, str):
        counts = with_steadier_weights(counts, settings, structures[0][0])
    if plan.weighted:
        networks = weighted_networks(counts, settings, structures, plan.local_factors)
    else:
        choice = Choice(density)
        if density == "auto":
            # Pooling tempers the networks already, and a fixed smoothing is kept as it is asked.
            may_dilute = len(structures) == 1 and isinstance(settings.smoothing, str)
            choice = choose(counts, settings, structures[0][0], may_dilute)
        networks = [fit_network(counts, settings, arcs, choice) for arcs, _ in structures]
        density = choice.density

    update_rule = None
    if not plan.weighted and density not in KERNELS:
        copies = np.full(len(table.classes), counts.times_entered)
        auto = settings.density == "auto"
        update_rule = UpdateRule(plan.weight_rule, settings.smoothing, plan.missing, copies, auto)
    # In a table of one column whose gaps are a value, a row of gaps is just that value.
    first = table.columns[0]
    gap_is_all = isinstance(first, Categorical) and first.gap == len(first.levels)
    return Learned(
        columns=table.columns,
        named=plan.named,
        target=table.target,
        classes=table.classes,
        networks=[
            Pooled(network, class_weights, np.argwhere(arcs))
            for network, (arcs, class_weights) in zip(networks, structures, strict=True)
        ],
        pooling=plan.pooling,
        density=density,
        blank_is_unobserved=len(table.columns) > 1 or not gap_is_all,
        update_rule=update_rule,
        shares=counts.sample(_IMPORTANCE_ROWS, settings.seed),
    )


def graph_of_solution(data: Dataset, solution: Solution) -> nx.DiGraph:
    """An arc's strength is its coefficient in the objective, or else its mutual information."""
    coefficients, nodes = solution.coefficients.to_numpy(), nodes_of(data)
    graph = nx.DiGraph(target=data.target)
    graph.add_nodes_from(data.nodes)
    for parent, child in solution.arcs:
        u, v = nodes.position(parent), nodes.position(child)
        strength = coefficients[u, v] or _information(counts_of(data), u, v)
        graph.add_edge(parent, child, strength=float(strength))
    return graph


def _information(counts: Counts, u: int, v: int) -> Array:
    if max(u, v) == len(counts.table.columns):
        return class_information(counts)[min(u, v)]
    return conditional_information(counts)[u, v]
