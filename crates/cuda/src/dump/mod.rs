//! The file that NVIDIA's driver writes: an ELF core whose sections form a tree. A section's link is
//! its parent table, and its info is the row there.

mod salvage;
mod tables;

use std::fs::File;
use std::ops::Range;

use memmap2::Mmap;
use rankscope_model::units::Bytes;
pub use tables::{Grid, Lane, Multiprocessor, Warp, Windows};

use crate::DumpError;
use crate::elf::{self, Fields, Section, Table};

const ET_CORE: u16 = 4;
const STRING_TABLE: u32 = 3;
/// The versions of ELF and of NVIDIA's ABI in the dumps that we know.
const KNOWN_VERSION: (u32, u8) = (1, 7);

/// Section types.
pub mod kind {
    const fn own(number: u32) -> u32 {
        0x8000_0000 + number
    }
    pub const MANAGED_MEMORY: u32 = own(1);
    pub const GLOBAL_MEMORY: u32 = own(2);
    pub const LOCAL_MEMORY: u32 = own(3);
    pub const SHARED_MEMORY: u32 = own(4);
    pub const REGISTERS: u32 = own(5);
    pub const CUBIN: u32 = own(7);
    pub const CALLS: u32 = own(8);
    pub const DEVICES: u32 = own(9);
    pub const CONTEXTS: u32 = own(10);
    pub const MULTIPROCESSORS: u32 = own(11);
    pub const GRIDS: u32 = own(12);
    pub const BLOCKS: u32 = own(13);
    pub const WARPS: u32 = own(14);
    pub const LANES: u32 = own(15);
    pub const PREDICATES: u32 = own(17);
    pub const PARAMETERS: u32 = own(18);
    pub const UNIFORM_REGISTERS: u32 = own(19);
    pub const UNIFORM_PREDICATES: u32 = own(20);
    pub const BANKS: u32 = own(21);
}

/// A table's section, and a row in it.
pub type Row = (u32, u32);

/// Whether these are the first bytes of a GPU dump.
pub fn is_dump(start: &[u8]) -> bool {
    elf::is_cuda(start) && Fields(start).u16(16) == ET_CORE
}

pub struct Dump {
    file: Mmap,
    /// All but the lanes' own, sorted by type and parent.
    sections: Vec<Section>,
    /// Nearly all sections belong to lanes. Of these we keep only which indices are under which table.
    of_lanes: Vec<(u32, Range<u32>)>,
    strings: Section,
    /// What is wrong with the file, as sentences that follow its name.
    pub flaws: Vec<String>,
    /// Tables are missing, so that a warp which is not there may still have run.
    pub is_partial: bool,
}

fn key(section: &Section) -> (u32, Row) {
    (section.kind, (section.link, section.info))
}

impl Dump {
    pub fn from_file(file: &File) -> Result<Self, DumpError> {
        // SAFETY: the driver has finished with the file. If someone truncates it, we may get SIGBUS,
        // which costs the verdict and leaves the job alone.
        let file = unsafe { Mmap::map(file) }?;
        let length = file.len() as u64;
        if !is_dump(&file) {
            let is_its_start = length < 20 && b"\x7fELF".starts_with(elf::part(&file, 0, 4));
            return Err(if is_its_start { DumpError::CutShort { length } } else { DumpError::NotADump });
        }
        let (mut sections, mut of_lanes) = (Vec::new(), Vec::<(u32, Range<u32>)>::new());
        let (table, mut strings) = (Table::of(&file), None);
        for (header, index) in table.headers.iter().zip(0..) {
            let (kind, (link, _)) = elf::identity(header);
            if let kind::LOCAL_MEMORY | kind::REGISTERS | kind::CALLS | kind::PREDICATES = kind {
                match of_lanes.last_mut() {
                    Some((known, run)) if *known == link && run.end == index => run.end += 1,
                    _ => of_lanes.push((link, index..index + 1)),
                }
                continue;
            }
            let section = Section::decode(index, header);
            if kind == STRING_TABLE && index != table.names {
                strings.get_or_insert(section);
            } else if section.size > 0 {
                sections.push(section);
            }
        }
        let is_partial = table.len() < table.promised.max(1);
        let has = |sections: &[Section], kind| sections.iter().any(|section| section.kind == kind);
        let mut flaws = Vec::new();
        if is_partial {
            flaws.push(format!("is cut short at {}, so threads and values may be missing", Bytes(length)));
            if !has(&sections, kind::MULTIPROCESSORS) {
                sections = salvage::sections(&file);
            }
        }
        let version = (Fields(&file).u32(20), file.get(8).copied().unwrap_or(0));
        let version_text = format!("{}.{}", version.0, version.1);
        match has(&sections, kind::MULTIPROCESSORS) {
            false if is_partial => return Err(DumpError::CutShort { length }),
            false if version != KNOWN_VERSION => return Err(DumpError::UnknownVersion(version_text)),
            false => return Err(DumpError::Damaged),
            true if version != KNOWN_VERSION => flaws.push(format!(
                "is of an unknown version ({version_text}) and was read like the known one, so details may be wrong"
            )),
            true => {}
        }
        sections.sort_by_key(key);
        of_lanes.sort_by_key(|(link, _)| *link);
        Ok(Self { file, sections, of_lanes, strings: strings.unwrap_or_default(), flaws, is_partial })
    }

    pub fn length(&self) -> u64 {
        self.file.len() as u64
    }

    pub fn bytes(&self, section: &Section) -> &[u8] {
        section.bytes(&self.file)
    }

    fn text(&self, offset: u64) -> String {
        Fields(self.bytes(&self.strings)).text(offset).into_owned()
    }

    pub fn all(&self, kind: u32) -> &[Section] {
        let rest = &self.sections[self.sections.partition_point(|section| section.kind < kind)..];
        &rest[..rest.partition_point(|section| section.kind == kind)]
    }

    pub fn child(&self, kind: u32, parent: Row) -> Option<&Section> {
        let index = self.sections.binary_search_by_key(&(kind, parent), key).ok()?;
        self.sections.get(index)
    }

    pub fn child_of_lane(&self, kind: u32, lane: Row) -> Option<Section> {
        /// Each of 32 lanes has a few.
        const MOST_OF_A_WARP: usize = 1024;
        let runs = &self.of_lanes[self.of_lanes.partition_point(|(link, _)| *link < lane.0)..];
        let indices = runs.iter().take_while(|(link, _)| *link == lane.0).flat_map(|(_, run)| run.clone());
        let table = Table::of(&self.file);
        let is_it = |index: &u32| table.headers.get(*index as usize).map(elf::identity) == Some((kind, lane));
        table.get(indices.take(MOST_OF_A_WARP).find(is_it)?)
    }

    fn rows<'a>(&'a self, table: Option<&'a Section>) -> impl Iterator<Item = (Row, Fields<'a>)> {
        let numbered = |table: &'a Section| (0..).map(|row| (table.index, row)).zip(table.rows(&self.file));
        table.into_iter().flat_map(numbered)
    }

    /// The row in the table of devices under which a section stands.
    pub fn device_of(&self, section: &Section) -> u32 {
        let table = Table::of(&self.file);
        let parent =
            |child: &Section| table.get(child.link).filter(|it| it.kind != kind::DEVICES && it.index > 0);
        std::iter::successors(Some(*section), parent).take(8).last().map_or(0, |top| top.info)
    }

    /// The bytes of global memory from `address` to the end of their region.
    pub fn global(&self, address: u64) -> Option<&[u8]> {
        let mut regions = self.all(kind::GLOBAL_MEMORY).iter().chain(self.all(kind::MANAGED_MEMORY));
        regions.find_map(|region| self.from_address(region, address))
    }

    pub fn from_address(&self, region: &Section, address: u64) -> Option<&[u8]> {
        let skipped = address.checked_sub(region.address)?;
        self.bytes(region).get(skipped as usize..).filter(|rest| !rest.is_empty())
    }
}
