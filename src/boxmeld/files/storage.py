"""Reads bytes within a limit, and writes outputs whole or not at all."""

import gzip
import io
import os
import re
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, cast

PathLike = str | os.PathLike[str]

SIZE_LIMIT = 2 * 10**9  # bytes in one source, after decompression


def suffix_of(path: Path) -> str:
    """The extension that tells the format: ".json" for "A.JSON.gz"."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def check_size(path: Path, size: int) -> None:
    if size > SIZE_LIMIT:
        raise ValueError(
            f"{path}: larger than the limit of {SIZE_LIMIT / 1e9:g} GB for one source; "
            "split it by image"
        )


def check_name(place: Path, name: str) -> None:
    """File names end up in other files, and ids in file names, so both must be plain text."""
    if re.search(r"[\x00-\x1f\ud800-\udfff]", name):
        raise ValueError(f"{place}: the name {name!a} has a control character or is not UTF-8")


def read_text(path: Path) -> str:
    """The file as text, with any line ends and no byte-order mark."""
    check_size(path, path.stat().st_size)
    try:
        content = _decompress(path) if is_gzip(path) else io.BytesIO(path.read_bytes())
        return io.TextIOWrapper(content, encoding="utf-8-sig").read()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path}: not a complete gzip file ({error})") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from error


def _decompress(path: Path) -> io.BytesIO:
    content = io.BytesIO()
    with gzip.open(path) as stream:
        while chunk := stream.read(1 << 22):
            content.write(chunk)
            check_size(path, content.tell())
    content.seek(0)
    return content


def protect_inputs(output: PathLike, inputs: Iterable[PathLike | None]) -> None:
    """Refuses an output that is, or holds, one of the inputs."""
    target = Path(output)
    for given in inputs:
        if given is not None and target.exists() and Path(given).exists():
            source = Path(given).resolve()
            if any(target.samefile(place) for place in (source, *source.parents)):
                raise ValueError(f"{output}: would overwrite the input {given}; pick another name")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a path to make a file or folder at. That becomes `path` only if all goes well."""
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".boxmeld-", dir=target.parent) as scratch:
        draft, former = Path(scratch, "draft"), Path(scratch, "former")
        yield draft
        if target.exists():
            if target.is_dir() != draft.is_dir():
                kind = "folder" if target.is_dir() else "file"
                raise ValueError(f"{path}: a {kind} of that name is in the way")
            shutil.copymode(target, draft)
        try:
            if target.is_dir():  # no system renames onto a folder with files in it
                target.rename(former)
            draft.replace(target)
        finally:
            if former.exists() and not target.exists():
                former.rename(target)


@contextmanager
def writing(path: PathLike) -> Iterator[BinaryIO]:
    """A stream that replaces `path` when it closes, compressed if the name ends in .gz."""
    with replacing(path) as draft, draft.open("wb") as stream:
        if is_gzip(Path(path)):
            with gzip.GzipFile("", "wb", compresslevel=1, fileobj=stream, mtime=0) as compressed:
                yield cast(BinaryIO, compressed)
        else:
            yield stream
