"""The CPU time and memory that a gateway takes to learn from an imported year of hourly gauges.

python benchmarks/monitor_import.py [GAUGES]
"""

import resource
import sys
import time
from pathlib import Path

import numpy as np

from spanwise_edge.archive.chunks import series_chunk

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.sensors import T0, reading
from support.watching import Rig

names = [f"g{number}" for number in range(int(sys.argv[1]) if sys.argv[1:] else 120)]
rig, rng, hours = Rig(), np.random.default_rng(0), np.arange(-8760.0, 0)
air = 12 + 10 * np.sin(2 * np.pi * hours / 8760) + 4 * np.sin(2 * np.pi * hours / 24)
air += rng.normal(0, 0.3, air.size)
t = T0 + 3600 * hours
with rig.archive.database.write() as db:
    rig.archive.add_chunks(db, [series_chunk("bridge", "air", "degC", t, air)])
    for name in names:
        mm = rng.normal(0.05 * air, 0.01)
        rig.archive.add_chunks(db, [series_chunk("bridge", name, "mm", t, mm)])
rig.archive.note_import("bridge", t[0], t[-1])

started = time.process_time()
rig.wait(1)
rig.send(reading(0, air[-1]), *(reading(0, 0.05 * air[-1], name, "mm") for name in names))
judged = sum(channel.judged for channel in rig.monitor.channels("bridge"))
peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(f"{judged} judged after {time.process_time() - started:.1f} CPU-s; {peak_mb:.0f} MB at most")
