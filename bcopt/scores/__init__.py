"""Dependence measures and parent-set scores.

A measure is any function of the data that returns a number for each pair of columns.
"""

from bcopt.scores.local import ChildScores, Score, family_score, family_scores, local_scores
from bcopt.scores.measures import (
    ChiSquare,
    Coefficients,
    DiscreteCMI,
    GaussianCMI,
    KernelCMI,
    KnnCMI,
    Measure,
    Significant,
    by_relevance,
    dependence,
    relevance,
)

__all__ = [
    "ChiSquare",
    "ChildScores",
    "Coefficients",
    "DiscreteCMI",
    "GaussianCMI",
    "KernelCMI",
    "KnnCMI",
    "Measure",
    "Score",
    "Significant",
    "by_relevance",
    "dependence",
    "family_score",
    "family_scores",
    "local_scores",
    "relevance",
]
