//! The memory that is in the core itself.

use object::LittleEndian as Le;
use object::elf::{FileHeader64, PN_XNUM, PT_LOAD, PT_NOTE, ProgramHeader64};
use object::read::elf::FileHeader;

use super::CoreError;
use super::contents::Contents;
use super::notes::Notes;
use crate::format::int;

const MOST_SEGMENTS: u64 = 1 << 20;
const MOST_NOTE_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub start: u64,
    pub end: u64,
    pub flags: u32,
    offset: u64,
    /// How many bytes from `start` on were to be written, and how many of those the file has.
    pub dumped: u64,
    pub present: u64,
}

pub struct Dump {
    pub contents: Contents,
    /// Sorted by address.
    pub segments: Vec<Segment>,
    /// The length of the whole file, as its headers state it.
    pub full_length: u64,
}

fn program_headers(contents: &Contents) -> Result<Vec<ProgramHeader64<Le>>, CoreError> {
    let start = contents.bytes(0, 64);
    if start.len() < 64 {
        return Err(CoreError::NoThreads { length: contents.length, full_length: 64 });
    }
    let header = FileHeader64::<Le>::parse(&*start).map_err(|_| CoreError::OtherMachine)?;
    if !header.is_little_endian() || header.e_machine(Le) != rankscope_inspect::abi::MACHINE {
        return Err(CoreError::OtherMachine);
    }
    let (size, at) = (size_of::<ProgramHeader64<Le>>() as u64, header.e_phoff(Le));
    let count = match header.e_phnum(Le) {
        // The true count is in a section header at the very end. Failing that, the notes follow the table.
        PN_XNUM => {
            int(&contents.bytes(header.e_shoff(Le), 64), 44).map(|it| it as u32 as u64).unwrap_or_else(|| {
                crate::format::word(&contents.bytes(at, size), 8).unwrap_or(0).saturating_sub(at) / size
            })
        }
        count => count.into(),
    };
    let table = contents.bytes(at, count.min(MOST_SEGMENTS) * size);
    let headers = object::pod::slice_from_bytes(&table, table.len() / size as usize);
    Ok(headers.map_or_else(|()| Vec::new(), |(headers, _)| headers.to_vec()))
}

impl Dump {
    pub fn parse(contents: Contents) -> Result<(Self, Notes), CoreError> {
        let (mut segments, mut notes, mut full_length) = (Vec::new(), Notes::default(), 0);
        let mut note_budget = MOST_NOTE_BYTES;
        for header in program_headers(&contents)? {
            let (offset, size) = (header.p_offset.get(Le), header.p_filesz.get(Le));
            if size > 0 {
                full_length = offset.saturating_add(size).max(full_length);
            }
            let start = header.p_vaddr.get(Le);
            match (header.p_type.get(Le), start.checked_add(header.p_memsz.get(Le))) {
                (PT_NOTE, _) => {
                    let bytes = contents.bytes(offset, size.min(note_budget));
                    note_budget -= bytes.len() as u64;
                    notes.add(&bytes);
                }
                (PT_LOAD, Some(end)) if start < end => {
                    let dumped = size.min(end - start);
                    let present = dumped.min(contents.length.saturating_sub(offset));
                    segments.push(Segment {
                        start,
                        end,
                        flags: header.p_flags.get(Le),
                        offset,
                        dumped,
                        present,
                    });
                }
                _ => {}
            }
        }
        if notes.threads.is_empty() {
            return Err(CoreError::NoThreads { length: contents.length, full_length });
        }
        segments.sort_by_key(|segment| segment.start);
        Ok((Self { contents, segments, full_length }, notes))
    }

    pub fn segment_at(&self, address: u64) -> Option<&Segment> {
        let below = &self.segments[..self.segments.partition_point(|segment| segment.start <= address)];
        below.last().filter(|segment| address < segment.end)
    }

    /// Reads no further than the end of one segment.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let Some(segment) = self.segment_at(address) else { return 0 };
        let skip = address - segment.start;
        let length = segment.present.saturating_sub(skip).min(buffer.len() as u64) as usize;
        self.contents.read(segment.offset.saturating_add(skip), &mut buffer[..length])
    }

    /// The caller bounds `length`.
    pub fn bytes(&self, address: u64, length: u64) -> Vec<u8> {
        let mut bytes = vec![0; length as usize];
        let length = self.read(address, &mut bytes);
        bytes.truncate(length);
        bytes
    }

    pub fn has(&self, address: u64) -> bool {
        self.segment_at(address).is_some_and(|segment| address - segment.start < segment.present)
    }
}
