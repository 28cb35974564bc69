"""A set of images that are read on demand."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import IO

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torchvision.transforms.v2 import functional as TF

from ..errors import InputError, blaming
from ..files import digest

MAX_SIDE = 2048
"""The longest side that is attacked. Larger files can be shrunk with `size`."""
MAX_FILE_PIXELS = 64_000_000


@dataclass(frozen=True)
class ImageSet:
    """Ids, labels and a way to read each image.

    `labels` and `targets` are class indices, or class names that only a model's own list can turn into indices.
    """

    ids: list[str]
    read: Callable[[int], Tensor]
    labels: list[int] | list[str] | None = None
    targets: list[int] | list[str] | None = None
    class_names: list[str] | None = None

    def __post_init__(self) -> None:
        # Ids become file names, and two that differ only in case would collide on Windows and macOS.
        if twice := [name for name, count in Counter(map(str.casefold, self.ids)).items() if count > 1]:
            raise InputError(f"Two images share the id {twice[0]!r}: rename or remove one.")

    def __len__(self) -> int:
        return len(self.ids)

    def select(self, indices: Sequence[int]) -> ImageSet:
        def pick(values: list | None) -> list | None:
            return None if values is None else [values[index] for index in indices]

        return replace(
            self,
            ids=[self.ids[index] for index in indices],
            read=lambda index: self.read(indices[index]),
            labels=pick(self.labels),
            targets=pick(self.targets),
        )

    def interleaved(self) -> ImageSet:
        """The classes in turn, so that the first n images of a set that was sorted by class are a fair sample."""
        seen: Counter[int | str] = Counter()
        turns = []
        for label in self.labels or []:
            turns.append(seen[label])
            seen[label] += 1
        return self.select(sorted(range(len(self)), key=turns.__getitem__))

    def shaped(self, size: int | None, channels: int | None) -> ImageSet:
        """With each image scaled and centre-cropped to `size`, and made grey or colour."""

        def read(index: int) -> Tensor:
            image = self.read(index)
            if size:
                image = TF.center_crop(TF.resize(image, [size]), [size, size])
            if channels == 1:
                return TF.rgb_to_grayscale(image)
            return image.expand(channels or -1, -1, -1)

        return replace(self, read=read)

    def scan(self) -> tuple[tuple[int, int, int], str]:
        """Read everything once, so that a bad file is met before any work. Gives the common shape and a hash."""
        sha = hashlib.sha256(digest([self.ids, self.labels, self.targets]).encode())
        channels, (height, width) = 1, self.read(0).shape[1:]
        if max(height, width) > MAX_SIDE:
            raise InputError(f"{self.ids[0]} is {width}x{height}; the limit is {MAX_SIDE} a side. Set --data.size.")
        for index, name in enumerate(self.ids):
            image = self.read(index)
            if image.shape[1:] != (height, width):
                raise InputError(
                    f"Images differ in size: {self.ids[0]} is {width}x{height}, {name} is"
                    f" {image.shape[2]}x{image.shape[1]}. Set --data.size to scale and crop them all."
                )
            channels = max(channels, len(image))
            sha.update(image.contiguous().numpy().data)
        return (channels, height, width), sha.hexdigest()

    def stack(self, indices: Sequence[int]) -> Tensor:
        return torch.stack([self.read(index) for index in indices])

    def floats(self, indices: Sequence[int], device: torch.device) -> Tensor:
        """As models take them: in 0..1."""
        return self.stack(indices).to(device) / 255


def from_array(images: np.ndarray, labels: Sequence[int], split: str, names: list[str] | None = None) -> ImageSet:
    """A set held in memory, as NHW or NHWC bytes."""
    pixels = torch.from_numpy(np.array(images, dtype=np.uint8))
    pixels = pixels[:, None] if pixels.ndim == 3 else pixels.permute(0, 3, 1, 2)
    ids = [f"{split}-{index:05d}" for index in range(len(pixels))]
    return ImageSet(ids, pixels.__getitem__, [int(label) for label in labels], class_names=names)


def decode(file: str | IO[bytes], name: str) -> Tensor:
    """An image as a viewer shows it: upright, over white where transparent, with 8 bits a channel."""
    with blaming(f"Cannot read the image {name}"), Image.open(file) as opened:
        if opened.width * opened.height > MAX_FILE_PIXELS:
            raise InputError(f"{name} has more than {MAX_FILE_PIXELS:,} pixels.")
        if getattr(opened, "n_frames", 1) > 1 and opened.format != "MPO":  # cameras add a preview frame
            raise InputError(f"{name} has several frames: save the one you want as a still image.")
        if opened.mode in ("I", "F"):
            raise InputError(f"{name} has 32-bit pixels, whose range is not defined: save it with 8 or 16 bits.")
        image = ImageOps.exif_transpose(opened)
        if image.mode.startswith("I;16"):
            image = Image.fromarray(np.round(np.asarray(image) / 257).astype(np.uint8))
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return TF.pil_to_tensor(image.convert(mode))
