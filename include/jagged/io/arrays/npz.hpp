// NumPy's .npz files.
#pragma once

#include <jagged/io/arrays/detail/zip.hpp>
#include <jagged/io/arrays/npy.hpp>
#include <jagged/io/detail/byte_source.hpp>

namespace jagged {
namespace detail {

inline StoredArray inflate_npy(const std::string& where, const zip::Member& member) {
  constexpr Index best_ratio = 1032;  // of deflate
  if (member.size < 0 || member.size / best_ratio > member.bytes.size()) {
    fail<ParseError>(where, ": ", member.bytes.size(), " bytes cannot inflate to its declared ",
                     member.size);
  }
  const auto bytes = std::make_shared<Buffer<std::uint8_t>>(host_table<std::uint8_t>(member.size));
  if (const char* const fault = zlib->inflate(member.bytes, *bytes))
    fail<ParseError>(where, ": ", fault);
  if (zip::extend_crc32(0, text_of(*bytes)) != member.crc)
    fail<ParseError>(where, ": it is damaged: its checksum is wrong");
  return read_npy(where, *bytes, bytes);
}

}  // namespace detail

/// Maps what `numpy.savez` wrote, or with the zlib component `savez_compressed`. A member is read,
/// as by `open_npy`, when it is first asked for. Names lose their `.npy`.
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

    if (!member.stored && (!member.deflated || detail::zlib == nullptr)) {
      detail::fail<ParseError>(
          where, member.deflated
                     ? ": it is compressed; link the component jagged::zlib, or use numpy.savez"
                     : ": it is encrypted, or compressed otherwise than by savez_compressed");
    }
    entries.emplace_back([where, member, file] {
      return member.stored ? detail::read_npy(where, member.bytes, file)
                           : detail::inflate_npy(where, member);
    });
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
