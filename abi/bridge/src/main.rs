//! Links libllama-rs for the llama.h of another llama.cpp release. docs/releases.md describes how.
//!
//! CMake and the library's build script run it on the build machine. It never runs code of the target.

#![forbid(unsafe_code)]

mod cargo;
mod emit;
mod header;
mod link;
mod mangled;
mod names;
mod release;
mod toolchain;

use std::convert::Infallible;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::str::FromStr;

use lexopt::Parser;
use lexopt::prelude::*;
use link::Job;
use release::Release;
use toolchain::Toolchain;

type Result<T> = std::result::Result<T, String>;

const USAGE: &str = "\
usage: llama-rs-bridge --headers=FOLDER --core=ARCHIVE --output=FOLDER [--library=FILE] [--soname=NAME]
                       [--objcopy=PROGRAM] [--ar=PROGRAM] [--link-flag=FLAG]... [-- COMPILER [FLAG]...]
       llama-rs-bridge --build-script=TARGET_FOLDER --profile=FOLDER_NAME

It runs in the root of the checkout. The libraries go to lib/ in the output folder, and the generated
source to bridge/.";

fn in_file(path: &Path) -> impl Fn(std::io::Error) -> String {
    move |error| format!("{}: {error}", path.display())
}

fn write(path: &Path, text: &str) -> Result<()> {
    std::fs::write(path, text).map_err(in_file(path))
}

#[derive(Default)]
struct Arguments {
    headers: Option<PathBuf>,
    core: Option<PathBuf>,
    output: Option<PathBuf>,
    library: Option<PathBuf>,
    soname: Option<String>,
    link_flags: Vec<OsString>,
    toolchain: Toolchain,
    build_script: Option<PathBuf>,
    profile: Option<String>,
}

impl Arguments {
    fn parse() -> std::result::Result<Self, lexopt::Error> {
        // CMake passes every option, and an empty value for those that are not set.
        fn value<T: FromStr<Err = Infallible>>(
            words: &mut Parser,
        ) -> std::result::Result<Option<T>, lexopt::Error> {
            Some(words.value()?).filter(|value| !value.is_empty()).map(|value| value.parse()).transpose()
        }
        let (mut given, words) = (Self::default(), &mut Parser::from_env());
        while let Some(word) = words.next()? {
            match word {
                Long("headers") => given.headers = value(words)?,
                Long("core") => given.core = value(words)?,
                Long("output") => given.output = value(words)?,
                Long("library") => given.library = value(words)?,
                Long("soname") => given.soname = value(words)?,
                Long("link-flag") => given.link_flags.extend(value(words)?),
                Long("objcopy") => given.toolchain.objcopy = value(words)?,
                Long("ar") => given.toolchain.ar = value(words)?,
                Long("build-script") => given.build_script = value(words)?,
                Long("profile") => given.profile = value(words)?,
                Value(word) => given.toolchain.compiler.push(word),
                _ => return Err(word.unexpected()),
            }
        }
        Ok(given)
    }
}

fn build(given: Arguments) -> Result<()> {
    if let Some(target_folder) = given.build_script {
        return cargo::build(&target_folder, &given.profile.ok_or(USAGE)?);
    }
    let (headers, core, output) =
        (given.headers.ok_or(USAGE)?, given.core.ok_or(USAGE)?, given.output.ok_or(USAGE)?);
    // A library from before must not outlive a failure, and be taken for one that fits this header.
    let libraries = output.join("lib");
    remove_libraries(&libraries)?;

    let release = Release::find(&headers, given.library.as_deref(), given.soname.as_deref())?;
    let toolchain = given.toolchain;
    let linked =
        Job { release: &release, toolchain: &toolchain, core: &core, folder: &output.join("bridge") }
            .link("")?;
    linked.notes.iter().for_each(|note| eprintln!("llama-rs-bridge: warning: {note}"));

    std::fs::create_dir_all(&libraries).map_err(in_file(&libraries))?;
    linked.write_archive(&toolchain, &libraries.join("libllama.a"))?;
    linked.write_shared(&toolchain, &given.link_flags, &libraries, &release.soname)?;
    println!("Linked {} for {}", release.soname, release.headers.join("llama.h").display());
    Ok(())
}

fn remove_libraries(folder: &Path) -> Result<()> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut libraries = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("libllama."));
    libraries.try_for_each(|entry| std::fs::remove_file(entry.path()).map_err(in_file(&entry.path())))
}

fn main() -> ExitCode {
    match Arguments::parse().map_err(|error| format!("{error}\n{USAGE}")).and_then(build) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("llama-rs-bridge: {error}");
            ExitCode::FAILURE
        }
    }
}
