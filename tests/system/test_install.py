"""`cmake --install`, from this build and from a fresh clone, and the README's commands."""

import contextlib
import gzip
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from harness import PIXELS, Events, histogram, pixhist, pixhistd, program, wait_until
from harness.sandbox import Sandbox

pytestmark = pytest.mark.no_sanitizer

ROOT = Path(__file__).resolve().parents[2]
FRONT_END = """
#include <pixhist.h>
#include <stdio.h>

int main(void)
{
    char message[PIXHIST_HEADER_BYTES];
    struct pixhist_header header = {.frame = 42, .pixel_count = 1, .word_bytes = 2};
    struct pixhist_events events;
    pixhist_header_encode(message, &header);
    const char *fault = pixhist_events_decode(&events, message, sizeof(message));
    printf("%s %d", fault ? fault : "frame", (int)events.header.frame);
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(front_end C)
find_package(pixhist 0.1 REQUIRED)
add_executable(front_end main.c)
target_link_libraries(front_end pixhist::pixhist)
"""


def run(*command, **environment):
    done = subprocess.run(
        list(map(str, command)), env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(prefix):
    run("cmake", "--install", program("pixhist").parents[1], "--prefix", prefix)
    return prefix


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return install(tmp_path_factory.mktemp("prefix"))


def assert_main_job(prefix, monkeypatch, start_daemon, rng):
    monkeypatch.setenv("PIXHIST_BIN", str(prefix / "bin"))
    monkeypatch.chdir(prefix)
    pixhistd("-c", "etc/pixhist/pixhistd.conf", "--check")
    daemon = start_daemon()
    peaks = daemon.subscribe("peaks")
    events = Events.returns(rng, [100] * PIXELS) + Events.random(rng)
    daemon.send(events.encode())
    result = peaks.receive()
    histogram(events).assert_totals(result)
    assert abs(result.position[:, 0] - 100).max() < 1
    assert "events_binned" in pixhist("ctl", "status", "--control", daemon.control).stdout


def test_the_installed_programs_do_the_main_job(prefix, monkeypatch, start_daemon, rng):
    assert_main_job(prefix, monkeypatch, start_daemon, rng)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A clone of the last commit. Its build/ is set up without CUDA or optimisation, for speed."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    clone = tmp_path_factory.mktemp("git") / "clone"
    run("git", "clone", "--depth=1", ROOT.as_uri(), clone)
    run(
        "cmake", "-S", clone, "-B", clone / "build", "-DPIXHIST_CUDA=OFF", "-DCMAKE_BUILD_TYPE=None"
    )
    return clone


@contextlib.contextmanager
def moved_away(path):
    elsewhere = path.rename(path.with_suffix(".away"))
    try:
        yield
    finally:
        elsewhere.rename(path)


@pytest.mark.timeout(900)
def test_a_clone_builds_installs_and_does_the_main_job(
    clone, tmp_path, monkeypatch, start_daemon, rng
):
    build, prefix = clone / "build", tmp_path / "prefix"
    targets = ["pixhistd", "pixhist", "libpixhist", *(["man"] if shutil.which("scdoc") else [])]
    run("cmake", "--build", build, "--parallel", os.cpu_count(), "--target", *targets)
    run("cmake", "--install", build, "--prefix", prefix)
    with moved_away(clone):
        assert_main_job(prefix, monkeypatch, start_daemon, rng)


def offline_pip(folder):
    """Variables that let pip take the dependencies from the tests' Python, not from an index."""
    version = ["-c", "import sys; print(sys.version_info[:2])"]
    if run("/usr/bin/python3", *version) != run(sys.executable, *version):
        pytest.skip("the tests' Python is not of the system's version")
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if not re.match(r"(pip|pixhist)\b", path.name):
            (folder / path.name).symlink_to(path)
    # pip reads the 0 as "no isolation".
    pip = ["PIP_CONFIG_FILE=/dev/null", "PIP_NO_INDEX=1", "PIP_NO_BUILD_ISOLATION=0"]
    return [*pip, f"PYTHONPATH={folder}"]


@pytest.mark.timeout(900)
def test_the_commands_of_the_readme_work_as_typed(clone, tmp_path):
    """With the system's Python and pip, and in a sandbox, since they use the default ports."""
    blocks = re.findall(r"```\w+\n(.*?)```", (clone / "README.md").read_text(), re.DOTALL)
    scripts, first_terminal, second_terminal, python = blocks
    # This suite is what the second runs, and test_cuda_build.py runs the first.
    assert re.findall(r"^\S+", scripts, re.MULTILINE) == ["tools/run-demo", "tools/run-tests"]
    shell = ["env", f"--chdir={clone}", *offline_pip(tmp_path), "bash", "-e", "-c"]
    with Sandbox() as host, host.start(*shell, first_terminal) as terminal:

        def is_watching():
            terminal.assert_running()
            return re.search(r"frame \d+", terminal.log)

        wait_until(is_watching, "`pixhist watch` to show a frame", timeout=600)
        output = host.run(*shell, f'{second_terminal}python -c "$0"', python)
        assert re.fullmatch(r"\d+ \[ *\d+\.\d.*\]", output.splitlines()[-1]), output
        terminal.kill()


def test_a_c_program_builds_by_pkg_config(prefix, tmp_path):
    (tmp_path / "main.c").write_text(FRONT_END)
    (description,) = prefix.rglob("pixhist.pc")
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", description))
    run("cc", "-std=c11", "-Wall", "-Werror", tmp_path / "main.c", *flags, "-o", tmp_path / "main")
    assert run(tmp_path / "main", LD_LIBRARY_PATH=str(description.parents[1])) == "frame 42"


def test_a_c_program_builds_by_cmake(prefix, tmp_path):
    (tmp_path / "main.c").write_text(FRONT_END)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build/front_end") == "frame 42"


def test_the_units_follow_the_prefix_and_an_edited_configuration_stays(tmp_path):
    config = install(tmp_path) / "etc/pixhist/pixhistd.conf"
    unit = (tmp_path / "lib/systemd/system/pixhistd.service").read_text()
    assert f'ExecStart="{tmp_path}/bin/pixhistd" -c "{config}"' in unit
    config.write_text("# Edited.")
    install(tmp_path)
    assert config.read_text() == "# Edited."


def test_the_units_tell_the_daemon_their_identifier(tmp_path):
    install(tmp_path)
    for name, identifier in [("pixhistd", "pixhistd"), ("pixhistd@", "pixhistd@%i")]:
        lines = (tmp_path / f"lib/systemd/system/{name}.service").read_text().splitlines()
        assert f"SyslogIdentifier={identifier}" in lines
        assert f"Environment=SYSLOG_IDENTIFIER={identifier}" in lines


def help_texts():
    """Each program and subcommand, as words, with its help."""
    overview = pixhist("--help").stdout
    yield ["pixhistd"], pixhistd("--help").stdout
    yield ["pixhist"], overview
    assert "capture" in commands(overview)
    for name in commands(overview):
        yield ["pixhist", name], pixhist(name, "--help").stdout


def commands(text):
    return re.findall(
        r"^  (\w+)", text.partition("Commands:")[2].partition("\n\n")[0], re.MULTILINE
    )


def test_the_man_pages_say_all_that_help_does(prefix):
    if not (prefix / "share/man").exists():
        pytest.skip("built without scdoc")
    for words, text in help_texts():
        (path,) = prefix.glob(f"share/man/man?/{'-'.join(words)}.?.gz")
        page = re.sub(r"\\f[BIR]|\\&|\\(?=-)", "", gzip.decompress(path.read_bytes()).decode())
        assert set(text.split()) - set(page.split()) <= {"Usage:", "Options:", "Commands:"}, words


def test_the_sender_has_a_man_page_with_all_that_its_header_names(prefix):
    if not (prefix / "share/man").exists():
        pytest.skip("built without scdoc")
    page = gzip.decompress((prefix / "share/man/man3/pixhist_sender.3.gz").read_bytes()).decode()
    header = (prefix / "include/pixhist/sender.h").read_text()
    names = re.findall(r"pixhist_sender_\w+|(?<= )\w+(?=; +/\*)", header)
    assert "datagram_bytes" in names
    assert [name for name in names if name not in page] == []


def test_completion_offers_every_command_flag_and_setting(prefix):
    def offers(program_name, *words):
        script = (
            'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1));'
            '_pixhist "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"'
        )
        source = prefix / "share/bash-completion/completions" / program_name
        return run("bash", "-c", script, source, prefix / "bin" / program_name, *words).split()

    for words, text in help_texts():
        assert offers(*words, "") == commands(text)
        flags = re.findall(r"^ {2,6}(?:-\w, )?(--[\w-]+)", text, re.MULTILINE)
        assert offers(*words, "--") == (flags or ["--help", "--version"])
    assert offers("pixhistd", "-s", "detector.b") == ["detector.bins="]
    assert offers("pixhist", "ctl", "set", "peaks.th") == ["peaks.threshold="]
    assert offers("pixhist", "ctl", "get", "p") == ["peaks", "points"]
    assert offers("pixhist", "record", "-t", "map/") == ["map/counts", "map/mean", "map/phasor"]
