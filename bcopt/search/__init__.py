"""Methods that take several solves.

A search is a callable ``search(formulation, task)`` that returns pairs of a `Solution` and its
weight. The classifier adds up the weighted log-scores of those structures. A weight is a
number, or one number for each class. A search whose attribute `weighted` is true asks for
discriminative weights on the factors. One whose attribute `pooling` is "mixture" asks for the
weighted mean of the networks' joint distributions instead of the sum of their log-scores.
"""

from bcopt.search.searches import Incremental, KBest, PerClass, Stepwise, SuperParents
from bcopt.search.task import Task

__all__ = ["Incremental", "KBest", "PerClass", "Stepwise", "SuperParents", "Task"]
