"""The TorchRec program of the torchrec/ cases. It is the same on jagged and on the real FBGEMM.

It builds the case that it is given, and prints a digest of its result. Then for each line of
"threads repeats" it prints the seconds that so many calls took.
"""

import itertools
import json
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
import torchrec
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from torchrec.distributed import sharding_plan
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.quant.embedding_modules import EmbeddingBagCollection as QuantizedCollection

from cpu.inputs.workloads import MLPERF, Shape, draw_batch, fill_randomly, prefix_sums
from harness.contest import keep_freed_memory

Work = Callable[[], Any]
KEYS = [f"feature_{t}" for t in range(len(MLPERF.rows))]
ops = torch.ops.fbgemm


def configs(shape: Shape, **options: Any) -> list[Any]:
    return [
        torchrec.EmbeddingBagConfig(rows, dim, key, feature_names=[key], **options)
        for key, rows, dim in zip(KEYS, shape.rows, shape.dims, strict=True)
    ]


def batches(shape: Shape) -> Callable[[], Any]:
    drawn = itertools.cycle([draw_batch(shape) for _ in range(4)])
    lengths = torch.tensor(shape.lengths, dtype=torch.int32).repeat_interleave(shape.batch_size)
    return lambda: torchrec.KeyedJaggedTensor(KEYS, next(drawn)[0], lengths=lengths)


def training_step(optimizer: EmbOptimType, shape: Shape = MLPERF) -> Work:
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    tables = torchrec.EmbeddingBagCollection(configs(shape), device=torch.device("meta"))
    sharder = EmbeddingBagCollectionSharder(fused_params={"optimizer": optimizer})
    layout = {key: sharding_plan.table_wise(0, compute_kernel="fused") for key in KEYS}
    plan = sharding_plan.construct_module_sharding_plan(tables, layout, sharder, 1, 1, "cpu")
    ranks = torchrec.distributed.ShardingEnv.from_process_group(dist.group.WORLD)
    model = sharder.shard(tables, plan, ranks, torch.device("cpu"))
    draw, grad = batches(shape), torch.randn(shape.batch_size, sum(shape.dims))

    def step() -> Any:
        pooled = model(draw()).wait().values()
        pooled.backward(grad)
        return pooled

    return step


def inference(bits: int, shape: Shape = MLPERF) -> Work:
    weights = {}
    for key, rows, dim in zip(KEYS, shape.rows, shape.dims, strict=True):
        fill_randomly((table := torch.empty(rows, dim)).view(-1))
        coded = ops.FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(table, bits)
        weights[key] = coded[:, :-4], coded[:, -4:]
    tables = configs(shape, data_type=torchrec.DataType[f"INT{bits}"])
    model = QuantizedCollection(
        tables, False, torch.device("cpu"), table_name_to_quantized_weights=weights
    )
    draw = batches(shape)
    return lambda: model(draw()).values()


def operator_calls(shape: Shape = MLPERF) -> dict[str, Work]:
    """Each on the ids, lengths or pooled rows of one batch, or on a history of up to 27 rows."""
    ids, offsets = draw_batch(shape)
    samples, keys, total, dim = shape.batch_size, len(KEYS), len(ids), shape.dims[0]
    lengths, offsets = offsets.diff().int(), offsets.int()
    order, of_bags = torch.randperm(keys).int(), torch.randperm(len(lengths)).int()
    new_offsets = prefix_sums(lengths[of_bags]).int()
    blocks = (torch.tensor(shape.rows) + 7) // 8
    pooled, columns = torch.randn(samples, keys * dim), prefix_sums(shape.dims)
    names = [KEYS], [shape.dims], [KEYS[::2], KEYS[1::2]]
    regrouping = ops.kt_regroup_arguments(pooled, *names)
    by_key, inverse = list(torch.randn(keys, samples, dim)), torch.randint(samples, (keys, samples))
    sizes = [samples] * keys, [samples] * keys, shape.dims

    longest = 27
    history = prefix_sums(torch.randint(longest + 1, (samples,)))
    rows, dense = torch.randn(int(history[-1]), dim), torch.randn(samples, longest, dim)
    matrices, vectors = torch.randn(samples, dim, 16), torch.randn(samples, longest)
    narrow, chosen = rows[:, :16].contiguous(), torch.randperm(samples)
    calls: dict[str, tuple[Any, ...]] = {
        "asynchronous_complete_cumsum": (lengths,),
        "asynchronous_inclusive_cumsum": (lengths,),
        "asynchronous_exclusive_cumsum": (lengths,),
        "offsets_range": (offsets[:-1], total),
        "segment_sum_csr": (1, (torch.arange(keys + 1) * samples).int(), lengths),
        "invert_permute": (torch.randperm(total),),
        "permute_2D_sparse_data": (order, lengths.view(keys, -1), ids, None, total),
        "permute_1D_sparse_data": (of_bags, lengths, ids, None, total),
        "expand_into_jagged_permute": (of_bags, offsets, new_offsets, total),
        "block_bucketize_sparse_features": (lengths, ids, False, False, blocks, 8),
        "permute_pooled_embs_auto_grad": (pooled, columns, order.long(), columns, order.argsort()),
        "permute_multi_embedding": ([pooled], *regrouping),
        "regroup_keyed_tensor": ([pooled], *names),
        "group_index_select_dim0": (by_key, list(inverse)),
        "batch_index_select_dim0": (pooled.view(-1), inverse.view(-1), *sizes, True),
        "jagged_index_select": (rows, history.diff(), chosen),
        "jagged_to_padded_dense": (rows, [history], [longest]),
        "dense_to_jagged": (dense, [history], len(rows)),
        "jagged_dense_elementwise_add": (rows, [history], dense),
        "jagged_dense_elementwise_add_jagged_output": (rows, [history], dense),
        "jagged_dense_elementwise_mul": (rows, [history], dense),
        "jagged_softmax": (rows, history, longest),
        "jagged_dense_bmm": (rows, history, matrices, longest),
        "jagged_jagged_bmm": (rows, narrow, history, longest),
        "batched_dense_vec_jagged_2d_mul": (vectors, rows, history),
        "FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf": (rows, 8),
    }
    return {name: partial(getattr(ops, name), *arguments) for name, arguments in calls.items()}


ONE_ROW = replace(MLPERF.idle(), lengths=[0] * len(KEYS))
JOBS: dict[str, Callable[[], Work]] = {
    "step_sgd": partial(training_step, EmbOptimType.EXACT_SGD),
    "step_rowwise_adagrad": partial(training_step, EmbOptimType.EXACT_ROWWISE_ADAGRAD),
    "inference_int8": partial(inference, 8),
    "inference_int4": partial(inference, 4),
    "empty_step": partial(training_step, EmbOptimType.EXACT_SGD, ONE_ROW),
    "empty_inference": partial(inference, 8, ONE_ROW),
    "empty_cumsum": lambda: partial(ops.asynchronous_complete_cumsum, torch.zeros(0).int()),
}


def case_names() -> list[str]:
    return [*JOBS, *(f"op_{name}" for name in operator_calls(MLPERF.idle()))]


def digest(result: Any) -> list[float]:
    """Sums under uneven weights, so that order counts."""
    if isinstance(result, list | tuple):
        return [number for item in result if item is not None for number in digest(item)]
    weights = torch.arange(result.numel()) % 101 + 1
    return [float((result.detach().flatten().double().abs() * weights).sum())]


def main(case: str) -> None:
    keep_freed_memory()
    torch.manual_seed(0)
    work = JOBS[case]() if case in JOBS else operator_calls()[case.removeprefix("op_")]
    results = [work() for _ in range(5)]  # the last looks up what the first has trained
    print(json.dumps(digest(results[-1])), flush=True)
    del results
    for line in sys.stdin:
        threads, repeats = map(int, line.split())
        torch.set_num_threads(threads)
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
