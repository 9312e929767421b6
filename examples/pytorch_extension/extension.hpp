// The C interface that jagged_torch.py calls. Tensors cross it as DLPack and memory as callbacks,
// so one build serves every version of PyTorch.
#pragma once

#include <cstddef>
#include <cstdint>

#include <dlpack/dlpack.h>

extern "C" {

/// An executor over the caller's stream and allocator.
struct Session;

/// One key for each table, in their order.
struct Lookup {
  std::int64_t num_tables;
  const DLTensor* const* tables;
  const DLTensor* ids;
  const DLTensor* offsets;
  const DLTensor* weights;  // or null
  bool mean;
};

using Allocate = void* (*)(std::size_t bytes);
using Release = void (*)(void* pointer);

// Each returns null, or an error's message.

const char* jagged_open(void* stream, Allocate allocate, Release release, Session** session);
void jagged_close(Session* session);
const char* jagged_forward(Session* session, const Lookup* lookup, const DLTensor* out);

/// `sparse` gets two tensors for each table: its distinct rows, and their gradients.
/// `grad_weights` may be null.
const char* jagged_backward(Session* session, const Lookup* lookup, const DLTensor* grad,
                            const DLTensor* grad_weights, DLManagedTensor** sparse);
}
