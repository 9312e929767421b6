"""The operators that jagged lacks. TorchScript resolves them even where they never run."""

import functools
from typing import Any, NoReturn

from .define import define

SCHEMAS = {
    "zero-collision hashing": [
        "create_zch_buffer(int size, bool support_evict=False, Device? device=None, "
        "bool long_type=False) -> (Tensor, Tensor)",
        "zero_collision_hash(Tensor input, Tensor identities, int max_probe, "
        "bool circular_probe=False, int exp_hours=-1, bool readonly=False, "
        "Tensor? local_sizes=None, Tensor? offsets=None, Tensor? metadata=None, "
        "bool output_on_uvm=False, bool disable_fallback=False, "
        "bool _modulo_identity_DPRECATED=False, Tensor? input_metadata=None, "
        "int eviction_threshold=-1, int eviction_policy=0, int opt_in_prob=-1, "
        "int num_reserved_slots=-1, Tensor? opt_in_rands=None, Tensor? runtime_meta=None) "
        "-> (Tensor, Tensor)",
    ],
    "key-value tables": [
        "jagged_acc_weights_and_counts(Tensor weights, Tensor reverse_indices, "
        "int num_unique_indices) -> Tensor"
    ],
    "pruning (ITEP)": [
        "init_address_lookup(Tensor address_lookups, Tensor buffer_offsets, Tensor emb_sizes) "
        "-> ()",
        "prune_embedding_tables(int iter, int pruning_interval, Tensor address_lookups, "
        "Tensor row_utils, Tensor buffer_offsets, Tensor emb_sizes) -> (Tensor, Tensor, int)",
        "remap_indices_update_utils(int iter, Tensor buffer_idx, Tensor feature_lengths, "
        "Tensor feature_offsets, Tensor values, Tensor address_lookup, Tensor row_util, "
        "Tensor buffer_offsets, Tensor[]? full_values_list=None, bool? update_util=None) -> Tensor",
    ],
}


def refuse(name: str, feature: str, *_arguments: Any, **_keywords: Any) -> NoReturn:
    raise NotImplementedError(f"jagged_torch has no {feature}, which {name} needs")


for feature, schemas in SCHEMAS.items():
    for schema in schemas:
        define(schema, functools.partial(refuse, schema.partition("(")[0], feature))
