"""The order in which training sees its images."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.utils.data import DistributedSampler, TensorDataset

from ..errors import InputError
from ..seeding import generator


class SharedBatches(DistributedSampler):
    """This process's part of each shuffled batch, as one tensor of indices.

    Batches depend on the seed and the epoch alone, so a run can resume on any number of processes.
    """

    def __init__(self, data: TensorDataset, batch_size: int, rank: int, ranks: int) -> None:
        super().__init__(data, ranks, rank, seed=torch.initial_seed())
        self.images, self.batch_size = len(data), min(batch_size, len(data))
        if self.batch_size < 2 * ranks:
            raise InputError(f"BatchNorm needs two images a process: a batch of {self.batch_size} is too small.")

    def __len__(self) -> int:
        return self.images // self.batch_size

    def __iter__(self) -> Iterator[Tensor]:
        order = torch.randperm(self.images, generator=generator(self.seed, "shuffle", self.epoch))
        # The remainder is spread over the batches, so that none is tiny and no image is left out.
        # A generator: on resuming, Lightning sets the epoch only after it has asked for the iterator.
        yield from (batch[self.rank :: self.num_replicas] for batch in order.tensor_split(len(self)))
