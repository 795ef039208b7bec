"""Tables, as Markdown in benchmarks/out, and the options that every run takes."""

import argparse
import os
import re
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


def publish(page, name, machine, table):
    """Returns `page` with the block of this `name` holding `table` for this `machine`, beside those for others.

    Rows for the models that `table` leaves out stay, so that a long section can be run a model at a time.
    """
    block = re.search(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", page, re.DOTALL)
    if not block:
        return page
    tables = dict(re.findall(r"^On ([^\n]+):\n\n((?:\|[^\n]*\n)+)", block[0], re.MULTILINE))
    old, new = tables.get(machine, "").splitlines(keepends=True), table.splitlines(keepends=True)
    if old[:1] == new[:1] and new[0].startswith("| model |"):
        measured = {row.split("|")[1] for row in new}
        new[2:2] = [row for row in old if row.split("|")[1] not in measured]
    tables[machine] = "".join(new)
    text = "".join(f"\nOn {each}:\n\n{rows}" for each, rows in tables.items())
    return f"{page[: block.start()]}{text}\n{page[block.end() :]}"


def table(name, header, rows):
    """Prints each row as it is measured."""
    with (OUTPUT / f"{name}.md").open("w") as file:
        print(f"\n## {name}\n")
        for part in ([header, ["---"] * len(header)], rows):
            for row in part:
                for stream in (file, None):
                    print("|", " | ".join(map(cell, row)), "|", file=stream, flush=True)
