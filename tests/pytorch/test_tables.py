"""What the table classes do beyond FBGEMM's CPU build, and where they differ from it."""

import copy
import pickle
import threading
import warnings

import pytest
import torch
from cases import (
    BATCHES,
    GPU_OPTIMIZERS,
    SHAPES,
    TABLE_MAP,
    Make,
    fused_tables,
    quantized_tables,
    train,
    training,
)
from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType
from fbgemm_gpu.tbe.ssd import SSDTableBatchedEmbeddingBags
from jagged_torch.kernels import kernel, sessions

RATE, DECAY, EPS = 0.1, 0.01, 1e-3


def one_id_each(make, ids=(1, 2, 3)):
    return make.tensor(ids), make.tensor([0, 1, 2, 3])


def model_step(name, w, g, state, step):
    """One row's, in plain PyTorch."""
    if name == "LARS_SGD":
        ratio = 0.001 * w.norm() / (g.norm() + DECAY * w.norm())
        state["m"] = 0.9 * state["m"] + RATE * ratio * (g + DECAY * w)
        return w - state["m"]
    state["m"] = 0.9 * state["m"] + 0.1 * g
    state["v"] = 0.999 * state["v"] + 0.001 * ((g * g).mean() if "PARTIAL" in name else g * g)
    root = (state["v"] / (1 - 0.999**step)).sqrt()
    direction = state["m"] / (1 - 0.9**step) / (root + EPS) + DECAY * w
    return w - RATE * direction * (w.norm() / direction.norm() if "LAMB" in name else 1)


@pytest.mark.parametrize(
    "name", ["ADAM", "PARTIAL_ROWWISE_ADAM", "LAMB", "PARTIAL_ROWWISE_LAMB", "LARS_SGD"]
)
def test_a_rule_follows_its_formula_across_a_reload(device, name):
    make, state = Make(device), {"m": 0, "v": 0}
    options = {
        "optimizer": EmbOptimType[name],
        "learning_rate": RATE,
        "weight_decay": DECAY,
        "eps": EPS,
    }
    tables = fused_tables(make, **options)
    row = tables.split_embedding_weights()[1][3].double()
    for step in (1, 2, 3):
        grad = make.floats(1, 20)
        tables(*one_id_each(make)).backward(grad)
        row = model_step(name, row, grad[0, 12:].double(), state, step)
        saved, tables = tables.state_dict(), fused_tables(make, **options)
        tables.load_state_dict(saved)
    torch.testing.assert_close(tables.split_embedding_weights()[1][3], row.float())
    torch.testing.assert_close(tables.split_optimizer_states()[1][0][3], state["m"].float())


@pytest.mark.parametrize("name", ["l2", "decoupled", "max_norm"])
def test_rowwise_adagrad_decays_and_shrinks_rows(device, name):
    make = Make(device)
    tables = fused_tables(make, learning_rate=0.5, **GPU_OPTIMIZERS[name])
    w, grad = tables.split_embedding_weights()[1][3].clone(), make.floats(1, 20)
    tables(*one_id_each(make)).backward(grad)
    g = grad[0, 12:] + (0.1 * w if name == "l2" else 0)
    w = w * (0.95 if name == "decoupled" else 1) - 0.5 * g / (g.square().mean().sqrt() + 0.01)
    torch.testing.assert_close(
        tables.split_embedding_weights()[1][3], w * 1.5 / w.norm() if name == "max_norm" else w
    )


def test_dense_tables_take_a_variable_batch_as_fused_ones_do(device):
    fused = fused_tables(Make(device), learning_rate=1)
    dense = training.DenseTableBatchedEmbeddingBagsCodegen(
        SHAPES, TABLE_MAP, use_cpu=device == "cpu"
    )
    dense.weights.data.copy_(torch.cat([one.view(-1) for one in fused.split_embedding_weights()]))
    results = [train(Make(device), one, BATCHES["variable"], True, 1) for one in (fused, dense)]
    dense.weights.data -= dense.weights.grad
    torch.testing.assert_close(*results)


def test_sequences_train(device):
    make = Make(device)
    tables = fused_tables(
        make, [(5, 8), (7, 8)], pooling_mode=training.PoolingMode.NONE, learning_rate=1
    )
    first, second = (table.clone() for table in tables.split_embedding_weights())
    out = tables(make.tensor([1, 1, 6, 0]), make.tensor([0, 2, 3, 3]))
    assert out.equal(torch.stack([first[1], first[1], second[6], torch.zeros_like(first[0])]))
    out.sum().backward()
    assert tables.split_embedding_weights()[0][1].equal(first[1] - 2)
    assert tables.split_embedding_weights()[1][0].equal(second[0])


@pytest.mark.parametrize("kind", [SparseType.FP16, SparseType.BF16])
def test_narrow_weights_and_outputs(device, kind):
    narrow = fused_tables(Make(device), weights_precision=kind, output_dtype=kind)
    out = narrow(*one_id_each(Make(device)))
    assert out.equal(fused_tables(Make(device))(*one_id_each(Make(device))).to(kind.as_dtype()))
    before = narrow.split_embedding_weights()[0].clone()
    out.backward(torch.full_like(out, 50))
    assert narrow.split_embedding_weights()[0][1].equal(before[1] - 0.5)


def test_a_bad_id_is_skipped_and_named(device):
    make = Make(device)
    tables = fused_tables(make, table_names=["new", device])
    with pytest.warns(RuntimeWarning, match="id 7 is outside"):
        out = tables(*one_id_each(make, (1, 7, 3)))
        assert out[0, 4:12].tolist() == [0] * 8
        tables(*one_id_each(make))  # a GPU tells of it in a later call
    before = tables.split_embedding_weights()[1].clone()
    out.sum().backward()
    assert (tables.split_embedding_weights()[1] != before).any(1).nonzero().tolist() == [[3]]

    fatal = fused_tables(
        make, bounds_check_mode=training.BoundsCheckMode.FATAL, table_names=["u", "i"]
    )
    with pytest.raises(RuntimeError, match="table 'i'.*id -5"):
        fatal(*one_id_each(make, (1, -5, 3)))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fused_tables(make, bounds_check_mode=training.BoundsCheckMode.IGNORE)(
            *one_id_each(make, (9, 9, 9))
        )


@pytest.mark.parametrize("value", [float("inf"), float("nan")])
def test_a_step_that_is_not_finite_is_skipped(device, value):
    make = Make(device)
    tables = fused_tables(make, optimizer=EmbOptimType.ADAM, table_names=["u", "i"])
    before = copy.deepcopy(tables.state_dict())
    with pytest.warns(RuntimeWarning, match="skipped a step on 'u', 'i'"):
        (tables(*one_id_each(make)) * value).sum().backward()
        assert all(before[key].equal(now) for key, now in tables.state_dict().items())
        tables(*one_id_each(make)).sum().backward()
    assert tables.iter.item() == 1


def test_a_dense_gradient_passes_an_infinity_on_to_the_loss_scaler(device):
    tables = training.DenseTableBatchedEmbeddingBagsCodegen(
        SHAPES, TABLE_MAP, use_cpu=device == "cpu"
    )
    (tables(*one_id_each(Make(device))) * float("inf")).sum().backward()
    assert tables.weights.grad.isinf().sum() == 20


@pytest.mark.parametrize("samples", [0, 2])
def test_an_empty_batch_is_a_step_that_moves_nothing(device, samples):
    make = Make(device)
    tables, ids, offsets = fused_tables(make), make.ints(0, 1), make.tensor([0] * (3 * samples + 1))
    before = tables.split_embedding_weights()[0].clone()
    out = tables(ids, offsets)
    out.sum().backward()
    assert out.tolist() == [[0] * 20] * samples
    assert tables.split_embedding_weights()[0].equal(before)
    assert quantized_tables(make, SparseType.INT8)(ids, offsets).shape == (samples, 48)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one)), torch.compile]
)
def test_a_copied_or_compiled_module_trains_alike(device, duplicate):
    options = {"optimizer": EmbOptimType.EXACT_ROWWISE_ADAGRAD}
    plain, other = (
        fused_tables(Make(device), **options),
        duplicate(fused_tables(Make(device), **options)),
    )
    results = [train(Make(device), tables, weighted=True) for tables in (plain, other)]
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("prepare", [lambda tables: tables, torch.compile])
def test_a_step_has_the_rate_of_its_lookup(prepare):
    tables = fused_tables(Make("cpu"), learning_rate=0.5)
    before = tables.split_embedding_weights()[0][1].clone()
    out = prepare(tables)(*one_id_each(Make("cpu")))
    tables.set_learning_rate(2)
    out.sum().backward()
    assert tables.split_embedding_weights()[0][1].equal(before - 0.5)


def test_scripted_tables_keep_their_methods():
    torch.manual_seed(2**64 - 1)
    plain = fused_tables(Make("cpu"), optimizer=EmbOptimType.PARTIAL_ROWWISE_ADAM)
    scripted = torch.jit.script(copy.deepcopy(plain))
    for tables in (plain, scripted):
        tables.set_learning_rate(0.5)
        train(Make("cpu"), tables)
    torch.testing.assert_close(scripted.split_embedding_weights(), plain.split_embedding_weights())
    torch.testing.assert_close(scripted.get_optimizer_state(), plain.get_optimizer_state())
    plain = quantized_tables(Make("cpu"), SparseType.INT4)
    torch.testing.assert_close(
        torch.jit.script(plain).split_embedding_weights(), plain.split_embedding_weights()
    )


def test_a_meta_tensor_gives_meta_results_and_never_garbage():
    with torch.device("meta"):
        training.DenseTableBatchedEmbeddingBagsCodegen(SHAPES, use_cpu=True)
    assert fused_tables(Make("cpu"), device="meta")(*one_id_each(Make("cpu"))).is_meta
    assert torch.ops.fbgemm.jagged_2d_to_dense(
        torch.ones(2, 2), torch.tensor([0, 2], device="meta"), 2
    ).is_meta


def test_meta_tensors_merge_into_nans():
    parts = [torch.ones(2, 2, device="meta")] * 2
    merged = torch.ops.fbgemm.merge_pooled_embeddings(parts, 2, torch.device("cpu"))
    assert merged.isnan().tolist() == [[True] * 4] * 2


def test_warnings_neither_flood_nor_stop():
    tables = fused_tables(Make("cpu"), table_names=["often", "bad"])
    with pytest.warns(RuntimeWarning) as caught:
        for step in range(40):
            (tables(*one_id_each(Make("cpu"), (1, 9 + step, 1))) / 0).sum().backward()
    texts = {str(warning.message) for warning in caught}
    assert [sum(what in text for text in texts) for what in ("bad id", "a step")] == [12, 6]


def test_fbgemms_variable_sets_the_bounds_check(monkeypatch):
    monkeypatch.setenv("FBGEMM_TBE_BOUNDS_CHECK_MODE", "0")
    with pytest.raises(RuntimeError, match="id 9"):
        fused_tables(Make("cpu"))(*one_id_each(Make("cpu"), (9, 0, 0)))


def test_threads_share_quantized_tables(device):
    make = Make(device)
    tables, batch, results = (
        torch.jit.script(quantized_tables(make, SparseType.INT4)),
        one_id_each(make),
        [],
    )
    threads = [
        threading.Thread(target=lambda: results.extend(tables(*batch) for _ in range(50)))
        for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [one.equal(tables(*batch)) for one in results] == [True] * 200


def test_managed_tables_train_alike(device):
    def trained(location):
        specs = [(*shape, location, training.ComputeDevice.CUDA) for shape in SHAPES]
        tables = training.SplitTableBatchedEmbeddingBagsCodegen(
            specs, TABLE_MAP, device=device, optimizer=EmbOptimType.EXACT_ADAGRAD
        )
        return train(Make(device), tables), torch.ops.fbgemm.is_uvm_tensor(tables.weights_uvm)

    near, far = (
        trained(training.EmbeddingLocation.DEVICE),
        trained(training.EmbeddingLocation.MANAGED_CACHING),
    )
    torch.testing.assert_close(near[0], far[0])
    assert (near[1], far[1]) == (False, device == "cuda")


def test_a_device_with_no_kernels_goes_through_the_host(device, monkeypatch):
    def trained():
        make = Make(device)
        tables = fused_tables(Make(device), optimizer=EmbOptimType.ADAM)
        return train(make, tables), tables.split_optimizer_states(), tables.iter

    expected = trained()
    monkeypatch.setattr(sessions, "lacks_kernels", lambda _device: True)
    kernel.warn_of_host.cache_clear()
    with pytest.warns(UserWarning, match="to the host and back") as caught:
        torch.testing.assert_close(trained(), expected)
    assert len(caught) == 1


def test_a_gpu_uses_the_current_stream_and_pytorchs_memory():
    if not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    make, stream = Make("cuda"), torch.cuda.Stream()
    tables, (ids, offsets) = fused_tables(make), one_id_each(make, (0, 0, 0))
    expected, before = tables(*one_id_each(make)), torch.cuda.memory_allocated()
    later = one_id_each(make)[0]
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        tables(ids, offsets)
        held = torch.cuda.memory_allocated() - before
        torch.cuda._sleep(10**8)
        out = tables(ids.copy_(later), offsets)
    stream.synchronize()
    assert out.equal(expected)
    assert held > 4096


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"optimizer": EmbOptimType.SHAMPOO}, "SHAMPOO"),
        ({"weights_precision": SparseType.NFP8}, "weights_precision=NFP8"),
        ({"output_dtype": SparseType.INT8}, "output_dtype=INT8"),
        ({"weight_decay_mode": training.WeightDecayMode.COUNTER}, "COUNTER"),
        ({"optimizer_state_dtypes": {"momentum1": SparseType.BF16}}, "optimizer_state_dtypes"),
        ({"enable_raw_embedding_streaming": True}, "enable_raw_embedding_streaming"),
    ],
)
def test_an_option_that_is_not_honoured_is_refused(options, named):
    with pytest.raises(NotImplementedError, match=named):
        fused_tables(Make("cpu"), **options)


def test_nothing_else_is_ignored_in_silence():
    with pytest.raises(TypeError, match="learning_rat"):
        fused_tables(Make("cpu"), learning_rat=1)
    with pytest.warns(UserWarning, match="weight_decay has no effect on sgd"):
        fused_tables(Make("cpu"), weight_decay=0.1)
    with pytest.raises(NotImplementedError, match="FP8 rows"):
        quantized_tables(Make("cpu"), SparseType.FP8)
    with pytest.raises(NotImplementedError, match="pruning"):
        quantized_tables(Make("cpu"), SparseType.INT8, index_remapping=[torch.zeros(5), None])
    with pytest.raises(NotImplementedError, match="SSD"):
        SSDTableBatchedEmbeddingBags([(5, 4)])
    with pytest.raises(NotImplementedError, match="zero_collision_hash"):
        torch.ops.fbgemm.zero_collision_hash(torch.zeros(1), torch.zeros(1), 1)
