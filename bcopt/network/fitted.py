"""`FittedNetwork`, the public interface to one network, and its factors as DataFrames and text."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.utils import check_random_state

from bcopt import limits
from bcopt.aliases import Array, Name
from bcopt.arguments import require, whole_number
from bcopt.data.columns import (
    Categorical,
    Numeric,
    cuts_in_units,
    distinct_texts,
    labels_index,
    states,
)
from bcopt.data.encoding import as_frame, encode, with_fitted_types
from bcopt.data.table import EncodedRows
from bcopt.network import inference
from bcopt.network.elimination import forget, with_class, without_class
from bcopt.network.inference import Joint
from bcopt.network.network import Fit, Network
from bcopt.network.sampling import draw

_LISTS = list, np.ndarray, pd.Index  # of nodes; a tuple may be one node's name


class FittedNetwork:
    """A network to inspect and query: an estimator's ``network_``, or one from `read_network`.

    Where a classifier pools several networks, each answers by itself, so a query about the class
    can differ from `predict_proba`.

    A network with discriminative weights is not a joint distribution. It answers queries about
    the class, and raises ValueError for the rest. A model from a file of format version 1 raises
    ValueError for anything that needs a factor which the file lacks.

    Attributes
    ----------
    density : str
        How numeric attributes are modelled. Where the classifier had "auto", this is its choice,
        "discrete" or "student", or still "auto" for a weighted network, which keeps both.
    bins : dict
        Each numeric column's cut points, in its own units. A bin includes its upper edge.
    graph : networkx.DiGraph
        The network's arcs.

    Examples
    --------
    >>> import bcopt
    >>> X, y = bcopt.load_table("iris")
    >>> net = bcopt.BayesNetClassifier(density="discrete").fit(X, y).network_
    >>> net.bins["petal length (cm)"]
    [2.45, 4.75]
    >>> net.query(y.name, {"petal length (cm)": 1.5}).idxmax()
    'setosa'
    """

    def __init__(self, fit: Fit, network: Network) -> None:
        self._fit, self._network = fit, network
        self._nodes = fit.nodes
        self.density = fit.density

    def __repr__(self) -> str:
        size = f"{len(self._nodes)} nodes, {len(self._network.arcs)} arcs"
        if (count := len(self._fit.networks)) > 1:
            size += f", one of {count} that predictions pool"
        return f"<FittedNetwork: {size}, density {self.density!r}>"

    @cached_property
    def bins(self) -> dict[Name, list[float]]:
        """Each numeric column's cut points, as a dict that `discretizer` takes."""
        return {c.name: cuts_in_units(c) for c in self._fit.columns if isinstance(c, Numeric)}

    @cached_property
    def graph(self) -> nx.DiGraph:
        """The network's nodes and arcs."""
        names, graph = self._nodes.names, nx.DiGraph(target=self._nodes.target)
        graph.add_nodes_from(names)
        graph.add_edges_from((names[u], names[v]) for u, v in self._network.arcs.tolist())
        return graph

    @cached_property
    def _joint(self) -> Joint:
        return Joint(self._fit, self._network)

    def table(self, node: Name) -> pd.DataFrame:
        """Return the probabilities of a node given its parents.

        For a node whose factor is a density, this is its table on the bins, with a warning. A
        categorical node's table may use finer bins for its numeric parents than `bins` lists.

        Parameters
        ----------
        node : column name
            An attribute, or the target.

        Returns
        -------
        DataFrame
            A row for each combination of the parents' values, and a column for each of the
            node's. A bin reads like ``(2.45, 4.75]``, and a missing value like ``?``.

        Raises
        ------
        ValueError
            If the table would have more than two million cells.
        """
        return table_frame(self._joint, self._nodes.position(node))

    def regression(self, node: Name) -> pd.DataFrame:
        """Return the regression of a numeric attribute on its parents, in the columns' own units.

        Parameters
        ----------
        node : column name

        Returns
        -------
        DataFrame
            The columns are "intercept", a slope for each numeric parent, and "scale": that of
            Student's t on 5 degrees of freedom, or the Gaussian's standard deviation. There is a
            row for each class. The "gaussian" density has more for the categorical parents'
            values. A row marked "any" applies to the combinations that have no row of their own.

        Raises
        ------
        ValueError
            If the node's factor is a table or a kernel density.
        """
        return regression_frame(self._joint, self._nodes.position(node))

    def query(
        self, node: Name | list[Name], evidence: Mapping[Name, Any] | None = None
    ) -> pd.Series:
        """Return the distribution of a node, or the joint one of several, given any others.

        A query for the class alone, with no bin as evidence, is answered as by `predict_proba`.
        Any other is answered by variable elimination, which is exact for tables and Gaussian
        regressions, apart from quadrature over the bins of numbers. If another density would have
        to be integrated out, or the bins of more than four dependent numbers are needed jointly,
        tables on the model's bins replace the densities, with a warning.

        Parameters
        ----------
        node : column name, or list of them
            An attribute, or the target. A numeric attribute answers by bin.
        evidence : dict, Series or DataFrame of one row, optional
            A label, number or bin for each observed node. The others are unobserved. None
            or NaN is treated as in `predict`: as unobserved, imputed, or a category of its own.

        Returns
        -------
        Series
            The probability of each value, or for a list of each combination, on a MultiIndex.

        Raises
        ------
        ValueError
            If a name or a label is unknown, the evidence is impossible, or the answer would need
            too large a table.
        """
        asked = self._asked(node)
        known = inference.read_evidence(self._fit, {} if evidence is None else evidence)
        if given := [self._nodes.names[v] for v in asked if known.codes[v, 0] >= 0]:
            raise ValueError(
                f"{given[0]!r} is both asked for and given. Leave it out of the evidence."
            )
        (p,) = self._posteriors(asked, known)
        if np.isnan(p).any():
            raise ValueError("The evidence is impossible: the network gives it probability 0.")
        return pd.Series(p, self._values_of(node), name="probability")

    def query_rows(self, node: Name | list[Name], X: Any) -> pd.DataFrame:
        """Return what `query` does for each row of a table, given the row's other cells.

        Parameters
        ----------
        node : column name, or list of them
            Its own cells in `X` are not used.
        X : table
            Any of the nodes, by name; or an array of all the attributes. A missing value is read
            as by `predict`, and so is a category that training did not see.

        Returns
        -------
        DataFrame
            With the index of `X`, and a column for each value, or combination of values.

        Raises
        ------
        ValueError
            As `query` does. A network from a file refuses a state that it does not declare.
        """
        asked, frame = self._asked(node), as_frame(X)
        if self._has_names(X):
            given = {self._nodes.position(name): cells for name, cells in frame.items()}
        else:
            given = dict(enumerate(cells for _, cells in self._attributes(X).items()))
        evidence = self._evidence(
            {v: cells for v, cells in given.items() if v not in asked}, len(frame)
        )
        p = self._posteriors(asked, evidence)
        if (impossible := np.isnan(p).any(axis=1)).any():
            raise ValueError(
                f"The evidence in row {impossible.argmax()} is impossible: the network gives it "
                f"probability 0. That is so for {impossible.sum():,} of {len(p):,} rows."
            )
        return pd.DataFrame(p, frame.index, self._values_of(node))

    def _asked(self, node: Any) -> list[int]:
        names = list(node) if isinstance(node, _LISTS) else [node]
        asked = list(map(self._nodes.position, names))
        if not asked or len(set(asked)) < len(asked):
            raise ValueError(f"A query asks for at least one node, and each once, not {names!r}.")
        return asked

    def _values_of(self, node: Any) -> pd.Index:
        """Return the values of a node, or the combinations of those of a list."""
        target, classes = len(self._fit.columns), self._fit.classes.tolist()
        levels = [
            labels_index(classes if v == target else self._joint.states(v), self._nodes.names[v])
            for v in self._asked(node)
        ]
        return _combinations(levels) if isinstance(node, _LISTS) else levels[0]

    def _posteriors(self, asked: list[int], evidence: EncodedRows) -> Array:
        if asked != [len(self._fit.columns)]:
            return inference.posteriors(self._joint, asked, evidence)
        for v, z in evidence.values.items():
            if (np.isnan(z) & (evidence.codes[v] >= 0)).any():
                if self._network.weights is None:
                    return inference.posteriors(self._joint, asked, evidence)
                name = self._nodes.names[v]
                raise ValueError(f"A weighted network needs a number for {name!r}, and not a bin.")
        return softmax(self._network.log_scores(without_class(evidence)), axis=1)

    def _evidence(self, given: dict[int, pd.Series], rows: int) -> EncodedRows:
        """Encode the columns of some nodes. The others are unobserved."""
        fit, empty = self._fit, pd.Series(np.full(rows, np.nan))
        cells = {v: given.get(v, empty).reset_index(drop=True) for v in range(len(fit.columns))}
        frame = with_fitted_types(fit.columns, pd.DataFrame(cells))
        if self._network.weights is None and self._joint.is_declared:
            for v, column in enumerate(fit.columns):
                assert isinstance(column, Categorical)
                for state in frame[v].dropna().unique().tolist():
                    inference.category_code(column, state)
        is_whole_row = given.keys() >= cells.keys()
        evidence = with_class(fit.encode(frame) if is_whole_row else encode(fit.columns, frame))
        for v in cells.keys() - given.keys():
            forget(evidence, v)
        if (labels := given.get(len(fit.columns))) is not None:
            places, distinct = pd.factorize(labels, use_na_sentinel=False)
            codes = [inference.class_code(fit, label) for label in distinct.tolist()]
            evidence.codes[-1] = np.take(codes, places)
        return evidence

    def sample(self, n: int = 1, random_state: Any = None) -> pd.DataFrame:
        """Draw synthetic rows.

        Parameters
        ----------
        n : int
        random_state : int, RandomState, Generator or None

        Returns
        -------
        DataFrame
            The attributes, and then the class. A binned number is drawn uniformly within its bin.
            A column of at most ten values takes only those, and one of integers only integers.
            Without a class, categorical nodes have the dtype ``category``.
        """
        if not isinstance(random_state, np.random.Generator):
            seed = check_random_state(random_state).randint(np.iinfo(np.int32).max)
            random_state = np.random.default_rng(seed)
        return draw(self._joint, whole_number("n", n, least=1), random_state)

    def score_samples(self, X: Any) -> Array:
        """Return log P(x) for each row, with the class summed out.

        A numeric attribute counts by its bin's probability, or by its density in its own units.
        Missing values and unseen categories are summed or integrated out. Where they cannot be,
        their children back off to their other parents, with a warning.

        Parameters
        ----------
        X : table
            The attributes. A column named as the target, as `sample` has, is ignored.

        Returns
        -------
        ndarray
        """
        joint = self._joint
        for v in range(joint.target):
            if v not in joint.factors:
                joint.require_table(v)
        frame = self._attributes(X)
        rows = self._evidence(dict(enumerate(cells for _, cells in frame.items())), len(frame))
        scores, approximate = inference.log_likelihoods(joint, rows)
        for v, column in enumerate(joint.columns):
            if v in joint.densities and isinstance(column, Numeric):
                scores -= np.log(column.scale) * (rows.codes[v] >= 0)
        if approximate.any():
            warnings.warn(
                f"The missing values of {approximate.sum():,} rows, such as row "
                f"{approximate.argmax()}, cannot be summed out exactly, so their scores are "
                "approximate.",
                stacklevel=2,
            )
        return scores

    def _has_names(self, X: Any) -> bool:
        if not hasattr(X, "columns"):
            return False
        return self._fit.named or set(as_frame(X).columns) <= set(self._nodes.names)

    def _attributes(self, X: Any) -> pd.DataFrame:
        frame, names = as_frame(X), self._fit.names
        if hasattr(X, "columns") and (self._fit.named or set(names) <= set(frame.columns)):
            if absent := [name for name in names if name not in frame.columns]:
                raise ValueError(f"X lacks the columns {absent}. Add them, empty if need be.")
            return frame.iloc[:, [frame.columns.get_loc(name) for name in names]]
        if frame.shape[1] != len(names):
            raise ValueError(f"X has {frame.shape[1]} columns, and the network {len(names)}.")
        return frame

    def to_pgmpy(self) -> Any:
        """Return the network for pgmpy, with the names and values that `table` shows.

        A density is handed over as its table on the bins, with a warning.

        Returns
        -------
        pgmpy.models.DiscreteBayesianNetwork

        Raises
        ------
        ValueError
            If the tables would have more than two million cells.
        """
        joint = self._joint
        models, discrete = (require(f"pgmpy.{x}", "pgmpy") for x in ("models", "factors.discrete"))
        names, nodes = joint.nodes.names, range(len(joint.nodes))
        joint.check_writable(nodes, "pgmpy")
        network = models.DiscreteBayesianNetwork()
        network.add_nodes_from(names)
        network.add_edges_from((names[u], names[v]) for v in nodes for u in joint.table_parents(v))
        for v in nodes:
            parents = joint.table_parents(v)
            table = discrete.TabularCPD(
                names[v],
                joint.sizes[v],
                joint.full_table(v).reshape(-1, joint.sizes[v]).T,
                evidence=[names[u] for u in parents] or None,
                evidence_card=[joint.sizes[u] for u in parents] or None,
                state_names={names[u]: joint.states(u) for u in (v, *parents)},
            )
            network.add_cpds(table)
        return network

    def to_pyagrum(self) -> Any:
        """Return the network for pyAgrum, with names and values as text.

        A density is handed over as its table on the bins, with a warning.

        Returns
        -------
        pyagrum.BayesNet

        Raises
        ------
        ValueError
            If the tables would have more than two million cells.
        """
        joint = self._joint
        # Its bindings warn as they load, which crashes Python where warnings are errors.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pyagrum = require("pyagrum", "pyagrum")
        names = distinct_texts(joint.nodes.names)
        joint.check_writable(range(len(names)), "pyAgrum")
        network = pyagrum.BayesNet("bcopt")
        for v, name in enumerate(names):
            network.add(pyagrum.LabelizedVariable(name, name, distinct_texts(joint.states(v))))
        for v in range(len(names)):
            # In pyAgrum's tables the child varies fastest, and then the parent added first.
            for u in reversed(joint.table_parents(v)):
                network.addArc(u, v)
            network.cpt(v).fillWith(joint.full_table(v).ravel().tolist())
        return network


# Factors as DataFrames

_ANY = "any"  # in place of a categorical parent's value, where a regression serves them all


def _combinations(levels: list[pd.Index]) -> pd.MultiIndex:
    codes = np.indices([len(level) for level in levels]).reshape(len(levels), -1)
    return pd.MultiIndex(levels, codes, names=[level.name for level in levels])


def table_frame(joint: Joint, v: int) -> pd.DataFrame:
    factor, names = joint.factors.get(v), joint.nodes.names
    if factor and factor.numbers and not factor.is_density:  # a table with its own bins
        parents = sorted(factor.parents)
        columns = [joint.columns[u] for u in parents]
        finer = [
            replace(c, cuts=factor.cuts_of(u))
            if u in factor.numbers and isinstance(c, Numeric)
            else c
            for u, c in zip(parents, columns, strict=True)
        ]
        shape = [*(column.size for column in finer), joint.sizes[v]]
        limits.check(
            math.prod(shape), inference.MOST_PROBABILITIES, "probabilities", "Use `query`."
        )
        codes = dict(zip([*parents, v], np.indices(shape, sparse=True), strict=True))
        inside = {u: np.append(factor.cuts_of(u), np.inf)[codes[u]] for u in factor.numbers}
        values = np.exp(factor.tabulate(codes, inside, np.zeros((), dtype=int)))
        levels = [labels_index(states(column), column.name) for column in finer]
    else:
        joint.check_writable([v], "`table`")
        levels = [labels_index(joint.states(u), names[u]) for u in joint.table_parents(v)]
        values = joint.full_table(v)
    index = _combinations(levels) if len(levels) > 1 else next(iter(levels), None)
    header = labels_index(joint.states(v), names[v])
    return pd.DataFrame(values.reshape(-1, joint.sizes[v]), index, header)


def regression_frame(joint: Joint, v: int) -> pd.DataFrame:
    factor, name = joint.factors.get(v), joint.nodes.names[v]
    if not (factor and factor.is_regression):
        kind = "a kernel density" if v in joint.densities else "a table"
        raise ValueError(
            f"The factor of {name!r} is {kind}, and no regression. See `table`, or refit with "
            'density="student" or "gaussian" if the column is numeric.'
        )
    discrete = [u for u in joint.parents(v, factor) if u not in factor.numbers]
    columns = [c for u in factor.numbers if isinstance(c := joint.columns[u], Numeric)]
    contexts, rows = [], []
    for codes, line in factor.lines():
        known = [joint.states(u)[code] for u, code in zip(discrete, codes, strict=False)]
        contexts.append((*known, *[_ANY] * (len(discrete) - len(known))))
        rows.append(_in_units(columns, *line))
    names = [joint.nodes.names[u] for u in discrete]
    index = labels_index([context[0] for context in contexts], names[0]) if names else None
    if len(names) > 1:
        index = pd.MultiIndex.from_tuples(contexts, names=names)
    header = ["intercept", *(column.name for column in columns[:-1]), "scale"]
    return pd.DataFrame(rows, index, labels_index(header))


def _in_units(columns: list[Numeric], intercept: Array, slopes: Array, scale: Array) -> list[Any]:
    """Convert a regression from standard units to the columns' own. The child comes last."""
    *parents, child = columns
    slopes = slopes * child.scale / np.array([parent.scale for parent in parents])
    at_origin = child.centre + child.scale * intercept - slopes @ [p.centre for p in parents]
    return [at_origin, *slopes, child.scale * scale]


# Factors as text, for the report and the command line

_MOST_ROWS, _MOST_COLUMNS = 200, 30  # nobody reads a larger table


class Shown(NamedTuple):
    """One factor as text: a title, and either a table or a note that says why none is shown."""

    title: str
    note: str = ""
    header: tuple[str, ...] = ()
    rows: tuple[tuple[str, ...], ...] = ()
    labels: int = 0  # how many of the first columns hold the parents' values


def overview(network: FittedNetwork) -> list[Shown]:
    """Describe the factors of a network, the class's first."""
    if network._network.weights is not None:
        return [Shown("Weighted factors", "They are no probability tables. See `explain`.")]
    joint = network._joint
    names = distinct_texts(joint.nodes.names)
    class_first = sorted(range(len(names)), key=lambda v: v != joint.target)
    factors = [_shown(joint, v, names) for v in class_first]
    if (count := len(network._fit.networks)) > 1:
        which = "The first" if network._network is network._fit.networks[0] else "One"
        note = "Predictions pool them all, so these factors alone do not give them."
        return [Shown(f"{which} of {count} networks", note), *factors]
    return factors


def _shown(joint: Joint, v: int, names: list[str]) -> Shown:
    factor = joint.factors.get(v)
    parents = joint.parents(v, factor) if v in joint.densities else joint.table_parents(v)
    title = f"P({names[v]}{' | ' * bool(parents)}{', '.join(names[u] for u in parents)})"
    if factor and factor.is_regression:
        frame = regression_frame(joint, v)
        if len(frame) <= _MOST_ROWS:
            return _as_text(f"{title}, a regression", frame, "{:.4g}")
        return Shown(title, "Too large to show. See `network_.regression`.")
    if v in joint.densities:
        return Shown(title, "A kernel density.")
    if joint.lacks_table(v):
        return Shown(title, "Files of format version 1 lack this table. Refit the model.")
    if math.prod(joint.sizes[u] for u in parents) > _MOST_ROWS or joint.sizes[v] > _MOST_COLUMNS:
        return Shown(title, "Too large to show. See `network_.table`.")
    return _as_text(title, table_frame(joint, v), "{:.3f}")


def _as_text(title: str, frame: pd.DataFrame, form: str) -> Shown:
    index = frame.index
    depth = 0 if isinstance(index, pd.RangeIndex) else index.nlevels
    columns = [[_text(label) for label in index.get_level_values(i)] for i in range(depth)]
    columns += [[form.format(x) for x in column] for column in frame.to_numpy().T]
    header = tuple(map(_text, [*index.names[:depth], *frame.columns]))
    return Shown(title, "", header, tuple(zip(*columns, strict=True)), depth)


def _text(label: object) -> str:
    return distinct_texts([label])[0]
