//! The calls of the CUDA Debugger API that we use. Positions and layouts are those of `cudadebugger.h`.

mod program;
mod table;

use std::ffi::{CString, c_void};
use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;
use std::time::{Duration, Instant};

pub use program::Program;
use rankscope_cuda::Fields;
use rankscope_model::gpu::Dim;
use rankscope_sass::Register;
use table::Argument::{self, Callback, In, Number, Out};
use table::Table;
pub use table::{Library, Status};

pub type Result<T> = std::result::Result<T, Status>;

pub const LANES: u32 = 32;

/// A warp's place in the hardware.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    pub device: u32,
    pub multiprocessor: u32,
    pub number: u32,
}

#[derive(Clone, Copy, Default)]
pub struct Lane {
    pub pc: u64,
    pub thread: Dim,
    pub exception: u32,
}

#[derive(Clone)]
pub struct Warp {
    pub slot: Slot,
    pub grid: u64,
    pub block: Dim,
    /// The lanes that have not ended, and those of them that run next.
    pub valid: u32,
    pub active: u32,
    pub error_pc: Option<u64>,
    pub lanes: [Lane; LANES as usize],
}

#[derive(Clone, Copy, Default)]
pub struct Grid {
    pub entry: u64,
    pub size: Dim,
    pub block_size: Dim,
}

pub enum Event {
    ContextMade {
        device: u32,
    },
    ModuleLoaded {
        device: u32,
        module: u64,
        handle: u64,
        size: u64,
    },
    /// The driver loads a module's functions when they are first launched.
    FunctionsLoaded {
        module: u64,
    },
    ModuleUnloaded {
        module: u64,
    },
    Suspended,
    Attached,
    Detached,
    Failed(Status),
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    Global,
    Generic(Slot, u32),
    Local(Slot, u32),
    Shared(Slot),
    Parameters(Slot),
}

pub struct Driver(Table);

impl Slot {
    fn with(self, rest: impl IntoIterator<Item = u32>) -> Vec<u64> {
        [self.device, self.multiprocessor, self.number].into_iter().chain(rest).map(u64::from).collect()
    }
}

impl Space {
    /// The functions that read and write it, and their first arguments.
    fn access(self) -> (usize, usize, Vec<u64>) {
        match self {
            Self::Global => (101, 102, Vec::new()),
            Self::Generic(slot, lane) => (99, 100, slot.with([lane])),
            Self::Local(slot, lane) => (19, 27, slot.with([lane])),
            Self::Shared(slot) => (18, 26, slot.with([])),
            Self::Parameters(slot) => (17, 25, slot.with([])),
        }
    }
}

pub fn bits(mask: u64) -> impl Iterator<Item = u32> {
    (0..64).filter(move |bit| mask >> bit & 1 != 0)
}

impl Driver {
    fn call<'a>(
        &self,
        index: usize,
        numbers: &[u64],
        rest: impl IntoIterator<Item = Argument<'a>>,
    ) -> Result<()> {
        let mut arguments: Vec<_> = numbers.iter().map(|&it| Number(it)).chain(rest).collect();
        // SAFETY: the methods below are the only callers, and each follows its function's declaration.
        unsafe { self.0.call(index, &mut arguments) }
    }

    /// For a function whose last argument takes `N` bytes.
    fn ask<const N: usize>(&self, index: usize, numbers: &[u64]) -> Result<[u8; N]> {
        #[repr(align(8))]
        struct Aligned<const N: usize>([u8; N]);
        let mut answer = Aligned([0; N]);
        self.call(index, numbers, [Out(&mut answer.0)]).map(|()| answer.0)
    }

    fn count(&self, index: usize, numbers: &[u64]) -> Result<u32> {
        self.ask(index, numbers).map(u32::from_le_bytes)
    }

    fn text(&self, index: usize, device: u32) -> Result<String> {
        let mut text = [0; 128];
        self.call(index, &[device.into()], [Out(&mut text), Number(128)])?;
        Ok(Fields(&text).text(0).into_owned())
    }

    /// `wake` is called on another thread whenever there are events.
    pub fn initialize(&self, wake: extern "C" fn(*mut c_void)) -> Result<()> {
        const NO_LAUNCH_EVENTS: u64 = 1;
        self.call(73, &[], [Callback(wake)])?;
        self.call(0, &[], [])?;
        self.call(89, &[NO_LAUNCH_EVENTS], [])
    }

    pub fn begin_attaching(&self) -> Result<()> {
        self.call(82, &[], [])
    }

    pub fn prepare_to_detach(&self) -> Result<()> {
        self.call(76, &[], [])
    }

    /// `how` is from [`Program::must_run`].
    pub fn clean_up(&self, how: u32) -> Result<()> {
        self.call(105, &[how.into()], [])
    }

    pub fn finalize(&self) {
        let _ = self.call(1, &[], []);
    }

    /// The program's thread that caused it waits until it is acknowledged.
    pub fn next_event(&self) -> Option<Event> {
        let bytes = self.ask::<256>(94, &[0]).ok()?;
        let it = Fields(&bytes);
        Some(match it.u32(0) {
            0 => return None,
            1 => Event::ModuleLoaded {
                device: it.u32(4),
                module: it.u64(16),
                size: it.u64(24),
                handle: it.u64(32),
            },
            4 => Event::Failed(Status(it.u32(4))),
            7 => Event::ContextMade { device: it.u32(4) },
            10 => Event::Attached,
            11 => Event::Detached,
            12 => Event::ModuleUnloaded { module: it.u64(16) },
            13 => Event::FunctionsLoaded { module: it.u64(20) },
            14 => Event::Suspended,
            _ => Event::Other,
        })
    }

    pub fn acknowledge(&self) {
        let _ = self.call(79, &[], []);
    }

    /// With the addresses of the functions that are loaded by now.
    pub fn module(&self, device: u32, handle: u64, size: u64) -> Result<Vec<u8>> {
        const RELOCATED: u64 = 1;
        let mut image = vec![0; size as usize];
        self.call(95, &[device.into(), handle, RELOCATED], [Out(&mut image), Number(size)]).map(|()| image)
    }

    pub fn devices(&self) -> Result<u32> {
        self.count(35, &[]).map(|count| count.min(64))
    }

    pub fn device_name(&self, device: u32) -> Result<String> {
        self.text(111, device)
    }

    /// Such as `sm_90`.
    pub fn architecture(&self, device: u32) -> Result<String> {
        self.text(34, device)
    }

    pub fn multiprocessors(&self, device: u32) -> Result<u32> {
        self.count(36, &[device.into()]).map(|count| count.min(1024))
    }

    /// The driver can hang for good if two debuggers run or stop one GPU at once, so its ranks take turns.
    /// The name of a socket is a lock that needs no file, and that ends with its holder.
    fn take_turn(&self, device: u32) -> Option<UnixDatagram> {
        let (mut bus, mut number) = ([0; 4], [0; 4]);
        self.call(90, &[device.into()], [Out(&mut bus), Out(&mut number)]).ok()?;
        let name = SocketAddr::from_abstract_name(format!("rankscope-gpu-{}-{}", bus[0], number[0])).ok()?;
        let deadline = Instant::now() + Duration::from_secs(2);
        loop {
            match UnixDatagram::bind_addr(&name) {
                Err(why) if why.kind() == ErrorKind::AddrInUse && Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_micros(500));
                }
                outcome => return outcome.ok(),
            }
        }
    }

    pub fn suspend(&self, device: u32) -> Result<()> {
        let _turn = self.take_turn(device);
        self.call(2, &[device.into()], [])
    }

    /// Warps that stand at a trap pass it.
    pub fn resume(&self, device: u32) -> Result<()> {
        let _turn = self.take_turn(device);
        self.call(3, &[device.into()], [])
    }

    pub fn set_trap(&self, device: u32, address: u64, is_set: bool) -> Result<()> {
        self.call(if is_set { 60 } else { 61 }, &[device.into(), address], [])
    }

    /// At a barrier, this brings the block's other warps up to it.
    pub fn step(&self, slot: Slot, lane: u32) -> Result<()> {
        let _turn = self.take_turn(slot.device);
        self.ask::<8>(132, &slot.with([lane, 1, 0])).map(drop)
    }

    /// Runs one warp to `pc` or to a trap. This does not return before, and does not respect barriers.
    pub fn run_until(&self, slot: Slot, pc: u64) -> Result<()> {
        let _turn = self.take_turn(slot.device);
        self.call(96, &[slot.device.into(), slot.multiprocessor.into(), 1 << slot.number, pc], [])
    }

    pub fn slots(&self, device: u32, multiprocessor: u32) -> Result<impl Iterator<Item = Slot> + use<>> {
        let mask = u64::from_le_bytes(self.ask(11, &[device.into(), multiprocessor.into()])?);
        Ok(bits(mask).map(move |number| Slot { device, multiprocessor, number }))
    }

    /// Whether a trap has stopped it.
    pub fn is_broken(&self, slot: Slot) -> bool {
        let mask = self.ask(10, &[slot.device.into(), slot.multiprocessor.into()]);
        mask.is_ok_and(|mask| u64::from_le_bytes(mask) >> slot.number & 1 != 0)
    }

    pub fn warp(&self, slot: Slot) -> Result<Warp> {
        let bytes = self.ask::<820>(123, &slot.with([]))?;
        let it = Fields(&bytes);
        let lane = |at| Lane { pc: it.u64(at), thread: it.dim(at + 8), exception: it.u32(at + 20) };
        Ok(Warp {
            slot,
            grid: it.u64(0),
            error_pc: (it.u32(36) != 0).then(|| it.u64(8)),
            block: it.dim(16),
            valid: it.u32(28),
            active: it.u32(32),
            lanes: std::array::from_fn(|number| lane(40 + 24 * number)),
        })
    }

    /// The exception and its instruction, which outlast the warp that caused them.
    pub fn exception(&self, device: u32, multiprocessor: u32) -> Result<(u32, Option<u64>)> {
        let (mut code, mut pc, mut is_valid) = ([0; 4], [0; 8], [0]);
        let answers = [Out(&mut code), Out(&mut pc), Out(&mut is_valid)];
        self.call(135, &[device.into(), multiprocessor.into()], answers)?;
        Ok((u32::from_le_bytes(code), (is_valid[0] != 0).then_some(u64::from_le_bytes(pc))))
    }

    pub fn failed_multiprocessors(&self, device: u32) -> Result<Vec<u32>> {
        let mut masks = [0; 32];
        self.call(113, &[device.into()], [Out(&mut masks), Number(4)])?;
        Ok((0..256).filter(|&it| masks[it as usize / 8] >> (it % 8) & 1 != 0).collect())
    }

    /// Without global memory, with which the driver is slow and may fail.
    pub fn dump(&self, path: &Path) -> Result<()> {
        const SMALL: u64 = 0b10_0011;
        let path = CString::new(path.as_os_str().as_encoded_bytes()).unwrap_or_default();
        self.call(127, &[], [Argument::Path(&path), Number(SMALL)])
    }

    pub fn grid(&self, device: u32, grid: u64) -> Result<Grid> {
        let bytes = self.ask::<100>(121, &[device.into(), grid])?;
        let it = Fields(&bytes);
        Ok(Grid { entry: it.u64(40), size: it.dim(48), block_size: it.dim(60) })
    }

    /// The global address of a constant bank.
    pub fn bank(&self, device: u32, grid: u64, bank: u32) -> Result<u64> {
        let (mut address, mut size) = ([0; 8], [0; 4]);
        self.call(131, &[device.into(), grid, bank.into()], [Out(&mut address), Out(&mut size)])?;
        Ok(u64::from_le_bytes(address))
    }

    /// From the innermost outwards.
    pub fn return_addresses(&self, slot: Slot, lane: u32) -> Result<Vec<u64>> {
        const DEEPEST: u32 = 1024;
        let depth = self.count(67, &slot.with([lane]))?.min(DEEPEST);
        let address = |level| self.ask(69, &slot.with([lane, level])).map(u64::from_le_bytes);
        (0..depth).map(address).collect()
    }

    pub fn register(&self, slot: Slot, lane: u32, register: Register) -> Result<u32> {
        let (index, numbers, number) = match register {
            Register::General(number) => return self.count(20, &slot.with([lane, number.into()])),
            Register::Uniform(number) => return self.count(115, &slot.with([number.into(), 1])),
            Register::Predicate(number) => (106, slot.with([lane, 7]), number),
            Register::UniformPredicate(number) => (118, slot.with([7]), number),
        };
        let all = self.ask::<28>(index, &numbers)?;
        // The eighth is always true.
        Ok(if number < 7 { Fields(&all).u32(4 * usize::from(number)) } else { 1 })
    }

    pub fn set_register(&self, slot: Slot, lane: u32, register: Register, value: u32) -> Result<()> {
        let (index, numbers, number) = match register {
            Register::General(number) => return self.call(28, &slot.with([lane, number.into(), value]), []),
            Register::Uniform(number) => return self.call(116, &slot.with([number.into(), value]), []),
            Register::Predicate(number) => (106, slot.with([lane, 7]), number),
            Register::UniformPredicate(number) => (118, slot.with([7]), number),
        };
        let mut all = self.ask::<28>(index, &numbers)?;
        if let Some(own) = all.chunks_exact_mut(4).nth(number.into()) {
            own.copy_from_slice(&u32::from(value != 0).to_le_bytes());
        }
        self.call(index + 1, &numbers, [In(&all)])
    }

    pub fn read(&self, space: Space, address: u64, buffer: &mut [u8]) -> Result<()> {
        let ((index, _, numbers), length) = (space.access(), buffer.len() as u64);
        self.call(index, &numbers, [Number(address), Out(buffer), Number(length)])
    }

    pub fn write(&self, space: Space, address: u64, bytes: &[u8]) -> Result<()> {
        let (_, index, numbers) = space.access();
        self.call(index, &numbers, [Number(address), In(bytes), Number(bytes.len() as u64)])
    }
}
