"""Moving pictures: a GIF or a video in one style, and a still that glides from style to style."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from PIL import Image

from ganshift.inference import faces
from ganshift.inference.applier import Applier, Reviser, Tag, unchanged
from ganshift.inference.outputs import ANIMATION, Output, output_suffix
from ganshift.inference.sources import Source
from ganshift.inference.steadying import Steadier
from ganshift.inference.translator import Style
from ganshift.media import video
from ganshift.media.gif import gif_frames, write_gif
from ganshift.media.video_writing import write_video
from ganshift.misc.console import Progress

GLIDE_FRAMES, GLIDE_MILLISECONDS, GLIDE_SIDE = 12, 80, 1024
STEADINESS = 0.8  # the detector's box trembles from frame to frame


def first_frame(path: Path) -> Source:
    if output_suffix(path) == ANIMATION:
        return Source(next(gif_frames(path)))
    return Source(next(video.video_frames(path)).picture)


def translate_clip(path: Path, output: Output, style: Style, applier: Applier, crop_face: bool) -> None:
    def translated(
        frames: Iterable[tuple[Tag, Image.Image]], revise: Reviser
    ) -> Iterator[tuple[Tag, Image.Image]]:
        sources = _with_faces(frames) if crop_face else ((tag, Source(each)) for tag, each in frames)
        for batch in applier.batches(sources):
            for index, _, result in applier.apply([each for _, each in batch], [style.vector], revise):
                tag, source = batch[index]
                yield tag, source.made_whole(result.picture)

    if output_suffix(path) == ANIMATION:
        frames = ((each.info.get("duration", 0), each) for each in gif_frames(path))
        timed = ((result, duration) for duration, result in translated(frames, unchanged))
        write_gif(output.path, timed, first_frame(path).picture.info.get("loop"), output.signature)
        return
    with Progress(f"Frames of {path.name}", video.count_frames(path)) as progress:
        pairs = translated(((each, each.picture) for each in video.video_frames(path)), Steadier())
        results = (frame._replace(picture=result) for frame, result in pairs)
        write_video(output.path, progress.track(results), path, output.signature)


def glide(source: Source, output: Output, styles: Sequence[Style], applier: Applier) -> None:
    """Through each style in turn and back to the first, slowing down at each."""
    vectors = [style.vector for style in styles]
    shares = [(3 - 2 * at / GLIDE_FRAMES) * (at / GLIDE_FRAMES) ** 2 for at in range(GLIDE_FRAMES)]

    def frames() -> Iterator[tuple[Image.Image, int]]:
        for start, end in itertools.pairwise([*vectors, vectors[0]]):
            for _, _, result in applier.apply([source], [start.lerp(end, share) for share in shares]):
                frame = source.made_whole(result.picture)
                frame.thumbnail((GLIDE_SIDE, GLIDE_SIDE))
                yield frame, GLIDE_MILLISECONDS

    write_gif(output.path, frames(), 0, output.signature)


def _with_faces(frames: Iterable[tuple[Tag, Image.Image]]) -> Iterator[tuple[Tag, Source]]:
    """A frame without a face keeps the last box. Boxes are squares, so every crop has one working size."""
    steady: list[float] = []
    for tag, frame in frames:
        side = min(frame.size)
        if box := faces.find_face(frame):
            now = box[0], box[1], box[2] - box[0]
            steady = [
                STEADINESS * old + (1 - STEADINESS) * new for old, new in zip(steady or now, now, strict=True)
            ]
        left, top, side = map(int, steady or ((frame.width - side) / 2, (frame.height - side) / 2, side))
        yield tag, Source(frame).cut_to((left, top, left + side, top + side))
