//! Generated programs: no deadlock is missed, and none is claimed that is not there.
//!
//! `RANKSCOPE_SEEDS=0..1000` runs those seeds instead of the first few.

use std::sync::Mutex;

use crate::support::{MPIS, Sandbox};
use rankscope_model::{Confidence, Kind, Rank};

/// The ranks mostly wait.
const AT_ONCE: usize = 6;

fn seeds() -> std::ops::Range<u64> {
    let Ok(text) = std::env::var("RANKSCOPE_SEEDS") else { return 0..16 };
    let (first, end) = text.split_once("..").expect("RANKSCOPE_SEEDS is a range, such as 0..1000");
    first.parse().unwrap()..end.parse().unwrap()
}

fn check(built: &Sandbox, seed: u64) -> Result<(), String> {
    let (program, sandbox, mpi) =
        (crate::generator::generate(seed), Sandbox::with(&[]), MPIS[seed as usize / 2 % 2]);
    sandbox.write("program", &program.text);
    // A missed deadlock is ended as a hang, which is then the wrong finding.
    let launch = format!("mpirun.{mpi} -n {} {} program", program.size, built.path(mpi).display());
    let run = sandbox.rankscope(&format!("--hang-after 45 -- {launch}"));
    let is_right = match (&program.fault, &run.report().findings[..]) {
        (None, []) => run.status == 0,
        (Some((name, ranks)), [found]) => {
            // Where any rank could have sent, it is open which is to blame.
            let is_clear = ["ring", "wrong tag", "wrong communicator"].contains(name);
            let is_blamed = ranks.iter().any(|&rank| found.ranks.contains(Rank(rank as u32)));
            (found.kind, found.confidence, run.status) == (Kind::Deadlock, Confidence::Proven, 124)
                && (is_blamed || !is_clear)
        }
        _ => false,
    };
    is_right.then_some(()).ok_or_else(|| format!("seed {seed}, with the fault {:?}: {run}", program.fault))
}

#[test]
fn the_verdict_is_the_outcome_by_construction() {
    let built = Sandbox::with(&["hangs/interpreter.c"]);
    MPIS.iter().for_each(|mpi| _ = built.sh(&format!("mpicc.{mpi} -g interpreter.c -o {mpi}")));
    let (queue, wrong) = (Mutex::new(seeds()), Mutex::new(0));
    let work = || {
        for seed in std::iter::from_fn(|| queue.lock().unwrap().next()) {
            if let Err(why) = check(&built, seed) {
                eprintln!("{why}");
                *wrong.lock().unwrap() += 1;
            }
        }
    };
    std::thread::scope(|scope| (0..AT_ONCE).for_each(|_| _ = scope.spawn(work)));
    assert_eq!(wrong.into_inner().unwrap(), 0, "wrong verdicts among the seeds {:?}", seeds());
}
