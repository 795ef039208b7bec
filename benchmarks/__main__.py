"""make bench ARGS="[section ...] [--quick] [--write] [--scale S] [--models A,B] [--data DIR]" """

import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

import torch

from benchmarks import (
    decision,
    defaults,
    delivery,
    equal,
    frontier,
    headline,
    interfaces,
    physical,
    robustness,
    rounding,
    service,
    strongest,
    transfer,
)
from benchmarks.bench import Bench
from benchmarks.output import OUTPUT, option_parser, publish
from benchmarks.photos import DEVICE
from greenfly_models.devices import has_fast_bfloat16

SECTIONS = {
    "headline": headline.run,
    "gradient": headline.run_gradient,
    "auto": robustness.run,
    "rounding": rounding.run,
    "quality": frontier.run_quality,
    "frontier": frontier.run,
    "equal": equal.run,
    "strongest": strongest.run,
    "norms": strongest.run_norms,
    "transfer": transfer.run,
    "decision": decision.run,
    "web": physical.run_web,
    "spatial": physical.run_spatial,
    "universal": physical.run_universal,
    "delivery": delivery.run,
    "defaults": defaults.run,
    "interfaces": interfaces.run,
    "service": service.run,
}
QUICK_SECTIONS, QUICK_MODELS = ("headline", "auto", "equal"), ["flower_cnn", "mnist_cnn_robust"]
QUICK_LIMITS = {"seconds": 360, "most_photos": 500 if DEVICE.type == "cuda" else 24}
PAGE = Path(__file__).parents[1] / "docs" / "performance.md"

parser = option_parser(__doc__)
parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all if none")
parser.add_argument("--quick", action="store_true", help="a few rows on shipped models, within eight minutes")
parser.add_argument("--write", action="store_true", help=f"puts the tables into docs/{PAGE.name}")
parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of photos")
parser.add_argument("--models", type=lambda names: names.split(","), help="only these, where a section has several")
arguments = parser.parse_args()
if set(arguments.sections) - SECTIONS.keys():
    parser.error(f"the sections are {', '.join(SECTIONS)}")
if arguments.write and arguments.scale < 1:
    parser.error("the docs take no ratio from fewer than 24 photos, so --write needs a scale of 1 or more")

threads, bfloat16 = torch.get_num_threads(), "with" if has_fast_bfloat16(DEVICE) else "without"
processor = f"{threads} CPU {'core' if threads == 1 else 'cores'} {bfloat16} bfloat16"
machine = torch.cuda.get_device_name() if DEVICE.type == "cuda" else processor
print(f"{machine}, torch {torch.__version__}")

if arguments.quick:
    os.environ["HF_HUB_OFFLINE"] = "1"  # So that the server does not wait for Inception v3.
started = time.time()
with tempfile.TemporaryDirectory() as folder:
    models, limits = (QUICK_MODELS, QUICK_LIMITS) if arguments.quick else (None, {})
    bench = Bench(arguments.data, Path(folder), arguments.scale, arguments.models or models, **limits)
    with bench.servers:
        for name in arguments.sections or (QUICK_SECTIONS if arguments.quick else SECTIONS):
            try:
                SECTIONS[name](bench)
            except Exception:
                bench.fail(name, traceback.format_exc())
if arguments.write:
    for path in (path for path in OUTPUT.glob("*.md") if path.stat().st_mtime >= started):
        PAGE.write_text(publish(PAGE.read_text(), path.stem, machine, path.read_text()))
sys.exit(f"These failed: {'; '.join(bench.failures)}." if bench.failures else 0)
