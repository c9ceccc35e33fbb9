"""Limits on batch sizes, which bound memory use for large action spaces."""

from msgspec.structs import replace

from tieline_trainer.config.settings import Settings

_MAX_LOGITS = 2**24  # per batch; the loss and its gradient hold about twenty arrays of this size


def limit_batch_sizes(settings: Settings, action_count: int) -> Settings:
    """Return `settings` with `minibatch` and `grids` reduced to fit `action_count` logits per row."""
    max_rows = max(_MAX_LOGITS // action_count, 8)
    # An imitation batch holds four decisions per environment.
    return replace(settings, minibatch=min(settings.minibatch, max_rows), grids=min(settings.grids, max_rows // 4))
