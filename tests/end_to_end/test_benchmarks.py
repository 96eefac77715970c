from repeat_trace import repeat
from stepscope import table
from trace_file import counts, load_one


def test_a_repeated_trace_is_the_same_work_again(shared, tmp_path):
    seed = shared / "cuda/v100_ddp_54mb.json.gz"
    repeat(seed, tmp_path / "twice.json", 2)

    once, twice = (load_one(path, steps_only=True) for path in (seed, tmp_path / "twice.json"))

    assert table("steps", twice)["duration_ns"].tolist() == 2 * list(
        table("steps", once).duration_ns
    )
    assert table("devices", twice)["busy_ns"][0] == 2 * table("devices", once)["busy_ns"][0]
    assert counts(twice).keys() == counts(once).keys()
