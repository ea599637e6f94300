//! The members of one communicator, and what their messages need of each other.

use std::collections::HashMap;

use rankscope_model::{Rank, RankSet};
use rankscope_mpi::raw::Tally;
use rankscope_mpi::raw::predefined::ANY_TAG;

use super::digest::{Row, Seat};
use crate::collectives::{Attendance, Meeting};
use crate::graph::{ALWAYS, Graph, Node};
use crate::needs::{Need, Strength, node_of};
use crate::unmatched::sole_tag;

/// Messages that have been sent and not received, out of one tally.
#[derive(Clone, Copy)]
struct Unmatched {
    index: u8,
    /// `None` where they have several.
    tag: Option<i32>,
    count: u32,
    /// Not one of the tally's messages has been received.
    is_all: bool,
}

/// By the number of their receiver.
type Inboxes = HashMap<usize, Vec<Unmatched>>;
/// A member's rows, and its peer's.
type Both<'a> = [&'a [Row]; 2];

pub struct Communicator<'a> {
    /// By their numbers.
    members: Vec<Option<(Rank, &'a Seat)>>,
    /// Any member, and what is unmatched for each, if all counts can be trusted.
    anyone: Option<(Node, Option<Inboxes>)>,
    pub meetings: HashMap<u64, Meeting<()>>,
}

fn rows_at(rows: &[Row], distance: i32) -> impl Iterator<Item = &Row> {
    rows[rows.partition_point(|row| row.0 < distance)..].iter().take_while(move |row| row.0 == distance)
}

/// Of the sender's `row`.
fn unmatched(&(distance, index, sent, _): &Row, receiver: &[Row]) -> Option<Unmatched> {
    let received = rows_at(receiver, distance.wrapping_neg()).find(|row| row.1 == index).map(|row| row.3);
    let difference = sent.tally().less(received.unwrap_or_default().tally());
    let (count, is_all) = (difference.count, difference.count == sent.tally().count);
    (difference != Tally::default()).then(|| Unmatched {
        index,
        tag: (count as i32 > 0).then(|| sole_tag(difference)).flatten(),
        count,
        is_all,
    })
}

fn may_have(index: u8, tag: i32) -> bool {
    tag == ANY_TAG || Tally::index_of(tag) == index.into()
}

/// Whether `earlier` receives for the same tag take all messages that fit.
fn is_starved(messages: impl Iterator<Item = Unmatched>, tag: i32, earlier: u32) -> bool {
    let mut fitting = messages
        .filter(|it| may_have(it.index, tag) && (tag == ANY_TAG || it.tag.is_none_or(|it| it == tag)));
    fitting.try_fold(earlier, |left, it| it.tag.and(left.checked_sub(it.count))).is_some()
}

/// It surely waits for those ranks, but nothing can be proven.
fn unproven(shown: Node) -> Need {
    Need { node: ALWAYS, ..Need::on(Strength::Soft, shown) }
}

impl<'a> Communicator<'a> {
    pub fn new(seats: &[(&'a Seat, &RankSet)], world: u32) -> Self {
        let size = seats.iter().map(|(seat, _)| seat.size).max().unwrap_or(0).min(world);
        let mut members = vec![None; size as usize];
        for (seat, ranks) in seats.iter().filter(|(seat, _)| seat.size == size) {
            for rank in ranks.iter().take_while(|rank| rank.0 < world) {
                if let Some(member) = seat.chair.number(rank).and_then(|number| members.get_mut(number)) {
                    *member = Some((rank, *seat));
                }
            }
        }
        Self { members, anyone: None, meetings: HashMap::new() }
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    pub fn member(&self, number: usize, distance: i32) -> Option<(Rank, &'a Seat)> {
        *self.members.get(number.checked_add_signed(distance as isize)?)?
    }

    /// The peer, and the rows of both where they can be trusted.
    fn pair(&self, number: usize, distance: i32) -> Option<(Rank, &'a Seat, Option<Both<'a>>)> {
        let (own, (peer, seat)) = (self.member(number, 0), self.member(number, distance)?);
        let rows = own.and_then(|(_, own)| Some([own.rows.as_deref()?, seat.rows.as_deref()?]));
        Some((peer, seat, rows))
    }

    pub fn receive(&self, number: usize, distance: i32, tag: i32, earlier: u32) -> Option<Need> {
        let (peer, _, rows) = self.pair(number, distance)?;
        let Some([own, theirs]) = rows else { return Some(unproven(node_of(peer))) };
        let sent = rows_at(theirs, distance.wrapping_neg()).filter(|row| may_have(row.1, tag));
        let is_starved = is_starved(sent.filter_map(|row| unmatched(row, own)), tag, earlier);
        Some(Need::on(if is_starved { Strength::Hard } else { Strength::Met }, node_of(peer)))
    }

    /// Whether the source of a receive has sent a message with a tag that no open receive asks for.
    pub fn has_stray(&self, number: usize, distance: i32) -> Option<bool> {
        let ((_, seat), [own, theirs]) = (self.member(number, 0)?, self.pair(number, distance)?.2?);
        let mut tags = rows_at(theirs, distance.wrapping_neg()).filter_map(|row| unmatched(row, own)?.tag);
        Some(tags.any(|tag| takers(seat, distance, tag) == 0))
    }

    fn inboxes(&self) -> Option<Inboxes> {
        let mut inboxes = Inboxes::new();
        for (number, member) in self.members.iter().enumerate() {
            for row in member.as_ref()?.1.rows.as_ref()? {
                let receiver = self.member(number, row.0)?.1;
                if let Some(messages) = unmatched(row, receiver.rows.as_ref()?) {
                    inboxes.entry(number.wrapping_add_signed(row.0 as isize)).or_default().push(messages);
                }
            }
        }
        Some(inboxes)
    }

    pub fn receive_from_any(&mut self, graph: &mut Graph, number: usize, tag: i32, earlier: u32) -> Need {
        let known = self.anyone.take().unwrap_or_else(|| {
            (
                graph.any(self.members.iter().map(|it| it.map_or(ALWAYS, |(rank, _)| node_of(rank)))),
                self.inboxes(),
            )
        });
        let need = match self.anyone.insert(known) {
            (node, None) => unproven(*node),
            (node, Some(inboxes)) => {
                let is_starved =
                    is_starved(inboxes.get(&number).into_iter().flatten().copied(), tag, earlier);
                Need::on(if is_starved { Strength::Hard } else { Strength::Met }, *node)
            }
        };
        Need { is_for_any: true, ..need }
    }

    pub fn send(
        &self,
        number: usize,
        distance: i32,
        tag: i32,
        later: u32,
        is_synchronous: bool,
    ) -> Option<Need> {
        let (peer, seat, rows) = self.pair(number, distance)?;
        let Some([own, theirs]) = rows else { return Some(unproven(node_of(peer))) };
        let messages =
            rows_at(own, distance).find(|row| may_have(row.1, tag)).and_then(|row| unmatched(row, theirs));
        let back = distance.wrapping_neg();
        let is_unwanted = messages.is_some_and(|it| match it.tag {
            // Messages with one tag are taken in their order, so its place among the unmatched ones decides.
            Some(sole) => sole == tag && it.count.saturating_sub(later) > takers(seat, back, tag),
            None => {
                it.is_all
                    && !seat
                        .receives
                        .iter()
                        .any(|&(from, tag)| from.is_none_or(|it| it == back) && may_have(it.index, tag))
            }
        });
        let strength = match is_synchronous {
            _ if !is_unwanted => Strength::Met,
            true => Strength::Hard,
            false => Strength::Soft,
        };
        Some(Need::on(strength, node_of(peer)))
    }

    pub fn meeting(&mut self, graph: &mut Graph, number: u64) -> &Meeting<()> {
        let attendance = |seat: &Seat| match seat.recent.iter().find(|(its, _)| *its == number) {
            _ if seat.collectives < number => Attendance::Missing,
            Some(&(_, terms)) => Attendance::Came(terms, ()),
            None => Attendance::Passed,
        };
        let members = self.members.iter().map(|it| it.map(|(rank, seat)| (rank, attendance(seat))));
        self.meetings.entry(number).or_insert_with(|| Meeting::new(graph, members))
    }
}

/// How many of a member's open receives fit a message from that distance.
fn takers(seat: &Seat, distance: i32, tag: i32) -> u32 {
    let fits = |(from, wanted): &&(Option<i32>, i32)| {
        from.is_none_or(|it| it == distance) && [tag, ANY_TAG].contains(wanted)
    };
    seat.receives.iter().filter(fits).count() as u32
}
