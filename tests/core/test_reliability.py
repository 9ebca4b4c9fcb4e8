"""Threads, worker processes and the compile cache."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import boxmeld as bm
from scenes import DEFAULTS, assert_same, source

PROGRAM = """
import sys, numpy as np, boxmeld as bm
boxes = np.array([[0, 0, 10, 10], [0, 0, 10, 5]], sys.argv[1])
assert bm.ops.box_iou(boxes, boxes).tolist() == [[1, 0.5], [0.5, 1]]
print(bm.__file__)
"""


def start(dtype, **environment):
    command = [sys.executable, "-c", PROGRAM, dtype]
    return subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.PIPE, text=True
    )


def output_of(process):
    output, _ = process.communicate(timeout=300)
    assert process.returncode == 0
    return output


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_eight_threads_at_once_get_the_single_thread_results(two_threads):
    tables = [source(np.random.default_rng(size), size, objects=300) for size in (60, 3000, 20_000)]
    jobs = [(method, table) for method in DEFAULTS for table in tables]
    expected = [method(table) for method, table in jobs]
    with ThreadPoolExecutor(8) as pool:
        outputs = list(pool.map(lambda job: job[0](job[1]), jobs * 8))
    for output, single in zip(outputs, expected * 8, strict=True):
        assert_same(output, single)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    "how", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()})
)
def test_workers_run_after_the_parent_has(two_threads, how):
    table = source(np.random.default_rng(0), 20_000)
    expected, context = bm.WBF()(table), multiprocessing.get_context(how)
    with context.Pool(1) as pool:
        assert_same(pool.apply_async(bm.WBF(), (table,)).get(timeout=300), expected)
    loader = torch.utils.data.DataLoader(
        [table],
        batch_size=None,
        collate_fn=bm.WBF(),
        num_workers=1,
        multiprocessing_context=context,
    )
    (output,) = loader
    assert_same(output, expected)


def test_processes_that_compile_at_once_leave_a_sound_cache(tmp_path):
    dtypes, cache = ["float32", "float64"], {"NUMBA_CACHE_DIR": str(tmp_path)}
    for process in [start(dtype, **cache) for dtype in dtypes * 2]:
        output_of(process)
    for process in [start(dtype, **cache, NUMBA_DEBUG_CACHE="1") for dtype in dtypes]:
        log = output_of(process)
        assert "data loaded" in log
        assert "saved" not in log


def test_works_with_nowhere_to_write(tmp_path):
    """Files stand where the cache folders would go, which stops even the superuser."""
    ignore = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(Path(bm.__file__).parent, tmp_path / "boxmeld", ignore=ignore)
    blocked = package / "kernels" / "cpu" / "__pycache__"
    blocked.touch()
    places = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    assert str(package) in output_of(start("float32", PYTHONPATH=str(tmp_path), **places))
    assert not list(tmp_path.rglob("*.nbi"))
