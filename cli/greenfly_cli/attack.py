"""`greenfly attack`."""

from pathlib import Path
from typing import Annotated

import typer

from greenfly.schemas.fields import ATTACHMENTS, MASK, TARGET_IMAGE, attack_form_fields
from greenfly.schemas.requests import tidy_fields
from greenfly_cli.options import AsJson, Output, Overwrite, Server, taking_fields


@taking_fields(attack_form_fields())
def attack(
    photos: Annotated[list[Path], typer.Argument(exists=True, help="Photos, or folders of them.")],
    output: Output = Path("greenfly-out"),
    target_image: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help=ATTACHMENTS[TARGET_IMAGE])
    ] = None,
    mask: Annotated[Path | None, typer.Option(exists=True, dir_okay=False, help=ATTACHMENTS[MASK])] = None,
    server: Server = None,
    as_json: AsJson = False,
    overwrite: Overwrite = False,
    **fields: str | None,
) -> None:
    """Attack photos, and write each one's files to OUTPUT/<its name>/. No server is needed."""
    import json

    from greenfly.client.example import JOB_FILE, refuse_to_overwrite
    from greenfly.errors import GreenflyError
    from greenfly.schemas.formatting import settings, size
    from greenfly.schemas.replies import ATTACK_FILES
    from greenfly_cli.console import print_table, progress_bar, say
    from greenfly_cli.local import attack_here
    from greenfly_cli.photo_list import folders_for
    from greenfly_cli.remote import attack_on_server

    folders, given = folders_for(photos, output), tidy_fields(fields.items())
    for folder in () if overwrite else folders.values():
        refuse_to_overwrite(folder, (*ATTACK_FILES, JOB_FILE))

    entries, rows, failures = [], [["photo", "outcome", "before", "after", "L2", "L∞", "seconds"]], 0
    with progress_bar("Loading the model") as show:

        def watch(photos_done: float) -> None:
            show(photos_done, len(folders), f"Attacking: {int(photos_done)} of {len(folders)} done")

        run = (list(folders), given, tidy_fields([(TARGET_IMAGE, target_image), (MASK, mask)]), watch)
        for path, example in attack_on_server(server, *run) if server else attack_here(*run):
            if isinstance(example, GreenflyError):
                failures += 1
                say(f"Error: {path}: {example.detail}")
                entries.append({"photo": str(path), "status": "failed", "error": {"detail": example.detail}})
                continue
            job, result = example.save(folders[path], overwrite), example.result
            entries.append({"photo": str(path), "folder": str(folders[path])} | job.model_dump(mode="json"))
            moved = (f"transfers to {each.model}" for each in result.transfers if each.transferred)
            outcome = "; ".join([result.outcome, *moved])
            if result.survival is not None:
                outcome += f"; survives {result.survival:.0%}"
            if result.unaware:
                outcome += f"; unaware: {'fooled' if result.unaware.success else 'not fooled'}"
            tops = (f"{top[0].label} {top[0].probability:.0%}" for top in (result.before, result.after))
            sizes = size(result.norms.l2), size(result.norms.linf, "linf"), size(result.seconds)
            budget = settings(job.request, ["epsilon"])
            rows.append([path.name, outcome, *tops, *sizes])

    if as_json:
        typer.echo(json.dumps(entries, indent=2))
    elif len(rows) > 1:
        print_table(rows)
        for words in budget:
            say(f"The budget was {words}.")
        say(f"The files are in {output if len(folders) > 1 else next(iter(folders.values()))}")
    if failures:
        raise typer.Exit(1)
