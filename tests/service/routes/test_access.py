import pytest
from sqlalchemy import select

from rl_gate.policy.policy import Policy
from rl_gate.service import app
from rl_gate.service.state import Service
from rl_gate.service.store import tables
from rl_gate.service.store.policies import Policies
from rl_gate.service.store.tokens import SCOPES, Tokens
from support.command import rl_gate
from support.server import Api, in_thread, new_token, open_database, serving, unique

ROUTES = {
    ("POST", "/v1/runs/{run}/events"): "append",
    ("PUT", "/v1/runs/{run}/pushes/{push}"): "append",
    ("POST", "/v1/runs/{run}/pushes/{push}/end"): "append",
    ("POST", "/v1/runs/{run}/audits"): "append",
    ("POST", "/v1/runs/{run}/benchmarks"): "append",
    ("POST", "/v1/runs/{run}/verdicts"): "judge",
    ("GET", "/v1/runs/{run}/events"): "read",
    ("GET", "/v1/runs/{run}/verdict"): "read",
    ("GET", "/v1/runs/{run}/gate"): "read",
    ("GET", "/v1/runs/{run}/samples"): "text",
    ("GET", "/v1/runs/{run}/tasks"): "read",
    ("GET", "/v1/runs/{run}/checkpoints"): "read",
    ("GET", "/v1/runs/{run}/checkpoints/{digest}/versions"): "read",
    ("GET", "/v1/runs/{run}/attestation"): "read",
    ("GET", "/v1/runs/{run}/waivers"): "read",
    ("POST", "/v1/runs/{run}/waivers"): "waive",
    ("DELETE", "/v1/runs/{run}"): "delete",
    ("DELETE", "/v1/broken-weights/{digest}"): "delete",
    ("GET", "/v1/runs"): "read",
    ("GET", "/v1/verdicts"): "read",
    ("GET", "/v1/verdicts/{id}"): "read",
    ("GET", "/"): "read",
    ("GET", "/runs/{run}"): "read",
    ("GET", "/runs/{run}/verdicts"): "read",
    ("GET", "/runs/{run}/samples"): "text",
    ("GET", "/runs/{run}/tasks"): "read",
    ("GET", "/compare"): "read",
    ("GET", "/compare/chart"): "read",
    ("GET", "/runs/{run}/chart"): "read",
    ("GET", "/metrics"): "read",
}
PUBLIC = [("GET", "/healthz"), ("GET", "/openapi.json")]


def call(url, route, token=None, **options):
    method, path = route
    with Api(url, token).http as http:
        return http.request(
            method, path.format(run="absent", id=2**40, push="p1", digest="sha256:" + "0" * 64), **options
        )


def is_for_programs(route):
    return route[1].startswith(("/v1/", "/metrics", "/healthz", "/openapi", "/runs/{run}/chart", "/compare/chart"))


def test_these_are_all_the_routes(server):
    paths = server.get("/openapi.json").json()["paths"]
    assert {(method.upper(), path) for path in paths for method in paths[path]} == {*ROUTES, *PUBLIC}
    assert [call(server.url, route).status_code for route in PUBLIC] == [200, 200]


@pytest.mark.parametrize("route", ROUTES, ids=" ".join)
def test_a_route_needs_a_live_token_with_its_scope(server, route):
    name = unique()
    token = new_token(server.database, ROUTES[route], name=name)
    all_others = new_token(server.database, *(scope for scope in SCOPES if scope != ROUTES[route]))
    assert call(server.url, route, token).status_code in (200, 204, 404, 422)
    Tokens(server.database).revoke(name)
    answers = [call(server.url, route, each) for each in (None, "rlg_unknown", token, all_others)]
    assert [answer.status_code for answer in answers] == [401, 401, 401, 403 if is_for_programs(route) else 401]
    media_type = "application/problem+json" if is_for_programs(route) else "text/html; charset=utf-8"
    assert {answer.headers["content-type"] for answer in answers} == {media_type}


@pytest.mark.parametrize("route", [route for route in ROUTES if "{run}" in route[1]], ids=" ".join)
def test_a_token_for_other_runs_is_refused_on_every_route(server, route):
    answer = call(server.url, route, new_token(server.database, runs=["team-a.*", "Absent"]))
    assert (answer.status_code, "limited to the runs" in answer.text) == (403, True)
    assert "www-authenticate" not in answer.headers


@pytest.mark.parametrize("route", list(filter(is_for_programs, [*ROUTES, *PUBLIC])), ids=" ".join)
def test_an_unknown_query_parameter_is_refused(server, route):
    response = call(server.url, route, server.token, params={"force": "1"})
    assert (response.status_code, "force" in response.text) == (422, True)


def test_a_browser_can_give_a_token_but_only_to_read(server):
    assert call(server.url, ("GET", "/")).headers["www-authenticate"].startswith("Basic")
    assert call(server.url, ("GET", "/"), auth=("anyone", server.token)).status_code == 200
    assert call(server.url, ("GET", "/"), auth=("anyone", f" {server.token}\t ")).status_code == 200
    assert call(server.url, ("GET", "/"), headers={"Authorization": "Basic ?"}).status_code == 401
    assert call(server.url, ("POST", "/v1/runs/{run}/events"), auth=("", server.token), content="{}").status_code == 401


def test_with_no_token_only_local_callers_are_served_until_there_is_one(new_address):
    with serving(open_database(new_address())) as server:
        port = server.http.base_url.port
        for host in (f"localhost:{port}", "127.0.0.1", f"[::1]:{port}"):
            assert server.append("a", b"{}", Host=host, Origin=f"http://{host}").status_code == 200
        foreign = [{"Host": host} for host in ("gate.example", "localhost.example", "127.0.0.1.example:80", "")]
        foreign += [{"Origin": origin} for origin in ("https://site.example", "null", "http://127.0.0.1:1")]
        for headers in foreign:
            assert {server.http.request(*route, headers=headers).status_code for route in [*ROUTES, *PUBLIC]} == {403}
        new_token(server.database, name="only")
        assert server.get("/v1/runs").status_code == 401
        Tokens(server.database).revoke("only")
        assert server.get("/v1/runs").status_code == 401
    with serving(server.database) as restarted:
        assert restarted.get("/v1/runs").status_code == 401


def test_a_server_that_others_can_reach_is_never_open(new_address, monkeypatch):
    address = new_address()
    with in_thread(app.create_app(Service(open_database(address), Policies(Policy()), on_loopback=False))) as url:
        assert call(url, ("GET", "/v1/runs")).status_code == 401
    monkeypatch.setattr(app, "listen", lambda *_: pytest.fail("it must not bind"))
    done = rl_gate("serve", "--host", "0.0.0.0", "--database", address)
    assert (done.code, "rl-gate token create" in done.err) == (2, True)


def test_tokens_are_made_listed_and_revoked_from_the_command_line(server):
    def token(*arguments):
        return rl_gate("token", *arguments, "--database", server.database.address)

    name = unique("ci")
    secret = token("create", name, "--scope", "judge,read").out.strip()
    assert call(server.url, ("GET", "/v1/runs"), secret).status_code == 200
    assert secret not in token("list").out + repr(server.database.rows(select(tables.tokens)))
    assert token("revoke", name).code == 0
    assert call(server.url, ("GET", "/v1/runs"), secret).status_code == 401
    listed = next(line.split() for line in token("list").out.splitlines() if line.startswith(name))
    assert (listed[1:3], len(listed)) == (["read", "judge"], 5)
    mistakes = [("create", name, "--scope", "read"), ("create", "x", "--scope", "admin"), ("revoke", "nobody")]
    assert [token(*mistake).code for mistake in mistakes] == [2, 2, 2]
