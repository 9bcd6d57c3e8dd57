"""Read each file of a checkpoint once, for both its SHA-256 and something about each of its tensors."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Generic, TypeVar

from rl_gate_tape.progress import Progress
from rl_gate_tape.weights import checkpoints
from rl_gate_tape.weights.opening import cause_of
from rl_gate_tape.weights.stored_tensors import CHUNK_BYTES, Span, StoredTensor

_Seen = TypeVar("_Seen")


class OnePass(Generic[_Seen]):
    """Find the tensors in `spans`, and then `run`. They can still be read after that."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._files, self._sizes = files, {file: checkpoints.size_of(file) for file in files.values()}
        self._hashers = {file: _Hasher(file) for file in self._sizes}
        self.spans = {name: self._hashers[file].span for name, file in files.items()}
        self.seen: dict[StoredTensor, _Seen] = {}
        self.damage: dict[StoredTensor, str] = {}

    def run(
        self, label: str, tensors: Iterable[StoredTensor], inspect: Callable[[StoredTensor], _Seen]
    ) -> dict[str, str]:
        """Returns the files' SHA-256s. Each core takes a file, also of those that ranks share."""
        by_file = defaultdict(list)
        for tensor in tensors:
            by_file[tensor.file].append(tensor)

        def read(file: Path) -> str:
            self._hashers[file].progress = progress
            for tensor in by_file[file]:
                try:
                    self.seen[tensor] = inspect(tensor)
                except Exception as error:  # Such as a member of an archive that does not inflate.
                    self.damage[tensor] = cause_of(error)
            return self._hashers[file].finish()

        with Progress(label, sum(self._sizes.values())) as progress:
            hashes = progress.map(read, self._files.values(), self._sizes.__getitem__)
        return dict(zip(self._files, hashes, strict=True))


class _Hasher:
    """Hashes a file as its tensors are read. They mostly come in order; one that does not is read a second time."""

    def __init__(self, file: Path) -> None:
        self._plain, self._digest, self._hashed = Span.of_file(file), hashlib.sha256(), 0
        # Nothing is hashed without it, as while headers are parsed: a zip archive has its own at the end.
        self.progress: Progress | None = None
        self.span = self._plain._replace(read=self._read)

    def finish(self) -> str:
        try:
            self._catch_up(self._plain.file.stat().st_size)
        except OSError as error:
            raise checkpoints.unreadable_file(self._plain.file, error) from None
        self.progress = None
        return self._digest.hexdigest()

    def _read(self, offset: int, length: int) -> bytes:
        data = self._plain.read(offset, length)
        if self.progress:
            self._catch_up(offset)
            self._add(memoryview(data)[max(self._hashed - offset, 0) :])
        return data

    def _catch_up(self, offset: int) -> None:
        for at in range(self._hashed, offset, CHUNK_BYTES):
            self._add(self._plain.read(at, min(CHUNK_BYTES, offset - at)))

    def _add(self, data: bytes | memoryview) -> None:
        self._digest.update(data)
        self._hashed += len(data)
        if self.progress:
            self.progress.advance(len(data))
