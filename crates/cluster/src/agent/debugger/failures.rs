//! Stops the ranks that `run` would have let die, or would have ended.

use rankscope_control::{Pid, ptrace};
use rankscope_debug::{Action, Cause, Change, Motion, Reply, State as RankState, Stop};
use rankscope_engine::{Engine, Start};
use rankscope_model::end::{End, Ending, MpiPhase};
use rankscope_model::{Observation, Rank, Signal, frame};

use super::{State, request};
use crate::Occasion;
use crate::agent::Agent;
use crate::agent::happening::{Happening, What};
use crate::agent::launch::{Launch, is_failure};
use crate::agent::processes::{Id, Process};
use crate::debugging::{News, Purpose};

const DUMPED: &str = "a kernel has failed on the GPU: `why` tells how; `cuda on` and `run` stop inside it";

/// The same for ranks that fail alike.
fn sentence(end: &End) -> String {
    let call = frame::mpi_call(&end.frames).map(|index| end.frames[index].function());
    match (&end.ending, call) {
        (Ending::MpiAbort { .. }, Some(call)) if !call.eq_ignore_ascii_case("MPI_Abort") => {
            format!("{call} has failed, and the library is about to abort the job")
        }
        (Ending::MpiAbort { code, .. }, _) => format!("MPI_Abort is about to end the job with code {code}"),
        (Ending::Exit { status: 0 }, _) if end.mpi != MpiPhase::Finalized => {
            "about to exit without MPI_Finalize".to_owned()
        }
        (Ending::Exit { status }, _) => format!("about to exit with status {status}"),
        (Ending::Uncaught, _) => "an exception has not been caught".to_owned(),
        (ending, _) => {
            ending.signal().map_or("about to fail".to_owned(), |it| format!("about to die of {it}"))
        }
    }
}

fn stop_at_end(engine: &mut Engine, process: &Process, end: &End) {
    let thread = process.record.as_ref().map(|it| Pid(it.head().end.tid)).filter(|it| it.0 != 0);
    engine.stop(process.rank(), thread, Cause::Failure(sentence(end)));
}

/// The signal for which a rank has just stopped, as the tracer would have told of it.
pub fn signal_of(engine: &mut Engine, rank: Rank, stop: &Stop) -> Option<Happening> {
    let Cause::Signal(number) = stop.cause else { return None };
    let state = engine.look(rank, |_, halted| Some(halted.thread(stop.thread)?.state.clone()))??;
    let (code, detail) = ptrace::signal_info(Pid(state.tid))?;
    Some(Happening::traced(What::signal(number, code, detail), state))
}

impl Agent<'_> {
    /// The driver writes no dump under a debugger, so the engine's account takes its place. `key` is the
    /// engine's name for the process.
    pub(super) fn note_gpu_fault(&mut self, id: Id, key: Rank) {
        let fault = self.debugger.engine.as_mut().and_then(|it| it.take_gpu_fault(key));
        if let Some((fault, process)) = fault.zip(self.processes.get_mut(id)) {
            let (ranks, program) = (process.rank().into(), process.program.clone());
            process.halted_gpu_fault = Some(Box::new(End { ranks, program, ..fault }));
        }
    }

    /// Notes faults. It is no news if a handler raises one again, or a launcher then ends the other ranks.
    pub(super) fn is_worth_telling(&mut self, rank: Rank, change: &Change) -> bool {
        if let Some(&id) = self.debugger.station.as_ref().and_then(|it| it.ranks.get(&rank)) {
            self.note_gpu_fault(id, rank);
        }
        let State { station: Some(station), engine: Some(engine), .. } = &mut self.debugger else {
            return true;
        };
        let Change::Became(RankState::Stopped(stop @ Stop { cause: Cause::Signal(number), .. })) = change
        else {
            return true;
        };
        let Some(process) = station.ranks.get(&rank).and_then(|&id| self.processes.get(id)) else {
            return true;
        };
        let (signal, happening) = (Signal(*number), signal_of(engine, rank, stop));
        let is_raised_again = station.last_faults.get(&rank) == Some(number)
            && matches!(happening, Some(Happening { what: What::Sent { sender, .. }, .. }) if sender == process.pid);
        let is_fallout =
            signal.asks_to_stop() && self.launches.get(&process.launch).is_some_and(Launch::is_over);
        if process.end.is_some() || is_raised_again || is_fallout {
            engine.ask(&request(rank, Action::Resume(Motion::Continue)));
            return false;
        }
        if signal == Signal::ABRT && process.gpu.as_ref().is_some_and(|it| it.dump().is_some()) {
            station.add_change(rank, Change::Remark(DUMPED.to_owned()));
        }
        let is_fatal = |it: &Happening| {
            (matches!(it.what, What::Fault(_)) && signal != Signal::TRAP) || signal == Signal::ABRT
        };
        if let Some(fault) = happening.filter(is_fatal) {
            station.faults.insert(rank, fault);
            station.last_faults.insert(rank, signal.0);
        }
        true
    }

    /// A process that has waited in the probe is about to be let go to its end.
    pub(in crate::agent) fn stop_before_end(&mut self, pid: Pid) {
        let State { station: Some(station), engine: Some(engine), .. } = &mut self.debugger else { return };
        let Some(process) = self.processes.with_pid(pid.0).and_then(|id| self.processes.get(id)) else {
            return;
        };
        // The engine has had its say about every signal.
        let is_news = |end: &&End| {
            is_failure(end) && end.ending.signal().is_none() && !station.failed.contains(process.rank())
        };
        if let Some(end) = process.end.as_ref().filter(is_news).filter(|_| engine.rank_of(pid).is_some()) {
            stop_at_end(engine, process, end);
        }
    }

    /// Under `--debug-on-fault`: a rank of this launch has failed in a place that is worth a look, or it is hung.
    pub(in crate::agent) fn hold_for_prompt(&mut self, index: usize, failure: Option<&End>) {
        let is_wanted = self.purpose().is_some_and(Purpose::is_on_fault);
        let has_place = failure.is_none_or(|end| frame::user_frame(&end.frames).is_some());
        let ranks = self.processes.ranks(index);
        // The tracer has static programs, and cannot hand them over.
        let is_static = self.processes.iter().any(|(_, it)| it.is_traced);
        if !is_wanted || !has_place || is_static || self.is_debugging() || self.debugger.is_spent {
            return;
        }
        self.open_station();
        for id in ranks.into_values() {
            let end = self.processes.get(id).and_then(|it| it.end.clone()).filter(is_failure);
            if self.adopt(id, if end.is_some() { Start::Running } else { Start::Here })
                && let State { station: Some(station), engine: Some(engine), .. } = &mut self.debugger
                && let Some((process, end)) = self.processes.get(id).zip(end)
            {
                stop_at_end(engine, process, &end);
                station.failed.add(&process.rank().into());
            }
        }
        self.invite_prompt();
    }

    /// In place of ending a launch that is deadlocked or hung.
    pub(in crate::agent) fn stop_at_standstill(&mut self, index: usize) {
        let State { station: Some(station), engine: Some(engine), .. } = &mut self.debugger else {
            return self.hold_for_prompt(index, None);
        };
        for &rank in station.ranks.keys().filter(|_| station.launch == Some(index)) {
            if engine.ask(&request(rank, Action::State)).of(rank)
                == Some(&Ok(Reply::State(RankState::Running)))
            {
                engine.stop(rank, None, Cause::Failure("the job is deadlocked".to_owned()));
            }
        }
    }

    /// The user may have mended what caused it. Otherwise it is found again.
    pub(super) fn forget_standstill(&mut self) {
        for launch in self.launches.values_mut().filter(|it| it.termination.is_some()) {
            (launch.termination, launch.seen.standstill, launch.vigil) = Default::default();
            launch.seen.known_since.take_if(|_| launch.ends.is_empty());
            launch.afar.forget_standstill();
        }
    }

    /// Only a batch job is ours to end, and only while nobody is at the prompt or awaited there.
    pub(in crate::agent) fn may_end_job(&self) -> bool {
        !self.is_debugging() && matches!(self.purpose(), None | Some(Purpose::Connect { .. }))
    }

    pub(in crate::agent) fn tell_verdict(&mut self, occasion: Occasion, launches: &[Observation]) {
        if self.settings().is_none() || !matches!(occasion, Occasion::Failure | Occasion::Finished) {
            return;
        }
        match &mut self.debugger.station {
            Some(station) if station.has_killed => {}
            Some(station) => {
                station.news.push(News::Verdict(launches.to_vec()));
                station.send_news();
            }
            None => self.debugger.verdict = Some(launches.to_vec()),
        }
    }
}
