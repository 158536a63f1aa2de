"""Writes the dashboards' JSON: `python deploy/grafana/generate.py [FOLDER]`.

Every query takes the `max` over what is not named, since each cloud replica gives the same series.
"""

import json
import sys
from pathlib import Path
from typing import Any

from grafana_foundation_sdk.cog.encoder import JSONEncoder
from panels import GREY, board, count, lines, rows, timeline

CONDITION = {
    0: ("good", "green"),
    1: ("not judged", GREY),
    2: ("watch", "yellow"),
    3: ("warning", "orange"),
    4: ("alarm", "red"),
}
HEALTH = {
    -1: ("not judged", GREY),
    0: ("ok", "green"),
    1: ("silent", "yellow"),
    2: ("faulty", "orange"),
}
JUDGED = {0: ("not judged", GREY), 1: ("judged", "blue")}
CONTACT = {0: ("out of contact", GREY), 1: ("in contact", "green")}


def by(labels: str, metric: str, chosen: str | None = None) -> str:
    """`chosen` is the dashboard's variable. Quoted so, a name may hold any character."""
    selector = f"{{{chosen}=${{{chosen}:doublequote}}}}" if chosen else ""
    return f"max by ({labels}) (spanwise_{metric}{selector})"


def fleet() -> Any:
    condition = by("structure", "structure_condition")
    incidents = by("gateway, structure, kind", "incidents")
    sensors = by("structure, sensor", "sensor_health")
    channels = by("gateway, structure, channel", "channel_judged")
    states = by("gateway, structure, state", "structure_state")
    panels = [
        count("Structures that need attention", f"sum({condition} >= bool 2)", "red"),
        count("Structures that cannot be judged", f"sum({condition} == bool 1)", "blue"),
        count("Structures that are good", f"sum({condition} == bool 0)", "green"),
        count("Sensors silent or faulty", f"sum({sensors} > bool 0)", "orange"),
        timeline("Grades", "{{structure}}", condition, CONDITION),
        rows("States", states, None),
        lines("Incidents with no verdict", "none", {"{{kind}}": f"sum by (kind) ({incidents})"}),
        lines("Structures in each state", "none", {"{{state}}": f"sum by (state) ({states})"}),
        lines(
            "Channels that are not judged",
            "none",
            {"{{structure}}": f"sum by (structure) ({channels} == bool 0)"},
        ),
    ]
    return board("fleet", "fleet", panels)


def structure() -> Any:
    def own(labels: str, metric: str) -> str:
        return by(labels, metric, "structure")

    values, no_values = own("channel, unit", "channel_value"), "Its gateway sends no trends"
    modes = own("gateway, mode", "mode_hertz")
    panels = [
        timeline("Grade", "{{gateway}}", own("gateway", "structure_condition"), CONDITION, 12),
        timeline("Sensor health", "{{sensor}}", own("sensor", "sensor_health"), HEALTH, 12),
        timeline("Channels", "{{channel}}", own("channel", "channel_judged"), JUDGED),
        lines("Latest values", "none", {"{{channel}}, {{unit}}": values}, no_values),
        rows("Latest value of each channel", values, "value"),
        lines("Natural frequencies", "hertz", {"{{mode}}": modes}, "No mode is tracked"),
        lines(
            "Temperature",
            "celsius",
            {"{{gateway}}": own("gateway", "temperature_celsius")},
            "No thermometer",
        ),
        lines(
            "Frequencies against their mean over a day",
            "percentunit",
            {"{{mode}}": f"{modes} / {_daily_mean()} - 1"},
            "No mode is tracked",
        ),
        lines("Incidents with no verdict", "none", {"{{kind}}": own("kind", "incidents")}),
        rows("State", own("gateway, state", "structure_state"), None),
        rows("Last report", own("gateway", "structure_report_age_seconds"), "age", "s"),
    ]
    return board("structure", "one structure", panels, ("structure", "spanwise_structure_state"))


def _daily_mean() -> str:
    series = "spanwise_mode_hertz{structure=${structure:doublequote}}"
    return f"max by (gateway, mode) (avg_over_time({series}[1d]))"


def federation() -> Any:
    def own(labels: str, metric: str) -> str:
        return by(labels, metric, "task")

    accuracy = {"mean": own("task", "accuracy"), "{{node}}": own("node", "node_accuracy")}
    spent = {
        "{{task}}, {{node}}": by("task, node", "privacy_spent_epsilon"),
        "{{task}}, budget": by("task", "privacy_budget_epsilon"),
    }
    panels = [
        lines("Versions", "none", {"{{which}}": own("which", "version")}),
        lines("Accuracy of the stable version", "percentunit", accuracy, "No gateway has voted"),
        lines("Staleness, in versions", "none", {"{{node}}": own("node", "staleness_versions")}),
        lines("Shares of the latest merge", "percentunit", {"{{node}}": own("node", "share")}),
        lines("Version in use", "none", {"{{node}}": own("node", "node_serving_version")}),
        lines("Cannot train (1)", "none", {"{{node}}": own("node", "node_training_problem")}),
        lines("Bytes a day, all tasks", "decbytes", _daily_bytes("role")),
        lines("Privacy spent (ε), all tasks", "none", spent, "No task has a privacy budget"),
    ]
    return board("federation", "federation", panels, ("task", "spanwise_task_rounds"))


def links() -> Any:
    up = by("node", "node_up")
    unsent = f"sum by (node) ({by('node, task', 'node_unsent_updates')})"
    panels = [
        timeline("Contact", "{{node}}", up, CONTACT),
        lines("Time since last heard", "s", {"{{node}}": by("node", "node_silent_seconds")}),
        lines("Updates waiting to be sent", "none", {"{{node}}": unsent}),
        lines("Bytes a day", "decbytes", _daily_bytes("node")),
        rows(
            "Time in contact",
            "max by (node) (avg_over_time(spanwise_node_up[$__range]))",
            "share",
            "percentunit",
        ),
    ]
    return board("links", "links", panels)


def _daily_bytes(label: str) -> dict[str, str]:
    return {
        f"{{{{{label}}}}}, {way}": f"sum by ({label}) (max by (node, role) "
        f"(increase(spanwise_node_{way}_bytes_total[1d])))"
        for way in ("sent", "received")
    }


def main(folder: Path) -> None:
    for make in (fleet, structure, federation, links):
        text = json.dumps(make(), cls=JSONEncoder, indent=2, sort_keys=True, ensure_ascii=False)
        (folder / f"{make.__name__}.json").write_text(f"{text}\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "dashboards")
