"""`recall-monitor check`."""

from typing import Annotated

from typer import Exit, Option

from monitor.cli import options


@options.with_option_groups
def check(
    flags: options.RunFlags,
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
    from monitor.present.web.access import server_tls_context, token_source
    from monitor.present.web.events import events_routes
    from monitor.runtime.files.baselines import read_baselines
    from monitor.runtime.memory import check_memory
    from monitor.runtime.service import wall_ms
    from monitor.sources.http import Requests

    settings = flags.load()
    # What `run` reads and checks as it starts.
    read_baselines(settings.models)
    check_memory(settings.models)
    token_source(settings.server)
    server_tls_context(settings.server)
    events_routes(settings, Requests())

    result = review(settings, wall_ms(), sample, timeout)
    console = Console(highlight=False)
    for part in screen(result):
        console.print(part, soft_wrap=isinstance(part, Text))
    raise Exit(0 if result.passed else 1)
