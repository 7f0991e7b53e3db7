# Builds the libraries with Cargo and lays them out under the names that they are installed by.

find_program(LLAMA_RS_CARGO cargo HINTS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin")
if(NOT LLAMA_RS_CARGO)
    message(FATAL_ERROR "libllama-rs needs Rust, and cargo was not found: install it from https://rustup.rs")
endif()
set(LLAMA_RS_CARGO_PROFILE release CACHE STRING "Cargo's profile, whatever CMAKE_BUILD_TYPE is")
set(LLAMA_RS_CARGO_TARGET "" CACHE STRING "Rust's target triple, for cross builds")
set(LLAMA_RS_CARGO_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Cargo's build folder")

function(llama_rs_add_cargo_build target folder)
    set(options --locked --profile ${LLAMA_RS_CARGO_PROFILE} --target-dir "${LLAMA_RS_CARGO_TARGET_DIR}")
    if(LLAMA_RS_CARGO_TARGET)
        list(APPEND options --target ${LLAMA_RS_CARGO_TARGET}
            --config "target.${LLAMA_RS_CARGO_TARGET}.linker='${CMAKE_C_COMPILER}'")
    elseif(CMAKE_CROSSCOMPILING)
        message(FATAL_ERROR "A cross build needs LLAMA_RS_CARGO_TARGET, such as aarch64-unknown-linux-gnu")
    endif()
    string(REGEX REPLACE "^dev$" debug profile_folder "${LLAMA_RS_CARGO_PROFILE}")
    set(built "${LLAMA_RS_CARGO_TARGET_DIR}/${LLAMA_RS_CARGO_TARGET}/${profile_folder}")

    # Cargo runs on every build, since only it knows what is out of date.
    add_custom_target(llama-rs-cargo
        COMMAND "${LLAMA_RS_CARGO}" build ${options}
        BYPRODUCTS "${built}/libllama.so" "${built}/libllama.a" "${built}/libggml_rs.so" "${built}/libggml_rs.a"
        WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
        USES_TERMINAL VERBATIM)

    file(MAKE_DIRECTORY "${folder}")
    llama_rs_lay_out("${built}/libllama" "${folder}" libllama "*llama_*")
    llama_rs_lay_out("${built}/libggml_rs" "${folder}" libggml-rs "gg[mu][lf]_*")
    add_custom_target(${target} ALL DEPENDS "${folder}/libllama.a" "${folder}/libggml-rs.a")
    add_dependencies(${target} llama-rs-cargo)
endfunction()

# Each of Cargo's archives has a global copy of Rust's runtime, so that two cannot go into one program. Linking the
# members into one object lets everything but the C interface be made local.
function(llama_rs_lay_out built folder name exports)
    add_custom_command(OUTPUT "${folder}/${name}.a" "${folder}/${name}.so.1"
        DEPENDS "${built}.a" "${built}.so"
        COMMAND "${CMAKE_COMMAND}" -E rm -f ${name}.a ${name}.so.1
        COMMAND "${CMAKE_COMMAND}" -E copy "${built}.so" ${name}.so.1
        COMMAND "${CMAKE_COMMAND}" -E create_symlink ${name}.so.1 ${name}.so
        COMMAND "${CMAKE_LINKER}" -r --force-group-allocation --whole-archive "${built}.a" -o ${name}.o
        COMMAND "${CMAKE_OBJCOPY}" --strip-debug --remove-section=.llvmbc --remove-section=.llvmcmd
            --wildcard "--keep-global-symbol=${exports}" ${name}.o
        COMMAND "${CMAKE_AR}" rcs ${name}.a ${name}.o
        COMMAND "${CMAKE_COMMAND}" -E rm ${name}.o
        WORKING_DIRECTORY "${folder}"
        COMMENT "Laying out ${name}"
        VERBATIM)
endfunction()
