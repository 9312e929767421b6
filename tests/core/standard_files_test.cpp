#include <jagged/core/detail/system/standard_files.hpp>

#include "support/catch.hpp"
#include "support/temp_file.hpp"

namespace standard_files_test {

using namespace jagged::detail::standard;

TEST_CASE("without POSIX too, a file appears whole or not at all") {
  const test::TempFolder folder;
  const std::string path = folder / "f";
  {
    AtomicFile file(path);
    file.append("hello");
    file.overwrite(0, "j");
    file.append("!");
    CHECK((!file_exists(path) && file.size() == 6 && file.path() == path));
    file.commit();
  }
  AtomicFile(path).append("never committed");
  const MappedFile file(path);
  CHECK(std::string(file.bytes().begin(), file.bytes().end()) == "jello!");
  CHECK((folder.files() == 1 && file.path() == path));

  CHECK_ERROR(jagged::FileError, MappedFile(folder / "none"), "none: cannot open");
  CHECK_ERROR(jagged::FileError, AtomicFile(folder / "none/f"), "none/f: cannot write");
  CHECK_ERROR(jagged::FileError, AtomicFile(folder / ""), "not a regular file");
}

}  // namespace standard_files_test
