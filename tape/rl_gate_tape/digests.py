"""A file's digest, which does not depend on how reading it was split: fixed blocks are hashed, then their hashes."""

from collections.abc import Iterable

# SHA-256 would be a fifth of a whole scan on a processor with no instructions for it.
from blake3 import blake3

BLOCK_BYTES = 4 << 20
SCHEME = "blake3-4m"


class BlockHasher:
    """Hashes bytes that start at a block boundary, in pieces of any size."""

    def __init__(self) -> None:
        self.size = 0
        self._finished: list[bytes] = []
        self._current = blake3()

    def update(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            piece = rest[: BLOCK_BYTES - self.size % BLOCK_BYTES]
            self._current.update(piece)
            self.size += len(piece)
            rest = rest[len(piece) :]
            if self.size % BLOCK_BYTES == 0:
                self._finished.append(self._current.digest())
                self._current = blake3()

    def blocks(self) -> list[bytes]:
        return [*self._finished, self._current.digest()] if self.size % BLOCK_BYTES else list(self._finished)


def digest_of(blocks: Iterable[bytes]) -> str:
    return f"{SCHEME}:{blake3(b''.join(blocks)).hexdigest()}"
