// What a lookup is asked to do.
#pragma once

#include <jagged/tables/table_config.hpp>

namespace jagged {

/// What a lookup does with an id outside its table: fail, or let it add nothing and count it (see
/// the executor's `take_skipped_id_count()`). A skipped id still counts in a mean's divisor.
enum class BadIds : std::uint8_t { error, skip };

/// One key of the batch, looked up in one table.
struct Feature {
  std::string key;
  /// A position in the list of tables.
  Index table = 0;
  Pooling pooling = Pooling::sum;
  /// The name of its output. By default `key`, or `key@table` if other features share the key.
  std::string name = {};
};

}  // namespace jagged
