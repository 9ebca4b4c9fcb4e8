"""`BoxTable`: what every reader returns and every writer takes."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

import msgspec
import numpy as np
import polars as pl

Format = Literal["coco-results", "coco-dataset", "yolo", "csv", "kaggle"]
Locator = Callable[[int], str]  # names the file and the place that a row came from

_Key = TypeVar("_Key", bound=Hashable)
_LARGEST_NORMALISED = 2  # unclipped boxes reach a little past 1
_LARGEST_COORDINATE = 1e15


class Entry(msgspec.Struct, frozen=True):
    """An image or a class, with as much as its file says of it.

    An image's name is that of its file, and its size is (width, height). `details` are the other
    keys of a COCO data set's record.
    """

    id: int | str | None = None
    name: str | None = None
    size: tuple[float, float] | None = None
    details: dict[str, Any] = {}

    @property
    def id_or_name(self) -> int | str:
        return self.id if self.id is not None else self.name or ""

    @property
    def name_or_id(self) -> str:
        return self.name if self.name is not None else str(self.id_or_name)


@dataclass(frozen=True)
class Voters:
    """Who drew each box, where one file holds several sources."""

    names: Sequence[str]
    of_boxes: np.ndarray  # (N,) positions in `names`
    ballots: np.ndarray  # (M, 2): each image and voter with a row, be it one without a box


@dataclass(frozen=True)
class Layout:
    """How a file was laid out, so that the result can be written likewise."""

    format: Format
    normalised: bool | None = None  # None where no box shows it
    columns: Sequence[str] = ()
    roles: Mapping[str, str] = field(default_factory=dict)  # role -> column
    fields: Sequence[str] = ()  # of a PredictionString
    boxless_rows: pl.DataFrame | None = None  # such as "No finding"
    preamble: Mapping[str, Any] = field(default_factory=dict)  # COCO's info, licenses and so on


@dataclass(frozen=True, eq=False, repr=False)
class BoxTable:
    """The boxes of a data set, column by column.

    Attributes:
        origin: The file's name, for messages.
        boxes: (N, 4) float64 xyxy, or (N, 8) for the four corners of rotated boxes.
        scores: (N,) float64.
        image_numbers: (N,) positions in `images`, which also lists images with no box.
        class_numbers: (N,) positions in `classes`.
        normalised: Whether coordinates are shares of the image's size.
        extras: Columns of text that boxmeld only carries along.
        class_list: Where the user had the class names taken from, or "same" to vouch for the ids.
    """

    origin: str
    boxes: np.ndarray
    scores: np.ndarray
    image_numbers: np.ndarray
    class_numbers: np.ndarray
    images: Sequence[Entry]
    classes: Sequence[Entry]
    layout: Layout
    normalised: bool = False
    extras: Mapping[str, pl.Series] = field(default_factory=dict)
    voters: Voters | None = None
    class_list: str | None = None

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        return f"<BoxTable {self.origin}: {len(self):,} boxes on {len(self.images):,} images>"

    @property
    def is_rotated(self) -> bool:
        return self.boxes.shape[1] == 8

    def take(self, rows: np.ndarray) -> "BoxTable":
        """The boxes picked by a mask or by row numbers. Images and classes all stay."""
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return replace(
            self,
            boxes=self.boxes[rows],
            scores=self.scores[rows],
            image_numbers=self.image_numbers[rows],
            class_numbers=self.class_numbers[rows],
            extras={name: column.gather(rows) for name, column in self.extras.items()},
            voters=self.voters and replace(self.voters, of_boxes=self.voters.of_boxes[rows]),
        )

    def in_units(self, normalised: bool, reason: str) -> "BoxTable":
        """In shares of the image or in pixels. `reason` explains the need if sizes are missing."""
        if normalised == self.normalised or len(self) == 0:
            return replace(self, normalised=normalised)
        sizes = self.image_sizes()[self.image_numbers]
        if (unknown := np.isnan(sizes[:, 0])).any():
            image = self.images[self.image_numbers[unknown.argmax()]]
            raise ValueError(
                f"{self.origin}: {reason}, and the size of image {image.name_or_id!r} is unknown; "
                "give --images, a folder of the images or a COCO data set file"
            )
        sizes = np.tile(sizes, self.boxes.shape[1] // 2)
        boxes = self.boxes / sizes if normalised else self.boxes * sizes
        return replace(self, boxes=boxes, normalised=normalised)

    def image_sizes(self) -> np.ndarray:
        """Each image's width and height, NaN where unknown."""
        sizes = [image.size or (np.nan, np.nan) for image in self.images]
        return np.array(sizes, np.float64).reshape(-1, 2)


def factorize(values: Sequence[_Key]) -> tuple[np.ndarray, list[_Key]]:
    """Each value's position among the distinct values, and those in order of appearance."""
    positions = {value: position for position, value in enumerate(dict.fromkeys(values))}
    return np.fromiter(map(positions.__getitem__, values), np.int64, len(values)), list(positions)


def looks_normalised(boxes: np.ndarray) -> bool:
    return len(boxes) > 0 and boxes.max() <= _LARGEST_NORMALISED


def known_size(width: float | None, height: float | None) -> tuple[float, float] | None:
    """Exporters write 0 or nothing for a size that they do not know."""
    if width and height and 0 < width < _LARGEST_COORDINATE and 0 < height < _LARGEST_COORDINATE:
        return width, height
    return None


def refuse_first(is_bad: Any, where: Locator, cause: str | Callable[[int], str]) -> None:
    """Raises a ValueError that names the first bad row, if there is one."""
    if is_bad.any():
        row = int(np.asarray(is_bad).argmax())
        raise ValueError(f"{where(row)}: {cause if isinstance(cause, str) else cause(row)}")


def check_boxes(boxes: np.ndarray, scores: np.ndarray, where: Locator, advice: str = "") -> None:
    """Readers check rows themselves, since only they know where in the file a row stands."""
    if not (is_sound := abs(boxes) < _LARGEST_COORDINATE).all():
        cause = f"coordinates must be finite and under {_LARGEST_COORDINATE:g}"
        refuse_first(~is_sound.all(1), where, cause)
    is_score = (scores >= 0) & (scores < _LARGEST_COORDINATE)
    refuse_first(~is_score, where, lambda row: f"{scores[row]} is not a score (0 or more, finite)")
    if boxes.shape[1] == 4:
        is_swapped = (boxes[:, 2] < boxes[:, 0]) | (boxes[:, 3] < boxes[:, 1])
        refuse_first(is_swapped, where, f"the box has a negative width or height{advice}")


def complete_scores(scores: np.ndarray, is_missing: np.ndarray, where: Locator) -> np.ndarray:
    """Labels have no scores and count as 1. Among predictions, that would put a gap on top."""
    if is_missing.all():
        return np.ones(len(scores))
    refuse_first(is_missing, where, "the score is missing, though other boxes have one")
    return scores
