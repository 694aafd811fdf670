"""The public functions take the table's fields, describe each parameter, and their examples run."""

import doctest
import inspect
import re
from contextlib import suppress
from typing import get_args

import pytest

import calibrant
from calibrant.errors import NotFoundError
from calibrant.rows.container import Rows
from calibrant.rows.fields import FIELDS, Call, fields_of
from harness.servers import Server


def methods(kind):
    found = inspect.getmembers(kind, inspect.isfunction)
    return {name: call for name, call in found if name[0] != "_" and "close" not in name}


PUBLIC = {name: getattr(calibrant, name) for name in calibrant.__all__ if name.islower()}
for owner in (calibrant.Calibrator, calibrant.Client):
    PUBLIC |= {f"{owner.__name__}.{name}": call for name, call in methods(owner).items()}


@pytest.mark.parametrize("call", get_args(Call))
def test_each_call_takes_exactly_the_fields_that_the_table_gives_it(call):
    doors = [PUBLIC[name] for name in (call, f"Client.{call}") if name in PUBLIC]
    assert doors
    for door in doors:
        assert inspect.signature(door).parameters.keys() & FIELDS.keys() == set(fields_of(call))


def test_rows_hold_every_field():
    assert FIELDS.keys() <= Rows.__dataclass_fields__.keys()


def test_both_clients_have_the_same_methods():
    blocking, awaited = (
        {name: inspect.signature(call) for name, call in methods(kind).items()}
        for kind in (calibrant.Client, calibrant.AsyncClient)
    )
    assert blocking.pop("follow").parameters == awaited.pop("follow").parameters
    assert blocking == awaited
    assert {"fit", "observe", "erase"} <= blocking.keys()


@pytest.fixture(scope="module")
def client():
    with Server() as server:
        yield server.client


@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstring_describes_each_parameter_and_its_example_runs(
    name, client, tmp_path, monkeypatch
):
    text, signature = inspect.getdoc(PUBLIC[name]), inspect.signature(PUBLIC[name])
    described = re.findall(r"^    (\w+): ", text, re.M)
    assert described == [name for name in signature.parameters if name in described]
    assert signature.parameters.keys() - described <= {"self", "model_id", "version"}

    scores, labels = [0.9] * 400, [1, 1, 1, 0] * 100
    with suppress(NotFoundError):
        client.delete("churn")
    calibrator = calibrant.fit(scores, labels, method="isotonic")
    client.import_version("churn", calibrator.export())
    client.observe("churn", scores, labels, ids=range(400))
    monkeypatch.chdir(tmp_path)
    names = PUBLIC | {"calibrant": calibrant, "client": client, "calibrator": calibrator}
    example = doctest.DocTestParser().get_doctest(text, names, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert (failed, attempted > 0) == (0, True)
