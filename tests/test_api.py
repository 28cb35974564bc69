"""`tb.attack`: the laws that every attack keeps, and what it refuses."""

import copy
import gc
import warnings

import pytest
import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

import transfer_bench as tb
from transfer_bench.attacks import recipes
from transfer_bench.attacks.building import build_attack
from transfer_bench.attacks.gradcam import clean_cam
from transfer_bench.attacks.loop import Iterative
from transfer_bench.attacks.objectives import CrossEntropy
from transfer_bench.attacks.patches import FeatureDrop
from transfer_bench.attacks.threat import Threat, parse_amount
from transfer_bench.catalog import ARCHITECTURES, ATTACKS
from transfer_bench.models import architectures
from transfer_bench.models.surrogate import Surrogate

from .nets import Fixed, seeded_resnet, with_statistics
from .plain import agreement
from .test_attacks import job_for

CHEAP = {
    "vmi": {"neighbours": 2},
    "pgn": {"samples": 2},
    "sia": {"copies": 3},
    "bsr": {"copies": 3},
    "mef": {"samples": 2},
    "everywhere": {"shown": 2},
    "fia": {"copies": 2},
    "rpa": {"copies": 4},
    "admix": {"copies": 2, "partners": 2},
    "cw": {"rounds": 2, "constant": 100, "rate": 0.2},
}


def run(name, model, images, labels, **given):
    """Any attack, briefly, with whatever it needs."""
    attack = build_attack(name, {})[2]
    needs = {} if attack.one_step else {"steps": 2}
    needs |= {"helpers": [model, model]} if name.endswith("fusion") else {}
    needs |= {"targets": (labels + 1) % 10} if name == "potrip" else {}
    return tb.attack(name, model, images, labels, **needs, **CHEAP.get(name, {}), **given)


def test_catalog_lists_every_recipe():
    defined = {name for name, value in vars(recipes).items() if getattr(value, "__module__", "") == recipes.__name__}
    assert defined - {"__annotate__"} == {name.replace("-", "_") for name in ATTACKS}


@pytest.mark.filterwarnings("ignore:.*no gradient")
@pytest.mark.parametrize("name", ATTACKS)
@settings(max_examples=3)
@given(
    shape=st.tuples(st.integers(2, 3), st.sampled_from([1, 3]), st.integers(8, 30), st.integers(8, 30)),
    threat=st.tuples(st.just("linf"), st.floats(0.004, 1)) | st.tuples(st.just("l2"), st.floats(0.01, 5)),
    rounding=st.booleans(),
    seed=st.integers(0, 2**32 - 1),
)
def test_budget_range_and_repeatability(name, shape, threat, rounding, seed):
    (norm, epsilon), model = threat, seeded_resnet(0, channels=shape[1])
    x = torch.randint(-60, 316, shape, generator=torch.Generator().manual_seed(seed)).clamp(0, 255) / 255
    labels, state = torch.arange(shape[0]), torch.get_rng_state()
    first, again = (run(name, model, x, labels, norm=norm, epsilon=epsilon, rounding=rounding, seed=seed) for _ in "12")
    assert torch.equal(first, again)
    assert torch.equal(state, torch.get_rng_state())
    assert first.shape == x.shape and first.min() >= 0 and first.max() <= 1
    assert (first - x).flatten(1).norm(p=2 if norm == "l2" else torch.inf, dim=1).max() <= epsilon + 1e-5
    assert not rounding or torch.equal(first, (first * 255).round() / 255)


@pytest.mark.parametrize("name", ATTACKS)
def test_splitting_a_chunk_changes_no_draw(name, resnet, photos, monkeypatch):
    photos = photos[0][:, :, :20, :20], resnet(photos[0][:, :, :20, :20]).argmax(1)
    whole = run(name, resnet, *photos[:2], precision=32)
    monkeypatch.setattr(Surrogate, "piece_size", lambda self, images: 1)
    assert agreement(run(name, resnet, *photos[:2], precision=32), whole) > 0.98


@pytest.mark.parametrize("name", ["noise", "pgd", "swfd", "sia"])
def test_seeds_differ(name, resnet, photos):
    assert agreement(*(run(name, resnet, *photos[:2], seed=seed) for seed in (0, 1))) < 0.95


@pytest.mark.parametrize("name", ["mi", "si", "vmi", "su", "admix", "sia", "pgn", "bsr", "mef", "everywhere", "noise"])
def test_declared_cost_is_the_counted_one(name, resnet, photos):
    job, attack = job_for(resnet, *photos[:2]), build_attack(name, CHEAP.get(name, {}))[2]
    list(attack.run(job))
    assert job.surrogates[0].passes == 4 * attack.cost()


@pytest.mark.parametrize("epsilon", [0, 0.1])
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_images_off_the_grid_keep_the_budget_and_zero_changes_nothing(norm, epsilon, resnet):
    x = torch.rand(2, 3, 16, 16)
    change = tb.attack("pgd", resnet, x, [0, 1], norm=norm, epsilon=epsilon) - x
    size = change.flatten(1).norm(p=2 if norm == "l2" else torch.inf, dim=1)
    assert (size <= epsilon * (1 + 1e-5)).all() and (size >= 0.9 * epsilon).all()


def test_l2_rounding_does_not_erase_a_faint_perturbation():
    x = torch.full((1, 3, 64, 64), 128 / 255)  # 0.1 spread evenly is a quarter of a level a pixel
    assert 0.099 < (Threat(0.1, "l2").apply(x, torch.ones_like(x)) - x).norm() <= 0.1


def test_budgets_are_whole_grey_levels_rounded_down():
    assert [Threat(parse_amount(text, "")).levels for text in ("8/255", " 8 / 255", "0.031", 0.01, "1.6/255")] == [
        8,
        8,
        7,
        2,
        1,
    ]
    assert all(Threat(torch.tensor(level / 255).item()).levels == level for level in range(256))


def test_a_faulty_attack_is_held_to_the_budget(resnet, photos):
    x, y, _ = photos
    before = x.clone()
    assert torch.equal(tb.attack(Fixed(value=9), resnet, x, y, epsilon="3/255"), (x * 255 + 3).clamp_max(255) / 255)
    assert torch.equal(x, before) and y.tolist() == [0, 1, 2, 3]
    with pytest.raises(tb.InputError, match="NaN"):
        tb.attack(Fixed(value=torch.nan), resnet, x, y)


def test_normalisation_is_per_image(vgg, digits):
    x, y = digits[0][:2], torch.stack([digits[1][0], digits[1][1] + 1])  # one sure, and one with a huge gradient
    together = tb.attack("mi", vgg, x, y, precision=32)
    alone = torch.cat([tb.attack("mi", vgg, x[i : i + 1], y[i : i + 1], precision=32) for i in (0, 1)])
    assert agreement(together, alone) > 0.995


class Scaled(nn.Module):
    def __init__(self, net, finish):
        super().__init__()
        self.net, self.finish = net, finish

    def forward(self, x):
        return self.finish(self.net(x))


@pytest.mark.parametrize("finish", [lambda z: 1e4 * z, lambda z: torch.ones_like(z)], ids=["sure", "constant"])
@pytest.mark.parametrize("name", ["mi", "dtmi"])
def test_missing_gradients_are_counted(name, finish, vgg, digits):
    with pytest.warns(match="2 of 2 images had no gradient.*not robustness"):
        got = tb.attack(name, Scaled(vgg, finish), digits[0][:2], digits[1][:2], precision=32)
    assert torch.equal(got, digits[0][:2])


def test_softmax_is_noticed_and_undone(resnet, photos):
    with pytest.warns(match="returns probabilities.*Remove its softmax"):
        got = tb.attack("fgsm", Scaled(resnet, lambda z: z.softmax(1)), *photos[:2], precision=32)
    assert agreement(got, tb.attack("fgsm", resnet, *photos[:2], precision=32)) > 0.995


@pytest.mark.parametrize("precision", ["32", "bf16"])
def test_the_callers_model_is_left_as_found(precision, photos):
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten(), nn.Linear(3600, 10)).double()
    net[0].bias.requires_grad_(False)
    before = copy.deepcopy(net)
    got = tb.attack("mi", net, *photos[:2], precision=precision)
    assert all(layer.training and not layer._forward_hooks for layer in net.modules())
    assert [(p.requires_grad, p.grad, p.dtype) for p in net.parameters()] == [
        (p.requires_grad, None, torch.float64) for p in before.parameters()
    ]
    torch.testing.assert_close(net.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert torch.equal(got, tb.attack("mi", before.eval(), *photos[:2], precision=precision))


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")])
def test_the_callers_autograd_mode_does_not_matter(mode, resnet, photos):
    expected = tb.attack("swfd", resnet, *photos[:2], steps=2)
    with mode():
        got = tb.attack("swfd", copy.deepcopy(resnet), photos[0].clone(), photos[1].clone(), steps=2)
    assert torch.equal(got, expected)


def test_options_are_recorded_as_the_recipe_reads_them():
    assert build_attack("su", {"weight": "1e-3", "area": "0.3", "loss": "ce"})[1] == {"area": 0.3}


def test_di_resizes_back_for_a_network_of_one_size(photos):
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(3600, 10))
    assert agreement(tb.attack("di", net, *photos[:2], probability=1), tb.attack("mi", net, *photos[:2])) < 0.9


def test_a_failing_pass_leaves_no_hook_and_no_tensor(resnet, photos):
    class Breaks(CrossEntropy):
        def score(self, logits, labels, targets):
            raise RuntimeError("in the middle of a pass")

    def tensors():
        gc.collect()
        with warnings.catch_warnings(action="ignore"):
            return sum(isinstance(item, torch.Tensor) for item in gc.get_objects())

    job, counts = job_for(resnet, *photos[:2]), []
    for batch in range(50):
        if batch == 20:
            with pytest.raises(RuntimeError, match="middle"):
                list(Iterative(patches=[FeatureDrop()], objectives=[Breaks()]).run(job))
        list(recipes.swfd().run(job))
        counts += [tensors()] if batch in (5, 49) else []
    assert counts[1] <= counts[0]
    assert not any(layer._forward_hooks for layer in job.surrogates[0].classifier.modules())


def test_layers_inside_timms_folded_norms_keep_their_names(photos):
    torch.manual_seed(0)
    model = tb.Classifier(with_statistics(timm.models.DenseNet(4, (1, 1, 1, 1), num_classes=10)))
    images, labels, name = F.interpolate(photos[0], 64), photos[1], "features.norm0.act"
    with_name = Surrogate(model, images, "32").trace(images, [name]).features[name]
    torch.testing.assert_close(with_name, model.module.features[:2](images))
    for attack in ("prism", "cfm", "ftm"):
        assert agreement(run(attack, model, images, labels), images) < 0.5


@pytest.mark.parametrize("arch", [*ARCHITECTURES, "class-token"])
def test_grad_cam_and_feature_attacks_work_on_every_architecture(arch, digits):
    torch.manual_seed(0)
    if arch == "class-token":
        shape = {"img_size": 32, "patch_size": 8, "embed_dim": 24, "depth": 4, "in_chans": 1, "num_classes": 10}
        model = tb.Classifier(timm.create_model("vit_tiny_patch16_224", **shape))
    else:
        model = tb.Classifier(
            with_statistics(architectures.build(architectures.Blueprint(arch, 0.0625, 10, 1, (28, 28))))
        )
    job = job_for(model, *digits)
    maps = clean_cam(job, job.surrogates[0])
    assert min(maps.shape[2:]) >= 4 and maps.std((2, 3)).max() > 0
    for name in ("swfd", "su", "ata", "tap", "prism", "ftm"):
        assert agreement(tb.attack(name, model, digits[0][:2], digits[1][:2], steps=1), digits[0][:2]) < 0.98


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("sfwd", {}, "Did you mean 'swfd'"),
        ("mi", {"momentun": 1}, "Did you mean 'momentum'"),
        ("mi", {"momentum": -1}, "greater than or equal to 0"),
        ("mi", {"loss": "mse"}, "'ce' or 'logit'"),
        ("ti", {"kernel": 4}, "odd"),
        ("mi", {"epsilon": 8}, "write 8/255"),
        ("mi", {"epsilon": "0,03"}, "such as 0.031"),
        ("mi", {"epsilon": float("nan")}, "such as 0.031"),
        ("mi", {"epsilon": 0.001}, "under one grey level"),
        ("mi", {"step_size": 2}, "write 2/255"),
        ("mi", {"norm": "l2"}, "no default"),
        ("mi", {"steps": 0}, "from 1 up"),
        ("mi", {"precision": 16}, "auto, 32, bf16"),
        ("fgsm", {"steps": 10}, "one step"),
        ("noise", {"step_size": 0.01}, "no step size"),
        ("fia", {"targets": [4, 5, 6, 7]}, "untargeted only"),
        ("potrip", {}, "is targeted only"),
        ("mi", {"targets": [4, 1, 6, 7]}, "Image 1's target is its own label"),
        ("mi", {"labels": [0, 1, 2, 10]}, "from 0 to 9"),
        ("mi", {"labels": [0, 1]}, "4 class indices"),
        ("mi", {"images": torch.full((4, 3, 8, 8), 255.0)}, r"255\.\.255"),
        ("mi", {"images": torch.full((4, 3, 8, 8), -1.5)}, r"-1\.5"),
        ("mi", {"images": torch.zeros(4, 2, 8, 8)}, "cannot take 8x8 images with 2"),
        ("mi", {"helpers": [nn.Flatten()]}, "takes no helper"),
        ("sensitive-fusion", {}, "takes 2 helper"),
        ("admix", {"images": torch.zeros(1, 3, 8, 8), "labels": [0]}, "at least 2"),
        ("jsma", {"images": torch.zeros(4, 3, 64, 64)}, "up to 4096"),
        ("swfd", {"layer": "layr3"}, "Did you mean 'layer3'.*layer1, layer2, layer3, layer4"),
        ("swfd", {"model": nn.Flatten()}, r"stages=\[...\]"),
        ("sgm", {"model": nn.Flatten()}, "finds none"),
        ("mi", {"model": [seeded_resnet(0), seeded_resnet(0, classes=5)]}, "class counts differ"),
        ({"rules": ["Momentum", "Smooth"]}, {}, "Smooth must come before Momentum"),
        ({"rules": ["VarianceTuning", "FlatRegion"]}, {}, "FlatRegion must come before"),
        ({"views": ["Divers"]}, {}, "Did you mean 'Diverse'"),
        ({"views": ["Momentum"]}, {}, "instance of View"),
    ],
)
def test_refusals(name, changes, message, resnet, photos):
    with pytest.raises(tb.InputError, match=message):
        tb.attack(name, **{"model": resnet, "images": photos[0], "labels": photos[1]} | changes)


@pytest.mark.parametrize("name", ATTACKS)
def test_a_stored_recipe_builds_the_same_attack(name):
    attack = build_attack(name, {})[2]
    assert build_attack(attack.describe(), {})[2] == attack


def test_parts_compose_as_yaml_lists_them():
    parts = {"name": "mine", "views": ["Diverse"], "rules": [{"Smooth": {"size": 5}}, "Momentum"]}
    assert build_attack(parts, {}) == ("mine", {}, recipes.dtmi())
