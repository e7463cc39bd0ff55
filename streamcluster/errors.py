"""The failures that users are told about in one message."""

import re


class InputError(ValueError):
    """The data, a parameter or a stored file cannot be used as given."""


class StorageError(OSError):
    """A result or checkpoint could not be written."""


class FewerClustersWarning(UserWarning):
    """The data has fewer distinct rows than the clusters asked for."""


def redact(text: str) -> str:
    """Blank the user, password and query of every URL in a text."""
    text = re.sub(r"(?<=://)[^/\s]*@", "***@", text)
    return re.sub(r"(://[^\s?'\"]*)\?[^\s'\"]*", r"\1?***", text)
