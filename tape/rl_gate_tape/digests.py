"""A file's digest, which does not depend on how reading it was split: fixed blocks are hashed, then their hashes."""

import hashlib
from collections.abc import Iterable

BLOCK_BYTES = 4 << 20
SCHEME = "sha256-4m"


class BlockHasher:
    """Hashes bytes that start at a block boundary, in pieces of any size."""

    def __init__(self) -> None:
        self.size = 0
        self._finished: list[bytes] = []
        self._current = hashlib.sha256()

    def update(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            piece = rest[: BLOCK_BYTES - self.size % BLOCK_BYTES]
            self._current.update(piece)
            self.size += len(piece)
            rest = rest[len(piece) :]
            if self.size % BLOCK_BYTES == 0:
                self._finished.append(self._current.digest())
                self._current = hashlib.sha256()

    def blocks(self) -> list[bytes]:
        return [*self._finished, self._current.digest()] if self.size % BLOCK_BYTES else list(self._finished)


def digest_of(blocks: Iterable[bytes]) -> str:
    return f"{SCHEME}:{hashlib.sha256(b''.join(blocks)).hexdigest()}"
