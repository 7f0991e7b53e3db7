# Takes the cross compilers from a sourced Yocto SDK. Include it before project(); without an SDK it does nothing.
#
# An SDK's $CC is a command with arguments, and the compiler finds no C library without them.

if(NOT "$ENV{SDKTARGETSYSROOT}" STREQUAL "" AND NOT "$ENV{CC}" STREQUAL "")
    macro(llama_rs_use_sdk_compiler language command)
        separate_arguments(llama_rs_arguments UNIX_COMMAND "${command}")
        list(POP_FRONT llama_rs_arguments llama_rs_program)
        get_filename_component(llama_rs_program "${llama_rs_program}" NAME)
        get_filename_component(llama_rs_chosen "${CMAKE_${language}_COMPILER}" NAME)
        # Left alone, CMake reads the whole command from the environment. Given a name, it drops the arguments.
        if(llama_rs_chosen STREQUAL llama_rs_program AND NOT CMAKE_${language}_COMPILER_ARG1)
            list(JOIN llama_rs_arguments " " CMAKE_${language}_COMPILER_ARG1)
            set(CMAKE_${language}_COMPILER_ARG1 " ${CMAKE_${language}_COMPILER_ARG1}" CACHE INTERNAL "")
        endif()
    endmacro()

    llama_rs_use_sdk_compiler(CXX "$ENV{CXX}")
    llama_rs_use_sdk_compiler(C "$ENV{CC}")
    # Naming another compiler opts out of the SDK.
    if(llama_rs_chosen STREQUAL "" OR llama_rs_chosen STREQUAL llama_rs_program)
        set(CMAKE_SYSTEM_NAME Linux)
        set(CMAKE_SYSTEM_PROCESSOR "$ENV{OECORE_TARGET_ARCH}")
        list(APPEND CMAKE_FIND_ROOT_PATH "$ENV{SDKTARGETSYSROOT}")
        set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
        set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
        set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
    endif()
endif()
