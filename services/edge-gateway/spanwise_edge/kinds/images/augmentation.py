"""Variations that keep an image's label. Up stays up: water runs down, and track lies below."""

import torch
from torch import Tensor

_BRIGHTNESS = 0.2
_CONTRAST = 0.2


def augmented(pixels: Tensor, generator: torch.Generator, shift: float) -> Tensor:
    """Floats from 0 to 255: each image mirrored or not, moved by up to `shift` sides, and relit."""
    count, side = len(pixels), pixels.shape[-1]
    mirror, down, across, brightness, contrast = 2 * torch.rand(5, count, generator=generator) - 1
    rows, columns = _shifted(down * shift, side), _shifted(across * shift, side)
    columns = torch.where(mirror[:, None] < 0, columns.flip(1), columns)
    places = (torch.arange(count)[:, None, None] * side + rows[:, :, None]) * side
    places = (places + columns[:, None, :]).flatten().to(pixels.device)
    moved = pixels.permute(0, 2, 3, 1).reshape(-1, 3).index_select(0, places)
    values = moved.view(count, 3 * side * side).float()
    gain = (1 + _CONTRAST * contrast[:, None]).to(pixels.device)
    level = (1 + _BRIGHTNESS * brightness[:, None]).to(pixels.device)
    offset = values.mean(1, keepdim=True) * (level - gain)
    values = values.mul_(gain).add_(offset).clamp_(0, 255)
    return values.view(count, side, side, 3).permute(0, 3, 1, 2)


def _shifted(share: Tensor, side: int) -> Tensor:
    """Indices reflected at the edges: a black border would look like a crack."""
    indices = torch.arange(side) + (share[:, None] * side).round().long()
    return side - 1 - (side - 1 - indices.abs()).abs()
