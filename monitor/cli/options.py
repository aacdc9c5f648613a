"""Options that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from monitor.config.schema import Config

ConfigFile = Annotated[Path | None, Option("--config", "-c", metavar="FILE", help="The YAML configuration.")]
Brokers = Annotated[str | None, Option(metavar="HOST:PORT", help="Kafka brokers, separated by commas.")]
Topics = Annotated[
    list[str] | None, Option("--topic", metavar="TOPIC", help="A topic to read; may be repeated.")
]
Since = Annotated[
    str | None, Option(metavar="DURATION", help="How far back in Kafka to begin.  [default: up to 30d]")
]
Labels = Annotated[str | None, Option(metavar="A,B,C", help="The classes, in their fixed order.")]
Listen = Annotated[str | None, Option(metavar="HOST:PORT", help="Where to serve.  [default: 127.0.0.1:9464]")]
JsonLines = Annotated[bool, Option("--json", help="One JSON object a line, with all that is kept.")]


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Each field of a dataclass parameter becomes an option of its own."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)
    }
    parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, each in own.items()
        for parameter in (inspect.signature(groups[name]).parameters.values() if name in groups else [each])
    ]

    @wraps(command)
    def flat(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        command(**given)

    flat.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    flat.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return flat


@dataclass(frozen=True)
class StateFlags:
    """Those of `run` that decide where its state is. Each is a keyword of `load_config`."""

    config: ConfigFile = None
    brokers: Brokers = None
    topics: Topics = None
    counts_topic: Annotated[
        str | None, Option(metavar="TOPIC", help="Read what workers with the same config write there.")
    ] = None
    http: Annotated[bool, Option("--http", help="Events come by POST /events.")] = False
    listen: Listen = None
    state: Annotated[
        Path | None,
        Option(
            metavar="DIR", help="Where `run` saves state.  [default for Kafka and HTTP: in ~/.local/state]"
        ),
    ] = None

    def load(self) -> "Config":
        from monitor.config.load import load_config

        flags = dict(vars(self))
        return load_config(flags.pop("config"), **flags)

    def state_folder(self) -> Path:
        from monitor.runtime.state.location import default_folder

        config = self.load()
        return config.state or default_folder(config)


@dataclass(frozen=True)
class RunFlags(StateFlags):
    files: Annotated[
        list[Path] | None,
        Option(
            "--file",
            metavar="FILE",
            help="A file, folder or quoted pattern to read, or - for standard input.",
        ),
    ] = None
    follow: Annotated[bool, Option("--follow", help="Keep reading as files grow, rotate or appear.")] = False
    since: Since = None
    labels: Labels = None
