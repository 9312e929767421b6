"""The lookup/ cases: pooled sums beside FBGEMM's two CPU operators and PyTorch's."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch

import native
from harness import Call, Case, Contest
from workloads import (
    MIXED_WIDTHS,
    MLPERF,
    Batches,
    Shape,
    Workload,
    draw_batch,
    fill_randomly,
    prefix_sums,
    split_tables,
    table_starts,
)

try:
    import fbgemm_gpu  # noqa: F401  (registers the operators)

    HAVE_FBGEMM = True
except (ImportError, OSError) as error:
    print(f"FBGEMM does not load, so PyTorch is the only peer: {error}", file=sys.stderr)
    HAVE_FBGEMM = False


def fbgemm_training(shape: Shape, weights: torch.Tensor, batches: Batches) -> Call:
    """The operator under the training module, without its bounds check and autograd."""
    operator = torch.ops.fbgemm.split_embedding_codegen_forward_cpu.default
    tables = (weights, table_starts(shape)[:-1], prefix_sums(shape.dims).int(), sum(shape.dims))
    before, after = (*tables, prefix_sums(shape.rows)), (0, None, 0)
    return lambda i: operator(*before, *batches[i], *after)


def fbgemm_inference(shape: Shape, weights: torch.Tensor, batches: Batches) -> Call:
    """The operator under the inference module, without its bounds check."""
    operator = torch.ops.fbgemm.int_nbit_split_embedding_codegen_lookup_function.default
    count, half, on_host = len(shape.rows), shape.dtype == torch.float16, 3
    before = (
        *(weights.view(torch.uint8), torch.empty(0, dtype=torch.uint8)),
        torch.full((count,), on_host, dtype=torch.int32),
        table_starts(shape)[:-1] * shape.dtype.itemsize,
        torch.full((count,), int(half), dtype=torch.uint8),
        *(prefix_sums(shape.dims).int(), sum(shape.dims), 0, 0, 0),
        *((max(shape.dims), 0) if half else (0, max(shape.dims))),
    )
    return lambda i: operator(*before, *batches[i], 0, None, 0, None, None, 1)


def embedding_bag(table: torch.Tensor, ids: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
    """The operator under torch.nn.functional.embedding_bag, without its checks in Python."""
    return torch.embedding_bag(table, ids, offsets, False, 0, False, None, True)[0]


def pytorch_one_call(shape: Shape, weights: torch.Tensor, batches: Batches) -> Call:
    """All tables as one, which needs equal widths. Shifting the ids is not timed."""
    counts = torch.tensor(shape.lengths) * shape.batch_size
    bases = prefix_sums(shape.rows)[:-1].repeat_interleave(counts).to(batches[0][0].dtype)
    calls = [(weights.view(-1, shape.dims[0]), ids + bases, offsets) for ids, offsets in batches]
    return lambda i: [embedding_bag(*calls[i])]


def pytorch_per_table(shape: Shape, weights: torch.Tensor, batches: Batches) -> Call:
    """Neither splitting the batch nor joining the outputs is timed."""
    size, tables = shape.batch_size, split_tables(shape, weights)
    calls = [
        [
            (table, ids[part[0] : part[-1]], part - part[0])
            for t, table in enumerate(tables)
            for part in [offsets[t * size : (t + 1) * size + 1]]
        ]
        for ids, offsets in batches
    ]
    return lambda i: [embedding_bag(*arguments) for arguments in calls[i]]


def check(name: str, result: object, ours: torch.Tensor, rounding: float = 1e-5) -> None:
    if isinstance(result, list):
        result = torch.cat([part for output in result for part in output.split(len(ours))], dim=1)
    assert isinstance(result, torch.Tensor)
    rounding = 1e-3 if result.dtype == torch.float16 else rounding
    torch.testing.assert_close(
        result.float(), ours, rtol=rounding, atol=rounding, msg=lambda text: f"{name}: {text}"
    )


def build(shape: Shape, same_pages: bool) -> Contest:
    size = int(table_starts(shape)[-1])
    weights = (native.empty if same_pages else torch.empty)((size,), dtype=shape.dtype)
    fill_randomly(weights)
    tables = split_tables(shape, weights)
    if not same_pages:  # an allocation each, as in an EmbeddingBagCollection
        tables = [native.empty(table.shape, table.dtype).copy_(table) for table in tables]

    inputs = max(4, min(2048, 1_000_000 // (shape.batch_size * sum(shape.lengths))))
    batches = [draw_batch(shape) for _ in range(inputs)]
    narrow = [(ids.int(), offsets.int()) for ids, offsets in batches]
    workloads = [Workload(shape, tables, given) for given in (batches, narrow)]
    out = native.empty((shape.batch_size, sum(shape.dims)), torch.float32)
    ours: list[Call] = [native.Job("lookup", workload, out) for workload in workloads]

    makers: list[Callable[[Shape, torch.Tensor, Batches], Call]] = [pytorch_per_table]
    makers += [pytorch_one_call] if len(set(shape.dims)) == 1 else []
    makers += [fbgemm_training, fbgemm_inference] if HAVE_FBGEMM else []
    peers = {
        f"{make.__name__}, {width}": make(shape, weights, given)
        for make in makers
        for width, given in [("int64", batches), ("int32", narrow)]
    }
    results = {name: peer(inputs - 1) for name, peer in peers.items()}
    for call in ours:
        out.fill_(torch.nan)
        call(inputs - 1)
        for name, result in results.items():
            check(name, result, out)

    sink = torch.zeros(1, dtype=torch.int64)
    limits: list[Call] = [native.Job("gather", workloads[1], n, 0, sink) for n in (0, 16, 32, 96)]
    return Contest(ours, peers, limits, inputs)


def cases() -> Iterator[Case]:
    shapes = {
        f"mlperf_{ids}_{precision}": replace(MLPERF, dtype=dtype, power_law=ids == "power_law")
        for precision, dtype in [("fp32", torch.float32), ("fp16", torch.float16)]
        for ids in ["uniform", "power_law"]
    }
    shapes |= {
        "one_id_d16": Shape(MLPERF.rows, [16] * 26, [1] * 26),
        "one_id_d64": Shape(MLPERF.rows, [64] * 26, [1] * 26),
        "mixed_widths": MIXED_WIDTHS,
        "cache_resident": Shape([500] * 8, [64] * 8, [20] * 8, batch_size=512),
        "batch_1": replace(MLPERF, batch_size=1),
        "batch_32": replace(MLPERF, batch_size=32),
    }
    for name, shape in shapes.items():
        yield Case(f"lookup/{name}", partial(build, shape, same_pages=False))
    for name in [name for name in shapes if "mlperf" in name]:
        yield Case(f"same_pages/{name}", partial(build, shapes[name], same_pages=True))
