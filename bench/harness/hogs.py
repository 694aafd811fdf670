"""Requests with which one caller could take the service from the others."""

import gzip
import io

import numpy as np

from calibrant import clock
from harness.data import binary
from harness.servers import Server

XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"


def workbook_with_a_note(place: str) -> bytes:
    import openpyxl

    book = openpyxl.Workbook()
    book.active.append(["score", "label"])
    for score, label in zip(*binary(200), strict=True):
        book.active.append([score, int(label)])
    book.active[place] = "A note"
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def a_gzip_member_a_line(lines: int) -> bytes:
    return gzip.compress(b"score,label\n") + b"".join(
        gzip.compress(line) for line in (b"0.25,0\n", b"0.75,1\n")
    ) * (lines // 2)


def post_new_column_names(server: Server, model_id: str, posts: int, rows: int) -> list[int]:
    """The status of each post."""
    scores, labels = (column.tolist() for column in binary(rows))
    return [
        server.http.post(
            f"/models/{model_id}/observations",
            json={
                "scores": scores,
                "labels": labels,
                "segments": {f"c{post}-{k}": ["a"] * rows for k in range(16)},
            },
        ).status_code
        for post in range(posts)
    ]


def fill_hours(server: Server, model_id: str, hours: int, rows: int) -> None:
    times = clock.now() - np.linspace(hours * clock.HOUR, 0, rows).astype(np.int64)
    server.client.observe(model_id, *binary(rows, 1), timestamps=times.astype("M8[us]"))
