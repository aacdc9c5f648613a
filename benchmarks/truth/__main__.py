"""How often the intervals hold the true scores, and when alerts fire: `python -m benchmarks.truth`."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import median

import numpy as np

from benchmarks.measuring import print_header, print_row
from benchmarks.truth.cases import CASES, trial
from monitor.core.durations import describe_duration


def share(flags):
    return f"{flags.mean():.0%}" if len(flags) else ""


def row_of(case, trials):
    readings = np.concatenate([each for each, _ in trials]).view(np.recarray)
    recalls = readings[readings.score == "recall"]
    is_withheld = np.isnan(recalls.shown)
    holds = (readings.lower <= readings.true) & (readings.true <= readings.upper)
    sixth = (readings.time_ms - 1) * 6 // case.length_ms
    bad_ms, alerts = case.bad_from_ms, [each for _, each in trials]

    def false_runs(*levels):
        runs = sum(any(ms < bad_ms and level in levels for ms, level in each) for each in alerts)
        return str(runs) if bad_ms else ""

    def time_to(*levels):
        median_ms = median(
            min((ms - bad_ms for ms, level in each if ms >= bad_ms and level in levels), default=np.inf)
            for each in alerts
        )
        if np.isfinite(median_ms):
            return describe_duration(median_ms / 1000)
        return "never" * (bad_ms < case.length_ms)

    return (
        share(holds),
        share(min((holds[sixth == each] for each in np.unique(sixth)), key=np.mean)),
        share(is_withheld),
        share(is_withheld[recalls.time_ms > case.horizon_ms + case.step_ms]),
        false_runs("ticket"),
        false_runs("page"),
        time_to("ticket", "page"),
        time_to("page"),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="; ".join(CASES))
    given = parser.parse_args()
    print_header(
        "case",
        "intervals that hold",
        "in the worst sixth",
        "recalls withheld",
        "after a horizon",
        "runs with a false ticket",
        "with a false page",
        "median time to any alert",
        "to a page",
    )
    with ProcessPoolExecutor() as pool:
        for name in given.cases or CASES:
            trials = list(pool.map(partial(trial, CASES[name]), range(given.seeds)))
            print_row(name, *row_of(CASES[name], trials))


if __name__ == "__main__":
    main()
