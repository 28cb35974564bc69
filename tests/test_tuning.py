"""The tuned surrogate computes the user's function."""

import copy

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.optim.swa_utils import update_bn
from torchvision import models

import transfer_bench as tb
from transfer_bench.catalog import ARCHITECTURES
from transfer_bench.hardware import native_bfloat16
from transfer_bench.models import architectures, convolution, tuning
from transfer_bench.models.folding import foldable_pairs
from transfer_bench.models.inference import logits_of
from transfer_bench.models.surrogate import Surrogate

from .nets import with_statistics
from .plain import grad

x86 = pytest.mark.skipif(not convolution.available(torch.device("cpu")), reason="needs oneDNN on x86")


@pytest.fixture(autouse=True, scope="module")
def packed_however_small():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(convolution, "MIN_PRODUCTS", 0)
        patch.setattr(convolution, "MIN_LINEAR_WEIGHTS", 0)
        yield


def assert_same_function(net, images, example=None):
    model = tb.Classifier(net)
    tuned = Surrogate(model, images if example is None else example, "32")
    torch.testing.assert_close(tuned(images), model(images), rtol=1e-3, atol=1e-4 * model(images).abs().max().item())
    expected, got = (grad(lambda p, f=f: f(p)[:, 1], images) for f in (model, tuned))
    assert (got - expected).norm() < 0.02 * expected.norm()
    return tuned


def norms(tuned):
    return sum(isinstance(layer, nn.BatchNorm2d) for layer in tuned.classifier.modules())


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_our_architectures_fold(arch):
    torch.manual_seed(0)
    net = with_statistics(architectures.build(architectures.Blueprint(arch, 0.125, 10, 3, (32, 32))))
    assert norms(assert_same_function(net, torch.rand(2, 3, 32, 32))) == (8 if arch == "senet" else 0)


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (models.resnet18, 0),
        (models.mobilenet_v3_small, 0),
        (lambda: timm.create_model("resnet10t"), 0),
        (lambda: timm.create_model("mobilenetv3_small_050"), 0),
        (lambda: models.DenseNet(8, (2, 2, 2, 2), 16), 12),  # BatchNorm that comes before its convolution stays
    ],
)
def test_library_networks_fold(build, left):
    torch.manual_seed(0)
    net = with_statistics(build())
    update_bn([torch.rand(8, 3, 65, 65)], net)  # or activations grow until rounding alone turns the gradient
    assert norms(assert_same_function(net, torch.rand(2, 3, 65, 65))) == left


class Tricky(nn.Module):
    def __init__(self, body, conv=None, norm=None):
        super().__init__()
        self.body, self.other, self.fc = body, nn.BatchNorm2d(3), nn.Linear(3, 4)
        self.conv, self.norm = conv or nn.Conv2d(3, 3, 3, padding=1), norm or nn.BatchNorm2d(3)

    def forward(self, x):
        return self.fc(self.body(self, x).tanh().mean((2, 3)))


def usual(net, x):
    return net.norm(net.conv(x))


def hooked():
    conv = nn.Conv2d(3, 3, 3)
    conv.register_forward_hook(lambda layer, inputs, output: output.relu())
    return conv


UNSAFE = {
    "output used twice": lambda: Tricky(lambda n, x: n.norm(y := n.conv(x)) + y),
    "shared convolution": lambda: Tricky(lambda n, x: usual(n, x) + n.other(n.conv(1 - x))),
    "shared norm": lambda: Tricky(lambda n, x: usual(n, x) + n.norm(x)),
    "activation between": lambda: Tricky(lambda n, x: n.norm(n.conv(x).relu_())),
    "weights read": lambda: Tricky(lambda n, x: usual(n, x) + F.conv2d(x, n.conv.weight, padding=1)),
    "statistics read": lambda: Tricky(lambda n, x: usual(n, x) * n.norm.running_var.sum()),
    "branch on the input": lambda: Tricky(lambda n, x: usual(n, x) if x.mean() < 0.1 else n.conv(x)),
    "standardised weights": lambda: Tricky(usual, conv=timm.layers.StdConv2d(3, 3, 3)),
    "hook": lambda: Tricky(usual, conv=hooked()),
    "weight norm": lambda: Tricky(usual, conv=nn.utils.parametrizations.weight_norm(nn.Conv2d(3, 3, 3))),
    "old weight norm": lambda: Tricky(usual, conv=nn.utils.weight_norm(nn.Conv2d(3, 3, 3))),
    "batch statistics": lambda: Tricky(usual, norm=nn.BatchNorm2d(3, track_running_stats=False)),
}


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize("case", UNSAFE)
def test_unsafe_folds_are_left_alone(case):
    torch.manual_seed(0)
    net = with_statistics(UNSAFE[case]())
    assert foldable_pairs(net) == []
    assert_same_function(net, torch.rand(3, 3, 8, 8), example=torch.zeros(1, 3, 8, 8))


@pytest.mark.parametrize("affine", [True, False])
def test_the_usual_pair_folds(affine):
    net = with_statistics(Tricky(usual, norm=nn.BatchNorm2d(3, affine=affine)))
    assert foldable_pairs(net) == [("conv", "norm")]
    assert norms(assert_same_function(net, torch.rand(3, 3, 8, 8))) == 1


def test_a_forward_that_needs_contiguous_memory_gets_it():
    net = with_statistics(Tricky(lambda n, x: usual(n, x).view(x.shape[0], -1).view(x.shape)))
    assert norms(assert_same_function(net, torch.rand(3, 3, 8, 8))) == 1


def test_a_view_that_fails_only_on_several_images_is_seen():
    net = with_statistics(Tricky(lambda n, x: usual(n, x).view(3 * x.shape[0], 8, 8).view(x.shape)))
    assert_same_function(net, images := torch.rand(3, 3, 8, 8))
    torch.testing.assert_close(logits_of(tb.Classifier(net), images), net(images))


def test_a_folded_layer_gives_its_own_output_when_asked(resnet, photos):
    features = Surrogate(resnet, photos[0], "32").trace(photos[0], ["bn1", "conv1"]).features
    torch.testing.assert_close(features["conv1"], resnet.module.conv1(photos[0]))
    torch.testing.assert_close(features["bn1"], resnet.module.bn1(features["conv1"]))


@x86
@given(
    channels=st.sampled_from([(1, 8), (3, 16), (12, 20), (64, 64), (64, 80)]),
    kernel=st.sampled_from([(1, 1), (3, 3), (3, 3), (2, 2), (7, 7), (1, 7), (4, 3)]),
    stride=st.sampled_from([1, 1, 2, 3]),
    padded=st.booleans(),
    size=st.tuples(st.integers(7, 19), st.integers(7, 19)),
    bias=st.booleans(),
)
def test_frozen_convolutions_match_float64(channels, kernel, stride, padded, size, bias):
    check_convolution(nn.Conv2d(*channels, kernel, stride, [k // 2 * padded for k in kernel], bias=bias), size)


@x86
@pytest.mark.parametrize("size", [(8, 8), (7, 14), (13, 5), (2, 2)])
def test_winograd_and_stem_match_float64(size):
    check_convolution(nn.Conv2d(64, 96, 3, padding=1), size)
    check_convolution(nn.Conv2d(3, 8, 7, 2, 3), size)
    check_convolution(nn.Conv2d(8, 8, 1, 2), size)


@x86
@pytest.mark.parametrize("shape", [(1, 1, 20), (3, 7, 20), (2, 4, 5, 20)])
def test_frozen_linear_layers_match_float64(shape):
    layer, x, weights = nn.Linear(20, 33).requires_grad_(False), torch.randn(shape), torch.randn(*shape[:-1], 33)
    convolution.speed_up(layer)
    assert isinstance(layer, convolution.FrozenLinear)
    torch.testing.assert_close(layer(x), (x.double() @ layer.weight.double().T + layer.bias).float())
    expected = (weights.double() @ layer.weight.double()).float()
    torch.testing.assert_close(grad(lambda p: layer(p).mul_(weights), x), expected)


def check_convolution(conv, size):
    conv.requires_grad_(False)
    convolution.speed_up(conv)
    assert isinstance(conv, convolution.FrozenConv2d)

    def exact(x):
        return F.conv2d(
            x, conv.weight.double(), conv.bias if conv.bias is None else conv.bias.double(), conv.stride, conv.padding
        )

    for count in (3, 1):
        x = torch.randn(count, conv.in_channels, *size)
        weights = torch.randn_like(conv(x))
        torch.testing.assert_close(conv(x).double(), exact(x.double()), atol=2e-5, rtol=0)
        expected = grad(lambda p, w=weights: exact(p) * w, x.double())
        got = grad(lambda p, w=weights: conv(p).mul_(w), x)  # in place, as a ReLU would be
        torch.testing.assert_close(got.double(), expected, atol=5e-5, rtol=0)


@x86
@pytest.mark.parametrize("native", {False, native_bfloat16(torch.device("cpu"))})
@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(64, 64, 3, 1, 1),
        nn.Conv2d(3, 8, 7, 2, 3),
        nn.Conv2d(8, 8, 1, 2),
        nn.Conv2d(8, 8, 3, 2),
        nn.Linear(13, 9),
    ],
    ids=str,
)
def test_frozen_bfloat16_layers_round_only_their_results(layer, native, monkeypatch):
    monkeypatch.setattr(convolution, "native_bfloat16", lambda device: native)
    layer = copy.deepcopy(layer)
    x = torch.randn(3, getattr(layer, "in_channels", 2), 12, 13).bfloat16()
    exact = copy.deepcopy(layer.requires_grad_(False).bfloat16()).double()
    convolution.speed_up(layer)
    assert type(layer) is not type(exact)
    weights, close = torch.randn_like(layer(x)), {"atol": 1e-5, "rtol": 2**-8}
    torch.testing.assert_close(layer(x).double(), exact(x.double()), **close)
    expected = grad(lambda p: exact(p) * weights, x.double())
    torch.testing.assert_close(grad(lambda p: layer(p) * weights, x).double(), expected, **close)


@x86
@pytest.mark.parametrize(("dtype", "packed"), [(torch.bfloat16, True), (torch.float32, False)])
def test_small_layers_are_packed_only_to_emulate_bfloat16(dtype, packed, monkeypatch):
    monkeypatch.setattr(convolution, "native_bfloat16", lambda device: False)
    monkeypatch.setattr(convolution, "MIN_PRODUCTS", 10**6)
    monkeypatch.setattr(convolution, "MIN_LINEAR_WEIGHTS", 10**6)
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Linear(6, 2)).requires_grad_(False).to(dtype)
    convolution.speed_up(network)
    network(torch.rand(2, 3, 8, 8).to(dtype))
    assert ["forward_kernel" in vars(layer) for layer in network] == [packed, packed]


def test_bfloat16_keeps_the_gradients_direction(resnet, photos):
    tuned = Surrogate(resnet, photos[0], "bf16")
    assert {parameter.dtype for parameter in tuned.classifier.parameters()} == {torch.bfloat16}
    got, expected = (grad(lambda p, f=f: f(p)[:, 1], photos[0]) for f in (tuned, resnet))
    assert got.dtype == torch.float32
    assert 0.8 < F.cosine_similarity(got.flatten(), expected.flatten(), 0) < 0.999999


@pytest.mark.parametrize(("native", "chosen"), [(True, "bf16"), (False, "32")])
def test_auto_follows_the_hardware(native, chosen, resnet, photos, monkeypatch):
    monkeypatch.setattr(tuning, "native_bfloat16", lambda device: native)
    assert Surrogate(resnet, photos[0]).precision == chosen


def test_a_network_that_cannot_run_in_bfloat16(monkeypatch):
    monkeypatch.setattr(tuning, "native_bfloat16", lambda device: True)
    model, x = tb.Classifier(Tricky(lambda n, x: usual(n, x.float()))), torch.rand(2, 3, 8, 8)
    assert Surrogate(model, x).precision == "32"
    with pytest.raises(tb.InputError, match="bfloat16"):
        Surrogate(model, x, "bf16")
