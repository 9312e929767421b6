// Our side of the io/ case.
#include <string>

#include "../../harness/job.hpp"

JAGGED_EXPORT bench::Job* make_read_criteo(const char* path, std::uint64_t* id_sum) {
  return bench::make_job([path = std::string(path), id_sum](bench::Index /*input*/) {
    jagged::CriteoReader reader(path, {.num_embeddings_per_feature = {1000000}});
    while (reader.next()) {
    }
    *id_sum = reader.totals().id_sum;
  });
}
