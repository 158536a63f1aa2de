"""Prints deploy/images.lock: the installed version of all that an image may hold. See `make lock`.

The images so get the versions with which the tests have run.
"""

import tomllib
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = [lines for name, lines in project["optional-dependencies"].items() if name != "dev"]
waiting = [Requirement(line) for lines in (project["dependencies"], *extras) for line in lines]
versions, seen = {}, set()
while waiting:
    wanted = waiting.pop()
    name = canonicalize_name(wanted.name)
    installed = distribution(name)
    versions[name] = installed.version.partition("+")[0]
    for extra in {"", *wanted.extras}:
        if (name, extra) not in seen:
            seen.add((name, extra))
            needs = map(Requirement, installed.requires or ())
            waiting += [n for n in needs if not n.marker or n.marker.evaluate({"extra": extra})]

print("# Written by `make lock`.")
for name in sorted(versions):
    print(f"{name}=={versions[name]}")
