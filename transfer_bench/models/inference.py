"""A classifier's own float32 logits, as victims are scored."""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from ..errors import InputError, blaming
from ..hardware import true_float32
from .classifier import Classifier
from .tuning import agrees

SCORING_PIXELS = {"cpu": 100_000, "cuda": 6_000_000}
"""How many pixels go through a victim at once."""

_layouts: WeakKeyDictionary[Classifier, torch.memory_format] = WeakKeyDictionary()


def checked_logits(model: Classifier, images: Tensor) -> Tensor:
    """The model's logits, or an error that says why it cannot classify such images."""
    channels, height, width = images.shape[1:]
    with blaming(f"{model.name} cannot take {width}x{height} images with {channels} channel(s)"), torch.no_grad():
        logits = model(images)
    if not isinstance(logits, Tensor) or logits.ndim != 2 or len(logits) != len(images) or logits.shape[1] < 2:
        found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise InputError(f"{model.name} must return one row of class logits per image, not {found}.")
    if not logits.isfinite().all():
        raise InputError(f"{model.name} returns NaN or infinite logits.")
    return logits


def _layout(model: Classifier, images: Tensor) -> torch.memory_format:
    """On a CPU, channels-last is faster, but a forward pass with `.view` cannot take it."""
    if images.is_cpu and model not in _layouts:
        expected = checked_logits(model, images[:1].contiguous())
        same = agrees(lambda pair: model(pair.clone(memory_format=torch.channels_last)), images[:1], expected)
        _layouts[model] = torch.channels_last if same else torch.contiguous_format
    return _layouts[model] if images.is_cpu else torch.contiguous_format


@torch.no_grad()
def logits_of(model: Classifier, images: Tensor) -> Tensor:
    """Computed in pieces, with the network as it was loaded."""
    height, width = model.input_size or images.shape[2:]
    size = max(1, SCORING_PIXELS.get(images.device.type, SCORING_PIXELS["cpu"]) // (height * width))
    with true_float32():
        layout = _layout(model, images)
        return torch.cat([checked_logits(model, piece.clone(memory_format=layout)) for piece in images.split(size)])
