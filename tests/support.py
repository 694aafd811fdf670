import io
import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from harness.servers import find_tool

ROOT = Path(__file__).parent.parent


def _missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"{what} is not installed, and CI leaves nothing out")
    pytest.skip(f"{what} is not installed", allow_module_level=True)


def require_tool(name):
    return find_tool(name) or _missing(name)


def require_module(name):
    return find_spec(name) or _missing(name)


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def npz(**arrays):
    stream = io.BytesIO()
    np.savez_compressed(stream, **arrays)
    return stream.getvalue()


def typed(content, media_type, **headers):
    return {"content": content, "headers": {"Content-Type": media_type, **headers}}


def rows(scores, labels, **options):
    return {"scores": np.asarray(scores).tolist(), "labels": np.asarray(labels).tolist(), **options}


def assert_problem(response, status, *fragments):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert set(problem) == {"type", "title", "status", "detail", "code"}
    assert problem["status"] == status
    assert len(problem["detail"]) < 600
    for fragment in fragments:
        assert fragment in problem["detail"]


def codes(result):
    return {warning.code for warning in result.warnings}


on_both_databases = pytest.mark.usefixtures("database_url")
"""For a test with `watched` that is about what is stored."""
