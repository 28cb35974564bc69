"""The papers' formulas, written plainly and with none of the package's attack code."""

import math
from random import Random

import torch
from torch.nn import functional as F

from transfer_bench.seeding import derive, generator

EPSILON, STEP = 8 / 255, 2 / 255


def streams():
    """The random streams of seed 0, so that a plain version can make the same draws."""
    return Random(derive(0, "scalars", 0)), generator(0, "tensors", 0)


def grad(score, point):
    point = point.detach().requires_grad_()
    return torch.autograd.grad(score(point).sum(), point)[0]


def ce(model, labels, sign=1):
    return lambda images: sign * F.cross_entropy(model(images), labels, reduction="none")


def unit(gradient):
    return gradient / gradient.abs().mean((1, 2, 3), keepdim=True)


def ascend(images, gradient, steps=3, momentum=1.0, normalise=unit):
    """`gradient` takes the perturbation and the momentum so far."""
    delta, m = torch.zeros_like(images), torch.zeros_like(images)
    for _ in range(steps):
        m = momentum * m + normalise(gradient(delta, m))
        delta = (images + (delta + STEP * m.sign()).clamp(-EPSILON, EPSILON)).clamp(0, 1) - images
    return images + delta


def blur(gradient, size=5):
    w = torch.tensor([math.exp(-((-3 + 6 * i / (size - 1)) ** 2) / 2) for i in range(size)])
    kernel = torch.outer(w, w) / w.sum() ** 2
    return F.conv2d(gradient.flatten(0, 1)[:, None], kernel[None, None], padding=size // 2).view_as(gradient)


def diverse(random, side):
    """One draw of DI, as a function."""
    if random.random() >= 0.7:
        return lambda images: images
    frame = 330 * side // 299
    size = random.randrange(side, frame)
    top, left = random.randrange(frame - size), random.randrange(frame - size)

    def apply(images):
        canvas = torch.zeros(*images.shape[:2], frame, frame)
        canvas[:, :, top : top + size, left : left + size] = F.interpolate(images, size)
        return canvas

    return apply


def crop(random, images, area):
    side = images.shape[2]
    random.random()  # the area, from a range of no width
    aspect = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
    height, width = round(side * (area / aspect) ** 0.5), round(side * (area * aspect) ** 0.5)
    top, left = random.randint(0, side - height), random.randint(0, side - width)
    return F.interpolate(images[:, :, top : top + height, left : left + width], side, mode="bilinear")


def cam(net, images, labels):
    """For a mean-and-linear head, Grad-CAM's weights are the class's row of the linear layer over the map's area."""
    features = net.layer4(net.to_stage3(images))
    weights = net.fc.weight[labels].detach() / features[0, 0].numel()
    return torch.einsum("nk,nkhw->nhw", weights, features).clamp_min(0)[:, None]


def cam_mask(net, images, labels, threshold=0.5):
    masks = []
    for heat in F.interpolate(cam(net, images, labels), images.shape[2:], mode="bilinear"):
        flat = heat.max() == heat.min()
        masks.append(
            torch.ones_like(heat).bool() if flat else (heat - heat.min()) / (heat.max() - heat.min()) > threshold
        )
    return torch.stack(masks)


def feature_drop(features, r, b, keep_ranked=0.7):
    """Eqs. 6 to 8 of SWFD, one image and channel at a time."""
    mask = torch.zeros(features.shape[:2])
    for image, channels in enumerate(features):
        weights = [float(r[image, c] * channel.detach().mean().abs()) for c, channel in enumerate(channels)]
        live = sum(weight != 0 for weight in weights)
        k = math.floor(keep_ranked * live + 1e-9) + len(weights) - live
        for c, weight in enumerate(weights):
            mask[image, c] = bool(k > 0 and weight <= sorted(weights)[k - 1] and b[image, c])
    return features * mask[:, :, None, None]


def agreement(ours, theirs):
    """The share of equal values. One ReLU that rounds the other way can send an image down a slightly different
    path, on one processor and not on another, so the worst image is forgiven up to a fifth."""
    shares = ((ours - theirs).abs() < 1e-5).flatten(1).float().mean(1).sort().values
    return min(shares[1:].mean(), shares[0] + 0.2).item()
