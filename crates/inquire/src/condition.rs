//! A breakpoint's condition. It is evaluated at every hit, while other threads run, so its names are looked
//! up once for each address, and the stack is unwound only if the frame alone will not do.

use std::rc::Rc;

use rankscope_debug::Refusal;
use rankscope_inspect::{Stack, Target, ThreadState, unwind};
use rankscope_model::frame;
use rankscope_values::debugging::{Kept, Prepared};
use rankscope_values::{Effort, Scope};

use crate::mistakes::refusal;

/// For one process.
pub struct Condition {
    text: String,
    kept: Option<Rc<Kept>>,
    /// Sorted by address.
    sites: Vec<(u64, Result<Site, Refusal>)>,
}

enum Site {
    Own(Box<OwnSite>),
    /// In a function without debug info, such as MPI's, the names are those of the user's call.
    InCaller,
}

struct OwnSite {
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
        match here.prepare(text) {
            Ok(prepared) => Ok(Self::Own(OwnSite { prepared, stack }.into())),
            Err(_)
                if !here.is_described() && !here.calls_program(text) && here.parses_in_any_language(text) =>
            {
                Ok(Self::InCaller)
            }
            Err(why) => Err(refusal(&here, text, why)),
        }
    }
}

fn holds_in_caller(
    target: &Target,
    thread: &ThreadState,
    text: &str,
    kept: Option<&Kept>,
) -> Result<bool, Refusal> {
    let stack = Stack::of_thread(target, thread.registers, false);
    // The libraries' own calls are nothing that the user has meant.
    let Some(entry) = frame::user_frame(&stack.frames()) else { return Ok(false) };
    let scope = Scope::new(target, thread, &stack, entry, Effort::Asked).with_kept(kept);
    scope.holds(text).map_err(|why| refusal(&scope, text, why))
}

impl OwnSite {
    fn holds(&mut self, target: &Target, thread: &ThreadState, kept: Option<&Kept>) -> Result<bool, Refusal> {
        if let Some(frame) = self.stack.backtrace.frames.first_mut().filter(|_| !self.prepared.needs_callers)
        {
            frame.registers = thread.registers;
            frame.frame_address = unwind::frame_address(target, &thread.registers);
            match self.prepared.holds(target, thread, &self.stack, kept) {
                Err(_) if !thread.vector_state.is_empty() => {}
                outcome => return outcome.map_err(Refusal::because),
            }
        }
        let outcome =
            self.prepared.holds(target, thread, &Stack::of_thread(target, thread.registers, false), kept);
        self.prepared.needs_callers |= outcome.is_ok();
        outcome.map_err(Refusal::because)
    }
}

impl Condition {
    pub fn new(text: &str) -> Self {
        Self { text: text.to_owned(), kept: None, sites: Vec::new() }
    }

    /// It sees the process's convenience variables as they are at each hit.
    pub fn with_kept(self, kept: &Rc<Kept>) -> Self {
        Self { kept: Some(kept.clone()), ..self }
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
        match self.sites[index].1.as_mut().map_err(|why| why.clone())? {
            Site::Own(site) => site.holds(target, thread, self.kept.as_deref()),
            Site::InCaller => holds_in_caller(target, thread, &self.text, self.kept.as_deref()),
        }
    }
}
