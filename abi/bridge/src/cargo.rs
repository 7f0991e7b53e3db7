//! The bridged build as the library's build script, which hands over to this program.
//!
//! Cargo compiles a package again whenever its build script has run, and has no step after linking. So the library
//! is built once by a Cargo of its own, and the package that the user's Cargo compiles is only a jump for each export.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::link::{Job, Linked};
use crate::release::Release;
use crate::toolchain::{Toolchain, run};
use crate::{Result, write};

const PREFIX: &str = "bridged_";

fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn from_cargo(name: &str) -> Result<String> {
    std::env::var(name).map_err(|_| format!("{name} is not set: --build-script is for Cargo's use"))
}

/// `target_folder` is for the inner Cargo.
pub fn build(target_folder: &Path, profile: &str) -> Result<()> {
    let headers = from_cargo("LLAMA_ABI_HEADERS")?;
    let library = setting("LLAMA_ABI_LIBRARY").map(PathBuf::from);
    let release = Release::find(headers.as_ref(), library.as_deref(), setting("LLAMA_SONAME").as_deref())?;
    let sources = ["abi", "crates", "include", "src", "Cargo.toml", "Cargo.lock"].map(PathBuf::from);
    let inputs = [&release.headers].into_iter().chain(release.stock.as_ref().map(|stock| &stock.path));
    inputs.chain(&sources).for_each(|path| println!("cargo::rerun-if-changed={}", path.display()));

    let (target, folder) = (from_cargo("TARGET")?, PathBuf::from(from_cargo("OUT_DIR")?));
    let (toolchain, core) = (toolchain(&target)?, build_core(target_folder, &target, profile)?);
    let linked =
        Job { release: &release, toolchain: &toolchain, core: &core, folder: &folder }.link(PREFIX)?;
    linked.write_archive(&toolchain, &folder.join("libbridged.a"))?;
    write(&folder.join("exports.rs"), &jumps(&linked, &target)?)?;

    linked.notes.iter().for_each(|note| println!("cargo::warning={note}"));
    println!("cargo::rustc-cfg=llama_abi");
    println!("cargo::rustc-link-search=native={}", folder.display());
    println!("cargo::rustc-link-lib=static=bridged");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{}", release.soname);
    Ok(())
}

/// The settings are those of the cc crate. Failing them, the linker that Cargo was given is a C compiler too.
fn toolchain(target: &str) -> Result<Toolchain> {
    let for_target = |name: &str| {
        let names = [
            format!("{name}_{target}"),
            format!("{name}_{}", target.replace('-', "_")),
            format!("TARGET_{name}"),
        ];
        names.iter().find_map(|name| setting(name))
    };
    let cross_linker =
        std::env::var("RUSTC_LINKER").ok().filter(|_| from_cargo("HOST").is_ok_and(|host| host != target));
    let compiler = for_target("CC").or(cross_linker).or_else(|| setting("CC"));
    let flags = for_target("CFLAGS").or_else(|| setting("CFLAGS"));
    let words = format!("{} {}", compiler.as_deref().unwrap_or("cc"), flags.unwrap_or_default());
    Ok(Toolchain {
        compiler: words.split_whitespace().map(OsString::from).collect(),
        objcopy: for_target("OBJCOPY").map(PathBuf::from),
        ar: for_target("AR").map(PathBuf::from),
    })
}

fn build_core(target_folder: &Path, target: &str, profile: &str) -> Result<PathBuf> {
    let mut cargo = Command::new(from_cargo("CARGO")?);
    cargo.env_remove("LLAMA_ABI_HEADERS");
    cargo.args([
        "rustc",
        "--locked",
        "-p",
        "libllama-rs",
        "--lib",
        "--crate-type",
        "staticlib",
        "--target",
        target,
    ]);
    cargo
        .args(["--profile", if profile == "debug" { "dev" } else { profile }, "--target-dir"])
        .arg(target_folder);
    cargo.args(["--no-default-features", "--features", &from_cargo("CARGO_CFG_FEATURE").unwrap_or_default()]);
    // Cargo does not pass its own options on, but only this one lets it build for a target without a library.
    let library =
        run(Command::new(from_cargo("RUSTC")?).args(["--print", "target-libdir", "--target", target]))?;
    if !Path::new(library.trim()).exists() {
        cargo.arg("-Zbuild-std=std,panic_unwind");
    }
    run(&mut cargo)?;
    Ok(target_folder.join(target).join(profile).join("libllama.a"))
}

/// rustc exports only what Rust defines. A bare jump leaves arguments and results as they are, whatever they are.
fn jumps(linked: &Linked, target: &str) -> Result<String> {
    let jump = match target.split('-').next().unwrap_or_default() {
        "x86_64" => "jmp",
        "aarch64" => "b",
        architecture if architecture.starts_with("riscv64") => "tail",
        _ => return Err(format!("for {target}, LLAMA_ABI_HEADERS works only through CMake")),
    };
    let function = |(index, name)| {
        format!(
            "#[unsafe(naked)]\n#[unsafe(export_name = \"{name}\")]\n\
             extern \"C\" fn export_{index}() {{\n    std::arch::naked_asm!(\"{jump} {PREFIX}{name}\")\n}}\n"
        )
    };
    Ok(linked.exports.iter().enumerate().map(function).collect())
}
