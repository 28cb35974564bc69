"""The named attacks. Each function's keywords are its options, and its docstring gives its source."""

from collections.abc import Sequence
from typing import Literal

from .backward import BlurredStrides, SkipGradient, SkipGradientIfAny, WeakChannels
from .blocks import BlockScaling, BlockShuffle, BlockTransforms
from .canvases import CamMask, FusedCamMask, RandomCrop, Region, Whole
from .colours import FlipOrRecolour
from .features import BranchSimilarity, CamDistance, FeatureDistance, FeatureImportance, LowFrequency
from .gates import SmoothBackward, SoftGates
from .loop import Iterative, LongStrides, Noise, OneStep
from .minimal import CarliniWagner, SaliencyMap
from .mixing import FeatureMix, FeatureTuning
from .objectives import CrossEntropy, Logit, LogitMargin, LogitOrOdds, PoincareTriplet
from .parts import Attack, Layer, Objective
from .patches import FeatureDrop
from .rules import FlatRegion, GuidedSampling, Momentum, Smooth, VarianceTuning
from .views import Cells, Diverse, MixIn, SameSizeDiverse, Scales
from .zoom import BlockZoom

Loss = Literal["ce", "logit"]
LOSSES: dict[Loss, Objective] = {"ce": CrossEntropy(), "logit": Logit()}


def noise() -> Attack:
    """The control: what the budget does to a victim with no attack at all."""
    return Noise()


def prism(
    *,
    ratio: float | None = None,
    side: int = 224,
    surround: bool = True,
    gamma: float = 0.65,
    blur: bool = True,
    gates: float = 0.55,
    channels: bool = True,
    odds: bool = True,
) -> Attack:
    """Our own: the most transfer for one pass a step. docs/prism.md gives each ingredient's source and gain."""
    return LongStrides(
        views=[BlockZoom(ratio=ratio, side=side, surround=surround)],
        patches=[
            SkipGradientIfAny(gamma=gamma),
            *[BlurredStrides()] * blur,
            SoftGates(share=gates),
            *[WeakChannels()] * channels,
        ],
        objectives=[LogitOrOdds() if odds else Logit()],
        rules=[Momentum()],
    )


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
    return Iterative(views=[Diverse(probability=probability)], objectives=[Logit()], rules=rules)


def logit_margin(*, momentum: float = 1.0, probability: float = 0.7, kernel: int = 5) -> Attack:
    """Weng, Luo, Li, Sebe and Zhong, IEEE TIFS 2023: their margin-based calibration."""
    rules = [Smooth(size=kernel), Momentum(decay=momentum)]
    return Iterative(views=[Diverse(probability=probability)], objectives=[LogitMargin()], rules=rules)


def potrip(*, momentum: float = 1.0, probability: float = 0.7, kernel: int = 5, weight: float = 0.01) -> Attack:
    """Li et al., CVPR 2020, with the hinge taken per image. The authors ran 20 steps of a twentieth of the budget."""
    return Iterative(
        views=[Diverse(probability=probability)],
        objectives=[PoincareTriplet(weight=weight)],
        rules=[Smooth(size=kernel), Momentum(decay=momentum, normalise=False)],
    )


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
    crops = (
        [RandomCrop(area=area, spread=spread, region=region, threshold=threshold, stretch=stretch)] if region else []
    )
    return Iterative(
        canvases=[Whole(), *crops],
        views=[Diverse(probability=probability)],
        patches=[FeatureDrop(layer=layer, keep_ranked=keep_ranked, keep_random=keep_random, sigma=sigma)],
        objectives=[LOSSES[loss]],
        rules=[Smooth(size=kernel), Momentum(decay=momentum)],
    )


def cfm(
    *, loss: Loss = "logit", momentum: float = 1.0, kernel: int = 5, probability: float = 0.1, strongest: float = 0.75
) -> Attack:
    """Byun, Kwon, Cho, Kim and Kim, CVPR 2023. Partners come from the chunk (theirs: 20), so results depend on it.

    Storing the clean features is one more pass. Small images too are resized back after RDI.
    """
    return Iterative(
        views=[SameSizeDiverse()],
        patches=[FeatureMix(probability=probability, strongest=strongest)],
        objectives=[LOSSES[loss]],
        rules=[Smooth(size=kernel), Momentum(decay=momentum)],
    )


def ftm(
    *,
    loss: Loss = "logit",
    momentum: float = 1.0,
    kernel: int = 5,
    probability: float = 0.1,
    strongest: float = 0.75,
    strength: float = 0.01,
) -> Attack:
    """Liang, Dai, Li, Wang and Xiao, CVPR 2025, otherwise as `cfm`. Two copies of the surrogate make FTM-E."""
    return Iterative(
        views=[SameSizeDiverse()],
        patches=[FeatureTuning(probability=probability, strongest=strongest, strength=strength)],
        objectives=[LOSSES[loss]],
        rules=[Smooth(size=kernel), Momentum(decay=momentum)],
    )


def s4st(*, momentum: float = 1.0, kernel: int = 5, ratio: float = 1.9, probability: float = 0.9) -> Attack:
    """Liu, Peng, Liu and Li, arXiv 2410.13891. The authors run 900 steps at 224 px."""
    return Iterative(
        views=[FlipOrRecolour(), BlockScaling(ratio=ratio, probability=probability)],
        objectives=[LogitMargin()],
        rules=[Smooth(size=kernel), Momentum(decay=momentum)],
    )


def everywhere(
    *,
    loss: Loss = "ce",
    momentum: float = 1.0,
    probability: float = 0.7,
    kernel: int = 5,
    grid: int = 4,
    shown: int = 9,
) -> Attack:
    """Zeng, Cui, Chen and Peng, AAAI 2025, who run 200 steps. As in their code, Logit's gradients add up raw."""
    return Iterative(
        views=[SameSizeDiverse(probability=probability, smallest=0.9, growth=1), Cells(grid=grid, shown=shown)],
        objectives=[LOSSES[loss]],
        rules=[Smooth(size=kernel), Momentum(decay=momentum, normalise=loss == "ce")],
    )


def sensitive(*, loss: Loss = "ce", threshold: float = 0.5, layer: Layer | None = None) -> Attack:
    """Algorithm 1 and Eq. 10 of the sensitive-features paper (Wuhan Univ. J. Nat. Sci., 2023).

    The gradient is taken at the masked image, and the step lands on every pixel of the whole one.
    """
    return OneStep(canvases=[CamMask(threshold=threshold, layer=layer)], objectives=[LOSSES[loss]])


def sensitive_fusion(
    *, loss: Loss = "ce", threshold: float = 0.5, keep: Sequence[float] = (1.0, 0.5, 0.25), layer: Layer | None = None
) -> Attack:
    """Algorithm 2 of the sensitive-features paper, with two helpers and its intersections read as unions."""
    mask = FusedCamMask(keep=list(keep), threshold=threshold, layer=layer)
    return OneStep(canvases=[mask], objectives=[LOSSES[loss]])


def ata(*, weight: float = 1.0, layer: Layer | None = None) -> Attack:
    """Wu et al., CVPR 2020, on one layer. Maps are scaled by the clean map's peak, and their weights are constants."""
    return Iterative(objectives=[CrossEntropy(), CamDistance(weight=weight, layer=layer)])


def ata_fusion(*, weight: float = 1.0, layer: Layer | None = None) -> Attack:
    """Algorithm 3 of the sensitive-features paper: ATA on the surrogate's and helpers' maps, weighted equally."""
    return Iterative(objectives=[CrossEntropy(), CamDistance(weight=weight, layer=layer, fused=True)])


def admix(
    *, loss: Loss = "ce", momentum: float = 1.0, partners: int = 3, strength: float = 0.2, copies: int = 5
) -> Attack:
    """Wang, He, Wang and He, ICCV 2021. Partners are clean images of the same chunk, so results depend on it."""
    views = [MixIn(partners=partners, strength=strength), Scales(copies=copies)]
    return Iterative(views=views, objectives=[LOSSES[loss]], rules=[Momentum(decay=momentum)])


def sia(*, loss: Loss = "ce", momentum: float = 1.0, copies: int = 20, blocks: int = 3) -> Attack:
    """Wang, Zhang and Zhang, 2023, with all ten of the authors' operations."""
    views = [BlockTransforms(copies=copies, blocks=blocks)]
    return Iterative(views=views, objectives=[LOSSES[loss]], rules=[Momentum(decay=momentum)])


def bsr(*, loss: Loss = "ce", momentum: float = 1.0, copies: int = 20, blocks: int = 3, degrees: float = 24) -> Attack:
    """Wang, He, Wang and Wang, CVPR 2024, as TransferAttack runs it: three turned strips, not two by two blocks."""
    views = [BlockShuffle(copies=copies, blocks=blocks, degrees=degrees)]
    return Iterative(views=views, objectives=[LOSSES[loss]], rules=[Momentum(decay=momentum)])


def mef(*, loss: Loss = "ce", momentum: float = 0.5, samples: int = 20, radius: float = 2.0) -> Attack:
    """Qiu et al., arXiv 2405.16181. The steps add up to two budgets, as the authors' 20 do."""
    rules = [GuidedSampling(samples=samples, radius=radius), Momentum(decay=momentum)]
    return Iterative(objectives=[LOSSES[loss]], rules=rules, reach=2)


def pgn(
    *, loss: Loss = "ce", momentum: float = 1.0, samples: int = 20, radius: float = 3.0, balance: float = 0.5
) -> Attack:
    """Ge et al., NeurIPS 2023."""
    rules = [FlatRegion(samples=samples, radius=radius, balance=balance), Momentum(decay=momentum)]
    return Iterative(objectives=[LOSSES[loss]], rules=rules)


def sgm(*, loss: Loss = "ce", momentum: float = 0.0, gamma: float | None = None) -> Attack:
    """Wu et al., ICLR 2020. As in the paper there is no momentum, and gamma is 0.2 for ResNets and otherwise 0.5."""
    return Iterative(patches=[SkipGradient(gamma=gamma)], objectives=[LOSSES[loss]], rules=[Momentum(decay=momentum)])


def bpa(*, loss: Loss = "ce", momentum: float = 1.0, start: str | None = None) -> Attack:
    """Wang, Tong and He, NeurIPS 2023, on top of MI. The authors' example has no momentum."""
    return Iterative(patches=[SmoothBackward(start=start)], objectives=[LOSSES[loss]], rules=[Momentum(decay=momentum)])


def fia(*, momentum: float = 1.0, layer: Layer | None = None, copies: int = 30, keep: float = 0.7) -> Attack:
    """Wang et al., ICCV 2021. The layer is stage 2, or Inception-v3's Mixed_5b."""
    objective = FeatureImportance(layer=layer, copies=copies, keep=keep)
    return Iterative(objectives=[objective], rules=[Momentum(decay=momentum)])


def rpa(*, momentum: float = 1.0, layer: Layer | None = None, copies: int = 60, keep: float = 0.7) -> Attack:
    """Zhang et al., IJCAI 2022, with all four patch sizes, where the authors' code reaches only the first."""
    objective = FeatureImportance(layer=layer, copies=copies, keep=keep, sides=[1, 3, 5, 7])
    return Iterative(objectives=[objective], rules=[Momentum(decay=momentum)])


def tap(*, weight: float = 0.005, smoothness: float = 0.01) -> Attack:
    """Zhou et al., ECCV 2018, with TransferAttack's settings and every term taken per image."""
    return Iterative(objectives=[CrossEntropy(), FeatureDistance(weight=weight), LowFrequency(weight=smoothness)])


def cw(*, rounds: int = 9, constant: float = 1e-3, confidence: float = 0.0, rate: float = 0.01) -> Attack:
    """Carlini and Wagner's L2 attack, IEEE S&P 2017, with up to `steps` Adam steps a round (theirs: 10,000)."""
    return CarliniWagner(rounds=rounds, constant=constant, confidence=confidence, rate=rate)


def jsma(*, theta: float = 1.0, gamma: float = 0.1) -> Attack:
    """Papernot et al., EuroS&P 2016, on logits. Untargeted, it aims at the likeliest wrong class."""
    return SaliencyMap(theta=theta, gamma=gamma)
