"""Jobs in which a rank is missing, cut off or of another run."""

import gzip
import re

import pytest

import stepscope
from places import RECORDINGS
from simulated_job import MS, SimulatedJob
from trace_file import rows

PLANTED_NS = 80 * MS  # rank 1's loader in slow_loader, as in examples/record_job.py


def text_of(job, rank):
    return gzip.decompress((RECORDINGS / "gloo" / job / f"rank{rank}.json.gz").read_bytes())


def job_of(folder, texts):
    for rank, text in texts.items():
        (folder / f"rank{rank}.json").write_bytes(text)
    return stepscope.load(folder)


def slow_loader(*ranks):
    return {rank: text_of("slow_loader", rank) for rank in ranks}


def found(traces):
    return stepscope.table("findings", traces)["code"].tolist()


def said(traces):
    return " ".join(stepscope.summary(traces).split())


@pytest.mark.parametrize("damaged", [{}, {1: text_of("slow_loader", 1)[:300]}], ids=["gone", "cut"])
def test_without_the_slow_rank_nothing_blames_the_network_or_another_rank(tmp_path, damaged):
    traces = job_of(tmp_path, slow_loader(0, 2) | damaged)

    stragglers, calls = (stepscope.table(name, traces) for name in ("stragglers", "collectives"))

    assert stragglers[["is_straggler", "delay_caused_ns", "wait_ns"]].isna().all(axis=None)
    assert calls[["wait_ns", "transfer_ns", "bus_gbps"]].isna().all(axis=None)
    assert found(traces) == []
    assert "Straggler not known, as not every rank has a readable file" in said(traces)
    assert "unknown_waits" in said(traces)


def test_the_report_and_a_prediction_do_not_know_either(tmp_path, command):
    (tmp_path / "job").mkdir()
    traces = job_of(tmp_path / "job", slow_loader(0, 2))

    command("report", tmp_path / "job", "-o", tmp_path / "report.html")
    faster = stepscope.table("whatif", traces, scale={"device_collectives": 0.5})

    assert "not known, as not every rank" in (tmp_path / "report.html").read_text()
    assert faster["gain_ns"].isna().all()
    assert stepscope.table("whatif", traces, scale={"input": 0.5})["gain_ns"].notna().all()
    assert "not known" in command("whatif", tmp_path / "job", "--scale", "device_collectives=0").out


def test_one_file_that_only_waits_blames_no_network():
    assert found(stepscope.load(RECORDINGS / "gloo" / "slow_loader" / "rank0.json.gz")) == []


def test_one_file_whose_sizes_account_for_the_time_keeps_its_finding(tmp_path):
    job = SimulatedJob(tmp_path, 2)
    with job.step(0):
        job.compute(MS)
        job.collective(transfer_ns=4 * MS, counts=(10**7, 10**7))

    assert found(stepscope.load(job.write() / "0.json")) == ["exposed_communication"]


def test_a_straggler_that_waited_for_nobody_is_named_without_a_bystander(tmp_path):
    traces = job_of(tmp_path, slow_loader(0, 1))

    table = stepscope.table("stragglers", traces)

    assert rows(table, "rank", "is_straggler") == [(1, True), (0, False)]


@pytest.mark.parametrize("bare", [False, True])
def test_the_second_slowest_is_not_blamed_for_the_slowest(tmp_path, bare):
    job = SimulatedJob(tmp_path, 4)
    for step in range(3):
        with job.step(step):
            job.compute(20 * MS, {1: 10 * MS, 3: 30 * MS})
            job.collective(bare=bare)
    (job.write() / "3.json").unlink()
    traces = stepscope.load(tmp_path)

    assert stepscope.table("stragglers", traces)["is_straggler"].isna().all()
    assert not {"straggler", "exposed_communication"} & set(found(traces))


@pytest.mark.parametrize(("cut", "kept"), [(0, 0.5), (2, 0.8)])
def test_with_a_file_cut_off_the_whole_steps_give_the_gain(tmp_path, cut, kept):
    texts = slow_loader(0, 1, 2)
    traces = job_of(tmp_path, texts | {cut: texts[cut][: int(kept * len(texts[cut]))]})

    table, findings = (stepscope.table(name, traces) for name in ("stragglers", "findings"))

    assert rows(table.head(1), "rank", "is_straggler", "cause") == [(1, True, "input")]
    assert table["steps"].nunique() == 1
    assert sorted(rows(findings, "code", "rank")) == [("input", 1), ("straggler", 1)]
    assert findings["gain_ns"].tolist() == pytest.approx([PLANTED_NS] * 2, rel=0.05)
    assert re.search(r"Outliers rank 1 input \+(79|80)\.\d ms Straggler", said(traces))


@pytest.mark.parametrize(("rank", "recorded"), [(1, (0, 1)), (2, (3, 4))])
def test_steps_that_a_rank_did_not_record_count_for_nothing(tmp_path, rank, recorded):
    job = SimulatedJob(tmp_path, 3)
    for step in range(6):
        kept = len(job.files[rank].events)
        with job.step(step):
            job.compute(20 * MS, {1: 30 * MS})
            job.collective()
        if step not in recorded:
            del job.files[rank].events[kept:]
    traces = job.load()

    findings = stepscope.table("findings", traces)
    totals = stepscope.table("collectives", traces, by="name")

    assert rows(findings, "code", "gain_ns") == [("straggler", 30 * MS)]
    assert set(rows(totals, "calls", "transfer_ns")) == {(2, 2 * MS)}


@pytest.mark.parametrize("names_the_host", [True, False])
@pytest.mark.parametrize("stranger", [0, 1])
def test_a_file_of_another_run_is_found_and_no_rank_is_blamed(tmp_path, stranger, names_the_host):
    texts = slow_loader(0, 1, 2) | {stranger: text_of("balanced", stranger)}
    if not names_the_host:
        texts = {rank: text.replace(b'"host_name"', b'"note"') for rank, text in texts.items()}
    traces = job_of(tmp_path, texts)

    summary = said(traces)

    assert f"different_runs: The files are not of one run: rank {stranger} " in summary
    assert "Straggler not known, as the files are not of one run" in summary
    assert "Outliers" not in summary
    assert not {"straggler", "exposed_communication"} & set(found(traces))
    assert stranger not in stepscope.table("findings", traces)["rank"].tolist()
    assert stepscope.table("collectives", traces)["wait_ns"].isna().all()
    assert stepscope.table("whatif", traces, scale={"host_compute": 0.5})["gain_ns"].isna().all()


def test_a_file_of_another_run_brings_no_finding_of_its_own(tmp_path):
    texts = {rank: text_of("balanced", rank) for rank in (0, 2)} | slow_loader(1)

    assert "input" not in found(job_of(tmp_path, texts))


def test_the_same_program_run_again_on_one_host_is_another_run(tmp_path):
    job = SimulatedJob(tmp_path, 2, clocks={1: 20_000 * MS})
    job.on_hosts("a", "a")
    with job.step(0):
        job.exchange((0, 1))

    assert "different_runs" in said(job.load())


def test_replicas_of_a_job_are_matched_within_themselves(tmp_path):
    job = SimulatedJob(tmp_path, 4)
    for file in job.files:
        file.metadata["distributedInfo"]["world_size"] = 2
    job.compute(MS, {2: 4 * MS, 3: 4 * MS})
    job.collective(ranks=(0, 1), bare=True)
    job.collective(ranks=(2, 3), transfer_ns=2 * MS, bare=True)

    assert set(rows(job.table("collectives"), "ranks", "wait_ns")) == {(2, 0)}


@pytest.mark.parametrize("ranks", [2, 3])
def test_a_file_of_another_model_leaves_the_waits_unknown(tmp_path, ranks):
    job = SimulatedJob(tmp_path, ranks)
    with job.step(0):
        job.compute(MS, {1: 30 * MS})
        job.collective()
    job.files[1].events[-4]["args"] |= {"In msg nelems": 77, "Out msg nelems": 77}
    traces = job.load()

    assert stepscope.table("stragglers", traces)["is_straggler"].isna().all()
    assert found(traces) == []


def test_a_stage_of_another_run_is_found_by_its_pace(tmp_path):
    jobs = [SimulatedJob(tmp_path, 3) for _ in range(2)]
    for job, time_ns in zip(jobs, (20 * MS, 35 * MS), strict=True):
        for step in range(4):
            with job.step(step):
                job.compute(time_ns)
                for message in [(0, 1), (1, 2), (2, 1), (1, 0)]:
                    job.exchange(message)
    jobs[0].files[1] = jobs[1].files[1]

    assert "The files are not of one run: rank 1 " in said(jobs[0].load())
