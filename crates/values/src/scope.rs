//! One frame of one thread, as the place from which names are seen and registers are read.

use std::cell::{Cell, OnceCell};
use std::time::{Duration, Instant};

use rankscope_inspect::abi;
use rankscope_inspect::dwarf::{Die, Language, Unit};
use rankscope_inspect::elf::ThreadBlock;
use rankscope_inspect::registers::{self, NAMES};
use rankscope_inspect::target::Loaded;
use rankscope_inspect::unwind::PhysicalFrame;
use rankscope_inspect::{ElfAddr, Stack, Target, ThreadState};

use crate::kept::Kept;
use crate::{Absent, DeviceThread, Result};

/// How much reading a value is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// Nobody asked for it: a short text, at once, and only names that the frame's code could mean.
    Glance,
    Asked,
}

#[derive(Clone)]
pub struct Scope<'a> {
    pub(crate) target: &'a Target,
    pub(crate) thread: &'a ThreadState,
    pub(crate) stack: &'a Stack,
    /// Set for a thread on a GPU, which then has the registers and the memory.
    pub(crate) device: Option<&'a dyn DeviceThread>,
    pub(crate) effort: Effort,
    pub(crate) language: Language,
    /// The index among the stack's entries.
    pub(crate) entry: usize,
    /// The index in the backtrace; none for a variable that belongs to no frame.
    pub(crate) physical: Option<usize>,
    /// The binary that the addresses in the debug info belong to.
    pub(crate) loaded: Option<Loaded>,
    pub(crate) declared: OnceCell<Vec<Die>>,
    /// What is left of the time for searching through units.
    pub(crate) patience: Cell<Duration>,
    /// How deep we are in locations that refer to other locations, and how much they have cost.
    pub(crate) depth: Cell<usize>,
    pub(crate) steps: Cell<usize>,
    /// A name may also mean one of the user's functions.
    pub(crate) knows_functions: bool,
    /// While this is set, names are only found: it gets the entry of each variable or member, no memory is
    /// read, and references and descriptors stay as they are.
    pub(crate) found: Option<&'a Cell<Option<Die>>>,
    pub(crate) kept: Option<&'a Kept>,
}

pub(crate) const NOT_RUNNING: Absent = Absent::Unknown("its function is not running in this thread");

impl<'a> Scope<'a> {
    /// `thread` has the registers of the stack's innermost frame.
    pub fn new(
        target: &'a Target,
        thread: &'a ThreadState,
        stack: &'a Stack,
        entry: usize,
        effort: Effort,
    ) -> Self {
        let found = stack.entries.get(entry);
        let function = found.and_then(|entry| entry.source.scopes.first());
        let language = function.map(|function| function.language()).unwrap_or_default();
        let scope = Self { language, entry, ..Self::without_frame(target, thread, stack, effort) };
        found.map_or_else(|| scope.clone(), |entry| scope.in_frame(entry.physical))
    }

    pub(crate) fn without_frame(
        target: &'a Target,
        thread: &'a ThreadState,
        stack: &'a Stack,
        effort: Effort,
    ) -> Self {
        Self {
            target,
            thread,
            stack,
            device: None,
            effort,
            language: Language::default(),
            entry: usize::MAX,
            physical: None,
            loaded: None,
            declared: OnceCell::new(),
            patience: Cell::new(Duration::from_millis(if effort == Effort::Asked { 2000 } else { 100 })),
            depth: Cell::new(0),
            steps: Cell::new(0),
            knows_functions: false,
            found: None,
            kept: None,
        }
    }

    /// For a debugger, where a function's name is a value too.
    pub fn with_functions(&self) -> Self {
        Self { knows_functions: true, ..self.clone() }
    }

    pub fn with_kept(&self, kept: Option<&'a Kept>) -> Self {
        Self { kept, ..self.clone() }
    }

    pub fn with_effort(&self, effort: Effort) -> Self {
        Self { effort, ..self.clone() }
    }

    pub(crate) fn finding(&self, entry: &'a Cell<Option<Die>>) -> Self {
        self.declared();
        Self { found: Some(entry), ..self.clone() }
    }

    pub(crate) fn note(&self, entry: Die) {
        self.found.inspect(|found| found.set(Some(entry)));
    }

    pub fn target(&self) -> &'a Target {
        self.target
    }

    pub(crate) fn in_frame(&self, physical: usize) -> Self {
        let module =
            self.stack.backtrace.frames.get(physical).and_then(|it| self.target.module_at(it.address()));
        Self { physical: Some(physical), loaded: module.and_then(|it| self.target.load(it)), ..self.clone() }
    }

    pub(crate) fn outside_frames(&self, loaded: Loaded) -> Self {
        Self { physical: None, loaded: Some(loaded), ..self.clone() }
    }

    /// The same place in the source, from which only globals are seen.
    pub fn without_locals(&self) -> Self {
        let is_kept = |die: &Die| !crate::lookup::is_variable(die);
        let declared = self.declared().iter().copied().filter(is_kept).collect::<Vec<_>>().into();
        Self { physical: None, declared, ..self.clone() }
    }

    /// What the frame's compiler is known to describe wrongly, in a way that cannot be told from the truth.
    pub fn caveat(&self) -> Option<&'static str> {
        let producer = self.blocks().first()?.unit.root()?.text(gimli::DW_AT_producer)?;
        let version: u32 = producer.split_once("flang version ")?.1.split('.').next()?.parse().ok()?;
        (version < 20).then_some(
            "this flang describes derived types as integers, so such variables show a meaningless number",
        )
    }

    pub fn is_fortran(&self) -> bool {
        self.language == Language::Fortran
    }

    /// The function, and then the blocks in it that the frame is in.
    pub(crate) fn blocks(&self) -> &'a [Die] {
        self.stack.entries.get(self.entry).map_or(&[], |entry| &entry.source.scopes)
    }

    pub(crate) fn frame(&self) -> Result<&'a PhysicalFrame> {
        let frame = self.physical.and_then(|index| self.stack.backtrace.frames.get(index));
        match frame.ok_or(NOT_RUNNING)? {
            frame if frame.guessed => Err(Absent::Unknown("the frame was found by searching the stack")),
            frame => Ok(frame),
        }
    }

    pub(crate) fn loaded(&self) -> Result<Loaded> {
        self.loaded.ok_or(Absent::Unknown("the binary is missing"))
    }

    pub(crate) fn address(&self) -> Result<ElfAddr> {
        Ok(self.loaded()?.in_file(self.frame()?.address()))
    }

    /// The function that has the frame, into which the scope's own may be inlined.
    pub(crate) fn physical_function(&self) -> Result<Die> {
        function_at(self.loaded()?, self.address()?).ok_or(Absent::OptimisedOut)
    }

    pub(crate) fn register(&self, number: u16) -> Result<Vec<u8>> {
        let frame = self.frame()?;
        let bytes = match self.physical {
            _ if usize::from(number) < NAMES.len() => {
                frame.registers.get(number).map(|it| it.to_le_bytes().to_vec())
            }
            // A call preserves at most the lower halves of some vector registers.
            _ if frame.is_caller => frame.registers.get(number).map(|it| it.to_le_bytes().to_vec()),
            Some(index @ 1..) if frame.interrupted => {
                let context = self.stack.backtrace.frames[index - 1].registers.sp();
                let state = registers::interrupted_vectors(&self.target.memory, context);
                state.and_then(|state| registers::vector_register(&state, number))
            }
            Some(0) => registers::vector_register(&self.thread.vector_state, number),
            _ => None,
        };
        bytes.ok_or(Absent::OptimisedOut)
    }

    /// The address of what lies at `offset` in this thread's block of the binary's thread-locals.
    pub(crate) fn thread_local(&self, offset: u64) -> Result<u64> {
        const NO_BLOCK: Absent = Absent::Unknown("the thread-local storage cannot be found");
        let (loaded, pointer) =
            (self.loaded()?, self.thread.thread_pointer.filter(|&it| it != 0).ok_or(NO_BLOCK)?);
        if self.target.executable().is_some_and(|it| std::ptr::eq(it.binary, loaded.binary)) {
            let distance = loaded.binary.thread_block_distance().ok_or(NO_BLOCK)?;
            return Ok(pointer.wrapping_add(distance).wrapping_add(offset));
        }
        let fixed =
            |at, offset| Ok::<_, Absent>(pointer.wrapping_add(self.word_at(at, 0)?).wrapping_sub(offset));
        // glibc's table has entries of 16 bytes, after one that holds its length.
        let indexed = |at| {
            let (index, table) = (self.word_at(at, 0)?, self.word_at(pointer, abi::THREAD_TABLE)?);
            let is_listed = index <= self.word_at(table, -16)?;
            match if is_listed { self.word_at(table, (index as i64).wrapping_mul(16))? } else { 0 } {
                0 | u64::MAX => {
                    Err(Absent::Unknown("this thread has not used the library's thread-locals yet"))
                }
                start => Ok(start),
            }
        };
        let start = match loaded.binary.thread_block().ok_or(NO_BLOCK)? {
            ThreadBlock::Fixed { slot, offset } => fixed(loaded.live(slot), offset)?,
            ThreadBlock::Indexed { slot } => indexed(loaded.live(slot))?,
            ThreadBlock::Described { slot, offset } => {
                let (function, argument) =
                    (self.word_at(loaded.live(slot), 0)?, loaded.live(slot).wrapping_add(8));
                match abi::is_fixed_descriptor(&self.target.code(function, 12)) {
                    true => fixed(argument, offset)?,
                    false => indexed(self.word_at(argument, 0)?)?,
                }
            }
        };
        Ok(start.wrapping_add(offset))
    }

    /// The last resort: goes through the binary's units, for as long as the effort allows.
    pub(crate) fn search_units<T>(&self, find: impl Fn(&'static Unit) -> Option<T>) -> Option<T> {
        const ALWAYS_SEARCHED: usize = 8;
        let (started, patience) = (Instant::now(), self.patience.get());
        let units = self.loaded?.binary.debug_info()?.units().enumerate();
        let mut units =
            units.take_while(|(index, _)| *index < ALWAYS_SEARCHED || started.elapsed() < patience);
        let found = units.find_map(|(_, unit)| find(unit));
        self.patience.set(patience.saturating_sub(started.elapsed()));
        found
    }
}

pub(crate) fn function_at(loaded: Loaded, address: ElfAddr) -> Option<Die> {
    loaded.binary.debug_info()?.unit_at(address)?.function_at(address)
}
