"""Where and how the metrics and the page are served."""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from monitor.core.model_settings import one_or_several
from monitor.core.settings import Settings

MAX_SERIES = 500_000
_LISTEN = re.compile(
    r"(?:(?P<name>[\w-]{1,63}(?:\.[\w-]{1,63})*)|\[(?P<ipv6>[\w:.%]+)\]):(?P<port>\d{1,5})", re.ASCII
)


def split_address(listen: str) -> tuple[str, int]:
    """The host and the port. The host cannot be left out, so that nobody opens every interface by accident.

    >>> split_address("[::1]:9464")
    ('::1', 9464)
    """
    match = _LISTEN.fullmatch(listen)
    if not match or int(match["port"]) >= 2**16:
        raise ValueError(
            "write HOST:PORT, as in 127.0.0.1:9464 or [::1]:9464 for this machine alone, "
            "or 0.0.0.0:9464 for every interface"
        )
    return match["name"] or match["ipv6"], int(match["port"])


def _check_listen(listen: Any) -> Any:
    split_address(str(listen))
    return listen


def _check_host(name: str) -> str:
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise ValueError("write a host name with no scheme or port, as in monitor.example.com")
    return name.lower().removesuffix(".")


class ServerTlsSettings(Settings):
    cert_file: Path = Field(description="The certificate and its chain, in PEM. Read again when it changes.")
    key_file: Path | None = Field(None, description="Its private key, unless `cert_file` holds that too.")


class TokenSettings(Settings):
    """A bearer token that clients must send."""

    section: ClassVar[str]  # Its key in the configuration.
    token: SecretStr | None = None
    token_file: Path | None = Field(None, description="Holds the token. Read again when it changes.")

    @model_validator(mode="after")
    def _check_one_token(self) -> Self:
        if self.token is not None and self.token_file:
            variable = f"RECALL_MONITOR_{self.section.upper().replace('.', '__')}__TOKEN"
            raise ValueError(f"give either token_file or {variable}, not both")
        return self


class ServerSettings(TokenSettings):
    """Its token is needed for all but the probes."""

    section = "server"
    listen: Annotated[str, BeforeValidator(_check_listen)] = "127.0.0.1:9464"
    tls: ServerTlsSettings | None = None
    allowed_hosts: Annotated[
        list[Annotated[str, AfterValidator(_check_host)]], BeforeValidator(one_or_several)
    ] = Field([], description="Names that the server is reached by, such as that of a proxy in front of it.")
    max_series: int = Field(
        MAX_SERIES,
        ge=0,
        description="The budget for the series of classes, versions and segments in a scrape.",
    )
