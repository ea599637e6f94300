//! The containers in which a program carries its GPU code, read from its memory.

use std::io::Read;

use rankscope_inspect::memory::CachedMemory;

pub const MAGIC: u64 = 0xba55_ed50;
const ENTRY_IS_CUBIN: u64 = 2;
const DEBUG: u64 = 2;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;

/// The process waits while we read.
const LARGEST_IMAGE: u64 = 32 << 20;
const MOST_ENTRIES: usize = 64;

pub fn bytes(memory: &CachedMemory, address: u64, length: u64) -> Option<Vec<u8>> {
    (length <= LARGEST_IMAGE)
        .then(|| memory.some_bytes(address, length as usize))
        .filter(|it| it.len() as u64 == length)
}

/// One entry stands for all: they are the same source for different GPUs. One without debug info
/// may have `most_plain` bytes.
pub fn unpack(memory: &CachedMemory, fatbin: u64, most_plain: u64) -> Option<Vec<u8>> {
    let field = |base: u64, offset: u64, size| memory.number(base.checked_add(offset)?, size);
    let first = fatbin.checked_add(field(fatbin, 6, 2)?)?;
    let end = first.checked_add(field(fatbin, 8, 8)?)?;
    let next = |&entry: &u64| entry.checked_add(field(entry, 4, 4)?)?.checked_add(field(entry, 8, 8)?);
    let mut entries =
        std::iter::successors(Some(first), next).take_while(|&entry| entry < end).take(MOST_ENTRIES);
    let entry = entries.find(|&entry| field(entry, 0, 2) == Some(ENTRY_IS_CUBIN)).unwrap_or(first);
    let (payload, flags) = (entry.checked_add(field(entry, 4, 4)?)?, field(entry, 40, 8)?);
    let is_packed = flags & (LZ4 | ZSTD) != 0;
    let most = if flags & DEBUG != 0 { LARGEST_IMAGE } else { most_plain };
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

/// The containers that follow each other in a section.
pub fn all_in(memory: &CachedMemory, section: std::ops::Range<u64>) -> impl Iterator<Item = u64> {
    const MOST_PADDING: u64 = 256;
    let first_from = move |start: u64| {
        let start = start.checked_next_multiple_of(8)?;
        let end = start.saturating_add(MOST_PADDING).min(section.end);
        (start..end).step_by(8).find(|&at| memory.number(at, 4) == Some(MAGIC))
    };
    std::iter::successors(first_from(section.start), move |&at| {
        first_from(at.checked_add(16)?.checked_add(memory.number(at + 8, 8)?)?)
    })
}
