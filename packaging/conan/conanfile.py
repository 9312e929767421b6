"""A Conan 2 recipe, of the checkout that it lies in."""

import re
from pathlib import Path
from typing import ClassVar

from conan import ConanFile
from conan.tools.build import check_min_cppstd
from conan.tools.cmake import CMake, cmake_layout
from conan.tools.files import copy

ROOT = Path(__file__).parent / "../.."
# CUDA, OpenMP and MPI must match the machine's compiler and launcher, so they are the system's.
REQUIREMENTS = {
    "storage": "nlohmann_json/[>=3.9 <4]",
    "zlib": "zlib/[>=1.2.11 <2]",
    "dlpack": "dlpack/[>=0.6 <2]",
}


class Jagged(ConanFile):  # type: ignore[misc]
    name = "jagged"
    description = "Keyed jagged tensors and embedding kernels for CPU and GPU"
    license = "Apache-2.0"
    package_type = "header-library"
    settings = "os", "arch", "compiler", "build_type"
    options: ClassVar = {component: [True, False] for component in REQUIREMENTS}
    default_options: ClassVar = dict.fromkeys(REQUIREMENTS, False)
    generators = "CMakeToolchain"

    def set_version(self) -> None:
        config = (ROOT / "include/jagged/core/config.hpp").read_text()
        self.version = ".".join(re.findall(r"#define JAGGED_VERSION_\w+ (\d+)", config))

    def export_sources(self) -> None:
        for pattern in ("CMakeLists.txt", "LICENSE", "cmake/*", "include/*"):
            copy(self, pattern, ROOT, self.export_sources_folder, excludes=["build/*", ".git/*"])

    def layout(self) -> None:
        cmake_layout(self)

    def requirements(self) -> None:
        for component, reference in REQUIREMENTS.items():
            if getattr(self.options, component):
                self.requires(reference)

    def validate(self) -> None:
        check_min_cppstd(self, 20)

    def package_id(self) -> None:
        self.info.clear()

    def package(self) -> None:
        cmake = CMake(self)
        cmake.configure({f"JAGGED_BUILD_{part}": "OFF" for part in ("TESTS", "EXAMPLES", "BENCH")})
        cmake.install()
        copy(self, "LICENSE", self.source_folder, Path(self.package_folder, "licenses"))

    def package_info(self) -> None:
        self.cpp_info.bindirs = []
        self.cpp_info.libdirs = []
        # A generated file would lack the components and the compiled targets.
        self.cpp_info.set_property("cmake_find_mode", "none")
        self.cpp_info.builddirs = ["share/cmake/jagged"]
