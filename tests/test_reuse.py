"""Work that is done once: it gives what doing it again would, and is never reused once stale."""

import copy
import gc
import weakref
from types import MethodType

import pandas as pd
import pytest
import torch
from torch import nn

import transfer_bench as tb
from transfer_bench.models import reuse
from transfer_bench.models.surrogate import Surrogate

from .conftest import SENET, VGG
from .plain import agreement
from .test_attacks import job_for
from .test_studies import run


def test_a_tuned_copy_serves_until_its_model_is_deleted(resnet, photos):
    model = copy.deepcopy(resnet)
    first = tb.attack("mi", model, *photos[:2], steps=2)
    kept = weakref.ref(reuse._kept[model.module][1])
    assert torch.equal(tb.attack("mi", model, *photos[:2], steps=2), first)
    assert reuse._kept[model.module][1] is kept()
    del model
    gc.collect()
    assert kept() is None


CHANGES = {
    "weights, behind autograd's back": lambda model: model.module.fc.weight.data.copy_(model.module.fc.weight.flip(0)),
    "statistics": lambda model: model.module.bn1.running_mean.add_(0.3),
    "a setting": lambda model: setattr(model.module.bn1, "eps", 5.0),
    "a layer": lambda model: setattr(model.module, "relu", nn.Tanh()),
    "a hook": lambda model: model.module.layer2.register_forward_hook(lambda layer, inputs, output: output - 0.2),
    "a method": lambda model: setattr(model.module.relu, "forward", torch.sin),
    "the normalisation": lambda model: model.mean.add_(0.4),
    "the input size": lambda model: model.resize_to(24),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_model_is_tuned_again(change, resnet, photos):
    before = tb.attack("fgsm", resnet, *photos[:2])
    CHANGES[change](resnet)
    after = tb.attack("fgsm", resnet, *photos[:2])
    assert torch.equal(after, tb.attack("fgsm", copy.deepcopy(resnet), *photos[:2]))
    assert agreement(after, before) < 0.99


def test_a_method_that_is_defined_again_is_noticed(resnet, photos):
    results = []
    for power in (1, 2):

        def forward(self, x, power=power):
            return x.relu() ** power

        resnet.module.relu.forward = MethodType(forward, resnet.module.relu)
        results.append(tb.attack("fgsm", resnet, *photos[:2]))
    assert agreement(*results) < 0.99


def test_a_model_with_its_own_random_stream_repeats(resnet, photos):
    resnet.module.relu.rng = torch.Generator()
    resnet.module.relu.register_forward_hook(lambda layer, _, a: a + torch.rand(a.shape, generator=layer.rng))
    assert torch.equal(*(tb.attack("fgsm", resnet, *photos[:2]) for _ in range(2)))


def test_an_attack_that_unfolds_layers_leaves_no_trace_on_the_next(resnet, photos):
    fresh = tb.attack("mi", copy.deepcopy(resnet), *photos[:2], norm="l2", epsilon=1, rounding=False)
    first, again = (tb.attack("ftm", resnet, *photos[:2], steps=2) for _ in range(2))
    assert torch.equal(first, again)
    assert torch.equal(tb.attack("mi", resnet, *photos[:2], norm="l2", epsilon=1, rounding=False), fresh)


def test_no_layer_runs_past_the_last_that_is_read(resnet, photos):
    model, calls = job_for(resnet, *photos[:2]).surrogates[0], []
    whole = model.trace(photos[0], ["layer1", "layer2"])
    model.layer("layer3").register_forward_pre_hook(lambda *_: calls.append(1))
    short = model.trace(photos[0], ["layer1", "layer2"], logits=False)
    assert not calls
    torch.testing.assert_close(short.features, whole.features, rtol=0, atol=0)


def test_cells_share_maps_and_gradients_and_their_records_do_not_show_it(monkeypatch):
    study = {
        "data": {"source": "mnist-sample", "limit": 4, "batch_size": 2},
        "models": {"vgg": VGG, "senet": SENET},
        "model": {"surrogate": "vgg", "probes": [], "check_accuracy": False},
        "grid": {"epsilon": [0.1, 0.3], "attack": "sensitive", "options.threshold": [0.2, 0.6]},
    }
    rows, forward = [], Surrogate.__call__
    monkeypatch.setattr(Surrogate, "__call__", lambda self, images: rows.append(len(images)) or forward(self, images))
    run("all", study)
    assert sum(rows) == 4 + 2 * 4  # one map, and one gradient for each threshold
    run("last", study | {"grid": {"epsilon": 0.3, "attack": "sensitive", "options.threshold": 0.6}}, "--out alone")
    together, alone = (tb.load_results(path).drop(columns="run") for path in ("runs/all", "alone/last"))
    assert set(together["passes"]) == {2}
    pd.testing.assert_frame_equal(together.tail(len(alone)).reset_index(drop=True), alone)
