"""Who may read the figures: the token, the certificate and the host names.

The token and the certificate are read again when their files change, so renewing one needs no restart.

Without a token, only the loopback address keeps the figures private. A web site can get round that by
pointing its own name at 127.0.0.1 (DNS rebinding), but its requests then carry that name, and are refused.
"""

import logging
import ssl
from base64 import b64decode
from collections.abc import Callable, Sequence
from functools import partial
from hmac import compare_digest
from http import HTTPStatus
from ipaddress import ip_address
from pathlib import Path
from typing import Generic, NoReturn, TypeVar

from monitor.config.server import ServerSettings, ServerTlsSettings, TokenSettings, split_address
from monitor.core.errors import ConfigError
from monitor.sources.http import RequestError

log = logging.getLogger(__name__)

T = TypeVar("T")

# No public name server answers for these. The second is how a container reaches Docker Desktop's host.
_LOCAL_NAMES = ("localhost", "host.docker.internal")


class Access:
    def __init__(self, settings: ServerSettings, *, is_loopback: bool) -> None:
        self._token = token_source(settings)
        self._checks_host = bool(settings.allowed_hosts) or (is_loopback and not self._token)
        # A list of host names means a proxy, and then loopback keeps nothing private.
        self.shows_ids = bool(self._token) or (is_loopback and not settings.allowed_hosts)
        self._names = {*_LOCAL_NAMES, split_address(settings.listen)[0].lower(), *settings.allowed_hosts}

    def check(self, host: str, authorization: str) -> None:
        self.check_host(host)
        if self._token and not has_token(authorization, self._token()):
            raise RequestError(
                HTTPStatus.UNAUTHORIZED,
                "send the token as `Authorization: Bearer TOKEN`, or in a browser as the password, "
                "with any user name",
            )

    def check_host(self, host: str) -> None:
        """`host` is in lower case, without a port."""
        if self._checks_host and not self._is_own(host.removesuffix(".")):
            reason = "the monitor does not go by this host name; add it to server.allowed_hosts"
            raise RequestError(HTTPStatus.FORBIDDEN, reason)

    def _is_own(self, host: str) -> bool:
        try:
            ip_address(host.strip("[]"))
        except ValueError:
            return host in self._names or host.endswith(".localhost")
        return True


def has_token(authorization: str, token: bytes) -> bool:
    return compare_digest(_offered_token(authorization), token)


def _offered_token(authorization: str) -> bytes:
    """A browser cannot be told to send a bearer token, but it asks for a password by itself."""
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() == "basic":
        try:
            return b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return credentials.strip().encode() if scheme.lower() == "bearer" else b""


def token_source(settings: TokenSettings) -> Callable[[], bytes] | None:
    if file := settings.token_file:
        return _WatchedFiles(partial(_read_token, file, f"{settings.section}.token_file"), [file])
    if settings.token is None:
        return None
    token = _checked_token(settings.token.get_secret_value(), f"{settings.section}.token")
    return lambda: token


def server_tls_context(server: ServerSettings) -> ssl.SSLContext | None:
    if not (settings := server.tls):
        return None
    files = [path for path in (settings.cert_file, settings.key_file) if path]
    newest = _WatchedFiles(partial(_read_certificate, settings), files)
    context = newest()
    # OpenSSL calls this in every handshake, whether or not the client names a host.
    context.sni_callback = lambda connection, _name, _context: setattr(connection, "context", newest())
    return context


class _WatchedFiles(Generic[T]):
    """A value read from files. While they are half replaced or broken, the last good value stays."""

    def __init__(self, read: Callable[[], T], files: Sequence[Path]) -> None:
        self._read, self._files = read, files
        self._stats = self._stat()
        self._value = read()

    def __call__(self) -> T:
        if (stats := self._stat()) != self._stats:
            self._stats = stats
            try:
                self._value = self._read()
            except ConfigError as error:
                log.warning("%s; the previous one stays in use", error)
        return self._value

    def _stat(self) -> list[tuple[int, int, int]]:
        try:
            return [(stat.st_ino, stat.st_size, stat.st_ctime_ns) for stat in map(Path.stat, self._files)]
        except OSError:
            return []


def _read_token(file: Path, setting: str) -> bytes:
    try:
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{setting}: cannot read {file}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{setting}: {file} is not UTF-8 text") from None
    return _checked_token(text, f"{setting}: {file}")


def _checked_token(text: str, origin: str) -> bytes:
    token = text.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise ConfigError(f"{origin} must be one line of ASCII; make one with `openssl rand -hex 32`")
    return token.encode()


def _read_certificate(settings: ServerTlsSettings) -> ssl.SSLContext:
    files = " and ".join(str(path) for path in (settings.cert_file, settings.key_file) if path)

    def refuse_to_prompt() -> NoReturn:
        raise ConfigError(f"server.tls: the key in {files} has a password; remove it with `openssl pkey`")

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.cert_file, settings.key_file, refuse_to_prompt)
    except ssl.SSLError:
        raise ConfigError(f"server.tls: {files} must hold a certificate and its own key, in PEM") from None
    except OSError as error:
        raise ConfigError(f"server.tls: cannot read {files}: {error.strerror}") from None
    return context
