"""Size limits and error handling for input files."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tieline_wire.common.errors import UserError

MAX_NETWORK_BYTES = 100 * 2**20
MAX_TABLE_BYTES = 2**30
MAX_CASE_FILE_BYTES = 10 * 2**20


def check_byte_count(size: int, limit: int) -> None:
    if size > limit:
        raise UserError(f"it is larger than the limit of {limit // 2**20:,} MiB")


def check_file_size(path: Path, limit: int) -> None:
    """Check the size of `path` before parsing. For a workbook or zip file, also check the uncompressed size."""
    check_byte_count(path.stat().st_size, limit)
    if path.suffix.lower() in (".xlsx", ".xlsm", ".xlsb", ".ods", ".zip"):
        with zipfile.ZipFile(path) as archive:
            check_byte_count(sum(member.file_size for member in archive.infolist()), limit)


@contextmanager
def wrap_read_errors(source: object, kind: str) -> Iterator[None]:
    """Prefix a UserError's message with `source`, and convert a parser's exception to a UserError."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{source}: {error}") from error
    except (ImportError, FileNotFoundError, PermissionError):
        raise
    except UnicodeDecodeError as error:
        raise UserError(f"{source}: it is not UTF-8 text. Save it as UTF-8") from error
    except Exception as error:  # pandapower, pandas and openpyxl raise arbitrary exception types on a corrupt file
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).strip().partition("\n")[0]
        raise UserError(f"{source}: not a readable {kind} ({cause[:200] or type(error).__name__})") from error
