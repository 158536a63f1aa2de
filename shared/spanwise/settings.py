"""Settings as small validated values, and the TOML files that hold them."""

import ipaddress
import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    SecretStr,
    ValidationError,
    ValidationInfo,
)

from spanwise.errors import BadInput

M = TypeVar("M", bound=BaseModel)


class Settings(BaseModel):
    """The base class of settings, which are immutable and refuse an unknown key."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def _check_text(text: str) -> str:
    if not 0 < len(text) <= 200 or not text.isprintable():
        raise ValueError("must be 1 to 200 printable characters")
    return text


def _check_name(name: str) -> str:
    _check_text(name)
    if set(name) & set("/\\+#") or name != name.strip() or name in (".", ".."):
        raise ValueError("a name is part of topics and URLs: no / \\ + # or outer spaces")
    return name


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    return (info.context or {}).get("folder", Path()) / path.expanduser()


class FileSecret(SecretStr):
    """A secret that is read from its file at each use, so it can be rotated while running."""

    def __init__(self, path: Path) -> None:
        self.path = path
        super().__init__(self.get_secret_value())

    def get_secret_value(self) -> str:
        return self.path.read_text(encoding="utf-8-sig").strip()


def _read_secret(value: Any, info: ValidationInfo) -> Any:
    match value:
        case {"file": str(file)}:
            path = _beside_config(Path(file), info)
            try:
                return FileSecret(path)
            except OSError as error:
                raise ValueError(f"cannot read {path}: {error.strerror}") from None
        case {"env": str(variable)}:
            if variable not in os.environ:
                raise ValueError(f"the environment variable {variable} is not set")
            return os.environ[variable]
    return value


Text = Annotated[str, AfterValidator(_check_text)]
"""A short line in any script, such as a label."""

Name = Annotated[str, AfterValidator(_check_name)]
"""The name of a task, node, user, structure or sensor."""

LocalPath = Annotated[Path, AfterValidator(_beside_config)]
"""A path that, when relative, starts at the folder of its config file."""

Secret = Annotated[SecretStr, BeforeValidator(_read_secret)]
"""A secret, written as a string, `{ file = "PATH" }` or `{ env = "NAME" }`."""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def refuse_plaintext(host: str, secure: bool, plaintext: bool, remedy: str) -> None:
    """Raise ValueError for a link off loopback that has neither TLS nor `plaintext`."""
    if not (secure or plaintext or is_loopback(host)):
        raise ValueError(
            f"{host} is not loopback, so secrets would cross a network in the clear: {remedy}, "
            "or set plaintext = true where something else protects the link"
        )


def describe(problems: Iterable[Mapping[str, Any]]) -> str:
    """Return Pydantic's errors as one line, without the input, which may be secret or huge."""
    lines = []
    for problem in list(problems)[:5]:
        place = ".".join(map(str, problem["loc"]))
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            message = "no such setting"
        lines.append(f"{place}: {message}" if place else message)
    return "; ".join(lines)


def parse(kind: type[M], value: Any, source: str, folder: Path = Path()) -> M:
    """Validate a mapping or JSON text; `source` names it in the error."""
    validate = kind.model_validate_json if isinstance(value, str | bytes) else kind.model_validate
    try:
        return validate(value, context={"folder": folder})
    except ValidationError as error:
        raise BadInput(f"{source}: {describe(error.errors())}") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path} is not valid TOML: {error}") from None


def load(kind: type[M], path: Path) -> M:
    return parse(kind, read_toml(path), str(path), path.resolve().parent)


def overlay(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with `changes` applied, table by table."""
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = overlay(base[key], value) if nested else value
    return merged
