"""Versioned JSON files, read strictly into typed records."""

from pathlib import Path
from typing import TypeVar

import msgspec

from tieline_wire.common.errors import UserError

_MAX_BYTES = 64 << 20
Document = TypeVar("Document")


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A frozen struct whose fields are validated on decoding. `msgspec.structs.replace` returns a modified copy."""


class _FormatHeader(msgspec.Struct):
    format: int


def read_document(path: Path, record_type: type[Document], version: int) -> Document:
    with path.open("rb") as file:
        content = file.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise UserError(f"{path} is larger than {_MAX_BYTES >> 20} MB")
    try:
        stored_version = msgspec.json.decode(content, type=_FormatHeader).format
        if stored_version != version:
            raise UserError(f"{path} has format {stored_version}, and this version of Tieline reads format {version}")
        return msgspec.json.decode(content, type=record_type)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not a valid {record_type.__name__.lower()} file: {error}") from None
