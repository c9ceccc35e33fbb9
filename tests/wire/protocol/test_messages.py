import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tieline_wire.protocol.messages import (
    MAX_BYTES,
    MODES,
    Action,
    Activation,
    Hello,
    Observation,
    RefusedError,
    Report,
    decode_message,
    encode_message,
    pack_vector,
    unpack_vector,
)

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
name = st.text("abcé\n0", max_size=20)
step_key = (name, name, name, st.integers(0, 2**53 - 1))
deadline, mode, bundles = st.floats(1e-3, 3600), st.sampled_from(MODES), st.lists(name, max_size=3).map(tuple)
messages = st.one_of(
    st.builds(Hello, name, bundles, bundles),
    st.builds(Observation, *step_key, deadline, st.binary()),
    st.builds(Report, *step_key, deadline, st.binary(), st.binary()),
    st.builds(Activation, *step_key, mode, st.binary()),
    st.builds(Action, *step_key, mode, st.integers(0, 70_000)),
)


@seeded
@given(messages)
def test_message_encoding_round_trips(message):
    assert decode_message(encode_message(message)) == message


def test_corrupt_message_is_refused_or_decodes():
    rng, refused_count = np.random.default_rng(0), 0
    valid_data = encode_message(Report("r0", "bundle", "episode", 7, 2.0, bytes(8), b""))
    for _ in range(5000):
        data = np.frombuffer(valid_data, np.uint8).copy()
        data[rng.integers(len(data), size=2)] = rng.integers(256, size=2)
        try:
            assert isinstance(decode_message(data.tobytes()), Report)
        except RefusedError:
            refused_count += 1
    assert 2500 < refused_count < 5000


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (msgpack.packb([2, {"type": "from the future"}]), "version"),
        (msgpack.packb([2, "another body", "and more"]), "version"),
        (msgpack.packb({"type": "hello"}), "malformed"),
        (msgpack.packb([1, {1: 2}]), "malformed"),
        (msgpack.packb([1, {"type": ["hello"]}]), "malformed"),
        (msgpack.packb([1, {"type": "welcome", "bundles": [msgpack.ExtType(3, b"")]}]), "malformed"),
        (b"\x92\x01\x81\x90\x00", "malformed"),  # a list as a key
        (b"\xdd\xff\xff\xff\xff" * 1000, "malformed"),  # arrays that declare four billion items
        (b"\x91" * 100_000, "malformed"),
        (bytes(MAX_BYTES + 1), "oversized"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_their_reason(data, reason):
    with pytest.raises(RefusedError) as refusal:
        decode_message(data)
    assert refusal.value.reason == reason


def test_vectors_are_little_endian_float32():
    assert pack_vector(np.array([1.0, -2.0])) == b"\x00\x00\x80\x3f\x00\x00\x00\xc0"
    assert unpack_vector(b"\x00\x00\x80\x3f", 1).tolist() == [1.0]


@seeded
@given(st.lists(st.floats(width=32), max_size=8))
def test_a_vector_is_refused_exactly_when_a_number_is_not_finite(numbers):
    vector = np.array(numbers, np.float32)
    if np.isfinite(vector).all():
        assert unpack_vector(pack_vector(vector), len(vector)).tolist() == numbers
    else:
        with pytest.raises(RefusedError, match="NaN or infinite"):
            unpack_vector(pack_vector(vector), len(vector))
