// What Python calls. The files behind this are compiled for the CPU, and again for CUDA or SYCL.
// None of them knows of Python or PyTorch, so C++ tests can stand in for both.
//
// The caller allocates every result, whose spare rows become zeros. Offsets have 64 bits, but for
// those of `expand_permutation` and `positions_in_bags`, which have the width of the result.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace jagged_torch {

using Index = std::int64_t;

/// DLPack's codes.
enum class Kind : std::uint8_t { integer = 0, natural = 1, real = 2, bfloat = 4, boolean = 6 };

/// A tensor, as a row for each entry of its first dimension.
struct Array {
  void* data;
  Kind kind;
  int item_bytes;
  Index rows;
  Index cols;
  Index row_stride;
  bool is_list;
  int gpu;                        // or -1, on the host
  const char* problem = nullptr;  // why it cannot be used
};

using Arrays = std::vector<Array>;

// Sessions

struct Lender {
  std::function<void*(std::size_t bytes)> allocate;
  std::function<void(void* pointer)> release;
};

/// One thread's executor: over so many threads, or over a stream and a lender's memory.
class Session {
 public:
  /// `gpu` is its number, or -1. A SYCL `stream` is the address of a queue.
  Session(int threads, int gpu, std::uintptr_t stream, const Lender& lender);
  ~Session();

  /// Throws an error that a GPU has recorded, after waiting for it or not.
  void raise_errors(bool wait) const;
  /// The first id that a lookup has skipped since the last call, or nothing. Does not wait.
  std::optional<std::string> take_warning() const;

  struct State;
  const std::unique_ptr<State> state;
};

/// The instruction set or the GPU in use.
std::string describe_device(const Session& session);
/// Asks for huge pages under memory that has not been touched yet.
void advise_huge_pages(const Array& array);
std::shared_ptr<void> allocate_managed(std::size_t bytes);
bool is_managed(const Array& array);

// Operators that copy

/// Inclusive, exclusive or complete, as the size of `out` and `inclusive` say.
void cumsum(const Session& session, const Array& in, bool inclusive, const Array& out);
void index_select(const Session& session, const Array& rows, const Array& indices,
                  const Array& out);
void invert_permutation(const Session& session, const Array& permutation, const Array& out);
void expand_permutation(const Session& session, const Array& offsets, const Array& indices,
                        const Array& out);
void positions_in_bags(const Session& session, const Array& offsets, const Array& out);
void select_bags(const Session& session, const Array& values, const Array& offsets,
                 const Array& indices, const Array& out);

/// `offsets` and `lengths` have an entry for each level, outermost first.
void to_padded(const Session& session, const Array& values, const Arrays& offsets,
               const std::vector<Index>& lengths, Index padding_bits, const Array& out);
void from_padded(const Session& session, const Array& dense, const Arrays& offsets,
                 const std::vector<Index>& lengths, const Array& out);

/// `blocks` has rows of six: input, output, input's column, output's column, width, and unused.
void regroup(const Session& session, const Arrays& inputs, const std::vector<Index>& blocks,
             const Arrays& outputs);
void regroup_backward(const Session& session, const Arrays& grads, const std::vector<Index>& blocks,
                      const Arrays& grad_inputs);

// Operators that compute

void index_select_backward(const Session& session, const Array& grad, const Array& indices,
                           const Array& out);
void select_bags_backward(const Session& session, const Array& grad, const Array& offsets,
                          const Array& indices, const Array& out);
void segment_sum(const Session& session, const Array& values, const Array& offsets,
                 const Array& out);
void segment_sum_backward(const Session& session, const Array& grad, const Array& offsets,
                          const Array& out);
void softmax(const Session& session, const Array& values, const Array& offsets, Index max_length,
             const Array& out);
void softmax_backward(const Session& session, const Array& result, const Array& offsets,
                      const Array& grad, Index max_length, const Array& out);
void jagged_dense_bmm(const Session& session, const Array& x, const Array& offsets,
                      const Array& dense, Index max_length, const Array& out);
void jagged_jagged_bmm(const Session& session, const Array& x, const Array& offsets, const Array& y,
                       Index max_length, const Array& out);

/// Each row's scale and bias follow its codes, in fp32 or fp16.
void quantize(const Session& session, const Array& rows, int bits, bool fp32_scales,
              const Array& out);
void dequantize(const Session& session, const Array& bytes, int bits, bool fp32_scales,
                const Array& out);

// Operators on keys

struct Batch {
  Array ids;
  Array offsets;
  std::optional<Array> weights;
  /// Of a variable batch, for each key and then for each rank.
  std::optional<std::vector<Index>> strides;
};

struct Bucketized {
  Array ids;
  Array offsets;
  std::optional<Array> weights;
  std::optional<Array> positions;
  std::optional<Array> unbucketize_permute;
};

/// Each bucket gets `block_sizes[key]` rows, and other ids are dealt cyclically.
void bucketize(const Session& session, const Batch& batch, const std::vector<Index>& block_sizes,
               Index buckets, bool keep_ids, const Bucketized& out);
void unique(const Session& session, const Batch& batch, const std::vector<Index>& table_per_key,
            const std::vector<Index>& rows_per_table, const Array& ids, const Array& offsets,
            const Array& inverse);

// Tables

struct Table {
  std::string name;
  Array rows;
  Index dim;
  /// Of a value in rows of bytes, which begin with any scale and bias; or 0, in rows of floats.
  int bits;
};

struct TableSet {
  std::vector<Table> tables;
  std::vector<Index> table_per_key;
  std::string pooling;  // "sum", "mean" or "none"
  std::string bad_ids;  // "raise", "warn" or "skip"
};

class Lookup {
 public:
  Lookup(const Session& session, const TableSet& tables);
  ~Lookup();

  /// `out` has a row for each sample, or for each id; or it is the flat list of a variable batch.
  void run(const Session& session, const Batch& batch, const Array& out) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The distinct rows of a batch, and the gradient of each. Making it waits.
class RowGradients {
 public:
  RowGradients(const Session& session, const TableSet& tables, const Batch& batch,
               const Array& grad, const std::optional<Array>& grad_weights);
  ~RowGradients();

  /// Where each table's rows begin, and the end.
  const std::vector<Index>& starts() const;
  /// `values` is as wide as the widest table.
  void copy_to(const Session& session, const Array& rows, const Array& values) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

struct RuleSettings {
  std::string name;
  float epsilon = 1e-8f;
  float beta1 = 0.9f;
  float beta2 = 0.999f;
  float weight_decay = 0;
  bool decoupled = false;
  float momentum = 0.9f;
  float trust = 0.001f;
  std::optional<float> max_gradient = std::nullopt;
  std::optional<float> max_norm = std::nullopt;
  bool stochastic_rounding = true;
  std::uint64_t seed = 0;
};

/// An optimizer over the caller's tables and states. It skips a step that would not be finite.
class Trainer {
 public:
  Trainer(const Session& session, const TableSet& tables, const Arrays& states,
          const RuleSettings& rule);
  ~Trainer();

  /// `steps` is read and moved on, and `skipped_steps` written. Each has one element.
  void step(const Session& session, const Batch& batch, const Array& grad,
            const std::optional<Array>& grad_weights, float learning_rate, const Array& steps,
            const Array& skipped_steps);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace jagged_torch
