//! What the loader's tables in memory say of the program and its libraries.

use std::ffi::{CStr, CString, OsStr};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libc::{Elf64_Sym, dl_phdr_info};

use crate::loaded::{self, Library};

// Tags of the dynamic section.
const NEEDED: usize = 1;
const JMPREL_SIZE: usize = 2;
const STRTAB: usize = 5;
const SYMTAB: usize = 6;
const RELA: usize = 7;
const RELA_SIZE: usize = 8;
const SONAME: usize = 14;
const RPATH: usize = 15;
const JMPREL: usize = 23;
const RUNPATH: usize = 29;
/// How many of the first relocations name no symbol.
const RELA_COUNT: usize = 0x6fff_fff9;

/// The high half of a symbol's `st_info`, if the symbol must be found.
const GLOBAL: u8 = 1;

pub struct LoadedObject {
    name: CString,
    span: Range<usize>,
    pub soname: Option<String>,
    pub needed: Vec<String>,
    /// Its RUNPATH or RPATH, as written.
    folders: String,
    /// Whether the loader has bound any of its references to this library. A lazy one is bound before it is called.
    pub calls_us: bool,
    /// The C functions named `llama_*` that it takes from elsewhere, if it calls us.
    pub imports: Vec<CString>,
}

impl LoadedObject {
    /// The object that holds this code, and all others.
    pub fn all() -> Option<(Self, Vec<Self>)> {
        let (here, mut spans, mut objects) = (Self::all as fn() -> _ as usize, Vec::new(), Vec::new());
        loaded::each(|info| spans.push(span(info)));
        let ours = spans.into_iter().find(|span| span.contains(&here))?;
        loaded::each(|info| objects.extend(Tables::of(info).map(|tables| tables.describe(&ours))));
        let index = objects.iter().position(|object| object.span == ours)?;
        Some((objects.remove(index), objects))
    }

    pub fn path(&self) -> PathBuf {
        match self.name.to_bytes() {
            [] => std::env::current_exe().unwrap_or_else(|_| "the program".into()),
            name => OsStr::from_bytes(name).into(),
        }
    }

    pub fn library(&self) -> Option<Library> {
        Library::find(&self.name)
    }

    pub fn defines(&self, symbol: &CStr) -> bool {
        let address = self.library().and_then(|library| library.address(symbol));
        address.is_some_and(|address| self.span.contains(&address.addr().get()))
    }

    pub fn is_needed_by(&self, user: &Self) -> bool {
        user.needed.iter().any(|name| self.soname.as_ref() == Some(name) || self.path().ends_with(name))
    }

    /// Where it tells the loader to look for its libraries.
    pub fn folders(&self) -> impl Iterator<Item = PathBuf> {
        let origin = self.path().parent().unwrap_or(Path::new(".")).to_string_lossy().into_owned();
        let expand = move |folder: &str| folder.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", &origin);
        self.folders.split(':').filter(|folder| !folder.is_empty()).map(expand).map(PathBuf::from)
    }
}

fn segments(info: &dl_phdr_info, kind: u32) -> impl Iterator<Item = Range<usize>> {
    // SAFETY: the loader's record has that many headers.
    let headers = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
    headers.iter().filter(move |header| header.p_type == kind).map(|header| {
        let start = info.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
        start..start + header.p_memsz as usize
    })
}

fn span(info: &dl_phdr_info) -> Range<usize> {
    segments(info, libc::PT_LOAD).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
}

/// An object's dynamic section. The loader has used all that it points to, and keeps that mapped.
struct Tables<'a> {
    info: &'a dl_phdr_info,
    span: Range<usize>,
    /// Tags and values.
    entries: &'a [[usize; 2]],
}

#[repr(C)]
struct Relocation {
    offset: usize,
    /// The symbol's index is the high half.
    info: usize,
    addend: isize,
}

impl<'a> Tables<'a> {
    fn of(info: &'a dl_phdr_info) -> Option<Self> {
        let section = segments(info, libc::PT_DYNAMIC).next()?;
        // SAFETY: the segment is mapped, and is an array of entries.
        let all: &[[usize; 2]] = unsafe {
            std::slice::from_raw_parts(section.start as _, section.len() / size_of::<[usize; 2]>())
        };
        Some(Self { info, span: span(info), entries: all.split(|&[tag, _]| tag == 0).next()? })
    }

    fn describe(&self, ours: &Range<usize>) -> LoadedObject {
        let text =
            |tag| self.values(tag).filter_map(|at| Some(self.string(at)?.to_string_lossy().into_owned()));
        let calls_us = self.relocations().any(|relocation| ours.contains(&self.target(relocation)));
        let imports =
            self.relocations().take_while(|_| calls_us).filter_map(|relocation| self.import(relocation));
        LoadedObject {
            name: loaded::name(self.info),
            span: self.span.clone(),
            soname: text(SONAME).next(),
            needed: text(NEEDED).collect(),
            folders: text(RUNPATH).chain(text(RPATH)).next().unwrap_or_default(),
            calls_us,
            imports: imports
                .filter(|name| name.to_bytes().starts_with(b"llama_"))
                .map(CString::from)
                .collect(),
        }
    }

    fn values(&self, wanted: usize) -> impl Iterator<Item = usize> {
        self.entries.iter().filter(move |&&[tag, _]| tag == wanted).map(|&[_, value]| value)
    }

    /// glibc makes these addresses absolute on most machines, but not on RISC-V, and musl never does.
    fn table<T>(&self, tag: usize) -> Option<*const T> {
        let (base, address) = (self.info.dlpi_addr as usize, self.values(tag).next()?);
        let table =
            [address, base.wrapping_add(address)].into_iter().find(|table| self.span.contains(table))?;
        // An empty table may have any address.
        Some(table as *const T).filter(|table| table.is_aligned())
    }

    fn string(&self, offset: usize) -> Option<&'a CStr> {
        // SAFETY: the offset is from the object's own tables, so a C string starts there.
        Some(unsafe { CStr::from_ptr(self.table::<libc::c_char>(STRTAB)?.add(offset)) })
    }

    /// Those that name a symbol. They are of this one kind on every 64-bit machine.
    fn relocations(&self) -> impl Iterator<Item = &'a Relocation> {
        let list = |tag, size_tag, skipped| {
            let len = self.values(size_tag).next()? / size_of::<Relocation>();
            // SAFETY: the dynamic section gives the array's place and size.
            unsafe { std::slice::from_raw_parts(self.table::<Relocation>(tag)?, len) }.get(skipped..)
        };
        let lists = [
            list(JMPREL, JMPREL_SIZE, 0),
            list(RELA, RELA_SIZE, self.values(RELA_COUNT).next().unwrap_or(0)),
        ];
        lists.into_iter().flatten().flatten().filter(|relocation| relocation.info >> 32 != 0)
    }

    /// The address that a reference has been given, or 0 if its place cannot hold one.
    fn target(&self, relocation: &Relocation) -> usize {
        let place = (self.info.dlpi_addr as usize).wrapping_add(relocation.offset) as *const AtomicUsize;
        let holds_one = place.is_aligned() && self.span.contains(&place.addr());
        // SAFETY: the loader writes there, so the page is mapped, and an aligned word does not leave its page.
        if holds_one { unsafe { (*place).load(Relaxed) } } else { 0 }
    }

    fn import(&self, relocation: &Relocation) -> Option<&'a CStr> {
        // SAFETY: the index is from the object's own tables.
        let symbol = unsafe { &*self.table::<Elf64_Sym>(SYMTAB)?.add(relocation.info >> 32) };
        let is_required = symbol.st_shndx == 0 && symbol.st_info >> 4 == GLOBAL;
        is_required.then(|| self.string(symbol.st_name as usize))?
    }
}
