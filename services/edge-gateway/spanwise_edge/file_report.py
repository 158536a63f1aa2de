"""The owner's report from logger files, as `spanwise monitor` has judged them."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spanwise.analysis import reports as analyses
from spanwise.analysis.settings import StructureAnalysis
from spanwise.errors import BadInput, NotFound
from spanwise.federation.event_report import EventReport
from spanwise.federation.orders.site import PlaceReport, SiteReport, SiteSettings
from spanwise.federation.report_types import IncidentReport, StructureReport
from spanwise.monitoring.channels import is_modal
from spanwise.monitoring.findings import Episode, episodes
from spanwise.monitoring.settings import MonitorSettings
from spanwise.node.pages.formatting import in_zone
from spanwise.node.pages.language import Language, _, using
from spanwise.owner_reports import figures
from spanwise.owner_reports.contents import Section
from spanwise.owner_reports.document import on_structure
from spanwise.settings import parse
from spanwise.signals import units
from spanwise.signals.files import Options, read_blocks
from spanwise.structure_pages.channel_chart import Band, History
from spanwise.structure_pages.source import Channel, Values
from spanwise_edge.analysis.events.store import Event
from spanwise_edge.archive import Archive, series
from spanwise_edge.monitoring.replay import Replayed


class FileReport:
    """The writer of one report. `tables` is a gateway's config file, or a part of one."""

    def __init__(
        self,
        out: Path,
        paths: Sequence[Path],
        options: Options,
        structure: str,
        tables: dict[str, Any],
    ) -> None:
        if not out.parent.is_dir():
            raise BadInput(f"--report: there is no folder {out.parent}")
        if out.exists() and any(path.exists() and out.samefile(path) for path in paths):
            raise BadInput(f"--report would overwrite {out}, which it reads")
        sections = {key: tables[key] for key in ("structures", "analysis") if key in tables}
        site = parse(SiteSettings, sections, "--config")
        self._out, self._paths, self._options, self._name = out, paths, options, structure
        self._place = PlaceReport(**dict(site.structures.get(structure) or {}))
        self._fatigue = site.analysis[structure].fatigue if structure in site.analysis else {}
        self._histories: dict[str, History] = {}
        self._start, self._end = 0.0, 1.0

    def read(self, archive: Archive) -> None:
        """Read every column's history, while the files' archive is open."""
        sensors = archive.sensors(self._name)
        self._start = min((each.first for each in sensors), default=0)
        self._end = max([self._start + 1, *(each.last for each in sensors)])
        most = figures.steps(self._start, self._end)
        for name in series.channels(archive, self._name):
            self._histories[name.removesuffix("/")] = series.read(
                archive, self._name, name, most=most
            )

    def write(
        self,
        replayed: Replayed,
        events: Sequence[Event],
        settings: MonitorSettings,
        language: Language,
    ) -> None:
        for name, detail in self._fatigue.items():
            blocks = (block for path in self._paths for block in read_blocks(path, self._options))
            [counted] = analyses.fatigue(blocks, detail, None, [detail.source])
            if counted["damage"] is not None:
                span, sums = np.array([[self._start, self._end], [0, counted["damage"]]])
                self._histories[name] = Values("1", span, sums)
        analysis = StructureAnalysis(fatigue=self._fatigue)
        subject = JudgedFiles(replayed, self._histories, events, settings, analysis, self._place)
        with using(language), in_zone(self._place.time_zone or self._options.time_zone):
            remarks = [_("This report is made from files. Its present is the end of their data.")]
            if not replayed.dated:
                remarks.append(_("The files have no dates, so times count from 1970-01-01."))
            html = on_structure(Section(subject, self._start, self._end), time.time(), remarks)
        self._out.write_text(html, encoding="utf-8")


class JudgedFiles:
    """One structure's files, in the form that a report reads."""

    gateway: str | None = None

    def __init__(
        self,
        replayed: Replayed,
        histories: dict[str, History],
        events: Sequence[Event],
        settings: MonitorSettings,
        analysis: StructureAnalysis,
        place: PlaceReport,
    ) -> None:
        self.name, self.place = replayed.monitor.structure, place
        self._replayed, self._events, self._settings = replayed, events, settings
        self._histories, self._analysis = dict(histories), analysis
        self._modes = self._add_modes()
        self.status = self._status()

    def channels(self) -> list[Channel]:
        columns = [Channel(**each.to_json()) for each in self._replayed.channels]
        return columns + [Channel(name, "other") for name in self._analysis.fatigue]

    def modes(self) -> dict[str, float]:
        return self._modes

    def history(self, channel: str, start: float, end: float, most: int) -> History:
        if channel not in self._histories:
            raise NotFound(f"the column {channel!r} holds no value")
        return self._histories[channel]

    def outlook(self, channel: str, history: History) -> tuple[Band | None, list[str]]:
        found = self._replayed.monitor.outlook(channel, history.t.tolist())
        if found is None:
            return None, []
        low, high = (units.from_si(np.array(e), history.unit) for e in (found.low, found.high))
        return Band(history.t, low, high), found.notes

    def incidents(self) -> list[IncidentReport]:
        return list(map(self._incident, episodes(self._replayed.changes)))

    def events(self, limit: int | None) -> list[EventReport]:
        return [EventReport.model_validate(each.to_json()) for each in self._events]

    def site(self) -> SiteReport:
        given = SiteSettings(limits=self._settings.limits, analysis={self.name: self._analysis})
        return SiteReport(version=1, settings=given.to_json())

    def _add_modes(self) -> dict[str, float]:
        monitor, found = self._replayed.monitor, defaultdict(list)
        for group in filter(is_modal, monitor.memory.recent):
            for row in monitor.history(group, -math.inf, math.inf):
                for name in row.values.keys() - self._histories.keys():
                    found[name].append((row.t, row.values[name]))
        self._histories |= {name: Values("Hz", *np.transpose(rows)) for name, rows in found.items()}
        return {name: rows[-1][1] for name, rows in found.items()}

    def _incident(self, episode: Episode) -> IncidentReport:
        first, worst = episode.first, episode.worst
        return IncidentReport(
            id=f"{first.t:.0f}",
            structure=self.name,
            kind=worst.kind,
            level=worst.level or self._settings.grades.level(worst.source),
            active=episode.cleared is None,
            since=first.since,
            opened=first.t,
            latest=episode.cleared or episode.latest.t,
            summary=worst.summary,
            cause=worst.cause,
            worst_t=worst.t,
            channels=first.channels + worst.channels,
        )

    def _status(self) -> StructureReport:
        """Files hold no verdicts, so every structural incident counts towards the grade."""
        replayed, levels = self._replayed, list(self._settings.grades.levels)
        ranks = [levels.index(i.level or "") for i in self.incidents() if i.kind == "structure"]
        rank = max(ranks, default=0 if replayed.state == "normal" else None)
        return StructureReport(
            structure=self.name,
            state=replayed.state,
            grade=None if rank is None else levels[rank],
            rank=rank,
            levels=levels,
            baseline={"to": replayed.baseline_end if replayed.monitor.baselines else None},
        )
