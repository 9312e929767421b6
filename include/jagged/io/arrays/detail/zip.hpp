// As much of the zip format as a .npz needs, with zip64.
#pragma once

#include <array>

#include <jagged/io/arrays/array_file.hpp>

namespace jagged::detail::zip {

inline constexpr std::string_view local_mark = "PK\3\4", central_mark = "PK\1\2",
                                  end_mark = "PK\5\6", end64_mark = "PK\6\6",
                                  locator_mark = "PK\6\7";
inline constexpr Index local_bytes = 30, central_bytes = 46, end_bytes = 22, end64_bytes = 56,
                       locator_bytes = 20;
/// A field with this value is in the zip64 record.
inline constexpr Index see_zip64 = 0xffffffff;

/// A little-endian number's place in its record.
struct Field {
  Index at;
  Index size;
};

inline constexpr Field end_directory_size{12, 4}, end_directory_start{16, 4},
    end_comment_size{20, 2};
inline constexpr Field locator_end64_start{8, 8}, end64_directory_size{40, 8},
    end64_directory_start{48, 8};
inline constexpr Field entry_flags{8, 2}, entry_method{10, 2}, entry_crc{16, 4},
    entry_packed_size{20, 4}, entry_size{24, 4}, entry_name_size{28, 2}, entry_extra_size{30, 2},
    entry_comment_size{32, 2}, entry_start{42, 4};
inline constexpr Field local_crc{14, 4}, local_name_size{26, 2}, local_extra_size{28, 2};
inline constexpr Field extra_id{0, 2}, extra_size{2, 2};

/// Bytes that refuse to be read beyond their end.
struct Region {
  const std::string* path;
  Span<const std::uint8_t> bytes;

  Region part(Index first, Index count, std::string_view what = "a record") const {
    if (first < 0 || count < 0 || count > bytes.size() - first) {
      fail<ParseError>(*path, ": the zip is damaged or cut off: ", what, " is out of bounds");
    }
    return {path, bytes.subspan(first, count)};
  }

  Region from(Index first) const { return part(first, first < 0 ? 0 : bytes.size() - first); }

  Index operator[](Field field) const {
    Index value = 0;
    std::memcpy(&value, part(field.at, field.size).bytes.data(), to_size(field.size));
    return value;
  }

  bool starts_with(std::string_view mark) const { return text_of(bytes).starts_with(mark); }

  const Region& marked(std::string_view mark) const {
    if (!starts_with(mark))
      fail<ParseError>(*path, ": the zip is damaged: a record lacks its mark");
    return *this;
  }
};

struct Member {
  std::string_view name;
  Span<const std::uint8_t> bytes;
  Index size;  // once inflated
  Index crc;
  bool stored;  // neither compressed nor encrypted
  bool deflated;
};

inline Region find_directory(const Region& file) {
  const Index last = file.bytes.size() - end_bytes;
  Index at = last;
  const auto ends_file = [&] {
    return file.from(at).starts_with(end_mark) && file.from(at)[end_comment_size] == last - at;
  };
  while (at >= 0 && last - at <= 0xffff && !ends_file()) --at;  // a comment may follow
  if (at < 0 || last - at > 0xffff) {
    if (file.starts_with(local_mark)) {
      fail<ParseError>(*file.path, ": the zip has no directory at its end; it has been cut off");
    }
    refuse_kind(*file.path, ".npz");
  }
  if (at < locator_bytes || !file.from(at - locator_bytes).starts_with(locator_mark)) {
    return file.part(file.from(at)[end_directory_start], file.from(at)[end_directory_size],
                     "its directory");
  }
  const auto end = file.from(file.from(at - locator_bytes)[locator_end64_start]).marked(end64_mark);
  return file.part(end[end64_directory_start], end[end64_directory_size], "its directory");
}

inline Member read_member(const Region& file, const Region& entry) {
  const Index name_size = entry[entry_name_size];
  const std::string_view name = text_of(entry.part(central_bytes, name_size).bytes);
  Index fields[] = {entry[entry_size], entry[entry_packed_size], entry[entry_start]};
  for (Region extra = entry.part(central_bytes + name_size, entry[entry_extra_size]);
       extra.bytes.size() >= 4; extra = extra.from(4 + extra[extra_size])) {
    Index at = 4;
    for (Index& field : fields) {
      if (extra[extra_id] != 1 || field != see_zip64) continue;
      field = extra[{at, 8}];
      at += 8;
    }
  }
  const auto [size, packed_size, start] = fields;
  const Region local = file.from(start).marked(local_mark);
  const Region contents = local.part(local_bytes + local[local_name_size] + local[local_extra_size],
                                     packed_size, "member " + excerpt(name));
  const bool open = entry[entry_flags] % 2 == 0;
  return {name,
          contents.bytes,
          size,
          entry[entry_crc],
          open && entry[entry_method] == 0 && size == packed_size,
          open && entry[entry_method] == 8};
}

/// Checksums are not verified, which would read every page.
inline std::vector<Member> read_members(const MappedFile& mapped) {
  const Region file{&mapped.path(), mapped.bytes()};
  std::vector<Member> members;
  for (Region rest = find_directory(file); !rest.bytes.empty();
       rest = rest.from(central_bytes + rest[entry_name_size] + rest[entry_extra_size] +
                        rest[entry_comment_size])) {
    members.push_back(read_member(file, rest.marked(central_mark)));
  }
  return members;
}

/// Eight bytes at a time.
inline std::uint32_t extend_crc32(std::uint32_t crc, std::string_view text) {
  static const auto tables = [] {
    std::array<std::array<std::uint32_t, 256>, 8> all{};
    for (std::uint32_t byte = 0; byte < 256; ++byte) {
      std::uint32_t rest = byte;
      for (auto& table : all) {
        for (int bit = 0; bit < 8; ++bit) rest = rest >> 1 ^ (rest % 2 * 0xedb88320);
        table[byte] = rest;
      }
    }
    return all;
  }();
  crc = ~crc;
  for (; text.size() >= 8; text.remove_prefix(8)) {
    const std::uint64_t word = load_unaligned<std::uint64_t>(text.data()) ^ crc;
    crc = 0;
    for (std::size_t i = 0; i < 8; ++i) crc ^= tables[7 - i][word >> 8 * i & 0xff];
  }
  for (const char c : text) crc = crc >> 8 ^ tables[0][(crc ^ static_cast<std::uint8_t>(c)) & 0xff];
  return ~crc;
}

/// What keeps a member's name from meaning the same file to every reader, or null.
inline const char* fault_of_name(std::string_view name) {
  if (name.size() > 0xffff) return "is too long";
  for (std::string_view rest = name; !rest.empty(); rest.remove_prefix(utf8_length(rest))) {
    if (utf8_length(rest) == 0) return "is not UTF-8";
    if (rest.front() == '\0') return "holds a NUL";
  }
  std::string path = message("/", name);
  for (char& c : path) c = c == '\\' ? '/' : c;
  const bool outside =
      path.starts_with("//") || path.find("/../") != path.npos || path.find(":/") == 2;
  return outside ? "is a path outside the archive" : nullptr;
}

/// Writes zip64, and starts each member's contents on a cache line.
class Writer {
 public:
  explicit Writer(const std::string& path) : file_(path) {}

  /// `write(sink)` gives the member's `size` bytes to `sink`, in any number of pieces.
  void add(const std::string& name, Index size, const auto& write) {
    if (const char* const fault = fault_of_name(name))
      fail<ShapeError>(file_.path(), ": ", excerpt(name), " ", fault);
    const Index start = file_.size();
    const Index padding = -(start + local_bytes + std::ssize(name) + 20 + 4) & 63;
    const std::string extra = field<2>(1) + field<2>(16) + field<8>(size) + field<8>(size) +
                              field<2>(padding_id) + field<2>(padding) +
                              std::string(to_size(padding), '\0');
    file_.append(message(local_mark, shared_fields(name, 0, std::ssize(extra)), name, extra));
    std::uint32_t crc = 0;
    write([&](std::string_view piece) {
      crc = extend_crc32(crc, piece);
      file_.append(piece);
    });
    file_.overwrite(start + local_crc.at, field<4>(crc));
    directory_ += message(central_mark, field<2>(version), shared_fields(name, crc, 28),
                          field<6>(0), field<4>(0), field<4>(see_zip64), name, field<2>(1),
                          field<2>(24), field<8>(size), field<8>(size), field<8>(start));
    ++members_;
  }

  void finish() {
    if (members_ == 0) {  // NumPy knows a zip with no members only by this start
      file_.append(std::string(end_mark).append(end_bytes - end_mark.size(), '\0'));
      return file_.commit();
    }
    const Index start = file_.size(), size = std::ssize(directory_);
    file_.append(message(directory_, end64_mark, field<8>(end64_bytes - 12), field<2>(version),
                         field<2>(version), field<8>(0), field<8>(members_), field<8>(members_),
                         field<8>(size), field<8>(start)));
    file_.append(message(locator_mark, field<4>(0), field<8>(start + size), field<4>(1)));
    file_.append(message(end_mark, field<4>(0), field<4>(-1), field<8>(-1), field<2>(0)));
    file_.commit();
  }

 private:
  static constexpr Index version = 45, utf8_flag = 0x800, first_of_1980 = 0x21, padding_id = 0x6a67;

  template <std::size_t Size>
  static std::string field(Index value) {
    return {reinterpret_cast<const char*>(&value), Size};
  }

  static std::string shared_fields(const std::string& name, std::uint32_t crc, Index extra_bytes) {
    return message(field<2>(version), field<2>(utf8_flag), field<4>(0), field<2>(first_of_1980),
                   field<4>(crc), field<4>(see_zip64), field<4>(see_zip64),
                   field<2>(std::ssize(name)), field<2>(extra_bytes));
  }

  AtomicFile file_;
  std::string directory_;
  Index members_ = 0;
};

}  // namespace jagged::detail::zip
