"""The serve/ cases: pooled sums of quantized rows, beside FBGEMM's operator and PyTorch's."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import safetensors
import torch

from cpu.embeddings import fbgemm_jit, lookup
from cpu.inputs.workloads import (
    MLPERF,
    Batches,
    Shape,
    Workload,
    gather_limits,
    in_one_table,
    make_batches,
    narrowed,
    output_writers,
    prefix_sums,
    repeat_into,
)
from harness import native, pages
from harness.contest import Case, Contest
from harness.turns import Call

DIM = 128


def quantized_rows(count: int, dim: int, bits: int, scale_first: bool) -> torch.Tensor:
    """Repeats a random block. Its scales fit in fp16, so every layout has the same values."""
    generator = torch.Generator().manual_seed(0)
    codes = torch.randint(256, (10007, dim * bits // 8), generator=generator, dtype=torch.uint8)
    scales = (torch.rand(10007, 2, generator=generator) * torch.tensor([2.0**-bits, -1])).half()
    if scale_first:
        block = torch.cat([scales.view(torch.uint8), codes], 1)
    else:
        block = torch.cat([codes, (scales.float() if bits == 8 else scales).view(torch.uint8)], 1)
    return repeat_into(pages.plain((count, block.shape[1]), block.dtype), block)


def fbgemm_inference(shape: Shape, bits: int, rows: torch.Tensor, batches: Batches) -> Call:
    """The operator under the inference module, without its bounds check."""
    operator = torch.ops.fbgemm.int_nbit_split_embedding_codegen_lookup_function.default
    count, on_host, kind = len(shape.rows), 3, {8: 2, 4: 3}[bits]
    before = (
        *(rows.flatten(), torch.empty(0, dtype=torch.uint8)),
        torch.full((count,), on_host, dtype=torch.int32),
        prefix_sums(shape.rows)[:-1] * rows.shape[1],
        torch.full((count,), kind, dtype=torch.uint8),
        *(
            prefix_sums(shape.dims).int(),
            sum(shape.dims),
            0,
            shape.dims[0] * (bits == 4),
            shape.dims[0] * (bits == 8),
            0,
            0,
        ),
    )
    return lambda i: operator(*before, *batches[i], 0, None, 0, None, None, 1)


def pytorch_one_call(shape: Shape, bits: int, rows: torch.Tensor, batches: Batches) -> Call:
    """All tables as one. Shifting the ids is not timed."""
    name = f"embedding_bag_{'byte' if bits == 8 else '4bit'}_rowwise_offsets"
    operator = getattr(torch.ops.quantized, name).default
    calls = [
        (rows, *bags, False, 0, False, None, None, True) for bags in in_one_table(shape, batches)
    ]
    return lambda i: [operator(*calls[i])]


def build(shape: Shape, bits: int) -> Contest:
    first, last = (
        quantized_rows(sum(shape.rows), shape.dims[0], bits, where) for where in (True, False)
    )
    tables = [native.empty(t.shape, t.dtype).copy_(t) for t in first.split(shape.rows)]
    batches = make_batches(shape)
    narrow, inputs = narrowed(batches), len(batches)
    workload = Workload(shape, tables, narrow, bits)
    out = native.empty((shape.batch_size, sum(shape.dims)), torch.float32)
    ours = native.Job("serve", workload, out)

    theirs = Workload(shape, list(first.split(shape.rows)), narrow, bits)
    jit_out = pages.plain(out.shape, out.dtype)
    peers = {"fbgemm_jit": fbgemm_jit.lookup(theirs, bits, jit_out)}
    for width, given in [("int64", batches), ("int32", narrow)]:
        peers[f"pytorch_one_call, {width}"] = pytorch_one_call(shape, bits, last, given)
        peers[f"fbgemm_inference, {width}"] = fbgemm_inference(shape, bits, first, given)
    ours(inputs - 1)
    results = {name: peer(inputs - 1) for name, peer in peers.items()} | {"fbgemm_jit": jit_out}
    for name, result in results.items():
        lookup.check(name, result, out, rounding=1e-4)

    plain = native.Job("serve", theirs, pages.plain(out.shape, out.dtype))
    return Contest(
        [ours],
        peers,
        gather_limits(shape, tables, narrow),
        inputs,
        on_plain_pages=[plain],
        output_alone=output_writers(out),
        findings=partial(pages.shares, tables, first),
    )


def build_open() -> Contest:
    """Opens a file of 10 GB, all a hole, and takes its table."""
    folder = tempfile.TemporaryDirectory()
    path, size = Path(folder.name, "table.safetensors"), 20_000_000 * DIM * 4
    header = f'{{"w":{{"dtype":"F32","shape":[20000000,{DIM}],"data_offsets":[0,{size}]}}}}'
    with path.open("wb") as file:
        file.write((120).to_bytes(8, "little") + header.ljust(120).encode())
        file.truncate(128 + size)

    def peer(_: int, _alive: object = folder) -> object:
        return safetensors.safe_open(path, "pt").get_tensor("w")

    return Contest([native.Job("open", bytes(path))], {"safetensors": peer}, inputs=16)


def cases() -> Iterator[Case]:
    for bits in (8, 4):
        for size in (1, 32, 2048):
            shape = replace(MLPERF, batch_size=size)
            yield Case(f"serve/int{bits}_batch_{size}", partial(build, shape, bits))
        # The same bags from rows in L1: the time of the arithmetic and the output.
        in_cache = replace(MLPERF, rows=[64] * len(MLPERF.rows))
        yield Case(f"serve/int{bits}_in_cache", partial(build, in_cache, bits))
    for width in (32, 64, 96, 192):
        shape = Shape([(1 << 26) // width] * 2, [width] * 2, [8] * 2, 1024)
        yield Case(f"sweep/int8_width_{width}", partial(build, shape, 8), threaded=False)
    for width, (name, size) in product((32, 128), [("cached_", 1 << 14), ("", 1 << 26)]):
        shape = Shape([size // width] * 2, [width] * 2, [1] * 2, 1024)
        case = f"sweep/int8_{name}{width}_length_1"
        yield Case(case, partial(build, shape, 8), threaded=False)
    yield Case("io/open_10_gb", build_open, threaded=False)
