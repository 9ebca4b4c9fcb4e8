"""`fuse`: runs a method over tables."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from boxmeld.detections import Detections
from boxmeld.files import rotation
from boxmeld.files.aligning import align
from boxmeld.files.table import BoxTable, Voters, factorize
from boxmeld.methods import WBF, Method


def fuse(
    sources: Sequence[BoxTable], method: Method | None = None, *, max_detections: int | None = None
) -> BoxTable:
    """Merges tables, by default with `WBF()`. The result has the layout of the first.

    Each table is one source, and votes on every image. In tables that were read with a
    `source_column`, each name in that column is a source, and votes on the images for which it has
    a row. Weights then follow the order in which the names first appear.
    """
    if not sources:
        raise ValueError("there is nothing to fuse")
    return fuse_aligned(align(sources), method or WBF(), max_detections)


def fuse_aligned(
    tables: Sequence[BoxTable], method: Method, max_detections: int | None
) -> BoxTable:
    pooled = pool(tables)
    scales = _undistorting_scales(tables, method)
    boxes = pooled.boxes if scales is None else pooled.boxes * scales[pooled.image_numbers]
    columns = pooled.scores, pooled.class_numbers, pooled.image_numbers
    if pooled.is_rotated:
        everything = Detections(rotation.to_rotated(boxes), *columns, box_format="rotated")
    else:
        everything = Detections(boxes, *columns)
    if pooled.voters is None:
        _check_votes(method, len(tables))
        ends = np.cumsum([len(table) for table in tables])
        parts = [
            everything[end - len(table) : end] for table, end in zip(tables, ends, strict=True)
        ]
        merged = method(*parts, max_detections=max_detections)
        rows = merged.indices.numpy()
    else:
        merged, rows = _merge_voters(everything, pooled.voters, method, max_detections)
    boxes = merged.boxes.numpy()
    boxes = rotation.to_corners(boxes) if pooled.is_rotated else boxes.reshape(-1, 4)
    image_numbers = pooled.image_numbers[rows]
    return replace(
        pooled,
        boxes=boxes if scales is None else boxes / scales[image_numbers],
        scores=merged.scores.numpy(),
        image_numbers=image_numbers,
        class_numbers=pooled.class_numbers[rows],
        extras={name: column.gather(rows) for name, column in pooled.extras.items()},
        voters=None,
    )


def pool(tables: Sequence[BoxTable]) -> BoxTable:
    """The rows of aligned tables, one after another."""

    def extra(name: str, table: BoxTable) -> pl.Series:
        if name in table.extras:
            return table.extras[name]
        return pl.repeat(None, len(table), dtype=pl.String, eager=True)

    names = dict.fromkeys(name for table in tables for name in table.extras)
    return replace(
        tables[0],
        boxes=np.concatenate([table.boxes for table in tables]),
        scores=np.concatenate([table.scores for table in tables]),
        image_numbers=np.concatenate([table.image_numbers for table in tables]),
        class_numbers=np.concatenate([table.class_numbers for table in tables]),
        extras={name: pl.concat([extra(name, table) for table in tables]) for name in names},
        voters=_pool_voters(tables),
    )


def _pool_voters(tables: Sequence[BoxTable]) -> Voters | None:
    """One name in two files is one voter."""
    groups = [table.voters for table in tables if table.voters is not None]
    if not groups:
        return None
    if len(groups) < len(tables):
        raise ValueError("either all sources or none must be read with a source column")
    numbers, names = factorize([name for voters in groups for name in voters.names])
    places = np.split(numbers, np.cumsum([len(voters.names) for voters in groups[:-1]], dtype=int))
    of_boxes, ballots = [], []
    for voters, place in zip(groups, places, strict=True):
        of_boxes.append(place[voters.of_boxes])
        ballots.append(np.stack([voters.ballots[:, 0], place[voters.ballots[:, 1]]], 1))
    return Voters(names, np.concatenate(of_boxes), np.concatenate(ballots))


def _undistorting_scales(tables: Sequence[BoxTable], method: Method) -> np.ndarray | None:
    """Per-image factors for normalised boxes. IoU needs none, but angles and distances do."""
    first = tables[0]
    if first.normalised and first.is_rotated:
        return np.tile(rotation.image_proportions(tables), 4)
    if first.normalised and method.overlap == "diou":
        return np.tile(np.nan_to_num(first.image_sizes(), nan=1), 2)
    return None


def _check_votes(method: Method, voters: int) -> None:
    if isinstance(method, WBF) and method.min_votes > max(voters, 1):
        raise ValueError(
            f"min_votes={method.min_votes} would drop every box, with {voters} source(s); "
            "if one file holds several, give --source-column"
        )


def _merge_voters(
    everything: Detections, voters: Voters, method: Method, max_detections: int | None
) -> tuple[Detections, np.ndarray]:
    """Images whose voters have the same weights share one call. Also returns the best members."""
    _check_votes(method, len(voters.names))
    weights = method.weights or (1.0,) * len(voters.names)
    if len(weights) != len(voters.names):
        names = " ".join(voters.names)
        raise ValueError(f"got {len(weights)} weights for {len(voters.names)} sources: {names}")
    # Equal scores go by seat, and an image's voters are seated in the order of its rows.
    seats: dict[int, int] = {}
    panels: dict[int, list[float]] = defaultdict(list)
    for image, voter in voters.ballots.tolist():
        if (ballot := image * len(weights) + voter) not in seats:
            seats[ballot] = len(panels[image])
            panels[image].append(weights[voter])
    numbers, distinct_panels = factorize([tuple(panel) for panel in panels.values()])
    images = everything.image_ids.numpy()
    seat_of_boxes = _look_up(seats, images * len(weights) + voters.of_boxes)
    panel_of_boxes = _look_up(dict(zip(panels, numbers.tolist(), strict=True)), images)
    by_panel = np.argsort(panel_of_boxes, kind="stable")
    ends = np.bincount(panel_of_boxes, minlength=len(distinct_panels)).cumsum()
    results, rows = [everything[:0]], [by_panel[:0]]
    for panel, members in zip(distinct_panels, np.split(by_panel, ends), strict=False):
        if any(panel):
            parts = [members[seat_of_boxes[members] == seat] for seat in range(len(panel))]
            sources = (everything[part] for part in parts)
            results.append(method.replace(weights=panel)(*sources, max_detections=max_detections))
            rows.append(np.concatenate(parts)[results[-1].indices.numpy()])
    best = np.concatenate(rows)
    order = np.argsort(images[best], kind="stable")
    return Detections.cat(results)[order], best[order]


def _look_up(values: dict[int, int], keys: np.ndarray) -> np.ndarray:
    return np.fromiter(map(values.__getitem__, keys.tolist()), np.int64, len(keys))
