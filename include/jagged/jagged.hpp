// All of jagged that needs nothing but a C++20 compiler.
#pragma once

#include <jagged/core/buffer.hpp>
#include <jagged/core/half.hpp>
#include <jagged/core/matrix.hpp>
#include <jagged/cpu/executor.hpp>
#include <jagged/cpu/pooled_lookup.hpp>
#include <jagged/cpu/primitives.hpp>
#include <jagged/cpu/reduce.hpp>
#include <jagged/cpu/scan.hpp>
#include <jagged/cpu/sequence_lookup.hpp>
#include <jagged/cpu/sort.hpp>
#include <jagged/cpu/update.hpp>
#include <jagged/dist/planner.hpp>
#include <jagged/dist/sharded_collections.hpp>
#include <jagged/dist/sharded_optimizer.hpp>
#include <jagged/embedding/embedding_bag_collection.hpp>
#include <jagged/embedding/embedding_collection.hpp>
#include <jagged/embedding/optimizer.hpp>
#include <jagged/embedding/quantize.hpp>
#include <jagged/embedding/weights_backward.hpp>
#include <jagged/io/criteo.hpp>
#include <jagged/ops/bmm.hpp>
#include <jagged/ops/bucketize.hpp>
#include <jagged/ops/elementwise.hpp>
#include <jagged/ops/exchange.hpp>
#include <jagged/ops/hash.hpp>
#include <jagged/ops/index_select.hpp>
#include <jagged/ops/padded.hpp>
#include <jagged/ops/permute.hpp>
#include <jagged/ops/regroup.hpp>
#include <jagged/ops/scan.hpp>
#include <jagged/ops/segment_reduce.hpp>
#include <jagged/ops/select.hpp>
#include <jagged/ops/softmax.hpp>
#include <jagged/ops/stagger.hpp>
#include <jagged/ops/unique.hpp>
#include <jagged/ops/validate.hpp>
#include <jagged/tensor/builder.hpp>
#include <jagged/tensor/equality.hpp>
#include <jagged/tensor/keyed_jagged_tensor.hpp>
#include <jagged/tensor/keyed_tensor.hpp>
#include <jagged/tensor/nested.hpp>
#include <jagged/tensor/print.hpp>

// Mapped files need POSIX.
#if __has_include(<sys/mman.h>)
#include <jagged/io/criteo_binary.hpp>
#include <jagged/io/npz.hpp>
#endif
