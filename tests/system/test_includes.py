"""The check that keeps the folders' includes going one way."""

import subprocess
from pathlib import Path

import pytest

CHECK = Path(__file__).resolve().parents[2] / "tools/check-includes"


@pytest.mark.parametrize(
    ("file", "header", "allowed"),
    [
        ("daemon/compute/a.c", '"daemon/assembly/assembly.h"', True),
        ("daemon/compute/a.c", '"daemon/compute/b.h"', True),
        ("daemon/compute/a.c", '"daemon/assembly/ring.h"', False),
        ("daemon/compute/a.c", "<zmq.h>", False),
        ("daemon/compute/a.c", '"daemon/config/settings.h"', False),
        ("daemon/assembly/a.c", '"support/net/socket.h"', False),
        ("daemon/publish/a.h", '"daemon/compute/summary.h"', False),
        ("daemon/new_stage/a.c", '"support/log.h"', False),
        ("kernels/cuda/a.cu", '"kernels/cpu/cpu.h"', False),
        ("tools/cli/watch/a.c", '"daemon/engine.h"', False),
        ("tools/cli/bench/a.c", '"tools/cli/soak/memory.h"', False),
    ],
)
def test_an_include_against_the_direction_is_named(tmp_path, file, header, allowed):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f"#include {header}\n")
    done = subprocess.run([CHECK, tmp_path], capture_output=True, text=True)
    complaint = "" if allowed else f"{file} may not include {header[1:-1]}\n"
    assert (done.returncode == 0, done.stderr) == (allowed, complaint)
