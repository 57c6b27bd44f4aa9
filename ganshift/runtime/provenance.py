"""Which code is running, for the log."""

import json
import platform
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import torch

from ganshift import __version__

CHECKOUT = Path(__file__).parents[2]
LIBRARIES = ("numpy", "Pillow", "safetensors", "pydantic", "horovod")


def versions() -> str:
    found = [f"ganshift {__version__}", f"Python {platform.python_version()}"]
    found.append(f"torch {torch.__version__}")  # its metadata lacks the build, such as +cu130
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found.append(f"{name} {metadata.version(name)}")
    return f"{', '.join(found)} on {platform.platform()}"


def own_commit() -> str:
    """Of the checkout, or the one that pip installed from."""
    if (CHECKOUT / ".git").exists():
        return commit_of(CHECKOUT) or "unknown"
    with suppress(metadata.PackageNotFoundError, KeyError):
        origin = metadata.distribution("ganshift").read_text("direct_url.json")
        return json.loads(origin or "{}")["vcs_info"]["commit_id"]
    return "unknown"


def commit_of(folder: Path) -> str | None:
    """With `-dirty` if tracked files differ from it. None outside a repository, or without git."""
    words = ["git", "-C", str(folder), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(words, capture_output=True, text=True, check=True, timeout=10).stdout.strip()
    return None
