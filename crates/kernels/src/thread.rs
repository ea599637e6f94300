//! One live GPU thread: its frames, and where their registers are.

use std::cell::Cell;
use std::rc::Rc;

use rankscope_cuda::cubin::{Home, INSTRUCTION_SIZE, Rule};
use rankscope_debug::Refusal;
use rankscope_inspect::Stack;
use rankscope_sass::Register;
use rankscope_values::{Absent, DeviceThread, NOT_LIVE};

use crate::driver::{Space, Warp};
use crate::gpus::Gpus;

const REUSED: Absent = Absent::Lost("lost: a call has reused the register");
const IN_DRIVER: Absent = Absent::Lost("lost: the driver's code has overwritten the registers");

/// Where a frame's register is by now.
#[derive(Clone, Copy)]
enum Kept {
    Register(Register),
    Local(u64),
    Computed(u32),
}

/// What the values that were read depend on, besides the launch.
#[derive(Clone, Copy, Default)]
pub struct Dependence {
    pub on_block: bool,
    pub on_thread: bool,
}

pub struct Thread<'a> {
    pub gpus: &'a Gpus,
    pub warp: Rc<Warp>,
    pub lane: u32,
    /// Where it is, and then the calls that led there, without the driver's own code.
    pub path: Vec<u64>,
    /// It is in the driver's code for `assert`, `malloc` or `printf`.
    pub is_in_driver: bool,
    pub dependence: Cell<Dependence>,
}

impl<'a> Thread<'a> {
    /// With its innermost frame alone.
    pub fn top(gpus: &'a Gpus, warp: Rc<Warp>, lane: u32) -> Self {
        let path = vec![warp.lanes[lane as usize].pc];
        Self { gpus, warp, lane, path, is_in_driver: false, dependence: Cell::default() }
    }

    pub fn new(gpus: &'a Gpus, warp: Rc<Warp>, lane: u32) -> Self {
        let mut thread = Self::top(gpus, warp, lane);
        if gpus.code.function_at(thread.path[0]).is_none_or(|it| !it.is_kernel) {
            let returns = gpus.driver.return_addresses(thread.warp.slot, lane).unwrap_or_default();
            let calls = returns.into_iter().map_while(|it| it.checked_sub(INSTRUCTION_SIZE));
            thread.path.extend(calls);
        }
        if let Some(first @ 1..) = thread.path.iter().position(|&pc| gpus.code.function_at(pc).is_some()) {
            thread.path.drain(..first);
            thread.is_in_driver = true;
        }
        thread
    }

    pub fn stack(&self) -> Stack {
        let mut address = None;
        let frames = self.path.iter().enumerate().map(|(physical, &pc)| {
            address = self.frame_address(physical, address);
            (pc, address)
        });
        let stack = self.gpus.code.stack_with_scopes(frames);
        self.dependence.take();
        stack
    }

    /// In local memory. `inner` is that of the frame before, and so this one's stack pointer.
    fn frame_address(&self, frame: usize, inner: Option<u64>) -> Option<u64> {
        let pc = *self.path.get(frame)?;
        let (base, size) = self.gpus.code.cubin_at(pc)?.frame_rules(pc).base?;
        let base = match Register::General(base) {
            Register::STACK_POINTER if frame > 0 => inner?,
            base => self.word(self.find(frame, base).ok()?).ok()?.into(),
        };
        base.checked_add(size)
    }

    fn find(&self, frame: usize, register: Register) -> Result<Kept, Absent> {
        /// Each frame's address may rest on the frames inside it.
        const DEEPEST: usize = 64;
        let number = match register {
            Register::ZERO => return Ok(Kept::Computed(0)),
            _ if self.is_in_driver => return Err(IN_DRIVER),
            _ if frame == 0 => return Ok(Kept::Register(register)),
            Register::General(number) if frame <= DEEPEST => number,
            _ => return Err(REUSED),
        };
        let address = || (0..frame).fold(None, |inner, it| self.frame_address(it, inner)).ok_or(REUSED);
        if register == Register::STACK_POINTER {
            return Ok(Kept::Computed(address()? as u32));
        }
        let pc = *self.path.get(frame - 1).ok_or(REUSED)?;
        match self.gpus.code.cubin_at(pc).ok_or(REUSED)?.frame_rules(pc).registers.get(&number) {
            Some(Rule::Same) => self.find(frame - 1, register),
            Some(Rule::In(other)) => self.find(frame - 1, Register::General(*other)),
            Some(Rule::Saved(distance)) => Ok(Kept::Local(address()?.wrapping_add_signed(*distance))),
            None => Err(REUSED),
        }
    }

    fn depend(&self, on_block: bool, on_thread: bool) {
        let old = self.dependence.get();
        self.dependence
            .set(Dependence { on_block: old.on_block | on_block, on_thread: old.on_thread | on_thread });
    }

    fn local(&self) -> Space {
        Space::Local(self.warp.slot, self.lane)
    }

    fn word(&self, kept: Kept) -> Result<u32, Absent> {
        self.depend(true, true);
        match kept {
            Kept::Computed(value) => Ok(value),
            Kept::Register(register) => (self.gpus.driver.register(self.warp.slot, self.lane, register))
                .map_err(|_| Absent::Lost("the driver cannot read this register")),
            Kept::Local(address) => {
                let mut bytes = [0; 4];
                self.gpus.read(self.local(), address, &mut bytes).map_err(|_| Absent::Unreadable(address))?;
                Ok(u32::from_le_bytes(bytes))
            }
        }
    }

    /// The word that has a piece, and the piece's first bit in it.
    fn piece(&self, frame: usize, home: Home) -> Result<(Kept, u32), Absent> {
        Ok(match home {
            Home::Register(register) => (self.find(frame, register)?, 0),
            Home::Half(register, is_upper) => (self.find(frame, register)?, 16 * u32::from(is_upper)),
            Home::Spilled(base, distance) => {
                let base = self.word(self.find(frame, Register::General(base))?)?;
                (Kept::Local(u64::from(base) + u64::from(distance)), 0)
            }
        })
    }

    /// `name` is a register of the PTX code, or one of the machine's.
    fn homes(&self, frame: usize, name: &str) -> Result<Vec<Home>, Absent> {
        if let Some(register) = Register::named(name) {
            return Ok(vec![Home::Register(register)]);
        }
        let (code, pc) = (&self.gpus.code, *self.path.get(frame).ok_or(Absent::OptimisedOut)?);
        let (cubin, function) = code.cubin_at(pc).zip(code.function_at(pc)).ok_or(Absent::OptimisedOut)?;
        let map = cubin.register_map(&function);
        // A caller's register must outlast the call.
        let offset = pc - function.range.start;
        let homes = map.homes(name, offset).ok_or(NOT_LIVE)?;
        let lasts = frame == 0 || map.homes(name, offset + INSTRUCTION_SIZE).is_some();
        if lasts { Ok(homes) } else { Err(NOT_LIVE) }
    }

    /// Changes the bytes of a register from `offset` on.
    pub fn set_register(&self, frame: usize, name: &str, offset: usize, bytes: &[u8]) -> Result<(), Refusal> {
        let homes = self.homes(frame, name).map_err(Refusal::because)?;
        if offset + bytes.len() > 4 * homes.len() {
            return Err(Refusal::because("the value is larger than its register"));
        }
        for (index, home) in homes.into_iter().enumerate() {
            let (kept, shift) = self.piece(frame, home).map_err(Refusal::because)?;
            let mut word = self.word(kept).map_err(Refusal::because)?.to_le_bytes();
            for (at, byte) in word.iter_mut().skip(shift as usize / 8).enumerate() {
                *byte =
                    (4 * index + at).checked_sub(offset).and_then(|it| bytes.get(it)).map_or(*byte, |it| *it);
            }
            let outcome = match kept {
                Kept::Register(register) => self.gpus.driver.set_register(
                    self.warp.slot,
                    self.lane,
                    register,
                    u32::from_le_bytes(word),
                ),
                Kept::Local(address) => self.gpus.write(self.local(), address, &word),
                Kept::Computed(_) => return Err(Refusal::because("this register cannot be changed")),
            };
            outcome.map_err(Refusal::because)?;
        }
        Ok(())
    }
}

impl DeviceThread for Thread<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Result<(), Absent> {
        let (space, within) = self.gpus.resolve(&self.warp, self.lane, address);
        let is_own = matches!(space, Space::Local(..) | Space::Generic(..));
        self.depend(is_own || matches!(space, Space::Shared(_)), is_own);
        self.gpus.read(space, within, buffer).map_err(|_| Absent::Unreadable(address))
    }

    fn window(&self, address_class: u64) -> u64 {
        let windows = self.gpus.windows(&self.warp);
        match address_class {
            6 => windows.local,
            7 => windows.parameters,
            8 => windows.shared,
            _ => 0,
        }
    }

    fn virtual_register(&self, frame: usize, name: &str) -> Result<Vec<u8>, Absent> {
        let mut bytes = Vec::new();
        for home in self.homes(frame, name)? {
            let (kept, shift) = self.piece(frame, home)?;
            let mask = if matches!(home, Home::Half(..)) { 0xffff } else { u32::MAX };
            bytes.extend((self.word(kept)? >> shift & mask).to_le_bytes());
        }
        Ok(bytes)
    }

    fn machine_register(&self, frame: usize, name: &str) -> Option<Result<Vec<u8>, Absent>> {
        if name == "pc" {
            return Some(Ok(self.path.get(frame)?.to_le_bytes().to_vec()));
        }
        let register = Register::named(name)?;
        let size = if register.is_predicate() { 1 } else { 4 };
        Some(
            self.find(frame, register)
                .and_then(|it| self.word(it))
                .map(|it| it.to_le_bytes()[..size].to_vec()),
        )
    }

    fn is_exact(&self) -> bool {
        true
    }

    fn coordinates(&self, name: &str) -> Option<[u32; 3]> {
        self.depend(name == "blockIdx", name == "threadIdx");
        Some(match name {
            "threadIdx" => self.warp.lanes[self.lane as usize].thread.0,
            "blockIdx" => self.warp.block.0,
            "blockDim" => self.gpus.grid(&self.warp).block_size.0,
            "gridDim" => self.gpus.grid(&self.warp).size.0,
            _ => return None,
        })
    }
}
