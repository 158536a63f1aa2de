"""The table of kinds of model. A model's settings travel inside every model file."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from spanwise.federation.tasks.base import ModelSettings
from spanwise.federation.tasks.fusion import FusedModel
from spanwise.federation.tasks.images import ImageModel
from spanwise.federation.tasks.response import ResponseModel
from spanwise.federation.tasks.vibration import VibrationModel
from spanwise.federation.tasks.windows import WindowModel


class TensorModel(ModelSettings):
    """Named tensors that the user's own clients train. Gateways leave it alone."""

    trained_by_gateways = False

    kind: Literal["tensors"] = "tensors"


_Kinds = VibrationModel | ImageModel | ResponseModel | FusedModel | WindowModel | TensorModel
"""The table of kinds: a new one is added here."""

Model = Annotated[_Kinds, Field(discriminator="kind")]
MODELS: dict[str, type[ModelSettings]] = {
    settings.model_fields["kind"].default: settings for settings in get_args(_Kinds)
}
