"""Logit-margin, CFM, FTM, S4ST, Everywhere, BSR, MEF and prism, each against a plain version of its formula."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import scipy.ndimage
import torch
from torch import nn
from torch.nn import functional as F
from torchvision.models import VisionTransformer
from torchvision.transforms import InterpolationMode
from torchvision.transforms import functional as TF

import transfer_bench as tb
from transfer_bench.attacks import Iterative, Logit
from transfer_bench.attacks.backward import WeakChannels
from transfer_bench.attacks.colours import ColourJitter
from transfer_bench.attacks.gates import SoftGates
from transfer_bench.attacks.objectives import LogitOrOdds
from transfer_bench.attacks.plan import Plan
from transfer_bench.attacks.zoom import BlockZoom

from . import plain
from .plain import EPSILON, agreement, ascend, blur, ce, grad
from .test_attacks import job_for, ours


def margin(z, t):
    ordered = z.detach().sort(1).values
    return (z / (ordered[:, -1:] - ordered[:, -2:-1])).log_softmax(1)[range(len(z)), t]


def framed(random, images, least, frame):
    size = random.randrange(least, frame)
    top, left = random.randrange(frame - size), random.randrange(frame - size)
    canvas = torch.zeros(*images.shape[:2], frame, frame)
    canvas[:, :, top : top + size, left : left + size] = F.interpolate(images, size)
    return canvas


def test_logit_margin(resnet, photos):
    (x, y, t), (random, _) = photos, plain.streams()
    expected = ascend(x, lambda d, m: blur(grad(lambda p: margin(resnet(plain.diverse(random, 32)(p)), t), x + d)))
    got = ours("logit-margin", resnet, x, y, targets=t)
    assert agreement(got, expected) > 0.995 and agreement(got, ours("dtmi", resnet, x, y, targets=t)) < 0.95


@pytest.mark.parametrize("name", ["cfm", "ftm"])
def test_feature_mixing(name, resnet, photos):
    (x, y, t), (random, rng), clean, hooks = photos, plain.streams(), {}, []
    options = {"probability": 0.4} | ({"strength": 0.3} if name == "ftm" else {})
    got = ours(name, resnet, x, y, targets=t, **options)
    layers = [layer for layer in resnet.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    for layer in layers:
        hooks.append(layer.register_forward_hook(lambda layer, _, a: clean.update({layer: a.detach().clone()})))
    resnet(x)
    for hook in hooks:
        hook.remove()
    clean = {layer: a for layer, a in clean.items() if a.ndim == 2 or a.shape[3] <= 8}
    assert 0 < len(clean) < len(layers)
    learnt, fired = {layer: torch.zeros_like(a, requires_grad=True) for layer, a in clean.items()}, {}

    def site(layer, _, a):
        shape, d = [-1, *[1] * (a.ndim - 1)], learnt[layer]
        if name == "ftm":
            a = a + (0.3 * a.flatten(1).norm(dim=1) / (d.flatten(1).norm(dim=1) + 1e-7)).detach().view(shape) * d
        if layer in fired:
            order, share = fired[layer]
            share = share.view(*share.shape, *shape[2:])
            a = (1 - share) * a + share * clean[layer][order]
        return a

    for layer in clean:
        layer.register_forward_hook(site)

    def gradient(d, m):
        point = (x + d).requires_grad_()
        random.random()  # RDI's coin, which always comes up
        view = F.interpolate(framed(random, point, 32, 36), 32)
        fired.clear()
        for layer, a in clean.items():
            if random.random() < 0.4:
                order = torch.empty(4).uniform_(generator=rng).argsort()
                fired[layer] = order, torch.empty(a.shape[:2]).uniform_(0, 0.75, generator=rng)
        wanted = [learnt[layer] for layer in fired] if name == "ftm" else []
        g, *steps = torch.autograd.grad(resnet(view)[range(4), t].sum(), [point, *wanted])
        for tensor, step in zip(wanted, steps, strict=True):
            tensor.data -= step
        return blur(g)

    assert agreement(got, ascend(x, gradient)) > 0.99


def test_feature_mixing_refuses_a_view_that_changes_the_size(resnet, photos):
    attack = {"views": [{"Diverse": {"probability": 1}}], "patches": ["FeatureMix"]}
    with pytest.raises(tb.InputError, match="keep the images' size"):
        tb.attack(attack, resnet, *photos[:2])


def test_s4st(resnet, photos):
    (x, y, t), (random, _), used = photos, plain.streams(), set()

    def view(p):
        kind, u = random.choice(range(5)), random.random()
        used.add(kind)
        grey = (p * torch.tensor([0.2989, 0.587, 0.114])[:, None, None]).sum(1, keepdim=True)
        if kind in (1, 2, 3):
            base = [0, grey.mean((2, 3), keepdim=True), grey][kind - 1]
            p = (2 * u * p + (1 - 2 * u) * base).clamp(0, 1)
        else:
            p = TF.adjust_hue(p, u - 0.5) if kind else TF.hflip(p) if u < 0.5 else TF.vflip(p)
        edges = []
        for count in random.choice([(2, 3), (3, 2)]):  # no side under 4 pixels, which is 30 in 224
            cuts = sorted(random.sample(range(1, 32 - 3 * count), count - 1))
            edges.append([0, *(cut + 3 * (i + 1) for i, cut in enumerate(cuts)), 32])
            assert min(np.diff(edges[-1])) >= 4
        out = p.clone()
        for top, h in zip(edges[0], np.diff(edges[0]).tolist(), strict=False):
            for left, w in zip(edges[1], np.diff(edges[1]).tolist(), strict=False):
                if random.random() < 0.9:
                    s = random.uniform(1 / 1.9, 1.9)
                    size = [int(side * min(s, 1 / s)) for side in (h, w)]
                    i, j = top + random.randint(0, h - size[0]), left + random.randint(0, w - size[1])
                    if s < 1:
                        out[:, :, top : top + h, left : left + w] = 0
                        out[:, :, i : i + size[0], j : j + size[1]] = TF.resized_crop(p, top, left, h, w, size)
                    else:
                        out[:, :, top : top + h, left : left + w] = TF.resized_crop(p, i, j, *size, [h, w])
        return out

    expected = ascend(x, lambda d, m: blur(grad(lambda p: margin(resnet(view(p)), t), x + d)), steps=6)
    assert len(used) >= 3
    assert agreement(ours("s4st", resnet, x, y, targets=t, steps=6), expected) > 0.97


def test_everywhere(resnet, photos):
    (x, y, t), (random, _) = photos, plain.streams()
    model = tb.Classifier(resnet.module, mean=[0.2, 0.5, 0.7], std=0.5)

    def score(p):
        p = framed(random, p, 29, 32) if random.random() < 0.7 else p
        views = [p]
        for cell in random.sample(range(16), 9):
            keep = torch.zeros(32, 32)
            keep[cell // 4 * 8 : cell // 4 * 8 + 8, cell % 4 * 8 : cell % 4 * 8 + 8] = 1
            views.append(p * keep + model.mean * (1 - keep))
        return sum(map(ce(model, t, -1), views))

    expected = ascend(x, lambda d, m: blur(grad(score, x + d)))
    assert agreement(ours("everywhere", model, x, y, targets=t), expected) > 0.99


def test_bsr(resnet, photos):
    (x, y, _), (random, _) = photos, plain.streams()

    def strips(p, axis):
        weights = np.array([random.uniform(1, 2) for _ in range(3)])
        parts = p.tensor_split(np.round(32 * weights.cumsum() / weights.sum()).astype(int)[:2].tolist(), axis)
        return random.sample(parts, 3)

    def copy(p):
        first, second = random.sample((2, 3), 2)
        turned = [TF.rotate(s, random.uniform(-24, 24), InterpolationMode.BILINEAR) for s in strips(p, first)]
        return torch.cat([torch.cat(strips(s, second), second) for s in turned], first)

    expected = ascend(x, lambda d, m: grad(lambda p: sum(ce(resnet, y)(copy(p)) for _ in range(3)), x + d))
    assert agreement(ours("bsr", resnet, x, y, copies=3), expected) > 0.99


def test_mef(resnet, photos):
    (x, y, _), (_, rng), h = photos, plain.streams(), [0, 0, 0]

    def gradient(d, m):
        total = 0
        for k in range(3):
            u = torch.empty_like(x).uniform_(-2 * EPSILON, 2 * EPSILON, generator=rng)
            g = grad(ce(resnet, y), x + d + u + 0.15 * EPSILON * h[k])
            h[k], total = plain.unit(g) - 0.9 * h[k], total + g
        return total

    assert agreement(ours("mef", resnet, x, y, samples=3), ascend(x, gradient, momentum=0.5)) > 0.99


def zoom_sources(random, rng, count, size, ratio=1.9):
    """For each image and pixel, the row and column in 0..1 that it reads, and whether they are in its own block."""

    def uniform(*shape, low=0, high=1):
        return torch.empty(count, *shape).uniform_(low, high, generator=rng).numpy()

    down, across = random.choice([(2, 3), (3, 2)])
    zoom, heights, ys = (
        uniform(down, across, low=1 / ratio, high=ratio),
        uniform(down, low=0.3, high=1.3),
        uniform(down, across),
    )
    widths, xs = uniform(across, low=0.3, high=1.3), uniform(across, down)
    sources, inside = np.zeros((count, *size, 2)), np.zeros((count, *size), bool)
    for n, row, column in np.ndindex(inside.shape):
        place = (np.array([row, column]) + 0.5) / size
        edges = [np.r_[0, lengths[n].cumsum() / lengths[n].sum()] for lengths in (heights, widths)]
        i, j = (np.searchsorted(own, at) - 1 for own, at in zip(edges, place, strict=True))
        low, high = np.array([edges[0][i], edges[1][j]]), np.array([edges[0][i + 1], edges[1][j + 1]])
        centre = low + (high - low) * [ys[n, i, j], xs[n, j, i]]
        sources[n, row, column] = source = centre + (place - centre) / zoom[n, i, j]
        inside[n, row, column] = (low <= source).all() and (source <= high).all()
    return sources, inside


@pytest.mark.parametrize("surround", [True, False])
def test_block_zoom_resamples_as_scipy_does(surround, resnet, photos):
    x = photos[0][:, :, :, :24]
    [got] = BlockZoom(side=12, surround=surround)(x, job_for(resnet, x, photos[1]))
    sources, inside = zoom_sources(*plain.streams(), 4, (16, 12))
    assert 0.5 < inside.mean() < 0.99
    for n, channel in np.ndindex(4, 3):
        pixels = np.moveaxis(sources[n] * [32, 24] - 0.5, 2, 0)
        expected = scipy.ndimage.map_coordinates(x[n, channel].numpy(), pixels, order=1, mode="reflect")
        np.testing.assert_allclose(got[n, channel], expected * (inside[n] | surround), atol=1e-4)


class BlurredBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a):
        return a.clone()

    @staticmethod
    def backward(ctx, g):
        kernel = np.outer([1, 2, 1], [1, 2, 1])[None, None] / 16
        return torch.from_numpy(scipy.ndimage.convolve(g.numpy(), kernel, mode="constant"))


def softly_gated(block, x):
    """The sigmoid is the derivative of softplus."""
    z = block.bn1(block.conv1(x))
    width = 0.6 * z.detach().flatten(2).norm(dim=2)[..., None, None] / z[0, 0].numel() ** 0.5
    smooth = width * F.softplus(z / width)
    branch = block.bn2(block.conv2(smooth + (z.relu() - smooth).detach()))
    return (branch + (block.downsample(x) if block.downsample else x)).relu()


class TowardsWeakChannels(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a):
        ctx.strength = a.mean((2, 3), keepdim=True)
        return a.clone()

    @staticmethod
    def backward(ctx, g):
        typical = ctx.strength.mean(1, keepdim=True)
        weight = typical / (typical + ctx.strength)
        return g.clamp_min(0) * weight + g.clamp_max(0) * weight.mean(1, keepdim=True)


@pytest.mark.parametrize(("stages", "expected"), [(["0"] * 4, [3 / 4, -3 / 8, -9 / 16, 3 / 4]), (None, [1, -1, -1, 1])])
def test_weak_channels_by_hand(stages, expected, photos):
    net = nn.Sequential(nn.Conv2d(1, 4, (1, 4), bias=False), nn.Flatten(), nn.Linear(4, 2, bias=False)).eval()
    net[0].weight.data, net[2].weight.data[1] = torch.eye(4).view(4, 1, 1, 4), torch.tensor([-1.0, 1, 1, -1])
    net[0].bias = nn.Parameter(torch.tensor([1.0, -5, 5, 1]))
    x = torch.zeros(1, 1, 1, 4)
    job = job_for(tb.Classifier(net, stages=stages), x, photos[1][:1])
    got = Iterative(patches=[WeakChannels()], objectives=[Logit()]).gradient(replace(job, labels=job.labels * 0 + 1))
    # The magnitudes' mean is 3, so the weights are 3/4, 3/8, 3/8 and 3/4. The gradient would weaken the third channel.
    assert got(x).flatten().tolist() == pytest.approx(expected)


def test_the_odds_against_a_label_keep_their_gradient_when_the_model_is_sure():
    logits = torch.tensor([[200, math.log(3), 0]], requires_grad=True)
    LogitOrOdds().score(logits, torch.tensor([0]), None).backward()
    assert logits.grad[0].tolist() == pytest.approx([-1, 3 / 4, 1 / 4])


def test_soft_gates_by_hand(photos):
    net = nn.Sequential(nn.Flatten(), nn.Linear(2, 2, bias=False), nn.ReLU()).eval()
    net[1].weight.data = torch.tensor([[4.0, 0], [0, -28]])
    x = torch.full((1, 1, 1, 2), 0.5)
    job = job_for(tb.Classifier(net), x, photos[1][:1])
    got = Iterative(patches=[SoftGates(width=0.7)], objectives=[Logit()]).gradient(replace(job, labels=job.labels + 1))
    # The ReLU's input is (2, -14), whose root mean square is 10. The second unit is off, and still passes gradient.
    assert got(0 * x).flatten().tolist() == pytest.approx([0, 28 / (1 + math.exp(2))], rel=1e-4)


@pytest.mark.parametrize("targeted", [True, False])
def test_prism(targeted, resnet, photos):
    (x, y, t), (random, rng), net = (values[:2] for values in photos), plain.streams(), resnet.module
    got = ours("prism", resnet, x, y, targets=t if targeted else None, rounding=False)
    for layer in (
        net.maxpool,
        *(part for stage in (net.layer2, net.layer4) for part in (stage[0].conv1, stage[0].downsample)),
    ):
        layer.register_forward_pre_hook(lambda _, inputs: BlurredBackward.apply(inputs[0]))
    net.layer3[1].bn2.register_forward_hook(lambda _, inputs, branch: 0.65 * branch + 0.35 * branch.detach())
    # Three of the six ReLU layers. Each block calls its own twice, and only the first call follows no sum.
    for block in (*net.layer3, *net.layer4):
        block.forward = partial(softly_gated, block)
    net.layer4.register_forward_hook(lambda _, inputs, features: TowardsWeakChannels.apply(features))

    def score(p):
        sources, _ = zoom_sources(random, rng, 2, (32, 32), 1.9 if targeted else 1.3)
        grid = torch.from_numpy(sources).float().flip(3) * 2 - 1
        z = net(F.grid_sample(p, grid, padding_mode="reflection", align_corners=False))
        return z[range(2), t] if targeted else F.cross_entropy(z.double(), y, reduction="none")

    point, m = x, 0
    for _ in range(3):
        m = m + plain.unit(grad(score, point))
        point = (point + plain.STEP * m.sign()).clamp(x - EPSILON, x + EPSILON).clamp(0, 1)
    assert agreement(got, point) > 0.99


@pytest.mark.parametrize(("steps", "budgets"), [(1, 1), (30, 0.7), (960, 0.35)])
def test_prism_takes_shorter_steps_in_a_longer_run(steps, budgets):
    assert Plan("prism", {}, epsilon=EPSILON, steps=steps).step_size == pytest.approx(budgets * EPSILON)


def test_colour_jitter(resnet, photos):
    (x, y, _), (_, rng) = photos, plain.streams()
    s, c, b = torch.empty(3, len(x), 1, 1, 1).uniform_(0.7, 1.3, generator=rng)
    saturated = s * x + (1 - s) * x.mean(1, keepdim=True)
    [got] = ColourJitter()(x, job_for(resnet, x, y))
    torch.testing.assert_close(got, b * (c * saturated + (1 - c) * saturated.mean((1, 2, 3), keepdim=True)))


def test_skip_gradient_finds_both_branches_of_a_torchvision_vit(photos):
    torch.manual_seed(0)
    net = VisionTransformer(32, 8, 1, 2, 16, 16, num_classes=10).eval()
    nn.init.normal_(net.heads.head.weight)
    (x, y, _), block = photos, net.encoder.layers[0]
    got = ours("sgm", net, x, y, steps=1)
    for branch in (block.dropout, block.mlp):
        branch.register_forward_hook(lambda _, inputs, output: (output + output.detach()) / 2)
    assert agreement(got, ascend(x, lambda d, m: grad(ce(net, y), x + d), steps=1)) > 0.995
    assert agreement(got, x) < 0.5
