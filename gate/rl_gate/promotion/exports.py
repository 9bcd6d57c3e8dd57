"""`rl-gate export-of`: compare a merged, converted or quantised model with a recorded checkpoint, and record it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from rl_gate.checks.declaration import Role
from rl_gate.checks.tensors import tensor_faults
from rl_gate.evidence.candidate import Candidate
from rl_gate.evidence.exports import (
    ExportEvidence,
    evidence_along,
    evidence_of,
    is_a_second_model,
    is_export,
    lineage,
    source_digest,
    weight_hashes,
)
from rl_gate.evidence.marks import Mark
from rl_gate.evidence.run import Evidence
from rl_gate.evidence.weights import Offered, kept_in_16_bits
from rl_gate.ingest import sources
from rl_gate.ingest.building import build_evidence
from rl_gate.ingest.workers import Workers
from rl_gate.judging.single_checks import result_of_files, run_role
from rl_gate.policy.policy import Policy
from rl_gate.promotion.appending import append_export
from rl_gate.verdict import CheckResult
from rl_gate.weights.exports.comparison import Compared, OnTape, compare_export
from rl_gate.weights.exports.rounding import Unfaithful
from rl_gate.weights.reading import offered, read_checkpoint
from rl_gate_tape.errors import InputError
from rl_gate_tape.events import Checkpoint
from rl_gate_tape.text import encodable, shorten
from rl_gate_tape.weights.checkpoints import FILE_RULES, checkpoint_digest, is_weight_file, weight_files

_FINDINGS_SHOWN = 3
_MOST_DOUBTS = 20
_OTHER_MODELS = (".pkl", ".pickle", ".tar", ".engine", ".plan", ".tflite", ".pb", ".pte", ".mlmodel", ".llamafile")


class Recorded(NamedTuple):
    digest: str
    policy_version: int
    tape: str
    is_new: bool
    warnings: list[str]
    evidence: ExportEvidence | None = None
    doubts: Sequence[str] = ()
    kept: float | None = None  # the share of the training's change that rounding left


def record_export(
    paths: Sequence[str],
    checkpoint: str,
    export: str,
    *,
    base: str | None = None,
    to: str | None = None,
    correct: bool = False,
) -> Recorded:
    """`to` takes the record in the place of the tape. `correct` replaces an earlier record of the same export."""
    if "" in (checkpoint, export, base, to):
        raise InputError("--checkpoint, --export, --base or --to is empty. Give a path.")
    has_records = to is not None and Path(to).is_file() and Path(to).stat().st_size > 0
    scanned = sources.read(sources.plan([*paths, *([to] if to and has_records else [])]), Workers())
    run = build_evidence(scanned)
    # Writing after a cut line would hide the cut.
    for role in (Role.LINES, Role.SEALS):
        _refuse_if_blocked(run_role(role, Candidate(run), Policy()), "the tape cannot take a record")
    source, made, warnings = _read_both(checkpoint, export, run)
    assert made.files is not None
    if base is not None and not weight_files(Path(base)):
        raise InputError(f"{base} holds no weight file. Give --base the local folder of the base model.")

    version, line = source.event.policy_version, lineage(source, run.checkpoints)
    as_given = Candidate(run, made)
    known = as_given.recorded_checkpoint
    is_second = known is not None and is_a_second_model(known, source)
    if known and (known in line or (is_second and not run_role(Role.CHECKPOINT, as_given, Policy()).blocks)):
        return Recorded(checkpoint_digest(known.event.files), version, _file_of(known, run), False, warnings)
    if any(encodable(name) != name for name in made.files):
        raise InputError(f"{export} holds a file whose name is not UTF-8. Rename it.")
    if not any(is_weight_file(name) or name.endswith(_OTHER_MODELS) for name in made.files):
        raise InputError(f"{export} is not a kind of file that holds a model. Give the export's folder or its weights.")

    compared = _compare(checkpoint, export, base, made, line, run)
    doubts = [encodable(shorten(doubt, 400)) for doubt in compared.doubts[:_MOST_DOUBTS]]
    record = Checkpoint(
        version,
        dict(made.files),
        encodable(str(Path(export))),
        FILE_RULES,
        pinned=True,
        export_of=checkpoint_digest(source.event.files),
        export_evidence=compared.evidence and compared.evidence.value,
        export_doubts=doubts or None,
        export_kept=None if compared.kept is None else round(compared.kept, 3),
        kept_in_16_bits=compared.kept_in_16_bits,
        island_id=source.event.island_id,
    )
    is_a_repeat = known is not None and source in lineage(known, run.checkpoints)
    if known and is_a_repeat and not _shows_more(record, known, run):
        digest, earlier = checkpoint_digest(known.event.files), known.event
        said = evidence_of(earlier), earlier.export_doubts or (), earlier.export_kept
        return Recorded(digest, version, _file_of(known, run), False, warnings, *said)
    tape = to or _file_of(known if known and is_a_repeat else source, run)
    if not (is_a_repeat or is_second):
        _refuse_old_weights(record, line, scanned, tape, correct=correct)
    append_export(record, tape, run, scanned)
    if compared.evidence and evidence_along(source, run.checkpoints) is None:
        warnings.append(f"{checkpoint} is itself not shown to be faithful, so export-faithful stays inconclusive")
    return Recorded(made.digest, version, tape, True, warnings, compared.evidence, doubts, compared.kept)


def _read_both(checkpoint: str, export: str, run: Evidence) -> tuple[Mark[Checkpoint], Offered, list[str]]:
    """The source's record, the export's files, and the warnings on either. Refuses them if one is broken."""
    given = offered(checkpoint, run)
    assert given is not None and given.weights is not None
    # Names that torch.compile or DDP has prefixed are no fault in a source, as the export is what takes that off.
    judged = Candidate(run, replace(given, weights=replace(given.weights, wrapper=None)))
    of_source = run_role(Role.CHECKPOINT, judged, Policy())
    _refuse_if_blocked(of_source, f"{checkpoint} cannot be the source of an export")
    made, source = read_checkpoint(export, ()), judged.recorded_checkpoint
    assert source is not None and made.weights is not None
    # A server sees no tensors, so a broken export must not get onto the tape.
    of_export = result_of_files(tensor_faults(made.weights))
    _refuse_if_blocked(of_export, f"{export} cannot be recorded")
    warnings = [
        f"{path}: {each.summary}"
        for path, each in ((checkpoint, of_source), (export, of_export))
        if each.status == "warn"
    ]
    return source, made, warnings


def _compare(
    checkpoint: str, export: str, base: str | None, made: Offered, line: Sequence[Mark[Checkpoint]], run: Evidence
) -> Compared:
    source = line[0].event
    published = [
        mark.event
        for version, mark in run.islands[source.island_id].publications.items()
        if version <= source.policy_version
    ]
    # The nearest step that was measured against the base model, or else the trainer's own measure.
    measured = next((mark.event.kept_in_16_bits for mark in line if mark.event.kept_in_16_bits), None)
    on_tape = OnTape(
        frozen=next((each.frozen_hashes for each in reversed(published) if each.frozen_hashes), ()),
        first=(published and published[0].tensor_hashes) or (),
        kept=source.export_kept if is_export(line[0]) else 1.0,
        kept_in_16_bits=measured or kept_in_16_bits(run.islands[source.island_id], source.policy_version),
    )
    ours, theirs = (
        {name: sha256.lower() for name, sha256 in files.items() if is_weight_file(name)}
        for files in (made.files or {}, source.files)
    )
    try:
        original = None if base is None else Path(base)
        return compare_export(
            Path(checkpoint), Path(export), original, on_tape, same_files=bool(ours) and ours == theirs
        )
    except Unfaithful as error:
        raise InputError(f"{export} is not a faithful export of {checkpoint}: {error} Nothing was recorded.") from None


def _shows_more(record: Checkpoint, known: Mark[Checkpoint], run: Evidence) -> bool:
    """Whether it adds to the tape's record of the same files."""
    old = known.event
    if source_digest(old) != record.export_of:
        # It skips a step of the chain, which helps only where that step is in doubt.
        return evidence_of(record) is not None and evidence_along(known, run.checkpoints) is None
    if old.kept_in_16_bits is not None and record.kept_in_16_bits is None:
        return False  # What the base model showed, good or bad, is not taken back by leaving it out.
    shown = attrgetter("export_evidence", "export_doubts", "export_kept")
    return bool(shown(old) != shown(record))


def _refuse_if_blocked(result: CheckResult, lead: str) -> None:
    if result.blocks:
        shown = result.findings[:_FINDINGS_SHOWN]
        causes = [
            f"{each.place}: " * bool(each.place) + each.message for each in shown if each.message != result.summary
        ]
        remedies = dict.fromkeys(each.remedy for each in shown)
        raise InputError("\n".join([f"{lead}: {result.summary}. Nothing was recorded.", *causes, *remedies]))


def _refuse_old_weights(
    record: Checkpoint,
    line: Sequence[Mark[Checkpoint]],
    scanned: Sequence[sources.Scanned],
    tape: str,
    *,
    correct: bool,
) -> None:
    """Such as a GGUF file that was not made again. What a restart superseded counts here too."""
    weights, own = weight_hashes(record.files), [weight_hashes(mark.event.files) for mark in line]
    if weights in own:
        return
    records = list(_all_records(scanned))
    weights_of = {checkpoint_digest(mark.event.files): weight_hashes(mark.event.files) for _, mark in records}
    latest = {(checkpoint_digest(mark.event.files), is_export(mark)): (file, mark.event) for file, mark in records}
    for file, other in latest.values():
        if weight_hashes(other.files) != weights:
            continue
        said = f"{record.path} has the weights that {file} records for"
        if (made_from := source_digest(other)) is None:
            raise InputError(f"{said} another checkpoint, of version {other.policy_version}. Make the export again.")
        if weights_of.get(made_from) in (*own, weights):
            continue
        if not correct:
            raise InputError(
                f"{said} an export of another checkpoint, of version {other.policy_version}. Make the export again; "
                "or if that record is the mistake, give --correct."
            )
        if Path(file).resolve() != Path(tape).resolve():
            raise InputError(f"a correction has to follow the record that it corrects. Give --to {file}.")


def _all_records(scanned: Sequence[sources.Scanned]) -> Iterator[tuple[str, Mark[Checkpoint]]]:
    for each in scanned:
        for position, event, *_ in each.summary.marks:
            if isinstance(event, Checkpoint):
                yield each.name, Mark(position, event)


def _file_of(mark: Mark[Checkpoint], run: Evidence) -> str:
    return run.locator.locate(mark.position)[0]
