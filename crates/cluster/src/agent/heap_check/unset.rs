//! Recognises the NaNs of `--fill-nan` in a floating-point trap. Each carries the stack that allocated it.

use rankscope_inspect::fault::FloatTrap;
use rankscope_inspect::instruction;
use rankscope_model::Owner;
use rankscope_model::heap_check::{Block, Deed, Incident};
use rankscope_record::heap::{self, STACK_BITS, UNSET_DOUBLE, UNSET_FLOAT};
use rankscope_record::message::Answer;

use super::super::Agent;
use super::super::happening::{Examination, Happening};
use super::super::processes::Id;

const SIGN: u32 = 1 << 31;

/// The number of the stack, if these four or eight bytes are one of ours.
fn stack_in(real: &[u8]) -> Option<u32> {
    let (low, high) = real.split_first_chunk::<4>()?;
    let low = u32::from_le_bytes(*low);
    let is_whole = high.first_chunk().is_none_or(|high| u32::from_le_bytes(*high) & !SIGN == UNSET_DOUBLE);
    (is_whole && (low & !SIGN) >> STACK_BITS == UNSET_FLOAT >> STACK_BITS).then_some(low % (1 << STACK_BITS))
}

impl Agent<'_> {
    /// `None` for a trap that has nothing to do with unset memory.
    pub(in crate::agent) fn on_unset_real(&mut self, id: Id) -> Option<Answer> {
        self.options.heap.filter(|it| it.fills_nan && !self.processes.is_helper(id))?;
        let process = self.processes.get(id)?;
        let examination = Examination::new(&self.observer, process, true);
        let cause = &Happening::recorded(&examination.head.end)?;
        let (target, thread) = (&examination.target, examination.thread(cause));
        let reals = instruction::real_inputs(target, &thread.state)?;
        let number = reals.iter().find_map(|real| stack_in(real))?;
        let is_own = thread.stack.entries.first().is_some_and(|it| it.frame.owner == Owner::User);
        (is_own || examination.judge_float_trap(cause) == FloatTrap::User).then_some(())?;
        let at = super::summary(process)?
            .stacks_at
            .wrapping_add(u64::from(number) * size_of::<heap::Stack>() as u64);
        let stack = bytemuck::try_pod_read_unaligned(&target.memory.some_bytes(at, size_of::<heap::Stack>()));
        let allocated = stack.map(|it| super::place(&self.observer, target, &it)).unwrap_or_default();
        let incident = Incident {
            deed: Deed::UsedUnset { is_vector: reals.len() > 3 },
            block: Some(Block { allocated, ..Block::default() }),
            offset: 0,
            scene: self.heap_scene(&examination, &thread, examination.head.end.time_ns),
            is_fatal: true,
        };
        if self.is_excused(&incident) {
            return Some(Answer::Resume);
        }
        self.add_incident(process.launch, incident);
        Some(Answer::Die)
    }
}
