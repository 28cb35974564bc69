"""The program behind `transfer-bench`, `lightning` and `python -m transfer_bench`.

The commands are imported on first use, so that `--help` and `list` answer at once.
"""

import argparse
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path

from .. import catalog
from ..errors import InputError
from ..files import STUDIES, read_yaml
lazy from ..reporting.report import write_report
lazy from .audit import audit_command
lazy from .fit import FitCLI
lazy from .predict import PredictCLI
lazy from .run import run_study
lazy from .score import score_command
lazy from .send import send_runs


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="transfer-bench", description="Measure how well adversarial images made on one classifier fool others."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands.add_parser("fit", help="train a classifier")
    commands.add_parser("predict", help="attack a surrogate and score the victims")

    run = commands.add_parser("run", help="train what a study lacks, attack its grid and write its report")
    run.add_argument("study", help="a YAML file, or the name of a shipped study")
    run.add_argument("--out", type=Path, default=Path("runs"), help="where everything goes (default: runs)")
    run.add_argument("--dry-run", action="store_true", help="print the cells and the estimated time, and stop")
    run.add_argument("--scale", default="full", help="`full` (the default), or one that the study defines: `small`")
    run.add_argument("--skip-missing", action="store_true", help="go on without models that cannot be had")
    run.epilog = "Flags such as --data.limit 10, --trainer.devices 2 or --wandb online override the study's settings."

    report = commands.add_parser("report", help="write index.html and tables from finished runs")
    report.add_argument("runs", type=Path, nargs="+", help="run folders, or folders that hold them")
    report.add_argument("--out", type=Path, default=Path("report"), help="the report's folder (default: report)")

    commands.add_parser("audit", help="find out how exposed one model is")
    commands.add_parser("score", help="score saved adversarial images on new victims")

    send = commands.add_parser("send", help="log finished runs and their comparison to Weights & Biases")
    send.add_argument("runs", type=Path, help="a study's folder, or a folder of runs")
    send.add_argument("--wandb", choices=["offline", "online"], default="offline", help="only `online` uploads")
    send.add_argument("--workspace", metavar="ENTITY", help="also save a workspace under this W&B account or team")

    commands.add_parser("list", help="show the attacks, architectures, defences, data sets and studies")
    return parser


def _list() -> None:
    studies = {path.stem: read_yaml(path).get("title", "") for path in STUDIES.glob("*.yaml")}
    sections = {
        "Attacks": catalog.ATTACKS,
        "Architectures": catalog.ARCHITECTURES,
        "Defences": catalog.DEFENCES,
        "Data sets": catalog.DATA_SETS,
        "Studies": dict(sorted(studies.items())),
    }
    blocks = [[title, *(f"  {name:<30}{text}" for name, text in rows.items())] for title, rows in sections.items()]
    print("\n\n".join("\n".join(block) for block in blocks))


def run_command(args: Sequence[str]) -> None:
    """Do what the command line asks. A user's mistake raises `InputError`."""
    if args and args[0] == "fit":
        FitCLI.from_args(args)
    elif args and args[0] == "predict":
        PredictCLI.from_args(args)
    elif args and args[0] == "audit":
        audit_command(args[1:])
    elif args and args[0] == "score":
        score_command(args[1:])
    else:
        parser = _parser()
        options, overrides = parser.parse_known_args(args)
        if options.command == "run":
            run_study(
                options.study,
                options.out,
                overrides,
                scale=options.scale,
                dry_run=options.dry_run,
                skip_missing=options.skip_missing,
            )
        elif overrides:
            parser.error(f"unrecognized arguments: {' '.join(overrides)}")
        elif options.command == "report":
            write_report(options.runs, options.out)
        elif options.command == "send":
            send_runs(options.runs, options.wandb, options.workspace)
        else:
            _list()


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    if str(Path.cwd()) not in sys.path:  # as under `python -m`, so that all three names find the user's modules
        sys.path.append(str(Path.cwd()))
    try:
        run_command(sys.argv[1:])
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        _exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        _exit(130)
    except SystemExit as stop:
        if not isinstance(stop.code, int) or not stop.code:
            raise
        _exit(stop.code)
    except Exception:
        traceback.print_exc()
        _exit(1)
    if _rank():  # it ends right after a collective, and gloo's threads can abort an interpreter that is shutting down
        _exit(0)


def _rank() -> int | None:
    distributed = sys.modules.get("torch.distributed")
    return (
        distributed.get_rank() if distributed and distributed.is_available() and distributed.is_initialized() else None
    )


def _exit(status: int) -> None:
    if _rank() is not None:
        # An orderly exit would wait on the other processes, which are waiting on this one.
        sys.stdout.flush()
        os._exit(status)
    sys.exit(status)
