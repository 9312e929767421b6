"""The lookup/ cases: pooled sums beside FBGEMM's kernels and CPU operators, and PyTorch's."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch

from cpu.embeddings import fbgemm_jit
from cpu.inputs.workloads import (
    MIXED_WIDTHS,
    MLPERF,
    MLPERF_VARIANTS,
    Batches,
    Shape,
    Workload,
    by_table,
    gather_limits,
    in_one_table,
    make_batches,
    make_tables,
    narrowed,
    output_writers,
    prefix_sums,
    split_tables,
    table_starts,
)
from harness import native, pages
from harness.contest import Case, Contest
from harness.turns import Call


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
    table, calls = weights.view(-1, shape.dims[0]), in_one_table(shape, batches)
    return lambda i: [embedding_bag(table, *calls[i])]


def pytorch_per_table(shape: Shape, weights: torch.Tensor, batches: Batches) -> Call:
    """Neither splitting the batch nor joining the outputs is timed."""
    tables = split_tables(shape, weights)
    calls = [list(zip(tables, by_table(shape, *batch), strict=True)) for batch in batches]
    return lambda i: [embedding_bag(table, *bags) for table, bags in calls[i]]


def check(name: str, result: object, ours: torch.Tensor, rounding: float = 1e-5) -> None:
    if isinstance(result, list):
        result = torch.cat([part for output in result for part in output.split(len(ours))], dim=1)
    assert isinstance(result, torch.Tensor)
    rounding = 1e-3 if result.dtype == torch.float16 else rounding
    torch.testing.assert_close(
        result.float(), ours, rtol=rounding, atol=rounding, msg=lambda text: f"{name}: {text}"
    )


def build(shape: Shape) -> Contest:
    weights, tables = make_tables(shape)
    batches = make_batches(shape)
    narrow, inputs = narrowed(batches), len(batches)
    workloads = [Workload(shape, tables, given) for given in (batches, narrow)]
    out = native.empty((shape.batch_size, sum(shape.dims)), torch.float32)
    ours: list[Call] = [native.Job("lookup", workload, out) for workload in workloads]

    makers: list[Callable[[Shape, torch.Tensor, Batches], Call]] = [pytorch_per_table]
    makers += [pytorch_one_call] if len(set(shape.dims)) == 1 else []
    makers += [fbgemm_training, fbgemm_inference]
    peers = {
        f"{make.__name__}, {width}": make(shape, weights, given)
        for make in makers
        for width, given in [("int64", batches), ("int32", narrow)]
    }
    theirs = Workload(shape, split_tables(shape, weights), narrow)
    jit_out = pages.plain(out.shape, out.dtype)
    peers["fbgemm_jit"] = fbgemm_jit.lookup(theirs, 8 * shape.dtype.itemsize, jit_out)
    results = {name: peer(inputs - 1) for name, peer in peers.items()} | {"fbgemm_jit": jit_out}
    for call in ours:
        out.fill_(torch.nan)
        call(inputs - 1)
        for name, result in results.items():
            check(name, result, out)

    plain: list[Call] = [native.Job("lookup", theirs, pages.plain(out.shape, out.dtype))]
    return Contest(
        ours,
        peers,
        gather_limits(shape, tables, narrow),
        inputs,
        on_plain_pages=plain,
        output_alone=output_writers(out),
        findings=partial(pages.shares, tables, weights),
    )


def cases(recorded: dict[str, Shape]) -> Iterator[Case]:
    shapes = MLPERF_VARIANTS | {
        "one_id_d16": Shape(MLPERF.rows, [16] * 26, [1] * 26),
        "one_id_d64": Shape(MLPERF.rows, [64] * 26, [1] * 26),
        "mixed_widths": MIXED_WIDTHS,
        "cache_resident": Shape([500] * 8, [64] * 8, [20] * 8, batch_size=512),
        "batch_1": replace(MLPERF, batch_size=1),
        "batch_32": replace(MLPERF, batch_size=32),
    }
    for name, shape in (shapes | recorded).items():
        yield Case(f"lookup/{name}", partial(build, shape))


def build_bare(shape: Shape) -> Contest:
    return replace(build(shape), limits=[], output_alone=[])


def sweep() -> Iterator[Case]:
    """Neighbouring shapes, between which a cliff would show."""
    near_powers = {(1 << bits) + step for bits in range(2, 11) for step in (-1, 0, 1)}
    widths = sorted({12, 24, 48, 100, 192, 384, 1000} | near_powers - {3, 1025})
    shapes = {
        f"{name}_{width}": Shape(
            [size // width + 1] * 2, [width] * 2, [8] * 2, min(2048, (1 << 17) // width)
        )
        for name, size in [("width", 1 << 25), ("cached_width", 1 << 14)]
        for width in widths
    }
    for length in (1, 2, 3, 5, 10, 20, 50, 100, 200, 500, 1000):
        shapes[f"length_{length}"] = Shape([1 << 19] * 2, [64] * 2, [length] * 2, 20_000 // length)
    for width, length in itertools.product((16, 48, 128), (1, 2)):
        small = Shape([(1 << 14) // width] * 2, [width] * 2, [length] * 2, 1024)
        shapes[f"cached_{width}_length_{length}"] = small
    for (name, rows), size in itertools.product([("", 10_000), ("cached_", 32)], (1, 32)):
        shapes[f"many_{name}tables_batch_{size}"] = Shape([rows] * 200, [32] * 200, [2] * 200, size)
    for width, length in itertools.product((256, 512), (3, 10, 100)):
        wide = Shape([(1 << 25) // width] * 2, [width] * 2, [length] * 2, 3000 // length)
        shapes[f"wide_{width}_length_{length}_fp16"] = replace(wide, dtype=torch.float16)
        shapes[f"wide_{width}_length_{length}_power_law"] = replace(wide, power_law=True)
    for name, shape in shapes.items():
        yield Case(f"sweep/{name}", partial(build_bare, shape), threaded=False)
