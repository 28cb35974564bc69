"""Time `transfer-bench report`, from start to exit, on a million made-up records.

python benchmarks/report.py
"""

import json
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

TEMPLATE = Path(__file__).parents[1] / "tests" / "format1" / "run"
ATTACKS, MODELS, IMAGES = ("fgsm", "bim", "mi", "dtmi"), [f"model{index}" for index in range(6)], 7000


def write_runs(root: Path) -> int:
    rng, manifest = np.random.default_rng(0), json.loads((TEMPLATE / "run.json").read_text())
    first, rows = pd.read_parquet(TEMPLATE / "records.parquet")[:1], len(MODELS) * IMAGES
    described = next(iter(manifest["settings"]["models"].values()))
    models = {name: described | {"sha256": name} for name in MODELS}
    for (rank, attack), surrogate in product(enumerate(ATTACKS), MODELS):
        (folder := root / f"{attack}-{surrogate}").mkdir(parents=True)
        victims, labels = np.repeat(MODELS, IMAGES), np.tile(np.arange(IMAGES) % 10, len(MODELS))
        records = first.loc[np.zeros(rows, int)].assign(
            image_id=[f"test-{index % IMAGES:05d}" for index in range(rows)],
            attack=attack,
            surrogate=surrogate,
            victim=victims,
            white_box=victims == surrogate,
            label=labels,
            clean_prediction=labels,
            prediction=labels + (rng.random(rows) < 0.2 + 0.1 * rank),
            passes=1.0 + 5 * rank,
        )
        records.to_parquet(folder / "records.parquet", index=False)
        own = {"attack": attack, "surrogates": [surrogate], "victims": MODELS, "models": models}
        (folder / "run.json").write_text(json.dumps(manifest | {"settings": manifest["settings"] | own}))
    return rows * len(ATTACKS) * len(MODELS)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        count = write_runs(Path(scratch, "runs"))
        started = time.perf_counter()
        command = [sys.executable, "-m", "transfer_bench", "report", f"{scratch}/runs", "--out", f"{scratch}/report"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        print(f"{count:,} records: {time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    main()
