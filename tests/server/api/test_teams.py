"""Every route and page, for each role: nothing outside a key's rights is read or changed."""

import json
import re

import httpx2
import pytest
from fastapi.routing import iter_route_contexts

import calibrant
from calibrant.errors import InvalidInputError
from calibrant.server.app import create_app
from calibrant.server.settings import Settings
from harness.data import binary
from harness.servers import Server

ROLES = ("reader", "client", "fitter", "admin")
KEYS = [{"name": f"ads-{r}", "key": f"{r}-key", "role": r, "models": ["ads-*"]} for r in ROLES]
THEIRS = "adsXprivate"
PUBLIC = r"/(healthz|readyz|v2/health/.*|sign-in|sign-out|docs.*|openapi.json|static.*|favicon.ico)"
# The least role, written out again so that a change to a route's right fails here.
NEEDS = {
    "admin": r"DELETE .*|GET .*/observations|POST .*/erase",
    "fitter": r"(?!GET /models).*/(fit|import|refit|active|activate|monitor|replaces|resume|days)",
    "client": r"POST .*/(calibrate|report|thresholds|observations|infer|traffic|columns|classes)",
    "reader": r"GET .*",
}


@pytest.fixture
def teams(database_url):
    with Server(database_url, admin_keys="root", keys=json.dumps(KEYS)) as server:
        for name in ("ads-1", THEIRS, "zoo"):
            server.client.fit(name, *binary(200), segments=["a", "b"] * 100, method="platt")
            server.client.calibrate(name, [0.5], ids=["x"])
        yield server


def routes(folder):
    app = create_app(Settings(database_url=f"sqlite:///{folder / 'unused.db'}"))
    found = [(m, r.path) for r in iter_route_contexts(app.routes) for m in r.methods or ()]
    return [(m, path) for m, path in found if m != "HEAD" and not re.fullmatch(PUBLIC, path)]


def test_each_role_reaches_only_its_routes_and_its_models(teams, tmp_path):
    def stored():
        return (
            teams.client.history(THEIRS),
            teams.client.observations(THEIRS),
            teams.client.monitor(THEIRS),
        )

    before, every = stored(), sorted(routes(tmp_path), key=lambda route: route[0] == "DELETE")
    assert len(every) > 35
    with httpx2.Client(base_url=teams.url) as http:

        def call(method, template, model_id, key):
            body = {"model_id": model_id, "scores": [0.5, 0.4]}
            body |= {} if "calibrate" in template else {"labels": [1, 0]}
            body |= {"min_recall": 0.5} if "thresholds" in template else {}
            return http.request(
                method,
                template.format(model_id=model_id, version=1),
                json=body if method == "POST" and "{model_id}" not in template else None,
                headers={"Authorization": f"Bearer {key}"},
            )

        for method, template in every:
            least = next(
                r for r, rule in NEEDS.items() if re.fullmatch(rule, f"{method} {template}")
            )
            stranger = call(method, template, "ads-1", "wrong")
            assert stranger.status_code == 401 or "/sign-in" in stranger.headers["location"]
            for role in ROLES:
                own = call(method, template, "ads-1", f"{role}-key")
                allowed = ROLES.index(role) >= ROLES.index(least)
                assert (own.status_code != 403) == allowed, (method, template, role)
                assert own.status_code < 500
                assert THEIRS not in own.text
                if "{model_id}" in template or (
                    method == "POST" and not re.search("columns|classes", template)
                ):
                    assert call(method, template, THEIRS, f"{role}-key").status_code == 403, (
                        template
                    )
    assert stored() == before
    assert THEIRS in teams.client.metrics()


def test_lists_page_within_a_keys_models_and_the_history_has_its_name(teams):
    with calibrant.Client(teams.url, "fitter-key") as client:
        client.fit("ads-2", *binary(50), method="platt")
        assert client.history("ads-2")[0].actor == "ads-fitter"
    pages = [
        teams.http.get(
            f"/models?limit=1{more}", headers={"Authorization": "Bearer reader-key"}
        ).json()
        for more in ("", "&cursor=ads-1")
    ]
    assert [(p["models"][0]["model_id"], p["next_cursor"]) for p in pages] == [
        ("ads-1", "ads-1"),
        ("ads-2", None),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[{"name": "a", "key": "hush", "role": "admin", "model": ["a"]}]', "model"),
        ('[{"name": "a", "key": "hush", "role": "boss"}]', "role"),
        ('[{"name": "a", "key": " ", "role": "admin"}]', "key"),
        (json.dumps([{"name": "a", "key": "hush", "role": role} for role in ROLES]), "twice"),
        ("hush", "CALIBRANT_KEYS"),
    ],
)
def test_a_bad_key_list_stops_the_start_without_showing_a_key(monkeypatch, text, cause):
    monkeypatch.setenv("CALIBRANT_KEYS", text)
    with pytest.raises(InvalidInputError, match=cause) as error:
        Settings.from_environment()
    assert "hush" not in str(error.value)
