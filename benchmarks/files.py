"""Speed and memory of reading large CSV files, beside pyarrow's own reader.

Usage: python benchmarks/files.py FOLDER [MEGABYTES] [STYLE...]
"""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from spanwise.signals.files import Options, read_blocks
from spanwise.signals.inspection import inspect_blocks

ROWS = 200_000
STYLES = ("bare", "seconds", "iso", "german")


def write(path, style, megabytes):
    values = np.random.default_rng(0).normal(size=(8, ROWS)).round(5)
    columns = {f"a{i} (g)": pa.array(column).cast(pa.string()) for i, column in enumerate(values)}
    if style == "german":
        columns = {name: pc.replace_substring(text, ".", ",") for name, text in columns.items()}
    with path.open("wb") as file:
        first = 0
        while file.tell() < megabytes * 1e6:
            millis = 5 * np.arange(first, first + ROWS)
            stamps = pa.array(1_800_000_000_000 + millis, pa.timestamp("ms")).cast(pa.string())
            if style == "german":
                parts = r"^(\d+)-(\d+)-(\d+)"
                stamps = pc.replace_substring_regex(stamps, parts, r"\3.\2.\1")
            clock = {"bare": {}, "seconds": {"time (s)": millis / 1000}}.get(
                style, {"time": stamps}
            )
            options = pyarrow.csv.WriteOptions(
                include_header=not first,
                delimiter=";" if style == "german" else ",",
                quoting_style="none",
            )
            pyarrow.csv.write_csv(pa.table(clock | columns), file, options)
            first += ROWS


def arrow_options(style):
    german = style == "german"
    parse = pyarrow.csv.ParseOptions(delimiter=";" if german else ",")
    convert = pyarrow.csv.ConvertOptions(decimal_point="," if german else ".")
    return parse, convert


def arrow(path, style):
    return sum(len(b) for b in pyarrow.csv.open_csv(path, None, *arrow_options(style)))


def arrow_whole(path, style):
    return len(pyarrow.csv.read_csv(path, None, *arrow_options(style)))


def blocks(path, style):
    return sum(len(block.t) for block in read_blocks(path, Options(rate_hz=200)))


def inspect(path, style):
    found = inspect_blocks(read_blocks(path, Options(rate_hz=200)))
    return found.summary()["channels"][0]["samples"]


def measure(reader, path, style):
    """Measure one reader. Call it in a new process, so that the peak memory is its own."""
    cpu_s, wall_s = time.process_time(), time.perf_counter()
    rows = {f.__name__: f for f in (arrow, arrow_whole, blocks, inspect)}[reader](path, style)
    cpu_s, wall_s = time.process_time() - cpu_s, time.perf_counter() - wall_s
    print(json.dumps([rows, cpu_s, wall_s, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss]))


def main(folder, megabytes="200", *styles):
    for style in styles or STYLES:
        path = Path(folder, f"{style}.csv")
        subprocess.run([sys.executable, __file__, "--write", path, style, megabytes], check=True)
        size_mb = path.stat().st_size / 1e6
        for reader in ["arrow_whole"] * (size_mb < 500) + ["arrow", "blocks", "inspect"]:
            output = subprocess.check_output(
                [sys.executable, __file__, "--read", reader, path, style]
            )
            rows, cpu_s, wall_s, peak_kb = json.loads(output)
            print(
                f"{style:8} {reader:11} {rows} rows, {size_mb / cpu_s:4.0f} MB per CPU-second, "
                f"{size_mb / wall_s:4.0f} MB/s, peak {peak_kb / 1024:.0f} MiB"
            )
        path.unlink()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--write", path, style, megabytes]:
            write(Path(path), style, float(megabytes))
        case ["--read", *arguments]:
            measure(*arguments)
        case arguments:
            main(*arguments)
