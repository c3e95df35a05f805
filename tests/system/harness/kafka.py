"""A Kafka cluster on loopback TCP: librdkafka's mock, or the real one that PIXHIST_KAFKA names."""

import contextlib
import ctypes
import json
import os
import re
import time
import uuid
from pathlib import Path

import confluent_kafka
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from streaming_data_types import deserialise_da00, deserialise_x5f2

from .process import PATIENCE_S, wait_until

QUIET = {"log_level": 0, "reconnect.backoff.max.ms": 200}
# The mock's thread misses a call that comes before it is asleep again, which costs a second.
_NAP_S = 0.005


def _librdkafka():
    """The library that confluent_kafka has loaded, wherever its wheel keeps it."""
    assert confluent_kafka.libversion()
    library = ctypes.CDLL(re.search(r"/\S*librdkafka\S*", Path("/proc/self/maps").read_text())[0])
    for name in ("new", "conf_new", "mock_cluster_new"):
        getattr(library, f"rd_kafka_{name}").restype = ctypes.c_void_p
    library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
    return library


class MockCluster:
    """It keeps 5 MiB of each partition, and has no index of times."""

    def __init__(self):
        self._library = library = _librdkafka()
        settings, error = ctypes.c_void_p(library.rd_kafka_conf_new()), ctypes.c_buffer(256)
        library.rd_kafka_conf_set(settings, b"log_level", b"0", error, ctypes.c_size_t(256))
        self._owner = ctypes.c_void_p(
            library.rd_kafka_new(0, settings, error, ctypes.c_size_t(256))
        )
        self._cluster = ctypes.c_void_p(library.rd_kafka_mock_cluster_new(self._owner, 1))
        self.brokers = library.rd_kafka_mock_cluster_bootstraps(self._cluster).decode()

    def close(self):
        time.sleep(_NAP_S)
        self._library.rd_kafka_mock_cluster_destroy(self._cluster)
        self._library.rd_kafka_destroy(self._owner)

    def _call(self, name, *arguments):
        time.sleep(_NAP_S)
        assert getattr(self._library, f"rd_kafka_mock_{name}")(self._cluster, *arguments) == 0

    def create(self, topic, n_partitions):
        self._call("topic_create", topic.encode(), n_partitions, 1)

    def delete_before(self, topic, partition, offset):
        self._call("partition_delete_records", topic.encode(), partition, ctypes.c_int64(offset))

    @contextlib.contextmanager
    def outage(self):
        self._call("broker_set_down", 1)
        yield
        self._call("broker_set_up", 1)


class RealCluster:
    """The tests make topics with names of their own, and delete them."""

    def __init__(self, brokers):
        self.brokers = brokers
        self._admin = AdminClient({"bootstrap.servers": brokers})
        self._topics = []

    def close(self):
        for done in self._admin.delete_topics(self._topics).values() if self._topics else ():
            done.result(PATIENCE_S)

    def create(self, topic, n_partitions):
        self._admin.create_topics([NewTopic(topic, n_partitions)])[topic].result(PATIENCE_S)
        self._topics.append(topic)

    def delete_before(self, topic, partition, offset):
        for done in self._admin.delete_records([TopicPartition(topic, partition, offset)]).values():
            done.result(PATIENCE_S)

    def outage(self):
        pytest.skip("only the mock cluster can be taken down")


class Facility:
    """The topics `events` (three partitions), `runs` and `results`, and clients of them."""

    def __init__(self):
        real = os.environ.get("PIXHIST_KAFKA")
        self.cluster = RealCluster(real) if real else MockCluster()
        prefix = f"pixhist-test-{uuid.uuid4().hex[:12]}"
        self.events, self.runs, self.results = (f"{prefix}-{n}" for n in ("ev", "runs", "results"))
        for topic, n_partitions in [(self.events, 3), (self.runs, 1), (self.results, 1)]:
            self.cluster.create(topic, n_partitions)
        common = QUIET | {"bootstrap.servers": self.cluster.brokers}
        # The mock deletes whole batches, so each message is one.
        writing = common | {"batch.num.messages": 1, "enable.idempotence": True}
        self._producer = Producer(writing | {"compression.type": "zstd"})
        self._consumer = Consumer(
            common | {"group.id": prefix, "enable.auto.commit": False, "fetch.wait.max.ms": 20}
        )
        self._consumer.assign([TopicPartition(self.results, 0, 0)])
        self._newest = {}

    def close(self):
        self._consumer.close()
        del self._producer
        self.cluster.close()

    def put(self, topic, *messages, partition=0, flush=True):
        for message in messages:
            self._producer.produce(topic, message, partition=partition)
        assert not flush or self._producer.flush(PATIENCE_S) == 0

    def scatter(self, messages, rng, flush=True):
        """Sends events as a facility does: each to any partition."""
        for message in messages:
            self.put(self.events, message, partition=int(rng.integers(3)), flush=False)
        self.put(self.events, flush=flush)

    def _wait_for(self, key, is_wanted, what):
        def probe():
            while not (key in self._newest and is_wanted(self._newest[key])):
                if (message := self._consumer.poll(0)) is None:
                    return None
                if message.value()[4:8] == b"x5f2":
                    status = deserialise_x5f2(message.value())
                    self._newest["x5f2", status.service_id] = json.loads(status.status_json)
                else:
                    result = deserialise_da00(message.value())
                    variables = {variable.name: variable for variable in result.data}
                    self._newest["da00", result.source_name] = variables
            return self._newest[key]

        try:
            return wait_until(probe, what)
        except AssertionError as error:
            raise AssertionError(f"{error}; the newest was {self._newest.get(key)}") from None

    def status(self, is_wanted=lambda status: True, name="pixhist", **least):
        """The first status from here on that is wanted, and whose counters have these values."""

        def fits(status):
            return is_wanted(status) and all(status["counters"][k] >= n for k, n in least.items())

        return self._wait_for(("x5f2", name), fits, f"a status with {least}")

    def result(self, is_wanted=lambda variables: True, name="pixhist"):
        """Likewise for a da00, as its variables by name."""
        return self._wait_for(("da00", name), is_wanted, f"a result of {name}")
