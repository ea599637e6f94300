//! Judges from the code that a process loads whether its dump may have global memory.
//!
//! That is of use only with debug info. And the driver cuts such a dump short once it has made a
//! device heap, or any other buffer whose size we cannot choose.

use std::io::Read;

use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};
use rankscope_inspect::memory::CachedMemory;

const WRAPPER: u64 = 0x4662_43b1;
const FATBIN: u64 = 0xba55_ed50;
const ELF: u64 = 0x464c_457f;
const ENTRY_IS_CUBIN: u64 = 2;
const DEBUG: u64 = 2;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;

/// The process waits while we read.
const LARGEST_IMAGE: u64 = 32 << 20;
/// A process that loads more code without debug info than this is not worth delaying for each module.
pub const MOST_PLAIN_CODE: u64 = 1 << 20;
const MOST_ENTRIES: usize = 64;
const MOST_VARIABLE_BYTES: u64 = 1 << 20;
const HARMLESS_IMPORTS: [&str; 2] = ["vprintf", "__assertfail"];

pub struct Code {
    pub has_debug_info: bool,
    pub bytes: u64,
}

fn bytes(memory: &CachedMemory, address: u64, length: u64) -> Option<Vec<u8>> {
    (length <= LARGEST_IMAGE)
        .then(|| memory.some_bytes(address, length as usize))
        .filter(|it| it.len() as u64 == length)
}

/// One entry stands for all: they are the same source for different GPUs.
fn unpack(memory: &CachedMemory, fatbin: u64) -> Option<Vec<u8>> {
    let field = |base: u64, offset: u64, size| memory.number(base.checked_add(offset)?, size);
    let first = fatbin.checked_add(field(fatbin, 6, 2)?)?;
    let end = first.checked_add(field(fatbin, 8, 8)?)?;
    let next = |&entry: &u64| entry.checked_add(field(entry, 4, 4)?)?.checked_add(field(entry, 8, 8)?);
    let mut entries =
        std::iter::successors(Some(first), next).take_while(|&entry| entry < end).take(MOST_ENTRIES);
    let entry = entries.find(|&entry| field(entry, 0, 2) == Some(ENTRY_IS_CUBIN)).unwrap_or(first);
    let (payload, flags) = (entry.checked_add(field(entry, 4, 4)?)?, field(entry, 40, 8)?);
    let is_packed = flags & (LZ4 | ZSTD) != 0;
    let most = if flags & DEBUG != 0 { LARGEST_IMAGE } else { MOST_PLAIN_CODE };
    let length = field(entry, if is_packed { 56 } else { 8 }, 8).filter(|&it| it <= most)?;
    if !is_packed {
        return bytes(memory, payload, length);
    }
    let packed = bytes(memory, payload, field(entry, 16, 4)?)?;
    if flags & LZ4 != 0 {
        return lz4_flex::block::decompress(&packed, length as usize).ok();
    }
    let mut image = Vec::new();
    ruzstd::decoding::StreamingDecoder::new(&packed[..]).ok()?.take(length).read_to_end(&mut image).ok()?;
    Some(image)
}

fn image(memory: &CachedMemory, address: u64) -> Option<Vec<u8>> {
    let field = |offset: u64, size| memory.number(address.checked_add(offset)?, size);
    match field(0, 4)? {
        WRAPPER => unpack(memory, field(8, 8).filter(|&fatbin| memory.number(fatbin, 4) == Some(FATBIN))?),
        FATBIN => unpack(memory, address),
        ELF => {
            let end_of_table =
                |start, count, size: u64| field(start, 8)?.checked_add(field(count, 2)? * size);
            bytes(memory, address, end_of_table(32, 56, 56)?.max(end_of_table(40, 60, 64)?))
        }
        _ => memory.c_string(address, 1 << 20).filter(|text| text.len() < 1 << 20).map(String::into_bytes),
    }
}

/// `None` unless it is certain that the code at `address` leaves a dump with global memory whole.
pub fn harmless(memory: &CachedMemory, address: u64) -> Option<Code> {
    let image = image(memory, address)?;
    let bytes = image.len() as u64;
    let Ok(cubin) = object::File::parse(&*image) else {
        // PTX does not tell how large its variables are, short of compiling it.
        let text = String::from_utf8_lossy(&image);
        let is_plain = text.contains(".target") && !text.contains(".extern") && !text.contains("\n.global");
        return is_plain.then(|| Code { has_debug_info: text.contains(".debug_info"), bytes });
    };
    let mut imports = cubin.symbols().filter(|it| it.is_undefined() && it.kind() == SymbolKind::Text);
    let is_variables = |name: &str| name.starts_with(".nv.global");
    let variables =
        cubin.sections().filter(|it| it.kind() != SectionKind::Text && it.name().is_ok_and(is_variables));
    let is_harmless = imports.all(|it| it.name().is_ok_and(|name| HARMLESS_IMPORTS.contains(&name)))
        && variables.fold(0, |sum: u64, it| sum.saturating_add(it.size())) <= MOST_VARIABLE_BYTES;
    is_harmless.then(|| Code { has_debug_info: cubin.section_by_name(".debug_info").is_some(), bytes })
}
