"""`cmake --install`, from this build and from a fresh clone, used from outside the checkout."""

import gzip
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import PIXELS, Events, histogram, pixhist, pixhistd, program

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


@pytest.mark.timeout(900)
def test_a_clone_builds_installs_and_does_the_main_job(tmp_path, monkeypatch, start_daemon, rng):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    clone, build, prefix = tmp_path / "clone", tmp_path / "clone/build", tmp_path / "prefix"
    run("git", "clone", "--depth=1", ROOT.as_uri(), clone)
    run("cmake", "-S", clone, "-B", build, "-DPIXHIST_CUDA=OFF", "-DCMAKE_BUILD_TYPE=None")
    targets = ["pixhistd", "pixhist", "libpixhist", *(["man"] if shutil.which("scdoc") else [])]
    run("cmake", "--build", build, "--parallel", os.cpu_count(), "--target", *targets)
    run("cmake", "--install", build, "--prefix", prefix)
    shutil.rmtree(clone)
    assert_main_job(prefix, monkeypatch, start_daemon, rng)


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
