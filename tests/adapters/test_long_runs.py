"""A video is hundreds of thousands of calls, and none may leave anything behind."""

import gc

import psutil
import pytest
import torch

import boxmeld as bm

pytest.importorskip("ultralytics")

CALLS = 100_000


def test_many_calls_leak_nothing(yolo):
    from adapters.seeding import picture

    model, heads = yolo(), []
    bm.attach(model, bm.WBF())
    model(picture(0))
    predictor, frames = model.predictor, [picture(0)]
    with predictor.model.register_forward_hook(lambda _, __, output: heads.append(output)):
        model(frames)
    batch = predictor.preprocess(frames)

    @torch.inference_mode()
    def footprint_after(calls):
        for _ in range(calls):
            (result,) = predictor.postprocess(heads[-1], batch, frames)
        assert len(result.boxes) > 0
        gc.collect()
        return psutil.Process().memory_info().rss, len(gc.get_objects())

    # Bounded caches fill at first, under stock too. A leak would go on in the second half.
    bytes_before, objects_before = footprint_after(CALLS)
    bytes_after, objects_after = footprint_after(CALLS)
    assert bytes_after - bytes_before < 16 * CALLS  # the smallest allocation, once a call
    assert objects_after - objects_before < 100
