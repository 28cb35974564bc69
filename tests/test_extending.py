"""A user's own attacks, parts, architectures and defences, and the guides' commands."""

import random
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import torch

import transfer_bench as tb
from transfer_bench.attacks import Attack, Iterative, View
from transfer_bench.catalog import ATTACKS
from transfer_bench.cli import run_command
from transfer_bench.files import CONFIGS

from .conftest import NETS, VGG, cli, predict
from .nets import Fixed
from .test_api import CHEAP

ROOT = CONFIGS.parent


@pytest.mark.parametrize("name", ATTACKS)
def test_our_own_attacks_conform(name):
    tb.check_attack(name, **CHEAP.get(name, {}))


class Unseeded(View):
    def __call__(self, images, job):
        yield images + random.random()


class Unclipped(Attack):
    def run(self, job):
        yield job.threat.budget * job.threat.direction(torch.ones_like(job.images))


class NeverProjects(Attack):
    def default_step_size(self, threat, steps):
        return threat.budget / steps

    def run(self, job):
        way = job.threat.direction(0.5 - job.images)
        return (step * job.step_size * way for step in range(1, job.steps + 1))


class Meddles(Attack):
    def run(self, job):
        job.surrogates[0].rewrite(2, torch.relu)
        yield torch.zeros_like(job.images)


@pytest.mark.parametrize(
    ("attack", "laws"),
    [
        (Fixed(value=0.5), "Budget Range"),
        (Unclipped(), "Range"),
        (Iterative(views=[Unseeded()]), "Seeding"),
        (Meddles(), "Model"),
        (NeverProjects(), "Budget"),
    ],
)
def test_the_check_names_each_broken_law(attack, laws):
    with pytest.raises(AssertionError) as failure:
        tb.check_attack(attack)
    assert re.findall(r"(?m)^\w+", str(failure.value)) == laws.split()


def test_an_own_part_and_defence_in_predict():
    parts = f"{{name: mine, views: [{{'{ROOT}/examples/flips.py:Mirror': {{probability: 0}}}}], rules: [Momentum]}}"
    victims = f"[{VGG}, {{model: {VGG}, defences: ['{NETS}:Staircase']}}]"
    mine = predict("--model.attack", parts, "--model.victims", victims)
    assert set(mine["victim"]) == {VGG, f"{VGG} + Staircase"}
    assert mine["l2"].tolist() == predict(out="mi")["l2"].tolist()


def test_editing_an_own_attack_makes_another_run():
    shutil.copy(ROOT / "examples/flips.py", "mine.py")
    predict("--model.attack mine.py:flips --data.limit 1")
    Path("mine.py").write_text(Path("mine.py").read_text().replace("flip(3)", "flip(2)"))
    with pytest.raises(tb.InputError, match="code was"):
        predict("--model.attack mine.py:flips --data.limit 1")


def test_an_own_architecture_is_imported_only_when_named():
    arch = f"{NETS}:from_blueprint"
    cli(f"fit --data.source mnist-sample --data.limit 64 --model.arch {arch} --trainer.max_epochs 1 --wandb disabled")
    path = "checkpoints/mnist-sample/from_blueprint.ckpt"
    with pytest.raises(tb.InputError, match="If you trust it"):
        tb.load_model(path)
    assert tb.load_model(path, architecture=arch).stages == ("layer1", "layer2", "layer3", "layer4")


# What shrinks a documented command to a few seconds. Models trained so briefly may be near chance.
SHRINK = {
    "fit": "--data.limit 640 --data.batch_size 16 --model.width 0.0625"
    " --trainer.max_epochs 1 --model.learning_rate 0.005",
    "predict": "--data.limit 12 --model.check_accuracy false",
    "score": "--model.check_accuracy false",
    "audit": "--data.limit 10 --budgets [0.2] --minutes 0.5 --check_accuracy false --wandb disabled",
    "run": "--data.limit 4 --trainer.max_epochs 1 --trainer.limit_train_batches 2 --model.check_accuracy false"
    " --wandb disabled",
}
OUTPUTS = {"compare": "report/index.html", "audit": "runs/score-*/summary.csv", "new-attack": "runs/flips/index.html"}


@pytest.mark.parametrize("guide", OUTPUTS)
def test_a_guides_commands_run(guide, monkeypatch):
    monkeypatch.setattr("transfer_bench.estimate.Estimator._per_image", lambda *args, **kwargs: 2e-3)
    shutil.copytree(ROOT / "examples", "examples")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / f"docs/guides/{guide}.md").read_text("utf-8"), re.DOTALL)
    for line in "".join(blocks).replace("\\\n", "").splitlines():
        program, *args = shlex.split(line)
        if program == "python":
            runpy.run_path(args[0], run_name="__main__")
        else:
            shrink = SHRINK["predict"] if "--data.limit" in args and args[0] == "score" else SHRINK.get(args[0], "")
            run_command([*args, *shrink.split()])
    assert list(Path().glob(OUTPUTS[guide]))
    assert len((ROOT / "examples/flips.py").read_text().splitlines()) < 30
