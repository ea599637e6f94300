//! A rank that another debugger has borrowed: that one's breakpoints and signals are the only ones.

use std::collections::HashMap;

use rankscope_control::ptrace;
use rankscope_debug::{Answer, Cause, Loan, Place, Refusal, Reply, SignalPolicy, ThreadInfo};
use rankscope_inquire::Halted;

use crate::arch::{self, BASIC_VECTOR_STATE};
use crate::breakpoints::Breakpoints;
use crate::halted::WHOLE_VECTOR_STATE;
use crate::process::{Phase, Process};
use crate::thread::Words;

/// What the rank gets back.
pub struct Deposit(Breakpoints, HashMap<i32, SignalPolicy>);

impl Process {
    pub fn lend(&mut self, place: &Place, loan: &Loan) -> Answer {
        let is_stopped = matches!(self.phase, Phase::Stopped(_));
        let thread = self
            .numbered(self.cursor.at(place).thread)
            .filter(|it| it.is_held && is_stopped)
            .ok_or(Refusal::Running);
        match loan {
            Loan::Begin if self.deposit.is_some() => {
                return Err(Refusal::because("another debugger has this rank already"));
            }
            Loan::Begin => {
                thread?;
                // The C library's own two signals are nobody else's business.
                let stops = |signal| {
                    (signal, SignalPolicy { stop: !matches!(signal, 32 | 33), print: false, pass: true })
                };
                let policies = std::mem::replace(&mut self.policies, (1..=64).map(stops).collect());
                self.deposit = Some(Deposit(std::mem::take(&mut self.breakpoints), policies));
            }
            Loan::End => {
                if let Some(Deposit(breakpoints, policies)) = self.deposit.take() {
                    (self.breakpoints, self.policies) = (breakpoints, policies);
                    self.refresh();
                    self.relocate();
                    if is_stopped {
                        self.announce_stop(Cause::Interrupted, None, None)
                    } else {
                        self.stop(Cause::Interrupted, None)
                    }
                }
            }
            Loan::Threads => {
                let info = |(number, name)| ThreadInfo {
                    number,
                    name,
                    is_selected: false,
                    frame: None,
                    inside: None,
                };
                return Ok(Reply::Threads(self.threads().into_iter().map(info).collect()));
            }
            Loan::Registers => {
                let thread = thread?;
                let general = thread.words().0.into_iter().flat_map(u64::to_le_bytes);
                return Ok(Reply::Bytes(
                    general.chain(ptrace::vector_state(thread.tid, BASIC_VECTOR_STATE)).collect(),
                ));
            }
            Loan::SetRegisters(bytes) => {
                let (thread, mut words) = (thread?, Words::default());
                let mut area = ptrace::vector_state(thread.tid, WHOLE_VECTOR_STATE);
                let (general, basic) = bytes.split_at(bytes.len().min(size_of::<Words>()));
                if basic.len() != BASIC_VECTOR_STATE || area.len() < BASIC_VECTOR_STATE {
                    return Err(Refusal::because("these are not a thread's registers"));
                }
                words
                    .0
                    .iter_mut()
                    .zip(general.as_chunks().0)
                    .for_each(|(word, bytes)| *word = u64::from_le_bytes(*bytes));
                area[..BASIC_VECTOR_STATE].copy_from_slice(basic);
                arch::mark_basic_vectors_used(&mut area);
                ptrace::set_vector_state(thread.tid, &area).map_err(Refusal::because)?;
                thread.set_words(words);
                self.unwound.get_mut().clear();
            }
            Loan::Deliver(signal) => self.replace_signal(thread?.tid, *signal)?,
            Loan::AuxiliaryVector => {
                return std::fs::read(thread?.tid.path("auxv")).map(Reply::Bytes).map_err(Refusal::because);
            }
        }
        Ok(Reply::Done)
    }
}
