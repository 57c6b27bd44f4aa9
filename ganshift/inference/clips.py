"""Moving pictures: a GIF or a video in one style, and a still that glides from style to style."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from PIL import Image

from ganshift.inference import faces
from ganshift.inference.applier import Applier
from ganshift.inference.outputs import Output
from ganshift.inference.sources import Source
from ganshift.inference.translator import Style
from ganshift.media import video
from ganshift.media.gif import gif_frames, write_gif
from ganshift.media.images import UnreadableImage
from ganshift.misc.console import Progress

STILL = ".png"
GLIDE_FRAMES, GLIDE_MILLISECONDS, GLIDE_SIDE = 12, 80, 1024
STEADINESS = 0.8  # the detector's box trembles from frame to frame


def output_suffix(path: Path) -> str:
    suffix = path.suffix.lower()
    return ".gif" if suffix == ".gif" else ".mp4" if suffix in video.SUFFIXES else STILL


def first_frame(path: Path) -> Source:
    is_gif = output_suffix(path) == ".gif"
    frame = next(gif_frames(path) if is_gif else video.video_frames(video.probe(path)), None)
    if frame is None:
        raise UnreadableImage(path, "none of its frames can be decoded")
    return Source(frame)


def translate_clip(path: Path, output: Output, style: Style, applier: Applier, crop_face: bool) -> None:
    def translated(frames: Iterable[Image.Image]) -> Iterator[tuple[Image.Image, Image.Image]]:
        """Each frame with its result. The first frame's own style holds for all."""
        vector = None
        for batch in applier.batches(
            _with_faces(frames) if crop_face else ((each, Source(each)) for each in frames)
        ):
            originals, sources = zip(*batch, strict=True)
            vector = applier.vectors(sources[0], [style]) if vector is None else vector
            for index, _, result in applier.apply(sources, [vector] * len(sources)):
                yield originals[index], sources[index].made_whole(result.picture)

    if output.path.suffix == ".gif":
        timed = ((result, frame.info.get("duration", 0)) for frame, result in translated(gif_frames(path)))
        write_gif(output.path, timed, first_frame(path).picture.info.get("loop"), output.signature)
        return
    clip = video.probe(path)
    with Progress(f"Frames of {path.name}", clip.frames) as progress:
        results = (result for _, result in translated(video.video_frames(clip)))
        video.write_video(output.path, progress.track(results), clip, output.signature)


def glide(source: Source, output: Output, styles: Sequence[Style], applier: Applier) -> None:
    """Through each style in turn and back to the first, slowing down at each."""
    vectors = applier.vectors(source, styles)
    shares = [(3 - 2 * at / GLIDE_FRAMES) * (at / GLIDE_FRAMES) ** 2 for at in range(GLIDE_FRAMES)]

    def frames() -> Iterator[tuple[Image.Image, int]]:
        for start, end in itertools.pairwise([*vectors, vectors[0]]):
            for _, _, result in applier.apply([source], [start.lerp(end, start.new_tensor(shares)[:, None])]):
                frame = source.made_whole(result.picture)
                frame.thumbnail((GLIDE_SIDE, GLIDE_SIDE))
                yield frame, GLIDE_MILLISECONDS

    write_gif(output.path, frames(), 0, output.signature)


def _with_faces(frames: Iterable[Image.Image]) -> Iterator[tuple[Image.Image, Source]]:
    """A frame without a face keeps the last box. Boxes are squares, so every crop has one working size."""
    steady: list[float] = []
    for frame in frames:
        side = min(frame.size)
        if box := faces.find_face(frame):
            now = box[0], box[1], box[2] - box[0]
            steady = [
                STEADINESS * old + (1 - STEADINESS) * new for old, new in zip(steady or now, now, strict=True)
            ]
        left, top, side = map(int, steady or ((frame.width - side) / 2, (frame.height - side) / 2, side))
        yield frame, Source(frame).cut_to((left, top, left + side, top + side))
