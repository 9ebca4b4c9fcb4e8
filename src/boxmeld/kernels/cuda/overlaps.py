"""Overlap kernels."""

import triton
import triton.language as tl

from boxmeld.kernels.cuda.arithmetic import Tensor, device_function, formulas
from boxmeld.kernels.cuda.memory import load_checked


@triton.jit(do_not_specialize=["boxes1", "boxes2", "n", "m"])
def overlap_matrix(
    boxes1: Tensor,
    boxes2: Tensor,
    out: Tensor,
    faults: Tensor,
    n: Tensor,
    m: Tensor,
    OVERLAP: tl.constexpr,
    COLUMNS: tl.constexpr,
    LARGEST: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """(B, n, k) with (B, m, k). The tiles are numbered along one axis, which has no size limit."""
    tile, across, down = tl.program_id(0), tl.cdiv(m, BLOCK), tl.cdiv(n, BLOCK)
    item = (tile // across // down).to(tl.int64)
    i = (tile // across % down * BLOCK + tl.arange(0, BLOCK))[:, None]
    j = (tile % across * BLOCK + tl.arange(0, BLOCK))[None, :]
    a, _ = load_checked(boxes1, item * n + i, i < n, faults, COLUMNS, LARGEST)
    b, _ = load_checked(boxes2, item * m + j, j < m, faults, COLUMNS, LARGEST)
    tl.store(out + (item * n + i) * m + j, _overlap(a, b, OVERLAP), (i < n) & (j < m))


@triton.jit(do_not_specialize=["boxes1", "boxes2", "n"])
def overlap_pairs(
    boxes1: Tensor,
    boxes2: Tensor,
    out: Tensor,
    faults: Tensor,
    n: Tensor,
    OVERLAP: tl.constexpr,
    COLUMNS: tl.constexpr,
    LARGEST: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    a, _ = load_checked(boxes1, rows, rows < n, faults, COLUMNS, LARGEST)
    b, _ = load_checked(boxes2, rows, rows < n, faults, COLUMNS, LARGEST)
    tl.store(out + rows, _overlap(a, b, OVERLAP), rows < n)


@device_function
def _overlap(box1: Tensor, box2: Tensor, OVERLAP: tl.constexpr) -> Tensor:
    a, b = formulas.shape_of(box1, 1.0), formulas.shape_of(box2, 1.0)
    gap = formulas.slant(b) - formulas.slant(a) if OVERLAP == formulas.CIOU else 0.0
    return formulas.any_overlap(OVERLAP, b, a, gap)
