"""The ranks that a simulated Nsight Systems export tells."""

import json
import struct

import pytest

import stepscope
from nsight_file import PID, NsightFile, global_id
from trace_file import column, counts

SCHEMA = 16777218


def with_processes(path, count):
    nsight = NsightFile(path)
    for device in range(count):
        nsight.kernel(f"on{device}", 0, 5, pid=PID + device, device=device)
    return nsight


def ranks_in(source):
    return column(stepscope.table("kernels", stepscope.load(source)), "rank")


def in_binary(nsight, pid, rank, size):
    fields = {"NCCL communicator ID": None, "No. of ranks": 8, "Rank": 12, "CUDA device": 16}
    for name, offset in fields.items():
        nsight.add(
            "NVTX_PAYLOAD_SCHEMA_ENTRIES", domainId=1, schemaId=SCHEMA, name=name, offset=offset
        )
    payload = struct.pack("<4QQ3i4x", 1, SCHEMA, 24, 32, 77, size, rank, 0)
    nsight.range("ncclCommInitRankConfig", 0, 1, pid=pid, binaryData=payload)


def in_json(nsight, pid, rank, size):
    text = json.dumps({"No. of ranks": size, "Rank": rank})
    nsight.range("ncclCommInitRank", 0, 1, pid=pid, jsonText=text)


@pytest.mark.parametrize("state", [in_binary, in_json])
def test_the_largest_communicator_tells_the_ranks_and_the_size(tmp_path, state):
    nsight = with_processes(tmp_path / "a.sqlite", 2)
    for device, rank in enumerate((3, 2)):
        state(nsight, PID + device, device, 2)
        state(nsight, PID + device, rank, 4)

    assert ranks_in(nsight.write()) == {"on0": 3, "on1": 2}
    assert counts(stepscope.load(nsight.path)) == {"missing_ranks": 2}


def test_communicators_of_separate_groups_tell_nothing(tmp_path):
    nsight = with_processes(tmp_path / "a.sqlite", 4)
    for device in range(4):
        in_json(nsight, PID + device, 1 - device % 2, 2)

    assert ranks_in(nsight.write()) == {f"on{device}": device for device in range(4)}


@pytest.mark.parametrize(
    "name",
    [
        lambda nsight, pid, text: nsight.range(text, 0, 9, pid=pid),
        lambda nsight, pid, text: nsight.add("PROCESSES", globalPid=global_id(pid), name=text),
        lambda nsight, pid, text: nsight.add(
            "ThreadNames", globalTid=global_id(pid, 1), nameId=nsight.string(text)
        ),
    ],
)
def test_a_name_tells_the_rank(tmp_path, name):
    nsight = with_processes(tmp_path / "a.sqlite", 2)
    for device in (0, 1):
        name(nsight, PID + device, f"Rank {1 - device}")
        nsight.range(f"send to rank {device}", 0, 9, pid=PID + device)

    assert ranks_in(nsight.write()) == {"on0": 1, "on1": 0}


@pytest.mark.parametrize(
    ("table", "name", "value", "rank"),
    [
        ("META_DATA_CAPTURE", "PROCESS_0:ENVIRONMENT_VARIABLE", 'RANK="5"', 5),
        ("META_DATA_CAPTURE", "PROCESS_0:ENVIRONMENT_VARIABLE", 'LOCAL_RANK="5"', 0),
        ("TARGET_INFO_SYSTEM_ENV", "DeviceEnvironment", "SLURM_PROCID=1;RANK=9;A=b", 9),
        ("TARGET_INFO_SYSTEM_ENV", "DeviceEnvironment", "SLURM_PROCID=3;SLURM_NTASKS=4", 3),
        ("TARGET_INFO_SYSTEM_ENV", "DeviceEnvironment", "A=b;OMPI_COMM_WORLD_RANK=2", 2),
    ],
)
def test_the_environment_tells_the_rank_of_a_lone_process(tmp_path, table, name, value, rank):
    lone, several = (with_processes(tmp_path / f"{count}.sqlite", count) for count in (1, 2))
    for nsight in (lone, several):
        nsight.add(table, name=name, value=value)

    assert ranks_in(lone.write()) == {"on0": rank}
    assert ranks_in(several.write()) == {"on0": 0, "on1": 1}
