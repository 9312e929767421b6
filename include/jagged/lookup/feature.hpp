// What a lookup is asked to do.
#pragma once

#include <jagged/backend/feature.hpp>
#include <jagged/tables/table_config.hpp>

namespace jagged {

/// One key of the batch, looked up in one table.
struct Feature {
  /// Its name in the batch.
  std::string key;
  /// A position in the list of tables.
  Index table = 0;
  /// What is made of a bag's rows.
  Pooling pooling = Pooling::sum;
  /// The name of its output. By default `key`, or `key@table` if other features share the key.
  std::string name = {};
};

}  // namespace jagged
