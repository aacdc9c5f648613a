"""Kafka's errors, each as a sentence that names the place and, where there is one, the fix."""

import os
import re
import ssl
from typing import TYPE_CHECKING

from kafka import errors

from monitor.config.kafka import KafkaSettings, SaslSettings
from monitor.core.errors import ConfigError
from monitor.core.text import printable

if TYPE_CHECKING:
    from monitor.sources.kafka.client import Address, BrokerConnection

_UNKNOWN_TOPIC_ID = 100


class ClosedByBroker(errors.KafkaConnectionError):  # type: ignore[misc]
    pass


def failure_of(connection: "BrokerConnection", settings: KafkaSettings, timeout_s: float) -> str | None:
    """Collects the connection's result. If its request has failed or timed out, disconnects and says why."""
    if error := connection.collect():
        return explain(error, connection.address, settings)
    if connection.is_busy and connection.silent_s > timeout_s:
        connection.close()
        return explain_silence(connection.address)
    return None


def explain(error: Exception, broker: "Address", settings: KafkaSettings) -> str:
    detail = printable(" ".join(map(str, error.args)) or type(error).__name__)
    match error:
        case errors.SaslAuthenticationFailedError() if settings.sasl:
            return f"Kafka at {broker} refused {_describe_login(settings.sasl)}"
        case errors.UnsupportedSaslMechanismError() | errors.IllegalSaslStateError() if settings.sasl:
            return f"Kafka at {broker} does not offer SASL {settings.sasl.mechanism} on this port"
        case ssl.SSLCertVerificationError():
            fix = "check tls.ca_file and the broker's name"
            return f"the certificate of Kafka at {broker} is not trusted ({error.verify_message}); {fix}"
        case ssl.SSLError() | ConnectionError():
            return f"the TLS handshake with Kafka at {broker} failed; if that port has no TLS, set tls: false"
        case errors.InvalidReceiveError():
            return f"{broker} does not answer as Kafka does; check the port, and whether it needs tls: true"
        case ClosedByBroker():
            fix = "unless it is restarting, check the tls and sasl settings"
            return f"Kafka at {broker} closed the connection; {fix}"
        case errors.KafkaConnectionError():
            number = re.match(r"(\d+) E[A-Z]+$", detail)
            return f"cannot reach Kafka at {broker}: {os.strerror(int(number[1])) if number else detail}"
        case ConfigError():
            return detail
    return f"Kafka at {broker} failed: {detail}"


def _describe_login(sasl: SaslSettings) -> str:
    if sasl.mechanism == "AWS_MSK_IAM":
        return "the AWS credentials; check the region, and that their policy allows kafka-cluster:Connect"
    if sasl.mechanism == "OAUTHBEARER":
        origin = sasl.token_file or sasl.token_url
        return f"the token from {origin}; check that it has not expired, and is meant for this cluster"
    return f'the login of "{sasl.username}"; check sasl.username and the password'


def explain_group_code(error_code: int) -> str | None:
    """None while the group's coordinator is starting or moving."""
    match errors.for_code(error_code):
        case (
            errors.CoordinatorLoadInProgressError
            | errors.CoordinatorNotAvailableError
            | errors.NotCoordinatorError
        ):
            return None
        case errors.GroupAuthorizationFailedError:
            return "it is not allowed; grant Read on the group"
        case errors.UnknownMemberIdError | errors.IllegalGenerationError | errors.RebalanceInProgressError:
            return "other consumers are members of it; choose another source.kafka.group"
        case error:
            return str(error.message)


def explain_silence(broker: "Address") -> str:
    return f"Kafka at {broker} does not answer"


def explain_code(error_code: int, topic: str, partition: int | None = None) -> str:
    if error_code in (errors.UnknownTopicOrPartitionError.errno, _UNKNOWN_TOPIC_ID):
        return f'topic "{topic}" does not exist; check its name, or create it'
    if error_code == errors.TopicAuthorizationFailedError.errno:
        return f'not allowed to read topic "{topic}"; grant Read on it'
    place = f'topic "{topic}"' if partition is None else f'partition {partition} of "{topic}"'
    return f"Kafka cannot serve {place}: {errors.for_code(error_code).message}"
