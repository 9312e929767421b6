// NumPy's uncompressed .npz files.
#pragma once

#include <jagged/io/arrays/detail/zip.hpp>
#include <jagged/io/arrays/npy.hpp>

namespace jagged {

/// Maps what `numpy.savez` wrote, and reads only the headers. Names lose their `.npy`.
/// @throws FileError, or ParseError with the file and the cause.
inline ArrayFile open_npz(const std::string& path) {
  const auto file = std::make_shared<const detail::MappedFile>(path);
  std::vector<std::string> names;
  std::vector<ArrayFile::Entry> entries;

  for (detail::zip::Member member : detail::zip::read_members(*file)) {
    if (member.name.ends_with("/data.pkl")) {
      detail::fail<ParseError>(path, ": it is from torch.save, which only Python can read; use ",
                               "safetensors.torch.save_file");
    }
    if (member.name.ends_with(".npy")) member.name.remove_suffix(4);
    const std::string where = detail::tensor_place(path, names.emplace_back(member.name));

    if (!member.stored) {
      detail::fail<ParseError>(where, ": it is compressed or encrypted, so it cannot be mapped; ",
                               "use numpy.savez, not savez_compressed");
    }
    try {
      entries.emplace_back(detail::read_npy(where, member.bytes, file));
    } catch (const ParseError& error) {
      entries.emplace_back(error.what());
    }
  }
  ArrayFile all(path, std::move(names), std::move(entries));
  const Index twice = detail::first_repeat(all.names());
  if (twice < 0) return all;
  detail::fail<ParseError>(detail::tensor_place(path, all.names()[twice]), ": it is there twice");
}

/// Saves lists, matrices and tables, atomically and aligned. Waits for the executor.
///
///     save_npz(exec, "batch.npz", {{"ids", batch.values()}, {"pooled", pooled.values()}});
template <Executor Exec>
void save_npz(const Exec& exec, const std::string& path, detail::NamedArraysFor<Exec> arrays) {
  detail::require_distinct_names(path, arrays);
  detail::zip::Writer writer(path);
  for (const auto& array : arrays) {
    const std::string preamble = detail::npy_preamble(detail::tensor_place(path, array.name()),
                                                      array.dtype(), array.shape());
    writer.add(array.name() + ".npy", std::ssize(preamble) + array.size_in_bytes(),
               [&](const auto& sink) {
                 sink(preamble);
                 stream_bytes(exec, array, sink);
               });
  }
  writer.finish();
}

}  // namespace jagged
