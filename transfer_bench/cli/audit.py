"""`transfer-bench audit`."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import yaml

from .. import tracking
from ..audit import plan_audit
from ..data.module import ImageData
from ..evaluation.module import Model, as_specs
from ..files import digest, write_text
from ..models.loading import ModelSpec, load_model
from .base import Parser
from .run import run_study


def _parser() -> Parser:
    parser = Parser(prog="transfer-bench audit", description="Find out how exposed one model is.")
    parser.add_argument("--model", type=Model, required=True, help="The model, in any form that predict takes.")
    parser.add_class_arguments(ImageData, "data")
    parser.add_argument("--surrogates", type=list[Model] | None, help="By default public ones, or small trained ones.")
    parser.add_argument("--budgets", type=list[float | str] | None, help="L-inf budgets, such as [4/255, 8/255].")
    parser.add_argument("--minutes", type=float, default=10.0, help="The time allowance, which sets the image count.")
    parser.add_argument(
        "--check_accuracy", type=bool, default=True, help="Stop near chance, or if another mean and std do better."
    )
    parser.add_argument("--out", type=str, default="runs", help="The report goes into OUT/audit-HASH.")
    parser.add_argument("--wandb", type=tracking.Mode, default="offline", help="Only `online` uploads anything.")
    return parser


def audit_command(args: Sequence[str]) -> None:
    options = _parser().parse_args(list(args))
    out, request = (
        Path(options.out).expanduser(),
        {key: value for key, value in options.items() if key not in ("out", "wandb")},
    )
    # The plan rests on timings, so it is kept: the same command then resumes the same work.
    # Other weights must be checked afresh, and another release may choose other attacks.
    spec = ModelSpec.of(options.model)
    request |= {"weights": load_model(spec.model_dump()).weights_sha256(), "version": version("transfer-bench")}
    name = f"audit-{digest(request)[:10]}"
    plan = out / name / f"{name}.yaml"
    if not plan.exists():
        study = plan_audit(
            spec,
            options.data.as_dict(),
            as_specs(options.surrogates),
            options.budgets,
            options.minutes,
            check_accuracy=options.check_accuracy,
        )
        write_text(plan, yaml.safe_dump(study, sort_keys=False, allow_unicode=True))
    run_study(str(plan), out, ["--wandb", options.wandb], scale="full", dry_run=False, skip_missing=False)
