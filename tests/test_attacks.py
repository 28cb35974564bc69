"""Each attack against a peer library or a plain version of its formula."""

import itertools
import math

import numpy as np
import pytest
import scipy.fft
import scipy.ndimage
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

import transfer_bench as tb
from transfer_bench.attacks import blocks
from transfer_bench.attacks.features import CamDistance, FeatureImportance
from transfer_bench.attacks.gates import _soft_pool
from transfer_bench.attacks.gradcam import clean_cam
from transfer_bench.attacks.loop import Iterative
from transfer_bench.attacks.patches import FeatureDrop
from transfer_bench.attacks.plan import Plan
from transfer_bench.attacks.rules import Smooth
from transfer_bench.models.operations import blurred
from transfer_bench.models.surrogate import Surrogate

from . import plain
from .nets import seeded_resnet
from .plain import EPSILON, STEP, agreement, ascend, blur, ce, grad


def ours(name, model, images, labels, **settings):
    schedule = {} if name.startswith(("fgsm", "sensitive")) else {"steps": 3, "step_size": STEP}
    return tb.attack(name, model, images, labels, **{"epsilon": EPSILON, "precision": 32} | schedule | settings)


def job_for(model, images, labels):
    fixed = {"targeted": False, "norm": "linf", "rounding": False, "steps": 1, "step_size": None, "helpers": 0}
    return Plan("bim", {}, epsilon=EPSILON, **fixed).job(images, labels, None, [Surrogate(model, images, "32")], [], 0)


@pytest.mark.parametrize("targeted", [False, True])
@pytest.mark.parametrize("name", ["fgsm", "bim", "mi"])
def test_agrees_with_torchattacks(name, targeted, senet, digits):
    torchattacks = pytest.importorskip("torchattacks")
    (images, labels), targets = digits, (digits[1] + 3) % 10
    if name == "fgsm":
        peer, steps = torchattacks.FGSM(senet, eps=16 / 255), {}
    else:
        kind = torchattacks.BIM if name == "bim" else torchattacks.MIFGSM
        peer, steps = kind(senet, eps=16 / 255, alpha=STEP, steps=10), {"steps": 10}
    if targeted:
        peer.set_mode_targeted_by_label(quiet=True)
    got = ours(name, senet, images, labels, epsilon=16 / 255, targets=targets if targeted else None, **steps)
    assert agreement(got, peer(images, targets if targeted else labels)) >= 0.995
    assert agreement(got, images) < 0.6


def test_momentum_by_hand():
    class Bowl(nn.Module):
        """The label's logit falls fastest towards (0.56, 0.9)."""

        def forward(self, x):
            distance = (x.flatten(1) - torch.tensor([0.56, 0.9])).square().sum(1)
            return torch.stack([distance, 0 * distance], 1)

    def run(momentum):
        settings = {"epsilon": 0.5, "step_size": 0.05, "steps": 3, "rounding": False, "loss": "logit", "precision": 32}
        return tb.attack("mi", Bowl(), torch.full((1, 1, 1, 2), 0.5), [0], momentum=momentum, **settings).flatten()

    # The first pixel's normalised gradients are 0.261, 0.056 and -0.235: the third turns back, but their sum does not.
    assert run(0).tolist() == pytest.approx([0.55, 0.65])
    assert run(1).tolist() == pytest.approx([0.65, 0.65])


def test_ti_kernel_is_the_published_one(resnet, photos):
    impulse = torch.zeros(4, 3, 32, 32)
    impulse[0, 1, 10, 10] = 1
    smoothed = Smooth(size=5).wrap(lambda delta: impulse, job_for(resnet, *photos[:2]))(impulse)
    factor = torch.tensor([0.00665, 0.19423, 0.59826, 0.19423, 0.00665])
    torch.testing.assert_close(smoothed[0, 1, 8:13, 8:13], torch.outer(factor, factor), atol=1e-5, rtol=0)
    assert smoothed.sum() == pytest.approx(1)


@given(taps=st.sampled_from([1, 3, 5, 15]), size=st.tuples(st.integers(1, 20), st.integers(1, 20)))
def test_blurring_matches_scipy_even_past_the_edges(taps, size):
    maps, weights = torch.randn(2, 3, *size, dtype=torch.float64), torch.rand(taps).tolist()
    got = blurred(maps, weights)
    expected = scipy.ndimage.correlate(maps.numpy(), np.outer(weights, weights)[None, None], mode="constant")
    np.testing.assert_allclose(got, expected, atol=1e-12)


def test_ni_ti_si(resnet, photos):
    x, y, _ = photos
    loss = ce(resnet, y)
    expected = {
        "ni": ascend(x, lambda d, m: grad(loss, x + d + STEP * m)),
        "ti": ascend(x, lambda d, m: blur(grad(loss, x + d), 15)),
        "si": ascend(x, lambda d, m: sum(grad(loss, (x + d) / 2**i) / 2**i for i in range(5))),
    }
    for name, images in expected.items():
        assert agreement(ours(name, resnet, x, y), images) > 0.995, name


def test_pgd_starts_at_random(resnet, photos):
    x, y, _ = photos
    start = (x + torch.empty_like(x).uniform_(-1, 1, generator=plain.streams()[1]) * EPSILON).clamp(0, 1)
    moved = (start + STEP * grad(ce(resnet, y), start).sign()).clamp(x - EPSILON, x + EPSILON).clamp(0, 1)
    assert agreement(ours("pgd", resnet, x, y, steps=1, rounding=False), moved) > 0.995


def test_vmi(resnet, photos):
    (x, y, _), (_, rng) = photos, plain.streams()
    loss, variances = ce(resnet, y), [0]

    def gradient(d, m):
        g = grad(loss, x + d)
        noises = [torch.empty_like(x).uniform_(-1.5 * EPSILON, 1.5 * EPSILON, generator=rng) for _ in range(4)]
        variances.append(sum(grad(loss, x + d + u) for u in noises) / 4 - g)
        return g + variances[-2]

    assert agreement(ours("vmi", resnet, x, y, neighbours=4), ascend(x, gradient)) > 0.995


def test_pgn(resnet, photos):
    (x, y, _), (_, rng) = photos, plain.streams()
    loss = ce(resnet, y)

    def gradient(d, m):
        total = 0
        for _ in range(3):
            point = x + d + torch.empty_like(x).uniform_(-3 * EPSILON, 3 * EPSILON, generator=rng)
            first = grad(loss, point)
            total = total + first / 2 + grad(loss, point - STEP * plain.unit(first)) / 2
        return total

    assert agreement(ours("pgn", resnet, x, y, samples=3), ascend(x, gradient)) > 0.99


def poincare_triplet(z, y, t):
    z = z.double()
    u, v = z / z.abs().sum(1, keepdim=True), (1 - 1e-5) * F.one_hot(t, 10).double()
    distance = torch.acosh(1 + 2 * ((u - v) ** 2).sum(1) / ((1 - (u**2).sum(1)) * (1 - (v**2).sum(1))))
    c, rows = z.abs() / z.norm(dim=1, keepdim=True), range(len(z))
    return -(distance + 0.01 * (c[rows, y] - c[rows, t] + 0.007).clamp(0, 2.1))


@pytest.mark.parametrize("name", ["di", "dtmi", "logit", "potrip"])
def test_dtmi_and_its_losses(name, resnet, photos):
    (x, y, t), (random, _) = photos, plain.streams()
    losses = {"logit": lambda v: resnet(v)[range(4), t], "potrip": lambda v: poincare_triplet(resnet(v), y, t)}
    loss = losses.get(name, ce(resnet, t, -1))

    def gradient(d, m):
        view = plain.diverse(random, 32)
        g = grad(lambda p: loss(view(p)), x + d)
        return g if name == "di" else blur(g)

    expected = ascend(x, gradient, normalise=(lambda g: g) if name == "potrip" else plain.unit)
    assert agreement(ours(name, resnet, x, y, targets=t), expected) > 0.995


def test_su(resnet, photos):
    (x, y, t), (random, _), net = photos, plain.streams(), resnet.module

    def gradient(d, m):
        local, view = plain.crop(random, x, 0.1), plain.diverse(random, 32)

        def score(p):
            whole, part = view(x + p), view(local + p)
            cosine = F.cosine_similarity(net.to_stage3(whole).flatten(1), net.to_stage3(part).flatten(1))
            return (ce(net, t, -1)(whole) + ce(net, t, -1)(part)) / 2 + 5 * cosine

        return blur(grad(score, d))

    got = ours("su", resnet, x, y, targets=t, weight=5)
    assert agreement(got, ascend(x, gradient)) > 0.995
    assert agreement(got, ours("su", resnet, x, y, targets=t, weight=0)) < 0.95


def test_swfd(resnet, photos):
    (x, y, t), (random, rng), net = photos, plain.streams(), resnet.module
    salient = torch.zeros_like(x)
    for index, mask in enumerate(plain.cam_mask(net, x, y)):
        rows, columns = np.where(mask[0])
        box = x[index, :, rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
        height, width = (round(side * 32 / max(box.shape[1:])) for side in box.shape[1:])
        top, left = (32 - height) // 2, (32 - width) // 2
        enlarged = F.interpolate(box[None], (height, width), mode="bilinear")[0]
        salient[index, :, top : top + height, left : left + width] = enlarged
    assert not torch.equal(salient, x)

    def gradient(d, m):
        auxiliary, view = plain.crop(random, salient, 0.2), plain.diverse(random, 32)
        r = torch.empty(8, 16).normal_(1, 1.3, generator=rng)
        b = torch.empty(8, 16).uniform_(generator=rng) < 0.7

        def branch(images, rows):
            dropped = plain.feature_drop(net.to_stage3(view(images)), r[rows], b[rows])
            return -F.cross_entropy(net.head(net.layer4(dropped)), t, reduction="none")

        return blur(grad(lambda p: branch(x + p, slice(0, 8, 2)) + branch(auxiliary + p, slice(1, 8, 2)), d))

    assert agreement(ours("swfd", resnet, x, y, targets=t), ascend(x, gradient)) > 0.995


@pytest.mark.parametrize("keep", [0, 0.3, 0.7, 1])
def test_feature_drop_ranks_as_equation_8(keep):
    torch.manual_seed(0)
    features, r = torch.randn(5, 100, 3, 3), 1 + 1.3 * torch.randn(5, 100)
    features[0, :10] = features[1, 5:] = features[2] = 0  # with 90 live channels, 0.7 * 90 is 62.999... in floats
    kept = FeatureDrop(keep_ranked=keep).weakest(r * features.mean((2, 3)).abs())
    assert torch.equal(features * kept[:, :, None, None], plain.feature_drop(features, r, torch.ones(5, 100), keep))


def test_grad_cam(resnet, photos):
    x, y, _ = photos
    job, expected = job_for(resnet, x, y), plain.cam(resnet.module, x, y)
    assert expected.max() > 0
    torch.testing.assert_close(clean_cam(job, job.surrogates[0]), expected, atol=1e-6, rtol=1e-4)


def test_grad_cam_at_an_inner_layer(resnet, photos):
    (x, y, _), net = photos, resnet.module
    job, features = job_for(resnet, x, y), net.to_stage3(x)
    weights = grad(lambda a: net.head(net.layer4(a))[range(4), y], features).mean((2, 3), keepdim=True)
    expected = (weights * features).sum(1, keepdim=True).relu()
    torch.testing.assert_close(clean_cam(job, job.surrogates[0], "layer3"), expected, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("whose", ["own", "helper"])
def test_sensitive(whose, resnet, photos):
    x, y, _ = photos
    helpers = [seeded_resnet(3)] if whose == "helper" else []
    mask = plain.cam_mask([*helpers, resnet][0].module, x, y)
    assert 0.05 < mask.float().mean() < 0.95
    expected = (x + EPSILON * grad(ce(resnet, y), x * mask).sign()).clamp(0, 1)
    assert agreement(ours("sensitive", resnet, x, y, helpers=helpers), expected) > 0.995


def test_sensitive_fusion(resnet, photos):
    (x, y, _), helpers = photos, [seeded_resnet(3), seeded_resnet(4)]
    count = sum(plain.cam_mask(model.module, x, y).int() for model in [resnet, *helpers])
    draw = torch.empty(4, 1, 32, 32).uniform_(generator=plain.streams()[1])
    kept = (count == 3) | ((count == 2) & (draw < 0.5)) | ((count == 1) & (draw < 0.25))
    expected = (x + EPSILON * grad(ce(resnet, y), x * kept).sign()).clamp(0, 1)
    assert agreement(ours("sensitive-fusion", resnet, x, y, helpers=helpers), expected) > 0.995


def cam_distance(net, clean, images, labels):
    before = plain.cam(net, clean, labels).detach()
    peak = before.amax((1, 2, 3), keepdim=True)
    return (((plain.cam(net, images, labels) - before) / peak.where(peak > 0, 1)) ** 2).sum((1, 2, 3))


@pytest.mark.parametrize("name", ["ata", "ata-fusion"])
def test_ata(name, resnet, photos):
    x, y, _ = photos
    helpers = [seeded_resnet(3), seeded_resnet(4)] if name == "ata-fusion" else []

    def score(p):
        distances = [cam_distance(model.module, x, p, y) for model in [resnet, *helpers]]
        return ce(resnet, y)(p) + 2 * sum(distances) / len(distances)

    got = ours(name, resnet, x, y, helpers=helpers, weight=2)
    assert agreement(got, ascend(x, lambda d, m: grad(score, x + d), momentum=0)) > 0.99
    assert agreement(got, ours("bim", resnet, x, y)) < 0.95


def test_attention_gradient_matches_finite_differences(resnet, photos):
    x, y, _ = photos
    delta = 0.05 * torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
    gradient = Iterative(objectives=[CamDistance()]).gradient(job_for(resnet, x, y))(delta).double()
    net, x, point, way = resnet.module.double(), x.double(), (x + delta).double(), gradient / gradient.norm()
    slope = (cam_distance(net, x, point + 1e-6 * way, y) - cam_distance(net, x, point - 1e-6 * way, y)).sum() / 2e-6
    assert slope.item() > 1e-3
    assert gradient.norm().item() == pytest.approx(slope.item(), rel=1e-3)


def test_admix_mixes_with_another_class(resnet, photos):
    x, y = photos[0][:2], photos[1][:2]  # of two images, each can only take the other

    def gradient(d, m):
        return sum(grad(lambda p, i=i: ce(resnet, y)((p + 0.2 * x.flip(0)) / 2**i), x + d) for i in range(5))

    assert agreement(ours("admix", resnet, x, y), ascend(x, gradient)) > 0.995


def test_sia_operations(resnet, photos):
    job, block = job_for(resnet, *photos[:2]), photos[0][:, :, :10, :7]
    spectrum = scipy.fft.dctn(block.numpy(), axes=(2, 3), norm="ortho")
    spectrum[:, :, 6:] = spectrum[:, :, :, 5:] = 0
    low = blocks.OPERATIONS["low pass"](block, job)
    np.testing.assert_allclose(low, scipy.fft.idctn(spectrum, axes=(2, 3), norm="ortho"), atol=1e-5)
    torch.testing.assert_close(blocks.OPERATIONS["low pass"](block[:, :, :1, :1], job), block[:, :, :1, :1])
    assert torch.equal(blocks.OPERATIONS["turn"](block, job), block.rot90(2, (2, 3)))
    assert len(blocks.OPERATIONS) == 10


def test_sia_transforms_each_block_in_place(resnet, photos, monkeypatch):
    (x, y, _), (random, _) = photos, plain.streams()
    monkeypatch.setattr(blocks, "OPERATIONS", {"flip rows": blocks.OPERATIONS["flip rows"]})

    def copy(p):
        rows, columns = ([0, *sorted(random.sample(range(1, 32), 2)), 32] for _ in range(2))
        out = torch.zeros_like(p)
        for (top, bottom), (left, right) in itertools.product(itertools.pairwise(rows), itertools.pairwise(columns)):
            random.choice([0])
            out[:, :, top:bottom, left:right] = p[:, :, top:bottom, left:right].flip(2)
        return out

    expected = ascend(x, lambda d, m: grad(lambda p: ce(resnet, y)(copy(p)) + ce(resnet, y)(copy(p)), x + d))
    assert agreement(ours("sia", resnet, x, y, copies=2), expected) > 0.995


def test_sgm(resnet, photos):
    (x, y, _), block = photos, resnet.module.layer3[1]  # the only block that is not its stage's first
    got = ours("sgm", resnet, x, y)

    def damped(h):
        branch = block.bn2(block.conv2(block.bn1(block.conv1(h)).relu()))
        return (h + 0.2 * branch + 0.8 * branch.detach()).relu()

    block.forward = damped
    assert agreement(got, ascend(x, lambda d, m: grad(ce(resnet, y), x + d), momentum=0)) > 0.995


class SmoothReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a):
        ctx.save_for_backward(a)
        return a.relu()

    @staticmethod
    def backward(ctx, g):
        [a] = ctx.saved_tensors
        return g * a.sigmoid() * (1 + a * (1 - a.sigmoid()))


class SoftPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx, a):
        ctx.save_for_backward(a)
        return F.max_pool2d(a, 3, 2, 1)

    @staticmethod
    def backward(ctx, g):
        [a] = ctx.saved_tensors
        shares = (10 * F.unfold(a, 3, padding=1, stride=2).unflatten(1, (-1, 9))).softmax(2)
        return F.fold((shares * g.flatten(2)[:, :, None]).flatten(1, 2), a.shape[2:], 3, padding=1, stride=2)


def test_bpa(resnet, photos):
    (x, y, _), net = photos, resnet.module
    got = ours("bpa", resnet, x, y)
    net.maxpool.forward, net.layer3[1].relu.forward, net.layer4[0].relu.forward = (
        SoftPool.apply,
        *[SmoothReLU.apply] * 2,
    )
    assert agreement(got, ascend(x, lambda d, m: grad(ce(resnet, y), x + d))) > 0.995


def test_bpa_pool_survives_large_values_and_odd_sizes():
    values, pool = 500 * torch.rand(1, 2, 7, 7), nn.MaxPool2d(2, ceil_mode=True)
    assert torch.equal(_soft_pool(pool, values), pool(values))
    assert grad(lambda v: _soft_pool(pool, v), values).sum() == pytest.approx(2 * 16, abs=0.1)


@pytest.mark.parametrize("name", ["fia", "rpa"])
def test_feature_importance(name, resnet, photos):
    (x, y, _), net, (_, rng) = photos, resnet.module, plain.streams()
    job, patched = job_for(resnet, x, y), FeatureImportance(sides=[1, 3, 5, 7])

    def stage2(p):
        return net.layer2(net.layer1(net.maxpool(net.bn1(net.conv1(p)).relu())))

    weights = 0
    for copy in range(5):
        mask = patched.mask(job, copy) if name == "rpa" else torch.empty_like(x).uniform_(generator=rng) < 0.7
        weights = weights + grad(lambda a: net.head(net.layer4(net.layer3(a)))[range(4), y], stage2(x * mask))
    expected = ascend(x, lambda d, m: grad(lambda p: -weights * stage2(p), x + d))
    assert agreement(ours(name, resnet, x, y, copies=5), expected) > 0.995


@pytest.mark.parametrize(("copy", "side"), [(0, 1), (1, 3), (2, 5), (7, 7)])
def test_rpa_dims_three_tenths_of_whole_patches(copy, side, resnet, photos):
    dimmed = FeatureImportance(sides=[1, 3, 5, 7]).mask(job_for(resnet, *photos[:2]), copy) < 1
    patches = F.avg_pool2d(dimmed.float(), side).round(decimals=4)
    assert set(patches.unique().tolist()) == {0, 1}
    assert patches.sum((1, 2, 3)).tolist() == [round(0.3 * 3 * (32 // side) ** 2)] * 4
    assert dimmed.sum() == patches.sum() * side**2


def test_tap(resnet, photos):
    (x, y, _), net = photos, resnet.module
    net.bn1.forward = nn.BatchNorm2d.forward.__get__(net.bn1)  # no folding: a root's slope near 0 magnifies rounding

    def outputs(p):
        found = []
        for layer in (net.conv1, net.bn1, net.relu, net.maxpool):
            found.append(p := layer(p))
        for stage in (net.layer1, net.layer2, net.layer3, net.layer4):
            found += [p := block(p) for block in stage] + [p]
        return [a.sign() * (a.abs() + 1e-12).sqrt() for a in [*found, net.head(p)]]

    def score(d):
        moved = sum(((a - b) ** 2).sum() for a, b in zip(outputs(x + d), outputs(x), strict=True))
        return ce(net, y)(x + d).sum() + 0.005 * moved + 0.01 * F.avg_pool2d(d, 3, 3).abs().sum()

    expected = ascend(x, lambda d, m: grad(score, d), steps=2, momentum=0)
    assert agreement(ours("tap", resnet, x, y, steps=2), expected) > 0.98


def linear(classes, values):
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(values, classes)).requires_grad_(False)


@pytest.mark.parametrize("targeted", [False, True])
def test_cw_finds_the_distance_to_a_linear_boundary(targeted):
    model, x = linear(2, 16), 0.3 + 0.4 * torch.rand(3, 1, 4, 4)
    model[1].bias[0] -= (model(x) @ torch.tensor([1.0, -1])).mean()  # a boundary within reach of every pixel
    model[1].bias -= 50  # negative logits, which masking by zero would get wrong
    z, normal = model(x), model[1].weight[0] - model[1].weight[1]
    y = z.argmax(1)
    got = tb.attack("cw", model, x, y, targets=1 - y if targeted else None, steps=150, rounding=False, precision=32)
    assert (model(got).argmax(1) != y).all()
    torch.testing.assert_close(
        (got - x).flatten(1).norm(dim=1), (z[:, 0] - z[:, 1]).abs() / normal.norm(), rtol=0.05, atol=1e-3
    )


def test_cw_survives_rounding_and_moves_saturated_pixels(vgg, digits):
    x, y = digits[0][:2], digits[1][:2]
    got = tb.attack("cw", vgg, x, y, steps=40, rounds=2, constant=10, rate=0.2, precision=32)
    assert (vgg(got).argmax(1) != y).all()
    assert torch.equal(got, (got * 255).round() / 255)
    assert (got[x == 0] > 0).any()


@pytest.mark.filterwarnings("error:.*no gradient")
def test_cw_leaves_a_misclassified_image_alone_and_does_not_call_it_stuck():
    model, x = linear(2, 16), torch.rand(2, 1, 4, 4)
    assert torch.equal(tb.attack("cw", model, x, model(x).argmin(1), steps=2, rounds=1, precision=32), x)


def test_jsma_by_exhaustive_search():
    model, x = linear(4, 16), 0.5 * torch.rand(1, 1, 4, 4)
    label, target = model(x).argmax().item(), model(x).argmin().item()
    a = model[1].weight[target]
    b, expected, free = model[1].weight.sum(0) - a, x.flatten().clone(), set(range(16))
    for _ in range(math.ceil(0.5 * 16 / 2)):
        pairs = [(p, q) for p, q in itertools.combinations(free, 2) if a[p] + a[q] > 0 > b[p] + b[q]]
        if not pairs or model(expected[None]).argmax() == target:
            break
        pair = max(pairs, key=lambda pq: a[list(pq)].sum() * b[list(pq)].sum().abs())
        expected[list(pair)] = 1
        free -= set(pair)
    got = tb.attack("jsma", model, x, [label], targets=[target], gamma=0.5, rounding=False, precision=32)
    assert len(free) < 16
    torch.testing.assert_close(got.flatten(), expected)


def test_l2_step_follows_the_gradient(resnet, photos):
    x, y = photos[0] * 0.8 + 0.1, photos[1]
    g = grad(ce(resnet, y), x)
    expected = x + 0.3 * g / g.flatten(1).norm(dim=1)[:, None, None, None]
    torch.testing.assert_close(ours("fgsm", resnet, x, y, norm="l2", epsilon=0.3, rounding=False), expected)


def test_ensemble_averages_logits_over_input_sizes(resnet, photos):
    x, y, _ = photos
    small = tb.Classifier(seeded_resnet(3).module, input_size=20, mean=0.5, std=0.5)
    expected = ascend(x, lambda d, m: grad(ce(lambda p: (resnet(p) + small(p)) / 2, y), x + d))
    assert agreement(ours("mi", [resnet, small], x, y), expected) > 0.995
    assert agreement(ours("mi", tb.Ensemble([resnet, small]), x, y), expected) > 0.995


@pytest.mark.parametrize(
    ("name", "off", "base"),
    [
        ("mi", {"momentum": 0}, "bim"),
        ("ni", {"momentum": 0}, "bim"),
        ("pgd", {"random_start": False}, "bim"),
        ("di", {"probability": 0}, "mi"),
        ("ti", {"kernel": 1}, "mi"),
        ("si", {"copies": 1}, "mi"),
        ("vmi", {"radius": 0, "neighbours": 1}, "mi"),
        ("pgn", {"radius": 0, "samples": 1, "balance": 0}, "mi"),
        ("admix", {"strength": 0}, "si"),
        ("swfd", {"region": None, "keep_ranked": 1, "keep_random": 1}, "dtmi"),
        ("sensitive", {"threshold": -1}, "fgsm"),
        ("sgm", {"gamma": 1}, "bim"),
        ("ata", {"weight": 0}, "bim"),
        ("tap", {"weight": 0, "smoothness": 0}, "bim"),
    ],
)
def test_each_part_does_something_and_turns_off(name, off, base, resnet, photos):
    x, y, _ = photos
    expected = ours(base, resnet, x, y)
    assert agreement(ours(name, resnet, x, y, **off), expected) > 0.999
    assert agreement(ours(name, resnet, x, y), expected) < 0.99
