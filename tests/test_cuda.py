"""What only a GPU can show. These skip without one."""

import copy
import random

import pytest
import torch
from torchvision import models

import transfer_bench as tb
from transfer_bench.catalog import ATTACKS
from transfer_bench.hardware import true_float32
from transfer_bench.models import replay
from transfer_bench.models.cudnn import CudnnConv2d
from transfer_bench.models.surrogate import Surrogate

from .conftest import cli, predict
from .nets import with_statistics
from .plain import agreement, grad
from .test_api import run
from .test_tuning import Tricky, usual

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture
def recordings(monkeypatch):
    made, record = [], torch.cuda.make_graphed_callables
    monkeypatch.setattr(torch.cuda, "make_graphed_callables", lambda *a, **k: made.append(1) or record(*a, **k))
    return made


@pytest.mark.parametrize("precision", ["32", "auto"])
@pytest.mark.parametrize("name", ATTACKS)
def test_every_attack_takes_its_device_from_the_images(name, precision, resnet, photos):
    images = photos[0].cuda()
    got = run(name, resnet, images, photos[1], epsilon=8 / 255, precision=precision)
    assert got.is_cuda and got.min() >= 0 and got.max() <= 1 and (got - images).abs().max() <= 8 / 255 + 1e-6
    assert not next(resnet.parameters()).is_cuda


def test_float32_agrees_with_the_cpu(senet, digits):
    on_gpu = tb.attack("fgsm", senet, digits[0].cuda(), digits[1], precision=32)
    assert agreement(on_gpu.cpu(), tb.attack("fgsm", senet, *digits, precision=32)) > 0.98


def test_predict_scores_as_the_cpu_does():
    gpu, cpu = (predict(f"--trainer.accelerator {kind} --trainer.devices 1", out=kind) for kind in ("gpu", "cpu"))
    assert gpu["clean_prediction"].tolist() == cpu["clean_prediction"].tolist()
    assert abs(gpu["success"].sum() - cpu["success"].sum()) <= 2


def test_fit_learns(digits, recordings):
    flags = (
        "--model.arch senet --model.width 0.125 --trainer.max_epochs 3 --trainer.accelerator gpu --trainer.devices 1"
    )
    cli(f"fit --config mnist --data.source mnist-sample {flags} --wandb disabled --out net.ckpt")
    assert (tb.load_model("net.ckpt")(digits[0]).argmax(1) == digits[1]).sum() >= 14
    assert recordings


@pytest.mark.parametrize(("precision", "error"), [("32", 0.01), ("bf16", 0.3)])
@pytest.mark.parametrize("side", [64, 75])
def test_fused_kernels_give_the_networks_own_gradient(side, precision, error, monkeypatch):
    torch.manual_seed(0)
    model, images = tb.Classifier(with_statistics(models.resnet18())).cuda(), torch.rand(3, 3, side, side).cuda()
    tuned, fused, kernel = Surrogate(model, images, precision), [], CudnnConv2d.kernel
    monkeypatch.setattr(CudnnConv2d, "kernel", lambda *given: fused.append(1) or kernel(*given))
    poison = [torch.full([size], torch.nan, device="cuda") for size in [*[1 << 17] * 64, 1 << 26]]
    del poison  # the kernels' outputs will be cut from it
    with true_float32():
        got, expected = (grad(lambda p, f=f: f(p)[:, 1], images) for f in (tuned, model))
    assert len(fused) == 17 and (got - expected).norm() < error * expected.norm()


def test_a_recording_serves_only_the_hooks_that_it_was_made_with(resnet, photos, recordings, monkeypatch):
    images, model = photos[0].cuda(), tb.Classifier(with_statistics(models.resnet18(num_classes=10)))
    attacks = [("mi", {}), ("sgm", {"gamma": 0.2}), ("sgm", {"gamma": 0.6}), ("bpa", {}), ("mi", {"loss": "logit"})]

    def made(model):
        return [tb.attack(name, model, images, photos[1], steps=2, precision=32, **own) for name, own in attacks]

    eager = made(copy.deepcopy(model))
    assert not recordings
    monkeypatch.setattr(replay, "PATIENCE", 0)
    assert min(agreement(a.cpu(), b.cpu()) for a, b in zip(made(model), eager, strict=True)) > 0.98
    assert len(recordings) == 4


@pytest.mark.parametrize(
    "body",
    [lambda n, x: usual(n, x) if x.mean() > 0.1 else n.conv(x), lambda n, x: usual(n, x) * (random.random() < 2)],
)
def test_a_network_that_decides_in_python_is_not_recorded(body, photos, recordings):
    tb.attack("mi", Tricky(body).eval(), photos[0].cuda(), photos[1], steps=8)
    assert not recordings
    tb.attack("mi", Tricky(usual).eval(), photos[0].cuda(), photos[1], steps=8)
    assert recordings


def test_a_change_to_weights_on_the_gpu_is_seen(resnet, photos):
    model, images = resnet.cuda(), photos[0].cuda()
    before = tb.attack("fgsm", model, images, photos[1], loss="logit")
    model.module.fc.weight.data.neg_()
    assert agreement(tb.attack("fgsm", model, images, photos[1], loss="logit").cpu(), before.cpu()) < 0.05
