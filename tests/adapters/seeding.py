"""Makes untrained networks find varied boxes, and pictures to show them."""

import numpy as np
import torch
from PIL import Image


def picture(seed, height=72, width=96):
    """Smooth, random colours."""
    coarse = np.random.default_rng(seed).integers(0, 256, (9, 12, 3), np.uint8)
    return np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


def as_tensor(image):
    return torch.from_numpy(image).permute(2, 0, 1).contiguous() / 255


def calibrate(network, inputs, spreads):
    """Rescales each layer in `spreads` to give outputs of a (mean, deviation) on `inputs`.

    Untrained, activations fade with depth until all scores are equal. So every other
    convolution gets a deviation at which SiLU and its kin are close to linear.
    """

    def rescale(layer, arguments, output):
        if layer in done or not layer.weight.requires_grad:
            return None
        done.add(layer)
        mean, deviation = spreads.get(layer, (None, 3.0))
        channels = output.transpose(0, 1).flatten(1)
        centres = channels.mean(1) if mean is not None else torch.zeros(len(channels))
        factor = deviation / (channels - centres[:, None]).std().clamp(min=1e-12)
        layer.weight *= factor
        if layer.bias is not None:
            layer.bias.sub_(centres).mul_(factor).add_(mean or 0)
        return layer.forward(*arguments)

    done = set()
    layers = [m for m in network.modules() if isinstance(m, torch.nn.Conv2d | torch.nn.Linear)]
    hooks = [layer.register_forward_hook(rescale) for layer in layers]
    with torch.no_grad():
        network.eval()(inputs)
    for hook in hooks:
        hook.remove()
