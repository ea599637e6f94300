//! Real MPI jobs give one merged verdict, with each MPI and in both forms.

use crate::support::{Job, MPIS, Run, Sandbox, signal, wait_until};
use rankscope_model::{Confidence, Kind};

const RANKSCOPE: &str = "rankscope run --output report.json --";

struct Cluster {
    sandbox: Sandbox,
    mpi: &'static str,
    is_inside: bool,
}

impl Cluster {
    fn start(&self, ranks: u32, program: &str) -> Job<'_> {
        self.sandbox.sh("rm -f ready.* go");
        let launcher = format!("mpirun.{} -n {ranks}", self.mpi);
        let [first, second] = if self.is_inside { [&launcher, RANKSCOPE] } else { [RANKSCOPE, &launcher] };
        self.sandbox
            .start(&format!("exec env {} {first} {second} {program}", self.sandbox.read("environment")))
    }

    fn finish(&self, job: Job) -> Run {
        let mut run = job.finish();
        run.report = Some(self.sandbox.final_report());
        run
    }

    fn run(&self, ranks: u32, program: &str) -> Run {
        self.finish(self.start(ranks, program))
    }

    fn line(&self, marker: &str) -> u32 {
        self.sandbox.line_of("ranks.c", marker)
    }

    fn pid_of(&self, rank: u32) -> i32 {
        wait_until("a rank", || self.sandbox.read(&format!("ready.{rank}")).parse().ok())
    }

    /// Waits until the report on disk shows the chosen rank in its loop.
    fn wait_for_report(&self) {
        let is_there = |report: rankscope_model::Report| {
            report.stacks.iter().flat_map(|it| &it.frames).any(|it| it.function() == "wait_for_go")
        };
        wait_until("a report of the running job", || {
            self.sandbox.report().is_some_and(is_there).then_some(())
        });
    }
}

fn cluster(mpi: &'static str, is_inside: bool) -> Cluster {
    let sandbox = Sandbox::with(&["run/ranks.c"]);
    sandbox.sh(&format!("mpicc.{mpi} -g -O1 -w -fno-stack-protector ranks.c -o app"));
    Cluster { sandbox, mpi, is_inside }
}

fn clusters() -> impl Iterator<Item = Cluster> {
    MPIS.into_iter().flat_map(|mpi| [false, true].map(|is_inside| cluster(mpi, is_inside)))
}

#[test]
fn a_healthy_job_keeps_its_output() {
    for cluster in clusters() {
        let run = cluster.run(3, "./app fine 0");
        let mut lines: Vec<&str> = run.is_clean().stdout.lines().collect();
        lines.sort();
        assert_eq!(lines, ["rank 0 of 3 is done", "rank 1 of 3 is done", "rank 2 of 3 is done"]);
    }
}

#[test]
fn one_rank_is_blamed_and_the_others_are_merged() {
    for cluster in clusters() {
        let run = cluster.run(4, "./app null 2");
        run.blames(Kind::Segfault, "2").at(cluster.line("@null"));
        assert_eq!(run.ranks_in("MPI_Allreduce"), "0-1,3", "{run}");
        assert!(run.stderr.contains("rank 2 of 4 crashed"), "{run}");
    }
}

#[test]
fn the_same_fault_on_all_ranks_is_one_finding() {
    for cluster in clusters() {
        cluster.run(3, "./app all 0").blames(Kind::Segfault, "0-2").at(cluster.line("@all"));
    }
}

#[test]
fn ends_that_involve_mpi() {
    let ends = [
        ("abort", Kind::MpiAbort, "code 42"),
        ("exit", Kind::Exit, "without calling MPI_Finalize"),
        ("truncate", Kind::MpiError, "MPI_Recv: message truncated"),
        ("bad_rank", Kind::MpiError, "MPI_Send: invalid rank"),
        ("early", Kind::Segfault, "null pointer"),
        // The handler of the MPI library dies of its own backtrace.
        ("smash", Kind::Segfault, "smashed stack"),
    ];
    for cluster in MPIS.map(|mpi| cluster(mpi, false)) {
        for (mode, kind, words) in ends {
            cluster
                .run(3, &format!("./app {mode} 1"))
                .blames(kind, "1")
                .says(words)
                .at(cluster.line(&format!("@{mode}")));
        }
        cluster
            .run(3, "./app status 1")
            .blames(Kind::Exit, "1")
            .says("returned 5 from main after MPI_Finalize");
    }
}

#[test]
fn ranks_are_found_behind_wrappers() {
    for cluster in clusters() {
        // It fails a tool, sets its own LD_PRELOAD, and swallows the crash.
        let script = "grep -q absent ranks.c\nnumactl --show >/dev/null && bind='numactl --localalloc'\n\
                      $bind env LD_PRELOAD=libm.so.6 ./app \"$@\" 2>/dev/null || exit 1\n";
        cluster.sandbox.write("job.sh", script);
        cluster.run(3, "bash job.sh null 1").blames(Kind::Segfault, "1").at(cluster.line("@null"));
        cluster.run(3, "bash job.sh fine 1").is_clean();
    }
}

#[test]
fn a_wrapper_may_run_us_for_each_of_its_steps() {
    for cluster in MPIS.map(|mpi| cluster(mpi, true)) {
        let steps = format!("{RANKSCOPE} true; {RANKSCOPE} true; {RANKSCOPE} true; {RANKSCOPE} ./app null 1");
        let run =
            cluster.finish(cluster.sandbox.start(&format!("mpirun.{} -n 2 bash -c '{steps}'", cluster.mpi)));
        run.blames(Kind::Segfault, "1").says("rank 1 of 2").at(cluster.line("@null"));
    }
}

#[test]
fn an_mpmd_line_has_one_verdict() {
    for cluster in clusters() {
        cluster.sandbox.sh(&format!("mpicc.{} -g -O2 -w ranks.c -o other", cluster.mpi));
        let inner = if cluster.is_inside { RANKSCOPE } else { "" };
        let run = cluster.run(2, &format!("./app null 3 : -n 2 {inner} ./other null 3"));
        run.blames(Kind::Segfault, "3").at(cluster.line("@null"));
        assert!(run.cause().location.as_ref().unwrap().module.as_ref().unwrap().ends_with("/other"));
        assert_eq!(run.ranks_in("MPI_Allreduce"), "0-2", "{run}");
    }
}

#[test]
fn static_ranks_are_traced() {
    for cluster in clusters() {
        let program = "#include <stdlib.h>\n#include <unistd.h>\nint main(void) {\n\
                       if (atoi(getenv(\"PMI_RANK\") ?: getenv(\"OMPI_COMM_WORLD_RANK\")) != 1) return sleep(2);\n\
                       return *(volatile int *)0;\n}\n";
        cluster.sandbox.write("static.c", program);
        cluster.sandbox.sh("gcc -g -static static.c -o static");
        cluster.run(3, "sh -c './static || exit 1'").blames(Kind::Segfault, "1").at(5);
    }
}

#[test]
fn an_mpi_that_is_linked_in_statically() {
    let cluster = cluster("mpich", false);
    cluster.sandbox.sh("gcc -g -O1 -w $(pkg-config --cflags mpich) ranks.c -l:libmpich.a -l:libucp.so.0 -l:libucs.so.0 -l:libhwloc.so.15 -lm -o app");
    cluster.run(3, "./app fine 1").is_clean();
    for (mode, kind) in [
        ("null", Kind::Segfault),
        ("abort", Kind::MpiAbort),
        ("exit", Kind::Exit),
        ("truncate", Kind::MpiError),
    ] {
        let run = cluster.run(3, &format!("./app {mode} 1"));
        run.blames(kind, "1").at(cluster.line(&format!("@{mode}")));
        assert!(!run.cause().summary.contains("MPI_Init"), "{run}");
        assert!(mode != "null" || run.stderr.contains("ranks 0,2 were waiting in MPI_Allreduce"), "{run}");
    }
}

#[test]
fn the_launcher_of_another_mpi_is_named() {
    for (library, launcher) in [(MPIS[0], MPIS[1]), (MPIS[1], MPIS[0])] {
        let run = Cluster { mpi: launcher, ..cluster(library, false) }.run(2, "./app fine 0");
        run.blames(Kind::LaunchFailure, "0-1").says("every process is rank 0 of 1").says("libmpi");
        assert!(run.stdout.contains("rank 0 of 1 is done"));
    }
}

#[test]
fn a_missing_program_is_named() {
    for cluster in MPIS.map(|mpi| cluster(mpi, false)) {
        let run = cluster.run(2, "./absent");
        assert_eq!(run.says("./absent does not exist").cause().kind, Kind::LaunchFailure);
    }
}

#[test]
fn signal_9_is_not_called_out_of_memory_without_a_reason() {
    for cluster in clusters() {
        let job = cluster.start(3, "./app wait 1");
        (0..3).for_each(|rank| _ = cluster.pid_of(rank));
        signal(cluster.pid_of(1), libc::SIGKILL);
        let run = cluster.finish(job);
        run.blames(Kind::Killed, "1").says("nothing points to a lack of memory");
        // Without the probe in it, Hydra kills the others unannounced.
        if !(cluster.is_inside && cluster.mpi == "mpich") {
            assert_eq!(run.ranks_in("main"), "0,2", "{run}");
        }
    }
}

#[test]
fn signal_9_at_the_limit_names_the_line_that_holds_the_memory() {
    for cluster in clusters() {
        cluster.sandbox.write("environment", "SLURM_MEM_PER_NODE=300");
        let job = cluster.start(3, "./app wait_fat 1");
        cluster.sandbox.write("go", "");
        let is_sampled = |report: rankscope_model::Report| {
            report.job.memory.iter().flat_map(|it| &it.samples).any(|it| it.bytes > 280 << 20)
        };
        cluster.pid_of(3);
        wait_until("a sample", || cluster.sandbox.report().is_some_and(is_sampled).then_some(()));
        // The victim need not be the rank that grew.
        signal(cluster.pid_of(2), libc::SIGKILL);
        let run = cluster.finish(job);
        run.blames(Kind::OutOfMemory, "1")
            .at(cluster.line("@fat"))
            .says("rank 2 was killed")
            .says("limit is 300 MB (SLURM_MEM_PER_NODE)");
        assert_eq!((run.cause().confidence, run.cause().memory.len()), (Confidence::Likely, 2));
    }
}

#[test]
fn sigterm_from_a_scheduler_shows_where_every_rank_was() {
    for cluster in clusters() {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
        cluster.sandbox.write("environment", &format!("SLURM_JOB_ID=7 SLURM_JOB_END_TIME={now}"));
        let job = cluster.start(3, "./app wait 1");
        cluster.wait_for_report();
        // As Slurm does: every process of the job, not just the first.
        [cluster.pid_of(0), job.pid()].into_iter().for_each(|pid| signal(pid, libc::SIGTERM));
        let run = cluster.finish(job);
        assert_eq!(run.says("Slurm time limit").cause().kind, Kind::TimeLimit);
        assert_eq!(
            (run.ranks_in("wait_for_go"), run.ranks_in("MPI_Allreduce")),
            ("1".into(), "0,2".into()),
            "{run}"
        );
        assert_eq!(run.report().findings.len(), 1);
    }
}

#[test]
fn sigterm_for_one_rank_is_not_the_time_limit() {
    for cluster in clusters() {
        cluster.sandbox.write("environment", "SLURM_JOB_ID=7");
        let job = cluster.start(3, "./app wait 1");
        (0..3).for_each(|rank| _ = cluster.pid_of(rank));
        signal(cluster.pid_of(2), libc::SIGTERM);
        cluster.finish(job).blames(Kind::Killed, "2").says("SIGTERM by");
    }
}

#[test]
fn a_rank_that_never_joined_is_the_cause_of_a_time_limit() {
    let cluster = cluster(MPIS[1], false);
    let job = cluster.start(3, "./app skip 1");
    let is_starting = |it: rankscope_model::Report| {
        it.stacks.iter().flat_map(|it| &it.frames).any(|it| it.function() == "MPI_Init")
    };
    wait_until("the others to wait", || cluster.sandbox.report().is_some_and(is_starting).then_some(()));
    signal(job.pid(), libc::SIGTERM);
    cluster.finish(job).blames(Kind::Exit, "1").at(cluster.line("@skip")).says("without calling MPI_Init");
}

#[test]
fn a_job_that_handles_sigterm_and_ends_well_has_no_finding() {
    let cluster = cluster(MPIS[0], false);
    let job = cluster.start(2, "./app checkpoint 1");
    signal(cluster.pid_of(1), libc::SIGTERM);
    cluster.finish(job).is_clean();
}

#[test]
fn a_kill_of_everything_leaves_the_last_known_state() {
    let cluster = cluster(MPIS[1], false);
    let job = cluster.start(2, "./app wait 1");
    cluster.wait_for_report();
    signal(cluster.sandbox.agent(), libc::SIGKILL);
    signal(cluster.pid_of(1), libc::SIGKILL);
    drop(job);
    std::fs::rename(cluster.sandbox.path("report.json"), cluster.sandbox.path("last.json")).unwrap();
    let shown = cluster.sandbox.sh("rankscope report last.json");
    assert!(shown.contains("was still running") && shown.contains("in wait_for_go"), "{shown}");
}

#[test]
fn the_job_outlives_a_killed_or_stopped_agent() {
    for cluster in clusters() {
        for (fate, mode, status_is_zero) in [
            (libc::SIGKILL, "wait", true),
            (libc::SIGSTOP, "wait", true),
            (libc::SIGKILL, "wait_null", false),
        ] {
            let job = cluster.start(2, &format!("./app {mode} 1"));
            cluster.pid_of(1);
            signal(cluster.sandbox.agent(), fate);
            cluster.sandbox.write("go", "");
            let run = job.finish();
            assert_eq!(
                (run.status == 0, run.stdout.matches("is done").count() == 2),
                (status_is_zero, status_is_zero),
                "{run}"
            );
        }
    }
}

#[test]
fn each_launch_of_a_script_is_watched() {
    let cluster = cluster(MPIS[1], false);
    let run = cluster
        .sandbox
        .rankscope("sh -c 'mpirun.mpich -n 3 ./app fine 0; mpirun.mpich -n 2 ./app null 1; true'");
    run.blames(Kind::Segfault, "1").says("rank 1 of 2");
}

#[test]
fn a_failure_comes_before_the_signal_that_later_ends_its_script() {
    let sandbox = Sandbox::with(&[]);
    sandbox.write("app.c", "int main(void) { return *(volatile int *)0; }");
    sandbox.write("job.sh", "mpirun.mpich -n 1 ./app; touch ready; exec sleep 100");
    sandbox.sh("cc -g app.c -o app");
    let job = sandbox.start(&format!("exec {RANKSCOPE} sh job.sh"));
    wait_until("the script", || sandbox.path("ready").exists().then_some(()));
    signal(job.pid(), libc::SIGTERM);
    let run = job.finish();
    assert_eq!(run.cause().kind, Kind::Segfault, "{run}");
}

#[test]
fn a_stripped_program_is_explained_by_its_library_and_its_own_words() {
    let (program, library) = (Sandbox::with(&["run/thin.c"]), Sandbox::with(&["run/thin.c"]));
    library.sh("mpicc.mpich -DLIBRARY -shared -fPIC thin.c -o libcode.so");
    program.sh(&format!("mpicc.mpich -s thin.c {} -o app", library.path("libcode.so").display()));
    let run = program.rankscope("mpirun.mpich -n 3 ./app error");
    run.blames(Kind::Exit, "0-2").says("it had written \"ERROR: no atoms are left\"");
    assert!(run.stderr.contains("\n\n  give_up+") && run.stderr.contains("called from simulate+"), "{run}");
    program.rankscope("mpirun.mpich -n 3 ./app kill").blames(Kind::Killed, "1").says("that it sent itself");
    let stuck = program.rankscope("mpirun.mpich -n 3 ./app stuck");
    stuck.blames(Kind::Deadlock, "1").says("MPI_CHAR) at send_to_nobody+").says("MPI_Barrier at simulate+");
    stuck.says("check that each send has a receive");
    assert!(!stuck.stderr.contains("MPI_Sendrecv"), "{stuck}");
}
