"""Check `tk.estimate` against a GPU, and fit its constants.

    python benchmarks/estimates.py measure FILE [--gpu H100] [--seconds 600] [--only probe,models]
    python benchmarks/estimates.py measure FILE --small   # no GPU: run every launch at a tiny size, on cpu
    python benchmarks/estimates.py report FILE [--csv FILE] # no GPU: the estimates against those measurements
    python benchmarks/estimates.py fit FILE                 # no GPU: tilekit/_analysis/timing_constants.py
    python benchmarks/estimates.py tune FILE [--small]      # what a tuner's shortlist saves. FILE gets every trial

`measure` needs PyTorch, and for the library kernels liger-kernel and fla-core. It times microbenchmarks, plain kernels,
every configuration of race.py's rows, some badly tuned ones, and two configurations of each library kernel.
`fit` sees the microbenchmarks and half of the other kernels.
"""

import argparse
import os
import time
from pathlib import Path


def main() -> None:
    began = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=("measure", "report", "fit", "tune"))
    parser.add_argument("file", type=Path, help="where the measurements are kept")
    parser.add_argument("--gpu", default="H100", help="the name of the GPU that is measured")
    parser.add_argument("--seconds", type=float, default=600, help="stop measuring after this long")
    parser.add_argument("--only", default="", help="beginnings of the groups' names")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--csv", type=Path)
    options = parser.parse_args()
    if options.step == "measure":
        from estimating.measure import measure

        measure(options, began)
        return
    if options.step == "tune":
        from estimating.tuning import compare_tuning

        compare_tuning(options.small, options.file)
        return
    from estimating import accuracy, records

    from tilekit._analysis.timing_constants import FITTED, Constants

    pairs, constants = accuracy.pairs_of(records.records_in(options.file)), FITTED
    if options.step == "fit":
        print(constants := accuracy.fit(pairs, Constants(), rounds=2))
    accuracy.report(pairs, constants, options.csv)
    accuracy.report_shortlists(pairs, constants)


if __name__ == "__main__":
    main()
