# CPack runs this on the staged files, to put them where and how Debian expects them.
if(NOT CPACK_GENERATOR STREQUAL "DEB")
    return()
endif()
set(share "${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX}/share")
file(RENAME "${share}/zsh/site-functions" "${share}/zsh/vendor-completions")
if(EXISTS "${share}/man/man1/tallis.1")
    execute_process(COMMAND gzip -9n "${share}/man/man1/tallis.1" COMMAND_ERROR_IS_FATAL ANY)
endif()
