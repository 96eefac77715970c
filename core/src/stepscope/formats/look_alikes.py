"""Recognises files that are mistaken for traces from their first bytes, and never loads them."""

import re
from pathlib import Path

from stepscope.support.errors import TraceError

WHAT_TO_GIVE = (
    "Give an XPlane file or a Chrome trace, such as PyTorch's export_chrome_trace() writes. "
    "Another profiler's own format needs a plugin that reads it."
)
_OF_PYTORCH = "Give the file that export_chrome_trace() or tensorboard_trace_handler() wrote."

_PICKLE = rb"\x80[\x02-\x05]"
_START = rb"(\xef\xbb\xbf)?\s*"
_UNPACK = "First unpack it, and then give the folder or a trace in it."
_RESAVE = "Give the file as the profiler wrote it, or save it as UTF-8."
_PERFETTO = (
    "a Perfetto protobuf trace",
    "Export Chrome JSON from the profiler instead. PyTorch's does for a path that ends in .json.",
)
_KINDS = {
    rb"version https://git-lfs": (
        "a Git LFS pointer, and not the file that it stands for",
        "Run `git lfs pull`, or download the file itself.",
    ),
    _PICKLE + rb".*(segments|device_traces)": (
        "a pickled PyTorch memory snapshot",
        "Open it with PyTorch's memory_viz. For `stepscope memory`, record a trace with "
        "profile_memory=True.",
    ),
    _PICKLE + rb"[\x95}\](c\x8a]": (
        "a Python pickle, such as a memory snapshot or a checkpoint",
        f"It is never unpickled, as that can run code. {_OF_PYTORCH}",
    ),
    rb"PK\x03\x04.{26}[^/]*/data\.pkl": (
        "a zip archive that torch.save() wrote",
        f"It holds a pickle, such as a checkpoint, and no trace to unpack. {_OF_PYTORCH}",
    ),
    rb"PK(\x03\x04|\x05\x06)": ("a zip archive", _UNPACK),
    rb".{257}ustar[\0 ]": ("a tar archive", _UNPACK),
    rb"7z\xbc\xaf\x27\x1c": ("a 7z archive", _UNPACK),
    rb"Rar!\x1a\x07": ("a RAR archive", _UNPACK),
    rb"\x1f\x8b\x08": ("compressed twice", "Decompress it once."),
    rb"\xff\xfe\0\0|\0\0\xfe\xff": ("UTF-32 text", _RESAVE),
    rb"\xff\xfe|\xfe\xff|\0?(\s\0)*[\[{]\0[\s\"{]": ("UTF-16 text", _RESAVE),
    _START + rb"(<\?xml[^>]*>\s*|<!--.*?-->\s*)?<(?i:!doctype html|html|head|body|meta)": (
        "an HTML page",
        "A download may have saved the page about the file, or a login page. Download the raw "
        "file. A report cannot be read back.",
    ),
    _START + rb'\{(?=.*"schema"\s*:).*"nodes"\s*:': (
        "a PyTorch execution trace, which has a graph and no times",
        _OF_PYTORCH,
    ),
    _START + rb'\{(?=.*"segments"\s*:).*"(device_traces|total_size)"\s*:': (
        "a PyTorch memory snapshot",
        "For `stepscope memory`, record a trace with profile_memory=True.",
    ),
}


def look_alike(path: Path, head: bytes) -> TraceError | None:
    """Return an error that says what the file is, if known. Call it after all readers decline."""
    kinds = (kind for start, kind in _KINDS.items() if re.match(start, head, re.DOTALL))
    if kind := next(kinds, None) or (_is_perfetto(path, head) and _PERFETTO):
        return TraceError(f"{path}: this is {kind[0]}. {kind[1]}")
    return None


def _is_perfetto(path: Path, head: bytes) -> bool:
    """Perfetto has no magic number, so look for a series of packets in protobuf field 1."""
    if {".pftrace", ".perfetto-trace", ".perfetto_trace"} & set(path.suffixes):
        return head.startswith(b"\n")
    at = packets = 0
    while packet := re.match(rb"\n([\x80-\xff]{0,4}[\x00-\x7f])", head[at : at + 6]):
        size = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(packet[1]))
        at, packets = at + packet.end() + size, packets + 1
    is_whole = at == len(head) or (at > len(head) - 6 and packets > 1)
    return is_whole and ".xplane" not in path.suffixes and not head.isspace()
