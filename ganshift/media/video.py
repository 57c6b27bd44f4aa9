"""Reading and writing video a frame at a time through PyAV. Each frame keeps its time against the sound."""

import bisect
import functools
import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ganshift.media.images import MOST_PIXELS, UnreadableImage, opaque
from ganshift.misc.console import log
from ganshift.misc.errors import import_extra
from ganshift.misc.files import replacing

SUFFIXES = frozenset(f".{each}" for each in "mp4 m4v mov mkv webm avi wmv flv mpg mpeg mts m2ts 3gp".split())  # noqa: SIM905
UNTAGGED, HD_SIZE = 2, (1280, 720)
EXACT_SCALING = 0x4 | 0x2000 | 0x40000  # bicubic, with every pixel's own colour, and rounded accurately
TICK = Fraction(1, 120_000)  # of a second; all usual frame rates are multiples of it
USUAL_RATE = 25
LONGEST_PAUSE = 10  # seconds; a broadcast clock that jumps further has started anew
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

PQ, HLG = 16, 18  # the numbers of ITU-T H.273, which FFmpeg uses
BT2020, DISPLAY_P3 = 9, 12
TO_BT709 = {
    BT2020: ((1.6605, -0.5876, -0.0728), (-0.1246, 1.1329, -0.0083), (-0.0182, -0.1006, 1.1187)),
    DISPLAY_P3: ((1.2249, -0.2249, 0), (-0.0421, 1.0421, 0), (-0.0196, -0.0786, 1.0983)),
}
WHITE_NITS, HLG_PEAK_NITS, PQ_PEAK_NITS = 203, 1000, 10_000
GAMMA, HLG_GAMMA = 2.4, 1.2
KNEE = 0.7  # of white's light; what is brighter is squeezed into the rest

BT709, LIMITED_RANGE = 1, 1  # FFmpeg's numbers
# With B-frames, a clip of variable rate would get the wrong length.
H264 = {"crf": "17", "preset": "faster", "bf": "0"}
SOUND_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)  # those that all players take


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
            start = None if frame.pts is None else frame.pts * tick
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


def _is_broadcast(file: Any) -> bool:
    """Such files, as those of camcorders, can be joined end to end, and change their sound on the way."""
    return bool(file.format.flags & pyav().format.Flags.ts_discont.value)


def _origin(file: Any) -> Fraction:
    return Fraction(max(0, file.start_time or 0), pyav().time_base)


def _packets(file: Any, pictures: Any) -> Iterator[Any]:
    """All, on one clock from zero. Where the pictures' clock jumps, what follows in the file is moved on."""
    joins, shifts, places = list[int](), [-_origin(file)], dict[int, int]()
    may_jump, last, end = _is_broadcast(file), None, Fraction(0)
    for packet in file.demux():
        index, tick = packet.stream.index, packet.stream.time_base
        place = places[index] = packet.pos or places.get(index, 0)
        if may_jump and packet.stream is pictures and None not in (packet.dts, packet.pts):
            if last is not None and not 0 <= (packet.dts - last) * tick < LONGEST_PAUSE:
                joins.append(place)
                shifts.append(end - packet.pts * tick)
            last, end = packet.dts, max(end, (packet.pts + (packet.duration or 0)) * tick + shifts[-1])
        shift = round(shifts[bisect.bisect(joins, place)] / tick) if tick else 0
        packet.pts, packet.dts = (None if each is None else each + shift for each in (packet.pts, packet.dts))
        yield packet


def _decoded(file: Any, stream: Any, path: Path) -> Iterator[Any]:
    """Goes on past damage, and says so at the end. A file that is cut short ends before its stated length."""
    damaged, end, is_avi = False, 0.0, file.format.name == "avi"
    for packet in _packets(file, stream):
        end = max(
            end, float((packet.pts or packet.dts or 0) + (packet.duration or 0)) * (packet.time_base or 0)
        )
        try:
            for frame in packet.decode() if packet.stream is stream else ():
                damaged |= frame.is_corrupt
                if is_avi:  # it has times only for decoding
                    frame.pts = frame.dts
                yield frame
        except pyav().InvalidDataError:
            damaged = True
    # FFmpeg works out an AVI's length from what is left of it, and a broadcast file states none.
    length = stream.frames * stream.time_base if is_avi else Fraction(file.duration or 0, pyav().time_base)
    if damaged or (end + _origin(file) < length - LENGTH_SLACK and not _is_broadcast(file)):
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
    maps = _needs_mapping(*colours)
    is_hd = max(frame.width, frame.height) >= HD_SIZE[0] or min(frame.width, frame.height) >= HD_SIZE[1]
    matrix = "ITU709" if frame.colorspace == UNTAGGED and is_hd else None  # as players assume
    rgb = converter.reformat(
        frame, *size, "rgb48le" if maps else "rgb24", matrix, interpolation=EXACT_SCALING
    )
    return Image.fromarray(_to_standard_range(rgb.to_ndarray(), *colours) if maps else rgb.to_ndarray())


def _upright(frame: Any, picture: Image.Image) -> Image.Image:
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return picture
    turn = TURNS.get(tuple(np.sign(np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]]).tolist()))
    return picture if turn is None else picture.transpose(turn)


def _needs_mapping(curve: int, primaries: int) -> bool:
    return curve in (PQ, HLG) or primaries in TO_BT709


def _to_standard_range(pixels: np.ndarray, curve: int, primaries: int) -> np.ndarray:
    """From 16-bit HDR or wide-gamut colours to bytes, by ITU-R BT.2100. FFmpeg would wash them out."""
    light = _light(np.linspace(0, 1, 2**16), curve).astype(np.float32)[pixels]
    if primaries in TO_BT709:
        light = (light @ np.array(TO_BT709[primaries], np.float32).T).clip(min=0)
    if curve in (PQ, HLG):
        peak = np.maximum.reduce([*np.moveaxis(light, 2, 0)]).clip(min=KNEE)[..., None]
        excess = (peak - KNEE) / (1 - KNEE)
        light *= (KNEE + (1 - KNEE) * excess / (1 + excess)) / peak
    return (255 * light.clip(max=1) ** (1 / GAMMA)).round().astype(np.uint8)


def _light(signal: np.ndarray, curve: int) -> np.ndarray:
    """With white at 1. HLG's gamma goes on each channel, as in most converters."""
    if curve == PQ:
        root = signal ** (1 / 78.84375)
        light = ((root - 0.8359375).clip(min=0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
        return light * PQ_PEAK_NITS / WHITE_NITS
    if curve == HLG:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, bright) ** HLG_GAMMA * HLG_PEAK_NITS / WHITE_NITS
    return signal**GAMMA


def write_video(path: Path, frames: Iterable[Frame], original: Path, comment: str) -> None:
    """H.264 in mp4, as 8-bit 4:2:0 in BT.709, which every player takes. It gets the sound and subtitles."""
    frames, options = iter(frames), {"movflags": "+faststart", "movie_timescale": str(TICK.denominator)}
    first = next(frames)
    with (
        opened_video(original) as (source, shown),
        replacing(path, sync=False) as partial,
        pyav().open(f"file:{partial}", "w", "mp4", container_options=options) as file,
    ):
        file.metadata["comment"] = comment
        if taken := source.metadata.get("creation_time"):
            file.metadata["creation_time"] = taken
        stream = file.add_stream("libx264", shown.guessed_rate or USUAL_RATE, H264)
        stream.height, stream.width = _even_sided(first.picture).shape[:2]
        stream.time_base = stream.codec_context.time_base = TICK
        stream.colorspace = stream.color_primaries = stream.color_trc = BT709
        stream.pix_fmt, stream.color_range = "yuv420p", LIMITED_RANGE
        tracks = dict(_tracks(source, file, original))
        pictures = _picture_packets(itertools.chain([first], frames), stream)
        given = (each for each in _packets(source, shown) if each.stream in tracks)
        others = (each for packet in given for each in tracks[packet.stream](packet))
        # In the order of time, so that neither waits in memory for the other.
        for packet in heapq.merge(pictures, others, key=lambda each: each.dts * each.time_base):
            file.mux(packet)


def _even_sided(picture: Image.Image) -> np.ndarray:
    """4:2:0 needs that, so an odd side repeats its last pixels."""
    extra = (0, picture.height % 2), (0, picture.width % 2), (0, 0)
    return np.pad(np.asarray(opaque(picture).convert("RGB")), extra, "edge")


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


def _tracks(source: Any, file: Any, path: Path) -> Iterator[tuple[Any, Callable[[Any], Iterator[Any]]]]:
    """Each stream of sound or subtitles, with what turns its packets into those of a new track."""
    for stream in (each for each in (*source.streams.audio, *source.streams.subtitles) if each.codec_context):
        carry: Callable[[Any], Iterator[Any]]
        if stream.codec_context.name == "aac" and not _is_broadcast(source):
            carry = functools.partial(_copied, track := file.add_stream_from_template(stream))
        elif stream.type == "audio":
            rate = stream.rate if stream.rate in SOUND_RATES else SOUND_RATES[-1]
            layout = {1: "mono", 6: "5.1", 8: "7.1"}.get(stream.channels, "stereo")
            carry = _Recoder(track := file.add_stream("aac", rate, layout=layout)).packets
        elif stream.codec_context.codec.text_sub:
            stream.codec_context.open(strict=False)
            carry = functools.partial(_as_mp4_text, track := file.add_stream("mov_text"))
            track.time_base = track.codec_context.time_base = stream.time_base
            track.codec_context.subtitle_header = stream.codec_context.subtitle_header
        else:
            log.warning(
                f"{path} has subtitles that are pictures. An mp4 holds only text, so they are left out."
            )
            continue
        track.metadata["language"] = stream.language or "und"
        yield stream, carry


def _copied(track: Any, packet: Any) -> Iterator[Any]:
    if packet.size and packet.pts is not None:
        packet.dts, packet.stream = packet.pts, track
        yield packet


def _as_mp4_text(track: Any, packet: Any) -> Iterator[Any]:
    if packet.size and (subtitle := packet.stream.codec_context.decode2(packet)):
        text = track.codec_context.encode_subtitle(subtitle)
        text.time_base, text.pts, text.duration = packet.time_base, packet.pts, packet.duration
        yield from _copied(track, text)


class _Recoder:
    """Turns one stream of sound into AAC, whatever becomes of its channels and its rate."""

    def __init__(self, track: Any) -> None:
        self._track, self._end = track, Fraction(0)
        self._kind: tuple[object, ...] = ()

    def packets(self, packet: Any) -> Iterator[Any]:
        """The last packet of a stream is empty."""
        track, frames = self._track, []
        with suppress(pyav().InvalidDataError):  # a moment of damaged sound is left out
            frames = packet.decode()
        for frame in frames:
            if (kind := (frame.format.name, frame.layout.name, frame.sample_rate)) != self._kind:
                self._kind, self._resampler = (
                    kind,
                    pyav().AudioResampler(track.format, track.layout, track.rate),
                )
            # Counted in samples, since a container's own times can be coarse, or missing.
            stated = self._end if frame.pts is None else frame.pts * frame.time_base
            length, tick = Fraction(frame.samples, frame.sample_rate), Fraction(1, frame.sample_rate)
            if stated + length < self._end:  # where clips were joined, their sound overlaps
                continue
            frame.pts, frame.time_base = round(max(stated, self._end) / tick), tick
            self._end = frame.pts * tick + length
            for each in self._resampler.resample(frame):
                yield from track.encode(each)
        if not packet.size:
            yield from track.encode(None)
