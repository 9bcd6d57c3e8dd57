"""Each folder here tests one engine. Its trainer runs in an environment of its own, and the judge runs in this one."""

import os
from pathlib import Path

import pytest

from support.server import new_token, open_database, serving


@pytest.fixture(scope="session")
def engine_python():
    """The interpreter that has the engine. It is not resolved, as that would leave the virtual environment."""
    named = os.environ.get("RL_GATE_ENGINE_PYTHON")
    if not named or not Path(named).is_file():
        pytest.fail(
            f"RL_GATE_ENGINE_PYTHON must name the interpreter of the engine's environment, but is {named!r}. "
            "Run `make test-engine-NAME`, which builds the environment and sets it.",
            pytrace=False,
        )
    return str(Path(named).absolute())


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    database = open_database(tmp_path_factory.mktemp("server") / "gate.db")
    with serving(database, new_token(database)) as api:
        yield api
