"""Reading and writing video a frame at a time through PyAV. Each frame keeps its own time."""

import heapq
import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ganshift.media.images import MOST_PIXELS, UnreadableImage
from ganshift.media.tone_mapping import needs_mapping, to_standard_range
from ganshift.misc.console import log
from ganshift.misc.errors import UserError, import_extra
from ganshift.misc.files import replacing

SUFFIXES = frozenset(f".{each}" for each in "mp4 m4v mov mkv webm avi wmv flv mpg mpeg mts m2ts 3gp".split())  # noqa: SIM905
BT709, LIMITED_RANGE = 1, 1  # FFmpeg's numbers
EXACT_SCALING = 0x4 | 0x2000 | 0x40000  # bicubic, with every pixel's own colour, and rounded accurately
TICK = Fraction(1, 120_000)  # of a second; all usual frame rates are multiples of it
USUAL_RATE = 25
H264 = {"crf": "17", "bf": "0"}  # with B-frames, a clip of variable rate would get the wrong length
LENGTH_SLACK = 0.15  # seconds; some containers lose the time of the last frame
SOUND_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)  # those that all players take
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
    with _opened(path) as (file, stream):
        return sum(1 for packet in file.demux(stream) if packet.size and not packet.is_discard)


def video_frames(path: Path) -> Iterator[Frame]:
    """Upright, with square pixels, in standard range, and all of the first one's size."""
    with _opened(path) as (file, stream):
        converter, size, last = pyav().video.reformatter.VideoReformatter(), None, None
        usual = 1 / Fraction(stream.guessed_rate or USUAL_RATE)
        for frame in _decoded(file, stream, path):
            aspect = stream.sample_aspect_ratio or 1
            size = size or (frame.width if aspect == 1 else 2 * round(frame.width * aspect / 2), frame.height)
            if not 0 < size[0] * size[1] <= MOST_PIXELS:
                raise UnreadableImage(path, f"its frames have no pixels, or more than {MOST_PIXELS:,}")
            stamp = frame.dts if file.format.name == "avi" else frame.pts  # AVI has times only for decoding
            start = None if stamp is None else stamp * stream.time_base - _origin(file)
            if start is None or (last and start < last.start + TICK):
                start = last.start + last.duration if last else Fraction(0)
            duration = max(TICK, frame.duration * stream.time_base) if frame.duration else usual
            yield (last := Frame(_upright(frame, _in_rgb(frame, size, converter)), start, duration))
        if last is None:
            raise UnreadableImage(path, "none of its frames can be decoded")


def write_video(path: Path, frames: Iterable[Frame], sound_from: Path, comment: str) -> None:
    """H.264 in mp4, as 8-bit 4:2:0 in BT.709, which every player takes."""
    av, frames = pyav(), iter(frames)
    first = next(frames)
    with replacing(path, sync=False) as partial, _opened(sound_from) as (source, original):
        options = {"movflags": "+faststart", "movie_timescale": str(TICK.denominator)}
        try:
            with av.open(f"file:{partial}", "w", "mp4", container_options=options) as file:
                file.metadata["comment"] = comment
                stream = file.add_stream("libx264", original.guessed_rate or USUAL_RATE, H264)
                stream.height, stream.width = _even_sided(first.picture).shape[:2]
                stream.time_base = stream.codec_context.time_base = TICK
                stream.colorspace = stream.color_primaries = stream.color_trc = BT709
                stream.pix_fmt, stream.color_range = "yuv420p", LIMITED_RANGE
                tracks = {each: _track_for(each, file) for each in source.streams.audio if each.codec_context}
                pictures = _picture_packets(itertools.chain([first], frames), stream)
                # In the order of time, so that neither waits in memory for the other.
                for packet in heapq.merge(pictures, _sound_packets(source, tracks), key=_moment):
                    file.mux(packet)
        except av.FFmpegError as error:
            raise UserError(
                f"Cannot write {path}: {error.strerror}. Check the free space and repeat the command."
            ) from error


def video_comment(path: Path) -> str:
    with _opened(path) as (file, _):
        return str(file.metadata.get("comment", ""))


def pyav() -> Any:
    return import_extra("av", "video")


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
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


def _origin(file: Any) -> Fraction:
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
                yield frame
        except pyav().InvalidDataError:
            damaged = True
    if damaged or end < Fraction(file.duration or 0, pyav().time_base) - LENGTH_SLACK:
        log.warning(f"{path} is damaged, so frames may be missing.")


def _in_rgb(frame: Any, size: tuple[int, int], converter: Any) -> Image.Image:
    colours = frame.color_trc, frame.color_primaries
    maps = needs_mapping(*colours)
    rgb = converter.reformat(frame, *size, "rgb48le" if maps else "rgb24", interpolation=EXACT_SCALING)
    return Image.fromarray(to_standard_range(rgb.to_ndarray(), *colours) if maps else rgb.to_ndarray())


def _upright(frame: Any, picture: Image.Image) -> Image.Image:
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return picture
    turn = TURNS.get(tuple(np.sign(np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]]).tolist()))
    return picture if turn is None else picture.transpose(turn)


def _even_sided(picture: Image.Image) -> np.ndarray:
    """4:2:0 needs that, so an odd side repeats its last pixels."""
    extra = (0, picture.height % 2), (0, picture.width % 2), (0, 0)
    return np.pad(np.asarray(picture.convert("RGB")), extra, "edge")


def _picture_packets(frames: Iterable[Frame], stream: Any) -> Iterator[Any]:
    av, durations = pyav(), dict[int, int]()

    def encoded(frame: Any) -> Iterator[Any]:
        for packet in stream.encode(frame):
            packet.duration = durations.pop(packet.pts)  # the last one's decides the clip's length
            yield packet

    for picture, start, duration in frames:
        frame = av.VideoFrame.from_ndarray(_even_sided(picture), "rgb24").reformat(
            format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG", interpolation=EXACT_SCALING
        )
        frame.pts, frame.time_base = round(start / TICK), TICK
        durations[frame.pts] = round(duration / TICK)
        yield from encoded(frame)
    yield from encoded(None)


def _track_for(sound: Any, file: Any) -> Any:
    """AAC is copied, and other sound becomes AAC."""
    if sound.codec_context.name == "aac":
        return file.add_stream_from_template(sound)
    rate = sound.rate if sound.rate in SOUND_RATES else SOUND_RATES[-1]
    layout = {1: "mono", 6: "5.1", 8: "7.1"}.get(sound.channels, "stereo")
    return file.add_stream("aac", rate, layout=layout)


def _sound_packets(source: Any, tracks: dict[Any, Any]) -> Iterator[Any]:
    for packet in source.demux(*tracks) if tracks else ():
        track, shift = tracks[packet.stream], round(_origin(source) / packet.stream.time_base)
        if packet.stream.codec_context.name != "aac":
            yield from _recoded(packet, track, shift)
        elif packet.size and packet.pts is not None:
            packet.pts, packet.stream = packet.pts - shift, track
            packet.dts = packet.pts
            yield packet


def _recoded(packet: Any, track: Any, shift: int) -> Iterator[Any]:
    """The last packet of a stream is empty."""
    try:
        frames = packet.decode()
    except pyav().InvalidDataError:  # a moment of damaged sound is left out
        frames = []
    for frame in frames:
        sample = Fraction(1, frame.sample_rate)  # a container's own ticks can be too coarse for AAC's frames
        frame.pts = None if frame.pts is None else round((frame.pts - shift) * frame.time_base / sample)
        frame.time_base = sample
        yield from track.encode(frame)
    if not packet.size:
        yield from track.encode(None)


def _moment(packet: Any) -> Fraction:
    return Fraction(packet.dts * packet.time_base)
