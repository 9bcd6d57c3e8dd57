"""The command that ties a harness's results to a checkpoint: `evaluate`."""

import os
from typing import Annotated

import typer

from rl_gate.cli.options import option, print_lines
from rl_gate_tape.errors import InputError
from rl_gate_tape.text import plural, quote, shorten, tell

_MOST_SHOWN = 8


def evaluate(
    checkpoint: Annotated[str, typer.Argument(metavar="CHECKPOINT", help="The model: a local folder or file.")],
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND", help="The harness, with {checkpoint} and {out} for the paths.")
    ],
    out: Annotated[str, option("FOLDER", "Where the results go. It must be new or empty.")],
) -> None:
    """Run lm-eval, Inspect AI, Harbor or your own harness, and write a receipt for `judge --benchmarks`.

    \b
    rl-gate evaluate out/final --out bench/final -- \\
        lm_eval --model hf --model_args pretrained={checkpoint} \\
        --tasks gsm8k --log_samples --output_path {out}
    """
    import msgspec

    from rl_gate.ingest.benchmarks.reading import RECEIPT
    from rl_gate.promotion import evaluation
    from rl_gate.reports import output_files

    try:
        results = evaluation.evaluate(checkpoint, out, command)
    except evaluation.Interrupted as stop:
        tell("the evaluation was interrupted. No receipt was written.")
        raise typer.Exit(128 + stop.signal_number) from None
    except InputError as error:
        raise InputError(f"{error}\nNo receipt was written.") from None
    except OSError as error:
        raise InputError(f"{error.filename or out}: {error.strerror}. Check the path and its permissions.") from None
    assert results.receipt is not None
    path = f"{out.rstrip('/')}/{RECEIPT}"
    content = msgspec.json.format(msgspec.json.encode(results.receipt)) + b"\n"
    output_files.write(path, output_files.Kind("receipt", lambda _: False), content)
    doubts = [f"{shorten(name)} {cause}" for name, each in results.benchmarks.items() for cause in each.incomplete]
    for doubt in doubts[:_MOST_SHOWN]:
        tell(f"{doubt}. The check `benchmarks` cannot pass on it.")
    count = plural(len(results.benchmarks), "benchmark")
    said = [
        f"Wrote {path}, for {count} from {results.harness}.",
        f"{checkpoint} has the digest {results.receipt.checkpoint}",
    ]
    if others := [quote(name) for name in results.models if not os.path.exists(name)]:  # noqa: PTH110
        said.append(f"The results name {', '.join(others[:_MOST_SHOWN])}, which is taken to serve those files.")
    print_lines(said)
