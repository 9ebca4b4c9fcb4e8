"""Picks the back end for a call, and brings the result back to where the input was."""

import os
from functools import cache
from importlib import import_module
from types import ModuleType

import numpy as np
from msgspec.structs import replace

from boxmeld.core import arrays
from boxmeld.core.arrays import FLOAT32, FLOAT64
from boxmeld.core.errors import InputError
from boxmeld.core.geometry import Geometry
from boxmeld.core.limits import NO_LIMIT
from boxmeld.core.types import Array, Boxes
from boxmeld.kernels.cpu import launch as cpu
from boxmeld.kernels.plan import Candidates, Merged, Plan, code_of

# Unless Triton is forced, the CPU kernels take calls with fewer boxes than this, which they finish
# before the GPU's launches would, and groups with more, which need their spatial index.
FEWEST_FOR_GPU = 4_096
_LARGEST_GPU_GROUP = 32_768

_OLDEST_TRITON = (3, 6)
_OLDEST_GPU = 75


def merge(plan: Plan, candidates: Candidates, limit: int) -> Merged:
    boxes, forced = candidates.boxes, os.environ.get("BOXMELD_BACKEND")
    if not forced and _suits_cpu_as_it_is(boxes, candidates.geometry):
        return cpu.merge(plan, candidates, limit)

    merged = None
    if len(boxes) >= (1 if forced else FEWEST_FOR_GPU) and (gpu := _triton_for(boxes, forced)):
        most = NO_LIMIT if forced else _LARGEST_GPU_GROUP
        merged = gpu.merge(plan, _send_all(candidates, False), limit, most)
    if merged is None:
        merged = cpu.merge(plan, _send_all(candidates, True), limit)
    scores, fused = arrays.like(merged.scores, boxes), arrays.like(merged.boxes, boxes)
    leaders = None if merged.leaders is None else arrays.placed(merged.leaders, boxes)
    return Merged(arrays.placed(merged.indices, boxes), scores, fused, merged.faults, leaders)


def overlap(name: str, boxes1: Boxes, boxes2: Boxes, geometry: Geometry) -> tuple[Array, int]:
    """All pairs of (B, N, k) and (B, M, k), or the rows of two (N, k): flat, and the faults."""
    kind, forced = code_of(name), os.environ.get("BOXMELD_BACKEND")
    if not forced and _suits_cpu_as_it_is(boxes1, geometry):
        return cpu.overlap(kind, boxes1, boxes2, geometry, boxes1.dtype)

    gpu = None if 0 in (*boxes1.shape, *boxes2.shape) else _triton_for(boxes1, forced)
    sent = (_send(boxes, gpu is None, geometry) for boxes in (boxes1, boxes2))
    out_type = FLOAT64 if boxes1.itemsize == 8 else FLOAT32
    result, faults = (gpu or cpu).overlap(kind, *sent, geometry, out_type)
    return arrays.placed(result, boxes1), faults


def _suits_cpu_as_it_is(boxes: Boxes, geometry: Geometry) -> bool:
    return isinstance(boxes, np.ndarray) and not geometry.needs_float64


def _triton_for(boxes: Boxes, forced: str | None) -> ModuleType | None:
    """The Triton launcher, if it is to serve these boxes."""
    if forced not in (None, "", "cpu", "triton"):
        raise InputError(f"BOXMELD_BACKEND must be 'cpu' or 'triton', not {forced!r}")
    device = arrays.device_of(boxes)
    if forced == "cpu" or boxes.itemsize == 8 or not (forced or device.startswith("cuda")):
        return None
    if obstacle := _obstacle_to_triton(device):
        if forced:
            raise RuntimeError(f"BOXMELD_BACKEND is 'triton', but {obstacle}")
        return None
    return import_module("boxmeld.kernels.cuda.launch")


@cache
def _obstacle_to_triton(device: str) -> str | None:
    try:
        import torch
        import triton
    except ImportError:
        return "Triton is not installed"
    if tuple(int(part) for part in triton.__version__.split(".")[:2]) < _OLDEST_TRITON:
        return f"Triton {triton.__version__} is older than 3.6"
    if triton.knobs.runtime.interpret:
        return None
    if not device.startswith("cuda"):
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
    move = arrays.on_host if to_cpu else arrays.as_tensor
    integers = {n: getattr(candidates, n) for n in ("labels", "image_ids", "voter_numbers")}
    return replace(
        candidates,
        boxes=_send(candidates.boxes, to_cpu, candidates.geometry),
        scores=_send(candidates.scores, to_cpu, candidates.geometry),
        **{name: move(column) for name, column in integers.items() if column is not None},
    )


def _send(reals: Array, to_cpu: bool, geometry: Geometry) -> Array:
    """As an array for the CPU or a tensor for Triton, in the precision that kernels work in."""
    sent = arrays.on_host(reals) if to_cpu else arrays.as_tensor(reals)
    return arrays.cast("boxes", sent, FLOAT64, sent) if geometry.needs_float64 else sent
