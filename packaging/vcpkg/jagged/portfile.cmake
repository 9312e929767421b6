# An overlay port, of the checkout that it lies in. A feature only brings a dependency, as the
# package resolves its components in the consumer's build.
get_filename_component(SOURCE_PATH "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(VCPKG_BUILD_TYPE release)  # as there is nothing to compile

vcpkg_cmake_configure(SOURCE_PATH "${SOURCE_PATH}"
    OPTIONS -DJAGGED_BUILD_TESTS=OFF -DJAGGED_BUILD_EXAMPLES=OFF -DJAGGED_BUILD_BENCH=OFF)
vcpkg_cmake_install()
vcpkg_cmake_config_fixup(CONFIG_PATH share/cmake/jagged)

file(REMOVE_RECURSE "${CURRENT_PACKAGES_DIR}/share/doc")
file(COPY "${CMAKE_CURRENT_LIST_DIR}/usage" DESTINATION "${CURRENT_PACKAGES_DIR}/share/${PORT}")
vcpkg_install_copyright(FILE_LIST "${SOURCE_PATH}/LICENSE")
