"""The settings as command-line options, and as a table for the docs."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, get_args, get_type_hints

import click
from msgspec.structs import fields

from tieline_trainer.config.settings import PATH_SETTINGS, Settings


def list_settings() -> Iterator[tuple[str, Any, str]]:
    """Yield each setting's name, declared default and description."""
    hints = get_type_hints(Settings, include_extras=True)
    for field in fields(Settings):
        yield field.name, field.default, get_args(hints[field.name])[-1].description


def _parse_option_value(text: str) -> int | float | str:
    """Parse numbers with Python's syntax, since msgspec rejects .5 and 1_000. Other text is returned unchanged."""
    for value_type in (int, float):
        with suppress(ValueError):
            return value_type(text)
    return text


def add_setting_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add a click option per setting. Omitted options are None; `resolve_settings` validates the others."""
    for name, default, description in reversed(list(list_settings())):
        flag = "--" + name.replace("_", "-")
        if isinstance(default, bool):
            command = click.option(f"{flag}/--no-{flag[2:]}", default=None, help=description)(command)
        else:
            value_type = str if name in PATH_SETTINGS else _parse_option_value
            command = click.option(flag, metavar="VALUE", type=value_type, help=description)(command)
    return command


def format_settings_table() -> str:
    """Return the Markdown table of settings in docs/training.md."""
    rows = ["| setting | default | meaning |", "|---|---|---|"]
    for name, default, description in list_settings():
        rows.append(f"| `{name}` | {'' if default is None else str(default).lower()} | {description} |")
    return "\n".join(rows)
