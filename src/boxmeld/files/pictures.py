"""Finds, opens and saves image files. They are turned upright, as detectors see them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from boxmeld.files import storage
from boxmeld.files.matching import IMAGE_EXTENSIONS
from boxmeld.images import as_rgb

# Ultralytics replaces Image.open with one that answers any broken file by installing a HEIF plugin.
# Commands bind Pillow's own here first; a script that is later than Ultralytics gets ImportError.
_open = Image.open
_UNREADABLE = (OSError, SyntaxError, ValueError, ImportError, Image.DecompressionBombError)


def find(source: Path) -> dict[str, Path]:
    """The images in a folder and below it, or one image, by their names within the folder."""
    if not source.is_dir():
        source.stat()
        return {source.name: source}
    names = (path.relative_to(source) for path in sorted(source.rglob("*")))
    found = {
        name.as_posix(): source / name
        for name in names
        if name.suffix[1:].lower() in IMAGE_EXTENSIONS
        and not any(part.startswith(".") for part in name.parts)
    }
    if not found:
        raise ValueError(f"{source}: this folder has no images ({', '.join(IMAGE_EXTENSIONS)})")
    return found


@contextmanager
def _naming_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        cause = getattr(error, "strerror", None) or error
        raise ValueError(f"{path}: cannot read this image ({cause})") from error


def load(path: Path) -> np.ndarray:
    with _naming_errors(path), _open(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return as_rgb(image)


def size_of(path: Path) -> tuple[int, int]:
    """Width and height, without decoding the pixels."""
    with _naming_errors(path), _open(path) as image:
        # The base class reads the header alone, where PNG's own method would decode the file.
        is_turned = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.height, image.width) if is_turned else image.size


def save(picture: Image.Image, path: Path) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise ValueError(f"{path}: end the picture's name in .png or .jpg")
    with storage.writing(path) as stream:
        picture.save(stream, Image.registered_extensions()[path.suffix.lower()], quality=90)
