"""The one LightningDataModule, for `fit` and for `predict`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from ..errors import InputError
from .batches import SharedBatches
from .classes import to_indices
from .imageset import MAX_SIDE, ImageSet
from .sources import MissingSplit, Published, is_divided, read_source

Split = Literal["train", "validation", "test"]


@dataclass(frozen=True)
class Scanned:
    """Images that have all been read once, and share one shape."""

    images: ImageSet
    shape: tuple[int, int, int]
    sha256: str
    _starts: dict[int, tuple[tuple[int, int, int], str]] = field(default_factory=dict, compare=False, repr=False)

    def describe(self, count: int | None = None) -> dict[str, Any]:
        """All the images, or only the first `count`."""
        if count and count not in self._starts:
            self._starts[count] = self.images.select(range(count)).scan()
        shape, sha256 = self._starts[count] if count else (self.shape, self.sha256)
        return {"sha256": sha256, "images": count or len(self.images), "shape": shape}


@dataclass
class Chunk:
    """The unit of work of `predict`: its place in the run, its images' ids and their uint8 pixels."""

    index: int
    start: int
    ids: list[str]
    pixels: Tensor


class ImageData(LightningDataModule):
    """Images from a named data set or a path.

    Args:
        source: `mnist`, `cifar10`, `mnist-sample`, or a path: IDX files, Parquet shards, a folder per class, images
            with a CSV, or bare images.
        batch_size: In `fit`, images per step, over all processes. In `predict`, the chunk: the unit that is
            seeded, shared between processes and resumed.
        limit: Use only this many images of the split (in `fit`, of the training split).
        offset: Skip this many images first.
        split: The split that `predict` reads.
        validation: The share of the training images that is held out as the validation split.
        size: Scale each image's shorter side to this and crop the centre square.
        channels: Make every image grey (1) or colour (3). By default, colour if any image is.
        first_label: The number of the first class in label files and folder names. By default 0, and 1 for NIPS 2017.
    """

    def __init__(
        self,
        source: str,
        batch_size: int = 32,
        limit: int | None = None,
        offset: int = 0,
        split: Split = "test",
        validation: float = 0.1,
        size: int | None = None,
        channels: Literal[1, 3] | None = None,
        first_label: int | None = None,
    ) -> None:
        super().__init__()
        if batch_size < 1 or (limit is not None and limit < 1) or offset < 0:
            raise InputError("data.batch_size and data.limit must be 1 or more, and data.offset 0 or more.")
        if not 0 < validation < 1:
            raise InputError(f"data.validation is a share between 0 and 1, not {validation}.")
        if size is not None and not 1 <= size <= MAX_SIDE:
            raise InputError(f"data.size must be between 1 and {MAX_SIDE}, not {size}.")
        self.source, self.batch_size, self.limit, self.offset, self.split = source, batch_size, limit, offset, split
        self.validation, self.size, self.channels, self.first_label = validation, size, channels, first_label
        self.pending: Sequence[int] | None = None
        """The chunks that `predict` still has to do, if not all."""
        self._published: dict[Published, ImageSet] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A spawned process reads the images again."""
        return {key: value for key, value in vars(self).items() if key not in ("to_attack", "to_learn")} | {
            "_published": {}
        }

    @property
    def short_name(self) -> str:
        return Path(self.source).expanduser().resolve().stem

    def _read(self, split: Split) -> ImageSet:
        published: Published = "test" if split == "test" else "train"
        if published not in self._published:
            self._published[published] = read_source(self.source, published, self.first_label)
        images = self._published[published]
        if images.class_names is None and images.labels and isinstance(images.labels[0], str):
            images = replace(images, class_names=sorted(map(str, {*images.labels, *(images.targets or ())})))
        if split == "test":
            return images
        # The same images are held out whatever the run's seed. RandomState's stream is frozen across NumPy releases.
        order = np.random.RandomState(0).permutation(len(images)).tolist()
        held_out = max(1, round(self.validation * len(images)))
        return images.select(sorted(order[:held_out] if split == "validation" else order[held_out:]))

    def _scan(self, split: Split, *, limited: bool) -> Scanned:
        images = self._read(split)
        chosen = range(len(images))[self.offset :][: self.limit] if limited else range(len(images))
        if not chosen:
            raise InputError(f"No images are left: the {split} split of {self.source} has {len(images)}.")
        images = images.select(chosen).shaped(self.size, self.channels)
        shape, sha256 = images.scan()
        return Scanned(images.shaped(None, shape[0]), shape, sha256)

    @cached_property
    def to_attack(self) -> Scanned:
        return self._scan(self.split, limited=True)

    @property
    def chunk_count(self) -> int:
        return -(-len(self.to_attack.images) // self.batch_size)

    def rows(self, chunk: int) -> range:
        return range(len(self.to_attack.images))[chunk * self.batch_size :][: self.batch_size]

    def chunk(self, index: int) -> Chunk:
        images, rows = self.to_attack.images, self.rows(index)
        return Chunk(index, rows.start, [images.ids[row] for row in rows], images.stack(rows))

    def own_chunks(self) -> Sequence[int]:
        """This process's share of the pending chunks, which may be none."""
        rank, ranks = self._place()
        return (range(self.chunk_count) if self.pending is None else self.pending)[rank::ranks]

    def predict_dataloader(self) -> Iterable[Chunk]:
        # Not a DataLoader: Lightning's sampler for predict fails when there are more processes than chunks.
        return map(self.chunk, self.own_chunks())

    @cached_property
    def to_learn(self) -> Scanned:
        if self._read("train").labels is None:
            raise InputError(f"{self.source} has no labels to train on: use a folder per class, or add a CSV.")
        return self._scan("train", limited=True)

    @cached_property
    def class_count(self) -> int:
        names, labels = self.to_learn.images.class_names, self._published["train"].labels or []
        count = len(names) if names else int(max(labels)) + 1
        if count < 2:
            raise InputError(f"{self.source} has only one class.")
        return count

    def _in_memory(self, split: Split) -> TensorDataset:
        learnt = self.to_learn
        images = learnt.images if split == "train" else self._read(split).shaped(self.size, learnt.shape[0])
        if split != "train" and images.scan()[0] != learnt.shape:
            raise InputError(f"The {split} images differ in size from the training images. Set --data.size.")
        labels = to_indices(images.labels or [], images.class_names, learnt.images.class_names, self.class_count)
        return TensorDataset(images.stack(range(len(images))), torch.tensor(labels))

    @cached_property
    def batches(self) -> dict[Split, TensorDataset]:
        """The training and validation images, and the test images if the source keeps labelled ones apart."""
        splits: list[Split] = ["train", "validation"]
        try:
            if is_divided(self.source) and self._read("test").labels is not None:
                splits.append("test")
        except MissingSplit:
            pass
        return {split: self._in_memory(split) for split in splits}

    def train_dataloader(self) -> DataLoader:
        data = self.batches["train"]
        return DataLoader(data, batch_size=None, sampler=SharedBatches(data, self.batch_size, *self._place()))

    def val_dataloader(self) -> DataLoader:
        data, (rank, ranks) = self.batches["validation"], self._place()
        share = range(len(data))[rank::ranks] if len(data) >= ranks else range(len(data))  # no padding
        return DataLoader(data, batch_size=None, sampler=torch.tensor(share).split(self.batch_size))

    def _place(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
