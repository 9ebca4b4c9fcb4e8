"""Configs as users run them: each in a fresh process, where nothing has imported the adapter."""

import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from with_mmdet import tiny  # first, since it skips where MMDetection is missing

# isort: split
from mmdet.apis import init_detector
from mmdet.registry import MODELS
from mmengine.config import Config, ConfigDict
from mmengine.structures import InstanceData

import boxmeld as bm
from boxmeld_adapters.mmdet import BoxmeldHook, BoxmeldTTAModel

CONFIGS = Path(__file__).parents[2] / "configs" / "mmdet"
STOCK = tiny.SHIPPED / "configs" / tiny.CONFIGS["yolox"]
ONE_LINER = """
custom_imports = dict(imports=["boxmeld_adapters.mmdet"])
model = dict(test_cfg=dict(nms=dict(type="boxmeld.WBF", iou_threshold=0.6)))
"""
PURE_PYTHON = """
from mmengine.config import read_base

with read_base():
    from .base import *

from boxmeld import WBF
from boxmeld_adapters.mmdet import BoxmeldHook

default_hooks.update(boxmeld=dict(type=BoxmeldHook))
model.test_cfg.nms = dict(type=WBF, iou_threshold=0.6)
"""
HOOK = "default_hooks.boxmeld.type=boxmeld_adapters.mmdet.BoxmeldHook"


@pytest.fixture(scope="module")
def weights(data):
    return data / "models" / "yolox_nano_mmdet.pth"


@pytest.fixture(scope="module")
def three_images(data, tmp_path_factory):
    """Options for `--cfg-options`. An odd count does not divide among two ranks."""
    coco = json.loads((data / "coco" / "instances_40.json").read_text())
    coco["images"] = coco["images"][:3]
    ids = {image["id"] for image in coco["images"]}
    coco["annotations"] = [box for box in coco["annotations"] if box["image_id"] in ids]
    annotations = tmp_path_factory.mktemp("coco") / "instances.json"
    annotations.write_text(json.dumps(coco))
    return [
        f"test_dataloader.dataset.ann_file={annotations}",
        f"test_dataloader.dataset.data_prefix.img={data / 'coco' / 'images'}",
        f"test_evaluator.ann_file={annotations}",
        "test_dataloader.batch_size=1",
        "test_dataloader.num_workers=0",
        "test_dataloader.persistent_workers=False",
    ]


@pytest.fixture(scope="module")
def one_liner_run(weights, three_images, tmp_path_factory):
    """The work folder of tools/test.py, run on the README's config."""
    folder = tmp_path_factory.mktemp("one_liner")
    config = folder / "mine.py"
    config.write_text(f'_base_ = "mmdet::{tiny.CONFIGS["yolox"]}"{ONE_LINER}')
    run_test_tool(config, weights, folder / "work", *three_images)
    return folder / "work"


def start(*arguments, cwd):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def finish(*processes):
    try:
        outputs = [process.communicate(timeout=300)[0].decode() for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert not any(process.returncode for process in processes), "\n".join(outputs)[-4000:]
    return outputs[0]


def run_test_tool(config, weights, folder, *options):
    folder.mkdir(exist_ok=True)
    outputs = "--work-dir", folder, "--out", folder / "results.pkl"
    tool = tiny.SHIPPED / "tools" / "test.py"
    return finish(start(tool, config, weights, *outputs, "--cfg-options", *options, cwd=folder))


def results_in(folder):
    """Predictions by image file."""
    rows = pickle.loads((folder / "results.pkl").read_bytes())
    assert len(rows) == 3
    return {row["img_path"]: InstanceData(**row["pred_instances"]) for row in rows}


def assert_same_results(folder, expected_folder):
    actual, expected = results_in(folder), results_in(expected_folder)
    for path in expected:
        tiny.assert_same(actual[path], expected[path])


def test_the_one_liner_in_the_test_tool(one_liner_run, weights):
    model = init_detector(STOCK, str(weights), "coco", "cpu")
    for path, result in results_in(one_liner_run).items():
        stock = tiny.predict(model, path)
        with bm.attach(model, bm.WBF(iou_threshold=0.6)):
            tiny.assert_same(result, tiny.predict(model, path), atol=1e-3)
        assert not torch.allclose(result.bboxes[0], stock.bboxes[0], rtol=0, atol=1e-2)


def test_the_one_liner_in_init_detector(one_liner_run, weights):
    path, expected = next(iter(results_in(one_liner_run).items()))
    script = (
        "import sys, torch; from mmdet.apis import inference_detector, init_detector;"
        "model = init_detector(sys.argv[1], sys.argv[2], device='cpu');"
        "torch.save(inference_detector(model, sys.argv[3]).pred_instances, 'found.pt')"
    )
    finish(start("-c", script, one_liner_run.parent / "mine.py", weights, path, cwd=one_liner_run))
    tiny.assert_same(torch.load(one_liner_run / "found.pt"), expected, atol=1e-3)


def test_the_dumped_config_on_two_ranks_matches_one(one_liner_run, tmp_path):
    script, dumped = Path(__file__).with_name("one_rank.py"), one_liner_run / "mine.py"
    log = finish(*(start(script, dumped, rank, 2, tmp_path, cwd=tmp_path) for rank in (0, 1)))
    assert "GPU number: 2" in log
    assert_same_results(tmp_path, one_liner_run)


def test_cfg_options_alone(one_liner_run, weights, three_images, tmp_path):
    switch = "model.test_cfg.nms.type=boxmeld.WBF", "model.test_cfg.nms.iou_threshold=0.6"
    run_test_tool(STOCK, weights, tmp_path, *three_images, HOOK, *switch)
    assert_same_results(tmp_path, one_liner_run)


def test_the_hook_checks_a_model_that_was_built_before_the_import():
    cfg = tiny.config("faster_rcnn")
    runner = ConfigDict(model=MODELS.build(cfg.model), cfg=ConfigDict(model=cfg.model))
    BoxmeldHook().before_run(runner)
    cfg.model.test_cfg.nms = {"type": "boxmeld.WBF"}
    with pytest.raises(ValueError, match=r"Move it to model\.test_cfg\.rcnn\.nms"):
        BoxmeldHook().before_run(runner)


def test_a_pure_python_config_and_its_dump(one_liner_run, weights, three_images, tmp_path):
    # mmdet's wheel has no pure-Python configs to inherit from.
    (tmp_path / "base.py").write_text(Config.fromfile(STOCK).pretty_text)
    (tmp_path / "pure.py").write_text(PURE_PYTHON)
    run_test_tool(tmp_path / "pure.py", weights, tmp_path / "work", *three_images)
    assert_same_results(tmp_path / "work", one_liner_run)

    reloaded = init_detector(tmp_path / "work" / "pure.py", str(weights), "coco", "cpu")
    path, expected = next(iter(results_in(one_liner_run).items()))
    tiny.assert_same(tiny.predict(reloaded, path), expected, atol=1e-3)


def test_the_tta_config(one_liner_run, weights, three_images, tmp_path):
    config = CONFIGS / "yolox_nano_tta_wbf.py"
    log = run_test_tool(config, weights, tmp_path, *three_images, "--tta")
    assert float(re.search(r"coco/bbox_mAP: ([\d.]+)", log)[1]) > 0.1
    single_view = results_in(one_liner_run)
    for path, result in results_in(tmp_path).items():
        best = single_view[path][0]
        overlaps = bm.ops.box_iou(best.bboxes, result.bboxes[result.labels == best.labels])
        assert 0.8 < overlaps.max() < 1


def test_the_manuals_examples_run(repository):
    manual = (repository / "docs" / "mmdetection.md").read_text()
    assert ONE_LINER in manual
    assert ONE_LINER in (repository / "README.md").read_text()
    assert HOOK in manual
    assert PURE_PYTHON.partition("import *\n\n")[2] in manual
    names = {}
    for example in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(example, names)
    tiny.assert_same(names["stock"].pred_instances, names["fused"])
    tta_model = MODELS.build(ConfigDict(names["tta_model"], module=names["model"]))
    assert isinstance(tta_model, BoxmeldTTAModel)


@pytest.mark.parametrize(
    ("name", "head", "method"),
    [
        ("yolox_nano_wbf.py", "bbox_head", "boxmeld.WBF"),
        ("retinanet_r50_soft_nms.py", "bbox_head", "boxmeld.SoftNMS"),
        ("faster_rcnn_r50_nms.py", "rpn_head", "boxmeld.NMS"),
        ("mask_rcnn_r50_wbf.py", "roi_head", "boxmeld.WBF"),
    ],
)
def test_ready_configs(name, head, method):
    cfg = Config.fromfile(CONFIGS / name)
    cfg.test_dataloader.dataset.pipeline[1].scale = (64, 64)
    model = init_detector(cfg, palette="coco", device="cpu")
    assert getattr(model, head).test_cfg.nms.type == method
    assert tiny.predict(model).bboxes.shape[1] == 4
