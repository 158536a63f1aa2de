"""Heat maps of where a network saw a defect: activations times the gradient of its log-odds."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from spanwise.signals.frames import Box, in_pixels
from spanwise_edge.learning.models.images.dinov2 import DinoV2
from spanwise_edge.learning.models.images.resnet import ResidualBlock
from spanwise_edge.learning.models.images.tiling import Tiles
from spanwise_edge.learning.models.network import Network, float32

SIDE_PX = 256
_TRACED_TILES = 4
_CELLS = 16


def heat_map(
    network: Network, tiles: Tiles, scores: list[float], label: int, against: int
) -> np.ndarray:
    """Return a map of the upright frame, from 0 to 1. Only the top-scoring tiles are traced."""
    worst = np.argsort(scores)[::-1][:_TRACED_TILES].tolist()
    traced = _traced(network, tiles.pixels[worst], label, against)[:, 0]
    weighted = traced * torch.tensor(scores, dtype=torch.float64)[worst, None, None]
    return mosaic(weighted, [tiles.boxes[tile] for tile in worst])


def mosaic(maps: Tensor, boxes: list[Box]) -> np.ndarray:
    """Lay each tile's map in its box on the upright frame, and scale the whole from 0 to 1."""
    canvas = torch.zeros(SIDE_PX, SIDE_PX)
    for heat, box in zip(maps.float(), boxes, strict=True):
        left, top, right, bottom = in_pixels(box, (SIDE_PX, SIDE_PX))
        area = canvas[int(top) : math.ceil(bottom), int(left) : math.ceil(right)]
        area.copy_(area.maximum(_resized(heat[None, None], area.shape)[0, 0]))
    return _to_one(canvas[None, None])[0, 0].numpy()


def _traced(network: Network, pixels: Tensor, label: int, against: int) -> Tensor:
    backbone = getattr(network, "backbone", None)
    inputs = pixels.to(next(network.parameters()).device).float().requires_grad_()
    maps: list[Tensor] = []
    hooks = [
        layer.register_forward_hook(lambda _, __, output: maps.append(output))
        for layer in _watched(network)
    ]
    try:
        with torch.enable_grad(), float32():
            outputs = network.eval()(network.embed(inputs))
            maps = maps or [inputs]
            margin = (outputs[:, label] - outputs[:, against]).sum()
            gradients = torch.autograd.grad(margin, maps, materialize_grads=True)
    finally:
        for hook in hooks:
            hook.remove()
    products = [x.detach() * gradient for x, gradient in zip(maps, gradients, strict=True)]
    if isinstance(backbone, DinoV2):  # a token for each patch, after the class token
        products = [x[:, 1:].mT.unflatten(2, (backbone.side, backbone.side)) for x in products]
    layers = [_resized(x.sum(1, keepdim=True), (_CELLS, _CELLS)).relu() for x in products]
    smooth = nn.functional.avg_pool2d(torch.stack(layers).sum(0), 3, 1, 1)
    return _to_one(smooth).square().cpu()


def _watched(network: Network) -> list[nn.Module]:
    """The end of DINOv2, the end of each stage of a ResNet, or else the last convolution."""
    if isinstance(backbone := getattr(network, "backbone", None), DinoV2):
        return [backbone]
    blocks: list[nn.Module] = [
        layer for layer in network.modules() if isinstance(layer, ResidualBlock)
    ]
    convolutions: list[nn.Module] = [m for m in network.modules() if isinstance(m, nn.Conv2d)]
    return blocks[1::2] or convolutions[-1:]


def _resized(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    return nn.functional.interpolate(maps, size, mode="bilinear", antialias=True)


def _to_one(maps: Tensor) -> Tensor:
    return (maps / maps.amax((2, 3), keepdim=True)).nan_to_num()
