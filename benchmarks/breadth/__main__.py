"""CPU time of each feature through each interface, at a usual size and at ten times that.

python benchmarks/breadth [files] [analysis] [learning] [gateway] [office] [cloud]
"""

import logging
import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # idle threads spin, which would count as work
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is compiled
sys.path += [str(Path(__file__).parents[1]), str(Path(__file__).parents[2] / "tests")]

from stopwatch import SCALES, Stopwatch, spanwise, table

logging.getLogger("spanwise_edge").setLevel(logging.ERROR)
spanwise("--help")
watches = [Stopwatch() for _ in SCALES]
for part in sys.argv[1:] or ("files", "analysis", "learning", "gateway", "office", "cloud"):
    for scale, watch in zip(SCALES, watches, strict=True):
        with tempfile.TemporaryDirectory() as folder:
            import_module(f"of_{part}").measure(watch, Path(folder), scale)
print(table(*watches))
