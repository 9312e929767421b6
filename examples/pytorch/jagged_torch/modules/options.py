"""What becomes of the options of FBGEMM's tables that jagged has no use for."""

import warnings
from typing import Any

from .configs import BoundsCheckMode, SparseType

SAME_RESULTS = {
    # Of a cache, where we read managed memory directly
    "cache_algorithm", "cache_assoc", "cache_load_factor", "cache_precision",
    "cache_reserved_memory", "cache_sets", "multipass_prefetch_config",
    # Of memory and kernels
    "enforce_hbm", "uvm_host_mapped", "use_experimental_tbe", "embedding_table_index_type",
    "embedding_table_offset_type", "indices_dtype", "use_mtia",
    # Used only with an option that is refused
    "ar_alpha", "ema_beta", "min_shrinkage", "embedding_shard_info", "res_params",
    "pruning_hash_load_factor", "use_array_for_index_remapping", "fp8_exponent_bits",
    "fp8_exponent_bias",
}  # fmt: skip

UNREPORTED = {
    "gather_uvm_cache_stats", "record_cache_metrics", "stats_reporter_config",
    "tbe_input_multiplexer_config",
}  # fmt: skip

REFUSED = {
    "counter_based_regularization", "cowclip_regularization", "emainplace_mode",
    "enable_raw_embedding_streaming", "ensemble_mode", "extra_optimizer_config",
    "global_weight_decay", "is_qr_tbe", "optimizer_state_dtypes", "preallocated_host_buffers",
    "reverse_qparam",
}  # fmt: skip


def refuse(what: str) -> NotImplementedError:
    return NotImplementedError(f"jagged_torch does not support {what}")


def check_other_options(owner: str, options: dict[str, Any]) -> None:
    for name, value in options.items():
        if name == "optimizer_state_dtypes" and set((value or {}).values()) <= {SparseType.FP32}:
            continue
        if name in REFUSED and value:
            raise refuse(f"{name}={value!r}")
        if name in UNREPORTED and value:
            warnings.warn(f"jagged_torch reports nothing for {name}", stacklevel=3)
        if name not in SAME_RESULTS | UNREPORTED | REFUSED:
            raise TypeError(f"{owner} got an unexpected keyword argument '{name}'")


def float_type(option: str, given: SparseType) -> Any:
    if given not in (SparseType.FP32, SparseType.FP16, SparseType.BF16):
        raise refuse(f"{option}={given.name}; it takes FP32, FP16 and BF16")
    return given.as_dtype()


def bad_ids_under(mode: BoundsCheckMode) -> str:
    """A bad id is never read, whatever the mode."""
    name = BoundsCheckMode(mode).name.removeprefix("V2_")
    return {"FATAL": "raise", "WARNING": "warn"}.get(name, "skip")
