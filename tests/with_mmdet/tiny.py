"""MMDetection's stock configs, shrunk until they run in milliseconds, and ways to run them."""

import copy
from functools import cache
from pathlib import Path

import pytest

mmdet = pytest.importorskip("mmdet", reason="needs MMDetection: see docs/mmdetection.md")

import numpy as np  # noqa: E402
import torch  # noqa: E402
from mmdet.apis import inference_detector, init_detector  # noqa: E402
from mmengine.config import Config  # noqa: E402

SHIPPED = Path(mmdet.__file__).parent / ".mim"
CONFIGS = {
    "retinanet": "retinanet/retinanet_r50_fpn_1x_coco.py",
    "fcos": "fcos/fcos_r50-caffe_fpn_gn-head-center-normbbox-centeronreg-giou_1x_coco.py",
    "paa": "paa/paa_r50_fpn_1x_coco.py",
    "yolox": "yolox/yolox_nano_8xb8-300e_coco.py",
    "rtmdet": "rtmdet/rtmdet_tiny_8xb32-300e_coco.py",
    "rtmdet_ins": "rtmdet/rtmdet-ins_tiny_8xb32-300e_coco.py",
    "condinst": "condinst/condinst_r50_fpn_ms-poly-90k_coco_instance.py",
    "rpn": "rpn/rpn_r50_fpn_1x_coco.py",
    "faster_rcnn": "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py",
    "mask_rcnn": "mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py",
    "cascade_rcnn": "cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py",
    "htc": "htc/htc_r50_fpn_1x_coco.py",
    "panoptic_fpn": "panoptic_fpn/panoptic-fpn_r50_fpn_1x_coco.py",
    "detr": "detr/detr_r18_8xb2-500e_coco.py",
    "centernet": "centernet/centernet_r18_8xb16-crop512-140e_coco.py",
    "yolact": "yolact/yolact_r50_1xb8-55e_coco.py",
    "solo": "solo/solo_r50_fpn_1x_coco.py",
    "sparse_rcnn": "sparse_rcnn/sparse-rcnn_r50_fpn_1x_coco.py",
    "crowddet": "crowddet/crowddet-rcnn_r50_fpn_8xb2-30e_crowdhuman.py",
}
# The models double it, and a power of two moves no box by rounding.
IMAGE = np.random.default_rng(0).integers(0, 256, (48, 64, 3), dtype=np.uint8)
_SMALLER = {"num_classes": 3, "fc_out_channels": 32, "stacked_convs": 1}
_WIDTHS = ("in_channels", "out_channels", "feat_channels", "conv_out_channels")


def config(name, nms=None):
    """The named model's config, with `nms` merged in as a child config would."""
    cfg = copy.deepcopy(_shrunk(name))
    if nms is not None:
        final_test_cfg(cfg).nms.update(nms)
    return cfg


def final_test_cfg(cfg):
    test_cfg = cfg.model.test_cfg
    return test_cfg.get("rcnn") or test_cfg.get("rpn") or test_cfg


def build(cfg):
    """Always with the same random weights, which give distinct scores and overlapping boxes."""
    torch.manual_seed(0)
    model = init_detector(cfg, palette="random", device="cpu")
    for name, parameter in model.named_parameters():
        if name.endswith("bias") and ("conv_reg." in name or "rtm_reg." in name):
            parameter.data.fill_(2.0)
    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    hooks = [norm.register_forward_pre_hook(_fit_statistics) for norm in norms]
    inference_detector(model, IMAGE)
    for hook in hooks:
        hook.remove()
    return model


def _fit_statistics(norm, inputs):
    """Else the features of a deep random network fade to a constant."""
    norm.running_var, norm.running_mean = torch.var_mean(inputs[0], (0, 2, 3))


def predict(model, image=IMAGE):
    return inference_detector(model, image).pred_instances


def raw_candidates(name, **test_cfg):
    """What the stock model hands to NMS, in its order."""
    cfg = config(name)
    final_test_cfg(cfg).update(max_per_img=10**6, **test_cfg)
    final_test_cfg(cfg).nms = {"type": lambda boxes, scores: (scores[:, None], _rows_of(boxes))}
    return predict(build(cfg))


def _rows_of(boxes):
    return torch.arange(len(boxes))


def assert_same(actual, expected, atol=0.0):
    """Compares `InstanceData` or `Detections`, which must not be empty."""
    assert len(actual) == len(expected) > 0
    assert torch.equal(actual.labels, expected.labels)
    torch.testing.assert_close(actual.scores, expected.scores, rtol=0, atol=atol)
    torch.testing.assert_close(_boxes(actual), _boxes(expected), rtol=0, atol=atol)


def _boxes(result):
    return result.bboxes if hasattr(result, "bboxes") else result.boxes


@cache
def _shrunk(name):
    stock = Config.fromfile(SHIPPED / "configs" / CONFIGS[name])
    model = stock.model
    model.backbone.init_cfg = None
    if model.backbone.type == "ResNet":
        _shrink_resnet(model)
    for part in model.values():
        _replace(part, lambda key, value: min(_SMALLER.get(key, value), value))
    if model.test_cfg.get("rpn"):
        model.test_cfg.rpn.update(nms_pre=100, max_per_img=40)
    if "nms_pre" in model.test_cfg:
        model.test_cfg.nms_pre = 60

    pipeline = stock.test_dataloader.dataset.pipeline
    for step in pipeline:
        if step.type == "Resize":
            step.scale = (128, 128)
        elif step.type == "Pad" and "size" in step:
            step.size = (128, 128)
    pipeline = [step for step in pipeline if "Annotations" not in step.type]
    return Config({"model": model, "test_dataloader": {"dataset": {"pipeline": pipeline}}})


def _shrink_resnet(model):
    if model.backbone.depth == 18:
        return
    model.backbone.update(depth=18, stem_channels=8, base_channels=8)
    model.neck.in_channels = [8, 16, 32, 64]
    if model.type != "SparseRCNN":  # its widths hang together in too many places
        _replace(model, lambda key, value: 64 if key in _WIDTHS and value == 256 else value)


def _replace(node, change):
    """Passes each whole number under `node` through `change(key, value)`."""
    if isinstance(node, list):
        for child in node:
            _replace(child, change)
    elif isinstance(node, dict):
        for key, value in node.items():
            if type(value) is int:
                node[key] = change(key, value)
            _replace(value, change)
