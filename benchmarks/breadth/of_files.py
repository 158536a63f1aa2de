"""A logger's file: looked at, monitored, stored, exported and backed up."""

import gzip
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import soundfile
from openpyxl import Workbook

from spanwise.signals.files import read_record, write_csv
from spanwise.signals.modes import find_modes
from spanwise_sim.fleets.bridges import bridge

START = 1_790_000_000


def measure(watch, folder, scale):
    rng = np.random.default_rng(77)
    site = replace(bridge("continuous", rng), rate_hz=100.0)
    record = replace(site.record(1200 * scale, 12, {}, rng), start=START)
    csv, config = folder / "deck.csv", folder / "gateway.toml"
    config.write_text('name = "bench"')
    watch.time("Python", "`write_csv`, 20 minutes", lambda: write_csv(csv, record), 3)
    watch.time("Python", "`read_record`", lambda: read_record(csv), 3)
    watch.time("Python", "`find_modes`", lambda: find_modes(record.samples, record.rate_hz), 3)
    watch.command("`inspect`, 20 minutes", "inspect", csv)
    with gzip.open(folder / "deck.csv.gz", "wb", compresslevel=1) as packed:
        packed.write(csv.read_bytes())
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(csv), folder / "deck.parquet")
    soundfile.write(folder / "deck.wav", record.samples.T, round(record.rate_hz), "FLOAT")
    for name, suffix in {"gzip": "csv.gz", "Parquet": "parquet", "WAV": "wav"}.items():
        read = partial(read_record, folder / f"deck.{suffix}")
        watch.time("Python", f"`read_record`, the same in {name}", read, 3)
    watch.command("`inspect --plot`", "inspect", csv, "--plot", folder / "deck.png")
    watch.command("`monitor`", "monitor", csv, "--baseline", 0.6)
    watch.command("`import`", "import", config, csv, "--structure", "bridge")
    watch.command("`export`", "export", config, "--structure", "bridge", "--out", folder / "out")
    watch.command("`backup`", "backup", "gateway", config, folder / "copy.db")
    watch.command("`restore`", "restore", "gateway", config, folder / "copy.db", "--replace")

    hours = np.datetime64("2016-01-01T00") + np.arange(8760 * scale)
    loads = rng.normal(5000, 900, (len(hours), 4)).round(1).tolist()
    rows = [[*t.timetuple()[:4], *row] for t, row in zip(hours.tolist(), loads, strict=True)]
    header = ["year", "month", "day", "hour", *(f"cable {n} (kN)" for n in range(4))]
    lines = [[*map(str, row[:4]), *(f"{load:,}" for load in row[4:])] for row in rows]
    csv.write_text("\n".join(map("\t".join, [header, *lines])))
    watch.command("`inspect`, a year of hours with thousands marks", "inspect", csv)
    book = Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in (header, *rows):
        sheet.append(row)
    book.save(folder / "loads.xlsx")
    watch.command("`inspect`, the same in Excel", "inspect", folder / "loads.xlsx")
