"""Records what TorchRec and FBGEMM give on seeded inputs, for the tests beside it to replay."""

import sys
from pathlib import Path

import torch
from fbgemm_gpu.split_embedding_configs import SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation, PoolingMode
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    ComputeDevice,
    SplitTableBatchedEmbeddingBagsCodegen,
)
from record_sequence_models import record_attention, record_embedding_bag_modes
from record_training import record_sequences, record_training
from recording import case, floats, lines, put, put_batch, random_batch
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor, KeyedTensor
from torchrec.distributed.dist_data import _get_recat
from torchrec.modules.embedding_configs import PoolingType

fbgemm = torch.ops.fbgemm


def scan(lengths):
    return fbgemm.asynchronous_complete_cumsum(lengths)


def record_keys():
    for batch in [
        random_batch(4, stride=3),
        random_batch(4, strides=[[2, 1], [0, 0], [1, 3], [2, 2]]),
    ]:
        case("keys")
        order = [3, 0, 3, 1]
        put(order=order, stride=batch.stride(), offset_per_key=batch.offset_per_key())
        put_batch("in", batch)
        put_batch("permuted", batch.permute(order))
        first, second = batch.split([1, 3])
        put_batch("second", second)
        put_batch("joined", KeyedJaggedTensor.concat([second, first]))
        put(padded=batch["k2"].to_padded_dense(2, -1.0))


def record_exchange(stagger, stride_per_rank):
    """Rank 1's side of an exchange among 6 ranks. With no strides, batches are variable."""
    case("exchange")
    world, key_splits, variable = 6, [1, 2, 0, 0, 1, 0], stride_per_rank is None
    parts = []
    for rank in range(world):
        if variable:
            batch = random_batch(4, strides=torch.randint(3, (4, 1)).tolist())
        else:
            batch = random_batch(4, stride=stride_per_rank[rank])
        splits = batch.dist_splits(key_splits)
        parts.append([t.split(s)[1] for t, s in zip(batch.dist_tensors(), splits, strict=True)])
    put_batch("last_sender", batch)
    labels = batch.dist_labels()
    put(**{f"splits.{label}": counts for label, counts in zip(labels, splits, strict=True)})
    received = [torch.cat(pieces) for pieces in zip(*parts, strict=True)]
    put(**{f"received.{label}": t for label, t in zip(labels, received, strict=True)})
    recat = _get_recat(2, world, stagger, torch.device("cpu"), stride_per_rank)
    put(stagger=stagger, key_splits=key_splits, recat=recat, stride_per_rank=stride_per_rank or [])
    keys = ["k1", "k2"]
    put_batch(
        "out",
        KeyedJaggedTensor.dist_init(
            keys, received, variable, world, recat, stride_per_rank, stagger
        ),
    )


def record_bucketize(kind):
    case("bucketize")
    batch, world, rows = random_batch(2, stride=4, rows=30), 3, torch.tensor([20, 13])
    batch.values()[::5] *= -1
    lengths, ids, weights = batch.lengths(), batch.values(), batch.weights()
    boundaries = torch.tensor([[0, 2, 2, 20], [0, 6, 12, 13]])
    options = {
        "keep_ids": {"keep_orig_idx": True},
        "uneven": {"block_bucketize_pos": list(boundaries)},
        "total_blocks": {"total_num_blocks": torch.tensor([6, 6])},
    }.get(kind, {})
    sizes = -(-rows // (6 if kind == "total_blocks" else world))
    if kind == "cyclic":
        out = fbgemm.bucketize_sparse_features(lengths, ids, True, world, weights)
    else:
        out = fbgemm.block_bucketize_sparse_features(
            lengths, ids, True, True, sizes, world, weights, **options
        )
        put(unbucketize=out[4])
    put_batch("in", batch)
    put(**{kind: []}, rows=rows, boundaries=boundaries)
    put(lengths=out[0], ids=out[1], weights=out[2], positions=out[3])


def record_lengths():
    case("lengths")
    lengths, picks = torch.tensor([2, 0, 5, 1, 0, 3]), torch.tensor([2, 5, 1, 0, 4, 3])
    ids, offsets = torch.randint(100, (11,)), scan(lengths)
    mask = ids % 2 == 0
    put(lengths=lengths, picks=picks, ids=ids, mask=mask, complete=offsets)
    put(exclusive=fbgemm.asynchronous_exclusive_cumsum(lengths))
    put(inclusive=fbgemm.asynchronous_inclusive_cumsum(lengths))
    put(by_rows=scan(lengths.view(2, 3)), inverse=fbgemm.invert_permute(picks))
    put(
        positions=fbgemm.offsets_range(offsets[:-1], 11),
        lengths_range=fbgemm.lengths_range(lengths),
    )
    put(expanded=fbgemm.expand_into_jagged_permute(picks, offsets, scan(lengths[picks]), 11))
    put(selected=fbgemm.permute_1D_sparse_data(picks.int(), lengths, ids)[1])
    put(truncated=fbgemm.jagged_1d_to_truncated_values(ids, lengths, 2))
    kept, kept_lengths = fbgemm.masked_select_jagged_1d(ids, lengths, mask)
    put(kept=kept, kept_lengths=kept_lengths)
    repaired, warning = ids.clone(), torch.zeros(1, dtype=torch.int64)
    fbgemm.bounds_check_indices(torch.tensor([50, 70]), repaired, offsets.clone(), 2, warning)
    values = floats(33).detach()
    put(repaired=repaired, floats=values, sums=fbgemm.segment_sum_csr(3, offsets.int(), values))


def record_differentiable():
    lengths, picks = torch.tensor([2, 0, 5, 1]), torch.tensor([2, 0, 2, 1])
    offsets, outer, starts = scan(lengths), torch.tensor([0, 3, 4]), torch.tensor([1, 0, 2, 1])
    operators = {
        "to_padded": ([(8, 3)], lambda x: fbgemm.jagged_to_padded_dense(x, [offsets], [3], -1.0)),
        "to_padded_nested": (
            [(8, 3)],
            lambda x: fbgemm.jagged_to_padded_dense(x, [outer, offsets], [2, 3], -1.0),
        ),
        "pack_segments": ([(8, 3)], lambda x: fbgemm.pack_segments(x, lengths, 6)),
        "from_padded": ([(4, 3, 3)], lambda x: fbgemm.dense_to_jagged(x, [offsets], 8)[0]),
        "select_bags": ([(8, 3)], lambda x: fbgemm.jagged_index_select(x, lengths, picks)[0]),
        "slice_bags": ([(8,)], lambda x: fbgemm.jagged_slice(x, lengths, starts, 2)[0]),
        "index_select": (
            [(8, 3)],
            lambda x: fbgemm.batch_index_select_dim0(x.flatten(), picks, [4], [8], [3]),
        ),
        "add_dense": (
            [(8, 3), (4, 5, 3)],
            lambda x, y: fbgemm.jagged_dense_elementwise_add_jagged_output(x, [offsets], y)[0],
        ),
        "add_to_padded": (
            [(8, 3), (4, 3, 3)],
            lambda x, y: fbgemm.jagged_dense_elementwise_add(x, [offsets], y),
        ),
        "multiply_dense": (
            [(8, 3), (4, 5, 3)],
            lambda x, y: fbgemm.jagged_dense_elementwise_mul(x, [offsets], y)[0],
        ),
        "softmax": ([(8, 3)], lambda x: fbgemm.jagged_softmax(x, offsets, 5)[0]),
        "jagged_dense_bmm": (
            [(8, 3), (4, 3, 2)],
            lambda x, y: fbgemm.jagged_dense_bmm(x, offsets, y, 4)[0],
        ),
        "jagged_jagged_bmm": (
            [(8, 3), (8, 2)],
            lambda x, y: fbgemm.jagged_jagged_bmm(x, y, offsets, 4),
        ),
    }
    for name, (shapes, operator) in operators.items():
        case(name)
        inputs = [floats(*shape) for shape in shapes]
        out = operator(*inputs)
        grad = floats(*out.shape).detach()
        out.backward(grad)
        put(lengths=lengths, picks=picks, outer=outer, starts=starts, out=out, grad=grad)
        for letter, tensor in zip("xy", inputs, strict=False):
            put(**{letter: tensor, f"grad_{letter}": tensor.grad})


def record_regroup():
    case("regroup")
    x, y = floats(2, 12), floats(2, 12)
    tensors = [KeyedTensor(["a", "b"], [4, 8], x), KeyedTensor(["c", "d"], [8, 4], y)]
    first, second = KeyedTensor.regroup(tensors, [["d", "a"], ["b", "a", "c"]])
    grads = [floats(*first.shape).detach(), floats(*second.shape).detach()]
    torch.autograd.backward([first, second], grads)
    put(x=x, y=y, first=first, second=second, grad_first=grads[0], grad_second=grads[1])
    put(grad_x=x.grad, grad_y=y.grad)


def record_collection(weighted, variable):
    case("collection")
    inverse = torch.tensor([[0, 0, 0, 0], [2, 0, 1, 2], [1, 1, 0, 0]])
    shape = {"strides": [[1], [3], [2]], "inverse": inverse} if variable else {"stride": 4}
    batch = random_batch(3, rows=6, weighted=weighted, **shape)
    pooling = PoolingType.SUM if weighted else PoolingType.MEAN  # PyTorch has no weighted mean
    configs = [
        EmbeddingBagConfig(name="t", num_embeddings=6, embedding_dim=4, feature_names=["k2", "k0"]),
        EmbeddingBagConfig(
            name="u", num_embeddings=6, embedding_dim=3, feature_names=["k1"], pooling=pooling
        ),
    ]
    tables = EmbeddingBagCollection(configs, is_weighted=weighted)
    put_batch("in", batch)
    put(**({"in.inverse": inverse} if variable else {}), out=tables(batch).values())
    put(**{name: bag.weight for name, bag in tables.embedding_bags.items()})


def record_table_batched(precision, mode, strides):
    case("table_batched")
    batch = random_batch(3, rows=6, **({"strides": strides} if strides else {"stride": 4}))
    specs = [(6, dim, EmbeddingLocation.HOST, ComputeDevice.CPU) for dim in (4, 8)]
    tables = SplitTableBatchedEmbeddingBagsCodegen(
        specs, feature_table_map=[0, 0, 1], weights_precision=precision, pooling_mode=mode
    )
    for weights in tables.split_embedding_weights():
        weights.copy_(floats(*weights.shape).detach())
    out = tables(
        batch.values(), batch.offsets(), batch.weights(), batch_size_per_feature_per_rank=strides
    )
    put_batch("in", batch)
    put(mean=mode == PoolingMode.MEAN, out=out)
    put(**dict(zip("tu", tables.split_embedding_weights(), strict=True)))


torch.manual_seed(0)
record_keys()
for stagger in (1, 2, 3):
    for stride_per_rank in ([2] * 6, [2, 1, 3, 0, 1, 2], None):
        record_exchange(stagger, stride_per_rank)
for kind in ("block", "keep_ids", "uneven", "total_blocks", "cyclic"):
    record_bucketize(kind)
record_lengths()
record_differentiable()
record_regroup()
for weighted in (False, True):
    for variable in (False, True):
        record_collection(weighted, variable)
record_table_batched(SparseType.FP32, PoolingMode.MEAN, None)
record_table_batched(SparseType.FP16, PoolingMode.SUM, None)
record_table_batched(SparseType.FP32, PoolingMode.SUM, [[2, 1], [0, 3], [1, 1]])
record_sequences()
record_training()
record_attention()
record_embedding_bag_modes()
Path(sys.argv[1]).write_text("\n".join(lines) + "\n")
