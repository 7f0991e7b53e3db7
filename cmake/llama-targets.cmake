# Defines the targets that upstream's consumers link: llama, ggml::ggml, ggml::ggml-base, ggml::ggml-cpu and
# ggml::all. Further arguments go to add_library.
function(llama_rs_add_targets library_folder include_folder shared)
    foreach(name llama ggml-rs)
        string(REPLACE ggml-rs llama::ggml-rs target ${name})
        if(shared)
            add_library(${target} SHARED IMPORTED ${ARGN})
            set_target_properties(${target} PROPERTIES
                IMPORTED_LOCATION "${library_folder}/lib${name}.so.1"
                IMPORTED_SONAME lib${name}.so.1)
        else()
            add_library(${target} STATIC IMPORTED ${ARGN})
            set_target_properties(${target} PROPERTIES
                IMPORTED_LOCATION "${library_folder}/lib${name}.a"
                INTERFACE_LINK_LIBRARIES "pthread;dl;m")
        endif()
    endforeach()
    set_property(TARGET llama::ggml-rs PROPERTY INTERFACE_INCLUDE_DIRECTORIES "${include_folder}/llama-rs")
    set_property(TARGET llama PROPERTY INTERFACE_INCLUDE_DIRECTORIES "${include_folder}")

    # A project that already has a stock ggml keeps it, and libggml-rs stays out of its programs.
    if(TARGET ggml::ggml)
        set(ggml ggml::ggml)
    elseif(TARGET ggml)
        set(ggml ggml)
    else()
        set(ggml llama::ggml-rs)
    endif()
    set_property(TARGET llama APPEND PROPERTY INTERFACE_LINK_LIBRARIES ${ggml})
    foreach(name ggml ggml-base ggml-cpu all)
        if(NOT TARGET ggml::${name})
            add_library(ggml::${name} INTERFACE IMPORTED ${ARGN})
            set_property(TARGET ggml::${name} PROPERTY INTERFACE_LINK_LIBRARIES ${ggml})
        endif()
    endforeach()
endfunction()
