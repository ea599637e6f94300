//! Says where an address lies, from the recorded allocations and the process's mappings.

use rankscope_inspect::fault::HeapBlock;
use rankscope_inspect::maps::Mapping;
use rankscope_inspect::{Stack, Target};
use rankscope_model::frame;
use rankscope_model::gpu::{Event, Flaw, GpuFault, Pointer, Space};
use rankscope_model::gpu_host::{self, Region, Role, Whereabouts};
use rankscope_record::gpu::{Block, memory};

use super::journal::JournalFile;
use super::steps;

const MOST_ARGUMENTS_TOLD: usize = 3;

pub struct Addresses<'a> {
    journal: &'a JournalFile,
    target: &'a Target,
    heap: Vec<HeapBlock>,
    blocks: Vec<(usize, Block)>,
    /// The number of the step at which the blocks are looked at.
    moment: u64,
    /// The one on which the kernel ran.
    device: Option<u32>,
    /// No block in use is missing.
    is_complete: bool,
}

impl<'a> Addresses<'a> {
    pub fn new(journal: &'a JournalFile, target: &'a Target, heap: Vec<HeapBlock>, moment: u64) -> Self {
        Self {
            journal,
            target,
            heap,
            blocks: journal.blocks(),
            moment,
            device: None,
            is_complete: journal.head().lost_blocks == 0,
        }
    }

    pub fn on_device(self, device: Option<u32>) -> Self {
        Self { device, ..self }
    }

    fn is_on_other_device(&self, block: &Block) -> bool {
        [memory::DEVICE, memory::POOL].contains(&block.memory)
            && self.device.is_some_and(|it| it != block.device)
    }

    pub fn set_moment(&mut self, moment: u64) {
        self.moment = moment;
    }

    /// As they were at the moment.
    fn blocks(&self) -> impl Iterator<Item = (usize, Block)> {
        let then = |&(slot, block): &(usize, Block)| {
            (slot, Block { died: if block.died > self.moment { 0 } else { block.died }, ..block })
        };
        self.blocks.iter().filter(|(_, block)| block.born <= self.moment).map(then)
    }

    /// The one in use, or else the last that was freed.
    fn block_at(&self, address: u64) -> Option<(usize, Block)> {
        let around = self.blocks().filter(|(_, it)| address.wrapping_sub(it.address) < it.size);
        around
            .filter(|(_, it)| it.died == 0 || self.is_complete)
            .max_by_key(|(_, it)| (it.died == 0, it.died, it.born))
    }

    fn describe(&self, (slot, block): (usize, Block)) -> gpu_host::Block {
        let [allocated, freed] = self.journal.block_sites(slot);
        gpu_host::Block {
            start: block.address,
            size: block.size,
            memory: steps::memory_kind(block.memory),
            other_device: self.is_on_other_device(&block).then_some(block.device),
            allocated: steps::location(self.target, &allocated),
            is_freed: block.died != 0,
            freed: (block.died != 0).then(|| steps::location(self.target, &freed)).flatten(),
        }
    }

    /// The driver maps what it shares from devices or from `/dev/zero`, and reserves the rest unreadable.
    fn host_mapping(&self, address: u64) -> Option<&Mapping> {
        self.target
            .maps
            .at(address)
            .filter(|it| self.is_complete && it.readable && !it.path.starts_with("/dev/"))
    }

    fn on_host(&self, address: u64) -> Option<Region> {
        let mapping = self.host_mapping(address)?;
        let block = self.heap.iter().find(|it| address.wrapping_sub(it.start) < it.size);
        let part = match mapping.path.as_str() {
            "[stack]" => "stack",
            "[heap]" => "heap",
            _ if block.is_some() => "heap",
            _ if self.target.module_at(address).is_some() => "static data",
            _ => "memory",
        };
        let frames =
            block.map(|it| Stack::of_addresses(self.target, &it.allocated).frames()).unwrap_or_default();
        let allocated = frame::user_location(&frames).cloned();
        Some(Region::Host { part: part.to_owned(), allocated })
    }

    fn region(&self, address: u64) -> Option<Region> {
        match self.block_at(address) {
            Some(block) if block.1.died == 0 => Some(Region::Inside(self.describe(block))),
            // The host may have been given the addresses of a freed block since.
            freed => self.on_host(address).or_else(|| Some(Region::Inside(self.describe(freed?)))),
        }
    }

    fn of_pointer(&self, pointer: &Pointer, role: fn(String) -> Role) -> Option<Whereabouts> {
        Some(Whereabouts {
            role: role(pointer.name.clone()),
            address: pointer.address,
            region: self.region(pointer.address)?,
        })
    }

    fn of_fault(&self, fault: &GpuFault, address: u64) -> Option<Whereabouts> {
        let found = |region| Some(Whereabouts { role: Role::Fault, address, region });
        if let Some(base) = &fault.base {
            return match self.region(base.address) {
                Some(Region::Inside(block))
                    if !block.is_freed && address.wrapping_sub(block.start) >= block.size =>
                {
                    found(Region::Beside { block, through: Some(base.name.clone()) })
                }
                Some(Region::Inside(block)) if !block.is_freed => found(Region::Inside(block)),
                Some(_) => self.of_pointer(base, Role::Base),
                None => found(self.region(address)?),
            };
        }
        // A wild address may land in anything, so it counts as the host's only if nothing else explains it.
        let mut given: Vec<_> =
            fault.pointers.iter().filter_map(|pointer| self.block_at(pointer.address)).collect();
        // GCC gives an offloaded region only a table of its arrays' addresses.
        if fault.kernel.as_ref().is_some_and(|kernel| kernel.symbol.contains("_omp_fn")) {
            given = self
                .blocks()
                .filter(|(slot, it)| it.died == 0 && given.iter().all(|(table, _)| table != slot))
                .collect();
        }
        let nearest = given
            .into_iter()
            .min_by_key(|(_, block)| (address < block.address, address.abs_diff(block.address)));
        let is_given =
            |pointer: &Pointer| self.target.maps.at(pointer.address) == self.target.maps.at(address);
        match (self.region(address), nearest) {
            (Some(region @ Region::Inside(_)), _) | (Some(region), None) => found(region),
            (Some(region), _) if fault.pointers.iter().any(is_given) => found(region),
            (_, nearest) => found(Region::Beside { block: self.describe(nearest?), through: None }),
        }
    }

    pub fn of_kernel(&self, fault: &GpuFault) -> Vec<Whereabouts> {
        let main = match &fault.event {
            Event::Access(access) if access.space != Space::Generic || access.flaw == Flaw::Null => {
                return Vec::new();
            }
            Event::BadCall { target } => {
                let address = target.or(fault.address).unwrap_or(0);
                return Vec::from_iter(self.region(address).map(|region| Whereabouts {
                    role: Role::Fault,
                    address,
                    region,
                }));
            }
            Event::Access(_) | Event::Reported => match (fault.address, &fault.base) {
                (Some(address), _) => self.of_fault(fault, address),
                (None, base) => base.as_ref().and_then(|base| self.of_pointer(base, Role::Base)),
            },
            _ => return Vec::new(),
        };
        if fault.base.is_some() && main.is_some() {
            return Vec::from_iter(main);
        }
        main.into_iter().chain(self.of_arguments(&fault.pointers)).collect()
    }

    /// Whether it leads to freed memory, or to the host's.
    pub fn is_unusable(&self, address: u64) -> bool {
        self.block_at(address)
            .map_or_else(|| self.host_mapping(address).is_some(), |(_, block)| block.died != 0)
    }

    /// Of those that are unusable, or are so without peer access.
    pub fn of_arguments(&self, pointers: &[Pointer]) -> Vec<Whereabouts> {
        let is_remote = |address| self.block_at(address).is_some_and(|(_, it)| self.is_on_other_device(&it));
        let unusable = pointers.iter().filter(|it| self.is_unusable(it.address) || is_remote(it.address));
        unusable
            .filter_map(|pointer| self.of_pointer(pointer, Role::Argument))
            .take(MOST_ARGUMENTS_TOLD)
            .collect()
    }

    /// For a fault of the host's own, if that was at memory which only the device can reach.
    pub fn of_host_fault(&self, address: u64) -> Option<Whereabouts> {
        let is_devices =
            |it: &(usize, Block)| it.1.died == 0 && ![memory::MANAGED, memory::PINNED].contains(&it.1.memory);
        let block = self.describe(self.block_at(address).filter(is_devices)?);
        Some(Whereabouts { role: Role::HostFault, address, region: Region::Inside(block) })
    }
}
