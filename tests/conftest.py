import os
import shlex
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # the suite runs in parallel, and exact repeats need equal threads

import pytest
import torch
from hypothesis import settings
from PIL import Image

import transfer_bench as tb
from transfer_bench.cli import run_command
from transfer_bench.data.module import ImageData

from .nets import seeded_resnet

torch.set_num_threads(1)
settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("quick")

FORMAT1 = Path(__file__).parent / "format1"
VGG, SENET = str(FORMAT1 / "vgg19.ckpt"), str(FORMAT1 / "senet.ckpt")
NETS = Path(__file__).parent / "nets.py"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def digits():
    data = ImageData("mnist-sample", batch_size=16, limit=16)
    return data.chunk(0).pixels / 255, torch.tensor(data.to_attack.images.labels)


@pytest.fixture(scope="session")
def vgg():
    return tb.load_model(VGG)


@pytest.fixture(scope="session")
def senet():
    return tb.load_model(SENET)


@pytest.fixture
def resnet():
    return seeded_resnet(0)


@pytest.fixture
def photos():
    """Four colour images on the 8-bit grid, with labels and targets."""
    images = torch.randint(256, (4, 3, 32, 32), generator=torch.Generator().manual_seed(1)) / 255
    return images, torch.tensor([0, 1, 2, 3]), torch.tensor([4, 5, 6, 7])


def save(pixels, path):
    """Write a CHW uint8 tensor as an image file."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).numpy()).save(path)


def cli(line, *words):
    run_command([*shlex.split(line), *map(str, words)])


def predict_args(line="", out="run"):
    """Seven digits in chunks of two; later flags win."""
    common = "predict --data.source mnist-sample --data.limit 7 --data.batch_size 2 --wandb disabled --model.attack mi"
    models = ["--model.surrogate", VGG, "--model.victims", f"[{VGG}, {SENET}]", "--model.epsilon", "0.2"]
    return [*common.split(), *models, *(["--out", out] if out else []), *shlex.split(line)]


def predict(line="", *words, out="run"):
    run_command([*predict_args(line, out), *map(str, words)])
    return tb.load_results(out or "runs").drop(columns="run")
