"""The factor of one family: which distribution it gets, and how it reads rows with gaps."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from bcopt.aliases import Array
from bcopt.data.counts import Counts
from bcopt.data.encoded import EncodedRows, EncodedTable
from bcopt.data.settings import Settings
from bcopt.distributions.continuous import Continuous
from bcopt.distributions.family_rows import contexts
from bcopt.distributions.student import Student
from bcopt.distributions.table import ProbabilityTable
from bcopt.scores.binned import conditional_information, corrected_information

Factor: TypeAlias = ProbabilityTable | Continuous | Student

# Under the "auto" density each neighbouring bin gets this share of a bin's probability, since a
# value near a cut might as well have fallen on its other side.
_BLUR = 1 / 12
_TIED_DIGITS = 12  # strengths that agree to so many decimals differ by rounding alone


def fit_factor(
    counts: Counts, settings: Settings, child: int, parents: Sequence[int]
) -> Factor | None:
    """Fit a child given its parents, the class among them or not. None has no effect."""
    table = counts.table
    if child not in table.continuous or settings.density in ("auto", "discrete"):
        return fit_table(counts, settings, child, parents)
    by_class = len(table.columns) in parents
    if settings.density == "student":
        numeric = [u for u in parents if u in table.continuous]
        return Student.fit(counts, child, numeric, shared=False) if by_class else None
    varied = [u for u in parents if u < len(table.columns) and table.varied[u]]
    ordered = strongest_first(counts, child, varied)
    return Continuous.fit(counts, child, ordered, by_class, settings.density)


def fit_table(
    counts: Counts, settings: Settings, child: int, parents: Sequence[int]
) -> ProbabilityTable | None:
    """Fit a table on the bins. A column of one value takes no part in it."""
    sizes = counts.table.sizes
    if sizes[child] == 1:
        return None
    telling = [u for u in parents if sizes[u] > 1 or u == len(sizes) - 1]
    factor = count_family(counts, settings, child, telling)
    if not factor.hierarchical:
        return factor
    return factor.tuned(counts.times_entered, separately=settings.density == "auto")


def count_family(
    counts: Counts, settings: Settings, child: int, parents: Sequence[int]
) -> ProbabilityTable:
    """Count a child with all its parents, and leave the smoothing untuned."""
    table, auto = counts.table, settings.density == "auto"
    attributes = strongest_first(
        counts, child, [u for u in parents if u < len(table.columns)], auto
    )
    by_class = len(table.columns) in parents
    factor = ProbabilityTable.fit(
        table.codes,
        table.sizes,
        child,
        attributes,
        by_class,
        settings.smoothing,
        table.uneven_weights,
        counts.squares,
    )
    factor.blur = _BLUR if auto and _is_measurement(table, child) else 0.0
    return factor


def _is_measurement(table: EncodedTable, v: int) -> bool:
    """Whether a column is numeric, and more than a flag, whose two values are near no cut."""
    if v not in table.rows.values:
        return False
    levels = table.columns[v].levels
    return levels is None or len(levels) > 2


def strongest_first(
    counts: Counts, child: int, parents: list[int], corrected: bool = False
) -> list[int]:
    """Order the attribute parents, since smoothing and backing off give up the last first."""
    if len(parents) < 2:
        return parents
    strength = (corrected_information if corrected else conditional_information)(counts.whole)
    return sorted(parents, key=lambda u: -round(strength[child, u], _TIED_DIGITS))


def tells_classes_apart(factor: Factor, target: int) -> bool:
    """Whether a factor has the class in its family. If not, it is the same for every class."""
    return factor.child == target or getattr(factor, "by_class", True)


def log_likelihood(factor: Factor, rows: EncodedRows) -> Array:
    """Return rows by classes. A gap in the child gives 0, and one in a parent backs off."""
    if not isinstance(factor, ProbabilityTable):
        return factor.log_likelihood(rows)
    is_class = factor.child == len(rows.codes)
    codes = rows.codes[[*factor.parents, *([] if is_class else [factor.child])]]

    def look_up(table: ProbabilityTable, columns: Array) -> Array:
        if is_class:
            classes = np.broadcast_to(
                np.arange(table.sizes[-1]), (columns.shape[1], table.sizes[-1])
            )
            return table.log_probability([*columns[..., None], classes])[..., 0]
        return table.log_probability(list(columns))

    if codes.min(initial=0) >= 0:
        return look_up(factor, codes)
    result = np.zeros((len(rows), factor.sizes[-1] if is_class else factor.width))
    for gaps, members in contexts(codes < 0):
        if is_class or not gaps[-1]:
            absent = [u for u, gap in zip(factor.parents, gaps, strict=False) if gap]
            present = codes[np.ix_(np.logical_not(gaps), members)]
            result[members] = look_up(factor.without(absent) if absent else factor, present)
    return result
