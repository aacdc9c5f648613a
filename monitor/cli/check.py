"""`recall-monitor check`."""

from typing import Annotated

from typer import Exit, Option

from monitor.cli import options


def check(
    config: options.ConfigFile = None,
    brokers: options.Brokers = None,
    topic: options.Topics = None,
    counts_topic: options.CountsTopic = None,
    file: options.Files = None,
    follow: Annotated[bool, Option("--follow", help="The file is still being written.")] = False,
    http: Annotated[bool, Option("--http", help="Also check the settings of POST /events.")] = False,
    labels: options.Labels = None,
    sample: Annotated[
        int,
        Option(min=1, max=100_000, metavar="N", help="About how many messages to read from each partition."),
    ] = 1_000,
    timeout: Annotated[float, Option(min=0.1, metavar="SECONDS", help="How long to wait for them.")] = 15,
) -> None:
    """Try the config on a sample of messages, and say what to change. Saves nothing.

    The exit status is 1 if the messages do not fit the config, and 2 if it is invalid or cannot connect.
    """
    from rich.console import Console
    from rich.text import Text

    from monitor.check.review import review
    from monitor.check.screen import screen
    from monitor.config.load import load_config
    from monitor.present.web.access import tls_context, token_source
    from monitor.present.web.events import events_route
    from monitor.runtime.files.baselines import read_baselines
    from monitor.runtime.memory import check_memory
    from monitor.runtime.service import wall_ms
    from monitor.sources.http import Requests

    settings = load_config(
        config,
        brokers=brokers,
        topics=topic or (),
        counts_topic=counts_topic,
        files=file or (),
        follow=follow,
        http=http,
        labels=labels,
    )
    # What `run` reads and checks as it starts.
    read_baselines(settings.models)
    check_memory(settings.models)
    token_source(settings.server)
    if settings.server.tls:
        tls_context(settings.server.tls)
    if settings.source and settings.source.http:
        events_route(settings.source.http, settings.server, Requests())

    result = review(settings, wall_ms(), sample, timeout)
    console = Console(highlight=False)
    for part in screen(result):
        console.print(part, soft_wrap=isinstance(part, Text))
    raise Exit(0 if result.passed else 1)
