//! A rank's GPUs, which stop and run with it. A helper does the work; this passes on what is meant for it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use rankscope_control::Pid;
use rankscope_debug::*;
use rankscope_inquire::Halted;
use rankscope_kernels::{Link, Meaning, Notice, Order, driver_in};
use rankscope_model::end::End;
use rankscope_model::{Location, Rank};

use crate::Engine;
use crate::halted::users_entry;
use crate::process::{Phase, Process};

const NO_DEVICE: &str = "this node has no NVIDIA GPU, or no driver for one: there is no /dev/nvidiactl";

#[derive(Default)]
pub enum Helper {
    /// Debugging a GPU makes each launch 20 times slower.
    #[default]
    Off,
    /// It starts when the program loads the driver.
    Wanted,
    /// It starts when the driver has its first context. The rank had so many threads at the last look.
    Deferred(usize),
    On(Rc<RefCell<Link>>),
    Failed(String),
}

#[derive(Default)]
pub struct Gpu {
    pub helper: Helper,
    /// Those that may be in GPU code, for a helper that starts later.
    breakpoints: BTreeMap<BreakpointId, Breakpoint>,
    /// Requests are for the GPU thread in focus, and not for the host's selected thread.
    is_selected: bool,
    /// A stop of the GPUs that has not been reported. The host may have stopped for a reason of its own.
    due: Option<(Cause, Option<Stop>)>,
    /// Of a kernel's fault, until it is taken.
    account: Option<Box<End>>,
    /// Attaching or detaching is under way.
    pub is_unsettled: bool,
    /// Meanwhile, threads that come out of the driver are parked at these addresses.
    pub ways_out: Vec<u64>,
    /// The helper has its order for this motion already.
    is_stepping: bool,
}

impl Gpu {
    pub fn ask(&self, order: &Order) -> Option<Answer> {
        if let Helper::On(link) = &self.helper { Some(link.borrow_mut().ask(order)) } else { None }
    }

    pub fn has_notices(&self) -> bool {
        matches!(&self.helper, Helper::On(link) if link.borrow().has_notices())
    }

    pub fn cause_due(&self) -> Option<Cause> {
        self.due.as_ref().map(|(cause, _)| cause.clone())
    }

    fn why_not(&self) -> Refusal {
        Refusal::because(match &self.helper {
            Helper::Failed(why) => why,
            Helper::Deferred(_) => "the program has not used a GPU yet",
            _ => "the program has not loaded the CUDA driver yet",
        })
    }
}

impl Engine {
    /// Whether the process is ours, and its GPUs are left to themselves.
    pub fn debugs_only_host_of(&self, pid: Pid) -> bool {
        let process = self.rank_of(pid).and_then(|rank| self.processes.get(&rank));
        process.is_some_and(|it| matches!(it.gpu.helper, Helper::Off | Helper::Failed(_)))
    }

    /// How the rank ends, if one of its kernels is stopped at a fault. Its rank and program are not filled in.
    pub fn take_gpu_fault(&mut self, rank: Rank) -> Option<End> {
        self.processes.get_mut(&rank)?.gpu.account.take().map(|it| *it)
    }
}

impl Process {
    fn meaning(&self, spot: &Spot) -> Result<Meaning, Refusal> {
        let on_host =
            || self.places_of(&Trigger::At(spot.clone())).into_iter().map(|it| it.location).collect();
        self.shared.foresight.borrow_mut().meaning(&self.space.target, spot, on_host)
    }

    /// Whether the action takes debugging the GPUs, and that has not begun.
    pub fn needs_helper(&mut self, action: &Action) -> bool {
        if self.is_over() || matches!(self.gpu.helper, Helper::On(_) | Helper::Failed(_)) {
            return false;
        }
        match action {
            Action::Set(Breakpoint { trigger: Trigger::At(spot), .. }) => {
                if self.is_running() {
                    self.refresh();
                }
                self.meaning(spot).is_ok_and(|it| it.place.is_some())
            }
            Action::Set(breakpoint) => breakpoint.trigger == Trigger::Launch,
            Action::Ask(query) => matches!(query, Query::Gpu(_)),
            _ => false,
        }
    }

    pub fn want_helper(&mut self) {
        let has_device = ["/dev/nvidiactl", "/dev/dxg"].iter().any(|it| Path::new(it).exists());
        if matches!(self.gpu.helper, Helper::Off) && !has_device {
            self.tell(Change::Remark(NO_DEVICE.to_owned()));
        }
        self.gpu.helper = Helper::Wanted;
        self.replant();
    }

    /// Starts a helper that is wanted, if the driver is loaded. Where the program has started the driver
    /// too, it gives a function that the rank has to call before [`Process::connect_helper`].
    pub fn start_helper(&mut self) -> Option<u64> {
        let library = driver_in(&self.space.target).filter(|_| matches!(self.gpu.helper, Helper::Wanted))?;
        match Link::start(&self.shared.observer, self.rank, self.pid, library) {
            Ok((link, function)) => {
                let link = Rc::new(RefCell::new(link));
                self.space.code.gpu.replace(Rc::downgrade(&link));
                self.gpu.helper = Helper::On(link);
                if function.is_none() {
                    self.connect_helper();
                }
                return function;
            }
            Err(why) => self.give_up_on_gpus(why),
        }
        None
    }

    pub fn connect_helper(&mut self) {
        if let Some(Err(why)) = self.gpu.ask(&Order::Connect) {
            return self.give_up_on_gpus(why);
        }
        self.gpu.is_unsettled = true;
        self.hand_over_breakpoints();
    }

    pub fn hand_over_breakpoints(&self) {
        self.gpu.breakpoints.values().for_each(|it| _ = self.gpu.ask(&Order::Set(it.clone())));
    }

    pub fn give_up_on_gpus(&mut self, why: impl std::fmt::Display) {
        let why = format!("GPU code cannot be debugged: {why}");
        self.tell(Change::Remark(format!("{why}. Debugging goes on for the host")));
        self.gpu = Gpu { helper: Helper::Failed(why), ..Gpu::default() };
    }

    /// The helper lets the GPUs go. After an `exec`, another may be needed.
    pub fn leave_gpus(&mut self) {
        let is_wanted = !matches!(self.gpu.helper, Helper::Off) && !self.is_over();
        if matches!((&self.gpu.helper, &self.phase), (Helper::Wanted, Phase::Over(State::Exited(_)))) {
            self.tell(Change::Remark("has run no GPU code: it never loaded the CUDA driver".to_owned()));
        }
        let (helper, breakpoints) =
            (if is_wanted { Helper::Wanted } else { Helper::Off }, std::mem::take(&mut self.gpu.breakpoints));
        self.gpu = Gpu { helper, breakpoints, ..Gpu::default() };
    }

    pub fn hear_gpus(&mut self) {
        let Helper::On(link) = &self.gpu.helper else { return };
        let link = link.clone();
        let notices: Vec<_> = std::iter::from_fn(|| link.borrow_mut().next_notice()).collect();
        for notice in notices {
            match notice {
                Notice::Change(change) => self.tell(change),
                Notice::Faulted(end) => self.gpu.account = Some(end),
                Notice::Settled => self.gpu.is_unsettled = false,
                Notice::Stopped(cause, stop) => {
                    self.gpu.due = Some((cause.clone(), stop));
                    self.stop(cause, None);
                }
                Notice::Failed(why) => return self.give_up_on_gpus(why),
                Notice::Answer(_) => {}
            }
        }
        if link.borrow().is_lost {
            self.give_up_on_gpus("the process that did so has ended");
        }
    }

    /// Suspends the GPUs of a rank that has stopped, and puts their stop in its place if that tells more.
    pub fn stop_with_gpus(&mut self, host: Stop) -> Stop {
        let is_theirs = self.gpu.due.as_ref().is_some_and(|(cause, _)| *cause == host.cause);
        let wants_thread = !is_theirs && host.cause == Cause::Interrupted;
        let halted = self.gpu.ask(&Order::Halt { wants_thread });
        self.phase = Phase::Stopped(host.clone());
        self.hear_gpus();
        // An interruption has no place of its own, so a stop that came with it is as good.
        let due = self.gpu.due.take_if(|_| is_theirs || wants_thread);
        let stop = match (due, halted) {
            (Some((cause, stop)), _) => stop.unwrap_or(Stop { cause, ..host }),
            (_, Some(Ok(Reply::State(State::Stopped(stop))))) => stop,
            _ => host,
        };
        self.gpu.is_selected = stop.gpu.is_some();
        if let Some(thread) = self.thread(self.cursor.thread).filter(|_| is_theirs) {
            self.cursor.frame = users_entry(&thread.stack, true) as u32;
        }
        stop
    }

    /// A stop of the GPUs that came with one of the host's is reported when the rank is told to go on.
    pub fn has_reported_gpu_stop(&mut self) -> bool {
        let has_gone = |(cause, _): &(Cause, _)| match cause {
            Cause::Breakpoint { ids, .. } => {
                !ids.iter().any(|id| self.gpu.breakpoints.get(id).is_some_and(|it| it.is_enabled))
            }
            _ => !matches!(cause, Cause::Failure(_)),
        };
        self.gpu.due = self.gpu.due.clone().filter(|it| !has_gone(it));
        let Some((cause, _)) = self.gpu.due.clone() else { return false };
        self.tell(Change::Became(State::Running));
        self.announce_stop(cause, None, None);
        true
    }

    pub fn let_gpus_run(&self) {
        if !self.gpu.is_stepping {
            self.gpu.ask(&Order::Resume { frame: None, motion: Motion::Continue });
        }
    }

    fn set_on_both(&mut self, spec: &Breakpoint, place: &Place) -> Answer {
        let meaning = match &spec.trigger {
            Trigger::At(spot) => self.meaning(spot)?,
            Trigger::Launch => Meaning { place: None, is_not_on_host: true },
            Trigger::Watch { .. } if self.is_for_gpu(place) => {
                return Err(Refusal::because("a GPU has no watchpoints; use a breakpoint with a condition"));
            }
            _ => return self.set_breakpoint(spec, place),
        };
        if meaning.is_not_on_host && matches!(self.gpu.helper, Helper::Failed(_)) {
            return Err(self.gpu.why_not());
        }
        let is_for_gpu = spec.thread.is_none_or(|it| it == GPU_THREAD);
        let loaded =
            match is_for_gpu.then(|| self.gpu.ask(&Order::Set(spec.clone()))).flatten().transpose()? {
                Some(Reply::Placed(places)) => places,
                _ => Vec::new(),
            };
        let is_theirs = meaning.is_not_on_host
            || matches!(spec.trigger, Trigger::At(Spot::Address(_))) && !loaded.is_empty();
        let mut places: Vec<Location> =
            if loaded.is_empty() { meaning.place.into_iter().collect() } else { loaded };
        match (!is_theirs).then(|| self.set_breakpoint(spec, place)) {
            Some(Ok(Reply::Placed(on_host))) => places.extend(on_host),
            Some(Err(why)) if places.is_empty() => {
                self.gpu.ask(
                    &self.gpu.breakpoints.get(&spec.id).cloned().map_or(Order::Delete(spec.id), Order::Set),
                );
                return Err(why);
            }
            _ => {}
        }
        self.gpu.breakpoints.extend(is_for_gpu.then(|| (spec.id, spec.clone())));
        Ok(Reply::Placed(places))
    }

    fn is_for_gpu(&self, place: &Place) -> bool {
        place.thread.map_or(self.gpu.is_selected, |it| it == GPU_THREAD)
    }

    fn ask_gpus(&self, place: &Place, query: &Query) -> Answer {
        let order = Order::Ask { frame: place.frame, query: query.clone() };
        self.gpu.ask(&order).unwrap_or_else(|| Err(self.gpu.why_not()))
    }

    fn query_on_both(&mut self, place: &Place, query: &Query) -> Answer {
        let on_host = Place { thread: place.thread.filter(|&it| it != GPU_THREAD), frame: None };
        let is_on = matches!(self.gpu.helper, Helper::On(_));
        match query {
            Query::Gpu(query) if !is_on && self.is_past_its_kernels() => match query {
                GpuQuery::TurnOn => Ok(Reply::Text("GPU code is debugged from the next `run` on".to_owned())),
                _ => Err(Refusal::because("the program is ending, and its kernels are gone; see `why`")),
            },
            Query::Gpu(GpuQuery::TurnOn) => match self.gpu.helper {
                Helper::Failed(_) => Err(self.gpu.why_not()),
                _ => Ok(Reply::Text("GPU code is debugged from now on".to_owned())),
            },
            Query::Gpu(GpuQuery::Focus(_)) | Query::Select(Selection::Thread(GPU_THREAD)) => {
                let first = Query::Gpu(GpuQuery::Focus(Coordinates::default()));
                let query = if matches!(query, Query::Gpu(_)) { query } else { &first };
                self.ask_gpus(place, query).inspect(|_| self.gpu.is_selected = true)
            }
            Query::Gpu(_) => self.ask_gpus(place, query),
            Query::Select(Selection::Thread(_)) => {
                self.inquire(&on_host, query).inspect(|_| self.gpu.is_selected = false)
            }
            Query::Threads if is_on => {
                let is_selected = self.is_for_gpu(place);
                let lists = [self.ask_gpus(&on_host, query), self.inquire(&on_host, query)];
                let threads = |it| if let Ok(Reply::Threads(all)) = it { all } else { Vec::new() };
                let mut all: Vec<_> = lists.into_iter().flat_map(threads).collect();
                all.iter_mut().for_each(|it| it.is_selected &= is_selected == (it.number == GPU_THREAD));
                Ok(Reply::Threads(all))
            }
            Query::Locate(spot) => match self.meaning(spot)? {
                Meaning { place: Some(place), is_not_on_host: true } => Ok(Reply::Placed(vec![place])),
                _ => self.inquire(&on_host, query),
            },
            Query::Source { spot: Some(_), .. } if is_on => {
                let is_for_gpu = self.is_for_gpu(place);
                let mut ask = |is_gpu| match (is_gpu, if is_gpu == is_for_gpu { place } else { &on_host }) {
                    (true, place) => self.ask_gpus(place, query),
                    (false, place) => self.inquire(place, query),
                };
                // Any other refusal says that the file is known, and cannot be read.
                match ask(is_for_gpu) {
                    Err(unknown @ Refusal::NoSuchSpot(_)) => ask(!is_for_gpu).or(Err(unknown)),
                    answer => answer,
                }
            }
            _ if !self.is_for_gpu(place) => self.inquire(place, query),
            Query::Complete { of: Names::Locations, .. } => self.inquire(&on_host, query),
            _ => self.ask_gpus(place, query).inspect(|_| {
                self.space.target.memory.forget();
                self.gpu.is_selected |= matches!(query, Query::Select(_));
            }),
        }
    }

    /// None where the host alone has to act, or to act as well.
    pub fn answer_with_gpus(&mut self, place: &Place, action: &Action) -> Option<Answer> {
        let is_stopped = matches!(self.phase, Phase::Stopped(_));
        match action {
            Action::CountHits => {
                let Ok(Reply::Hits(on_gpus)) = self.gpu.ask(&Order::CountHits)? else { return None };
                let mut all: BTreeMap<_, _> = self.breakpoints.hits().into_iter().collect();
                on_gpus.into_iter().for_each(|(id, hits)| *all.entry(id).or_default() += hits);
                Some(Ok(Reply::Hits(all.into_iter().collect())))
            }
            _ if self.is_over() => None,
            Action::Set(breakpoint) => Some(self.set_on_both(breakpoint, place)),
            Action::Delete(id) => {
                self.gpu.breakpoints.remove(id);
                self.gpu.ask(&Order::Delete(*id));
                None
            }
            Action::Ask(query) if is_stopped || *query == Query::Gpu(GpuQuery::TurnOn) => {
                Some(self.query_on_both(place, query))
            }
            Action::Resume(motion) if is_stopped && self.is_for_gpu(place) => {
                if *motion != Motion::Continue {
                    let order = Order::Resume { frame: place.frame, motion: motion.clone() };
                    if let Err(why) = self.gpu.ask(&order).unwrap_or_else(|| Err(self.gpu.why_not())) {
                        return Some(Err(why));
                    }
                    (self.gpu.due, self.gpu.is_stepping) = (None, true);
                }
                let outcome = self.resume(self.cursor, &Motion::Continue);
                self.gpu.is_stepping = false;
                Some(outcome.map(|()| Reply::Done))
            }
            _ => None,
        }
    }
}
