"""Dense Gaussian problems, and the plain dynamic program that bcopt is compared with."""

import time
from itertools import combinations

import numpy as np
import pandas as pd

import bcopt
from bcopt.constraints import Forbid, Tiers

ROWS = 1000
FORBIDDEN = 0.1  # of the arcs, in a restricted problem
TIERS = 3


def linear_gaussian(variables):
    """Return synthetic rows from a network in which half of all pairs are joined."""
    rng = np.random.default_rng(variables)
    shape = variables, variables
    slopes = rng.uniform(0.3, 1, shape) * rng.choice([-1, 1], shape) * (rng.random(shape) < 0.5)
    points = rng.normal(size=(ROWS, variables)) @ np.linalg.inv(
        np.eye(variables) - np.triu(slopes, 1)
    )
    return pd.DataFrame(points[:, rng.permutation(variables)]).add_prefix("x")


def restrictions(variables):
    """Return a tier for each variable, and a square array that marks some forbidden arcs."""
    rng = np.random.default_rng(0)
    return rng.integers(TIERS, size=variables), rng.random((variables, variables)) < FORBIDDEN


def by_bcopt(variables, max_parents, restricted, score="gaussian_bic"):
    bcopt.solve("exact_dag", bcopt.Dataset.from_table(*bcopt.load_table("iris")))  # the imports
    X, method = linear_gaussian(variables), bcopt.formulations.exact_dag(score, max_parents)
    if restricted:
        tier, forbidden = restrictions(variables)
        tiers = Tiers([list(X.columns[tier == k]) for k in range(TIERS)])
        method = method.subject_to(tiers, *(Forbid(*X.columns[x]) for x in np.argwhere(forbidden)))
    start = time.process_time()
    solution = bcopt.solve(method, bcopt.Dataset.from_table(X))
    seconds = time.process_time() - start
    return {"seconds": seconds, "status": solution.status, "optimum": solution.objective}


def by_dynamic_program(variables, max_parents, restricted):
    """Find the best BIC over all subsets of the variables (Silander and Myllymäki, 2006)."""
    X, allowed = linear_gaussian(variables), ~np.eye(variables, dtype=bool)
    if restricted:
        tier, forbidden = restrictions(variables)
        allowed &= ~forbidden & (tier[:, None] <= tier)
    start = time.process_time()
    covariance, most = np.cov(X.T, bias=True), max_parents or variables
    best = [_best_within(covariance, v, allowed[:, v], most) for v in range(variables)]
    subsets, total = np.arange(2**variables), np.full(2**variables, -np.inf)
    sizes, total[0] = np.bitwise_count(subsets), 0
    for size in range(variables):
        layer = subsets[sizes == size]
        for v in range(variables):
            rest = layer[layer & 1 << v == 0]
            total[rest | 1 << v] = np.maximum(total[rest | 1 << v], total[rest] + best[v][rest])
    return {"seconds": time.process_time() - start, "optimum": total[-1]}


def _best_within(covariance, child, allowed, max_parents):
    """Return, for each subset of the variables, the child's best score with parents in it."""
    best = np.full(2 ** len(covariance), -np.inf)
    for size in range(min(max_parents, allowed.sum()) + 1):
        sets = np.array(list(combinations(np.flatnonzero(allowed), size)), dtype=int)
        families = np.column_stack([sets, np.full(len(sets), child)])
        factors = np.linalg.cholesky(covariance[families[:, :, None], families[:, None, :]])
        fit = -ROWS / 2 * (np.log(2 * np.pi * factors[:, -1, -1] ** 2) + 1)
        best[(1 << sets).sum(axis=1)] = fit - np.log(ROWS) / 2 * (size + 2)
    for u in range(len(covariance)):
        halves = best.reshape(-1, 2, 2**u)
        np.maximum(halves[:, 1], halves[:, 0], out=halves[:, 1])
    return best
