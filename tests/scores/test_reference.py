"""Against values from R's bnlearn, bnclassify, MASS and parmigene, and from pygobnilp."""

import numpy as np
import pandas as pd
import pytest
from oracle import dataset, fit

from bcopt import scores
from bcopt.constraints import ArcCount, Require
from bcopt.formulations import exact_dag, tan
from bcopt.network.densities import Kernel

DISCRETE = pytest.mark.parametrize("name", ["car", "vote", "tic-tac-toe"])


@DISCRETE
def test_statistics_information_and_local_scores(name, reference, uci):
    expected, data = reference["discrete"][name], dataset(*uci(name), categorical="all")
    for case in expected["ci_tests"]:
        columns = data, case["i"], case["j"], case["given"]
        for statistic, key in (("pearson", "x2"), ("g", "g2")):
            found = scores.ChiSquare(statistic, "nominal").test(*columns)
            assert found == pytest.approx((case[key], case["df"], case[f"p_{key}"]), abs=1e-9)
        assert scores.ChiSquare().test(*columns).dof == case["df_adjusted"]
    cmi = scores.DiscreteCMI()(data).to_frame().iloc[:-1, :-1]
    assert cmi.to_numpy() == pytest.approx(np.array(expected["cmi"]), abs=1e-12)
    for case in expected["local_scores"]:
        for score in ("loglik", "bic", "aic", "bdeu1", "k2"):
            found = scores.family_score(data, case["child"], case["parents"], score.strip("1"))
            assert found == pytest.approx(case[score], rel=1e-10)


@DISCRETE
def test_posteriors(name, reference, uci):
    expected, (X, y) = reference["discrete"][name]["tan"], uci(name)
    method = tan(root=expected["root"])
    if not expected["edge_set_unique"]:
        method = method.subject_to(*(Require(*arc) for arc in expected["arcs"]))
    clf = fit(method, (X, y), smoothing=1, categorical="all")
    assert clf.solution_.objective == pytest.approx(expected["total_weight"], rel=1e-10)
    assert clf.predict_proba(X[:10]) == pytest.approx(np.array(expected["posteriors_first10"]))
    naive = fit("naive_bayes", (X, y), smoothing=1, categorical="all").predict_proba(X[:10])
    assert naive == pytest.approx(np.array(reference["discrete"][name]["nb_posteriors_first10"]))


@pytest.mark.parametrize("name", ["iris", "wine"])
def test_bandwidths_and_densities(name, reference, uci):
    X, y = uci(name)
    for label, expected in reference["continuous"][name].items():
        cases = [([v], c, "bw_nrd0", "density_exact") for v, c in expected["univariate"].items()]
        cases += [([c["x"], c["y"]], c, "kernel_sd", "kde2d") for c in expected["bivariate"]]
        for columns, case, bandwidth, density in cases:
            points = X.loc[y == label, columns].to_numpy(float)
            kernel = Kernel.fit(points, np.ones(len(points)), flexible=False)
            points, axes = np.reshape(case["points"], (-1, len(columns))), [*range(len(columns))]
            assert kernel.bandwidth(axes) == pytest.approx(np.atleast_1d(case[bandwidth]))
            assert np.exp(kernel.log_density(points, axes)) == pytest.approx(case[density])


@pytest.mark.parametrize("k", [3, 5])
def test_knn_information(k, reference):
    case = reference["knnmi_tie_free"]
    data = dataset(pd.DataFrame({"x": case["x"], "y": case["y"]}), np.zeros(60, dtype=int))
    assert scores.KnnCMI(k)(data)["x", "y"] == pytest.approx(case[f"k{k}"], abs=1e-9)


@pytest.mark.parametrize("number", range(17))
def test_certified_optima(number, reference, uci):
    case = reference["optimal_networks"][number]
    method = exact_dag({"BDeu": "bdeu", "DiscreteBIC": "bic"}[case["score"]], case["max_parents"])
    solution = fit(method, uci(case["dataset"]), categorical="all").solution_
    assert (solution.status, solution.caveats) == ("optimal", ())
    assert solution.objective == pytest.approx(case["value"], abs=1e-6)


def test_a_constraint_that_makes_pruning_unsafe(uci):
    method = exact_dag().subject_to(ArcCount(at_least=8, count_class=True))
    solution = fit(method, uci("car"), categorical="all").solution_
    assert solution.objective == pytest.approx(-13620.44, abs=0.005)
