"""Weights & Biases, offline unless asked."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from lightning.pytorch.loggers import Logger, WandbLogger

from .errors import InputError

Mode = Literal["offline", "online", "disabled"]


def check(mode: Mode) -> None:
    """Refuse before any work, where W&B would stop to ask for a key."""
    if mode == "online":
        import wandb

        if not (os.environ.get("WANDB_API_KEY") or wandb.setup().settings.api_key or _in_netrc()):
            raise InputError("--wandb online needs an account: run `wandb login` first, or leave it offline.")


def _in_netrc() -> bool:
    import requests
    import wandb

    return bool(requests.utils.get_netrc_auth(wandb.setup().settings.base_url))


def start(mode: Mode, folder: Path, name: str, job: str, group: str | None, config: dict[str, Any]) -> WandbLogger:
    """A logger whose run starts on first use, with its files in `folder`/wandb."""
    if mode != "online":
        os.environ["WANDB_ERROR_REPORTING"] = "false"  # or W&B sends usage reports even when offline
    os.environ.setdefault("WANDB_SILENT", "true")
    return WandbLogger(
        name=name,
        save_dir=folder,
        project=os.environ.get("WANDB_PROJECT", "transfer-bench"),
        mode=mode,
        job_type=job,
        group=group,
        config=config,
        settings={"console": "off"},
    )


def log_run(
    mode: Mode,
    folder: Path,
    group: str | None,
    settings: dict[str, Any],
    summary: pd.DataFrame,
    others: Sequence[Logger],
) -> None:
    """Log a finished attack as one W&B run, and its rates to any `others` that the Trainer was given."""
    own = [] if mode == "disabled" else [start(mode, folder, folder.name, "predict", group, settings)]
    for step, rows in summary.groupby("step"):
        metrics = {
            f"{measure}/{row['victim']}": row[measure]
            for _, row in rows.iterrows()
            for measure in ("success_all", "success_clean_correct", "clean_accuracy")
        }
        for logger in (*own, *others):
            logger.log_metrics(metrics, int(step))
    for run in own:
        run.log_table("summary", dataframe=summary)
        run.experiment.finish()
