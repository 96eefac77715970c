"""A blend of changes, made without the graph, against the same changes applied to the graph."""

import numpy as np
import pytest

from simulated_machine import Job
from stepscope.replay.changes import Change
from stepscope.replay.graph import graph_of
from stepscope.replay.skeleton import skeleton_of


def step(host):
    host.load(300)
    yield from host.operators(6, host=30, device=100)
    yield from host.all_reduce(200, stream=7)
    yield from host.upload(150, memory="Pageable")
    yield from host.operators(6, host=80, device=20)
    yield from host.item()


@pytest.mark.parametrize("seed", range(4))
def test_overlapping_changes_blend_as_they_apply(seed):
    random, trace = np.random.default_rng(seed), Job(step, steps=2).load()[0]
    events = len(trace.events)
    rows = [np.flatnonzero(random.random(events) < 0.3) for _ in range(4)]
    factors = [random.choice([0, 0.25, 0.5], len(one)) for one in rows]
    amounts = {"0": 1, "1": 1, "2": -0.5, "3": 0}
    parts = {
        str(at): [Change(rows[at], factors[at] if at != 2 else 0.5, unblocks=at == 0)]
        for at in range(4)
    }
    applied = [*parts["0"], *parts["1"], Change(rows[2], 1.25)]

    skeleton = skeleton_of(graph_of(trace), {"all": applied}, parts)

    blended, expected = skeleton.blender.timing(amounts), skeleton.timings["all"]
    assert blended.weight == pytest.approx(expected.weight, abs=1e-3)
    assert blended.transfer_pace == pytest.approx(expected.transfer_pace)
    assert not np.allclose(expected.weight, skeleton.timings[""].weight)
