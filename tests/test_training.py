"""`lightning fit`."""

from pathlib import Path

import pytest
import torch
from lightning import Callback
from torch import nn
from torch.utils.data import TensorDataset
from torchvision.transforms.v2 import functional as TF

import transfer_bench as tb
from transfer_bench.catalog import ARCHITECTURES
from transfer_bench.data.batches import SharedBatches
from transfer_bench.data.module import ImageData
from transfer_bench.models import checkpoint
from transfer_bench.training.module import augment
from transfer_bench.training.muon import Muon

from .conftest import VGG, cli, save

QUICK = "fit --config mnist --data.source mnist-sample --data.limit 256"
QUICK += " --model.arch vgg19 --model.width 0.0625 --wandb disabled"


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_each_architecture_learns(arch):
    epochs = 6 if arch == "simplevit" else 2
    cli(
        f"{QUICK} --model.arch {arch} --data.size 12 --data.limit 1024 --data.batch_size 32 --model.shift 0",
        "--model.learning_rate=0.003",
        "--trainer.max_epochs",
        epochs,
    )
    path, test = Path(f"checkpoints/mnist-sample/{arch}.ckpt"), ImageData("mnist-sample", batch_size=1000, size=12)
    with torch.no_grad():
        guesses = tb.load_model(path)(test.chunk(0).pixels / 255).argmax(1)
    right = int((guesses == torch.tensor(test.to_attack.images.labels)).sum())
    assert right > 300  # chance is 100
    assert checkpoint.read(path)["training"]["test"] == {"correct": pytest.approx(right, abs=15), "images": 1000}


def test_augmentation_is_a_shift_and_a_flip_of_each_image():
    images = torch.randint(1, 256, (60, 3, 5, 7), dtype=torch.uint8)
    moves = [(top, left, flip) for top in range(3) for left in range(3) for flip in (False, True)]
    seen = set()
    for image, result in zip(images, augment(images, 1, True, torch.Generator().manual_seed(0)), strict=True):
        crops = {move: TF.crop(TF.pad(image, 1), *move[:2], 5, 7) for move in moves}
        [move] = [move for move, crop in crops.items() if torch.equal(crop.flip(2) if move[2] else crop, result)]
        seen.add(move)
    assert len(seen) > 14
    assert torch.equal(augment(images, 0, False, torch.Generator()), images)


def test_batches_hold_every_image_once_on_any_number_of_processes():
    data = TensorDataset(torch.arange(45))
    alone = [sorted(batch.tolist()) for batch in SharedBatches(data, 8, 0, 1)]
    shared = zip(*(SharedBatches(data, 8, rank, 3) for rank in range(3)), strict=True)
    assert [sorted(torch.cat(parts).tolist()) for parts in shared] == alone
    assert sorted(index for batch in alone for index in batch) == list(range(45))


def test_a_checkpoint_describes_its_model_whole():
    for index in range(90):
        pixels = torch.randint(60, (3, 20, 20), dtype=torch.uint8)
        pixels[index % 3] += 150
        save(pixels, f"colours/{['red', 'green', 'blue'][index % 3]}/{index}.png")
    cli(
        "fit --data.source colours --data.batch_size 9 --model.arch simplevit --model.width 0.0625"
        " --trainer.max_epochs 4 --wandb disabled"
    )
    model = "checkpoints/colours/simplevit.ckpt"
    assert tb.load_model(model).class_names == ["blue", "green", "red"]
    assert "test" not in checkpoint.read(Path(model))["training"]  # these images were all trained on
    Path("colours/blue").rename("elsewhere")
    cli(f"predict --data.source colours --data.limit 4 --model.attack fgsm --model.surrogate {model} --wandb disabled")
    records = tb.load_results("runs")
    assert records["label"].tolist() == records["clean_prediction"].tolist() == [1, 2, 1, 2]


class Stop(Callback):
    def on_train_batch_start(self, trainer, module, batch, index):
        if (trainer.current_epoch, index) == (1, 2):
            raise OSError("No space left on device")


def test_training_resumes_to_the_same_weights_and_overwrites_nothing(capsys):
    cli(f"{QUICK} --trainer.max_epochs 3 --out whole.ckpt")
    with pytest.raises(OSError, match="No space"):
        cli(f"{QUICK} --trainer.max_epochs 3 --out broken.ckpt --trainer.callbacks {__name__}.Stop")
    assert not Path("broken.ckpt").exists()
    with pytest.raises(tb.InputError, match="not a finished checkpoint"):
        tb.load_model("broken.fit/last.ckpt")
    with pytest.raises(tb.InputError, match="max_epochs was 3, now 2"):
        cli(f"{QUICK} --trainer.max_epochs 2 --out broken.ckpt")
    capsys.readouterr()
    cli(f"{QUICK} --trainer.max_epochs 3 --out broken.ckpt")
    assert "Epoch 0" not in capsys.readouterr().out
    assert tb.load_model("broken.ckpt").weights_sha256() == tb.load_model("whole.ckpt").weights_sha256()

    before = Path("whole.ckpt").read_bytes()
    cli(f"{QUICK} --trainer.max_epochs 3 --out whole.ckpt")
    assert "already trained" in capsys.readouterr().out
    with pytest.raises(tb.InputError, match=r"width was 0\.0625, now 0\.125"):
        cli(f"{QUICK} --trainer.max_epochs 3 --model.width 0.125 --out whole.ckpt")
    assert Path("whole.ckpt").read_bytes() == before


def test_a_failure_in_the_last_write_or_a_trial_run_spoils_nothing(monkeypatch):
    cli(f"{QUICK} --trainer.max_epochs 2 --out whole.ckpt")
    cli(f"{QUICK} --trainer.max_epochs 2 --out net.ckpt --trainer.fast_dev_run true")
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(checkpoint, "save", None)
        cli(f"{QUICK} --trainer.max_epochs 2 --out net.ckpt")
    cli(f"{QUICK} --trainer.max_epochs 2 --out net.ckpt")
    assert tb.load_model("net.ckpt").weights_sha256() == tb.load_model("whole.ckpt").weights_sha256()


def test_muon_learns_and_resumes():
    muon = f"{QUICK} --model.optimizer muon --model.learning_rate 0.03 --data.batch_size 16 --trainer.max_epochs 3"
    muon += " --data.size 12 --model.shift 0 --model.arch senet"
    cli(f"{muon} --out whole.ckpt")
    with pytest.raises(OSError, match="No space"):
        cli(f"{muon} --out broken.ckpt --trainer.callbacks {__name__}.Stop")
    cli(f"{muon} --out broken.ckpt")
    assert tb.load_model("broken.ckpt").weights_sha256() == tb.load_model("whole.ckpt").weights_sha256()
    assert checkpoint.read(Path("whole.ckpt"))["training"]["test"]["correct"] > 300  # chance is 100


def test_training_can_start_from_a_checkpoint():
    width = checkpoint.read(Path(VGG))["blueprint"]["width"]
    flags = f"{QUICK} --data.limit 16 --model.learning_rate 1e-9 --trainer.max_steps 1 --model.start_from {VGG}"
    cli(f"{flags} --model.width {width} --out next.ckpt")
    first, second = tb.load_model(VGG), tb.load_model("next.ckpt")
    torch.testing.assert_close([*second.parameters(), second.mean], [*first.parameters(), first.mean])
    assert checkpoint.read(Path("next.ckpt"))["training"]["settings"]["model"]["start_from"] == first.weights_sha256()
    with pytest.raises(tb.InputError, match="is not a senet"):
        cli(f"{flags} --model.arch senet")


def test_max_steps_alone_is_not_capped():
    flags = "--data.limit 8 --data.validation 0.002 --model.arch vgg19 --model.width 0.0625 --trainer.max_steps 12"
    cli(f"fit --data.source mnist-sample {flags} --wandb disabled --out net.ckpt")
    assert checkpoint.read(Path("net.ckpt"))["state_dict"]["stem.0.1.num_batches_tracked"] == 12


def test_bfloat16_is_the_default_where_it_is_native(monkeypatch):
    monkeypatch.setattr("transfer_bench.cli.fit.native_bfloat16", lambda device: True)
    for flags, expected in (("", "bf16-mixed"), ("--trainer.precision 32", "32-true")):
        cli(
            f"{QUICK} --model.arch fcanet --trainer.max_steps 1 --trainer.accelerator cpu"
            f" --data.limit 8 {flags} --out {expected}.ckpt"
        )
        assert checkpoint.read(Path(f"{expected}.ckpt"))["training"]["precision"] == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model.arch vgg91", "Did you mean 'vgg19'"),
        ("--data.source bare", "no labels"),
        ("--model.width 0", "above 0"),
    ],
)
def test_refusals(flags, message):
    for name in "abc":
        save(torch.zeros(1, 8, 8, dtype=torch.uint8), f"bare/{name}.png")
    with pytest.raises(tb.InputError, match=message):
        cli(f"{QUICK} {flags}")


def test_muon_steps_as_torchs_own_does():
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Conv2d(2, 6, 3), nn.Flatten(), nn.Linear(6, 20), nn.Linear(20, 3))
    matrices = [nn.Parameter(ours[index].weight.detach().flatten(1).clone()) for index in (0, 2)]
    head, before = nn.Parameter(ours[3].weight.detach().clone()), [matrix.detach().clone() for matrix in matrices]
    theirs = torch.optim.Muon(matrices, 0.03, weight_decay=0.2, momentum=0.7, adjust_lr_fn="match_rms_adamw")
    optimizers = Muon(ours, 0.03, fused=True), theirs, torch.optim.Adam([head], 0.03)
    for _ in range(3):
        for index, other in zip((0, 2, 3), [*matrices, head], strict=True):
            other.grad = torch.randn_like(other)
            ours[index].weight.grad = other.grad.view_as(ours[index].weight).clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours[3].weight, head)
    for index, matrix, start in zip((0, 2), matrices, before, strict=True):  # torch's works in bfloat16
        assert (ours[index].weight.flatten(1) - matrix).norm() < 0.05 * (matrix - start).norm()
