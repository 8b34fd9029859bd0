"""The schedule of the insertion search: a descent, then annealing runs of doubling length.

The search respects fixed arcs, limits on parents and the order that required paths imply. It
ignores every other constraint. `insertion_moves.py` has its moves, and `pool.py` hands its networks
to the model.
"""

from collections.abc import Callable, Iterator
from itertools import combinations, islice

import numpy as np

from bcopt import graphs, parent_sets
from bcopt.aliases import Array
from bcopt.limits import clock, running_stopwatch
from bcopt.milp.scoring import Scoring
from bcopt.parent_sets import NONE, POSITION
from bcopt.solver import insertion_moves, move_cache
from bcopt.solver.insertion_moves import BEST, FOR_REGRESSIONS, FOR_TABLES
from bcopt.solver.move_cache import CHILD, ENTRIES, GAIN, IS_LOCAL_OPTIMUM, CacheFull

# Effort is measured in rounds, so that a table gives the same network on any machine. The first
# annealing run has this many rounds per node, and each later run as many as all before it together.
_FIRST_ROUNDS = 4
_SLICE = 64  # rounds at one temperature
_IDLE_PASSES = 2  # the descent ends after this many passes in a row without a gain
# At a patience of 1, the search stops when the rounds since its last gain are at least as many as
# those before that gain, and at least _LEAST_IDLE per node. No run begins after _MOST_ROUNDS.
_LEAST_IDLE, _MOST_ROUNDS = 60, 40_000
_NOTABLE = 0.002  # nats per node; a run that gains less counts as having no gain
# For a score of unknown scale, this share of a node's mean gain from its parents stands for one
# nat.
_UNIT_SHARE = 0.01
# On a table with more cells than the first number, the first descent allows each node only about
# the second number of candidate parents.
_COSTLY_CELLS, _PARTNERS = 300_000, 15
_CHECK_SECONDS = 0.1
_BINDING = 10  # with a limit on parents below this, regressions need swap moves too
# Limits for `sets_near`: the parents dropped from a set, the subsets taken, and the best single
# additions kept for each base set.
_MOST_DROPPED, _MOST_SUBSETS, _BEST_ADDITIONS = 3, 200, 10


class InsertionSearch:
    """Local search over orders, for models with too many parent sets to score them all."""

    def __init__(
        self, scoring: Scoring, precedes: Array, start: Array | None, check: Callable[[], object]
    ) -> None:
        """`precedes` marks the pairs that must keep their order. `check` may raise, to stop."""
        facts, is_constant = scoring.facts, scoring.builder.is_constant
        self._check, self._nodes, self._is_required = check, len(is_constant), facts.required
        self._precedes = graphs.reach(precedes | facts.required)
        self._scorers = [scoring.quick_scorer(v) for v in range(self._nodes)]
        self._unit, regressions = scoring.scale()
        self._recipe = FOR_REGRESSIONS if regressions > 0.5 else FOR_TABLES
        is_candidate = facts.allowed & ~facts.required & ~is_constant & ~is_constant[:, None]
        is_limited = (facts.max_family < np.minimum(facts.allowed.sum(axis=0), _BINDING)).any()
        self._oracle = move_cache.new_oracle(
            facts, is_candidate, bool(self._recipe.is_rugged or is_limited)
        )
        self._cache, self._seed = move_cache.new_cache(self._nodes), np.zeros(1, dtype=np.uint64)
        self._rounds = self._last_gain = 0
        # A step of the search reads every row of every candidate, unless all nodes are regressions.
        cells = scoring.rows() * self._nodes
        self._is_costly = regressions < 1 and self._nodes > 5 * _PARTNERS and cells > _COSTLY_CELLS
        self._has_descended, self._seconds_a_round, self._deadline = False, 0.0, np.inf

        arcs = np.zeros_like(is_candidate) if start is None else start & is_candidate
        arcs = arcs if graphs.is_acyclic(arcs | self._precedes) else np.zeros_like(arcs)
        ancestors = graphs.reach(arcs | self._precedes).sum(axis=0)
        order = np.lexsort([np.random.default_rng(0).permutation(self._nodes), ancestors])
        self.score, self._best = -np.inf, (order, parent_sets.of_graph(arcs))
        self._return_to_the_best()

    def _return_to_the_best(self) -> None:
        order, self._first = self._best
        self._network = insertion_moves.new_network(order, self._precedes, self._seed)

    @property
    def best(self) -> Array:
        """The adjacency matrix of the best network so far."""
        return parent_sets.to_graph(self._best[1], np.arange(self._nodes)) | self._is_required

    def run(self, patience: float | None, deadline: float) -> Iterator[None]:
        """Search until it stalls or time is up. Yield whenever a network is worth offering."""
        self._deadline = deadline
        try:
            if not self._has_descended:
                self._has_descended = True
                if self._is_costly:
                    self._descend_among_partners()
                    yield
                self._advance(1, 0.0)  # the first pass finds most of the gain
                yield
                self._descend()
                yield
            while patience is None or not self._has_stalled(patience):
                self._cool()
                yield
        except TimeoutError:
            if clock() < deadline:
                raise  # the score function raised it, and not this deadline
            self._return_to_the_best()  # a move was cut short

    def _descend(self) -> None:
        idle = 0
        while idle < _IDLE_PASSES:
            before = self.score
            self._advance(1, 0.0)
            idle = 0 if self.score > before + GAIN else idle + 1

    def _descend_among_partners(self) -> None:
        """Descend with only the best single parents of each node as its candidates.

        This is the restriction step of the sparse candidate algorithm (Friedman, Nachman and Pe'er,
        1999).
        """
        is_candidate, gains = self._oracle.is_candidate, np.zeros((self._nodes, self._nodes))
        for v, scorer in enumerate(self._scorers):
            self._check_time()
            others = np.flatnonzero(is_candidate[v] & (self._oracle.room[v, 0] > 0))
            sets = self._with_required(v, np.append(NONE, others).astype(POSITION)[:, None])
            values = scorer(sets, np.full(len(sets), -np.inf))
            gains[v, others] = values[1:] - values[0]
        gains = np.maximum(gains, gains.T)
        is_partner = (gains > 0) & (gains >= np.sort(gains)[:, [-_PARTNERS]])
        whole, self._oracle = (
            self._oracle,
            self._oracle._replace(is_candidate=is_candidate & (is_partner | is_partner.T)),
        )
        try:
            self._descend()
        finally:
            self._oracle, self._cache = whole, move_cache.new_cache(self._nodes)
            self._return_to_the_best()

    def _has_stalled(self, patience: float) -> bool:
        idle = self._rounds - self._last_gain
        is_idle = idle >= patience * max(self._last_gain, _LEAST_IDLE * self._nodes)
        return is_idle or self._rounds >= patience * _MOST_ROUNDS

    def _cool(self) -> None:
        """Anneal once with geometric cooling, paced by the clock if the deadline is near."""
        hot, cold, *_ = self._recipe
        length, before = max(self._rounds, _FIRST_ROUNDS * self._nodes), self.score
        began, share, done = clock(), 0.0, 0
        is_last = began + 2 * length * self._seconds_a_round > self._deadline
        while share < 1 or is_last:
            self._advance(_SLICE, self._nat * hot * (cold / hot) ** share)
            done += _SLICE
            share = (clock() - began) / (self._deadline - began) if is_last else done / length
        self._rounds, self._seconds_a_round = self._rounds + done, (clock() - began) / done
        if self.score > before + _NOTABLE * self._nat * self._nodes:
            self._last_gain = self._rounds

    @property
    def _nat(self) -> float:
        """The size of one nat in the objective, estimated if the score's scale is unknown."""
        gain = self.score - self._cache.scores[: self._nodes].sum()
        return self._unit or (_UNIT_SHARE * gain / self._nodes if 0 < gain < np.inf else 1.0)

    def _record_the_best(self) -> None:
        if (total := self._network.totals[BEST]) > self.score:
            order, entries = self._network.best
            self.score, self._best = (
                total,
                (order.copy(), move_cache.parents_of(self._cache, entries)),
            )

    def _check_time(self) -> None:
        self._record_the_best()
        self._check()
        if clock() > self._deadline:
            raise TimeoutError
        self._next_check = min(clock() + _CHECK_SECONDS, self._deadline)

    def _advance(self, rounds: int, temperature: float) -> None:
        *_, request, sets, floors, values = self._oracle
        scorers, network = self._scorers, self._network

        def score() -> None:
            child, count, width = request.tolist()
            if clock() > self._next_check:
                self._check_time()
            own = sets[: count * width].reshape(count, width)
            values[:count] = scorers[child](own, floors[:count])

        self._check_time()
        recipe = self._recipe._replace(cut_off=self._recipe.cut_off * self._nat)
        oracle, is_full = self._oracle._replace(function=id(score)), False
        first, self._first = self._first, self._first[:0]
        try:
            insertion_moves.advance(
                self._cache, oracle, network, recipe, first, rounds, temperature
            )
        except CacheFull:
            is_full = True
        finally:
            self._record_the_best()
        if is_full:
            self._cache = move_cache.new_cache(self._nodes)
            self._return_to_the_best()

    def sets_met(self, most: int) -> list[Array]:
        """Return up to `most` sets for each child: the best local optima of its hill climbs."""
        cache = self._cache
        entries = np.flatnonzero(cache.entries[: cache.used[ENTRIES], IS_LOCAL_OPTIMUM])
        entries = entries[np.argsort(-cache.scores[entries], kind="stable")]
        children = cache.entries[entries, CHILD]
        own = (
            move_cache.parents_of(cache, entries[children == v][:most]) for v in range(self._nodes)
        )
        return [self._with_required(v, sets) for v, sets in enumerate(own)]

    def sets_near(self, child: int, parents: Array) -> Array:
        """Return some subsets of the marked parents, and the best additions to the largest ones."""
        running_stopwatch().check()
        is_candidate = self._oracle.is_candidate[child]
        own = np.flatnonzero(parents & is_candidate).tolist()
        others = np.flatnonzero(~parents & is_candidate).astype(POSITION)
        sizes = range(len(own), max(len(own) - _MOST_DROPPED, 0) - 1, -1)
        subsets = [*islice((x for size in sizes for x in combinations(own, size)), _MOST_SUBSETS)]
        found = [
            self._with_required(
                child, parent_sets.from_lists([*subsets, *combinations(own, 1), ()])
            )
        ]
        for base in [*subsets[: len(own) + 1], ()]:
            added = np.column_stack([others, np.tile(np.array(base, POSITION), (len(others), 1))])
            sets = self._with_required(child, added)
            values = (
                self._scorers[child](sets, np.full(len(sets), -np.inf)) if len(sets) else others
            )
            found.append(sets[np.argsort(-values, kind="stable")[:_BEST_ADDITIONS]])
        return parent_sets.joined(found)

    def _with_required(self, child: int, sets: Array) -> Array:
        required = np.flatnonzero(self._is_required[:, child]).astype(POSITION)
        return np.sort(np.hstack([sets, np.tile(required, (len(sets), 1))]), axis=1)
