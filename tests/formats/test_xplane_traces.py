"""Real XPlane files: our own CPU recordings, and the reference traces with their known values."""

import pandas as pd
import pytest

import stepscope
from places import RECORDINGS
from stepscope.formats.xplane.space import XSpace
from trace_file import column, counts, load_one

PLANTED_NS = 20_000_000
STORED = {
    b"Steps": "Steps",
    b"TensorFlow Ops": "Framework Ops",
    b"TensorFlow Name Scope": "Name Scopes",
}


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("jax", [10, 11, 12, 13]),
        ("tensorflow_explicit", [0, 1, 2, 3, 4]),
        ("tensorflow_none", [0, 1, 2, 3, 4]),
        ("tensorflow_loop", [0, 1, 2, 3, 4]),
    ],
)
def test_a_recording_has_its_scripts_steps_and_the_planted_wait(name, numbers):
    steps = stepscope.table("steps", stepscope.load(RECORDINGS / name))

    assert steps["step"].tolist() == numbers
    # TensorFlow prefetches, and so hides as much of the wait as the step computes.
    assert steps["input_ns"].between(0.85 * PLANTED_NS, 1.1 * PLANTED_NS).all()
    assert (steps["host_compute_ns"] > 0).all()


def test_a_jax_recording_without_markers_is_one_step():
    trace = load_one(RECORDINGS / "jax_no_markers")

    (input_ns,) = stepscope.table("steps", trace)["input_ns"]
    assert "no_steps" in counts(trace)
    assert input_ns == pytest.approx(4 * PLANTED_NS, rel=0.05)
    assert len(trace.timeline("XLA Modules")) == 4


def test_jaxs_programs_give_the_scripts_scopes_and_lines():
    trace = load_one(RECORDINGS / "jax")

    assert {"optimizer", "jvp(layer_0)"} <= set(trace.timeline("Name Scopes")["name"])
    assert trace.timeline("Source")["name"].str.fullmatch(r"record_jax\.py:\d+").all()
    assert trace.timeline("XLA Modules")["step"].tolist() == [10, 11, 12, 13]


def test_jaxs_json_gives_the_steps_of_its_binary_file():
    (converted,) = (RECORDINGS / "jax").rglob("*.trace.json.gz")

    pd.testing.assert_frame_equal(
        stepscope.table("steps", stepscope.load(converted)),
        stepscope.table("steps", stepscope.load(RECORDINGS / "jax")),
    )


def take_out_derived_lines(space):
    """Return each derived line's events by device and timeline, as name, start and end."""
    found = {}
    for plane in space.planes:
        for position, line in reversed(list(enumerate(plane.lines))):
            if line.name in STORED and line.events:
                found[plane.id, STORED[line.name]] = sorted(
                    (
                        plane.event_metadata[event.metadata_id].name.decode(),
                        line.timestamp_ns + event.offset_ps // 1000,
                        line.timestamp_ns + (event.offset_ps + event.duration_ps) // 1000,
                    )
                    for event in line.events
                )
                del plane.lines[position]
    return found


@pytest.mark.parametrize("grouped", [True, False])
def test_tensorflows_derived_lines_come_back_event_for_event(shared, tmp_path, grouped):
    space = XSpace.FromString((shared / "xplane" / "tf2_v100.xplane.pb").read_bytes())
    stored = take_out_derived_lines(space)
    for stat in (stat for plane in space.planes for stat in plane.stat_metadata.values()):
        if not grouped and stat.name in (b"group_id", b"step_name"):
            stat.name = b"unused"
    (tmp_path / "bare.xplane.pb").write_bytes(space.SerializeToString())

    trace = load_one(tmp_path / "bare.xplane.pb")

    sizes = {key: len(events) for key, events in stored.items() if key[1] != "Steps"}
    assert sorted(sizes.values()) == [665, 665, 2436, 2450]
    for (device, name), expected in stored.items():
        ours = trace.timeline(name).query(f"device == {device}")[["name", "start_ns", "end_ns"]]
        assert sorted(ours.itertuples(index=False, name=None)) == expected
    steps = trace.timeline("Steps")
    assert (steps["end_ns"] - steps["start_ns"]).tolist() == [19_865_491, 21_310_352]


def devices_of(shared, name):
    return stepscope.table("devices", stepscope.load(shared / "xplane" / f"{name}.xplane.pb"))


def test_the_v100s_busy_times(shared):
    devices = devices_of(shared, "tf2_v100")

    assert set(devices["vendor"]) == {"cuda"}
    assert column(devices, "busy_ns", by="device") == {1: 33_792, 4: 14_983_622, 6: 15_050_451}
    assert devices["events"].tolist() == [19, 759, 778]


def test_the_tpus_ops(shared):
    devices = devices_of(shared, "jax_tpu_v6e")

    assert set(devices["vendor"]) == {"tpu"}
    assert devices["events"].tolist() == [1504, 1503, 1503, 1503]
    assert (devices["busy_ns"] / 1e9).round(2).between(78.77, 78.79).all()


def test_the_mi300s_busy_time_and_runs(shared):
    trace = load_one(shared / "xplane" / "jax_mi300.xplane.pb")

    devices = stepscope.table("devices", trace)
    assert devices["device"].tolist() == list(range(8))
    assert devices.loc[0, ["events", "busy_ns"]].tolist() == [60, 3_995_965]
    runs_on_host = (trace.events["name"] == "GpuExecutable::ExecuteThunks").sum()
    assert len(trace.timeline("XLA Modules")) == runs_on_host == 40
