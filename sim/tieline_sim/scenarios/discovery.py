"""Grouping files into scenarios by file name. A table is read, rejected or reported, and never dropped silently."""

import logging
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tieline_sim.common.error_formatting import format_names
from tieline_sim.model.table_options import format_option_hint
from tieline_sim.scenarios.grid2op_files import METADATA_FILES, START_FILE
from tieline_sim.scenarios.readers.content import TableContent, parse_content_hints, parse_table_name
from tieline_wire.common.errors import UserError

_TABLE_FILE = re.compile(r"(.+?)\.((csv|tsv|txt)(\.(bz2|gz|xz|zip))?|zip|xls[xmb]?|ods|parquet|json)", re.IGNORECASE)
_FORMATS = "CSV, Excel, OpenDocument or Parquet"
_UNSUPPORTED_TABLE_FILE = re.compile(
    r".+\.(p|pkl|pickle|feather|arrow|pq|h5|hdf5?|nc|np[yz]|dat|tab|prn|numbers|fods|(csv|tsv)\.(zst|lz4|7z|rar))",
    re.IGNORECASE,
)
# Documents, pictures, programs, networks and configuration.
_OTHER_FILE = re.compile(
    r"(readme|licen[cs]e|notes).*\.txt|readme|licen[cs]e|thumbs\.db"
    r"|.+\.(md|rst|pdf|docx?|html|png|jpe?g|svg|py|ipynb|r|sh|m|mat|json|toml|ya?ml|ini|log|info|bak)",
    re.IGNORECASE,
)
# Grid2Op's other tables, and the results that pandapower's OutputWriter writes beside the injections.
_AUXILIARY_TABLE = re.compile(
    r".*/(\w+_forecasted|prices|prod_p_renew_orig)|res_(?!(load|gen|sgen|storage)/)\w+/\w+|res_gen/(q_mvar|va_degree)"
)

_log = logging.getLogger(__name__)


class TableFile(NamedTuple):
    path: Path
    content: TableContent


class ScenarioSource(NamedTuple):
    name: str
    path: Path  # a directory with a table per quantity, or one file with all of them
    tables: list[TableFile]
    metadata_files: dict[str, Path]  # by lower-case name


def find_sources(path: Path, file_patterns: dict[str, str]) -> list[ScenarioSource]:
    """Return one source per scenario, sorted by name. `file_patterns` is the `files` option."""
    if not path.exists():
        raise UserError(f"{path}: no such directory or file")
    finder = _SourceFinder(file_patterns)
    if not path.is_dir():
        if not _get_stem(path):
            raise UserError(f"{path}: time series must be {_FORMATS} files")
        return [finder.build_file_source(path)]
    sources = finder.find_sources(path / "chronics" if (path / "chronics").is_dir() else path)
    if finder.ignored_files:
        _log.warning("%s: these files are not read: %s", path, format_names(sorted(finder.ignored_files)))
    return sources


def _get_stem(path: Path) -> str:
    """Return a table's file name without suffixes, or an empty string for any other file."""
    match = _TABLE_FILE.fullmatch(path.name)
    return match[1] if match else ""


def _find_metadata_files(directory: Path) -> dict[str, Path]:
    return {file.name.lower(): file for file in sorted(directory.iterdir()) if file.name.lower() in METADATA_FILES}


def _format_files_hint(path: Path, table_name: str = "") -> str:
    return format_option_hint(f'files = {{"{path.name}" = "{table_name}"}}')


class _SourceFinder:
    def __init__(self, file_patterns: dict[str, str]):
        self._patterns: dict[str, TableContent | None] = {}
        for pattern, name in file_patterns.items():
            self._patterns[pattern] = parse_table_name(name)
            if not Path(pattern).parts or (name and not self._patterns[pattern]):
                raise UserError(f"[tables] files: {pattern!r} = {name!r} must map a pattern to a name such as 'load_p'")
        # Only a pattern that ends in a slash ignores directories, so that "*" can stand for all other files.
        self._directory_patterns = [key for key, name in file_patterns.items() if key.endswith("/") and not name]
        self._find_metadata = cache(_find_metadata_files)
        self.ignored_files: set[str] = set()

    def find_sources(self, directory: Path) -> list[ScenarioSource]:
        if source := self._find_directory_source(directory):
            return [source]
        files, subdirectories = self._list_directory(directory)
        sources = [self.build_file_source(file) for file in files]
        nested = []
        for subdirectory in subdirectories:
            if source := self._find_directory_source(subdirectory):
                sources.append(source)
                continue
            files, deeper = self._list_directory(subdirectory)
            if any(map(self._has_tables, deeper)):
                nested.append(subdirectory)
            elif len(files) == 1:
                file_source = self.build_file_source(files[0])
                sources.append(file_source._replace(name=subdirectory.name, path=subdirectory))
            elif files or (subdirectory / START_FILE).exists():
                hint = f". Rename its tables, or {_format_files_hint(files[0], 'load_p')}" if files else ""
                raise UserError(f"{subdirectory} is not a scenario: it has no load_p or gen_p table{hint}")
        if not sources:
            names = format_names(subdirectory.name for subdirectory in subdirectories)
            hint = f". Name one of its directories: {names}" if names else ""
            raise UserError(f"{directory} holds no scenario: no {_FORMATS} table is in it or one directory down{hint}")
        # Reading every level would mix the train and test directories that `sim split` writes.
        self._reject_nested(nested, directory)
        return sorted(sources, key=lambda source: source.path)

    def build_file_source(self, file: Path) -> ScenarioSource:
        content = self._get_content(file) or parse_content_hints(_get_stem(file))
        return ScenarioSource(_get_stem(file), file, [TableFile(file, content)], self._find_metadata(file.parent))

    def _match_pattern(self, path: Path) -> str | None:
        return next((pattern for pattern in self._patterns if path.absolute().match(pattern)), None)

    def _get_content(self, file: Path, needs_directory_name: bool = False) -> TableContent | None:
        """With `needs_directory_name`, only a name that includes the directory counts, as in res_load/p_mw.csv."""
        if pattern := self._match_pattern(file):
            return self._patterns[pattern] if "/" in pattern or not needs_directory_name else None
        stem = _get_stem(file) or file.name.partition(".")[0]
        content = parse_table_name(f"{file.absolute().parent.name}_{stem}")
        return content or (None if needs_directory_name else parse_table_name(stem))

    def _list_directory(self, directory: Path) -> tuple[list[Path], list[Path]]:
        """Return the table files and the subdirectories."""
        files, subdirectories = [], []
        for entry in sorted(directory.iterdir()):
            if entry.name.startswith((".", "__", "~$")):
                continue
            if not entry.is_dir():
                files += [entry] * self._is_table(entry)
            elif not any(entry.match(pattern) for pattern in self._directory_patterns):
                subdirectories.append(entry)
        return files, subdirectories

    def _is_table(self, file: Path) -> bool:
        if pattern := self._match_pattern(file):
            return bool(self._patterns[pattern] and _get_stem(file))
        stem = _get_stem(file)
        if _AUXILIARY_TABLE.fullmatch(f"{file.parent.name}/{stem or file.stem}"):
            return False
        if _OTHER_FILE.fullmatch(file.name):
            return bool(stem and self._get_content(file))  # a JSON file is a table only under a standard name
        if stem and not stem.lower().startswith(("readme", "license", "notes")):
            return True
        if _UNSUPPORTED_TABLE_FILE.fullmatch(file.name) or self._get_content(file):
            raise UserError(
                f"{file}: this file format is not supported. Save it as {_FORMATS}, "
                f"or to ignore it {_format_files_hint(file)}"
            )
        self.ignored_files.add(file.name)
        return False

    def _has_tables(self, directory: Path) -> bool:
        files, subdirectories = self._list_directory(directory)
        return bool(files) or any(not path.is_symlink() and self._has_tables(path) for path in subdirectories)

    @staticmethod
    def _reject_nested(subdirectories: list[Path], directory: Path) -> None:
        if subdirectories:
            hint = format_option_hint(f'files = {{"{subdirectories[0].name}/" = ""}}')
            raise UserError(
                f"{subdirectories[0]} holds tables that are nested too deep to be read with those of {directory}. "
                f"Move them, pass that directory by itself, or to ignore them {hint}"
            )

    def _find_directory_source(self, directory: Path) -> ScenarioSource | None:
        """Return the scenario that has a table per quantity in `directory`, if there is one."""
        files, subdirectories = self._list_directory(directory)
        contents = {file: self._get_content(file) for file in files}
        other_directories = []
        for subdirectory in subdirectories:
            # Listing every scenario of a large collection twice is slow, so the directory's name is tested first.
            can_hold_tables = self._patterns or parse_table_name(subdirectory.name)
            inner_files = self._list_directory(subdirectory)[0] if can_hold_tables else []
            inner_contents = {file: self._get_content(file, needs_directory_name=True) for file in inner_files}
            if any(inner_contents.values()):
                contents |= inner_contents
            else:
                other_directories.append(subdirectory)
        tables = [TableFile(file, content) for file, content in contents.items() if content]
        if not tables:
            return None
        self._reject_nested([path for path in other_directories if self._has_tables(path)], directory)
        metadata_files = self._find_metadata(directory)
        for file in (file for file, content in contents.items() if not content):
            # Grid2Op's downloads hold further tables that differ between environments.
            if "forecast" not in file.name and not (START_FILE in metadata_files and file.suffix == ".bz2"):
                raise UserError(
                    f"{file}: its name must say what it holds: load_p, load_q, gen_p, sgen_p, gen_v or maintenance. "
                    f'Rename it, or {_format_files_hint(file, "NAME")}, with one of those names or "" to ignore it'
                )
            self.ignored_files.add(file.name)
        return ScenarioSource(directory.resolve().name, directory, tables, metadata_files)
