"""What a training step consumes."""

from dataclasses import dataclass

from torch import Tensor

from ganshift.misc.shares import even_shares


@dataclass(frozen=True, eq=False)
class Batch:
    first: int
    """The index of its first sample in the global batch."""
    source: Tensor
    """What the editor sees: photos, or one-hot masks."""
    source_label: Tensor
    target_label: Tensor
    references: Tensor
    """(samples, 2, channels, height, width), with the target's values in the edited groups."""
    codes: Tensor
    """(samples, 2, latent_dim)."""
    augments: Tensor
    """(samples, 2, n) uniform numbers, for the real and the fake that the discriminator sees."""
    edited: Tensor | None = None
    """(samples, groups) truth values. Without it, every group is edited."""
    photo: Tensor | None = None
    mask: Tensor | None = None
    """The source as a photo and as a one-hot mask, where the data has masks."""

    def __len__(self) -> int:
        return len(self.source)

    def photo_and_mask(self) -> tuple[Tensor, Tensor]:
        assert self.photo is not None
        assert self.mask is not None
        return self.photo, self.mask

    def split(self, most: int) -> list["Batch"]:
        """Parts of at most `most` samples. A batch that fits is its own only part."""
        if len(self) <= most:
            return [self]
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        return [
            Batch(self.first + part.start, **{k: v[part.start : part.stop] for k, v in tensors.items()})
            for part in even_shares(len(self), -(-len(self) // most))
        ]
