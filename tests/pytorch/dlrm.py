"""An ordinary TorchRec program, which knows nothing of jagged. Rank 0 prints its results as JSON.

    torchrun --nproc-per-node 2 [-m jagged_torch] dlrm.py CRITEO.tsv

It trains DLRM-DCNv2 under each sharding, and then infers under autocast, compiled, and quantized.
"""

import json
import math
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torchrec
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec.datasets.utils import Batch
from torchrec.distributed import DistributedModelParallel, TrainPipelineSparseDist
from torchrec.distributed import sharding_plan as plans
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.types import ShardingPlan
from torchrec.inference.modules import quantize_embeddings
from torchrec.models.dlrm import DLRM_DCN, DLRMTrain
from torchrec.optim.optimizers import in_backward_optimizer_filter

ROWS, DIM, SAMPLES, STEPS = 1000, 16, 128, 8
KEYS = [f"C{number}" for number in range(1, 27)]
RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
DEVICE = torch.device(f"cuda:{RANK}" if torch.cuda.device_count() >= RANKS else "cpu")
EVERY_RANK = list(range(RANKS))
SHARDINGS = {
    "table_wise": lambda table: plans.table_wise(rank=table % RANKS),
    "row_wise": lambda table: plans.row_wise(),
    "column_wise": lambda table: plans.column_wise(ranks=[0, RANKS - 1]),
    "table_row_wise": lambda table: plans.table_row_wise(host_index=0),
    "data_parallel": lambda table: plans.data_parallel(),
}


def read_batches(path):
    """An empty cell is an empty bag."""
    lines = Path(path).read_text().splitlines()[RANK::RANKS]
    for step in range(STEPS):
        rows = [line.split("\t") for line in lines[step * SAMPLES : (step + 1) * SAMPLES]]
        dense = [[math.log1p(max(int(cell or 0), 0)) for cell in row[1:14]] for row in rows]
        cells = [row[14 + key] for key in range(len(KEYS)) for row in rows]
        ids = torch.tensor([int(cell, 16) % ROWS for cell in cells if cell])
        lengths = torch.tensor([int(cell != "") for cell in cells], dtype=torch.int32)
        sparse = torchrec.KeyedJaggedTensor(KEYS, ids, lengths=lengths)
        yield Batch(torch.tensor(dense), sparse, torch.tensor([int(row[0]) for row in rows]))


def draw_weights(weights):
    """On the host, so that every device starts from the same ones."""
    generator = torch.Generator().manual_seed(RANK)
    drawn = torch.empty(weights.shape).uniform_(-0.03, 0.03, generator=generator)
    return weights.detach().copy_(drawn)


def make_model(device):
    torch.manual_seed(0)
    configs = [
        torchrec.EmbeddingBagConfig(
            name=key,
            embedding_dim=DIM,
            num_embeddings=ROWS,
            feature_names=[key],
            init_fn=draw_weights,
        )
        for key in KEYS
    ]
    tables = torchrec.EmbeddingBagCollection(configs, device=torch.device(device))
    return DLRMTrain(DLRM_DCN(tables, 13, [32, DIM], [32, 1], 2, 8))


def train(batches, sharding):
    model = make_model("meta")
    tables = model.model.sparse_arch.embedding_bag_collection
    rule = torch.optim.SGD if sharding == "data_parallel" else torchrec.optim.RowWiseAdagrad
    _apply_optimizer_in_backward(rule, tables.parameters(), {"lr": 0.1})
    sharder = EmbeddingBagCollectionSharder()
    choices = {key: SHARDINGS[sharding](table) for table, key in enumerate(KEYS)}
    plan = plans.construct_module_sharding_plan(tables, choices, sharder, RANKS, RANKS, DEVICE.type)
    plan = ShardingPlan({"model.sparse_arch.embedding_bag_collection": plan})
    model = DistributedModelParallel(model, device=DEVICE, plan=plan, sharders=[sharder])
    dense = [one for _, one in in_backward_optimizer_filter(model.named_parameters())]
    pipeline = TrainPipelineSparseDist(model, torch.optim.SGD(dense, lr=0.1), DEVICE)
    remaining = iter(batches)
    losses = [pipeline.progress(remaining)[0].item() for _ in batches]
    return pipeline.detach(), losses


def infer(sharded, batch):
    def logits(model):
        return model(batch)[1][1][:8].float().tolist()

    results = {}
    with torch.no_grad():
        for dtype in (torch.float16, torch.bfloat16):
            with torch.autocast(DEVICE.type, dtype):
                results[str(dtype)] = logits(sharded)
        whole = make_model("cpu")
        whole.to(DEVICE)
        results["quantized"] = logits(quantize_embeddings(whole, torch.qint8, False))
        compiled = torch.compile(whole.model)
        reordered = torch.compile(lambda features: features.permute(list(range(26))[::-1]))
        results["compiled"] = compiled(batch.dense_features, reordered(batch.sparse_features))[
            :8, 0
        ].tolist()
    return results


if __name__ == "__main__":
    if DEVICE.type == "cuda":
        torch.cuda.set_device(DEVICE)
    dist.init_process_group("nccl" if DEVICE.type == "cuda" else "gloo")
    batches, results = list(read_batches(sys.argv[1])), {}
    for sharding in SHARDINGS:
        model, results[sharding] = train(batches, sharding)
        if sharding == "table_wise":
            results |= infer(model, batches[0].to(DEVICE))
    if RANK == 0:
        print(json.dumps(results))
    dist.destroy_process_group()
