"""`Detections` with image ids stand in for a file's table."""

import json

import numpy as np
import pytest

import boxmeld as bm
from boxmeld import files

TABLE = bm.Detections(
    [[10, 20, 50, 80], [5, 5, 9, 9]], [0.9, 0.4], [18, 3], [139, 7], fields={"track": [4, 2]}
)


def test_write_and_evaluate(tmp_path, listed):
    for name in ("a.json", "a.csv"):
        files.write(TABLE, tmp_path / name)
        back = files.read(tmp_path / name)
        assert sorted(listed(back)) == [(7, "3", 0.4, 5, 5, 9, 9), (139, "18", 0.9, 10, 20, 50, 80)]
        assert sorted(map(int, back.fields["track"])) == [2, 4]
        assert files.evaluate(TABLE, back).mAP == pytest.approx(100)
    assert files.evaluate(TABLE[:1], TABLE).mAP == pytest.approx(50)


def test_rotated_boxes(tmp_path):
    table = bm.Detections([[50, 50, 40, 10, 0.5]], [0.9], image_ids=[1], box_format="rotated")
    files.write(table, tmp_path / "a.json")
    (record,) = json.loads((tmp_path / "a.json").read_text())
    assert record["rbox"] == pytest.approx([50, 50, 40, 10, 0.5])
    np.testing.assert_allclose(files.read(tmp_path / "a.json").boxes, [record["poly"]])


def test_boxes_need_their_images(tmp_path):
    with pytest.raises(bm.InputError, match="no image_ids"):
        files.write(TABLE.replace(image_ids=None), tmp_path / "a.json")
    with pytest.raises(bm.InputError, match="must be finite"):
        files.write(TABLE.replace(scores=[1, np.nan]), tmp_path / "a.json")
    with pytest.raises(bm.InputTypeError, match="not str"):
        files.evaluate("a.json", TABLE)
