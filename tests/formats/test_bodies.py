"""The hand-written readers, fuzzed against the plain libraries."""

import io
import json
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from calibrant.errors import InvalidInputError, TooLargeError, UnreadableError
from calibrant.formats.arrays import read_npy, read_npz, write_npy
from calibrant.formats.json_body import read_json
from calibrant.formats.query import read_query
from calibrant.rows.checking import read_rows
from calibrant.rows.space import Space
from calibrant.schemas.options import FitOptions
from tests.support import npy, npz

NUMBER = st.floats(-9, 9) | st.integers(-1, 2)
ANYTHING = st.recursive(
    NUMBER
    | st.floats()
    | st.integers()
    | st.none()
    | st.booleans()
    | st.sampled_from(["[", "]", "1", {}]),
    lambda inner: st.lists(inner, max_size=3),
)
COLUMN = (
    st.lists(NUMBER)
    | st.lists(st.lists(NUMBER, min_size=1, max_size=3))
    | st.lists(NUMBER | ANYTHING)
    | ANYTHING
)


def outcome(fields):
    try:
        batch = read_rows(
            fields, Space("logit", () if fields.get("scores") is not None else (0, 1))
        )
    except InvalidInputError as error:
        return error.code, getattr(error, "field", None), getattr(error, "index", None)
    return (
        batch.scores.tolist(),
        batch.labels.tolist(),
        None if batch.weights is None else batch.weights.tolist(),
    )


@settings(max_examples=1_500)
@given(
    st.dictionaries(
        st.sampled_from(["scores", "labels", "weights", "description"]), COLUMN, max_size=2
    ),
    st.sampled_from([None, 1]),
)
@example({"scores": [0.1, [0.2], 0.3]}, None)
@example({"scores": [[1, 2], [3], [4, 5, 6]]}, None)
@example({"scores": [[1, 2], [3, [4]]]}, None)
@example({"scores": [[1, 2], []]}, None)
@example({"scores": [[], [1, 2]]}, None)
@example({"scores": [[[1, 2], []], [3, 4]]}, None)
@example({"scores": [[1, 2]] * 99 + [[3, [4]]]}, None)
def test_the_fast_json_reader_agrees_with_json_on_good_input_and_bad(document, indent):
    text = json.dumps(document, indent=indent)
    assert outcome(read_json(text.encode())) == outcome(json.loads(text))


def test_numbers_never_become_python_objects():
    fields = read_json(b'{"scores": [[0.5, 0.5]], "labels": [1], "classes": ["a", "b"]}')
    assert [type(value) for value in fields.values()] == [np.ndarray, np.ndarray, list]


def damaged(data, draw):
    at = draw(st.integers(0, len(data)))
    return (
        data[:at]
        + draw(st.binary(max_size=2))
        + data[at + draw(st.sampled_from([0, 1, 2, 10**6])) :]
    )


@settings(max_examples=400)
@given(st.data())
def test_damaged_json_is_refused_unless_json_reads_it(data):
    body = damaged(b'{"scores": [[0.25, 1e-2], [3, -4.5]], "labels": [1, 0]}', data.draw)
    try:
        fields = read_json(body)
    except InvalidInputError:
        with pytest.raises(ValueError):  # noqa: PT011 - JSON's own error, or Unicode's
            json.loads(body.decode())
    else:
        assert outcome(fields) == outcome(json.loads(body))


def test_a_repeated_field_is_refused():
    with pytest.raises(InvalidInputError, match="twice"):
        read_json(b'{"scores": [0.1], "scores": [0.2]}')


DTYPES = (
    arrays.floating_dtypes()
    | arrays.integer_dtypes()
    | arrays.unicode_string_dtypes(endianness="<")
)


@given(arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0)), st.booleans())
def test_npy_and_npz_agree_with_numpy(array, fortran):
    array = array.T if fortran else array
    np.testing.assert_array_equal(read_npy(npy(array)), array, strict=True)
    np.testing.assert_array_equal(read_npz(npz(scores=array), 10**6)["scores"], array, strict=True)


@given(arrays.arrays(np.float64, arrays.array_shapes(max_dims=2, min_side=0)))
def test_numpy_reads_what_is_written(array):
    np.testing.assert_array_equal(np.load(io.BytesIO(write_npy(array))), array, strict=True)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=600)
@given(st.booleans(), st.data())
def test_a_damaged_array_is_refused_or_read_as_numpy_reads_it(zipped, data):
    array = np.arange(6.0).reshape(3, 2)
    intact = npz(scores=array) if zipped else npy(array)
    body = data.draw(st.sampled_from([damaged(intact, data.draw)] * 9 + [intact]))
    try:
        ours = list(read_npz(body, 10**6).values()) if zipped else [read_npy(body)]
    except InvalidInputError:
        assert body != intact
        return
    theirs = (
        np.lib.npyio.NpzFile(io.BytesIO(body)).values() if zipped else [np.load(io.BytesIO(body))]
    )
    np.testing.assert_array_equal(ours, list(theirs))


def test_a_header_that_lies_allocates_nothing():
    lying = npy(np.zeros(2)).replace(b"(2,), }" + b" " * 9, b"(2000000000,), }")
    tracemalloc.start()
    with pytest.raises(UnreadableError, match="16 bytes of data"):
        read_npy(lying)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**6


def test_an_archive_is_refused_by_its_unpacked_size():
    with pytest.raises(TooLargeError, match="bytes unpacked"):
        read_npz(npz(scores=np.zeros(10**6)), 10**6)


def test_pickles_and_unbounded_compression_are_refused():
    with pytest.raises(InvalidInputError, match="pickle"):
        read_npz(npz(scores=np.array([object()])), 10**6)
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("scores.npy", npy(np.zeros(2)))
    with pytest.raises(UnreadableError, match="stored or deflated"):
        read_npz(stream.getvalue(), 10**6)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (
            "description=12&bins=12&activate=False",
            {"description": "12", "bins": 12, "activate": False},
        ),
        ("classes=a,b", {"classes": ["a", "b"]}),
        ("classes=a,b&classes=c", {"classes": ["a,b", "c"]}),
        ("classes=-1&classes=1", {"classes": [-1, 1]}),
        ('classes=["0","1"]', {"classes": ["0", "1"]}),
        ("base_rate=.02&score_range=300,850", {"base_rate": 0.02, "score_range": [300, 850]}),
        ("base_rate=0.2&base_rate=0.8", {"base_rate": [0.2, 0.8]}),
    ],
)
def test_a_query_gives_what_json_would(query, expected):
    assert read_query(query.encode(), FitOptions) == expected


def test_json_is_read_without_simdjson_too(monkeypatch):
    body = b'{"scores": [[0.25, 0.75], [1, 0]], "labels": [1, 0]}'
    expected = outcome(read_json(body))
    monkeypatch.setattr("calibrant.formats.json_body._HAS_SIMDJSON", False)
    assert outcome(read_json(body)) == expected
