"""Family scores against counting one table at a time."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from enumeration import all_graphs
from oracle import chain_table, dataset, normal_table
from scipy import stats
from scipy.special import gammaln, xlogy

from bcopt import Dataset, formulations, scores, solve

X, Y = chain_table(rows=70, names="abcde")
X.loc[::9, "b"] = None
FRAME = X.fillna("gap").assign(**{"class": Y})
WEIGHTS = {
    "none": np.ones(len(X)),
    "whole": np.random.default_rng(0).integers(0, 4, len(X)),
    "fractional": np.random.default_rng(0).uniform(1, 3, len(X)),
}


def counted(child, parents, weights, score, ess):
    levels = FRAME.nunique()
    r, q = levels[child], levels[list(parents)].prod()
    strata = pd.factorize(FRAME[list(parents)].astype(str).sum(axis=1))[0]
    cells = np.zeros((strata.max() + 1, r))
    np.add.at(cells, (strata, pd.factorize(FRAME[child])[0]), weights)
    totals = cells.sum(axis=1, keepdims=True)
    if score in ("bdeu", "k2"):
        prior = ess / (q * r) if score == "bdeu" else 1
        return (gammaln(cells + prior) - gammaln(prior)).sum() - (
            gammaln(totals + r * prior) - gammaln(r * prior)
        ).sum()
    seen, totals = cells[cells > 0], np.broadcast_to(totals, cells.shape)[cells > 0]
    if score == "loo":
        return seen @ np.log(seen / (totals - 1 + r))
    charge = {"loglik": 0, "aic": 1, "bic": np.log(weights.sum()) / 2}[score]
    return seen @ np.log(seen / totals) - charge * q * (r - 1)


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("score", ["loglik", "aic", "bic", "bdeu", "k2", "loo"])
def test_scores_in_bulk_and_alone_are_those_of_direct_counting(score, weights):
    def table():
        return Dataset.from_table(X, Y, sample_weight=WEIGHTS[weights])

    bulk, alone = scores.local_scores(table(), score, max_parents=4, ess=2.5), table()
    rng = np.random.default_rng(0)
    for child, own in bulk.items():
        assert len(own) == 2**5 - 1
        for parents in (list(own)[i] for i in rng.choice(len(own), 3)):
            expected = pytest.approx(counted(child, parents, WEIGHTS[weights], score, 2.5))
            assert own[parents] == expected
            assert scores.family_score(alone, child, parents[::-1], score, 2.5) == expected


def test_positions_may_come_in_any_order_and_repeat():
    data, sets = Dataset.from_table(X, Y), np.array([[5, 1], [-1, -1], [1, 5], [3, -1]])
    names = [("b", "class"), (), ("b", "class"), ("d",)]
    expected = [counted("a", parents, WEIGHTS["none"], "bic", 1) for parents in names]
    assert scores.family_scores(data, "a", sets) == pytest.approx(expected)
    assert scores.family_score(data, "a", "class") == scores.family_score(data, "a", ["class"])


def tied(data, child, parents):
    return float(np.random.default_rng([*map(data.nodes.index, parents), 9]).integers(4))


@pytest.mark.parametrize("score", ["bdeu", tied])
def test_pruning_keeps_exactly_the_sets_that_beat_all_their_subsets(score):
    data = Dataset.from_table(X, missing="category")
    whole, pruned = (scores.local_scores(data, score, 4, prune=prune) for prune in (False, True))
    for child, own in whole.items():
        assert pruned[child] == {
            parents: value
            for parents, value in own.items()
            if all(value > own[s] for k in range(len(parents)) for s in combinations(parents, k))
        }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("a", [[0]]), "its own parent"),
        (("a", [[1, 1]]), "same position twice"),
        (("a", [[9]]), "positions from 0 to 4"),
        (("a", [[1]], "bde"), "nearest is 'bdeu'"),
        (("a", [[1]], "bdeu", 0), "ess must be positive"),
    ],
)
def test_errors_name_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        scores.family_scores(Dataset.from_table(X), *arguments)


@pytest.mark.parametrize(("parents", "remedy"), [(4, "prune=True.$"), (9, "Lower max_parents.$")])
def test_too_many_sets_are_refused_with_a_remedy_that_works(parents, remedy):
    with pytest.raises(ValueError, match=remedy):
        scores.local_scores(Dataset.from_table(np.eye(40, dtype=bool)), max_parents=parents)


def test_leave_one_out_score():
    X, y = chain_table(rows=40)
    expected = 0
    for i in X.index:
        rest = X.drop(i).query(f"b == '{X.b[i]}'")
        expected += np.log(((rest.a == X.a[i]).sum() + 1) / (len(rest) + 3))
    assert scores.family_score(dataset(X, y), "a", ["b"], "loo") == pytest.approx(expected)


def test_gaussian_bic():
    X, y = normal_table()
    expected = -np.log(len(X)) / 2 * 6
    for k in (0, 1):
        a, b = X.a[y == k], X.b[y == k]
        residual = b - np.polyval(np.polyfit(a, b, 1), a)
        expected += stats.norm.logpdf(residual, scale=residual.std(ddof=0)).sum()
    found = scores.family_score(dataset(X, y), "b", ["a", "class"], "gaussian_bic")
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("score", ["bic", "bdeu"])
def test_declared_levels_count_although_no_row_has_them(score):
    arities = {"u": 3, "v": 5, "w": 40_000, "y": 4}
    codes = pd.DataFrame(np.random.default_rng(0).integers(3, size=(90, 4)), columns=list(arities))
    table = codes.astype({name: pd.CategoricalDtype(range(n)) for name, n in arities.items()})
    data = Dataset.from_table(table.drop(columns="y"), table["y"])
    for child, sets in scores.local_scores(data, score, max_parents=2).items():
        for parents, found in sets.items():
            cells = codes.value_counts([*parents, child])
            rows = codes.value_counts(list(parents)) if parents else np.array([90])
            q, r = np.prod([arities[name] for name in parents]), arities[child]
            expected = xlogy(cells, cells).sum() - xlogy(rows, rows).sum()
            expected -= q * (r - 1) * np.log(90) / 2
            if score == "bdeu":
                expected = (gammaln(cells + 1 / q / r) - gammaln(1 / q / r)).sum()
                expected -= (gammaln(rows + 1 / q) - gammaln(1 / q)).sum()
            assert found == pytest.approx(expected)


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("score", ["aic", "bic", "bdeu"])
def test_a_set_is_skipped_only_if_it_cannot_beat_its_floor(score, weights):
    rng, skipped = np.random.default_rng(0), 0
    shrink = 0.1 if weights == "fractional" else 1  # light rows would break BDeu's bound
    table = X.assign(copy=X.a)  # its scores as a child of a come close to the bounds
    data = Dataset.from_table(table, sample_weight=WEIGHTS[weights] * shrink, missing="category")
    sets = np.array([[-1] * (5 - k) + list(s) for k in range(6) for s in combinations(range(5), k)])
    true = scores.family_scores(data, "copy", sets, score)
    for floor in (true - 1e-6, true + rng.normal(0, 5, len(true)), true.max(), 0):
        found = scores.family_scores(data, "copy", sets, score, floor=floor)
        assert found == pytest.approx(np.where(np.isinf(found) & (true <= floor), -np.inf, true))
        skipped += np.isinf(found).sum()
    assert skipped


@pytest.mark.parametrize("within", [0, 1, 12.5])
@pytest.mark.parametrize("score", ["bic", "bdeu", tied])
def test_under_a_margin_a_subset_must_win_by_more(score, within):
    every = scores.local_scores(Dataset.from_table(X, missing="category"), score, 4)
    pruned = scores.local_scores(Dataset.from_table(X, missing="category"), score, 4, within=within)
    for child, own in every.items():
        rivals = {x: [own[s] for k in range(len(x)) for s in combinations(x, k)] for x in own}
        kept = {x: own[x] for x in own if all(own[x] >= each - within for each in rivals[x])}
        assert pruned[child] == pytest.approx(kept)


@pytest.mark.parametrize("within", [-1, np.inf, np.nan])
def test_a_margin_is_finite_and_not_negative(within):
    with pytest.raises(ValueError, match="within is a finite margin"):
        scores.local_scores(Dataset.from_table(X), within=within)


def test_gaussian_bic_of_every_set_in_a_mixed_table():
    X, y = normal_table()
    X = X.assign(constant=2.5, group=np.where(X.c > 0, "high", "low"))
    frame = X.assign(**{"class": y})
    listed = scores.local_scores(Dataset.from_table(X, y), "gaussian_bic", 5)["b"]
    for parents, found in listed.items():
        numeric, expected = [u for u in "ac" if u in parents], 0
        for _, part in frame.groupby([*({"group", "class"} & {*parents}), "constant"]):
            design = np.column_stack([np.ones(len(part)), part[numeric]])
            residual = part.b - design @ np.linalg.lstsq(design, part.b)[0]
            expected += stats.norm.logpdf(residual, scale=residual.std(ddof=0)).sum()
            expected -= np.log(len(X)) / 2 * (len(numeric) + 2)
        assert found == pytest.approx(expected)


def unlike_units():
    """Return synthetic columns of very different scales, with one outlier."""
    i = np.arange(1.0, 41)
    a = np.sin(i * i)
    b, c = 300 + 50 * a + 20 * np.cos(7 * i * i), 0.01 * np.sin(3 * i * i) - 0.02 * a
    d = np.where(i == 6, 1e7, b / 10 + np.tan(i))
    return pd.DataFrame({"a": a, "b": b, "c": c, "d": d, "e": i % 7 + 100 * c})


OTHER_PRIORS = {"alpha_mu": 3.5, "alpha_w": 11}


# From bnlearn 5.1: score(model2network(network), table, type = "bge", by.node = TRUE), whose iss.mu
# and iss.w are the priors' weights.
@pytest.mark.parametrize(
    ("network", "priors", "expected"),
    [
        (
            "[a][b][c][d][e]",
            {},
            [-46.00840069, -217.8852245, 32.63078699, -674.35208286, -103.41747098],
        ),
        (
            "[a][b|a][c|a:b][d|a:b:c][e|a:b:c:d]",
            {},
            [-46.00840069, -179.80757653, 28.99328142, -724.79018093, -118.23790404],
        ),
        (
            "[e][d|e][c|e][b|d:c][a|b:e:c]",
            {},
            [-5.55540604, -242.72238031, 31.07495215, -689.67919535, -103.41747098],
        ),
        (
            "[a][b][c][d][e]",
            OTHER_PRIORS,
            [-44.44295162, -228.59653416, -2.54886301, -727.52406871, -103.756142],
        ),
        (
            "[a][b|a][c|a:b][d|a:b:c][e|a:b:c:d]",
            OTHER_PRIORS,
            [-44.44295162, -200.98336108, -5.62537935, -775.03397602, -114.26760725],
        ),
        (
            "[e][d|e][c|e][b|d:c][a|b:e:c]",
            OTHER_PRIORS,
            [-15.40342272, -251.36185643, -3.69138146, -741.00739361, -103.756142],
        ),
    ],
)
def test_bge_is_that_of_bnlearn(network, priors, expected):
    data = Dataset.from_table(unlike_units())
    parents = {family[0]: family[2::2] for family in network[1:-1].split("][")}
    alone = [scores.family_score(data, v, list(parents[v]), "bge", **priors) for v in "abcde"]
    listed = scores.local_scores(data, "bge", 4, **priors)
    in_bulk = [listed[v][tuple(sorted(parents[v]))] for v in "abcde"]
    assert alone + in_bulk == pytest.approx(expected * 2, abs=1e-6, rel=0)


def test_a_solve_maximises_bge_under_its_priors():
    data = Dataset.from_table(unlike_units())
    listed = scores.local_scores(data, "bge", 4, **OTHER_PRIORS)
    graphs = all_graphs(tuple("abcde")).adjacency.astype(bool)
    values = sum(
        value * (graphs[:, :, v] == np.isin(data.nodes, parents)).all(axis=1)
        for v, child in enumerate(data.nodes)
        for parents, value in listed[child].items()
    )
    found = solve(formulations.exact_dag("bge", None, **OTHER_PRIORS), data)
    assert found.objective == pytest.approx(values.max(), abs=1e-7, rel=0)


def test_in_bge_a_weight_counts_as_copies():
    X, weights = unlike_units(), np.arange(40) % 4
    weighted = Dataset.from_table(X, sample_weight=weights)
    copied = Dataset.from_table(X.loc[X.index.repeat(weights)])
    found, expected = (scores.local_scores(data, "bge", 2)["c"] for data in (weighted, copied))
    assert found == pytest.approx(expected)


def test_bge_takes_constants_and_huge_copies():
    X = unlike_units().assign(constant=4.0, huge=lambda t: t.a * 1e12, twin=lambda t: t.huge)
    graph = solve(formulations.exact_dag("bge"), Dataset.from_table(X)).graph
    assert graph.to_undirected().has_edge("huge", "twin")


@pytest.mark.parametrize(
    ("change", "y", "priors", "message"),
    [
        ({"kind": list("xy") * 20}, None, {}, "'kind', which is categorical.*gaussian_bic"),
        ({}, [0, 1] * 20, {}, "'class', the class. Leave y out"),
        ({"e": [np.nan] * 40}, None, {}, "'e', which has missing values, and does not vary"),
        ({}, None, {"alpha_mu": 0}, "alpha_mu must be positive"),
        ({}, None, {"alpha_w": 6}, "alpha_w must be above 6"),
    ],
)
def test_what_bge_cannot_take_is_named(change, y, priors, message):
    data = Dataset.from_table(unlike_units().assign(**change), y)
    with pytest.raises(ValueError, match=message):
        solve(formulations.exact_dag("bge", **priors), data)


@pytest.mark.parametrize("score", ["loglik", "bic", "bdeu", "k2", "loo"])
def test_a_child_that_is_certain_scores_exactly_zero(score):
    """Rounding error in its place would give it parents, and make the objective look wide."""
    codes = np.random.default_rng(0).integers(7, size=(5000, 5))
    X = pd.DataFrame(codes).assign(constant=0, parity=codes[:, 0] % 2).rename(columns=str)
    data = Dataset.from_table(X, categorical="all")
    table = scores.local_scores(data, score, 3)
    assert set(table["constant"].values()) == {0}
    if score == "loglik":
        assert {value for parents, value in table["parity"].items() if "0" in parents} == {0}
    assert "wide range" not in solve(formulations.exact_dag(score, 2), data).log
