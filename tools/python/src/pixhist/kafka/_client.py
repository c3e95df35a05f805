"""What the bridge's Kafka clients share: the user's properties, and the handling of errors."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException

from ._ledger import Ledger

Client = TypeVar("Client")

# The bridge chooses its own offsets, and must hear of a partition's end and of expired messages.
READING = {"enable.auto.commit": False, "enable.partition.eof": True, "auto.offset.reset": "error"}


class Cluster:
    def __init__(self, brokers: str, properties: Mapping[str, str], ledger: Ledger) -> None:
        if fixed := READING.keys() & properties.keys():
            raise ValueError(f"the bridge sets {min(fixed)} itself; see --start")
        self._properties = {"bootstrap.servers": brokers, **properties}
        self._ledger = ledger

    def open(self, kind: Callable[[dict[str, Any]], Client], defaults: dict[str, Any]) -> Client:
        common = {
            "client.id": "pixhist",
            "socket.keepalive.enable": True,
            "reconnect.backoff.max.ms": 1000,
            # Errors come by report(). The library's own log would repeat them for each client.
            "log_level": 7 if "debug" in self._properties else 0,
        }
        try:
            return kind(common | defaults | self._properties | {"error_cb": self.report})
        except KafkaException as error:
            raise ValueError(f"librdkafka refuses its settings: {error.args[0].str()}") from error

    def report(self, error: KafkaError) -> None:
        """librdkafka recovers by itself from all but fatal errors."""
        if error.fatal():
            raise OSError(f"Kafka: {error.str()}")
        self._ledger.warn(f"kafka {error.code()}", f"Kafka: {error.str()}")
