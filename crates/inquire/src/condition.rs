//! A breakpoint's condition. It is evaluated at every hit, while other threads run, so its names are looked
//! up once for each address, and the stack is unwound only if the frame alone will not do.

use rankscope_debug::Refusal;
use rankscope_inspect::{Stack, Target, ThreadState, unwind};
use rankscope_values::debugging::Prepared;
use rankscope_values::{Effort, Scope};

use crate::mistakes::refusal;

/// For one process.
pub struct Condition {
    text: String,
    /// Sorted by address.
    sites: Vec<(u64, Result<Site, Refusal>)>,
}

struct Site {
    prepared: Prepared,
    /// Its one frame gets the registers of each hit.
    stack: Stack,
}

impl Site {
    /// Where inlined calls start at the address, the names are those of the innermost that has them all.
    fn new(target: &Target, address: u64, text: &str) -> Result<Self, Refusal> {
        let (stack, thread) = (Stack::of_addresses(target, &[address]), ThreadState::default());
        let scope = |entry| Scope::new(target, &thread, &stack, entry, Effort::Asked);
        let here =
            scope((0..stack.entries.len()).find(|&entry| !scope(entry).misses_a_name(text)).unwrap_or(0));
        let prepared = here.prepare(text).map_err(|why| refusal(&here, text, why))?;
        Ok(Self { prepared, stack })
    }

    fn holds(&mut self, target: &Target, thread: &ThreadState) -> Result<bool, Refusal> {
        if let Some(frame) = self.stack.backtrace.frames.first_mut().filter(|_| !self.prepared.needs_callers)
        {
            frame.registers = thread.registers;
            frame.frame_address = unwind::frame_address(target, &thread.registers);
            match self.prepared.holds(target, thread, &self.stack) {
                Err(_) if !thread.vector_state.is_empty() => {}
                outcome => return outcome.map_err(Refusal::because),
            }
        }
        let outcome = self.prepared.holds(target, thread, &Stack::of_thread(target, thread.registers, false));
        self.prepared.needs_callers |= outcome.is_ok();
        outcome.map_err(Refusal::because)
    }
}

impl Condition {
    pub fn new(text: &str) -> Self {
        Self { text: text.to_owned(), sites: Vec::new() }
    }

    /// Refuses a text with bad syntax or with a name that is not visible at `address`. Reads no thread.
    pub fn check(target: &Target, address: u64, text: &str) -> Result<(), Refusal> {
        Site::new(target, address, text).map(drop)
    }

    /// The caller has made the target's memory forget its pages. It may leave the thread's vector state
    /// out, if it asks again with that after a refusal.
    pub fn holds(&mut self, target: &Target, thread: &ThreadState) -> Result<bool, Refusal> {
        let address = thread.registers.pc();
        let index = self.sites.binary_search_by_key(&address, |(at, _)| *at).unwrap_or_else(|index| {
            self.sites.insert(index, (address, Site::new(target, address, &self.text)));
            index
        });
        self.sites[index].1.as_mut().map_err(|why| why.clone())?.holds(target, thread)
    }
}
