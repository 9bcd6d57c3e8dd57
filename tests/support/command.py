"""Run the command line in this process, as a user's shell would see it."""

import contextlib
import io
import json
from typing import NamedTuple

from rl_gate import cli


class Done(NamedTuple):
    code: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


def rl_gate(*arguments):
    out, err = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = cli.run([str(argument) for argument in arguments])
    return Done(code, out.buffer.getvalue().decode(), err.getvalue())
