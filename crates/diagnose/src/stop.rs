//! Signals from outside: the scheduler's, the terminal's, and the kernel's for a limit.

use rankscope_model::end::{End, Sender};
use rankscope_model::observation::StopRequest;
use rankscope_model::stacks::Stack;
use rankscope_model::units::Millis;
use rankscope_model::{Confidence, Finding, Kind, Observation, Signal};

use crate::finding::{at_end, sent_by, subject, user_location};

/// Schedulers send their signal within about this many seconds of the limit that they state.
const NEAR_LIMIT: i64 = 90;
/// A job that runs for so many seconds past the limit that it was told has been given another.
const OUTLIVED_LIMIT: i64 = 300;

fn is_timeout(sender: &Sender) -> bool {
    matches!(sender, Sender::Process { name: Some(name), .. } if name == "timeout")
}

pub fn explain(stop: &StopRequest, seen: &Observation) -> Finding {
    let stacks = seen.stacks.to_vec();
    // An MPI that is linked in statically aborts unseen, and then has the launcher kill its caller too.
    let is_aborting =
        |stack: &&Stack| stack.frames.first().is_some_and(|frame| frame.function() == "MPI_Abort");
    if let Some(stack) = stacks.iter().find(is_aborting).filter(|_| stop.by_launcher) {
        let end = End { ranks: stack.ranks.clone(), frames: stack.frames.clone(), ..End::default() };
        return at_end(Kind::MpiAbort, &end, seen, "called MPI_Abort");
    }
    let (signal, by) = (stop.signal, sent_by(&stop.sender));
    let mut finding = Finding { kind: Kind::Killed, ranks: seen.watched.clone(), ..Finding::default() };
    let at_limit = stop.seconds_left.filter(|&left| left > -OUTLIVED_LIMIT).map(|left| left <= NEAR_LIMIT);
    let is_for_some = !stop.ranks.is_empty() && stop.ranks != seen.watched && at_limit != Some(true);
    if let Some(stack) =
        stacks.iter().find(|it| is_for_some && !it.worker && it.ranks.intersects(&stop.ranks))
    {
        let end = End { ranks: stop.ranks.clone(), frames: stack.frames.clone(), ..End::default() };
        return explain_signal(&end, signal, &stop.sender, seen);
    }
    let what = match (signal, &stop.scheduler, at_limit) {
        (Signal::XCPU, ..) => {
            finding.kind = Kind::TimeLimit;
            "reached its limit of time (SIGXCPU)".to_owned()
        }
        (Signal::INT, ..) if stop.sender == Sender::Kernel => "was interrupted by Ctrl-C".to_owned(),
        (Signal::HUP, ..) if stop.sender == Sender::Kernel => "lost its terminal (SIGHUP)".to_owned(),
        _ if is_timeout(&stop.sender) => {
            finding.kind = Kind::TimeLimit;
            format!("reached the limit of `timeout` ({signal})")
        }
        (Signal::TERM | Signal::KILL, Some(scheduler), Some(true)) => {
            finding.kind = Kind::TimeLimit;
            format!("reached its {scheduler} time limit ({signal})")
        }
        (Signal::TERM, Some(scheduler), None) => {
            (finding.kind, finding.confidence) = (Kind::TimeLimit, Confidence::Likely);
            let limit = if stop.seconds_left.is_some() { "the extended limit" } else { "the limit" };
            finding.evidence.push(format!(
                "{scheduler} did not state {limit}, and sends the same signal to cancel a job"
            ));
            format!("has reached its time limit or was cancelled: it got SIGTERM{by}")
        }
        _ => {
            match stop.seconds_left.filter(|_| at_limit == Some(false)) {
                Some(left) => finding
                    .evidence
                    .push(format!("{} were left until the time limit", Millis(left as u64 * 1000))),
                None if stop.by_launcher => {
                    let why = "the launcher does that when it is interrupted, times out, or loses a rank that was not watched";
                    finding.evidence.push(why.to_owned());
                }
                None if signal == Signal::TERM => {
                    finding.evidence.push(
                        "schedulers send this signal at the time limit, and to cancel a job".to_owned(),
                    );
                }
                None => {}
            }
            format!("was ended with {signal}{by}")
        }
    };
    finding.summary = format!("the job {what} after {}", Millis(stop.at.0 / 1000));
    // No rank is to blame. The place is that of the ranks outside MPI, for which the others wait.
    let main_threads = stacks.iter().filter(|stack| !stack.worker && user_location(&stack.frames).is_some());
    let is_waiting = |stack: &Stack| stack.frames.first().is_some_and(|frame| frame.is_mpi_call());
    let is_done =
        |stack: &Stack| stack.frames.first().is_some_and(|frame| frame.function() == "MPI_Finalize");
    if let Some(stack) =
        main_threads.max_by_key(|stack| (!is_waiting(stack), !is_done(stack), stack.ranks.len()))
    {
        (finding.location, finding.frames) = (user_location(&stack.frames), stack.frames.clone());
        finding.evidence.insert(
            0,
            format!("{} {} at this place", subject(&stack.ranks, seen), stack.ranks.agree("was", "were")),
        );
    }
    crate::waits::add_waiters(&mut finding, &seen.waits);
    finding
}

/// A signal that ended some ranks, and that was not meant for the whole job.
pub fn explain_signal(end: &End, signal: Signal, sender: &Sender, seen: &Observation) -> Finding {
    let was = end.ranks.agree("was", "were");
    let (kind, why) = match signal {
        Signal::PIPE => (Kind::Killed, Some("it wrote to a pipe or socket whose reader had gone")),
        Signal::XFSZ => (Kind::Killed, Some("it wrote past the limit on a file's size; see `ulimit -f`")),
        Signal::XCPU => (Kind::TimeLimit, Some("it used up its CPU time; see `ulimit -t`")),
        Signal::ALRM => (Kind::Killed, Some("a timer ran out, and the program has no handler for it")),
        _ if is_timeout(sender) => (Kind::TimeLimit, None),
        // The details of a fault are lost where no handler could run.
        Signal::SEGV if !matches!(sender, Sender::Process { .. }) => (Kind::Segfault, None),
        Signal::BUS if !matches!(sender, Sender::Process { .. }) => (Kind::BusError, None),
        Signal::ILL if !matches!(sender, Sender::Process { .. }) => (Kind::IllegalInstruction, None),
        Signal::FPE if !matches!(sender, Sender::Process { .. }) => (Kind::Arithmetic, None),
        _ => (Kind::Killed, None),
    };
    let by = if matches!(signal, Signal::PIPE | Signal::XFSZ) { String::new() } else { sent_by(sender) };
    let mut finding = at_end(kind, end, seen, &format!("{was} ended with {signal}{by}"));
    finding.evidence.extend(why.map(str::to_owned));
    finding
}
