"""TLS and logins, as kafka-python's options. Each new connection gets the files and tokens of that moment."""

import logging
import os
import re
import ssl
import time
from base64 import b64encode
from collections.abc import Callable, Mapping
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from importlib.util import find_spec
from typing import Any, NamedTuple
from urllib.parse import quote_plus, urlencode, urlsplit

import msgspec

from monitor.config.kafka import KafkaSettings, SaslSettings, TlsSettings, read_secret, tls_context
from monitor.core.errors import ConfigError
from monitor.core.text import printable

log = logging.getLogger(__name__)

TOKEN_TIMEOUT_S = 3.0
_MAX_RESPONSE_BYTES = 2**20


class BearerToken(NamedTuple):
    token: str
    extensions: Mapping[str, str]


class AwsKeys(NamedTuple):
    access_key: str
    secret_key: str
    region: str
    session_token: str | None


class Credentials:
    def __init__(self, settings: KafkaSettings) -> None:
        """An unreadable file stops the start. Later it is only an outage."""
        self._settings = settings
        self._get_login: Callable[[], BearerToken | AwsKeys] | None = None
        if sasl := settings.sasl:
            if sasl.mechanism == "AWS_MSK_IAM":
                self._get_login = AwsSession(sasl.region, settings.brokers[0]).keys
            elif sasl.token_url:
                self._get_login = TokenEndpoint(sasl).token
            elif sasl.token_file:
                self._get_login = lambda: _bearer(read_secret(None, sasl.token_file), sasl)
                self._get_login()
        self._read_files()

    def options(self) -> dict[str, Any]:
        """May wait for a token endpoint or for AWS. `login` is a token or keys, if the mechanism has them."""
        return self._read_files() | {"login": self._get_login and self._get_login()}

    def _read_files(self) -> dict[str, Any]:
        settings = self._settings
        options: dict[str, Any] = {"client_id": "recall-monitor", "security_protocol": "PLAINTEXT"}
        if settings.uses_tls:
            options |= {"security_protocol": "SSL", "ssl_context": _tls(settings.tls or TlsSettings())}
        if settings.sasl:
            options |= {
                "security_protocol": "SASL_SSL" if settings.uses_tls else "SASL_PLAINTEXT",
                "sasl_mechanism": settings.sasl.mechanism,
                "sasl_plain_username": settings.sasl.username,
                "sasl_plain_password": settings.sasl.read_password(),
            }
        return options


def _tls(tls: TlsSettings) -> ssl.SSLContext:
    context = tls_context(tls.ca_file, "tls.ca_file")
    if tls.cert_file:
        try:
            # With no password at all, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(tls.cert_file, tls.key_file, tls.read_key_password() or "")
        except OSError as error:
            raise ConfigError(
                f"cannot load tls.cert_file {tls.cert_file} and its key: {error.strerror}; "
                "check tls.key_file and the key's password"
            ) from None
    return context


def _bearer(token: str | None, sasl: SaslSettings) -> BearerToken:
    if not token or not re.fullmatch(r"[!-~]+", token):
        origin = sasl.token_file or sasl.token_url
        raise ConfigError(f"the token from {origin} must be one word of ASCII, without `Bearer`")
    return BearerToken(token, sasl.extensions)


class _TokenResponse(msgspec.Struct):
    access_token: str | None = None
    expires_in: float = 60.0  # Optional in OAuth.
    error: str = ""


class TokenEndpoint:
    """OAuth's client credentials grant. No redirect is followed, so the secret goes to one address."""

    def __init__(self, sasl: SaslSettings, clock: Callable[[], float] = time.monotonic) -> None:
        self._sasl = sasl
        self._clock = clock
        self._url = urlsplit(sasl.token_url or "")
        self._context = tls_context(sasl.token_ca_file, "sasl.token_ca_file")
        self._token: BearerToken | None = None
        self._renew_at = self._expires_at = 0.0
        sasl.read_client_secret()

    def token(self) -> BearerToken:
        """A token is renewed halfway through its life, and kept until its end if the endpoint fails."""
        now = self._clock()
        if self._token is None or now >= self._renew_at:
            try:
                answer = self._fetch()
                self._token = _bearer(answer.access_token, self._sasl)
                self._renew_at, self._expires_at = now + answer.expires_in / 2, now + answer.expires_in
            except ConfigError as error:
                if self._token is None or now >= self._expires_at:
                    raise
                log.warning("%s; the last token is good for %.0f s more", error, self._expires_at - now)
        return self._token

    def _fetch(self) -> _TokenResponse:
        try:
            status, body = self._post()
        except (OSError, HTTPException) as error:
            why = error if isinstance(error, OSError) else "it does not answer in HTTP"
            raise ConfigError(f"cannot reach the token endpoint {self._sasl.token_url}: {why}") from None
        try:
            answer = msgspec.json.decode(body, type=_TokenResponse, strict=False)
        except (ValueError, msgspec.DecodeError, RecursionError):
            answer = _TokenResponse()
        if status != HTTPStatus.OK or not answer.access_token:
            # Only OAuth's error code is shown, as the rest of the answer may repeat the secret.
            is_code = re.fullmatch(r"(invalid|unauthorized|unsupported)_[a-z_]+", answer.error)
            code = f", {answer.error}" if is_code else ""
            raise ConfigError(
                f"the token endpoint {self._sasl.token_url} gave no token (HTTP {status}{code}); "
                "check sasl.client_id, the secret and sasl.scope"
            )
        return answer

    def _post(self) -> tuple[int, bytes]:
        sasl, url = self._sasl, self._url
        login = ":".join(quote_plus(part or "") for part in (sasl.client_id, sasl.read_client_secret()))
        form = {"grant_type": "client_credentials"} | ({"scope": sasl.scope} if sasl.scope else {})
        headers = {
            "Authorization": f"Basic {b64encode(login.encode()).decode()}",
            "Content-Type": "application/x-www-form-urlencoded",
            "Accept": "application/json",
        }
        connection = (
            HTTPSConnection(url.netloc, timeout=TOKEN_TIMEOUT_S, context=self._context)
            if url.scheme == "https"
            else HTTPConnection(url.netloc, timeout=TOKEN_TIMEOUT_S)
        )
        with closing(connection):
            connection.request("POST", url.path or "/", urlencode(form), headers)
            with connection.getresponse() as response:
                return response.status, response.read(_MAX_RESPONSE_BYTES)


class AwsSession:
    """Finds keys where AWS's own tools do. botocore renews temporary ones before they expire."""

    def __init__(self, region: str | None, broker: str) -> None:
        if find_spec("botocore") is None:
            raise ConfigError("AWS_MSK_IAM needs the extra recall-monitor[msk]")
        from botocore.exceptions import BotoCoreError
        from botocore.session import Session

        self._session = Session()
        in_name = re.search(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com", broker)
        region = region or (in_name and in_name[1]) or os.environ.get("AWS_REGION")
        try:
            self._region: str = region or self._session.get_config_variable("region")
        except BotoCoreError as error:
            raise ConfigError(f"cannot read AWS's configuration: {error}") from None
        if not self._region:
            raise ConfigError("AWS_MSK_IAM needs a region, and the broker's name has none; set sasl.region")

    def keys(self) -> AwsKeys:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            found = self._session.get_credentials()
            keys = found and found.get_frozen_credentials()
        except (BotoCoreError, ClientError, OSError) as error:
            raise ConfigError(f"cannot get AWS credentials: {printable(str(error))}") from None
        if not keys:
            raise ConfigError("no AWS credentials were found; give this process a role, or set AWS_PROFILE")
        return AwsKeys(keys.access_key, keys.secret_key, self._region, keys.token)
