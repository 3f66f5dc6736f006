"""Run a fit's tasks on Dask's current scheduler. Each is a pure function, so a lost one can be done again."""

import collections
import copy
import io
import itertools
import operator
import pickle
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from fastbode_kernels.cpu.device import Cpu
from fastbode_kernels.cpu.threads import available_cores

from .collections import in_partition, module

_FAN_IN = 8  # results that one task merges


class StaysHere:
    """What belongs to the calling process, and arrives in a task as None."""


class Partition(NamedTuple):
    number: int
    block: Any
    weights: Any
    is_paired: bool = False  # with weights that were computed apart, so that only the order ties them to the rows


def _packed(value: Any) -> bytes:
    """As bytes, which Dask neither searches nor hashes, and of which each task makes its own copy."""

    class Packer(module("cloudpickle").Pickler):  # type: ignore[misc]
        def reducer_override(self, part: Any) -> Any:
            if isinstance(part, Cpu):
                return Cpu, (1,)  # Dask runs a task on each core
            return (type(None), ()) if isinstance(part, StaysHere) else super().reducer_override(part)

    Packer(file := io.BytesIO()).dump(value)
    return file.getvalue()


def _on_partition(number: int, column: Any, is_paired: bool, function: bytes, block: Any, weights: Any = None) -> Any:
    with in_partition(number):
        if column is not None:
            block, weights = block.drop(columns=column), block[column]
        return pickle.loads(function)(Partition(number, block, weights, is_paired))


def _reweighted(weigh: Callable[[Partition], Any], function: Callable[[Partition], Any], part: Partition) -> Any:
    return function(part._replace(weights=weigh(part)))


def _merge(function: bytes, *results: Any) -> Any:
    return pickle.loads(function)(results)


def _job(item: bytes, function: bytes, *inputs: Any) -> bytes:
    """Dask's own transport would make read-only arrays writable, which the kernels' signatures refuse."""
    return _packed(pickle.loads(function)(pickle.loads(item), *inputs))


def _name(step: str) -> str:
    return f"{step}-{uuid.uuid4().hex}"


def _blocks(collection: Any) -> tuple[dict[Any, Any], list[Any]]:
    """The graph, and each partition's task. Nested in another task, that runs where its rows are wanted."""
    parts = collection.to_delayed()
    parts = parts.ravel() if hasattr(parts, "ravel") else parts
    graph = dict(parts[0].dask)
    return graph, [graph[part.key] for part in parts]


class Tasks(StaysHere):
    def __init__(self, collection: Any, weights: Any = None, is_paired: bool = False) -> None:
        """`weights` is an array with the collection's partitions, or the name of a column, which is split off."""
        self._get = module("dask.base").get_scheduler(collections=[collection])
        owner = getattr(self._get, "__self__", None)
        self._client: Any = owner if hasattr(owner, "nthreads") else None
        self._starts, self._is_paired = itertools.count(), is_paired
        self._weigh: Callable[[Partition], Any] | None = None
        self._graph, blocks = _blocks(collection)
        self._inputs, self._column = [blocks], weights if isinstance(weights, str) else None
        if weights is not None and self._column is None:
            graph, chunks = _blocks(weights)
            if len(chunks) != len(blocks):
                raise ValueError(f"sample_weight has {len(chunks)} partition(s), but the collection has {len(blocks)}")
            self._graph, self._inputs = self._graph | graph, [blocks, chunks]

    def reweighted(self, weigh: Callable[[Partition], Any]) -> "Tasks":
        """The same tasks, whose partitions have other weights."""
        other = copy.copy(self)
        other._weigh = weigh
        return other

    def _slots(self) -> list[str]:
        """A worker's address for each of its threads."""
        threads = self._client.nthreads()
        turns = range(max(threads.values(), default=0))
        return [address for turn in turns for address in threads if turn < threads[address]]

    @property
    def n_threads(self) -> int:
        return max(len(self._slots()), 1) if self._client else available_cores()

    def _pass(
        self, step: str, function: Callable[[Partition], Any], merge: Callable[[Any], Any] | None, most: int
    ) -> tuple[dict[Any, Any], list[Any]]:
        """The tree of merges depends on the partitions alone, and so do the last bits of a sum."""
        if self._weigh:
            function = partial(_reweighted, self._weigh, function)
        name, shared, merger = _name(step), _name("function"), _name("function")
        layer: dict[Any, Any] = {
            (name, number): (partial(_on_partition, number, self._column, self._is_paired), shared, *inputs)
            for number, inputs in enumerate(zip(*self._inputs, strict=True))
        }
        graph = self._graph | layer | {shared: _packed(function)}
        while merge and len(layer) > most:
            name, keys = _name("merge"), list(layer)
            layer = {(name, at): (_merge, merger, *keys[at : at + _FAN_IN]) for at in range(0, len(keys), _FAN_IN)}
            graph |= layer | {merger: _packed(merge)}
        return graph, list(layer)

    def each(self, step: str, function: Callable[[Partition], Any]) -> list[Any]:
        """A result for each partition."""
        return list(self._get(*self._pass(step, function, None, 0)))

    def reduce(self, step: str, function: Callable[[Partition], Any], merge: Callable[[Any], Any]) -> Any:
        """`merge` makes one result of a few, which are in the partitions' order."""
        return self._get(*self._pass(step, function, merge, 1))[0]

    def keep(
        self, step: str, function: Callable[[Partition], Any], merge: Callable[[Any], Any], most: int
    ) -> list[Any]:
        """At most so many results, as inputs for `start`. They stay on the workers."""
        graph, keys = self._pass(step, function, merge, most)
        if not self._client:
            return [(partial(operator.itemgetter(0), [value]),) for value in self._get(graph, keys)]
        futures = self._client.get(graph, keys, sync=False)
        list(module("distributed").as_completed(futures, loop=self._client.loop))  # `wait` needs a default client
        return list(futures)

    def start(
        self, step: str, function: Callable[..., Any], items: Sequence[Any], inputs: Sequence[Any] = ()
    ) -> Callable[[], list[Any]]:
        """Start function(item, *inputs) for each item. What is returned waits for the results."""
        name, packed = _name(step), _packed(function)
        jobs = [partial(_job, _packed(item)) for item in items]
        if not self._client:
            graph = {(name, index): (job, packed, *inputs) for index, job in enumerate(jobs)}
            return lambda: list(map(pickle.loads, self._get(graph, list(graph))))
        shared, turn = self._client.submit(bytes, packed, key=_name("function")), next(self._starts)
        futures, places = list[Any](), dict[Any, Any]()
        running = module("distributed").as_completed(loop=self._client.loop)

        # Dask would queue long jobs where their inputs are, so each thread is handed the next as it finishes one.
        def hand_out() -> None:
            free = collections.deque[Any](self._slots())
            free.rotate(turn)  # so that calls which overlap put their longest jobs on different workers
            for address in places.values():
                if address in free:
                    free.remove(address)
            for address in itertools.islice(free or [None] * (not places), len(jobs) - len(futures)):
                wish = {"workers": [address], "allow_other_workers": True} if address else {}
                futures.append(
                    self._client.submit(jobs[len(futures)], shared, *inputs, key=(name, len(futures)), **wish)
                )
                places[futures[-1].key] = address
                running.add(futures[-1])

        def wait() -> list[Any]:
            results = {}
            for future in running:
                del places[future.key]
                hand_out()
                results[future.key] = pickle.loads(future.result())
            return [results[future.key] for future in futures]

        hand_out()
        return wait
