"""From a path to bytes and text, compressed or not, and writing a file whole or not at all."""

import bz2
import gzip
import io
import lzma
import os
import shutil
import warnings
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import IO
from uuid import uuid4
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

import chardet

from bcopt import limits

_CODECS: dict[str, ModuleType] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}
_DAMAGED = (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, BadZipFile, RuntimeError)
_CHUNK = 2**20  # bytes that are unpacked at a time

# What Excel writes in Western Europe and the Americas. A few accents fit its neighbours as well.
_USUAL_LEGACY_ENCODING = "windows-1252"


def inner_name(path: Path) -> Path:
    """Return the path without the suffix of its compression: ``a.csv.gz`` gives ``a.csv``."""
    return path.with_suffix("") if path.suffix.lower() in (*_CODECS, ".zip") else path


@contextmanager
def unpacked(path: Path) -> Iterator[tuple[IO[bytes], str]]:
    """Yield a file's content as a stream, and the suffix that tells the content's format."""
    packing, suffix = path.suffix.lower(), inner_name(path).suffix.lower()
    with ExitStack() as stack:
        stream: IO[bytes] = stack.enter_context(path.open("rb"))
        try:
            if packing == ".zip":
                archive = stack.enter_context(ZipFile(stream))
                member = _only_member(archive)
                check_unpacked_size(member.file_size)
                stream = stack.enter_context(archive.open(member))
                suffix = Path(member.filename).suffix.lower()
            elif packing in _CODECS:
                stream = stack.enter_context(_CODECS[packing].open(stream))
            if path != inner_name(path):
                # Only unpacking shows a stream's size, or damage. Nothing is kept meanwhile.
                while stream.read(_CHUNK):
                    check_unpacked_size(stream.tell())
                stream.seek(0)
        except _DAMAGED as error:
            raise ValueError(f"it cannot be unpacked as {packing}: {error}") from error
        yield stream, suffix


def check_unpacked_size(size: int) -> None:
    """Refuse a compressed file of which at least so many bytes come out."""
    if size > limits.UNPACKED_BYTES:
        raise ValueError(
            f"it holds more than the limit of {limits.UNPACKED_BYTES / 2**30:g} GiB when unpacked. "
            "If it is really so large, unpack it or save it as plain CSV."
        )


def packed(data: bytes, path: Path) -> bytes:
    """Compress `data` as the path's suffix asks, if it does."""
    packing = path.suffix.lower()
    if packing in _CODECS:
        return _CODECS[packing].compress(data)
    if packing != ".zip":
        return data
    stream = io.BytesIO()
    with ZipFile(stream, "w", ZIP_DEFLATED) as archive:
        archive.writestr(path.stem, data)
    return stream.getvalue()


def _only_member(archive: ZipFile) -> ZipInfo:
    # macOS adds hidden companions to an archive.
    files = [x for x in archive.infolist() if not (x.is_dir() or Path(x.filename).name[:1] == ".")]
    if len(files) != 1:
        names = [entry.filename for entry in files]
        raise ValueError(f"it must hold one file, and holds {names}. Unpack it first.")
    return files[0]


def decode(data: bytes, encoding: str | None, name: str) -> str:
    """Return the text of the file called `name`, with every line ended by a line feed."""
    try:
        text = data.decode(encoding or _detect_encoding(data, name))
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"it cannot be decoded ({error}). Give the right --encoding.") from error
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"line {line} holds a NUL character. Delete it, or give --encoding.")
    return text.removeprefix("\ufeff")


def _detect_encoding(data: bytes, name: str) -> str:
    guesses = chardet.detect_all(
        data,
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=len(data) + 1,
    )
    best = guesses[0]["confidence"]
    # chardet names no encoding for ASCII with control characters, or with a binary format's start.
    tied = [guess["encoding"] or "utf-8" for guess in guesses if guess["confidence"] == best]
    if _USUAL_LEGACY_ENCODING in map(str.lower, tied):
        return _USUAL_LEGACY_ENCODING
    encoding = tied[0]
    if not encoding.lower().startswith(("utf", "ascii")):
        warnings.warn(
            f"{name} was read as {encoding}, which is a guess. Give --encoding to confirm or "
            "overrule it.",
            stacklevel=2,
        )
    return encoding


@contextmanager
def replacing(path: str | PathLike[str]) -> Iterator[Path]:
    """Yield a draft to write, which takes the place of `path` if nothing goes wrong."""
    if Path(path).exists() and not Path(path).is_file():
        yield Path(path)  # a pipe or a device must not be replaced
        return
    final = Path(path).resolve()
    draft = final.with_name(f".bcopt-{uuid4().hex}")
    try:
        draft.touch()
        if final.exists():
            shutil.copymode(final, draft)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(final)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: str | PathLike[str], text: str) -> None:
    with replacing(path) as draft:
        # A lone surrogate becomes \udXXX, which JSON reads back.
        draft.write_bytes(text.encode(errors="backslashreplace"))
