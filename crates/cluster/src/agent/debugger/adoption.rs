//! Takes ranks under the debugger: as they start, or where they are.

use std::fs::File;
use std::os::unix::fs::FileTypeExt;

use rankscope_debug::{Change, State as RankState, Stream};
use rankscope_engine::Start;
use rankscope_model::Rank;
use rankscope_model::units::{Millis, file_name};
use rankscope_record::debuggee::PRESENTED;
use rankscope_record::message::Answer;
use rankscope_record::placement::Placement;

use super::{State, choice};
use crate::agent::processes::{Id, Process};
use crate::agent::{Agent, launch_line};
use crate::debugging::{News, Purpose};
use crate::socket::{Caller, Message};

/// Whether a launcher reads it. A rank whose launcher has given it a file keeps that.
fn leads_to_launcher(stream: &File) -> bool {
    let kind = stream.metadata().map(|it| it.file_type());
    std::io::IsTerminal::is_terminal(stream) || kind.is_ok_and(|it| it.is_fifo() || it.is_socket())
}

impl Agent<'_> {
    pub(super) fn adopt(&mut self, id: Id, start: Start) -> bool {
        let State { station: Some(station), engine: Some(engine), .. } = &mut self.debugger else {
            return false;
        };
        let Some(process) = self.processes.get(id) else { return false };
        let (rank, size) = (process.rank(), if process.launch == 0 { 1 } else { process.placement.size });
        station.launch = Some(process.launch);
        station.ranks.insert(rank, id);
        station.news.push(News::Adopted { rank, size });
        let adopted = engine.adopt(rank, process.pid(), start);
        if let Err(why) = &adopted {
            station.add_change(rank, Change::Became(RankState::Lost(why.to_string())));
        }
        adopted.is_ok()
    }

    /// Calls the prompt, and tells the user of a batch job how to be that prompt.
    pub(super) fn invite_prompt(&mut self) {
        let is_first = self.debugger.station.as_ref().is_some_and(|it| it.called_at.is_none());
        if let Some((settings, Purpose::Connect { on_fault, command })) = self.settings().zip(self.purpose())
            && is_first
            && self.is_leader()
        {
            let (what, time) =
                (if *on_fault { "failed job is held" } else { "job waits" }, settings.patience);
            let time = Millis(time.as_millis() as u64);
            self.reporter.say(&format!("the {what} up to {time} for a prompt: run `{command}` on any node"));
        }
        self.call_prompt();
    }

    /// Of `--attach` and `--job`. They have no probe of ours, so nothing has told us of them.
    pub(super) fn adopt_running(&mut self) {
        const LAUNCH: usize = 1;
        let Some((ranks, size)) = &self.options.running else { return };
        for (&rank, &pid) in ranks {
            let placement = Placement { rank: rank.0, size: *size, ..Placement::default() };
            let program = pid.executable().unwrap_or_default();
            let process = Process {
                pid: pid.0,
                placement,
                launch: LAUNCH,
                is_top: true,
                program,
                ..Process::default()
            };
            let id = self.processes.insert(process);
            let launch = self.launches.entry(LAUNCH).or_default();
            launch.seen.watched.add(&rank.into());
            (launch.seen.size, launch.local_size) = (*size, ranks.len() as u32);
            self.watch_for_death(id, None);
            self.adopt(id, Start::Here);
        }
        self.call_prompt();
    }

    /// The engine sees the `exec`, and we do not.
    pub(super) fn anticipate_exec(&mut self, id: Id) {
        if let Some(process) = self.processes.get_mut(id).filter(|it| choice::is_before_static(it)) {
            let path = std::path::Path::new(&process.folder).join(&process.program);
            process.program = path.canonicalize().unwrap_or(path).to_string_lossy().into_owned();
            (process.exec, process.record) = (None, None);
        }
    }

    fn take_if_first(&mut self, id: Id) {
        let (Some(station), Some(process)) = (&mut self.debugger.station, self.processes.get(id)) else {
            return;
        };
        let taken = station.ranks.get(&process.rank());
        let is_later_launch = station.launch.is_some_and(|it| it != process.launch);
        if taken.is_none() && !is_later_launch {
            self.adopt(
                id,
                if choice::is_before_static(process) { Start::AtMainAfterExec } else { Start::AtMain },
            );
            self.anticipate_exec(id);
            return self.invite_prompt();
        }
        let (name, has_ended) =
            (file_name(&process.program), taken.is_some_and(|&it| self.processes.get(it).is_none()));
        if taken != Some(&id)
            && (is_later_launch || has_ended || choice::links_mpi(process))
            && station.passed_over.insert(name.to_owned())
        {
            let remark = format!("{name} runs without the debugger, which has taken an earlier program");
            station
                .news
                .push(News::Remark(format!("{remark}; `--program {name}` takes the first of that name")));
        }
    }

    /// A script that sends its launcher's output elsewhere expects that of the ranks there.
    fn notice_redirection(&mut self, id: Id) {
        let State { station: Some(station), outlets: Some(outlets), .. } = &mut self.debugger else { return };
        let Some(process) =
            self.processes.get(id).filter(|it| !it.is_top && launch_line::is_launcher(&it.program))
        else {
            return;
        };
        let is_inner = self.processes.ancestors(id).any(|(_, it)| launch_line::is_launcher(&it.program));
        if !is_inner && !process.pid().descriptor(libc::STDOUT_FILENO).is_some_and(|path| outlets.has(&path))
        {
            station.news.push(News::IsRedirected);
            outlets.passes_on = true;
        }
    }

    /// Returns whether its output is wanted. A top process passes its terminals on to all that it runs.
    fn on_presented(&mut self, id: Id) -> bool {
        match (self.is_debugging(), self.has_engine() && self.is_users_program(id)) {
            (true, true) => self.take_if_first(id),
            (true, false) => self.notice_redirection(id),
            (false, true) => self.trace(id),
            (false, false) => {}
        }
        let is_launched = self.purpose() == Some(&Purpose::Launch);
        let (Some(station), Some(process)) = (&mut self.debugger.station, self.processes.get(id)) else {
            return false;
        };
        let is_ranks = process.launch != 0 || station.ranks.get(&Rank(0)) == Some(&id);
        process.is_top && (is_launched || is_ranks) && station.presented.insert(id)
    }

    fn take_terminal(&mut self, id: Id, message: Message) -> Option<()> {
        let (process, outlets) = (self.processes.get(id)?, self.debugger.outlets.as_mut()?);
        let mut descriptors = message.descriptors.into_iter().map(File::from);
        let (terminal, original) = (descriptors.next()?, descriptors.next()?);
        (self.debugger.station.is_some() && (process.launch == 0 || leads_to_launcher(&original)))
            .then_some(())?;
        let stream = if message.header.number == libc::STDERR_FILENO { Stream::Error } else { Stream::Out };
        outlets.add((process.launch, process.rank()), stream, terminal, original).ok()
    }

    pub(in crate::agent) fn on_debuggee_message(&mut self, id: Id, caller: Caller, message: Message) {
        let is_accepted = match message.header.number {
            PRESENTED => self.on_presented(id),
            _ => self.take_terminal(id, message).is_some(),
        };
        if is_accepted {
            caller.answer(Answer::Resume);
        }
    }
}
