"""Pretrained weights from the Hugging Face hub, downloaded once."""

import logging
from pathlib import Path

import huggingface_hub  # Its functions load on first use, which the shipped models are spared.

from greenfly.errors import Unavailable

_WEIGHTS = "model.safetensors"

log = logging.getLogger(__name__)


def hub_weights(repository: str) -> Path:
    """Returns the path of a repository's weights. It uses the network only if they are not in the cache."""
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, _WEIGHTS), str):
        return Path(cached)
    log.info("Downloading %s from huggingface.co; this happens once", repository)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, _WEIGHTS))
    except Exception as error:
        reason = str(error).strip().partition("\n")[0][:200]
        raise Unavailable(
            f"the download of {repository} from huggingface.co failed ({reason}). Check the worker's network and "
            "disk, or copy a Hugging Face cache to its HF_HOME; a worker keeps trying"
        ) from error
