# Finds out how Cargo must be called to build for the machine that the C compiler builds for.

# Sets `triple` to Rust's target, or to nothing for this machine, and `from_source` if Cargo must compile Rust's
# standard library for it.
function(llama_rs_find_rust_target triple from_source)
    set(${triple} "" PARENT_SCOPE)
    set(${from_source} OFF PARENT_SCOPE)
    if(LLAMA_RS_CARGO_TARGET)
        set(candidates "${LLAMA_RS_CARGO_TARGET}")
    else()
        llama_rs_guess_rust_targets(candidates)
    endif()
    if(NOT candidates)
        return()
    endif()

    foreach(candidate IN LISTS candidates)
        llama_rs_probe_rust_target(${candidate} problem)
        if(NOT problem)
            message(STATUS "Rust target: ${candidate}")
            set(${triple} ${candidate} PARENT_SCOPE)
            return()
        endif()
        list(APPEND problems "${problem}")
    endforeach()

    list(GET candidates 0 wanted)
    list(GET problems 0 problem)
    if(NOT problem MATCHES "E0463") # "can't find crate"
        message(FATAL_ERROR "Cargo cannot build for ${wanted}:\n${problem}")
    endif()
    llama_rs_ask_rustc(sysroot --print sysroot)
    if(NOT EXISTS "${sysroot}/lib/rustlib/src/rust/library/std")
        message(FATAL_ERROR "Rust's standard library for ${wanted} is missing. Install it with\n"
            "    rustup target add ${wanted}")
    endif()
    message(STATUS "Rust target: ${wanted}, with the standard library compiled from Rust's source")
    set(${triple} ${wanted} PARENT_SCOPE)
    set(${from_source} ON PARENT_SCOPE)
endfunction()

# The compiler is asked, since a parent project may use an SDK's $CC without telling CMake that it cross-compiles.
function(llama_rs_guess_rust_targets candidates)
    set(machine "${CMAKE_C_COMPILER_TARGET}")
    if(NOT machine)
        separate_arguments(arguments UNIX_COMMAND "${CMAKE_C_COMPILER_ARG1}")
        execute_process(COMMAND "${CMAKE_C_COMPILER}" ${arguments} -dumpmachine
            OUTPUT_VARIABLE machine OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    endif()
    string(REGEX MATCH "^[^-]+" architecture "${machine}")
    string(REGEX REPLACE "^arm64$" aarch64 architecture "${architecture}")
    llama_rs_ask_rustc(version -vV)

    if(NOT CMAKE_CROSSCOMPILING AND version MATCHES "host: ${architecture}")
        set(${candidates} "" PARENT_SCOPE)
    elseif(machine MATCHES "^(aarch64|riscv64|x86_64)-.*linux(-gnu|-musl)?$")
        string(REPLACE riscv64 riscv64gc architecture "${architecture}")
        string(REGEX REPLACE "linux$" linux-gnu machine "${machine}")
        string(REGEX MATCH "linux-[a-z]+$" system "${machine}")
        # A Yocto SDK that brings its own Rust has the library only under the compiler's vendor name.
        set(${candidates} ${architecture}-unknown-${system} ${machine} PARENT_SCOPE)
    else()
        message(FATAL_ERROR "Set LLAMA_RS_CARGO_TARGET to Rust's name for the target ${machine}")
    endif()
endfunction()

# Checks an empty crate, which heeds all of Cargo's settings. `problem` is Cargo's complaint, if any.
function(llama_rs_probe_rust_target triple problem)
    set(folder "${PROJECT_BINARY_DIR}/CMakeFiles/rust-probe")
    file(REMOVE_RECURSE "${folder}")
    file(WRITE "${folder}/Cargo.toml" "[package]\nname = 'probe'\nedition = '2021'\nversion = '0.0.0'\n[workspace]\n")
    file(WRITE "${folder}/src/lib.rs" "")
    execute_process(
        COMMAND "${LLAMA_RS_CARGO}" check --quiet --offline --target ${triple}
            --manifest-path "${folder}/Cargo.toml" --target-dir "${folder}/target"
        WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
        RESULT_VARIABLE status ERROR_VARIABLE errors)
    if(status EQUAL 0)
        set(${problem} "" PARENT_SCOPE)
    else()
        string(REPLACE ";" "," errors "${errors}")
        set(${problem} "${errors}(exit status: ${status})" PARENT_SCOPE)
    endif()
endfunction()

function(llama_rs_ask_rustc answer)
    get_filename_component(folder "${LLAMA_RS_CARGO}" DIRECTORY)
    set(rustc "$ENV{RUSTC}")
    if(NOT rustc)
        find_program(LLAMA_RS_RUSTC rustc HINTS "${folder}" NO_CMAKE_FIND_ROOT_PATH REQUIRED)
        set(rustc "${LLAMA_RS_RUSTC}")
    endif()
    execute_process(COMMAND "${rustc}" ${ARGN} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
        OUTPUT_VARIABLE output OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    set(${answer} "${output}" PARENT_SCOPE)
endfunction()
