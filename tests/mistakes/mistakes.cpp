// With MISTAKES, each statement that has a comment must give one short error with those words.
#ifdef __CUDACC__
#include <jagged/gpu.cuh>
using Exec = jagged::gpu::Executor;
using Elsewhere = jagged::Host;
#else
#include <jagged/jagged.hpp>
using Exec = jagged::cpu::Executor;
using Elsewhere = jagged::Device;
#endif

using namespace jagged;
using Here = Exec::space_type;

template <class Id, class Space>
KeyedJaggedTensor<Id, Space> make_batch();

/// These lists are on the host whatever the executor.
template <class E>
concept TakesHostLists = requires(const E& e, const KeyedJaggedTensor<float, Here>& batch,
                                  const Buffer<Index>& order, List<Level<Here>> levels) {
  permute(e, batch, order);
  add_dense(e, batch.bags(), to_padded(e, batch.bags(), 8, 0, levels), levels);
};

static_assert(TakesHostLists<Exec>);

#ifdef MISTAKES
// clang-format off
void mistakes(const Exec& exec, EmbeddingBagCollection<float, Here>& tables,
              const LookupPlan<FloatFormats, Here>& plan, Optimizer<Sgd, Here>& optimizer,
              const KeyedJaggedTensor<Index, Here>& batch, const KeyedJaggedTensor<Index, Elsewhere>& far,
              const KeyedJaggedTensor<unsigned, Here>& raw, Matrix<float, Here>& out,
              Matrix<float, Elsewhere>& far_out) {
  tables.forward(exec, far);                    // memory_space_of_the_executor
  pooled_lookup(exec, plan, batch, far_out);    // memory_space_of_the_executor
  optimizer.step(exec, tables, batch, far_out); // memory_space_of_the_executor
  permute(exec, far, {1, 0});                   // memory_space_of_the_executor
  to_padded(exec, far["a"], 8);                 // memory_space_of_the_executor
  tables.forward(exec, raw, out);               // int32_t_or_int64_t_for_ids
  pooled_lookup(exec, plan, raw);               // int32_t_or_int64_t_for_ids
  optimizer.step(exec, tables, raw, out);       // int32_t_or_int64_t_for_ids
  KeyedJaggedView<Index, Here> a = make_batch<Index, Here>();   // keep_the_owner_in_a_variable
  make_batch<Index, Here>().view();                             // keep_the_owner_in_a_variable
  split(make_batch<Index, Here>(), {1});                        // keep_the_owner_in_a_variable
  for (auto bag : make_batch<Index, Host>()["a"]) bag.size();   // keep_the_owner_in_a_variable
  Span<const float, Here> b = Buffer<float, Here>(exec, 1);     // keep_the_owner_in_a_variable
  MatrixView<float, Here> c = Matrix<float, Here>(exec, 1, 1);  // keep_the_owner_in_a_variable
  TableView<Here> d = Matrix<float, Here>(exec, 1, 1);          // keep_the_owner_in_a_variable
}
// clang-format on
#endif
