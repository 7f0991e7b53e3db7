//! Gives the shared library upstream's SONAME, by which programs that were linked against upstream ask for it.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_VENDOR").is_ok_and(|vendor| vendor != "apple") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libllama.so.1");
    }
    let target = std::env::var("TARGET").unwrap_or_default();
    if target.starts_with("aarch64") && target.contains("linux") {
        // Early Cortex-A53 cores get some addresses wrong, unless the linker rewrites those instructions.
        println!("cargo::rustc-link-arg=-Wl,--fix-cortex-a53-843419");
    }
}
