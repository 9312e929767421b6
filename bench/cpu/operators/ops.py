"""The ops/ cases beside FBGEMM's CPU operators and TorchRec's methods, and the scale/ cases."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from cpu.inputs.workloads import prefix_sums
from harness import native, pages
from harness.contest import Case, Contest
from harness.turns import Call

fbgemm = torch.ops.fbgemm
WORLD, STAGGER, TABLE_ROWS = 8, 2, 10_000_000
MEAN_LENGTHS = {"short": 2, "long": 200, "skewed": 16}


@dataclass(frozen=True)
class Bags:
    kind: str
    values: int = 2_000_000
    keys: int = 32
    width: int = 1
    empty: Callable[[tuple[int, ...], torch.dtype], torch.Tensor] = native.empty
    """Allocates our outputs."""

    def like(self, tensor: torch.Tensor) -> torch.Tensor:
        return self.empty(tensor.shape, tensor.dtype)

    def lengths(self, count: int | None = None) -> torch.Tensor:
        """Enough for at least `values`, and as many for each key and rank."""
        mean, step = MEAN_LENGTHS[self.kind], self.keys * WORLD
        count = count or -(-self.values // (mean * step * self.width)) * step
        if self.kind == "skewed":  # the median is 2, and the longest are many thousands
            return torch.empty(count).log_normal_(0.8, 2).round().int()
        return torch.randint(mean // 3, 2 * mean - mean // 3 + 1, (count,), dtype=torch.int32)

    def draw(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Ids, lengths and offsets."""
        lengths = self.lengths()
        offsets = prefix_sums(lengths).int()
        return torch.randint(TABLE_ROWS, (int(offsets[-1]),)), lengths, offsets


def contest(
    ours: Call, result: Callable[[], Any], peers: dict[str, Callable[[], Any]], traffic: int
) -> Contest:
    """`traffic` is the bytes that must be read and written."""
    ours(0)
    for name, peer in peers.items():
        theirs, expected = peer(), result()
        exact = not expected[0].is_floating_point()
        tolerance = {"rtol": 0, "atol": 0} if exact else {"rtol": 1e-4, "atol": 1e-4}
        for a, b in zip(theirs, expected, strict=False):
            torch.testing.assert_close(a.flatten(), b.flatten(), **tolerance, msg=f"{name} differs")
    calls: dict[str, Call] = {name: partial(lambda f, _: f(), f) for name, f in peers.items()}
    return Contest(
        [ours], calls, [plain_copy(traffic)], inputs=4 if result()[0].numel() < 4_000_000 else 1
    )


def plain_copy(size: int) -> Call:
    """A memcpy that reads and writes `size` bytes in all, from and to memory like ours."""
    source = torch.ones(size // 2, dtype=torch.uint8)
    return native.Job("memcpy", source, len(source), native.empty(source.shape, source.dtype))


def parts(batch: Any) -> tuple[torch.Tensor, torch.Tensor]:
    return batch.lengths(), batch.values()


def scan(bags: Bags) -> Contest:
    lengths = bags.lengths(bags.values).clamp(max=(2**31 - 1) // bags.values)
    out = bags.empty((bags.values + 1,), torch.int32)
    peers = {"fbgemm": lambda: [fbgemm.asynchronous_complete_cumsum(lengths)]}
    return contest(
        native.Job("scan", lengths, bags.values, out), lambda: [out], peers, 2 * out.nbytes
    )


def permute(bags: Bags) -> Contest:
    from torchrec import KeyedJaggedTensor

    ids, lengths, offsets = bags.draw()
    order, out_ids, out_offsets = torch.randperm(bags.keys), bags.like(ids), bags.like(offsets)
    ours = native.Job("permute", ids, offsets, len(lengths), bags.keys, order, out_ids, out_offsets)
    batch = KeyedJaggedTensor.from_lengths_sync([f"k{k}" for k in range(bags.keys)], ids, lengths)
    narrow, listed, rows = order.int(), order.tolist(), lengths.view(bags.keys, -1)
    peers = {
        "fbgemm": lambda: fbgemm.permute_2D_sparse_data(narrow, rows, ids, None, len(ids)),
        "torchrec": lambda: parts(batch.permute(listed, narrow)),
    }
    return contest(
        ours,
        lambda: [out_offsets.diff(), out_ids],
        peers,
        2 * ids.nbytes + offsets.nbytes + out_offsets.nbytes,
    )


def dist_init(bags: Bags) -> Contest:
    from torchrec import KeyedJaggedTensor
    from torchrec.distributed.dist_data import _get_recat

    ids, lengths, offsets = bags.draw()
    out_ids, out_offsets = bags.like(ids), bags.like(offsets)
    sizes = (len(lengths), bags.keys, WORLD, STAGGER)
    ours = native.Job("dist_init", ids, len(ids), lengths, *sizes, out_ids, out_offsets)
    recat, rows = _get_recat(bags.keys, WORLD, STAGGER), lengths.view(bags.keys * WORLD, -1)
    keys, strides = [f"k{k}" for k in range(bags.keys)], [rows.shape[1]] * WORLD
    peers = {
        "fbgemm": lambda: fbgemm.permute_2D_sparse_data(recat, rows, ids, None, len(ids)),
        "torchrec": lambda: parts(
            KeyedJaggedTensor.dist_init(keys, [lengths, ids], False, WORLD, recat, strides, STAGGER)
        ),
    }
    return contest(
        ours,
        lambda: [out_offsets.diff(), out_ids],
        peers,
        2 * ids.nbytes + offsets.nbytes + out_offsets.nbytes,
    )


def bucketize(bags: Bags) -> Contest:
    ids, lengths, offsets = bags.draw()
    out_ids, out_offsets = bags.like(ids), bags.empty((WORLD * len(lengths) + 1,), torch.int32)
    sizes = (len(lengths), bags.keys, WORLD, TABLE_ROWS)
    ours = native.Job("bucketize", ids, offsets, *sizes, out_ids, out_offsets)
    blocks = torch.full((bags.keys,), TABLE_ROWS // WORLD)
    peers = {
        "fbgemm": lambda: fbgemm.block_bucketize_sparse_features(
            lengths, ids, False, False, blocks, WORLD
        )
    }
    return contest(
        ours,
        lambda: [out_offsets.diff(), out_ids],
        peers,
        2 * ids.nbytes + offsets.nbytes + out_offsets.nbytes,
    )


def segment_sum(bags: Bags) -> Contest:
    ids, lengths, offsets = bags.draw()
    values, out = torch.rand(len(ids)), bags.empty(lengths.shape, torch.float32)
    peers = {
        "fbgemm": lambda: [fbgemm.segment_sum_csr(1, offsets, values)],
        "pytorch": lambda: [torch.segment_reduce(values, "sum", offsets=offsets, unsafe=True)],
    }
    return contest(
        native.Job("segment_sum", values, offsets, len(lengths), out),
        lambda: [out],
        peers,
        values.nbytes + offsets.nbytes + out.nbytes,
    )


def to_padded(bags: Bags) -> Contest:
    ids, lengths, offsets = bags.draw()
    values, length = torch.rand(len(ids), bags.width), 2 * MEAN_LENGTHS[bags.kind]
    out = bags.empty((len(lengths), length, bags.width), torch.float32)
    ours = native.Job("to_padded", values, offsets, len(lengths), bags.width, length, out)
    peers = {
        "fbgemm": lambda: [fbgemm.jagged_to_padded_dense(values, [offsets], [length], 0.0)],
        "fbgemm pack_segments": lambda: [fbgemm.pack_segments(values, lengths, length)],
    }
    kept = int(lengths.clamp(max=length).sum()) * bags.width * out.itemsize
    return contest(ours, lambda: [out], peers, kept + offsets.nbytes + out.nbytes)


def from_padded(bags: Bags) -> Contest:
    ids, lengths, offsets = bags.draw()
    length = 2 * MEAN_LENGTHS[bags.kind]
    dense, out = (
        torch.rand(len(lengths), length, bags.width),
        bags.like(torch.empty(len(ids), bags.width)),
    )
    ours = native.Job("from_padded", dense, offsets, len(lengths), bags.width, length, out)
    peers = {"fbgemm": lambda: fbgemm.dense_to_jagged(dense, [offsets], len(ids))[:1]}
    kept = int(lengths.clamp(max=length).sum()) * bags.width * out.itemsize
    return contest(ours, lambda: [out], peers, kept + offsets.nbytes + out.nbytes)


def regroup(bags: Bags, pattern: list[int]) -> Contest:
    from torchrec import KeyedTensor

    names, half = [f"k{k}" for k in range(bags.keys)], bags.keys // 2
    widths = [pattern[k % len(pattern)] for k in range(bags.keys)]
    rows, groups = -(-bags.values // sum(widths)), [names[0::2], names[1::2]]
    keys, sizes = [names[:half], names[half:]], [widths[:half], widths[half:]]
    inputs = [torch.rand(rows, sum(part)) for part in sizes]
    outputs = [bags.empty((rows, sum(widths[i::2])), torch.float32) for i in range(2)]
    places = (native.addresses(inputs), native.addresses(outputs))
    ours = native.Job("regroup", *places, rows, bags.keys, torch.tensor(widths))
    plan = fbgemm.kt_regroup_arguments(inputs[0], keys, sizes, groups)
    keyed = [KeyedTensor(*arguments) for arguments in zip(keys, sizes, inputs, strict=True)]
    blocks = [b for x, part in zip(inputs, sizes, strict=True) for b in x.split(part, dim=1)]
    peers = {
        "fbgemm": lambda: fbgemm.permute_multi_embedding(inputs, *plan),
        "torchrec": lambda: KeyedTensor.regroup(keyed, groups),
        "pytorch": lambda: [torch.cat(blocks[i::2], dim=1) for i in range(2)],
    }
    return contest(ours, lambda: outputs, peers, 2 * sum(x.nbytes for x in inputs))


def on_both_pages(operator: Callable[[Bags], Contest], bags: Bags) -> Contest:
    torch.manual_seed(0)
    plain = operator(replace(bags, empty=pages.plain))
    torch.manual_seed(0)
    return replace(operator(bags), on_plain_pages=plain.ours)


def case(name: str, operator: Callable[[Bags], Contest], bags: Bags) -> Case:
    return Case(f"ops/{name}", partial(on_both_pages, operator, bags))


def cases() -> Iterator[Case]:
    operators = [scan, permute, dist_init, segment_sum, bucketize, to_padded, from_padded]
    for operator in operators:
        for kind in MEAN_LENGTHS:
            yield case(f"{operator.__name__}_{kind}", operator, Bags(kind))
    for operator in (to_padded, from_padded):
        yield case(f"{operator.__name__}_rows", operator, Bags("skewed", keys=1, width=32))
    for kind, pattern in {"short": [4, 8], "long": [128], "skewed": [4, 16, 4, 256, 8]}.items():
        yield case(f"regroup_{kind}", partial(regroup, pattern=pattern), Bags(kind))

    # The same call at two sizes, and at two numbers of keys.
    large, tiny_keys = Bags("skewed", values=4_000_000), Bags("short", values=1, keys=2_000)
    for operator in operators:
        for name, bags in [("1x", large), ("10x", replace(large, values=10 * large.values))]:
            yield Case(f"scale/{operator.__name__}_values_{name}", partial(operator, bags), False)
    for operator in (permute, dist_init, bucketize):
        for name, bags in [("1x", tiny_keys), ("10x", replace(tiny_keys, keys=20_000))]:
            yield Case(f"scale/{operator.__name__}_keys_{name}", partial(operator, bags), False)
