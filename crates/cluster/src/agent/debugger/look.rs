//! This node's part of the answer to `why`. It leaves nothing behind, since the job goes on.

use rankscope_control::procfs::LiveMemory;
use rankscope_model::end::End;
use rankscope_model::{Location, Observation, Rank};
use rankscope_mpi::Source;
use rankscope_waits::{Shown, View};

use crate::agent::Agent;
use crate::agent::happening::Examination;
use crate::agent::processes::Process;
use crate::agent::standstill::Sites;
use crate::debugging::Answer;

impl Agent<'_> {
    fn records(&self, index: usize) -> Vec<Shown> {
        let Some(launch) = self.launches.get(&index) else { return Vec::new() };
        let show = |rank, source: Source| {
            let mut record = source.read()?;
            launch.vigil.paces.get(&rank).into_iter().for_each(|it| record.note_polling(&it.earlier_pulses));
            Some(Shown::new(rank, View { record: Some(record), threads: Vec::new() }, Some(source)))
        };
        // A job that we have attached to has records if it runs under `rankscope run`.
        let of_living = |rank, process: &Process| match &process.record {
            Some(record) => show(rank, record.mpi()),
            None => {
                let address = rankscope_mpi::address_in(&process.pid().target(&self.observer.context)?)?;
                show(rank, Source { memory: &LiveMemory(process.pid()), address })
            }
        };
        let departed = launch.departed.iter().filter_map(|(&rank, it)| show(rank, it.record.mpi()));
        let living = self.processes.ranks(index).into_iter();
        departed.chain(living.filter_map(|(rank, id)| of_living(rank, self.processes.get(id)?))).collect()
    }

    /// How the ranks that are stopped for a fault would end.
    fn pending_ends(&self) -> Vec<End> {
        let Some(station) = &self.debugger.station else { return Vec::new() };
        let end = |(rank, fault)| {
            let process = self.processes.get(*station.ranks.get(rank)?)?;
            Some(Examination::new(&self.observer, process, true).explain(fault))
        };
        let on_gpu = |&id| self.processes.get(id)?.halted_gpu_fault.as_deref().cloned();
        station.faults.iter().filter_map(end).chain(station.ranks.values().filter_map(on_gpu)).collect()
    }

    pub(super) fn look(&mut self, failure: Option<End>) -> Answer {
        let Some(index) = self.debugger.station.as_ref().and_then(|it| it.launch) else {
            return Answer::default();
        };
        let (pending, now) = (self.pending_ends(), self.now());
        // The survey reads its question from the launch, and leaves its answer there.
        let launch = self.launches.entry(index).or_default();
        let (size, watched) = (launch.seen.size, launch.seen.watched.clone());
        let kept_seen =
            std::mem::replace(&mut launch.seen, Observation { size, watched, ..Observation::default() });
        let (kept_failure, kept_ends) =
            (std::mem::replace(&mut launch.afar.failure, failure), launch.ends.clone());
        launch.ends.retain(|end| !end.frames.is_empty());
        launch.ends.extend(pending.into_iter().map(|end| End { at: now, ..end }));
        let records = self.with_engine_frozen(|agent| {
            agent.take_stacks(index);
            agent.records(index)
        });
        let launch = self.launches.entry(index).or_default();
        launch.afar.failure = kept_failure;
        let mut seen = std::mem::replace(&mut launch.seen, kept_seen);
        std::mem::replace(&mut launch.ends, kept_ends).into_iter().for_each(|end| seen.add_end(end));
        seen.hosts.insert(crate::host_name(), seen.watched.clone());
        Answer { seen, records, ..Answer::default() }
    }

    pub(super) fn name_places(&self, traces: Vec<(Rank, Vec<u64>)>) -> Vec<((Rank, Vec<u64>), Location)> {
        let Some(index) = self.debugger.station.as_ref().and_then(|it| it.launch) else { return Vec::new() };
        let sites = Sites::new(self, index);
        traces.into_iter().filter_map(|it| sites.locate(it.0, &it.1).map(|place| (it, place))).collect()
    }
}
