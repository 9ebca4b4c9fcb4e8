"""Picks the back end for a call, and brings the result back to where the input was."""

import os
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import torch

from boxmeld.kernels import formulas
from boxmeld.kernels.cpu import launch as cpu
from boxmeld.kernels.plan import NO_LIMIT, Array, Candidates, Merged, Plan

# Unless Triton is forced, the CPU kernels take calls with fewer boxes than this, which they finish
# before the GPU's launches would, and groups with more, which need their spatial index.
_FEWEST_FOR_GPU = 4_096
_LARGEST_GPU_GROUP = 32_768

_OLDEST_TRITON = (3, 6)
_OLDEST_GPU = 75
_HOST = torch.device("cpu")

# The dict behind `os.environ`, whose own look-up would add a twentieth to a small call.
_ENVIRONMENT, _VARIABLE = vars(os.environ)["_data"], os.environ.encodekey("BOXMELD_BACKEND")


def merge(plan: Plan, candidates: Candidates, limit: int, with_leaders: bool = False) -> Merged:
    boxes, forced = candidates.boxes, _forced_backend()
    if plan.overlap == formulas.PROBIOU:
        check_geometry(plan.overlap, boxes)
    if not forced and _suits_cpu_as_it_is(boxes):
        return cpu.merge(plan, candidates, limit, with_leaders)

    merged = None
    if len(boxes) >= (1 if forced else _FEWEST_FOR_GPU) and (gpu := _triton_for(boxes, forced)):
        most = NO_LIMIT if forced else _LARGEST_GPU_GROUP
        merged = gpu.merge(plan, _send_all(candidates, False), limit, with_leaders, most)
    if merged is None:
        merged = cpu.merge(plan, _send_all(candidates, True), limit, with_leaders)
    scores, fused = (_fetch(real, boxes, boxes.dtype) for real in (merged.scores, merged.boxes))
    leaders = _fetch(merged.leaders, boxes) if with_leaders else None
    return Merged(_fetch(merged.indices, boxes), scores, fused, merged.faults, leaders)


def overlap(kind: int, boxes1: Array, boxes2: Array) -> tuple[Array, int]:
    """All pairs of (B, N, k) and (B, M, k), or the rows of two (N, k): flat, and the faults."""
    forced = _forced_backend()
    check_geometry(kind, boxes1)
    if not forced and _suits_cpu_as_it_is(boxes1):
        return cpu.overlap(kind, boxes1, boxes2, boxes1.dtype)

    gpu = None if 0 in (*boxes1.shape, *boxes2.shape) else _triton_for(boxes1, forced)
    sent = (_send(boxes, gpu is None, _working_type(boxes1)) for boxes in (boxes1, boxes2))
    out_type = torch.float32 if gpu else np.dtype(f"f{boxes1.itemsize}")
    result, faults = (gpu or cpu).overlap(kind, *sent, out_type)
    return _fetch(result, boxes1), faults


def check_geometry(kind: int, boxes: Array) -> None:
    if kind == formulas.PROBIOU and boxes.shape[-1] == 4:
        raise ValueError("overlap 'probiou' is for rotated boxes (box_format='rotated')")
    if kind in (formulas.GIOU, formulas.CIOU) and boxes.shape[-1] == 5:
        raise ValueError("overlaps 'giou' and 'ciou' are for upright boxes only")


def _forced_backend() -> str | None:
    if _VARIABLE not in _ENVIRONMENT:
        return None
    if (forced := os.environ["BOXMELD_BACKEND"]) not in ("", "cpu", "triton"):
        raise ValueError(f"BOXMELD_BACKEND must be 'cpu' or 'triton', not {forced!r}")
    return forced


def _suits_cpu_as_it_is(boxes: Array) -> bool:
    return isinstance(boxes, np.ndarray) and boxes.shape[-1] == 4


def _working_type(boxes: Array) -> torch.dtype:
    """float32 cannot place the corners of a long, thin, rotated box well enough."""
    return torch.float64 if boxes.itemsize == 8 or boxes.shape[-1] == 5 else torch.float32


def _triton_for(boxes: Array, forced: str | None) -> Any:
    """The Triton launcher, if it is to serve these boxes."""
    if forced == "cpu" or boxes.itemsize == 8:
        return None
    device = _HOST if isinstance(boxes, np.ndarray) else boxes.device
    if not forced and device.type != "cuda":
        return None
    if obstacle := _obstacle_to_triton(device):
        if forced:
            raise RuntimeError(f"BOXMELD_BACKEND is 'triton', but {obstacle}")
        return None
    return import_module("boxmeld.kernels.cuda.launch")


@cache
def _obstacle_to_triton(device: torch.device) -> str | None:
    try:
        import triton
    except ImportError:
        return "Triton is not installed"
    if tuple(int(part) for part in triton.__version__.split(".")[:2]) < _OLDEST_TRITON:
        return f"Triton {triton.__version__} is older than 3.6"
    if triton.knobs.runtime.interpret:
        return None
    if device.type != "cuda":
        return f"the boxes are on {device}, which needs TRITON_INTERPRET=1"
    try:
        with torch.cuda.device(device):
            target = triton.runtime.driver.active.get_current_target()
    except Exception as error:  # it builds its driver with the machine's C compiler, if any
        return f"Triton cannot start: {error}"
    if target.backend != "cuda" or target.arch < _OLDEST_GPU:
        return f"the kernels need an NVIDIA GPU from sm_{_OLDEST_GPU} on"
    return None


def _send_all(candidates: Candidates, to_cpu: bool) -> Candidates:
    dtype = _working_type(candidates.boxes)
    reals = (_send(column, to_cpu, dtype) for column in candidates[:2])
    integers = (_send(column, to_cpu, torch.int64) for column in candidates[2:5])
    return Candidates._make((*reals, *integers, candidates.weights))


def _send(column: Array, to_cpu: bool, dtype: torch.dtype) -> Array:
    if column is None:
        return None
    tensor = torch.from_numpy(column) if isinstance(column, np.ndarray) else column
    return tensor.cpu().to(dtype).numpy() if to_cpu else tensor.to(dtype)


def _fetch(column: Array, beside: Array, dtype: Any = None) -> Array:
    if isinstance(beside, np.ndarray):
        return np.asarray(column, dtype)
    return torch.as_tensor(column, dtype=dtype, device=beside.device)
