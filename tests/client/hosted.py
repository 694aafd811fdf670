"""A user's program that follows a model, for each kind of server to load."""

import os

import calibrant

follower = calibrant.Client().follow(os.environ["MODEL_ID"])


def score(name):
    follower.apply([0.5], ids=[name])
    return f"{os.getpid()} {follower.version}"


def wsgi(request, respond):
    respond("200 OK", [])
    return [score(request["QUERY_STRING"]).encode()]


async def asgi(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    await send(
        {"type": "http.response.body", "body": score(scope["query_string"].decode()).encode()}
    )
