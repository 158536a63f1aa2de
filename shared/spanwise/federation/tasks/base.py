"""The base of every kind's `[model]` settings."""

from typing import ClassVar

from spanwise.settings import Settings


class ModelSettings(Settings):
    """A kind's settings, and the traits that other code asks for in place of the kind's name."""

    trained_by_gateways: ClassVar[bool] = True
    """Whether gateways train and serve it. If not, the user's own clients do."""
    takes_records: ClassVar[bool] = True
    """Whether its input is a period of measurements. If not, it is one camera frame."""
    multimodal: ClassVar[bool] = False
    """Whether one input joins records and frames. Its assessments then grade a structure."""
    captures_events: ClassVar[bool] = False
    """Whether it learns from triggered events, which need no labels."""
    default_personal: ClassVar[str] = "fine-tune"
    """What `method.personal = "auto"` means for it."""
    joint_fit: ClassVar[str | None] = None
    """The reason why DP-SGD cannot hide one record, if something is fitted to them all at once."""

    @property
    def is_linear(self) -> bool:
        """Whether it trains only a linear head, and so has no encoder."""
        return False

    @property
    def is_plug_in(self) -> bool:
        """Whether its network is a user's own module, whose encoder and head are not told apart."""
        return False

    @property
    def is_solved(self) -> bool:
        """Whether its head is solved from the sites' sums, and not trained by gradients."""
        return False

    @property
    def is_newer_than_0_1(self) -> bool:
        """Whether a node of release 0.1.0 would be unable to read these settings."""
        return self.is_solved

    @property
    def is_relative(self) -> bool:
        """Whether it measures each record against the structure's own healthy records."""
        return False
