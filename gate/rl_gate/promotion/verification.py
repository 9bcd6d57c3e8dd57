"""Are these the files of a signed pass? It needs no tape and no network."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from os.path import isfile
from pathlib import Path

from pydantic import BaseModel, Field

from rl_gate.checks.outcome import Kind
from rl_gate.checks.tensors import tensor_faults
from rl_gate.evidence.weights import Offered
from rl_gate.promotion.envelope import Untrusted, unseal
from rl_gate.promotion.keys import key_id, load_public_key
from rl_gate.promotion.signed_policy import changes_since, own_settings, shortfalls, unchecked_export
from rl_gate.promotion.statement import SignedPass, read_statement
from rl_gate.verdict import Finding, Profile
from rl_gate.weights.reading import read_checkpoint
from rl_gate_tape.errors import InputError
from rl_gate_tape.text import first_few, plural, printable, quote
from rl_gate_tape.weights.checkpoints import contents_of, is_left_out, sha256_of_files

_MOST_BYTES = 64 << 20
_NAMES_SHOWN = 8
_COPY_AGAIN = "Copy the model again from where it was signed."
_MOVE_OUT = "Move it out of the folder. If the model needs it, record the checkpoint with it, and sign that."
# Release 0.2 neither signed these nor refused them, so its attestations are not held to them.
_PLAIN_TEXT = re.compile(r"(?!(.*/)?(tokenizer|vocab|merges|dict\.)|.*(requirements|constraints)).*\.(txt|csv|tsv)")


@dataclass
class _Differences:
    findings: list[Finding] = field(default_factory=list)
    unsigned: list[str] = field(default_factory=list)  # what is there, is not covered, and is let be
    notes: list[str] = field(default_factory=list)

    def refuse(self, message: str, remedy: str) -> None:
        self.findings.append(Finding(message=message, remedy=remedy))


class Verification(BaseModel):
    verified: bool
    key_id: str
    findings: list[Finding]
    signed: SignedPass | None = Field(default=None, description="Null unless the signature holds.")
    files: dict[str, str] = Field(default={}, description="Those that were signed: relative path to SHA-256.")
    unsigned: list[str] = Field(default=[], description="What else is there, of kinds that no loader is known to read.")
    own_settings: list[str] = []
    notes: list[str] = []


def verify(
    path: str, attestation: str, key: str, *, profile: Profile | None = None, strict: bool = False
) -> Verification:
    try:
        return _verify(path, attestation, key, profile, strict)
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}. Check the path and its permissions.") from None


def _verify(path: str, attestation: str, key: str, profile: Profile | None, strict: bool) -> Verification:
    public, root = load_public_key(key), Path(path)
    if not path or not (root.is_file() or root.is_dir()):
        raise InputError(f"{path}: no such file or folder. Give the model's local path; download it first if need be.")
    with Path(attestation).open("rb") as file:
        content = file.read(_MOST_BYTES)
    try:
        statement = read_statement(unseal(content, public))
    except Untrusted as error:
        remedy = "Give the file that `rl-gate judge --sign` wrote, and the public key of its signer."
        finding = Finding(message=f"{printable(attestation)} {error}", remedy=remedy)
        return Verification(verified=False, key_id=key_id(public), findings=[finding])
    signed = statement.predicate.signed
    # A server signs by hash, so it would sign weights that are all NaN. One pass gives the hashes and the tensors.
    inspected = None if signed.tensors_inspected or not _can_be_read(root) else read_checkpoint(path, ())
    hashes = (inspected and inspected.files) or {}
    if root.is_file():
        found = _compare_file(root, statement.files, hashes)
    else:
        own, is_old = [Path(attestation), Path(key)], signed.is_of_release_0_2
        found = _compare_folder(
            root, statement.files, signed.beside, hashes, own=own, strict=strict, is_of_release_0_2=is_old
        )
    if not (signed.tensors_inspected or found.findings):
        found.findings += _inspect(
            inspected or read_checkpoint(path, ()),
            found,
            must_be_read=not (signed.export_of or signed.is_of_release_0_2),
        )
    findings = [*found.findings, *unchecked_export(signed), *(shortfalls(signed, profile) if profile else ())]
    return Verification(
        verified=not findings,
        key_id=key_id(public),
        findings=findings,
        signed=signed,
        files=statement.files,
        unsigned=list(map(printable, found.unsigned)),
        own_settings=list(own_settings(signed)),
        notes=[*found.notes, *changes_since(signed, profile)],
    )


def _can_be_read(root: Path) -> bool:
    """A link that leads nowhere is a difference to report, and no error."""
    return all(file.is_file() for file in contents_of(root).model.values())


def _hashed(files: Mapping[str, Path], known: Mapping[str, str]) -> dict[str, str]:
    return {**known, **sha256_of_files({name: file for name, file in files.items() if name not in known})}


def _inspect(files: Offered, found: _Differences, *, must_be_read: bool) -> Iterator[Finding]:
    weights = files.weights
    assert weights is not None
    found.notes.append("the signer saw only the files' hashes, so their tensors were checked here")
    for outcome in tensor_faults(weights, must_be_read=must_be_read):
        if outcome.kind is Kind.WARNING:
            found.notes.append(outcome.summary)
        else:
            yield from outcome.findings


def _compare_file(file: Path, signed: Mapping[str, str], hashes: Mapping[str, str]) -> _Differences:
    result = _Differences(notes=["only this file was verified, and nothing that lies beside it"])
    if len(signed) > 1:
        result.refuse(f"{plural(len(signed), 'file')} were signed together, and this is one", "Give their folder.")
        return result
    ((name, sha256),) = signed.items()
    if _hashed({file.name: file}, hashes)[file.name] != sha256:
        result.refuse(f"{quote(file.name)} has other content than the signed {quote(name)}", _COPY_AGAIN)
    elif file.name != name:
        result.notes.append(f"it was signed under the name {quote(name)}")
    return result


def _compare_folder(
    root: Path,
    signed: Mapping[str, str],
    beside: Mapping[str, str],
    hashes: Mapping[str, str],
    *,
    own: Sequence[Path],
    strict: bool,
    is_of_release_0_2: bool = False,
) -> _Differences:
    """`own` are the attestation and the key, which may travel in the folder. `strict` lets nothing else be unsigned.

    beside: the files that release 0.2 hashed at signing, as its records left them out.
    hashes: those of the folder's files that were read already.
    """
    result, contents = _Differences(), contents_of(root)
    left_out = set(contents.left_out)
    known = {**{name: sha256 for name, sha256 in beside.items() if not is_left_out(name)}, **signed}
    # Path's own test raises on a name that is too long.
    hashes = _hashed({name: root / name for name in known if isfile(root / name)}, hashes)  # noqa: PTH113
    for name, sha256 in sorted(known.items()):
        if name not in hashes:
            result.refuse(f"{quote(name)} is missing", _COPY_AGAIN)
        elif hashes[name] != sha256:
            result.refuse(f"{quote(name)} has other content", _COPY_AGAIN)
    # By place, as a link to one of them under a model's name is another matter.
    places = {each.parent.resolve() / each.name for each in own if each.is_file()}
    for name in [*contents.model, *contents.unreadable, *contents.left_out]:
        if name in known or (root / name).parent.resolve() / (root / name).name in places:
            continue
        if name in left_out or (is_of_release_0_2 and _PLAIN_TEXT.fullmatch(name.lower())):
            result.unsigned.append(name)
        else:
            result.refuse(f"{quote(name)} is not signed, and a loader may read it", _MOVE_OUT)
    for name in result.unsigned if strict else ():
        result.refuse(f"{quote(name)} is not signed", "Move it out of the folder, or leave out --strict.")
    if unchecked := sorted(known.keys() - signed.keys()):
        names = first_few(unchecked, _NAMES_SHOWN)
        result.notes.append(f"as they were at signing, but not a part of what was judged: {names}")
    if result.findings:
        return result
    if linked := [name for name in known if not (root / name).resolve().is_relative_to(root.resolve())]:
        result.notes.append(f"links out of the folder, whose targets were verified: {first_few(linked, _NAMES_SHOWN)}")
    return result
