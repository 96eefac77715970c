"""Writes one simulated run as rocprofv3's JSON and as its rocpd database."""

import json
import sqlite3
from collections import defaultdict
from contextlib import closing

PID = 908
CPU = None
# The position of a kind, and of an operation in it, is its number.
KINDS = {
    "NONE": [],
    "HSA_CORE_API": ["hsa_signal_store_screlease"],
    "MARKER_CORE_API": ["roctxMarkA", "roctxRangePushA", "roctxRangePop", "roctxRangeStartA"],
    "MARKER_CONTROL_API": ["roctxProfilerPause", "roctxProfilerResume"],
    "MEMORY_COPY": [
        f"MEMORY_COPY_{way}"
        for way in ("NONE", "HOST_TO_HOST", "HOST_TO_DEVICE", "DEVICE_TO_HOST", "DEVICE_TO_DEVICE")
    ],
    "KERNEL_DISPATCH": [
        "KERNEL_DISPATCH_NONE",
        "KERNEL_DISPATCH_ENQUEUE",
        "KERNEL_DISPATCH_COMPLETE",
    ],
    "RCCL_API": ["ncclAllGather", "ncclAllReduce"],
    "HIP_RUNTIME_API_EXT": [
        *("hipLaunchKernel", "hipExtModuleLaunchKernel", "hipGraphLaunch", "hipMemcpyAsync"),
        *("hipMemcpyDtoHAsync", "hipMemsetAsync", "hipStreamSynchronize"),
    ],
    "MARKER_CORE_RANGE_API": ["roctxMarkA", "roctxThreadRangeA", "roctxProcessRangeA"],
}
_SECTIONS = ("kernel_dispatch", "hip_api", "hsa_api", "marker_api", "rccl_api", "memory_copy")
_CPUS = 2


def _node(gpu):
    """The CPUs come first among the agents."""
    return 0 if gpu is CPU else _CPUS + gpu


def _handle(gpu):
    return {"handle": 37944 + _node(gpu)}


class RocprofProcess:
    def __init__(self, pid=PID, *, gpus=2, environment=None):
        self.pid, self.environment = pid, environment or {}
        self.agents = [self._agent(node) for node in range(_CPUS + gpus)]
        self.records = {section: [] for section in (*_SECTIONS, "scratch_memory")}
        self.symbols, self.messages, self.counters = {}, {}, []
        self._ids = 0

    @staticmethod
    def _agent(node):
        is_gpu = node >= _CPUS
        return {
            "id": {"handle": 37944 + node},
            "type": 2 if is_gpu else 1,
            "cu_count": 304 if is_gpu else 128,
            "hive_id": 17332996360099338395,
            "name": "gfx942" if is_gpu else "AMD EPYC",
            "product_name": "AMD Instinct MI300X" if is_gpu else "AMD EPYC",
            "node_id": node,
            "logical_node_type_id": node - _CPUS * is_gpu,
            "mem_banks": [{"heap_type": int(is_gpu), "size_in_bytes": 192 * 2**30}],
        }

    def _add(self, section, kind, operation, start, end, id, thread=1, **more):
        self._ids += 1
        record = {
            "kind": list(KINDS).index(kind),
            "operation": KINDS[kind].index(operation),
            "thread_id": thread,
            "correlation_id": {"internal": id or self._ids, "external": 0},
            "start_timestamp": start,
            "end_timestamp": end,
        }
        self.records[section].append(record | more)
        return id or self._ids

    def call(self, name, start, end, *, thread=1, **args):
        """Add a call of HIP, HSA or RCCL, or one that steers the profiler. Return its id."""
        kind = next(kind for kind, names in KINDS.items() if name in names)
        listed = [{"type": "", "name": key, "value": str(value)} for key, value in args.items()]
        section = f"{kind.split('_')[0].lower()}_api"
        more = {"args": listed} if section == "hip_api" else {}
        return self._add(section, kind, name, start, end, None, thread, **more)

    def marker(self, message, start, end, operation="roctxThreadRangeA", *, thread=1):
        kind = next(kind for kind in reversed(KINDS) if operation in KINDS[kind])
        self.messages[self._add("marker_api", kind, operation, start, end, None, thread)] = message

    def kernel(self, name, start, end, id=None, *, gpu=0, stream=1, queue=1, grid=(256, 1, 1)):
        symbol = {
            "kernel_id": len(self.symbols) + 1,
            "kernel_name": f"_Z{len(name)}mangled.kd",
            "formatted_kernel_name": name,
            "demangled_kernel_name": f"{name} [clone .kd]",
            "arch_vgpr_count": 96,
            "accum_vgpr_count": 32,
        }
        info = {
            "agent_id": _handle(gpu),
            "queue_id": {"handle": queue},
            "kernel_id": self.symbols.setdefault(name, symbol)["kernel_id"],
            "dispatch_id": len(self.records["kernel_dispatch"]) + 1,
            "private_segment_size": 0,
            "group_segment_size": 4096,
            "workgroup_size": {"x": 256, "y": 1, "z": 1},
            "grid_size": dict(zip("xyz", grid, strict=True)),
        }
        kind = "KERNEL_DISPATCH", "KERNEL_DISPATCH_COMPLETE"
        more = {"dispatch_info": info, "stream_id": {"handle": stream}}
        self._add("kernel_dispatch", *kind, start, end, id, **more)

    def copy(self, source, target, size, start, end, id=None, *, stream=1):
        way = "_TO_".join("HOST" if side is CPU else "DEVICE" for side in (source, target))
        more = {"src_agent_id": _handle(source), "dst_agent_id": _handle(target), "bytes": size}
        more["stream_id"] = {"handle": stream}
        self._add("memory_copy", "MEMORY_COPY", f"MEMORY_COPY_{way}", start, end, id, **more)

    def scratch(self, start, end):
        self.records["scratch_memory"].append({"start_timestamp": start, "end_timestamp": end})

    def as_json(self):
        kinds = [{"kind": kind, "operations": names} for kind, names in KINDS.items()]
        messages = [{"key": key, "value": value} for key, value in self.messages.items()]
        return {
            "metadata": {"node": {"hostname": "node1"}, "pid": self.pid},
            "agents": self.agents,
            "strings": {"buffer_records": kinds, "marker_api": messages},
            "kernel_symbols": list(self.symbols.values()),
            "callback_records": {"counter_collection": self.counters},
            "buffer_records": self.records,
        }

    def as_tables(self):
        return _Tables(self).rows


class _Tables:
    """The rows that rocprofv3 writes for a process, with the columns that a reader needs."""

    def __init__(self, process):
        self.rows, self._process, self._strings = defaultdict(list), process, {}
        self._add("info_node", id=7, hostname="node1")
        self._add(
            "info_process", id=process.pid, nid=7, environment=json.dumps(process.environment)
        )
        for agent in process.agents:
            self._add(
                "info_agent",
                id=agent["node_id"],
                type="GPU" if agent["type"] == 2 else "CPU",
                absolute_index=agent["node_id"],
                type_index=agent["logical_node_type_id"],
                name=agent["name"],
                product_name=agent["product_name"],
                extdata=json.dumps(agent),
            )
        for symbol in process.symbols.values():
            own = {
                key: symbol[key] for key in ("kernel_name", "arch_vgpr_count", "accum_vgpr_count")
            }
            own |= {"display_name": symbol["formatted_kernel_name"], "extdata": json.dumps(symbol)}
            self._add("info_kernel_symbol", id=symbol["kernel_id"], **own)
        for section in _SECTIONS:
            add = {"kernel_dispatch": self._kernel, "memory_copy": self._copy}.get(
                section, self._call
            )
            for record in process.records[section]:
                add(record)
        for _ in process.records["scratch_memory"]:
            self._add("memory_allocate", type="ALLOC", level="SCRATCH")
        self.rows["string"] = [{"id": id, "string": text} for text, id in self._strings.items()]

    def _add(self, table, **row):
        self.rows[table].append({"id": len(self.rows[table]) + 1, "pid": self._process.pid} | row)
        return self.rows[table][-1]["id"]

    def _string(self, text):
        return self._strings.setdefault(text, len(self._strings) + 1)

    def _timed(self, record):
        kind, id = list(KINDS)[record["kind"]], record["correlation_id"]["internal"]
        message = self._process.messages.get(id) if kind.startswith("MARKER") else None
        event = self._add(
            "event",
            category_id=self._string(kind),
            stack_id=id,
            correlation_id=0,
            extdata=json.dumps({"message": message} if message else {}),
        )
        return {
            "tid": record["thread_id"],
            "start": record["start_timestamp"],
            "end": record["end_timestamp"],
            "name_id": self._string(KINDS[kind][record["operation"]]),
            "event_id": event,
        }

    def _call(self, record):
        row = self._timed(record)
        for arg in record.get("args", []):
            self._add("arg", event_id=row["event_id"], **arg)
        if row["start"] != row["end"]:
            self._add("region", **row)
            return
        track = self._add("track", tid=row["tid"])
        self._add("sample", track_id=track, timestamp=row["start"], event_id=row["event_id"])

    def _kernel(self, record):
        info = record["dispatch_info"]
        plain = ("kernel_id", "dispatch_id", "private_segment_size", "group_segment_size")
        sizes = ("workgroup_size", "grid_size")
        self._add(
            "kernel_dispatch",
            agent_id=info["agent_id"]["handle"] - 37944,
            queue_id=info["queue_id"]["handle"],
            stream_id=record["stream_id"]["handle"],
            **{key: value for key, value in self._timed(record).items() if key != "name_id"},
            **{key: info[key] for key in plain},
            **{f"{size}_{axis}": info[size][axis] for size in sizes for axis in "xyz"},
        )

    def _copy(self, record):
        ends = {end: record[end]["handle"] - 37944 for end in ("src_agent_id", "dst_agent_id")}
        stream = record["stream_id"]["handle"]
        self._add(
            "memory_copy", size=record["bytes"], stream_id=stream, **ends, **self._timed(record)
        )


def as_json(*processes, **options):
    document = {"rocprofiler-sdk-tool": [process.as_json() for process in processes]}
    return json.dumps(document, **options).encode()


def as_rocpd(*processes):
    """Each process has tables of its own, as after `rocpd merge`."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        for process in processes:
            for table, rows in process.as_tables().items():
                name = f"rocpd_{table}_0000_{process.pid:x}_7abc"
                columns = list({column: None for row in rows for column in row}) or ["id"]
                connection.execute(f"CREATE TABLE {name} ({', '.join(map(json.dumps, columns))})")
                connection.executemany(
                    f"INSERT INTO {name} VALUES ({', '.join('?' * len(columns))})",
                    [[row.get(column) for column in columns] for row in rows],
                )
        return connection.serialize()


def training(pid=PID, gpu=0, **options):
    """Two steps of 1,000 ns, with one record of every kind that is read and two that are not."""
    process = RocprofProcess(pid, **options)
    call, here = process.call, {"gpu": gpu}
    for step, at in enumerate((1000, 2000)):
        process.marker(f"ProfilerStep#{step}", at, at + 1000)
        process.marker("forward", at + 5, at + 100, "roctxProcessRangeA")
        process.marker("aten::mm, seq = 4, op_id = 9, sizes = [[8, 4], [4, 2]]", at + 25, at + 45)
        process.marker("checkpoint", at + 950, at + 950, "roctxMarkA")
        id = call("hipMemcpyAsync", at + 10, at + 20, sizeBytes=4096, kind="HostToDevice")
        process.copy(CPU, gpu, 4096, at + 50, at + 100, id)
        id = call("hipExtModuleLaunchKernel", at + 30, at + 40)
        process.kernel(
            "Cijk_Ailk_Bljk_BBS_BH_MT64x32x256_MI16x16x1", at + 100, at + 400, id, **here
        )
        call("ncclAllReduce", at + 110, at + 140)
        id = call("hipLaunchKernel", at + 120, at + 130)
        process.kernel("ncclDevKernel_Generic_1(Args)", at + 400, at + 600, id, stream=2, **here)
        id = call("hipMemsetAsync", at + 150, at + 160)
        process.kernel("__amd_rocclr_fillBufferAligned", at + 600, at + 610, id, **here)
        id = call("hipGraphLaunch", at + 170, at + 180)
        process.kernel("void scale<float>(float*)", at + 610, at + 650, id, **here)
        process.kernel("void scale<float>(float*)", at + 650, at + 690, id, **here)
        id = call("hipMemcpyAsync", at + 190, at + 200, sizeBytes=4, kind="DeviceToHost")
        process.kernel("__amd_rocclr_copyBuffer", at + 690, at + 700, id, **here)
        call("hipStreamSynchronize", at + 210, at + 705)
    process.scratch(1001, 1002)
    return process
