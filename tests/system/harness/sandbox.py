"""A throwaway copy of this machine, for installing a package and running a real systemd.

It has its own mounts, processes and network. Writes to /etc, /usr and /var vanish with it, and
/run and the cgroup tree are empty stand-ins, so nothing in it can reach the machine's own systemd.
"""

import subprocess
from pathlib import Path

import pytest

from .process import PATIENCE_S, Process, wait_until

SETUP = r"""
set -e
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /sys/fs/cgroup
for top in etc usr var; do
    mkdir -p /run/layers/$top/upper /run/layers/$top/work
    mount -t overlay overlay \
        -o lowerdir=/$top,upperdir=/run/layers/$top/upper,workdir=/run/layers/$top/work /$top
done
# Indexing the archive and the man pages would take most of an installation's time.
mount -t tmpfs tmpfs /var/lib/apt/lists
rm -f /var/lib/man-db/auto-update
ip link set lo up
echo ready
exec cat
"""
# A user's manager, since the system's would go on to boot the machine. It wants a cgroup.procs for
# itself and for each unit in the arguments; these take any process and always read as empty.
SYSTEMD = r"""
set -e
mkdir -p /run/systemd/system "$HOME"
for group in . init.scope "$@"; do
    mkdir -p /sys/fs/cgroup/systemd/$group
    ln -s /dev/null /sys/fs/cgroup/systemd/$group/cgroup.procs
done
chown -hR 65534:65534 "$XDG_RUNTIME_DIR" /sys/fs/cgroup
$AS_NOBODY /lib/systemd/systemd --user --unit=basic.target --log-target=null >/dev/null 2>&1 &
"""
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
ENVIRONMENT = {
    "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": "/run/user/home",
    "XDG_RUNTIME_DIR": "/run/user",
    "AS_NOBODY": " ".join(AS_NOBODY),
    "DEBIAN_FRONTEND": "noninteractive",
}


class Sandbox:
    """Skips the test where the machine does not permit it."""

    def __enter__(self):
        namespaces = ["--mount", "--pid", "--net", "--fork", "--kill-child", "--mount-proc"]
        self._holder = subprocess.Popen(
            ["unshare", *namespaces, "sh", "-c", SETUP],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=ENVIRONMENT,
            text=True,
        )
        line = self._holder.stdout.readline()
        if line != "ready\n":
            self.__exit__()
            pytest.skip(f"cannot make a sandbox: {line.strip()}")
        own = f"/proc/{self._holder.pid}"
        self._enter = ["nsenter", f"--mount={own}/ns/mnt", f"--net={own}/ns/net"]
        self._enter.append(f"--pid={own}/ns/pid_for_children")
        self._root = Path(own, "root")
        # Entering a mount namespace leaves a chroot, and with it the overlays.
        self._enter += [f"--root={self._root}", f"--wd={self._root}"]
        return self

    def __exit__(self, *_):
        """The end of its first process kills all the others."""
        self._holder.communicate(timeout=PATIENCE_S)

    def path(self, inside):
        return self._root / inside.lstrip("/")

    def run(self, *command, status=0):
        """Returns the output, and checks the exit status unless `status` is None."""
        done = subprocess.run(
            [*self._enter, *map(str, command)],
            env=ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=4 * PATIENCE_S,
        )
        assert status in (None, done.returncode), f"{command}: {done.returncode}\n{done.stdout}"
        return done.stdout

    def start(self, *command):
        """A Process. Stopping it only lets go of the command, which ends with the sandbox."""
        variables = [f"{name}={value}" for name, value in ENVIRONMENT.items()]
        return Process(["env", "--ignore-environment", *variables, *self._enter, *command])

    def start_systemd(self, *units):
        """The units are all that it will be able to start."""
        groups = [
            "app.slice/app-{}.slice/{}".format(unit.partition("@")[0].replace("-", r"\x2d"), unit)
            if "@" in unit
            else f"app.slice/{unit}"
            for unit in units
        ]
        self.run("sh", "-c", SYSTEMD, "sh", *groups)
        wait_until(self.path("/run/user/systemd/private").exists, "systemd to start")

    def systemctl(self, *arguments, status=0):
        return self.run(*AS_NOBODY, "systemctl", "--user", *arguments, status=status).strip()
