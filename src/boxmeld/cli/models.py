"""Loads the models that are named on the command line."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from boxmeld.core.errors import InputError, MissingPackageError


def load(name: str, device: str | None) -> tuple[Any, list[str] | None]:
    """The model, and its class names if it does not carry them itself."""
    is_weights = bool(Path(name).suffix) or Path(name).exists()
    framework = "ultralytics" if is_weights else "torchvision"
    if find_spec(framework) is None:
        advice = f"install it, or boxmeld with the extra [{framework}]"
        raise MissingPackageError(f"{name} needs {framework}: {advice}")
    try:
        return _ultralytics(name, device) if is_weights else _torchvision(name, device)
    except Exception as error:  # each format's loader has its own kinds
        raise InputError(f"{name}: cannot load this model: {error}") from error


def _ultralytics(weights: str, device: str | None) -> tuple[Any, None]:
    from ultralytics import YOLO
    from ultralytics.utils.downloads import GITHUB_ASSETS_NAMES
    from ultralytics.utils.torch_utils import select_device

    if not Path(weights).exists() and weights not in GITHUB_ASSETS_NAMES:
        raise InputError("no such file")  # Ultralytics would search the network for it
    model = YOLO(weights)
    if device is not None:
        select_device(device, verbose=False)  # refuses one that is not there
        model.overrides["device"] = device
    _ = model.names  # an exported model is not opened before something is asked of it
    return model, None


def _torchvision(name: str, device: str | None) -> tuple[Any, list[str]]:
    import torch
    from torchvision import models

    if name not in (known := models.list_models(models.detection)):
        raise InputError(f"it is neither a file of weights nor one of {', '.join(known)}")
    weights = models.get_model_weights(name).DEFAULT
    model = models.get_model(name, weights=weights).eval()
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    return model.to(device), weights.meta["categories"]
