//! What one thread can read, by generic addresses, and where each piece of that comes from.

use rankscope_values::Absent;

use crate::HostFacts;
use crate::code::NULL_PAGE;
use crate::cubin::Cubin;
use crate::dump::{Dump, Grid, Lane, Warp, Windows, kind};
use crate::elf::Section;

const WINDOW_SIZE: u64 = 1 << 24;
/// Constant bank 0 has no window on the device. No real address is this large.
const PARAMETER_WINDOW: u64 = 0xc0b0 << 48;

const COPIED_CONSTANT: &str = "from the recorded copy: the dump leaves out constant memory";
const COPIED_GLOBAL: &str =
    "from the recorded copy, which a kernel may have changed: the dump leaves out global memory";
const INITIAL_CONSTANT: &str =
    "its initial value, which the host may have changed: the dump leaves out constant memory";

pub struct Memory<'a> {
    dump: &'a Dump,
    host: &'a HostFacts,
    pub grid: Option<Grid>,
    pub windows: Windows,
    warp: Warp,
    /// The thread's stack.
    local: Option<Section>,
}

fn fill(buffer: &mut [u8], bytes: Option<&[u8]>) -> Option<()> {
    bytes?.get(..buffer.len()).map(|bytes| buffer.copy_from_slice(bytes))
}

impl<'a> Memory<'a> {
    pub fn new(dump: &'a Dump, host: &'a HostFacts, warp: Warp, lane: Lane) -> Self {
        let grid = dump.grid_of(&warp.block);
        let windows = dump.windows(warp.block.multiprocessor.device, grid.as_ref());
        Self { dump, host, grid, windows, warp, local: dump.child_of_lane(kind::LOCAL_MEMORY, lane.row) }
    }

    /// By NVIDIA's numbers for `DW_AT_address_class`. Constant and global variables have global addresses.
    pub fn window(&self, address_class: u64) -> u64 {
        match address_class {
            6 => self.windows.local,
            7 => PARAMETER_WINDOW,
            8 => self.windows.shared,
            _ => 0,
        }
    }

    pub fn local(&self, offset: u64) -> Option<&'a [u8]> {
        self.dump.from_address(&self.local?, offset)
    }

    /// The lowest address that the thread's stack may use.
    pub fn stack_limit(&self) -> Option<u64> {
        Some(self.local?.address)
    }

    pub fn shared(&self) -> Option<&'a [u8]> {
        Some(self.dump.bytes(self.dump.child(kind::SHARED_MEMORY, self.warp.block.row)?))
    }

    pub fn constant(&self, bank: u32, offset: u32) -> Option<&'a [u8]> {
        let grid = self.grid.as_ref()?;
        let in_parameters = offset.checked_sub(grid.parameters_at).filter(|_| bank == 0);
        let parameter = in_parameters.and_then(|at| self.dump.parameters(grid).get(at as usize..));
        parameter.filter(|rest| !rest.is_empty()).or_else(|| {
            let (start, _) = self.dump.bank(grid, bank).filter(|(_, size)| offset < *size)?;
            self.dump.global(start.checked_add(offset.into())?)
        })
    }

    /// A variable that the dump leaves out. Kernels write to the heap, so copies to it prove nothing.
    fn remembered(&self, cubin: &Cubin, address: u64, buffer: &mut [u8]) -> Option<&'static str> {
        let variable = cubin.variable_at(address)?;
        let (initial, mut is_initial) = (cubin.initial_value(&variable, address), false);
        for (distance, byte) in buffer.iter_mut().enumerate() {
            let copied = self.host.copies.iter().rev().find_map(|copy| {
                copy.bytes.get(address.checked_add(distance as u64)?.checked_sub(copy.address)? as usize)
            });
            is_initial |= copied.is_none();
            *byte = *copied.or_else(|| initial?.get(distance))?;
        }
        Some(match cubin.is_constant(&variable) {
            true if is_initial => INITIAL_CONSTANT,
            true => COPIED_CONSTANT,
            false => COPIED_GLOBAL,
        })
    }

    /// Gives a label, where the bytes are not from the dump.
    pub fn read(
        &self,
        cubin: Option<&Cubin>,
        address: u64,
        buffer: &mut [u8],
    ) -> Result<Option<&'static str>, Absent> {
        let within = |window: u64| address.checked_sub(window).filter(|&it| it < WINDOW_SIZE && window != 0);
        let (bytes, is_left_out) = if let Some(offset) = within(self.windows.local) {
            (self.local(offset), self.stack_limit().is_none().then_some("local memory is not in the dump"))
        } else if let Some(offset) = within(self.windows.shared) {
            let bytes = self.shared().and_then(|all| all.get(offset as usize..));
            (bytes, self.shared().is_none().then_some("shared memory is not in the dump"))
        } else if let Some(offset) = within(PARAMETER_WINDOW) {
            (self.constant(0, offset as u32), Some("the parameters are not in the dump"))
        } else if let Some(bytes) = self.dump.global(address) {
            (Some(bytes), None)
        } else if let Some(label) = cubin.and_then(|cubin| self.remembered(cubin, address, buffer)) {
            return Ok(Some(label));
        } else {
            (None, (address >= NULL_PAGE).then_some("not in the dump"))
        };
        fill(buffer, bytes)
            .map(|()| None)
            .ok_or(is_left_out.map_or(Absent::Unreadable(address), Absent::Lost))
    }

    /// Whether a kernel may use a global address. Nothing proves that it may not: a dump leaves out
    /// the host's memory that is mapped for the device.
    pub fn is_known(&self, address: u64) -> bool {
        self.dump.global(address).is_some()
            || self.host.allocations.iter().any(|block| block.contains(&address))
    }
}
