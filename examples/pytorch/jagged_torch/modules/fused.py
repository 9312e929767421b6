"""Tables that train in their backward pass."""

import dataclasses
import json
import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..kernels import steps as _registers_operators  # noqa: F401
from ..kernels.layout import Layout, TablePlace, rows_of
from . import storage
from .configs import (
    BoundsCheckMode,
    ComputeDevice,
    EmbeddingLocation,
    EmbOptimType,
    PoolingMode,
    SparseType,
    WeightDecayMode,
)
from .options import bad_ids_under, check_other_options, float_type, refuse
from .rules import OptimizerArgs, State, rule_of
from .storage import detach_frozen, flat_strides

Spec = tuple[int, int, EmbeddingLocation, ComputeDevice]
PLANES = ("weights", "momentum1", "momentum2")


class SplitTableBatchedEmbeddingBagsCodegen(torch.nn.Module):
    _places: list[list[TablePlace]]  # of the weights, and then of each state
    _states: list[State]

    def __init__(
        self,
        embedding_specs: Sequence[Spec],
        feature_table_map: Sequence[int] | None = None,
        *,
        weights_precision: SparseType = SparseType.FP32,
        output_dtype: SparseType = SparseType.FP32,
        optimizer: EmbOptimType = EmbOptimType.EXACT_SGD,
        stochastic_rounding: bool = True,
        gradient_clipping: bool = False,
        max_gradient: float = 1.0,
        max_norm: float = 0.0,
        learning_rate: float = 0.01,
        eps: float = 1e-8,
        momentum: float = 0.9,
        weight_decay: float = 0.0,
        weight_decay_mode: WeightDecayMode = WeightDecayMode.NONE,
        eta: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        pooling_mode: PoolingMode = PoolingMode.SUM,
        device: torch.device | str | int | None = None,
        bounds_check_mode: BoundsCheckMode = BoundsCheckMode.WARNING,
        uvm_non_rowwise_momentum: bool = False,
        prefetch_pipeline: bool = False,
        table_names: Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        check_other_options(type(self).__name__, options)
        self.embedding_specs = list(embedding_specs)
        self.feature_table_map = storage.checked_table_map(feature_table_map, len(embedding_specs))
        self.use_cpu = all(spec[3] == ComputeDevice.CPU for spec in embedding_specs)
        self.current_device = storage.choose_device(device, self.use_cpu)
        self.weights_precision, self.optimizer = weights_precision, optimizer
        self.pooling_mode, self.prefetch_pipeline = PoolingMode(pooling_mode), prefetch_pipeline
        self.bounds_check_mode_int = int(
            os.environ.get("FBGEMM_TBE_BOUNDS_CHECK_MODE", bounds_check_mode)
        )
        self.output_dtype = output_dtype.as_int()
        self._output_type = float_type("output_dtype", output_dtype)
        self.table_names = None if table_names is None else list(table_names)
        self.optimizer_args = OptimizerArgs(
            *(learning_rate, stochastic_rounding, gradient_clipping, max_gradient, max_norm, eps),
            *(momentum, weight_decay, weight_decay_mode, eta, beta1, beta2),
        )
        # On the host, and a tensor so that a new rate does not make a compiler start again.
        self.learning_rate_tensor = torch.tensor(learning_rate, dtype=torch.float32, device="cpu")

        self.placeholder_autograd_tensor = torch.nn.Parameter(
            torch.zeros(0, dtype=torch.float32, device=self.current_device)
        )
        shapes = [(rows, dim) for rows, dim, _, _ in embedding_specs]
        for name, tensor in storage.describe_features(shapes, self.feature_table_map).items():
            self.register_buffer(name, tensor.to(self.current_device))
        self.register_buffer("lxu_cache_weights", torch.zeros(0, 0, device=self.current_device))
        states = self._states = list(rule_of(optimizer)[1])
        count = torch.zeros(1, dtype=torch.int64, device=self.current_device)
        self.register_buffer("iter", count, persistent=len(states) == 2)

        self._places = [self._allocate(0, float_type("weights_precision", weights_precision))]
        for plane, state in enumerate(states, start=1):
            forced = EmbeddingLocation.MANAGED if uvm_non_rowwise_momentum else None
            self._places.append(self._allocate(plane, torch.float32, state.by_row, forced))
        for plane_name in PLANES[1 + len(states) :]:
            for suffix in storage.SUFFIXES:
                self.register_buffer(f"{plane_name}_{suffix}", count.new_zeros(0).float(), False)

        pooling = self.pooling_mode.name.lower()
        bad_ids = bad_ids_under(BoundsCheckMode(self.bounds_check_mode_int))
        self._layout = Layout(self._places[0], self.feature_table_map, pooling, bad_ids).text()
        self._seed = torch.initial_seed() % 2**63  # all that TorchScript can hold
        self._rule = self._describe_rule(self.optimizer_args)

    def _allocate(
        self,
        plane: int,
        dtype: torch.dtype,
        by_row: bool = False,
        location: EmbeddingLocation | None = None,
    ) -> list[TablePlace]:
        """Makes the buffers of the weights, or of one state. That of rows is small, so is near."""
        specs, name, device = self.embedding_specs, PLANES[plane], self.current_device
        widths = [1 if by_row else spec[1] for spec in specs]
        locations = [spec[2] if by_row or location is None else location for spec in specs]
        if by_row:
            locations = [
                one if one == EmbeddingLocation.HOST else EmbeddingLocation.DEVICE
                for one in locations
            ]
        split = storage.split(
            [spec[0] * width for spec, width in zip(specs, widths, strict=True)], locations
        )
        for buffer, suffix in enumerate(storage.SUFFIXES):
            self.register_buffer(
                f"{name}_{suffix}", storage.zeros(split.sizes[buffer], buffer, dtype, device)
            )
        for what, values, kind in (
            ("offsets", split.starts, torch.int64),
            ("placements", [int(one) for one in locations], torch.int32),
        ):
            setattr(self, f"{name}_physical_{what}", values)
            by_feature = [values[table] for table in self.feature_table_map]
            self.register_buffer(
                f"{name}_{what}", torch.tensor(by_feature, dtype=kind, device=device)
            )
        names = self.table_names or [str(table) for table in range(len(specs))]
        return [
            TablePlace(
                names[t],
                3 * plane + split.buffers[t],
                split.starts[t],
                spec[0],
                widths[t],
                widths[t],
            )
            for t, spec in enumerate(specs)
        ]

    def _describe_rule(self, arguments: OptimizerArgs) -> str:
        states = [place for of_table in zip(*self._places[1:], strict=True) for place in of_table]
        settings = arguments.settings(rule_of(self.optimizer)[0])
        return json.dumps(settings | {"seed": self._seed, "states": states}, default=float)

    def _planes(self) -> list[Tensor]:
        return [
            self.weights_host, self.weights_dev, self.weights_uvm,
            self.momentum1_host, self.momentum1_dev, self.momentum1_uvm,
            self.momentum2_host, self.momentum2_dev, self.momentum2_uvm,
        ]  # fmt: skip

    def forward(
        self,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None = None,
        feature_requires_grad: Tensor | None = None,
        batch_size_per_feature_per_rank: list[list[int]] | None = None,
        total_unique_indices: int | None = None,
        hash_zch_identities: Tensor | None = None,
        hash_zch_runtime_meta: Tensor | None = None,
        vbe_output: Tensor | None = None,
        vbe_output_offsets: Tensor | None = None,
    ) -> Tensor:
        """The three arguments before `vbe_output` serve only options that are refused."""
        if vbe_output is not None or vbe_output_offsets is not None:
            raise NotImplementedError("jagged_torch does not support vbe_output")
        strides = batch_size_per_feature_per_rank
        return torch.ops.jagged.fused_lookup(
            indices,
            offsets,
            detach_frozen(per_sample_weights, feature_requires_grad, offsets, strides),
            flat_strides(strides),
            self._planes(),
            self._layout,
            self._rule,
            self.learning_rate_tensor,
            self.iter,
            self.placeholder_autograd_tensor.sum(),
        )[0].to(self._output_type)

    @torch.jit.export
    def split_embedding_weights(self) -> list[Tensor]:
        return [rows_of(place, self._planes()) for place in self._places[0]]

    @torch.jit.export
    def split_optimizer_states(self) -> list[list[Tensor]]:
        return [list(states.values()) for states in self.get_optimizer_state()]

    @torch.jit.export
    def get_optimizer_state(self) -> list[dict[str, Tensor]]:
        of_tables: list[dict[str, Tensor]] = []
        for table in range(len(self._places[0]) if len(self._states) > 0 else 0):
            states: dict[str, Tensor] = {}
            for plane, state in enumerate(self._states):
                rows = rows_of(self._places[1 + plane][table], self._planes())
                states[state.key] = rows.squeeze(1) if state.by_row else rows
            of_tables.append(states)
        return of_tables

    def get_optimizer_buffer(self, state: str) -> Tensor:
        return self.get_buffer(state)

    def init_embedding_weights_uniform(self, min_val: float, max_val: float) -> None:
        for table in self.split_embedding_weights():
            table.uniform_(min_val, max_val)

    def get_learning_rate(self) -> float:
        return float(self.learning_rate_tensor)

    @torch.jit.export
    def set_learning_rate(self, lr: float) -> None:
        self.learning_rate_tensor.fill_(lr)
        if not torch.jit.is_scripting():
            self.optimizer_args.learning_rate = lr

    def set_optimizer_step(self, step: int) -> None:
        self.iter.fill_(step)

    def update_hyper_parameters(self, params_dict: dict[str, float]) -> None:
        changes: dict[str, Any] = {
            name: value for name, value in params_dict.items() if name != "lr"
        }
        if unknown := changes.keys() - {"eps", "beta1", "beta2", "weight_decay"}:
            raise refuse(f"changing {', '.join(sorted(unknown))}")
        self.optimizer_args = dataclasses.replace(self.optimizer_args, **changes)
        self._rule = self._describe_rule(self.optimizer_args)
        if "lr" in params_dict:
            self.set_learning_rate(params_dict["lr"])

    def reset_embedding_weight_momentum(
        self,
        pruned_indices: Tensor,
        pruned_indices_offsets: Tensor,
        logical_table_ids: Tensor,
        buffer_ids: Tensor,
    ) -> None:
        """Zeros some rows and their state; under row-wise Adagrad only, as FBGEMM does."""
        if self.optimizer != EmbOptimType.EXACT_ROWWISE_ADAGRAD:
            return
        starts = pruned_indices_offsets.tolist()
        for feature, buffer in zip(logical_table_ids.tolist(), buffer_ids.tolist(), strict=False):
            for places in self._places:
                rows = rows_of(places[self.feature_table_map[feature]], self._planes())
                rows[pruned_indices[starts[buffer] : starts[buffer + 1]].to(rows.device)] = 0

    # There is no cache, so nothing to fetch, write back or forget.

    def prefetch(self, indices: Tensor, offsets: Tensor, *_others: Any, **_named: Any) -> None:
        pass

    @torch.jit.export
    def flush(self) -> None:
        pass

    @torch.jit.export
    def reset_cache_states(self) -> None:
        pass
