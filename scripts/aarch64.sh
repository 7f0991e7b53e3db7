# shellcheck shell=bash
# Installs and sets up what cross builds for aarch64 and their emulation need. Source it.
# shellcheck source=scripts/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

aarch64_triple=aarch64-unknown-linux-gnu

# conda_package FOLDER MICROMAMBA_ARGUMENT...
conda_package() (
    lock conda
    [[ -e $1/.complete ]] && exit
    say "Installing ${*: -1} in $1"
    rm -rf "$1"
    micromamba create --quiet --yes --prefix "$1" --channel conda-forge "${@:2}" >&2
    touch "$1/.complete"
)

has_aarch64_std() { compgen -G "$(rustc --print target-libdir --target $aarch64_triple)/libstd-*" >/dev/null; }

# Rust's standard library for aarch64, or else its source.
install_aarch64_std() {
    local version sources
    sources=$(rustc --print sysroot)/lib/rustlib/src
    has_aarch64_std || [[ -d $sources/rust/library ]] && return
    timeout 90 rustup target add $aarch64_triple && return
    has micromamba || die "please run: rustup target add $aarch64_triple"
    read -r _ version _ < <(rustc --version)
    conda_package "$cache/rust-src-$version" --no-deps "rust-src=$version"
    mkdir -p "$sources"
    ln -sfn "$cache/rust-src-$version/lib/rustlib/src/rust" "$sources/rust"
}

# All builds share one folder and one set of flags, so that each crate is compiled once.
use_aarch64_compilers() {
    need cc cargo cmake ninja
    has aarch64-linux-gnu-g++ || install_packages g++-aarch64-linux-gnu
    install_aarch64_std
    export LLAMA_RS_AARCH64_TARGET_DIR=${LLAMA_RS_AARCH64_TARGET_DIR:-$cache/aarch64-target}
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc

    # Cargo goes by file times, so it would take another checkout's newer build for this one's.
    mkdir -p "$LLAMA_RS_AARCH64_TARGET_DIR"
    if [[ ! $LLAMA_RS_AARCH64_TARGET_DIR/checkout -ef $root ]]; then
        rm -rf "$LLAMA_RS_AARCH64_TARGET_DIR/$aarch64_triple"/*/.fingerprint/lib{llama,ggml}-rs-*
        ln -sfn "$root" "$LLAMA_RS_AARCH64_TARGET_DIR/checkout"
    fi
}

# conda-forge's qemu takes the plugin that counts instructions, which Debian's does not.
use_aarch64_emulator() {
    if has micromamba; then
        conda_package "$cache/qemu" qemu-execve-aarch64=10
        LLAMA_RS_QEMU=$cache/qemu/bin/qemu-execve-aarch64
    else
        has qemu-aarch64 || install_packages qemu-user
        LLAMA_RS_QEMU=$(command -v qemu-aarch64)
    fi
    [[ $("$LLAMA_RS_QEMU" -cpu help) == *neoverse-n2* ]] ||
        die "qemu-user must be 8.2 or later: on Debian 12, install it from bookworm-backports"
    export LLAMA_RS_QEMU QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=$LLAMA_RS_QEMU
}

# Builds the libraries and programs in $aarch64_build.
build_for_aarch64() {
    aarch64_build=$root/target/aarch64
    cmake -S "$root" -B "$aarch64_build" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
        -DCMAKE_TOOLCHAIN_FILE="$root/cmake/aarch64-linux-gnu.cmake" \
        -DLLAMA_RS_CARGO_TARGET_DIR="$LLAMA_RS_AARCH64_TARGET_DIR" >&2
    cmake --build "$aarch64_build" >&2
    export LLAMA_RS_AARCH64_LIBRARY=$aarch64_build/lib/libllama.so.1
}

# aarch64_cargo SUBCOMMAND ARGUMENT...
aarch64_cargo() {
    local command=(cargo "$1" --locked --target "$aarch64_triple" --target-dir "$LLAMA_RS_AARCH64_TARGET_DIR")
    has_aarch64_std || command=(env RUSTC_BOOTSTRAP=1 "${command[@]}" "-Zbuild-std=std,panic_unwind")
    "${command[@]}" "${@:2}"
}
