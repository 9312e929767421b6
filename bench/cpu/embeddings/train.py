"""The train/ cases: a lookup and a step, beside FBGEMM's fused operators and sparse autograd."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch

from cpu.embeddings import lookup
from cpu.inputs.workloads import (
    MIXED_WIDTHS,
    MLPERF,
    MLPERF_VARIANTS,
    Batches,
    Shape,
    Workload,
    by_table,
    gather_limits,
    make_batches,
    make_tables,
    narrowed,
    prefix_sums,
    split_tables,
    table_starts,
)
from harness import native, pages
from harness.contest import Case, Contest
from harness.turns import Call

RATE, EPSILON = 0.01, 1e-8
Forward = Callable[[Shape, torch.Tensor, Batches], Call]


@dataclass(frozen=True)
class Problem:
    shape: Shape
    rowwise: bool
    weights: torch.Tensor
    batches: Batches
    grad: torch.Tensor


def fbgemm_fused(p: Problem, make_forward: Forward) -> Call:
    """The operators under the training module, without its bounds check and autograd."""
    shape, ops = p.shape, torch.ops.fbgemm
    forward = make_forward(shape, p.weights, p.batches)
    on_host, first_rows = torch.full((len(shape.rows),), 3).int(), prefix_sums(shape.rows)
    before = (
        *(p.grad, p.weights, on_host, table_starts(shape)[:-1], prefix_sums(shape.dims).int()),
        *(max(shape.dims), first_rows, sum(shape.rows).bit_length()),
    )
    after: tuple[object, ...] = (0, None, False)
    if p.rowwise:
        backward = ops.split_embedding_backward_codegen_rowwise_adagrad_cpu.default
        state = torch.zeros(sum(shape.rows))
        after += (state, on_host, first_rows[:-1], torch.tensor(RATE), EPSILON)
    else:
        backward = ops.split_embedding_backward_codegen_sgd_cpu.default
        after += (torch.tensor(RATE),)
    return lambda i: (forward(i), backward(*before, *p.batches[i], *after))


def pytorch_sparse(p: Problem) -> Call:
    """Neither splitting the batch and the gradient nor joining the outputs is timed."""
    tables = [table.detach().requires_grad_() for table in split_tables(p.shape, p.weights)]
    grads = [part.to(p.shape.dtype).contiguous() for part in p.grad.split(p.shape.dims, 1)]
    states = [torch.zeros(len(table)) for table in tables]
    calls = [
        [
            (table, *bags, False, 0, True, None, True)
            for table, bags in zip(tables, by_table(p.shape, *batch), strict=True)
        ]
        for batch in p.batches
    ]

    def step(i: int) -> None:
        for arguments, grad, state in zip(calls[i], grads, states, strict=True):
            table = arguments[0]
            with torch.enable_grad():
                (sparse,) = torch.autograd.grad(torch.embedding_bag(*arguments)[0], table, grad)
            if p.rowwise or p.shape.dtype != torch.float32:  # these need each row's whole gradient
                sparse = sparse.float().coalesce()
            rows, values = sparse._indices()[0], sparse._values()
            if p.rowwise:
                state.index_add_(0, rows, values.square().mean(1))
                values /= state[rows].sqrt_().add_(EPSILON).unsqueeze(1)
            table.index_add_(0, rows, values.to(table.dtype), alpha=-RATE)

    return step


def rows_after(step: Call, tables: list[torch.Tensor], touched: list[torch.Tensor]) -> torch.Tensor:
    """The touched rows after a first step, which is then undone."""
    before = [table[rows] for table, rows in zip(tables, touched, strict=True)]
    step(0)
    after = [table[rows].flatten().float() for table, rows in zip(tables, touched, strict=True)]
    for table, rows, old in zip(tables, touched, before, strict=True):
        table[rows] = old
    return torch.cat(after)


def traffic_alone(
    shape: Shape,
    tables: list[torch.Tensor],
    batches: Batches,
    out: torch.Tensor,
    grad: torch.Tensor,
) -> list[Call]:
    """Reads each id's row and the gradient, and writes the output and each distinct row."""
    sink = torch.zeros(1).long()
    distinct = [[ids.unique() for ids, _ in by_table(shape, *batch)] for batch in batches]
    rows = [(torch.cat(parts), prefix_sums([len(part) for part in parts])) for parts in distinct]
    by_kernel, *_, by_touching, _ = gather_limits(shape, tables, batches)
    write = native.Job(
        "gather", Workload(replace(shape, batch_size=1), tables, rows), 64, 0, 1, sink
    )

    def step(read: Call, i: int) -> None:
        read(i)
        out.copy_(grad)
        write(i)

    return [partial(step, read) for read in (by_kernel, by_touching)]


def build(shape: Shape, rowwise: bool) -> Contest:
    weights, tables = make_tables(shape)
    theirs, batches = split_tables(shape, weights), make_batches(shape)[:16]
    size = (shape.batch_size, sum(shape.dims))
    out, grad = native.empty(size, torch.float32), native.empty(size, torch.float32)
    grad.copy_(torch.randint(-32, 33, size) / 64)
    ours = native.Job("step", Workload(shape, tables, batches), rowwise, out, grad)

    wide = Problem(shape, rowwise, weights, batches, grad)
    narrow = replace(wide, batches=narrowed(batches))
    peers = {
        "pytorch_sparse": pytorch_sparse(wide),
        "fbgemm_fused, int64": fbgemm_fused(wide, lookup.fbgemm_training),
        "fbgemm_fused, int32": fbgemm_fused(narrow, lookup.fbgemm_training),
        "fbgemm_fused, pytorch forward": fbgemm_fused(narrow, lookup.pytorch_per_table),
    }

    touched = [ids.unique() for ids, _ in by_table(shape, *batches[0])]
    expected = rows_after(ours, tables, touched)
    rounding = 2e-3 if shape.dtype == torch.float16 else 1e-4
    if shape.hot_share:  # PyTorch's SGD rounds that row 300,000 times, once for each term
        rounding *= 20
    for name, peer in peers.items():
        torch.testing.assert_close(
            rows_after(peer, theirs, touched),
            expected,
            rtol=rounding,
            atol=rounding / 2,
            msg=lambda text, name=name: f"{name}: {text}",
        )
    limits = traffic_alone(shape, tables, batches, out, grad)
    # The tables and the gradient are the peers' very own.
    plain_out = pages.plain(size, out.dtype)
    plain = native.Job("step", Workload(shape, theirs, batches), rowwise, plain_out, grad)
    return Contest([ours], peers, limits, len(batches), on_plain_pages=[plain])


def cases(recorded: dict[str, Shape]) -> Iterator[Case]:
    shapes = MLPERF_VARIANTS | {
        "one_id_d16": Shape(MLPERF.rows, [16] * 26, [1] * 26),
        "one_id_d128": Shape(MLPERF.rows, [128] * 26, [1] * 26),
        "mixed_widths": MIXED_WIDTHS,
        "hot_id": Shape([1_000_000], [128], [10], batch_size=32768, hot_share=0.9),
    }
    for name, shape in (shapes | recorded).items():
        for rule, rowwise in [("sgd", False), ("rowwise_adagrad", True)]:
            yield Case(f"train/{name}_{rule}", partial(build, shape, rowwise))
