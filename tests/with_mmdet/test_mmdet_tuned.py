"""A tuned method gets its own cut, and the head's `score_thr` applies to its output."""

import pytest

from with_mmdet import tiny  # first, since it skips where MMDetection is missing

# isort: split
import boxmeld as bm
from tuned import random_fitted

METHOD = random_fitted(cut=0.02)


@pytest.mark.parametrize("name", ["retinanet", "mask_rcnn"])
def test_attached_and_in_a_config(name, tmp_path):
    def test_cfg(config):
        return config.model.test_cfg.get("rcnn", config.model.test_cfg)

    config = tiny.config(name)
    test_cfg(config).update(score_thr=0.1, max_per_img=20)
    model = tiny.build(config)
    stock = tiny.predict(model)
    ensemble = bm.Ensemble([model], METHOD, min_score=0.1, max_detections=20)
    (expected,) = ensemble([tiny.IMAGE[..., ::-1]])
    with bm.attach(model, METHOD):
        attached = tiny.predict(model)
    assert len(expected) > 0
    assert attached.scores.tolist() == pytest.approx(expected.scores.tolist(), abs=0.01)
    assert tiny.predict(model).scores.tolist() == stock.scores.tolist()

    (tmp_path / "best.yaml").write_text(METHOD.to_yaml())
    test_cfg(config).nms.update(type="boxmeld.load", path=str(tmp_path / "best.yaml"))
    for _ in range(2):  # building leaves the config as it was
        assert tiny.predict(tiny.build(config)).scores.tolist() == attached.scores.tolist()
