//! `--check mpi` on real jobs: each fault is found once, with its lines, and nothing else is.

use crate::support::{Expected, MPIS, Run, Sandbox, signal, wait_until};
use rankscope_model::{Confidence, Finding, Kind};

use Kind::{Deadlock, MpiMismatch, MpiMisuse};

const CHECK: &str = "rankscope run --check mpi --output report.json --";

struct Program {
    sandbox: Sandbox,
    source: &'static str,
    mpi: &'static str,
}

impl Program {
    fn build(source: &'static str, mpi: &'static str, flags: &str) -> Self {
        let sandbox = Sandbox::with(&[&format!("check_mpi/{source}")]);
        let compiler = if source.ends_with(".c") { "mpicc" } else { "mpif90" };
        sandbox.sh(&format!("{compiler}.{mpi} -g -w -pthread {flags} {source} -o app"));
        Self { sandbox, source, mpi }
    }

    fn run(&self, ranks: u32, command: &str) -> Run {
        self.sandbox.run(&format!("exec {CHECK} mpirun.{} -n {ranks} {command}", self.mpi))
    }

    #[track_caller]
    fn finds(&self, run: &Run, expected: &[Expected]) {
        self.sandbox.expect(self.source, run, expected);
    }
}

/// A group of `faults.c`, which the job must survive untouched.
fn survives(group: &str, expected: &[Expected]) {
    for mpi in MPIS {
        let program = Program::build("faults.c", mpi, "-O1");
        let run = program.run(4, &format!("./app {group}"));
        program.finds(&run, expected);
        assert_eq!((run.status, run.stdout.matches("is done").count()), (0, 4), "{run}");
        assert!(run.stderr.contains(&run.cause().summary), "{run}");
    }
}

#[test]
fn messages_are_paired_and_compared() {
    survives(
        "messages",
        &[
            (MpiMismatch, "1", &["@struct", "@wrapped", "@wrapper"], "first differ in the 3rd element"),
            (MpiMismatch, "3", &["@persistent", "@persistent-send"], "it happened 5 times"),
            (MpiMismatch, "2", &["@probed", "@probed-send"], "as MPI_INT what was sent as MPI_DOUBLE"),
            (MpiMismatch, "0", &["@wildcard", "@first-send"], "as MPI_UNSIGNED what was sent as MPI_INT"),
            (MpiMismatch, "1", &["@truncated", "@long-send"], "a message of 32 bytes"),
            (MpiMisuse, "2", &["@unreceived", "@finalize"], "rank 1 never received"),
        ],
    );
}

#[test]
fn the_odd_rank_of_a_collective_is_blamed() {
    survives(
        "collectives",
        &[
            (MpiMismatch, "2", &["@broadcast"], "MPI_FLOAT where rank 0 gave MPI_INT"),
            (MpiMismatch, "1", &["@odd-root"], "sends 2 MPI_FLOAT"),
            (MpiMismatch, "3", &["@gatherv"], "expects 2 MPI_INT from rank 3"),
            (MpiMismatch, "1,3", &["@alltoallw"], "expects 1 MPI_FLOAT from rank 1"),
            (MpiMismatch, "1", &["@operation"], "MPI_PROD where ranks 0,2-3 gave MPI_SUM"),
            (MpiMismatch, "0", &["@function"], "another function than ranks 1-3"),
            (MpiMismatch, "2", &["@root"], "root 1 where ranks 0-1,3 gave root 0"),
            (MpiMismatch, "3", &["@reduce", "@instead"], "MPI_Reduce where ranks 0-2 called MPI_Bcast"),
            (MpiMismatch, "0", &["@alone", "@finalize"], "ranks 1-3 never called"),
        ],
    );
}

#[test]
fn buffers_are_watched_while_in_flight() {
    survives(
        "buffers",
        &[
            (MpiMisuse, "2", &["@put", "@fence"], "changed the buffer of MPI_Put"),
            (MpiMisuse, "0", &["@changed", "@completed", "@allocated"], "bytes 16 to 23 of the 32"),
            (MpiMisuse, "0", &["@heap", "@allocated"], "span 104 bytes, but its heap block ends after 96"),
            (MpiMisuse, "0", &["@global"], "span 40 bytes, but `table` ends after 32"),
            (MpiMisuse, "0", &["@local"], "span 48 bytes, but `local` ends after 24"),
            (MpiMisuse, "0", &["@freed", "@free", "@allocated"], "freed the send buffer"),
            (MpiMisuse, "0", &["@returned"], "whose function returned"),
            (MpiMisuse, "0", &["@lost", "@finalize"], "never completed the request of MPI_Isend"),
            (MpiMisuse, "2", &["@overlap", "@earlier"], "overlaps that of a receive in flight"),
            (MpiMisuse, "3", &["@written"], "its byte 4 had changed twice"),
            (MpiMisuse, "0-3", &["@aliased"], "send and receive buffers that overlap"),
        ],
    );
}

#[test]
fn ignored_errors_and_the_thread_level_are_found() {
    survives(
        "arguments",
        &[
            (MpiMisuse, "0", &["@destination"], "destination 4, but the ranks there are 0 to 3"),
            (MpiMisuse, "1", &["@count"], "a negative count, -3"),
            (MpiMisuse, "2", &["@tag"], "tag -7"),
            (MpiMisuse, "3", &["@uncommitted"], "MPI_ERR_TYPE"),
            (MpiMisuse, "0-3", &["@bitwise"], "MPI_BAND, which is no reduction of MPI_DOUBLE"),
            (MpiMisuse, "2", &["@thread", "@init"], "MPI_THREAD_FUNNELED"),
        ],
    );
    let run = Program::build("faults.c", "openmpi", "-O1").run(2, "./app concurrent");
    assert_eq!(run.says("two threads at once").cause().kind, MpiMisuse);
}

#[test]
fn code_that_needs_buffering_is_a_deadlock() {
    survives(
        "buffering",
        &[
            (Deadlock, "0-3", &["@ring", "@ring-receive"], "would wait for rank 0 to receive tag 0"),
            (Deadlock, "0-1", &["@immediate", "@wait"], "did not buffer"),
            (Deadlock, "2-3", &["@before-barrier", "@barrier"], "would wait for rank 2 to join it"),
            (Deadlock, "0-1", &["@loose", "@before-broadcast"], "wait for all members"),
        ],
    );
}

#[test]
fn a_misuse_takes_the_place_of_the_failure_that_it_explains() {
    let groups: [(&str, Expected); 4] = [
        ("fatal", (MpiMismatch, "1", &["@fatal", "@fatal-send"], "the job then failed")),
        ("stuck", (MpiMismatch, "2", &["@stuck", "@stuck-others"], "the job then failed")),
        ("early", (MpiMisuse, "0-2", &["@early"], "before MPI_Init")),
        ("late", (MpiMisuse, "1", &["@late", "@finalize"], "after MPI_Finalize")),
    ];
    for program in MPIS.map(|mpi| Program::build("faults.c", mpi, "-O1")) {
        for (group, expected) in groups {
            let run = program.run(3, &format!("./app {group}"));
            // On a loaded machine, the launcher may end some ranks before they reach the early call.
            let ranks = if group == "early" { &*run.cause().ranks.to_string().leak() } else { expected.1 };
            program.finds(&run, &[(expected.0, ranks, expected.2, expected.3)]);
            assert_ne!(run.status, 0, "{run}");
        }
    }
}

#[test]
fn it_works_inside_the_launcher() {
    for program in MPIS.map(|mpi| Program::build("faults.c", mpi, "-O1")) {
        let run = program.sandbox.run(&format!("exec mpirun.{} -n 4 {CHECK} ./app buffering", program.mpi));
        let kinds: Vec<Kind> = program.sandbox.final_report().findings.iter().map(|it| it.kind).collect();
        assert_eq!((run.status, kinds), (0, vec![Deadlock; 4]), "{run}");
    }
}

#[test]
fn correct_code_gives_no_finding() {
    for program in MPIS.map(|mpi| Program::build("correct.c", mpi, "-O2")) {
        for (ranks, command) in [(3, "./app"), (4, "./app threads")] {
            let run = program.run(ranks, command);
            let notes = &run.is_clean().report().notes;
            assert!(notes.iter().all(|it| it.contains("works on one kind of machine")), "{notes:?}");
            assert_eq!(notes.len(), 2, "{notes:?}");
        }
    }
}

#[test]
fn a_contained_operation_and_a_window_that_the_library_cannot_make_are_no_faults() {
    let run = Program::build("allowed.f90", "openmpi", "").run(2, "--mca osc sm ./app");
    assert_eq!(run.is_clean().stdout, "2 T\n2 T\n");
}

#[test]
fn the_rules_of_the_world_do_not_bind_a_session() {
    let run = Program::build("session.c", "mpich", "").run(1, "./app");
    assert_eq!(run.is_clean().stdout, "42\n");
}

#[test]
fn random_programs_give_exactly_their_faults() {
    for (seed, mpi, events) in [(1, "openmpi", 20_000), (2, "mpich", 400)] {
        let program = Program::build("random.c", mpi, "-O1");
        let run = program.run(3, &format!("./app {seed} {events} 0"));
        assert_eq!(run.is_clean().report().notes, [""; 0]);
        let run = program.run(3, &format!("./app {seed} {events} 9"));
        assert_eq!(run.stdout.trim(), "9");
        let times = |finding: &Finding| {
            let told =
                finding.evidence.iter().find_map(|it| it.strip_prefix("it happened ")?.split(' ').next());
            told.map_or(finding.ranks.len(), |it| it.parse().unwrap())
        };
        let (findings, line) = (&run.report().findings, program.sandbox.line_of("random.c", "@receive"));
        assert!(
            findings
                .iter()
                .all(|it| it.kind == MpiMismatch && it.location.as_ref().unwrap().line == Some(line))
        );
        assert_eq!(findings.iter().map(times).sum::<u64>(), 9, "{run}");
    }
}

#[test]
fn every_fortran_binding_is_checked() {
    let expected: [Expected; 3] = [
        (MpiMismatch, "1", &["@received", "@sent"], "as MPI_DOUBLE_PRECISION what was sent as MPI_REAL"),
        (MpiMisuse, "0", &["@few"], "`few` ends after 12"),
        (MpiMisuse, "0", &["@temporary"], "an array temporary"),
    ];
    for (mpi, binding) in MPIS.into_iter().flat_map(|mpi| [77, 90, 2008].map(|it| (mpi, it))) {
        let program =
            Program::build("sections.F90", mpi, &format!("-DBINDING={binding} -fallow-argument-mismatch"));
        // This binding takes sections as they are.
        let count = if (mpi, binding) == ("mpich", 2008) { 2 } else { 3 };
        program.finds(&program.run(2, "./app"), &expected[..count]);
    }
    let program = Program::build("temporary.f90", "mpich", "-O2");
    let run = program.run(1, "./app");
    program.finds(&run, &[(MpiMisuse, "0", &["@temporary"], "an array temporary")]);
    assert_eq!(run.cause().confidence, Confidence::Likely);
}

#[test]
fn a_script_is_blamed_at_its_own_lines() {
    let program =
        Program { sandbox: Sandbox::with(&["check_mpi/faults.py"]), source: "faults.py", mpi: "openmpi" };
    program.finds(
        &program.run(2, "/usr/bin/python3 faults.py"),
        &[
            (MpiMismatch, "1", &["@received", "@sent"], "as MPI_FLOAT what was sent as MPI_INT"),
            (MpiMisuse, "0", &["@changed"], "changed the buffer of MPI_Isend"),
            (Deadlock, "0-1", &["@both"], "did not buffer"),
        ],
    );
}

#[test]
fn a_long_job_is_checked_to_its_end_and_outlives_the_agent() {
    let program = Program::build("long.c", "mpich", "-O1");
    let sandbox = &program.sandbox;
    sandbox.write("go", "");
    program.finds(&program.run(1, "./app"), &[(MpiMismatch, "0", &["@last"], "MPI_FLOAT")]);
    for fate in [libc::SIGKILL, libc::SIGSTOP] {
        sandbox.sh("rm go ready");
        let job = sandbox.start(&format!("exec {CHECK} mpirun.mpich -n 1 ./app"));
        wait_until("the rank", || sandbox.path("ready").exists().then_some(()));
        signal(sandbox.agent(), fate);
        sandbox.write("go", "");
        let run = job.finish();
        assert_eq!((run.status, run.stdout.as_str()), (0, "done\n"), "{run}");
        // An agent that thaws has either missed nothing, or says so.
        if let Some(report) = run.report.as_ref().filter(|it| it.job.finished) {
            let is_cut = report.notes.iter().any(|it| it.contains("ended early on rank 0"));
            assert_eq!(report.findings.len(), usize::from(!is_cut), "{run}");
        }
    }
}
