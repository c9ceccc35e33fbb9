"""A ring buffer of the most recent samples, limited to `max_bytes`."""

import torch
from torch import Tensor


class ReplayBuffer:
    def __init__(self, max_bytes: float) -> None:
        self._max_bytes, self._added_count = max_bytes, 0
        self._fields: list[Tensor] = []

    def __len__(self) -> int:
        return min(self._added_count, len(self._fields[0])) if self._fields else 0

    def add(self, *fields: Tensor) -> None:
        """Store a batch of samples, each with one row in every field, overwriting the oldest."""
        batch_size = len(fields[0])
        if not self._fields:
            capacity = max(int(self._max_bytes * batch_size / sum(field.nbytes for field in fields)), batch_size)
            self._fields = [field.new_empty((capacity, *field.shape[1:])) for field in fields]
        rows = (self._added_count + torch.arange(batch_size, device=fields[0].device)) % len(self._fields[0])
        for stored, field in zip(self._fields, fields, strict=True):
            stored[rows] = field
        self._added_count += batch_size

    def sample(self, batch_size: int) -> list[Tensor]:
        rows = torch.randint(len(self), (batch_size,), device=self._fields[0].device)
        return [field.index_select(0, rows) for field in self._fields]
