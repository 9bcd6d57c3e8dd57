import pytest

from support.server import Api, new_token, open_database, serve_process, until


@pytest.mark.parametrize("has_token", [False, True])
def test_healthz_says_503_while_postgresql_is_frozen(cluster, new_address, has_token):
    address = new_address()
    if has_token:
        new_token(open_database(address))
    with serve_process("--database", address) as (_, url):
        server = Api(url)
        assert server.get("/healthz").status_code == 200
        with cluster.frozen():
            # The first finds a connection in the pool, and the second has to open one.
            answers = [server.get("/healthz") for _ in range(2)]
        assert [answer.status_code for answer in answers] == [503, 503]
        assert "did not answer" in answers[0].json()["detail"]
        until(lambda: server.get("/healthz").status_code == 200)
