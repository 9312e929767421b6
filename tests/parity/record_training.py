"""Records sequence lookup, and 20 steps of each optimizer, for training_test.cpp to replay."""

import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation, PoolingMode
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    ComputeDevice,
    SplitTableBatchedEmbeddingBagsCodegen,
    WeightDecayMode,
)
from recording import case, floats, put, put_batch, random_batch
from torchrec import EmbeddingCollection, EmbeddingConfig

ROWS, DIMS, TABLE_OF = 12, (4, 8), (0, 0, 1, 1)
RATE, BETAS, EPSILON, DECAY, MOMENTUM, TRUST = 0.05, (0.9, 0.99), 1e-3, 0.1, 0.9, 0.2


def record_sequences():
    case("sequences")
    batch = random_batch(3, stride=3, rows=6, weighted=False)
    tables = EmbeddingCollection(
        [
            EmbeddingConfig(name=name, num_embeddings=6, embedding_dim=4, feature_names=keys)
            for name, keys in [("t", ["k2", "k0"]), ("u", ["k0"])]
        ]
    )
    out = tables(batch)
    assert list(out) == ["k2", "k0@t", "k0@u"]
    values = torch.cat([part.values() for part in out.values()])
    grad = floats(*values.shape).detach()
    values.backward(grad)
    put_batch("in", batch)
    put(out=values, lengths=torch.cat([part.lengths() for part in out.values()]), grad=grad)
    for name, table in tables.embeddings.items():
        put(**{name: table.weight, f"{name}.after": table.weight - table.weight.grad})


def put_results(weights, states, mean=False):
    put(mean=mean)
    for name, table, own in zip("tu", weights, states, strict=True):
        put(**{name: table}, **{f"{name}.state{i}": state for i, state in enumerate(own)})


def record_fbgemm(name, start, steps, optimizer, mean=False, **settings):
    """Each table has two features: with one, the CPU's row-wise Adagrad ignores weight decay."""
    tables = SplitTableBatchedEmbeddingBagsCodegen(
        [(ROWS, dim, EmbeddingLocation.HOST, ComputeDevice.CPU) for dim in DIMS],
        feature_table_map=list(TABLE_OF),
        optimizer=optimizer,
        learning_rate=RATE,
        eps=EPSILON,
        pooling_mode=PoolingMode.MEAN if mean else PoolingMode.SUM,
        **settings,
    )
    for weights, given in zip(tables.split_embedding_weights(), start, strict=True):
        weights.copy_(given)
    for batch, grad in steps:
        id_weights = None if mean else batch.weights().clone().requires_grad_()
        tables(batch.values(), batch.offsets(), id_weights).backward(grad.clone())
    case(name)
    stateless = optimizer == EmbOptimType.EXACT_SGD
    states = [[], []] if stateless else tables.split_optimizer_states()
    put_results(tables.split_embedding_weights(), states, mean)


def adam(w, g, state, t):
    """PyTorch's own AdamW."""
    w.grad = g
    optimizer = torch.optim.AdamW([w], RATE, BETAS, EPSILON, DECAY)
    optimizer.state[w] = {
        "step": torch.tensor(t - 1.0),
        "exp_avg": state[0],
        "exp_avg_sq": state[1],
    }
    optimizer.step()


def adam_direction(w, g, state, t):
    """The rest are not in torch.optim, so these are their published formulas."""
    m, v = state
    m.lerp_(g, 1 - BETAS[0])
    v.lerp_(g.square().mean(1, keepdim=True) if v.shape[1] == 1 else g.square(), 1 - BETAS[1])
    return m / (1 - BETAS[0] ** t) / ((v / (1 - BETAS[1] ** t)).sqrt() + EPSILON) + DECAY * w


def norm(rows):
    return rows.norm(dim=1, keepdim=True)


def partial_rowwise_adam(w, g, state, t):
    w -= RATE * adam_direction(w, g, state, t)


def lamb(w, g, state, t):
    direction = adam_direction(w, g, state, t)
    w -= RATE * norm(w) / norm(direction) * direction


def lars(w, g, state, _t):
    ratio = torch.where(norm(g) > 0, TRUST * norm(w) / (norm(g) + DECAY * norm(w)), 1)
    w -= state[0].mul_(MOMENTUM).add_(RATE * ratio * (g + DECAY * w))


def record_pytorch(rule, start, steps, state_widths):
    """Gradients come from autograd, and `rule` gets the rows that a batch touched."""
    tables = [given.clone().requires_grad_() for given in start]
    states = [[torch.zeros(ROWS, width or dim) for width in state_widths] for dim in DIMS]
    for t, (batch, grad) in enumerate(steps, 1):
        bags = [batch[key] for key in batch.keys()]  # noqa: SIM118
        id_weights = [bag.weights().clone().requires_grad_() for bag in bags]
        pooled = [
            torch.nn.functional.embedding_bag(
                bag.values(), tables[table], bag.offsets()[:-1], mode="sum", per_sample_weights=own
            )
            for bag, table, own in zip(bags, TABLE_OF, id_weights, strict=True)
        ]
        torch.cat(pooled, 1).backward(grad)
        for number, table in enumerate(tables):
            rows = torch.cat([bags[2 * number].values(), bags[2 * number + 1].values()]).unique()
            w, own = table.detach()[rows], [state[rows] for state in states[number]]
            rule(w, table.grad[rows], own, t)
            for whole, part in zip([table.data, *states[number]], [w, *own], strict=True):
                whole[rows] = part
            table.grad = None
    case(rule.__name__)
    put_results(tables, states)
    put(grad_weights=torch.cat([own.grad for own in id_weights]))


def record_training():
    case("training_start")
    start = [floats(ROWS, dim).detach() for dim in DIMS]
    put(t=start[0], u=start[1])
    steps = [(random_batch(4, stride=2, rows=ROWS), floats(2, 24).detach()) for _ in range(20)]
    for batch, grad in steps:
        case("training_step")
        put_batch("in", batch)
        put(grad=grad)

    sgd, rowwise = EmbOptimType.EXACT_SGD, EmbOptimType.EXACT_ROWWISE_ADAGRAD
    record_fbgemm("sgd", start, steps, sgd)
    record_fbgemm("sgd_mean", start, steps, sgd, mean=True)
    record_fbgemm("sgd_clipped", start, steps, sgd, gradient_clipping=True, max_gradient=0.75)
    record_fbgemm("adagrad", start, steps, EmbOptimType.EXACT_ADAGRAD)
    record_fbgemm("rowwise_adagrad", start, steps, rowwise)
    for name, mode in [("l2", WeightDecayMode.L2), ("decoupled", WeightDecayMode.DECOUPLE)]:
        settings = {"weight_decay": DECAY, "weight_decay_mode": mode}
        record_fbgemm(f"rowwise_adagrad_{name}", start, steps, rowwise, **settings)
    record_pytorch(adam, start, steps, [None, None])
    record_pytorch(partial_rowwise_adam, start, steps, [None, 1])
    record_pytorch(lamb, start, steps, [None, None])
    record_pytorch(lars, start, steps, [None])
