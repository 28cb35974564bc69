"""`tb.attack` against the peers."""

import copy
import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

from torch import Tensor
from torchvision.models import resnet18

import transfer_bench as tb
from transfer_bench.attacks.building import build_attack
from transfer_bench.attacks.job import gradient_of
from transfer_bench.attacks.plan import Plan
from transfer_bench.catalog import ATTACKS
from transfer_bench.models import architectures
from transfer_bench.models.inference import logits_of
from transfer_bench.models.surrogate import Surrogate

from .peers import EPSILON, USUAL_BATCH, Attack, in_batches, peers, plain
from .timing import Bench, Row, Work, ratios, spread

RESNET, VICTIM = "timm/resnet50.tv_in1k", "timm/densenet121.tv_in1k"
SMALL = "checkpoints/cifar10-small/{}.ckpt"
# A name, a model, the images' side and how many make a large input.
SURROGATES = [
    ("ResNet-50", RESNET, 224, 8),
    ("ResNet-50", RESNET, 299, 4),
    ("DenseNet-121", VICTIM, 224, 8),
    ("VGG-16", "timm/vgg16.tv_in1k", 224, 4),
    ("Inception-v3", "timm/inception_v3.tv_in1k", 299, 4),
    ("ViT-S", "timm/vit_small_patch16_224.augreg_in21k_ft_in1k", 224, 8),
    ("ResNet-50, quarter width", SMALL.format("resnet50"), 32, 256),
    ("Inception, quarter width", SMALL.format("inception"), 32, 128),
    ("SimpleViT, quarter width", SMALL.format("simplevit"), 32, 256),
    ("VGG19, eighth width, untrained", None, 28, 512),
]
# The peers' DI keeps the images' size, where the paper's enlarges them. These do the peers' work.
SHRINK = {"SameSizeDiverse": {"probability": 0.7, "smallest": 0.9, "growth": 1}}
SAME_SIZE = {"di": {"views": SHRINK, "rules": "Momentum"}, "dtmi": {"views": SHRINK, "rules": ["Smooth", "Momentum"]}}


def best_batch(bench: Bench, attack: Attack, images: Tensor, labels: Tensor) -> tuple[int, float]:
    """The fastest batch size, and its seconds an image. Sizes double until two in a row are no faster."""
    found: dict[int, float] = {}
    batch = min(len(images), max(2, 2**13 // images[0, 0].numel()))
    while batch <= len(images) and (len(found) < 3 or min(found, key=found.__getitem__) * 8 > batch):
        work = partial(attack, images[:batch], labels[:batch])
        found[batch], batch = min(bench.seconds(work), bench.seconds(work)) / batch, 2 * batch
    return min(found.items(), key=lambda pair: pair[1])


def fastest(
    bench: Bench, attacks: dict[str, Attack], trials: dict[str, Attack], images: Tensor, labels: Tensor
) -> tuple[str, Work]:
    """The fastest of `attacks` at its best batch size, going by shorter `trials` of the same."""
    bests = {name: best_batch(bench, trial, images, labels) for name, trial in trials.items()}
    name = min(bests, key=lambda name: bests[name][1])
    return f"{name}, batch {bests[name][0]}", partial(in_batches, attacks[name], bests[name][0], images, labels)


def headline(bench: Bench) -> Iterator[Row]:
    """MI on ResNet-50 at 224 px. Each peer runs at its best batch size and at the usual one."""
    (images, labels), steps = bench.images(32 * bench.scale, 224), bench.steps
    model, victim = (tb.load_model(name).to(bench.device) for name in (RESNET, VICTIM))
    works = {"Transfer Bench": partial(tb.attack, "mi", model, images, labels, steps=steps, precision=bench.precision)}
    works["Transfer Bench"]()
    for (name, attack), trial in zip(
        peers("mi", model, steps, bench.device).items(), peers("mi", model, 1, bench.device).values(), strict=True
    ):
        for batch in (best_batch(bench, trial, images, labels)[0], USUAL_BATCH):
            works[f"{name}, batch {batch}"] = partial(in_batches, attack, batch, images, labels)
    made: dict[str, Any] = {}
    seconds = bench.race(
        {name: lambda name=name, work=work: made.update({name: work()}) for name, work in works.items()}
    )
    yield ["Code", "Gradients a second", "Our lead", "Fools ResNet-50", "Fools DenseNet-121"]
    for name, own in seconds.items():
        fooled = [f"{(logits_of(net, made[name]).argmax(1) != labels).sum()}/{len(images)}" for net in (model, victim)]
        rate = spread((len(images) * steps / value for value in own), ".1f")
        yield [name, rate, "" if name == "Transfer Bench" else spread(ratios(own, seconds["Transfer Bench"])), *fooled]


def surrogates(bench: Bench) -> Iterator[Row]:
    """MI against the fastest peer at its best batch size. The first call on a model also tunes it."""
    yield ["Surrogate", "Side", "Images", "Fastest peer", "Our lead", "Our lead on one image", "Tuning (s)"]
    for title, reference, side, count in (row for row in SURROGATES if bench.wants(row[0])):
        digits = architectures.Blueprint("vgg19", 0.125, 10, 1, (side, side))
        model = tb.load_model(reference) if reference else tb.Classifier(architectures.build(digits)).eval()
        images, labels = bench.images(count * bench.scale, side, 3 if reference else 1)
        labels = logits_of(model.to(bench.device), images).argmax(1)
        attacks, trials = (peers("mi", model, steps, bench.device) for steps in (bench.steps, 1))
        leads, tuning = [], 0.0
        for rows in (slice(1), slice(None)):
            ours = partial(
                tb.attack, "mi", model, images[rows], labels[rows], steps=bench.steps, precision=bench.precision
            )
            first, (peer, theirs) = bench.seconds(ours), fastest(bench, attacks, trials, images[rows], labels[rows])
            seconds = bench.race({"ours": ours, "theirs": theirs})
            leads.insert(0, spread(ratios(seconds["theirs"], seconds["ours"])))
            tuning = tuning or first - statistics.median(seconds["ours"])
        yield [title, side, len(images), peer, *leads, f"{tuning:.2f}"]


def every_attack(bench: Bench) -> Iterator[Row]:
    """On ResNet-18 at 64 px. Where no peer has the attack, the baseline is ours on the untuned model."""
    trained, network = tb.load_model("timm/resnet18.a1_in1k"), resnet18()  # the peers look for torchvision's names
    network.load_state_dict(trained.module.state_dict())
    resnet = tb.Classifier(network, mean=trained.mean, std=trained.std).eval().to(bench.device)
    spare = [copy.deepcopy(resnet) for _ in range(2)]
    yield ["Attack", "Baseline", f"Our lead on {8 * bench.scale} images", "On the fewest that it takes"]
    for name in (name for name in ATTACKS if name != "noise" and bench.wants(name)):
        (images, labels), leads = bench.images(8 * bench.scale, 32 if name == "jsma" else 64), []
        model, classes = resnet, 1000
        if name == "jsma":  # the peer takes a backward pass for each class
            model, classes = tb.load_model(SMALL.format("senet")).to(bench.device), 10
            labels = logits_of(model, images).argmax(1)
        helpers, steps = (
            spare if name.endswith("fusion") else [],
            1 if build_attack(name, {})[2].one_step else bench.steps,
        )
        options, targeted = {"rounds": 1} if name == "cw" else {}, name in ("potrip", "jsma")
        plan = Plan(name, options, epsilon=EPSILON, targeted=targeted, steps=steps, helpers=len(helpers))
        attacks = peers(name, model, steps, bench.device) or {"plain float32": plain(plan, model, images, len(helpers))}
        for count in (plan.min_images, len(images)):
            x, y = images[:count], labels[:count]
            settings = {
                "steps": steps,
                "helpers": helpers,
                "targets": (y + 1) % classes if targeted else None,
            } | options
            ours = partial(
                tb.attack,
                SAME_SIZE.get(name, name),
                model,
                x,
                y,
                epsilon=EPSILON,
                precision=bench.precision,
                **settings,
            )
            ours()
            peer, theirs = fastest(bench, attacks, attacks, x, y)
            seconds = bench.race({"ours": ours, "theirs": theirs})
            leads.insert(0, spread(ratios(seconds["theirs"], seconds["ours"])))
        yield [f"`{name}`", peer.partition(",")[0], *leads]


def overhead(bench: Bench) -> Iterator[Row]:
    """On ResNet-50 at 299 px, against bare gradients of the same shapes."""
    model, (images, labels) = tb.load_model(RESNET).to(bench.device), bench.images(2 * bench.scale, 299)
    surrogate, forward = Surrogate(model, images, bench.precision), Surrogate.__call__
    yield ["Attack", "Time outside the surrogate's passes (%)"]
    for name in ("dtmi", "su", "swfd", "ata"):
        plan = Plan(name, {}, steps=bench.steps + 1)

        def whole(plan: Plan = plan) -> None:
            plan.final(plan.job(images, labels, None, [surrogate], [], 0))

        with patch.object(Surrogate, "__call__", autospec=True, side_effect=forward) as calls:
            whole()
        inputs = [call.args[1].detach().requires_grad_() for call in calls.call_args_list]
        job = plan.job(images, labels, None, [surrogate], [], 0)
        maps = len(list(job.pieces(images))) if name in ("swfd", "ata") else 0

        def bare(inputs: list[Tensor] = inputs, maps: int = maps) -> None:
            for index, batch in enumerate(inputs):
                logits = surrogate(batch)
                if index >= maps:  # a clean map needs next to no backward pass
                    gradient_of(logits[:, 0], batch)

        seconds = bench.race({"whole": whole, "bare": bare})
        yield [f"`{name}`", spread((100 * (1 - share) for share in ratios(seconds["bare"], seconds["whole"])), ".1f")]
