"""False incidents and 2% drops caught, on a simulated year of different bridges.

python benchmarks/monitor_year.py [--seed N] [--bridges N]
"""

import argparse
import copy
from collections import Counter

import numpy as np
from monitor_faults import new_monitor

from spanwise.monitoring import baseline
from spanwise.monitoring.channels import MODES
from spanwise.monitoring.findings import Finding
from spanwise_cloud.climate import pool
from spanwise_sim.fleets.seasons import bridge_years

HOURS, MONTH_H = 8760, 730
DROPS = 12


def feed(monitor, bridge, hour, factor=1.0, seen_c=None):
    """One hour; the year repeats. With `seen_c`, other temperatures are not judged."""
    celsius = float(bridge.temperature_c[hour % HOURS])
    values = {"air": (celsius, "degC")}
    known = seen_c is None or seen_c[0] <= celsius <= seen_c[1]
    if known:
        hz = (bridge.frequencies_hz[:, hour % HOURS] * factor).tolist()
        values |= {f"f{i}": (value, "Hz") for i, value in enumerate(hz)}
    was_changed = monitor.state == "changed"
    changes = monitor.readings(bridge.t[0] + 3600.0 * hour, values)
    raised = any(isinstance(c, Finding) and c.kind == "structure" for c in changes)
    return raised and not was_changed, not known or monitor.memory.recent[MODES].state != "normal"


def learned(bridge, hours):
    monitor = new_monitor()
    for hour in hours:
        feed(monitor, bridge, hour)
    return monitor


def run(bridge, learn, watched, prior, rng, drop, seen_only=False):
    monitor = learned(bridge, learn)
    monitor.freeze(MODES, np.inf)
    monitor.use_fleet(prior)
    seen = bridge.temperature_c[np.array(learn) % HOURS]
    seen_c = (seen.min(), seen.max()) if seen_only else None
    onsets = set(rng.choice(watched[24:-24], DROPS, replace=False).tolist())
    counts = Counter(hours=len(watched), drops=DROPS)
    for hour in watched:
        if hour in onsets and monitor.state != "changed":
            fork = copy.deepcopy(monitor)
            day = range(hour, hour + 24)
            counts["caught"] += any(feed(fork, bridge, h, 1 - drop, seen_c)[0] for h in day)
        raised, unknown = feed(monitor, bridge, hour, seen_c=seen_c)
        counts.update(false=raised, unknown=unknown)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--bridges", type=int, default=50)
    parser.add_argument("--drop", type=float, default=0.02)
    arguments = parser.parse_args()
    bridges = bridge_years(arguments.bridges, arguments.seed)
    rng = np.random.default_rng(arguments.seed)
    told = [
        baseline.temperature_behaviour(
            learned(bridge, range(HOURS)).history(MODES, -np.inf, np.inf)
        )
        for bridge in bridges
    ]
    winter = range(HOURS // 2), range(HOURS // 2, HOURS)
    summer = range(4344, 4680), range(4680, 4344 + HOURS)
    print("baseline | bridges | false a month | caught in a day | hours unknown")
    for name, (learn, watched), kind in (
        ("January to June, alone", winter, "alone"),
        ("2 weeks of July, with the fleet", summer, "fleet"),
        ("2 weeks of July, alone", summer, "alone"),
        ("2 weeks of July, alone, unknown outside the temperatures seen", summer, "seen"),
    ):
        totals = {"all": Counter(), "atypical": Counter()}
        for index, bridge in enumerate(bridges):
            others = told[:index] + told[index + 1 :]
            prior = baseline.fleet_prior(pool(others)) if kind == "fleet" else {}
            counts = run(bridge, learn, watched, prior, rng, arguments.drop, kind == "seen")
            for which in ("all", "atypical")[: 1 + bridge.atypical]:
                totals[which].update(counts)
        for which, c in totals.items():
            if c:
                print(
                    f"{name} | {which} | {c['false'] * MONTH_H / c['hours']:.3f} | "
                    f"{c['caught'] / c['drops']:.1%} | {c['unknown'] / c['hours']:.1%}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
