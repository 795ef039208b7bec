"""make bench ARGS="[section ...] [--scale S] [--models A,B] [--data DIR]" """

import platform
import tempfile
from pathlib import Path

import torch

from benchmarks import defaults, delivery, equal, frontier, interfaces, service, strongest
from benchmarks.bench import Bench
from benchmarks.output import option_parser
from benchmarks.photos import DEVICE
from greenfly_models.devices import has_fast_bfloat16

SECTIONS = {
    "headline": frontier.run_headline,
    "quality": frontier.run_quality,
    "frontier": frontier.run,
    "equal": equal.run,
    "strongest": strongest.run,
    "auto": strongest.run_auto,
    "norms": strongest.run_norms,
    "delivery": delivery.run,
    "defaults": defaults.run,
    "interfaces": interfaces.run,
    "service": service.run,
}

parser = option_parser(__doc__)
parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all if none")
parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of photos")
parser.add_argument("--models", type=lambda names: names.split(","), help="only these, where a section has several")
arguments = parser.parse_args()
if set(arguments.sections) - SECTIONS.keys():
    parser.error(f"the sections are {', '.join(SECTIONS)}")

hardware = (
    torch.cuda.get_device_name()
    if DEVICE.type == "cuda"
    else f"{platform.machine()}, {torch.get_num_threads()} threads"
)
print(f"{hardware}, bfloat16 {has_fast_bfloat16(DEVICE)}, torch {torch.__version__}")
with tempfile.TemporaryDirectory() as folder:
    bench = Bench(arguments.data, Path(folder), arguments.scale, arguments.models)
    with bench.stack:
        for name in arguments.sections or SECTIONS:
            SECTIONS[name](bench)
