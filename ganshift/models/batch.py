"""What a training step consumes."""

from dataclasses import dataclass

from torch import Tensor

from ganshift.misc.shares import even_shares


@dataclass(frozen=True, eq=False)
class Batch:
    first: int
    """The index of its first sample in the global batch."""
    source: Tensor
    source_label: Tensor
    target_label: Tensor
    references: Tensor
    """(samples, 2, channels, height, width), with the target label."""
    codes: Tensor
    """(samples, 2, latent_dim)."""
    augments: Tensor
    """(samples, 2, n) uniform numbers, for the real and the fake that the discriminator sees."""

    def __len__(self) -> int:
        return len(self.source)

    def split(self, most: int) -> list["Batch"]:
        """Parts of at most `most` samples. A batch that fits is its own only part."""
        if len(self) <= most:
            return [self]
        tensors = {name: value for name, value in vars(self).items() if name != "first"}
        return [
            Batch(self.first + part.start, **{k: v[part.start : part.stop] for k, v in tensors.items()})
            for part in even_shares(len(self), -(-len(self) // most))
        ]
