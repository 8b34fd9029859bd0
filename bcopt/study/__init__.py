"""Experiments: comparing classifiers, solves and structures, and testing the differences."""

from bcopt.study.comparison import compare, compare_solves
from bcopt.study.selection import DropCorrelated, top_attributes
from bcopt.study.statistics import (
    Ranking,
    accuracy_coverage,
    paired_tests,
    rank,
    refer,
    summarize,
    wins_ties_losses,
)
from bcopt.study.structures import arc_frequencies, arc_regrets, cpdag, hamming_distance

__all__ = [
    "DropCorrelated",
    "Ranking",
    "accuracy_coverage",
    "arc_frequencies",
    "arc_regrets",
    "compare",
    "compare_solves",
    "cpdag",
    "hamming_distance",
    "paired_tests",
    "rank",
    "refer",
    "summarize",
    "top_attributes",
    "wins_ties_losses",
]
