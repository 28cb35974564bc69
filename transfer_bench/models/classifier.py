"""A network together with its preprocessing: pixels in 0..1 go in, logits come out."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import InputError, unknown
from .stages import channels_come_last, find_stages

InputSize = int | tuple[int, int] | str


class Classifier(nn.Module):
    """Wraps any module that maps normalised NCHW images to logits.

    Args:
        module: The network. It is shared, not copied.
        mean: Subtracted from the pixels, per channel.
        std: Divides the pixels, per channel.
        input_size: The side, or the height and width, that images are resized to. `auto` resizes only for a network
            that needs one size, such as a ViT; `any` never resizes.
        stages: Names of the layers that feature attacks and Grad-CAM read, shallow to deep. Found automatically
            for torchvision's and timm's families.
        name: What records and reports call the model.
        defences: Layers on the 0..1 pixels, which run first.
        class_names: One name per logit, used to match a data set's class names.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        module: nn.Module,
        *,
        mean: float | Sequence[float] | Tensor = 0.0,
        std: float | Sequence[float] | Tensor = 1.0,
        input_size: InputSize = "auto",
        stages: Sequence[str] | None = None,
        name: str | None = None,
        defences: Sequence[nn.Module] = (),
        class_names: Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        self.module, self.defences = module, nn.Sequential(*defences)
        self.name = name or type(module).__name__
        self.class_names = None if class_names is None else list(class_names)
        for key, values in (("mean", mean), ("std", std)):
            self.register_buffer(key, torch.as_tensor(values).float().reshape(1, -1, 1, 1), persistent=False)
        if not ((self.std > 0) & (self.std <= 1)).all() or self.mean.abs().max() > 1:
            raise InputError(f"{self.name}: give mean and std on the 0..1 scale, with std above 0; got {mean}, {std}.")
        self.resize_to(input_size)
        self.stages = tuple(find_stages(module) if stages is None else stages)
        self.channels_last = channels_come_last(module)
        for stage in self.stages:
            self.layer_name(stage)

    def resize_to(self, size: InputSize) -> None:
        chosen = _required_size(self.module) if size == "auto" else None if size == "any" else size
        if isinstance(chosen, str):
            raise InputError(f"input_size must be a number of pixels, `auto` or `any`, not {size!r}.")
        self.input_size = (chosen, chosen) if isinstance(chosen, int) else chosen and (chosen[0], chosen[1])

    def forward(self, images: Tensor) -> Tensor:
        return self.module(self.prepare(images))

    def prepare(self, images: Tensor) -> Tensor:
        """Defend, resize and normalise. Grey images broadcast to a colour model's three channels."""
        images = self.defences(images)
        if self.input_size and images.shape[-2:] != self.input_size:
            images = F.interpolate(images, self.input_size, mode="bilinear", antialias=True)
        return (images - self.mean.to(images.device)) / self.std.to(images.device)

    def layer_name(self, layer: int | str) -> str:
        """The path of stage 1 to 4, or of a layer given by its path."""
        if isinstance(layer, str):
            try:
                self.module.get_submodule(layer)
            except AttributeError:
                error = unknown(
                    f"layer of {self.name}", layer, [name for name, _ in self.module.named_modules() if name]
                )
                raise InputError(f"{error} Its stages are: {', '.join(self.stages) or 'not declared'}.") from None
            return layer
        if not self.stages:
            raise InputError(f"This attack reads the layers of {self.name}: name them with stages=[...].")
        if not 1 <= layer <= len(self.stages):
            raise InputError(f"{self.name} has stages 1 to {len(self.stages)} ({', '.join(self.stages)}), not {layer}.")
        return self.stages[layer - 1]

    def channel_axis(self, features: Tensor) -> int:
        return -1 if features.ndim == 3 or self.channels_last else 1

    def along_channels(self, values: Tensor, features: Tensor) -> Tensor:
        """A value for each row and channel, shaped to broadcast against a layer's output."""
        shape = [len(values), *[1] * (features.ndim - 1)]
        shape[self.channel_axis(features)] = -1
        return values.view(shape)

    def as_map(self, features: Tensor) -> Tensor:
        """A layer's output as NCHW. Tokens are laid out as a square grid, less any class tokens in front."""
        features = features.movedim(self.channel_axis(features), 1)
        if features.ndim == 3:
            side = math.isqrt(features.shape[2])
            return features[:, :, -side * side :].unflatten(2, (side, side))
        return features if features.ndim == 4 else features[:, :, None, None]

    def weights_sha256(self) -> str:
        """A hash of the weights' values alone, so that one model under two names is known to be the same."""
        sha = hashlib.sha256()
        for value in self.module.state_dict().values():
            if isinstance(value, Tensor) and value.is_floating_point():
                sha.update(value.detach().to("cpu", torch.float32).contiguous().numpy().data)
        return sha.hexdigest()


class Ensemble(nn.Module):
    """The mean of several classifiers' logits. Each member keeps its own preprocessing."""

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(classifiers(members))

    def forward(self, images: Tensor) -> Tensor:
        return torch.stack([member(images) for member in self.members]).mean(0)


def classifiers(models: nn.Module | Sequence[nn.Module]) -> list[Classifier]:
    """The single classifiers in a model, an ensemble or a list. A bare module is taken to read 0..1 pixels."""
    if isinstance(models, Ensemble):
        models = list(models.members)
    if isinstance(models, nn.Module):
        return [models if isinstance(models, Classifier) else Classifier(models)]
    if not isinstance(models, list | tuple):
        raise InputError(f"Expected a model or a list of models, got {models!r}. Load it with load_model first.")
    return [member for model in models for member in classifiers(model)]


@contextmanager
def in_eval_mode(module: nn.Module) -> Iterator[None]:
    modes = {layer: layer.training for layer in module.modules()}
    try:
        module.eval()
        yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode


def _required_size(module: nn.Module) -> int | tuple[int, int] | None:
    config = getattr(module, "pretrained_cfg", {})
    if config.get("fixed_input_size"):
        return getattr(getattr(module, "patch_embed", None), "img_size", None) or config["input_size"][1:]
    return 224 if type(module).__name__ == "MaxVit" else getattr(module, "image_size", None)
