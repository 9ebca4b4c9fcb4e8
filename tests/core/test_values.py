"""`Detections` and the methods as values."""

import copy
import pickle

import numpy as np
import pytest
import torch

import boxmeld as bm
from scenes import VARIANTS, assert_same, name_of, source

A = [0, 0, 10, 10]


@pytest.mark.parametrize("method", VARIANTS, ids=name_of)
def test_methods_survive_every_spelling(method, tmp_path):
    method = method.replace(weights=np.array([2, 1]), overlap="ios", iou_threshold=np.float32(0.25))
    (tmp_path / "method.yaml").write_text(method.to_yaml())
    copies = [
        pickle.loads(pickle.dumps(method)),
        copy.deepcopy(method),
        bm.Method.from_dict(method.to_dict()),
        bm.Method.from_dict({**method.to_dict(), "type": f"boxmeld.{type(method).__name__}"}),
        bm.Method.load(tmp_path / "method.yaml"),
    ]
    assert set(copies) == {method}
    with pytest.raises(AttributeError):
        method.overlap = "iou"


@pytest.mark.parametrize(
    "text",
    [
        "{type: soft_nms, min_score: 0.01, weights: [2, 1]}",
        "type: Soft-NMS\r\n\r\nmin_score: 1e-2\r\nweights:\r\n- 2\r\n- '1'\r\n",
        '{"type": "SoftNMS", "min_score": 1e-2, "weights": [2.0, 1.0]}',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_configs_load_as_people_type_them(tmp_path, text, encoding):
    (tmp_path / "config").write_bytes(text.encode(encoding))
    assert bm.Method.load(tmp_path / "config") == bm.SoftNMS(min_score=0.01, weights=(2, 1))


def test_a_quoted_count_is_a_count(tmp_path):
    (tmp_path / "config").write_text('{type: wbf, min_votes: "2"}')
    assert bm.Method.load(tmp_path / "config") == bm.WBF(min_votes=2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{type: wbf, iou_thr: 0.5}", "no field 'iou_thr'"),
        ("{type: fusion}", "type must be one of"),
        ("{iou_threshold: 0.5}", "type must be one of"),
        ("{type: nms, iou_threshold: high}", "iou_threshold must be a number"),
        ("", "maps names to values"),
        ("{type: [", "config.yaml: "),
    ],
)
def test_bad_configs_name_the_cause(tmp_path, text, message):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(ValueError, match=message):
        bm.Method.load(tmp_path / "config.yaml")


@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        (bm.NMS, "iou_threshold", 50),
        (bm.NMW, "iou_threshold", float("nan")),
        (bm.NMS, "overlap", "giou"),
        (bm.NMS, "class_agnostic", "no"),
        (bm.SoftNMS, "sigma", 0),
        (bm.SoftNMS, "min_score", -1),
        (bm.SoftNMS, "decay", "cubic"),
        (bm.WBF, "rule", "mean"),
        (bm.WBF, "min_votes", 0),
        (bm.WBF, "min_votes", 1.5),
        (bm.WBF, "weights", (0, 0)),
        (bm.WBF, "weights", (1, -1)),
        (bm.WBF, "weights", 2),
        (bm.WBF, "sigma", 0.5),
    ],
)
def test_bad_fields_are_named(kind, field, value):
    with pytest.raises((ValueError, TypeError), match=field):
        kind(**{field: value})


def test_sources_must_fit_together():
    plain, labelled = bm.Detections([A], [1]), bm.Detections([A], [1], [4])
    with pytest.raises(ValueError, match="3 weights for 2"):
        bm.WBF(weights=(1, 1, 1))(plain, plain)
    with pytest.raises(ValueError, match="with labels and"):
        bm.WBF()(plain, labelled)
    with pytest.raises(ValueError, match="rotated on cpu and xyxy"):
        bm.WBF()(plain, bm.Detections([[*A, 0]], [1], box_format="rotated"))
    with pytest.raises(TypeError, match="not list"):
        bm.WBF()([plain, plain])
    assert bm.WBF()(plain, plain.to(torch.float64)).boxes.dtype == torch.float64


@pytest.mark.parametrize(
    ("box_format", "box"),
    [("xyxy", [1, 2, 5, 8]), ("xywh", [1, 2, 4, 6]), ("cxcywh", [3, 5, 4, 6])],
)
@pytest.mark.parametrize(
    ("wrap", "expected"),
    [(list, np.zeros(1)), (np.array, np.zeros(1, np.float32)), (torch.tensor, torch.zeros(1))],
)
def test_detections_hold_xyxy_of_the_kind_given(box_format, box, wrap, expected):
    table = bm.Detections(wrap([box]), wrap([1]), wrap([7.0]), box_format=box_format)
    assert (table.boxes.tolist(), table.labels.tolist()) == ([[1, 2, 5, 8]], [7])
    assert table.boxes.dtype == table.scores.dtype == expected.dtype
    output = bm.WBF()(table)
    for name in ("boxes", "scores", "labels", "image_ids", "indices", "clusters"):
        assert type(getattr(output, name)) is type(expected)
        assert type(getattr(output.to("cpu"), name)) is torch.Tensor
        assert type(getattr(output.numpy(), name)) is np.ndarray
    assert f"labels={table.labels!r}" in repr(table)


def test_fields_move_with_the_table(device):
    fields = {"track": np.arange(2)[::-1], "name": ["a", "b"], "mask": torch.eye(2, dtype=bool)}
    table = bm.Detections([A, A], [0.5, 0.9], fields=fields).to(device, torch.float32)
    output = bm.WBF()(table)
    assert [own.tolist() for own in output.fields.values()] == [[0], ["b"], [[False, True]]]
    assert (output.fields["track"].dtype, output.fields["mask"].device) == (
        torch.int64,
        table.device,
    )
    assert {type(column) for column in output.numpy().fields.values()} == {np.ndarray}
    assert torch.is_tensor(bm.Detections.cat([table.numpy(), table.to("cpu")]).fields["mask"])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"labels": [0.5]}, ValueError, "labels must be whole"),
        ({"labels": [float("nan")]}, ValueError, "labels must be whole"),
        ({"labels": np.array([2**63], np.uint64)}, ValueError, "fit int64"),
        ({"labels": ["cat"]}, TypeError, "labels must hold real numbers"),
        ({"image_ids": [1, 2]}, ValueError, "image_ids must have one value"),
        ({"box_format": "ltrb"}, ValueError, "box_format must be one of"),
        ({"box_format": "rotated"}, ValueError, "5 columns"),
    ],
)
def test_bad_columns_are_named(options, error, message):
    with pytest.raises(error, match=message):
        bm.Detections([A], [0.9], **options)


def test_indexing_and_joining():
    table = bm.NMS()(source(np.random.default_rng(0), 30))
    odd = torch.arange(len(table)) % 2 == 1
    for rows in (odd, odd.numpy(), odd.nonzero()[:, 0], slice(1, None, 2), odd.tolist()):
        assert torch.equal(table[rows].boxes, table.boxes[odd])
        assert len(bm.NMS()(table[rows])) == odd.sum()
    assert_same(bm.Detections.cat([table[0], table[[]], table[1:]]), table)
    assert_same(bm.Detections.cat(list(table)), table)
    assert_same(pickle.loads(pickle.dumps(table)), table)
    assert_same(table.to("cpu", torch.float64).to(torch.float32), table)
    assert len(bm.Detections.cat([])) == 0
