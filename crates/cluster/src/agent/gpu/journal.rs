//! Reads a process's journal, before or after its death.

use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;

use bytemuck::Pod;
use rankscope_cuda::RecordedCopy;
use rankscope_record::gpu::{
    BLOCKS, Block, CAPTURED_STEPS, CONTEXTS, COPIED_BYTES, COPIES, Head, Journal, KERNELS, Kernel, MARKS,
    Orders, STEPS, Site, Step, VariableCopy,
};

pub struct JournalFile(pub File);

impl JournalFile {
    fn read<T: Pod>(&self, offset: usize, count: usize) -> Vec<T> {
        crate::agent::record::items(&self.0, offset, count)
    }

    fn item<T: Pod>(&self, offset: usize, index: usize) -> T {
        self.read(offset + index * size_of::<T>(), 1)[0]
    }

    pub fn give(&self, orders: &Orders) -> std::io::Result<()> {
        self.0.write_all_at(bytemuck::bytes_of(orders), offset_of!(Journal, orders) as u64)
    }

    pub fn head(&self) -> Head {
        self.item(offset_of!(Journal, head), 0)
    }

    pub fn step(&self, number: u64) -> Option<Step> {
        Some(self.item::<Step>(offset_of!(Journal, steps), number as usize % STEPS))
            .filter(|it| it.number == number)
    }

    /// The oldest first.
    pub fn steps(&self) -> Vec<Step> {
        let last = self.head().steps;
        (last.saturating_sub(STEPS as u64 - 1).max(1)..=last).filter_map(|number| self.step(number)).collect()
    }

    /// The oldest first.
    pub fn captured(&self) -> Vec<Step> {
        let count = self.head().captured.min(CAPTURED_STEPS as u64) as usize;
        let mut steps: Vec<Step> = self.read(offset_of!(Journal, captured), count);
        steps.sort_by_key(|step| step.number);
        steps
    }

    /// Of a launch, unless another kernel has taken its slot.
    pub fn kernel(&self, launch: &Step) -> Option<Kernel> {
        let kernel: Kernel = self.item(offset_of!(Journal, kernels), launch.which as usize % KERNELS);
        Some(kernel).filter(|it| it.name_hash == launch.name_hash && it.name_hash != 0)
    }

    /// Each with its slot.
    pub fn blocks(&self) -> Vec<(usize, Block)> {
        let blocks: Vec<Block> = self.read(offset_of!(Journal, blocks), BLOCKS);
        blocks.into_iter().enumerate().filter(|(_, block)| block.address != 0).collect()
    }

    /// Where the block in `slot` was allocated and freed.
    pub fn block_sites(&self, slot: usize) -> [Site; 2] {
        self.item(offset_of!(Journal, block_sites), slot)
    }

    /// What the host had put into variables by step `until`, as far as that is still known.
    pub fn copies(&self, until: u64) -> Vec<RecordedCopy> {
        let head = self.head();
        let count = if head.lost_copies == 0 { (head.copy_count as usize).min(COPIES) } else { 0 };
        let mut copies: Vec<VariableCopy> = self.read(offset_of!(Journal, copies), count);
        copies.sort_by_key(|copy| copy.step);
        let end = |copy: &VariableCopy| copy.address.saturating_add(copy.size.into());
        let is_spoilt = |copy: &VariableCopy| {
            let later = copies.iter().filter(|it| it.is_known == 0 && (copy.step..=until).contains(&it.step));
            later.into_iter().any(|it| it.address < end(copy) && copy.address < end(it))
        };
        let fits = |copy: &VariableCopy| copy.offset as usize + copy.size as usize <= COPIED_BYTES;
        let read = |copy: &VariableCopy| RecordedCopy {
            address: copy.address,
            bytes: self.read(offset_of!(Journal, copied) + copy.offset as usize, copy.size as usize),
        };
        copies.iter().filter(|copy| copy.step <= until && !is_spoilt(copy) && fits(copy)).map(read).collect()
    }

    /// For each mark in use: the last launch that was queued, and the last that has finished.
    pub fn marks(&self, head: &Head) -> Vec<(u32, u32)> {
        let used = (0..CONTEXTS).filter(|&context| head.awaited[context] != [0; MARKS]);
        let of_context = |context: usize| {
            let written: Vec<u32> = self.read(offset_of!(Journal, marks) + context * 4096, MARKS);
            head.awaited[context].into_iter().zip(written)
        };
        used.flat_map(of_context).filter(|&(awaited, _)| awaited != 0).collect()
    }
}
