"""Learn to translate images between domains from folders of pictures."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ganshift.misc.errors import UserError

if TYPE_CHECKING:
    from ganshift.api import LoadedModel

__version__ = "0.1.0"
__all__ = ["UserError", "load"]


def load(
    path: str | os.PathLike[str],
    device: str = "cpu",
    domains: Sequence[str] | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
) -> "LoadedModel":
    """A run folder, a model file, a checkpoint, or a StarGAN v2 `.ckpt`, whose `domains` can be named.

    `config` is the settings file that names a model's custom networks.
    """
    from ganshift.api import LoadedModel  # it imports torch, which --help must not wait for

    return LoadedModel(path, device, domains, config)
