"""Every random draw of training, keyed by seed, step and the sample's index in the global batch."""

from dataclasses import dataclass, replace

import numpy as np

from ganshift.labels.groups import Direction

CROP_DRAWS = 6
AUGMENT_DRAWS = 12
SAME_VALUE = 0.15  # how often an edit among several groups asks only for another style
FURTHER_GROUPS = 0.3  # how many more it changes, on average
SAME_DOMAIN = 0.06  # how often partners ask only for each other's style
SWAPPED = [1, 0, 2]
KEPT_VALUE = 0.075  # how often matched partners share a value, and so ask only for another style
FEWEST_MATCHES = 8  # with fewer to choose from, the same partners would come again and again
COMMON_COUNT, COMMON_FRACTION = 64, 0.1  # a matched column needs either; men in heavy make-up are too rare


@dataclass(frozen=True)
class Draws:
    images: np.ndarray
    """(samples, 3): a source, and two references that share a label in the edited groups."""
    edited: np.ndarray
    """(samples, groups): whether the group takes the references' value, or stays as it is."""
    codes: np.ndarray
    """(samples, 2, latent_dim) normal numbers."""
    crops: np.ndarray
    """(samples, 3, CROP_DRAWS) uniform numbers, for the three images."""
    augments: np.ndarray
    """(samples, 2, AUGMENT_DRAWS) uniform numbers, for the real and the fake that D sees."""


class Sampler:
    """Draws a value first and an image second, so that rare values come up as often as others."""

    def __init__(
        self, labels: np.ndarray, seed: int, latent_dim: int, direction: Direction | None = None
    ) -> None:
        self._seed, self._latent_dim, self._direction = seed, latent_dim, direction
        self._labels = labels if labels.shape[1] else np.zeros((len(labels), 1), int)
        heads = [(group, value) for group, column in enumerate(self._labels.T) for value in np.unique(column)]
        self._group_of = np.array([group for group, _ in heads])
        self._by_head = [np.flatnonzero(self._labels[:, group] == value) for group, value in heads]
        self._known_meetings: dict[tuple[int, int], list[set[int]]] = {}

    def draw(self, step: int, samples: range) -> Draws:
        drawn = [self._draw_sample(step, each) for each in samples]
        return Draws(*map(np.array, zip(*drawn, strict=True)))

    def _draw_sample(self, step: int, sample: int) -> tuple[np.ndarray, ...]:
        random = np.random.default_rng([self._seed, step, sample])
        head = self._direction.source if self._direction else int(random.integers(len(self._by_head)))
        source = _one_of(self._by_head[head], random)
        if self._labels.shape[1] == 1:
            edited = np.ones(1, bool)
            alike = self._matching(source, self._by_head[self._draw_target(head, random)], edited)
            reference = _one_of(alike, random)
        else:
            reference, alike, edited = self._draw_edit(source, head, random)
        return (
            np.array([source, reference, _one_of(alike, random)]),
            edited,
            random.standard_normal((2, self._latent_dim)),
            random.random((3, CROP_DRAWS)),
            random.random((2, AUGMENT_DRAWS)),
        )

    def _draw_target(self, source: int, random: np.random.Generator) -> int:
        return self._direction.target if self._direction else int(random.integers(len(self._by_head)))

    def _matching(self, source: int, choices: np.ndarray, edited: np.ndarray) -> np.ndarray:
        """The `choices` that may be the source's reference."""
        return choices

    def _draw_edit(
        self, source: int, head: int, random: np.random.Generator
    ) -> tuple[int, np.ndarray, np.ndarray]:
        """A reference, the images like it, and the groups to edit: mostly that of `head` alone."""
        labels, group = self._labels, self._group_of[head]
        others = np.setdiff1d(np.flatnonzero(self._group_of == group), head)
        alike = self._by_head[
            _one_of(others, random) if len(others) and random.random() > SAME_VALUE else head
        ]
        reference = _one_of(alike, random)
        edited = random.random(labels.shape[1]) < FURTHER_GROUPS / (labels.shape[1] - 1)
        edited[group] = True
        # A value that no image has beside a new one goes too: a bald head keeps no bangs.
        unchecked = np.flatnonzero(edited).tolist()
        while unchecked:
            changed = unchecked.pop()
            meets = self._meetings(changed, labels[reference, changed])
            clashing = [
                each for each in np.flatnonzero(~edited).tolist() if labels[source, each] not in meets[each]
            ]
            edited[clashing] = True
            unchecked += clashing
        if edited.sum() > 1:
            alike = alike[(labels[np.ix_(alike, edited)] == labels[reference, edited]).all(1)]
        return reference, alike, edited

    def _meetings(self, group: int, value: int) -> list[set[int]]:
        """Each group's values among the images that have this one."""
        if (group, value) not in self._known_meetings:
            having = self._labels[self._labels[:, group] == value]
            self._known_meetings[group, value] = [set(np.unique(column).tolist()) for column in having.T]
        return self._known_meetings[group, value]


class PartnerSampler(Sampler):
    """For domains. Samples 2n and 2n + 1 are each other's references, and seldom of one domain."""

    def _draw_sample(self, step: int, sample: int) -> tuple[np.ndarray, ...]:
        images, edited, codes, crops, augments = super()._draw_sample(step, sample - sample % 2)
        if sample % 2:
            return images[SWAPPED], edited, codes[::-1], crops[SWAPPED], augments[::-1]
        return images, edited, codes, crops, augments

    def _draw_target(self, source: int, random: np.random.Generator) -> int:
        domains = len(self._by_head)
        return (
            source if random.random() < SAME_DOMAIN else (source + int(random.integers(1, domains))) % domains
        )


class PairSampler(Sampler):
    """For `--paired`. A source's reference is its true partner, under the same crop and flip."""

    def _draw_sample(self, step: int, sample: int) -> tuple[np.ndarray, ...]:
        first = sample if self._direction else sample - sample % 2
        images, edited, codes, crops, augments = super()._draw_sample(step, first)
        domain = self._labels[images[0], 0]
        partner = self._by_head[1 - domain][np.searchsorted(self._by_head[domain], images[0])]
        own, other = (images[0], partner) if sample == first else (partner, images[0])
        order = slice(None, None, 1 if sample == first else -1)
        return np.array([own, other, other]), edited, codes[order], crops[[0, 0, 0]], augments[order]


class MatchedSampler(PartnerSampler):
    """For attributes. Partners differ in one group, and agree in the others where they can.

    Most wearers of eyeglasses are men, and unmatched partners would teach that glasses bring a beard.
    """

    def __init__(
        self, labels: np.ndarray, seed: int, latent_dim: int, matched: np.ndarray | None = None
    ) -> None:
        """They also agree in the columns of `matched`, which are no groups."""
        super().__init__(labels, seed, latent_dim)
        self._matched = labels[:, :0] if matched is None else matched

    def contrasts(self, group: int, samples: range) -> Draws:
        """Partners that differ in `group` alone. Its values take turns.

        The rarer value is drawn first: every bald man has a match with hair, but no woman has a bald one.
        """
        heads, edited = np.flatnonzero(self._group_of == group), np.arange(self._labels.shape[1]) == group
        images = []
        for pair, side in (divmod(each, 2) for each in samples):
            random = np.random.default_rng([self._seed, 0, pair, group])
            own, other = sorted(
                (self._by_head[heads[(pair + each) % len(heads)]] for each in (0, 1)), key=len
            )
            source = _one_of(own, random)
            both = source, _one_of(self._matching(source, other, edited), random)
            images.append([both[side], both[1 - side], both[1 - side]])
        return replace(
            self.draw(0, samples), images=np.array(images), edited=np.tile(edited, (len(images), 1))
        )

    def _draw_edit(
        self, source: int, head: int, random: np.random.Generator
    ) -> tuple[int, np.ndarray, np.ndarray]:
        labels, group = self._labels, self._group_of[head]
        edited, keeps = np.arange(labels.shape[1]) == group, random.random() < KEPT_VALUE
        others = np.setdiff1d(np.flatnonzero(self._group_of == group), head)
        alike = self._by_head[head if keeps or not len(others) else _one_of(others, random)]
        alike = self._matching(source, alike, edited)
        return _one_of(alike, random), alike, edited

    def _matching(self, source: int, choices: np.ndarray, edited: np.ndarray) -> np.ndarray:
        mismatches = ((self._labels[choices] != self._labels[source]) & ~edited).sum(1)
        differs = self._matched[choices] != self._matched[source]
        mismatches += (
            differs & ((~differs).sum(0) >= min(COMMON_COUNT, COMMON_FRACTION * len(choices)))
        ).sum(1)
        return choices[mismatches <= np.sort(mismatches)[:FEWEST_MATCHES][-1]]


def _one_of(choices: np.ndarray, random: np.random.Generator) -> int:
    return choices[random.integers(len(choices))]
