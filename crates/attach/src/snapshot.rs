//! A running process's memory, with the pieces that were copied at one moment in place of what is there now.

use std::cell::RefCell;
use std::rc::Rc;

use rankscope_control::Pid;
use rankscope_control::procfs::LiveMemory;
use rankscope_inspect::Memory;
use rankscope_inspect::memory::PAGE;

#[derive(Default)]
struct Contents {
    pieces: Vec<(u64, Vec<u8>)>,
    pages_read: Vec<u64>,
}

/// Its clones share their contents.
#[derive(Clone)]
pub struct Snapshot {
    thread: Pid,
    contents: Rc<RefCell<Contents>>,
}

impl Snapshot {
    pub fn new(thread: Pid) -> Self {
        Self { thread, contents: Rc::default() }
    }

    /// Where pieces overlap, the earlier counts.
    pub fn replace(&self, pieces: Vec<(u64, Vec<u8>)>) {
        self.contents.replace(Contents { pieces, pages_read: Vec::new() });
    }

    /// The pages at which reads of the living process have begun since the pieces were replaced.
    pub fn pages_read(&self) -> Vec<u64> {
        self.contents.borrow().pages_read.clone()
    }
}

impl Memory for Snapshot {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        const MOST_REMEMBERED: usize = 1024;
        let Contents { pieces, pages_read } = &mut *self.contents.borrow_mut();
        let (page, end) = (address - address % PAGE, address.saturating_add(buffer.len() as u64));
        let is_copied =
            pieces.iter().any(|(start, bytes)| *start <= address && end - start <= bytes.len() as u64);
        if !is_copied && pages_read.len() < MOST_REMEMBERED && !pages_read.contains(&page) {
            pages_read.push(page);
        }
        let mut length = if is_copied { buffer.len() } else { LiveMemory(self.thread).read(address, buffer) };
        for (start, bytes) in pieces.iter().rev() {
            let (from, to) = (address.max(*start), end.min(start.saturating_add(bytes.len() as u64)));
            if from < to {
                let place = (from - address) as usize..(to - address) as usize;
                // Without ptrace's rights there is only the sample, and it starts inside a page.
                if length == 0 && from - address < PAGE {
                    buffer[..place.start].fill(0);
                    length = place.start;
                }
                length = if place.start <= length { length.max(place.end) } else { length };
                buffer[place].copy_from_slice(&bytes[(from - start) as usize..(to - start) as usize]);
            }
        }
        length
    }

    fn keeps_red_zone(&self) -> bool {
        false
    }
}
