"""ResNet-18 (He et al., 2016), with squeeze-and-excitation (Hu et al., 2018) in each block.

It has no running statistics, which describe one site's light and can merge to a negative variance.
ImageNet's BatchNorm is folded into the convolutions; from scratch, GroupNorm takes its place.
"""

from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from spanwise.errors import BadInput

WIDTHS = (64, 128, 256, 512)
_REDUCTION = 16
_GROUPS = 8
_BATCH_NORM_EPSILON = 1e-5


class SqueezeExcitation(nn.Module):
    """A gate that scales each channel by 2σ(·), which starts at 1 to spare trained weights."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.squeeze = nn.Linear(width, width // _REDUCTION)
        self.excite = nn.Linear(width // _REDUCTION, width)
        nn.init.zeros_(self.excite.weight)
        nn.init.zeros_(self.excite.bias)

    def forward(self, x: Tensor) -> Tensor:
        gains = 2 * self.excite(self.squeeze(channel_means(x)).relu()).sigmoid()
        return x * gains[:, :, None, None]


class ResidualBlock(nn.Module):
    def __init__(self, width_in: int, width: int, gated: bool, scratch: bool) -> None:
        super().__init__()
        stride = width // width_in
        self.conv1 = _convolution(width_in, width, 3, stride, scratch)
        self.conv2 = _convolution(width, width, 3, 1, scratch)
        self.gate = SqueezeExcitation(width) if gated else nn.Identity()
        self.downsample = (
            _convolution(width_in, width, 1, stride, scratch) if stride > 1 else nn.Identity()
        )

    def forward(self, x: Tensor) -> Tensor:
        change = self.gate(self.conv2(self.conv1(x).relu_()))
        return change.add_(self.downsample(x)).relu_()


class ResNet18(nn.Module):
    """The backbone. `gated` names the stages with gates: a frozen one would only multiply by 1."""

    def __init__(self, gated: range = range(0), scratch: bool = False) -> None:
        super().__init__()
        self.conv1 = _convolution(3, WIDTHS[0], 7, 2, scratch)
        self.stages = nn.ModuleList(
            nn.Sequential(
                ResidualBlock(WIDTHS[max(0, stage - 1)], width, stage in gated, scratch),
                ResidualBlock(width, width, stage in gated, scratch),
            )
            for stage, width in enumerate(WIDTHS)
        )

    def forward(self, x: Tensor, start: int = 0, stop: int = len(WIDTHS)) -> list[Tensor]:
        """Return the output of each stage from `start`, whose input `x` is, to before `stop`."""
        maps = [x if start else nn.functional.max_pool2d(self.conv1(x), 3, 2, 1).relu_()]
        for stage in range(start, stop):
            maps.append(self.stages[stage](maps[-1]))
        return maps[1:]


def channel_means(x: Tensor) -> Tensor:
    """Return each channel's mean by pooling, whose gradient keeps the channels-last layout."""
    return nn.functional.adaptive_avg_pool2d(x, 1).flatten(1)


def published_weights(weights: str) -> dict[str, Tensor]:
    """Load model.safetensors from the folder `weights`, or from that name on the model hub."""
    local, name = Path(weights).expanduser(), "model.safetensors"
    if local.is_dir():
        return safetensors.torch.load_file(local / name)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(weights, name)  # a gateway may have no link to ask the hub
    return safetensors.torch.load_file(
        cached if isinstance(cached, str) else hf_hub_download(weights, name)
    )


def load_pretrained(backbone: ResNet18, weights: str) -> None:
    try:
        published = published_weights(weights)
        for name, layer in backbone.named_modules():
            if isinstance(layer, nn.Conv2d):
                layer.load_state_dict(_folded(published, name))
    except Exception as error:  # the hub raises its HTTP library's errors too
        raise BadInput(
            f"cannot load ResNet-18 weights from {weights!r} ({repr(error)[:200]}): "
            "set model.weights to a folder that holds model.safetensors"
        ) from None


def _folded(published: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    """One convolution with its BatchNorm, found by the names that torchvision and timm use."""
    if name.startswith("stages."):
        _, stage, rest = name.split(".", 2)
        name = f"layer{int(stage) + 1}.{rest}"
    shortcut = name.endswith("downsample")
    conv, norm = (f"{name}.0", f"{name}.1") if shortcut else (name, name.replace("conv", "bn"))
    gain = published[f"{norm}.weight"] * torch.rsqrt(
        published[f"{norm}.running_var"] + _BATCH_NORM_EPSILON
    )
    return {
        "weight": published[f"{conv}.weight"] * gain[:, None, None, None],
        "bias": published[f"{norm}.bias"] - published[f"{norm}.running_mean"] * gain,
    }


def _convolution(width_in: int, width: int, size: int, stride: int, scratch: bool) -> nn.Module:
    conv = nn.Conv2d(width_in, width, size, stride, size // 2, bias=not scratch)
    return nn.Sequential(conv, nn.GroupNorm(_GROUPS, width)) if scratch else conv
