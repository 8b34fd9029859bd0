"""Built-in constraints. Each is a callable that takes the view `m` and yields relations.

A user's own function of `m` has the same standing. Unless it says otherwise, a constraint that
counts arcs, parents, children or depth leaves out the arcs to and from the class.
"""

from bcopt.constraints.lazy import Exclude, Independent, MaxTreewidth, Polytree
from bcopt.constraints.linear import (
    ArcCount,
    Augmented,
    Budget,
    ClassIsRoot,
    ClassReaches,
    Cliques,
    Exactly,
    Forbid,
    ForbidPath,
    MaxAttributes,
    MaxChildren,
    MaxDepth,
    MaxParents,
    Order,
    Require,
    RequirePath,
    Tiers,
)

__all__ = [
    "ArcCount",
    "Augmented",
    "Budget",
    "ClassIsRoot",
    "ClassReaches",
    "Cliques",
    "Exactly",
    "Exclude",
    "Forbid",
    "ForbidPath",
    "Independent",
    "MaxAttributes",
    "MaxChildren",
    "MaxDepth",
    "MaxParents",
    "MaxTreewidth",
    "Order",
    "Polytree",
    "Require",
    "RequirePath",
    "Tiers",
]
