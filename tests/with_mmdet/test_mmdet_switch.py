"""The config switch, at each place where MMDetection calls NMS."""

import copy

import pytest
import torch

from with_mmdet import tiny  # first, since it skips where MMDetection is missing

# isort: split
from mmcv.ops import batched_nms as mmcv_batched_nms
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.utils.large_image import merge_results_by_nms
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData

import boxmeld as bm
from boxmeld_adapters.mmdet import to_detections

CALL_SITES = [
    "retinanet",
    "fcos",
    "yolox",
    "rtmdet",
    "rtmdet_ins",
    "faster_rcnn",
    "mask_rcnn",
    "cascade_rcnn",
]
WBF = {"type": "boxmeld.WBF", "iou_threshold": 0.3}
SOFT_NMS = {"type": "boxmeld.SoftNMS", "sigma": 0.5}
NMW = {"type": "boxmeld.NMW", "iou_threshold": 0.3}

TWINS = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 8]])
TWIN_SCORES = torch.tensor([0.9, 0.8])


def instances(boxes, scores):
    return InstanceData(bboxes=boxes, scores=scores, labels=torch.zeros(len(boxes), dtype=int))


@pytest.mark.parametrize("name", CALL_SITES)
def test_fused_boxes_and_decayed_scores_reach_the_result(name):
    candidates = to_detections(tiny.raw_candidates(name))
    for nms in (WBF, SOFT_NMS, NMW):
        cfg = tiny.config(name, nms)
        limit = tiny.final_test_cfg(cfg).get("max_per_img")
        expected = bm.Method.from_dict(nms)(candidates, max_detections=limit)
        tiny.assert_same(tiny.predict(tiny.build(cfg)), expected, atol=1e-4)

        members = candidates[expected.indices]
        changes = expected.scores - members.scores, expected.boxes - members.boxes
        assert max(change.abs().max() for change in changes) > 0.05


@pytest.mark.parametrize("name", [*CALL_SITES, "rpn", "paa", "condinst", "htc"])
def test_nms_gives_stock_results(name):
    stock = tiny.predict(tiny.build(tiny.config(name)))
    ours = tiny.predict(tiny.build(tiny.config(name, {"type": "boxmeld.NMS"})))
    tiny.assert_same(ours, stock)
    assert ours.keys() == stock.keys()
    if "masks" in stock:
        assert torch.equal(ours.masks, stock.masks)


def test_rtmdet_masks_follow_the_best_member():
    candidates = tiny.raw_candidates("rtmdet_ins")
    fused = bm.Method.from_dict(WBF)(to_detections(candidates), max_detections=100)
    result = tiny.predict(tiny.build(tiny.config("rtmdet_ins", WBF)))
    assert result.masks.any()
    assert (result.masks != candidates.masks[fused.indices]).float().mean() < 1e-4


def test_the_mask_head_gets_the_fused_boxes():
    model = tiny.build(tiny.config("mask_rcnn", WBF))
    seen = []
    model.roi_head.mask_roi_extractor.register_forward_pre_hook(lambda _, args: seen.append(args))
    result = tiny.predict(model)
    torch.testing.assert_close(seen[0][1][:, 1:] / 2, result.bboxes)


def test_fused_proposals_leave_the_rpn():
    head = tiny.build(tiny.config("rpn", WBF)).bbox_head
    proposals = InstanceData(
        bboxes=TWINS.clone(), scores=TWIN_SCORES, level_ids=torch.zeros(2, dtype=int)
    )
    result = head._bbox_post_process(proposals, head.test_cfg)
    tiny.assert_same(result, bm.Method.from_dict(WBF)(bm.Detections(TWINS, TWIN_SCORES)))
    assert 8 < result.bboxes[0, 3] < 10


def test_training_with_our_proposals_gives_stock_losses():
    truth = InstanceData(bboxes=TWINS * 5, labels=torch.tensor([0, 1]))
    shapes = {"img_shape": (64, 64), "pad_shape": (64, 64)}
    losses = []
    for kind in ("nms", "boxmeld.NMS"):
        cfg = tiny.config("faster_rcnn")
        cfg.model.train_cfg.rpn_proposal.update(nms={"type": kind}, nms_pre=50)
        model = tiny.build(cfg).train()
        sample = DetDataSample(gt_instances=truth, metainfo=shapes)
        losses.append(model(torch.randn(1, 3, 64, 64), [sample], mode="loss"))
    torch.testing.assert_close(*losses, rtol=0, atol=0)
    losses[1]["loss_cls"].backward()


@pytest.mark.parametrize("head", ["CenterNetHead", "CornerHead"])
def test_keypoint_heads(head):
    cfg = ConfigDict(nms=SOFT_NMS, max_per_img=100)
    rows = torch.cat([TWINS, TWIN_SCORES[:, None]], 1)
    dets, _ = MODELS.get(head)._bboxes_nms(None, rows, torch.zeros(2, dtype=int), cfg)
    assert dets[:, 4].tolist() == pytest.approx([0.9, 0.2224], abs=1e-4)


def test_trident_branches_are_fused():
    cfg = {"type": "TridentRoIHead", "num_branch": 2, "test_branch_idx": -1}
    head = MODELS.build(dict(cfg, test_cfg={"nms": WBF, "max_per_img": 100}))
    branches = [instances(TWINS[[row]], TWIN_SCORES[[row]]) for row in (0, 1)]
    expected = bm.Method.from_dict(WBF)(bm.Detections(TWINS, TWIN_SCORES))
    tiny.assert_same(head.merge_trident_bboxes(branches), expected)


@pytest.mark.parametrize("nms", [WBF, SOFT_NMS], ids=["wbf", "soft_nms"])
@pytest.mark.parametrize("patch_count", [1, 2])
def test_large_image_merge(nms, patch_count):
    pytest.importorskip("sahi", reason="MMDetection's large-image merge needs sahi")
    offsets = [(100, 0), (102, 1)][:patch_count]
    patches = [DetDataSample(pred_instances=instances(TWINS, TWIN_SCORES)) for _ in offsets]
    before = copy.deepcopy(patches[0].pred_instances)

    merged = merge_results_by_nms(patches, offsets, (200, 200), nms).pred_instances

    shifted = torch.cat([TWINS + torch.tensor(offset * 2) for offset in offsets])
    expected = bm.Method.from_dict(nms)(bm.Detections(shifted, TWIN_SCORES.repeat(patch_count)))
    tiny.assert_same(merged, expected)
    tiny.assert_same(patches[0].pred_instances, before)


@pytest.mark.parametrize("nms", [{"type": "nms"}, {"type": "soft_nms", "method": "gaussian"}])
def test_stock_types_are_still_mmcvs(nms):
    candidates = tiny.raw_candidates("yolox")
    cfg = tiny.config("yolox", nms)
    columns = candidates.bboxes, candidates.scores, candidates.labels
    dets, keep = mmcv_batched_nms(*columns, cfg.model.test_cfg.nms)
    expected = bm.Detections(dets[:, :4], dets[:, 4], candidates.labels[keep])
    tiny.assert_same(tiny.predict(tiny.build(cfg)), expected)


@pytest.mark.parametrize("name", ["yolox", "rtmdet_ins", "mask_rcnn"])
def test_nothing_found(name):
    cfg = tiny.config(name, WBF)
    tiny.final_test_cfg(cfg).score_thr = 1.1
    assert tiny.predict(tiny.build(cfg)).bboxes.shape == (0, 4)
