"""Real processes: sharing a run, failing, and being stopped."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import transfer_bench as tb
from transfer_bench.models import checkpoint

from .conftest import NETS, SENET, VGG, cli, predict, predict_args

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses process groups and signals")

RANDOM = "--model.attack swfd --model.steps [2,4] --trainer.accelerator cpu"
SLOW = f"--model.attack {NETS}:Slow --model.steps 1 --trainer.accelerator cpu"


@pytest.fixture
def start():
    started = []

    def launch(args, **environment):
        command = [sys.executable, "-m", "transfer_bench", *args]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(subprocess.Popen(command, env=os.environ | environment, start_new_session=True, **pipes))
        return started[-1]

    yield launch
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


def ended(process):
    """The status and output, once every process that shares the output has gone."""
    output = process.communicate(timeout=120)[0]
    return process.returncode, output


def succeed(process):
    status, output = ended(process)
    assert status == 0, output


def records(folder):
    return Path(folder, "records.parquet").read_bytes()


def two_nodes(start, outs):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    flags = f"{RANDOM} --trainer.num_nodes 2 --trainer.devices 1 --trainer.strategy ddp"
    return [start(predict_args(flags, out), NODE_RANK=str(node), **address) for node, out in enumerate(outs)]


@pytest.mark.parametrize(("processes", "images"), [(3, 7), ("2 --trainer.strategy ddp_spawn", 1)])
def test_any_number_of_processes_gives_the_records_of_one(processes, images, start):
    shared = start(predict_args(f"{RANDOM} --data.limit {images} --trainer.devices {processes} --wandb offline"))
    assert len(predict(f"{RANDOM} --data.limit {images}", out="alone")) == images * 2 * 2
    succeed(shared)
    assert records("run") == records("alone")
    assert len(list(Path("run/wandb").glob("offline-run-*"))) == 1


def test_two_nodes_give_the_records_of_one(start):
    nodes = two_nodes(start, ["run", "run"])
    predict(RANDOM, out="alone")
    for node in nodes:
        succeed(node)
    assert records("run") == records("alone")


def test_nodes_that_share_no_folder_say_so(start):
    for status, output in map(ended, two_nodes(start, ["here", "there"])):
        assert status == 2 and "All nodes must share that folder" in output


@pytest.mark.parametrize("rank", ["0", "1"])
def test_if_one_rank_fails_all_end(rank, start):
    status, output = ended(start(predict_args(f"{SLOW} --trainer.devices 2"), FAIL_RANK=rank, CHUNK_SECONDS="900"))
    assert status != 0 and "this rank fails" in output
    assert not Path("run/records.parquet").exists()


def test_sigterm_stops_every_process_with_143_and_the_run_resumes(start):
    process = start(predict_args(f"{SLOW} --data.limit 12 --trainer.devices 2"), CHUNK_SECONDS="1.5")
    while not list(Path("run").glob("chunks/*.parquet")) and process.poll() is None:
        time.sleep(0.05)
    process.terminate()
    assert ended(process)[0] == 143
    assert not Path("run/records.parquet").exists()
    for out in ("run", "alone"):
        predict(f"{SLOW} --data.limit 12", out=out)
    assert records("run") == records("alone")


def test_a_study_trains_and_attacks_on_two_processes(start):
    Path("mine.yaml").write_text(f"""
        data: {{source: mnist-sample, limit: 5, batch_size: 2}}
        models:
          old: {VGG}
          other: {SENET}
          new: {{fit: {{model: {{arch: vgg19, width: 0.0625}}}}}}
        fit: {{data: {{limit: 1500, batch_size: 25}}, trainer: {{max_epochs: 2}}}}
        grid: {{attack: [pgd, '{NETS}:Slow'], surrogate: old}}
        trainer: {{accelerator: cpu}}
    """)
    succeed(start(["run", "mine.yaml", "--wandb", "disabled", "--trainer.devices", "2"]))
    [trained] = Path("runs/checkpoints").glob("*.ckpt")
    assert checkpoint.read(trained)["training"]["test"]["correct"] > 600
    assert len(tb.load_results("runs/mine")) == 2 * 3 * 5
    cli("run mine.yaml --wandb disabled")
    assert len(list(Path("runs/cells").iterdir())) == 2  # one process finds the same cells, already done
