"""The short form of `python -m benchmarks.faults`."""

from benchmarks.faults.trial import DEPLOYMENTS, FAULTS, Step, Trial
from tests.servers import Kafka

FAULT = {fault.name: fault for fault in FAULTS}


class UnfencedKafka(Kafka):
    """Its controller waits out a freeze, so that no partition is left without a leader.

    Kafka 4.3 and 4.4.0 lose the markers of a transaction that ends meanwhile (KAFKA-20734). It then hangs.
    """

    def _properties(self):
        yield from super()._properties()
        yield "broker.session.timeout.ms", 600_000


def test_faults_change_no_count_raise_no_alert_and_do_not_hide(start_server, tmp_path):
    trial = Trial(start_server(UnfencedKafka), tmp_path, seed=0)
    steps = [
        Step(FAULT["one worker killed"], 4),
        Step(FAULT["open transaction"], 8),
        Step(FAULT["bad times"], 2),
        Step(FAULT["frozen broker"], 2, must_show=True),
        Step(FAULT["`run` killed"], 1),
    ]
    shown = {step.fault.name: signs.keys() for step, _, signs in trial.run(steps)}
    assert trial.failures == []
    assert shown["frozen broker"] == set(DEPLOYMENTS)
