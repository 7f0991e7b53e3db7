//! Finds the libllama that is to be swapped, and the folders where its users lie.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use llama_rs_shared_object::{Object, folders_around};

use crate::{Result, in_file};

const USUAL_PROGRAMS: &[&str] = &["llama-server", "llama-cli", "llama-bench"];

pub struct Found {
    /// The file itself, not a link to it.
    pub library: PathBuf,
    pub folders: Vec<PathBuf>,
    program: Option<PathBuf>,
}

impl Found {
    /// Whether a user of the library is a program that the swap is not for. A library may serve any program.
    pub fn is_bystander(&self, user: &Path) -> bool {
        self.program.as_deref() != Some(user)
            && !USUAL_PROGRAMS.iter().any(|name| user.ends_with(name))
            && Object::read(user).is_ok_and(|object| object.soname.is_none())
    }
}

pub fn find(stock: Option<&Path>, program: Option<&Path>) -> Result<Found> {
    let program = match (program, stock) {
        (Some(program), _) if program.components().count() == 1 && !program.exists() => {
            Some(on_path(program).ok_or_else(|| format!("{} is not on the PATH", program.display()))?)
        }
        (Some(program), _) => Some(program.to_owned()),
        (None, Some(_)) => None,
        (None, None) => USUAL_PROGRAMS.iter().find_map(|name| on_path(name.as_ref())),
    };
    let program = program.map(|program| program.canonicalize().map_err(in_file(&program))).transpose()?;
    let library = match (stock, &program) {
        (Some(stock), _) => stock.to_owned(),
        (None, Some(program)) => loaded_by(program)?,
        (None, None) => {
            return Err(format!(
                "none of {} is on the PATH: use --program or --stock",
                USUAL_PROGRAMS.join(", ")
            ));
        }
    };
    let library = library.canonicalize().map_err(in_file(&library))?;
    let mut folders = folders_around(&library);
    folders.extend(program.as_deref().and_then(Path::parent).map(Path::to_owned));
    Ok(Found { library, folders, program })
}

fn on_path(name: &Path) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
}

/// Asks the dynamic loader, which lists the libraries and ends before the program starts.
fn loaded_by(program: &Path) -> Result<PathBuf> {
    let object = Object::read(program).map_err(|cause| format!("{cause}. For a script, use --stock"))?;
    let mut listing = String::new();
    if !object.needed.is_empty() {
        let mut command = Command::new(program);
        command.env("LD_TRACE_LOADED_OBJECTS", "1").env_remove("LD_PRELOAD").stdin(Stdio::null());
        listing = String::from_utf8_lossy(&command.output().map_err(in_file(program))?.stdout).into_owned();
    }
    // A line is "NAME => PATH (ADDRESS)", or "NAME => not found".
    let mut entries = listing.lines().filter_map(|line| line.trim().split_once(" => "));
    let (name, place) = entries.find(|(name, _)| name.starts_with("libllama.so")).ok_or_else(|| {
        format!("{} loads no libllama: a static build has to be linked again", program.display())
    })?;
    let (path, _) =
        place.rsplit_once(" (").ok_or_else(|| format!("{} cannot find its {name}", program.display()))?;
    Ok(path.into())
}
