"""`recall-monitor run`."""

import logging
from contextlib import ExitStack

from monitor.cli import options, process

log = logging.getLogger(__name__)


@options.with_option_groups
def run(flags: options.RunFlags) -> None:
    """Watch events from Kafka, files or HTTP, and serve scores and alerts."""
    stop = process.stop_on_signals()
    process.log_to_standard_error()
    from monitor.present.web.events import events_routes
    from monitor.present.web.server import serve
    from monitor.runtime.memory import check_memory
    from monitor.runtime.pipeline import Pipeline
    from monitor.runtime.reloading import Reloader
    from monitor.runtime.service import Service
    from monitor.runtime.state.location import default_folder
    from monitor.runtime.state.store import Store
    from monitor.sources.http import Requests

    reloader = Reloader(flags.load, flags.config)
    process.on_hangup(reloader.ask)
    settings, source = reloader.config, reloader.config.required_source()
    check_memory(settings.models)
    requests = Requests()
    routes = events_routes(settings, requests)
    folder = settings.state or (default_folder(settings, claim=True) if source.keeps_state else None)
    with ExitStack() as stack:
        store = None
        if folder or settings.join:
            store = stack.enter_context(Store(folder, durable=source.acknowledges))

        def build(now_ms: int) -> Pipeline:
            return Pipeline(
                reloader.config, now_ms, store=store, validation=reloader.validation, requests=requests
            )

        service = Service(build, reloader)
        url = stack.enter_context(serve(settings.server, lambda: service.snapshot, routes))
        log.info(
            "reading %s; %s",
            ", ".join(source.topics),
            f"state is in {folder}" if folder else "no state is kept",
        )
        log.info("serving %s/ and %s/metrics", url, url)
        for path, *_ in routes:
            log.info("taking events at POST %s%s", url, path)
        process.tune_memory_for_batches()
        service.run(stop)
    log.info("stopped")
