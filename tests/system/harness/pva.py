"""EPICS servers and clients, in a network namespace that has only loopback.

p4p's UDP sockets bind every address and its clients broadcast, so the tests' own process never
loads it. A Client lives in the namespace, and the tests call it through a Unix socket.
"""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from multiprocessing.managers import BaseManager
from types import SimpleNamespace

from .process import PATIENCE_S, TESTS, Process, wait_until

ENVIRONMENT = {
    "PYTHONPATH": f"{TESTS.parent}/tools/python/src:{TESTS}/system",
    "OPENBLAS_NUM_THREADS": "1",
}
LOOPBACK = {"EPICS_PVA_ADDR_LIST": "127.0.0.1", "EPICS_PVA_AUTO_ADDR_LIST": "NO"}


class PutError(Exception):
    """The server's reason for refusing a put."""


class Client:
    def __init__(self):
        from p4p.client.thread import Context

        self._context = Context("pva")
        self._monitors = {}

    @staticmethod
    def _plain(got):
        raw = got.raw
        plain = SimpleNamespace(severity=got.severity, message=raw["alarm.message"])
        if "NTNDArray" in raw.getID():
            plain.value, plain.attributes, plain.id = got.__array__(), got.attrib, raw["uniqueId"]
        else:
            plain.value = got.choice if "NTEnum" in raw.getID() else raw["value"]
        return plain

    def get(self, name):
        return self._plain(self._context.get(name, timeout=PATIENCE_S))

    def put(self, name, value):
        from p4p.client.thread import RemoteError

        try:
            self._context.put(name, value, timeout=PATIENCE_S, wait=True)
        except RemoteError as error:
            raise PutError(str(error)) from None

    def updates(self, name):
        """All that a monitor has got, which begins at the first call."""
        if name not in self._monitors:
            seen = []
            request = "record[queueSize=100]"
            self._monitors[name] = seen, self._context.monitor(name, seen.append, request)
        return [self._plain(update) for update in self._monitors[name][0]]

    def scan(self, prefix, positions, folder, patience, **settings):
        """A Bluesky scan's documents.

        Its motor makes the file go-POSITION in the folder, and has arrived when at-POSITION exists.
        """
        import bluesky.plan_stubs as stubs
        from bluesky import RunEngine
        from bluesky.plans import list_scan
        from ophyd_async.core import soft_signal_rw
        from ophyd_async.plan_stubs import ensure_connected
        from pixhist.epics.device import PixhistDetector

        detector = PixhistDetector(prefix, name="px", patience=patience)
        motor = soft_signal_rw(int, name="motor")

        def step(detectors, step, pos_cache):
            yield from stubs.mv(motor, step[motor])
            (folder / f"go-{step[motor]}").touch()
            wait_until((folder / f"at-{step[motor]}").exists, "the motor")
            yield from stubs.trigger_and_read([*detectors, motor])

        def plan():
            yield from ensure_connected(detector, motor, timeout=PATIENCE_S)
            for name, value in settings.items():
                yield from stubs.mv(getattr(detector, name), value)
            yield from list_scan([detector], motor, positions, per_step=step)

        documents = []
        with contextlib.suppress(Exception):  # The document `stop` has the reason.
            RunEngine(context_managers=[])(plan(), lambda *named: documents.append(named))
        return documents


class _Manager(BaseManager):
    pass


_Manager.register("Client", Client)


def _serve(address):
    server = _Manager(address, b"").get_server()
    print("ready", flush=True)
    server.serve_forever()


@contextlib.contextmanager
def network():
    """Yields `start`, which makes a Process in the namespace, and `client`; or skips."""
    import pytest

    if not all(map(shutil.which, ["unshare", "nsenter", "ip"])):
        pytest.skip("needs unshare, nsenter and ip")
    is_root = os.geteuid() == 0
    command = ["unshare", "--net", *([] if is_root else ["--map-root-user"])]
    command += ["sh", "-c", "ip link set lo up && echo ready && exec cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **pipes) as holder:
        if (line := holder.stdout.readline()) != "ready\n":
            pytest.skip(f"cannot make a network namespace: {line.strip()}")
        enter = ["nsenter", f"--target={holder.pid}", "--net"]
        enter += [] if is_root else ["--user", "--preserve-credentials"]
        enter += ["env", *(f"--unset={name}" for name in os.environ if name.startswith("EPICS"))]
        start = functools.partial(_start, enter)
        serve = "import sys, harness.pva as pva; pva._serve(sys.argv[1])"
        with (
            tempfile.TemporaryDirectory(prefix="pixhist-") as folder,
            start("-c", serve, f"{folder}/client", **LOOPBACK) as process,
        ):
            process.wait_for_line("ready")
            manager = _Manager(f"{folder}/client", b"")
            manager.connect()
            try:
                yield SimpleNamespace(start=start, client=manager.Client())
            finally:
                process.kill()


def _start(enter, *arguments, **variables):
    """Runs Python."""
    words = [f"{name}={value}" for name, value in variables.items()]
    return Process([*enter, *words, sys.executable, *arguments], ENVIRONMENT)
