"""Reading secrets, and keeping them out of logs and errors."""

import re

from nodetide_schemas.errors import NodetideError

_URL_PASSWORD = re.compile(r"(://[^/:@\s]*:)\S*(@)")
_QUERY_PASSWORD = re.compile(r"((?:password|token)=)[^&\s]+")
# Replacing anything shorter would garble ordinary words.
_SHORTEST_REDACTED = 6

_known_secrets: set[str] = set()


def read_secret(setting: str, value: str | None, path: str | None) -> str | None:
    """Return the secret in the file at `path`, or else `value`. `setting` names it in errors."""
    if path:
        try:
            with open(path, encoding="utf-8-sig") as file:
                value = file.read().rstrip("\r\n")
        except OSError as error:
            raise NodetideError(f"cannot read {setting}_file {path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise NodetideError(f"{setting}_file {path} is not UTF-8 text") from None
        if not value:
            raise NodetideError(f"{setting}_file {path} is empty")
    if value:
        remember_secret(value)
    return value


def remember_secret(value: str) -> None:
    if len(value) >= _SHORTEST_REDACTED:
        _known_secrets.add(value)


def redact(text: str) -> str:
    """Hide every secret read so far, and any password in a URL."""
    for secret in tuple(_known_secrets):
        text = text.replace(secret, "***")
    return _QUERY_PASSWORD.sub(r"\1***", _URL_PASSWORD.sub(r"\1***\2", text))
