// The names of shard files, and the removal of those that no checkpoint needs.
//
// A save that is under way holds a lock on a marker beside its shards. So any number of jobs may
// save to one path: none waits, none removes another's files, and the last to finish stays.
#pragma once

#include <chrono>
#include <filesystem>
#include <fstream>
#include <random>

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

/// The header of a safetensors file, and "" for any other kind. Nothing if the file may be a
/// manifest that cannot be read just now, as while it is being copied.
JAGGED_DEFERRED std::optional<std::string> header_of(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (!fs::is_regular_file(path, error)) return "";
  std::ifstream file(path, std::ios::binary);
  if (!file) return fs::exists(path, error) ? std::nullopt : std::optional<std::string>("");
  const auto read = [&](std::size_t count) {
    std::string bytes(count, '\0');
    file.read(bytes.data(), std::ssize(bytes));
    bytes.resize(to_size(file.gcount()));
    return bytes;
  };
  const std::string length = read(8);
  if (length.size() < 8) {
    // A copy is this short only for a moment, but a flag such as _SUCCESS stays so.
    const bool fresh = fs::file_time_type::clock::now() - fs::last_write_time(path, error) <
                       std::chrono::minutes(10);
    const bool binary = length.empty() || length.back() == '\0';
    return file.bad() || (fresh && binary) ? std::nullopt : std::optional<std::string>("");
  }
  const auto size = load_unaligned<std::uint64_t>(length.data());
  if (size > max_safetensors_header_bytes || (file.peek() != '{' && file.peek() != EOF)) return "";
  std::string header = read(size);
  const std::string_view lead =
      checksums_lead.substr(0, lesser(header.size(), checksums_lead.find(':')));
  if (header.size() == size) return header;
  return header.starts_with(lead) ? std::nullopt : std::optional<std::string>("");
}

/// Version 1 gave its shards no metadata.
JAGGED_DEFERRED bool is_shard_file(const std::string& path) {
  const std::string header = header_of(path).value_or("");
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
    for (const auto& entry : std::filesystem::directory_iterator(folder.empty() ? "." : folder))
      names.push_back(entry.path().filename().string());
    return names;
  };
  std::map<std::string, std::vector<std::string>> saves;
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
  for (const std::string& name : names) {
    if (saves.empty()) return;
    if (name != own && (parse_shard_name(name) || name.find(".jagged-partial") != name.npos))
      continue;
    const auto header = header_of(folder + name);
    if (!header) return;
    std::erase_if(saves,
                  [&](const auto& save) { return header->find(save.first) != header->npos; });
  }
  for (const auto& save : saves) {
    for (const std::string& name : save.second) {
      const ShardName shard = *parse_shard_name(name);
      if (!shard.is_marker && (shard.is_partial || is_shard_file(folder + name)))
        std::remove((folder + name).c_str());
    }
  }
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the save itself is good
}

}  // namespace jagged::detail
