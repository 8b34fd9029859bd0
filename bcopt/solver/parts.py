"""The names of the parts of a solve that `Highs(without=...)` can switch off."""

from collections.abc import Collection

PRESOLVE = ("pruning", "pricing", "fixing", "ancestry")
CUTS = ("cycle", "subset", "cluster", "reach", "path", "apart", "detour", "levels", "layers")
HEURISTICS = ("suggestions", "chain", "one_order", "annealing", "insertion")
CLOSERS = ("without_paths", "orders", "branching")
NAMES = (*PRESOLVE, *CUTS, *HEURISTICS, *CLOSERS)

# These appear in the log or in `Solution.cuts` too.
_NEEDED = ("relaxation", "integer", "acyclicity", "powers", "paths", "recheck", "listed", "start")


def check_names(without: Collection[str], users: Collection[str]) -> None:
    """Refuse a name that is neither a built-in part's, nor that of one of the user's."""
    known = [*NAMES, *users]
    for name in sorted(set(without) - set(known)):
        fault = "cannot be switched off" if name in _NEEDED else "is no part of this solve"
        raise ValueError(f"In without, {name!r} {fault}. The names are {', '.join(known)}.")
