"""What a task's model takes in and gives out. This travels inside every model file."""

from typing import Annotated, Literal

from pydantic import Field

from spanwise.federation.tasks.fusion import FusedModel
from spanwise.federation.tasks.images import ImageModel
from spanwise.federation.tasks.response import ResponseModel
from spanwise.federation.tasks.vibration import VibrationModel
from spanwise.settings import Settings


class TensorModel(Settings):
    """Named tensors that the user's own clients train. Gateways leave it alone."""

    kind: Literal["tensors"] = "tensors"


Model = Annotated[
    VibrationModel | ImageModel | ResponseModel | FusedModel | TensorModel,
    Field(discriminator="kind"),
]
