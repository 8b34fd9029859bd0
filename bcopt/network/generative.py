"""Fitting a network as a joint distribution, with a factor for every node."""

from collections.abc import Sequence

import numpy as np

from bcopt.aliases import Array
from bcopt.data.columns import Categorical, Column
from bcopt.data.counts import Counts
from bcopt.data.settings import Settings
from bcopt.distributions.student import Student
from bcopt.distributions.table import ProbabilityTable
from bcopt.network.calibration import Choice
from bcopt.network.factored import Network, Tallies, smoothed_log_prior
from bcopt.network.factors import Factor, count_family, fit_factor, fit_table


def fit_network(counts: Counts, settings: Settings, adjacency: Array, choice: Choice) -> Network:
    """`choice` holds the density of the settings, or the one that "auto" has chosen."""
    table, target = counts.table, len(counts.table.columns)
    parents = [np.flatnonzero(column).tolist() for column in adjacency.T]
    numeric = choice.densities(table)

    def diluted(factor: ProbabilityTable) -> ProbabilityTable:
        factor.dilution = choice.dilution * factor.by_class
        return factor

    def density(v: int) -> Factor | None:
        if choice.density != "student":
            return fit_factor(counts, settings, v, parents[v])
        regressors = [u for u in parents[v] if u in table.continuous]
        return Student.updatable(counts, v, regressors, by_class=target in parents[v])

    # Without parents that tell anything, the class has its prior and needs no table.
    nodes = range(target + any(table.sizes[u] > 1 for u in parents[target]))
    fitted = settings.map(lambda v: fit_table(counts, settings, v, parents[v]), nodes, "tables")
    tables = [diluted(factor) for factor in fitted if factor]
    densities = [factor for factor in settings.map(density, numeric, "densities") if factor]
    may_grow = {v for v, column in enumerate(table.columns) if _may_grow(column)}
    reserves = [
        diluted(count_family(counts, settings, v, own))
        for v, own in enumerate(parents)
        if not may_grow.isdisjoint([v, *own])
    ]
    tallies = Tallies(table.class_totals, reserves)
    return assembled(tables, densities, tallies, settings.smoothing)


def assembled(
    tables: list[ProbabilityTable],
    densities: Sequence[Factor],
    tallies: Tallies,
    smoothing: str | float,
) -> Network:
    """A node's factor is its density if it has one, and its table then only stands in for it."""
    numeric = {density.child for density in densities}
    factors = [*densities, *(table for table in tables if table.child not in numeric)]
    return Network(
        smoothed_log_prior(tallies.class_totals, smoothing),
        sorted(factors, key=lambda factor: factor.child),
        stand_ins=[table for table in tables if table.child in numeric],
        tallies=tallies,
    )


def _may_grow(column: Column) -> bool:
    """Whether a column has at most one value so far. A category that is ignored stays so."""
    if isinstance(column, Categorical):
        return max(len(column.levels), column.gap + 1) == 1
    return not column.scale
