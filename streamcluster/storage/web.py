"""Web servers, whose passing failures are retried and never taken for a missing file."""

import asyncio
import weakref
from typing import Any

import aiohttp
from fsspec.implementations.http import HTTPFileSystem

from streamcluster.errors import PASSING_STATUSES, PAUSES, raise_if_outage

_LONGEST_PAUSE = 30  # seconds that a server may ask for; past that, the job's scheduler can wait


async def _retrying(request: Any, send: Any) -> Any:
    for pause in PAUSES:
        try:
            response = await send(request)
        except aiohttp.ClientConnectionError, TimeoutError:
            asked = ""
        else:
            if response.status not in PASSING_STATUSES:
                return response
            asked = response.headers.get("Retry-After", "")
            response.release()
        await asyncio.sleep(min(int(asked), _LONGEST_PAUSE) if asked.isdecimal() else pause)
    return await send(request)


def _unless_missing(error: Exception) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


class WebFileSystem(HTTPFileSystem):
    """fsspec's own answers "no such file" to every failure, and lists a failing folder as empty."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**{"get_client": self._connect, **options})

    async def _connect(self, **options: Any) -> aiohttp.ClientSession:
        session = aiohttp.ClientSession(**{"middlewares": [_retrying], **options})
        if self.asynchronous:  # fsspec closes only the others, and Zarr none
            weakref.finalize(self, self.close_session, asyncio.get_running_loop(), session)
        return session

    async def _info(self, url: str, **options: Any) -> dict[str, Any]:
        try:
            return await super()._info(url, **options)
        except FileNotFoundError as error:
            raise_if_outage(error, url)
            raise

    async def _exists(self, path: str, **options: Any) -> bool:
        try:
            await self._info(path)
        except FileNotFoundError:
            return False
        return True

    def _walk(self, path: str, *args: Any, **options: Any) -> Any:
        return super()._walk(path, *args, **{"on_error": _unless_missing, **options})
