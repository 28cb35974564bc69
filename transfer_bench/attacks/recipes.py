"""The named attacks. Each function's keywords are its options, and its docstring gives its source."""

from typing import Literal

from .canvases import CamMask, RandomCrop, Region, Whole
from .features import BranchSimilarity
from .loop import Iterative, Noise, OneStep
from .objectives import CrossEntropy, Logit
from .parts import Attack, Layer, Objective
from .patches import FeatureDrop
from .rules import Momentum, Smooth, VarianceTuning
from .views import Diverse, Scales

Loss = Literal["ce", "logit"]
LOSSES: dict[Loss, Objective] = {"ce": CrossEntropy(), "logit": Logit()}


def noise() -> Attack:
    """The control: what the budget does to a victim with no attack at all."""
    return Noise()


def fgsm(*, loss: Loss = "ce") -> Attack:
    """Goodfellow, Shlens and Szegedy, ICLR 2015."""
    return OneStep(objectives=[LOSSES[loss]])


def bim(*, loss: Loss = "ce") -> Attack:
    """Kurakin, Goodfellow and Bengio, ICLR workshop 2017."""
    return Iterative(objectives=[LOSSES[loss]])


def pgd(*, loss: Loss = "ce", random_start: bool = True) -> Attack:
    """Madry et al., ICLR 2018. One start, and steps that add up to 2.5 budgets."""
    return Iterative(objectives=[LOSSES[loss]], random_start=random_start, reach=2.5)


def mi(*, loss: Loss = "ce", momentum: float = 1.0) -> Attack:
    """Dong et al., CVPR 2018. Gradients are divided by their mean magnitude, which gives the signs of the L1 norm."""
    return Iterative(objectives=[LOSSES[loss]], rules=[Momentum(decay=momentum)])


def ni(*, loss: Loss = "ce", momentum: float = 1.0) -> Attack:
    """Lin et al., ICLR 2020."""
    return Iterative(objectives=[LOSSES[loss]], rules=[Momentum(decay=momentum, nesterov=True)])


def di(*, loss: Loss = "ce", momentum: float = 1.0, probability: float = 0.7) -> Attack:
    """Xie et al., CVPR 2019, with Self-Universality's black frame and probability (the paper has grey and 0.5)."""
    views = [Diverse(probability=probability)]
    return Iterative(views=views, objectives=[LOSSES[loss]], rules=[Momentum(decay=momentum)])


def ti(*, loss: Loss = "ce", momentum: float = 1.0, kernel: int = 15) -> Attack:
    """Dong et al., CVPR 2019. The kernel's size is the paper's, chosen for 299 px."""
    return Iterative(objectives=[LOSSES[loss]], rules=[Smooth(size=kernel), Momentum(decay=momentum)])


def si(*, loss: Loss = "ce", momentum: float = 1.0, copies: int = 5) -> Attack:
    """Lin et al., ICLR 2020. Copies fade towards black, where the authors' fade towards grey."""
    return Iterative(views=[Scales(copies=copies)], objectives=[LOSSES[loss]], rules=[Momentum(decay=momentum)])


def vmi(*, loss: Loss = "ce", momentum: float = 1.0, neighbours: int = 20, radius: float = 1.5) -> Attack:
    """Wang and He, CVPR 2021."""
    rules = [VarianceTuning(neighbours=neighbours, radius=radius), Momentum(decay=momentum)]
    return Iterative(objectives=[LOSSES[loss]], rules=rules)


def dtmi(*, loss: Loss = "ce", momentum: float = 1.0, probability: float = 0.7, kernel: int = 5) -> Attack:
    """DI, TI and MI as Self-Universality (Wei et al., CVPR 2023) runs them. An ensemble shares one DI draw."""
    return Iterative(
        views=[Diverse(probability=probability)],
        objectives=[LOSSES[loss]],
        rules=[Smooth(size=kernel), Momentum(decay=momentum)],
    )


def logit(*, momentum: float = 1.0, probability: float = 0.7, kernel: int = 5, normalise: bool = True) -> Attack:
    """Zhao, Liu and Larson, NeurIPS 2021. The authors add up raw gradients: set `normalise` to false for that."""
    rules = [Smooth(size=kernel), Momentum(decay=momentum, normalise=normalise)]
    return dtmi(probability=probability, loss="logit").model_copy(update={"rules": rules})


def su(
    *,
    loss: Loss = "ce",
    momentum: float = 1.0,
    probability: float = 0.7,
    kernel: int = 5,
    area: float = 0.1,
    spread: float = 0.0,
    weight: float = 1e-3,
    layer: Layer = 3,
) -> Attack:
    """Wei, Chen, Wu and Jiang, CVPR 2023."""
    return Iterative(
        canvases=[Whole(), RandomCrop(area=area, spread=spread)],
        views=[Diverse(probability=probability)],
        objectives=[LOSSES[loss], BranchSimilarity(weight=weight, layer=layer)],
        rules=[Smooth(size=kernel), Momentum(decay=momentum)],
    )


def swfd(
    *,
    loss: Loss = "ce",
    momentum: float = 1.0,
    probability: float = 0.7,
    kernel: int = 5,
    region: Region | None = "salient",
    area: float = 0.2,
    spread: float = 0.0,
    threshold: float = 0.5,
    stretch: bool = False,
    layer: Layer | None = None,
    keep_ranked: float = 0.7,
    keep_random: float = 0.7,
    sigma: float = 1.3,
) -> Attack:
    """Xu, Li, Yuan and Li, arXiv 2411.06784. `region: null` removes the crop; keep rates of 1 remove the drop."""
    crops = [RandomCrop(area=area, spread=spread, region=region, threshold=threshold, stretch=stretch)] if region else []
    return Iterative(
        canvases=[Whole(), *crops],
        views=[Diverse(probability=probability)],
        patches=[FeatureDrop(layer=layer, keep_ranked=keep_ranked, keep_random=keep_random, sigma=sigma)],
        objectives=[LOSSES[loss]],
        rules=[Smooth(size=kernel), Momentum(decay=momentum)],
    )


def sensitive(*, loss: Loss = "ce", threshold: float = 0.5, layer: Layer | None = None) -> Attack:
    """Algorithm 1 and Eq. 10 of the sensitive-features paper (Wuhan Univ. J. Nat. Sci., 2023).

    The gradient is taken at the masked image, and the step lands on every pixel of the whole one.
    """
    return OneStep(canvases=[CamMask(threshold=threshold, layer=layer)], objectives=[LOSSES[loss]])
