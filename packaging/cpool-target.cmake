# Defines cpool::cpool for the headers in cpool_INCLUDE_DIRS, or sets cpool_NOT_FOUND_MESSAGE.
find_path(CPOOL_CK_INCLUDE_DIR ck_epoch.h DOC "Folder of Concurrency Kit's headers")
find_library(CPOOL_CK_LIBRARY ck DOC "Concurrency Kit's library")
mark_as_advanced(CPOOL_CK_INCLUDE_DIR CPOOL_CK_LIBRARY)

if(NOT CPOOL_CK_INCLUDE_DIR OR NOT CPOOL_CK_LIBRARY)
    set(cpool_FOUND FALSE)
    set(cpool_NOT_FOUND_MESSAGE "cpool needs Concurrency Kit: install libck-dev (Debian, Ubuntu) \
or ck-devel (Fedora), or add its prefix to CMAKE_PREFIX_PATH.")
elseif(NOT TARGET cpool::cpool)
    add_library(cpool::cpool INTERFACE IMPORTED)
    # Threads::Threads would leave out -pthread, which strict C11 needs to see POSIX.
    set_target_properties(cpool::cpool PROPERTIES
        INTERFACE_INCLUDE_DIRECTORIES "${cpool_INCLUDE_DIRS};${CPOOL_CK_INCLUDE_DIR}"
        INTERFACE_COMPILE_FEATURES c_std_11
        INTERFACE_COMPILE_OPTIONS "$<$<COMPILE_LANGUAGE:C>:-pthread>"
        INTERFACE_LINK_LIBRARIES "${CPOOL_CK_LIBRARY};-pthread")
endif()
