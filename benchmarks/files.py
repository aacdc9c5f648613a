"""`report`, `compare` and `replay` on files, by wall time, with pandas and Polars beside `report`."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from compileall import compile_dir
from contextlib import chdir
from math import isclose
from multiprocessing import Process
from typing import NamedTuple

import monitor
from benchmarks.kafka.events import labels, pairs
from benchmarks.measuring import Cost, print_header, print_row
from tests.servers import find_program

SCORED = labels(5)

# Each peer gets an expression for its rows, and prints the macro F1.
PANDAS = """
import pandas as pd, pycm
rows = {}
weights = rows["weight"].to_numpy() if "weight" in rows else None
truth, prediction = rows["truth"].to_numpy(), rows["prediction"].to_numpy()
print(pycm.ConfusionMatrix(truth, prediction, sample_weight=weights).F1_Macro)
"""
PANDAS_OF_SETS = """
import pandas as pd
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer
rows, binarizer = {}, MultiLabelBinarizer(sparse_output=True)
truth = binarizer.fit_transform(rows["truth"].str.split("|"))
print(f1_score(truth, binarizer.transform(rows["prediction"].str.split("|")), average="macro"))
"""
POLARS = """
import collections, polars as pl
rows = {}
amount = pl.col("weight").sum() if "weight" in rows.collect_schema() else pl.len()
hits, totals = collections.Counter(), collections.Counter()
for truth, prediction, events in rows.group_by("truth", "prediction").agg(amount).collect().iter_rows():
    hits[truth] += events * (truth == prediction)
    totals[truth] += events
    totals[prediction] += events
print(sum(2 * hits[label] / total for label, total in totals.items()) / len(totals))
"""


class Job(NamedTuple):
    name: str
    rows: int
    arguments: str
    pandas: str | None = None
    polars: str | None = None


def report_jobs(large, medium):
    def plain(name, rows, file, reader="csv"):
        by_pandas = {"csv": f"pd.read_csv('{file}')", "ndjson": f"pd.read_json('{file}', lines=True)"}
        # pandas needs PyArrow for Parquet, and 7 GB for ten million lines of JSON.
        pandas = None if (reader, rows) == ("ndjson", large) else by_pandas.get(reader)
        return Job(
            name, rows, file, pandas and PANDAS.format(pandas), POLARS.format(f"pl.scan_{reader}('{file}')")
        )

    def job(name, arguments, pandas, polars):
        return Job(name, medium, arguments, PANDAS.format(pandas), POLARS.format(polars))

    return [
        plain("CSV", 100, "small.csv"),
        plain("CSV", 20_000, "modest.csv"),
        plain("CSV", medium, "medium.csv"),
        plain("CSV", large, "large.csv"),
        plain("CSV, 1,000 classes", large, "wide.csv"),
        plain("gzipped CSV", large, "large.csv.gz"),
        plain("Parquet", large, "large.parquet", "parquet"),
        plain("JSON Lines", 100, "small.jsonl", "ndjson"),
        plain("JSON Lines", medium, "medium.jsonl", "ndjson"),
        plain("JSON Lines", large, "large.jsonl", "ndjson"),
        plain("weights", medium, "weights.csv")._replace(arguments="weights.csv --weight weight"),
        job(
            "a score and a threshold",
            "score.csv --prediction score --threshold 0.5",
            "pd.read_csv('score.csv').assign(prediction=lambda rows: (rows['score'] >= 0.5).astype(int))",
            "pl.scan_csv('score.csv').with_columns(prediction=(pl.col('score') >= 0.5).cast(int))",
        ),
        job(
            "five columns of scores",
            f"scores.csv --scores {','.join(SCORED)}",
            f"pd.read_csv('scores.csv').assign(prediction=lambda rows: rows[{SCORED}].idxmax(axis=1))",
            f"pl.scan_csv('scores.csv').with_columns(prediction=pl.concat_list({SCORED}).list.arg_max()"
            f".replace_strict(dict(enumerate({SCORED}))))",
        ),
        job(
            "two files, joined by id",
            "predictions.csv truths.csv",
            "pd.read_csv('predictions.csv').merge(pd.read_csv('truths.csv'), on='id')",
            "pl.scan_csv('predictions.csv').join(pl.scan_csv('truths.csv'), on='id')",
        ),
        Job(
            "multi-label", medium, "sets.csv --multi-label", PANDAS_OF_SETS.format("pd.read_csv('sets.csv')")
        ),
    ]


def write_files(large, medium):
    import duckdb
    import numpy as np
    import pandas as pd

    random = np.random.default_rng(0)

    def events(rows, classes=20):
        columns = (pd.Categorical.from_codes(side, labels(classes)) for side in pairs(rows, classes))
        return pd.DataFrame(dict(zip(["truth", "prediction"], columns, strict=True)))

    def write(table, *names):
        for name in names:
            duckdb.sql(f"COPY (FROM source) TO '{name}'", connection=duckdb.register("source", table))

    def label_sets():
        members = np.array(labels(20))[random.integers(20, size=(medium, 3))].tolist()
        return ["|".join(sorted(set(each))) for each in members]

    write(events(100), "small.csv", "small.jsonl")
    write(events(20_000), "modest.csv")
    write(events(medium), "medium.csv", "medium.jsonl")
    write(events(large), "large.csv", "large.csv.gz", "large.parquet", "large.jsonl")
    write(events(large, classes=1_000), "wide.csv")
    write(events(medium).assign(weight=random.random(medium)), "weights.csv")
    write(
        pd.DataFrame({"truth": random.integers(2, size=medium), "score": random.random(medium)}), "score.csv"
    )
    scores = pd.DataFrame(random.random((medium, len(SCORED))), columns=SCORED)
    write(scores.assign(truth=random.choice(SCORED, medium)), "scores.csv")
    with_ids = events(medium).assign(id=[random.bytes(16).hex() for _ in range(medium)])
    write(with_ids[["id", "prediction"]], "predictions.csv")
    write(with_ids[["id", "truth"]].sample(frac=1, random_state=0), "truths.csv")
    write(pd.DataFrame({"truth": label_sets(), "prediction": label_sets()}), "sets.csv")
    seconds = np.arange(large // 2)
    write(events(large // 2).assign(timestamp=1_700_000_000 + seconds // 1_000), "dense.jsonl")
    write(events(large // 2).assign(timestamp=1_700_000_000 + seconds), "sparse.jsonl", "sparse.csv")


def run(*command):
    """The cost of the faster of two runs, and the output."""
    costs = []
    for _ in range(2):
        began_s = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
            output = child.stdout.read()
            _, status, usage = os.wait4(child.pid, 0)
        if status:
            raise SystemExit(f"{command} failed")
        costs.append(
            Cost(time.monotonic() - began_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
        )
    return min(costs), output


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    large, ours = parser.parse_args().rows, find_program("recall-monitor")
    medium = large // 10
    compile_dir(monitor.__path__[0], quiet=1)  # As pip does when it installs, and did for the peers.

    def show(job, rows, cost, *peers):
        print_row(job, f"{rows:,}", f"{cost.wall_s:.2f}", f"{cost.cpu_s:.2f}", f"{cost.peak_mb:.0f}", *peers)

    def beside(program, cost, f1):
        if program is None:
            return ""
        peer, answer = run(sys.executable, "-c", program)
        if not isclose(float(answer), f1, rel_tol=1e-6):
            raise SystemExit(f"the macro F1 is {f1} here, and {float(answer)} by {program}")
        return f"{peer.wall_s:.2f} ({peer.wall_s / cost.wall_s:.1f}×)"

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        writer = Process(
            target=write_files, args=[large, medium]
        )  # A child's peak memory includes its parent's.
        writer.start()
        writer.join()
        peers = "pandas and pycm, s (ours is)", "bare Polars, s (ours is)"
        print_header("job", "rows", "seconds", "CPU-seconds", "peak MB", *peers)
        for job in report_jobs(large, medium):
            cost, answer = run(ours, "report", "--json", *job.arguments.split())
            f1 = json.loads(answer)["macro"]["f1"]
            show(
                f"`report`, {job.name}",
                job.rows,
                cost,
                *(beside(each, cost, f1) for each in (job.pandas, job.polars)),
            )
        for name, rows, arguments in (
            ("`compare`, CSV", 2 * large, "compare large.csv large.csv"),
            ("`replay`, JSON Lines, 1,000 events a second", large // 2, "replay dense.jsonl"),
            ("`replay`, JSON Lines, one a second", large // 2, "replay sparse.jsonl"),
            ("`replay`, CSV, one a second", large // 2, "replay sparse.csv"),
        ):
            show(name, rows, run(ours, *arguments.split())[0], "", "")


if __name__ == "__main__":
    main()
