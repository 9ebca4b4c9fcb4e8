"""Reads text within a limit, and writes outputs whole or not at all."""

import gzip
import os
import re
import secrets
import shutil
import signal
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from boxmeld.core.errors import InputError

PathLike = str | os.PathLike[str]

SIZE_LIMIT = 2 * 10**9  # bytes in one source, after decompression

_BLOCK = 1 << 22
_is_rehearsal = ContextVar("is_rehearsal", default=False)


class Text(NamedTuple):
    """A file's text, less its long runs of empty lines."""

    content: str
    gaps: list[tuple[int, int]]  # after which line of `content` how many were left out

    def line_in_file(self, line: int) -> int:
        return line + sum(count for after, count in self.gaps if after < line)


def suffix_of(path: Path) -> str:
    """The extension that tells the format: ".json" for "A.JSON.gz"."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def check_size(path: Path, size: int) -> None:
    if size > SIZE_LIMIT:
        raise InputError(
            f"{path}: larger than the limit of {SIZE_LIMIT / 1e9:g} GB for one source; "
            "split it by image"
        )


def check_name(place: Path, name: str) -> None:
    """File names end up in other files, and ids in file names, so both must be plain text."""
    if re.search(r"[\x00-\x1f\ud800-\udfff]", name):
        raise InputError(f"{place}: the name {name!a} has a control character or is not UTF-8")


def read_bytes(path: Path) -> bytes:
    check_size(path, path.stat().st_size)
    return path.read_bytes()


def read_text(path: Path, separators: str = "") -> Text:
    """With any line ends and no byte-order mark. A line of only `separators` counts as empty."""
    check_size(path, path.stat().st_size)
    empty_lines = re.compile(rf"\n[\s{separators}]{{64,}}\n")
    parts: list[str] = []
    gaps, size, lines = [], 0, 0
    try:
        with (gzip.open if is_gzip(path) else open)(path, "rt", encoding="utf-8-sig") as stream:
            while block := stream.read(_BLOCK):
                check_size(path, size := size + len(block))
                start = 0
                for run in empty_lines.finditer(block):
                    parts.append(block[start : run.start() + 1])
                    lines, start = lines + parts[-1].count("\n"), run.end()
                    gaps.append((lines, run[0].count("\n") - 1))
                parts.append(block[start:])
                lines += parts[-1].count("\n")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: not a complete gzip file ({error})") from error
    except UnicodeDecodeError as error:
        line = Text("", gaps).line_in_file(lines + error.object.count(b"\n", 0, error.start) + 1)
        raise InputError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from error
    return Text("".join(parts), gaps)


def protect_inputs(output: PathLike, inputs: Iterable[PathLike | None]) -> None:
    """Refuses an output that is, or holds, one of the inputs."""
    target = Path(output)
    for given in inputs:
        if given is not None and target.exists() and os.path.exists(given):
            source = Path(given).resolve()
            if any(target.samefile(place) for place in (source, *source.parents)):
                raise InputError(f"{output}: would overwrite the input {given}; pick another name")


@contextmanager
def rehearsal() -> Iterator[None]:
    """Within it, outputs are made and thrown away, to learn early whether they can be."""
    token = _is_rehearsal.set(True)
    try:
        yield
    finally:
        _is_rehearsal.reset(token)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a path to make a file or folder at. That becomes `path` only if all goes well."""
    target = Path(os.path.realpath(path))
    with _scratch_folder(path, next(filter(Path.exists, target.parents))) as scratch:
        draft, former = scratch / "draft", scratch / "former"
        yield draft
        if target.exists():
            if target.is_dir() != draft.is_dir():
                kind = "folder" if target.is_dir() else "file"
                raise InputError(f"{path}: a {kind} of that name is in the way")
            shutil.copymode(target, draft)
        if _is_rehearsal.get():
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            if target.is_dir():  # no system renames onto a folder with files in it
                target.rename(former)
            draft.replace(target)
        finally:
            if former.exists() and not target.exists():
                former.rename(target)


@contextmanager
def _scratch_folder(output: PathLike, parent: Path) -> Iterator[Path]:
    """An ordinary folder: on Windows, files from `tempfile`'s would stay their owner's alone."""
    folder = parent / f".boxmeld-{secrets.token_hex(8)}"
    with _unwinding_on_sigterm():
        try:
            try:
                folder.mkdir()
            except OSError as error:
                raise OSError(error.errno, error.strerror, os.fspath(output)) from error
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


class _Terminated(BaseException):
    pass


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """SIGTERM still ends the process, but only after the `finally` blocks within have run."""

    def unwind(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise _Terminated

    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        if signal.signal(signal.SIGTERM, signal.SIG_DFL) is not unwind:
            signal.raise_signal(signal.SIGTERM)


@contextmanager
def writing(path: PathLike) -> Iterator[BinaryIO]:
    """A stream that replaces `path` when it closes, compressed if the name ends in .gz."""
    with replacing(path) as draft, draft.open("wb") as stream:
        if is_gzip(Path(path)):
            with gzip.GzipFile("", "wb", compresslevel=1, fileobj=stream, mtime=0) as compressed:
                yield cast(BinaryIO, compressed)
        else:
            yield stream
