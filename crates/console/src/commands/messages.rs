//! Commands that show MPI's messages, and who waits for whom.

use rankscope_model::Kind;

use super::{Command, Takes};
use crate::Item;
use crate::turn::{Done, Turn};
use crate::waiting::Glance;

pub const COMMANDS: &[Command] = &[
    Command {
        names: &["why"],
        takes: Takes::Nothing,
        usage: "",
        help: "Say whom the ranks wait for and where those are, or why one has failed\nThe ranks may be running.",
        run: why,
    },
    Command {
        names: &["queues"],
        takes: Takes::Nothing,
        usage: "",
        help: "List the ranks' sends that nobody has received, and their receives that nothing meets",
        run: queues,
    },
];

fn why(turn: &mut Turn, _: &str) -> Done {
    let glance = Glance::of(turn.debugger, &turn.debugger.all());
    // To us, a rank that the user has stopped is no straggler.
    let findings: Vec<_> = glance.report.findings.iter().filter(|it| it.kind != Kind::Hang).collect();
    findings.iter().for_each(|&finding| turn.say(Item::Finding(Box::new(finding.clone()))));
    if !findings.is_empty() {
        return Ok(());
    }
    // Follow the waits to their ends, also outside the focus.
    let mut involved = turn.ranks.clone();
    loop {
        let waiters = glance.waiters.iter().filter(|it| it.ranks.intersects(&involved));
        let awaited: rankscope_model::RankSet = waiters.map(|it| &it.waits_for).collect();
        if awaited.is_within(&involved) {
            break;
        }
        involved.add(&awaited);
    }
    if !glance.waiters.iter().any(|it| it.ranks.intersects(&involved)) {
        let is_in_mpi = |it: &rankscope_model::stacks::Stack| {
            it.ranks.intersects(&involved) && it.frames.iter().any(|it| it.is_mpi_call())
        };
        turn.remark(match glance.report.stacks.iter().any(is_in_mpi) {
            true => "whom the ranks in MPI wait for is known only in a job that rankscope has started",
            false => "no rank in focus waits in MPI",
        });
    }
    turn.say(glance.item(&involved));
    let resting = involved.without(&turn.debugger.running()).without(&glance.in_mpi());
    if !resting.is_empty() {
        turn.tell_states(&resting);
    }
    Ok(())
}

fn queues(turn: &mut Turn, _: &str) -> Done {
    let mut waits = turn.debugger.explain().mpi;
    let ranks = &turn.ranks;
    let peer_is_in_focus = |peer: &Option<String>| {
        let number = peer.as_deref().and_then(|it| it.rsplit_once("rank ")?.1.parse().ok());
        number.is_some_and(|number| ranks.contains(rankscope_model::Rank(number)))
    };
    for queue in [&mut waits.sends, &mut waits.receives] {
        queue.retain(|it| ranks.contains(it.rank) || peer_is_in_focus(&it.call.peer));
    }
    turn.say(Item::Queues { sends: waits.sends, receives: waits.receives, omitted: waits.omitted });
    Ok(())
}
