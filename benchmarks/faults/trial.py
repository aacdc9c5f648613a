"""The deployments, the faults, and what is checked."""

import json
import random
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import yaml

from benchmarks.crashes.traffic import counts_in
from benchmarks.faults.traffic import EVENTS_PER_S, LABELS, Traffic
from tests.servers import Monitor, Prometheus, wait_until

DEPLOYMENTS = ("plain", "join", "workers")
SHOWN_WITHIN_S = 120
RULES = Path(__file__).parents[2] / "deploy/prometheus/rules.yml"
_LONG_S = 75  # Past the minute after which a partition counts as stalled.
_WORKERS = 3  # One for each partition.


class Fault(NamedTuple):
    name: str
    inject: Callable  # Takes the trial, and gives a context manager.
    blinds: tuple[str, ...] = ()  # The deployments that cannot see while it lasts.


@contextmanager
def _killed(servers):
    for server in servers:
        server.kill()
    yield
    for server in servers:
        server.start()


FAULTS = [
    Fault("`run` killed", lambda trial: _killed(trial.runs.values()), DEPLOYMENTS),
    Fault("one worker killed", lambda trial: _killed([trial.worker_of_c()])),
    Fault("one worker frozen", lambda trial: trial.worker_of_c().frozen()),
    Fault("every worker killed", lambda trial: _killed(trial.workers), ("workers",)),
    Fault(
        "open transaction",
        lambda trial: trial.traffic.open_transaction(commit=trial.random.random() < 0.5),
        DEPLOYMENTS,
    ),
    Fault("fetch quota", lambda trial: trial.kafka.quota(consumer_byte_rate=500), DEPLOYMENTS),
    # At 20 bytes a second, counts would still get through about once a minute.
    Fault("produce quota", lambda trial: trial.kafka.quota(producer_byte_rate=5), ("workers",)),
    Fault("frozen broker", lambda trial: trial.kafka.frozen(), DEPLOYMENTS),
    Fault("broker killed", lambda trial: _killed([trial.kafka])),
    Fault("bad times", lambda trial: trial.traffic.bad_times()),
]


class Step(NamedTuple):
    fault: Fault
    seconds: float
    must_show: bool = False  # It then also lasts until it has been shown.


def schedule(seed):
    """Every fault for a few seconds, and each that blinds a deployment for long, in a seeded order."""
    chance = random.Random(seed)
    steps = [Step(fault, chance.uniform(4, 25)) for fault in FAULTS]
    steps += [Step(fault, _LONG_S, must_show=True) for fault in FAULTS if fault.blinds]
    chance.shuffle(steps)
    return steps


class Trial:
    """`failures` has a sentence for each check that has failed."""

    def __init__(self, kafka, folder, seed):
        self.kafka, self.random, self.traffic = kafka, random.Random(seed), Traffic(kafka, seed)
        self.failures = []
        self._folder = Path(folder)
        self._firings = dict.fromkeys(DEPLOYMENTS, 0)
        counts = "--counts-topic", kafka.create_topic()
        paired = self._config("paired", ["events"])
        joined = self._config("joined", ["predictions", "truths"], join={"horizon": "2h"})
        self.runs = {
            name: Monitor(self._folder / name, "run", *arguments)
            for name, arguments in zip(DEPLOYMENTS, (paired, joined, paired + counts), strict=True)
        }
        worker = "worker", *paired, *counts, "--group", uuid.uuid4().hex
        self.workers = [Monitor(self._folder / f"worker-{number}", *worker) for number in range(_WORKERS)]
        self._prometheus = self._watcher()

    def run(self, steps):
        """Yields each step when it is over, with how long it lasted and how each deployment showed it."""
        with ExitStack() as servers:
            with self.traffic.flowing():
                for server in *self.workers, *self.runs.values(), self._prometheus:
                    servers.enter_context(server)
                self._wait_for_recovery()
                for step in steps:
                    yield step, *self._take(step)
                # Silence would prove nothing if the detector could not page.
                self.traffic.has_collapsed = True
                for name in DEPLOYMENTS:
                    self._expect(lambda name=name: self._is_paging(name), f"{name} missed a real collapse")
            for name in DEPLOYMENTS:
                self._check_counts(name)

    def worker_of_c(self):
        def reads_c(worker):
            return worker.value("recall_monitor_lag_records", partition=str(LABELS.index("C"))) is not None

        return wait_until(lambda: next(filter(reads_c, self.workers), None))

    def _take(self, step):
        before = {name: self._signs(name) for name in DEPLOYMENTS}
        awaited = step.fault.blinds if step.must_show else ()
        shown = {}
        with step.fault.inject(self):
            began_s = time.monotonic()
            while (lasted_s := time.monotonic() - began_s) < (
                SHOWN_WITHIN_S if awaited - shown.keys() else step.seconds
            ):
                for name in set(step.fault.blinds) - shown.keys():
                    if signs := self._signs(name) - before[name]:
                        shown[name] = min(signs), time.monotonic() - began_s
                time.sleep(0.5)
        for name in awaited - shown.keys():
            self.failures.append(
                f"{step.fault.name}: {name} was blind for {lasted_s:.0f} s, and showed nothing"
            )
        self._wait_for_recovery()
        for name, run in self.runs.items():
            firings = run.value("classifier_alert_firings_total") or 0
            if firings > self._firings[name]:
                self.failures.append(f"{step.fault.name}: {name} raised an alert for a healthy model")
            self._firings[name] = firings
        return lasted_s, shown

    def _signs(self, name):
        """A rule counts once it is pending, since each waits some minutes more before it notifies."""
        alerts = self._prometheus.query(f'ALERTS{{job="{name}",alertname=~"RecallMonitor.*"}}')
        # That one says that another replica can still see.
        signs = {labels["alertname"] for labels, _ in alerts} - {"RecallMonitorReplicaBlind"}
        try:
            self.runs[name].get("/readyz")
        except OSError:
            signs.add("/readyz")
        return signs

    def _wait_for_recovery(self):
        """Until all that has been sent so far is counted, and the detector has had its turn."""
        events = self.traffic.events
        for run in self.runs.values():
            # A worker waits out a quota's throttle, which can take minutes.
            wait_until(lambda run=run: _has_caught_up(run, events), timeout_s=600, interval_s=0.5)

    def _is_paging(self, name):
        return self.runs[name].value("classifier_alert", alert="ClassRecallDrop", class_="C")

    def _check_counts(self, name):
        expected = self.traffic.counts.copy()
        if name == "join":
            expected[("recall_monitor_join_matches_total",)] = self.traffic.events

        def found():
            return counts_in(self.runs[name].scrape())

        with suppress(TimeoutError):
            wait_until(lambda: found() == expected, interval_s=0.5)
        if (counts := found()) != expected:
            self.failures.append(
                f"{name} counted too often: {counts - expected}; too seldom: {expected - counts}"
            )

    def _expect(self, condition, failure):
        try:
            wait_until(condition, interval_s=0.5)
        except TimeoutError:
            self.failures.append(failure)

    def _config(self, name, topics, **more):
        source = {"brokers": self.kafka.address, "topics": [self.traffic.topics[each] for each in topics]}
        config = {
            "source": {"kafka": source},
            "fields": {"time": "sent_at"},
            "models": {"docs": {"labels": LABELS}},
        }
        path = self._folder / f"{name}.yaml"
        path.write_text(json.dumps(config | more))
        return "--config", path

    def _watcher(self):
        """A Prometheus with the project's rules, and one job for each deployment."""
        prometheus = Prometheus(self._folder / "prometheus")
        targets = {name: [run.address] for name, run in self.runs.items()}
        targets["workers"] += [worker.address for worker in self.workers]
        config = {
            "global": {"scrape_interval": "5s", "evaluation_interval": "5s"},
            "rule_files": [str(RULES)],
            "scrape_configs": [
                {"job_name": name, "static_configs": [{"targets": own}]} for name, own in targets.items()
            ],
        }
        (prometheus.folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        return prometheus


def _has_caught_up(run, events):
    samples = run.scrape()
    scored = sum(
        sample.value
        for sample in samples
        if sample.name == "classifier_outcomes_total" and sample.labels["outcome"] in ("tp", "fn")
    )
    gauges = {sample.name: sample.value for sample in samples}
    # Three seconds more, so that the watermark has passed those events.
    return (
        scored > events + 3 * EVENTS_PER_S
        and gauges["recall_monitor_source_up"]
        and gauges["recall_monitor_behind_seconds"] < 5
    )
