"""Read video with an ffmpeg subprocess.

The wheel of every Python binding links GPL encoders, which must not be loaded in this process.
"""

import re
import shutil
import subprocess
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from napari_clm.core.errors import FileError
from napari_clm.core.limits import MAX_PIXELS
from napari_clm.io.images.reader import ImageHeader, ImageReader, Pixels, make_calibration

MAX_CACHE_BYTES = 32 << 20  # Threads and users often request a slightly earlier frame.
NO_CONSOLE = getattr(subprocess, "CREATE_NO_WINDOW", 0)


class VideoReader(ImageReader):
    """Base reader that decodes frames sequentially, so that frame indices are exact.

    A request for a frame before the cached ones restarts decoding.
    """

    # Explicit, so that ffmpeg cannot treat the file as a playlist and fetch its entries.
    demuxer: str

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._lock = threading.Lock()
        self._frame_cache: deque[tuple[int, Pixels]] = deque()
        self._stream: Iterator[Pixels] = iter(())
        # Count decoded frames, not packets: a VP8 alternate reference frame, an open GOP's leading
        # frames and those that an edit list cuts are packets that yield no frame.
        with self._start_ffmpeg("-c:v", "wrapped_avframe", "-f", "framecrc") as process:
            listing = process.communicate()[0].decode(errors="replace")
        self.frame_count = len(re.findall(r"^0,", listing, re.MULTILINE))
        geometry = re.search(r"#dimensions 0: (\d+)x(\d+)\s+#sar 0: (\d+)/(\d+)", listing)
        if not (self.frame_count and geometry):
            raise FileError(path, "is damaged, or holds no video")
        width, height, pixel_width, pixel_height = map(
            int, geometry.groups()
        )  # After any display rotation.
        self._header = ImageHeader(
            (height, width), self.frame_count, make_calibration(pixel_height, pixel_width)
        )

    def read_header(self, frame: int) -> ImageHeader:
        return self._header

    def read_pixels(self, frame: int) -> Pixels:
        with self._lock:
            if not self._frame_cache or frame < self._frame_cache[0][0]:
                cached_count = len(self._frame_cache)
                self._next_frame = max(frame - cached_count // 2, 0)
                self._stream = self._decode_from(self._next_frame)
                self._frame_cache.clear()
            while self._next_frame <= frame:
                if (pixels := next(self._stream, None)) is None:
                    raise FileError(self.path, f"is damaged: frame {frame} cannot be decoded")
                self._frame_cache.append((self._next_frame, pixels))
                self._next_frame += 1
                if len(self._frame_cache) > max(MAX_CACHE_BYTES // pixels.nbytes, 4):
                    self._frame_cache.popleft()
            return self._frame_cache[frame - self._frame_cache[0][0]][1]

    def _decode_from(self, first_frame: int) -> Iterator[Pixels]:
        select = ("-vf", f"select=gte(n\\,{first_frame})")
        process = self._start_ffmpeg(*select, "-c:v", "ppm", "-f", "image2pipe")
        stream = _iter_ppm_frames(process)
        weakref.finalize(stream, _stop_process, process)
        return stream

    def _start_ffmpeg(self, *output_options: str) -> subprocess.Popen[bytes]:
        input_options = (
            "-max_pixels",
            str(MAX_PIXELS),
            "-protocol_whitelist",
            "file",
            "-f",
            self.demuxer,
        )
        return subprocess.Popen(
            [
                _find_ffmpeg(self.path),
                *input_options,
                # A change of resolution would otherwise restart the frame count of `select`.
                *("-reinit_filter", "0"),
                "-i",
                f"file:{self.path}",
                "-map",
                "0:V:0",
                *("-fps_mode", "passthrough"),
                *output_options,
                "-",
            ],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            creationflags=NO_CONSOLE,
        )


def _find_ffmpeg(video_path: Path) -> str:
    if find_spec("imageio_ffmpeg"):
        import imageio_ffmpeg

        return imageio_ffmpeg.get_ffmpeg_exe()
    if program := shutil.which("ffmpeg"):
        return program
    raise FileError(
        video_path, 'video needs the ffmpeg program; run: pip install "napari-clm[video]"'
    )


def _iter_ppm_frames(process: subprocess.Popen[bytes]) -> Iterator[Pixels]:
    pipe = process.stdout
    assert pipe is not None
    while pipe.readline() == b"P6\n":
        width, height = map(int, pipe.readline().split())
        dtype = np.dtype("u1" if int(pipe.readline()) < 256 else ">u2")
        data = pipe.read(height * width * 3 * dtype.itemsize)
        yield np.frombuffer(data, dtype).reshape(height, width, 3)


def _stop_process(process: subprocess.Popen[bytes]) -> None:
    with process:
        process.kill()


class QuickTimeReader(VideoReader):
    """Reader for MP4 and MOV files."""

    demuxer = "mov"


class AviReader(VideoReader):
    """Reader for AVI files."""

    demuxer = "avi"


class MatroskaReader(VideoReader):
    """Reader for MKV and WebM files."""

    demuxer = "matroska"


class MpegReader(VideoReader):
    """Reader for MPEG program streams."""

    demuxer = "mpeg"


class WindowsMediaReader(VideoReader):
    """Reader for WMV files."""

    demuxer = "asf"
