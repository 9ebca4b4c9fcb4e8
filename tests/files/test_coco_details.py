"""Masks and keypoints in COCO files, against pycocotools."""

import gzip
import json

import numpy as np
import pytest
from PIL import Image

import boxmeld as bm
from boxmeld import files

SQUARE = [[2, 2, 8, 2, 8, 8, 2, 8]]


def data_set(path, size=(10, 10), **keys):
    annotation = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [2, 2, 6, 6], **keys}
    images = [{"id": 1, "file_name": "a.png", "width": size[0], "height": size[1]}]
    categories = [{"id": 1, "name": "cat"}]
    path.write_text(
        json.dumps({"images": images, "categories": categories, "annotations": [annotation]})
    )
    return files.read(path)


def written(table, path):
    files.write(table, path)
    return json.loads(path.read_text())


@pytest.mark.parametrize(
    ("kind", "folder", "name", "gain"),
    [("keypoints", "pose", "keypoints", 2.5), ("masks", "masks", "masks_158", 2.0)],
)
def test_real_fusion_gains_and_eval_equals_pycocotools(kind, folder, name, gain, data, tmp_path):
    coco, cocoeval = map(pytest.importorskip, ("pycocotools.coco", "pycocotools.cocoeval"))
    sources = list(map(files.read, sorted((data / folder).iterdir())))
    results = written(files.fuse(sources), tmp_path / "fused.json")
    content, ids = (
        json.loads(gzip.decompress((data / f"coco/{name}.json.gz").read_bytes())),
        {r["image_id"] for r in results},
    )
    content["annotations"] = [a for a in content["annotations"] if a["image_id"] in ids]
    (tmp_path / "labels.json").write_text(json.dumps(content))
    truth, labels = coco.COCO(tmp_path / "labels.json"), files.read(tmp_path / "labels.json")
    run = cocoeval.COCOeval(truth, truth.loadRes(results), "segm" if kind == "masks" else kind)
    for step in run.evaluate, run.accumulate, run.summarize:
        step()
    accuracy = files.evaluate(files.read(tmp_path / "fused.json"), labels, kind=kind)
    np.testing.assert_allclose(accuracy, 100 * run.stats[:3], atol=1e-9)
    assert accuracy.mAP - gain > max(files.evaluate(s, labels, kind=kind).mAP for s in sources)


def test_polygons_stay_unless_outvoted_and_visibility_stays_whole(tmp_path):
    wide = [[2, 2, 9, 2, 9, 8, 2, 8]]
    first, second = (
        data_set(tmp_path / f"{n}.json", segmentation=own, area=36, keypoints=[3, 4, flag, 0, 0, 0])
        for n, (own, flag) in enumerate([(SQUARE, 1), (wide, 2)])
    )
    (kept,) = written(files.fuse([first, second]), tmp_path / "out.json")["annotations"]
    assert (kept["segmentation"], kept["keypoints"]) == (SQUARE, [3, 4, 2, 0, 0, 0])
    (voted,) = written(files.fuse([first, second, second]), tmp_path / "out.json")["annotations"]
    assert (voted["area"], voted["segmentation"]["size"]) == (42, [10, 10])


def test_detections_go_through_csv_and_are_drawn(tmp_path):
    pixels = np.zeros((1, 100, 100), bool)
    pixels[:, 30:70, 30:70] = True
    plain = bm.Detections([[20, 20, 80, 80]], [0.9], [1], [1])
    files.write(plain.replace(masks=pixels, keypoints=[[[25, 75, 0.9]]]), tmp_path / "a.csv")
    table = files.read(tmp_path / "a.csv")
    (record,) = written(files.fuse([table, plain, table]), tmp_path / "out.json")
    assert record["keypoints"] == [25, 75, 0.9]
    assert (plain.replace(masks=[record["segmentation"]]).masks.dense() == pixels).all()
    Image.new("RGB", (100, 100)).save(tmp_path / "1.png")
    bare, rich = (
        np.array(files.draw([t], tmp_path / "1.png", full_size=True)) for t in (plain, table)
    )
    assert (bare != rich)[38:].any(2).sum() > 2 * (40 * 40 + 20)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"keypoints": [1, 2, 2, 4]}, "third value"),
        ({"keypoints": [1, 2, 2] * 2}, "2 keypoints here, and 1 elsewhere"),
        ({"keypoints": ["a"]}, "b.json: the keypoints of a box on image 'a.png'"),
        ({"segmentation": {"size": [10, 10]}}, "not a COCO mask"),
        ({"segmentation": SQUARE, "size": (20, 20)}, "not rescaled"),
    ],
)
def test_bad_details(keys, cause, tmp_path):
    first = data_set(tmp_path / "a.json", keypoints=[1, 2, 2])
    with pytest.raises(bm.InputError, match=cause):
        files.fuse([first, data_set(tmp_path / "b.json", **keys)])


def test_results_need_no_bbox(tmp_path):
    details = [
        {"segmentation": SQUARE},
        {"segmentation": {"size": [4, 4], "counts": [5, 2, 9]}},
        {"keypoints": [3, 4, 1, 0, 0, 0, 7, 9, 1]},
    ]
    records = [{"image_id": 1, "category_id": 1, "score": 1, **own} for own in details]
    (tmp_path / "a.json").write_text(json.dumps(records))
    assert files.read(tmp_path / "a.json").boxes.tolist() == [
        [2, 2, 8, 8],
        [1, 1, 2, 3],
        [3, 4, 7, 9],
    ]


def test_other_nestings_and_polygons_without_sizes(tmp_path):
    keys = {"segmentation": SQUARE[0], "keypoints": [[3, 4, 2], [5, 6, 1]]}
    table = data_set(tmp_path / "a.json", **keys)
    (own,) = written(files.fuse([table] * 2), tmp_path / "out.json")["annotations"]
    assert (own["segmentation"], own["keypoints"]) == (SQUARE[0], [3, 4, 2, 5, 6, 1])
    record = {"image_id": 1, "category_id": 1, "score": 1, "segmentation": SQUARE}
    (tmp_path / "b.json").write_text(json.dumps([record]))
    (own,) = written(files.fuse([files.read(tmp_path / "b.json")] * 3), tmp_path / "out.json")
    assert own["segmentation"] == SQUARE
