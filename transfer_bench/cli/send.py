"""`transfer-bench send`."""

from pathlib import Path

from .. import tracking
from ..errors import InputError
from ..reporting import dashboard
from ..reporting.report import Report


def send_runs(folder: Path, mode: tracking.Mode, entity: str | None) -> None:
    """Log every finished run below `folder`, and their comparison, as one W&B group."""
    if entity and mode != "online":
        raise InputError("A workspace is saved on the hosted service: add --wandb online.")
    tracking.check(mode)
    view, report = entity and dashboard.workspace(entity, tracking.project()), Report.of(folder)
    for run in report.runs:
        dashboard.log_run(run, mode, folder.resolve().name)
    dashboard.log_study(report, folder.resolve(), mode, folder.resolve().name)
    if view:
        print(f"Workspace: {view.save().url}")
    print(f"Logged {len(report.runs)} run(s) and their comparison, {mode}.")
