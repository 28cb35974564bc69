"""What `fit` and `predict` share on top of LightningCLI."""

import json
import logging
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Self

import yaml
from lightning import LightningModule, Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import SIGTERMException

from .. import tracking
from ..data.module import ImageData
from ..errors import InputError, blaming, unknown
from ..files import CONFIGS, find_config, read_yaml
from ..hardware import reuse_freed_memory

# Lightning's advice that does not apply here: the data is in memory, and the hooks it asks about are ours.
NOISE = (
    "LightningCLI's args parameter",
    ".*does not have many workers",
    "The number of training batches",
    ".*LeafSpec",
    "predict returned None",
)


class Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """One or two lines, where jsonargparse would first print every Trainer flag."""
        misspelt = re.search(
            r"[Uu]nrecognized arguments: --([\w.]+)|does not accept (?:nested )?\w+ '([\w.]+)'", message
        )
        if misspelt:
            parsers = [self, *getattr(self._subcommands_action, "choices", {}).values()]
            known = [action.dest for parser in parsers for action in parser._actions]
            raise unknown("setting", misspelt[1] or misspelt[2], known) from ex
        raise InputError(" ".join(message.split())[:400]) from ex


class Command(LightningCLI):
    """One subcommand with its own LightningModule. Building it parses and checks; `execute` does the work."""

    name: ClassVar[str]
    module: ClassVar[type[LightningModule]]
    own_defaults: ClassVar[dict[str, Any]]
    datamodule: ImageData
    _parsers: ClassVar[dict[type, dict[str, Any]]] = {}

    def __init__(self, args: list[str] | dict[str, Any]) -> None:
        for message in NOISE:
            warnings.filterwarnings("ignore", message)
        for library in ("lightning.pytorch", "lightning.fabric"):
            logging.getLogger(library).setLevel(logging.WARNING)
        defaults = {"logger": False, "enable_checkpointing": False, "use_distributed_sampler": False}
        super().__init__(
            self.module,
            ImageData,
            save_config_callback=None,
            trainer_defaults=defaults | self.own_defaults,
            seed_everything_default=0,
            parser_class=Parser,
            parser_kwargs={"prog": "transfer-bench"},
            args=args,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    @classmethod
    def from_args(cls, args: Sequence[str]) -> Self:
        """Run a command line. `--config` also takes the name of a shipped config."""
        words = [part for word in args for part in (word.split("=", 1) if word.startswith("--config=") else [word])]
        for index, word in enumerate(words[:-1]):
            if word in ("--config", "-c"):
                words[index + 1] = json.dumps(read_yaml(find_config(words[index + 1], CONFIGS)), default=str)
        command = cls(words)
        command.show(command.execute())
        return command

    def setup_parser(self, *args: Any, **kwargs: Any) -> None:
        """Once for each kind of command: it takes longer than a small cell of a study does."""
        if type(self) not in self._parsers:
            before = set(vars(self))
            super().setup_parser(*args, **kwargs)
            self._parsers[type(self)] = {key: value for key, value in vars(self).items() if key not in before}
        vars(self).update(self._parsers[type(self)])

    def subcommands(self) -> dict[str, set[str]]:  # type: ignore[override]
        # Checkpoints are loaded by this package, always as plain weights.
        return {self.name: super().subcommands()[self.name] | {"ckpt_path", "weights_only", "return_predictions"}}

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--wandb", type=tracking.Mode, default="offline", help="Only `online` uploads anything.")
        parser.add_argument("--wandb_group", type=str | None, help="The W&B group. A study sets it to its name.")

    @property
    def options(self) -> Any:
        return self.config[self.name]

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        with blaming("Bad Trainer settings"):
            return super().instantiate_trainer(**kwargs)

    def config_yaml(self, **overrides: Any) -> str:
        """The whole configuration, as `--config` reads it."""
        config = yaml.safe_load(self._parser(self.name).dump(self.options, skip_none=False))
        return yaml.safe_dump(config | overrides, sort_keys=False, allow_unicode=True)

    def _run_subcommand(self, subcommand: str) -> None:
        """Left to `execute`, so that a study can check all its cells before it starts one."""

    def execute(self, parent: Path | None = None) -> Path:
        """Do the work, or what is left of it, and return the result's path.

        Without `--out`, a result in `parent` is named by its settings, so that equal work is found and not redone.
        """
        tracking.check(self.options.wandb)
        reuse_freed_memory()
        try:
            return self.work(parent)
        except SIGTERMException:
            raise SystemExit(143) from None

    def work(self, parent: Path | None) -> Path:
        raise NotImplementedError

    def show(self, result: Path) -> None:
        """Print what a person at the command line wants to see of the result."""
