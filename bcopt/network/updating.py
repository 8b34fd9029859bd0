"""Adding later rows to what a fit has learned. The structure stays."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bcopt.aliases import Array
from bcopt.data.columns import Categorical, Column, Numeric
from bcopt.data.counts import Counts
from bcopt.data.encoded import EncodedRows, EncodedTable
from bcopt.data.schema import class_positions, encode, encode_target
from bcopt.data.weighting import checked_sample_weight
from bcopt.distributions.continuous import Continuous
from bcopt.distributions.family_rows import FamilyRows
from bcopt.distributions.student import Student
from bcopt.distributions.table import ProbabilityTable
from bcopt.network.factored import Network, Tallies
from bcopt.network.generative import assembled
from bcopt.network.learned import Learned, UpdateRule


def updated(learned: Learned, frame: pd.DataFrame, y: Any, sample_weight: Any) -> Learned:
    """Return what has been learned once these rows are counted too. `learned` stays as it is."""
    if (rule := learned.update_rule) is None:
        raise ValueError(
            "This model cannot be updated: it has weighted factors or kernels, or comes from a "
            "file of format version 1, which lacks the counts. Fit again on all the rows."
        )
    _, met, labels = encode_target(y, frame)
    labels = class_positions(met, learned.classes)[labels]
    weights = rule.weights.counts(checked_sample_weight(sample_weight, len(frame)), labels)
    if not (kept := weights > 0).any():
        return learned
    frame, labels, weights = frame.iloc[kept], labels[kept], weights[kept]
    columns, recodings = _widened(learned.columns, frame, labels, weights, rule.missing)
    rows = encode(columns, frame)
    for v, column in enumerate(columns):
        if isinstance(column, Numeric):
            rows.values[v] = column.tamed(rows.values[v])
    table = EncodedTable(columns, learned.target, learned.classes, rows, labels, weights)
    update = _Update(table, recodings, rule)
    networks = [each._replace(network=update.network(each.network)) for each in learned.networks]
    shares = learned.shares
    if isinstance(shares, EncodedTable):
        codes = update.recoded(shares.rows.codes, range(len(columns)))
        shares = replace(shares, columns=columns, rows=EncodedRows(codes, shares.rows.values))
    return replace(learned, columns=columns, networks=networks, shares=shares)


def _widened(
    columns: list[Column], frame: pd.DataFrame, labels: Array, weights: Array, missing: str
) -> tuple[list[Column], dict[int, Array]]:
    """Add the values that are new, and say what becomes of each old code."""
    widened, recodings = list(columns), {}
    for v, (column, (_, series)) in enumerate(zip(columns, frame.items(), strict=True)):
        if isinstance(column, Categorical):
            widened[v], recodings[v] = column.widened(series, missing)
        else:
            widened[v], recodings[v] = column.widened(series, labels, weights)
    return widened, recodings


class _Update:
    """New rows, ready to be added to each factor."""

    def __init__(self, table: EncodedTable, recodings: dict[int, Array], rule: UpdateRule) -> None:
        self._table, self._recodings, self._rule = table, recodings, rule
        self._squares, self._unit = Counts(table).squares, float(rule.copies.min())

    def recoded(self, codes: Array, nodes: Iterable[int]) -> Array:
        """Turn old codes, with a row for each of `nodes`, into new ones."""
        codes = codes.copy()
        for i, v in enumerate(nodes):
            if v in self._recodings:
                codes[i] = self._recodings[v][codes[i]]
        return codes

    def network(self, old: Network) -> Network:
        assert old.tallies is not None
        reserves = [self._added(table) for table in old.tallies.reserves]
        reserved = {table.child for table in reserves}
        tables = [f for f in (*old.factors, *old.stand_ins) if isinstance(f, ProbabilityTable)]
        tables = [self._added(table) for table in tables if table.child not in reserved]
        tables += [table for reserve in reserves if (table := self._telling(reserve))]
        tables = [t.tuned(self._unit, self._rule.tunes_separately) for t in tables]

        densities = [self._density(f) for f in old.factors if isinstance(f, Student | Continuous)]
        tallies = Tallies(old.tallies.class_totals + self._table.class_totals, reserves)
        return assembled(tables, densities, tallies, self._rule.smoothing)

    def _added(self, old: ProbabilityTable) -> ProbabilityTable:
        table, family = self._table, [*old.parents, old.child]
        squares = None
        if old.squares is not None or self._squares is not None:
            earlier = old.counts * self._unit if old.squares is None else old.squares
            squares = np.append(earlier, table.weights if self._squares is None else self._squares)
        return replace(
            old,
            cells=np.hstack([self.recoded(old.cells, family), table.codes[family]]),
            labels=np.hstack([old.labels, table.labels * old.by_class]),
            counts=np.hstack([old.counts, table.weights]),
            sizes=tuple(table.sizes[family].tolist()),
            squares=squares,
            fades=True,
        ).recounted()

    def _telling(self, reserve: ProbabilityTable) -> ProbabilityTable | None:
        """Leave out the columns that still have one value, as a first fit does."""
        sizes = self._table.sizes
        table = reserve.without([u for u in reserve.parents if sizes[u] == 1])
        is_prior = table.child == len(self._table.columns) and not table.parents
        if sizes[table.child] == 1 or is_prior:
            return None
        return table.recounted()

    def _density(self, old: Student | Continuous) -> Student | Continuous:
        assert old.condensed is not None
        categorical = old.categorical if isinstance(old, Continuous) else ()
        numeric = [v for v in (*old.parents, old.child) if v not in categorical]
        earlier = replace(old.condensed, codes=self.recoded(old.condensed.codes, categorical))
        later = FamilyRows.of(self._table, numeric, categorical, old.by_class)
        rows = earlier.joined(later)
        return old.refitted(rows, self._unit) if isinstance(old, Student) else old.refitted(rows)
