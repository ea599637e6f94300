//! A rank's record on its way to another node.

use std::cell::{Cell, RefCell};

use rankscope_inspect::Memory;
use serde::{Deserialize, Serialize};

use crate::{RankRecord, Source};

/// The bytes that reading a record has asked for, in their order and compressed. Played back, they
/// give the same record, through the same checks.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tape {
    length: usize,
    bytes: Vec<u8>,
}

struct Recorder<'a>(&'a dyn Memory, RefCell<Vec<u8>>);

impl Memory for Recorder<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let length = self.0.read(address, buffer);
        self.1.borrow_mut().extend(&*buffer);
        length
    }
}

struct Player<'a>(Cell<&'a [u8]>);

impl Memory for Player<'_> {
    fn read(&self, _: u64, buffer: &mut [u8]) -> usize {
        let Some((next, rest)) = self.0.get().split_at_checked(buffer.len()) else { return 0 };
        buffer.copy_from_slice(next);
        self.0.set(rest);
        buffer.len()
    }
}

impl Tape {
    pub fn of(source: Source) -> Option<Self> {
        let recorder = Recorder(source.memory, RefCell::default());
        Source { memory: &recorder, address: source.address }.read()?;
        let bytes = recorder.1.into_inner();
        Some(Self { length: bytes.len(), bytes: lz4_flex::compress(&bytes) })
    }

    pub fn play(&self) -> Option<RankRecord> {
        let length = self.length.min(2 * size_of::<rankscope_record::layout::Record>());
        let bytes = lz4_flex::decompress(&self.bytes, length).ok()?;
        Source { memory: &Player(Cell::new(&bytes)), address: 0 }.read()
    }
}
