"""The settings for compressing updates and versions."""

import math

from pydantic import Field, field_validator

from spanwise.federation.codecs import CODECS
from spanwise.federation.codecs.low_rank import MOST_RANK
from spanwise.settings import Settings

_BYTES_A_VALUE = {"none": 4.0, "int8": 1.0, "tight": 0.04}
"""What `auto` chooses among, gentlest first."""


class Compression(Settings):
    codec: str = "auto"
    bits: int = Field(default=8, ge=3, le=8)
    keep: float = Field(default=0.1, gt=0, le=1)
    """The share of the values that `top-k` sends."""
    threshold: float = Field(default=2.0, ge=0)
    """The least that `threshold` sends, in root mean squares of the update."""
    rank: int = Field(default=16, ge=1, le=MOST_RANK)

    @field_validator("codec")
    @classmethod
    def _is_known(cls, codec: str) -> str:
        known = ["auto", "none", *CODECS]
        if codec not in known:
            raise ValueError(f"no codec {codec!r}: choose from {', '.join(known)}")
        return codec

    @property
    def is_sparse(self) -> bool:
        """Whether most of an update is held back for later ones. `auto` looks after itself."""
        return self.codec in CODECS and not CODECS[self.codec].faithful

    def within(
        self, allowance_bytes: float | None, values: int, dense: bool = False
    ) -> "Compression":
        """Resolve `auto` to the gentlest codec that fits, or else the hardest that is sound."""
        if self.codec != "auto":
            return self
        ladder = [Compression(codec=codec) for codec in _BYTES_A_VALUE]
        sound = [rung for rung in ladder if not (dense and rung.is_sparse)]
        room = math.inf if allowance_bytes is None else allowance_bytes
        return next((r for r in sound if _BYTES_A_VALUE[r.codec] * values <= room), sound[-1])
