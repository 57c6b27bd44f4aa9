"""Learn to translate images between domains from folders of pictures."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ganshift.misc.errors import UserError

if TYPE_CHECKING:
    from ganshift.api import LoadedModel

__version__ = "0.2.0"
__all__ = ["UserError", "fit", "load"]


def fit(dataset: str | os.PathLike[str], **settings: Any) -> "LoadedModel":
    """Trains as `--mode train` does, or goes on, and gives the model.

    A keyword is a flag, such as `steps=500`, or a section of settings, such as `loss={"content": 8}`.
    """
    from ganshift import fitting

    return fitting.fit(dataset, settings)


def load(
    path: str | os.PathLike[str],
    device: str = "cpu",
    domains: Sequence[str] | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
) -> "LoadedModel":
    """A run folder, a model file, a checkpoint, `hf://owner/name`, or a StarGAN v2 `.ckpt` with `domains`.

    `config` is the settings file that names a model's custom networks.
    """
    from ganshift.api import LoadedModel  # it imports torch, which --help must not wait for

    return LoadedModel(path, device, domains, config)
