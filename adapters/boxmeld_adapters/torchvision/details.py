"""Runs an R-CNN's mask and keypoint heads on the candidates that an ensemble asks for."""

from typing import Any

import numpy as np
import torch
from torchvision.models.detection.roi_heads import heatmaps_to_keypoints, paste_masks_in_image

from boxmeld.adapting.decoding import Details
from boxmeld.core.detections import Detections
from boxmeld.core.masks import Patch, Size

_AT_ONCE = 64  # boxes in a head


@torch.inference_mode()
def decode(
    heads: Any, features: Any, given: Size, table: Detections, sizes: tuple[Size, Size], rows: Any
) -> Details:
    """`given` is the image's size in the network, and `sizes` with and without our padding."""
    own, (padded, size) = table[rows], sizes
    factors = own.boxes.new_tensor([given[1] / padded[1], given[0] / padded[0]])
    boxes = own.boxes * factors.repeat(2)

    def run(pool: Any, head: Any, predictor: Any) -> torch.Tensor:
        parts = (predictor(head(pool(features, [part], [given]))) for part in boxes.split(_AT_ONCE))
        return torch.cat(list(parts)).float()

    points = patches = None
    if heads.has_keypoint():
        maps = run(heads.keypoint_roi_pool, heads.keypoint_head, heads.keypoint_predictor)
        places, logits = heatmaps_to_keypoints(maps, boxes)
        points = (
            torch.cat([places[..., :2] / factors, logits.sigmoid()[..., None]], 2).cpu().numpy()
        )
    if heads.has_mask():
        maps = run(heads.mask_roi_pool, heads.mask_head, heads.mask_predictor)
        chances = maps[torch.arange(len(own)), own.labels].sigmoid().cpu()
        patches = [_pasted(*pair, size) for pair in zip(chances, own.boxes.cpu(), strict=True)]
    return Details(points, patches)


def _pasted(chances: torch.Tensor, box: torch.Tensor, size: Size) -> Patch:
    """On a canvas just around the box, with room for the border that torchvision adds."""
    corners = box.numpy().reshape(2, 2)
    margin = (corners[1] - corners[0]) / len(chances) + 2
    low = (corners[0] - margin).clip(0, size[::-1]).astype(int)
    width, height = (np.ceil(corners[1] + margin).clip(0, size[::-1]).astype(int) - low).tolist()
    if min(width, height) < 1:
        return Patch(np.zeros((0, 0)), 0, 0, size)
    inside = box - box.new_tensor(low).repeat(2)
    values = paste_masks_in_image(chances[None, None], inside[None], (height, width))
    return Patch(values[0, 0].numpy(), int(low[0]), int(low[1]), size)
