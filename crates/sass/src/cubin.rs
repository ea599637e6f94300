//! Takes one function's code out of a cubin, with what the bare code does not tell.

use object::elf::{FileHeader64, SHF_EXECINSTR, STT_FUNC};
use object::read::elf::{FileHeader, Rel, Rela, SectionHeader, SectionTable, Sym, SymbolTable};
use object::{LittleEndian as Little, SectionIndex, SymbolIndex};

type Header = FileHeader64<Little>;

/// The relocations that put the halves of an address into an instruction.
const LOW_HALF: u32 = 0x38;
const HIGH_HALF: u32 = 0x39;
/// The type of `.nv.info` sections, and their attribute with the targets of jump tables.
const INFO_SECTION: u32 = 0x7000_0000;
const JUMP_TABLES: u8 = 0x34;

pub(crate) struct Code<'a> {
    /// 90 for sm_90.
    pub architecture: u32,
    pub address: u64,
    pub bytes: &'a [u8],
    pub layout: Layout,
}

/// All places are offsets into the code.
#[derive(Default)]
pub(crate) struct Layout {
    pub patches: Vec<Patch>,
    pub functions: Vec<u64>,
    /// Pairs of a jump and one of its targets.
    pub jumps: Vec<(u64, u64)>,
}

/// The driver applies relocations to the code on the GPU, but not to the copy in a dump.
pub(crate) struct Patch {
    pub offset: u64,
    pub symbol: String,
    pub value: Option<u32>,
}

fn architecture(header: &Header) -> u32 {
    let flags = header.e_flags(Little);
    (if header.e_ident().abi_version >= 8 { flags >> 8 } else { flags }) & 0xff
}

fn patch(symbols: &SymbolTable<Header>, offset: u64, index: u32, kind: u32, addend: Option<i64>) -> Patch {
    let symbol = symbols.symbol(SymbolIndex(index as usize)).ok();
    let name = symbol.and_then(|symbol| symbols.symbol_name(Little, symbol).ok()).unwrap_or_default();
    // A small value is an offset in some other space, or that of a cubin which was never loaded.
    let address = symbol.map(|symbol| symbol.st_value(Little)).filter(|address| address >> 32 != 0);
    let value = address.zip(addend).and_then(|(address, addend)| match kind {
        LOW_HALF => Some(address.wrapping_add_signed(addend) as u32),
        HIGH_HALF => Some((address.wrapping_add_signed(addend) >> 32) as u32),
        _ => None,
    });
    Patch { offset, symbol: String::from_utf8_lossy(name).into(), value }
}

/// An attribute is a format, a kind and 16 bits, which in format 4 are the size of what follows.
fn jump_tables(mut info: &[u8], jumps: &mut Vec<(u64, u64)>) -> Option<()> {
    while let Some((&[format, kind, low, high], rest)) = info.split_first_chunk() {
        let size = if format == 4 { u16::from_le_bytes([low, high]) } else { 0 };
        let body;
        (body, info) = rest.split_at_checked(size.into())?;
        let mut words = body.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
        while let (JUMP_TABLES, Some(jump), Some(count)) = (kind, words.next(), words.nth(1)) {
            jumps.extend(words.by_ref().take(count as usize).map(|target| (jump.into(), target.into())));
        }
    }
    Some(())
}

fn layout(cubin: &[u8], sections: &SectionTable<Header>, code: SectionIndex, address: u64) -> Option<Layout> {
    let symbols = sections.symbols(Little, cubin, object::elf::SHT_SYMTAB).ok()?;
    let relative = |place: u64| place.checked_sub(address).unwrap_or(place);
    let mut layout = Layout::default();
    // The parser takes an empty table for a misaligned one.
    let about_code =
        sections.iter().filter(|it| it.sh_info(Little) as usize == code.0 && it.sh_size(Little) > 0);
    for section in about_code {
        if let Some((entries, _)) = section.rela(Little, cubin).ok()? {
            layout.patches.extend(entries.iter().map(|it| {
                let (index, kind) = (it.r_sym(Little, false), it.r_type(Little, false));
                patch(&symbols, relative(it.r_offset(Little)), index, kind, Some(it.r_addend(Little)))
            }));
        } else if let Some((entries, _)) = section.rel(Little, cubin).ok()? {
            layout.patches.extend(entries.iter().map(|it| {
                patch(&symbols, relative(it.r_offset(Little)), it.r_sym(Little), it.r_type(Little), Some(0))
            }));
        } else if section.sh_type(Little) == INFO_SECTION {
            jump_tables(section.data(Little, cubin).ok()?, &mut layout.jumps);
        }
    }
    let is_inside = |it: &&object::elf::Sym64<Little>| usize::from(it.st_shndx(Little)) == code.0;
    let functions = symbols.iter().filter(is_inside).filter(|it| it.st_type() == STT_FUNC);
    layout.functions = functions.map(|it| relative(it.st_value(Little))).collect();
    Some(layout)
}

/// The first section of code that `is_wanted` accepts, given its name and addresses.
pub(crate) fn code(
    cubin: &[u8],
    is_wanted: impl Fn(&[u8], std::ops::Range<u64>) -> bool,
) -> Option<Code<'_>> {
    let header = Header::parse(cubin).ok()?;
    let sections = header.sections(Little, cubin).ok()?;
    let (index, section) = sections.enumerate().find(|(_, it)| {
        let (start, name) = (it.sh_addr(Little), sections.section_name(Little, it).unwrap_or_default());
        it.sh_flags(Little) & u64::from(SHF_EXECINSTR) != 0
            && is_wanted(name, start..start.saturating_add(it.sh_size(Little)))
    })?;
    let (address, bytes) = (section.sh_addr(Little), section.data(Little, cubin).ok()?);
    let layout = layout(cubin, &sections, index, address)?;
    Some(Code { architecture: architecture(header), address, bytes, layout })
}
