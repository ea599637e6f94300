//! A target's memory.

use std::cell::RefCell;
use std::collections::HashMap;

pub const PAGE: u64 = 4096;

pub trait Memory {
    /// Copies from `address` on, and returns how many bytes could be read.
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize;

    /// Whether the 128 bytes below a stack pointer are still what they were when it was read.
    fn keeps_red_zone(&self) -> bool {
        true
    }
}

/// The memory of a process that is gone.
pub struct NoMemory;

impl Memory for NoMemory {
    fn read(&self, _: u64, _: &mut [u8]) -> usize {
        0
    }
}

/// Turns the many small reads of an unwinder into few large ones.
pub struct CachedMemory {
    source: Box<dyn Memory>,
    pages: RefCell<HashMap<u64, Vec<u8>>>,
}

impl CachedMemory {
    const MOST_PAGES: usize = 256;

    pub fn new(source: Box<dyn Memory>) -> Self {
        Self { source, pages: RefCell::default() }
    }

    pub fn keeps_red_zone(&self) -> bool {
        self.source.keeps_red_zone()
    }

    /// For a source that has changed.
    pub fn forget(&self) {
        self.pages.borrow_mut().clear();
    }

    pub fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        if buffer.len() as u64 > PAGE {
            return self.source.read(address, buffer);
        }
        let mut pages = self.pages.borrow_mut();
        if pages.len() >= Self::MOST_PAGES {
            pages.clear();
        }
        let mut done = 0;
        while let Some(next) = address.checked_add(done as u64).filter(|_| done < buffer.len()) {
            let page = pages.entry(next / PAGE).or_insert_with(|| {
                let mut bytes = vec![0; PAGE as usize];
                let length = self.source.read(next - next % PAGE, &mut bytes);
                bytes.truncate(length);
                bytes
            });
            let Some(rest) = page.get((next % PAGE) as usize..).filter(|rest| !rest.is_empty()) else {
                break;
            };
            let length = rest.len().min(buffer.len() - done);
            buffer[done..done + length].copy_from_slice(&rest[..length]);
            done += length;
        }
        done
    }

    /// As many of the `length` bytes as can be read. The caller bounds `length`.
    pub fn some_bytes(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let length = self.read(address, &mut bytes);
        bytes.truncate(length);
        bytes
    }

    /// A little-endian number of up to eight bytes.
    pub fn number(&self, address: u64, size: usize) -> Option<u64> {
        let mut bytes = [0; 8];
        (self.read(address, bytes.get_mut(..size)?) == size).then(|| u64::from_le_bytes(bytes))
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.number(address, 8)
    }

    /// A string that ends with a NUL, or its first `limit` bytes.
    pub fn c_string(&self, address: u64, limit: usize) -> Option<String> {
        let bytes = self.some_bytes(address, limit);
        let text = bytes.split(|&byte| byte == 0).next().filter(|_| !bytes.is_empty())?;
        Some(String::from_utf8_lossy(text).into_owned())
    }
}
