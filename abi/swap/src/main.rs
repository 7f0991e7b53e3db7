//! Puts libllama-rs in the place of a stock libllama, after checking that it fits. docs/swapping.md describes it.

#![deny(unsafe_code)]

mod check;
mod installed;
mod layouts;
#[allow(unsafe_code)]
mod loaded;
mod locate;
#[allow(unsafe_code)]
#[path = "../../../crates/os/src/release/returned.rs"]
mod returned;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use installed::Installed;

type Result<T> = std::result::Result<T, String>;

const USAGE: &str = "\
usage: llama-rs-swap check LIBRARY [OPTION]...    say whether LIBRARY can replace the stock libllama
       llama-rs-swap install LIBRARY [OPTION]...  check, keep a backup, and replace it
       llama-rs-swap undo [OPTION]...             put the stock library back
       llama-rs-swap status [OPTION]...           say which library is in place

  --program FILE  the library is the one that this program loads
                  (default: the first of llama-server, llama-cli and llama-bench on the PATH)
  --stock FILE    the library is this file
  --ignore NAME   leave this function, field or program out of the checks

The exit status is 1 after a refusal or a failure, and 2 after a wrong command line.";

enum Action {
    Check(PathBuf),
    Install(PathBuf),
    Undo,
    Status,
    Help,
}

#[derive(Default)]
struct Options {
    program: Option<PathBuf>,
    stock: Option<PathBuf>,
    ignored: Vec<String>,
}

fn parse(mut words: impl Iterator<Item = OsString>) -> Option<(Action, Options)> {
    let (mut options, mut operands) = (Options::default(), Vec::new());
    while let Some(word) = words.next() {
        match word.to_str() {
            Some("-h" | "--help") => return Some((Action::Help, options)),
            Some("--program") => options.program = Some(words.next()?.into()),
            Some("--stock") => options.stock = Some(words.next()?.into()),
            Some("--ignore") => options.ignored.push(words.next()?.into_string().ok()?),
            Some(option) if option.starts_with('-') => return None,
            _ => operands.push(word),
        }
    }
    let (command, operands) = operands.split_first()?;
    let action = match (command.to_str()?, operands) {
        ("check", [library]) => Action::Check(library.into()),
        ("install", [library]) => Action::Install(library.into()),
        ("undo", []) => Action::Undo,
        ("status", []) => Action::Status,
        _ => return None,
    };
    Some((action, options))
}

fn in_file(path: &Path) -> impl Fn(std::io::Error) -> String {
    move |error| format!("{}: {error}", path.display())
}

fn perform(action: Action, options: &Options) -> Result<()> {
    let find = || -> Result<_> {
        let found = locate::find(options.stock.as_deref(), options.program.as_deref())?;
        Ok((Installed::at(&found.library)?, found))
    };
    match &action {
        Action::Check(library) | Action::Install(library) => {
            let (installed, found) = find()?;
            let library = library.canonicalize().map_err(in_file(library))?;
            check::check(&library, &installed, &found, &options.ignored)?;
            println!("{} fits in the place of {}", library.display(), installed.path.display());
            if matches!(action, Action::Install(_)) {
                installed.replace_with(&library)?;
                println!("Installed. The stock library is kept as {}", installed.backup().display());
            }
        }
        Action::Undo => {
            let (installed, _) = find()?;
            installed.restore()?;
            println!("{} is the stock library", installed.path.display());
        }
        Action::Status => println!("{}", find()?.0.status()),
        Action::Help => println!("{USAGE}"),
    }
    Ok(())
}

fn main() -> ExitCode {
    let Some((action, options)) = parse(std::env::args_os().skip(1)) else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    match perform(action, &options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("llama-rs-swap: {error}");
            ExitCode::FAILURE
        }
    }
}
