//! A process's memory, with traps in its code that nobody else gets to see.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::rc::{Rc, Weak};

use rankscope_control::Pid;
use rankscope_control::procfs::LiveMemory;
use rankscope_inspect::Memory;
use rankscope_kernels::Link;
use rankscope_record::traps;

struct Trap {
    original: traps::Bytes,
    is_planted: bool,
    /// Its place in the probe's table.
    slot: Option<usize>,
}

pub struct Code {
    /// Unlike `process_vm_writev`, it writes to read-only pages, and only ever to this very process.
    file: File,
    /// A thread that is alive: the main one need not be.
    pub reader: Cell<Pid>,
    /// Lifted ones stay, since a thread may have hit one already, and a child may have inherited it.
    traps: RefCell<BTreeMap<u64, Trap>>,
    planted: RefCell<BTreeSet<u64>>,
    /// Where the probe looks traps up, to remove them if we die.
    table: Cell<Option<u64>>,
    used_slots: Cell<usize>,
    /// Has the memory that the host's pointers to the GPU lead to.
    pub gpu: RefCell<Weak<RefCell<Link>>>,
}

fn open(process: Pid) -> io::Result<File> {
    File::options().read(true).write(true).open(process.path("mem"))
}

fn bytes_at(file: &File, address: u64) -> Option<traps::Bytes> {
    let mut bytes = [0; traps::LENGTH];
    file.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
}

impl Code {
    pub fn open(thread: Pid) -> io::Result<Rc<Self>> {
        Ok(Rc::new(Self {
            file: open(thread)?,
            reader: thread.into(),
            traps: RefCell::default(),
            planted: RefCell::default(),
            table: Cell::default(),
            used_slots: Cell::default(),
            gpu: RefCell::default(),
        }))
    }

    /// Whether the process has started another program since the file was opened.
    pub fn is_stale(&self) -> bool {
        self.file.read_at(&mut [0], 0).is_ok_and(|length| length == 0)
    }

    pub fn has_table(&self) -> bool {
        self.table.get().is_some()
    }

    pub fn use_table(&self, address: u64) {
        self.table.set(Some(address));
        let _ = self.file.write_all_at(&1_u64.to_le_bytes(), address);
        let planted = self.planted.borrow().clone();
        planted.into_iter().for_each(|address| self.publish(address));
    }

    fn publish(&self, address: u64) {
        let Some(table) = self.table.get() else { return };
        let mut all = self.traps.borrow_mut();
        let slot = match all.get(&address).and_then(|trap| trap.slot) {
            Some(slot) => Some(slot),
            None if self.used_slots.get() < traps::MOST => {
                Some(self.used_slots.replace(self.used_slots.get() + 1))
            }
            None => all.values_mut().filter(|trap| !trap.is_planted).find_map(|trap| trap.slot.take()),
        };
        if let Some((trap, slot)) = all.get_mut(&address).zip(slot) {
            trap.slot = Some(slot);
            let entry = traps::entry(address, trap.original);
            let _ = self.file.write_all_at(&entry, table + 8 * (1 + traps::ENTRY_WORDS * slot) as u64);
        }
    }

    fn plant(&self, address: u64) {
        // The program's own trap stays the program's.
        let is_usable =
            |bytes: &traps::Bytes| !traps::is_trap(*bytes) && address.is_multiple_of(bytes.len() as u64);
        let Some(original) = bytes_at(&self.file, address).filter(is_usable) else { return };
        let mut all = self.traps.borrow_mut();
        let trap = all.entry(address).or_insert(Trap { original, is_planted: false, slot: None });
        let is_published = trap.slot.is_some() && trap.original == original;
        (trap.original, trap.is_planted) = (original, true);
        drop(all);
        if !is_published {
            self.publish(address);
        }
        let _ = self.file.write_all_at(&traps::INSTRUCTION, address);
        self.planted.borrow_mut().insert(address);
    }

    fn lift(&self, address: u64) {
        self.planted.borrow_mut().remove(&address);
        let mut all = self.traps.borrow_mut();
        let Some(trap) = all.get_mut(&address) else { return };
        trap.is_planted = false;
        if bytes_at(&self.file, address) == Some(traps::INSTRUCTION) {
            let _ = self.file.write_all_at(&trap.original, address);
        }
    }

    /// Afterwards there are traps at just these addresses.
    pub fn set_traps(&self, wanted: &BTreeSet<u64>) {
        let planted = self.planted.borrow().clone();
        wanted.difference(&planted).for_each(|&address| self.plant(address));
        planted.difference(wanted).for_each(|&address| self.lift(address));
    }

    pub fn is_planted(&self, address: u64) -> bool {
        self.planted.borrow().contains(&address)
    }

    pub fn was_ever_planted(&self, address: u64) -> bool {
        self.traps.borrow().contains_key(&address)
    }

    /// For code that has been unloaded.
    pub fn forget(&self, is_gone: impl Fn(u64) -> bool) {
        self.planted.borrow_mut().retain(|&address| !is_gone(address));
        self.traps.borrow_mut().retain(|&address, _| !is_gone(address));
    }

    /// Removes the traps that `fork` has copied.
    pub fn clean(&self, child: Pid) {
        let Ok(file) = open(child) else { return };
        for (&address, trap) in self.traps.borrow().iter() {
            if bytes_at(&file, address) == Some(traps::INSTRUCTION) {
                let _ = file.write_all_at(&trap.original, address);
            }
        }
    }

    /// The caller sees to it that no trap is in the way.
    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        // The host's file would take the bytes for a GPU's address, where nothing ever reads them.
        match self.gpu.borrow().upgrade().filter(|_| self.read(address, &mut [0]) == 0) {
            Some(link) => link.borrow_mut().write(address, bytes).map_err(io::Error::other),
            None => self.file.write_all_at(bytes, address),
        }
    }

    pub fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let length = LiveMemory(self.reader.get()).read(address, buffer);
        let covered = address.saturating_sub(traps::LENGTH as u64 - 1)..address.saturating_add(length as u64);
        for (&start, trap) in self.traps.borrow().range(covered).filter(|(_, trap)| trap.is_planted) {
            for (at, original) in (start..).zip(trap.original) {
                if let Some(byte) = buffer[..length].get_mut(at.wrapping_sub(address) as usize) {
                    *byte = original;
                }
            }
        }
        length
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        (self.read(address, &mut bytes) == 8).then(|| u64::from_le_bytes(bytes))
    }
}

pub struct Unpatched(pub Rc<Code>);

impl Memory for Unpatched {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        match self.0.read(address, buffer) {
            0 => self.0.gpu.borrow().upgrade().map_or(0, |it| it.borrow_mut().read(address, buffer)),
            length => length,
        }
    }
}
