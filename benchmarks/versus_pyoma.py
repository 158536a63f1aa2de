"""Times `find_modes` beside pyOMA2's SSI with uncertainties, on one record, in CPU seconds.

Usage: python benchmarks/versus_pyoma.py CSV RATE_HZ PYTHON_WITH_PYOMA2
"""

import subprocess
import sys
import time

import numpy as np


def ours(data, rate_hz):
    from spanwise.signals.modes import find_modes

    started = time.process_time()
    modes = find_modes(data.T, rate_hz)
    print(f"Spanwise, up to {rate_hz / 2:g} Hz: {time.process_time() - started:.2f} s")
    for mode in modes[:4]:
        print(
            f"  {mode.hz:.4f} ± {mode.hz_std:.4f} Hz, {mode.damping:.2%} ± {mode.damping_std:.2%}"
        )


def theirs(data, rate_hz):
    from pyoma2.algorithms import SSI
    from pyoma2.setup import SingleSetup

    for decimation, rows, order in ((5, 30, 50), (1, 50, 80)):
        started = time.process_time()
        setup = SingleSetup(data, fs=rate_hz)
        if decimation > 1:
            setup.decimate_data(q=decimation)
        setup.add_algorithms(
            SSI(name="ssi", method="cov", br=rows, ordmax=order, step=2, calc_unc=True)
        )
        setup.run_by_name("ssi")
        print(
            f"pyOMA2, up to {rate_hz / decimation / 2:g} Hz, {rows} block rows, order {order}: "
            f"{time.process_time() - started:.2f} s",
            flush=True,
        )


if __name__ == "__main__":
    path, rate, *peer = sys.argv[1:]
    (ours if peer else theirs)(np.loadtxt(path, delimiter=",", skiprows=1), float(rate))
    if peer:
        sys.stdout.flush()
        subprocess.run([*peer, __file__, path, rate], check=True)
