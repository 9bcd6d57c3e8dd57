"""Today's schema. Every change to it needs a file in migrations/versions."""

import secrets
from datetime import UTC, datetime
from enum import IntEnum
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    false,
)

metadata = MetaData()
# SQLite counts up only a key whose type is spelt INTEGER.
_SERIAL = BigInteger().with_variant(Integer, "sqlite")


class Subject(IntEnum):
    """What a verdict is about. A run stands on its newest verdict of the highest kind above UNRECORDED."""

    UNRECORDED = 0  # files that the run did not record
    CHECKPOINT = 1  # one checkpoint, such as an earlier one
    RUN = 2  # its last version


# Appending updates this row first, which makes the appends to one run take turns on every replica.
runs = Table(
    "runs",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("size", BigInteger, nullable=False),
    Column("ends_mid_line", Boolean, nullable=False),
    Column("created_at", Text, nullable=False),
    Column("updated_at", Text, nullable=False),
    Column("has_text", Boolean, nullable=False, server_default=false()),
    Column("amendments", BigInteger, nullable=False, server_default="0"),  # its audits, results and waivers
    # Never used again, as a name and an id are. If it is the same before and after some work, so was the run.
    Column("uid", Text, nullable=False, server_default=""),
    Column("bare_size", BigInteger, nullable=False, server_default="0"),  # how much is known to hold no text
)

batches = Table(
    "batches",
    metadata,
    Column("run", Text, ForeignKey("runs.name", ondelete="CASCADE"), primary_key=True),
    Column("ends_at", BigInteger, primary_key=True),
    Column("idempotency_key", Text),
    Column("created_at", Text, nullable=False),
    Column("data", LargeBinary, nullable=False),
    UniqueConstraint("run", "idempotency_key"),
)

verdicts = Table(
    "verdicts",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    Column("run", Text, ForeignKey("runs.name", ondelete="CASCADE"), nullable=False),
    Column("verdict", Text, nullable=False),
    Column("tape_size", BigInteger, nullable=False),
    Column("policy_digest", Text, nullable=False),
    Column("judged_version", BigInteger),
    Column("last_version", BigInteger),
    Column("checkpoints", Text, nullable=False),  # the digests that the verdict speaks for, with spaces between
    Column("created_at", Text, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Column("mid_push", Boolean, nullable=False, server_default=false()),
    Column("amendments", BigInteger, nullable=False, server_default="0"),
    Column("subject", Integer, nullable=False, server_default="2"),  # a `Subject`
    Column("asked", Text),  # the checkpoint that it was asked about
    Column("valid_until", Text),  # the last day of the first of its waivers to expire
    Column("baseline", Text),
    Column("baseline_size", BigInteger),
    Column("baseline_uid", Text),
    Column("judge_version", Text, nullable=False, server_default="0.2.1"),
    Column("rests_on", Text, nullable=False, server_default=""),  # the digests that it takes for sound
    Column("model", Text, nullable=False, server_default=""),  # as in `settled`
    Column("failures", Text, nullable=False, server_default=""),  # the checks whose remembered failures it counts
    Column("is_replaced", Boolean, nullable=False, server_default=false()),  # by one that the server reached by itself
    Index("verdicts_by_run", "run", "id"),
    Index("verdicts_by_subject", "run", "subject", "id"),
    sqlite_autoincrement=True,
)


def _amendments(name: str, *columns: Column[Any]) -> Table:
    return Table(
        name,
        metadata,
        Column("id", _SERIAL, primary_key=True),
        Column("run", Text, ForeignKey("runs.name", ondelete="CASCADE"), nullable=False),
        Column("created_at", Text, nullable=False),
        *columns,
        Index(f"{name}_by_run", "run", "id"),
        sqlite_autoincrement=True,
    )


audits = _amendments("audits", Column("digest", Text, nullable=False), Column("body", LargeBinary, nullable=False))
benchmarks = _amendments(
    "benchmarks", Column("digest", Text, nullable=False), Column("body", LargeBinary, nullable=False)
)
waivers = _amendments(
    "waivers",
    *(Column(name, Text, nullable=False) for name in ("check_id", "reason", "author", "expires")),
    Column("status", Text),  # the one that it covers, if any
    Column("checkpoint", Text),  # the digest of the only files that it covers, if it has such a limit
    Column("training", Text),  # where the training that it was added for begins on the tape, if that is known
)

# It outlives the run that it was reported for, as the weights do.
broken_weights = Table(
    "broken_weights",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("runs", Text, primary_key=True),  # a pattern
    Column("author", Text),
    Column("created_at", Text, nullable=False),
)

# Checks that a model failed, and those that a run then passed with it. They outlive the run too.
settled = Table(
    "settled",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("check_id", "uid", "runs")),  # `runs` is a pattern
    Column("version", BigInteger, nullable=False),
    Column("model", Text, nullable=False),  # see `known_faults.model_key`
    Column("topic", Text, nullable=False, server_default=""),  # see `Outcome.topic`
    Column("failure", Text),  # in words; null for a pass
    Index("settled_by_model", "model"),
    sqlite_autoincrement=True,
)

# A run with a row here cannot pass. It need not exist yet, as its first batch may be the one that was refused.
refused_uploads = Table(
    "refused_uploads",
    metadata,
    Column("id", _SERIAL, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("run", "push", "kind", "reason")),
    Column("idempotency_key", Text),
    Column("mark", LargeBinary),  # a part of a line that has yet to arrive
    Column("file", Text),  # or one that a push has yet to deliver, as in `awaited`
    Column("size", BigInteger),
    Index("refused_uploads_by_run", "run", "id"),
    sqlite_autoincrement=True,
)

# What pushes have announced and not yet delivered. A run with a row here cannot pass.
awaited = Table(
    "awaited",
    metadata,
    Column("run", Text, ForeignKey("runs.name", ondelete="CASCADE"), primary_key=True),
    Column("push", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("size", BigInteger, nullable=False),
)

# Imports that were stored, and then proved to be of another run. They are not judged.
refused_imports = Table(
    "refused_imports",
    metadata,
    Column("run", Text, ForeignKey("runs.name", ondelete="CASCADE"), primary_key=True),
    Column("file", Text, primary_key=True),
)

# A revoked token keeps its row, so that revoking the last one does not open the server.
tokens = Table(
    "tokens",
    metadata,
    Column("name", Text, primary_key=True),
    Column("sha256", Text, nullable=False, unique=True),
    Column("scopes", Text, nullable=False),
    Column("created_at", Text, nullable=False),
    Column("revoked_at", Text),
    Column("runs", Text),  # the patterns that it is limited to, with spaces between
)


def new_uid() -> str:
    return secrets.token_hex(16)


def now(precision: str = "seconds") -> str:
    return datetime.now(UTC).isoformat(timespec=precision)
