"""The dist/ cases: a sharded step on two ranks, beside TorchRec over gloo; deduplication; and
the planner.

main.py starts this file under mpirun, with a case's name, a folder for its result, the number of
the widest instruction set and the time limit.
"""

import functools
import json
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

import torch
import torch.distributed as dist
import torchrec
from torchrec.distributed import sharding_plan
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder

from cpu.inputs.workloads import MLPERF, Batches, Shape, Workload, draw_batch
from harness import native
from harness.contest import Contest, Row, between_builds, keep_freed_memory, measure
from harness.turns import LEAST_TURNS, Call, Turns

RANKS, RATE = 2, 0.01


def balanced_owners(shape: Shape) -> list[int]:
    loads, owners = [0] * RANKS, [0] * len(shape.rows)
    for t in sorted(range(len(owners)), key=lambda t: -shape.lengths[t]):
        owners[t] = loads.index(min(loads))
        loads[owners[t]] += shape.lengths[t] + 2
    return owners


def torchrec_step(
    shape: Shape, owners: list[int], row: torch.Tensor, batches: Batches, grad: torch.Tensor
) -> Call:
    keys = [f"feature_{t}" for t in range(len(owners))]
    configs = [
        torchrec.EmbeddingBagConfig(rows, dim, key, feature_names=[key])
        for key, rows, dim in zip(keys, shape.rows, shape.dims, strict=True)
    ]
    tables = torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))
    sharder = EmbeddingBagCollectionSharder(fused_params={"learning_rate": RATE})
    layout = {
        key: sharding_plan.row_wise() if owner < 0 else sharding_plan.table_wise(owner)
        for key, owner in zip(keys, owners, strict=True)
    }
    plan = sharding_plan.construct_module_sharding_plan(
        tables, layout, sharder, RANKS, RANKS, "cpu"
    )
    for table in plan.values():
        table.compute_kernel = "fused"  # on a CPU the default is autograd's dense gradient
    torchrec.distributed.comm_ops.set_gradient_division(False)
    model = sharder.shard(
        tables,
        plan,
        torchrec.distributed.ShardingEnv.from_process_group(dist.group.WORLD),
        torch.device("cpu"),
    )
    for weight in model.state_dict().values():
        for shard in weight.local_shards():
            shard.tensor.copy_(row)

    @functools.cache
    def gradient_for(order: tuple[str, ...]) -> torch.Tensor:
        """TorchRec orders its columns by owner. Putting them in order is not timed."""
        parts = dict(zip(keys, grad.split(shape.dims, 1), strict=True))
        return torch.cat([parts[key] for key in order], 1)

    def step(i: int) -> list[torch.Tensor]:
        ids, offsets = batches[i]
        pooled = model(torchrec.KeyedJaggedTensor(keys, ids, offsets=offsets)).wait()
        pooled.values().backward(gradient_for(tuple(pooled.keys())))
        return [pooled[key] for key in keys]

    return step


def least_bytes(shape: Shape, owners: list[int], rank: int) -> float:
    """Ids of 4 bytes, and a row of floats each way for each bag that has ids on the other rank."""
    total = 0.0
    for length, dim, owner in zip(shape.lengths, shape.dims, owners, strict=True):
        away = length / 2 if owner < 0 else length * (owner != rank)
        total += 4 * away + 4 * dim * (2 * (1 - 0.5**length) if owner < 0 else 1)
    return total * shape.batch_size


def shared_clock() -> float:
    """The time at which the last rank got here."""
    now = torch.tensor(time.perf_counter(), dtype=torch.float64)
    dist.all_reduce(now, dist.ReduceOp.MAX)
    return float(now)


def sharded_step(row_wise: bool, rank: int, seconds: float) -> Row:
    shape = replace(MLPERF, batch_size=MLPERF.batch_size // RANKS)
    owners = [-1] * len(shape.rows) if row_wise else balanced_owners(shape)
    torch.manual_seed(rank)
    batches, row = [draw_batch(shape) for _ in range(4)], torch.linspace(-1, 1, shape.dims[0])
    size = (shape.batch_size, sum(shape.dims))
    out, grad = native.empty(size, torch.float32), torch.randint(-32, 33, size) / 64
    workload = Workload(shape, [row] * len(owners), batches)
    arguments = ("sharded_step", workload, torch.tensor(owners), out, grad)
    if native.OTHER:  # which goes first, since it may insist on starting MPI
        other: Call = native.Job(*arguments, library=native.OTHER)
        contest = Contest([native.Job(*arguments)], {"other build": other}, inputs=len(batches))
        return measure(contest, seconds, shared_clock)
    ours = native.Job(*arguments)
    peer = torchrec_step(shape, owners, row, batches, grad)
    for _ in range(2):  # the second lookup shows the first step
        native.call("take_bytes_sent")
        ours(0)
        torch.testing.assert_close(torch.cat(peer(0), 1), out, rtol=1e-4, atol=1e-4)
    sent = native.call("take_bytes_sent")

    # The limit: each rank steps whole tables with its own samples, and nothing travels.
    whole = [native.empty((rows, len(row)), row.dtype).zero_() for rows in shape.rows]
    alone = native.Job("step", Workload(shape, whole, batches), False, out, grad)
    contest = Contest([ours], {"torchrec_gloo": peer}, [alone], len(batches))
    result = measure(contest, seconds, shared_clock)
    return result | {"bytes_sent": sent, "least_bytes": least_bytes(shape, owners, rank)}


def deduplication(uniform: bool, rank: int, seconds: float) -> Row:
    """A sequence's lookup and step, beside the same without the option."""
    rows, dim, count = 1_000_000, 128, 65536
    torch.manual_seed(rank)
    shape = Shape([rows], [dim], [1], count, power_law=not uniform)
    ids, grad = native.addresses([draw_batch(shape)[0] for _ in range(4)]), torch.randn(count, dim)
    outs, sent = torch.empty(2, dim), []
    jobs = [native.Job("sequence_step", on, rows, dim, ids, count, outs[on], grad) for on in (0, 1)]
    for job in jobs:
        job(0)
        native.call("take_bytes_sent")
        job(0)
        sent.append(native.call("take_bytes_sent"))
    torch.testing.assert_close(outs[0], outs[1], rtol=1e-3, atol=1e-4)
    contest = Contest([jobs[1]], {"every_id": jobs[0]}, inputs=len(ids))
    return measure(contest, seconds, shared_clock) | {"share_of_bytes": sent[1] / sent[0]}


def planner(seconds: float) -> Row:
    torch.manual_seed(0)
    rows, dims = (10 ** (1 + 7 * torch.rand(1000))).long(), 2 ** torch.randint(4, 9, (1000,))
    job = native.Job("plan", 1000, rows, dims, torch.randint(1, 101, (1000,)), 1024)
    if native.OTHER:
        return measure(between_builds(Contest([job], {})), seconds, shared_clock)
    turns = Turns([job], 1, shared_clock)
    for _ in range(LEAST_TURNS):
        turns.take()
    return {"seconds": turns.median(0)}


def main() -> None:
    name, folder, seconds = sys.argv[1], Path(sys.argv[2]), float(sys.argv[4])
    rank = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["PMI_RANK"])
    keep_freed_memory()
    native.set_executor(1, int(sys.argv[3]))
    torch.set_num_threads(1)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=RANKS)
    if "plan" in name:
        result = planner(seconds)
    elif "deduplicate" in name:
        result = deduplication("uniform" in name, rank, seconds)
    else:
        result = sharded_step("row_wise" in name, rank, seconds)
    if rank == 0:
        (folder / "result.json").write_text(json.dumps(result))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
