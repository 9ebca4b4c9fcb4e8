"""Turns paths, PIL images and arrays into the one form that detectors take."""

import os

import numpy as np
import torch
from PIL import Image, ImageOps

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray


def as_rgb(image: ImageLike) -> np.ndarray:
    """A contiguous (H, W, 3) uint8 RGB array. A file is turned upright as its EXIF data says."""
    if isinstance(image, str | os.PathLike):
        with Image.open(image) as opened:
            ImageOps.exif_transpose(opened, in_place=True)
            return as_rgb(opened)
    if isinstance(image, Image.Image):
        if image.mode.startswith("I;16"):  # Pillow's own conversion clips these at 255
            return as_rgb((np.asarray(image) >> 8).astype(np.uint8))
        image = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    if not isinstance(image, np.ndarray):
        raise TypeError(
            f"an image must be a path, a PIL image or a NumPy array, not {type(image).__name__}"
        )
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,)):
        raise ValueError(
            "an image array must be uint8, of shape (H, W, 3) in RGB order or (H, W), "
            f"but this is {image.dtype} of shape {image.shape}"
        )
    if image.size == 0:
        raise ValueError(f"an image needs pixels, but its shape is {image.shape}")
    if image.ndim == 2:
        return np.stack([image] * 3, -1)
    return np.require(image, requirements=("C", "W"))  # torch takes nothing else without a warning


def mirrored(image: np.ndarray) -> np.ndarray:
    """Left to right. NumPy would copy three bytes at a time, which is far slower."""
    return torch.from_numpy(image).flip(1).numpy()


def resized(image: np.ndarray, scale: float) -> np.ndarray:
    height, width = (max(1, round(side * scale)) for side in image.shape[:2])
    return np.array(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR))
