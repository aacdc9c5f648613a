"""`recall-monitor demo`."""

import logging
from concurrent.futures import ThreadPoolExecutor

from monitor.cli import options, process

_REDRAW_S = 0.5
_REPRINT_S = 4.0  # Where the output is not a terminal.


def demo(listen: options.Listen = None) -> None:
    """Watch an upgrade raise accuracy and lose a rare class. Needs no broker and no config."""
    stop = process.stop_on_signals()
    from rich.console import Console
    from rich.live import Live

    from monitor.config.load import validate_config
    from monitor.demo.screen import screen
    from monitor.demo.traffic import EVENTS_PER_S, TOPIC, DemoSource
    from monitor.demo.upgrade import LABELS, MODEL
    from monitor.present.web.server import serve
    from monitor.runtime.pipeline import Pipeline
    from monitor.runtime.service import Service, wall_ms

    logging.disable(logging.WARNING)  # The screen says the same.
    given = {
        "source": {"file": {"path": TOPIC, "follow": True}},
        "models": {MODEL: {"labels": LABELS}},
        "server": {"listen": listen} if listen else {},
    }
    config = validate_config(given, origin="the options")
    service = Service(lambda now_ms: Pipeline(config, now_ms, source=DemoSource(wall_ms)))
    console = Console(highlight=False)
    with serve(config.server, lambda: service.snapshot) as url, ThreadPoolExecutor(1) as background:
        console.print(f"A classifier makes {EVENTS_PER_S} predictions a second. Class C is 1% of them.")
        console.print(f"Open {url}/ in a browser; metrics are at {url}/metrics. Ctrl-C stops.", markup=False)
        running = background.submit(service.run, stop)
        running.add_done_callback(lambda _: stop.set())
        try:
            with Live(console=console, auto_refresh=False) as live:
                while not stop.wait(_REDRAW_S if console.is_terminal else _REPRINT_S):
                    if console.is_terminal:
                        live.update(screen(service.snapshot), refresh=True)
                    else:
                        console.print(screen(service.snapshot))
        finally:
            stop.set()
        running.result()
