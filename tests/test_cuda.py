"""What only a GPU can show. These skip without one."""

import pytest
import torch

import transfer_bench as tb
from transfer_bench.catalog import ATTACKS

from .conftest import cli, predict
from .plain import agreement
from .test_api import run

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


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


def test_fit_learns(digits):
    flags = (
        "--model.arch senet --model.width 0.125 --trainer.max_epochs 3 --trainer.accelerator gpu --trainer.devices 1"
    )
    cli(f"fit --config mnist --data.source mnist-sample {flags} --wandb disabled --out net.ckpt")
    assert (tb.load_model("net.ckpt")(digits[0]).argmax(1) == digits[1]).sum() >= 14


def test_a_change_to_weights_on_the_gpu_is_seen(resnet, photos):
    model, images = resnet.cuda(), photos[0].cuda()
    before = tb.attack("fgsm", model, images, photos[1], loss="logit")
    model.module.fc.weight.data.neg_()
    assert agreement(tb.attack("fgsm", model, images, photos[1], loss="logit").cpu(), before.cpu()) < 0.05
