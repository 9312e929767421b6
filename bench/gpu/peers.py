"""PyTorch and FBGEMM_GPU on the inputs that main.cu left in a folder.

With no GPU they run on the CPU, which shows that these calls compute what ours do.
"""

import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

RATE, EPSILON, KEYS = 0.01, 1e-8, 32

Peer = tuple[Callable[[], Any], Callable[[Any], torch.Tensor]]
"""The timed call, and what takes from its first result the part that main.cu saved of ours."""

Makers = Iterator[tuple[str, Callable[[], Peer]]]


def pattern(device: torch.device, *shape: int) -> torch.Tensor:
    """As in case.cuh."""
    period, count = (torch.arange(251, device=device) - 125) / 128, torch.Size(shape).numel()
    return period.repeat(count // 251 + 1)[:count].view(shape)


class Embeddings:
    def __init__(self, name: str, inputs: dict[str, torch.Tensor]) -> None:
        self.ids, self.offsets, self.device = inputs["ids"], inputs["offsets"], inputs["ids"].device
        self.shapes = list(zip(inputs["rows"].tolist(), inputs["dims"].tolist(), strict=True))
        self.dims = inputs["dims"].tolist()
        self.samples = (len(self.offsets) - 1) // len(self.shapes)
        self.half, self.rowwise = "fp16" in name, "rowwise" in name
        self.training = name.startswith("train/")
        self.grad = pattern(self.device, self.samples, sum(self.dims))

    def touched_rows(self, tables: list[torch.Tensor]) -> torch.Tensor:
        firsts = self.ids[self.offsets[: -1 : self.samples]].tolist()
        return torch.cat([table[row] for table, row in zip(tables, firsts, strict=True)])

    def pytorch(self) -> Peer:
        """A call for each table. Neither splitting the batch nor joining the outputs is timed."""
        dtype = torch.float16 if self.half else torch.float32
        tables = [pattern(self.device, *shape).to(dtype) for shape in self.shapes]
        calls = [
            (table.requires_grad_(self.training), self.ids[part[0] : part[-1]], part - part[0])
            for t, table in enumerate(tables)
            for part in [self.offsets[t * self.samples : (t + 1) * self.samples + 1]]
        ]

        def forward() -> list[torch.Tensor]:
            return [torch.embedding_bag(*call, False, 0, True, None, True)[0] for call in calls]

        if not self.training:
            return forward, lambda outputs: torch.cat([output[-1] for output in outputs])
        outputs = forward()
        grads = [part.to(dtype).contiguous() for part in self.grad.split(self.dims, 1)]
        states = [torch.zeros(len(table), device=self.device) for table in tables]

        def step() -> None:
            sparse = torch.autograd.grad(outputs, tables, grads, retain_graph=True)
            for table, grad, state in zip(tables, sparse, states, strict=True):
                grad = grad.coalesce() if self.rowwise else grad
                rows, values = grad._indices()[0], grad._values()
                if self.rowwise:
                    state.index_add_(0, rows, values.square().mean(1))
                    values = values / (state[rows].sqrt() + EPSILON).unsqueeze(1)
                table.data.index_add_(0, rows, values, alpha=-RATE)

        return step, lambda _: self.touched_rows(tables)

    def pytorch_one_call(self) -> Peer:
        """All tables as one, which needs equal widths. Shifting the ids is not timed."""
        dtype = torch.float16 if self.half else torch.float32
        table = torch.cat([pattern(self.device, *shape).to(dtype) for shape in self.shapes])
        rows = torch.tensor([rows for rows, _ in self.shapes], device=self.device)
        bases = (rows.cumsum(0) - rows).repeat_interleave(self.offsets[:: self.samples].diff())
        call = partial(torch.embedding_bag, table, self.ids + bases.int(), self.offsets)
        return (
            partial(call, False, 0, False, None, True),
            lambda out: out[0][self.samples - 1 :: self.samples].flatten(),
        )

    def fbgemm(self) -> Peer:
        """The training module, without its bounds check."""
        from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe

        on_gpu = self.device.type == "cuda"
        location = tbe.EmbeddingLocation.DEVICE if on_gpu else tbe.EmbeddingLocation.HOST
        compute = tbe.ComputeDevice.CUDA if on_gpu else tbe.ComputeDevice.CPU
        module = tbe.SplitTableBatchedEmbeddingBagsCodegen(
            [(*shape, location, compute) for shape in self.shapes],
            weights_precision=tbe.SparseType.FP16 if self.half else tbe.SparseType.FP32,
            optimizer=tbe.OptimType["EXACT_ROWWISE_ADAGRAD" if self.rowwise else "EXACT_SGD"],
            learning_rate=RATE,
            eps=EPSILON,
            bounds_check_mode=tbe.BoundsCheckMode.NONE,
        )
        tables = module.split_embedding_weights()
        for table in tables:
            table.copy_(pattern(self.device, *table.shape))
        forward = partial(module, self.ids.long(), self.offsets.long())
        if not self.training:
            return torch.no_grad()(forward), lambda out: out[-1]
        backward = partial(forward().backward, self.grad, retain_graph=True)
        return backward, lambda _: self.touched_rows(tables)

    def makers(self) -> Makers:
        yield "pytorch", self.pytorch
        if not self.training and len(self.dims) > 1 and len(set(self.dims)) == 1:
            yield "pytorch_one_call", self.pytorch_one_call
        yield "fbgemm", self.fbgemm


def operator_makers(name: str, inputs: dict[str, torch.Tensor]) -> Makers:
    offsets, (max_length, width) = inputs["offsets"], inputs["slot"].tolist()
    device, lengths, total = offsets.device, offsets.diff(), int(offsets[-1])
    values = pattern(device, total, width)

    def peer(call: Callable[[Any], torch.Tensor]) -> Callable[[], Peer]:
        return lambda: (partial(call, torch.ops.fbgemm), lambda out: out.flatten()[-4096:])

    if "permute" in name:
        order, ids = torch.arange(KEYS, device=device).flip(0).int(), (128 * values[:, 0]).long()
        rows = lengths.view(KEYS, -1)
        yield "fbgemm", peer(lambda f: f.permute_2D_sparse_data(order, rows, ids, None, total)[1])
    elif "segment_sum" in name:
        flat = values.flatten()
        yield "fbgemm", peer(lambda f: f.segment_sum_csr(1, offsets, flat))
        yield (
            "pytorch",
            peer(lambda _: torch.segment_reduce(flat, "sum", offsets=offsets, unsafe=True)),
        )
    elif "to_padded" in name:
        yield (
            "fbgemm",
            peer(lambda f: f.jagged_to_padded_dense(values, [offsets], [max_length], 0.0)),
        )
        yield "fbgemm_pack_segments", peer(lambda f: f.pack_segments(values, lengths, max_length))
    else:
        dense = pattern(device, len(lengths), max_length, width)
        yield "fbgemm", peer(lambda f: f.dense_to_jagged(dense, [offsets], total)[0])


def attention(name: str, inputs: dict[str, torch.Tensor], dtype: torch.dtype) -> Peer:
    """Causal, on padded bags with their heads apart. Neither padding nor conversion is timed."""
    lengths, heads = inputs["offsets"].diff().tolist(), inputs["heads"].tolist()
    bags = pattern(inputs["offsets"].device, sum(lengths), *heads).split(lengths)
    padded = torch.nn.utils.rnn.pad_sequence(bags, True).transpose(1, 2).contiguous().to(dtype)
    parts = [padded.clone().requires_grad_("backward" in name) for _ in range(3)]
    forward = partial(torch.nn.functional.scaled_dot_product_attention, *parts, is_causal=True)

    def first_bag(rows: torch.Tensor) -> torch.Tensor:
        return rows[0, :, : lengths[0]].transpose(0, 1).flatten()

    if "backward" not in name:
        return forward, first_bag
    backward = partial(torch.autograd.grad, forward(), parts, padded, retain_graph=True)
    return backward, lambda grads: first_bag(grads[2])


def search(inputs: dict[str, torch.Tensor]) -> Peer:
    device, (rows, dim, count, k) = inputs["search"].device, inputs["search"].tolist()
    table, queries = pattern(device, rows, dim), pattern(device, count, dim)
    return lambda: (queries @ table.T).topk(k), lambda best: best.values.flatten()


def makers_of(name: str, inputs: dict[str, torch.Tensor]) -> Makers:
    if "heads" in inputs:
        yield "pytorch", partial(attention, name, inputs, torch.float32)
        yield "pytorch_fp16", partial(attention, name, inputs, torch.float16)
    elif "search" in inputs:
        yield "pytorch", partial(search, inputs)
    elif "slot" in inputs:
        yield from operator_makers(name, inputs)
    else:
        yield from Embeddings(name, inputs).makers()


def median_seconds(call: Callable[[], Any], calls: int = 11) -> float:
    """As in main.cu."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(calls + 1)]
    for event in events:
        call()
        event.record()
    torch.cuda.synchronize()
    return float(statistics.median(map(torch.cuda.Event.elapsed_time, events, events[1:]))) / 1e3


def replay_seconds(call: Callable[[], Any]) -> float:
    """Through a graph, which spares a short call the time of Python and of its launches."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return median_seconds(graph.replay, 31)


class Peers:
    def __init__(self, small: bool) -> None:
        if not small and not torch.cuda.is_available():
            raise ImportError(f"PyTorch {torch.__version__} finds no GPU")
        self.small, self.device = (
            small,
            torch.device("cuda" if torch.cuda.is_available() else "cpu"),
        )
        try:
            import fbgemm_gpu  # noqa: F401  (registers the operators)

            self.has_fbgemm = True
        except (ImportError, OSError) as error:
            print(f"FBGEMM_GPU is left out: {error}", file=sys.stderr)
            self.has_fbgemm = False

    def time(self, name: str, folder: Path) -> dict[str, float]:
        """A peer that fails or disagrees is named and left out, and the run goes on."""
        if all(file.name == "result" for file in folder.iterdir()):
            return {}
        inputs = {
            file.name: torch.frombuffer(bytearray(file.read_bytes()), dtype=torch.int32).to(
                self.device
            )
            for file in folder.iterdir()
        }
        ours, times = inputs["result"].view(torch.float32), {}
        for peer, make in makers_of(name, inputs):
            if peer.startswith("fbgemm") and not self.has_fbgemm:
                continue
            try:
                times[peer] = self.time_one(make, ours, name.startswith("request/"))
            except Exception as error:
                print(f"{name}: {peer} is left out: {error}", file=sys.stderr)
            torch.cuda.empty_cache()
        return times

    def time_one(self, make: Callable[[], Peer], ours: torch.Tensor, short: bool) -> float:
        call, part = make()
        theirs = part(call()).detach()
        rounding = 2e-2 if theirs.dtype == torch.float16 else 1e-3
        torch.testing.assert_close(theirs.float(), ours, rtol=rounding, atol=rounding)
        if self.small:
            return 0
        return min(median_seconds(call), replay_seconds(call)) if short else median_seconds(call)
