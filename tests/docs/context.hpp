// The names that the manual's code blocks use without declaring them.
#pragma once

#include <string>
#include <vector>

#include <jagged/jagged.hpp>

namespace docs {

#ifdef __CUDACC__
extern cudaStream_t stream;
extern std::int32_t *device_ids, *device_offsets;
extern float *device_table, *device_out, *device_grad;
#endif

extern const jagged::cpu::Executor exec;
extern const jagged::KeyedJaggedTensor<std::int64_t> batch, next_batch;
extern const std::vector<jagged::TableConfig> configs;
extern jagged::EmbeddingBagCollection<float> tables;
extern jagged::Optimizer<jagged::Adagrad> optimizer;
extern jagged::Matrix<float> grad;

}  // namespace docs
