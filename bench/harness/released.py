"""The last release, from this repository's history, to measure beside the working tree."""

import atexit
import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

RELEASE = "d7fd72f"


@cache
def released() -> tuple[str, str]:
    """A prefix under which a command imports that release. It needs bench/requirements.txt."""
    folder = tempfile.mkdtemp(prefix="calibrant-released-")
    atexit.register(shutil.rmtree, folder)
    archive = subprocess.check_output(
        ["git", "archive", RELEASE, "service"], cwd=Path(__file__).parents[2]
    )
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return "env", f"PYTHONPATH={folder}/service:{os.environ.get('PYTHONPATH', '')}"
