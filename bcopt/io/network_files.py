"""Reading a network from BIF or XMLBIF: a parser for each, and the checks that they share."""

import math
import re
from collections import Counter
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import lark
import networkx as nx
import numpy as np

from bcopt import limits
from bcopt.aliases import Array
from bcopt.data.columns import UNOBSERVED, Categorical, Column
from bcopt.io.storage import decode, unpacked
from bcopt.network.factor import Factor
from bcopt.network.fitted import FittedNetwork
from bcopt.network.network import Fit, Network
from bcopt.network.tables import ProbabilityTable

# The later ones are other programs' formats, whose files are told what bcopt reads.
SUFFIXES = (".bif", ".xmlbif", ".bifxml", ".xml", ".net", ".xdsl", ".dsc", ".dne", ".uai")
_ROUNDING = 0.011  # by which a distribution may miss 1: three times 0.33 must pass


class _OtherFormatError(ValueError):
    """The file does not start as BIF or XMLBIF does."""


class _Entry(NamedTuple):
    """Some of a table's probabilities, as they are written."""

    kind: str  # "table", "rows" (XMLBIF's order), "default", or "row" for one combination
    numbers: str
    given: tuple[str, ...] = ()  # the parents' states, for a "row"


class _Declarations:
    """What a parser has found so far. It refuses a repeat or an excess at once."""

    def __init__(self) -> None:
        self.states: dict[str, list[str]] = {}
        self.tables: dict[str, tuple[list[str], list[_Entry]]] = {}

    def add_variable(self, name: str, states: list[str]) -> None:
        _require_distinct([*self.states, name], "its variables")
        limits.check(len(self.states) + 1, limits.ATTRIBUTES, "variables", "Use a smaller network.")
        limits.check(len(states), limits.CATEGORIES, f"states of {name!r}", "Group them.")
        _require_distinct(states, f"the states of {name!r}")
        self.states[name] = states

    def add_table(self, child: str, parents: list[str], entries: list[_Entry]) -> None:
        if child in self.tables:
            raise ValueError(f"{child!r} has two tables.")
        limits.check(len(self.tables) + 1, limits.ATTRIBUTES, "tables", "Use a smaller network.")
        self.tables[child] = parents, entries


def read_network(path: str | PathLike[str]) -> FittedNetwork:
    """Read a discrete network from a BIF or XMLBIF file.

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
        If the file is malformed, or of another format. The message names the node at fault.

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
            text = _text(stream.read(), Path(path).name)
        return _network((_parse_xml if text.startswith("<") else _parse_bif)(text))
    except _OtherFormatError:
        raise ValueError(
            f"{path} is in another format than BIF and XMLBIF, which are those that bcopt reads. "
            "Save it as one of them, or convert it with pyAgrum or pgmpy."
        ) from None
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from error


def _text(data: bytes, name: str) -> str:
    declared = re.match(rb"""\s*<\?xml[^>]*encoding=["']([\w.-]+)""", data)
    if not (text := decode(data, declared and declared[1].decode(), name)).strip():
        raise ValueError("it is empty.")
    return text.lstrip() if text.lstrip().startswith("<") else text


# BIF (Cozman, 1998)

_GRAMMAR = r"""
start: (network | variable | probability)+
network: "network" _name* "{" _PROPERTY* "}"
variable: "variable" words "{" _PROPERTY* _DISCRETE COUNT "]" "{" names "}" ";"? _PROPERTY* "}"
probability: "probability" "(" names ["|" names] ")" "{" (entry | _PROPERTY)* "}"
entry: KIND NUMBERS+ ";" | "(" names ")" NUMBERS+ ";"
names: words ("," words)* ","?
words: _name+
_name: WORD | QUOTED

KIND: "table" | "default"
COUNT: /\d+/
NUMBERS: /[-+.\d][-+.\deE,\s]*/
WORD: /(?:[^\s,;{}()|"\/]|\/(?![\/*]))+/
QUOTED: /"[^"]*"/
_DISCRETE: /type\s+discrete\s*\[/
_PROPERTY: /property\b(?:"[^"]*"|[^;])*+;/
%ignore /\s+|\/\/.*|\/\*[\s\S]*?\*\//
"""


class _Blocks(lark.Transformer[Any, Any]):
    """Takes each block as soon as it is parsed.

    Commas or spaces may part names, and a name between commas may hold spaces.
    """

    def __init__(self) -> None:
        super().__init__()
        self.found = _Declarations()

    def words(self, tokens: list[str]) -> list[str]:
        return [token.strip('"') for token in tokens]

    def names(self, groups: list[list[str]]) -> list[str]:
        return groups[0] if len(groups) == 1 else [" ".join(words) for words in groups]

    def entry(self, parts: list[Any]) -> _Entry:
        head, numbers = parts[0], " ".join(parts[1:])
        return (
            _Entry(str(head), numbers)
            if isinstance(head, str)
            else _Entry("row", numbers, tuple(head))
        )

    def variable(self, parts: list[Any]) -> None:
        name, count, states = " ".join(parts[0]), int(parts[1]), parts[2]
        if count != len(states):
            raise ValueError(f"{name!r} declares {count} states, and lists {len(states)}.")
        self.found.add_variable(name, states)

    def probability(self, parts: list[Any]) -> None:
        family = [*self._declared(parts[0]), *self._declared(parts[1] or [])]
        self.found.add_table(family[0], family[1:], parts[2:])

    def _declared(self, names: list[str]) -> list[str]:
        return [joined] if (joined := " ".join(names)) in self.found.states else names


def _parse_bif(text: str) -> _Declarations:
    blocks = _Blocks()
    try:
        lark.Lark(_GRAMMAR, parser="lalr", transformer=blocks).parse(text)
    except lark.UnexpectedInput as error:
        # The start of the block in which the parser stopped names the node.
        before = text[: error.pos_in_stream]
        opened = re.findall(r'\b(network|variable|probability)\b[\s("]*([^\s|)"{]*)', before)
        if not opened or (len(opened) == 1 and not re.search(r"\{|\(", before)):
            raise _OtherFormatError from error
        raise ValueError(
            f"line {error.line}, in or after the block of {opened[-1][1]!r}, is not valid BIF, or "
            "the file is cut short."
        ) from error
    return blocks.found


# XMLBIF


def _parse_xml(text: str) -> _Declarations:
    found, builder, parser = _Declarations(), TreeBuilder(), expat.ParserCreate()

    def texts(element: Element, *tags: str) -> list[str]:
        return [(x.text or "").strip() for x in element if x.tag in tags]

    def start_root(tag: str, attributes: dict[str, str]) -> None:
        if tag.upper() not in ("BIF", "NETWORK"):
            raise _OtherFormatError
        parser.StartElementHandler = lambda tag, attributes: builder.start(tag.upper(), attributes)
        builder.start(tag.upper(), attributes)

    def end(tag: str) -> None:
        element = builder.end(tag.upper())
        name = "".join(texts(element, "NAME", "FOR"))
        if element.tag == "VARIABLE":
            if (kind := element.get("TYPE", "nature")) in ("decision", "utility"):
                raise ValueError(f"{name!r} is a {kind} node, which no Bayesian network has.")
            found.add_variable(name, texts(element, "OUTCOME", "VALUE"))
        elif element.tag in ("DEFINITION", "PROBABILITY"):  # the latter is version 0.2's
            entries = [_Entry("rows", numbers) for numbers in texts(element, "TABLE")]
            found.add_table(name, texts(element, "GIVEN"), entries)

    def refuse_entity(name: str, *_: Any) -> None:
        raise ValueError(f"it has the XML entity {name!r}, and entities are never expanded.")

    parser.StartElementHandler, parser.EndElementHandler = start_root, end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        raise ValueError(f"it is not well-formed XML ({error}).") from error
    return found


# The network of either


def _network(found: _Declarations) -> FittedNetwork:
    position, cells = {name: v for v, name in enumerate(found.states)}, 0
    if not position:
        raise ValueError("it declares no variable.")
    for child, (parents, _) in found.tables.items():
        if unknown := [u for u in (child, *parents) if u not in position]:
            raise ValueError(f"the table of {child!r} names {unknown[0]!r}, which is not declared.")
        _require_distinct(parents, f"the parents of {child!r}")
        cells += math.prod(len(found.states[u]) for u in (child, *parents))
        what = f"probabilities with those of {child!r}"
        limits.check(cells, limits.FILE_PROBABILITIES, what, "Use a smaller network.")
    graph = nx.DiGraph([(u, v) for v, (parents, _) in found.tables.items() for u in parents])
    if not nx.is_directed_acyclic_graph(graph):
        raise ValueError(f"it has the cycle {nx.find_cycle(graph)}.")

    columns: list[Column] = [
        Categorical(x, states, UNOBSERVED) for x, states in found.states.items()
    ]
    factors: list[Factor] = []
    for name, v in position.items():
        probabilities = _probabilities(found, name)
        given = [position[u] for u in found.tables[name][0]]
        factors.append(ProbabilityTable.declared(v, given, probabilities))
    arcs = np.array([(u, f.child) for f in factors for u in f.parents], dtype=int).reshape(-1, 2)
    network = Network(arcs, class_weights=np.ones(1), prior=np.zeros(1), factors=factors)
    return FittedNetwork(Fit.without_class(columns, True, network, "discrete"), network)


def _require_distinct(names: list[str], what: str) -> None:
    if not all(names):
        raise ValueError(f"one of {what} has no name.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{what} must differ, and these repeat: {repeated}.")


def _probabilities(found: _Declarations, name: str) -> Array:
    """Return a node's checked table, with an axis for each parent and then its own."""
    if name not in found.tables or not found.states[name]:
        raise ValueError(f"{name!r} has no {'table' if found.states[name] else 'states'}.")
    parents, entries = found.tables[name]
    states = [found.states[u] for u in parents]
    shape = [*map(len, states), len(found.states[name])]
    table, default = np.full(shape, np.nan), None
    for kind, text, given in entries:
        try:
            numbers = np.array(text.replace(",", " ").split(), dtype=float)
        except ValueError as error:
            raise ValueError(f"the table of {name!r} holds a word: {error}.") from error
        if len(numbers) != (needed := table.size if kind in ("table", "rows") else shape[-1]):
            raise ValueError(
                f"a table or row of {name!r} has {len(numbers)} probabilities, and needs {needed}."
            )
        given = (" ".join(given),) if len(parents) == 1 and given else given
        if kind == "row" and (
            len(given) != len(states) or not all(map(list.__contains__, states, given))
        ):
            raise ValueError(
                f"a row of {name!r} has an unknown state among {given}, for {parents}."
            )
        place = tuple(map(list.index, states, given))
        if default is not None if kind == "default" else not np.isnan(table[place]).all():
            raise ValueError(f"the table of {name!r} gives some probabilities twice.")
        if kind == "default":
            default = numbers
        elif kind == "table":  # in BIF the child varies slowest, and in XMLBIF fastest
            table[:] = numbers.reshape(shape[-1], -1).T.reshape(shape)
        else:
            table[place] = numbers.reshape(table[place].shape)
    if default is not None:
        table = np.where(np.isnan(table), default, table)

    totals = table.sum(axis=-1)
    is_sound = (table >= 0).all(axis=-1) & (np.abs(totals - 1) <= _ROUNDING)
    if not is_sound.all():
        codes = np.unravel_index(np.argmin(is_sound), totals.shape)
        context = [f"{u} = {own[k]}" for u, own, k in zip(parents, states, codes, strict=True)]
        where = f" given {', '.join(context)}" if context else ""
        written = "missing" if np.isnan(totals[codes]) else table[codes].tolist()
        raise ValueError(
            f"the probabilities of {name!r}{where} must be 0 or more and sum to 1, and are "
            f"{written}."
        )
    return table / totals[..., None]
