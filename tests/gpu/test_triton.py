"""What the Triton back end must do beyond the core's tests. These run under the interpreter too."""

import numpy as np
import pytest
import torch

import boxmeld as bm
from boxmeld.core.geometry import UPRIGHT
from boxmeld.fusion.pool import pool_of
from boxmeld.kernels import dispatch
from scenes import DEFAULTS, assert_same, name_of, source

pytest.importorskip("triton", minversion="3.6")
from boxmeld.kernels.cuda import launch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
every_method = pytest.mark.parametrize("method", DEFAULTS, ids=name_of)


@pytest.fixture
def launches(monkeypatch):
    """Forces Triton, and lists the kernels that are launched."""
    seen, run = [], launch.run

    def record(kernel, *arguments, **constants):
        seen.append(kernel.fn.__name__)
        run(kernel, *arguments, **constants)

    monkeypatch.setattr(launch, "run", record)
    monkeypatch.setenv("BOXMELD_BACKEND", "triton")
    return seen


def on_cpu(method, table, monkeypatch, **options):
    with monkeypatch.context() as patch:
        patch.setenv("BOXMELD_BACKEND", "cpu")
        return method(table, **options)


@every_method
def test_groups_of_several_blocks_and_programs_of_several_groups(method, launches, monkeypatch):
    monkeypatch.setitem(launch._BLOCKS, UPRIGHT, launch.Blocks(5, 16, 16))
    monkeypatch.setattr(launch, "_PROGRAMS", 3)
    table = source(np.random.default_rng(0), 160, DEVICE, classes=2, images=2, objects=40)
    for limit in (None, 18):
        expected = on_cpu(method, table, monkeypatch, max_detections=limit)
        assert_same(method(table, max_detections=limit), expected, 1e-5)
    assert len(launches) == 4  # two a call


def test_float64_goes_to_the_cpu_kernels(launches):
    table = source(np.random.default_rng(0), 20, DEVICE, "float64")
    output = bm.WBF()(table)
    assert (output.device, output.boxes.dtype, launches) == (table.device, torch.float64, [])


@every_method
def test_small_calls_and_huge_groups_go_to_the_cpu_kernels(method, launches, monkeypatch):
    monkeypatch.delenv("BOXMELD_BACKEND")
    monkeypatch.setattr(dispatch, "_suits_cpu_as_it_is", lambda *_: False)
    monkeypatch.setattr(dispatch, "_triton_for", lambda boxes, forced: None if forced else launch)
    table = source(np.random.default_rng(0), 50, DEVICE, images=1)
    expected = on_cpu(method, table, monkeypatch)
    assert_same(method(table), expected)
    assert launches == []
    monkeypatch.setattr(dispatch, "FEWEST_FOR_GPU", 10)
    monkeypatch.setattr(dispatch, "_LARGEST_GPU_GROUP", 16)
    assert_same(method(table), expected)
    assert len(launches) == 2


@every_method
def test_bad_rows_are_skipped_as_on_the_cpu(method, launches, monkeypatch):
    table = source(np.random.default_rng(0), 30, DEVICE, images=1, classes=1)
    table.boxes[3, 1], table.scores[5] = torch.nan, torch.inf
    table.boxes[7] = table.boxes[7].roll(2)
    faults = []
    pool = pool_of([table], None, lambda rows, seen: faults.append(seen))
    output = method.merge(pool, None)
    monkeypatch.setenv("BOXMELD_BACKEND", "cpu")
    expected = method.merge(pool, None)
    assert_same(output, expected, 1e-5)
    assert faults[0] == faults[1] > 0
    assert {3, 5, 7} & set(output.indices.tolist()) == {7}


def test_a_backend_that_cannot_be_forced_says_why(monkeypatch):
    arguments = torch.zeros(1, 4), torch.ones(1), 0.5
    monkeypatch.setenv("BOXMELD_BACKEND", "gpu")
    with pytest.raises(ValueError, match="'cpu' or 'triton'"):
        bm.ops.nms(*arguments)
    monkeypatch.setenv("BOXMELD_BACKEND", "triton")
    monkeypatch.setattr("triton.__version__", "3.1.0")
    monkeypatch.setattr(dispatch, "_obstacle_to_triton", dispatch._obstacle_to_triton.__wrapped__)
    with pytest.raises(RuntimeError, match=r"older than 3\.6"):
        bm.ops.nms(*arguments)
