"""The command line. `main` owns the exit codes: 1 means "fail" here, so no crash may exit with it."""

import atexit
import gc
import os
import sys
from contextlib import suppress
from itertools import pairwise, takewhile

from rl_gate.promotion.keys import refuse_key_text
from rl_gate.reports import output_files
from rl_gate_tape.errors import InputError
from rl_gate_tape.text import tell

EXIT_USAGE, EXIT_INTERNAL, EXIT_INTERRUPTED = 2, 4, 130

_OUTPUT_FLAGS = {
    "--out": output_files.VERDICT,
    "--junit": output_files.JUNIT,
    "--markdown": output_files.MARKDOWN,
    "--html": output_files.HTML,
    "--plot": output_files.PLOT,
}
# Each with its number in malloc.h. With one arena, the checks reuse the memory in which the workers' results arrived.
_MALLOC_OPTIONS = {"M_TRIM_THRESHOLD": (-1, 128 << 20), "M_MMAP_THRESHOLD": (-3, 32 << 20), "M_ARENA_MAX": (-8, 1)}


def main() -> None:
    arguments, code = sys.argv[1:], EXIT_INTERNAL
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError):
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # These two start the user's own programs, which would inherit the settings.
    if arguments[:1] not in (["audit"], ["evaluate"]):
        # No matrix is multiplied here, and idle BLAS threads cost start-up time and make forking unsafe.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        # Looking for them reads the metadata of every installed package.
        os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Start-up makes nearly this many objects and no garbage, so collecting any sooner only slows it down.
    gc.set_threshold(150_000)
    if arguments[:1] == ["judge"]:
        _reuse_freed_memory()
        # Registered first, so it runs after every other exit handler.
        atexit.register(lambda: _exit_without_teardown(code))
    code = run(arguments)
    gc.freeze()  # There is no use in collecting at exit.
    sys.exit(code)


def _reuse_freed_memory() -> None:
    """A page that goes back to the kernel has to be cleared again, which was a tenth of a large run's time."""
    os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
    if sys.platform == "linux":
        import ctypes

        with suppress(AttributeError):  # It is glibc's.
            for option, value in _MALLOC_OPTIONS.values():
                ctypes.CDLL(None).mallopt(option, value)


def _exit_without_teardown(code: int) -> None:
    """Freeing every module and object would take a twentieth of a small run's time."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError):
            stream.flush()
    os._exit(code)


def run(arguments: list[str]) -> int:
    try:
        # Before the flags are parsed, so that even a misspelt one leaves no earlier verdict behind.
        clear_outputs(arguments)
        for word in arguments:
            refuse_key_text(word)
        code = _run_command(arguments)
    except InputError as error:
        for line in str(error).split("\n"):
            tell(line)
        code = EXIT_USAGE
    except KeyboardInterrupt:
        code = EXIT_INTERRUPTED
    except Exception as error:
        if os.environ.get("RL_GATE_DEBUG"):
            import traceback

            traceback.print_exc()
        tell(f"internal error: {type(error).__name__}: {error}")
        tell("no verdict was reached. RL_GATE_DEBUG=1 shows the details for a bug report.")
        code = EXIT_INTERNAL
    if code in (EXIT_USAGE, EXIT_INTERNAL):
        clear_outputs(arguments)
    return code


def _run_command(arguments: list[str]) -> int:
    import typer

    from rl_gate.cli.app import parser_for, refuse_repeats

    command = parser_for(arguments)
    refuse_repeats(command, arguments)
    try:
        command(arguments, prog_name="rl-gate")
    except SystemExit as ending:
        # typer exits 1 by itself on an EOFError or a broken pipe. Only a command may say "fail".
        if ending.code == 1 and not isinstance(ending.__context__, typer.Exit):
            cause = ending.__context__
            raise RuntimeError(f"the command was aborted: {cause and (cause.__cause__ or cause)!r}") from cause
        return int(ending.code or 0)
    return 0


def clear_outputs(arguments: list[str]) -> None:
    """Remove the earlier outputs that the words name, whatever else is wrong with them."""
    words = list(takewhile("--".__ne__, arguments))
    # An audit goes on from what its --out holds. An old one cannot vouch for another run, version or text.
    # To `evaluate`, --out is a folder.
    if "--help" in words or words[:1] in (["audit"], ["evaluate"]):
        return
    # To `verify`, the attestation is an input.
    kinds = _OUTPUT_FLAGS | ({"--attestation": output_files.ATTESTATION} if words[:1] == ["judge"] else {})
    for word, following in pairwise([*words, ""]):
        flag, equals, value = word.partition("=")
        if flag in kinds:
            output_files.clear([(value if equals else following, kinds[flag])])
