include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_DATADIR}/cmake/jagged)
# Later releases keep every program working, so any newer version will do.
write_basic_package_version_file(jaggedConfigVersion.cmake COMPATIBILITY AnyNewerVersion
                                 ARCH_INDEPENDENT)

install(DIRECTORY include/jagged TYPE INCLUDE)
install(TARGETS jagged EXPORT jaggedTargets)
install(EXPORT jaggedTargets NAMESPACE jagged:: DESTINATION ${package_dir})
install(FILES cmake/jaggedConfig.cmake cmake/jaggedComponents.cmake cmake/jaggedCompiled.cmake
              ${PROJECT_BINARY_DIR}/jaggedConfigVersion.cmake
        DESTINATION ${package_dir})
install(FILES LICENSE TYPE DOC)

file(RELATIVE_PATH prefix_from_pkgconfig ${CMAKE_INSTALL_FULL_DATADIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH includes_from_prefix ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/jagged.pc.in jagged.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/jagged.pc DESTINATION ${CMAKE_INSTALL_DATADIR}/pkgconfig)
