"""How a fit treats its rows, whichever rows they are."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from joblib import Parallel, delayed
from sklearn.utils import check_random_state
from tqdm import tqdm

from bcopt import clock
from bcopt.arguments import one_of

T = TypeVar("T")

DENSITIES = ("auto", "discrete", "gaussian", "kde", "flexible", "student")
QUIET_SECONDS = 1.0  # work that ends sooner needs no progress bar


@dataclass(frozen=True)
class Settings:
    """The classifier's arguments of these names, and a seed drawn from its `random_state`."""

    density: str
    smoothing: str | float
    seed: int
    n_jobs: int | None
    verbose: bool = False
    unused_classes: int = 0  # that the dtype of y declares, and no row has

    def map(self, function: Callable[[Any], T], items: Iterable[Any], label: str = "") -> list[T]:
        """Apply `function` on `n_jobs` threads; NumPy and SciPy release the GIL in the work."""
        return list(self.each(function, items, label))

    def each(self, function: Callable[[Any], T], items: Iterable[Any], label: str) -> Iterator[T]:
        """Yield the results of `map` in order, and show a bar if verbose work takes long."""
        items, stopwatch = list(items), clock.running()
        if label:
            clock.announce(label)

        def in_time(item: Any) -> T:
            stopwatch.check()
            return function(item)

        results: Iterator[T] = map(in_time, items)
        if self.n_jobs not in (None, 1):
            threads = Parallel(
                self.n_jobs, prefer="threads", require="sharedmem", return_as="generator"
            )
            results = threads(delayed(in_time)(item) for item in items)
        if self.verbose:
            results = iter(tqdm(results, label, len(items), leave=False, delay=QUIET_SECONDS))
        return results


def checked_settings(
    density: Any, smoothing: Any, random_state: Any, n_jobs: Any, verbose: Any
) -> Settings:
    one_of("density", density, DENSITIES)
    is_count = isinstance(smoothing, int | float | np.number) and 0 <= smoothing < np.inf
    if not is_count and smoothing != "hierarchical":
        raise ValueError(f"smoothing is 'hierarchical' or a number from 0, not {smoothing!r}.")
    seed = int(check_random_state(random_state).randint(np.iinfo(np.int32).max))
    return Settings(density, smoothing, seed, n_jobs, bool(verbose))
