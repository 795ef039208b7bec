"""make bench ARGS="[section ...] [--scale S] [--data DIR]" """

import argparse
import os
import platform
import tempfile
from pathlib import Path

import torch

from benchmarks import defaults, equal, frontier, service
from benchmarks.bench import Bench
from benchmarks.photos import DEVICE
from greenfly_models.devices import has_fast_bfloat16

SECTIONS = {"frontier": frontier, "equal": equal, "defaults": defaults, "service": service}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all if none")
parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of photos")
parser.add_argument("--data", type=Path, default=os.environ.get("GREENFLY_TEST_DATA"), help="see docs/development.md")
arguments = parser.parse_args()
if not arguments.data or set(arguments.sections) - SECTIONS.keys():
    parser.error(f"give --data or GREENFLY_TEST_DATA, and only sections among {', '.join(SECTIONS)}")

output = Path(__file__).with_name("out")
output.mkdir(exist_ok=True)
hardware = (
    torch.cuda.get_device_name()
    if DEVICE.type == "cuda"
    else f"{platform.machine()}, {torch.get_num_threads()} threads"
)
print(f"{hardware}, bfloat16 {has_fast_bfloat16(DEVICE)}, torch {torch.__version__}")
with tempfile.TemporaryDirectory() as folder:
    bench = Bench(arguments.data, Path(folder), output, arguments.scale)
    with bench.stack:
        for name, section in SECTIONS.items():
            if name in (arguments.sections or SECTIONS):
                section.run(bench)
