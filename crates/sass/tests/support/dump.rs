//! Just enough of a reader for GPU dumps to get at the warp that faulted. It shares no code with the product's.

use rankscope_sass::{Lane, Register};

const SHARED: u32 = 4;
const REGISTERS: u32 = 5;
const CUBIN: u32 = 7;
const CONTEXTS: u32 = 10;
const SMS: u32 = 11;
const GRIDS: u32 = 12;
const WARPS: u32 = 14;
const LANES: u32 = 15;
const PREDICATES: u32 = 17;
const PARAMETERS: u32 = 18;
const UNIFORM_REGISTERS: u32 = 19;
const UNIFORM_PREDICATES: u32 = 20;

fn word(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn long(bytes: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(*bytes[offset..].first_chunk().unwrap())
}

fn triple(bytes: &[u8], offset: usize) -> [u32; 3] {
    [0, 4, 8].map(|axis| word(bytes, offset + axis).unwrap())
}

/// A table's section, and a row in it.
type Key = (usize, usize);

struct Section<'a> {
    kind: u32,
    parent: Key,
    entry: usize,
    bytes: &'a [u8],
}

pub struct Dump<'a>(Vec<Section<'a>>);

pub struct Thread<'a> {
    dump: &'a Dump<'a>,
    key: Key,
    warp: Key,
    entry: &'a [u8],
    block: &'a [u8],
}

pub struct Warp<'a> {
    pub error_pc: u64,
    pub exception: u32,
    pub windows: [u64; 2],
    pub shared_bytes: Option<u64>,
    pub threads: Vec<Thread<'a>>,
}

impl<'a> Dump<'a> {
    pub fn new(file: &'a [u8]) -> Self {
        let sections = file[long(file, 0x28) as usize..].chunks_exact(64);
        let count = Some(word(file, 0x3c).unwrap() as u16 as u64).filter(|&it| it != 0);
        let count = count.unwrap_or(long(file, long(file, 0x28) as usize + 32));
        Self(Vec::from_iter(sections.take(count as usize).map(|header| Section {
            kind: word(header, 4).unwrap().wrapping_sub(0x8000_0000),
            parent: (word(header, 40).unwrap() as usize, word(header, 44).unwrap() as usize),
            entry: long(header, 56) as usize,
            bytes: &file[long(header, 24) as usize..][..long(header, 32) as usize],
        })))
    }

    fn rows(&self, kind: u32) -> impl Iterator<Item = (Key, &'a [u8])> {
        let tables = self.0.iter().enumerate().filter(move |(_, it)| it.kind == kind && it.entry > 0);
        tables.flat_map(|(table, it)| {
            it.bytes.chunks(it.entry).enumerate().map(move |(row, it)| ((table, row), it))
        })
    }

    fn child(&self, kind: u32, parent: Key) -> Option<&'a [u8]> {
        self.0.iter().find(|it| it.kind == kind && it.parent == parent).map(|it| it.bytes)
    }

    pub fn cubins(&self) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().filter(|it| it.kind == CUBIN).map(|it| it.bytes)
    }

    pub fn faulted_warp(&'a self) -> Option<Warp<'a>> {
        let (warp, entry) = self.rows(WARPS).find(|(_, entry)| word(entry, 24) != Some(0))?;
        let (table, row) = self.0[warp.0].parent;
        let block = &self.0[table].bytes[row * self.0[table].entry..];
        let lanes = self.rows(LANES).filter(|(key, _)| self.0[key.0].parent == warp);
        let (_, context) = self.rows(CONTEXTS).next()?;
        Some(Warp {
            error_pc: long(entry, 0),
            exception: self.rows(SMS).filter_map(|(_, sm)| word(sm, 8)).find(|&code| code != 0)?,
            windows: [long(context, 8), long(context, 16)],
            shared_bytes: self.child(SHARED, (table, row)).map(|bytes| bytes.len() as u64),
            threads: lanes.map(|(key, entry)| Thread { dump: self, key, warp, entry, block }).collect(),
        })
    }
}

impl Thread<'_> {
    fn grid(&self) -> Option<(Key, &[u8])> {
        self.dump.rows(GRIDS).find(|(_, grid)| long(grid, 0) == long(self.block, 0))
    }
}

impl Lane for Thread<'_> {
    fn pc(&self) -> u64 {
        long(self.entry, 0)
    }

    fn number(&self) -> u32 {
        word(self.entry, 16).unwrap()
    }

    fn register(&self, register: Register) -> Option<u32> {
        let (kind, owner, number) = match register {
            Register::General(number) => (REGISTERS, self.key, number),
            Register::Predicate(number) => (PREDICATES, self.key, number),
            Register::Uniform(number) => (UNIFORM_REGISTERS, self.warp, number),
            Register::UniformPredicate(number) => (UNIFORM_PREDICATES, self.warp, number),
        };
        word(self.dump.child(kind, owner)?, 4 * usize::from(number))
    }

    fn thread_index(&self) -> [u32; 3] {
        triple(self.entry, 20)
    }

    fn block_index(&self) -> [u32; 3] {
        triple(self.block, 8)
    }

    fn dimensions(&self) -> Option<([u32; 3], [u32; 3])> {
        self.grid().map(|(_, grid)| (triple(grid, 84), triple(grid, 72)))
    }

    fn constant(&self, bank: u32, offset: u32) -> Option<u32> {
        let (key, grid) = self.grid().filter(|_| bank == 0)?;
        word(self.dump.child(PARAMETERS, key)?, offset.checked_sub(word(grid, 48)?)? as usize)
    }

    fn global(&self, _: u64) -> Option<u32> {
        None
    }
}
