"""Rates, intervals, claims and the page."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import rc_context
from PIL import Image
from scipy import ndimage, stats
from torchvision.transforms.functional import to_tensor

import transfer_bench as tb
from transfer_bench.files import superseding, write_text
from transfer_bench.reporting import claims, comparison, figures, rates
from transfer_bench.reporting.layout import Claim
from transfer_bench.reporting.tables import transfer_tables

from .conftest import FORMAT1, NETS, SENET, VGG, cli, predict


def unmoved(wrong):
    """Ten images that an attack left alone, on `wrong` of which the victim errs."""
    guesses = [1] * wrong + [0] * (10 - wrong)
    records = predict(f"--data.limit 10 --model.attack {NETS}:Fixed --model.victims {SENET}")
    return records.assign(label=0, clean_prediction=guesses, prediction=guesses, success=[g == 1 for g in guesses])


def test_both_definitions_by_name():
    [row] = rates.summarise(unmoved(4)).to_dict("records")
    assert (row["success_all"], row["success_all_k"], row["success_all_n"]) == (40, 4, 10)
    assert (row["success_clean_correct"], row["success_clean_correct_k"], row["success_clean_correct_n"]) == (0, 0, 6)
    [table] = transfer_tables(unmoved(10))
    assert [rows[0].cells[0].percent for rows in table.rows.values()] == ["100.0", "undefined"]


def interval(hits):
    """For a matrix of images by victims."""
    records = pd.DataFrame({"all": 0, "image_id": np.indices(hits.shape)[0].ravel(), "hit": hits.ravel()})
    return rates.rate(records, records["hit"], records["hit"] | True, ["all"])[["low", "high"]].iloc[0].tolist()


@pytest.mark.parametrize(("k", "n"), [(0, 6), (4, 10), (25, 32), (50, 50)])
def test_intervals_are_wilsons_and_copies_of_a_victim_add_nothing(k, n):
    hits, expected = np.arange(n)[:, None] < k, stats.binomtest(k, n).proportion_ci(method="wilson")
    assert interval(hits) == pytest.approx(expected, abs=1e-9)
    assert interval(hits.repeat(5, 1)) == pytest.approx(expected, abs=1e-9)


def test_pooled_intervals_cover_when_victims_share_images():
    rng, trials = np.random.default_rng(0), 2000
    hits = rng.random((trials, 60, 5)) < rng.beta(0.6, 1.4, (trials, 60, 1))  # the true rate is 0.3
    trial, image, _ = np.indices(hits.shape).reshape(3, -1)
    records = pd.DataFrame({"trial": trial, "image_id": image, "hit": hits.ravel()})
    found = rates.rate(records, records["hit"], records["hit"] | True, ["trial"])
    assert 0.93 < ((found["low"] < 0.3) & (found["high"] > 0.3)).mean() < 0.97


def test_a_paired_difference_is_the_t_interval_over_images():
    values = np.random.default_rng(0).normal(2, 5, (30, 3))
    got, expected = comparison.paired(values.ravel(), np.arange(30).repeat(3)), stats.ttest_1samp(values.mean(1), 0)
    assert (got.mean, got.low, got.high, got.p) == pytest.approx(
        (values.mean(), *expected.confidence_interval(), expected.pvalue)
    )


def attacks(hits):
    """Records from a matrix of attacks by images by victims."""
    method, image, victim = np.indices(hits.shape).reshape(3, -1)
    columns = {"method": [f"m{m}" for m in method], "image_id": image, "model": victim, "success": hits.ravel()}
    return pd.DataFrame(columns).assign(setting="", source="s", step=1, white_box=False, label=0, clean_prediction=0)


def test_pairs_are_corrected_by_holms_method():
    hits = np.random.default_rng(0).random((3, 200, 4)) < np.array([0.3, 0.5, 0.33])[:, None, None]
    found = comparison.compare("", attacks(hits), "all")
    raw = sorted(stats.ttest_rel(hits[a].mean(1), hits[b].mean(1)).pvalue for a, b in ((0, 1), (0, 2), (1, 2)))
    assert sorted(pair.adjusted_p for pair in found.pairs) == pytest.approx([3 * raw[0], 2 * raw[1], raw[2]], rel=1e-6)
    assert found.ranking[0] == "m1" and found.answer.startswith("m1 transfers best")
    assert comparison.compare("", attacks(hits[[0, 0]]), "all").answer.startswith("No clear winner")
    seven_to_one = comparison.paired(np.array([100.0] * 7 + [-100] + [0] * 92), np.arange(100))
    assert seven_to_one.p == pytest.approx(2 * 9 / 256)
    apart = attacks(hits).assign(source=lambda records: records["method"].eq("m2").astype(str))
    assert "leaves out m2" in comparison.compare("", apart, "all").answer
    lucky = np.array([[[True]] * 4, [[False]] * 4])  # four images that all agree are one chance in eight
    assert comparison.compare("", attacks(lucky), "all").pairs[0].adjusted_p == 0.125


def test_paired_intervals_cover():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(2000):
        ease = rng.random((60, 1))
        differences = 100.0 * (rng.random((60, 4)) < ease) - 100.0 * (rng.random((60, 4)) < ease**2)
        found = comparison.paired(differences.ravel(), np.arange(60).repeat(4))
        covered += found.low < 100 * (1 / 2 - 1 / 3) < found.high
    assert 0.93 < covered / 2000 < 0.97


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [(2, 6, "held"), (1, 2.5, "not held"), (-4, -1, "not held"), (-1, 9, "undecided"), (0.1, 3.1, "undecided")],
)
def test_verdicts(low, high, verdict):
    claim = Claim(text="", method="a", baseline="b", points=3)
    assert claims.Finding(claim, "", 1, comparison.Difference((low + high) / 2, low, high, 0, 10)).verdict == verdict


def test_a_claim_pairs_only_victims_that_neither_attack_touched():
    first, second = (
        predict(f"--data.limit 40 --data.batch_size 40 --model.attack {name}", out=name) for name in ("fgsm", "noise")
    )
    [finding] = claims.findings(tb.load_results("."), Claim(text="", method="fgsm", baseline="noise"))
    means = [100 * records[records["victim"] == SENET]["success"].mean() for records in (first, second)]
    assert finding.difference.images == 40 and finding.difference.mean == pytest.approx(means[0] - means[1])


@pytest.mark.parametrize("targeted", [False, True])
def test_a_claim_on_the_margin_pairs_the_victims_own_logits(targeted):
    flags = f"--model.probes [margin,gallery] --model.targeted {targeted} --save_images true"
    senet, margins = tb.load_model(SENET), {}
    for name in ("fgsm", "noise"):
        records = predict(f"{flags} --model.attack {name}", out=name).query("not white_box")
        margins[name] = []
        for row in records.itertuples():
            logits = senet(to_tensor(Image.open(f"{name}/images/{row.image_id}.png"))[None])[0].tolist()
            own = logits.pop(row.target if targeted else row.label)
            margins[name].append(own - max(logits) if targeted else max(logits) - own)
        assert [value > 0 for value in margins[name]] == records["success"].tolist()
    [finding] = claims.findings(tb.load_results("."), Claim(text="", method="fgsm", baseline="noise", measure="margin"))
    found, expected = finding.difference, stats.ttest_rel(margins["fgsm"], margins["noise"]).confidence_interval()
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=1e-3)


def test_different_weights_budgets_and_options_are_never_pooled():
    for index, weights in enumerate((VGG, SENET)):
        shutil.copy(weights, "net.ckpt")
        predict("--model.victims net.ckpt", out=f"runs/weights{index}")
    predict("--model.victims net.ckpt --model.options.momentum 0.5", out="runs/options")
    predict("--model.victims net.ckpt --model.step_size 0.1", out="runs/step")
    predict("--model.victims net.ckpt --model.epsilon 0.4", out="runs/budget")
    predict("--model.victims net.ckpt --data.batch_size 3", out="runs/chunks")
    shutil.copy(VGG, "vgg19.ckpt")  # the same surrogate under another path
    predict("--model.victims net.ckpt --model.step_size 0.05 --model.surrogate vgg19.ckpt", out="runs/path")
    predict("--model.victims net.ckpt --model.epsilon 0.401 --model.attack noise", out="runs/same-levels")
    shutil.copytree("runs/budget", "runs/copy")
    summary = rates.summarise(tb.load_results("runs"))
    assert summary["success_all_n"].tolist() == [7] * 8
    assert summary["setting"].nunique() == summary["victim_sha256"].nunique() == 2


def test_the_page_shows_the_records_and_names_stay_text():
    victims = json.dumps([{"model": VGG, "name": "<b>a_b&c%</b>"}, {"model": SENET, "name": "=1+$\\x$"}])
    records = predict(
        "--model.steps [1,2,9] --model.probes [gallery,gradient,features,maps] --data.limit 3",
        "--model.victims",
        victims,
    )
    cli("report run --out report")
    page, table = Path("report/index.html").read_text("utf-8"), pd.read_csv("report/rates.csv")
    assert "<b>a_b" not in page and "&lt;b&gt;a_b&amp;c%&lt;/b&gt;" in page
    assert set(table["victim"]) == {"<b>a_b&c%</b>", "'=1+$\\x$"}
    hits = records[(records["step"] == 9) & records["white_box"]]["success"].sum()
    assert f"<b>{100 * hits / 3:.1f}*</b><small>{hits}/3</small>" in page
    assert {path.name for path in Path("report/figures").glob("*.pdf")} == {
        f"{n}-1.pdf" for n in ("transfer", "gallery", "success", "gradient", "features", "maps")
    }
    assert page.count('src="data:image/png') == page.count("src=") == 6
    latex, markdown = (Path(f"report/tables.{kind}").read_text("utf-8") for kind in ("tex", "md"))
    assert r"\textless{}b\textgreater{}a\_b\&c\%\textless{}/b\textgreater{} & =1+\$\textbackslash{}x\$" in latex
    assert r"| \<b\>a\_b\&c%\</b\> |" in markdown


@pytest.mark.skipif(not (BROWSER := shutil.which("chromium") or shutil.which("google-chrome")), reason="needs Chromium")
def test_a_browser_shows_the_records_numbers(tmp_path):
    victims = json.dumps([{"model": VGG, "name": "<b>a_b&c%</b>"}, SENET])
    records = pd.concat(
        [predict(f"--model.attack {name} --model.victims", victims, out=f"runs/{name}") for name in ("fgsm", "mi")]
    )
    cli("report runs")
    probe = (
        "<script>document.body.textContent = JSON.stringify([...document.querySelector('.group').closest('table').rows]"
    )
    probe += ".map(row => [...row.cells].map(cell => cell.innerText)))</script></body>"
    Path("probed.html").write_text(Path("report/index.html").read_text("utf-8").replace("</body>", probe), "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --dump-dom" + " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [BROWSER, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "probed.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    header, *rows = json.loads(html.unescape(re.search(r"<body>(\[.*\])", dom)[1]))
    assert header[3:] == ["<b>a_b&c%</b>", "senet", "Transfer"] and len(rows) == 3
    for attack, _, _, *cells in rows[:2]:
        for victim, text in zip(["<b>a_b&c%</b>", SENET, SENET], cells, strict=True):
            own = records[(records["attack"] == attack) & (records["victim"] == victim)]
            hits = int((own["prediction"] != own["label"]).sum())
            low, high = stats.binomtest(hits, 7).proportion_ci(method="wilson")
            assert text.replace("*", "").split() == [
                f"{100 * hits / 7:.1f}",
                f"{hits}/7",
                f"{100 * low:.1f}-{100 * high:.1f}",
            ]


def test_a_rewritten_report_drops_its_outdated_files_and_keeps_the_users():
    shutil.copytree(FORMAT1 / "run", "run")
    with superseding(Path("report")) as place:
        for name in ("leaderboard.csv", "figures/passes-1.png", "figures/edited.png", "figures/gone.png"):
            write_text(place(name), "old")
    Path("report/figures/gone.png").unlink()
    for name in ("figures/edited.png", "images.csv"):
        Path("report", name).write_text("mine")
    cli("report run")
    assert not Path("report/leaderboard.csv").exists() and not Path("report/figures/passes-1.png").exists()
    assert Path("report/figures/edited.png").read_text() == Path("report/images.csv").read_text() == "mine"
    listed = json.loads(Path("report/.written.json").read_text())
    assert {"index.html", "tables.tex", "figures/transfer-1.pdf"} <= listed.keys()


def test_psnr_and_ssim(digits):
    records = predict(f"--model.attack {NETS}:Fixed --model.options.value 0.2 --model.victims {SENET} --data.limit 1")
    clean = digits[0][0, 0].double().numpy()
    attacked = (clean + 0.2).clip(0, 1)
    assert records["psnr"].item() == pytest.approx(-10 * np.log10(((attacked - clean) ** 2).mean()), abs=1e-4)

    def blur(values):
        return ndimage.gaussian_filter(values, 1.5, mode="mirror", radius=5)

    a, b = blur(clean), blur(attacked)
    spread, together = blur(clean**2 + attacked**2) - a**2 - b**2, blur(clean * attacked) - a * b
    ssim = (2 * a * b + 1e-4) * (2 * together + 9e-4) / ((a**2 + b**2 + 1e-4) * (spread + 9e-4))
    assert records["ssim"].item() == pytest.approx(ssim.mean(), abs=1e-3)


def test_probes_hold_what_they_name(vgg, digits):
    predict(
        "--model.attack fgsm --model.precision 32 --model.probes [gradient,features] --data.limit 1",
        "--model.victims",
        VGG,
    )
    probes, image = pd.read_parquet("run/probes.parquet").set_index(["probe", "step"])["values"], digits[0][:1].clone()
    logits = vgg(image.requires_grad_())
    (-logits.log_softmax(1)[0, digits[1][0]]).backward()
    assert probes["gradient", 1] == pytest.approx([image.grad.norm().item()], rel=1e-2)
    net = vgg.module
    means = net.stage3(net.stage2(net.stage1(net.stem(vgg.prepare(image))))).mean((2, 3))[0].detach()
    np.testing.assert_allclose(np.sort(probes["features", 0]), means.sort().values, atol=1e-4)


def test_format_1_opens_whole(vgg, digits):
    assert (vgg(digits[0]).argmax(1) == digits[1]).sum() >= 15
    records = tb.load_results(FORMAT1 / "run")
    stored = pd.read_csv(FORMAT1 / "run/summary.csv")
    assert len(records) == 28 and set(records["attack"]) == {"swfd"}
    pd.testing.assert_frame_equal(rates.summarise(records)[stored.columns], stored, check_dtype=False)
    shutil.copytree(FORMAT1, ".", dirs_exist_ok=True)
    cli("predict --config run/config.yaml")
    assert Path("run/records.parquet").read_bytes() == (FORMAT1 / "run/records.parquet").read_bytes()
    cli("report run")
    assert "swfd" in Path("report/index.html").read_text("utf-8")


@pytest.mark.parametrize("style", [{}, {"axes.prop_cycle": "cycler(color='kr') + cycler(linestyle=['-', ':'])"}])
def test_every_attack_in_a_crowded_plot_looks_different(style):
    points = pd.DataFrame({"method": range(40), "source": "a", "step": 1, "rate": 5, "low": 4, "high": 6})
    with rc_context(style):
        curves = figures._curves(points, "Success").axes[0].lines
        bars = figures._points(points, "step", "Step", 10).axes[0].containers
    assert len({(line.get_color(), line.get_linestyle()) for line in curves}) == 40
    assert len({(line.get_color(), line.get_marker()) for line, *_ in bars}) == 40
