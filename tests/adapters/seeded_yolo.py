"""Untrained Ultralytics models that find many overlapping boxes."""

import torch
from ultralytics import YOLO

from adapters.seeding import as_tensor, calibrate, picture

SIZE = 96
YAMLS = {
    "detect": "yolo26n.yaml",
    "segment": "yolo26n-seg.yaml",
    "pose": "yolo26n-pose.yaml",
    "obb": "yolo26n-obb.yaml",
    "v8": "yolov8n.yaml",
}


def seeded_yolo(yaml):
    torch.manual_seed(0)
    model = YOLO(yaml)
    head, spreads = model.model.model[-1], {}
    for name in ("cv3", "one2one_cv3"):
        spreads |= {branch[-1]: (-2.5, 0.8) for branch in getattr(head, name, None) or ()}
    for name in ("cv2", "one2one_cv2") if head.reg_max == 1 else ():  # distances to the edges
        spreads |= {branch[-1]: (2.5, 0.3) for branch in getattr(head, name, None) or ()}
    pictures = torch.stack([as_tensor(picture(seed, SIZE, SIZE)) for seed in range(4)])
    calibrate(model.model, pictures, spreads)
    return model
