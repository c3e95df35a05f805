"""Publishes the daemon's sum as da00 messages, and the bridge's status as x5f2."""

import json
import os
import socket
from typing import Any

import numpy as np
from confluent_kafka import KafkaError, KafkaException, Producer
from numpy.typing import NDArray
from streaming_data_types import serialise_da00, serialise_x5f2
from streaming_data_types.dataarray_da00 import Variable

from .. import __version__
from .._control import Control
from .._maps import Spectrum
from .._results import Result
from ._client import Cluster
from ._ledger import Ledger

_FLUSH_S = 2.0
_PRODUCER = {
    "message.max.bytes": 64 * 2**20,  # Before compression. The broker has a limit of its own.
    "compression.type": "zstd",
    "queue.buffering.max.kbytes": 256 * 1024,
    "message.timeout.ms": 0,  # A run's last results outlast any outage,
    "max.in.flight": 1,  # and no earlier ones overtake them.
}


def _da00(name: str, result: Result, variables: list[Variable]) -> bytes:
    numbers = {"run": result.run, "frame": result.frame, "frames": result.frames}
    numbers["last"] = int(result.last)
    scalars = [Variable(key, value) for key, value in numbers.items()]
    return serialise_da00(name, result.time_ns, variables + scalars)


def _image(name: str, result: Result, counts: NDArray[Any]) -> bytes:
    axes = ["row", "column"]
    signal = Variable("signal", result.image(counts.astype(np.int64)), axes, unit="counts")
    places = [
        Variable(axis, np.arange(length), [axis], unit="dimensionless")
        for axis, length in zip(axes, signal.data.shape, strict=True)
    ]
    return _da00(name, result, [signal, *places])


def _spectrum(name: str, spectrum: Spectrum, bin_ns: float) -> bytes:
    axis, edges, unit = "value", spectrum.edges(), spectrum.unit or "dimensionless"
    if unit == "bin":  # Without a calibration, bin i spans i - 0.5 to i + 0.5.
        axis, edges, unit = "time_of_flight", (edges + 0.5) * bin_ns, "ns"
    signal = Variable("signal", spectrum.valid, [axis], unit="counts")
    return _da00(name, spectrum, [signal, Variable(axis, edges, [axis], unit=unit)])


def describe_sum(control: Control, name: str, run: int, bin_ns: float) -> list[bytes]:
    """One da00 for each result, the count image last; or none, if the sum is not of this run."""
    has_whole_window = "all" in control.status()["config"]["maps"]["windows"]
    spectrum: Spectrum = control.get("spectrum/all")
    maps = control.get("map/counts")
    totals: Result
    if has_whole_window and "all" in maps.names:
        totals, counts = maps, maps.counts[:, maps.names.index("all")]
    else:
        totals = peaks = control.get("peaks")
        counts = peaks.valid
    if any(result.run != run for result in (spectrum, maps, totals)):
        return []
    return [
        _spectrum(f"{name}/spectrum", spectrum, bin_ns),
        *(_image(f"{name}/map/{own}", maps, maps.counts[:, i]) for i, own in enumerate(maps.names)),
        _image(name, totals, counts),
    ]


def describe_status(name: str, interval_s: float, status: dict[str, Any]) -> bytes:
    host, interval_ms = socket.gethostname(), round(interval_s * 1000)
    text = json.dumps(status)
    return serialise_x5f2("pixhist", __version__, name, host, os.getpid(), interval_ms, text)


class Outbox:
    def __init__(self, cluster: Cluster, ledger: Ledger) -> None:
        self._producer = cluster.open(Producer, _PRODUCER)
        self._ledger = ledger
        self._n_waiting: dict[str, int] = {}

    def close(self) -> None:
        if n_left := self._producer.flush(_FLUSH_S):
            self._ledger.say(f"{n_left} results and status messages did not reach the broker")

    def is_clear(self, topic: str) -> bool:
        """Whether all has been delivered. Until then, what will soon be outdated is not put."""
        self._producer.poll(0)
        return not self._n_waiting.get(topic)

    def put(self, topic: str, key: str, message: bytes) -> None:
        """One key keeps a bridge's messages in one partition, and so in order."""

        def delivered(error: KafkaError | None, _: object) -> None:
            self._n_waiting[topic] -= 1
            if error:
                fail(error.str())

        def fail(why: str) -> None:
            cause = f"topic {topic!r} did not take a message of {len(message):,} bytes: {why}"
            self._ledger.count("results_failed", 1, cause)

        try:
            self._producer.produce(topic, message, key.encode(), on_delivery=delivered)
        except BufferError:
            fail("too much is waiting for the broker")
        except KafkaException as error:
            fail(error.args[0].str())
        else:
            self._n_waiting[topic] = self._n_waiting.get(topic, 0) + 1
