"""Every random draw of training, keyed by seed, step and the sample's index in the global batch."""

from dataclasses import dataclass

import numpy as np

CROP_DRAWS = 6
AUGMENT_DRAWS = 12


@dataclass(frozen=True)
class Draws:
    images: np.ndarray
    """(samples, 3): a source, and two references that share a label."""
    codes: np.ndarray
    """(samples, 2, latent_dim) normal numbers."""
    crops: np.ndarray
    """(samples, 3, CROP_DRAWS) uniform numbers, for the three images."""
    augments: np.ndarray
    """(samples, 2, AUGMENT_DRAWS) uniform numbers, for the real and the fake that D sees."""


class Sampler:
    """Draws a value first and an image second, so that rare values come up as often as others."""

    def __init__(self, labels: np.ndarray, seed: int, latent_dim: int) -> None:
        self._seed, self._latent_dim = seed, latent_dim
        self._by_value = [
            np.flatnonzero(column == value) for column in labels.T for value in np.unique(column)
        ]
        distinct, self._label_ids = np.unique(labels, axis=0, return_inverse=True)
        self._label_ids = self._label_ids.ravel()
        self._by_label = [np.flatnonzero(self._label_ids == each) for each in range(len(distinct))]

    def draw(self, step: int, samples: range) -> Draws:
        drawn = [self._draw_one(np.random.default_rng([self._seed, step, each])) for each in samples]
        return Draws(*map(np.array, zip(*drawn, strict=True)))

    def _draw_one(self, random: np.random.Generator) -> tuple[np.ndarray, ...]:
        def one_of(images: np.ndarray) -> int:
            return images[random.integers(len(images))]

        source, reference = (one_of(self._by_value[random.integers(len(self._by_value))]) for _ in range(2))
        other_reference = one_of(self._by_label[self._label_ids[reference]])
        return (
            np.array([source, reference, other_reference]),
            random.standard_normal((2, self._latent_dim)),
            random.random((3, CROP_DRAWS)),
            random.random((2, AUGMENT_DRAWS)),
        )
