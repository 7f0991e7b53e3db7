//! The target's C compiler and the binary tools that belong to it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;

#[derive(Default)]
pub struct Toolchain {
    /// The compiler and the arguments that it always needs.
    pub compiler: Vec<OsString>,
    /// By default, those that the compiler names.
    pub objcopy: Option<PathBuf>,
    pub ar: Option<PathBuf>,
}

/// Returns what the command printed. If it fails, the error holds its complaints.
pub fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.output().map_err(|error| format!("cannot run {program}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{program} failed:\n{}", String::from_utf8_lossy(&output.stderr).trim_end()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

impl Toolchain {
    pub fn cc(&self) -> Command {
        let mut words = self.compiler.iter();
        let mut command = Command::new(words.next().map_or("cc".as_ref(), OsString::as_os_str));
        command.args(words);
        command
    }

    /// For C with `includes` first on the search path.
    pub fn c_compiler(&self, includes: &[PathBuf]) -> Command {
        let mut command = self.cc();
        command.arg("-std=gnu11");
        for folder in includes {
            command.arg("-I").arg(folder);
        }
        command
    }

    /// Links into one relocatable object, in which a symbol can be renamed or made local for all its users at once.
    pub fn partial_link(&self, output: &Path) -> Command {
        let mut command = self.cc();
        command.args(["-r", "-nostdlib", "-Wl,--force-group-allocation", "-o"]).arg(output);
        command
    }

    pub fn objcopy(&self) -> Result<Command> {
        self.tool(self.objcopy.as_deref(), "objcopy")
    }

    pub fn ar(&self) -> Result<Command> {
        self.tool(self.ar.as_deref(), "ar")
    }

    fn tool(&self, given: Option<&Path>, name: &str) -> Result<Command> {
        match given {
            Some(path) => Ok(Command::new(path)),
            None => Ok(Command::new(run(self.cc().arg(format!("-print-prog-name={name}")))?.trim())),
        }
    }
}
