"""Run a benchmark harness on a checkpoint, and work out the receipt that ties its results to those files."""

import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from rl_gate.evidence.benchmarks import Receipt, Results
from rl_gate.ingest.benchmarks.reading import RECEIPT, read_results
from rl_gate_tape.errors import InputError
from rl_gate_tape.text import quote
from rl_gate_tape.weights.checkpoints import checkpoint_digest, checkpoint_files, weight_files

_PLACEHOLDER = re.compile(r"\{(checkpoint|out)}")


class Interrupted(Exception):
    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def evaluate(checkpoint: str, out: str, command: Sequence[str]) -> Results:
    """The results with their receipt, which the caller writes. Whatever is raised, the folder has none."""
    if not any("{checkpoint}" in word for word in command):
        raise InputError(
            "the command has no {checkpoint}, so nothing shows that it evaluates these files. "
            "Write {checkpoint} in the place of the model's path, as in: --model_args pretrained={checkpoint}"
        )
    model, folder = Path(checkpoint), Path(out)
    _refuse_folder(folder, model)
    files = checkpoint_files(model)
    folder.mkdir(parents=True, exist_ok=True)
    paths = {"checkpoint": checkpoint, "out": out}
    try:
        # Inspect's cache knows a model by its name, so it would answer for earlier weights at the same path.
        with TemporaryDirectory(ignore_cleanup_errors=True) as empty:
            words = [_PLACEHOLDER.sub(lambda found: paths[found[1]], word) for word in command]
            status = _run(words, os.environ | {"INSPECT_CACHE_DIR": empty})
    finally:
        # The command may have copied in a folder that had one.
        (folder / RECEIPT).unlink(missing_ok=True)
    if status:
        ending = f"exited with {status}" if status > 0 else f"was killed by signal {-status}"
        raise InputError(f"{command[0]} {ending}. Fix that, and evaluate again into an empty folder.")
    _refuse_changes(checkpoint, files)
    results = read_results(out)
    for name in results.models:
        _refuse_another_model(name, model)
    now = datetime.now(UTC).isoformat(timespec="seconds")
    return replace(results, receipt=Receipt("rl-gate.receipt/v1", checkpoint_digest(files), files, results.digest, now))


def _refuse_folder(folder: Path, model: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a new or empty folder.")
    if folder.exists() and any(folder.iterdir()):
        raise InputError(
            f"{folder} is not empty, and what it holds could pass for new results. Give --out a new folder."
        )
    if folder.resolve().is_relative_to(model.resolve()):
        raise InputError(
            f"{folder} is inside {model}, so the results would change the checkpoint. Give --out a folder outside it."
        )


def _run(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """With our own input and output. A signal to stop goes on to it, and it is given the time to clean up."""
    # Only a process of the terminal's own group may draw on it and read keys. The terminal sends Ctrl-C to them all.
    shares_terminal = _is_in_the_foreground()
    received: list[int] = []
    process: subprocess.Popen[bytes] | None = None

    def forward(number: int, _: object = None) -> None:
        received.append(number)
        with suppress(ProcessLookupError, PermissionError):
            if process and not shares_terminal:
                os.killpg(process.pid, number)  # A script's server must stop too.
            elif process and received != [signal.SIGINT]:
                process.send_signal(number)

    # nohup has asked for a hang-up to be ignored.
    hang_up = [signal.SIGHUP] if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN else []
    earlier = {number: signal.signal(number, forward) for number in (signal.SIGINT, signal.SIGTERM, *hang_up)}
    try:
        process = subprocess.Popen(command, env=environment, start_new_session=not shares_terminal)
        if received:  # while it was starting
            process.terminate()
        status = process.wait()
    except OSError as error:
        remedy = "Check its name and PATH. There is no shell: put variables and pipes in a script."
        raise InputError(f"{quote(command[0])} cannot be run: {error.strerror}. {remedy}") from None
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
    if received:
        raise Interrupted(received[0])
    return status


def _is_in_the_foreground() -> bool:
    with suppress(OSError), Path("/dev/tty").open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _refuse_changes(checkpoint: str, before: Mapping[str, str]) -> None:
    after = checkpoint_files(Path(checkpoint))
    if changed := sorted(name for name in {*before, *after} if before.get(name) != after.get(name)):
        how = "was added" if changed[0] not in before else "was removed" if changed[0] not in after else "was changed"
        raise InputError(
            f"{checkpoint} changed while it was evaluated: {quote(changed[0])} {how}. "
            "Let nothing write to it, neither a trainer nor the command, and evaluate again."
        )


def _refuse_another_model(name: str, model: Path) -> None:
    """A name that is no local path is a hub's or a server's, and says nothing either way."""
    named = os.path.expanduser(name)  # noqa: PTH111 - Path's own raise on what is no path.
    if not os.path.exists(named):  # noqa: PTH110
        return
    weights = list(weight_files(model).values())
    if not (model.samefile(named) or (len(weights) == 1 and weights[0].samefile(named))):
        raise InputError(
            f"the results name {quote(name, 200)} as their model, which is not {model}. Give the harness "
            "{checkpoint} as its model or adapter. If that is only a server's name for it, serve it under another."
        )
