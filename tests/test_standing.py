"""A user's components have the same standing as the built-in ones."""

import ast
from importlib import import_module
from pathlib import Path

import pytest
from oracle import chain_table, fit

import bcopt
from bcopt import Formulation, constraints, formulations, objectives, scores, search

ROOT = Path(__file__).parents[1]
TABLE = chain_table(3, rows=300, names="abcde")
PLAIN_MODULES = (
    "bcopt.compiled.",
    "bcopt.aliases",
    "bcopt.arguments",
    "bcopt.limits",
)  # they grant no power
ENGINE = ("task",)  # what runs a search, as against the searches themselves
BUILT_IN = [
    *ROOT.glob("bcopt/constraints/[!_]*.py"),
    *ROOT.glob("formulations/[!_]*.py"),
    ROOT / "bcopt/objectives.py",
    ROOT / "bcopt/search/searches.py",
]


def assert_the_same_fit(mine, built_in):
    mine, built_in = (fit(method, TABLE, density="discrete") for method in (mine, built_in))
    assert mine.solution_.objective == pytest.approx(built_in.solution_.objective)
    assert set(mine.graph_.edges) == set(built_in.graph_.edges)
    assert mine.predict_proba(TABLE[0]) == pytest.approx(built_in.predict_proba(TABLE[0]))


def test_tan_under_a_budget():
    costs = {"a": 3, "b": 1, "c": 2, "d": 2, "e": 1}

    def tree_within_budget(m):
        for v in m.attributes:
            yield m.arc[v, m.target] == 0
            yield m.arc[m.target, v] == m.used[v]
            yield sum(m.arc[u, v] for u in m.attributes) <= 1
        yield sum(m.arc[arc] for arc in m.attribute_arcs) == sum(m.used[v] for v in costs) - 1
        yield sum(cost * m.used[v] for v, cost in costs.items()) <= 5

    def information(m):
        cmi = scores.DiscreteCMI()(m.data)
        return sum(cmi[arc] * m.arc[arc] for arc in m.attribute_arcs)

    tie_rule = objectives.Orientation(root_at_heaviest=True)
    mine = Formulation(information, [tree_within_budget], then=tie_rule)
    built_in = formulations.tan().subject_to(constraints.Budget(costs, 5))
    data = bcopt.Dataset.from_table(*TABLE, density="discrete")
    mine, built_in = bcopt.solve(mine, data), bcopt.solve(built_in, data)
    assert (mine.arcs, mine.objective) == (built_in.arcs, pytest.approx(built_in.objective))


def test_bcom():
    def class_is_a_root_with_a_child(m):
        yield from (m.arc[v, m.target] == 0 for v in m.attributes)
        yield sum(m.reach[m.target, v] for v in m.attributes) >= 1

    def significance(m):
        coefficient = scores.Significant(scores.ChiSquare(), 0.05)(m.data)
        return sum(coefficient[arc] * m.arc[arc] for arc in m.arcs)

    def away_from_the_relevant(m):
        order = [m.target, *scores.by_relevance(m.data)]
        return sum((order.index(v) - len(order)) * m.arc[u, v] for u, v in m.arcs)

    mine = Formulation(significance, [class_is_a_root_with_a_child], then=away_from_the_relevant)
    assert_the_same_fit(mine, formulations.bcom())


def private_imports(source, package):
    """List what a source imports from bcopt that is neither public nor in its own package."""
    modules = (bcopt, constraints, formulations, objectives, scores, search)
    public = [getattr(module, name) for module in modules for name in module.__all__]
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found += [each.name for each in node.names if each.name.startswith("bcopt.")]
        elif isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "bcopt":
            for each in node.names:
                name, value = f"{node.module}.{each.name}", _imported(node.module, each.name)
                is_own = name.startswith(f"{package}.") and node.module.split(".")[-1] not in ENGINE
                if not (
                    is_own or name.startswith(PLAIN_MODULES) or any(value is x for x in public)
                ):
                    found.append(name)
    return found


def _imported(module, name):
    return getattr(import_module(module), name, None) or import_module(f"{module}.{name}")


def test_built_in_components_import_only_what_a_user_can():
    assert len(BUILT_IN) > 15
    for path in BUILT_IN:
        source = path.read_text(encoding="utf-8")
        assert private_imports(source, f"bcopt.{path.parent.name}") == [], path


@pytest.mark.parametrize(
    "source",
    [
        "from bcopt.data.dataset import Settings",
        "from bcopt import parent_sets",
        "import bcopt.milp.program",
        "from bcopt.search.task import run",
    ],
)
def test_a_private_import_would_be_noticed(source):
    assert private_imports(source, "bcopt.search")
