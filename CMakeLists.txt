# Gives cpool::cpool to FetchContent and add_subdirectory. The Makefile builds the tests and the tool.
cmake_minimum_required(VERSION 3.14...3.25)

file(STRINGS src/version.h version REGEX "^#define CPOOL_VERSION_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" version "${version}")
list(JOIN version . version)
project(cpool VERSION ${version} LANGUAGES C)

set(cpool_INCLUDE_DIRS "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/adapters")
include(packaging/cpool-target.cmake)
if(NOT TARGET cpool::cpool)
    message(FATAL_ERROR "${cpool_NOT_FOUND_MESSAGE}")
endif()
set_target_properties(cpool::cpool PROPERTIES IMPORTED_GLOBAL TRUE)

# The same files as `make install-headers`. A project that embeds cpool installs none of them.
if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
    configure_file(packaging/cpool.pc.in cpool.pc @ONLY)
    configure_file(packaging/cpool-config-version.cmake.in cpool-config-version.cmake @ONLY)
    install(FILES cpool.h cpool_policy.h DESTINATION include)
    install(DIRECTORY adapters/ DESTINATION include FILES_MATCHING PATTERN *.h)
    install(FILES "${PROJECT_BINARY_DIR}/cpool.pc" DESTINATION share/pkgconfig)
    install(FILES packaging/cpool-config.cmake packaging/cpool-target.cmake
                  "${PROJECT_BINARY_DIR}/cpool-config-version.cmake"
            DESTINATION share/cmake/cpool)
endif()
