"""Prints the tables of docs/detector.md. They are counts on seeded streams, so no machine changes them."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import default_rng

from benchmarks.detection import healthy, matched, real, recorded, upgrade
from benchmarks.detection.contenders import PEERS, RIVER, river_alarms
from benchmarks.detection.matched import LIMIT, OURS
from benchmarks.detection.player import Player, pages
from benchmarks.detection.streams import examples_of, misses_of
from benchmarks.measuring import print_header, print_row

RUNS = 51
RATES = {"1 a minute": 1 / 60, "1 a second": 1, "100 a second": 100, "10,000 a second": 10_000}


def shown(figure):
    return "missed" if np.isinf(figure) else f"{round(figure, 1):,g}"


def real_streams(folder):
    if not folder.is_dir():
        print(f"\nThe public data sets are not in {folder}, so their tables are left out.")
        return
    streams = {
        name: real.Stream(folder / f"streams/{name}.csv.gz") for name in (*real.HEALTHY, *real.DRIFTING)
    }
    print_header("in 90 days", "pages", "tickets", "shuffled: pages", "shuffled: tickets", *PEERS)
    for name, stream in streams.items():
        shuffled = np.max(
            [stream.per_90_days(stream.shuffled(default_rng(seed))) for seed in range(5)], axis=0
        )
        theirs = map(stream.peer_per_90_days, PEERS.values())
        print_row(f"`{name}`", *map(shown, [*stream.per_90_days(stream.events), *shuffled, *theirs]))

    healthy_streams = [(f"`{name}` (`{rare}`)", streams[name], rare) for name, rare in real.HEALTHY.items()]
    print_header(
        "median examples to page: fall to 0, to half", OURS, "after a rollback", "under one name", *PEERS
    )
    for title, stream, rare in healthy_streams:
        histories = stream.events, *(stream.rolled_back(default_rng(0), rare, name) for name in ("v2", "v1"))
        ways = [partial(stream.delays, events=events) for events in histories]
        ways += [partial(stream.peer_delays, peer=peer) for peer in PEERS.values()]
        medians = [[np.median(list(way(default_rng(0), rare, fall))) for fall in (0, 0.5)] for way in ways]
        print_row(title, *(", ".join(map(shown, pair)) for pair in medians))

    titles = "broken canary: examples", "healthy canaries of 100 that page", "retries of 40 that page"
    print_header("", *titles)
    for title, stream, rare in healthy_streams:
        print_row(
            title,
            shown(np.median(list(stream.delays(default_rng(0), rare, 0, canary=0.1)))),
            stream.healthy_canaries(default_rng(0), rare),
            stream.retries_that_page(default_rng(0), rare),
        )

    print_header("pages in 90 days", "sorted reviews", "retrained daily", "weekly, with late labels")
    for name in real.HEALTHY:
        stream, rng = streams[name], default_rng(0)
        histories = stream.reviewed(minutes=120), stream.retrained(rng, 1), stream.retrained(rng, 7, 3)
        print_row(f"`{name}`", *(shown(stream.per_90_days(events)[0]) for events in histories))


def rollouts(_):
    print_header("median examples of C until the alarm", OURS, *RIVER)
    for name, rollout in upgrade.ROLLOUTS.items():
        delays = []
        for seed in range(RUNS):
            events, broken = rollout(default_rng(seed))
            times_ms, is_miss = examples_of("C", events).time_ms, misses_of("C", events)
            alarms_ms = [upgrade.pages_ms(events), *(times_ms[river_alarms(peer, is_miss)] for peer in RIVER)]
            delays.append([upgrade.delay(broken, of_one) for of_one in alarms_ms])
        print_row(name, *map(shown, np.median(delays, axis=0)))


def delays(_):
    for recall in matched.RECALLS:
        falls = (f"to {recall * fall:.2g}" for fall in matched.FALLS)
        print_header(f"median examples until the alarm, from {recall}", *falls, "false alarms per million")
        measured = {name: matched.measure(name, recall) for name in (LIMIT, OURS, *RIVER)}
        for name, (alarms, medians) in measured.items():
            print_row(name, *map(shown, medians), shown(alarms))
        ratios = np.divide(measured[OURS][1], measured[LIMIT][1])
        print_row(f"{OURS} ÷ CUSUM", *(f"{ratio:.2f}" for ratio in ratios), "")


def promise(_):
    print_header(f"false alarms of {healthy.INTERVALS} allowed: usual, worst case", *RATES)
    for classes in (3, 1_000):
        counts = (healthy.false_alarms(default_rng(0), classes, rate) for rate in RATES.values())
        print_row(f"{classes:,} classes", *(f"{usual}, {worst}" for usual, worst in counts))


def upsets(_):
    print_header("independent errors", *RATES)
    for name, upset in healthy.UPSETS.items():
        print_row(
            f"alerts: {name}", *(healthy.alerts_on(upset(default_rng(0), rate)) for rate in RATES.values())
        )
    for name, days in healthy.BAD_TIMES.items():
        print_row(
            f"pages in 9 days: {name}",
            *(healthy.pages_on(days(default_rng(0), rate, 9)) for rate in RATES.values()),
        )
    runs = ((healthy.with_retries(default_rng(seed), rate) for seed in range(40)) for rate in RATES.values())
    print_row(
        "retries of 40 that page", *(sum(bool(pages(Player().play(each))) for each in run) for run in runs)
    )
    for name, times in ("a collapse", 1), ("a collapse with tripled traffic", 3):
        seconds = (
            [healthy.seconds_to_page(default_rng(seed), rate, times) for seed in range(9)]
            for rate in RATES.values()
        )
        print_row(f"median seconds to page: {name}", *(shown(np.median(each)) for each in seconds))
    days = (healthy.day_of_ticket(healthy.decay_days(default_rng(0), rate)) for rate in RATES.values())
    print_row("day of the ticket: C decays from 0.8 to 0.5 in 30 days", *map(shown, days))


def real_data(folder):
    if not folder.is_dir():
        print(f"\nThe public data sets are not in {folder}, so their table is left out.")
        return
    print_header("real predictions", OURS, *RIVER)
    events = recorded.kdd(folder)
    changes = recorded.changes_in(events)
    for name, began in recorded.COLLAPSES.items():
        rows, is_miss = examples_of(name, events).position, misses_of(name, events)
        theirs = (rows[river_alarms(peer, is_miss, recall=0.95)] for peer in RIVER)
        waits = [
            min((row - began for row in alarms if row >= began), default=np.inf)
            for alarms in (recorded.rows_of(name, changes)[::2], *theirs)
        ]
        print_row(
            f"KDD 1999, `{name}` collapses at row {began:,}: further rows until the alarm", *map(shown, waits)
        )
    events = recorded.shuffled_imagenet(folder, default_rng(0))
    classes = [misses_of(name, events) for name in events.truth.values]
    theirs = [sum(len(river_alarms(peer, is_miss)) for is_miss in classes) for peer in RIVER]
    print_row("ImageNet, shuffled: alerts", len(recorded.changes_in(events)), *theirs)


def without_labels(_):
    print_header(f"without labels, {RUNS} runs", "median", "most")
    for name, version in (("same version name", "v1"), ("new version name", "v2")):
        counts = [upgrade.predictions_until_warning(default_rng(seed), version) for seed in range(RUNS)]
        print_row(f"predictions until the warning, {name}", shown(np.median(counts)), shown(max(counts)))
    counts = [upgrade.warnings_when_shares_halve(default_rng(seed)) for seed in range(RUNS)]
    print_row("warnings in a day once the shares of B and C halve", shown(np.median(counts)), max(counts))


TABLES = {
    table.__name__: table
    for table in (real_streams, rollouts, delays, promise, upsets, real_data, without_labels)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.detection", description=__doc__)
    parser.add_argument("--only", choices=TABLES, help="print one table")
    parser.add_argument("--data", type=Path, default=Path(__file__).resolve().parents[3] / "shared" / "data")
    parser.add_argument(
        "--calibrate", nargs="?", const="", metavar="NAME", help="match the rates of false alarms anew (slow)"
    )
    options = parser.parse_args()
    if options.calibrate is not None:
        matched.calibrate(options.calibrate)
    for table in [TABLES[options.only]] if options.only else TABLES.values():
        table(options.data)
