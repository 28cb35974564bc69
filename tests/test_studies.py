"""`transfer-bench run`, `list` and the shipped studies."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml

import transfer_bench as tb
from transfer_bench.catalog import ARCHITECTURES, ATTACKS
from transfer_bench.cli.run import Runner
from transfer_bench.evaluation.module import TransferEvaluation
from transfer_bench.files import CHECKPOINTS, CONFIGS, STUDIES
from transfer_bench.models import checkpoint
from transfer_bench.models.loading import _network
from transfer_bench.reporting.layout import Layout
from transfer_bench.reporting.leaderboard import HEADER
from transfer_bench.reporting.report import Report
from transfer_bench.runs import RunFolder
from transfer_bench.study import Study

from .conftest import NETS, SENET, VGG, cli, save
from .nets import seeded_resnet

SHIPPED = sorted(path.stem for path in STUDIES.glob("*.yaml"))
MINE = {
    "data": {"source": "mnist-sample", "limit": 6},
    "models": {"vgg": VGG, "senet": SENET},
    "model": {"epsilon": 0.2, "steps": 3},
    "grid": {"attack": ["fgsm", "mi"], "surrogate": "vgg"},
}


def run(name, study, flags=""):
    Path(f"{name}.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    cli(f"run {name}.yaml --wandb disabled {flags}")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Four images, weights for fifteen networks, and one output folder, so that the studies share cells."""
    folder = tmp_path_factory.mktemp("tiny")
    for index in range(15):
        torch.save(seeded_resnet(index).module.state_dict(), folder / f"{index}.pt")
    for index in range(4):
        save(torch.randint(256, (3, 24, 24), dtype=torch.uint8), folder / f"data/{index}.png")
    (folder / "data/images.csv").write_text(
        "ImageId,TrueLabel,TargetClass\n" + "".join(f"{i},{i + 1},9\n" for i in range(4))
    )
    return folder


@pytest.mark.parametrize("name", [name for name in SHIPPED if name != "demo"])
def test_every_study_runs_at_a_tiny_scale(name, tiny):
    study = Study.load(name, "small")
    fields = study.model_dump()
    fields["models"] = {
        key: {"model": f"{NETS}:TinyResNet", "weights": f"{tiny}/{i}.pt"} for i, key in enumerate(study.models)
    }
    fields["data"] = {"source": f"{tiny}/data"}
    fields["model"] |= {"check_accuracy": False, "steps": 1, "input_size": "auto"}
    fields["model"].setdefault("probes", [])
    if "passes" in fields["model"]:
        fields["model"] |= {"passes": 1, "steps": None}
    fields["report"]["steps"] = None
    fields["grid"] = grids = study.grid if isinstance(study.grid, list) else [study.grid]
    if any("passes" in grid for grid in grids):
        del fields["model"]["steps"]
    for grid in grids:  # every method stays; of what only repeats it, one value
        for axis in grid.keys() & {
            "surrogate",
            "epsilon",
            "seed",
            "options.threshold",
            "options.sigma",
            "options.weight",
            "options.keep_random",
        }:
            grid[axis] = grid[axis][-1:] if isinstance(grid[axis], list) and axis != "surrogate" else grid[axis]
        if isinstance(grid.get("surrogate"), list):
            grid["surrogate"] = grid["surrogate"][:1]
        least = {"steps": 1, "passes": 20 if "mef" in grid.get("attack", ()) else 2}
        grid |= {key: least[key] for key in least.keys() & grid.keys()}
        claimed = {"options.keep_random": [0.7], "options.keep_ranked": [0.7], "options.area": [0.2, 0.8]}
        grid |= {axis: values for axis, values in claimed.items() if axis in grid}
    run(name, fields, f"--out {tiny}/runs")
    report = Report.of(tiny / "runs" / name)
    assert report.records["image_id"].nunique() == 4
    assert study.title.replace("'", "&#39;") in (tiny / "runs" / name / "index.html").read_text("utf-8")
    methods = set(report.records["method"])
    assert all({claim.method, claim.baseline} <= methods for claim in study.report.claims)
    special = {"gradient", "features", "maps", "sweep"}
    drawn = {path.name.split("-")[0] for path in (tiny / "runs" / name).glob("figures/*.pdf")}
    assert bool(drawn & special) == ("Fig." in study.title)


@pytest.mark.parametrize("name", SHIPPED)
def test_full_protocols_are_valid_and_match_the_published_names(name):
    study = Study.load(name)
    cells = study.cells({})
    assert all(
        study.spec(model).label in study.models
        for cell in cells
        for model in cell.names("surrogate", "helpers", "victims")
    )
    figures = pd.read_csv(CONFIGS / "published.csv", comment="#").query("table == @study.report.published")
    assert set(figures["method"]) <= {cell.label for cell in cells}
    assert set(figures["victim"]) | set(figures["surrogate"]) <= {*study.models, "(all)", "(transfer)"}


def test_the_swfd_papers_models_name_real_networks():
    study = Study.load("swfd-losses")
    with torch.device("meta"):
        networks = [_network(study.spec(name), published=False)[0] for name in study.models]
    assert len(networks) == 14 and all(len(tb.Classifier(network).stages) == 4 for network in networks)


def test_the_papers_tables_share_their_cells():
    def cells(name):
        return {json.dumps(cell.config, sort_keys=True) for cell in Study.load(name).cells({})}

    assert len(cells("swfd-losses") & cells("swfd-rivals")) == 8
    assert len(cells("swfd-losses") & cells("swfd-robust")) == 12


def test_another_attack_does_not_inherit_a_label():
    cells = Study.load("swfd-rivals").cells({"model": {"attack": "mi"}})
    assert len(cells) == 4 and {cell.label for cell in cells} == {None}


def test_the_demo_trains_attacks_and_reports(capsys):
    demo = {
        "extends": "demo",
        "fit": {"data": {"limit": 320, "batch_size": 16}, "model": {"width": 0.0625}, "trainer": {"max_epochs": 1}},
    }
    flags = "--data.limit 4 --model.check_accuracy false --model.attack mi"
    run("quick", demo, flags)
    assert "Transfer" in capsys.readouterr().out and Path("runs/quick/index.html").exists()
    assert len(tb.load_results("runs/quick")) == 3 * 3 * 4
    written = {path: path.stat().st_mtime_ns for path in Path("runs").glob("c*/**/*.*")}
    run("quick", demo, flags)
    assert written == {path: path.stat().st_mtime_ns for path in Path("runs").glob("c*/**/*.*")}


def test_studies_share_cells_and_report_only_their_own():
    run("first", MINE)
    run("second", MINE | {"grid": {"attack": ["mi", "bim"], "surrogate": "vgg", "options.loss": "ce"}})
    assert sorted(path.name.split("-")[0] for path in Path("runs/cells").iterdir()) == ["bim", "fgsm", "mi"]
    assert tb.load_results("runs/first").groupby("attack")["step"].max().to_dict() == {"fgsm": 1, "mi": 3}


def test_a_study_on_more_images_computes_only_the_new_chunks(monkeypatch):
    attacked, progress, attack = [], [], TransferEvaluation._attack
    monkeypatch.setattr(
        TransferEvaluation, "_attack", lambda self, chunk: attacked.append(chunk.index) or attack(self, chunk)
    )
    monkeypatch.setattr("tqdm.tqdm.update", lambda bar, images: progress.append(images / bar.total))
    grid = {"attack": "dtmi", "surrogate": "vgg", "targeted": True, "probes": [["gallery", "margin"]]}

    def cell(limit, chunks, offset=0, out="cells", **model):
        attacked.clear()
        progress.clear()
        data = {"batch_size": 2, "limit": limit, "offset": offset}
        runner = Runner(Study(**MINE | {"grid": grid}), {"data": data, "model": model, "wandb": "disabled"})
        [(_, path)] = runner.attack(Path(out))
        assert attacked == chunks and sum(progress) == pytest.approx(1)
        return RunFolder(path)

    short = cell(4, [0, 1])
    short._write_manifest(short.manifest() | {"seconds": [1000], "provenance": [{"source": "elsewhere"}]})
    cell(5, [2])
    grown = cell(7, [2, 3])  # the run of five ends in half a chunk
    assert 1000 < grown.manifest()["seconds"][0] < 1100 and {"source": "elsewhere"} in grown.manifest()["provenance"]
    cell(5, [0, 1, 2], offset=1)
    cell(5, [0, 1, 2], steps=2)
    fresh = cell(7, [0, 1, 2, 3], out="other")
    pd.testing.assert_frame_equal(pd.read_parquet(grown.records), pd.read_parquet(fresh.records))
    pd.testing.assert_frame_equal(pd.read_parquet(grown.probes), pd.read_parquet(fresh.probes))


def test_a_leaderboard_spends_equal_passes_and_ranks_by_success():
    attacks = ["mi", "si", "swfd", "prism", "pgn"]
    run(
        "mine",
        MINE
        | {"model": {"epsilon": 0.2, "probes": []}, "grid": {"passes": [3, 10], "attack": attacks, "surrogate": "vgg"}},
    )
    records, board = Report.of("runs/mine").records, pd.read_csv("runs/mine/leaderboard.csv")
    spent = records.groupby(["allowance", "attack"])["passes"].max()
    assert spent[3].to_dict() == {"mi": 3, "prism": 3, "swfd": 3}  # a map, and one step of two
    assert spent[10].to_dict() == {"mi": 10, "prism": 10, "si": 10, "swfd": 9}
    hits = records.query("allowance == 10 and victim == 'senet'").groupby("attack")["success"].sum()
    ten = board[board["Setting"].str.endswith("10 passes")]
    assert (
        [int(text.split("; ")[1][0]) for text in ten["Success (%)"]]
        == hits[ten["Attack"]].tolist()
        == sorted(hits)[::-1]
    )
    assert (ten["Seconds"] > 0).all() and Path("runs/mine/figures/passes-1.png").exists()


def test_a_leaderboard_compares_seconds_only_from_one_machine():
    grid = {"passes": 2, "attack": ["mi", "bim"], "surrogate": "vgg"}
    run("mine", MINE | {"model": {"epsilon": 0.2, "probes": []}, "grid": grid})
    [board] = Report.of("runs/mine").boards
    folders = [RunFolder(next(Path("runs/cells").glob(f"{row[1]}-*"))) for row in board.rows]
    manifests = [folder.manifest() for folder in folders]
    [here] = manifests[0]["provenance"]
    there = here | {"device": "Z80"}
    for provenances, shown in [
        ([[here], [there]], [True, False]),
        ([[here], [here | {"threads": 99}]], [True, False]),
        ([[here], [here | {"torch": "1.0"}]], [True, False]),
        ([[here], [here, here | {"processes": 2}]], [True, True]),
        # Resumed on another machine, a run's mean time is that of neither.
        ([[here], [here, there]], [True, False]),
        ([[there, here], [here]], [False, True]),
        ([[here, there], [here, there]], [False, False]),
    ]:
        for folder, manifest, provenance in zip(folders, manifests, provenances, strict=True):
            folder._write_manifest(manifest | {"provenance": provenance})
        [board] = Report.of("runs/mine").boards
        assert [bool(row[HEADER.index("Seconds")]) for row in board.rows] == shown
        assert (here["device"] in board.note) == any(shown) and "Z80" not in board.note
        assert ("no seconds" in board.note) != all(shown)


def test_a_short_allowance_is_read_off_a_long_run_only_where_that_changes_nothing():
    # Targeted, a step is an eighth of the budget from 8 steps on, so dtmi's run of 4 starts otherwise than its others.
    model = {"epsilon": 0.2, "targeted": True, "probes": []}
    grid = {"passes": [4, 8, 11], "attack": ["dtmi", "prism"], "surrogate": "vgg"}
    run("joined", MINE | {"model": model, "grid": grid})
    assert sorted(path.name.split("-")[0] for path in Path("runs/cells").iterdir()) == ["dtmi"] * 2 + ["prism"] * 3
    run("alone", MINE | {"model": model | {"passes": 8}, "grid": {"attack": "dtmi", "surrogate": "vgg"}})
    joined, alone = (Report.of(f"runs/{name}") for name in ("joined", "alone"))
    early = joined.records.query("allowance == 8 and attack == 'dtmi'").reset_index(drop=True)
    assert early["run"][0] != alone.records["run"][0]
    pd.testing.assert_frame_equal(early.drop(columns="run"), alone.records.drop(columns="run"))
    board = pd.read_csv("runs/joined/leaderboard.csv").query("Attack == 'dtmi'").sort_values("Steps")
    assert board["Passes"].tolist() == [4, 8, 11] and board["Seconds"].iloc[1] < board["Seconds"].iloc[2]


def test_the_shipped_checkpoints_are_found_from_any_folder_and_are_accurate():
    files = [CHECKPOINTS / "cifar10-small" / f"{arch}.ckpt" for arch in ARCHITECTURES]
    assert sum(path.stat().st_size for path in files) < 15e6
    for path in files:
        assert tb.load_model(f"checkpoints/cifar10-small/{path.name}")(torch.rand(1, 3, 32, 32)).shape == (1, 10)
        assert checkpoint.read(path)["training"]["test"]["correct"] >= (7000 if path.stem == "simplevit" else 8500)


def test_a_dry_run_lists_cells_and_time_and_writes_nothing(capsys):
    run(
        "mine",
        MINE | {"models": {"vgg": VGG, "new": {"fit": {"model": {"arch": "senet", "width": 0.0625}}}}},
        "--dry-run",
    )
    shown = capsys.readouterr().out
    assert all(
        text in shown for text in ("train new", "mi on vgg", "1 model(s) to train and 2 cell(s)", "Estimated time")
    )
    assert not Path("runs").exists()


def test_missing_models_are_named_first_or_shown_as_a_gap():
    study = MINE | {
        "models": {"vgg": VGG, "lost": "lost.ckpt", "gone": "gone.ckpt"},
        "grid": {"attack": "mi", "surrogate": ["vgg", "lost"]},
    }
    with pytest.raises(tb.InputError, match=r"--skip-missing\.\n  lost: .*\n  gone: "):
        run("mine", study)
    assert not Path("runs").exists()
    run("mine", study, "--skip-missing")
    [table] = Report.of("runs/mine").tables
    assert (
        table.victims == ["vgg", "lost", "gone"] and "gone could not be had" in Path("runs/mine/index.html").read_text()
    )


def test_published_figures_stand_beside_measured_ones():
    study = MINE | {
        "models": {"Res50": VGG, "Dense121": SENET},
        "report": {"published": "SWFD II"},
        "model": {"steps": 100},
    }
    run("mine", study | {"grid": {"label": "CE", "attack": "dtmi", "surrogate": "Res50"}}, "--data.limit 1")
    assert "paper 27.3" in Path("runs/mine/index.html").read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grids": {}}, "Did you mean 'grid'"),
        ({"grid": {"attack": ["mi", "sfwd"], "surrogate": "vgg"}}, "Did you mean 'swfd'"),
        ({"grid": {"attack": "mi", "surrogate": ["vgg", "senett"]}}, "Did you mean 'senet'"),
        ({"grid": {"attack": "mi", "surrogate": "vgg", "epsilon": [0.1, 8]}}, "write 8/255"),
        ({"grid": {"attack": "mi", "surrogate": "vgg", "epsilom": 0.1}}, "Did you mean 'model.epsilon'"),
        ({"grid": {"attack": ["mi", "sgm"], "surrogate": "vgg"}}, "SGM needs"),
        ({"grid": {"seed": list(range(101)), "steps": list(range(100))}}, "10,100 cells"),
        ({"report": {"claims": [{"text": "", "method": "mi", "baseline": "fgms"}]}}, "Did you mean 'fgsm'"),
        ({"report": {"claims": [{"text": "", "method": "mi", "baseline": "fgsm", "measure": "margin"}]}}, "probes"),
        ({"grid": {"attack": "mi", "surrogate": "vgg", "passes": 5}}, "leave out `steps`"),
        ({"model": {"passes": 5}, "grid": {"attack": "pgn", "surrogate": "vgg"}}, "within its passes"),
        ({"extends": "mine.yaml"}, "extends itself"),
        ({"report": {"published": "SWFD IIV"}}, "Unknown published table"),
        ({"report": {"victims": ["vg"]}}, "Did you mean 'vgg'"),
    ],
)
def test_mistakes_stop_a_study_before_its_first_cell(change, message):
    with pytest.raises(tb.InputError, match=message):
        run("mine", MINE | change)
    assert not Path("runs").exists()


def test_the_shipped_training_settings_parse():
    for name in ("gradcam-multi-step-cifar10", "gradcam-multi-step-mnist"):
        study = Study.load(name).model_copy(
            update={"grid": {"attack": "bim", "surrogate": "VGG19"}, "report": Layout()}
        )
        assert {fit.model.arch for fit in Runner(study, {}).fits.values()} == set(ARCHITECTURES)


def test_list_and_help_need_no_torch():
    script = "import sys, transfer_bench.cli as cli; cli.run_command(['list']); assert 'torch' not in sys.modules"
    words = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {*ATTACKS, *ARCHITECTURES, *SHIPPED, "mnist-sample"} <= set(words)
    for program in ("lightning", "transfer-bench"):
        assert b"predict" in subprocess.check_output([Path(sys.executable).with_name(program), "--help"])


def test_the_results_page_is_what_the_committed_records_give():
    root = CONFIGS.parent
    script = runpy.run_path(str(root / "benchmarks/results.py"))
    page = script["page"](script["read_reports"]())
    assert page == (root / "docs/results.md").read_text("utf-8"), "run `make results`"
