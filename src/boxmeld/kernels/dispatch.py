"""Picks the back end for a call, and brings the result back to where the input was."""

import os
from functools import cache
from typing import Any

import numpy as np
import torch

from boxmeld.kernels import formulas
from boxmeld.kernels.cpu import launch as cpu
from boxmeld.kernels.plan import Array, Candidates, Merged, Plan


def merge(plan: Plan, candidates: Candidates, limit: int, with_leaders: bool = False) -> Merged:
    boxes = candidates.boxes
    backend, dtype = _choose(plan.overlap, boxes)
    if dtype is None:
        return backend.merge(plan, candidates, limit, with_leaders)
    reals = (_send(column, backend, dtype) for column in candidates[:2])
    integers = (_send(column, backend) for column in candidates[2:5])
    sent = Candidates._make((*reals, *integers, candidates.weights))
    indices, scores, fused, faults, leaders = backend.merge(plan, sent, limit, with_leaders)
    scores, fused = _fetch(scores, boxes, boxes.dtype), _fetch(fused, boxes, boxes.dtype)
    leaders = _fetch(leaders, boxes) if with_leaders else None
    return Merged(_fetch(indices, boxes), scores, fused, faults, leaders)


def overlap(kind: int, boxes1: Array, boxes2: Array) -> tuple[Array, int]:
    """All pairs of (B, N, k) and (B, M, k), or the rows of two (N, k): flat, and the faults."""
    backend, dtype = _choose(kind, boxes1)
    if dtype is None:
        return backend.overlap(kind, boxes1, boxes2, boxes1.dtype)
    sent = _send(boxes1, backend, dtype), _send(boxes2, backend, dtype)
    result, faults = backend.overlap(kind, *sent, _send(boxes1[:0], backend).dtype)
    return _fetch(result, boxes1), faults


def check_geometry(kind: int, is_rotated: bool) -> None:
    if kind == formulas.PROBIOU and not is_rotated:
        raise ValueError("overlap 'probiou' is for rotated boxes (box_format='rotated')")
    if is_rotated and kind in (formulas.GIOU, formulas.CIOU):
        raise ValueError("overlaps 'giou' and 'ciou' are for upright boxes only")


def _choose(kind: int, boxes: Array) -> tuple[Any, torch.dtype | None]:
    """The back end, and the type to send it the boxes in, or None if they can go as they are."""
    is_rotated, is_on_host = boxes.shape[-1] == 5, isinstance(boxes, np.ndarray)
    forced = os.environ.get("BOXMELD_BACKEND")
    check_geometry(kind, is_rotated)
    if is_on_host and not is_rotated and not forced:
        return cpu, None

    if forced not in (None, "", "cpu", "triton"):
        raise ValueError(f"BOXMELD_BACKEND must be 'cpu' or 'triton', not {forced!r}")
    is_double = boxes.dtype in (torch.float64, np.float64)
    backend = cpu
    if forced != "cpu" and not is_double and (forced or not is_on_host):
        device = torch.device("cpu") if is_on_host else boxes.device
        backend = _triton_backend(device, is_forced=bool(forced)) or cpu
    # float32 cannot place the corners of a long, thin, rotated box well enough.
    return backend, torch.float64 if is_rotated or is_double else torch.float32


@cache
def _triton_backend(device: torch.device, is_forced: bool) -> Any:
    return None


def _send(column: Array, backend: Any, dtype: torch.dtype | None = None) -> Array:
    if column is None:
        return None
    tensor = torch.as_tensor(column)
    return tensor.cpu().to(dtype).numpy() if backend is cpu else tensor.to(dtype)


def _fetch(column: Array, beside: Array, dtype: Any = None) -> Array:
    if isinstance(beside, np.ndarray):
        return np.asarray(column, dtype)
    return torch.as_tensor(column, dtype=dtype).to(beside.device)
