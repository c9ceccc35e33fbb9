"""Formatting helpers for error messages."""

import difflib
from collections.abc import Iterable


def format_names(names: Iterable[object], max_count: int = 5) -> str:
    """Join the first `max_count` names, and append the count of the rest."""
    texts = [str(name) for name in names]
    return ", ".join(texts[:max_count]) + (f" and {len(texts) - max_count} more" if len(texts) > max_count else "")


def format_suggestion(name: str, candidates: Iterable[str]) -> str:
    """Return ' (did you mean ...?)' with the closest candidate, or '' if none is similar."""
    matches = difflib.get_close_matches(name, list(candidates), n=1)
    return f" (did you mean {matches[0]!r}?)" if matches else ""
