"""Recognizes stream URLs, and removes their credentials from text that is printed."""

import re

URL_SCHEMES = "http", "https", "rtsp", "rtsps"

# A password may contain an unescaped `@` or `/`, and a mistyped URL may lack a slash or its scheme.
_USER_INFO = re.compile(r"(?s)((?:[a-zA-Z]{2,}:?//|[a-zA-Z]{2,}:/)|^(?=[^/\\:]{2,}:)).*@")
# Some cameras take the password in the query, and others in the path.
_SECRET_PARAMETERS = re.compile(r"(?is)(\?(?=.*=)|(?:pass\w*|pwd|token|key)=).*")


def get_url_scheme(text: str) -> str | None:
    """Returns the lowercase scheme of `SCHEME://...`, or None for other text."""
    match = re.match(r"([a-zA-Z][a-zA-Z0-9+]+)://", text)
    return match[1].lower() if match else None


def redact_url(text: str) -> str:
    """Replaces a URL's user, password and query with `***`. Ordinary paths are unchanged.

    >>> redact_url("rtsp://admin:secret@camera:554/live?token=abc")
    'rtsp://***@camera:554/live?***'
    """
    if ":" not in text:
        return text
    return _SECRET_PARAMETERS.sub(r"\1***", _USER_INFO.sub(r"\1***@", text, count=1))
