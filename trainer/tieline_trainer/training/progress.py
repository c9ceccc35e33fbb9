"""Training progress counters and their console display."""

import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from tieline_trainer.config.settings import Settings
from tieline_trainer.runs.run import BaselineComparison


@dataclass
class Progress:
    """Stored in the checkpoint, so the fields are checkpoint keys and hold built-in types only."""

    steps: int = 0
    seconds: float = 0.0
    iterations: int = 0
    validations: int = 0
    curve: list[dict[str, float]] = field(default_factory=list)

    @property
    def is_validated(self) -> bool:
        """Whether the last point of the curve belongs to the current weights."""
        return bool(self.curve) and self.curve[-1]["steps"] == self.steps

    def get_budget_fraction(self, settings: Settings) -> float:
        """Return the fraction of the budget that has been used."""
        return min(self.steps / settings.steps if settings.steps else self.seconds / (60 * (settings.minutes or 1)), 1)


class ProgressLine:
    """Prints progress to stderr: overwriting one line on a terminal, and one line every 10 seconds otherwise."""

    def __init__(self, settings: Settings, enabled: bool) -> None:
        self._settings, self._enabled = settings, enabled
        self._is_terminal, self._last_print_time = sys.stderr.isatty(), float("-inf")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._enabled and self._is_terminal:
            print(file=sys.stderr)

    def show(self, progress: Progress, rollout_fraction: float | None) -> None:
        budget_fraction = progress.get_budget_fraction(self._settings)
        is_due = time.monotonic() - self._last_print_time >= (0.5 if self._is_terminal else 10) or budget_fraction == 1
        if not (self._enabled and is_due):
            return
        self._last_print_time = time.monotonic()
        minutes, seconds = divmod(round(progress.seconds * (1 - budget_fraction) / max(budget_fraction, 1e-9)), 60)
        phase = "imitation" if rollout_fraction is None else f"{rollout_fraction:.0%} in rollouts"
        text = f"{budget_fraction:4.0%}  {progress.steps / progress.seconds:,.0f} steps/s ({phase})"
        text += f"  {minutes}:{seconds:02} left"
        if progress.curve:
            text += f"  validation: {format_validation(progress.curve[-1])}"
        # Automatic wrapping is disabled, because a carriage return could not overwrite a wrapped line.
        line = f"\r\x1b[?7l{text}\x1b[K\x1b[?7h" if self._is_terminal else f"{text}\n"
        print(line, end="", file=sys.stderr)


def format_validation(metrics: Mapping[str, float]) -> str:
    text = "duration {duration_pct:.1f} %, overloaded {overloaded_pct:.2f} %"
    if "voltage_violation_pct" in metrics:  # absent from the curves of release 0.1.0
        text += ", voltage violation {voltage_violation_pct:.2f} %"
    return text.format(**metrics)


def format_comparison(comparison: BaselineComparison) -> str:
    verdict = "better" if comparison.is_better else "no better"
    return (
        f"On the validation episodes, the best checkpoint is {verdict} than doing nothing "
        f"(score {comparison.gain:+.1f}, standard error {comparison.gain_error:.1f}).\n"
        f"  policy:     {format_validation(comparison.policy)}\n"
        f"  do-nothing: {format_validation(comparison.do_nothing)}"
    )
