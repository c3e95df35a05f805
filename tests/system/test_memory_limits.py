"""The daemon under a cgroup's limit. Plain files in a mount namespace stand in for the cgroups."""

import subprocess

import pytest
from harness import Events, Process, program

MIB = 1 << 20
UNSHARE = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
# The line in /proc/self/cgroup, the mount, the two files, the prefix in memory.stat, and no limit.
VERSIONS = {
    "v2": ("0:", ".", "memory.max", "memory.current", "", "max"),
    "v1": ("4:memory", "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_", 2**62),
}
# A window's frame takes 2 MiB.
SETTINGS = {"compute.backend": "cpu", "detector.bins": 32768, "ingest.backlog_mib": 100}


class Cgroups:
    """The daemon is in /slice/unit."""

    def __init__(self, folder, version):
        line, mount, self._limit, self._usage, self._prefix, none = VERSIONS[version]
        self._root = folder / "cgroups" / mount
        (self._root / "slice/unit").mkdir(parents=True)
        (self._root / "slice/unit" / self._limit).write_text(f"{none}\n")
        (folder / "own").write_text(f"7:pids:/other\n{line}:/slice/unit\n")
        mounts = f"mount -B {folder}/cgroups /sys/fs/cgroup; mount -B {folder}/own /proc/$$/cgroup"
        if subprocess.run([*UNSHARE, mounts], capture_output=True).returncode:
            pytest.skip("mount namespaces are not permitted")
        self.wrapper = [*UNSHARE, mounts + '; exec "$0" "$@"']

    def set(self, group, limit_mib, used_mib=0, cached_mib=0):
        (self._root / group / self._limit).write_text(f"{limit_mib * MIB}\n")
        (self._root / group / self._usage).write_text(f"{used_mib * MIB}\n")
        cached = f"anon 1\n{self._prefix}inactive_file {cached_mib * MIB}\n"
        (self._root / group / "memory.stat").write_text(cached)


@pytest.fixture(params=VERSIONS)
def cgroups(request, folder):
    return Cgroups(folder, request.param)


@pytest.mark.parametrize("group", ["slice/unit", "slice", "."])
def test_the_ring_and_the_backlog_must_fit_every_limit(cgroups, folder, group):
    cgroups.set(group, 600)  # The ring alone would fit.
    settings = {f"{g}.bind": f"ipc://{folder}/{g}" for g in ("ingest", "publish", "control")}
    arguments = [f"-s{key}={value}" for key, value in (SETTINGS | settings).items()]
    arguments += ["-sdetector.rows=1", "-sdetector.columns=1"]
    with Process([*cgroups.wrapper, program("pixhistd"), *arguments]) as daemon:
        assert "there are 600 MiB" in daemon.wait_for_line("error|ready")
        daemon.wait(status=78)
        assert "100 MiB of ingest.backlog_mib" in daemon.log


def test_a_window_must_fit_beside_what_is_taken(start_daemon, cgroups):
    cgroups.set("slice", 1000, used_mib=800)  # It would fit, but for the backlog and the ring.
    daemon = start_daemon(SETTINGS, wrapper=cgroups.wrapper)
    assert "host memory" in daemon.request("set", values={"histogram.window": 40})["error"]
    cgroups.set("slice", 1000, used_mib=800, cached_mib=100)
    daemon.set({"histogram.window": 40})


def test_a_snapshot_is_refused_if_its_room_is_taken(start_daemon, cgroups, rng):
    daemon = start_daemon(SETTINGS, wrapper=cgroups.wrapper)
    cgroups.set("slice", 1000, used_mib=999)
    daemon.send(Events.random(rng).encode())
    daemon.settle()
    assert "no memory" in daemon.request("snapshot")["error"]


def test_a_window_takes_its_pages_when_it_is_accepted(start_daemon):
    daemon = start_daemon(SETTINGS)
    before = daemon.memory_bytes()
    daemon.set({"histogram.window": 40})
    assert daemon.memory_bytes() - before > 80 * MIB
