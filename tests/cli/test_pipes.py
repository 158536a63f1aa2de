import json
import subprocess
import sys

import numpy as np

TABLE = "time (s),deck (g)\n" + "".join(f"{n / 100},{np.sin(n / 5):.4f}\n" for n in range(2000))


def piped(*arguments, stdin, cwd):
    command = [sys.executable, "-m", "spanwise_cli", *arguments]
    return subprocess.run(command, input=stdin.encode(), capture_output=True, cwd=cwd)


def test_a_dash_is_standard_input_or_output_and_messages_then_go_to_standard_error(tmp_path):
    done = piped("inspect", "-", "--plot", "-", "--json", stdin=TABLE, cwd=tmp_path)
    assert done.stdout.startswith(b"\x89PNG") and done.stdout.endswith(b"IEND\xaeB`\x82")
    assert "deck" in json.dumps(json.loads(done.stderr.splitlines()[-1]))
    assert list(tmp_path.iterdir()) == []
