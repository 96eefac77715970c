"""The folders that TensorFlow and JAX write: plugins/profile/TIME/HOST.xplane.pb, and more."""

import re
from collections.abc import Collection
from pathlib import Path

from stepscope.model.diagnostics import Diagnostic

_PROFILE = re.compile(r"(.*)\.xplane\.pb(\.\w+)?")
_MADE_FROM_ONE = re.compile(
    r"(perfetto_trace|.*\.memory_profile)\.json(\.gz)?|.*\.SSTABLE|cache_version\.txt|"
    r".*\.(overview_page|input_pipeline|kernel_stats|tensorflow_stats|op_stats(_v\d+)?|hlo_proto)\.pb"
)


def without_duplicates(files: dict[Path, bool]) -> tuple[dict[Path, bool], list[Diagnostic]]:
    """Leave out earlier captures, and what was made from a profile that is among the files.

    `files` tells which were asked for by name. Those stay, unless they repeat a profile.
    """
    profiles = {file for file in files if _PROFILE.fullmatch(file.name) and _has_content(file)}
    copies = {file for file in files if _is_made_from(file, profiles)}
    captures = {file.parent for file in files if file.parent.parts[-3:-1] == ("plugins", "profile")}
    latest = {capture.parent: capture for capture in sorted(captures)}
    earlier = captures - set(latest.values()) - {file.parent for file in files if files[file]}
    kept = {
        file: files[file] for file in files if file not in copies and file.parent not in earlier
    }
    return kept, [
        Diagnostic(
            "companion_files",
            len(copies),
            "Files that the profiler made from an .xplane.pb are not read, since that has it all.",
            warning=False,
        ),
        Diagnostic(
            "earlier_captures",
            len(earlier),
            f"The folder holds several captures. Only the latest is read: "
            f"{', '.join(str(latest[root]) for root in sorted({one.parent for one in earlier}))}. "
            "For another, give its own folder.",
        ),
    ]


def _has_content(file: Path) -> bool:
    return file.is_file() and file.stat().st_size > 0


def _is_made_from(file: Path, profiles: Collection[Path]) -> bool:
    if file.name.startswith("events.out.tfevents.") or _MADE_FROM_ONE.fullmatch(file.name):
        return any(file.parent in profile.parents for profile in profiles)
    converted = re.fullmatch(r"(.*)\.trace\.json(\.gz)?", file.name)
    return converted is not None and file.with_name(f"{converted[1]}.xplane.pb") in profiles
