"""Follows the dataloaders, to number the samples and to find those that are repeated."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from lightning.fabric.utilities.data import sized_len
from lightning.pytorch import Trainer
from torch import Tensor
from torch.utils.data import DistributedSampler, RandomSampler


@dataclass
class Cursor:
    """Where this rank's current batch lies in one dataloader's data set."""

    batch_size: int | None
    #: Why a sample's position in the data set is unknown, if it is.
    disorder: str | None
    rank: int = 0
    ranks: int = 1
    #: How many samples this rank draws, and how many of them come before those that pad it to the others' length.
    drawn: int | None = None
    real: int | None = None
    #: Whether any rank draws a repeat.
    is_padded: bool = False
    #: This rank's samples before the batch, and those in it.
    start: int = 0
    samples: int = 0

    @classmethod
    def of(cls, loader: Any, world_size: int) -> "Cursor":
        batches = loader if getattr(loader, "batch_sampler", None) is None else loader.batch_sampler
        sampler, size = getattr(batches, "sampler", None), getattr(batches, "batch_size", None)
        shuffles = isinstance(sampler, RandomSampler) or getattr(sampler, "shuffle", False)
        disorder = "the dataloader shuffles" if shuffles else None
        if not isinstance(sampler, DistributedSampler):
            return cls(size, "no DistributedSampler shares out the data" if world_size > 1 else disorder)
        dataset: Any = sampler.dataset
        real = len(range(sampler.rank, len(dataset), sampler.num_replicas))
        is_padded = len(sampler) * sampler.num_replicas > len(dataset)
        return cls(size, disorder, sampler.rank, sampler.num_replicas, len(sampler), real, is_padded)

    def positions(self) -> Tensor:
        if self.disorder:
            raise ValueError(
                f"`block=` cannot number the samples, because {self.disorder}. Return `sample_id` from the step."
            )
        self._require_whole_batch()
        return torch.arange(self.start, self.start + self.samples, device="cpu") * self.ranks + self.rank

    def samples_before_repeats(self) -> int | None:
        """None for a batch with no repeated sample."""
        if self.real is None or self.drawn is None or self.real >= self.drawn:
            return None
        if self.start + (self.batch_size or self.samples) <= self.real:
            return None
        self._require_whole_batch()
        return self.real - self.start

    def _require_whole_batch(self) -> None:
        if self.batch_size is None:
            return
        size = self.batch_size if self.drawn is None else min(self.batch_size, self.drawn - self.start)
        if self.samples > size or (self.samples < size and self.drawn is not None):
            raise ValueError(
                f"The batch has {size} samples, but `target` has {self.samples}, so the callback cannot tell which "
                "they are. Score each batch whole, with its samples along the B axis of `layout=`."
            )

    def advance(self) -> None:
        self.start, self.samples = self.start + (self.batch_size or self.samples), 0


def cursor_for(trainer: Trainer, index: int | None) -> Cursor:
    """For the dataloader of this index or, with None, for all those that make up each batch together."""
    # The trainer's public attributes give the dataloaders without the mode that combines them.
    combined: Any = trainer._evaluation_loop._combined_loader
    loaders = combined.flattened if index is None else [combined.flattened[index]]
    first, *others = (Cursor.of(loader, trainer.world_size) for loader in loaders)
    lengths = {sized_len(loader) for loader in loaders}
    if others and combined._mode == "max_size_cycle" and (len(lengths) > 1 or None in lengths):
        raise ValueError(
            "This CombinedLoader cycles its shorter dataloaders, whose samples would be scored again. "
            "Give it the mode 'sequential' or 'max_size', or 'min_size' if its dataloaders are equally long."
        )
    if any(other != first for other in others):
        # Judged alike on every rank, though only some draw the repeats.
        if any(cursor.is_padded for cursor in (first, *others)):
            raise ValueError(
                "The dataloaders of this CombinedLoader repeat different samples to fill the ranks, and the callback "
                "cannot tell which one a step scores. Give it the mode 'sequential', or dataloaders that are alike."
            )
        if any((other.batch_size, other.disorder) != (first.batch_size, first.disorder) for other in others):
            return Cursor(None, "the dataloaders of the CombinedLoader differ")
        return replace(first, drawn=None, real=None)
    return first
