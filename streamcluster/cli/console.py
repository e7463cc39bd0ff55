"""Progress and logs on stderr, and failures as exit codes."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime

from streamcluster.engine.progress import Printer, listening
from streamcluster.errors import HeldBackError, InputError, is_from_storage_client, redact

log = logging.getLogger("streamcluster")


class _Stderr(logging.Handler):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self.as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        line = redact(self.format(record))
        if self.as_json:
            when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
            entry = {"time": when, "level": record.levelname.lower(), "message": line.strip()}
            line = json.dumps(entry)
        print(line, file=sys.stderr, flush=True)  # looked up each time, as the bars redirect it


def _progress(plain: bool) -> AbstractContextManager[object]:
    if plain:
        return listening(Printer(log.info))
    from streamcluster.cli.bars import progress_bars  # Rich is slow to import

    return progress_bars()


@contextmanager
def reporting(log_format: str) -> Iterator[None]:
    """Show the work's progress, and end an expected failure with one message."""
    handler = _Stderr(log_format == "json")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with _progress(plain=handler.as_json or not sys.stderr.isatty()):
            yield
    except KeyboardInterrupt:
        log.error("Interrupted. The same command resumes a fit from its checkpoint.")
        raise SystemExit(1) from None
    except Exception as error:
        from_storage = is_from_storage_client(error)
        expected = from_storage or isinstance(error, InputError | OSError | HeldBackError)
        log.error("Error: %s", error, exc_info=not expected)
        code = 2 if isinstance(error, InputError) else 3 if isinstance(error, HeldBackError) else 1
        raise SystemExit(code) from None
    finally:
        log.removeHandler(handler)
