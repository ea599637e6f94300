//! Reads a process's record, before or after its death.

use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use bytemuck::Pod;
use rankscope_inspect::elf::Wanted;
use rankscope_inspect::fault::HeapBlock;
use rankscope_inspect::target::Module;
use rankscope_inspect::{Context, Target};
use rankscope_record::layout::{
    self, BUCKET_SLOTS, BUCKETS, Block, Head, MODULES, Record, SITES, Site, Tail, WORDS,
};
use rankscope_record::mpi::Pulse;
use rankscope_record::until_nul;

use super::container::Contained;

/// The ids of threads and senders come out as ours, also where the process is in a container.
pub struct RecordFile(pub File, pub Option<Contained>);

/// What cannot be read stays zero, which is also what an untouched record or journal holds.
pub fn items<T: Pod>(file: &File, offset: usize, count: usize) -> Vec<T> {
    let mut items = vec![T::zeroed(); count];
    let _ = file.read_exact_at(bytemuck::cast_slice_mut(&mut items), offset as u64);
    items
}

pub fn text(field: &[u8]) -> String {
    String::from_utf8_lossy(until_nul(field)).into_owned()
}

pub fn last_words(tail: &Tail) -> String {
    let (newer, older) = tail.ring.split_at(tail.written as usize % WORDS);
    let older = if tail.written >= WORDS as u64 { older } else { &[] };
    String::from_utf8_lossy(&[older, newer].concat()).into_owned()
}

impl rankscope_inspect::Memory for RecordFile {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let length = self.0.read_exact_at(buffer, offset).map_or(0, |()| buffer.len());
        if let Some(contained) = self.1.as_ref().filter(|_| offset == offset_of!(Record, mpi.pulses) as u64) {
            for bytes in buffer.chunks_exact_mut(size_of::<Pulse>()) {
                let pulse: Pulse = bytemuck::pod_read_unaligned(bytes);
                bytes.copy_from_slice(bytemuck::bytes_of(&Pulse {
                    tid: contained.thread(pulse.tid),
                    ..pulse
                }));
            }
        }
        length
    }
}

impl RecordFile {
    pub fn mpi(&self) -> rankscope_mpi::Source<'_> {
        rankscope_mpi::Source { memory: self, address: 0 }
    }

    pub fn read<T: Pod>(&self, offset: usize, count: usize) -> Vec<T> {
        items(&self.0, offset, count)
    }

    pub fn head(&self) -> Head {
        let mut head: Head = self.read(offset_of!(Record, head), 1)[0];
        let Some(contained) = &self.1 else { return head };
        let (thrower, throw) = (head.end.tid, head.throws[head.end.tid as usize % layout::THROWS]);
        for event in [&mut head.end, &mut head.fault] {
            event.tid = contained.thread(event.tid);
            if event.kind == layout::event::SIGNAL && event.si_code <= 0 {
                event.address_or_sender = contained.neighbour(event.address_or_sender as i32) as u64;
            }
        }
        head.throws = bytemuck::Zeroable::zeroed();
        if throw.tid == thrower as u64 {
            let tid = head.end.tid as u64;
            head.throws[tid as usize % layout::THROWS] = layout::Throw { tid, ..throw };
        }
        head
    }

    pub fn sites(&self) -> Vec<Site> {
        self.read(offset_of!(Record, sites), (self.head().site_count as usize).min(SITES))
    }

    pub fn heap_blocks(&self) -> Vec<HeapBlock> {
        let sites = self.sites();
        let blocks: Vec<Block> =
            self.read(offset_of!(Record, blocks), if sites.is_empty() { 0 } else { BUCKETS * BUCKET_SLOTS });
        let known = |block: &Block| {
            let allocated = sites.get(block.site as usize)?.trace.addresses().to_vec();
            Some(HeapBlock { start: block.address, size: block.size, allocated })
        };
        blocks.iter().filter(|block| block.address != 0).filter_map(known).collect()
    }

    /// Enough of the process to name the addresses in its traces.
    pub fn remains(&self, context: &Rc<Context>, program: &str, folder: &str) -> Target {
        let modules: Vec<layout::Module> =
            self.read(offset_of!(Record, modules), (self.head().module_count as usize).min(MODULES));
        let module = |it: &layout::Module| {
            let path = match text(&it.path) {
                path if path.is_empty() => program.to_owned(),
                path => {
                    // Live processes show resolved paths, and the two must merge.
                    let path = std::path::Path::new(folder).join(path);
                    path.canonicalize().unwrap_or(path).to_string_lossy().into_owned()
                }
            };
            let build_id = it
                .build_id
                .get(..it.build_id_length as usize)
                .filter(|id| !id.is_empty())
                .map(<[u8]>::to_vec);
            Module::new(it.start, it.end, Wanted { path, build_id, ..Wanted::default() })
        };
        Target::without_memory(context, modules.iter().map(module).collect(), program)
    }
}
