"""Exports belong to no attempt. Each stands on the checkpoint that it was made from, and falls with it.

So recording one can change neither how a run ended nor the order of its attempts, wherever its line is.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from rl_gate.evidence.islands import Island
from rl_gate.evidence.marks import Mark
from rl_gate_tape.checkpoints import checkpoint_digest, is_weight_file
from rl_gate_tape.events import Checkpoint

_DIGEST = re.compile(r"(?:sha256:)?([0-9a-f]{64})")


def source_digest(record: Checkpoint) -> str | None:
    """None unless it is an export. An older tape may use the key for something other than a digest."""
    found = record.export_of and _DIGEST.fullmatch(record.export_of.lower())
    return f"sha256:{found[1]}" if found else None


def is_export(mark: Mark[Any]) -> bool:
    return isinstance(mark.event, Checkpoint) and source_digest(mark.event) is not None


def with_exports(islands: Mapping[int, Island], exports: Sequence[Mark[Checkpoint]]) -> dict[int, Island]:
    """Add the exports whose sources are current. Each takes its source's version and island, whatever it claims."""
    if not exports:
        return dict(islands)
    saved = (mark for island in islands.values() for mark in island.checkpoints)
    current = _newest_by_digest(sorted(saved, key=lambda mark: (mark.event.policy_version, mark.position)))
    made_from = defaultdict(list)
    # A later record of the same files corrects an earlier one. Files that the run itself saved are no export.
    for digest, mark in _newest_by_digest(exports).items():
        if digest not in current:
            made_from[source_digest(mark.event)].append((digest, mark))
    added = defaultdict(list)
    waiting = [(digest, mark.event) for digest, mark in current.items()]
    while waiting:
        digest, source = waiting.pop()
        for own_digest, mark in made_from.pop(digest, []):
            event = msgspec.structs.replace(
                mark.event, policy_version=source.policy_version, island_id=source.island_id
            )
            added[source.island_id].append(mark._replace(event=event))
            waiting.append((own_digest, event))
    return {key: replace(island, checkpoints=(*island.checkpoints, *added[key])) for key, island in islands.items()}


def lineage(mark: Mark[Checkpoint], current: Sequence[Mark[Checkpoint]]) -> list[Mark[Checkpoint]]:
    """A current record, then what it was made from, and so on back to the checkpoint that the run saved."""
    line = [mark]
    by_digest = _newest_by_digest(current) if is_export(mark) else {}
    while digest := source_digest(line[-1].event):
        line.append(by_digest[digest])
    return line


def weight_hashes(files: Mapping[str, str]) -> list[str]:
    weights = [sha256 for name, sha256 in files.items() if is_weight_file(name)]
    return sorted(sha256.lower() for sha256 in weights or files.values())


def _newest_by_digest(oldest_first: Sequence[Mark[Checkpoint]]) -> dict[str, Mark[Checkpoint]]:
    return {checkpoint_digest(mark.event.files): mark for mark in oldest_first}
