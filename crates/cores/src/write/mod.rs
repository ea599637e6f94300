//! Writes a small core of a stopped process, in the kernel's format.

mod notes;
mod selection;

use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::Path;

use object::elf::{self, FileHeader64, Ident, ProgramHeader64};
use object::pod::{bytes_of, bytes_of_slice};
use object::{LittleEndian as Le, U16, U32, U64};
use rankscope_inspect::memory::PAGE;
use rankscope_inspect::{Target, ThreadState};
use rankscope_model::Rank;
use rankscope_model::end::End;
use rustix::process::{Resource, getrlimit};

pub struct Snapshot<'a> {
    pub target: &'a Target,
    pub pid: i32,
    pub rank: Rank,
    /// The number of ranks in the job, or 0 if only its environment tells.
    pub size: u32,
    /// The failing thread comes first, as it was when it failed.
    pub threads: &'a [ThreadState],
    /// `None` for a rank that has not failed.
    pub end: Option<&'a End>,
    pub arguments: &'a str,
    /// The contents of `/proc/PID/auxv`.
    pub auxiliary_vector: &'a [u8],
    pub stack_limit: Option<u64>,
}

fn file_header(segments: u16) -> FileHeader64<Le> {
    FileHeader64 {
        e_ident: Ident {
            magic: elf::ELFMAG,
            class: elf::ELFCLASS64,
            data: elf::ELFDATA2LSB,
            version: elf::EV_CURRENT,
            os_abi: elf::ELFOSABI_NONE,
            abi_version: 0,
            padding: [0; 7],
        },
        e_type: U16::new(Le, elf::ET_CORE),
        e_machine: U16::new(Le, rankscope_inspect::abi::MACHINE),
        e_version: U32::new(Le, elf::EV_CURRENT.into()),
        e_entry: U64::default(),
        e_phoff: U64::new(Le, size_of::<FileHeader64<Le>>() as u64),
        e_shoff: U64::default(),
        e_flags: U32::default(),
        e_ehsize: U16::new(Le, size_of::<FileHeader64<Le>>() as u16),
        e_phentsize: U16::new(Le, size_of::<ProgramHeader64<Le>>() as u16),
        e_phnum: U16::new(Le, segments),
        e_shentsize: U16::default(),
        e_shnum: U16::default(),
        e_shstrndx: U16::default(),
    }
}

fn segment(kind: u32, flags: u32, offset: u64, address: u64, size: u64) -> ProgramHeader64<Le> {
    let is_load = kind == elf::PT_LOAD;
    ProgramHeader64 {
        p_type: U32::new(Le, kind),
        p_flags: U32::new(Le, flags),
        p_offset: U64::new(Le, offset),
        p_vaddr: U64::new(Le, address),
        p_paddr: U64::default(),
        p_filesz: U64::new(Le, size),
        p_memsz: U64::new(Le, if is_load { size } else { 0 }),
        p_align: U64::new(Le, if is_load { PAGE } else { 4 }),
    }
}

/// The file appears whole or not at all, and only its owner may read it. Returns its length.
pub fn save(snapshot: &Snapshot, path: &Path) -> io::Result<u64> {
    let (pages, notes) = (selection::choose(snapshot.target, snapshot.threads), notes::of(snapshot));
    let mapping_at = |address| snapshot.target.maps.at(address);
    let addresses: Vec<u64> = pages.keys().copied().collect();
    let runs = addresses.chunk_by(|&a, &b| a + PAGE == b && mapping_at(b).is_some_and(|it| it.start != b));
    let runs: Vec<&[u64]> = runs.take(usize::from(elf::PN_XNUM) - 2).collect();

    let notes_at =
        (size_of::<FileHeader64<Le>>() + (runs.len() + 1) * size_of::<ProgramHeader64<Le>>()) as u64;
    let pages_at = (notes_at + notes.len() as u64).next_multiple_of(PAGE);
    let (mut headers, mut length) =
        (vec![segment(elf::PT_NOTE, 0, notes_at, 0, notes.len() as u64)], pages_at);
    for run in &runs {
        let rights = |it: &rankscope_inspect::maps::Mapping| {
            elf::PF_R | (u32::from(it.writable) * elf::PF_W) | (u32::from(it.executable) * elf::PF_X)
        };
        let size = run.len() as u64 * PAGE;
        headers.push(segment(
            elf::PT_LOAD,
            mapping_at(run[0]).map_or(elf::PF_R, rights),
            length,
            run[0],
            size,
        ));
        length += size;
    }
    // Writing beyond the limit would end our process, and with it the verdict.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| length > limit) {
        return Err(io::Error::other("it would be larger than `ulimit -f` allows"));
    }

    let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let file = tempfile::NamedTempFile::new_in(folder)?;
    let mut output = BufWriter::with_capacity(1 << 20, file.as_file());
    output.write_all(
        &[bytes_of(&file_header(headers.len() as u16)), bytes_of_slice(&headers), &notes].concat(),
    )?;
    let mut is_in_place = false;
    for (index, address) in (0..).zip(runs.iter().copied().flatten()) {
        let page = &pages[address];
        if !page.is_empty() && !is_in_place {
            output.seek(SeekFrom::Start(pages_at + index * PAGE))?;
        }
        output.write_all(page)?;
        is_in_place = !page.is_empty();
    }
    output.into_inner()?.set_len(length)?;
    file.persist(path)?;
    Ok(length)
}
