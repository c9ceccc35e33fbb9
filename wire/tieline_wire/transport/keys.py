"""CURVE keys: one file per role, with its own secret key and the public keys of the roles that it connects to."""

import stat
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import zmq

from tieline_wire.common.address import Address
from tieline_wire.common.documents import Record, read_document
from tieline_wire.common.errors import UserError
from tieline_wire.common.files import write_atomically

FORMAT = 1
SERVERS = ("simulator", "coordinator")
Z85 = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}\Z")]


class Key(Record, frozen=True):
    format: int
    role: str
    secret: Z85
    peers: dict[str, Z85]  # role -> public key

    def __post_init__(self) -> None:
        try:
            for key in (self.secret, *self.peers.values()):
                zmq.curve_public(key.encode())
        except zmq.ZMQError:
            raise ValueError("a key is not valid Z85") from None

    @property
    def public(self) -> bytes:
        return zmq.curve_public(self.secret.encode())


def get_agent_role(region: str) -> str:
    return f"agent-{region}"


def generate_keys(regions: Sequence[str]) -> dict[str, Key]:
    agents = [get_agent_role(region) for region in regions]
    pairs = {role: [key.decode() for key in zmq.curve_keypair()] for role in (*SERVERS, *agents)}
    return {
        role: Key(FORMAT, role, secret, {peer: pairs[peer][0] for peer in (agents if role in SERVERS else SERVERS)})
        for role, (_, secret) in pairs.items()
    }


def get_key_path(directory: Path, role: str) -> Path:
    return directory / f"{role}.json"


def write_key(key: Key, path: Path) -> None:
    write_atomically(path, msgspec.json.format(msgspec.json.encode(key)) + b"\n", mode=0o600)


def write_keys(keys: dict[str, Key], directory: Path) -> None:
    for role, key in keys.items():
        write_key(key, get_key_path(directory, role))


def read_key(path: Path, role: str, regions: Sequence[str]) -> Key:
    key = read_document(path, Key, FORMAT)
    if path.stat().st_mode & stat.S_IRWXO:
        raise UserError(f"{path} holds a secret key and is accessible to every user: run chmod 600 on it")
    if key.role != role:
        raise UserError(f"{path} is the key of {key.role}, not of {role}")
    for peer in map(get_agent_role, regions) if role in SERVERS else SERVERS:
        if peer not in key.peers:
            raise UserError(f"{path} has no public key for {peer}: make keys for this bundle with `sim keys`")
    return key


def require_key(key: Key | None, option: str, address: Address) -> None:
    if key is None and not address.is_loopback:
        raise UserError(f"{option} {address} is not a loopback address, so it needs --key (`sim keys` makes keys)")
