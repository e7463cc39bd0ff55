"""Send large values to a cluster beside a graph, not inside it."""

import pickle
import uuid
from collections.abc import Callable
from typing import Any

import cloudpickle
from dask.task_spec import DataNode, Task, TaskRef

from streamcluster.engine.scheduling import WITHOUT_WORKERS, as_task, on_cluster
from streamcluster.errors import ClusterError

_LARGE = 2 << 20  # bytes; the scheduler parses and keeps all that is in a graph
_ATTEMPTS = 3


def shipped(
    client: Any, key: Any, value: Any, large: int = _LARGE, everywhere: bool = False
) -> dict[Any, Any]:
    """The part of a graph that gives a value under a key."""
    content = cloudpickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    if len(content) < large:
        return {key: DataNode(key, value)}
    name = f"shipped-{uuid.uuid4().hex}"
    future = client.scatter({name: content}, broadcast=everywhere, timeout=WITHOUT_WORKERS)[name]
    return {name: future, key: Task(key, pickle.loads, TaskRef(name))}


def run_with(
    client: Any,
    graph: dict[Any, Any],
    values: dict[Any, Any],
    key: Any,
    watched: list[Any] | None = None,
    finished: Callable[[Any], None] = lambda key: None,
) -> Any:
    """As `on_cluster`, with `values` for some keys. One that dies with its worker is sent again."""
    for attempt in range(1, _ATTEMPTS + 1):
        sent: dict[Any, Any] = {}
        for name, value in values.items():
            sent |= shipped(client, name, value)
        futures = [own for name, own in sent.items() if name not in values]
        try:
            return on_cluster(client, graph | sent, key, watched or [], finished, futures)
        except ClusterError:
            lost = client.status == "running" and any(own.status != "finished" for own in futures)
            if not lost or attempt == _ATTEMPTS:
                raise
        finally:
            for own in futures:
                own.release()


def on_one_worker(client: Any, function: Callable[[], Any]) -> Any:
    call, key = (f"{name}-{uuid.uuid4().hex}" for name in ("call", "search"))
    return run_with(client, {key: Task(key, as_task, TaskRef(call))}, {call: function}, key)
