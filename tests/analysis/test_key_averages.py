"""`operators` against PyTorch's own table, on recordings made here."""

import json

import pytest

from stepscope import table
from trace_file import load_one

pytestmark = pytest.mark.torch
torch = pytest.importorskip("torch")
nn = torch.nn


def convolutional():
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 8)]
    return nn.Sequential(*layers), (3, 8, 8)


def transformer():
    return nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), (5, 16)


def record_training(build, folder, **options):
    from recording import record

    model, shape = build()
    optimizer = torch.optim.AdamW(model.parameters())
    batches = iter(torch.utils.data.DataLoader(torch.randn(64, *shape), batch_size=4))

    def step():
        with torch.profiler.record_function("forward"):
            loss = model(next(batches)).square().sum()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()

    profiler = record(step, folder / "trace.json.gz", steps=3, record_shapes=True, **options)
    return profiler, load_one(folder / "trace.json.gz")


@pytest.fixture(scope="module", params=[convolutional, transformer])
def recorded(request, tmp_path_factory):
    return record_training(request.param, tmp_path_factory.mktemp("recorded"), profile_memory=True)


def figures_of(average):
    return (
        average.count,
        round(average.cpu_time_total * 1e3),
        round(average.self_cpu_time_total * 1e3),
    )


def timed(averages):
    # Allocations outside any operator are a row in PyTorch's table, with no time.
    return [average for average in averages if average.key != "[memory]"]


def test_operators_equal_key_averages(recorded):
    profiler, trace = recorded
    ours = {
        row.name: (row.calls, row.host_total_ns, row.host_self_ns)
        for row in table("operators", trace).itertuples()
    }

    assert len(ours) > 40
    assert ours == {average.key: figures_of(average) for average in timed(profiler.key_averages())}


def without_tensor_lists(shapes):
    """The file has the shapes inside a list of tensors, and PyTorch's table does not."""
    return str(
        [[] if shape and isinstance(shape[0], list) else shape for shape in json.loads(shapes)]
    )


def test_operators_by_shape_equal_key_averages_by_input_shape(recorded):
    profiler, trace = recorded
    by_shape = table("operators", trace, by_shape=True)
    shapes = by_shape["input_shapes"].fillna("[]").map(without_tensor_lists)
    sums = by_shape.groupby(["name", shapes])[["calls", "host_total_ns", "host_self_ns"]].sum()

    assert {key: tuple(figures) for key, figures in sums.iterrows()} == {
        (average.key, str(average.input_shapes or [])): figures_of(average)
        for average in timed(profiler.key_averages(group_by_input_shape=True))
    }


def test_with_stacks_only_the_self_time_of_annotations_differs(tmp_path):
    """PyTorch then makes rows of Python frames, and takes them out of the scope around them."""
    profiler, trace = record_training(transformer, tmp_path, with_stack=True)
    theirs = {average.key: figures_of(average) for average in profiler.key_averages()}
    operators = table("operators", trace)

    assert len(operators) > 40
    for row in operators.itertuples():
        calls, total_ns, self_ns = theirs[row.name]
        assert (row.calls, row.host_total_ns) == (calls, total_ns)
        assert row.host_self_ns == self_ns or row.kind != "operator"
