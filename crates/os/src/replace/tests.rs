use std::io::{Read, Write};
use std::os::unix::fs::{PermissionsExt, chown, symlink};

use super::*;

fn written(path: &Path, handles: Handles, text: &str) -> Replacement {
    let replacement = Replacement::new(path, handles).unwrap();
    replacement.file().write_all(text.as_bytes()).unwrap();
    replacement
}

fn save(path: &Path, text: &str) {
    written(path, Handles::All, text).commit().unwrap();
}

fn through(mut handle: &File) -> String {
    let mut text = String::new();
    handle.rewind().and_then(|()| handle.read_to_string(&mut text)).unwrap();
    text
}

#[test]
fn without_a_commit_the_old_file_stays_and_nothing_else() {
    for (old, is_held) in [("old", false), ("old", true), ("", true)] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state");
        fs::write(&path, old).unwrap();
        let _handle = is_held.then(|| File::open(&path).unwrap());
        drop(written(&path, Handles::All, "new"));
        assert_eq!(fs::read_to_string(&path).unwrap(), old);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}

#[test]
fn a_handle_sees_every_save_whether_its_file_has_a_name_or_not() {
    let folder = tempfile::tempdir().unwrap();
    let (named, unnamed) = (tempfile::NamedTempFile::new_in(&folder).unwrap(), tempfile::tempfile().unwrap());
    let by_number = |file: &File| Path::new(OPEN_FILES).join(file.as_raw_fd().to_string());
    let ways = [
        (named.as_file(), named.path().to_owned()),
        (named.as_file(), by_number(named.as_file())),
        (&unnamed, by_number(&unnamed)),
    ];
    for (handle, path) in ways {
        for text in ["the first", "a longer second", "last"] {
            save(&path, text);
            assert_eq!([through(handle), fs::read_to_string(&path).unwrap()], [text; 2]);
        }
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn a_model_that_is_being_read_keeps_its_bytes() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model");
    save(&path, "old");
    let reader = File::open(&path).unwrap();
    written(&path, Handles::Writing, "new").commit().unwrap();
    assert_eq!([through(&reader), fs::read_to_string(&path).unwrap()], ["old", "new"]);
}

#[test]
fn symbolic_links_lead_to_the_new_file_and_a_hard_link_keeps_the_old() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second, file, hard] =
        ["first", "second", "file", "hard"].map(|name| folder.path().join(name));
    symlink("second", &first).and_then(|()| symlink("file", &second)).unwrap();
    save(&first, "into nothing");
    fs::hard_link(&file, &hard).unwrap();
    save(&first, "again");
    assert!(first.is_symlink() && second.is_symlink());
    assert_eq!([file, hard].map(|path| fs::read_to_string(path).unwrap()), ["again", "into nothing"]);
}

#[test]
#[allow(clippy::explicit_write, reason = "the test runner would capture a print")]
fn the_owner_and_the_permissions_stay() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state");
    save(&path, "old");
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    if chown(&path, Some(1234), Some(5678)).is_err() {
        writeln!(io::stderr(), "NOT TESTED: another user's file, which only root can make").unwrap();
    }
    let identity = || fs::metadata(&path).map(|status| (status.uid(), status.gid(), status.mode())).unwrap();
    let before = identity();
    save(&path, "new");
    assert_eq!(identity(), before);
}
