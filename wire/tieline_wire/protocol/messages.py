"""The messages of a live step, and their encoding. docs/protocol.md is the specification."""

from contextlib import suppress
from typing import Annotated, Any, Literal, get_args

import msgpack
import msgspec
import numpy as np
from msgspec import Meta

from tieline_wire.bundle.manifest import PROPOSAL_COUNT
from tieline_wire.common.documents import Record

VERSION = 1
MAX_BYTES = 1 << 20
MAX_DEADLINE = 3600.0
# Fractions of a step's deadline: the coordinator's timeout for reports, and an agent's for its activation.
REPORT_DEADLINE_FRACTION = 1 / 3
ACTIVATION_DEADLINE_FRACTION = 2 / 3

Name = Annotated[str, Meta(max_length=64)]
Bundles = Annotated[tuple[Name, ...], Meta(max_length=8)]
Seconds = Annotated[float, Meta(gt=0, le=MAX_DEADLINE)]
Mode = Literal["active", "inactive", "local"]
Reason = Literal[
    "action", "bundle", "handshake", "identity", "malformed", "measurement", "oversized", "repeated", "stale", "version"
]
MODES: tuple[Mode, ...] = get_args(Mode)
REASONS: tuple[Reason, ...] = get_args(Reason)


class RefusedError(Exception):
    """A received message is invalid and must be ignored."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class _Tagged(Record, frozen=True, tag=str.lower):
    pass


class Hello(_Tagged, frozen=True):
    """An agent's heartbeat, sent to the simulator and to the coordinator."""

    region: Name
    bundles: Bundles
    coordinator_bundles: Bundles  # empty while the agent has no coordinator


class Welcome(_Tagged, frozen=True):
    bundles: Bundles
    shield: bool = False  # the coordinator requests proposals


class Refusal(_Tagged, frozen=True):
    """The reason that a peer's message was refused, for that peer's log."""

    reason: Reason
    detail: Annotated[str, Meta(max_length=1000)]


class StepMessage(_Tagged, frozen=True):
    region: Name
    bundle: Name
    episode: Name
    step: Annotated[int, Meta(ge=0, lt=1 << 53)]

    @property
    def step_key(self) -> tuple[str, str, int]:
        """The key that identifies the step, equal in all of its messages."""
        return self.bundle, self.episode, self.step


class Observation(StepMessage, frozen=True):
    deadline: Seconds  # relative to receipt, since hosts share no clock
    values: bytes


class Report(StepMessage, frozen=True):
    deadline: Seconds
    values: bytes
    message: bytes
    proposals: Annotated[tuple[int, ...], Meta(max_length=PROPOSAL_COUNT)] = ()  # best first


class Activation(StepMessage, frozen=True):
    mode: Mode
    heard: bytes = b""
    grant: int | None = None  # the proposal that the shield chose


class Action(StepMessage, frozen=True):
    mode: Mode
    action: int  # index in the region's catalogue


Message = Hello | Welcome | Refusal | Observation | Report | Activation | Action

_MAX_ITEMS = 4096  # per array or map; msgpack preallocates the declared length


_PACKER = msgpack.Packer()


def to_msgpack(value: Any) -> bytes:
    return _PACKER.pack(msgspec.to_builtins(value, builtin_types=(bytes,)))


def from_msgpack(data: bytes, expected_type: Any) -> Any:
    """Decode `data`. Raises ValueError unless it matches `expected_type`."""
    value = msgpack.unpackb(data, max_array_len=_MAX_ITEMS, max_map_len=_MAX_ITEMS)
    return msgspec.convert(value, expected_type, builtin_types=(bytes,))


class _Envelope(msgspec.Struct, array_like=True):
    """The outer structure, which is the same in every protocol version."""

    version: int
    body: Any


class _CurrentEnvelope(_Envelope):
    version: Annotated[int, Meta(ge=VERSION, le=VERSION)]
    body: Message


def encode_message(message: Message) -> bytes:
    return to_msgpack((VERSION, message))


def decode_message(data: bytes) -> Message:
    if len(data) > MAX_BYTES:
        raise RefusedError("oversized", f"{len(data)} bytes exceed the limit of {MAX_BYTES}")
    try:
        return from_msgpack(data, _CurrentEnvelope).body
    except ValueError as error:
        with suppress(ValueError):
            if (version := from_msgpack(data, _Envelope).version) != VERSION:
                raise RefusedError("version", f"protocol version {version}, expected {VERSION}") from None
        raise RefusedError("malformed", str(error)[:200] or "it is not MessagePack") from None


def pack_vector(vector: np.ndarray) -> bytes:
    return vector.astype("<f4", copy=False).tobytes()


def check_vector(data: bytes, size: int) -> None:
    """Raise `RefusedError` unless `data` holds `size` finite float32 values."""
    if len(data) != 4 * size:
        raise RefusedError("measurement", f"{len(data)} bytes, expected {size} float32 values")
    # A non-finite float32 has 0x7F or 0xFF as its high byte. Testing that first avoids NumPy's call overhead.
    high_bytes = data[3::4]
    if (0x7F in high_bytes or 0xFF in high_bytes) and not np.isfinite(np.frombuffer(data, "<f4")).all():
        raise RefusedError("measurement", "a value is NaN or infinite")


def unpack_vector(data: bytes, size: int) -> np.ndarray:
    """Decode `size` finite float32 values, or raise `RefusedError`."""
    check_vector(data, size)
    return np.frombuffer(data, "<f4")
