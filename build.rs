//! Gives the shared library upstream's SONAME, by which programs that were linked against upstream ask for it.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_VENDOR").is_ok_and(|vendor| vendor != "apple") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libllama.so.1");
    }
}
