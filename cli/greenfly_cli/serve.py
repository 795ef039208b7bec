"""`greenfly serve`."""

from typing import Annotated

import typer


def serve(
    host: Annotated[str, typer.Option(help="Any address but loopback needs GREENFLY_API_KEYS.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
) -> None:
    """Run the API. Without GREENFLY_REDIS_URL it runs its own worker too."""
    from greenfly.process import lift_pillow_limit, start_logging
    from greenfly.settings import read_settings
    from greenfly_cli.server import run_server

    start_logging()
    lift_pillow_limit()
    if not run_server(read_settings(), host, port):
        raise typer.Exit(1)
