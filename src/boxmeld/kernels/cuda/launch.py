"""Runs the Triton kernels: a fixed number of launches, then one synchronisation."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
import triton

from boxmeld.core.arrays import as_tensor
from boxmeld.core.faults import NEGATIVE_SCORE
from boxmeld.core.geometry import ROTATED, UPRIGHT, Geometry
from boxmeld.core.limits import LARGEST_COORDINATE, NO_LIMIT
from boxmeld.kernels.cuda import admitting, decaying, fusing, overlaps, suppressing
from boxmeld.kernels.plan import Candidates, Merged, Plan, code_of, matching_for
from boxmeld.kernels.voters import Voters

OPTIONS = {"num_warps": 4, "enable_fp_fusion": False}  # fusion would round unlike the CPU

_PROGRAMS = 4096  # each takes every 4,096th group, since only the device knows how many there are
_DROPPED_KEY = 2**63 - 1


class Blocks(NamedTuple):
    shape: int  # a shape's columns
    tile: int  # the side of a square block
    line: int  # the length of a flat one


# Larger blocks would spill registers.
_BLOCKS = {UPRIGHT: Blocks(5, 32, 512), ROTATED: Blocks(11, 16, 128)}


class _Groups(NamedTuple):
    """The candidates in the order that kernels visit them."""

    order: torch.Tensor
    table: torch.Tensor  # scores, then shapes
    starts: torch.Tensor  # by group, and n from the last group on
    images: torch.Tensor | None  # numbered from 0


def merge(
    plan: Plan,
    candidates: Candidates,
    limit: int,
    largest_group: int = NO_LIMIT,
) -> Merged | None:
    """None if a group has more than `largest_group` boxes. There must be at least one box."""
    candidates.geometry.check_overlap(plan.overlap)
    boxes = as_tensor(candidates.boxes)
    with torch.cuda.device_of(boxes):
        faults = torch.zeros(1, dtype=torch.int32, device=boxes.device)
        settings = _settings(plan, boxes.dtype, boxes.device)
        groups = _arrange(plan, candidates, settings, faults)
        boxes = boxes[groups.order]
        scores, leaders = _run_method(
            plan, candidates, groups, boxes, settings, limit, largest_group
        )
        places, count = _rank(scores, groups, limit)
        count, largest, seen = torch.stack([count, groups.starts.diff().max(), faults[0]]).tolist()
    if largest > largest_group:
        return None
    if plan.decay is None and plan.fusion is None:
        seen &= ~NEGATIVE_SCORE
    if leaders is not None:
        rows = torch.where(leaders < 0, leaders, groups.order[leaders])
        leaders = torch.empty_like(rows).scatter_(0, groups.order, rows)
    places = places[:count]
    return Merged(groups.order[places], scores[places], boxes[places], seen, leaders)


def overlap(
    kind: int, boxes1: torch.Tensor, boxes2: torch.Tensor, geometry: Geometry, out_type: np.dtype
) -> tuple[torch.Tensor, int]:
    """See `dispatch.overlap`. There must be at least one pair."""
    blocks = _BLOCKS[geometry]
    sizes: tuple[int, ...]
    if boxes1.ndim == 3:
        kernel, block = overlaps.overlap_matrix, blocks.tile
        batch, sizes = len(boxes1), (boxes1.shape[1], boxes2.shape[1])
    else:
        kernel, block, batch, sizes = overlaps.overlap_pairs, blocks.line, 1, (len(boxes1),)
    out = boxes1.new_empty(batch * math.prod(sizes), dtype=getattr(torch, out_type.name))
    faults = boxes1.new_zeros(1, dtype=torch.int32)
    programs = batch * math.prod(triton.cdiv(size, block) for size in sizes)
    with torch.cuda.device_of(boxes1):
        arguments = boxes1, boxes2, out, faults, *sizes
        run(kernel, programs, *arguments, OVERLAP=kind, BLOCK=block, **_checks(boxes1))
    return out, int(faults)


def run(kernel: Any, programs: int, *arguments: Any, **constants: Any) -> None:
    kernel[(programs,)](*arguments, **constants, **OPTIONS)


def _checks(boxes: torch.Tensor) -> dict[str, Any]:
    return {"COLUMNS": boxes.shape[-1], "LARGEST": LARGEST_COORDINATE[boxes.itemsize]}


@lru_cache(maxsize=1024)
def _settings(plan: Plan, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Cached, as a copy to the device synchronises. `memory` names the places."""
    matching = matching_for(plan, dtype.itemsize)
    steepness, min_score = plan.decay[1:] if plan.decay else (0.0, -math.inf)
    max_score = plan.fusion.max_score if plan.fusion else math.inf
    numbers = [matching.threshold, matching.reach, steepness, min_score, max_score]
    return torch.tensor(numbers, dtype=dtype, device="cpu").to(device)


def _voter_table(voters: Voters, boxes: torch.Tensor) -> torch.Tensor:
    if (key := (boxes.dtype, boxes.device)) not in voters.prepared:
        voters.prepared[key] = torch.from_numpy(voters.table(boxes.itemsize)).to(boxes.device)
    return voters.prepared[key]


def _arrange(
    plan: Plan, candidates: Candidates, settings: torch.Tensor, faults: torch.Tensor
) -> _Groups:
    boxes, labels, image_ids = as_tensor(candidates.boxes), candidates.labels, candidates.image_ids
    n, blocks = len(boxes), _BLOCKS[candidates.geometry]
    table = boxes.new_empty((1 + blocks.shape, n))
    voters = candidates.voter_numbers, _voter_table(candidates.voters, boxes)
    arguments = boxes, candidates.scores, *voters, settings, table, faults, n
    programs = triton.cdiv(n, blocks.line)
    run(admitting.admit, programs, *arguments, BLOCK=blocks.line, **_checks(boxes))

    numbers = torch.arange(n + 1, device=boxes.device)
    order = numbers[:n] if plan.decay else table[0].argsort(descending=True, stable=True)
    for key in (labels, image_ids):
        if key is not None:
            order = order[key[order].argsort(stable=True)]
    group_numbers, images = torch.zeros_like(order), None
    if image_ids is not None:
        opens_group = _changes(image_ids[order])
        group_numbers = images = opens_group.cumsum(0)
    if labels is not None:
        changes = _changes(labels[order])
        group_numbers = (changes if image_ids is None else changes | opens_group).cumsum(0)
    starts = torch.searchsorted(group_numbers, numbers, out_int32=True)
    return _Groups(order, table.index_select(1, order), starts, images)


def _changes(values: torch.Tensor) -> torch.Tensor:
    return values.diff(prepend=values[:1]) != 0


def _run_method(
    plan: Plan,
    candidates: Candidates,
    groups: _Groups,
    boxes: torch.Tensor,
    settings: torch.Tensor,
    limit: int,
    most: int,
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Final scores, or -inf, and with fusion each row's leader. Fusion rewrites `boxes`."""
    n, blocks = len(boxes), _BLOCKS[candidates.geometry]
    scores, shapes = groups.table[0], groups.table[1:]
    final_scores = torch.full_like(scores, -math.inf)
    common = min(n, _PROGRAMS), scores, shapes, groups.starts, settings, final_scores
    constants = {"OVERLAP": code_of(plan.overlap), "SHAPE": blocks.shape, "BLOCK": blocks.line}
    if plan.decay:
        run(decaying.soften, *common, n, most, limit, DECAY=plan.decay.kind, **constants)
        return final_scores, None
    if plan.fusion is None:
        constants["BLOCK"] = blocks.tile
        run(suppressing.suppress, *common, torch.empty_like(shapes), n, most, limit, **constants)
        return final_scores, None

    voters, numbers = candidates.voters, candidates.voter_numbers
    numbers = None if numbers is None else numbers[groups.order]
    leaders, words = torch.full_like(groups.order, -1), triton.cdiv(voters.most_seats, 32)
    clusters = (
        torch.empty_like(shapes),
        boxes.new_empty(n, dtype=torch.int32),
        boxes.new_zeros((n, fusing.STATE.value), dtype=torch.float64),
        boxes.new_zeros((n, words), dtype=torch.int64),
    )
    arguments = boxes, numbers, leaders, *clusters, _voter_table(voters, boxes), n, most, words
    constants |= {"RULE": plan.fusion.rule, "COLUMNS": boxes.shape[1]}
    run(fusing.fuse, *common, *arguments, plan.fusion.min_votes, **constants)
    return final_scores, leaders


def _rank(scores: torch.Tensor, groups: _Groups, limit: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Places by image, descending score and input row, with the output first; and its length."""
    bits = scores.float().view(torch.int32).long()
    keys = 2**31 - torch.where(bits < 0, -(bits & 2**31 - 1), bits)  # falls as the score rises
    if groups.images is not None:
        keys |= groups.images << 32
    keys.masked_fill_(scores == -math.inf, _DROPPED_KEY)
    numbers = torch.arange(len(keys), device=keys.device)
    places = torch.empty_like(keys).scatter_(0, groups.order, numbers)
    keys, ranking = keys[places].sort(stable=True)
    places, is_output = places[ranking], keys != _DROPPED_KEY
    if limit < len(keys):
        images = keys >> 32
        is_output[limit:] &= images[limit:] != images[: len(keys) - limit]
        places = places[is_output.byte().argsort(descending=True, stable=True)]
    return places, is_output.sum()
