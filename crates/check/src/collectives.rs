//! Compares the members' calls of each collective. The odd ones are blamed, or all in a tie.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use rankscope_model::misuse::{Call, Flaw};
use rankscope_model::{Rank, RankSet};
use rankscope_record::check::{Collective, Data, Family, REDUCTIONS, UNKNOWN};
use rankscope_record::mpi::functions::{Action, Flow};

use crate::Shared;
use crate::communicator::Communicator;
use crate::found::{Found, Origin, Site};
use crate::replay::Gathering;
use crate::signature::{Basic, Class, Match, Signatures};

/// In units of one entry of a list, for the calls that wait for other members'.
const MOST_WEIGHT: usize = 1 << 21;
const MOST_GROUPS_SHOWN: usize = 4;

/// One member's call.
pub struct Part {
    pub origin: Origin,
    pub call: Collective,
    pub sent: Vec<Data>,
    pub received: Vec<Data>,
}

impl Part {
    fn weight(&self) -> usize {
        8 + self.sent.len() + self.received.len()
    }

    /// Libraries do it alone, so programs get away with doing it on some ranks only.
    fn frees(&self) -> bool {
        self.origin.function().is_some_and(|it| it.signature.has(b'C'))
    }

    /// Whether a library may hold each member until all have come.
    fn may_synchronise(&self) -> bool {
        self.origin.function().is_some_and(|it| {
            Family::of(it.name) != Family::Other
                || it.signature.has(b'o')
                || it.action == Action::Collective(Flow::Everyone)
        })
    }
}

struct Meeting {
    communicator: Rc<Communicator>,
    parts: Vec<Part>,
    gathering: Rc<Gathering>,
}

#[derive(Default)]
pub struct Collectives {
    /// By communicator and number.
    open: BTreeMap<(u64, u64), Meeting>,
    weight: usize,
}

fn reduction_name(number: u32) -> &'static str {
    REDUCTIONS.get((number as usize).wrapping_sub(1)).map_or("a user-defined operation", |it| it.0)
}

/// Only what no library can give a meaning. Many add characters, or take integers for logicals.
fn invalid_reduction(part: &Part) -> Option<String> {
    let name = REDUCTIONS.get((part.call.reduction as usize).checked_sub(1)?)?.0;
    let data = part.sent.first().filter(|it| it.is_derived == 0 && it.bytes != 0)?;
    let basic = Basic::of_pattern(data.pattern)?;
    let is_valid = match (&name[4..], basic.class()) {
        ("REPLACE" | "NO_OP", _) => false,
        ("MINLOC" | "MAXLOC", class) => class == Class::Pair,
        (_, Class::Pair) | ("MAX" | "MIN", Class::Complex) => false,
        ("MAX" | "MIN" | "SUM" | "PROD", _) => true,
        (_, class) => !matches!(class, Class::Real | Class::Complex),
    };
    (!is_valid).then(|| format!("{name}, which is no reduction of {}", basic.name()))
}

/// Members that disagree: the odd ranks, and a call for each opinion from the rarest on.
struct Split<T> {
    odd: RankSet,
    calls: Vec<Call<Site>>,
    own: T,
    usual: T,
}

fn split<T: Ord + Copy>(
    parts: &[Part],
    opinion: impl Fn(&Part) -> Option<T>,
    deed: impl Fn(T) -> String,
) -> Option<Split<T>> {
    let opinions = || parts.iter().filter_map(|part| Some((opinion(part)?, part)));
    let first = opinions().next()?.0;
    opinions().find(|it| it.0 != first)?;
    let mut groups: BTreeMap<T, Vec<&Part>> = BTreeMap::new();
    opinions().for_each(|(value, part)| groups.entry(value).or_default().push(part));
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, parts)| (parts.len(), parts[0].origin.rank()));
    let is_tie = groups[groups.len() - 2].1.len() == groups[groups.len() - 1].1.len();
    let ranks = |parts: &[&Part]| parts.iter().map(|it| it.origin.rank()).collect::<RankSet>();
    let odd = groups[..groups.len() - usize::from(!is_tie)]
        .iter()
        .flat_map(|it| &it.1)
        .map(|it| it.origin.rank())
        .collect();
    groups.drain(MOST_GROUPS_SHOWN.min(groups.len()) - 1..groups.len() - 1);
    let call = |(value, parts): &(T, Vec<&Part>)| Call {
        ranks: ranks(parts),
        ..parts[0].origin.call("other ranks", deed(*value))
    };
    Some(Split {
        odd,
        calls: groups.iter().map(call).collect(),
        own: groups[0].0,
        usual: groups[groups.len() - 1].0,
    })
}

/// Data that one member gives and another expects.
#[derive(Clone, Copy)]
struct Link<'a> {
    ends: [&'a Part; 2],
    data: [&'a Data; 2],
}

fn entry(list: &[Data], peer: usize) -> Option<&Data> {
    list.get(if list.len() == 1 { 0 } else { peer })
}

impl Meeting {
    /// In a reduction, each member is linked with each other one. Else the lists say who sends to whom.
    fn links(&self, is_reduction: bool) -> impl Iterator<Item = Link<'_>> {
        let peers = self.communicator.peers_of(Rank(0));
        let places: HashMap<Rank, usize> = peers.iter().copied().zip(0..).collect();
        let placed = || self.parts.iter().filter_map(|it| Some((it, *places.get(&it.origin.rank())?)));
        // Where a root is alone on its side, the work grows with the members and not with their pairs.
        let senders: Vec<_> = placed().filter(|(it, _)| !it.sent.is_empty()).collect();
        let receivers: Vec<_> = placed().filter(|(it, _)| is_reduction || !it.received.is_empty()).collect();
        (0..senders.len() * receivers.len()).filter_map(move |pair| {
            let ((a, from), (b, to)) = (senders[pair / receivers.len()], receivers[pair % receivers.len()]);
            let data = match is_reduction {
                true if from >= to => return None,
                true => {
                    let both = || a.sent.iter().zip(&b.sent);
                    both().find(|(a, b)| a != b).or_else(|| both().next())?.into()
                }
                false => [entry(&a.sent, to)?, entry(&b.received, from)?],
            };
            Some(Link { ends: [a, b], data })
        })
    }

    fn judge_data(&self, signatures: &Signatures, found: &mut Found) -> Option<()> {
        let all = || self.parts.iter().flat_map(|it| it.sent.iter().chain(&it.received));
        let first = all().next()?;
        all().find(|it| (it.bytes, it.pattern) != (first.bytes, first.pattern))?;
        let is_reduction = Family::of(self.parts[0].origin.name()).is_reduction();
        // For each rank, how many of its links are wrong, and how many it has.
        let (mut scores, mut wrong) = (BTreeMap::<Rank, (u64, u64)>::new(), Vec::new());
        for link in self.links(is_reduction) {
            let ([a, b], ranks) = (link.data, link.ends.map(|it| it.origin.rank()));
            let outcome = signatures.compare(a, b);
            if let Match::Tolerable(a, b) = outcome {
                found.tolerate((a.name(), b.name()), (link.ends[0].origin.site, link.ends[1].origin.site));
            }
            let is_wrong = matches!(outcome, Match::Different { .. })
                || (a.bytes != b.bytes && a.bytes.max(b.bytes) != UNKNOWN);
            for rank in &ranks[..if ranks[0] == ranks[1] { 1 } else { 2 }] {
                let score = scores.entry(*rank).or_default();
                *score = (score.0 + u64::from(is_wrong), score.1 + 1);
            }
            wrong.extend(is_wrong.then_some(link));
        }
        let guilt = |score: &(u64, u64)| ((score.0 << 32) / score.1, score.0);
        let worst = scores.values().map(guilt).max()?;
        let mut odd: RankSet = scores.iter().filter(|it| guilt(it.1) == worst).map(|it| *it.0).collect();
        let is_odd = |part: &&Part| odd.contains(part.origin.rank());
        let involving = || wrong.iter().filter(|it| it.ends.iter().any(is_odd));
        let link = *involving().find(|it| it.ends[0].origin != it.ends[1].origin).or(involving().next())?;
        let own = usize::from(is_odd(&link.ends[1]));
        // Ranks that are wrong in other ways, and not only towards the worst.
        let rest = wrong.iter().filter(|it| !it.ends.iter().any(is_odd));
        let guiltier =
            |it: &Link| it.ends.map(|it| it.origin.rank()).into_iter().max_by_key(|it| guilt(&scores[it]));
        let rest: RankSet = rest.filter_map(guiltier).collect();
        odd.add(&rest);
        let flaw = match signatures.compare(link.data[own], link.data[1 - own]) {
            Match::Different { element, types } => {
                Flaw::Types { element, own: types.0.name(), other: types.1.name(), is_collective: true }
            }
            _ => Flaw::Counts { own: link.data[own].bytes, other: link.data[1 - own].bytes },
        };
        let call = |side: usize| {
            let (what, peer) = (signatures.describe(link.data[side]), link.ends[1 - side].origin.rank());
            let deed = match side {
                _ if is_reduction => format!("reduces {what}"),
                0 => format!("sends {what} to rank {peer}"),
                _ => format!("expects {what} from rank {peer}"),
            };
            link.ends[side].origin.call("other ranks", deed)
        };
        found.add(flaw, odd, vec![call(own), call(1 - own)]);
        Some(())
    }

    /// Returns false if the members are out of step, so that their later calls cannot be compared.
    fn judge(&self, signatures: &Signatures, number: u64, found: &mut Found) -> bool {
        let parts = &self.parts;
        let function = |it: &Part| Some(it.call.function_mark).filter(|it| *it != 0);
        let root = |it: &Part| Some(it.call.root).filter(|root| *root >= 0);
        let reduction = |it: &Part| Some(it.call.reduction).filter(|it| *it != 0).map(reduction_name);
        if let Some(it) = split(parts, |it| Some(it.origin.function), |_| "is called".to_owned()) {
            found.add(Flaw::Collectives { number, communicator: self.communicator.name() }, it.odd, it.calls);
            return false;
        }
        if let Some(it) = split(parts, root, |root| format!("has root {root}")) {
            found.add(Flaw::Roots { own: it.own, other: it.usual }, it.odd, it.calls);
            return true;
        }
        if let Some(it) = split(parts, reduction, |name| format!("reduces with {name}")) {
            found.add(Flaw::Reductions { own: it.own, other: it.usual }, it.odd, it.calls);
        } else if let Some(it) = split(parts, function, |_| "reduces with a function of its own".to_owned())
            // Calls in different places may well have two copies of one function.
            && parts.iter().all(|it| it.call.call_mark == parts[0].call.call_mark)
        {
            found.add(Flaw::ReductionFunctions, it.odd, it.calls);
        }
        self.judge_data(signatures, found);
        true
    }

    fn weight(&self) -> usize {
        self.parts.iter().map(Part::weight).sum()
    }
}

impl Collectives {
    /// Returns whether all members have now freed the communicator.
    pub fn join(&mut self, shared: &mut Shared, communicator: Option<Rc<Communicator>>, part: Part) -> bool {
        let (origin, call) = (part.origin, part.call);
        if let Some(why) = invalid_reduction(&part) {
            shared.found.add_own(Flaw::Argument(why), origin, &[]);
        }
        let Some(communicator) = communicator.filter(|it| it.checks_collectives.get()) else {
            shared.replay.skip(origin.rank(), call.operation);
            return false;
        };
        let (key, size) = ((call.object, call.number), communicator.watched);
        let new = || Meeting { communicator, parts: Vec::new(), gathering: Gathering::new(size) };
        let meeting = self.open.entry(key).or_insert_with(new);
        match part.may_synchronise() && !meeting.communicator.is_inter() {
            true => shared.replay.join(origin, call.operation, &meeting.gathering),
            false => shared.replay.skip(origin.rank(), call.operation),
        }
        self.weight += part.weight();
        meeting.parts.insert(meeting.parts.partition_point(|it| it.origin.rank() < origin.rank()), part);
        if meeting.parts.len() < size {
            self.make_room(shared);
            return false;
        }
        let Some(meeting) = self.open.remove(&key) else { return false };
        self.weight -= meeting.weight();
        if !meeting.judge(&shared.signatures, call.number, &mut shared.found) {
            meeting.gathering.disband();
            meeting.communicator.checks_collectives.set(false);
            self.drop_those(|it| it.communicator.id == call.object);
        }
        meeting.parts.iter().all(Part::frees)
    }

    fn drop_those(&mut self, is_dropped: impl Fn(&Meeting) -> bool) {
        for meeting in self.open.values().filter(|it| is_dropped(it)) {
            meeting.communicator.checks_collectives.set(false);
            meeting.gathering.disband();
        }
        self.open.retain(|_, it| !is_dropped(it));
        self.weight = self.open.values().map(Meeting::weight).sum();
    }

    fn make_room(&mut self, shared: &mut Shared) {
        if self.weight > MOST_WEIGHT {
            self.drop_those(|it| it.parts.iter().all(Part::frees));
            if self.weight > MOST_WEIGHT / 2 {
                self.drop_those(|_| true);
                shared.found.note(
                    "--check mpi stopped comparing some collectives: ranks were too far apart".to_owned(),
                );
            }
        }
    }

    /// Collectives that some members have not reached, or never will.
    pub fn judge_rest(&self, signatures: &Signatures, finalized: &BTreeMap<Rank, Origin>, found: &mut Found) {
        let mut out_of_step = None;
        for (&(id, number), meeting) in &self.open {
            if out_of_step == Some(id) {
                continue;
            }
            let present: RankSet = meeting.parts.iter().map(|it| it.origin.rank()).collect();
            let missing = meeting.communicator.members.without(&present);
            let gone: RankSet = missing.iter().filter(|rank| finalized.contains_key(rank)).collect();
            let first = &meeting.parts[0];
            if !meeting.judge(signatures, number, found) {
                out_of_step = Some(id);
            } else if let Some(end) =
                gone.first().and_then(|rank| finalized.get(&rank)).filter(|_| !first.frees())
            {
                out_of_step = Some(id);
                let called =
                    Call { ranks: present.clone(), ..first.origin.call("called", "is called".to_owned()) };
                let ended =
                    Call { ranks: gone.clone(), ..end.call("finalized", "is reached without it".to_owned()) };
                let odd = match present.len().cmp(&gone.len()) {
                    std::cmp::Ordering::Less => present,
                    std::cmp::Ordering::Greater => gone,
                    std::cmp::Ordering::Equal => [&present, &gone].into_iter().collect(),
                };
                found.add(
                    Flaw::Skipped { number, communicator: meeting.communicator.name() },
                    odd,
                    vec![called, ended],
                );
            }
        }
    }
}
