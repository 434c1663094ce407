# What find_package(cpool) reads, in PREFIX/share/cmake/cpool.
get_filename_component(cpool_INCLUDE_DIRS "${CMAKE_CURRENT_LIST_DIR}/../../../include" ABSOLUTE)
include("${CMAKE_CURRENT_LIST_DIR}/cpool-target.cmake")
