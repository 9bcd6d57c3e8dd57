"""TRL's `completions_*.parquet` is recognised only to say why it cannot be judged."""

import re
from collections.abc import Sequence

from rl_gate_adapters.formats.importing import Format, Part
from rl_gate_adapters.formats.paths import name_of
from rl_gate_tape import storage
from rl_gate_tape.errors import InputError
from rl_gate_tape.text import printable


def _claims(path: str, head: bytes) -> bool:
    return bool(re.fullmatch(r"completions_[0-9]+\.parquet", name_of(path)))


def _refuse(paths: Sequence[str]) -> list[Part]:
    raise InputError(
        f"{printable(storage.shown(paths[0]))} is TRL's completions log, a format that loses samples: it keeps only "
        "the last batch before each logging step, and evaluations overwrite it. Record the run with "
        "rl_gate_adapters.trl, and name the tape that it writes (see docs/engines.md)."
    )


FORMAT = Format("trl-parquet", _claims, _refuse, order=8)
