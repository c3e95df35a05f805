"""Reads all partitions of a topic as one stream, in the order of the messages' own times.

Each partition has a consumer of its own. So one that is ahead is simply not read, and librdkafka
stops fetching it at a fixed size. No group is joined and no offset is stored on the broker.
"""

import math
import time
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from ._client import READING, Cluster

Item = TypeVar("Item")
Offsets = dict[int, int]  # By partition.

_ASK_S = 2.0
_QUEUE_KIB = 64 * 1024  # For all partitions together,
_LEAST_QUEUE_KIB = 2 * 1024  # unless there are so many that each would have less than this.
_SKIPS_AT_ONCE = 64


class UnavailableError(Exception):
    """The cluster cannot answer now. The text says why."""


class Record(NamedTuple):
    value: bytes
    sent_ns: int
    partition: int
    offset: int


class Span(NamedTuple):
    """The broker has a partition's offsets from `low` up to, but without, `high`."""

    low: int
    high: int


def _record(message: Any) -> Record:
    sent_ns = max(message.timestamp()[1], 0) * 10**6
    return Record(message.value() or b"", sent_ns, message.partition(), message.offset())


def _consumer(cluster: Cluster, queue_kib: int) -> Consumer:
    defaults = {
        "group.id": "pixhist",  # The library demands one.
        "queued.max.messages.kbytes": queue_kib,
        "fetch.queue.backoff.ms": 5,
        "fetch.wait.max.ms": 100,
    }
    return cluster.open(Consumer, defaults | READING)


class Topic:
    """Questions to the cluster about a topic. Each may raise UnavailableError."""

    def __init__(self, cluster: Cluster, name: str) -> None:
        self.cluster = cluster
        self.name = name
        self._consumer = _consumer(cluster, _LEAST_QUEUE_KIB)

    def close(self) -> None:
        self._consumer.close()

    def _ask(self, question: Callable[..., Any], *arguments: object) -> Any:
        try:
            return question(*arguments, timeout=_ASK_S)
        except KafkaException as error:
            raise UnavailableError(f"topic {self.name!r}: {error.args[0].str()}") from error
        finally:
            self._consumer.poll(0)  # Reports errors, such as a refused password.

    def partitions(self) -> list[int]:
        found = self._ask(self._consumer.list_topics, self.name).topics.get(self.name)
        if found is None or found.error or not found.partitions:
            why = found.error.str() if found and found.error else "it has no partitions"
            raise UnavailableError(f"topic {self.name!r}: {why}")
        return sorted(found.partitions)

    def spans(self) -> dict[int, Span]:
        watermarks = self._consumer.get_watermark_offsets
        return {
            number: Span(*self._ask(watermarks, TopicPartition(self.name, number)))
            for number in self.partitions()
        }

    def offsets_at(self, sent_ns: int, spans: dict[int, Span]) -> Offsets:
        """Offsets before which no message was sent at this time or later."""

        def look_up(time_ms: int) -> Offsets:
            asked = [TopicPartition(self.name, number, time_ms) for number in spans]
            answers = self._ask(self._consumer.offsets_for_times, asked)
            if error := next((answer.error for answer in answers if answer.error), None):
                raise UnavailableError(f"topic {self.name!r}: {error.str()}")
            return {answer.partition: answer.offset for answer in answers if answer.offset >= 0}

        # No answer means that all messages are older, unless the broker has no index of times.
        indexed = look_up(0)
        unanswered = {n: span.high if n in indexed else span.low for n, span in spans.items()}
        return unanswered | look_up(max(sent_ns // 10**6, 0))

    def first_time(
        self, partition: int, span: Span, time_of: Callable[[bytes], int | None]
    ) -> int | None:
        """The time of the oldest message that has one, if it is among the first few."""
        self._consumer.assign([TopicPartition(self.name, partition, span.low)])
        try:
            for _ in range(min(span.high - span.low, _SKIPS_AT_ONCE)):
                message = self._consumer.poll(_ASK_S)
                if message is None:
                    raise UnavailableError(f"topic {self.name!r}: partition {partition} is silent")
                if message.error():
                    break
                if (time_ns := time_of(message.value() or b"")) is not None:
                    return time_ns
            return None
        finally:
            self._consumer.unassign()


class _Partition(Generic[Item]):
    def __init__(self, consumer: Consumer, topic: str, number: int) -> None:
        self.consumer = consumer
        self.id = TopicPartition(topic, number)
        self.head: Item | None = None
        self.time_ns = -1  # Of the head, or else of the last one.
        self.position = 0  # The next offset to read.
        self.high = 0  # The end, as last heard of.
        self.goal = 0  # The end when this reading began.

    def seek(self, offset: int, high: int) -> None:
        self.head, self.time_ns = None, -1
        self.position, self.high, self.goal = offset, high, high
        self.consumer.assign([TopicPartition(self.id.topic, self.id.partition, offset)])

    def renew_high(self) -> None:
        """Takes it from the latest fetch, without asking the broker."""
        self.high = max(self.consumer.get_watermark_offsets(self.id, cached=True)[1], self.goal)

    @property
    def is_at_end(self) -> bool:
        return self.head is None and self.position >= self.high


class Reader(Generic[Item]):
    """`decode` gives a message's time and contents, or None to skip it.

    `expired` is told a partition and how many of its messages were deleted before they were read.
    """

    def __init__(
        self,
        topic: Topic,
        decode: Callable[[Record], tuple[int, Item] | None],
        expired: Callable[[int, int], None],
    ) -> None:
        self.topic = topic
        self._decode, self._expired = decode, expired
        self._partitions: dict[int, _Partition[Item]] = {}
        self._skipped = False

    def close(self) -> None:
        for partition in self._partitions.values():
            partition.consumer.close()
        self.topic.close()

    def seek(self, offsets: Offsets, spans: dict[int, Span]) -> None:
        queue_kib = max(_QUEUE_KIB // len(spans), _LEAST_QUEUE_KIB)
        for number, offset in offsets.items():
            if number not in self._partitions:
                consumer = _consumer(self.topic.cluster, queue_kib)
                self._partitions[number] = _Partition(consumer, self.topic.name, number)
            self._partitions[number].seek(offset, spans[number].high)

    def follow_new_partitions(self) -> None:
        if set(self.topic.partitions()) - self._partitions.keys():
            spans = self.topic.spans()
            self.seek({n: s.low for n, s in spans.items() if n not in self._partitions}, spans)

    @property
    def is_at_end(self) -> bool:
        """As far as is known without asking, which in an outage is not far."""
        return all(partition.is_at_end for partition in self._partitions.values())

    def is_surely_at_end(self) -> bool:
        positions = {number: own.position for number, own in self._partitions.items()}
        return all(positions.get(n, 0) >= span.high for n, span in self.topic.spans().items())

    @property
    def has_caught_up(self) -> bool:
        """Whether all that the broker had at the last seek has been taken."""
        return all(p.position - (p.head is not None) >= p.goal for p in self._partitions.values())

    @property
    def lag(self) -> int:
        return sum(max(p.high - p.position, 0) for p in self._partitions.values())

    @property
    def horizon_ns(self) -> float:
        """The time that every partition with unread messages has reached."""
        unread = (p.time_ns for p in self._partitions.values() if not p.is_at_end)
        return min(unread, default=math.inf)

    def take(self) -> Item | None:
        """The earliest message, or None while some partition may yet come up with an earlier."""
        self._skipped = False
        for partition in self._partitions.values():
            if partition.head is None:
                self._fill(partition)
        unread = (p for p in self._partitions.values() if not p.is_at_end)
        first = min(unread, key=lambda p: (p.head is not None, p.time_ns), default=None)
        if first is None:
            return None
        item, first.head = first.head, None
        return item

    def wait(self) -> None:
        """To be called when take() gave nothing."""
        if not self._skipped:
            time.sleep(0.01 if self.is_at_end else 0.001)

    def _fill(self, partition: _Partition[Item]) -> None:
        for _ in range(_SKIPS_AT_ONCE):
            message = partition.consumer.poll(0)
            if message is None:
                break
            if error := message.error():
                self._handle(partition, error, message.offset() or 0)
                continue
            record = _record(message)
            partition.position = record.offset + 1
            if decoded := self._decode(record):
                partition.time_ns, partition.head = decoded
                break
        else:
            self._skipped = True
        partition.renew_high()

    def _handle(self, partition: _Partition[Item], error: KafkaError, offset: int) -> None:
        if error.code() == KafkaError._PARTITION_EOF:
            # A transaction's marks have offsets too, and one that is open holds readers up.
            partition.position = max(partition.position, offset)
            partition.goal = min(partition.goal, offset)
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            self._resume(partition)
        else:
            self.topic.cluster.report(error)

    def _resume(self, partition: _Partition[Item]) -> None:
        """Goes on at the oldest message, after the broker has deleted the one that was next."""
        try:
            span = self.topic.spans().get(partition.id.partition, Span(0, 0))
        except UnavailableError:
            partition.seek(partition.position, partition.high)  # This brings the error again.
            return
        if partition.position > span.high:  # The log was cut short, or the topic made anew.
            self._expired(partition.id.partition, 1)
            partition.seek(span.high, span.high)
            return
        if partition.position < span.low:
            self._expired(partition.id.partition, span.low - partition.position)
        partition.seek(max(span.low, partition.position), span.high)
