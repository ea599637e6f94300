//! The little of ELF that dumps and cubins share. A dump has over a million sections and may be cut
//! short, so headers are decoded one at a time and nothing is checked in advance.

use std::borrow::Cow;

use rankscope_model::gpu::Dim;

pub const HEADER_SIZE: usize = 64;
const EM_CUDA: u16 = 190;
/// Of a name. Templates make long ones.
const LONGEST_TEXT: usize = 1 << 16;

/// A record. What lies beyond its end reads as 0, as do the fields that an older driver lacks.
#[derive(Clone, Copy, Default)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    fn array<const N: usize>(self, at: usize) -> [u8; N] {
        self.0.get(at..).and_then(|rest| rest.first_chunk()).copied().unwrap_or([0; N])
    }

    pub fn u16(self, at: usize) -> u16 {
        u16::from_le_bytes(self.array(at))
    }

    pub fn u32(self, at: usize) -> u32 {
        u32::from_le_bytes(self.array(at))
    }

    pub fn u64(self, at: usize) -> u64 {
        u64::from_le_bytes(self.array(at))
    }

    pub fn dim(self, at: usize) -> Dim {
        Dim([self.u32(at), self.u32(at + 4), self.u32(at + 8)])
    }

    pub fn text(self, at: u64) -> Cow<'a, str> {
        let rest = part(self.0, at, LONGEST_TEXT as u64);
        String::from_utf8_lossy(&rest[..memchr::memchr(0, rest).unwrap_or(rest.len())])
    }
}

/// As much of the range as there is.
pub fn part(bytes: &[u8], start: u64, length: u64) -> &[u8] {
    let rest = bytes.get(start as usize..).unwrap_or_default();
    &rest[..rest.len().min(length as usize)]
}

/// Whether these are the first bytes of a cubin or of a dump.
pub fn is_cuda(start: &[u8]) -> bool {
    start.starts_with(b"\x7fELF\x02\x01") && Fields(start).u16(18) == EM_CUDA
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Section {
    pub index: u32,
    pub name: u32,
    pub kind: u32,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub link: u32,
    pub info: u32,
    pub entry_size: u64,
}

impl Section {
    pub fn decode(index: u32, header: &[u8]) -> Self {
        let header = Fields(header);
        Self {
            index,
            name: header.u32(0),
            kind: header.u32(4),
            address: header.u64(16),
            offset: header.u64(24),
            size: header.u64(32),
            link: header.u32(40),
            info: header.u32(44),
            entry_size: header.u64(56),
        }
    }

    pub fn bytes<'a>(&self, file: &'a [u8]) -> &'a [u8] {
        part(file, self.offset, self.size)
    }

    /// Entries grow with the driver, so only the header knows their size.
    pub fn rows<'a>(&self, file: &'a [u8]) -> impl Iterator<Item = Fields<'a>> + use<'a> {
        let bytes = if self.entry_size == 0 { &[] } else { self.bytes(file) };
        bytes.chunks_exact(self.entry_size.max(1) as usize).map(Fields)
    }
}

/// A section's type, link and info, without the cost of decoding the rest.
pub fn identity(header: &[u8; HEADER_SIZE]) -> (u32, (u32, u32)) {
    let word = |at: usize| u32::from_le_bytes([header[at], header[at + 1], header[at + 2], header[at + 3]]);
    (word(4), (word(40), word(44)))
}

/// The section headers that a file has.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    pub headers: &'a [[u8; HEADER_SIZE]],
    /// How many it should have.
    pub promised: u64,
    /// The section that has their names.
    pub names: u32,
}

impl<'a> Table<'a> {
    pub fn of(file: &'a [u8]) -> Self {
        let header = Fields(file);
        let rest = if header.u64(40) == 0 { &[] } else { part(file, header.u64(40), u64::MAX) };
        // Numbers that do not fit the file's header are in the first section's.
        let first = Section::decode(0, rest);
        let promised = if header.u16(60) == 0 { first.size } else { header.u16(60).into() };
        let names = if header.u16(62) == u16::MAX { first.link } else { header.u16(62).into() };
        let headers = part(rest, 0, promised.min(u32::MAX.into()) * HEADER_SIZE as u64);
        Self { headers: headers.as_chunks().0, promised, names }
    }

    pub fn len(&self) -> u64 {
        self.headers.len() as u64
    }

    pub fn get(&self, index: u32) -> Option<Section> {
        Some(Section::decode(index, self.headers.get(index as usize)?))
    }

    pub fn all(&self) -> impl Iterator<Item = Section> + use<'a> {
        self.headers.iter().zip(0..).map(|(header, index)| Section::decode(index, header))
    }
}
