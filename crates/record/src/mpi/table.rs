//! A hash table of fixed size that starts as zeros, and keeps its entries near its start.

use bytemuck::{Pod, Zeroable};

const BUCKETS: usize = 2048;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Slot<T> {
    pub key: u64,
    /// The next slot in its bucket or among the free ones, plus one.
    next: u32,
    pub is_used: u32,
    pub value: T,
}

/// A key may occur more than once. `N` is a power of two.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Table<T, const N: usize> {
    /// How many slots have ever been used.
    pub extent: u32,
    free: u32,
    buckets: [u32; BUCKETS],
    pub slots: [Slot<T>; N],
}

// SAFETY: all fields are plain data. `insert` checks that `T` leaves no padding.
unsafe impl<T: Pod> Zeroable for Slot<T> {}
// SAFETY: as above.
unsafe impl<T: Pod> Pod for Slot<T> {}
// SAFETY: as above.
unsafe impl<T: Pod, const N: usize> Zeroable for Table<T, N> {}
// SAFETY: as above.
unsafe impl<T: Pod, const N: usize> Pod for Table<T, N> {}

#[inline(always)]
pub fn mix(word: u64) -> u64 {
    let word = word.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    word ^ word >> 32
}

#[inline(always)]
fn bucket_of(key: u64) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 53) as usize % BUCKETS
}

impl<T: Pod, const N: usize> Table<T, N> {
    /// The slots with `key`, the newest first. The walk ends even if the program has scribbled here.
    #[inline(always)]
    pub fn all(&self, key: u64) -> impl Iterator<Item = usize> + '_ {
        let mut link = self.buckets[bucket_of(key)];
        let chain = (0..N).map_while(move |_| {
            let index = link.checked_sub(1)? as usize % N;
            link = self.slots[index].next;
            Some(index)
        });
        chain.filter(move |&index| self.slots[index].key == key)
    }

    #[inline(always)]
    pub fn find(&self, key: u64) -> Option<usize> {
        self.all(key).next()
    }

    #[inline(always)]
    pub fn at(&mut self, index: usize) -> &mut T {
        &mut self.slots[index % N].value
    }

    /// `None` if the table is full.
    #[inline(always)]
    pub fn insert(&mut self, key: u64, value: T) -> Option<usize> {
        const { assert!(N.is_power_of_two() && size_of::<T>().is_multiple_of(8) && align_of::<T>() <= 8) };
        let index = match self.free.checked_sub(1) {
            Some(index) => {
                self.free = self.slots[index as usize % N].next;
                index as usize % N
            }
            None if (self.extent as usize) < N => {
                self.extent += 1;
                (self.extent as usize - 1) % N
            }
            None => return None,
        };
        let next = core::mem::replace(&mut self.buckets[bucket_of(key)], index as u32 + 1);
        self.slots[index] = Slot { key, next, is_used: 1, value };
        Some(index)
    }

    /// Keeps the entry, but `find` no longer sees it.
    #[inline(always)]
    pub fn hide(&mut self, index: usize) {
        let (key, next) = (self.slots[index % N].key, self.slots[index % N].next);
        let mut link = &mut self.buckets[bucket_of(key)];
        for _ in 0..N {
            match link.checked_sub(1) {
                Some(at) if at as usize == index => return *link = next,
                Some(at) => link = &mut self.slots[at as usize % N].next,
                None => return,
            }
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, index: usize) {
        if self.slots[index % N].is_used != 0 {
            self.hide(index);
            let slot = &mut self.slots[index % N];
            (slot.is_used, slot.next) = (0, self.free);
            self.free = index as u32 + 1;
        }
    }
}
