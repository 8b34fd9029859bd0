"""What all commands share: one-line errors, warnings and progress, and kinds of argument."""

import ast
import io
import logging
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import Any

import click

# A phase shows after this many seconds, so that a quick command draws nothing, and its clock is
# then redrawn as often.
_TICK_SECONDS = 0.5
_CLEAR_LINE = "\r\x1b[K"  # of a terminal, where a phase may be showing
_SHOWN = "bcopt.warnings"  # the key of those given, in the command's context


class Commands(click.Group):
    """A group whose commands end with one line, and no traceback, when something goes wrong."""

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A redirected CSV must not depend on the locale.
            encoding = None if sys.stdout.isatty() else "utf-8"
            sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = lambda message, *args, **kwargs: warn(message)
            try:
                return super().invoke(ctx)
            except (click.exceptions.Exit, click.Abort, BrokenPipeError):
                raise  # click ends these quietly
            except click.UsageError as error:
                # Without a context, click leaves out the usage lines.
                raise click.UsageError(_one_line(error.format_message())) from error
            except Exception as error:
                if ctx.params["debug"]:
                    raise
                raise click.ClickException(describe(error)) from error

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


def _one_line(message: object) -> str:
    return " ".join(line.strip() for line in str(message).splitlines())


def describe(error: BaseException) -> str:
    """Word an error for a user. Only one that bcopt did not expect keeps its type's name."""
    if isinstance(error, OSError) and error.filename:
        return _one_line(f"{error.filename}: {error.strerror}.")
    worded = isinstance(error, ValueError | TypeError | OSError | ImportError)
    text = str(error) if worded else f"{type(error).__name__}: {error}"
    return _one_line("\n".join([text, *getattr(error, "__notes__", [])]))


def warn(message: object) -> None:
    """Show a warning, unless this command already has."""
    context = click.get_current_context(silent=True)  # None in another thread
    shown = context.meta.setdefault(_SHOWN, set()) if context else set()
    if (line := f"Warning: {_one_line(message)}") not in shown:
        shown.add(line)
        click.echo(_CLEAR_LINE + line if sys.stderr.isatty() else line, err=True)


def is_shown(message: object) -> bool:
    """Whether this command has already given a warning."""
    return f"Warning: {_one_line(message)}" in click.get_current_context().meta.get(_SHOWN, ())


def progress(message: str) -> None:
    """Say what the command is doing, unless it is to be quiet."""
    if not _quiet():
        click.echo(_one_line(message), err=True)


@contextmanager
def phase(name: str, hidden: bool = False) -> Iterator[None]:
    """In a terminal, keep one line up with the time so far and the library's latest note."""
    if hidden or not shows_bar():
        yield
        return
    line, logger = _PhaseLine(name), logging.getLogger("bcopt")
    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addHandler(line)
    try:
        yield
    finally:
        logger.removeHandler(line)
        logger.setLevel(level)
        line.close()


class _PhaseLine(logging.Handler):
    def __init__(self, name: str) -> None:
        from tqdm import tqdm  # only here, since --help must not wait for it

        super().__init__()
        self._bar = tqdm(
            desc=name,
            bar_format="{desc} [{elapsed}]{postfix}",
            leave=False,
            delay=_TICK_SECONDS,
            dynamic_ncols=True,
        )
        self._ended = threading.Event()
        self._clock = threading.Thread(target=self._tick, daemon=True)
        self._clock.start()

    def emit(self, record: logging.LogRecord) -> None:
        self._bar.set_postfix_str(_one_line(record.getMessage()), refresh=False)

    def close(self) -> None:
        self._ended.set()
        self._clock.join()
        self._bar.close()
        super().close()

    def _tick(self) -> None:
        while not self._ended.wait(_TICK_SECONDS):
            self._bar.update()


def shows_bar() -> bool:
    """Whether progress may be redrawn in place."""
    return sys.stderr.isatty() and not _quiet()


def _quiet() -> bool:
    return bool(click.get_current_context().find_root().params["quiet"])


# Arguments, and the files that they name


def literal(text: str) -> Any:
    """Read a Python literal; anything else is text."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


class Output(click.Path):
    """A file to write. A missing folder is reported before the work, not after."""

    def __init__(self) -> None:
        super().__init__(dir_okay=False, readable=False, writable=True, path_type=Path)

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if not Path(value).parent.is_dir():
            self.fail(f"there is no folder {Path(value).parent}.", param, ctx)
        return super().convert(value, param, ctx)


def refuse_overwriting(*paths: str | Path | None) -> None:
    """Refuse a file that stands twice among a command's inputs and outputs."""
    files = [Path(path).resolve() for path in paths if path is not None]
    if twice := [file for file in files if files.count(file) > 1]:
        raise click.UsageError(f"{twice[0]} is given twice, and would be overwritten.")


def unfinished(output: Path, word: str) -> Path:
    """Name a file beside `output` for what Ctrl-C has left, so that it replaces no older one."""
    marks = chain([word], (f"{word}-{number}" for number in count(2)))
    paths = (output.with_stem(f"{output.stem}.{mark}") for mark in marks)
    return next(path for path in paths if not path.exists())


def interrupted(output: Path) -> Path:
    """Return `output`, unless an interrupted result would replace a file there."""
    return unfinished(output, "interrupted") if output.is_file() else output
