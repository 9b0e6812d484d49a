"""Real H.264 and H.265 videos, from PyAV's encoders."""

from fractions import Fraction

import av

ENCODERS = {"h264": ("libx264", "x264-params"), "h265": ("libx265", "x265-params")}
# Five pictures per GOP, so that a short video has several.
GOP_STRUCTURES = {
    "no_b_frames": "keyint=5:bframes=0",
    "closed_gop": "keyint=5:bframes=3:open-gop=0",
    "open_gop": "keyint=5:bframes=3:open-gop=1",
}
# H.264 only. The key frames after the first are recovery points, each of which starts a refresh.
INTRA_REFRESH = "keyint=4:bframes=0:intra-refresh=1"


def write_video(path, images, codec="h264", structure="closed_gop", fps=30, rotation=None):
    """Encodes BGR images. `structure` is a key of GOP_STRUCTURES, or the encoder's parameters.
    `rotation` holds the arguments of `set_display_rotation`."""
    encoder, option = ENCODERS[codec]
    parameters = f"{GOP_STRUCTURES.get(structure, structure)}:scenecut=0:b-adapt=0"
    if codec == "h265":
        parameters += ":log-level=none:pools=none:frame-threads=1"
    with av.open(path, "w") as container:
        stream = container.add_stream(encoder, fps, {option: parameters, "preset": "veryfast"})
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        if rotation:
            stream.set_display_rotation(*rotation)
        for index, image in enumerate(images):
            picture = av.VideoFrame.from_ndarray(image, "bgr24")
            picture.pts = index
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return path


def remux_video(source_path, path, timestamps):
    """Copies the packets, with `timestamps`, in units of 1/30 s, as both `pts` and `dts`."""
    packets = read_packets(source_path)
    with av.open(path, "w") as container:
        stream = container.add_stream_from_template(packets[0].stream)
        for packet, timestamp in zip(packets, timestamps, strict=True):
            packet.stream, packet.time_base, packet.duration = stream, Fraction(1, 30), 1
            packet.pts = packet.dts = timestamp
            container.mux(packet)
    return path


def read_packets(path):
    """Returns the packets of a file's video, without the final empty one."""
    return [packet for packet in av.open(path).demux(video=0) if packet.size]
