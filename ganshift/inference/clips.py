"""Moving pictures: an animation or a video in one style, and a still that glides from style to style."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ganshift.inference.outputs import Output, is_video
from ganshift.inference.pipeline import Pipeline, Tag
from ganshift.inference.sources import NO_FACE, Reader, Source
from ganshift.inference.translator import Style, Translation
from ganshift.media import video
from ganshift.media.images import UnreadableImage, animation_frames, opened, pictures_of, to_pixels
from ganshift.media.writing import MOST_ANIMATED_PIXELS, TOO_LONG, write_animation
from ganshift.misc.console import Progress, log, short_path
from ganshift.misc.sizes import Box

GLIDE_FRAMES, GLIDE_MILLISECONDS, GLIDE_SIDE = 12, 80, 1024
LEAST_FOLLOWED, TREMBLING = 0.2, 0.06  # the detector's box trembles by less than this fraction of its side
NEW_SCENE, THUMBNAIL = 25, (8, 8)  # levels by which a frame differs from the last after a cut, at this size
SAME_FACE, MOST_MISSED = 0.4, 6  # a fraction of a box, and frames
KEY_EVERY = 12  # frames
MISMATCH = (6 / 127.5, 18 / 127.5)  # from a match to another thing, as after a cut or behind what moves
BORDER = 8  # pixels; the networks draw otherwise there, which would move inwards as a line
CUT_BELOW = 0.5  # the fraction of a key frame that still fits
WARP_WEIGHT = 0.25  # of each frame's own in a running mean; a warp is smooth, so a mean washes nothing out
FLOW_SIDES = (64, 512)  # the search needs a few patches, and more pixels only take longer
REMAPPED_AT_ONCE = 4  # channels, which is OpenCV's limit


def first_frame(path: Path) -> Image.Image:
    if is_video(path):
        return next(video.video_frames(path)).picture
    with opened(path) as image:
        if getattr(image, "n_frames", 1) * image.width * image.height > MOST_ANIMATED_PIXELS:
            raise UnreadableImage(path, TOO_LONG)
    return next(animation_frames(path))


def as_source(frame: Image.Image, path: Path, reader: Reader) -> Source:
    return replace(reader.frame(np.asarray(frame), path), is_frame=True)


def translate_clip(
    path: Path, first: Source, output: Output, style: Style, pipeline: Pipeline, reader: Reader
) -> None:
    def translated(
        frames: Iterable[tuple[Tag, Image.Image]], steadier: Steadier | None
    ) -> Iterator[tuple[Tag, Image.Image]]:
        sources = ((tag, as_source(each, path, reader)) for tag, each in frames)
        for batch in pipeline.batches(_with_faces(sources, reader, path) if seeks_faces else sources):
            for index, _, translation in pipeline.translate([each for _, each in batch], [style]):
                tag, source = batch[index]
                result = pipeline.finish(
                    steadier(translation) if steadier else translation, source, style.target
                )
                yield tag, pipeline.completed(result, source, style).show()

    seeks_faces = reader.seeks_faces(first.picture)
    if not pipeline.encoding_of(style.target).is_plain:
        log.warning(f"{short_path(output.path)} shows the result in 8-bit colour, and not in its own values.")
    if not is_video(path):
        frames = ((each.info.get("duration", 0), each) for each in animation_frames(path))
        timed = ((result, duration) for duration, result in translated(frames, None))
        write_animation(output.path, timed, first_frame(path).info.get("loop"), output.signature)
        return
    pipeline = replace(pipeline, translator=pipeline.translator.for_video())
    with Progress(f"Frames of {path.name}", video.count_frames(path)) as progress:
        steadier = None if pipeline.translator.gives_masks else Steadier()
        pairs = translated(((each, each.picture) for each in video.video_frames(path)), steadier)
        results = (frame._replace(picture=result) for frame, result in pairs)
        video.write_video(output.path, progress.track(results), path, output.signature)


def glide(source: Source, output: Output, styles: Sequence[Style], pipeline: Pipeline) -> None:
    """Through each style in turn and back to the first, slowing down at each."""
    weights = [(3 - 2 * at / GLIDE_FRAMES) * (at / GLIDE_FRAMES) ** 2 for at in range(GLIDE_FRAMES)]

    def frames() -> Iterator[tuple[Image.Image, int]]:
        for start, end in itertools.pairwise([*styles, styles[0]]):
            between = [replace(start, vector=start.vector.lerp(end.vector, weight)) for weight in weights]
            for _, at, translation in pipeline.translate([source], between):
                result = pipeline.finish(translation, source, start.target)
                frame = pipeline.completed(result, source, between[at]).show()
                frame.thumbnail((GLIDE_SIDE, GLIDE_SIDE))
                yield frame, GLIDE_MILLISECONDS

    write_animation(output.path, frames(), 0, output.signature)


def _with_faces(
    frames: Iterable[tuple[Tag, Source]], reader: Reader, path: Path
) -> Iterator[tuple[Tag, Source]]:
    """Square boxes give every crop one working size. A missed face keeps its last, until a cut."""
    tracks: list[Track] = []
    is_of_faces, found_any, before = bool(reader.arch.model.framing), False, np.zeros(1)
    for tag, frame in frames:
        now = np.asarray(frame.picture.show().convert("RGB").resize(THUMBNAIL, Image.Resampling.BOX), float)
        tracks, before = tracks if abs(now - before).mean() < NEW_SCENE else [], now
        tracks = _followed(tracks, reader.faces_in(frame.picture), keeps_last=not is_of_faces)
        found_any |= bool(tracks)
        if tracks:
            yield tag, frame.cut_to_faces([each.box for each in tracks[: 1 if reader.crop_face else None]])
            continue
        (height, width), side = frame.picture.size, min(frame.picture.size)
        left, top = (width - side) // 2, (height - side) // 2
        frame = replace(frame, region=np.zeros((height, width), np.uint8)) if is_of_faces else frame
        yield tag, frame.cut_to((left, top, left + side, top + side))
    if is_of_faces and not found_any:
        raise UnreadableImage(path, NO_FACE)


class Track(NamedTuple):
    square: np.ndarray
    """Its left, its top and its side."""
    missed: int = 0

    @property
    def box(self) -> Box:
        left, top, side = map(int, self.square)
        return left, top, left + side, top + side


def _followed(tracks: list[Track], boxes: list[Box], *, keeps_last: bool) -> list[Track]:
    """Each track follows the box that is near it, but hardly its trembling. Any other box starts a track."""
    squares, followed = [np.array([left, top, right - left], float) for left, top, right, _ in boxes], []
    for old, missed in tracks:
        distances = [abs(each - old).max() / old[2] for each in squares]
        if min(distances, default=1) < SAME_FACE:
            fraction = np.clip((min(distances) / TREMBLING) ** 2, LEAST_FOLLOWED, 1)
            followed.append(Track(old + fraction * (squares.pop(np.argmin(distances)) - old)))
        elif (missed < MOST_MISSED and len(boxes) < len(tracks)) or (keeps_last and not boxes):
            followed.append(Track(old, missed + 1))
    return [*followed, *map(Track, squares)]


class KeyFrame(NamedTuple):
    source: np.ndarray
    residual: np.ndarray
    """The translation less its source."""
    valid: np.ndarray
    """From 1 where it still fits the picture, to 0."""


class Steadier:
    """Takes one clip's translations in order, and keeps what the networks add from flickering.

    A shift of one pixel changes how a frame falls on the networks' strides, and so what they add. The
    residuals of key frames are therefore moved along by optical flow, and each fades into the next. A mean
    over many frames would be as steady, but would wash stripes out to grey. What no key frame has seen is
    taken anew from each frame: kept strip by strip as it enters, it would repeat the frame's edge as streaks.
    """

    def __init__(self) -> None:
        import cv2 as opencv  # takes a while, which other work need not wait for

        self._opencv: Any = opencv
        self._optical_flow = self._opencv.DISOpticalFlow_create(opencv.DISOPTICAL_FLOW_PRESET_MEDIUM)
        self._optical_flow.setFinestScale(0)
        self._optical_flow.setPatchSize(12)  # fewer and larger patches are as exact, in half the time
        self._optical_flow.setPatchStride(8)
        self._optical_flow.setVariationalRefinementIterations(1)
        self._last: Image.Image | None = None
        self._keys: list[KeyFrame] = []
        self._age = 0
        self._warp: Tensor | None = None

    def __call__(self, translation: Translation) -> Translation:
        source, flow = translation.source, translation.flow
        layers = source, translation.image.clamp(-1, 1) - source
        pixels, residual = (each[0].movedim(0, 2).contiguous().numpy() for each in layers)
        rows, columns = (np.minimum(np.arange(side), np.arange(side)[::-1]) for side in pixels.shape[:2])
        inside = (np.minimum.outer(rows, columns) / BORDER).clip(max=1).astype(np.float32)
        fresh, grey = (
            KeyFrame(pixels, residual, inside[..., None]),
            pictures_of(to_pixels(source))[0].convert("L"),
        )
        if self._last:
            places = self._places(grey, self._last)
            self._keys = [self._carried(key, places, fresh) for key in self._keys]
        if not self._keys or self._keys[1].valid.mean() < CUT_BELOW * inside.mean():
            self._keys, self._age = [fresh, fresh], 0
        elif self._age == KEY_EVERY:
            self._keys, self._age = [self._keys[1], fresh], 0
        old, new = self._keys
        residual = residual + new.valid * (new.residual - residual)
        residual = residual + old.valid * (1 - self._age / KEY_EVERY) * (old.residual - residual)
        self._last, self._age = grey, self._age + 1
        if self._warp is None:
            self._warp = flow
        else:
            self._warp = self._warp + WARP_WEIGHT * ((0 if flow is None else flow) - self._warp)
        return translation._replace(image=source + torch.from_numpy(residual).movedim(2, 0), flow=self._warp)

    def _places(self, now: Image.Image, before: Image.Image) -> np.ndarray:
        """Where each pixel was in the frame before: (height, width, x and y)."""
        size = np.clip(now.size, *FLOW_SIDES)
        greys = (np.asarray(each.resize(size.tolist())) for each in (now, before))
        flow = self._opencv.resize(self._optical_flow.calc(*greys, None), now.size) * now.size / size
        return (np.dstack(np.meshgrid(np.arange(now.width), np.arange(now.height))) + flow).astype(np.float32)

    def _carried(self, key: KeyFrame, places: np.ndarray, fresh: KeyFrame) -> KeyFrame:
        opencv, channels = self._opencv, fresh.source.shape[2]
        sharp = opencv.INTER_LANCZOS4  # any blur adds up
        source, residual = (self._moved(each, places, sharp) for each in (key.source, key.residual))
        valid = self._moved(key.valid, places, opencv.INTER_LINEAR)
        mismatch = opencv.blur(np.mean(np.dsplit(abs(fresh.source - source), channels), 0), (5, 5))
        fits = np.interp(mismatch, MISMATCH, (1, 0)).astype(np.float32)[..., None]
        return KeyFrame(source, residual, valid.clip(0, fits))

    def _moved(self, values: np.ndarray, places: np.ndarray, kernel: int) -> np.ndarray:
        opencv, edge = self._opencv, self._opencv.BORDER_REPLICATE
        parts = np.dsplit(values, range(REMAPPED_AT_ONCE, values.shape[2], REMAPPED_AT_ONCE))
        return np.dstack([opencv.remap(each, places, None, kernel, borderMode=edge) for each in parts])
