//! Jobs at a site that forbids ptrace, and ranks in containers.

use crate::support::{Run, Sandbox};
use rankscope_model::Kind;

const NO_PTRACE: &str = "./forbid ptrace";
const NO_READING: &str = "./forbid all";
const FATAL: &str = "./forbid kill";
const YAMA: &str = "env LD_PRELOAD=$PWD/yama.so ./forbid all";
const RANKS: &str = "mpirun.openmpi -n 3";
/// Ranks in different user namespaces may not read each other.
const NO_COPYING: &str = "export OMPI_MCA_btl_vader_single_copy_mechanism=none";

fn site(programs: &[&str], build: &str) -> Sandbox {
    let sandbox = Sandbox::with(&[&["restricted/forbid.c", "restricted/yama.c"], programs].concat());
    sandbox.sh(&format!("gcc forbid.c -o forbid && gcc -shared -fPIC yama.c -o yama.so && {build}"));
    sandbox
}

fn site_with_ranks() -> Sandbox {
    site(&["restricted/ranks.c"], "mpicc.openmpi -g -pthread ranks.c -o app")
}

/// The program and its source are where it was built only inside the container.
fn site_with_image() -> Sandbox {
    let build = "mkdir image inside && cp ranks.c image && sh container.sh mpicc.openmpi -g -pthread \
                 $PWD/inside/ranks.c -o inside/app";
    site(&["restricted/ranks.c", "restricted/container.sh"], build)
}

fn under(sandbox: &Sandbox, restriction: &str, rest: &str) -> Run {
    sandbox.run(&format!("{NO_COPYING}; exec {restriction} rankscope run --output report.json {rest}"))
}

#[track_caller]
fn assert_whole_crash(sandbox: &Sandbox, run: &Run) {
    run.blames(Kind::Segfault, "1").at(sandbox.line_of("ranks.c", "@crash"));
    assert!(run.cause().variables.iter().any(|it| it.name == "cell" && it.value == "41"), "{run}");
    assert!(run.stderr.contains("cells[cell] = 1;"), "{run}");
    assert_eq!([run.ranks_in("receive"), run.ranks_in("relax")], ["0", "2"], "{run}");
    assert!(run.report().missing.is_empty() && !run.report().mpi.waiters.is_empty(), "{run}");
}

#[test]
fn a_crash_keeps_its_values_and_the_other_ranks_their_stacks() {
    let sandbox = site_with_ranks();
    for restriction in ["", NO_PTRACE, NO_READING, FATAL, YAMA] {
        let run = under(&sandbox, restriction, &format!("-- {RANKS} ./app crash"));
        assert_whole_crash(&sandbox, &run);
        let note = run.report().notes.iter().find(|it| it.contains("a seccomp filter refuses it"));
        assert_eq!(note.is_some(), !restriction.is_empty(), "{run}");
        assert_eq!(
            note.is_some_and(|it| it.contains("deadlock among threads")),
            restriction == YAMA,
            "{run}"
        );
    }
}

#[test]
fn deadlocks_and_loops_are_found_without_ptrace() {
    let sandbox = site_with_ranks();
    for restriction in [NO_READING, YAMA] {
        let run = under(&sandbox, restriction, &format!("-- {RANKS} ./app ring"));
        run.blames(Kind::Deadlock, "0-1").at(sandbox.line_of("ranks.c", "@receive"));
        assert_eq!(run.ranks_in("receive"), "0-2", "{run}");
        let run = under(&sandbox, restriction, &format!("--hang-after 2 -- {RANKS} ./app loop"));
        run.blames(Kind::Hang, "1").says("sweeps");
    }
    let run = under(&sandbox, YAMA, &format!("--hang-after 2 -- {RANKS} ./app pipe"));
    run.blames(Kind::Hang, "1").says("monitor.fifo");
    let run = under(&sandbox, YAMA, &format!("--hang-after 2 -- {RANKS} ./app lock"));
    assert_eq!(run.says("mesh_lock").cause().ranks.to_string(), "1", "{run}");
    under(&sandbox, NO_READING, &format!("-- {RANKS} ./app lock"))
        .blames(Kind::Deadlock, "1")
        .says("mesh_lock");
}

#[test]
fn a_job_that_goes_on_after_a_look_has_not_noticed_it() {
    let sandbox = site(&["restricted/patient.c"], "gcc -g -pthread patient.c -o app");
    for restriction in [NO_PTRACE, FATAL, YAMA] {
        let run = under(&sandbox, restriction, "./app");
        assert_eq!((run.status, run.stdout.as_str()), (0, "1 of its own\n"), "{run}");
    }
}

#[test]
fn a_rank_that_cannot_be_asked_is_named_with_the_reason() {
    let sandbox = site_with_ranks();
    let run = under(&sandbox, YAMA, &format!("-- {RANKS} sh -c \"trap '' SYS; exec ./app abort\""));
    run.blames(Kind::Abort, "1").at(sandbox.line_of("ranks.c", "@abort"));
    assert!(run.report().missing.iter().any(|it| it.reason.contains("it ignores SIGSYS")), "{run}");
}

#[test]
fn a_crash_in_a_container_is_read_through_its_root() {
    let sandbox = site_with_image();
    for restriction in ["", YAMA] {
        let run = under(&sandbox, restriction, &format!("-- {RANKS} sh container.sh inside/app crash"));
        assert_whole_crash(&sandbox, &run);
        assert!(!run.cause().summary.contains("thread"), "{run}");
    }
}

#[test]
fn a_program_without_mpi_is_blamed_and_not_its_container() {
    let sandbox =
        site(&[], "echo 'int main(void) { return *(volatile int *)0; }' > null.c && gcc -g null.c -o app");
    under(&sandbox, "", "unshare --map-root-user --pid --fork --mount-proc ./app")
        .blames(Kind::Segfault, "0")
        .at(1);
}

#[test]
fn deadlocks_and_loops_are_found_in_containers() {
    let sandbox = site_with_image();
    let job = |options, case| {
        under(&sandbox, "", &format!("{options} -- {RANKS} sh container.sh inside/app {case}"))
    };
    job("", "ring").blames(Kind::Deadlock, "0-1").at(sandbox.line_of("ranks.c", "@receive"));
    job("", "lock").blames(Kind::Deadlock, "1").says("mesh_lock");
    job("--hang-after 2", "loop").blames(Kind::Hang, "1").says("sweeps");
}
