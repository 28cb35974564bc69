"""Sending finished runs and studies to Weights & Biases, from their folders alone."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from lightning.pytorch.loggers import Logger
lazy import wandb

from .. import tracking
from ..errors import InputError
from ..runs import RunFolder
from . import rates
from .report import Report
from .results import read_probes, read_runs

MEASURES = ("success_all", "success_clean_correct", "clean_accuracy")


def _flat_config(settings: Mapping[str, Any]) -> dict[str, Any]:
    """One level of plain values, which W&B can filter and group by."""
    config = {key: settings[key] for key in ("attack", "step_size", "seed", "batch_size", "targets")} | settings[
        "threat"
    ]
    config |= {role: " + ".join(settings[role]) for role in ("surrogates", "helpers", "victims", "precision")}
    config |= {
        "steps": settings["steps"][-1],
        "images": settings["data"]["images"],
        "data_sha256": settings["data"]["sha256"],
    }
    return config | {
        f"option_{key}": value if isinstance(value, int | float) else str(value)
        for key, value in settings["options"].items()
    }


def _curves(records: pd.DataFrame, summary: pd.DataFrame) -> Iterator[tuple[int, dict[str, float]]]:
    transfer = rates.success(records[~records["white_box"]], "all", ["step"])["rate"]
    for step, rows in summary.groupby("step"):
        metrics = {f"{measure}/{row['victim']}": row[measure] for _, row in rows.iterrows() for measure in MEASURES}
        yield int(step), metrics | ({"transfer": round(100 * transfer[step], 1)} if step in transfer else {})


def log_run(run: RunFolder, mode: tracking.Mode, group: str | None, others: Sequence[Logger] = ()) -> None:
    """One W&B run: curves by step, the table and sample images. The Trainer's `others` get the curves too."""
    if mode == "disabled" and not others:
        return
    records = read_runs([run])
    summary, config = rates.summarise(records), _flat_config(run.manifest()["settings"])
    own = [] if mode == "disabled" else [tracking.start(mode, run.path, run.path.name, "predict", group, config)]
    for step, metrics in _curves(records, summary):
        for logger in (*own, *others):
            logger.log_metrics(metrics, step)
    for logger in others:
        logger.finalize("success")
    for logger in own:
        logger.log_table("transfer_table", dataframe=summary)
        if (probes := read_probes(records)) is not None and len(images := probes[probes["probe"] == "image"]):
            pixels = [
                (255 * row["values"].reshape(row["shape"])).round().astype("uint8") for _, row in images.iterrows()
            ]
            captions = [f"{row['image_id']}, step {row['step']}" for _, row in images.iterrows()]
            logger.log_image("samples", [picture.transpose(1, 2, 0) for picture in pixels], caption=captions)
        logger.experiment.finish()


def log_study(report: Report, folder: Path, mode: tracking.Mode, group: str) -> None:
    """One more run in the study's group, whose charts compare its attacks."""
    if mode == "disabled":
        return
    logger = tracking.start(
        mode, folder, f"{folder.name} comparison", "comparison", group, {"title": report.index.title}
    )
    charts: dict[str, Any] = {"transfer_table": wandb.Table(dataframe=rates.summarise(report.records))}
    black_box = report.records[~report.records["white_box"]]
    for number, (setting, records) in enumerate(black_box.groupby("setting", sort=False), 1):
        if (records := rates.on_shared_pairs(records, "method")).empty:
            continue
        shares = (100 * rates.success(records, "all", ["method", "step"])["rate"]).rename("transfer").reset_index()
        shares = shares.sort_values("step", kind="stable")
        last = wandb.Table(dataframe=shares.drop_duplicates("method", keep="last"))
        charts[f"comparison/transfer_{number}"] = wandb.plot.bar(last, "method", "transfer", title=str(setting))
        by_step = wandb.plot.line(
            wandb.Table(dataframe=shares), "step", "transfer", stroke="method", title=str(setting)
        )
        charts[f"comparison/by_step_{number}"] = by_step
    logger.experiment.log(charts)
    logger.experiment.finish()


def workspace(entity: str, project: str) -> Any:
    """A view that groups the cells by attack. Its `save` needs the hosted service."""
    try:
        import wandb_workspaces.reports.v2 as panels
        import wandb_workspaces.workspaces as views
    except ImportError:
        raise InputError("A saved workspace needs one more package: pip install wandb-workspaces.") from None
    charts = [panels.LinePlot(title="Transfer (%) by step", x="trainer/global_step", y=["transfer"])]
    return views.Workspace(
        name="Transfer Bench",
        entity=entity,
        project=project,
        sections=[views.Section(name="Attacks", panels=[*charts, panels.BarPlot(metrics=["transfer"])], is_open=True)],
        runset_settings=views.RunsetSettings(groupby=[views.Config("attack")]),
    )
