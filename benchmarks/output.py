"""Tables, as Markdown in benchmarks/out, and the options that every run takes."""

import argparse
import os
from pathlib import Path

OUTPUT = Path(__file__).with_name("out")


def option_parser(description):
    OUTPUT.mkdir(exist_ok=True)
    parser, data = argparse.ArgumentParser(description=description), os.environ.get("GREENFLY_TEST_DATA")
    parser.add_argument("--data", type=Path, default=data, required=not data, help="see docs/development.md")
    return parser


def cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 1000 else f"{value:#.3g}".rstrip(".")
    return "–" if value is None else str(value)


def table(name, header, rows):
    """Prints each row as it is measured."""
    with (OUTPUT / f"{name}.md").open("w") as file:
        print(f"\n## {name}\n")
        for part in ([header, ["---"] * len(header)], rows):
            for row in part:
                for stream in (file, None):
                    print("|", " | ".join(map(cell, row)), "|", file=stream, flush=True)
