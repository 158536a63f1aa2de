"""Runs `spanwise …` as a child process, which stops when its parent closes its input."""

import os
import signal
import sys
import threading

from spanwise_cli.main import main


def _stop_at_end_of_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_stop_at_end_of_input, daemon=True).start()
    main()
