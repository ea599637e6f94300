//! One ELF file, mapped.

use std::borrow::Cow;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use object::elf::{FileHeader64, NT_GNU_BUILD_ID, PF_W, PT_LOAD};
use object::read::elf::{ElfFile64, ElfSection64, FileHeader, ProgramHeader};
use object::{LittleEndian, Object, ObjectSection};

use crate::memory::PAGE;

/// Deflate cannot do better than about 1000 to 1, so a header that claims more is damaged.
const MOST_COMPRESSION: u64 = 1100;

pub struct Image {
    pub path: PathBuf,
    pub bytes: &'static [u8],
    pub elf: ElfFile64<'static, LittleEndian>,
    pub modified: Option<(i64, i64)>,
}

/// Opens a regular file. A path from debug info may name a pipe, on which `open` would wait.
pub fn open_regular(path: &Path) -> std::io::Result<File> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(crate::paths::real(path))?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(std::io::Error::other("not a regular file")) }
}

pub fn map(file: &File) -> Option<&'static [u8]> {
    // SAFETY: nobody should write a file that a job is running from. If someone truncates it, we may
    // get SIGBUS, which costs the verdict and leaves the job alone.
    Some(crate::leak(unsafe { memmap2::Mmap::map(file) }.ok()?))
}

impl Image {
    pub fn open(path: &Path) -> Option<&'static Self> {
        Self::from_file(&open_regular(path).ok()?, path)
    }

    pub fn from_file(file: &File, path: &Path) -> Option<&'static Self> {
        let modified = file.metadata().ok().map(|status| (status.mtime(), status.mtime_nsec()));
        Self::from_bytes(map(file)?, path, modified)
    }

    pub fn from_bytes(
        bytes: &'static [u8],
        path: &Path,
        modified: Option<(i64, i64)>,
    ) -> Option<&'static Self> {
        Some(crate::leak(Self { path: path.to_owned(), bytes, elf: ElfFile64::parse(bytes).ok()?, modified }))
    }

    pub fn build_id(&self) -> Option<&'static [u8]> {
        self.elf.build_id().ok().flatten()
    }

    pub fn is_cubin(&self) -> bool {
        const EM_CUDA: u16 = 190;
        self.elf.elf_header().e_machine(LittleEndian) == EM_CUDA
    }

    pub fn has_dwarf(&self) -> bool {
        self.named(".debug_info").is_some_and(|section| section.file_range().is_some())
    }

    /// Also finds `.zdebug_info` for `.debug_info`, as older toolchains compress it.
    fn named(&self, name: &str) -> Option<ElfSection64<'static, '_, LittleEndian>> {
        self.elf
            .section_by_name(name)
            .or_else(|| self.elf.section_by_name(&name.replacen(".debug", ".zdebug", 1)))
    }

    /// A section's address and its bytes, decompressed.
    pub fn section(&self, name: &str) -> Option<(u64, &'static [u8])> {
        Self::contents(&self.named(name)?)
    }

    /// The bytes of all sections of this name, which only a file that was never linked has several of.
    pub fn sections_named(&self, name: &str) -> Vec<&'static [u8]> {
        let compressed = name.replacen(".debug", ".zdebug", 1);
        let named =
            self.elf.sections().filter(|it| it.name().is_ok_and(|own| own == name || own == compressed));
        // Those of a damaged file may overlap, and together be far larger than it.
        let apart = named.scan(self.bytes.len() as u64, |room, section| {
            *room = room.checked_sub(section.file_range().map_or(0, |(_, size)| size))?;
            Some(section)
        });
        apart.filter_map(|section| Some(Self::contents(&section)?.1)).collect()
    }

    fn contents(section: &ElfSection64<'static, '_, LittleEndian>) -> Option<(u64, &'static [u8])> {
        let data = section.compressed_data().ok()?;
        if data.uncompressed_size > data.data.len() as u64 * MOST_COMPRESSION {
            return None;
        }
        let bytes = match data.decompress().ok()? {
            Cow::Borrowed(bytes) => bytes,
            Cow::Owned(bytes) => bytes.leak(),
        };
        Some((section.address(), bytes))
    }

    /// The addresses that its segments span, from the start of the first one's page.
    pub fn span(&self) -> std::ops::Range<u64> {
        let loads =
            self.elf.elf_program_headers().iter().filter(|header| header.p_type(LittleEndian) == PT_LOAD);
        let ends =
            loads.clone().map(|load| load.p_vaddr(LittleEndian).saturating_add(load.p_memsz(LittleEndian)));
        let start = loads.map(|load| load.p_vaddr(LittleEndian)).min().unwrap_or(0);
        start - start % PAGE..ends.max().unwrap_or(0)
    }

    /// The bytes of the file from `address` to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> Option<&'static [u8]> {
        self.bytes_in_segments(address, 0)
    }

    pub fn constant_bytes_at(&self, address: u64) -> Option<&'static [u8]> {
        self.bytes_in_segments(address, PF_W)
    }

    fn bytes_in_segments(&self, address: u64, without_flags: u32) -> Option<&'static [u8]> {
        let loads =
            self.elf.elf_program_headers().iter().filter(|header| header.p_type(LittleEndian) == PT_LOAD);
        loads.filter(|load| load.p_flags(LittleEndian) & without_flags == 0).find_map(|load| {
            let skip = address.checked_sub(load.p_vaddr(LittleEndian))?;
            load.data(LittleEndian, self.bytes).ok()?.get(skip as usize..).filter(|rest| !rest.is_empty())
        })
    }
}

/// The build id from the first page of a binary, where linkers put it.
pub fn build_id_in_headers(start: &[u8]) -> Option<Vec<u8>> {
    let headers =
        FileHeader64::<LittleEndian>::parse(start).ok()?.program_headers(LittleEndian, start).ok()?;
    headers.iter().filter_map(|header| header.notes(LittleEndian, start).ok()?).find_map(|mut notes| {
        std::iter::from_fn(|| notes.next().ok()?)
            .find(|note| note.name() == b"GNU" && note.n_type(LittleEndian) == NT_GNU_BUILD_ID)
            .map(|note| note.desc().to_vec())
    })
}

pub fn build_id_of_file(file: &File) -> Option<Vec<u8>> {
    let mut start = vec![0; PAGE as usize];
    let length = file.read_at(&mut start, 0).ok()?;
    build_id_in_headers(&start[..length])
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
