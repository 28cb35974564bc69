"""Rates, intervals, claims and the page."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import transfer_bench as tb
from transfer_bench.reporting import claims, rates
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
    got = claims.paired_mean(pd.Series(values.ravel()), pd.Series(np.arange(30).repeat(3)))
    assert got == pytest.approx((values.mean(), *stats.ttest_1samp(values.mean(1), 0).confidence_interval()))


@pytest.mark.parametrize(
    ("low", "high", "verdict"), [(2, 6, "held"), (1, 2.5, "not held"), (-4, -1, "not held"), (-1, 5, "undecided")]
)
def test_verdicts(low, high, verdict):
    claim = Claim(text="", method="a", baseline="b", points=3)
    assert claims.Finding(claim, "", 1, 10, (low + high) / 2, low, high).verdict == verdict


def test_a_claim_pairs_only_victims_that_neither_attack_touched():
    first, second = (
        predict(f"--data.limit 40 --data.batch_size 40 --model.attack {name}", out=name) for name in ("fgsm", "noise")
    )
    [finding] = claims.findings(tb.load_results("."), Claim(text="", method="fgsm", baseline="noise"))
    means = [100 * records[records["victim"] == SENET]["success"].mean() for records in (first, second)]
    assert finding.images == 40 and finding.difference == pytest.approx(means[0] - means[1])


def test_different_weights_budgets_and_options_are_never_pooled():
    for index, weights in enumerate((VGG, SENET)):
        shutil.copy(weights, "net.ckpt")
        predict("--model.victims net.ckpt", out=f"runs/weights{index}")
    predict("--model.victims net.ckpt --model.options.momentum 0.5", out="runs/options")
    predict("--model.victims net.ckpt --model.step_size 0.1", out="runs/step")
    predict("--model.victims net.ckpt --model.epsilon 0.4", out="runs/budget")
    shutil.copytree("runs/budget", "runs/copy")
    summary = rates.summarise(tb.load_results("runs"))
    assert summary["success_all_n"].tolist() == [7] * 5
    assert summary["setting"].nunique() == summary["victim_sha256"].nunique() == 2


def test_the_page_shows_the_records_and_names_stay_text():
    victims = json.dumps([{"model": VGG, "name": "<b>a_b&c%</b>"}, {"model": SENET, "name": "=1+$\\x$"}])
    records = predict(
        "--model.steps [1,2,9] --model.probes [gradient,features,maps] --data.limit 3 --model.victims", victims
    )
    cli("report run --out report")
    page, table = Path("report/index.html").read_text("utf-8"), pd.read_csv("report/rates.csv")
    assert "<b>a_b" not in page and "&lt;b&gt;a_b&amp;c%&lt;/b&gt;" in page
    assert set(table["victim"]) == {"<b>a_b&c%</b>", "'=1+$\\x$"}
    hits = records[(records["step"] == 9) & records["white_box"]]["success"].sum()
    assert f"<b>{100 * hits / 3:.1f}*</b><small>{hits}/3</small>" in page
    assert {path.name for path in Path("report/figures").glob("*.pdf")} == {
        f"{n}-1.pdf" for n in ("success", "gradient", "features", "maps")
    }
    assert page.count('src="data:image/png') == page.count("src=") == 4


def test_probes_hold_what_they_name(vgg, digits):
    predict(
        f"--model.attack fgsm --model.precision 32 --model.probes [gradient,features] --model.victims {VGG} --data.limit 1"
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
