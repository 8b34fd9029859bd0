"""Constraints on the shape of the whole graph: one given structure, or separate groups."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from bcopt.aliases import Arc, Name
from bcopt.arguments import known_nodes
from bcopt.milp.view import View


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

    It lists the parent sets, so state it after a limit on parents.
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
