"""The failures that users are told about in one message."""

import difflib
import os
import re
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

PASSING_STATUSES = (408, 429, 500, 502, 503, 504)  # after which HTTP clients try again
PAUSES = (0.1, 0.2, 0.4, 0.8, 1.6)  # seconds between tries: six in all, as on S3
_CLIENTS = ("botocore", "aiobotocore", "aiohttp", "gcsfs", "google", "requests", "adlfs", "azure")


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
    modules = [type(error).__module__]
    if type(error) in (OSError, ValueError):  # as gcsfs raises for a refused request
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        modules += [frame.f_globals.get("__name__", "") for frame in frames[-1:]]
    return any(module.partition(".")[0] in _CLIENTS for module in modules)


def status_of(error: BaseException | None) -> int | None:
    """The HTTP status behind the error of a storage client."""
    if isinstance(response := getattr(error, "response", None), dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    found = (getattr(error, name, None) for name in ("status", "status_code", "code"))
    return next((status for status in found if isinstance(status, int)), None)


def raise_if_outage(error: BaseException, what: Any) -> None:
    """For remote storage: a refusal or a lost connection is not the data's fault."""
    if isinstance(error, StorageError):
        raise error
    if isinstance(error, FileNotFoundError):  # some file systems say so whatever went wrong
        if error.__cause__ is not None:
            raise_if_outage(error.__cause__, what)
        return
    if status_of(error) in (404, 410):
        return
    refused = isinstance(error, PermissionError | ConnectionError | TimeoutError)
    if refused or getattr(error, "errno", None) or is_from_storage_client(error):
        reason = str(error) or type(error).__name__
        raise StorageError(redact(f"Cannot read {what}: {reason}")) from None


@contextmanager
def reading(
    what: Any, remote: bool, message: Callable[[Any], str], faults: Any = Exception
) -> Iterator[None]:
    """Turn a failed read into an outage or, if it is one of the data's `faults`, its `message`."""
    try:
        yield
    except InputError, StorageError, MemoryError:
        raise
    except Exception as error:  # each storage client and each codec has its own kind
        if remote:
            raise_if_outage(error, what)
        if not isinstance(error, faults):
            raise
        raise InputError(redact(message(error))) from None


def require(extra: str, what: Any, *modules: str, doing: str = "Reading") -> None:
    """Import the modules of an extra that `what` needs, or say how to install them."""
    for module in modules:
        try:
            import_module(module)
        except ImportError as error:
            raise InputError(
                f"{doing} {what} needs the {extra} extra ({error}). In a clone of streamcluster, "
                f'run: pip install ".[{extra}]"'
            ) from None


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
    """Blank the user, password and query of every URL in a text, and other credentials."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        if len(secret := os.environ.get(name, "")) >= 12:  # a shorter one may be a plain word
            text = text.replace(secret, "***")
    text = re.sub(r"(?i)\b((?:ssl)?password\s*=\s*)('(\\.|[^'\\])*'|[^\s']+)", r"\1***", text)
    text = re.sub(r"(?<=://)[^/\s]*(:\S*)?@", "***@", text)
    return re.sub(r"(://[^\s?'\"]*)\?[^\s'\"]*", r"\1?***", text)
