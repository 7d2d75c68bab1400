find_package(OpenSSL 3 REQUIRED)
pkg_check_modules(HIREDIS REQUIRED IMPORTED_TARGET hiredis)

file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(bench_support STATIC ${support})
target_include_directories(bench_support PUBLIC .)
target_link_libraries(bench_support
    PUBLIC tallis::tallis PkgConfig::HIREDIS OpenSSL::SSL Threads::Threads m)

# Each FOLDER/NAME.c is the program FOLDER/NAME.
add_custom_target(benchmarks)
file(GLOB sources CONFIGURE_DEPENDS */*.c)
list(REMOVE_ITEM sources ${support})
foreach(source IN LISTS sources)
    get_filename_component(name "${source}" NAME_WE)
    get_filename_component(path "${source}" DIRECTORY)
    get_filename_component(folder "${path}" NAME)
    set(target bench-${folder}-${name})
    add_executable(${target} "${source}")
    target_link_libraries(${target} PRIVATE bench_support)
    set_target_properties(${target} PROPERTIES
        OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/${folder}")
    add_dependencies(benchmarks ${target})
endforeach()
