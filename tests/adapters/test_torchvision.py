import pickle
from copy import deepcopy
from functools import cache

import pytest
import torch

pytest.importorskip("torchvision")

from torchvision.models import detection, resnet18
from torchvision.ops import boxes as box_ops

import boxmeld as bm
from adapters.seeded_torchvision import FAMILIES, seeded_detector
from adapters.seeding import as_tensor, picture

IMAGES = [as_tensor(picture(7)), as_tensor(picture(8, 120, 80)), as_tensor(picture(9, 50, 110))]
_built = cache(seeded_detector)


def fresh(family):
    return deepcopy(_built(family))


@torch.no_grad()
def run(model, images=IMAGES):
    return model(images)


def owner_of(model):
    return getattr(model, "roi_heads", model)


def assert_same(outputs, expected):
    assert all(len(output["scores"]) for output in expected)
    assert all((output["scores"].diff() <= 0).all() for output in outputs)
    outputs, expected = (list(map(with_ties_sorted, images)) for images in (outputs, expected))
    torch.testing.assert_close(outputs, expected, rtol=0, atol=0)


def with_ties_sorted(output):
    """Stock leaves the order of equal scores to chance."""
    rows = list(zip(*(output[key].tolist() for key in ("scores", "labels", "boxes")), strict=True))
    order = sorted(range(len(rows)), key=rows.__getitem__)
    return {key: value[order] for key, value in output.items()}


@pytest.mark.parametrize("family", FAMILIES)
def test_nms_equals_stock(family):
    model = fresh(family)
    for images, settings in [
        (IMAGES, {}),
        (IMAGES[:1], {"nms_thresh": 0.2}),
        (IMAGES[1:], {"score_thresh": 0.3, "detections_per_img": 7}),
    ]:
        vars(owner_of(model)).update(settings)
        stock = run(model, images)
        with bm.attach(model, bm.NMS()):
            outputs = run(model, images)
        assert_same(outputs, stock)


@pytest.mark.parametrize("method", [bm.SoftNMS(), bm.WBF(), bm.NMW()], ids=["soft", "wbf", "nmw"])
@pytest.mark.parametrize("family", ["faster_rcnn", "retinanet", "fcos", "ssd"])
def test_the_method_runs_on_the_candidates_that_stock_hands_to_nms(family, method, monkeypatch):
    model, seen, stock_nms = fresh(family), [], box_ops.batched_nms
    image = [as_tensor(picture(7, 96, 96))]  # at the model's own size
    with monkeypatch.context() as patch:
        patch.setattr(box_ops, "batched_nms", lambda *args: seen.append(args) or stock_nms(*args))
        run(model, image)
    owner = owner_of(model)
    expected = method(bm.Detections(*seen[-1][:3]), max_detections=owner.detections_per_img)
    expected = expected[expected.scores > owner.score_thresh]
    bm.attach(model, method)
    keys = ("boxes", "scores", "labels")
    assert_same(run(model, image), [{key: getattr(expected, key) for key in keys}])


@pytest.mark.parametrize("kind", ["mask", "keypoint"])
def test_masks_and_keypoints_are_computed_for_the_fused_boxes(kind):
    model, pooled = fresh(f"{kind}_rcnn"), []
    image = [as_tensor(picture(7, 96, 96))]
    (stock,) = run(model, image)
    pool = getattr(model.roi_heads, f"{kind}_roi_pool")
    pool.register_forward_pre_hook(lambda _, arguments: pooled.extend(arguments[1]))
    bm.attach(model, bm.WBF(iou_threshold=0.4))
    (output,) = run(model, image)
    assert torch.equal(pooled[0], output["boxes"])
    assert len(output[f"{kind}s"]) == len(output["boxes"])
    assert any(box not in stock["boxes"].tolist() for box in output["boxes"].tolist())


@pytest.mark.parametrize("family", FAMILIES[:-1])
def test_nothing_found(family):
    model = fresh(family)
    owner_of(model).score_thresh = 1.0
    stock = run(model)
    bm.attach(model, bm.WBF())
    torch.testing.assert_close(run(model), stock)


@pytest.mark.parametrize("family", ["mask_rcnn", "retinanet", "fcos", "ssd"])
def test_double_precision_stays(family):
    model, images = fresh(family).double(), [image.double() for image in IMAGES]
    stock = run(model, images)
    bm.attach(model, bm.NMS())
    assert_same(run(model, images), stock)


@pytest.mark.parametrize("family", ["retinanet", "fcos", "ssd"])
def test_low_precision_gives_stocks_candidates(family, monkeypatch):
    model = fresh(family)
    model.topk_candidates = model.detections_per_img = 100_000  # any cut would fall among ties
    monkeypatch.setattr(box_ops, "batched_nms", lambda boxes, *_: torch.arange(len(boxes)))
    with torch.autocast("cpu", torch.bfloat16):
        stock = run(model)
        bm.attach(model, bm.NMS(iou_threshold=1))
        assert_same(run(model), stock)


@pytest.mark.parametrize("family", ["faster_rcnn", "retinanet", "ssd"])
def test_training_and_state_are_unaffected(family):
    plain, model = fresh(family).train(), fresh(family).train()
    bm.attach(model, bm.WBF())
    target = {"boxes": torch.tensor([[5.0, 5, 40, 45]]), "labels": torch.tensor([1])}

    def losses(model):
        torch.manual_seed(0)
        return model(IMAGES, [target] * 3)

    torch.testing.assert_close(losses(model), losses(plain), rtol=0, atol=0)
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("family", ["faster_rcnn", "fcos"])
def test_copies_keep_the_method_and_their_own_settings(family):
    model = fresh(family)
    handle = bm.attach(model, bm.WBF())
    expected = run(model)
    copies = [deepcopy(model), pickle.loads(pickle.dumps(model))]
    handle.remove()
    owner_of(model).detections_per_img = 1
    for twin in copies:
        assert_same(run(twin), expected)


def test_handles():
    model, other = fresh("faster_rcnn"), fresh("faster_rcnn")
    stock, attributes = run(model), set(vars(model.roi_heads))
    first = bm.attach(model, bm.SoftNMS())
    second = bm.attach(model, bm.NMS(iou_threshold=0))
    first.remove()
    assert len(run(model)[0]["scores"]) < len(stock[0]["scores"])
    assert_same(run(other), stock)
    second.remove()
    assert_same(run(model), stock)
    assert set(vars(model.roi_heads)) == attributes


def test_works_with_gradients_on():
    model = fresh("mask_rcnn")
    bm.attach(model, bm.WBF())
    assert_same(model(IMAGES), run(model))


def test_works_under_torch_compile():
    model = fresh("retinanet")
    bm.attach(model, bm.WBF())
    assert_same(run(torch.compile(model, backend="eager"), IMAGES[:1]), run(model, IMAGES[:1]))


def test_a_bad_candidate_is_dropped_with_a_warning():
    model = fresh("retinanet")
    bm.attach(model, bm.NMS())

    def spoil(module, inputs, deltas):
        deltas[1] = torch.nan

    expected = run(model)
    model.head.regression_head.register_forward_hook(spoil)
    with pytest.warns(RuntimeWarning, match="NaN or infinity"):
        first, second, third = run(model)
    assert len(second["scores"]) == 0
    assert_same([first, third], expected[::2])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("family", ["faster_rcnn", "retinanet"])
def test_scripting_and_tracing_are_refused(family):
    model = fresh(family)
    bm.attach(model, bm.WBF())
    with pytest.raises(RuntimeError, match="cannot be scripted"):
        torch.jit.script(model)
    model.requires_grad_(False)
    with pytest.raises(RuntimeError, match="traced or exported"):
        torch.jit.trace(lambda image: model([image])[0]["boxes"], IMAGES[0])


def test_models_that_cannot_take_a_method(monkeypatch):
    with pytest.raises(TypeError, match="ResNet has no NMS"):
        bm.attach(resnet18(), bm.NMS())

    class Custom(detection.RetinaNet):
        def postprocess_detections(self, *arguments):
            return super().postprocess_detections(*arguments)[::-1]

    subclassed, patched = fresh("retinanet"), fresh("ssd")
    subclassed.__class__, patched.postprocess_detections = Custom, print
    for model in (subclassed, patched):
        with pytest.raises(ValueError, match="postprocess_detections of its own"):
            bm.attach(model, bm.NMS())

    fcos = fresh("fcos")
    monkeypatch.delattr(detection.FCOS, "postprocess_detections")
    with pytest.raises(RuntimeError, match="install another release"):
        bm.attach(fcos, bm.NMS())
