"""Which of `fbgemm_gpu`'s modules has which names."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType

from . import operators
from .modules import codec, configs, dense, fused, left_out, permute, quantized

COMMON = (
    "BackendType BoundsCheckMode CacheAlgorithm ComputeDevice EmbeddingLocation EvictionPolicy "
    "KVZCHParams KVZCHTBEConfig MultiPassPrefetchConfig PoolingMode RecordCacheMetrics SparseType"
)
TRAINING = (
    f"{COMMON} DenseTableBatchedEmbeddingBagsCodegen OptimType RESParams "
    "SplitTableBatchedEmbeddingBagsCodegen WeightDecayMode"
)
INFERENCE = (
    f"{COMMON} IntNBitTableBatchedEmbeddingBagsCodegen round_up rounded_row_size_in_bytes "
    "unpadded_row_size_in_bytes"
)
TABLES = "split_table_batched_embeddings_ops"

# Each after its parent.
MODULES = {
    "config": "FeatureGateName",
    "permute_pooled_embedding_modules": "PermutePooledEmbeddings",
    "permute_pooled_embedding_modules_split": "PermutePooledEmbeddingsSplit",
    "quantize_comm": "QuantizationContext QuantizedCommCodec",
    "quantize_utils": "RoundingMode",
    "runtime_monitor": "TBEStatsReporterConfig",
    "sparse_ops": "",
    "split_embedding_configs": "EmbOptimType SparseType",
    TABLES: f"{TRAINING} {INFERENCE}",
    f"{TABLES}_common": COMMON,
    f"{TABLES}_inference": INFERENCE,
    f"{TABLES}_training": TRAINING,
    f"{TABLES}_training_common": "generate_vbe_metadata",
    "tbe": "",
    "tbe.cache": "",
    "tbe.cache.kv_embedding_ops_inference": "KVEmbeddingInference",
    "tbe.config": COMMON,
    "tbe.config.embedding_config": COMMON,
    "tbe.monitoring": "TBEStatsReporterConfig",
    "tbe.ssd": f"{COMMON} ASSOC SSDTableBatchedEmbeddingBags",
    "tbe.ssd.training": "SSDTableBatchedEmbeddingBags",
    "tbe.ssd.utils": "",
    "tbe.ssd.utils.partially_materialized_tensor": "PartiallyMaterializedTensor",
}


def fill(package: ModuleType) -> None:
    known = {
        "OptimType": configs.EmbOptimType,
        "generate_vbe_metadata": operators.metadata.describe_variable_batch,
    }
    for source in (codec, configs, dense, fused, left_out, permute, quantized):
        known |= vars(source)
    for path, names in MODULES.items():
        name = f"{package.__name__}.{path}"
        module = sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
        vars(module).update({one: known[one] for one in names.split()})
        parent, _, child = name.rpartition(".")
        setattr(sys.modules[parent], child, module)
    vars(package).update(open_source=True, __version__="1.9.0+jagged")
