"""One caller cannot take the service from the others. bench/pressure.py has the times."""

import asyncio
import gzip
import io
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibrant.errors import TooLargeError, UnreadableError
from calibrant.formats.tables.extent import extent_of
from calibrant.formats.unzipping import unzipped
from calibrant.server.jobs.threads import Turns
from harness import hogs, slips
from tests.support import assert_problem, typed


def test_a_workbook_that_is_nearly_all_empty_cells_is_refused(server):
    far, near = (typed(hogs.workbook_with_a_note(at), hogs.XLSX) for at in ("AZ1048576", "D1"))
    assert_problem(server.http.post("/report", **far), 413, "403 filled cells", "54,525,952")
    assert server.http.post("/report", **near).json()["n"] == 200


def test_the_extent_of_an_opendocument_sheet_counts_repeated_rows_and_cells():
    content = """<d xmlns:t="table" xmlns:o="office"><t:table>
        <t:table-row><t:table-cell o:value-type="float"/></t:table-row>
        <t:table-row t:number-rows-repeated="99998"/>
        <t:table-row><t:table-cell t:number-columns-repeated="49"/>
            <t:table-cell o:value-type="string"/><t:table-cell t:number-columns-repeated="900"/>
        </t:table-row><t:table-row t:number-rows-repeated="900000"/></t:table></d>"""
    with zipfile.ZipFile(io.BytesIO(), "w") as archive:
        archive.writestr("content.xml", content)
        with pytest.raises(TooLargeError, match="2 filled cells are spread over 5,000,000"):
            extent_of(archive).require_dense()


def test_a_model_takes_only_so_many_segment_columns_but_always_its_own(each_server, model_id):
    rows = slips.by_country(1)
    each_server.client.fit(model_id, **rows)
    assert hogs.post_new_column_names(each_server, model_id, 3, 10) == [200, 200, 413]
    assert each_server.client.observe(model_id, **rows).stored == 2_000
    assert each_server.client.drift(model_id).labeled == 2_020


def test_a_models_callers_leave_a_turn_for_another_model():
    async def order():
        turns, served = Turns(2), []

        async def read(model_id):
            async with turns.of(model_id):
                served.append(model_id)
                await asyncio.sleep(0)

        await asyncio.gather(*map(read, "aaaab"))
        return "".join(served)

    assert asyncio.run(order()) == "abaaa"


@given(st.lists(st.tuples(st.binary(max_size=50), st.integers(1, 3_000), st.integers(0, 2))))
def test_any_members_unpack_as_the_gzip_module_unpacks_them(members):
    packed = b"".join(gzip.compress(text * times, 0) + bytes(pad) for text, times, pad in members)
    assert b"".join(unzipped(packed)) == gzip.decompress(packed)


def test_a_gzip_body_that_is_cut_short_is_refused():
    with pytest.raises(UnreadableError, match="not whole"):
        list(unzipped(hogs.a_gzip_member_a_line(10)[:-3]))
