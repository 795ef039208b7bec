"""Logging for the API and the workers."""

import logging


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s [%(process)d] %(message)s", level=logging.WARNING)
    for package in ("greenfly", "greenfly_app", "greenfly_cli", "greenfly_models", "greenfly_worker"):
        logging.getLogger(package).setLevel(logging.INFO)
