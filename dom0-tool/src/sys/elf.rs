//! Reads ELF files: their libraries, build id and addresses. It also strips programs and kernels to
//! their loaded segments, to keep images small.

use std::collections::btree_map::{BTreeMap, Entry};
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fs_err::{self as fs, File};
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{Dyn, ElfFile32, ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, Object, pod};

pub const MAGIC: &[u8] = b"\x7fELF";

/// The files that the dynamic linker needs in order to load a program or library.
#[derive(Debug, Default)]
pub struct DynamicLinks {
    pub interpreter: Option<String>,
    pub libraries: Vec<String>,
    /// The folders in `DT_RUNPATH` and `DT_RPATH`.
    pub search: Vec<String>,
}

pub fn is_elf(file: &Path) -> bool {
    let mut start = [0; 4];
    let read = File::open(file).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == MAGIC
}

/// Returns the first ELF file called `name` in these folders.
pub fn find_in(folders: impl IntoIterator<Item: AsRef<Path>>, name: &str) -> Option<PathBuf> {
    let mut files = folders.into_iter().map(|folder| folder.as_ref().join(name));
    files.find(|file| is_elf(file))
}

/// Follows `DT_NEEDED` entries from these libraries. Returns every library reached, with the file
/// that `find` gave for it.
pub fn needed_closure(
    mut names: Vec<String>,
    find: impl Fn(&str) -> Option<PathBuf>,
) -> io::Result<BTreeMap<String, Option<PathBuf>>> {
    let mut closure = BTreeMap::new();
    while let Some(name) = names.pop() {
        if let Entry::Vacant(slot) = closure.entry(name) {
            let file = find(slot.key());
            if let Some(file) = slot.insert(file) {
                names.extend(links(&fs::read(file)?).libraries);
            }
        }
    }
    Ok(closure)
}

fn headers(bytes: &[u8]) -> Result<(&FileHeader64<LE>, &[ProgramHeader64<LE>])> {
    let header = FileHeader64::<LE>::parse(bytes)?;
    Ok((header, header.program_headers(LE, bytes)?))
}

/// Reads a file's dynamic links. The result is empty unless the file is a dynamically linked 64-bit
/// program or library.
pub fn links(bytes: &[u8]) -> DynamicLinks {
    let Ok((_, segments)) = headers(bytes) else {
        return DynamicLinks::default();
    };
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let entries = (segments.iter())
        .find_map(|segment| segment.dynamic(LE, bytes).ok()?)
        .unwrap_or_default();
    let tagged = |tag| {
        let wanted = entries.iter().filter(move |entry| entry.d_tag(LE) == tag);
        wanted.map(|entry| entry.d_val(LE))
    };
    let string = |offset: u64| {
        let address = tagged(elf::DT_STRTAB).next()?.checked_add(offset)?;
        let rest = segments.iter().find_map(|segment| {
            let inside = address.checked_sub(segment.p_vaddr(LE))?;
            let rest = segment.data(LE, bytes).ok()?.get(inside as usize..)?;
            (segment.p_type(LE) == elf::PT_LOAD && !rest.is_empty()).then_some(rest)
        })?;
        rest.split(|&byte| byte == 0).next().map(text)
    };
    let paths = tagged(elf::DT_RUNPATH).chain(tagged(elf::DT_RPATH));
    DynamicLinks {
        interpreter: (segments.iter()).find_map(|s| s.interpreter(LE, bytes).ok()?.map(text)),
        libraries: tagged(elf::DT_NEEDED).filter_map(string).collect(),
        search: (paths.filter_map(string))
            .flat_map(|list| list.split(':').map(str::to_owned).collect::<Vec<_>>())
            .collect(),
    }
}

/// Returns the GNU build id in hex, as `xl info` shows it. A bootable Xen is a 32-bit ELF file.
pub fn build_id(bytes: &[u8]) -> Option<String> {
    let id = match ElfFile32::<LE>::parse(bytes) {
        Ok(file) => file.build_id(),
        Err(_) => ElfFile64::<LE>::parse(bytes).ok()?.build_id(),
    };
    id.ok()?.map(hex::encode)
}

/// Whether the file has a DWARF line table, which maps instructions to source lines.
pub fn has_line_table(bytes: &[u8]) -> bool {
    let sections = FileHeader64::<LE>::parse(bytes).and_then(|it| it.sections(LE, bytes));
    sections.is_ok_and(|sections| sections.section_by_name(LE, b".debug_line").is_some())
}

fn without_sections(header: &FileHeader64<LE>) -> FileHeader64<LE> {
    FileHeader64 {
        e_shoff: Default::default(),
        e_shnum: Default::default(),
        e_shstrndx: Default::default(),
        ..*header
    }
}

/// Strips a program's sections and symbols. If it is dynamically linked, its interpreter is changed
/// to `interpreter`.
pub fn trim_program(bytes: &[u8], interpreter: &str) -> Result<Vec<u8>> {
    let (header, segments) = headers(bytes)?;
    let range = |segment: &ProgramHeader64<LE>| {
        let (start, length) = segment.file_range(LE);
        start as usize..(start + length) as usize
    };
    let end = segments.iter().map(|segment| range(segment).end).max();
    let loaded = end.and_then(|end| bytes.get(..end));
    let mut trimmed = loaded.context("the program is truncated")?.to_vec();
    let header = without_sections(header);
    trimmed[..size_of_val(&header)].copy_from_slice(pod::bytes_of(&header));
    for segment in segments.iter().filter(|s| s.p_type(LE) == elf::PT_INTERP) {
        let path = &mut trimmed[range(segment)];
        ensure!(interpreter.len() < path.len(), "no room for {interpreter}");
        path.fill(0);
        path[..interpreter.len()].copy_from_slice(interpreter.as_bytes());
    }
    Ok(trimmed)
}

/// Returns the bytes of a 64-bit file that are loaded at these virtual addresses.
pub fn loaded_at(bytes: &mut [u8], addresses: Range<u64>) -> Option<&mut [u8]> {
    let offsets = headers(bytes).ok()?.1.iter().find_map(|segment| {
        let offset = |address: u64| {
            let inside = address.checked_sub(segment.p_vaddr(LE))?;
            (inside <= segment.p_filesz(LE)).then(|| (segment.p_offset(LE) + inside) as usize)
        };
        Some(offset(addresses.start)?..offset(addresses.end)?)
    })?;
    bytes.get_mut(offsets)
}

/// Returns the virtual address at which the byte at `offset` of a 64-bit file is loaded.
pub fn address_of_offset(bytes: &[u8], offset: usize) -> Option<u64> {
    headers(bytes).ok()?.1.iter().find_map(|segment| {
        let inside = (offset as u64).checked_sub(segment.p_offset(LE))?;
        let is_loaded = segment.p_type(LE) == elf::PT_LOAD && inside < segment.p_filesz(LE);
        is_loaded.then(|| segment.p_vaddr(LE).checked_add(inside))?
    })
}

/// Returns the bytes of a 32-bit file, such as a bootable Xen, that are loaded at these addresses.
pub fn segment_bytes(bytes: &[u8], addresses: Range<u64>) -> Option<&[u8]> {
    let header = elf::FileHeader32::<LE>::parse(bytes).ok()?;
    let segments = header.program_headers(LE, bytes).ok()?;
    let start = u32::try_from(addresses.start).ok()?;
    let size = u32::try_from(addresses.end).ok()?.checked_sub(start)?;
    let mut loaded = segments.iter().filter(|it| it.p_type(LE) == elf::PT_LOAD);
    loaded.find_map(|it| it.data_range(LE, bytes, start.into(), size.into()).ok()?)
}

/// Removes a kernel's padding and each segment's trailing zeroes, which the loader restores. This
/// halves the size of Linux.
pub fn trim_kernel(bytes: &[u8]) -> Result<Vec<u8>> {
    let (header, segments) = headers(bytes)?;
    let mut header = without_sections(header);
    header.e_phoff.set(LE, size_of::<FileHeader64<LE>>() as u64);
    let mut packed = vec![0; size_of_val(&header) + size_of_val(segments)];
    let mut table = pod::bytes_of(&header).to_vec();
    for segment in segments {
        let mut data = segment
            .data(LE, bytes)
            .ok()
            .context("the kernel is truncated")?;
        if segment.p_type(LE) == elf::PT_LOAD {
            let last_nonzero = data.iter().rposition(|&byte| byte != 0);
            data = &data[..last_nonzero.map_or(0, |last| last + 1)];
        }
        packed.resize(packed.len().next_multiple_of(4096), 0);
        let mut moved = *segment;
        moved.p_offset.set(LE, packed.len() as u64);
        moved.p_filesz.set(LE, data.len() as u64);
        table.extend(pod::bytes_of(&moved));
        packed.extend(data);
    }
    packed[..table.len()].copy_from_slice(&table);
    Ok(packed)
}
