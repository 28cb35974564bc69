"""Transfer Bench against its peers, interleaved in one run. Each section prints a Markdown table.

python -m benchmarks.speed --source data/nips2017 [SECTION ...]
"""

import argparse

import torch

from transfer_bench.hardware import default_device, device_name, native_bfloat16, reuse_freed_memory
from transfer_bench.reporting.exports import markdown_table

from . import attacks, commands
from .timing import Bench

SECTIONS = {
    "headline": attacks.headline,
    "surrogates": attacks.surrogates,
    "attacks": attacks.every_attack,
    "overhead": attacks.overhead,
    "commands": commands.commands,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all")
parser.add_argument("--source", required=True, help="ImageNet-class images with labels, such as NIPS 2017's")
parser.add_argument("--only", nargs="+", help="of the attacks and surrogates, just these")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--scale", type=int, default=1, help="multiplies the image counts; try 16 on a GPU")
parser.add_argument("--steps", type=int, default=2, help="of each attack; try 10 on a GPU")
parser.add_argument("--precision", default="auto", choices=["auto", "32", "bf16"])
parser.add_argument("--device", type=torch.device, default=default_device())
options = vars(parser.parse_args())
chosen = options.pop("sections") or list(SECTIONS)
if not SECTIONS.keys() >= set(chosen):
    parser.error(f"the sections are {', '.join(SECTIONS)}")

bench = Bench(**options)
reuse_freed_memory()  # our attack would turn this on for the whole process, so the peers have it from the start
print(f"{device_name(bench.device)}, {torch.get_num_threads()} threads, torch {torch.__version__},", end=" ")
print(f"{'with' if native_bfloat16(bench.device) else 'no'} native bfloat16, precision {bench.precision},", end=" ")
print(f"{bench.steps} steps")
for name in chosen:
    rows = SECTIONS[name](bench)
    print(f"\n{name}: {SECTIONS[name].__doc__}\n\n{markdown_table([next(rows)])}", end="")
    for row in rows:
        print(markdown_table([row]).splitlines()[0], flush=True)
