"""Reading a network from BIF or XMLBIF. pgmpy parses the file, and this checks what it found."""

import io
import math
import re
import warnings
from collections import Counter
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from bcopt import limits
from bcopt.aliases import Array
from bcopt.arguments import require
from bcopt.data.columns import UNOBSERVED, Categorical, Column
from bcopt.io.storage import decode, unpacked
from bcopt.network.fitted import FittedNetwork
from bcopt.network.network import Factor, Fit, Network
from bcopt.network.tables import ProbabilityTable

SUFFIXES = (".bif", ".xmlbif", ".bifxml", ".xml")
_ROUNDING = 0.011  # by which a distribution may miss 1: three times 0.33 must pass


class _Parsed(NamedTuple):
    names: list[str]
    states: dict[str, list[str]]
    parents: dict[str, list[str]]
    tables: dict[str, Array]  # states by the parents' combinations, the last parent fastest


def read_network(path: str | PathLike[str]) -> FittedNetwork:
    """Read a discrete network from a BIF or XMLBIF file. This needs pgmpy.

    Parameters
    ----------
    path : path
        The file may be compressed. Its content tells the format.

    Returns
    -------
    FittedNetwork
        It has no class, and its names and states are text. Its tables are the file's, zeros
        included, with each distribution scaled to add up to exactly 1.

    Raises
    ------
    ValueError
        If the file is malformed. The message names the node at fault.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> import bcopt
    >>> model = bcopt.BayesNet(density="discrete").fit(bcopt.load_table("iris")[0])
    >>> with TemporaryDirectory() as folder:
    ...     bcopt.export(model, f"{folder}/iris.xmlbif")
    ...     set(bcopt.read_network(f"{folder}/iris.xmlbif").graph.edges) == set(model.graph_.edges)
    True
    """
    try:
        with unpacked(Path(path)) as (stream, _):
            parsed = _parse(stream.read(), Path(path).name)
        return _network(parsed)
    except ValueError as error:
        raise ValueError(f"{path} is no valid BIF or XMLBIF network: {error}") from error


def _parse(data: bytes, name: str) -> _Parsed:
    with warnings.catch_warnings(action="ignore"):  # pgmpy's own deprecations
        readers = require("pgmpy.readwrite", "pgmpy")
    text = decode(data, None, name)
    if not text.strip():
        raise ValueError("it is empty.")
    try:
        if text.lstrip().startswith("<"):
            found: Any = readers.XMLBIFReader(io.BytesIO(data))
            names, tables = found.variables, found.variable_CPD
        else:
            # pgmpy sees the end of a block only in a brace that ends its line.
            found = readers.BIFReader(
                string=re.sub(r"\}[ \t]*(//.*)?$", "}", text, flags=re.M) + "\n"
            )
            names, tables = found.variable_names, found.variable_cpds
    except KeyError as error:
        raise ValueError(f"a table names {error}, which is not declared.") from error
    except (
        ValueError,
        TypeError,
        IndexError,
        AttributeError,
        SyntaxError,
        ArithmeticError,
    ) as error:
        raise ValueError(
            f"pgmpy cannot parse it ({error}). Look for an unknown state, a table of the wrong "
            "length, or a block that is cut short."
        ) from error
    return _Parsed(names, found.variable_states, found.variable_parents, tables)


def _network(parsed: _Parsed) -> FittedNetwork:
    names = parsed.names
    if not names:
        raise ValueError("it declares no variable.")
    limits.check(len(names), limits.ATTRIBUTES, "variables", "Use a smaller network.")
    _require_distinct(names, "its variables")
    position = {name: v for v, name in enumerate(names)}
    columns: list[Column] = []
    for name in names:
        states = parsed.states[name]
        _require_distinct(states, f"the states of {name!r}")
        limits.check(len(states), limits.CATEGORIES, f"states of {name!r}", "Group them.")
        columns.append(Categorical(name, list(states), UNOBSERVED))

    factors: list[Factor] = []
    for v, name in enumerate(names):
        probabilities = _probabilities(parsed, name)
        parents = [position[u] for u in parsed.parents[name]]
        factors.append(ProbabilityTable.declared(v, parents, probabilities))
    graph = nx.DiGraph([(u, name) for name in names for u in parsed.parents[name]])
    if not nx.is_directed_acyclic_graph(graph):
        raise ValueError(f"it has the cycle {nx.find_cycle(graph)}.")
    arcs = np.array([(u, f.child) for f in factors for u in f.parents], dtype=int).reshape(-1, 2)
    network = Network(arcs, class_weights=np.ones(1), prior=np.zeros(1), factors=factors)
    return FittedNetwork(Fit.without_class(columns, True, network, "discrete"), network)


def _require_distinct(names: list[str], what: str) -> None:
    if not all(names):
        raise ValueError(f"one of {what} has no name.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{what} must differ, and these repeat: {repeated}.")


def _probabilities(parsed: _Parsed, name: str) -> Array:
    """Return a node's checked table, with an axis for each parent and then its own."""
    if name not in parsed.tables:
        raise ValueError(f"{name!r} has no table.")
    parents = parsed.parents[name]
    _require_distinct(parents, f"the parents of {name!r}")
    if unknown := [u for u in parents if u not in parsed.states]:
        raise ValueError(f"{name!r} has the parent {unknown[0]!r}, which is not declared.")
    shape, table = [len(parsed.states[u]) for u in (*parents, name)], parsed.tables[name]
    if table.size != math.prod(shape):
        raise ValueError(
            f"the table of {name!r} has {table.size} probabilities, and needs {math.prod(shape)}."
        )
    table = table.T.reshape(shape)
    totals = table.sum(axis=-1)
    is_sound = (table >= 0).all(axis=-1) & (np.abs(totals - 1) <= _ROUNDING)
    if not is_sound.all():
        codes = np.unravel_index(np.argmin(is_sound), totals.shape)
        context = [f"{u} = {parsed.states[u][k]}" for u, k in zip(parents, codes, strict=True)]
        given = f" given {', '.join(context)}" if context else ""
        raise ValueError(
            f"the probabilities of {name!r}{given} must be 0 or more and sum to 1, and are "
            f"{table[codes].tolist()}."
        )
    return table / totals[..., None]
