"""Runs the programs under test, and fails a test whose program trips a sanitizer."""

import functools
import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

# Bounds every wait for something that must happen, so only a failing test takes this long.
PATIENCE_S = 30.0

TESTS = Path(__file__).resolve().parents[2]
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|FATAL): \w+Sanitizer|: runtime error: ")


def program(name):
    """The path of `pixhistd` or `pixhist`."""
    return Path(os.environ.get("PIXHIST_BIN", TESTS.parent / "build/bin")).resolve() / name


@functools.cache
def sanitizer():
    """The name of the sanitizer that the daemon was built with, or None."""
    binary = program("pixhistd").read_bytes()
    names = {b"__asan_init": "AddressSanitizer", b"__tsan_init": "ThreadSanitizer"}
    return next((name for symbol, name in names.items() if symbol in binary), None)


def wait_until(probe, what="the condition", timeout=PATIENCE_S):
    """Calls `probe` until it returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (outcome := probe()):
        assert time.monotonic() < deadline, f"waited {timeout} s in vain for {what}"
        time.sleep(0.005)
    return outcome


def _environment(extra):
    inherited = {key: value for key, value in os.environ.items() if key != "NOTIFY_SOCKET"}
    sanitizers = {
        "UBSAN_OPTIONS": "print_stacktrace=1",
        "TSAN_OPTIONS": f"suppressions={TESTS / 'system/tsan.supp'} atexit_sleep_ms=0",
    }
    return sanitizers | inherited | (extra or {})


def _run(name, *arguments, status=0, env=None, timeout=PATIENCE_S, **options):
    """Runs a program to its end, and checks its exit status unless `status` is None."""
    done = subprocess.run(
        [program(name), *map(str, arguments)],
        env=_environment(env),
        timeout=timeout,
        **{"capture_output": True, "text": True, "errors": "replace"} | options,
    )
    assert not SANITIZER_REPORT.search(done.stderr or ""), done.stderr
    assert status in (None, done.returncode), f"exit status {done.returncode}:\n{done.stderr}"
    return done


pixhist = functools.partial(_run, "pixhist")
pixhistd = functools.partial(_run, "pixhistd")


class Process:
    """A program in the background, with stdout and stderr in `log`.

    Leaving its `with` block stops it and demands exit status 0, unless the test has already seen
    it end through wait(), stop() or kill().
    """

    def __init__(self, command, env=None, **options):
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - closed by __exit__
        self._seen_to_end = False
        self.popen = subprocess.Popen(
            list(map(str, command)),
            env=_environment(env),
            **{"stdin": subprocess.DEVNULL, "stdout": self._output, "stderr": self._output}
            | options,
        )
        self.pid = self.popen.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            if not self._seen_to_end:
                self.stop()
        finally:
            self.popen.kill()
            self.popen.wait()
            print(self.log)  # pytest shows it beside a failure.
            self._output.close()

    @property
    def log(self):
        fd = self._output.fileno()
        return os.pread(fd, os.fstat(fd).st_size, 0).decode(errors="replace")

    def wait_for_line(self, pattern, count=1):
        """Waits for the count-th line of the log that matches a regular expression; returns it."""

        def probe():
            ended = self.popen.poll() is not None
            lines = [line for line in self.log.splitlines() if re.search(pattern, line)]
            assert len(lines) >= count or not ended, f"it ended without {pattern!r}:\n{self.log}"
            return lines[count - 1 :]

        return wait_until(probe, f"a log line with {pattern!r}")[0]

    def assert_running(self):
        assert self.popen.poll() is None, f"it ended with {self.popen.returncode}:\n{self.log}"

    def signal(self, number):
        self.popen.send_signal(number)

    def wait(self, status=0, timeout=PATIENCE_S):
        """Waits for its end, checks the exit status unless `status` is None, and returns it."""
        found = self.popen.wait(timeout)
        self._seen_to_end = True
        assert not SANITIZER_REPORT.search(self.log), self.log
        assert status in (None, found), f"exit status {found}:\n{self.log}"
        return found

    def stop(self, status=0, timeout=PATIENCE_S):
        self.signal(signal.SIGTERM)
        return self.wait(status, timeout)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.wait(-signal.SIGKILL)

    def memory_bytes(self, field="VmRSS"):
        """A figure from /proc/PID/status, such as VmRSS or VmHWM."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return 1024 * int(re.search(rf"^{field}:\s*(\d+) kB", status, re.MULTILINE)[1])
