"""`audit`, `score`, defences and adversarial training."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.ndimage
import torch
from PIL import Image

import transfer_bench as tb
from transfer_bench.audit import plan_audit
from transfer_bench.models import defences
from transfer_bench.models.loading import ModelSpec
from transfer_bench.reporting.report import Report

from .conftest import NETS, SENET, VGG, cli, predict, save
from .nets import seeded_resnet
from .plain import grad

AUDIT = f"audit --data.source mnist-sample --data.limit 16 --surrogates [{SENET}] --wandb disabled"


def test_defences_against_other_libraries(photos):
    images = photos[0]
    expected = scipy.ndimage.median_filter(images.numpy(), (1, 1, 3, 3), mode="nearest")
    np.testing.assert_array_equal(defences.build("median")(images), expected)
    Image.fromarray((images[0] * 255).byte().permute(1, 2, 0).numpy()).save(file := io.BytesIO(), "JPEG", quality=30)
    compressed = defences.build({"jpeg": {"quality": 30}})(images)[0].permute(1, 2, 0) * 255
    np.testing.assert_allclose(compressed, np.asarray(Image.open(file)), atol=1e-4)
    assert defences.build({"bit-depth": {"bits": 2}})(torch.tensor([0.1, 0.2, 0.9])).tolist() == pytest.approx(
        [0, 1 / 3, 1]
    )
    shrunk = defences.build({"resize-pad": {"smallest": 0.5}})(images.clamp_min(0.1))
    areas = (shrunk[:, 0] > 0).sum((1, 2)).tolist()
    assert all(area in [side**2 for side in range(16, 32)] for area in areas) and len(set(areas)) > 1


@pytest.mark.parametrize("name", defences.BUILT_IN)
def test_a_defence_is_per_image_and_hides_no_gradient(name, vgg, digits):
    model, images = tb.load_model(VGG, defences=[name]), digits[0][:3]
    assert model.name == f"{VGG} + {name}" and not torch.allclose(model(images), vgg(images))
    torch.testing.assert_close(model(images)[1:], model(images[1:]), atol=1e-4, rtol=0)
    assert grad(lambda x: model(x)[:, 0], images).abs().amax((1, 2, 3)).min() > 0


def test_adversarial_training_buys_robustness(vgg, digits):
    flags = "--model.arch senet --model.width 0.0625 --data.limit 1600 --data.batch_size 16 --model.shift 0"
    flags += " --trainer.max_epochs 2 --model.learning_rate 0.005 --model.attack fgsm --model.epsilon 0.15"
    cli(f"fit --data.source mnist-sample {flags} --wandb disabled --out robust.ckpt")
    attack = "--model.attack pgd --model.epsilon 0.1 --data.limit 60 --data.batch_size 60"
    robust, usual = (
        predict(f"{attack} --model.surrogate {model} --model.victims {model}", out=out)["success"].mean()
        for model, out in (("robust.ckpt", "a"), (SENET, "b"))
    )
    assert robust < usual - 0.2


def test_score_gives_what_predict_would_have(monkeypatch):
    both = predict("--model.targeted true --model.steps [2,6] --model.epsilon 0.4", out="both")
    predict(f"--model.targeted true --model.steps [2,6] --model.epsilon 0.4 --model.victims {VGG} --save_images true")
    monkeypatch.setattr("transfer_bench.attacks.loop.Iterative.run", None)
    cli(f"score run --model.victims [{VGG},{SENET}] --out scored")
    scored = tb.load_results("scored").drop(columns="run")
    pd.testing.assert_frame_equal(scored, both[both["step"] == 6].reset_index(drop=True))
    with pytest.raises(tb.InputError, match=r"leave --data\.limit out"):
        cli(f"score run --model.victims {SENET} --data.limit 3")
    assert len(tb.load_results(["run", "scored"])) == 7 * 3  # the new victim joins the old run's table


def test_score_checks_another_tools_images(digits):
    images, labels = digits[0][:4], digits[1][:4]
    made = tb.attack("fgsm", tb.load_model(VGG), images, labels, epsilon=0.2)
    for index, label in enumerate(labels):
        save((images[index] * 255).byte(), f"clean/{label}/x{index}.bmp")
        save((made[index] * 255).byte(), f"theirs/x{index}.png")
    command = f"score theirs --data.source clean --model.victims [{VGG},{SENET}] --model.surrogate {VGG} --out scored"
    with pytest.raises(tb.InputError, match=r"4 of 4 images exceed the budget of 25/255.*at 51/255"):
        cli(f"{command} --model.epsilon 0.1")
    cli(f"{command} --model.epsilon 0.2")
    records = tb.load_results("scored")
    assert records[~records["white_box"]]["prediction"].tolist() == tb.load_model(SENET)(made).argmax(1).tolist()
    assert set(records["attack"]) == {"theirs"} and set(records["linf"]) == {0.2}
    predict("--data.source clean --model.attack fgsm --data.batch_size 32", out="ours")
    [comparison] = Report.of(["scored", "ours"]).comparisons.values()
    assert set(comparison.ranking) == {"theirs", "fgsm"}
    Path("theirs/x2.png").unlink()
    with pytest.raises(tb.InputError, match="no image for 2/x2"):
        cli(f"{command} --model.epsilon 0.2")


def test_an_audit_reports_each_images_worst_case(capsys):
    cli(f"{AUDIT} --model {VGG} --budgets [0.05,0.2]")
    [folder] = Path("runs").glob("audit-*")
    records, images = tb.load_results(folder), pd.read_csv(folder / "images.csv").set_index("image_id")
    fooled = records[records["success"] & (records["clean_prediction"] == records["label"])]
    assert images["budget"].dropna().to_dict() == pytest.approx(fooled.groupby("image_id")["budget"].min().to_dict())
    shown, share = capsys.readouterr().out, 100 * images["budget"].notna().mean()
    assert f"by 51/255, an attacker turns {share:.1f}% (" in shown and "proves no robustness" in shown
    assert "masked" not in shown and "proves no robustness" in (folder / "index.html").read_text("utf-8")


def test_an_audit_flags_masked_gradients():
    cli(f"{AUDIT} --surrogates [{VGG}] --budgets [0.4] --model", f"{{model: {VGG}, defences: ['{NETS}:Staircase']}}")
    flags = " ".join(Report.of(next(Path("runs").glob("audit-*"))).audit.flags)
    assert all(sign in flags for sign in ("Transfer beats white-box", "no gradient at all"))


def test_an_audit_of_a_model_that_is_always_wrong_on_too_few_classes(digits, capsys):
    for index in (0, 1):
        save((digits[0][index + 4] * 255).byte(), f"wrong/{index}/x.png")
    cli(f"audit --model {VGG} --data.source wrong --budgets [0.1] --wandb disabled")
    assert "nothing for an attack to break" in capsys.readouterr().out and not Path("runs/checkpoints").exists()


def test_an_audit_trains_no_surrogate_that_would_number_the_classes_otherwise(monkeypatch):
    monkeypatch.setattr("transfer_bench.estimate.Estimator._per_image", lambda *args, **kwargs: 1e-3)
    for name in "0123456789":
        for index in range(3):
            save(torch.zeros(1, 28, 28, dtype=torch.uint8), f"data/c{name}/{index}.png")
    specs = (ModelSpec(model=VGG, class_names=[f"c{n}" for n in order]) for order in ("0123456789", "1023456789"))
    plans = [plan_audit(spec, {"source": "data"}, [], None, 10, check_accuracy=False) for spec in specs]
    assert [len(plan["models"]) for plan in plans] == [3, 1]


def test_an_audit_checks_a_replaced_model_afresh(monkeypatch):
    planned = []
    monkeypatch.setattr("transfer_bench.cli.audit.plan_audit", lambda *args, **kwargs: planned.append(1) or {})
    monkeypatch.setattr("transfer_bench.cli.audit.run_study", lambda *args, **kwargs: None)
    for source in (VGG, VGG, SENET):
        cli(f"{AUDIT} --model {shutil.copy(source, 'mine.ckpt')}")
    assert len(planned) == 2


def test_an_audit_checks_the_preprocessing():
    with pytest.raises(tb.InputError, match="with MNIST's normalisation"):
        cli(f"{AUDIT} --data.limit 100 --model", f"{{model: {VGG}, mean: 0.5, std: 0.9}}")


def test_an_audit_fits_its_images_to_the_allowance(monkeypatch):
    monkeypatch.setattr("transfer_bench.estimate.Estimator._per_image", lambda *args, **kwargs: 1e-3)

    def plan(minutes):
        return plan_audit(ModelSpec(model=VGG), {"source": "mnist-sample"}, [], None, minutes, check_accuracy=False)

    # 42 s less 14.4 for one epoch of two surrogates and 24 for the cells; an image takes 4 * (40 + 120 + 6) ms.
    with pytest.raises(tb.InputError, match="raise --minutes to about 2,"):  # 24 + 6.6 s in 0.4 of the time
        plan(1)
    assert plan(2)["data"]["limit"] >= 10
    study = plan(5)
    assert study["fit"]["trainer"]["max_epochs"] == 6
    assert study["data"]["limit"] == pytest.approx((210 - 6 * 14.4 - 24) / 0.664, abs=1)


def test_an_imagenet_model_gets_public_surrogates_other_than_itself(monkeypatch):
    for index in (0, 1):
        torch.save(seeded_resnet(index, classes=1000).module.state_dict(), f"{index}.pt")
    shutil.copy("0.pt", "mine.pt")
    specs = [
        {"model": f"{NETS}:TinyResNet", "weights": name, "args": {"classes": 1000}}
        for name in ("mine.pt", "0.pt", "1.pt")
    ]
    public = dict(zip(("timm/resnet50.tv_in1k", "timm/densenet121.tv_in1k"), specs[1:], strict=True))
    monkeypatch.setattr("transfer_bench.audit.load_model", lambda name: tb.load_model(public.get(str(name), name)))
    monkeypatch.setattr("transfer_bench.estimate.Estimator._per_image", lambda *args, **kwargs: 1e-3)
    save(torch.zeros(3, 32, 32, dtype=torch.uint8), "bare/a.png")
    study = plan_audit(ModelSpec(**specs[0]), {"source": "bare"}, [], None, 5, check_accuracy=True)
    assert list(study["models"]) == ["mine.pt", "timm/densenet121.tv_in1k"]
