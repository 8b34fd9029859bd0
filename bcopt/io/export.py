"""Networks, graphs and programs in the formats of other tools.

A new format for networks is a function from a model to text, and a line in `WRITERS`.
"""

import json
import re
from collections.abc import Callable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import networkx as nx
import numpy as np
import pyomo.core as pyo
from pyomo.repn.plugins.lp_writer import LPWriter
from pyomo.repn.plugins.mps import ProblemWriter_mps
from sklearn.utils.validation import check_is_fitted

from bcopt.data.columns import distinct_texts
from bcopt.estimators.base import NetworkEstimator
from bcopt.estimators.ensemble import BayesNetEnsemble
from bcopt.io import json_values
from bcopt.io.storage import replacing, write_text
from bcopt.network.fitted import FittedNetwork
from bcopt.network.inference import Joint


def export(
    model: NetworkEstimator | FittedNetwork | nx.DiGraph,
    path: str | PathLike[str],
    format: str | None = None,
) -> None:
    """Write a network as XMLBIF, or its graph as DOT or GraphML.

    DOT shows the class as a box, and GraphML gives each node a ``role``. A control character in a
    name is spelled out.

    Parameters
    ----------
    model : BayesNet, BayesNetClassifier, BayesNetEnsemble, FittedNetwork or networkx.DiGraph
        XMLBIF needs one unweighted network. It takes a density as its table on the model's bins,
        with a warning. An ensemble's graph has every member's arcs, with their mean strength.
    path : path
    format : {"xmlbif", "dot", "graphml"}, optional
        By default the path's suffix, which may also be ``.bifxml``, ``.xml`` or ``.gv``.

    Raises
    ------
    ValueError
        If the format is unknown, or cannot hold the model.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> import bcopt
    >>> clf = bcopt.BayesNetClassifier().fit(*bcopt.load_table("iris"))
    >>> with TemporaryDirectory() as folder:
    ...     bcopt.export(clf, f"{folder}/iris.dot")
    ...     Path(folder, "iris.dot").read_text().count("->")
    7
    """
    name = (format or Path(path).suffix.removeprefix(".")).lower()
    if (writer := WRITERS.get(_FORMAT_OF_SUFFIX.get(name, name))) is None:
        why = " Plain BIF cannot hold names with spaces, or intervals." if name == "bif" else ""
        raise ValueError(
            f"Cannot export as {name!r}.{why} "
            "End the path in .xmlbif, .bifxml, .dot or .graphml, or give the format."
        )
    if isinstance(model, NetworkEstimator):
        check_is_fitted(model)
    elif not isinstance(model, FittedNetwork | nx.DiGraph):
        raise TypeError(
            "export takes a bcopt estimator, one of its networks or a DiGraph, not "
            f"{type(model).__name__}. Of a Pipeline or a search, export the estimator inside."
        )
    write_text(path, writer(model))


def graph_of(model: Any) -> nx.DiGraph:
    """Return the graph of an estimator or a network, or the union of an ensemble's."""
    if isinstance(model, FittedNetwork):
        return model.graph
    if not isinstance(model, BayesNetEnsemble):
        return getattr(model, "graph_", model)
    graphs = [member.graph_ for member in model.estimators_]
    union = nx.compose_all(graphs)
    for u, v, facts in union.edges(data=True):
        facts["strength"] = sum(g[u][v]["strength"] for g in graphs if g.has_edge(u, v))
        facts["strength"] /= len(graphs)
    return union


def _as_text(model: Any) -> nx.DiGraph:
    """Return the graph with its nodes spelled, and with only what the formats carry."""
    graph, result = graph_of(model), nx.DiGraph()
    text = dict(zip(graph, distinct_texts(graph), strict=True))
    for node in graph:
        is_class = node == graph.graph.get("target")
        result.add_node(text[node], role="class" if is_class else "attribute")
    for u, v, strength in graph.edges(data="strength"):
        facts = {} if strength is None else {"strength": float(strength)}
        result.add_edge(text[u], text[v], **facts)
    return result


# Graphviz reads a backslash in a label as a command, and an ampersand as an entity.
_DOT_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "&": "&amp;"})


def _dot(model: Any) -> str:
    graph, lines = _as_text(model), []
    number = {name: v for v, name in enumerate(graph)}
    for name, role in graph.nodes(data="role"):
        shape = ", shape=box" if role == "class" else ""
        lines.append(f'  n{number[name]} [label="{name.translate(_DOT_ESCAPES)}"{shape}];')
    for u, v, strength in graph.edges(data="strength"):
        facts = "" if strength is None else f' [strength="{strength!r}"]'
        lines.append(f"  n{number[u]} -> n{number[v]}{facts};")
    return "\n".join(["digraph bcopt {", *lines, "}\n"])


def _graphml(model: Any) -> str:
    lines = nx.generate_graphml(_as_text(model), named_key_ids=True)
    return "\n".join(['<?xml version="1.0" encoding="UTF-8"?>', *lines, ""])


def _xmlbif(model: Any) -> str:
    joint = _one_joint(model)
    graph = graph_of(model)
    names = distinct_texts(joint.nodes.names)
    joint.check_writable(range(len(names)), "XMLBIF")

    root = Element("BIF", VERSION="0.3")
    body = SubElement(root, "NETWORK")
    SubElement(body, "NAME").text = "bcopt"
    for v, name in enumerate(names):
        variable = SubElement(body, "VARIABLE", TYPE="nature")
        SubElement(variable, "NAME").text = name
        SubElement(variable, "PROPERTY")  # pyAgrum 2 requires one
        for state in distinct_texts(joint.states(v)):
            SubElement(variable, "OUTCOME").text = state
    for v, name in enumerate(names):
        if joint.lacks_table(v) and not graph.degree(joint.nodes.names[v]):
            # Files of format version 1 have no counts for an attribute that nothing depends on.
            values = np.full(joint.sizes[v], 1 / joint.sizes[v])
        else:
            values = joint.full_table(v)
        definition = SubElement(body, "DEFINITION")
        SubElement(definition, "FOR").text = name
        for u in joint.table_parents(v):
            SubElement(definition, "GIVEN").text = names[u]
        SubElement(definition, "TABLE").text = " ".join(map(repr, values.ravel().tolist()))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _one_joint(model: Any) -> Joint:
    if isinstance(model, FittedNetwork):
        return model._joint
    fault = "is not a single fitted network"
    if isinstance(model, NetworkEstimator) and not isinstance(model, BayesNetEnsemble):
        (fit,) = model._fits
        first, *others = fit.networks
        if not others and first.weights is None:
            return Joint(fit, first)
        fault = "weights its factors"
        if first.weights is None:
            fault = "is not a single one: in Python, export takes each of its `networks_`"
    raise ValueError(
        f"XMLBIF holds one unweighted network, and this model {fault}. "
        "Export its graph as DOT or GraphML, or keep the whole model with save."
    )


WRITERS: dict[str, Callable[[Any], str]] = {"xmlbif": _xmlbif, "dot": _dot, "graphml": _graphml}
_FORMAT_OF_SUFFIX = {"gv": "dot", "xml": "xmlbif", "bifxml": "xmlbif"}  # where they differ

# Programs

_PROGRAMME_WRITERS = {".lp": LPWriter, ".mps": ProblemWriter_mps}
_LONGEST_LABEL = 100  # for its name, and for its index; readers of LP take 255 characters in all
# The start of a number, or a single word, which might be one of LP's own.
_MISREAD = re.compile(r"[\d_]|e\d|inf|nan|[^_]*$", re.IGNORECASE)


def write_model(model: Any, path: str | PathLike[str]) -> Path:
    """Write the model from `build_model` for any MILP solver, with a JSON legend beside it.

    Labels hold positions and never column names: ``arc_0_2`` is the arc from the legend's
    node 0 to its node 2.

    Parameters
    ----------
    model : Pyomo model
    path : path
        It ends in ``.lp`` or ``.mps``.

    Returns
    -------
    Path
        The legend, which is `path` followed by ``.legend.json``.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> import bcopt
    >>> model = bcopt.BayesNetClassifier().build_model(*bcopt.load_table("iris"))
    >>> with TemporaryDirectory() as folder:
    ...     legend = bcopt.write_model(model, f"{folder}/tan.lp")
    ...     legend.name, json.loads(legend.read_bytes())["nodes"][4]
    ('tan.lp.legend.json', 'class')
    """
    if (writer := _PROGRAMME_WRITERS.get(Path(path).suffix.lower())) is None:
        raise ValueError(f"{path} must end in .lp or .mps.")
    if not isinstance(model, pyo.Block):
        raise TypeError(f"write_model takes what build_model returns, not {type(model).__name__}.")
    nodes = [json_values.encode(name, str) for name in getattr(model, "legend", {}).values()]
    labels, legend = _Labels(), Path(f"{path}.legend.json")
    with replacing(path) as draft:
        writer()(model, str(draft), lambda capability: True, {"labeler": labels})
        entries = {"nodes": nodes, "variables": labels.variables, "rows": labels.constraints}
        write_text(legend, json.dumps(entries, ensure_ascii=False, indent=1) + "\n")
    return legend


class _Labels:
    """Gives each variable and constraint its own label, and keeps Pyomo's for the legend."""

    def __init__(self) -> None:
        self.variables: dict[str, str] = {}
        self.constraints: dict[str, str] = {}  # only those whose label does not spell the index
        self._given: dict[int, str] = {}
        self._taken = {"ONE_VAR_CONSTANT"}  # Pyomo's, for the objective's constant

    def __call__(self, part: Any) -> str:
        if id(part) not in self._given:
            self._given[id(part)] = self._new(part)
        return self._given[id(part)]

    def _new(self, part: Any) -> str:
        label, positional = self._spell(part)
        while label in self._taken:
            label, positional = f"{label}_n{len(self._taken)}", False
        self._taken.add(label)
        if part.ctype is pyo.Var:
            self.variables[label] = part.name
        elif not positional:
            self.constraints[label] = part.name
        return label

    def _spell(self, part: Any) -> tuple[str, bool]:
        component, index = part.parent_component(), list(_flat(part.index()))
        names, block = [component.local_name], component.parent_block()
        while block is not None and block.parent_block() is not None:
            names.insert(0, block.parent_component().local_name)
            block = block.parent_block()
        suffix = "".join(f"_{i}" for i in index)
        positional = (
            re.fullmatch(r"(_[0-9]+)*", suffix) is not None and len(suffix) <= _LONGEST_LABEL
        )
        label = re.sub(r"\W", "_", "_".join(names), flags=re.ASCII)[:_LONGEST_LABEL]
        label += suffix if positional else f"_n{len(self._taken)}"
        return f"x_{label}" if _MISREAD.match(label) else label, positional


def _flat(index: Any) -> Iterator[Any]:
    if isinstance(index, tuple):
        for item in index:
            yield from _flat(item)
    elif index is not None:
        yield index
