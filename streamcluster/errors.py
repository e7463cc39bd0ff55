"""The failures that users are told about in one message."""

import difflib
import os
import re
from collections.abc import Iterable
from typing import Any


class InputError(ValueError):
    """The data, a parameter or a stored file cannot be used as given."""


class StorageError(OSError):
    """A result or checkpoint could not be written, or storage did not answer."""


class ClusterError(OSError):
    """A Dask cluster cannot do the work."""


class HeldBackError(RuntimeError):
    """A run failed a gate and was not published. `summary` describes it."""

    def __init__(self, summary: dict[str, Any]) -> None:
        super().__init__(summary)
        self.summary = summary

    def __str__(self) -> str:
        reasons = "; ".join(self.summary["held_back"])
        return f"The run was held back: {reasons}. It is in {self.summary['path']}"


class FewerClustersWarning(UserWarning):
    """The data has fewer distinct rows than the clusters asked for."""


def is_from_storage_client(error: BaseException) -> bool:
    return type(error).__module__.startswith(("botocore", "aiohttp"))


def raise_if_outage(error: Exception, what: Any) -> None:
    """For remote storage: a refusal or a lost connection is not the data's fault."""
    refused = isinstance(error, PermissionError | ConnectionError | TimeoutError)
    failed = getattr(error, "errno", None) and not isinstance(error, FileNotFoundError)
    if refused or failed or is_from_storage_client(error):
        raise StorageError(redact(f"Cannot read {what}: {error}")) from None


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence to follow the news that `word` is unknown."""
    by_case = {str(choice).lower(): choice for choice in choices}
    if close := difflib.get_close_matches(str(word).lower(), by_case, 1, 0.7):
        return f" Did you mean {by_case[close[0]]!r}?"
    return f" Choose from: {', '.join(map(str, list(by_case.values())[:40]))}."


def reason_of(problem: Any) -> str:
    """What Pydantic wanted, in words that follow "must be"."""
    wanted = problem["msg"].partition(", unable to")[0].removeprefix("Input should be ")
    sized = re.match(r"(\w+) should have (.*?)( after validation.*)?$", wanted)
    return f"a {sized[1].lower()} of {sized[2]}" if sized else wanted


def redact(text: str) -> str:
    """Blank the user, password and query of every URL in a text, and S3 credentials."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        if len(secret := os.environ.get(name, "")) >= 12:
            text = text.replace(secret, "***")
    text = re.sub(r"(?<=://)[^/\s]*(:\S*)?@", "***@", text)
    return re.sub(r"(://[^\s?'\"]*)\?[^\s'\"]*", r"\1?***", text)
