#include "reading.hpp"

jagged::CriteoReader open_log(const Settings& settings) {
  return jagged::CriteoReader(*settings.file,
                              {.batch_size = settings.batch_size,
                               .num_embeddings_per_feature = settings.num_embeddings_per_feature});
}

std::optional<jagged::CriteoBatch> next_batch(jagged::CriteoReader& reader) {
  return reader.next();
}
