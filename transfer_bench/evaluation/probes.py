"""Optional measurements beside the records, from which the papers' figures are drawn."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2.functional import resize

from ..attacks.gradcam import cam_layer, grad_cam
from ..attacks.job import Job, gradient_of
from ..attacks.objectives import margin, pick
from ..attacks.threat import length
from ..data.module import Chunk
from ..models.surrogate import Surrogate

Probe = Literal["gallery", "gradient", "features", "maps", "margin"]

PICTURES, PICTURE_SIDE = 3, 128
"""`gallery` and `maps` cover a run's first few images, and store them no larger than this."""


def measure(
    probes: Sequence[Probe],
    watched: Sequence[Surrogate],
    chunk: Chunk,
    job: Job,
    images: Tensor,
    step: int,
    logits: dict[str, Tensor],
) -> Iterator[dict[str, Any]]:
    """Rows for `images`, the chunk after `step` steps. Step 0 is the clean chunk.

    `logits` are each victim's for attacked images. `watched` are the victims made differentiable, if a probe looks
    inside them.
    """

    def row(probe: str, index: int, model: str, values: Tensor) -> dict[str, Any]:
        place = {"probe": probe, "image_id": chunk.ids[index], "step": step, "model": model}
        return place | {"shape": list(values.shape), "values": values.detach().float().flatten().tolist()}

    for name, own in logits.items() if "margin" in probes else ():
        for index, value in enumerate(margin(own, job.labels, job.targets).split(1)):
            yield row("margin", index, name, value)
    for index, image in enumerate(images.split(1)):
        if "gradient" in probes and job.latest_gradient is not None:
            yield row("gradient", index, "", length(job.latest_gradient[index : index + 1]).flatten())
        label = job.labels[index : index + 1]
        pictured = (
            {"gallery", "maps"} & set(probes) if chunk.start + index < PICTURES and step in (0, job.steps) else set()
        )
        if pictured:  # by nearest pixel, as averaging would hide the perturbation
            small = min(image.shape[2:]) <= PICTURE_SIDE
            yield row(
                "image", index, "", image[0] if small else resize(image[0], [PICTURE_SIDE], InterpolationMode.NEAREST)
            )
        if "gallery" in pictured and (model := job.surrogates[0]).has_maps:
            layer, passes = cam_layer(model, None), model.passes
            heat = grad_cam(model, model.trace(image.detach().requires_grad_(), [layer]), layer, label)
            model.passes = passes  # no part of the attack's cost
            yield row("attention", index, "", heat[0, 0])
        for victim in watched if "maps" in pictured or "features" in probes else ():
            layer = cam_layer(victim, None)
            trace = victim.trace(image.detach().requires_grad_(), [layer])
            if "maps" in pictured:
                yield row("map", index, victim.name, grad_cam(victim, trace, layer, label)[0, 0])
            if "features" in probes:
                # Channel means, in the order of their weight for the class that the attack aims at or flees.
                aim = label if job.targets is None else job.targets[index : index + 1]
                features = trace.features[layer]
                both = torch.cat([features, gradient_of(pick(trace.logits, aim), features)])
                means, weights = victim.classifier.as_map(both).mean((2, 3))
                yield row("features", index, victim.name, means[weights.argsort(stable=True)])
