//! Random programs run on a model of MPI. An outline must never prove more than a full analysis does.

mod recorder;

use proptest::prelude::*;
use rankscope_model::waits::Shape;
use rankscope_model::{Rank, RankSet};
use rankscope_mpi::raw::functions::Id;
use rankscope_mpi::raw::predefined::ANY_TAG;
use rankscope_mpi::raw::{ABSENT, Call};
use rankscope_waits::{Analysis, Digest, Job, Outline, Rigour};
use recorder::{Recorder, call};

const SIZE: i32 = 4;
const ANY_SOURCE: i32 = -1;

#[derive(Clone, Debug)]
enum Step {
    /// It completes at once.
    Send(i32, i32),
    /// Synchronous sends and receives, each with its peer and tag, and then a wait for all or for any.
    Exchange(Vec<(bool, i32, i32)>, bool),
    Collective(Id),
    Finalize,
}

/// An open request, and the source and tag of the message once it is matched.
type Request = (Call, Option<(i32, i32)>);

struct Process {
    recorder: Recorder,
    steps: std::vec::IntoIter<Step>,
    current: Option<Call>,
    requests: Vec<Request>,
    collectives: Vec<u16>,
}

fn is(call: &Call, function: Id) -> bool {
    call.function == function as u16
}

/// Runs until nothing moves. A rank whose steps are over computes for ever.
fn run(programs: Vec<Vec<Step>>) -> Job {
    let process = |(rank, steps): (u32, Vec<Step>)| Process {
        recorder: Recorder::new(rank, SIZE as u32),
        steps: steps.into_iter(),
        current: None,
        requests: Vec::new(),
        collectives: Vec::new(),
    };
    let mut all: Vec<Process> = (0..).zip(programs).map(process).collect();
    let mut messages: Vec<(usize, Call)> = Vec::new();
    for rank in (0..60).flat_map(|_| 0..SIZE as usize) {
        for index in 0..all[rank].requests.len() {
            let (receive, matched) = all[rank].requests[index];
            let fits = |(from, send): &(usize, Call)| {
                send.peer == rank as i32
                    && [ANY_SOURCE, *from as i32].contains(&receive.peer)
                    && [ANY_TAG, send.tag].contains(&receive.tag)
            };
            if let Some(at) =
                messages.iter().position(fits).filter(|_| is(&receive, Id::MPI_Irecv) && matched.is_none())
            {
                let (from, send) = messages.remove(at);
                all[rank].requests[index].1 = Some((from as i32, send.tag));
                let same = |it: &Call| {
                    (it.function, it.peer, it.tag, it.number)
                        == (send.function, send.peer, send.tag, send.number)
                };
                all[from].requests.iter_mut().filter(|it| same(&it.0)).for_each(|it| it.1 = Some((0, 0)));
            }
        }
        let has_met =
            |own: &[u16]| all.iter().all(|it| it.collectives.get(own.len().wrapping_sub(1)) == own.last());
        let (has_met, own) = (has_met(&all[rank].collectives), &mut all[rank]);
        let done = own.requests.iter().filter(|it| it.1.is_some()).count();
        let is_over = own.current.is_none_or(|call| match call {
            _ if is(&call, Id::MPI_Waitall) => done == own.requests.len(),
            _ if is(&call, Id::MPI_Waitsome) => done > 0,
            _ => has_met && !is(&call, Id::MPI_Finalize),
        });
        if !is_over {
            continue;
        }
        for (call, matched) in own.requests.extract_if(.., |it| it.1.is_some()) {
            matched
                .filter(|_| is(&call, Id::MPI_Irecv))
                .into_iter()
                .for_each(|(from, tag)| own.recorder.received(from, tag, 1));
        }
        own.current = match own.steps.next() {
            None => None,
            Some(Step::Send(to, tag)) => {
                messages.push((rank, own.recorder.send(Id::MPI_Send, to, tag, 1)));
                None
            }
            Some(Step::Exchange(operations, is_for_all)) => {
                for (is_send, peer, tag) in operations {
                    let call = match is_send {
                        true => own.recorder.send(Id::MPI_Issend, peer.max(0), tag.max(0), 1),
                        false => own.recorder.post(Id::MPI_Irecv, peer, tag),
                    };
                    messages.extend(is_send.then_some((rank, call)));
                    own.requests.push((call, None));
                }
                Some(call(if is_for_all { Id::MPI_Waitall } else { Id::MPI_Waitsome }, ABSENT, ABSENT))
            }
            Some(Step::Collective(function)) => {
                own.collectives.push(function as u16);
                Some(own.recorder.collective(function))
            }
            Some(Step::Finalize) => Some(call(Id::MPI_Finalize, ABSENT, ABSENT)),
        };
    }
    let view =
        |it: Process| it.recorder.finish(it.current, &Vec::from_iter(it.requests.iter().map(|it| it.0)));
    Job { size: SIZE as u32, ranks: (0..).map(Rank).zip(all.into_iter().map(view)).collect() }
}

/// As if each rank had a node of its own.
fn digest(job: &Job) -> Digest {
    let mut whole = Digest::default();
    for (rank, view) in job.ranks.clone() {
        whole.merge(Digest::of(
            &Job { size: job.size, ranks: [(rank, view)].into() },
            Rigour::Proof,
            |_, site| site,
        ));
    }
    whole
}

fn programs(has_wildcards: bool, tags: i32) -> impl Strategy<Value = Vec<Vec<Step>>> {
    let least = -i32::from(has_wildcards);
    let operations = prop::collection::vec((any::<bool>(), least..SIZE, least..tags), 1..4);
    let step = prop_oneof![
        4 => (0..SIZE, 0..tags).prop_map(|(to, tag)| Step::Send(to, tag)),
        6 => (operations, any::<bool>()).prop_map(|(operations, is_for_all)| Step::Exchange(operations, is_for_all)),
        2 => Just(Step::Collective(Id::MPI_Barrier)),
        1 => Just(Step::Collective(Id::MPI_Allreduce)),
        1 => Just(Step::Finalize),
    ];
    prop::collection::vec(prop::collection::vec(step, 1..7), SIZE as usize)
}

/// Those that the outline finds stuck, and those that the analysis does.
fn stuck(job: &Job, digest: &Digest) -> [RankSet; 2] {
    let proof = Outline::of(digest, job.size, Rigour::Proof).proof();
    [
        proof.map(|it| it.stuck).unwrap_or_default(),
        Analysis::of(job, Rigour::Proof).stuck().iter().map(|it| it.rank).collect(),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// Tags 0 and 5 share a tally.
    #[test]
    fn it_proves_no_more(programs in programs(true, 6)) {
        let job = run(programs);
        let [in_outline, in_full] = stuck(&job, &digest(&job));
        prop_assert_eq!(in_outline.without(&in_full), RankSet::default());
    }

    #[test]
    fn without_wildcards_it_proves_the_same_and_finds_the_same_knot(programs in programs(false, 2)) {
        let job = run(programs);
        let digest = digest(&job);
        let [in_outline, in_full] = stuck(&job, &digest);
        prop_assert_eq!(&in_outline, &in_full);
        let (analysis, reading) = (Analysis::of(&job, Rigour::Proof), Outline::of(&digest, job.size, Rigour::Proof).read(&RankSet::default()));
        let core = |shape| if let Shape::Deadlock { core, .. } = shape { Some(core) } else { None };
        prop_assert_eq!(core(reading.blame(&analysis, &|_, _| None).shape), core(analysis.blame(&|_, _| None).shape));
    }
}
