"""Every recorded call again: on fake tensors, compiled, and with its arguments spoiled."""

import contextlib
import random

import pytest
import torch
from cases import CASES, UNRECORDED, Make, ops
from fbgemm_gpu.quantize_comm import QuantizedCommCodec
from fbgemm_gpu.split_embedding_configs import SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_training_common import generate_vbe_metadata
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

READ_THEIR_INPUTS = ("bounds_check_indices",)


class Calls(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if str(function).startswith(("fbgemm.", "jagged.")):
            self.seen.append(
                (function, tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {})))
            )
        return function(*args, **(kwargs or {}))


def calls_of(name, device="cpu"):
    with Calls() as calls:
        (CASES | UNRECORDED)[name](Make(device))
    return calls.seen


NAMES = [name for name in CASES | UNRECORDED if not name.startswith(("collective", "state_dicts"))]


@pytest.mark.parametrize("name", NAMES)
def test_fake_kernels_give_the_shapes_and_types(name):
    calls = calls_of(name)
    assert calls
    for function, arguments in calls:
        if str(function).endswith(READ_THEIR_INPUTS):
            continue
        real = tree_leaves(function(*arguments[0], **arguments[1]))
        with FakeTensorMode(shape_env=ShapeEnv()) as mode:
            args, kwargs = tree_map_only(
                torch.Tensor, lambda one: mode.from_tensor(one, static_shapes=True), arguments
            )
            fakes = tree_leaves(function(*args, **kwargs))
        for fake, one in zip(fakes, real, strict=True):
            if isinstance(one, torch.Tensor):
                known = [
                    size if isinstance(size, int) else true
                    for size, true in zip(fake.shape, one.shape, strict=True)
                ]
                assert (fake.dtype, known) == (one.dtype, list(one.shape)), function


def spoiled(value, chance):
    if isinstance(value, bool) or not isinstance(value, int | torch.Tensor):
        return value
    if isinstance(value, int):
        return chance.choice([0, -1, 1, value + 1, 1000])
    ways = [
        lambda: value.flatten()[:0],
        lambda: value.flatten()[1:],
        lambda: value.double(),
        lambda: value.bool(),
        lambda: value.sum(),
        lambda: value[..., None],
        lambda: value.to_sparse(),
        lambda: value.to("meta"),
    ]
    if value.dtype in (torch.int32, torch.int64):
        ways += [
            lambda: -value,
            lambda: value * 1000 + 7,
            lambda: value.flip(-1),
            lambda: value * 0,
        ] * 2
    return chance.choice(ways)()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", NAMES)
def test_no_argument_crashes_the_interpreter_or_spoils_later_calls(name):
    chance = random.Random(name)
    for function, arguments in calls_of(name):
        leaves, shape = tree_flatten(arguments)
        expected = function(*arguments[0], **arguments[1])
        for _ in range(40):
            changed = tree_map_only(torch.Tensor, torch.clone, leaves)
            for at in chance.sample(range(len(leaves)), min(len(leaves), chance.randint(1, 2))):
                changed[at] = spoiled(changed[at], chance)
            args, kwargs = tree_unflatten(changed, shape)
            with contextlib.suppress(Exception):
                function(*args, **kwargs)
        torch.testing.assert_close(function(*arguments[0], **arguments[1]), expected)


def test_errors_name_their_cause(device):
    make = Make(device)
    lengths, values = make.tensor([[1], [2]]), make.tensor([7, 8, 9])
    for call, cause in [
        (lambda: ops.permute_2D_sparse_data(make.tensor([2]), lengths, values, None, 1), "2"),
        (lambda: ops.permute_2D_sparse_data(make.tensor([1]), lengths, values, None, 1), "room"),
        (lambda: ops.jagged_2d_to_dense(make.floats(3, 2), make.tensor([0, 4]), 2), "offset"),
        (lambda: ops.invert_permute(make.tensor([0.0])), "float32, but must be int32 or int64"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            call()
            values.tolist()  # a GPU raises it in the first call after the kernel has run
            ops.asynchronous_complete_cumsum(values)
        with contextlib.suppress(RuntimeError):
            values.tolist(), ops.asynchronous_complete_cumsum(values)


def test_empty_shapes(device):
    make = Make(device)
    none, zero, rows = make.ints(0, 1), make.tensor([0]), make.floats(0, 4)
    assert ops.permute_2D_sparse_data(none, none.view(0, 3), none)[0].shape == (0, 3)
    assert ops.permute_2D_sparse_data(zero, none.view(2, 0), none)[0].shape == (1, 0)
    assert ops.permute_2D_sparse_data_input1D(zero, none, none, 0)[1].numel() == 0
    assert ops.permute_1D_sparse_data(none, none, none, rows[:, 0], 0)[2].numel() == 0
    assert ops.expand_into_jagged_permute(none, zero, zero, 0).numel() == 0
    assert ops.offsets_range(none, 0).numel() == 0
    assert ops.segment_sum_csr(1, make.tensor([0, 0]), none).tolist() == [0]
    assert ops.jagged_2d_to_dense(rows, zero, 3).shape == (0, 3, 4)
    assert ops.jagged_2d_to_dense(rows, make.tensor([0, 0]), 0).shape == (1, 0, 4)
    assert ops.dense_to_jagged(make.floats(0, 3, 4), [zero])[0].shape == (0, 4)
    assert ops.jagged_softmax(rows, zero, 3)[0].shape == (0, 4)
    assert ops.keyed_jagged_index_select_dim1(none, none, zero, none, 0)[0].numel() == 0
    assert ops.regroup_keyed_tensor([rows], [["a"]], [[4]], [["a"], []])[1].shape == (0, 0)
    assert ops.FloatOrHalfToFusedNBitRowwiseQuantizedSBHalf(rows, 8).shape == (0, 8)
    assert (
        ops.jagged_unique_indices(make.tensor([0, 5]), make.tensor([0, 1]), zero, none)[2].numel()
        == 0
    )
    results = ops.block_bucketize_sparse_features_inference(
        none, none, True, True, make.tensor([4]), 2, return_bucket_mapping=True
    )
    assert [one.numel() for one in results if one is not None] == [0] * 5


def test_selecting_samples_and_distinct_ids(device):
    make = Make(device)
    lengths, offsets = make.tensor([1, 2, 0, 1, 2, 0]), make.tensor([0, 1, 3, 3, 4, 6, 6])
    ids = make.tensor([4, 2, 4, 0, 4, 4])
    chosen = ops.keyed_jagged_index_select_dim1(
        ids, lengths, offsets, make.tensor([1, 1]), 2, ids / 2
    )
    assert [one.tolist() for one in chosen] == [
        [2, 4, 2, 4, 0, 0],
        [2, 2, 1, 1, 0, 0],
        [1, 2, 1, 2, 0, 0],
    ]
    # The first two keys share a table, whose three ids are dealt to their four bags.
    distinct = ops.jagged_unique_indices(
        make.tensor([0, 0, 5, 10]), make.tensor([0, 2, 2, 3]), offsets, ids
    )
    assert [one.tolist() for one in distinct] == [
        [1, 1, 1, 0, 1, 0],
        [0, 1, 2, 3, 3, 4, 4],
        [0, 2, 4, 4],
        [2, 1, 2, 0, 3, 3],
    ]


def test_metadata_of_a_variable_batch(device):
    make = Make(device)
    offsets, ids = make.tensor([0, 1, 3, 3, 4]), make.tensor([4, 2, 4, 0])
    batch = generate_vbe_metadata(offsets, [[1, 2], [0, 1]], 0, torch.tensor([4, 8]), ids.device)
    assert (batch.max_B, batch.max_B_feature_rank, batch.output_size) == (3, 2, 20)
    starts, infos = ops.generate_vbe_metadata(
        *(batch.B_offsets, batch.B_offsets_rank_per_feature, batch.output_offsets_feature_rank),
        *(make.tensor([0, 4, 12]), 8, False, 2, 8, 4),
    )
    assert (starts.tolist(), infos.tolist()) == ([0, 4, 8, 12], [0, 1, 2, 256])
    results = ops.transpose_embedding_input(
        make.tensor([0, 5, 9]), 4, ids, offsets, False, infos, 8, 255, 3
    )
    assert [one.tolist() for one in results] == [
        [4, 2, 4, 5],
        [2, 4, 4, 5],
        [1, 0, 1, 256],
        [2, 4, 5],
        [1, 2, 1],
        [3],
        [0, 1, 3, 4],
    ]


@pytest.mark.parametrize(("forward", "precision"), [(True, 2**-4), (False, 2**-3)])
def test_fp8_rows_keep_their_precision_at_any_scale(device, forward, precision):
    codec = QuantizedCommCodec(SparseType.FP8, row_dim=6, is_fwd=forward)
    make, context = Make(device), codec.create_context()
    values = (make.floats(3, 6) * make.tensor([[1e-9], [1], [1e9]])).view(-1)
    sent = codec.encode(values, context)
    assert sent.numel() == codec.calc_quantized_size(18, context) == 48
    torch.testing.assert_close(codec.decode(sent, context), values, rtol=precision, atol=0)


def test_collectives_pad_each_row_to_whole_groups(monkeypatch):
    monkeypatch.setenv("TORCHREC_ENABLE_FP8_ROWWISE_PADDING", "1")
    rows = torch.ones(3, 5)
    for kind in (SparseType.FP8, SparseType.MX4):
        codec = QuantizedCommCodec(kind, row_dim=8)
        context = codec.create_context()
        assert codec.padded_size(rows, [5, 9], 0, context) == (8, 3)
        assert context.padded_dim_sum_per_rank == [8, 16]
    assert codec.decode(codec.encode(rows, context), context).tolist() == ([1] * 5 + [0] * 3) * 3


def test_spare_room_in_a_result_is_zeros(device):
    make = Make(device)
    results = ops.permute_1D_sparse_data(
        make.tensor([1]), make.tensor([1, 2]), make.tensor([7, 8, 9]), None, 4
    )
    assert results[1].tolist() == [8, 9, 0, 0]


def test_weights_keep_their_gradient_through_permute_and_bucketize(device):
    make = Make(device)
    lengths, ids, weights = (
        make.tensor([[1], [2]]),
        make.tensor([7, 0, 5]),
        make.floats(3, grad=True),
    )
    lengths, ids, moved = ops.permute_2D_sparse_data(make.tensor([1, 1]), lengths, ids, weights)
    moved = ops.block_bucketize_sparse_features(
        lengths.view(-1), ids, False, False, make.tensor([4, 4]), 2, moved
    )[2]
    moved.backward(make.tensor([1.0, 2.0, 4.0, 8.0]))
    assert weights.grad.tolist() == [0, 3, 12]


def test_operators_compile_in_one_graph(device):
    def model(lengths, ids, rows):
        lengths, ids, weights = ops.permute_2D_sparse_data(
            ids.new_tensor([1, 0]), lengths, ids, rows[:, 0], ids.numel()
        )
        offsets = ops.asynchronous_complete_cumsum(lengths.view(-1))
        scores = ops.jagged_softmax(rows * weights[:, None], offsets, 3)[0]
        return ops.jagged_2d_to_dense(scores, offsets, 3), ids

    make, compiled = Make(device), torch.compile(model, fullgraph=True, dynamic=True)
    for samples in (3, 5):
        lengths, _, total = make.bags(2 * samples)
        inputs = lengths.view(2, -1), make.ints(total, 9), make.floats(total, 2, grad=True)
        results = [function(*inputs) for function in (model, compiled)]
        grads = [torch.autograd.grad(dense.square().sum(), inputs[2]) for dense, _ in results]
        torch.testing.assert_close((results[0], grads[0]), (results[1], grads[1]))
