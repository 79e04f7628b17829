"""Redacts passwords and tokens in URLs, for messages, results and file names."""

import os
import re
from urllib.parse import parse_qsl, urlencode, urlsplit

from darknet2trt.errors import InputError

_REDACTED = "***"
_PUBLIC_PARAMETERS = ("camera", "channel", "stream", "subtype")

# Accept one slash, since `Path` collapses two. A single-letter scheme is a Windows drive.
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]+:[/\\]+|(?:http|rtsp|rtmp)s?;?//", re.IGNORECASE)
_LOGIN_OR_QUERY = re.compile(r"[^:]+:(?!\\).*@|[^?]+\?.*=", re.DOTALL)


def has_scheme(text: str) -> bool:
    """Return True if `text` starts with a URL scheme and `://`."""
    return re.match(r"[a-z][a-z0-9+.-]+://", text, re.IGNORECASE) is not None


def is_url(text: str) -> bool:
    """Return True if `text` is not a local path and has a scheme, `user:pass@` or `?name=value`."""
    # Unlike Path's methods, os.path functions do not raise on a name that the OS rejects.
    if os.path.lexists(text):
        return False
    if _SCHEME.match(text):
        return True
    root = os.path.splitdrive(text)[0] or text.split("/")[0] or "/"
    is_local = os.path.lexists(root) and not text.startswith("//")
    return not is_local and _LOGIN_OR_QUERY.match(text) is not None


def redact_text(text: str) -> str:
    """Return `text` redacted if it is a URL, and unchanged otherwise."""
    return redact_url(text) if is_url(text) else text


def reject_url(path: str | os.PathLike[str]) -> None:
    """Raise InputError if `path` is a URL, so that no later message can quote it unredacted."""
    if is_url(text := os.fspath(path)):
        raise InputError(
            f"{redact_url(text)} is a URL, not a file", "pass the path of a local file"
        )


def redact_url(url: str) -> str:
    """Return only the scheme, host, port, and those `_PUBLIC_PARAMETERS` that hold an index."""
    scheme = match[0] if (match := _SCHEME.match(url)) else ""
    remainder = url.removeprefix(scheme)
    try:
        url_parts = urlsplit(f"//{remainder.lstrip('/')}")
    except ValueError:
        return scheme + _REDACTED
    host_and_port = url_parts.netloc.rpartition("@")[2]
    # If an @ follows the host, that host may be the start of a login with an unescaped /.
    is_ambiguous = remainder.count("@") > url_parts.netloc.count("@")
    if is_ambiguous or not re.fullmatch(r"(\[[\w:.%]+\]|[\w.-]+)(:[0-9]+)?", host_and_port):
        return scheme + _REDACTED
    query = urlencode(
        [
            (name, value)
            for name, value in parse_qsl(url_parts.query)
            if name.lower() in _PUBLIC_PARAMETERS and re.fullmatch(r"[0-9]{1,3}", value)
        ]
    )
    path = f"/{_REDACTED}" if url_parts.path.strip("/") else ""
    return scheme + host_and_port + path + (f"?{query}" if query else "")
