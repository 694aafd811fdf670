"""A release, from this repository's history, to measure beside the working tree."""

import atexit
import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

RELEASES = FIRST_RELEASE, SECOND_RELEASE, LAST_RELEASE = "d7fd72f", "18567d6", "d3545aa"


@cache
def source_of(release: str) -> Path:
    """The folder from which that release is imported."""
    folder = tempfile.mkdtemp(prefix="calibrant-released-")
    atexit.register(shutil.rmtree, folder)
    archive = subprocess.check_output(
        ["git", "archive", release, "service"], cwd=Path(__file__).parents[2]
    )
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return Path(folder, "service")


def released(release: str) -> tuple[str, str]:
    """A prefix under which a command imports that release. It needs bench/requirements.txt."""
    return "env", f"PYTHONPATH={source_of(release)}:{os.environ.get('PYTHONPATH', '')}"
