"""Finding the four stages of a network from torchvision, timm or this package."""

from itertools import pairwise

from torch import nn

# Families recognised by their layers' names. The first three are Table I of the SWFD paper.
KNOWN = (
    ("layer1", "layer2", "layer3", "layer4"),
    tuple(f"features.denseblock{index}" for index in (1, 2, 3, 4)),
    ("Conv2d_4a_3x3", "Mixed_5d", "Mixed_6e", "Mixed_7c"),
    ("conv3", "inception3b", "inception4e", "inception5b"),
    ("maxpool", "stage2", "stage3", "stage4"),
    tuple(f"trunk_output.block{index}" for index in (1, 2, 3, 4)),
)


def find_stages(module: nn.Module) -> tuple[str, ...]:
    """Four layer names from shallow to deep, or none if the family is unknown."""
    layers = dict(module.named_modules())
    for names in (getattr(module, "stage_names", ()), *KNOWN):
        if names and all(name in layers for name in names):
            return tuple(names)
    if isinstance(layers.get("features"), nn.Sequential):
        return _last_four(_before_each_shrink("features", layers["features"]))
    levels = list(getattr(module, "feature_info", ()))  # timm's own list
    if len({level["reduction"] for level in levels}) > 1:
        return _last_four([level["module"] for level in levels if level["module"] in layers])
    for trunk in ("blocks", "encoder.layers"):
        if blocks := [f"{trunk}.{name}" for name, _ in layers.get(trunk, nn.Module()).named_children()]:
            # A class-token head reads no patch token of the last block, so Grad-CAM there would be blank.
            depth = len(blocks)
            return tuple(blocks[max(0, min(depth * quarter // 4, depth - 5 + quarter) - 1)] for quarter in (1, 2, 3, 4))
    if isinstance(layers.get("layers"), nn.Sequential):
        return _last_four(_before_each_shrink("layers", layers["layers"]))
    return ()


def channels_come_last(module: nn.Module) -> bool:
    """Whether the stages give NHWC maps, as Swin's do."""
    return getattr(module, "output_fmt", None) == "NHWC" or type(module).__name__ == "SwinTransformer"


def _before_each_shrink(prefix: str, trunk: nn.Module) -> list[str]:
    """The last child at each resolution."""
    children = list(trunk.named_children())
    ends = [name for (name, _), (_, after) in pairwise(children) if _shrinks(after)]
    if children and not isinstance(children[-1][1], nn.MaxPool2d):
        ends.append(children[-1][0])
    return [f"{prefix}.{name}" for name in ends]


def _shrinks(module: nn.Module) -> bool:
    return any(
        getattr(layer, "stride", 1) not in (1, (1, 1)) or type(layer).__name__.startswith("PatchMerging")
        for layer in module.modules()
    )


def _last_four(names: list[str]) -> tuple[str, ...]:
    return tuple((names[:1] * 3 + names)[-4:])
