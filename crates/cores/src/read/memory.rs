//! A dead process's memory: what the core has, and the code and constants that are only in binaries.

use std::cell::OnceCell;
use std::rc::Rc;

use rankscope_inspect::elf::{Wanted, build_id_in_headers};
use rankscope_inspect::maps::Maps;
use rankscope_inspect::memory::PAGE;
use rankscope_inspect::{Binary, Context, Memory};

use super::dump::Dump;

struct Backing {
    start: u64,
    end: u64,
    wanted: Wanted,
    binary: OnceCell<Option<&'static Binary>>,
}

pub struct CoreMemory {
    dump: Rc<Dump>,
    context: Rc<Context>,
    /// Sorted by address.
    backings: Vec<Backing>,
}

impl CoreMemory {
    pub fn new(dump: Rc<Dump>, context: Rc<Context>, maps: &Maps) -> Self {
        let files: Vec<_> = maps.all().iter().filter(|mapping| mapping.is_file()).collect();
        let binaries =
            files.chunk_by(|a, b| a.path == b.path).filter(|file| file.iter().any(|it| it.executable));
        let backings = binaries.filter_map(|file| {
            let first = file.iter().find(|mapping| mapping.offset == 0)?;
            let wanted = Wanted { path: first.path.clone(), deleted: first.deleted, ..Wanted::default() };
            Some(Backing { start: first.start, end: file.last()?.end, wanted, binary: OnceCell::new() })
        });
        Self { backings: backings.collect(), dump, context }
    }

    fn constants(&self, address: u64) -> Option<&'static [u8]> {
        let backing = self.backings[..self.backings.partition_point(|it| it.start <= address)].last()?;
        // The first page tells which build the process had, so it must never come from the file.
        let distance = Some(address - backing.start).filter(|&it| it >= PAGE && address < backing.end)?;
        let find = || {
            let build_id = build_id_in_headers(&self.dump.bytes(backing.start, PAGE));
            self.context.binaries.find(&Wanted { build_id, ..backing.wanted.clone() }).ok()
        };
        (*backing.binary.get_or_init(find))?.constant_bytes(distance)
    }

    fn read_some(&self, address: u64, buffer: &mut [u8]) -> usize {
        match self.dump.read(address, buffer) {
            0 => self.constants(address).map_or(0, |bytes| {
                let length = bytes.len().min(buffer.len());
                buffer[..length].copy_from_slice(&bytes[..length]);
                length
            }),
            length => length,
        }
    }
}

impl Memory for CoreMemory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut done = 0;
        while let Some(next) = address.checked_add(done as u64).filter(|_| done < buffer.len()) {
            match self.read_some(next, &mut buffer[done..]) {
                0 => break,
                length => done += length,
            }
        }
        done
    }
}
