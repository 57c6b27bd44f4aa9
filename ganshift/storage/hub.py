"""Pretrained weights from the Hugging Face Hub."""

from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from ganshift.misc.console import log
from ganshift.misc.errors import UserError


class DownloadFailed(UserError):
    pass


def download(repository: str, name: str) -> Path:
    """Once: a file in the Hub's cache needs no network."""
    if isinstance(cached := try_to_load_from_cache(repository, name), str):
        return Path(cached)
    log.info(f"Downloading {name} of {repository}. This is done once.")
    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # those of the Hub, of its HTTP client and of the disk share no class
        cause = str(error).strip().partition("\n")[0].partition(". ")[0]
        raise DownloadFailed(f"Cannot download {repository} from huggingface.co ({cause}).") from error
