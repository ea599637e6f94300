//! One rank's GPUs: their code, their traps, and their warps while they are suspended.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use rankscope_cuda::code::{Code, Loaded};
use rankscope_cuda::indices::order;
use rankscope_debug::GpuThread;
use rankscope_inspect::Target;
use rankscope_observe::Observer;

use crate::driver::{Driver, Grid, Program, Slot, Warp, bits};
use crate::memory::{Pages, Windows};

const LARGEST_MODULE: u64 = 1 << 30;

/// A device, and an address on it.
pub type Trap = (u32, u64);

pub struct Module {
    pub device: u32,
    handle: u64,
    size: u64,
    /// Among the modules of the code. Libraries bring hundreds, so one is read only when it is needed.
    index: Option<usize>,
    /// Functions have been loaded since it was read.
    is_stale: bool,
}

/// Names a thread for as long as it lives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Who {
    pub slot: Slot,
    pub lane: u32,
    pub grid: u64,
    pub id: GpuThread,
}

pub struct Gpus {
    pub driver: Driver,
    pub program: Program,
    /// Those on which the program has a context.
    pub devices: BTreeSet<u32>,
    pub code: Code<'static>,
    /// For code without debug info.
    pub bare: Target,
    modules: BTreeMap<u64, Module>,
    /// Those that are set.
    pub traps: BTreeSet<Trap>,
    pub is_suspended: bool,
    all: OnceCell<Vec<Rc<Warp>>>,
    grids: RefCell<HashMap<(u32, u64), Grid>>,
    pub windows: RefCell<HashMap<(u32, u64), Windows>>,
    pub pages: Pages,
}

impl Warp {
    pub fn who(&self, lane: u32) -> Who {
        let id = GpuThread { block: self.block, thread: self.lanes[lane as usize].thread };
        Who { slot: self.slot, lane, grid: self.grid, id }
    }

    pub fn valid_lanes(&self) -> impl Iterator<Item = u32> + use<> {
        bits(self.valid.into())
    }

    pub fn active_lanes(&self) -> impl Iterator<Item = u32> + use<> {
        bits((self.active & self.valid).into())
    }

    pub fn is_active(&self, lane: u32) -> bool {
        self.active >> lane & 1 != 0
    }

    /// The lane that speaks for the warp.
    pub fn leader(&self) -> u32 {
        self.active_lanes().chain(self.valid_lanes()).next().unwrap_or(0)
    }

    /// The instruction that runs next.
    pub fn pc(&self) -> u64 {
        self.lanes[self.leader() as usize].pc
    }

    pub fn has(&self, who: &Who) -> bool {
        self.valid >> who.lane & 1 != 0 && Who { slot: who.slot, ..self.who(who.lane) } == *who
    }

    pub fn is_in_block_of(&self, who: &Who) -> bool {
        (self.slot.device, self.grid, self.block) == (who.slot.device, who.grid, who.id.block)
    }
}

impl Gpus {
    pub fn new(observer: &'static Observer, driver: Driver, program: Program) -> Self {
        Self {
            driver,
            program,
            devices: BTreeSet::new(),
            code: Code::new(observer, std::iter::empty()),
            bare: Target::without_memory(&observer.context, Vec::new(), ""),
            modules: BTreeMap::new(),
            traps: BTreeSet::new(),
            is_suspended: false,
            all: OnceCell::new(),
            grids: RefCell::default(),
            windows: RefCell::default(),
            pages: Pages::default(),
        }
    }

    pub fn module_loaded(&mut self, module: u64, device: u32, handle: u64, size: u64) {
        if size <= LARGEST_MODULE {
            self.modules.insert(module, Module { device, handle, size, index: None, is_stale: true });
        }
    }

    pub fn functions_loaded(&mut self, module: u64) {
        self.modules.entry(module).and_modify(|it| it.is_stale = true);
    }

    pub fn module_unloaded(&mut self, module: u64) {
        if let Some(index) = self.modules.remove(&module).and_then(|it| it.index) {
            self.code.put(Some(index), &[]);
        }
    }

    /// Reads the modules that were never read, and those that have changed and still `matter`.
    pub fn read_modules(&mut self, matters: impl Fn(&Loaded) -> bool) {
        for module in self.modules.values_mut().filter(|it| it.is_stale) {
            if module.index.is_none_or(|index| matters(&self.code.modules()[index])) {
                let image = self.driver.module(module.device, module.handle, module.size);
                // What the readers of DWARF have seen is kept until the process ends.
                module.index = Some(self.code.put(module.index, image.unwrap_or_default().leak()));
                module.is_stale = false;
            }
        }
    }

    /// Each with its device.
    pub fn modules(&self) -> impl Iterator<Item = (u32, &Loaded<'static>)> {
        self.modules.values().filter_map(|it| Some((it.device, &self.code.modules()[it.index?])))
    }

    /// Leaves exactly these set. Setting one takes as long as a hundredth of a step, so only changes count.
    pub fn set_traps(&mut self, mut wanted: BTreeSet<Trap>) {
        for &(device, address) in self.traps.difference(&wanted) {
            let _ = self.driver.set_trap(device, address, false);
        }
        wanted.retain(|it| self.traps.contains(it) || self.driver.set_trap(it.0, it.1, true).is_ok());
        self.traps = wanted;
    }

    /// After anything has run.
    pub fn forget(&mut self) {
        self.all.take();
        self.pages.forget();
    }

    pub fn suspend(&mut self) {
        if !self.is_suspended && !self.devices.is_empty() {
            self.devices.iter().for_each(|&device| _ = self.driver.suspend(device));
            self.is_suspended = true;
        }
    }

    pub fn resume(&mut self) {
        if std::mem::take(&mut self.is_suspended) {
            self.forget();
            self.grids.get_mut().clear();
            self.windows.get_mut().clear();
            self.devices.iter().for_each(|&device| _ = self.driver.resume(device));
        }
    }

    /// By device, launch, block and thread. A full GPU has 8,000, and takes 0.2 s.
    pub fn warps(&self) -> &[Rc<Warp>] {
        if !self.is_suspended {
            return &[];
        }
        self.all.get_or_init(|| {
            let of_device = |&device: &u32| {
                let all = 0..self.driver.multiprocessors(device).unwrap_or(0);
                all.filter_map(move |it| self.driver.slots(device, it).ok()).flatten()
            };
            let slots = self.devices.iter().flat_map(of_device);
            let warps = slots.filter_map(|slot| self.driver.warp(slot).ok()).filter(|it| it.valid != 0);
            let mut warps: Vec<_> = warps.map(Rc::new).collect();
            warps.sort_by_key(|it| {
                (it.slot.device, it.grid, order(it.block), order(it.who(it.leader()).id.thread))
            });
            warps
        })
    }

    /// None if the thread has ended.
    pub fn warp_of(&self, who: &Who) -> Option<Rc<Warp>> {
        let in_place = self.driver.warp(who.slot).ok().filter(|it| it.has(who)).map(Rc::new);
        // A warp that has made way for another process may come back elsewhere.
        let is_it = |it: &&Rc<Warp>| it.slot.device == who.slot.device && it.has(who);
        in_place.or_else(|| self.warps().iter().find(is_it).cloned())
    }

    pub fn grid(&self, warp: &Warp) -> Grid {
        let read = || self.driver.grid(warp.slot.device, warp.grid).unwrap_or_default();
        *self.grids.borrow_mut().entry((warp.slot.device, warp.grid)).or_insert_with(read)
    }

    pub fn target_at(&self, pc: u64) -> &Target {
        let module = self.code.module_at(pc);
        module.and_then(|it| it.target(&self.code.observer.context)).unwrap_or(&self.bare)
    }
}
