"""`lightning predict`, in one process."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import yaml
from filelock import FileLock
from lightning import Trainer
from PIL import Image
from torch.nn import functional as F
from wandb.proto.wandb_internal_pb2 import Record

import transfer_bench as tb
from transfer_bench.data.module import ImageData
from transfer_bench.evaluation.module import TransferEvaluation
from transfer_bench.reporting import dashboard
from transfer_bench.runs import RunFolder

from .conftest import NETS, SENET, VGG, cli, predict, save
from .nets import TinyResNet


def png(path):
    return torch.tensor(np.atleast_3d(Image.open(path))).permute(2, 0, 1) / 255


def test_records_are_what_the_saved_images_give(vgg, senet, digits):
    records = predict("--model.steps [2,5] --model.step_size 1.6/255 --model.epsilon 7/255 --save_images true")
    assert {path.name for path in Path("run").iterdir()} == {
        ".lock",
        "config.yaml",
        "run.json",
        "records.parquet",
        "probes.parquet",
        "summary.csv",
        "images",
    }
    assert len(records) == 7 * 2 * 2 and not records.duplicated(["image_id", "victim", "step"]).any()
    assert set(records["attack"]) == {"mi"} and set(records["epsilon"]) == {7 / 255} and records["target"].isna().all()
    assert records.groupby("step")["linf"].max().to_dict() == {2: 3 / 255, 5: 7 / 255}
    assert records.groupby("step")["passes"].mean().to_dict() == {2: 2, 5: 5}
    for name, model in ((VGG, vgg), (SENET, senet)):
        last = records[(records["step"] == 5) & (records["victim"] == name)]
        saved, clean = torch.stack([png(f"run/images/{image}.png") for image in last["image_id"]]), digits[0][:7]
        assert last["prediction"].tolist() == model(saved).argmax(1).tolist()
        assert last["clean_prediction"].tolist() == model(clean).argmax(1).tolist()
        assert last["label"].tolist() == digits[1][:7].tolist()
        np.testing.assert_allclose(last["l2"], (saved - clean).flatten(1).norm(dim=1), rtol=1e-5)
        assert set(last["white_box"]) == {name == VGG}


def test_plain_timm_gives_the_recorded_predictions_and_each_model_resizes_inside():
    torch.manual_seed(0)
    nets = {name: timm.create_model(name, num_classes=50).eval() for name in ("test_vit", "test_resnet")}
    specs = {name: {"model": f"timm/{name}", "weights": f"{name}.pt", "args": {"num_classes": 50}} for name in nets}
    for name, net in nets.items():
        torch.save(net.state_dict(), f"{name}.pt")
    for index in range(4):
        save((F.interpolate(torch.rand(1, 3, 3, 3), 75)[0] * 255).byte(), f"photos/{index}.jpg")
    flags = "--data.source photos --model.attack dtmi --model.epsilon 16/255 --model.steps 3 --save_images true"
    records = predict(
        flags, "--model.surrogate", json.dumps(specs["test_vit"]), "--model.victims", json.dumps([*specs.values()])
    )
    saved = torch.stack([png(f"run/images/{index}.png") for index in range(4)])
    assert (saved - torch.stack([png(f"photos/{index}.jpg") for index in range(4)])).abs().max() == pytest.approx(
        16 / 255
    )
    for name, net in nets.items():
        inputs = F.interpolate(saved, 160, mode="bilinear", antialias=True) if name == "test_vit" else saved
        mean, std = (torch.tensor(net.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
        assert (
            records[records["victim"] == f"{name}.pt"]["prediction"].tolist()
            == net((inputs - mean) / std).argmax(1).tolist()
        )
    own = records[records["white_box"]]
    assert own["label"].tolist() == own["clean_prediction"].tolist()  # bare images take the surrogate's class
    assert (own["prediction"] != own["label"]).any()
    models = RunFolder(Path("run")).manifest()["settings"]["models"]
    assert [model["input_size"] for model in models.values()] == [[160, 160], None]


def test_python_gives_the_same_images(vgg, digits):
    records = predict("--model.attack swfd --data.batch_size 7 --seed_everything 5 --save_images true")
    saved = torch.stack([png(f"run/images/{image}.png") for image in records["image_id"].unique()])
    assert torch.equal(saved, tb.attack("swfd", vgg, digits[0][:7], digits[1][:7], epsilon=0.2, seed=5))


def test_the_whole_recipe_is_printed_and_stored_and_the_config_runs_again(capsys):
    records = predict("--model.attack dtmi --model.options.kernel 3 --model.epsilon 0.031")
    shown, stored = capsys.readouterr().out, RunFolder(Path("run")).manifest()["settings"]
    assert all(
        part in shown for part in ("Diverse(probability=0.7", "Smooth(size=3)", "Momentum(decay=1.0", "rounded down")
    )
    assert stored["recipe"]["Iterative"]["rules"][0] == {"Smooth": {"size": 3}}
    assert (set(records["epsilon"]), set(records["budget"])) == ({0.031}, {7 / 255})
    cli("predict --config run/config.yaml --out again")
    assert Path("again/records.parquet").read_bytes() == Path("run/records.parquet").read_bytes()


@pytest.mark.parametrize("rule", ["next", "least-likely", "random", "targets.csv"])
def test_targets(rule, vgg, digits):
    ids = ImageData("mnist-sample", limit=7).to_attack.images.ids
    Path("targets.csv").write_text("image,target\n" + "".join(f"{name}.png,9\n" for name in reversed(ids)))
    flags = f"--model.targeted true --model.targets {rule} --model.steps 20 --model.epsilon 0.4 --model.victims {VGG}"
    records = predict(flags)
    expected = {
        "next": list(range(1, 8)),
        "least-likely": vgg(digits[0][:7]).argmin(1).tolist(),
        "targets.csv": [9] * 7,
    }
    if rule == "random":
        expected[rule] = predict(f"{flags} --data.batch_size 5 --model.steps 1", out="other")["target"].tolist()
        assert (records["target"] != records["label"]).all() and (records["target"] - records["label"]).nunique() > 2
    assert records["target"].tolist() == expected[rule]
    assert records["success"].tolist() == (records["prediction"] == records["target"]).tolist()
    assert records["success"].sum() >= 4


def test_every_model_touched_is_white_box_under_any_name():
    shutil.copy(SENET, "copy.ckpt")
    victims = f"--model.victims [{VGG},copy.ckpt]"
    assert predict(f"{victims} --model.attack sensitive --model.helpers [{SENET}]", out="a")["white_box"].all()
    assert predict(f"{victims} --model.surrogate [{VGG},{SENET}]", out="b")["white_box"].all()


def test_a_run_resumes_and_redoes_nothing(monkeypatch):
    whole = predict("--model.attack pgd", out="whole")
    with pytest.raises(tb.InputError, match="No run has finished"):
        predict("--model.attack pgd --trainer.limit_predict_batches 3")
    assert not Path("run/records.parquet").exists()
    done, step = [], TransferEvaluation.predict_step
    monkeypatch.setattr(
        TransferEvaluation, "predict_step", lambda self, chunk: done.append(chunk.index) or step(self, chunk)
    )
    for _ in range(2):
        pd.testing.assert_frame_equal(predict("--model.attack pgd"), whole)
    assert done == [3]


@pytest.mark.parametrize("failing", range(1, 11, 3))
def test_a_full_disk_loses_nothing(failing, monkeypatch):
    flags = "--model.attack noise --data.limit 3 --save_images true"
    whole, writes = predict(flags, out="whole"), []

    def fsync(descriptor):
        writes.append(descriptor)
        if len(writes) == failing:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", fsync)
    with pytest.raises(OSError, match="No space"):
        predict(flags)
    assert not RunFolder(Path("run")).finished
    pd.testing.assert_frame_equal(predict(flags), whole)
    assert len(list(Path("run/images").iterdir())) == 3


def test_a_folder_is_never_mixed_or_overwritten():
    shutil.copy(VGG, "model.ckpt")
    flags = "--model.attack fgsm --model.surrogate model.ckpt"
    predict(flags)
    before = Path("run/records.parquet").read_bytes()
    changes = {
        "--model.epsilon 0.4": "epsilon was 0.2, now 0.4",
        "--data.offset 1": "data.sha256",
        "--seed_everything 1": "seed",
    }
    for change, message in changes.items():
        with pytest.raises(tb.InputError, match=message):
            predict(f"{flags} {change}")
    shutil.copy(SENET, "model.ckpt")
    with pytest.raises(tb.InputError, match=r"model\.ckpt\.sha256 was"):
        predict(flags)
    assert Path("run/records.parquet").read_bytes() == before
    Path("mine/images").mkdir(parents=True)
    with pytest.raises(tb.InputError, match="not a run folder"):
        predict(out="mine")
    Path("busy").mkdir()
    with FileLock("busy/.lock"), pytest.raises(tb.InputError, match="Another run is writing"):
        predict(out="busy")


def test_a_plain_trainer_attacks():
    module = TransferEvaluation("mi", VGG, epsilon=0.3)
    trainer = Trainer(logger=False, accelerator="cpu", enable_progress_bar=False)
    [outcome] = trainer.predict(module, datamodule=ImageData("mnist-sample", limit=7))
    records = outcome.records.to_pandas()
    assert (records["prediction"] != records["label"]).all() and (records["clean_prediction"] == records["label"]).any()


def test_an_attack_from_the_users_file_is_held_to_the_budget():
    assert set(predict(f"--model.attack {NETS}:Fixed --model.options.value 5")["linf"]) == {0.2}


def test_the_progress_bar_moves_within_a_chunk(monkeypatch):
    seen = []
    monkeypatch.setattr("tqdm.tqdm.update", lambda bar, images: seen.append((images, bar.total)))
    predict("--data.limit 3 --model.steps 4")
    assert seen == [(2, 12)] * 4 + [(1, 12)] * 4


def wandb_records(folder):
    """The records of the folder's one offline run: length-prefixed pieces, in blocks of 32 KiB."""
    [path] = Path(folder).glob("wandb/offline-run-*/*.wandb")
    data, at, pieces = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if -at % 32768 in range(1, 7):
            at += -at % 32768
        size, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        pieces, at = pieces + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""


def history(folder):
    items = (item for record in wandb_records(folder) for item in record.history.item)
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_both_commands_log_to_wandb_offline_by_default():
    for attack in ("fgsm", "mi"):
        cli(f"predict --data.source mnist-sample --data.limit 5 --model.attack {attack} --model.surrogate {VGG}")
        [folder] = Path("runs").glob(f"{attack}-*")
        assert history(folder)[f"success_all/{VGG}"] == pd.read_csv(folder / "summary.csv")["success_all"].item()
    cli("fit --data.source mnist-sample --data.limit 64 --model.arch vgg19 --model.width 0.0625 --trainer.max_epochs 1")
    assert 0 <= history("checkpoints/mnist-sample/vgg19.fit")["validation/accuracy"] <= 1


def test_a_study_logs_each_cell_and_a_comparison_and_runs_can_be_sent_later():
    study = {"data": {"source": "mnist-sample", "limit": 6}, "models": {"vgg": VGG, "senet": SENET}}
    study |= {"model": {"epsilon": 0.2, "surrogate": "vgg", "steps": [1, 4]}, "grid": {"attack": ["mi", "bim"]}}
    Path("mine.yaml").write_text(yaml.safe_dump(study))
    cli("run mine.yaml --wandb disabled")
    cli("send runs/mine")
    [cell] = Path("runs/cells").glob("mi-*")
    [start] = [record.run for record in wandb_records(cell) if record.HasField("run")][:1]
    config = {item.key: json.loads(item.value_json) for item in start.config.update}
    assert (start.run_group, config["attack"], config["surrogates"], config["epsilon"]) == ("mine", "mi", "vgg", 0.2)
    records = tb.load_results(cell).query("step == 4 and not white_box")
    assert history(cell)["transfer"] == round(100 * records["success"].mean(), 1)
    assert len(list(cell.glob("wandb/offline-run-*/files/media/images/samples*"))) == 6
    [chart] = Path("runs/mine").glob("wandb/offline-run-*/files/media/table/comparison/transfer_1*")
    assert ["mi", 4, pytest.approx(100 * records["success"].mean())] in json.loads(chart.read_text())["data"]


def test_the_workspace_groups_by_attack():
    pytest.importorskip("wandb_workspaces")
    view = dashboard.workspace("someone", "transfer-bench")
    assert view.runset_settings.groupby[0].name == "attack" and view.sections[0].panels[0].y == ["transfer"]
    with pytest.raises(tb.InputError, match="--wandb online"):
        cli("send runs --workspace someone")


def test_corrected_class_names_are_another_run(digits):
    for label in (0, 1):
        save((digits[0][label] * 255).byte(), f"named/{'ab'[label]}/x.png")
    flags = "--data.source named --model.victims null --model.surrogate"
    predict(flags, json.dumps({"model": VGG, "class_names": list("bacdefghij")}))
    with pytest.raises(tb.InputError, match="labels was"):
        predict(flags, json.dumps({"model": VGG, "class_names": list("abcdefghij")}))


def test_a_bare_images_target_is_checked_before_any_work(digits):
    for index in range(5):
        save((digits[0][index] * 255).byte(), f"bare/img/{index}.png")
    Path("aims.csv").write_text("image,target\n" + "".join(f"IMG/{index}.PNG,4\n" for index in range(9)))
    with pytest.raises(tb.InputError, match="target of 4 is its own label"):
        predict("--data.source bare/img --model.targeted true --model.targets aims.csv")
    assert not Path("run").exists()


def test_other_programs_partial_files_are_left_alone():
    Path("run").mkdir()
    Path("run/.film.part").touch()
    predict("--data.limit 1")
    assert Path("run/.film.part").exists()


def test_a_model_near_chance_stops_the_run(digits):
    for index, (image, label) in enumerate(zip(*digits, strict=True)):
        save((image * 255).byte(), f"shifted/{(label + 1) % 10}/{index}.png")
    with pytest.raises(tb.InputError, match=r"near chance.*count from 1.*mean, std"):
        predict("--data.source shifted --data.limit 16")
    assert len(predict("--data.source shifted --model.check_accuracy false")) == 14


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model.attack sfwd", "Did you mean 'swfd'"),
        ("--model.epsilom 0.1", "Did you mean 'model.epsilon'"),
        ("--config typo.yaml", "Did you mean 'model.epsilon'"),
        ("--config twice.yaml", "'steps' is set twice"),
        ("--config nowhere.yaml", "Unknown config file"),
        ("--model.epsilon 8", "write 8/255"),
        ("--model.steps many", "steps"),
        ("--model.victims [gone.ckpt]", "no checkpoint 'gone.ckpt'"),
        (f"--model.victims [{VGG},{VGG}]", "listed twice"),
        (
            "--config five.yaml",
            "five.pt has 5",
        ),
        ("--data.source mnist-sampel", "Did you mean 'mnist-sample'"),
        ("--data.offset 5000", "No images are left"),
        ("--model.targets next", "set model.targeted"),
        ("--model.targeted true --model.targets file", "no target column"),
        ("--model.targeted true --model.targets own.csv --data.limit 1", "is its own label"),
        ("--model.targeted true --model.attack ata", "untargeted only"),
        ("--model.attack admix", "no chunk may hold just one"),
        ("--model.attack swfd --model.options.layer stage9", "stage1, stage2"),
        ("--trainer.precision bf16-mixed", "model.precision"),
        ("--save_images true --model.rounding false", "needs model.rounding"),
    ],
)
def test_mistakes_are_refused_briefly_before_any_work(flags, message):
    five = {"model": f"{NETS}:TinyResNet", "weights": "five.pt", "args": {"classes": 5, "channels": 1}}
    Path("five.yaml").write_text(yaml.safe_dump({"model": {"victims": [five]}}))
    Path("typo.yaml").write_text(yaml.safe_dump({"model": {"epsilom": 0.1}}))
    Path("twice.yaml").write_text("model:\n  steps: 1\n  steps: 2\n")
    Path("own.csv").write_text("image,target\nsample-00000,0\n")
    torch.save(TinyResNet(5, 1).state_dict(), "five.pt")
    with pytest.raises(tb.InputError, match=message) as refusal:
        predict(flags)
    assert "\n" not in str(refusal.value) and not Path("run").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_configs_as_windows_saves_them(encoding):
    Path("c.yaml").write_text("# réglages\nmodel:\n  steps: 3\n", encoding=encoding, newline="\r\n")
    assert set(predict("--config c.yaml")["step"]) == {3}
