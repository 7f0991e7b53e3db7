# Toolchain file for a Yocto SDK, such as those of NXP's i.MX boards.

if(NOT "$ENV{OECORE_TARGET_ARCH}" STREQUAL aarch64 OR "$ENV{SDKTARGETSYSROOT}" STREQUAL "")
    message(FATAL_ERROR "No aarch64 Yocto SDK is set up in this shell. First source its script, for example\n"
        "    . /opt/fsl-imx-xwayland/*/environment-setup-*-poky-linux")
endif()
include("${CMAKE_CURRENT_LIST_DIR}/yocto-sdk.cmake")
