"""FBGEMM's enumerations and settings, with its names and values."""

import enum
from dataclasses import dataclass, field
from typing import NamedTuple

import torch


class EmbOptimType(enum.Enum):
    SGD = "sgd"
    EXACT_SGD = "exact_sgd"
    LAMB = "lamb"
    ADAM = "adam"
    EXACT_ADAGRAD = "exact_adagrad"
    EXACT_ROWWISE_ADAGRAD = "exact_row_wise_adagrad"
    LARS_SGD = "lars_sgd"
    PARTIAL_ROWWISE_ADAM = "partial_row_wise_adam"
    PARTIAL_ROWWISE_LAMB = "partial_row_wise_lamb"
    ROWWISE_ADAGRAD = "row_wise_adagrad"
    ROWWISE_RMSPROP_AR = "row_wise_rmsprop_ar"
    SHAMPOO = "shampoo"
    SHAMPOO_V2 = "shampoo_v2"
    MADGRAD = "madgrad"
    EXACT_ROWWISE_WEIGHTED_ADAGRAD = "exact_row_wise_weighted_adagrad"
    ENSEMBLE_ROWWISE_ADAGRAD = "ensemble_row_wise_adagrad"
    EMAINPLACE_ROWWISE_ADAGRAD = "ema_in_place_row_wise_adagrad"
    NONE = "none"

    def __str__(self) -> str:
        return self.value


class SparseType(enum.Enum):
    FP32 = "fp32"
    FP16 = "fp16"
    FP8 = "fp8"
    NFP8 = "nfp8"
    INT8 = "int8"
    INT4 = "int4"
    INT2 = "int2"
    BF16 = "bf16"
    MX4 = "mx4"

    def __str__(self) -> str:
        return self.value

    @staticmethod
    def from_int(ty: int) -> "SparseType":
        return list(TYPE_FACTS)[ty]

    @staticmethod
    def from_dtype(dtype: torch.dtype) -> "SparseType":
        for sparse_type in (SparseType.INT8, *SparseType):
            if sparse_type.as_dtype() == (torch.uint8 if dtype == torch.int8 else dtype):
                return sparse_type
        raise ValueError(f"no SparseType is {dtype}")

    def as_int(self) -> int:
        return list(TYPE_FACTS).index(self)

    def as_dtype(self) -> torch.dtype:
        return TYPE_FACTS[self].dtype

    def bit_rate(self) -> int:
        return TYPE_FACTS[self].bits

    def align_size(self) -> int:
        return 32 // self.bit_rate()

    def is_float(self) -> bool:
        return not self.value.startswith(("int", "mx"))


class TypeFacts(NamedTuple):
    dtype: torch.dtype
    bits: int


# In the order of their numbers.
TYPE_FACTS = {
    SparseType.FP32: TypeFacts(torch.float32, 32),
    SparseType.FP16: TypeFacts(torch.float16, 16),
    SparseType.INT8: TypeFacts(torch.uint8, 8),
    SparseType.INT4: TypeFacts(torch.quint4x2, 4),
    SparseType.INT2: TypeFacts(torch.quint2x4, 2),
    SparseType.BF16: TypeFacts(torch.bfloat16, 16),
    SparseType.FP8: TypeFacts(torch.uint8, 8),
    SparseType.MX4: TypeFacts(torch.uint8, 4),
    SparseType.NFP8: TypeFacts(torch.float8_e4m3fn, 8),
}


class BoundsCheckMode(enum.IntEnum):
    FATAL = 0
    WARNING = 1
    IGNORE = 2
    NONE = 3
    V2_IGNORE = 4
    V2_WARNING = 5
    V2_FATAL = 6


class CacheAlgorithm(enum.Enum):
    LRU = 0
    LFU = 1


class ComputeDevice(enum.IntEnum):
    CPU = 0
    CUDA = 1
    MTIA = 2


class EmbeddingLocation(enum.IntEnum):
    DEVICE = 0
    MANAGED = 1
    MANAGED_CACHING = 2
    HOST = 3
    MTIA = 4


class PoolingMode(enum.IntEnum):
    SUM = 0
    MEAN = 1
    NONE = 2


class WeightDecayMode(enum.IntEnum):
    NONE = 0
    L2 = 1
    DECOUPLE = 2
    COUNTER = 3
    COWCLIP = 4
    DECOUPLE_GLOBAL = 5


class RoundingMode(enum.IntEnum):
    nearest = 0
    floor = 1
    even = 2
    stochastic = 3
    ceil = 4


class BackendType(enum.IntEnum):
    SSD = 0
    DRAM = 1
    PS = 2
    DRAM_SSD = 3


class FeatureGateName(enum.Enum):
    """Switches between FBGEMM's kernels, of which none is on."""

    TBE_V2 = 1
    BOUNDS_CHECK_INDICES_V2 = 5
    DISABLE_OFFSETS_ADJUSTMENT = 10

    def is_enabled(self) -> bool:
        return False


class MultiPassPrefetchConfig(NamedTuple):
    num_passes: int = 12
    min_splitable_pass_size: int = 6 * 1024 * 1024


class RecordCacheMetrics(NamedTuple):
    record_cache_miss_counter: bool
    record_tablewise_cache_miss: bool


@dataclass(frozen=True)
class TBEStatsReporterConfig:
    interval: int = -1


@dataclass
class RESParams:
    res_server_port: int = 0
    res_store_shards: int = 1
    table_names: list[str] = field(default_factory=list)
    table_offsets: list[int] = field(default_factory=list)
    table_sizes: list[int] = field(default_factory=list)
    res_enabled_tables: list[str] = field(default_factory=list)
