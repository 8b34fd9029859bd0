"""The built-in constraints that are written out: on the class, counts, arcs, paths and budgets."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from bcopt.aliases import Arc, Name
from bcopt.arguments import known_nodes, listed, required_class, whole_number
from bcopt.data.dataset import Dataset
from bcopt.milp.view import View


@dataclass
class ClassIsRoot:
    """The class has no parent: Σ A[v, C] = 0."""

    def __call__(self, m: View) -> Iterator[Any]:
        yield m.arc_count(m.attributes, [required_class(m.target)]) == 0


@dataclass
class Augmented:
    """The class is a root and a parent of every attribute.

    Where a component reads `m.used`, as `MaxAttributes` and `Budget` do, that becomes every
    attribute that is used.
    """

    def __call__(self, m: View) -> Iterator[Any]:
        yield from ClassIsRoot()(m)
        if m.droppable:
            yield from (m.arc[m.target, v] == m.used[v] for v in m.attributes)
        else:
            yield m.arc_count([m.target], m.attributes) == len(m.attributes)


@dataclass
class ClassReaches:
    """A path leads from the class to some attributes: Σ R[C, v] ≥ k.

    Parameters
    ----------
    attributes : int, "all" or list of names
        At least so many attributes, every one, or each of those named.
    """

    attributes: int | str | Collection[Name] = 1

    def __call__(self, m: View) -> Iterator[Any]:
        target, wanted = required_class(m.target), self.attributes
        if not isinstance(wanted, int | np.integer):
            every = isinstance(wanted, str) and wanted == "all"
            yield from (m.reach[target, v] == 1 for v in listed(m.attributes if every else wanted))
            return
        if whole_number("attributes", wanted):
            # Every path starts with an arc. For one attribute this constraint says it all.
            yield m.arc_count([target], m.attributes) >= 1
        if wanted > 1 or m.by_powers:
            yield sum(m.reach[target, v] for v in m.attributes) >= int(wanted)


@dataclass
class MaxParents:
    """A node has at most `k` attributes as parents.

    Parameters
    ----------
    k : int
    of : name or list of names, optional
        The nodes to limit. The default is all.
    count_class : bool
        Whether the class counts as a parent too.
    """

    k: int
    of: Name | Collection[Name] | None = None
    count_class: bool = False

    def __call__(self, m: View) -> Iterator[Any]:
        k, tails = whole_number("k", self.k), m.nodes if self.count_class else m.attributes
        for v in m.nodes if self.of is None else listed(self.of):
            yield m.arc_count(tails, [v]) <= k


@dataclass
class MaxChildren:
    """An attribute has at most `k` attributes as children.

    Parameters
    ----------
    k : int
    of : name or list of names, optional
        The nodes to limit, which may include the class. The default is every attribute.
    """

    k: int
    of: Name | Collection[Name] | None = None

    def __call__(self, m: View) -> Iterator[Any]:
        for u in m.attributes if self.of is None else listed(self.of):
            yield m.arc_count([u], m.attributes) <= whole_number("k", self.k)


@dataclass
class MaxDepth:
    """No path among the attributes has more than `k` arcs.

    Parameters
    ----------
    k : int
    """

    k: int

    def __call__(self, m: View) -> Iterator[Any]:
        m.limit_depth(self.k, among=m.attributes)
        yield from ()


@dataclass
class ArcCount:
    """The number of arcs between attributes.

    Parameters
    ----------
    exactly : int or "spanning", optional
        "spanning" is one less than the number of attributes used, as in a tree.
    at_least, at_most : int, optional
    count_class : bool
        Whether the arcs to and from the class count too.
    """

    exactly: int | Literal["spanning"] | None = None
    at_least: int | None = None
    at_most: int | None = None
    count_class: bool = False

    def __call__(self, m: View) -> Iterator[Any]:
        nodes = m.nodes if self.count_class else m.attributes
        arcs = m.arc_count(nodes, nodes)
        if self.exactly == "spanning":
            yield arcs == (sum(m.used[v] for v in nodes) if m.droppable else len(nodes)) - 1
        elif self.exactly is not None:
            yield arcs == whole_number("exactly", self.exactly)
        elif self.at_least is None and self.at_most is None:
            raise ValueError("give exactly, at_least or at_most.")
        if self.at_least is not None:
            yield arcs >= whole_number("at_least", self.at_least)
        if self.at_most is not None:
            yield arcs <= whole_number("at_most", self.at_most)


@dataclass
class Require:
    """An arc is present.

    Parameters
    ----------
    parent, child : name
    """

    parent: Name
    child: Name

    def __call__(self, m: View) -> Iterator[Any]:
        yield m.arc[self.parent, self.child] == 1


@dataclass
class Forbid:
    """An arc is absent. The reverse arc stays possible.

    Parameters
    ----------
    parent, child : name
    """

    parent: Name
    child: Name

    def __call__(self, m: View) -> Iterator[Any]:
        yield m.arc[self.parent, self.child] == 0


@dataclass
class RequirePath:
    """Some directed path leads from one node to another.

    Parameters
    ----------
    start, end : name
    """

    start: Name
    end: Name

    def __call__(self, m: View) -> Iterator[Any]:
        yield m.reach[self.start, self.end] == 1


@dataclass
class ForbidPath:
    """No directed path leads from one node to another.

    Parameters
    ----------
    start, end : name
    """

    start: Name
    end: Name

    def __call__(self, m: View) -> Iterator[Any]:
        yield m.reach[self.start, self.end] == 0


@dataclass
class Tiers:
    """No arc leads from a later tier to an earlier one. Nodes in no tier are free.

    Parameters
    ----------
    tiers : list of lists of names
    """

    tiers: Sequence[Collection[Name]]

    def __call__(self, m: View) -> Iterator[Any]:
        earlier: dict[Name, None] = {}  # a set that keeps its order
        for tier in map(listed, self.tiers):
            if twice := [v for v in tier if v in earlier]:
                raise ValueError(f"{twice[0]!r} is listed twice.")
            backwards = m.arc_count(tier, earlier)
            if earlier and tier:
                yield backwards == 0
            earlier |= dict.fromkeys(tier)


@dataclass
class Order:
    """An arc between two listed nodes leads from the earlier to the later.

    Parameters
    ----------
    nodes : list of names, or a function of the data that returns one
    """

    nodes: Sequence[Name] | Callable[[Dataset], Sequence[Name]]

    def __call__(self, m: View) -> Iterator[Any]:
        nodes = self.nodes(m.data) if callable(self.nodes) else self.nodes
        yield from Tiers([[v] for v in nodes])(m)


@dataclass
class Exactly:
    """These arcs are present, and no others.

    Parameters
    ----------
    arcs : list of (parent, child)
    nodes : list of names
        Nodes that are meant to have no arc. The class must be among them or in an arc, since a
        structure that forgets it would predict nothing.
    """

    arcs: Collection[Arc]
    nodes: Collection[Name] = ()

    def __call__(self, m: View) -> Iterator[Any]:
        arcs = dict.fromkeys((parent, child) for parent, child in self.arcs)
        named = dict.fromkeys([*self.nodes, *(v for arc in arcs for v in arc)])
        known_nodes(named, m.nodes)
        if m.target is not None and m.target not in named:
            raise ValueError(f"the structure lacks the class {m.target!r}. Add its arcs.")
        for child in m.nodes:
            yield m.arc_count([u for u in m.nodes if (u, child) not in arcs], [child]) == 0
        yield from (m.arc[arc] == 1 for arc in arcs)


@dataclass
class Cliques:
    """The attributes fall into fully connected groups, with no arc between two groups.

    In such a group, each attribute's parents are all those before it. So a set S of attributes
    is the parents of at most one attribute, and only if its own last member has the rest:

        Σ_v family[v, S] ≤ Σ_{u in S} family[u, S − u]

    It lists the parent sets, so add it after a limit on parents.
    """

    def __call__(self, m: View) -> Iterator[Any]:
        extending: dict[frozenset[Name], list[Any]] = defaultdict(list)
        completing: dict[frozenset[Name], list[Any]] = defaultdict(list)
        for child in m.attributes:
            for parents in m.parent_sets(child):
                group, chosen = frozenset(parents) - {m.target}, m.family[child, parents]
                extending[group].append(chosen)
                completing[group | {child}].append(chosen)
        for group, extensions in extending.items():
            if group:
                yield sum(extensions) <= sum(completing[group])


@dataclass
class MaxAttributes:
    """At most `k` attributes have any arc; the others drop out.

    Parameters
    ----------
    k : int
    """

    k: int

    def __call__(self, m: View) -> Iterator[Any]:
        yield sum(m.used[v] for v in m.attributes) <= whole_number("k", self.k)


@dataclass
class Budget:
    """The attributes that have any arc cost at most `limit`; the others drop out.

    Parameters
    ----------
    costs : dict or Series
        The cost of measuring each attribute. One that is not listed is free.
    limit : float
    """

    costs: Mapping[Name, float]
    limit: float

    def __call__(self, m: View) -> Iterator[Any]:
        yield sum(float(cost) * m.used[v] for v, cost in self.costs.items()) <= self.limit
