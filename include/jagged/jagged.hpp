// Tensors, operators, lookup and training on the CPU, and the reader of Criteo text. Files,
// sharding, attention and search have headers of their own, since they would nearly double the time
// to compile this.
#pragma once

#include <jagged/core/buffer.hpp>
#include <jagged/core/half.hpp>
#include <jagged/core/matrix.hpp>
#include <jagged/cpu/detail/pooled_lookup.hpp>
#include <jagged/cpu/detail/primitives.hpp>
#include <jagged/cpu/detail/reduce.hpp>
#include <jagged/cpu/detail/segmented_copy.hpp>
#include <jagged/cpu/detail/sequence_lookup.hpp>
#include <jagged/cpu/detail/update.hpp>
#include <jagged/cpu/executor.hpp>
#include <jagged/io/criteo/text_reader.hpp>
#include <jagged/lookup/embedding_bag_collection.hpp>
#include <jagged/lookup/embedding_collection.hpp>
#include <jagged/ops/arrays/index_select.hpp>
#include <jagged/ops/arrays/scan.hpp>
#include <jagged/ops/bags/annotate.hpp>
#include <jagged/ops/bags/bmm.hpp>
#include <jagged/ops/bags/cut.hpp>
#include <jagged/ops/bags/elementwise.hpp>
#include <jagged/ops/bags/join.hpp>
#include <jagged/ops/bags/padded.hpp>
#include <jagged/ops/bags/segment_reduce.hpp>
#include <jagged/ops/bags/select.hpp>
#include <jagged/ops/bags/softmax.hpp>
#include <jagged/ops/bags/two_levels.hpp>
#include <jagged/ops/exchange/bucketize.hpp>
#include <jagged/ops/exchange/exchange.hpp>
#include <jagged/ops/exchange/stagger.hpp>
#include <jagged/ops/keyed/hash.hpp>
#include <jagged/ops/keyed/permute.hpp>
#include <jagged/ops/keyed/read_back.hpp>
#include <jagged/ops/keyed/regroup.hpp>
#include <jagged/ops/keyed/unique.hpp>
#include <jagged/ops/keyed/validate.hpp>
#include <jagged/tables/quantize.hpp>
#include <jagged/tensor/builder.hpp>
#include <jagged/tensor/equality.hpp>
#include <jagged/tensor/keyed_jagged_tensor.hpp>
#include <jagged/tensor/keyed_tensor.hpp>
#include <jagged/tensor/nested.hpp>
#include <jagged/tensor/print.hpp>
#include <jagged/training/admit.hpp>
#include <jagged/training/grow.hpp>
#include <jagged/training/id_weights_backward.hpp>
#include <jagged/training/optimizer.hpp>
#include <jagged/training/prefetch.hpp>

#ifdef JAGGED_COMPILED
#include <jagged/compiled/instances.hpp>
JAGGED_HOST_CLASSES(extern)
JAGGED_HOST_CALLS(JAGGED_DECLARE)
JAGGED_CRITEO(JAGGED_DECLARE)
JAGGED_CALLS(JAGGED_DECLARE, cpu::Executor)
JAGGED_CPU_PRIMITIVES(JAGGED_DECLARE)
JAGGED_CPU_POOLING(JAGGED_DECLARE)
JAGGED_CPU_CHUNKS(JAGGED_DECLARE)
JAGGED_UPDATES(JAGGED_DECLARE, cpu_backend)
#else  // what is compiled for every type that it takes, and so need not even be parsed
#include <jagged/cpu/detail/look_up_entries.hpp>
#include <jagged/cpu/detail/pool_features.hpp>
#include <jagged/cpu/detail/scan.hpp>
#include <jagged/cpu/detail/sort.hpp>
#include <jagged/cpu/detail/update_rows.hpp>
#include <jagged/cpu/simd/id_maps/targets.hpp>
#include <jagged/io/criteo/detail/text_batches.hpp>
#endif

#ifdef JAGGED_ZLIB
#include <jagged/io/detail/zlib.hpp>
#endif
