"""For each reader, the valid files that its inputs are made from."""

import gzip
import json
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import NamedTuple

import stepscope
from fuzzing import ROOT, simulated
from fuzzing.mutations import change_json, change_parquet, change_protobuf, change_sqlite
from fuzzing.values import damage_bytes
from places import RECORDINGS, STORED_EXPORTS
from rocprof_file import as_json, as_rocpd, training
from simulation.dialects import KERNELS, as_cuda, as_new_xpu, as_old_xpu, as_rocm
from simulation.run import Run
from stepscope import algebra
from unitrace_file import as_unitrace

_CHANGES = {
    ".json": change_json,
    ".xplane.pb": change_protobuf,
    ".sqlite": change_sqlite,
    ".db": change_sqlite,
    ".parquet": change_parquet,
}


class Seed(NamedTuple):
    suffix: str
    content: bytes

    def mutated(self, chance: Random) -> bytes:
        if chance.random() < 0.02:
            return damage_bytes(gzip.compress(self.content, mtime=0), chance)
        if chance.random() < 0.25:
            return damage_bytes(self.content, chance)
        return _CHANGES[self.suffix](self.content, chance)


def _thinned(text: str | bytes, most: int = 2) -> Seed:
    """Keep the first few events of each name, since a small input is tried sooner."""
    document = json.loads(text)
    seen: Counter[object] = Counter()
    kept = []
    for event in document["traceEvents"]:
        seen[kind := (event.get("ph"), event.get("name"))] += 1
        if seen[kind] <= most or event.get("ph") == "M":
            kept.append(event)
    return Seed(".json", json.dumps(document | {"traceEvents": kept}, indent=1).encode())


def _recorded(pattern: str) -> list[Seed]:
    return [_thinned(gzip.decompress(one.read_bytes())) for one in sorted(ROOT.glob(pattern))]


def _kineto(folder: Path) -> list[Seed]:
    return [
        *(_thinned(write(Run(2)), 4) for write in (as_cuda, as_rocm, as_old_xpu, as_new_xpu)),
        *_recorded("tests/data/recordings/gloo/every_collective/rank0.json.gz"),
        *_recorded("core/src/stepscope/samples/*.json.gz"),
    ]


def _converted(folder: Path) -> list[Seed]:
    return _recorded("tests/data/recordings/jax*/**/*.trace.json.gz")


def _unitrace(folder: Path) -> list[Seed]:
    return [
        Seed(".json", as_unitrace(Run(1), KERNELS, rank=rank).content(names_last=rank is None))
        for rank in (None, 1)
    ]


def _xplane(folder: Path) -> list[Seed]:
    recorded = [path.read_bytes() for path in sorted(RECORDINGS.rglob("*.xplane.pb"))]
    made = [*[simulated.gpu_xplane()] * 3, *simulated.other_xplanes()]
    return [Seed(".xplane.pb", content) for content in (*recorded, *made * 2)]


def _nsight(folder: Path) -> list[Seed]:
    return [Seed(".sqlite", simulated.nsight_export(folder / "seed.sqlite", n)) for n in (1, 2)]


def _rocprof(suffix: str, write: Callable[..., bytes]) -> list[Seed]:
    ranks = [training(11 + n, n, environment={"RANK": str(n), "WORLD_SIZE": "2"}) for n in (0, 1)]
    for process in ranks:
        id = process.call("hsa_signal_store_screlease", 1122, 1124)
        process.copy(0, 1, 64, 1800, 1850, id)
        process.call("roctxProfilerPause", 1900, 1901)
        process.counters.append({"dispatch_data": process.records["kernel_dispatch"][0]})
    return [Seed(suffix, write(*ranks[:n])) for n in (1, 2)]


def _exports(folder: Path, *suffixes: str) -> list[Seed]:
    job = stepscope.load(simulated.nsight_export(folder / "seed.sqlite", 2))
    (xla,) = stepscope.load(simulated.gpu_xplane()).values()
    seeds = []
    for suffix in suffixes:
        for traces in (
            job,
            xla,
            xla.select_steps(1, 2),
            algebra.sort(job[0]),
            algebra.aggregate(xla),
        ):
            stepscope.export(traces, path := folder / f"seed{suffix}")
            seeds.append(Seed(suffix, path.read_bytes()))
        seeds += [
            Seed(suffix, one.read_bytes()) for one in sorted(STORED_EXPORTS.glob(f"*{suffix}"))
        ]
    return seeds


TARGETS: dict[str, Callable[[Path], list[Seed]]] = {
    "kineto": _kineto,
    "converted": _converted,
    "unitrace": _unitrace,
    "xplane": _xplane,
    "nsight": _nsight,
    "rocprof": lambda folder: _rocprof(".json", as_json),
    "rocpd": lambda folder: _rocprof(".db", as_rocpd),
    "exports": lambda folder: _exports(folder, ".json", ".xplane.pb", ".parquet"),
    "export-json": lambda folder: _exports(folder, ".json"),
    "export-xplane": lambda folder: _exports(folder, ".xplane.pb"),
    "export-parquet": lambda folder: _exports(folder, ".parquet"),
}
