"""File extensions of the image, video, list and model formats."""

from pathlib import Path


def _parse_extensions(extension_names: str) -> tuple[str, ...]:
    return tuple(f".{name}" for name in extension_names.split())


WRITABLE_IMAGES = _parse_extensions("jpg jpeg png bmp tif tiff webp ppm")
IMAGES = WRITABLE_IMAGES + _parse_extensions(
    "jpe jif jfif pjp pjpeg mpo dib pgm pbm pnm tga pcx qoi avif avifs heic heics heif heifs hif "
    "jp2 j2k j2c jpc jpf jpx btf tf8 apng insp"
)
UNSUPPORTED_IMAGES = _parse_extensions(
    "jxl jxr exr hdr pfm psd dcm fits dng cr2 cr3 crw nef nrw arw sr2 srf orf raf rw2 rwl pef srw "
    "3fr iiq x3f gpr raw dpx pam dds sgi ras xcf"
)
VIDEOS = _parse_extensions(
    "mp4 m4v mov qt 3gp 3g2 f4v avi divx mkv webm mpg mpeg mpe m1v m2v vob mod tod ts mts m2ts m2t "
    "wmv asf flv ogv mxf dv dav rm rmvb nut wtv 264 h264 avc 265 h265 hevc ivf obu y4m "
    "mjpeg mjpg gif trp tp lrv ogm h26x 263 h263 m2p vro m4s"
)
UNSUPPORTED_VIDEOS = _parse_extensions("braw r3d crm ari yuv insv")
IMAGE_LISTS = _parse_extensions("txt list")
MODELS = (".cfg", ".wts", ".weights")
METADATA = MODELS + _parse_extensions(
    "txt list xml json jsonl yaml yml csv tsv names labels data cache md log ini xmp aae srt onnx "
    "engine"
)
"""Label, sidecar and model files, which are expected beside media and are never media."""


def is_model_file(path: Path) -> bool:
    """Return True if the extension of `path` is that of a model file, as opposed to an engine."""
    return path.suffix.lower() in MODELS


def is_onnx_file(path: Path) -> bool:
    """Return True if the extension of `path` is `.onnx`, in any case."""
    return path.suffix.lower() == ".onnx"
