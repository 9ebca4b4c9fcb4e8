"""One rank of a distributed test on the CPU, which `tools/test.py --launcher` cannot do.

Usage: one_rank.py CONFIG RANK RANKS FOLDER
"""

import os
import sys
from pathlib import Path

import torch.distributed
from mmdet.evaluation import DumpDetResults
from mmengine.config import Config
from mmengine.runner import Runner

config, rank, ranks, folder = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4])
os.environ.update(LOCAL_RANK=str(rank), GLOO_SOCKET_IFNAME="lo")
torch.distributed.init_process_group(
    "gloo", init_method=(folder / "store").as_uri(), rank=rank, world_size=ranks
)
cfg = Config.fromfile(config)
cfg.update(launcher="pytorch", work_dir=str(folder), model_wrapper_cfg={"device_ids": None})
runner = Runner.from_cfg(cfg)
runner.test_evaluator.metrics.append(DumpDetResults(out_file_path=str(folder / "results.pkl")))
runner.test()
