"""`recall-monitor worker`."""

import logging
from typing import Annotated

from typer import Option

from monitor.cli import options, process
from monitor.core.errors import ConfigError

log = logging.getLogger(__name__)


def worker(
    counts_topic: Annotated[
        str, Option(metavar="TOPIC", help="Where to write the counts, for `run` to read.")
    ],
    group: Annotated[str, Option(metavar="NAME", help="The consumer group that the workers share.")],
    config: options.ConfigFile = None,
    brokers: options.Brokers = None,
    topic: options.Topics = None,
    labels: options.Labels = None,
    listen: options.Listen = None,
) -> None:
    """Share a topic with other workers, and fold its events into per-second counts."""
    stop = process.stop_on_signals()
    process.log_to_standard_error()
    from monitor.config.kafka import check_topic
    from monitor.config.load import load_config
    from monitor.present.web.server import serve
    from monitor.runtime.workers.worker import Worker

    try:
        check_topic(counts_topic)
    except ValueError as mistake:
        raise ConfigError(f"--counts-topic: {mistake}") from None
    if not 0 < len(group) <= 200:
        raise ConfigError("--group must be a name of 1 to 200 characters")
    settings = load_config(config, brokers=brokers, topics=topic, labels=labels, listen=listen)
    member = Worker(settings, counts_topic, group, stop)
    with serve(settings.server, lambda: member.snapshot) as url:
        log.info('writing counts to "%s" in group "%s"; serving %s/metrics', counts_topic, group, url)
        process.tune_memory_for_batches()
        member.run()
    log.info("stopped")
