"""Prints the dependencies in pyproject.toml, with those of the extras named, but never torch.

Only a gateway needs torch, and it takes the CPU build from an index of its own. With `--aggregator`
it also leaves out what the cloud and regions never import.
"""

import re
import sys
import tomllib
from pathlib import Path

NOT_FOR_AGGREGATORS = {
    "amqtt": "amqtt",
    "huggingface-hub": "huggingface_hub",
    "lvm-read": "lvm_read",
    "matplotlib": "matplotlib",
    "protobuf": "google",
    "pyarrow": "pyarrow",
    "python-calamine": "python_calamine",
    "pyuff": "pyuff",
}
"""Each with the name under which it is imported, which a test looks for."""

if __name__ == "__main__":
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    extras = [word for word in sys.argv[1:] if word != "--aggregator"]
    left_out = {"torch", *(NOT_FOR_AGGREGATORS if "--aggregator" in sys.argv else ())}
    added = [line for extra in extras for line in project["optional-dependencies"][extra]]
    for line in (*project["dependencies"], *added):
        if re.split(r"[^\w.-]", line)[0] not in left_out:
            print(line)
