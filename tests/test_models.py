"""Loading models, and finding their stages."""

import functools
import http.server
import pickle
import threading
from pathlib import Path

import pytest
import safetensors.torch
import scipy.fft
import timm
import torch
from torch import nn
from torchvision import models

import transfer_bench as tb
from transfer_bench.models import architectures
from transfer_bench.models.architectures import fcanet, simplevit
from transfer_bench.models.loading import ModelSpec, _network

from .conftest import NETS, VGG

OWN = f"{NETS}:TinyResNet"


@pytest.mark.parametrize(
    ("arch", "millions"),
    [("vgg19", 20.04), ("resnet50", 23.52), ("inception", 6.16), ("senet", 11.26), ("fcanet", 11.26)],
)
def test_full_width_is_the_published_size(arch, millions):
    with torch.device("meta"):
        net = architectures.build(architectures.Blueprint(arch, 1, 10, 3, (32, 32)))
    assert sum(parameter.numel() for parameter in net.parameters()) / 1e6 == pytest.approx(millions, abs=0.02)


@pytest.mark.parametrize(("side", "size"), [(14, 14), (14, 16), (7, 4)])
def test_fcanet_reads_dct_coefficients(side, size):
    x = torch.randn(2, 32, size, size)
    spectrum = scipy.fft.dctn(nn.functional.adaptive_avg_pool2d(x, side).numpy(), axes=(2, 3), norm="ortho")
    top16 = "00 01 60 05 02 10 12 40 50 16 30 04 06 03 35 22"
    places = [[int(digit) * (side // 7) for digit in pair] for pair in top16.split()]
    expected = torch.stack([torch.tensor(spectrum[:, c, *places[c // 2]]) for c in range(32)], 1)
    torch.testing.assert_close(fcanet.dct_descriptor(x, side), expected, atol=1e-4, rtol=0)


def test_simplevit_position_code():
    angles = torch.tensor([2, 2e-4, 1, 1e-4])  # row 1, column 2, with frequencies 1 and 1/10000
    expected = torch.cat([angles[:2].sin(), angles[:2].cos(), angles[2:].sin(), angles[2:].cos()])
    torch.testing.assert_close(simplevit.position_code(3, 8)[5], expected)


@pytest.mark.parametrize(
    ("build", "stages"),
    [
        (models.vgg16, "features.8 features.15 features.22 features.29"),
        (models.vgg16_bn, "features.12 features.22 features.32 features.42"),
        (lambda: timm.create_model("vgg16"), "features.8 features.15 features.22 features.29"),
        (lambda: timm.create_model("inception_v3"), "Conv2d_4a_3x3 Mixed_5d Mixed_6e Mixed_7c"),
        (lambda: timm.create_model("densenet121"), " ".join(f"features.denseblock{i}" for i in (1, 2, 3, 4))),
        (lambda: timm.create_model("vit_small_patch16_224"), "blocks.2 blocks.5 blocks.8 blocks.10"),
    ],
)
def test_stages_are_the_papers(build, stages):
    with torch.device("meta"):
        module = build()
    assert tb.Classifier(module).stages == tuple(stages.split())


@pytest.mark.parametrize(
    "name",
    [
        *(
            f"torchvision/{name}"
            for name in ("mobilenet_v3_small", "shufflenet_v2_x0_5", "mnasnet0_5", "squeezenet1_1")
        ),
        *(f"timm/{name}" for name in ("test_efficientnet", "test_convnext", "test_vit", "regnetx_002")),
    ],
)
def test_stages_of_other_families_read_as_shrinking_maps(name):
    library, _, arch = name.partition("/")
    model = tb.Classifier((timm.create_model if library == "timm" else models.get_model)(arch).eval())
    assert_maps(model, torch.rand(1, 3, 128, 128))


def test_swin_stages_read_as_nchw():
    shape = {"embed_dim": 8, "depths": [1] * 4, "num_heads": [1] * 4}
    for module in (
        models.SwinTransformer([4, 4], window_size=[7, 7], **shape),
        timm.create_model("swin_tiny_patch4_window7_224", **shape),
    ):
        assert assert_maps(tb.Classifier(module.eval()), torch.rand(1, 3, 224, 224))[-1] == (1, 64, 7, 7)


def assert_maps(model, image):
    shapes = []
    for stage in model.stages:
        model.module.get_submodule(stage).register_forward_hook(
            lambda m, i, out: shapes.append(model.as_map(out).shape)
        )
    model(image)
    sides = [shape[2] for shape in shapes]
    assert len(sides) == 4 and sides == sorted(sides, reverse=True) and sides == [shape[3] for shape in shapes]
    return shapes


def test_only_a_network_of_one_size_resizes():
    assert tb.Classifier(timm.create_model("test_vit")).input_size == (160, 160)
    assert tb.Classifier(timm.create_model("test_resnet")).input_size is None
    assert tb.Classifier(timm.create_model("test_vit"), input_size="any").input_size is None


SAVERS = {
    "plain.pt": lambda state, path: torch.save(state, path),
    "parallel.pth": lambda state, path: torch.save({f"module.{k}": v for k, v in state.items()}, path),
    "compiled.pt": lambda state, path: torch.save(
        {"model": {f"module._orig_mod.{k}": v for k, v in state.items()}}, path
    ),
    "lightning.ckpt": lambda state, path: torch.save(
        {"epoch": 3, "state_dict": {f"net.{k}": v for k, v in state.items()}}, path
    ),
    "w.safetensors": safetensors.torch.save_file,
}


@pytest.mark.parametrize("name", SAVERS)
def test_weights_as_people_save_them(name, resnet, photos):
    SAVERS[name](resnet.module.state_dict(), name)
    model = tb.load_model({"model": OWN, "weights": Path(name), "mean": [0.5] * 3, "std": 0.25})
    assert torch.equal(model(photos[0]), resnet((photos[0] - 0.5) / 0.25))
    assert model.weights_sha256() == resnet.weights_sha256() and not model.training


@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_a_library_architecture_takes_own_weights_and_keeps_its_preprocessing(library, photos):
    net = models.resnet18(num_classes=3).eval()
    torch.save(net.state_dict(), "w.pt")
    model = tb.load_model(f"{library}/resnet18", weights="w.pt", args={"num_classes": 3})
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]
    torch.testing.assert_close(model(photos[0]), net((photos[0] - mean) / std))


def test_a_copy_of_torchvisions_inception_weights_keeps_their_input_transform():
    with torch.device("meta"):
        spec = ModelSpec(model="torchvision/inception_v3:IMAGENET1K_V1", weights="copy.pth")
        assert _network(spec, published=False)[0].transform_input


class Touches:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
@pytest.mark.parametrize(
    "contents",
    [b"<!doctype html><html>Sign in</html>", Path(VGG).read_bytes()[:50_000], b"", pickle.dumps(Touches())],
    ids=["page", "half", "empty", "code"],
)
def test_bad_weights_are_named_and_never_run(contents):
    Path("bad.ckpt").write_bytes(contents)
    for model in ("bad.ckpt", {"model": OWN, "weights": "bad.ckpt"}):
        with pytest.raises(tb.InputError, match=r"bad\.ckpt is not"):
            tb.load_model(model)
    assert not Path("ran").exists()


def test_a_download_is_cached_only_if_it_is_weights(resnet, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        spec = {"model": OWN, "weights": f"http://127.0.0.1:{server.server_port}/w.pt"}
        Path("w.pt").write_text("<html>Quota exceeded</html>")
        with pytest.raises(tb.InputError, match=r"/w\.pt is not"):
            tb.load_model(spec)
        assert not [path for path in Path("cache").rglob("*") if path.is_file()]
        torch.save(resnet.module.state_dict(), "w.pt")
        tb.load_model(spec)
        server.shutdown()
    assert tb.load_model(spec).weights_sha256() == resnet.weights_sha256()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("timm/resnet50.tv_in1", "Did you mean 'resnet50.tv_in1k'"),
        ("torchvision/resnet5O:IMAGENET1K_V1", "Did you mean 'resnet50'"),
        ("torchvision/resnet50", "IMAGENET1K_V1 or IMAGENET1K_V2"),
        ("torchvision/resnet50:DEFAULT", "IMAGENET1K_V1 or IMAGENET1K_V2"),
        ("missing.ckpt", "no checkpoint 'missing.ckpt'"),
        ("w.pt", "name their class too"),
        ({"model": OWN, "weights": "w.pt", "args": {"classes": 3}}, "does not fit TinyResNet.*size mismatch"),
        ({"model": OWN, "weights": "part.pt"}, "Missing key.*fc.bias"),
        ({"model": OWN, "wieghts": "w.pt"}, "Did you mean 'weights'"),
        ({"model": OWN, "weights": "w.pt", "mean": 127.5, "std": 127.5}, "0..1 scale"),
        ({"model": "nowhere.py:Net", "weights": "w.pt"}, "no file"),
    ],
)
def test_refusals(model, message, resnet):
    state = resnet.module.state_dict()
    torch.save(state, "w.pt")
    torch.save({key: value for key, value in state.items() if key != "fc.bias"}, "part.pt")
    with pytest.raises(tb.InputError, match=message):
        tb.load_model(model)
