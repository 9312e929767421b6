// g++ compiles this for the CPU, and nvcc for the GPU.
#include "extension.hpp"

#include <exception>
#include <memory>
#include <string>
#include <vector>

#include <jagged/dlpack.hpp>
#ifdef __CUDACC__
#include <jagged/gpu.cuh>
#endif

using namespace jagged;

#ifdef __CUDACC__
using Exec = gpu::Executor;
#else
using Exec = cpu::Executor;
#endif
using Space = Exec::space_type;

struct Session {
  Exec exec;
};

namespace {

class LentMemory final : public MemoryResource<Space> {
 public:
  LentMemory(Allocate take, Release give_back) : allocate_(take), release_(give_back) {}

  void* allocate(std::size_t bytes, StreamHandle /*stream*/) override {
    if (void* const pointer = allocate_(bytes)) return pointer;
    throw OutOfMemory("PyTorch cannot allocate " + std::to_string(bytes) + " bytes");
  }

  void deallocate(void* pointer, std::size_t /*bytes*/, StreamHandle /*stream*/) noexcept override {
    release_(pointer);
  }

 private:
  Allocate allocate_;
  Release release_;
};

template <class Action>
const char* caught(const Action& action) try {
  action();
  return nullptr;
} catch (const std::exception& error) {
  thread_local std::string message;
  return (message = error.what()).c_str();
}

/// A view does not know which GPU it is on.
void require_here([[maybe_unused]] const Exec& exec, [[maybe_unused]] const DLTensor* tensor) {
#ifdef __CUDACC__
  if (tensor == nullptr || tensor->device.device_type != kDLCUDA ||
      tensor->device.device_id == exec.device())
    return;
  throw ShapeError("a tensor is on GPU " + std::to_string(tensor->device.device_id) +
                   ", but the lookup runs on GPU " + std::to_string(exec.device()));
#endif
}

LookupPlan<jagged::FloatFormats, Space> bind_tables(const Exec& exec, const Lookup& lookup) {
  for (const DLTensor* tensor : {lookup.ids, lookup.offsets, lookup.weights})
    require_here(exec, tensor);
  std::vector<TableView<Space>> tables;
  std::vector<Feature> features;
  std::vector<std::string> keys;
  for (Index t = 0; t < lookup.num_tables; ++t) {
    require_here(exec, lookup.tables[t]);
    tables.push_back(table_from_dlpack<Space>(*lookup.tables[t]));
    features.push_back(
        {keys.emplace_back(std::to_string(t)), t, lookup.mean ? Pooling::mean : Pooling::sum});
  }
  return {exec, tables, features, keys};
}

KeyedJaggedView<Index, Space> view_batch(const Keys& keys, const Lookup& lookup) {
  JaggedView<Index, Space>::Weights weights;
  if (lookup.weights != nullptr) weights = span_from_dlpack<const float, Space>(*lookup.weights);
  return {keys,
          JaggedView<Index, Space>(span_from_dlpack<const Index, Space>(*lookup.ids),
                                   span_from_dlpack<const Index, Space>(*lookup.offsets), weights)};
}

template <class View>
DLManagedTensor* lend(const View& view, [[maybe_unused]] const DLTensor& beside,
                      const std::shared_ptr<const void>& owner) {
#ifdef __CUDACC__
  return to_dlpack(view, beside.device.device_id, owner);
#else
  return to_dlpack(view, owner);
#endif
}

}  // namespace

const char* jagged_open([[maybe_unused]] void* stream, Allocate allocate, Release release,
                        Session** session) {
  return caught([&] {
    const auto memory = std::make_shared<LentMemory>(allocate, release);
#ifdef __CUDACC__
    *session = new Session{
        Exec(static_cast<cudaStream_t>(stream), {.results = memory, .scratch = memory})};
#else
    *session = new Session{Exec({.results = memory, .scratch = memory})};
#endif
  });
}

void jagged_close(Session* session) { delete session; }

const char* jagged_forward(Session* session, const Lookup* lookup, const DLTensor* out) {
  return caught([&] {
    const Exec& exec = session->exec;
    exec.poll();  // a GPU reports a bad id in a later call
    const auto plan = bind_tables(exec, *lookup);
    pooled_lookup(exec, plan, view_batch(plan.batch_keys(), *lookup),
                  matrix_from_dlpack<float, Space>(*out));
  });
}

const char* jagged_backward(Session* session, const Lookup* lookup, const DLTensor* grad,
                            const DLTensor* grad_weights, DLManagedTensor** sparse) {
  return caught([&] {
    const Exec& exec = session->exec;
    const auto plan = bind_tables(exec, *lookup);
    const auto batch = view_batch(plan.batch_keys(), *lookup);
    const auto given = matrix_from_dlpack<const float, Space>(*grad);
    if (grad_weights != nullptr) {
      id_weights_backward(exec, plan, batch, given, span_from_dlpack<float, Space>(*grad_weights));
    }
    const auto sums = std::make_shared<SparseGradient<Space>>(backward(exec, plan, batch, given));
    const auto starts =
        read_offset_per_key(exec, sums->rows());  // waits, as PyTorch needs the counts
    for (std::size_t t = 0; t + 1 < starts.size(); ++t) {
      const Index first = starts[t], count = starts[t + 1] - first,
                  dim = lookup->tables[t]->shape[1];
      *sparse++ = lend(sums->rows().values().subspan(first, count), *grad, sums);
      *sparse++ = lend(sums->values().bags().value_rows().block(first, 0, count, dim), *grad, sums);
    }
  });
}
