"""The checksum of a tensor is the one that the format defines, however the tensor is cut up or stored."""

from itertools import pairwise
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rl_gate_tape.weights import checksums
from rl_gate_tape.weights.checksums import BASE, MODULUS
from rl_gate_tape.weights.stored_tensors import Span, StoredTensor

KINDS = st.sampled_from(["float16", "float32"])


def drawn(size, kind, seed=0):
    return np.random.default_rng(seed).normal(0, 1, size).astype(kind)


def stored(values):
    return StoredTensor.at(Span.of_bytes(Path("file"), values.tobytes()), "w", values.dtype.name, values.shape)


@given(st.integers(1, 5000), KINDS)
def test_it_is_the_sum_of_each_word_times_a_power(size, kind):
    values = drawn(size, kind)
    words = np.frombuffer(values.tobytes() + bytes(-values.nbytes % 4), "<i4").tolist()
    expected = sum(word * pow(BASE, at, MODULUS) for at, word in enumerate(words)) % MODULUS
    assert checksums.of_values(values, kind) == checksums.of_stored(stored(values), kind) == expected


@given(st.lists(st.integers(0, 600_000), max_size=3), KINDS)
def test_the_pieces_of_a_tensor_add_up(cuts, kind):
    values = (np.arange(600_000) % 2039 - 1000).astype(kind)
    pieces = pairwise([0, *sorted(cuts), len(values)])
    parts = [checksums.of_stored(stored(values[start:end]), kind, start) for start, end in pieces]
    assert sum(parts) % MODULUS == checksums.of_stored(stored(values), kind)


@given(st.integers(0, 63), st.sampled_from([-1, 2]), KINDS)
def test_the_highest_bits_of_many_values_do_not_cancel(column, factor, kind):
    values = drawn((64, 64), kind)
    changed = values.copy()
    changed[:, column] *= factor
    assert checksums.of_stored(stored(changed), kind) != checksums.of_stored(stored(values), kind)
