"""What was written against a release keeps working. Add a program for each."""

import subprocess
import sys
from pathlib import Path

import pytest

from harness.servers import Server, clean_environment

PROGRAMS = sorted(Path(__file__).parent.glob("*/program.py"))


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.parent.name)
def test_a_program_for_a_release_still_runs(program, tmp_path):
    with Server() as server:
        environment = clean_environment(url=server.url)
        done = subprocess.run(
            [sys.executable, program], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
    assert done.stdout == "All of it works.\n", done.stderr
