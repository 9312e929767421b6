// The names of shard files, and the removal of those that no checkpoint needs.
//
// A save that is under way holds a lock on a marker beside its shards. So any number of jobs may
// save to one path: none waits, none removes another's files, and the last to finish stays.
#pragma once

#include <chrono>
#include <fstream>
#include <random>

#include <jagged/core/detail/system/paths.hpp>
#include <jagged/io/checkpoint/detail/saved_planes.hpp>

namespace jagged::detail {

/// Large, so that no name that a person chose is taken for a shard's.
inline Index new_save_number() {
  std::random_device random;
  return Index{1} << 56 | (Index{random()} << 24 ^ random());
}

/// With a rank after it, a shard file. Each save has files of its own, so it disturbs no other's.
inline std::string shard_stem(const std::string& path, Index save) {
  return message(path, ".shard-", save, "-");
}

/// A marker is an AtomicFile of this "rank", which is never committed.
inline constexpr std::string_view marker_rank = "lock";

/// `<checkpoint>.shard-<save>-<rank>`, perhaps still being written.
struct ShardName {
  std::string checkpoint;
  std::string save;  // with what surrounds it
  bool is_marker;
  bool is_partial;
};

JAGGED_DEFERRED std::optional<ShardName> parse_shard_name(std::string_view name) {
  const std::size_t start = name.rfind(".shard-");
  if (start == name.npos) return std::nullopt;
  std::string_view rest = name.substr(start);
  const auto take = [&](std::string_view text) {
    return rest.starts_with(text) && (rest.remove_prefix(text.size()), true);
  };
  const auto take_digits = [&](std::size_t least) {
    const std::string_view digits = rest.substr(0, rest.find_first_not_of("0123456789"));
    return digits.size() >= least && take(digits);
  };
  if (!take(".shard-") || !take_digits(10) || !take("-")) return std::nullopt;
  const std::string_view save = name.substr(start, name.size() - rest.size() - start);
  const bool marker = take(marker_rank);
  if (!marker && !take_digits(1)) return std::nullopt;
  const bool partial = take(".jagged-partial");
  if ((partial && !take_digits(1)) || !rest.empty() || (marker && !partial)) return std::nullopt;
  return ShardName{std::string(name.substr(0, start)), std::string(save), marker, partial};
}

/// What the start of a file shows. A manifest that is being copied may have been cut anywhere.
struct Glimpse {
  enum Kind { other, whole_header, unreadable_manifest, too_short_to_tell } kind = other;
  std::string header = {};  // of safetensors
};

JAGGED_DEFERRED Glimpse glimpse_of(const std::string& name) {
  namespace fs = std::filesystem;
  const fs::path path = to_path(name);
  std::error_code error;
  if (!fs::is_regular_file(path, error)) return {};
  std::ifstream file(path, std::ios::binary);
  if (!file) return {fs::exists(path, error) ? Glimpse::unreadable_manifest : Glimpse::other};
  const auto read = [&](std::size_t count) {
    std::string bytes(count, '\0');
    file.read(bytes.data(), std::ssize(bytes));
    bytes.resize(to_size(file.gcount()));
    return bytes;
  };
  const std::string length = read(8);
  if (file.bad()) return {Glimpse::unreadable_manifest};
  if (file.peek() == EOF)
    return {length.empty() || length.back() == '\0' ? Glimpse::too_short_to_tell : Glimpse::other};
  const auto size = load_unaligned<std::uint64_t>(length.data());
  if (size > max_safetensors_header_bytes || file.peek() != '{') return {};
  std::string header = read(size);
  if (header.size() == size) return {Glimpse::whole_header, std::move(header)};
  const std::string_view lead =
      checksums_lead.substr(0, lesser(header.size(), checksums_lead.find(':')));
  return {header.starts_with(lead) ? Glimpse::unreadable_manifest : Glimpse::other};
}

/// The files of each save.
using SaveFiles = std::map<std::string, std::vector<std::string>>;

/// Takes out the saves of which a very short file could be about to hold a copy: the last two
/// before it was written, as one may have been under way. A copy is that short only for a moment,
/// unlike a flag such as _SUCCESS.
JAGGED_DEFERRED void spare_sources_of(const std::string& folder, const std::string& name,
                                      const SaveFiles& all, SaveFiles& saves) {
  using Time = std::filesystem::file_time_type;
  const auto time_of = [&](const std::string& file) {
    std::error_code gone;
    return std::filesystem::last_write_time(to_path(folder + file), gone);
  };
  const Time written = time_of(name);
  if (written < Time::clock::now() - std::chrono::minutes(10)) return;
  std::multimap<Time, std::string, std::greater<>> earlier;
  for (const auto& [save, files] : all) {
    if (const Time time = time_of(files.front()); time <= written) earlier.emplace(time, save);
  }
  const Time oldest = earlier.size() < 2 ? Time::min() : std::next(earlier.begin())->first;
  for (const auto& [time, save] : earlier) {
    if (time >= oldest) saves.erase(save);
  }
}

/// Version 1 gave its shards no metadata.
JAGGED_DEFERRED bool is_shard_file(const std::string& path) {
  const std::string header = glimpse_of(path).header;
  return !header.empty() && (header.find("__metadata__") == header.npos ||
                             header.find(message("\"", shard_key, "\":")) != header.npos);
}

/// Removes the shards of saves to `path` that have ended, and that no manifest in its folder names:
/// those of a replaced checkpoint, unless the user has kept a copy, and those of a save that was
/// cut short. If it cannot tell, it leaves them to the next save.
JAGGED_DEFERRED void remove_unused_shards(const std::string& path) noexcept try {
  const std::string folder = folder_of(path), own = path.substr(folder.size());
  const auto list = [&] {
    std::vector<std::string> names{own};
    for (const auto& entry : std::filesystem::directory_iterator(to_path(folder + ".")))
      names.push_back(from_path(entry.path().filename()));
    return names;
  };
  SaveFiles saves;
  for (const std::string& name : list()) {
    const auto shard = parse_shard_name(name);
    if (shard && shard->checkpoint == own) saves[shard->save].push_back(name);
  }
  if (saves.empty()) return;
  // In this order: a save makes its marker before its shards, and its manifest before it ends.
  const std::vector<std::string> names = list();
  for (const std::string& name : names) {
    const auto shard = parse_shard_name(name);
    if (shard && shard->is_marker && shard->checkpoint == own &&
        !remove_if_abandoned(folder + name))
      saves.erase(shard->save);
  }
  std::vector<std::string> short_files;
  for (const std::string& name : names) {
    if (saves.empty()) return;
    if (name != own && (parse_shard_name(name) || name.find(".jagged-partial") != name.npos))
      continue;
    const Glimpse file = glimpse_of(folder + name);
    if (file.kind == Glimpse::unreadable_manifest) return;
    if (file.kind == Glimpse::too_short_to_tell) short_files.push_back(name);
    std::erase_if(saves,
                  [&](const auto& save) { return file.header.find(save.first) != name.npos; });
  }
  const SaveFiles unnamed = saves;
  for (const std::string& name : short_files) spare_sources_of(folder, name, unnamed, saves);
  for (const auto& save : saves) {
    for (const std::string& name : save.second) {
      const ShardName shard = *parse_shard_name(name);
      std::error_code ignored;
      if (!shard.is_marker && (shard.is_partial || is_shard_file(folder + name)))
        std::filesystem::remove(to_path(folder + name), ignored);
    }
  }
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the save itself is good
}

}  // namespace jagged::detail
