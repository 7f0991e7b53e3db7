SUMMARY = "A drop-in replacement for llama.cpp's libllama, built from source"
LICENSE = "MIT"
LIC_FILES_CHKSUM = "file://LICENSE;md5=a4b05aecad195922650e7b1e28562712"

# Needs Rust 1.89 or later. openembedded-core has it from Yocto 5.3 (whinlatter) on. On 5.0 (scarthgap), add the
# scarthgap/rust branch of the layer meta-lts-mixins. On any other release, use libllama-rs-bin.

# The latest commit of the checkout. A product should name its own repository and revision in a .bbappend.
SRC_URI = "git://${LIBLLAMA_RS_CHECKOUT};protocol=file;usehead=1;nobranch=1;destsuffix=${BP}"
SRCREV = "${AUTOREV}"
PV .= "+git"
require ${BPN}-crates.inc

# CMake runs Cargo. The cargo class supplies the compiler, the target and the crates, and cmake's tasks replace its own.
inherit cargo cargo-update-recipe-crates cmake

export RUSTFLAGS

EXTRA_OECMAKE = " \
    -DLLAMA_RS_CARGO=${STAGING_BINDIR_NATIVE}/cargo \
    -DLLAMA_RS_CARGO_TARGET=${RUST_HOST_SYS} \
    -DCMAKE_SKIP_INSTALL_RPATH=ON \
"

do_configure:prepend() {
    cargo_common_do_configure
}

PACKAGES =+ "${PN}-tools"
FILES:${PN}-tools = "${bindir}"
RCONFLICTS:${PN} = "libllama-rs-bin"

COMPATIBLE_HOST = "(aarch64|x86_64).*-linux"
