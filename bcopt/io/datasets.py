"""Tables as attributes and labels: from a file, a folder or scikit-learn."""

import json
from collections.abc import Collection
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from bcopt.arguments import listed
from bcopt.data import cleaning
from bcopt.io.storage import inner_name
from bcopt.io.table_formats import SUFFIXES, Cells, typed_cells
from bcopt.io.table_layout import Options, require_columns
from bcopt.io.tables import read, settled

__all__ = ["load_folder", "load_table"]

_BUNDLED = ("iris", "wine", "breast_cancer", "digits")


def load_table(
    source: str | PathLike[str],
    target: str | None = None,
    *,
    keep: str | Collection[str] = (),
    **options: Any,
) -> tuple[pd.DataFrame, pd.Series]:
    """Load a table as attributes and class labels.

    Columns that count the rows, rows of totals and rows without a label are left out, and a class
    that is spelled in several letter cases gets its commonest spelling. A warning says so.

    Parameters
    ----------
    source : path or {"iris", "wine", "breast_cancer", "digits"}
        A file, or one of scikit-learn's bundled tables.
    target : str, optional
        The column of labels, which is read as text. By default, the last.
    keep : "all" or list of names
        Columns to leave as they are: a counter, or the target with all its spellings.
    **options
        As for `read_table`. Here `keep_rows` also keeps the rows without a label.

    Returns
    -------
    X : DataFrame
    y : Series

    Raises
    ------
    FileNotFoundError
        If `source` is neither a file nor a bundled table.
    ValueError
        If the file cannot be read, lacks the target, or has no other column.

    Examples
    --------
    >>> X, y = load_table("iris")
    >>> X.shape, y.name, y[0]
    ((150, 4), 'class', 'setosa')
    """
    table, name = read_source(source, Options(**options, target=-1 if target is None else target))
    if table.shape[1] < 2:
        raise ValueError(f"{source} has only the column {name!r}. Is --delimiter needed?")
    kept = list(table) if isinstance(keep, str) and keep == "all" else listed(keep)
    require_columns(list(table), kept)
    X, y = table.drop(columns=name), table[name]
    if name not in kept:
        y = cleaning.with_one_spelling(y)
    X = X.drop(columns=cleaning.row_counters(X, kept))
    return X.reset_index(drop=True), y.reset_index(drop=True)


def load_nodes(source: str, keep: str | Collection[str] = (), **options: Any) -> pd.DataFrame:
    """Load a table without a class, and leave out what `load_table` does."""
    table, _ = read_source(source, Options(**options))
    kept = list(table) if isinstance(keep, str) and keep == "all" else listed(keep)
    require_columns(list(table), kept)
    return table.drop(columns=cleaning.row_counters(table, kept)).reset_index(drop=True)


def load_folder(folder: str | PathLike[str]) -> dict[str, tuple[pd.DataFrame, pd.Series]]:
    """Load every table in a folder, with its last column as the target.

    An optional ``index.json`` of the form ``{"zoo": {"categorical": ["legs"]}}`` settles the
    types of the tables that it lists: their other attributes are numeric, and only an empty
    cell is missing.

    Parameters
    ----------
    folder : path
        Its CSV, TSV, ARFF, Parquet and Excel files are read, compressed or not. Subfolders
        are not. If a table is there both plain and compressed, the plain one is read.

    Returns
    -------
    dict
        ``(X, y)`` by file name, less the extension, in alphabetical order.

    Raises
    ------
    ValueError
        If there is no table, two have one name, or one cannot be read.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     _ = Path(folder, "pets.csv").write_text("legs,kind\\n4,cat\\n2,hen\\n")
    ...     list(load_folder(folder))
    ['pets']
    """
    index = _read_index(Path(folder, "index.json"))
    tables = {}
    for path in sorted(filter(_is_table, Path(folder).iterdir()), key=table_name):
        name = table_name(path)
        if name in tables:
            raise ValueError(f"Two tables in {folder} are named {name!r}. Rename one.")
        if name in index:
            tables[name] = load_table(path, categorical=index[name], numeric="all", gaps=())
        else:
            tables[name] = load_table(path)
    if not tables:
        raise ValueError(f"{folder} holds no table: no file ends in {', '.join(SUFFIXES)}.")
    return tables


def read_source(source: str | PathLike[str], options: Options) -> tuple[pd.DataFrame, str | None]:
    """Read a file or a bundled table, as `tables.read` does."""
    if Path(source).is_file():
        return read(source, options)
    if source in _BUNDLED:
        return settled(_bundled(str(source)), options)
    raise FileNotFoundError(
        f"{source} is neither a file nor a bundled table ({', '.join(_BUNDLED)})."
    )


def table_name(source: str | PathLike[str]) -> str:
    """Return a file's name less its extensions: ``data/zoo.csv.gz`` gives ``zoo``."""
    return inner_name(Path(source)).stem


def _is_table(path: Path) -> bool:
    inner = inner_name(path)
    is_companion = path.name.startswith((".", "~$"))  # macOS and Excel leave these beside a table
    is_packed_copy = inner != path and inner.exists()
    return inner.suffix.lower() in SUFFIXES and not is_companion and not is_packed_copy


def _bundled(name: str) -> Cells:
    # Imported here, so that reading a file does not wait for scikit-learn.
    from sklearn import datasets

    bunch = getattr(datasets, f"load_{name}")(as_frame=True)
    labels = [str(label) for label in bunch.target_names[bunch.target]]
    return typed_cells(bunch.data.rename(columns=str).assign(**{"class": labels}))


def _read_index(path: Path) -> dict[str, list[str]]:
    try:
        entries = json.loads(path.read_bytes()) if path.exists() else {}
        return {n: entry["categorical"] for n, entry in entries.items() if "categorical" in entry}
    except (ValueError, AttributeError, TypeError) as error:
        raise ValueError(
            f'{path} must have the form {{"table": {{"categorical": ["column"]}}}}: {error}'
        ) from error
