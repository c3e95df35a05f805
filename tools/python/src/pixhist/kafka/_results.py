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
from .._control import CommandError, Control
from .._maps import Spectrum
from .._results import Result
from ._client import Cluster
from ._daemon import Daemon
from ._ledger import Ledger
from ._settings import Settings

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


def _describe_sum(control: Control, name: str, run: int, bin_ns: float) -> list[bytes]:
    """One da00 for each result, the count image last; or none, if the sum is not of this run."""
    has_whole_window = "all" in control.status()["config"]["maps"]["windows"]
    # The sum may grow meanwhile. The image is taken first, so that if it is the last, all are.
    peaks = None if has_whole_window else control.get("peaks")
    maps = control.get("map/counts")
    if not peaks and "all" not in maps.names:  # The windows have just been changed.
        return _describe_sum(control, name, run, bin_ns)
    totals = peaks or maps
    counts = peaks.valid if peaks else maps.counts[:, maps.names.index("all")]
    spectrum: Spectrum = control.get("spectrum/all")
    if any(result.run != run for result in (spectrum, maps, totals)):
        return []
    return [
        _spectrum(f"{name}/spectrum", spectrum, bin_ns),
        *(_image(f"{name}/map/{own}", maps, maps.counts[:, i]) for i, own in enumerate(maps.names)),
        _image(name, totals, counts),
    ]


class _Outbox:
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


class Reporter:
    """Does nothing about a topic that the settings leave out."""

    def __init__(
        self, settings: Settings, cluster: Cluster, daemon: Daemon, ledger: Ledger
    ) -> None:
        self._settings, self._daemon, self._ledger = settings, daemon, ledger
        self._outbox = _Outbox(cluster, ledger) if settings.status else None
        self._name = settings.name or "pixhist"
        self._bin_ns = 0.0
        self._published: object = None

    def close(self) -> None:
        if self._outbox:
            self._outbox.close()

    def attach(self, bin_ns: float) -> None:
        """Follows each Daemon.attach()."""
        detector = self._daemon.detector
        suffix = f"-{detector.shard.start}" if len(detector.shard) < detector.n_pixels else ""
        self._name = self._settings.name or f"pixhist{suffix}"
        self._bin_ns, self._published = bin_ns, None

    def publish_news(self, run: int | None, status: dict[str, Any]) -> None:
        """The status, and the sum if it or the daemon's settings have changed."""
        if not self._outbox:
            return
        topics = self._settings.results, self._settings.status
        takes_results, takes_status = (own and self._outbox.is_clear(own) for own in topics)
        if takes_results and run is not None and (daemon := self._daemon.status):
            news = daemon["counters"]["frames_published"], daemon["config"]
            if news != self._published and self.publish_sum(run):
                self._published = news
        if takes_status:
            self.publish_status(status)

    def publish_sum(self, run: int) -> bool:
        """False if the daemon did not answer."""
        if not (self._outbox and self._settings.results):
            return True
        try:
            messages = _describe_sum(self._daemon.control, self._name, run, self._bin_ns)
        except CommandError as error:
            if self._daemon.status and self._daemon.status["counters"]["frames_published"]:
                self._ledger.count("results_failed", 1, f"the daemon gave no results: {error}")
            return True
        except TimeoutError as error:
            self._ledger.warn("results", f"the daemon gave no results: {error}; see --timeout")
            return False
        for message in messages:
            self._outbox.put(self._settings.results, self._name, message)
        return True

    def publish_status(self, status: dict[str, Any]) -> None:
        if self._outbox and self._settings.status:
            who = "pixhist", __version__, self._name, socket.gethostname(), os.getpid()
            message = serialise_x5f2(
                *who, round(self._settings.interval * 1000), json.dumps(status)
            )
            self._outbox.put(self._settings.status, self._name, message)
