"""Files of local scores, in the format that GOBNILP reads.

The first line gives the number of variables. For each variable follows a line with its name and
its number of parent sets, and then a line for each set: the score, the number of parents, and
their names. A comment starts with "#".
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from io import TextIOWrapper
from os import PathLike
from pathlib import Path
from typing import Any

from bcopt.io.storage import packed, replacing, unpacked

_NumberedWords = Iterator[tuple[int, list[str]]]
_ScoredSets = dict[tuple[str, ...], float]
_LONGEST_LINE = 2**22  # characters. A longer line is read in pieces, and refused as malformed.


def read_scores(path: str | PathLike[str]) -> dict[str, dict[tuple[str, ...], float]]:
    """Read a file of local scores, such as a ``.jkl`` file of GOBNILP's.

    Parameters
    ----------
    path : path
        Plain text in UTF-8, or compressed, if it ends in ``.gz``, ``.bz2``, ``.xz`` or ``.zip``.

    Returns
    -------
    dict
        ``{child: {(parent, ...): score}}``. Names are text, and everything keeps the file's order.

    Raises
    ------
    ValueError
        If the file has a wrong count, a score that is not finite, an unknown parent, or a parent
        set that comes twice. The message names the line.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     path = Path(folder, "two.jkl")
    ...     _ = path.write_text("2\\na 2\\n-3.5 1 b\\n-5 0\\nb 1\\n-4 0\\n")
    ...     read_scores(path)
    {'a': {('b',): -3.5, (): -5.0}, 'b': {(): -4.0}}
    """
    try:
        # A byte that is no UTF-8 is refused with its line, like any other fault.
        with (
            unpacked(Path(path)) as (stream, _),
            TextIOWrapper(stream, "utf-8-sig", errors="surrogateescape") as text,
        ):
            return _parse(iter(partial(text.readline, _LONGEST_LINE), ""))
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from error


def write_scores(scores: Mapping[Any, Mapping[Any, float]], path: str | PathLike[str]) -> None:
    """Write local scores as a file that `read_scores` and GOBNILP read.

    Parameters
    ----------
    scores : dict
        ``{child: {(parent, ...): score}}``, as from `read_scores` or `bcopt.scores.local_scores`.
        Names are written as text, and scores with every digit.
    path : path
        The file, which is replaced if it exists. It is compressed if it ends in ``.gz``, ``.bz2``,
        ``.xz`` or ``.zip``.

    Raises
    ------
    ValueError
        If a name holds whitespace, which the format cannot quote, or if the scores would not read
        back: a score is not finite, or a parent is not among the children. Nothing is written.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> scores = {"a": {(): -5.0, ("b",): -3.5}, "b": {(): -4.0}}
    >>> with TemporaryDirectory() as folder:
    ...     write_scores(scores, Path(folder, "two.jkl.gz"))
    ...     read_scores(Path(folder, "two.jkl.gz")) == scores
    True
    """
    spelling = _spellings(scores)
    lines = [str(len(scores))]
    for child, sets in scores.items():
        if fault := _fault(child, sets, scores.keys()):
            raise ValueError(f"Cannot write the scores of {child!r}: {fault}")
        lines.append(f"{spelling[child]} {len(sets)}")
        for parents, score in sets.items():
            names = [spelling[parent] for parent in parents]
            lines.append(" ".join([repr(float(score)), str(len(names)), *names]))
    data = packed("\n".join([*lines, ""]).encode(), Path(path))
    with replacing(path) as draft:
        draft.write_bytes(data)


def _spellings(names: Collection[Any]) -> dict[Any, str]:
    spelling = {name: str(name) for name in names}
    if not spelling:
        raise ValueError("There are no scores to write.")
    for name, text in spelling.items():
        if text.split() != [text] or not text.isprintable() or not text.strip("#"):
            raise ValueError(
                f"A score file cannot hold the name {name!r}, since whitespace separates its "
                "names. Rename the columns before scoring them, as in "
                "X.rename(columns=lambda name: '_'.join(str(name).split()))."
            )
    if len(set(spelling.values())) < len(spelling):
        raise ValueError("Two names are spelled alike, as 1 and '1' are. Rename one.")
    return spelling


def _fault(child: Any, sets: Mapping[Any, float], names: Collection[Any]) -> str | None:
    """Say what is wrong with the first faulty parent set of `child`, if any is."""
    if not sets:
        return "it has no parent set. List at least the empty one."
    seen: set[frozenset[Any]] = set()
    for parents, score in sets.items():
        if not isinstance(parents, tuple | frozenset):
            return f"a parent set is a tuple of names, not {parents!r}."
        if unknown := [parent for parent in parents if parent not in names]:
            return f"its parent {unknown[0]!r} has no scores of its own."
        if fault := _set_fault(child, parents, score, seen):
            return fault
    return None


def _set_fault(
    child: Any, parents: Collection[Any], score: float, seen: set[frozenset[Any]]
) -> str | None:
    """Say what is wrong with one parent set, and add it to those `seen`."""
    members = frozenset(parents)
    if not math.isfinite(score):
        return f"the score of {parents!r} is {score}. Leave out a set that is not allowed."
    if child in members:
        return f"{child!r} is among its own parents."
    if len(members) < len(parents):
        return f"{parents!r} names a parent twice."
    if members in seen:
        return f"the parent set {parents!r} is listed twice."
    seen.add(members)
    return None


def _parse(text: Iterable[str]) -> dict[str, _ScoredSets]:
    # Only a lone "#" starts a comment after other words, since a name may start with one.
    split = enumerate((line.partition(" # ")[0].split() for line in text), 1)
    lines = ((number, words) for number, words in split if words and not _is_comment(words))
    top, words = next(lines, (1, []))
    if len(words) != 1 or not words[0].isdecimal() or int(words[0]) == 0:
        raise ValueError(f"line {top} must give the number of variables, and nothing else.")
    count = int(words[0])

    scores: dict[str, _ScoredSets] = {}
    first_named: dict[str, int] = {}  # the line on which each parent first stands
    for number, words in lines:
        if len(scores) == count:
            raise ValueError(f"line {number} follows the last of the {count} variables.")
        if len(words) != 2 or not words[1].isdecimal() or int(words[1]) == 0:
            raise ValueError(
                f"line {number} must give a variable's name and its number of parent sets, 1 or "
                "more. Is the number of the variable above it right?"
            )
        child = words[0]
        if child in scores or not child.isprintable():
            cause = "is listed twice" if child in scores else "is no text in UTF-8"
            raise ValueError(f"line {number}: the variable {child!r} {cause}.")
        scores[child] = _parent_sets(child, int(words[1]), number, lines, first_named)
    if len(scores) < count:
        raise ValueError(f"line {top} announces {count} variables, but {len(scores)} follow.")
    for parent, number in first_named.items():
        if parent not in scores:
            raise ValueError(f"line {number}: the parent {parent!r} is none of the variables.")
    return scores


def _is_comment(words: list[str]) -> bool:
    """Whether a line starts with "#", and does not announce a variable such as "#legs"."""
    is_variable = len(words) == 2 and words[1].isdecimal() and words[0].strip("#")
    return words[0].startswith("#") and not is_variable


def _parent_sets(
    child: str, count: int, top: int, lines: _NumberedWords, first_named: dict[str, int]
) -> _ScoredSets:
    """Read the `count` sets that line `top` announces."""
    sets: _ScoredSets = {}
    seen: set[frozenset[Any]] = set()
    for number, words in lines:
        parents = tuple(words[2:])
        try:
            score, is_complete = float(words[0]), int(words[1]) == len(parents)
        except (ValueError, IndexError):
            is_complete = False
        if not is_complete:
            raise ValueError(
                f"line {number} must give a score, a number of parents and as many names: line "
                f"{top} announces {count} parent sets of {child!r}."
            )
        if fault := _set_fault(child, parents, score, seen):
            raise ValueError(f"line {number}: {fault}")
        for parent in parents:
            first_named.setdefault(parent, number)
        sets[parents] = score
        if len(sets) == count:
            return sets
    raise ValueError(
        f"line {top} announces {count} parent sets of {child!r}, but the file ends after "
        f"{len(sets)}."
    )
