"""An expert's structure. Only its factors are learned.

find        A
subject to  A[u, v] = 1 for the given arcs, and 0 for all others
"""

from typing import Any

import networkx as nx

from bcopt import Acyclicity, Formulation, graph_of
from bcopt.constraints import Exactly


def given(graph: Any, *, acyclicity: Acyclicity = "auto") -> Formulation:
    """Return the formulation whose only structure is `graph`.

    Parameters
    ----------
    graph : graph of networkx or pgmpy, list or frame of (parent, child), or adjacency frame
        Its nodes are column names and the target's name. A column that it lacks has no arc.
    acyclicity : str or callable
        As for `Formulation`.

    Returns
    -------
    Formulation

    Raises
    ------
    ValueError
        If the graph is undirected or has a cycle.

    Examples
    --------
    >>> import bcopt
    >>> X, y = bcopt.load_table("iris")
    >>> expert = bcopt.formulations.given([(y.name, "petal width (cm)")])
    >>> bcopt.BayesNetClassifier(expert).fit(X, y).selected_features_
    ['petal width (cm)']
    """
    if isinstance(graph, nx.Graph) and not graph.is_directed():
        raise ValueError("given needs a directed graph. Say which end of each edge is the parent.")
    graph = graph_of(graph)
    if not nx.is_directed_acyclic_graph(graph):
        raise ValueError(f"The graph has the cycle {nx.find_cycle(graph)}. Remove one of its arcs.")
    return Formulation(None, (Exactly(list(graph.edges), list(graph.nodes)),), acyclicity)
