"""`Detections`, the table that methods take and return."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from boxmeld import columns
from boxmeld.columns import BoxFormat, as_tensor
from boxmeld.kernels.plan import Array, Candidates


class Detections:
    """A flat table of boxes, for one image or, with `image_ids`, for any number.

    Args:
        boxes: (N, 4) in `box_format`, or (N, 5) if that is "rotated": cx, cy, w, h, and an angle
            in radians from +x toward +y. Upright boxes are held as xyxy.
        scores: (N,).
        labels: (N,) integers. Without them all boxes are of one class, which reads as 0.
        image_ids: (N,) integers. Without them all boxes are in one image, which reads as 0.

    Each may be a tensor, an array or a list. All go to the device of `boxes`, as float32 (float64
    if given in that) and int64. They share memory with the input where they can, not gradients.
    """

    __slots__ = ("_boxes", "_image_ids", "_indices", "_labels", "_scores")

    def __init__(
        self,
        boxes: Any,
        scores: Any,
        labels: Any = None,
        image_ids: Any = None,
        box_format: BoxFormat = "xyxy",
    ) -> None:
        self._boxes, self._scores = columns.boxes_and_scores(boxes, scores, box_format)
        self._labels = columns.integers("labels", labels, self._boxes)
        self._image_ids = columns.integers("image_ids", image_ids, self._boxes)
        self._indices: Array = None

    @classmethod
    def from_columns(
        cls, boxes: Array, scores: Array, labels: Array, image_ids: Array, indices: Array = None
    ) -> "Detections":
        """Wraps what `boxmeld.columns` or a kernel made, with no checks. For internal use."""
        table = cls.__new__(cls)
        table._boxes, table._scores, table._labels = boxes, scores, labels
        table._image_ids, table._indices = image_ids, indices
        return table

    def as_candidates(self) -> Candidates:
        """The columns as kernels take them. For internal use."""
        return Candidates(self._boxes, self._scores, self._labels, self._image_ids)

    @property
    def boxes(self) -> torch.Tensor:
        return as_tensor(self._boxes)

    @property
    def scores(self) -> torch.Tensor:
        return as_tensor(self._scores)

    @property
    def labels(self) -> torch.Tensor:
        return self._or_zeros(self._labels)

    @property
    def image_ids(self) -> torch.Tensor:
        return self._or_zeros(self._image_ids)

    @property
    def indices(self) -> torch.Tensor:
        """For a method's output: the row of each box's best member in the concatenated sources."""
        is_output = self._indices is not None
        return as_tensor(self._indices if is_output else columns.row_numbers(self._scores))

    @property
    def box_format(self) -> BoxFormat:
        return "rotated" if self._boxes.shape[1] == 5 else "xyxy"

    @property
    def device(self) -> torch.device:
        return torch.device("cpu") if isinstance(self._boxes, np.ndarray) else self._boxes.device

    def _or_zeros(self, column: Array) -> torch.Tensor:
        if column is None:
            return torch.zeros(len(self), dtype=torch.int64, device=self.device)
        return as_tensor(column)

    def _columns(self) -> tuple[Array, ...]:
        return self._boxes, self._scores, self._labels, self._image_ids, self._indices

    def __len__(self) -> int:
        return self._scores.shape[0]

    def __getitem__(self, rows: Any) -> "Detections":
        """The rows picked by a number, a slice, a mask or a list of numbers, as a table."""
        if isinstance(rows, tuple) or getattr(rows, "ndim", 1) > 1:
            raise IndexError("Detections are indexed by row only")
        if isinstance(rows, slice) and rows.step is not None:
            rows = np.arange(len(self))[rows]  # a view with gaps would not be contiguous
        if not isinstance(rows, slice):
            rows = columns.as_array("rows", rows).reshape(-1)
            if isinstance(self._boxes, np.ndarray):
                rows = columns.on_host(rows)
            rows = rows if len(rows) else slice(0)
        return self.from_columns(*(None if c is None else c[rows] for c in self._columns()))

    def to(self, *args: Any, **kwargs: Any) -> "Detections":
        """On another device, or in float32 or float64. Takes the arguments of `Tensor.to`."""
        boxes, scores = self.boxes.to(*args, **kwargs), self.scores.to(*args, **kwargs)
        table = Detections(boxes, scores, self._labels, self._image_ids, self.box_format)
        table._indices = columns.integers("indices", self._indices, table._boxes)
        return table

    @classmethod
    def cat(cls, tables: Iterable["Detections"]) -> "Detections":
        """The rows of `tables`, one after another. Empty tables fit with any others."""
        tables = list(tables)
        for table in tables:
            if not isinstance(table, Detections):
                raise TypeError(f"expected Detections, not {type(table).__name__}")
        filled = [table for table in tables if len(table)] or tables[:1] or [cls([], [])]
        if len({(table._boxes.shape[1], _place(table._boxes)) for table in filled}) > 1:
            kinds = sorted({f"{table.box_format} on {table.device}" for table in filled})
            raise ValueError(f"cannot combine boxes that are {' and '.join(kinds)}")
        *required, indices = zip(*(table._columns() for table in filled), strict=True)
        joined = [_join(*named) for named in zip(_NAMES, required, strict=True)]
        has_indices = all(part is not None for part in indices)
        joined.append(columns.join(indices) if has_indices else None)
        return cls.from_columns(*joined)

    def __repr__(self) -> str:
        names = (*_NAMES, "indices")
        shown = [
            f"  {name}={getattr(self, name)},".replace("\n", "\n" + " " * (len(name) + 3))
            for name, column in zip(names, self._columns(), strict=True)
            if column is not None
        ]
        return "\n".join(["Detections(", *shown, ")"])


_NAMES = ("boxes", "scores", "labels", "image_ids")


def _place(column: Array) -> torch.device | None:
    return None if isinstance(column, np.ndarray) else column.device


def _join(name: str, parts: tuple[Array, ...]) -> Array:
    absent = [part is None for part in parts]
    if all(absent):
        return None
    if any(absent):
        raise ValueError(f"cannot combine Detections with {name} and Detections without")
    return columns.join(parts)
