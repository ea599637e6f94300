//! An agent that leaves the report to the root.

use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use rankscope_tree::{Member, MemberEvent};

use super::protocol::{Agents, Depth, Notice, Part, Question, Request, Trouble};
use super::{BREATH, MEETING};
use crate::Occasion;
use crate::agent::Agent;
use crate::agent::launch::{Launch, is_kill};

/// A root that says nothing for so long, while we hold a rank for it, is given up.
const ROOT_SILENCE: Duration = Duration::from_secs(15);
/// A root asks twice a second. After this long without, we look whether it has an heir.
const BETWEEN_LOOKS: Duration = Duration::from_millis(1500);
const BETWEEN_INTRODUCTIONS: Duration = Duration::from_millis(200);

pub struct Uplink {
    member: Member<Agents>,
    /// From our wall clock to the root's, once we have joined.
    skew: Option<i64>,
    last_heard: Instant,
    last_look: Instant,
    /// How many ranks the root knows us to have, and since when.
    introduced: (u64, Instant),
    /// The root is at work on a survey.
    is_held: bool,
    /// How far our own trouble had come when the root last took it for a verdict.
    reported: Option<Stage>,
}

type Stage = (usize, [bool; 3]);

fn stage_of(launch: &Launch) -> Stage {
    (
        launch.ends.len(),
        [launch.seen.stop.is_some(), launch.stop_took_effect, launch.seen.standstill.is_some()],
    )
}

impl Uplink {
    pub fn has_joined(&self) -> bool {
        self.skew.is_some()
    }
}

impl Agent<'_> {
    pub(super) fn join(&mut self, index: usize, name: &str) {
        let member =
            Member::join(&self.folder_of(name, self.peers.term), name, &crate::host_name(), self.bell());
        self.afar(index).uplink = member.ok().map(|member| Uplink {
            member,
            skew: None,
            last_heard: Instant::now(),
            last_look: Instant::now(),
            introduced: (0, Instant::now()),
            is_held: false,
            reported: None,
        });
    }

    /// What this node has seen, for the root. The root's own is in its launch.
    pub(super) fn part(&mut self, index: usize) -> Part {
        let epoch = self.peers.epoch;
        self.update_profile(index);
        self.read_sanitizer_logs();
        self.read_checker_logs();
        self.read_own_stacks();
        let (trace, launch) = (self.logged(), self.launch_mut(index));
        let Some(skew) = launch.afar.uplink.as_ref().and_then(|it| it.skew) else { return Part::default() };
        let (mut seen, mut kills) = (launch.seen.clone(), Vec::new());
        for end in launch.ends.iter().cloned() {
            if is_kill(&end) { kills.push(end) } else { seen.add_end(end) }
        }
        launch.afar.complete(&mut seen);
        seen.hosts.clear();
        seen.trace = trace;
        // One node's records do not tell whom its ranks wait for, unless they prove a deadlock.
        if seen.standstill.is_none() {
            seen.waits = Default::default();
        }
        let (clues, Launch { had_casualty, stop_took_effect, .. }) = (seen.waits.clues.clone(), &*launch);
        Part {
            seen,
            unread: launch.afar.unread.clone(),
            kills,
            clues,
            had_casualty: *had_casualty,
            stop_took_effect: *stop_took_effect,
        }
        .shifted(epoch.saturating_add(skew))
    }

    /// Only when the root has asked something, and so has taken in the earlier ones.
    fn send_events(&mut self, index: usize) {
        let afar = self.afar(index);
        if let Some((uplink, events)) = afar.uplink.as_ref().zip(afar.backlog.take()) {
            uplink.member.notify(Notice::Events(events));
        }
    }

    fn introduce_ranks(&mut self, index: usize, is_urgent: bool) {
        let launch = self.launch_mut(index);
        let (is_complete, seen) = (launch.is_complete(), &launch.seen);
        if let Some(uplink) = launch.afar.uplink.as_mut().filter(|it| it.introduced.0 != seen.watched.len())
            && (is_urgent || is_complete || uplink.introduced.1.elapsed() > BETWEEN_INTRODUCTIONS)
        {
            uplink.introduced = (seen.watched.len(), Instant::now());
            uplink.member.notify(Notice::Ranks { watched: seen.watched.clone(), size: seen.size });
        }
    }

    /// Acts on one event, and returns whether there was one.
    pub(super) fn hear_root(&mut self, index: usize, patience: Duration) -> bool {
        self.introduce_ranks(index, false);
        let Launch { afar, seen, .. } = self.launch_mut(index);
        let Some(uplink) = &mut afar.uplink else { return false };
        let event = uplink.member.events.recv_timeout(patience);
        if let Ok(MemberEvent::Asked { question: Request { readers, .. }, .. }) = &event {
            afar.is_reader |= seen.watched.intersects(readers);
        }
        match event {
            Err(RecvTimeoutError::Timeout) => {
                if !uplink.has_joined() || uplink.last_heard.max(uplink.last_look).elapsed() < BETWEEN_LOOKS {
                    return false;
                }
                uplink.last_look = Instant::now();
                if !self.has_heir(index) {
                    return false;
                }
                self.lose_root(index);
            }
            Ok(MemberEvent::Alone) | Err(RecvTimeoutError::Disconnected) => self.lose_root(index),
            Ok(MemberEvent::Joined { skew }) => uplink.skew = Some(skew),
            Ok(MemberEvent::Told(Request { question: Question::Release, .. })) => {
                uplink.is_held = false;
                afar.is_told |= uplink.reported.is_some();
            }
            Ok(MemberEvent::Told(Request { question, .. })) => drop(self.answer(index, &question)),
            Ok(MemberEvent::Asked { round, question: Request { question, .. } }) => {
                let answer = self.answer(index, &question);
                self.send_events(index);
                let launch = self.launch_mut(index);
                let stage = stage_of(launch);
                let Some(uplink) = &mut launch.afar.uplink else { return true };
                uplink.member.answer(round, answer);
                if let Question::Survey { trouble, .. } = question {
                    uplink.is_held = true;
                    if trouble.occasion == Some(Occasion::Failure) {
                        uplink.reported = Some(stage);
                    }
                }
            }
        }
        self.afar(index).uplink.iter_mut().for_each(|it| it.last_heard = Instant::now());
        true
    }

    fn hear_root_while(&mut self, index: usize, waits: impl Fn(&Uplink) -> bool) {
        while self.afar(index).uplink.as_ref().is_some_and(&waits) {
            self.hear_root(index, BREATH);
            self.read_news();
        }
    }

    /// Tells the root, and waits until it has had all nodes surveyed.
    pub(super) fn raise(&mut self, index: usize, trouble: Trouble) {
        let term = self.peers.term;
        self.raise_once(index, trouble.clone());
        if self.peers.term != term && self.peers.root.is_none() {
            self.raise_once(index, trouble);
        }
    }

    fn raise_once(&mut self, index: usize, trouble: Trouble) {
        let term = self.peers.term;
        let Some(since) = self.afar(index).since else { return };
        self.hear_root_while(index, |it| !it.has_joined() && since.elapsed() < MEETING);
        while self.hear_root(index, Duration::ZERO) {}
        if self.peers.term != term {
            return;
        }
        self.introduce_ranks(index, true);
        let launch = self.launch_mut(index);
        let stage = stage_of(launch);
        launch.afar.uplink.take_if(|it| !it.has_joined());
        if let Some(uplink) = launch.afar.uplink.as_mut().filter(|it| it.reported != Some(stage)) {
            uplink.member.notify(Notice::Trouble(trouble));
            (uplink.is_held, uplink.last_heard) = (true, Instant::now());
        }
        self.hear_root_while(index, |it| it.is_held && it.last_heard.elapsed() < ROOT_SILENCE);
        if self.afar(index).uplink.as_ref().is_some_and(|it| it.is_held) {
            self.lose_root(index);
        }
    }

    /// Returns whether the root has taken the report over.
    pub(super) fn publish_as_member(&mut self, occasion: Occasion) -> bool {
        let shared = self.shared_launches();
        if occasion != Occasion::Routine {
            self.settle_checks();
        }
        let mut is_taken = !shared.is_empty();
        for index in shared {
            let is_over = self.launch_mut(index).is_over();
            if is_over && matches!(occasion, Occasion::Failure | Occasion::StopRequested) {
                let trouble = self.trouble_here(index, Some(occasion));
                self.raise(index, trouble);
            }
            let afar = self.afar(index);
            let uplink = afar.uplink.as_ref().filter(|it| it.has_joined());
            is_taken &= uplink.is_some() || afar.is_told;
            if occasion == Occasion::Failure && !is_over {
                uplink.iter().for_each(|it| it.member.notify(Notice::Finding));
            } else if occasion == Occasion::Finished {
                self.introduce_ranks(index, true);
                self.send_events(index);
                let part = Box::new(self.part(index));
                self.afar(index).shown =
                    if is_over { Default::default() } else { self.job_of(index, Default::default()) };
                let digest = self.digest(index, Depth::Blocked);
                let views = if self.needs_outline(index) {
                    Default::default()
                } else {
                    self.afar(index).shown.ranks.clone()
                };
                let departed = self.show(index, views).views;
                if let Some(uplink) = self.afar(index).uplink.take().filter(Uplink::has_joined) {
                    uplink.member.notify(Notice::Finished(part, departed, digest));
                    uplink.member.leave();
                }
            }
        }
        is_taken
    }
}
