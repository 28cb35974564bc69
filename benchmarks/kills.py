"""Kill a run at random moments, and check that the same command then gives the unbroken run's result.

python benchmarks/kills.py --kills 20
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

MODELS = Path(__file__).parents[1] / "tests" / "format1"
SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)


def start(out: Path, processes: int) -> subprocess.Popen:
    command = "predict --data.source mnist-sample --data.limit 60 --data.batch_size 2 --model.attack swfd"
    command += f" --model.epsilon 0.3 --save_images true --trainer.accelerator cpu --trainer.devices {processes}"
    models = ["--model.surrogate", MODELS / "vgg19.ckpt", "--model.victims", MODELS / "senet.ckpt"]
    return subprocess.Popen(
        [sys.executable, "-m", "transfer_bench", *command.split(), *models, "--out", out],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background jobs ignore it
    )


def wait_for_folder(run: subprocess.Popen, out: Path) -> None:
    """Before the folder exists, a kill has nothing to damage."""
    while not out.exists() and run.poll() is None:
        time.sleep(0.005)


def result(out: Path) -> dict[str, bytes]:
    files = [out / "records.parquet", out / "summary.csv", *(out / "images").iterdir()]
    return {file.name: file.read_bytes() for file in files}


def finish(run: subprocess.Popen) -> None:
    if run.wait(300) != 0:
        sys.exit(f"The run failed with status {run.returncode}: {run.args}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    draw, wrong = random.Random(options.seed), 0
    with tempfile.TemporaryDirectory() as scratch:
        whole = Path(scratch, "whole")
        wait_for_folder(run := start(whole, 1), whole)
        started = time.time()
        finish(run)
        span = (whole / "run.json").stat().st_mtime - started
        for kill in range(options.kills):
            out, number = Path(scratch, str(kill)), SIGNALS[kill % 3]
            before, after, moment = draw.choice([1, 1, 2]), draw.choice([1, 1, 2]), draw.uniform(0, span)
            wait_for_folder(run := start(out, before), out)
            time.sleep(moment)
            with suppress(ProcessLookupError):
                os.killpg(run.pid, number)
            status, kept = run.wait(60), len(list(out.glob("chunks/*.parquet")))
            finish(start(out, after))
            same = result(out) == result(whole)
            wrong += not same
            print(
                f"{number.name} at {moment:.2f} s, status {status}, {kept} chunks kept,"
                f" {before} then {after} process(es): {'same' if same else 'DIFFERENT'}",
                flush=True,
            )
    print(f"{options.kills - wrong} of {options.kills} resumed runs equal the unbroken one, byte for byte.")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
