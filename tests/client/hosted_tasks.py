"""The same program as Celery's tasks. Its broker is a folder."""

from pathlib import Path

from celery import Celery
from hosted import score

app = Celery(broker="filesystem://")
app.conf.broker_transport_options = {"data_folder_in": ".", "data_folder_out": "."}


@app.task(name="score")
def score_later(name):
    Path(f"answer-{name}").write_text(score(name))
