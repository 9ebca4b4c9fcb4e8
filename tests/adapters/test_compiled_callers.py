import pytest
import torch

import boxmeld as bm


@pytest.mark.skipif(
    torch.__version__ < "2.10", reason="an old torch.compile fails on NumPy columns"
)
def test_a_method_runs_inside_torch_compile():
    method = bm.NMW()

    def step(boxes, scores):
        return method(bm.Detections(boxes * 2, scores)).boxes / 2

    given = torch.tensor([[0.0, 0, 10, 10], [1, 0, 11, 10]]), torch.tensor([0.9, 0.8])
    assert torch.equal(torch.compile(step, backend="eager")(*given), step(*given))
