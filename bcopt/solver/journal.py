"""The clock and the log of one solve."""

from time import perf_counter


class Journal:
    """Collects the log, and streams it if `verbose`."""

    def __init__(self, seconds: float, verbose: bool) -> None:
        self._started, self._allowed, self._verbose = perf_counter(), seconds, verbose
        self._text: list[str] = []

    @property
    def seconds(self) -> float:
        return perf_counter() - self._started

    @property
    def remaining(self) -> float:
        return self._allowed - self.seconds

    @property
    def log(self) -> str:
        return "".join(self._text)

    def write(self, text: str) -> None:
        self._text.append(text)
        if self._verbose:
            print(text, end="", flush=True)

    def note(self, line: str) -> None:
        """Write a line of bcopt's own between the solver's."""
        self.write(f"bcopt: {line}\n")
