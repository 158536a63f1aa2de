"""Shows what a gateway would make of a captured MQTT message. Nothing is stored."""

import math
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spanwise_cli.options import given
from spanwise_cli.output import AsJson, emit, progress, table
from spanwise_cli.pipes import piped_in

if TYPE_CHECKING:
    from spanwise.signals.types import Measurement
    from spanwise_edge.ingest.settings import IngestSettings

app = typer.Typer()

_COLUMNS = ("structure", "sensor", "kind", "channel", "t", "rate_hz", "samples", "unit", "values")
_SHOWN_VALUES = 4


@app.command()
def decode(
    topic: Annotated[str, typer.Argument(help="The topic that the message came on.")],
    file: Annotated[
        Path, typer.Argument(help="Its payload; - reads standard input.", callback=piped_in)
    ],
    config: Annotated[Path | None, typer.Option(help="Use this gateway's mappings.")] = None,
    preset: Annotated[str | None, typer.Option(help="Or try a preset, such as openeew.")] = None,
    unit: Annotated[str | None, typer.Option(help="The unit, for a preset.")] = None,
    rate: Annotated[
        float | None, typer.Option(metavar="HZ", help="The rate, for a preset.")
    ] = None,
    metadata: Annotated[
        Path | None,
        typer.Option(help="The payload of the device's metadata topic.", callback=piped_in),
    ] = None,
    birth: Annotated[
        Path | None,
        typer.Option(help="The payload of a Sparkplug device's birth message.", callback=piped_in),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show what a captured MQTT message decodes to, in SI units, or why it does not."""
    from spanwise.errors import BadInput
    from spanwise_edge.ingest.decoder import Batch, Decoder
    from spanwise_edge.ingest.decoder_state import DecoderState
    from spanwise_edge.ingest.message import Message

    if (config and preset) or (preset is None and (unit or rate)):
        raise BadInput("give --config, or --preset with its --unit and --rate, but not both")
    decoder, batch = Decoder(_settings(config, preset, topic, unit, rate), DecoderState()), Batch()
    if metadata is not None:
        decoder.keep_metadata(topic, metadata.read_bytes())
    if birth is not None:
        birth_topic = topic.replace("DATA/", "BIRTH/", 1)
        decoder.decode(Message(birth_topic, birth.read_bytes(), time.time()), Batch())
    decoder.decode(message := Message(topic, file.read_bytes(), time.time()), batch)

    rows = [row for item in batch.measurements for row in _rows(item)]
    labels = [{"structure": s} | one.model_dump(exclude_none=True) for s, one, _ in batch.labels]
    problems = [reject.reason for reject in batch.rejects]
    if message.missing:
        progress(f"missing values, which are null in the message: {message.missing}")
    if not (rows or labels or message.missing):
        raise BadInput(problems[0] if problems else "the message holds nothing for this gateway")
    for problem in problems:
        progress(f"left out: {problem}")
    if labels:
        text = table(list(labels[0]), [list(label.values()) for label in labels])
    else:
        text = table(_COLUMNS, map(_cells, rows))
    emit({"channels": rows, "labels": labels, "problems": problems}, as_json, text)


def _settings(
    config: Path | None, preset: str | None, topic: str, unit: str | None, rate_hz: float | None
) -> "IngestSettings":
    from spanwise.settings import load, parse
    from spanwise_edge.ingest.presets import PRESETS
    from spanwise_edge.ingest.settings import IngestSettings

    if config is not None:
        from spanwise_edge.config import GatewayConfig

        return load(GatewayConfig, config).ingest
    if preset is None:
        return IngestSettings()
    mapping = given(topic=topic, preset=preset, structure="structure", unit=unit, rate_hz=rate_hz)
    names_sensors = {"sensor_at", "records_at"} & PRESETS.get(preset, {}).keys()
    if preset not in ("senml", "sparkplug") and not names_sensors:
        mapping["sensor"] = "sensor"
    return parse(IngestSettings, {"mappings": [mapping]}, f"--preset {preset}")


def _rows(item: "Measurement") -> list[dict[str, Any]]:
    from spanwise.signals.types import Frame, Reading
    from spanwise.signals.units import in_si

    names = {"structure": item.structure, "sensor": item.sensor}
    if isinstance(item.value, Frame):
        return [names | {"kind": "image", "t": item.value.t, "sha256": item.value.sha256}]
    if isinstance(item.value, Reading):
        reading = in_si(item.value)
        fields = {"t": reading.t, "samples": 1, "unit": reading.unit, "values": [reading.value]}
        return [names | {"kind": "reading"} | fields]
    record = in_si(item.value)
    return [
        names
        | {"kind": "vibration", "channel": channel, "t": record.start, "rate_hz": record.rate_hz}
        | {
            "samples": len(row),
            "unit": unit,
            "values": [v if math.isfinite(v) else None for v in row],
        }
        for channel, unit, row in zip(
            record.channels, record.units, record.samples.tolist(), strict=True
        )
    ]


def _cells(row: dict[str, Any]) -> list[Any]:
    values = row.get("values", [])
    shown = " ".join(
        "null" if value is None else f"{value:.6g}" for value in values[:_SHOWN_VALUES]
    )
    readable = {
        "t": datetime.fromtimestamp(row["t"], UTC).isoformat(timespec="milliseconds"),
        "values": row.get("sha256") or shown + (" …" if len(values) > _SHOWN_VALUES else ""),
    }
    return [(row | readable).get(column) for column in _COLUMNS]
