"""Calls of FBGEMM's operators and classes, for record.py on the real one and the tests on ours.

A case takes a `Make`, and returns tensors, or lists or dictionaries of them.
"""

import itertools
import random
from functools import partial

import torch
from fbgemm_gpu import split_table_batched_embeddings_ops_inference as inference
from fbgemm_gpu import split_table_batched_embeddings_ops_training as training
from fbgemm_gpu.permute_pooled_embedding_modules_split import PermutePooledEmbeddingsSplit
from fbgemm_gpu.quantize_comm import QuantizedCommCodec
from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType

ops = torch.ops.fbgemm
CASES = {}
UNRECORDED = {}
"""Those that FBGEMM refuses on a CPU, or where it ignores the option there."""
WIDTHS = {"32": torch.int32, "64": torch.int64}


class Make:
    """Inputs that are the same under every version of PyTorch."""

    def __init__(self, device):
        self.device, self.random = device, random.Random(0)

    def tensor(self, values, dtype=None):
        return torch.tensor(values, dtype=dtype, device=self.device)

    def ints(self, count, end, dtype=torch.int64, start=0):
        return self.tensor([self.random.randrange(start, end) for _ in range(count)], dtype)

    def floats(self, *shape, grad=False):
        values = [self.random.randrange(-64, 64) / 32 for _ in range(torch.Size(shape).numel())]
        return self.tensor(values, torch.float32).view(shape).requires_grad_(grad)

    def bags(self, count, dtype=torch.int64):
        """Their lengths, offsets and total."""
        lengths = self.ints(count, 4, dtype)
        offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0).to(dtype)])
        return lengths, offsets, int(offsets[-1])

    def with_gradients(self, results, *inputs):
        results = results if isinstance(results, list) else [results]
        grads = [self.floats(*result.shape) for result in results]
        return [results, list(torch.autograd.grad(results, inputs, grads))]


def case(into=CASES, **choices):
    """Adds a function once for each combination of the choices, which map names to values."""

    def add(function):
        for chosen in itertools.product(*(values.items() for values in choices.values())):
            name = "-".join([function.__name__, *(name for name, _ in chosen)])
            values = dict(zip(choices, (value for _, value in chosen), strict=True))
            into[name] = partial(function, **values)
        return function

    return add


@case(dtype=WIDTHS)
def prefix_sums(make, dtype):
    lengths, offsets, total = make.bags(6, dtype)
    return [
        [ops.asynchronous_complete_cumsum(t) for t in (lengths, lengths.view(2, 3), lengths[:0])],
        ops.asynchronous_inclusive_cumsum(lengths),
        ops.asynchronous_exclusive_cumsum(lengths[::2]),
        ops.offsets_range(offsets[:-1], total),
        ops.lengths_range(lengths),
        ops.segment_sum_csr(1, offsets.int(), make.ints(total, 9, dtype)),
        ops.segment_sum_csr(2, offsets.int(), make.floats(2 * total)),
    ]


@case(dtype=WIDTHS, total={"given": True, "found": False})
def permutes(make, dtype, total):
    lengths, offsets, count = make.bags(12, dtype)
    ids, weights, order = (
        make.ints(count, 99),
        make.floats(count),
        make.tensor([2, 0, 2], torch.int32),
    )
    size = int(lengths.view(4, 3)[order].sum()) if total else None
    of_bags = int(lengths[order].sum()) if total else None
    new_offsets = ops.asynchronous_complete_cumsum(lengths.flip(0).int())
    reversal = make.tensor(range(11, -1, -1), torch.int32)
    return [
        ops.permute_2D_sparse_data(order, lengths.view(4, 3), ids, weights, size),
        ops.permute_2D_sparse_data(order, lengths.view(4, 3), weights, permuted_lengths_sum=size),
        ops.permute_2D_sparse_data_input1D(order, lengths, ids.int(), 3, None, size),
        ops.permute_1D_sparse_data(order, lengths, ids, weights, of_bags),
        ops.expand_into_jagged_permute(reversal, offsets.int(), new_offsets, count),
        ops.invert_permute(make.tensor([2, 0, 1], dtype)),
    ]


@case()
def selections(make):
    lengths, offsets, total = make.bags(5)
    rows, chosen = make.floats(total, 4, grad=True), make.tensor([3, 0, 3, 1])
    selected, new_lengths = ops.jagged_index_select(rows, lengths, chosen)
    inputs = [make.floats(4, 4, grad=True), make.floats(5, 8, grad=True)]
    flat, indices = make.floats(4 * 4 + 5 * 8, grad=True), make.ints(6, 4)
    return [
        make.with_gradients(selected, rows),
        ops.jagged_index_select_2d_forward_v2(
            rows.detach(), chosen, offsets[1:], new_lengths.cumsum(0)
        ),
        make.with_gradients(ops.group_index_select_dim0(inputs, list(indices.view(2, 3))), *inputs),
        [
            make.with_gradients(
                ops.batch_index_select_dim0(flat, indices, [3, 3], [4, 5], [4, 8], swap), flat
            )
            for swap in (False, True)
        ],
        ops.jagged_slice(make.floats(total), lengths, lengths // 2, 1),
    ]


BUCKET_OPTIONS = {
    "plain": lambda make, dtype: {},
    "keep": lambda make, dtype: {"keep_orig_idx": True},
    "keep_some": lambda make, dtype: {"keep_orig_idx_per_feature": make.tensor([True, False])},
    "variable": lambda make, dtype: {
        "batch_size_per_feature": make.tensor([2, 6], dtype),
        "max_B": 6,
    },
    "blocks": lambda make, dtype: {"total_num_blocks": make.tensor([6, 3], dtype)},
    "uneven": lambda make, dtype: {
        "block_bucketize_pos": [make.tensor(ends, dtype) for ends in ([0, 2, 2, 9], [0, 5, 6, 20])]
    },
    "uneven_blocks": lambda make, dtype: {
        "block_bucketize_pos": [make.tensor(ends, dtype) for ends in ([0, 2, 3, 6], [0, 1, 2, 3])],
        "total_num_blocks": make.tensor([6, 3], dtype),
        "block_sizes": make.tensor([0, 0], dtype),
    },
}


@case(dtype=WIDTHS, options=BUCKET_OPTIONS)
def bucketize(make, dtype, options):
    lengths, _, total = make.bags(8, dtype)
    ids, weights = make.ints(total, 30, dtype, start=-4), make.floats(total)
    named = {"block_sizes": make.tensor([3, 7], dtype), "my_size": 3} | options(make, dtype)
    return [
        ops.block_bucketize_sparse_features(lengths, ids, False, False, **named),
        ops.block_bucketize_sparse_features_inference(
            lengths, ids, True, True, weights=weights, return_bucket_mapping=True, **named
        ),
        ops.block_bucketize_sparse_features_2d_weights(
            lengths, ids, False, True, weights=make.floats(total, 2), weights_dim=2, **named
        ),
    ]


@case(dtype=WIDTHS)
def padding(make, dtype):
    _, outer, bags = make.bags(3, dtype)
    lengths, offsets, total = make.bags(bags, dtype)
    rows, dense = make.floats(total, 2, grad=True), make.floats(bags, 3, 2, grad=True)
    return [
        make.with_gradients(ops.jagged_2d_to_dense(rows, offsets, 2), rows),
        make.with_gradients(ops.jagged_to_padded_dense(rows, [outer, offsets], [2, 3], -1.5), rows),
        make.with_gradients(ops.dense_to_jagged(dense, [offsets])[0], dense),
        ops.jagged_to_padded_dense(make.ints(total, 9), [offsets], [2], 7.0),
        ops.jagged_1d_to_dense(make.ints(total, 9, dtype), offsets, 4, -1),
        ops.pack_segments(rows.detach(), lengths, 3),
    ]


@case()
def arithmetic(make):
    _, offsets, total = make.bags(4)
    x, z = make.floats(total, 2, grad=True), make.floats(total, 3, grad=True)
    y, matrices = make.floats(4, 3, 2, grad=True), make.floats(4, 2, 3, grad=True)
    v, levels = make.floats(8, 3, grad=True), [offsets]
    return [
        make.with_gradients(ops.jagged_dense_elementwise_add(x, levels, y), x, y),
        make.with_gradients(ops.jagged_dense_elementwise_add_jagged_output(x, levels, y)[0], x, y),
        make.with_gradients(
            ops.jagged_dense_dense_elementwise_add_jagged_output(x, levels, y, y)[0], x, y
        ),
        make.with_gradients(ops.jagged_dense_elementwise_mul(x, levels, y)[0], x, y),
        make.with_gradients(ops.jagged_softmax(x, offsets, 3)[0], x),
        make.with_gradients(ops.jagged_dense_bmm(x, offsets, matrices, 3)[0], x, matrices),
        make.with_gradients(ops.jagged_jagged_bmm(x, z, offsets, 3), x, z),
        make.with_gradients(ops.batched_dense_vec_jagged_2d_mul(v, x, offsets), v, x),
    ]


@case()
def regrouping(make):
    inputs = [make.floats(2, 3, grad=True), make.floats(2, 3, grad=True)]
    names = [["a", "b"], ["c"]], [[1, 2], [3]], [["a", "c"], ["b", "a"], ["a"]]
    arguments = ops.kt_regroup_arguments(inputs[0], *names)
    permuter = PermutePooledEmbeddingsSplit([2, 1], [1, 0], torch.device(make.device))
    device = inputs[0].device
    return [
        arguments,
        make.with_gradients(ops.permute_multi_embedding(inputs, *arguments), *inputs),
        ops.regroup_keyed_tensor(inputs, *names),
        make.with_gradients(permuter(inputs[0]), inputs[0]),
        ops.merge_pooled_embeddings([one.detach() for one in inputs], 2, device, 1),
        ops.sum_reduce_to_one([one.detach() for one in inputs], device),
    ]


@case(bits={"2": 2, "4": 4, "8": 8})
def quantizing(make, bits):
    rows = make.floats(3, 8)
    codes, wide = (
        ops.FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(rows, bits),
        ops.FloatToFused8BitRowwiseQuantized(rows),
    )
    return [
        [codes, ops.FusedNBitRowwiseQuantizedSBHalfToFloat(codes, bits)],
        [wide, ops.Fused8BitRowwiseQuantizedToFloat(wide)],
        ops.FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(rows.half(), bits),
    ]


CODECS = {
    "fp16": (SparseType.FP16, {"loss_scale": 128.0}),
    "bf16": (SparseType.BF16, {}),
    "int8": (SparseType.INT8, {}),
    "fp8": (SparseType.FP8, {}),
    "mx4": (SparseType.MX4, {}),
}
ROW_CODECS = {
    "fp8_rows": (SparseType.FP8, {"row_dim": 16}),
    "fp8_rows_backward": (SparseType.FP8, {"row_dim": 16, "is_fwd": False}),
}


@case(UNRECORDED, how=ROW_CODECS)
@case(how=CODECS)
def collective_codec(make, how):
    codec = QuantizedCommCodec(how[0], **how[1])
    context = codec.create_context()
    values = make.tensor([make.random.gauss(0, 0.3) for _ in range(128)], torch.float32)
    sent = codec.encode(values.view(4, 32), context)
    return [sent.numel(), codec.calc_quantized_size(128, context), codec.decode(sent, context)]


@case()
def checking_ids(make):
    ids, warning = make.tensor([1, 5, -1, 6, -3, 7]), make.tensor([0])
    ops.bounds_check_indices(make.tensor([5, 7]), ids, make.tensor([0, 1, 3, 3, 6]), 2, warning)
    return [ids, ops.get_infos_metadata(ids, 5, 3), ops.get_infos_metadata(ids, 5, 256)]


SHAPES, TABLE_MAP = [(5, 4), (7, 8)], [0, 1, 1]
POOLINGS = {"sum": training.PoolingMode.SUM, "mean": training.PoolingMode.MEAN}
BATCHES = {"uniform": None, "variable": [[1, 2], [3, 0], [2, 2]]}


def location_of(make):
    on_cpu = make.device == "cpu"
    return (
        training.EmbeddingLocation.HOST if on_cpu else training.EmbeddingLocation.DEVICE,
        training.ComputeDevice.CPU if on_cpu else training.ComputeDevice.CUDA,
    )


def fused_tables(make, shapes=SHAPES, **options):
    specs = [(*shape, *location_of(make)) for shape in shapes]
    tables = training.SplitTableBatchedEmbeddingBagsCodegen(specs, TABLE_MAP, **options)
    for weights in tables.split_embedding_weights():
        weights.copy_(make.floats(*weights.shape))
    return tables


def train(make, tables, strides=None, weighted=False, steps=3):
    results = []
    for _ in range(steps):
        _, offsets, total = make.bags(sum(map(sum, strides)) if strides else 9)
        weights = make.floats(total, grad=True) if weighted else None
        out = tables(make.ints(total, 5), offsets, weights, batch_size_per_feature_per_rank=strides)
        out.backward(make.floats(*out.shape))
        results += [out, weights.grad if weighted else None]
    return [results, tables.split_embedding_weights()]


DECAY = training.WeightDecayMode
ROWWISE = {"optimizer": EmbOptimType.EXACT_ROWWISE_ADAGRAD, "eps": 0.01}
OPTIMIZERS = {
    "sgd": {},
    "clipped": {"gradient_clipping": True, "max_gradient": 0.5},
    "adagrad": {"optimizer": EmbOptimType.EXACT_ADAGRAD, "eps": 0.01},
    "rowwise": ROWWISE,
}
GPU_OPTIMIZERS = {
    name.lower(): {"optimizer": EmbOptimType[name], "eps": 0.01, "weight_decay": 0.1}
    for name in ("ADAM", "PARTIAL_ROWWISE_ADAM", "LAMB", "PARTIAL_ROWWISE_LAMB")
} | {
    "max_norm": ROWWISE | {"max_norm": 1.5},
    "l2": ROWWISE | {"weight_decay": 0.1, "weight_decay_mode": DECAY.L2},
    "decoupled": ROWWISE | {"weight_decay": 0.1, "weight_decay_mode": DECAY.DECOUPLE},
}


@case(UNRECORDED, options=GPU_OPTIMIZERS)
@case(options=OPTIMIZERS)
def fused_optimizers(make, options):
    tables = fused_tables(make, learning_rate=0.25, **options)
    first = [[table.clone() for table in train(make, tables)[1]]]
    tables.set_learning_rate(0.5)
    saved = sorted(key for key in tables.state_dict() if key.startswith(("weights", "mom", "iter")))
    return [first, train(make, tables), tables.get_optimizer_state(), saved]


@case(pooling=POOLINGS, strides=BATCHES)
def fused_lookups(make, pooling, strides):
    tables = fused_tables(make, learning_rate=0.25, pooling_mode=pooling)
    return train(make, tables, strides, weighted=pooling == training.PoolingMode.SUM)


@case(UNRECORDED, pooling=POOLINGS, strides={"variable": BATCHES["variable"]})
@case(pooling=POOLINGS, strides={"uniform": None})
def dense_lookups(make, pooling, strides):
    tables = training.DenseTableBatchedEmbeddingBagsCodegen(
        SHAPES, TABLE_MAP, pooling_mode=pooling, use_cpu=make.device == "cpu"
    )
    tables.weights.data.copy_(make.floats(76))
    weighted = pooling == training.PoolingMode.SUM
    return [train(make, tables, strides, weighted), tables.weights.grad]


@case()
def frozen_weights(make):
    _, offsets, total = make.bags(9)
    weights = make.floats(total, grad=True)
    wanted = make.tensor([1, 0, 1], torch.int32)
    fused_tables(make)(make.ints(total, 5), offsets, weights, wanted).sum().backward()
    return weights.grad


def quantized_tables(make, row_type, **options):
    specs = [(name, 5, 16, row_type, location_of(make)[0]) for name in "ab"]
    tables = inference.IntNBitTableBatchedEmbeddingBagsCodegen(
        specs, TABLE_MAP, device=make.device, **options
    )
    tables.initialize_weights()
    for codes, scales in tables.split_embedding_weights():
        if scales is None:
            codes.copy_(make.floats(5, 16).to(row_type.as_dtype()).view(torch.uint8))
        else:
            codes.copy_(make.ints(codes.numel(), 256).view_as(codes))
            scales.copy_((make.floats(5, 2) / 16).half().view(torch.uint8))
    return tables


@case(
    row_type={name.lower(): SparseType[name] for name in ("FP32", "FP16", "INT8", "INT4", "INT2")},
    pooling=POOLINGS | {"none": training.PoolingMode.NONE},
)
def quantized_lookups(make, row_type, pooling):
    tables = quantized_tables(
        make, row_type, pooling_mode=pooling, row_alignment=16, output_dtype=SparseType.FP32
    )
    _, offsets, total = make.bags(3, torch.int32)
    weights = make.floats(total) if pooling == training.PoolingMode.SUM else None
    parts = [tables.split_embedding_weights_with_scale_bias(mode)[1] for mode in range(3)]
    shapes = [[None if one is None else list(one.shape) for one in part] for part in parts]
    out = tables(make.ints(total, 5, torch.int32), offsets, weights)
    return [out, shapes, tables.weights_physical_offsets]


@case()
def state_dicts(make):
    dense = training.DenseTableBatchedEmbeddingBagsCodegen(SHAPES, TABLE_MAP, use_cpu=True)
    dense.weights.data.zero_()
    make = Make("cpu")
    modules = [fused_tables(make, **OPTIMIZERS[name]) for name in ("sgd", "adagrad", "rowwise")]
    return [
        dict(one.state_dict()) for one in (*modules, dense, quantized_tables(make, SparseType.INT4))
    ]


@case(UNRECORDED)
def fused_sequences(make):
    tables = fused_tables(
        make, [(5, 8), (7, 8)], pooling_mode=training.PoolingMode.NONE, learning_rate=0.25
    )
    return train(make, tables)


@case(UNRECORDED)
def selecting_samples(make):
    lengths, offsets, total = make.bags(8)
    ids, weights, samples = make.ints(total, 99), make.floats(total), make.tensor([3, 0, 3])
    return ops.keyed_jagged_index_select_dim1(ids, lengths, offsets, samples, 4, weights)


@case(UNRECORDED)
def distinct_ids(make):
    _, offsets, total = make.bags(12)
    tables = make.tensor([0, 0, 5, 12]), make.tensor([0, 2, 2, 3])
    return ops.jagged_unique_indices(*tables, offsets, make.ints(total, 5))


@case(UNRECORDED, strides=BATCHES)
def sorting_by_row(make, strides):
    from fbgemm_gpu.split_table_batched_embeddings_ops_training_common import generate_vbe_metadata

    _, offsets, total = make.bags(10 if strides else 9)
    starts = infos = None
    if strides:
        dims = torch.tensor([4, 8, 8])
        batch = generate_vbe_metadata(offsets, strides, POOLINGS["sum"], dims, offsets.device)
        starts, infos = ops.generate_vbe_metadata(
            *(batch.B_offsets, batch.B_offsets_rank_per_feature, batch.output_offsets_feature_rank),
            *(make.tensor([0, 4, 12, 20], torch.int32), 8, False, batch.max_B_feature_rank, 26, 10),
        )
    *whole, rows, lengths, runs, ends = ops.transpose_embedding_input(
        make.tensor([0, 5, 5, 12]), 4, make.ints(total, 5), offsets, False, infos, 26, 2**26 - 1
    )
    return [
        starts,
        infos,
        whole,
        runs,
        rows[: int(runs)],
        lengths[: int(runs)],
        ends[: int(runs) + 1],
    ]
