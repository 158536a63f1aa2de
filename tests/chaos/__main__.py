"""python -m chaos [--faults N] [--seed N] [--database sqlite|postgres] [--small] [--sabotage]"""

import argparse
import json
import sys
from collections import Counter
from dataclasses import asdict
from random import Random

from chaos import audit
from chaos.arena import Arena
from chaos.faults import Faults
from chaos.office import Office
from chaos.work import Work
from support.servers import eventually

FAILURES = ("lost", "doubled", "gaps", "corrupt", "stuck")


def run(database, faults, seed, small, sabotage):
    with Arena(database == "postgres", *((1, 1) if small else (2, 3))) as arena:
        audit.install_witnesses(arena)
        with Work(arena, seed) as work, Office(arena) as office:
            injected = Faults(arena, work, Random(f"{seed}/{database}"))
            injected.inject(faults)
            if sabotage:
                injected.sabotage()
                eventually(lambda: audit.forget_a_merge(arena))
        findings = asdict(
            audit.audit(
                arena,
                work.blocks,
                office.acknowledged,
                injected,
                patience_s=3 if sabotage else 60,
            )
        )
    print(f"{database}: {dict(sorted(injected.done.items()))}", *findings.pop("notes"), sep="\n  ")
    return {"faults": injected.done.total()} | findings


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m chaos")
    parser.add_argument("--faults", type=int, default=100, help="at least, for each database")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--database", choices=["sqlite", "postgres"], help="both by default")
    parser.add_argument("--small", action="store_true", help="one region and one gateway")
    parser.add_argument("--sabotage", action="store_true", help="break durability on purpose")
    options, totals = parser.parse_args(arguments), Counter()
    for database in [options.database] if options.database else ["sqlite", "postgres"]:
        totals.update(run(database, options.faults, options.seed, options.small, options.sabotage))
    print(json.dumps(totals))
    return any(totals[kind] for kind in FAILURES)


if __name__ == "__main__":
    sys.exit(main())
