//! One verdict for a launch on several nodes. None of this starts for a launch on one.
//!
//! The *root* is the outer form's agent, or else that of rank 0. It alone reports. Each other agent
//! is a *member*: it tells the root of trouble, and holds its failing ranks until the root has had
//! all nodes surveyed. A member that finds no root, and no heir to it, reports what it has seen by itself.

mod afar;
mod answers;
mod member;
mod outline;
mod protocol;
mod readers;
mod root;
mod succession;
mod watch;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use afar::Afar;
use mio::Waker;
pub use protocol::Progress;
use protocol::{Agents, Trouble};
use rankscope_model::units::file_name;
use rankscope_model::{Observation, Rank};
use rankscope_tree::{Node, Root};
pub use readers::Unread;

use super::launch::Launch;
use super::processes::Id;
use super::{Agent, Form, NEWS, launch_line};
use crate::Occasion;
use crate::venue::{self, Venue};

/// For all answers to one question.
const GATHERING: Duration = Duration::from_secs(10);
/// Trouble in a launch's first moments waits until it has this age for the agents to meet.
const MEETING: Duration = Duration::from_secs(5);
/// A healthy launch waits only so long.
const SHORT_MEETING: Duration = Duration::from_secs(1);
/// While we wait for other agents, our own probes are told this often that we are at work.
const BREATH: Duration = Duration::from_millis(10);
/// What launchers reach other nodes with.
const REMOTE_SHELLS: [&str; 5] = ["ssh", "rsh", "qrsh", "blaunch", "pbs_tmrsh"];
/// A scheduler may start these as its tasks. The ranks are their children.
pub const DAEMONS: [&str; 5] = ["orted", "prted", "hydra_pmi_proxy", "hydra_bstrap_proxy", "pmi_proxy"];

pub struct State {
    venue: Venue,
    /// The wall clock at our moment 0.
    epoch: i64,
    bell: Option<Arc<Waker>>,
    root: Option<Root<Agents>>,
    /// How many roots have been lost.
    term: u32,
    lead: Option<succession::Lead>,
    /// The name of each member's launch.
    launch_names: HashMap<Node, String>,
    /// We are in an exchange with other agents, which must not start another.
    is_busy: bool,
}

impl State {
    pub fn new(venue: Venue) -> Self {
        let epoch = rankscope_tree::wall_clock();
        Self {
            venue,
            epoch,
            bell: None,
            root: None,
            term: 0,
            lead: None,
            launch_names: HashMap::new(),
            is_busy: false,
        }
    }

    pub fn outer_name(&self) -> Option<String> {
        self.venue.outer.clone()
    }

    /// Whether the job has reached for other nodes.
    pub fn has_gone_out(&self) -> bool {
        self.bell.is_some()
    }
}

impl Agent<'_> {
    fn launch_mut(&mut self, index: usize) -> &mut Launch {
        self.launches.entry(index).or_default()
    }

    fn afar(&mut self, index: usize) -> &mut Afar {
        &mut self.launch_mut(index).afar
    }

    fn shared_launches(&self) -> Vec<usize> {
        self.launches.iter().filter(|(_, it)| it.afar.name.is_some()).map(|(index, _)| *index).collect()
    }

    fn launch_named(&self, name: &str) -> Option<usize> {
        self.launches.iter().find(|(_, it)| it.afar.name.as_deref() == Some(name)).map(|(index, _)| *index)
    }

    /// An agent that the outer form has had started on another node.
    pub(super) fn is_guest(&self) -> bool {
        self.form == Form::Inside && self.peers.venue.outer.is_some()
    }

    /// Whether this agent writes the files that were asked for.
    pub(super) fn leads(&mut self, occasion: Occasion, launches: &[Observation]) -> bool {
        match self.peers.lead.as_mut() {
            Some(lead) => lead.holds(occasion),
            None if self.form != Form::Inside => true,
            None => !self.is_guest() && launches.iter().any(|it| it.watched.contains(Rank(0))),
        }
    }

    /// Wakes the agent's loop from another thread.
    fn bell(&mut self) -> impl Fn() + Send + use<> {
        if self.peers.bell.is_none() {
            self.peers.bell = Waker::new(self.poll.registry(), NEWS).ok().map(Arc::new);
        }
        let bell = self.peers.bell.clone();
        move || bell.iter().for_each(|bell| _ = bell.wake())
    }

    /// Whether there may be ranks that work where this agent cannot see them.
    pub(super) fn sees_only_part(&self, index: usize) -> bool {
        let is_launching = || self.processes.iter().any(|(_, it)| launch_line::is_launcher(&it.program));
        self.launches.get(&index).is_some_and(|it| {
            it.afar.since.is_some()
                || (it.local_size == 0 && it.seen.watched.len() < it.seen.size.into())
                || (index == 0 && self.peers.has_gone_out() && is_launching())
        })
    }

    /// A process is about to run a program, or has just loaded the probe (`is_loaded`).
    pub(super) fn look_for_other_nodes(&mut self, id: Id, is_loaded: bool) {
        let Some(process) = self.processes.get(id) else { return };
        let (index, place, pid) = (process.launch, process.placement, process.pid());
        if index == 0 {
            let program = file_name(&process.program);
            let is_launching =
                || self.processes.ancestors(id).any(|(_, it)| launch_line::is_launcher(&it.program));
            let goes_out = (program == "srun" && !venue::has_only_this_node())
                || (REMOTE_SHELLS.contains(&program) && is_launching());
            if goes_out && self.form != Form::Inside {
                self.become_root("");
            }
            return;
        }
        let is_daemon = DAEMONS.contains(&file_name(&process.program));
        if !self.is_guest() && !(1..place.size).contains(&place.local_size) {
            return;
        }
        self.afar(index).since.get_or_insert_with(Instant::now);
        if is_daemon {
            return;
        }
        // Until its `exec`, a process that a launcher has forked shows the launcher's environment.
        if self.afar(index).name.is_none() && (is_loaded || (self.form == Form::Inside && !self.is_guest())) {
            let by_size = self.peers.venue.outer.as_ref().map(|_| format!("{} ranks", place.size));
            if let Some(name) = venue::launch_name(pid, place).or(by_size) {
                self.name_launch(index, name);
            }
        }
        let Some(name) = self.afar(index).name.clone() else { return };
        let has_rank_0 = self.launch_mut(index).seen.watched.contains(Rank(0));
        if self.form != Form::Inside || (has_rank_0 && !self.is_guest()) {
            self.afar(index).uplink = None;
            self.become_root(&name);
        }
    }

    /// Other nodes may have been quicker, or a wrapper may have gone on to its next program.
    fn name_launch(&mut self, index: usize, name: String) {
        match self.launch_named(&name) {
            Some(earlier) if self.launch_mut(earlier).seen.watched.is_empty() => {
                let stand_in = self.launches.remove(&earlier).unwrap_or_default();
                let launch = self.launch_mut(index);
                (launch.afar, launch.had_casualty) = (stand_in.afar, stand_in.had_casualty);
            }
            Some(earlier) if self.launch_mut(earlier).has_news() => {}
            Some(earlier) => *self.afar(index) = std::mem::take(self.afar(earlier)),
            None => {
                if self.form == Form::Inside && self.peers.root.is_none() {
                    self.join(index, &name);
                }
                self.afar(index).name = Some(name);
            }
        }
    }

    fn exclusively<T>(&mut self, exchange: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if !self.peers.has_gone_out() || std::mem::replace(&mut self.peers.is_busy, true) {
            return None;
        }
        let result = exchange(self);
        self.peers.is_busy = false;
        Some(result)
    }

    /// Acts on what other agents have said, and keeps the root's watch.
    pub(super) fn hear_peers(&mut self) {
        self.exclusively(|agent| {
            agent.hear_members();
            for index in agent.shared_launches() {
                while agent.hear_root(index, Duration::ZERO) {}
                agent.keep_watch(index);
            }
        });
    }

    fn trouble_here(&mut self, index: usize, occasion: Option<Occasion>) -> Trouble {
        let launch = self.launch_mut(index);
        let failure = launch.ends.first().filter(|end| !end.frames.is_empty()).cloned().map(Box::new);
        Trouble { occasion, is_known: launch.seen.known_since.is_some(), failure }
    }

    pub(super) fn snapshot_everywhere(&mut self, index: usize) -> Observation {
        let has_members = self.afar(index).has_members();
        let gather = |agent: &mut Self| agent.ask_all(index, protocol::Question::Snapshot).answer.part.seen;
        let mut seen = has_members
            .then(|| self.exclusively(gather))
            .flatten()
            .unwrap_or_else(|| self.snapshot_here(index));
        let stacks = seen.stacks.to_vec();
        let told = stacks.iter().map(|it| &it.ranks).chain(seen.missing.values()).collect();
        let others = rankscope_model::RankSet::below(self.size_of(index)).without(&told);
        seen.missing
            .extend((!others.is_empty()).then(|| ("not running, or out of reach".to_owned(), others)));
        seen
    }

    /// Has the other nodes surveyed before the launcher learns of a failure that is not yet to be reported.
    pub(super) fn survey_other_nodes(&mut self, index: usize) {
        let trouble = self.trouble_here(index, None);
        self.exclusively(|agent| {
            if agent.peers.root.is_none() {
                agent.raise(index, trouble.clone());
            }
            // That may have made us the root.
            if agent.peers.root.is_some() {
                agent.settle(index, trouble);
            }
        });
    }

    /// Returns whether the job has failed.
    pub(super) fn publish(&mut self, occasion: Occasion) -> bool {
        let is_handled = self.exclusively(|agent| {
            let is_taken = agent.peers.root.is_none() && agent.publish_as_member(occasion);
            is_taken || (agent.peers.root.is_some() && agent.publish_as_root(occasion))
        });
        let is_member = self.launches.values().any(|it| it.afar.uplink.is_some() || it.afar.is_told);
        !is_handled.unwrap_or(is_member) && self.write_report(occasion)
    }

    /// In the inside form, whether to stay although this node's ranks have been gone for `idle`.
    /// The launcher waits for us, because we have a rank's standard error.
    pub(super) fn is_needed_by_peers(&self, idle: Duration) -> bool {
        self.launches.values().any(|launch| {
            let afar = &launch.afar;
            let is_young = afar.name.is_some() && afar.since.is_some_and(|it| it.elapsed() < SHORT_MEETING);
            match &afar.uplink {
                Some(uplink) => is_young && !uplink.has_joined(),
                None if launch.is_over() => afar.has_members() && idle < 2 * SHORT_MEETING,
                None => {
                    (afar.has_members() && afar.watch.is_answered()) || (is_young && !root::has_all(launch))
                }
            }
        })
    }
}
