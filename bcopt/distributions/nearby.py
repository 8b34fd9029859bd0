"""The local factors of a weighted network, which compare a row with means of training rows."""

from collections.abc import Iterator
from dataclasses import dataclass

from bcopt.aliases import Array
from bcopt.data.encoded import EncodedRows
from bcopt.distributions.bumps import Bumps, Scope
from bcopt.distributions.vote import Vote
from bcopt.distributions.warp import Warp


@dataclass(eq=False)
class LocalFactors:
    """Votes and bumps, already weighted, and a warp for each numeric attribute that they read."""

    warps: dict[int, Warp]
    votes: list[Vote]
    bumps: Bumps | None

    def log_scores(self, rows: EncodedRows) -> Iterator[tuple[Scope, Array]]:
        """Yield each factor's family, and what it adds to each row's classes."""
        rows = warped(rows, self.warps)
        for vote in self.votes:
            yield Scope(vote.child, vote.columns), vote.log_scores(rows)
        if self.bumps:
            yield from self.bumps.log_scores(rows)


def warped(rows: EncodedRows, warps: dict[int, Warp]) -> EncodedRows:
    return EncodedRows(rows.codes, {v: warp(rows.values[v]) for v, warp in warps.items()})
