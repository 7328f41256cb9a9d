"""The security keys of `[kafka]`, and its secrets.

No config object ever holds a secret. Each is read from the environment or from its file when a
connection needs it, so that nothing can print or publish one by way of the config.
"""

import os
import re
from pathlib import Path
from typing import Literal, get_args

from lagwise.config.schema import Kafka
from lagwise.errors import UsageError

Secret = Literal["password", "key_password", "token"]
SECRET_VARIABLES = {secret: f"LAGWISE_KAFKA__{secret.upper()}" for secret in get_args(Secret)}
MAX_SECRET_CHARACTERS = 64 << 10

_ADDRESS = re.compile(
    r"(\[[0-9A-Fa-f:.]+\]|[\w-]{1,63}(\.[\w-]{1,63})*\.?)(:(?P<port>[0-9]{1,5}))?"
)
_TOKEN_URL = re.compile(r"https://[^/@]+(/.*)?|http://(localhost|127\.0\.0\.1)(:[0-9]+)?(/.*)?")


def read_secret(kafka: Kafka, secret: Secret, *, required: bool = True) -> str:
    key = f"{secret}_file"
    value = secret_in(SECRET_VARIABLES[secret], getattr(kafka, key), f"kafka.{key}")
    if required and not value:
        raise UsageError(f'kafka.sasl = "{kafka.sasl}" needs a {secret}: {_where(secret)}')
    return value


def secret_in(variable: str, path: str | None, key: str) -> str:
    """From the environment, or else the file that `key` names. Empty if there is neither."""
    if (value := os.environ.get(variable, "")) or not path:
        return value
    # Messages leave the path out: it may be the secret itself, given to the wrong key.
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig") as file:
            value = file.read(MAX_SECRET_CHARACTERS + 1).rstrip("\n")
    except OSError as error:
        raise UsageError(f"cannot read {key}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{key} must hold text in UTF-8") from None
    if not 0 < len(value) <= MAX_SECRET_CHARACTERS:
        raise UsageError(f"{key} must hold the secret alone, in at most 64 KiB")
    return value


def refuse_secrets(table: object) -> None:
    """Takes the `[kafka]` table as it was written."""
    for secret in SECRET_VARIABLES:
        if isinstance(table, dict) and secret in table:
            raise UsageError(
                f"kafka.{secret} is a secret, and may not be written in the config: "
                f"remove it and {_where(secret)}"
            )


def check_security(kafka: Kafka) -> None:
    """Refuses keys that contradict each other, or that would silently do nothing."""
    for address in kafka.addresses:
        if not (match := _ADDRESS.fullmatch(address)) or int(match["port"] or 0) > 65535:
            raise UsageError('kafka.brokers must list hosts and ports, as in "one:9092,two:9092"')
    if kafka.tls is False and (kafka.ca_file or kafka.certificate_file):
        raise UsageError("kafka.tls = false leaves the certificates unused: remove it, or them")
    if (kafka.key_file or kafka.key_password_file) and not kafka.certificate_file:
        raise UsageError("a private key needs kafka.certificate_file beside it")
    oauth = kafka.sasl == "OAUTHBEARER"
    if not oauth and (kafka.token_file or kafka.token_url or kafka.token_extensions):
        raise UsageError('the token keys need kafka.sasl = "OAUTHBEARER"')
    if kafka.token_url and kafka.token_file:
        raise UsageError("give kafka.token_url or kafka.token_file, not both")
    if kafka.token_scope and not kafka.token_url:
        raise UsageError("kafka.token_scope needs kafka.token_url")
    if kafka.token_url and not _TOKEN_URL.fullmatch(kafka.token_url):
        raise UsageError("kafka.token_url must start with https:// and hold no password")
    if kafka.sasl == "none" and (kafka.username or kafka.password_file):
        raise UsageError('a user name or password needs kafka.sasl, such as "SCRAM-SHA-512"')
    if kafka.sasl != "none" and (kafka.token_url or not oauth) and not kafka.username:
        raise UsageError(f'kafka.sasl = "{kafka.sasl}" needs kafka.username')


def _where(secret: str) -> str:
    return f"set {SECRET_VARIABLES[secret]}, or name a file in kafka.{secret}_file"
