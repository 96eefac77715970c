"""The run itself, in no vendor's words: a host that feeds two queues of one device."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

MAIN_THREAD, BACKWARD_THREAD = 4100, 4107
COMPUTE_QUEUE, COMMUNICATION_QUEUE = 0, 1
TOKENS, WIDTH, LAYERS = 8192, 2048, 4
BF16, FP32 = "c10::BFloat16", "float"


@dataclass
class Scope:
    """An operator or an annotation. `inputs` holds the shape and type of each tensor."""

    id: int
    name: str
    category: str
    thread: int
    start_ns: int
    end_ns: int = 0
    inputs: list[tuple[list[int], str]] = field(default_factory=list)


@dataclass
class Work:
    """A kernel, a copy (`upload`, `download`) or a `fill`, and the call that launched it."""

    id: int
    kind: str
    scope: Scope
    queue: int
    call_ns: tuple[int, int]
    device_ns: tuple[int, int]
    size: int | None


class Run:
    def __init__(self, steps: int = 4) -> None:
        self.scopes: list[Scope] = []
        self.work: list[Work] = []
        self._random = random.Random(0)
        self._now_ns = 5_000_000
        self._free_ns = {COMPUTE_QUEUE: 0, COMMUNICATION_QUEUE: 0}
        self._thread = MAIN_THREAD
        for step in range(steps):
            with self._scope(f"ProfilerStep#{step + 3}", "user_annotation"):
                self._load_batch()
                self._forward()
                self._backward()
                self._update()

    def _load_batch(self) -> None:
        name = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
        with self._scope(name, "user_annotation"):
            self._now_ns += self._about(900)
        with self._scope("aten::to"), self._scope("aten::copy_", dtype=BF16):
            self._launch("upload", 1400, size=TOKENS * WIDTH * 2)

    def _forward(self) -> None:
        for _ in range(LAYERS):
            self._operator("aten::native_layer_norm", "layer_norm", 110)
            self._operator("aten::_scaled_dot_product_flash_attention", "attention", 620)
            with self._scope("aten::linear", dtype=BF16):
                self._operator("aten::addmm", "matmul", 480)
            self._operator("aten::gelu", "gelu", 70)
        self._operator("aten::mean", "mean", 60, FP32)

    def _backward(self) -> None:
        self._thread = BACKWARD_THREAD
        for _ in range(LAYERS):
            with self._scope("autograd::engine::evaluate_function: AddmmBackward0"):
                self._operator("aten::mm", "matmul", 490)
                self._operator("aten::mm", "matmul", 530)
                self._free_ns[COMMUNICATION_QUEUE] = max(self._free_ns.values())
                with self._scope("c10d::allreduce_"), self._scope("record_param_comms"):
                    self._launch("all_reduce", 1300, queue=COMMUNICATION_QUEUE)
        self._thread = MAIN_THREAD
        self._free_ns[COMPUTE_QUEUE] = max(self._free_ns.values())

    def _update(self) -> None:
        with self._scope("Optimizer.step#AdamW.step", "user_annotation"):
            self._operator("aten::_fused_adamw_", "adam", 750, FP32)
        with self._scope("aten::zero_", dtype=FP32):
            self._launch("fill", 40, size=WIDTH * WIDTH * 4)
        with self._scope("aten::item"), self._scope("aten::_local_scalar_dense", dtype=FP32):
            self._launch("download", 3, size=4, blocking=True)

    def _operator(self, name: str, kernel: str, microseconds: int, dtype: str = BF16) -> None:
        with self._scope(name, dtype=dtype):
            self._launch(kernel, microseconds)

    @contextmanager
    def _scope(self, name: str, category: str = "cpu_op", dtype: str = "") -> Iterator[None]:
        self._now_ns += self._about(25)
        scope = Scope(len(self.scopes) + 1, name, category, self._thread, self._now_ns)
        scope.inputs = [([TOKENS, WIDTH], dtype)] if dtype else []
        self.scopes.append(scope)
        self._now_ns += self._about(12)
        yield
        self._now_ns += self._about(4)
        scope.end_ns = self._now_ns

    def _launch(
        self,
        kind: str,
        microseconds: int,
        queue: int = COMPUTE_QUEUE,
        size: int | None = None,
        blocking: bool = False,
    ) -> None:
        called_ns = self._now_ns
        self._now_ns += self._about(7)
        start_ns = max(self._now_ns, self._free_ns[queue]) + self._about(2)
        self._free_ns[queue] = end_ns = start_ns + self._about(microseconds)
        if blocking:
            self._now_ns = end_ns + self._about(5)
        call_ns, device_ns = (called_ns, self._now_ns), (start_ns, end_ns)
        number = len(self.work) + 1
        self.work.append(Work(number, kind, self.scopes[-1], queue, call_ns, device_ns, size))

    def _about(self, microseconds: int) -> int:
        return round(microseconds * 1000 * self._random.uniform(0.9, 1.1))
