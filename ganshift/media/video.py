"""Reading video a frame at a time through PyAV. Each frame keeps its own time."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ganshift.media.images import MOST_PIXELS, UnreadableImage
from ganshift.media.tone_mapping import needs_mapping, to_standard_range
from ganshift.misc.console import log
from ganshift.misc.errors import import_extra

SUFFIXES = frozenset(f".{each}" for each in "mp4 m4v mov mkv webm avi wmv flv mpg mpeg mts m2ts 3gp".split())  # noqa: SIM905
UNTAGGED, HD_SIZE = 2, (1280, 720)
EXACT_SCALING = 0x4 | 0x2000 | 0x40000  # bicubic, with every pixel's own colour, and rounded accurately
TICK = Fraction(1, 120_000)  # of a second; all usual frame rates are multiples of it
USUAL_RATE = 25
LENGTH_SLACK = 0.15  # seconds; some containers lose the time of the last frame
TURNS = {  # by the signs in the corner of the display matrix
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}


class Frame(NamedTuple):
    picture: Image.Image
    start: Fraction
    """In seconds from the start of the file, like the sound."""
    duration: Fraction


def count_frames(path: Path) -> int:
    """Without decoding any."""
    with opened_video(path) as (file, stream):
        return sum(1 for packet in file.demux(stream) if packet.size and not packet.is_discard)


def video_frames(path: Path) -> Iterator[Frame]:
    """Upright, with square pixels, in standard range, and all of the first one's size."""
    with opened_video(path) as (file, stream):
        converter, size, last = pyav().video.reformatter.VideoReformatter(), None, None
        usual = 1 / Fraction(stream.guessed_rate or USUAL_RATE)
        for frame in _deinterlaced(_decoded(file, stream, path), stream):
            aspect = stream.sample_aspect_ratio or 1
            size = size or (frame.width if aspect == 1 else 2 * round(frame.width * aspect / 2), frame.height)
            if not 0 < size[0] * size[1] <= MOST_PIXELS:
                raise UnreadableImage(path, f"its frames have no pixels, or more than {MOST_PIXELS:,}")
            tick = frame.time_base or stream.time_base
            start = None if frame.pts is None else frame.pts * tick - origin_of(file)
            if start is None or (last and start < last.start + TICK):
                start = last.start + last.duration if last else Fraction(0)
            duration = max(TICK, frame.duration * tick) if frame.duration else usual
            yield (last := Frame(_upright(frame, _in_rgb(frame, size, converter)), start, duration))
        if last is None:
            # FFmpeg gives a stream past `max_pixels` no size, as it does one whose header is damaged.
            hint = "" if stream.width else f"; they may be past the limit of {MOST_PIXELS:,} pixels"
            raise UnreadableImage(path, f"none of its frames can be decoded{hint}")


def video_comment(path: Path) -> str:
    with opened_video(path) as (file, _):
        return str(file.metadata.get("comment", ""))


def pyav() -> Any:
    return import_extra("av", "video")


@contextmanager
def opened_video(path: Path) -> Iterator[tuple[Any, Any]]:
    """The file and its picture stream. A playlist under a video's name may not reach the network."""
    av, options = pyav(), {"protocol_whitelist": "file", "max_pixels": str(MOST_PIXELS)}
    try:
        with av.open(f"file:{path}", options=options, metadata_errors="replace") as file:
            cover = av.stream.Disposition.attached_pic
            streams = [
                each for each in file.streams.video if each.codec_context and cover not in each.disposition
            ]
            if not streams:
                raise UnreadableImage(path, "it has no frames")
            yield file, streams[0]
    except av.FFmpegError as error:
        raise UnreadableImage(path, f"it is not a whole video ({error.strerror})") from error


def origin_of(file: Any) -> Fraction:
    """Broadcast and camcorder files start their clock at any time."""
    return Fraction(max(0, file.start_time or 0), pyav().time_base)


def _decoded(file: Any, stream: Any, path: Path) -> Iterator[Any]:
    """Goes on past damage, and says so at the end. A file that is cut short ends before its stated length."""
    damaged, end = False, 0.0
    for packet in file.demux():
        end = max(
            end, float((packet.pts or packet.dts or 0) + (packet.duration or 0)) * (packet.time_base or 0)
        )
        try:
            for frame in packet.decode() if packet.stream is stream else ():
                damaged |= frame.is_corrupt
                if file.format.name == "avi":  # it has times only for decoding
                    frame.pts = frame.dts
                yield frame
        except pyav().InvalidDataError:
            damaged = True
    if damaged or end < Fraction(file.duration or 0, pyav().time_base) - LENGTH_SLACK:
        log.warning(f"{path} is damaged, so frames may be missing.")


def _deinterlaced(frames: Iterator[Any], stream: Any) -> Iterator[Any]:
    """Camcorders record two moments in each frame's alternate lines, which would show as combs."""
    if (first := next(frames, None)) is None:
        return
    if not first.interlaced_frame:
        yield from itertools.chain([first], frames)
        return
    graph = pyav().filter.Graph()
    start = graph.add_buffer(template=first, time_base=stream.time_base)
    graph.link_nodes(start, graph.add("bwdif", "send_frame"), graph.add("buffersink")).configure()
    for frame in itertools.chain([first], frames, [None]):
        graph.push(frame)
        with suppress(BlockingIOError, EOFError):
            while True:
                yield graph.pull()


def _in_rgb(frame: Any, size: tuple[int, int], converter: Any) -> Image.Image:
    colours = frame.color_trc, frame.color_primaries
    maps = needs_mapping(*colours)
    is_hd = max(frame.width, frame.height) >= HD_SIZE[0] or min(frame.width, frame.height) >= HD_SIZE[1]
    matrix = "ITU709" if frame.colorspace == UNTAGGED and is_hd else None  # as players assume
    rgb = converter.reformat(
        frame, *size, "rgb48le" if maps else "rgb24", matrix, interpolation=EXACT_SCALING
    )
    return Image.fromarray(to_standard_range(rgb.to_ndarray(), *colours) if maps else rgb.to_ndarray())


def _upright(frame: Any, picture: Image.Image) -> Image.Image:
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return picture
    turn = TURNS.get(tuple(np.sign(np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]]).tolist()))
    return picture if turn is None else picture.transpose(turn)
