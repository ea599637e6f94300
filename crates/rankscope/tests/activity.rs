//! Deadlocks and hangs among the threads of a rank, and correct programs that only look like them.

use crate::support::{MPIS, Run, Sandbox};
use rankscope_model::Kind;

/// The library's own tests go through all the cases of these programs.
fn of_library(file: &str) -> String {
    format!("../../../activity/tests/programs/{file}")
}

/// Most of the time is spent waiting, so all jobs run at once, each in a folder of its own.
fn run_all<const N: usize>(file: &str, build: &str, jobs: [&str; N]) -> (Sandbox, [Run; N]) {
    let built = Sandbox::with(&[file]);
    built.sh(build);
    let folder = built.path("");
    let run = |job: &str| Sandbox::with(&[]).rankscope(&job.replace("./", &folder.to_string_lossy()));
    let runs = std::thread::scope(|scope| {
        jobs.map(|job| scope.spawn(move || run(job))).map(|it| it.join().unwrap())
    });
    (built, runs)
}

#[test]
fn deadlocks_of_threads_end_the_job_unasked() {
    let jobs = ["./app order", "./app condition", "./app exited", "./app spin", "./app handler"];
    let (built, runs) = run_all(&of_library("locks.c"), "gcc -g -pthread locks.c -o app", jobs);
    for run in &runs {
        assert_eq!(run.blames(Kind::Deadlock, "0").status, 124, "{run}");
    }
    let [order, condition, exited, spin, handler] = runs;
    order.says("mesh_lock").says("locks[3]").at(built.line_of("locks.c", "@take"));
    condition.says("self->queue.filled");
    exited.says("has exited");
    spin.says("the spin lock spinner");
    handler.says("signal handler");
}

#[test]
fn deadlocks_of_openmp_are_proven_in_both_runtimes() {
    let build = "gcc -g -fopenmp openmp.c -o gnu && clang -g -fopenmp openmp.c -o llvm";
    for run in run_all(&of_library("openmp.c"), build, ["./gnu nested", "./llvm nested"]).1 {
        run.blames(Kind::Deadlock, "0").says("the OpenMP lock tree_lock");
    }
}

#[test]
fn deadlocks_of_python_are_proven() {
    let jobs = ["lock", "gil", "queue"].map(|case| format!("/usr/bin/python3 ./waits.py {case}"));
    let (_built, [lock, gil, queue]) =
        run_all(&of_library("waits.py"), "true", jobs.each_ref().map(|it| &**it));
    lock.blames(Kind::Deadlock, "0").says("the lock second");
    gil.blames(Kind::Deadlock, "0").says("GIL");
    queue.blames(Kind::Deadlock, "0").says("Queue.get");
}

#[test]
fn a_hang_is_explained_by_its_loop_or_its_file() {
    let jobs = ["--hang-after 1 --print step ./app solve"];
    let (built, [run]) = run_all(&of_library("loops.c"), "gcc -g loops.c -o app", jobs);
    run.blames(Kind::Hang, "0").at(built.line_of("loops.c", "@solve")).says("still changing: sweeps");
    assert!(run.cause().variables.iter().any(|it| (&*it.name, &*it.value) == ("step", "3")), "{run}");
    let jobs = ["--hang-after 1 ./app fifo", "--hang-after 1 ./app stop", "--hang-after 1 ./app pipe"];
    let (built, [fifo, stop, pipe]) =
        run_all(&of_library("blocked.c"), "gcc -g -D_GNU_SOURCE blocked.c -o app", jobs);
    fifo.blames(Kind::Hang, "0").at(built.line_of("blocked.c", "@fifo")).says("the named pipe monitor.fifo");
    pipe.blames(Kind::Hang, "0").says("writing to a pipe");
    stop.blames(Kind::Hang, "0").says("stopped by a signal");
}

#[test]
fn a_loop_without_debug_info_is_not_put_on_the_line_that_calls_it() {
    let sandbox = Sandbox::with(&[]);
    sandbox.write("settle.c", "void settle(int n) { for (volatile int i = 0; i < n; i += 0) {} }\n");
    sandbox.write("main.c", "void settle(int);\nint main(void) {\n  int steps = 7;\n  settle(steps);\n}\n");
    sandbox.sh("gcc -c settle.c && gcc -g main.c settle.o -o app");
    let run = sandbox.rankscope("--hang-after 1 ./app");
    run.blames(Kind::Hang, "0").at(4);
    assert!(run.cause().source.is_some() && !run.stderr.contains("this loop"), "{run}");
    // Only breakpoints of the processor show a loop that has no source.
    if run.cause().summary.contains("looping") {
        run.says("a loop at settle+");
    }
}

#[test]
fn the_threads_of_mpi_neither_hide_a_deadlock_nor_make_one() {
    for mpi in MPIS {
        let jobs = ["join", "semaphore", "late"].map(|case| format!("mpirun.{mpi} -n 2 ./app {case}"));
        let build = format!("mpicc.{mpi} -g -pthread hybrid.c -o app");
        let (built, [join, semaphore, late]) =
            run_all("activity/hybrid.c", &build, jobs.each_ref().map(|it| &**it));
        join.blames(Kind::Deadlock, "1").says("halo_lock");
        semaphore.blames(Kind::Deadlock, "1").says("packed").at(built.line_of("hybrid.c", "@semaphore"));
        late.is_clean();
    }
}

#[test]
fn long_waits_that_end_are_left_alone() {
    let build = "gcc -g -fopenmp patient.c -o app && clang -g -fopenmp patient.c -o llvm";
    let jobs = [
        "./app alarm",
        "./app child",
        "./app timer",
        "./app aio",
        "./app shared",
        "./app gate",
        "./app handover",
        "./app unlock",
        "./app critical",
        "./llvm critical",
    ];
    run_all("activity/patient.c", build, jobs).1.iter().for_each(|run| _ = run.is_clean());
}

#[test]
fn long_waits_of_python_that_end_are_left_alone() {
    let jobs =
        ["alarm", "pool", "gil", "process"].map(|case| format!("/usr/bin/python3 ./patient.py {case}"));
    let runs = run_all("activity/patient.py", "true", jobs.each_ref().map(|it| &**it)).1;
    runs.iter().for_each(|run| _ = run.is_clean());
}
