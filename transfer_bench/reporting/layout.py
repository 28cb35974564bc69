"""What a study asks of its report, and `study.json`, which lists a finished study's runs."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ..errors import blaming

Measure = Literal["all", "clean_correct", "both_correct"]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Claim(Strict):
    """That `method` succeeds at least `points` more often than `baseline`, on victims that neither touched.

    With the measure `l2`, the claim is that their L2 distances differ by at most `points` percent.
    With `margin`, it is that the victims' logits end `points` further past the point of success.
    """

    text: str
    method: str
    baseline: str
    points: float = 0
    measure: Measure | Literal["l2", "margin"] = "all"
    surrogate: str | None = None
    passes: int | None = None


class Sweep(Strict):
    """Two options to draw transfer against, as a heat map."""

    rows: str
    columns: str


class Layout(Strict):
    measures: list[Measure] = Field(default=["all", "clean_correct"], min_length=1)
    victims: list[str] | None = None
    steps: list[int] | None = None
    published: str | None = None
    sweep: Sweep | None = None
    audit: bool = False
    claims: list[Claim] = []


class StudyCell(Strict):
    """A run, or with `step` that step of it alone."""

    run: str
    label: str | None = None
    options: dict[str, Any] = {}
    passes: int | None = None
    step: int | None = None


class StudyIndex(Strict):
    """Runs are named relative to the folder that holds the index."""

    format: Literal[1] = 1
    title: str = "Transfer report"
    scale: str = ""
    layout: Layout = Layout()
    cells: list[StudyCell] = []
    missing: dict[str, str] = {}

    @classmethod
    def read(cls, folder: Path) -> StudyIndex:
        """The folder's index, or an empty one if it is not a study's."""
        path = folder / "study.json"
        with blaming(f"Cannot read {path}"):
            return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()

    def by_run(self, folder: Path) -> dict[Path, StudyCell]:
        return {(folder / cell.run).resolve(): cell for cell in self.cells}
