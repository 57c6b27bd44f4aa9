"""Writing a video through PyAV, with the sound of the one that it was made from."""

import heapq
import itertools
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ganshift.media.video import EXACT_SCALING, TICK, USUAL_RATE, Frame, opened_video, origin_of, pyav
from ganshift.misc.errors import UserError
from ganshift.misc.files import replacing

BT709, LIMITED_RANGE = 1, 1  # FFmpeg's numbers
H264 = {"crf": "17", "bf": "0"}  # with B-frames, a clip of variable rate would get the wrong length
SOUND_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)  # those that all players take


def write_video(path: Path, frames: Iterable[Frame], sound_from: Path, comment: str) -> None:
    """H.264 in mp4, as 8-bit 4:2:0 in BT.709, which every player takes."""
    av, frames = pyav(), iter(frames)
    first = next(frames)
    with replacing(path, sync=False) as partial, opened_video(sound_from) as (source, original):
        options = {"movflags": "+faststart", "movie_timescale": str(TICK.denominator)}
        try:
            with av.open(f"file:{partial}", "w", "mp4", container_options=options) as file:
                file.metadata["comment"] = comment
                if taken := source.metadata.get("creation_time"):
                    file.metadata["creation_time"] = taken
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
    recoders = {sound: _Recoder(track) for sound, track in tracks.items()}
    for packet in source.demux(*tracks) if tracks else ():
        track, shift = tracks[packet.stream], round(origin_of(source) / packet.stream.time_base)
        if packet.stream.codec_context.name != "aac":
            yield from recoders[packet.stream].packets(packet, shift)
        elif packet.size and packet.pts is not None:
            packet.pts, packet.stream = packet.pts - shift, track
            packet.dts = packet.pts
            yield packet


class _Recoder:
    """Turns one stream of sound into AAC."""

    def __init__(self, track: Any) -> None:
        self._track, self._next_sample = track, 0

    def packets(self, packet: Any, shift: int) -> Iterator[Any]:
        """The last packet of a stream is empty."""
        try:
            frames = packet.decode()
        except pyav().InvalidDataError:  # a moment of damaged sound is left out
            frames = []
        for frame in frames:
            # Counted in samples, since a container's own times can be coarse, or missing.
            stated = (
                0 if frame.pts is None else round((frame.pts - shift) * frame.time_base * frame.sample_rate)
            )
            frame.pts, frame.time_base = max(stated, self._next_sample), Fraction(1, frame.sample_rate)
            self._next_sample = frame.pts + frame.samples
            yield from self._track.encode(frame)
        if not packet.size:
            yield from self._track.encode(None)


def _moment(packet: Any) -> Fraction:
    return Fraction(packet.dts * packet.time_base)
