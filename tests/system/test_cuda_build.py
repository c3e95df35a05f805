"""The GPUs that a build is for, and a toolkit that rejects the host's compiler."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.no_sanitizer  # Only the build is under test.
needs_toolkit = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on PATH")

ROOT = Path(__file__).resolve().parents[2]
CUDA_12_0 = "50 52 53 60 61 62 70 72 75 80 86 87 89 90"
CUDA_12_8 = CUDA_12_0 + " 100 101 120"
CUDA_13_0 = "75 80 86 87 88 89 90 100 110 103 120 121"
SHOW_CHOICE = f"""cmake_minimum_required(VERSION 3.25)
include("{ROOT}/cmake/CudaArchitectures.cmake")
message("${{CMAKE_CUDA_ARCHITECTURES}}")
"""


def run(*command, status=0, **environment):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in ("CUDAARCHS", "PIXHIST_BIN")
    }
    done = subprocess.run(command, env=inherited | environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def choice(tmp_path):
    """The architectures chosen with a stand-in for nvcc, and one for nvidia-smi."""

    def choose(known, *options, smi="exit 9", **environment):
        nvcc = script(tmp_path / "nvcc", f"printf 'sm_%s\\n' {known}")
        script(tmp_path / "nvidia-smi", smi)
        (tmp_path / "show.cmake").write_text(SHOW_CHOICE)
        command = ["cmake", f"-DCMAKE_CUDA_COMPILER={nvcc}", *options, "-P"]
        path = f"{tmp_path}:{os.environ['PATH']}"
        return run(*command, tmp_path / "show.cmake", PATH=path, **environment).strip()

    return choose


@pytest.mark.parametrize(
    ("known", "processor", "expected"),
    [
        (CUDA_12_0, "x86_64", "75-real;80-real;90"),
        (CUDA_12_0, "aarch64", "75-real;80-real;87-real;90"),
        (CUDA_12_8, "x86_64", "75-real;80-real;90-real;100-real;120"),
        (CUDA_12_8, "aarch64", "75-real;80-real;87-real;90-real;100-real;101-real;120"),
        (CUDA_13_0, "x86_64", "75-real;80-real;90-real;100-real;120"),
        (CUDA_13_0, "aarch64", "75-real;80-real;87-real;90-real;100-real;110-real;120-real;121"),
        (CUDA_13_0 + " 130 132", "x86_64", "75-real;80-real;90-real;100-real;120-real;130"),
    ],
)
def test_the_default_is_every_generation_that_the_toolkit_knows(choice, known, processor, expected):
    assert choice(known, f"-DCMAKE_SYSTEM_PROCESSOR={processor}") == expected


@pytest.mark.parametrize(
    ("smi", "expected"),
    [
        ("echo 9.0; echo 8.6; echo 9.0", "90-real;86-real"),
        ("echo 12.0", "75"),
        ("echo 6.1; echo 8.9", "75;89-real"),
        ("echo No devices were found; exit 6", "75"),
    ],
)
def test_a_local_build_is_for_the_gpus_of_this_host(choice, smi, expected):
    assert choice(CUDA_12_0, "-DPIXHIST_LOCAL_GPU=ON", smi=smi) == expected


def test_the_users_choice_wins(choice):
    assert choice(CUDA_13_0, "-DPIXHIST_LOCAL_GPU=ON", CUDAARCHS="86;89") == "86;89"
    assert choice(CUDA_13_0, "-DCMAKE_CUDA_ARCHITECTURES=90-real", CUDAARCHS="86") == "90-real"


@pytest.fixture
def rejected_compiler(tmp_path):
    return script(tmp_path / "g++", 'exec g++ -U__GNUC__ -D__GNUC__=99 "$@"')


def machine_code(build):
    commands = json.loads((build / "compile_commands.json").read_text())
    (command,) = (entry["command"] for entry in commands if entry["file"].endswith("hist_pixel.cu"))
    return set(re.findall(r"sm_(\d+)", command))


@needs_toolkit
def test_one_build_folder_goes_from_a_rejected_compiler_to_any_gpus(tmp_path, rejected_compiler):
    build = tmp_path / "build"
    cmake = ["cmake", "-S", ROOT, "-B", build]
    advice = run(*cmake, f"-DCMAKE_CUDA_HOST_COMPILER={rejected_compiler}", status=1)
    for text in ("unsupported GNU version", "-DCMAKE_CUDA_HOST_COMPILER=", "-DPIXHIST_CUDA=OFF"):
        assert text in " ".join(advice.split())

    run(*cmake, "-DCMAKE_CUDA_HOST_COMPILER=g++", "-DPIXHIST_LOCAL_GPU=ON")
    local = machine_code(build)
    run(*cmake, "-DPIXHIST_LOCAL_GPU=OFF")
    assert machine_code(build) >= {"75", "80", "90"}
    assert 0 < len(local) < len(machine_code(build))
    run(*cmake, CUDAARCHS="86")
    assert machine_code(build) == {"86"}


@needs_toolkit
@pytest.mark.timeout(900)
def test_the_demo_goes_on_without_cuda_if_the_compiler_is_rejected(tmp_path, rejected_compiler):
    tree = tmp_path / "tree"
    shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns(".*", "build", "build-*", "__py*"))
    demo = [tree / "tools/run-demo", "--seconds", "1", "--size", "8", "--rate", "10"]
    output = run(*demo, CUDAHOSTCXX=rejected_compiler, CMAKE_BUILD_TYPE="None")
    for text in ("unsupported GNU version", "without CUDA", "found within one bin"):
        assert text in " ".join(output.split())
