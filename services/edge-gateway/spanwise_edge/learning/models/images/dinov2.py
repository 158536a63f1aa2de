"""DINOv2's small vision transformer (Oquab et al., 2024), always frozen."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from spanwise.errors import BadInput
from spanwise.federation.tasks.images import PATCH_PX
from spanwise_edge.learning.models.images.resnet import published_weights

WIDTH = 384
LAYERS = 9
"""Of its 12. The ninth tells defects apart at least as well as the last, and sooner."""
_HEADS = 6
_PUBLISHED_PATCHES = 37
_EPSILON = 1e-6
_FEW_TOKENS = 256


def attend(heads: Tensor) -> Tensor:
    """Return the attention of queries, keys and values, shaped (3, rows, heads, tokens, width).

    For few tokens in bfloat16 on a CPU, plain products take two thirds of the time of torch's fused
    kernel. Centring the keys changes no answer, and keeps the logits small enough for so few bits.
    """
    if not (heads.dtype == torch.bfloat16 and heads.is_cpu and heads.shape[3] <= _FEW_TOKENS):
        return functional.scaled_dot_product_attention(*heads)
    queries, keys, values = heads.contiguous()
    logits = (queries * heads.shape[4] ** -0.5) @ (keys - keys.mean(2, keepdim=True)).mT
    return logits.softmax(-1) @ values


class TransformerBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(WIDTH, _EPSILON)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.norm2 = nn.LayerNorm(WIDTH, _EPSILON)
        self.widen = nn.Linear(WIDTH, 4 * WIDTH)
        self.narrow = nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        heads = self.qkv(self.norm1(tokens)).unflatten(2, (3, _HEADS, WIDTH // _HEADS))
        attended = attend(heads.permute(2, 0, 3, 1, 4))
        tokens = tokens + self.mix(attended.transpose(1, 2).flatten(2))
        return tokens + self.narrow(functional.gelu(self.widen(self.norm2(tokens))))


class DinoV2(nn.Module):
    """The first `layers` layers, for tiles of `size_px`, which is a multiple of 14."""

    def __init__(self, size_px: int, layers: int = LAYERS) -> None:
        super().__init__()
        self.side: int = size_px // PATCH_PX
        self.patches = nn.Conv2d(3, WIDTH, PATCH_PX, PATCH_PX)
        self.class_token = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.positions = nn.Parameter(torch.zeros(1, self.side**2, WIDTH))
        self.blocks = nn.Sequential(*(TransformerBlock() for _ in range(layers)))
        self.norm = nn.LayerNorm(WIDTH, _EPSILON)

    def forward(self, scaled: Tensor) -> Tensor:
        """Return normalised tokens, shaped (rows, 1 + patches, WIDTH). The class token is first,
        and the patches follow row by row."""
        patches = self.patches(scaled).flatten(2).transpose(1, 2) + self.positions
        tokens = torch.cat([self.class_token.expand(patches.shape[0], -1, -1), patches], 1)
        return self.norm(self.blocks(tokens))

    def load_pretrained(self, weights: str) -> None:
        try:
            self.load_state_dict(self._converted(published_weights(weights)))
        except Exception as error:  # the hub raises its HTTP library's errors too
            raise BadInput(
                f"cannot load DINOv2 weights from {weights!r} ({repr(error)[:200]}): "
                "set model.weights to a folder that holds model.safetensors"
            ) from None

    def _converted(self, published: dict[str, Tensor]) -> dict[str, Tensor]:
        """Resample the positions to this size, and fold each layer scale into the layer before."""
        first, grid = published["embeddings.position_embeddings"].split(
            [1, _PUBLISHED_PATCHES**2], 1
        )
        grid = grid.transpose(1, 2).unflatten(2, (_PUBLISHED_PATCHES, _PUBLISHED_PATCHES))
        grid = functional.interpolate(grid, (self.side, self.side), mode="bicubic")
        own = {
            "class_token": published["embeddings.cls_token"] + first,
            "positions": grid.flatten(2).transpose(1, 2),
        }
        for part in ("weight", "bias"):
            own[f"patches.{part}"] = published[f"embeddings.patch_embeddings.projection.{part}"]
            own[f"norm.{part}"] = published[f"layernorm.{part}"]
            for index in range(len(self.blocks)):
                prefix = f"encoder.layer.{index}."
                layer = {
                    name.removeprefix(prefix).removesuffix(f".{part}"): values
                    for name, values in published.items()
                    if name.startswith(prefix) and name.endswith((part, "lambda1"))
                }
                own |= {f"blocks.{index}.{name}.{part}": v for name, v in _block(layer).items()}
        return own


def _block(layer: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return one block's weights, or its biases, from the published ones."""

    def scaled(name: str, scale: str) -> Tensor:
        gains = layer[f"{scale}.lambda1"]
        return layer[name] * (gains[:, None] if layer[name].ndim == 2 else gains)

    return {
        "norm1": layer["norm1"],
        "qkv": torch.cat([layer[f"attention.attention.{n}"] for n in ("query", "key", "value")]),
        "mix": scaled("attention.output.dense", "layer_scale1"),
        "norm2": layer["norm2"],
        "widen": layer["mlp.fc1"],
        "narrow": scaled("mlp.fc2", "layer_scale2"),
    }
