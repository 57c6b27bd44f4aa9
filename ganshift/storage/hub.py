"""Pretrained weights and shared models from the Hugging Face Hub."""

import re
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from ganshift.misc.console import log
from ganshift.misc.errors import UserError, first_sentence


class DownloadFailed(UserError):
    pass


def download(repository: str, name: str) -> Path:
    """Once: a file in the Hub's cache needs no network."""
    if isinstance(cached := try_to_load_from_cache(repository, name), str):
        return Path(cached)
    log.info(f"Downloading {name} of {repository}. This is done once.")
    return _fetch(repository, name)


def shared_model(place: Path) -> Path:
    """Of `hf://owner/name`, perhaps with `@revision` and a file. Offline, the cached copy serves."""
    found = re.fullmatch(r"hf:/([^/@]+/[^/@]+)(?:@([^/]+))?(?:/(.+\.safetensors))?", place.as_posix())
    if not found:
        raise UserError(
            "A model on the Hugging Face Hub is named hf://owner/name, or hf://owner/name@revision."
        )
    try:
        return _fetch(found[1], found[3] or "model.safetensors", found[2])
    except DownloadFailed as error:
        raise UserError(
            f"{error} Check the name and the network. A private model needs hf auth login."
        ) from error


def _fetch(repository: str, name: str, revision: str | None = None) -> Path:
    try:
        return Path(hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # those of the Hub, of its HTTP client and of the disk share no class
        raise DownloadFailed(
            f"Cannot download {repository} from huggingface.co ({first_sentence(error)})."
        ) from error
