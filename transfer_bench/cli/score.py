"""`transfer-bench score`."""

from collections.abc import Sequence
from pathlib import Path

import yaml
from tqdm import tqdm

from .. import team
from ..attacks.threat import Norm, Threat, parse_amount
from ..data.module import ImageData
from ..errors import InputError
from ..evaluation.module import Model, as_specs, check_names
from ..evaluation.saved import Rescoring, SavedImages
from ..evaluation.writer import finish_run, provenance
from ..files import digest, read_yaml
from ..reporting.results import load_results
from ..reporting.tables import print_tables, transfer_tables
from ..runs import RunFolder
from .base import Parser


def _parser() -> Parser:
    parser = Parser(prog="transfer-bench score", description="Score saved adversarial images on new victims.")
    parser.add_argument("images", type=str, help="A run folder with images/, or a folder of another tool's images.")
    parser.add_argument("--model.victims", type=list[Model] | Model, required=True, help="The models to score.")
    parser.add_argument("--out", type=str | None, help="The new run's folder. By default runs/score-HASH.")
    parser.add_argument(
        "--model.input_size", type=int | str | None, help="As in predict. By default the run's, or auto."
    )
    parser.add_argument("--model.check_accuracy", type=bool, default=True, help="Stop if a victim is near chance.")
    foreign = "For another tool's images: "
    parser.add_argument("--model.epsilon", type=float | str | None, help=foreign + "the budget that they must keep.")
    parser.add_argument("--model.norm", type=Norm | None, help=foreign + "its norm, by default linf.")
    parser.add_argument("--model.targeted", type=bool | None, help=foreign + "aimed at the data's targets.")
    parser.add_argument("--model.surrogate", type=list[Model] | Model | None, help=foreign + "what they were made on.")
    parser.add_argument("--model.attack", type=str | None, help=foreign + "a name for the attack.")
    parser.add_class_arguments(ImageData, "data", skip={"source"})
    parser.add_argument("--data.source", type=str | None, help="The clean images. A run of ours knows its own.")
    return parser


def score_command(args: Sequence[str]) -> None:
    parser = _parser()
    options = parser.parse_args(list(args))
    path, model = Path(options.images).expanduser(), options.model
    origin = RunFolder(path) if RunFolder(path).manifest_path.exists() else None
    if origin:
        free = ("images", "out", "data.source", "model.victims", "model.input_size", "model.check_accuracy")
        if given := [key for key, value in options.items() if key not in free and value != parser.get_default(key)]:
            raise InputError(f"{path} records its own {given[0]}: leave --{given[0]} out.")
        if not (origin.finished and (path / "images").is_dir()):
            raise InputError(f"{path} has no images to score: it must finish, with --save_images true.")
        stored = origin.manifest()["settings"]["threat"]
        threat = Threat(stored["epsilon"], stored["norm"], stored["targeted"])
        config = read_yaml(path / "config.yaml")
        clean, model.input_size = config["data"], model.input_size or config["model"]["input_size"]
        data = ImageData(**clean | {"source": options.data.source or clean["source"]})
    elif options.data.source is None or model.epsilon is None:
        raise InputError(f"{path} is not a run folder, so give its clean images (--data.source) and --model.epsilon.")
    else:
        threat = Threat(parse_amount(model.epsilon, "epsilon"), model.norm or "linf", bool(model.targeted))
        data = ImageData(**options.data.as_dict())

    victims, made_on = as_specs(model.victims), as_specs(model.surrogate)
    check_names(victims, made_on)
    saved = SavedImages(path / "images" if origin else path, data, threat)
    work = Rescoring(
        saved,
        victims,
        made_on,
        model.attack or path.resolve().name,
        origin,
        model.input_size or "auto",
        model.check_accuracy,
    )
    folder = RunFolder(Path(options.out or f"runs/score-{digest(work.settings)[:10]}").expanduser())
    folder.check(work.settings)
    lock = team.sole_writer(folder.path)
    try:
        command = yaml.safe_dump(options.as_dict(), sort_keys=False, allow_unicode=True)
        for index in tqdm(
            folder.open(work.settings, provenance(work.device, 1, data), command, data.chunk_count), leave=False
        ):
            folder.write_chunk(index, work.records(index), [], None)
        finish_run(folder, data.chunk_count)
    finally:
        lock.release()
    print_tables(transfer_tables(load_results(folder.path)))
    print(f"Every image is inside its budget. Records: {folder.path}")
