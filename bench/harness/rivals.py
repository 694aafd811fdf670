"""What a user would write instead, and the most that any ASGI application could do."""

import os
from collections.abc import Callable
from typing import Any

import joblib
from fastapi import FastAPI
from pydantic import BaseModel


class Question(BaseModel):
    model_id: str
    scores: list[float]


class Answer(BaseModel):
    model_id: str
    probabilities: list[float]


def plain() -> FastAPI:
    app, isotonic = FastAPI(), joblib.load(os.environ["ISOTONIC_MODEL"])

    @app.post("/calibrate")
    async def calibrate(question: Question) -> Answer:
        probabilities = isotonic.predict(question.scores).tolist()
        return Answer(model_id=question.model_id, probabilities=probabilities)

    return app


def echo() -> Callable[..., Any]:
    async def app(_scope: Any, receive: Any, send: Any) -> None:
        messages = [await receive()]
        while messages[-1].get("more_body"):
            messages.append(await receive())
        body = b"".join(message.get("body", b"") for message in messages)
        headers = [(b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    return app
