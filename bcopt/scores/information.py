"""Mutual information of categorical and binned columns, as matrices over the nodes.

The plug-in estimate, from the counts n of the N rows and their margins, is

    I(u; v | class) = Σ n_abc / N · log(n_abc n_c / (n_ac n_bc))

It is the edge weight of TAN (Friedman, Geiger and Goldszmidt, 1997). `corrected_information`
replaces it where it is badly biased.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import xlogy

from bcopt.aliases import Array
from bcopt.data.columns import UNOBSERVED, Categorical, n_log_n_up_to
from bcopt.data.counting import Cells, LevelSums, PairCounter, margins, totals
from bcopt.data.table import Counts, EncodedTable

_ROUNDING = 1e-13  # nats; differences of entropies leave this much where the truth is 0
# A categorical column is *many-valued* if it has more than _SCALE_VALUES levels, and fewer than
# _ROWS_PER_VALUE rows per level. Its plug-in mutual information is then mostly bias.
_SCALE_VALUES, _ROWS_PER_VALUE = 10, 200
_STRENGTHS = (2.0, 16.0, 128.0)  # the prior sample sizes m that the leave-one-out estimate tries
_CHANCE_GAIN = 3.0  # total nats; noise seldom gains more, even with the best m


def class_information(counts: Counts) -> Array:
    """Return I(v; class) for each attribute."""

    def compute() -> Array:
        attribute, rows, (by_value, by_label, total) = _cells_with_class(counts)
        terms = rows / total * np.log(rows * total / (by_value * by_label))
        return np.bincount(attribute, terms, len(counts.table.columns)).clip(min=0.0)

    return counts.cached("class information", compute)


def with_relevance(counts: Counts, among_attributes: Array) -> Array:
    """Extend a matrix over the attributes by a last row and column that hold I(v; class)."""
    matrix = np.zeros(np.add(among_attributes.shape, 1))
    matrix[:-1, :-1] = among_attributes
    matrix[-1, :-1] = matrix[:-1, -1] = class_information(counts)
    return matrix


def conditional_information(counts: Counts) -> Array:
    """Return the plug-in I(u; v | class) of all pairs, and I(v; class) in a last row and column.

    Each pair is measured on the rows in which neither is missing.
    """

    def compute() -> Array:
        table, n = counts.table, len(counts.table.columns)
        counter = _counter(table, slice(n))
        n_log_n = n_log_n_up_to(len(table) if table.uneven_weights is None else table.total)
        margin_terms = _margin_terms(counts)
        nats, rows = np.zeros((n, n)), np.zeros((n, n))
        for block in counter.blocks():
            if isinstance(block, Cells):
                by_row, by_column, total = margins(block)
                ratio = block.rows * total / (by_row * by_column)
                np.add.at(nats, (block.u, block.v), block.rows * np.log(ratio))
                np.add.at(rows, (block.u, block.v), block.rows)
                continue
            pairs = np.s_[block.columns.start : block.columns.stop, block.columns.start + 1 :]
            sums = LevelSums(block.columns, counter.starts)
            if margin_terms is None:
                nats[pairs], rows[pairs] = _with_missing(block.rows, sums, n_log_n)
            else:
                cell_terms = sums.over_v(sums.over_u(n_log_n(block.rows))).sum(axis=2)
                nats[pairs], rows[pairs] = cell_terms - margin_terms[pairs], table.total
        information = np.triu(nats, 1) / np.where(rows > 0, rows, 1)
        information[information < _ROUNDING] = 0
        return with_relevance(counts, information + information.T)

    return counts.cached("conditional information", compute)


def _margin_terms(counts: Counts) -> Array | None:
    """Return each pair's Σ n_ac log n_ac + Σ n_bc log n_bc − Σ n_c log n_c.

    N · I(u; v | class) is Σ n_abc log n_abc minus this. Returns None if any value is missing, since
    each pair then has its own rows, and so its own margins.
    """
    if any(UNOBSERVED in cells[0] for cells, _ in counts.by_class):
        return None
    own = np.array([xlogy(rows, rows).sum() for _, rows in counts.by_class])
    return own[:, None] + own - xlogy(counts.table.class_totals, counts.table.class_totals).sum()


def _with_missing(
    cells: Array, sums: LevelSums, n_log_n: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """Return N · I(u; v | class) and N for each pair of a dense block, from its own margins."""
    by_row, by_column = sums.over_v(cells), sums.over_u(cells)
    total = sums.over_u(by_row)
    within = sums.over_v(sums.over_u(n_log_n(cells)) - n_log_n(by_column))
    nats = within - (sums.over_u(n_log_n(by_row)) - n_log_n(total))
    return nats.sum(axis=2), total.sum(axis=2)


def many_valued(counts: Counts) -> Array:
    """Mark the categorical attributes that have too many values for the plug-in estimate."""

    def compute() -> Array:
        table, sizes = counts.table, counts.table.sizes[:-1]
        categorical = np.array([isinstance(column, Categorical) for column in table.columns])
        many = categorical & (sizes > _SCALE_VALUES)
        if many.any():
            many &= (table.class_totals / counts.copies).sum() < _ROWS_PER_VALUE * sizes
        return many

    return counts.cached("many-valued", compute)


def corrected_information(counts: Counts) -> Array:
    """Return `conditional_information`, corrected for the bias of many-valued attributes.

    For a pair with such an attribute u, the estimate is the gain per row in the leave-one-out
    log-likelihood of the other variable v, when u is added to what v is conditioned on. The best of
    several smoothing strengths is taken, less an allowance for chance. That is about 0 for noise,
    and near the mutual information otherwise. This correction is bcopt's own.
    """

    def compute() -> Array:
        table, many = counts.table, many_valued(counts)
        matrix, n = conditional_information(counts).copy(), len(many)
        # Many-valued attributes come first, by falling size, so each pair conditions on such a one.
        order = np.lexsort([-table.sizes[:-1], ~many])
        gains, rows = np.zeros((len(_STRENGTHS), n * n)), np.zeros(n * n)
        for cells in _counter(table, order).cells(leading=int(many.sum())):
            pair, one = order[cells.u] * n + order[cells.v], counts.copies[cells.stratum]
            terms = _leave_one_out_gains(
                cells.rows, *margins(cells), one, table.sizes[order[cells.v]]
            )
            for gain, term in zip(gains, terms, strict=True):
                np.add.at(gain, pair, term)
            np.add.at(rows, pair, cells.rows)
        gain_per_row = _net_gain_per_row(counts, gains, rows).reshape(n, n)
        concerned = many[:, None] | many
        matrix[:-1, :-1][concerned] = (gain_per_row + gain_per_row.T)[concerned]
        matrix[-1, :-1][many] = matrix[:-1, -1][many] = _class_gains(counts)[many]
        return matrix

    if not many_valued(counts).any():
        return conditional_information(counts)
    return counts.cached("corrected information", compute)


def _class_gains(counts: Counts) -> Array:
    """Return each attribute's gain per row in the leave-one-out log-likelihood of the class."""
    attribute, rows, totals_of_cell = _cells_with_class(counts)
    n, classes = len(counts.table.columns), len(counts.table.classes)
    terms = _leave_one_out_gains(rows, *totals_of_cell, counts.copies.max(), classes)
    gains = np.array([np.bincount(attribute, term, n) for term in terms])
    return _net_gain_per_row(counts, gains, np.bincount(attribute, rows, n))


def _leave_one_out_gains(
    rows: Array, given: Array, marginal: Array, total: Array, one: Array, size: Array | int
) -> list[Array]:
    """For each strength m, return each cell's leave-one-out log-likelihood gain from knowing u.

    The cell of u = a and v = b has the count n_ab (`rows`), and the margins n_a (`given`), n_b
    (`marginal`) and n (`total`). One observation of weight w (`one`) is left out, and v has r
    (`size`) values. The gain compares the marginal estimate p with an m-estimate that is shrunk
    towards it:

        p = (n_b − w + 1 / r) / (n − w + 1)
        gain = n_ab · log((n_ab − w + m p) / (n_a − w + m) / p)
    """
    one = np.minimum(one, rows)
    without = (marginal - one + 1 / size) / (total - one + 1)
    return [rows * np.log(((rows - one) / without + m) / (given - one + m)) for m in _STRENGTHS]


def _net_gain_per_row(counts: Counts, gains: Array, rows: Array) -> Array:
    """Return the best strength's gain, less the allowance for chance, per row and at least 0."""
    beyond_chance = gains.max(axis=0) - _CHANCE_GAIN * counts.copies.max()
    return beyond_chance.clip(min=0) / np.where(rows > 0, rows, np.inf)


def _cells_with_class(counts: Counts) -> tuple[Array, Array, tuple[Array, Array, Array]]:
    """List the non-empty cells of each attribute's table with the class, without missing values.

    Returns each cell's attribute and count, and the totals of its value, its class and its table.
    """
    attribute = np.repeat(np.arange(len(counts.by_class)), [len(n) for _, n in counts.by_class])
    code, label = np.hstack([cells for cells, _ in counts.by_class])
    rows = np.concatenate([n for _, n in counts.by_class])
    attribute, code, label, rows = (x[code >= 0] for x in (attribute, code, label, rows))
    sizes = counts.table.sizes
    by_value = totals(attribute * sizes[:-1].max() + code, rows)
    by_label = totals(attribute * sizes[-1] + label, rows)
    return attribute, rows, (by_value, by_label, totals(attribute, rows))


def _counter(table: EncodedTable, attributes: Array | slice) -> PairCounter:
    codes, sizes = table.rows.codes[attributes], table.sizes[attributes]
    return PairCounter(codes, sizes, table.labels, len(table.classes), table.uneven_weights)
