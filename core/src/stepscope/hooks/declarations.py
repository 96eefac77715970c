"""The values that hooks take and give."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs
import numpy.typing as npt
import pandas as pd

from stepscope.model.serving_steps import Lengths
from stepscope.model.vocabulary import Precision
from stepscope.support.frozen import frozen

_FieldType = type[int] | type[str]
_is_field_type: Callable[..., object] = attrs.validators.in_((int, str))

# Far above any device in TFLOP/s or GB/s, and far below any in FLOP/s or bytes a second.
_HIGHEST_PEAK = 1e8


@frozen
class EventField:
    """Promotes an arg to a column of integers or text. Several args may share one column."""

    column: str
    arg: str
    type: _FieldType = attrs.field(default=int, validator=_is_field_type)


@frozen
class Source:
    """An open file, already decompressed.

    A reader decides from `head`, its first 64 KiB, whether it knows the format. Only then may
    it use up `chunks`, which give the whole content from its first byte. `path` is for messages:
    it may be compressed, or only a name.
    """

    path: Path
    head: bytes
    chunks: Iterator[bytes]
    _make_file: Callable[[], Path] | None = attrs.field(default=None, kw_only=True)
    # For decoding in parallel: up to `jobs` processes may read `plain`, a file with the content
    # uncompressed. Call `tell` to report the bytes read from it.
    jobs: int = attrs.field(default=1, kw_only=True)
    plain: Path | None = attrs.field(default=None, kw_only=True)
    tell: Callable[[int], object] = attrs.field(default=lambda _: None, kw_only=True)

    @property
    def is_untouched(self) -> bool:
        """Whether nothing has been taken from `chunks`."""
        chunks = self.chunks
        return inspect.isgenerator(chunks) and inspect.getgeneratorstate(chunks) == "GEN_CREATED"

    def as_file(self) -> Path:
        """Give the content as a file to seek in: `path` itself, or a copy that lasts for the hook.

        Call it before using `chunks`. It leaves them whole, so the reader may still decline.
        """
        return self._make_file() if self._make_file else self.path


@frozen
class Header:
    """A file's rank and its job's size, as far as its metadata tells."""

    rank: int | None = None
    world_size: int | None = None


@frozen
class FileFacts:
    """What a file's place in a profiler's folder tells about it.

    `rank` counts if the content states none. A companion is a file that the profiler wrote beside
    the trace, and it is read only if the user names it. With a `problem`, the file stands for a
    trace that is not there, and that text says why.
    """

    rank: int | None = attrs.field(default=None, converter=attrs.converters.optional(int))
    is_companion: bool = False
    problem: str | None = attrs.field(default=None, kw_only=True)


@frozen
class Claim:
    """A plugin's claim on a trace, from 1 (a hint) to 100 (certain).

    The strongest claim of a vendor wins. Every claim of a framework counts.
    """

    strength: int
    reason: str


@frozen(eq=False)
class Timeline:
    """Derived events for one device's plane, or for the host's if `device` is None.

    `events` has `name`, `start_ns` and `end_ns`, and optionally `level` and `step`. Any other
    column is a stat.
    """

    name: str
    device: int | None
    events: pd.DataFrame


@frozen(eq=False)
class Finding:
    """A possible gain, which the replay measures by making `events` take `factor` times as long.

    `events` is a mask over `Trace.events`, and `factor` is one number or one for each chosen event.
    `upper_bound` says that no lower factor is possible, so the gain is a best case. With no
    `events`, nothing is replayed, and the finding is listed with no gain. `facts` are the numbers
    and names of the evidence, as JSON values or NumPy's.
    """

    code: str
    evidence: str
    fix: str
    events: npt.ArrayLike | None = attrs.field(default=None, kw_only=True)
    factor: npt.ArrayLike = attrs.field(default=0.0, kw_only=True)
    upper_bound: bool = attrs.field(default=True, kw_only=True)
    facts: Mapping[str, Any] = attrs.field(factory=dict, kw_only=True)


@frozen
class Fix:
    """Words for one `Remedy`, or for the whole `fix` of the finding with this code."""

    code: str
    text: str


def _as_parts(parts: Iterable[Any]) -> tuple[Any, ...]:
    if isinstance(parts, str | pd.DataFrame) or hasattr(parts, "to_plotly_json"):
        return (parts,)
    for part in (parts := tuple(parts)):
        if not (isinstance(part, str | pd.DataFrame) or hasattr(part, "to_plotly_json")):
            raise TypeError(f"a part is a text, a DataFrame or a plotly figure, not {part!r:.60}")
    return parts


@frozen(eq=False)
class ReportSection:
    """A section of the report. Each of its `parts` is a text, a DataFrame or a plotly figure."""

    title: str = attrs.field(validator=attrs.validators.instance_of(str))
    parts: tuple[Any, ...] = attrs.field(converter=_as_parts)


@frozen
class Sample:
    """A small trace that ships with a plugin. The description says if it is simulated."""

    path: Path
    description: str


def _by_precision(
    peaks: Mapping[Precision, float] | Mapping[str, float],
) -> Mapping[Precision, float]:
    return {Precision(precision): float(peak) for precision, peak in peaks.items()}


@frozen
class DeviceSpec:
    """A device's peak rates. If the trace counts parts of a card as devices, give one part's.

    It applies where the regular expression `matches` is found in `Trace.describe_device`. `tflops`
    has the highest dense peak for each precision, in 10^12 operations a second.
    """

    name: str
    matches: str = attrs.field(kw_only=True)
    tflops: Mapping[Precision, float] = attrs.field(converter=_by_precision, kw_only=True)
    bandwidth_gbps: float = attrs.field(converter=float, kw_only=True)
    source: str = attrs.field(kw_only=True)

    def __attrs_post_init__(self) -> None:
        re.compile(self.matches)
        peaks = (*self.tflops.values(), self.bandwidth_gbps)
        if not all(0 < peak < float("inf") for peak in peaks):
            raise ValueError("each peak must be a number above zero")
        if max(peaks) > _HIGHEST_PEAK:
            raise ValueError(f"{max(peaks):g} is in the wrong unit for TFLOP/s or GB/s")


@frozen
class OperatorCall:
    """An operator and its inputs. Each tuple has an entry for each input, or none if unrecorded.

    A list of tensors has a list of shapes. `values` holds numbers, truth values and lists of
    them, and None for tensors and whatever else was not recorded. `settings` are a generated
    kernel's constants, and `kernel` names the longest kernel that the call itself launched.
    `lengths` are those of the serving step's requests. They are given in a second call, for
    attention whose FLOPs are not known without them.
    """

    name: str
    shapes: tuple[list[Any], ...]
    types: tuple[str, ...] = attrs.field(default=(), kw_only=True)
    values: tuple[Any, ...] = attrs.field(default=(), kw_only=True)
    strides: tuple[list[Any], ...] = attrs.field(default=(), kw_only=True)
    settings: str = attrs.field(default="", kw_only=True)
    kernel: str | None = attrs.field(default=None, kw_only=True)
    lengths: tuple[Lengths, ...] = attrs.field(default=(), kw_only=True)


@frozen
class Cost:
    """The fewest FLOPs and bytes that one operator call needs, each None if unknown.

    A multiply-add is two FLOPs. `precision` is that of the inputs that are computed on.
    `recomputed_flops` is the part of `flops` that repeats the forward pass. With `is_wrapper`, the
    operators inside the call keep their own costs, and this one is dropped if they do its product.
    """

    flops: int | None
    bytes: int | None
    precision: Precision | None = None
    recomputed_flops: int = attrs.field(default=0, kw_only=True, eq=False)
    is_wrapper: bool = attrs.field(default=False, kw_only=True, eq=False)
