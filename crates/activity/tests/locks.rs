//! Who needs whom, in real programs that are stuck or only look it.

mod support;

use support::Program;

const LOCAL_MPI: &str =
    "env OMPI_MCA_pml=ob1 OMPI_MCA_btl=self OMPI_MCA_ess_singleton_isolated=1 UCX_TLS=self,sm TMPDIR=.";
const JOINS: &str = "T1: waits for thread T1 to end";
const AT_BARRIER: &str = "AnyThread: waits at an OpenMP barrier";

#[test]
fn every_kind_of_mutex_names_its_holder() {
    for compiler in ["gcc -O0", "clang -O2", "gcc -O1 -static"] {
        let program = Program::build("locks.c", compiler);
        let wants_mesh = "T0: waits for the mutex mesh_lock, which the main thread holds";
        for flavour in ["normal", "recursive", "checking", "robust", "shared"] {
            let wants_element = "T1: waits for the mutex locks[3], which thread T1 holds";
            program.start(&format!("./app order {flavour}")).check(true, &[wants_element, wants_mesh]);
        }
        let threads = program.start("./app join inheriting").check(true, &[JOINS, wants_mesh]);
        let place = &threads[1].frames[rankscope_model::frame::user_frame(&threads[1].frames).unwrap()];
        assert_eq!((place.location.line, place.guessed), (program.line_of("@take"), false));
    }
}

#[test]
fn the_other_waits_of_the_c_library_are_told_apart() {
    let program = Program::build("locks.c", "gcc -O0");
    let joined =
        |case: &str, other: &str| program.start(&format!("./app {case}")).check(true, &[JOINS, other]);
    joined("member", "T0: waits for the mutex server->queue.lock, which the main thread holds");
    joined("reader", "T0: waits to read under the read-write lock table_lock, which the main thread holds");
    joined("writer", "T0: waits to write under the read-write lock table_lock, which the main thread holds");
    joined("readers", "AnyThread: waits to write under the read-write lock table_lock");
    joined("stream", "T0: waits for the C library's lock on stdout, which the main thread holds");
    joined("spin", "AnyThread: waits for the spin lock spinner");
    joined("condition", "AnyThread: waits on the condition variable self->queue.filled");
    let check = |case: &str, patterns: &[&str]| program.start(&format!("./app {case}")).check(true, patterns);
    check("barrier", &["AnyThread: waits at the barrier three"; 2]);
    check("loader", &["T1: waits for the dynamic loader's lock, which thread T1 holds", "T0: *mesh_lock*"]);
    check("once", &["AnyThread: waits for the one-time initialisation under once"]);
    check("semaphore", &["AnyThread: waits on the semaphore ready"]);
    check("posted", &["AnyThreadOrSignal: waits on the semaphore ready"]);
    check("exited", &["Gone: waits for the mutex mesh_lock, whose holder, thread *, has exited"]);
    check("orphan", &["Helper: has ended", "AnyThread: waits on the condition variable *"]);
    check("handler", &["T0: waits for the mutex mesh_lock, which it holds itself, inside a signal handler"]);
}

#[test]
fn a_wait_that_time_or_another_process_can_end_needs_nobody() {
    let program = Program::build("locks.c", "gcc -O0");
    let check =
        |case: &str, patterns: &[&str]| program.start(&format!("./app {case}")).check(false, patterns);
    check(
        "timed",
        &[JOINS, "Nobody: waits for the mutex mesh_lock with a timeout, which the main thread holds"],
    );
    check("sleeper", &["T1: waits for the mutex mesh_lock, which thread T1 holds", "Nobody: is sleeping *"]);
    check("child", &["Nobody: waits for the mutex *, which `app` (pid *) holds"]);
}

#[test]
fn the_waits_of_cpp_have_their_own_names() {
    let program = Program::build("library.cpp", "g++ -O0 -std=c++20");
    let check = |case: &str, patterns: &[&str]| program.start(&format!("./app {case}")).check(true, patterns);
    check("mutex", &[JOINS, "T0: waits for the mutex tiles[2].guard, which the main thread holds"]);
    check(
        "shared",
        &[JOINS, "T0: waits to read under the read-write lock layout, which the main thread holds"],
    );
    check("future", &["AnyThread: waits for * future*"]);
    check("latch", &["AnyThread: waits on the latch arrived"]);
    check("static", &["*", "AnyThread: waits for the initialisation of the static variable table_size*size"]);
}

#[test]
fn gnu_openmp_shows_locks_barriers_and_idle_threads() {
    let program = Program::build("openmp.c", "gcc -O1 -fopenmp");
    let start = |case: &str| program.start(&format!("./app {case}"));
    let wants = |lock: &str| format!("AnyThread: waits for the OpenMP lock {lock}");
    start("order").check(true, &[&wants("column_lock"), &wants("row_lock")]);
    start("nested").check(true, &[AT_BARRIER, &wants("tree_lock")]);
    let threads = start("critical").check(true, &["AnyThread: *"; 2]);
    assert!(support::describe(&threads).concat().contains("to enter the OpenMP critical section update"));
    start("left").check(true, &["AnyThread: *log_lock, which thread T1 holds", "Helper: waits for work"]);
    start("slow").check(false, &[AT_BARRIER, "Nobody: is sleeping *"]);
    start("idle").check(false, &["Nobody: is sleeping *", "Helper: waits for work"]);
}

#[test]
fn llvm_openmp_shows_locks_barriers_and_idle_threads() {
    let program = Program::build("openmp.c", "clang -O1 -fopenmp");
    let start = |case: &str| program.start(&format!("./app {case}"));
    start("slow").check(false, &[AT_BARRIER, "Nobody: is sleeping *"]);
    start("idle").check(false, &["Nobody: is sleeping *", "Helper: waits for work"]);
    start("order").check(true, &["AnyThread: waits for an OpenMP lock"; 2]);
    start("nested").check(true, &[AT_BARRIER, "AnyThread: waits for the OpenMP lock tree_lock"]);
    start("critical").check(true, &["AnyThread: *OpenMP*"; 2]);
}

#[test]
fn recursive_output_in_fortran_waits_for_itself() {
    let program = Program::build("units.f90", "gfortran -O0");
    let patterns = ["T0: waits for the lock of a Fortran I/O unit, which it holds itself"];
    let mut process = program.start("./app");
    process.check(true, &patterns);
    let finding = process.finding(&patterns);
    assert_eq!(finding.location.unwrap().line, program.line_of("@inner"));
    assert!(finding.advice[0].contains("recursive I/O"));
}

#[test]
fn python_shows_its_locks_and_its_gil() {
    let program = Program::build("waits.py", "");
    let pythons = std::env::var("RANKSCOPE_TEST_PYTHONS").unwrap_or_default();
    for python in pythons.split(':').filter(|it| !it.is_empty()).chain(["/usr/bin/python3"]) {
        let start = |case: &str| program.start(&format!("{python} -S waits.py {case}"));
        let crossed = [
            "Nobody: is sleeping *",
            "T2: waits for the lock second (at 0x*), which thread T2 holds",
            "T1: waits for the lock second (at 0x*), which thread T1 holds",
        ];
        start("lock").check(true, &crossed);
        start("rlock").check(true, &crossed);
        start("join").check(true, &[JOINS, "T0: waits for the lock results, which the main thread holds"]);
        let gil = [
            "T1: waits for a mutex, which thread T1 holds",
            "T0: waits for Python's GIL, which the main thread holds",
        ];
        start("gil").check(true, &gil);
        start("queue").check(true, &["AnyThread: waits on a condition variable in *get"]);
        start("interruptible").check(true, &["AnyThreadOrSignal: waits on a condition variable in *wait"]);
        start("released").check(false, &["AnyThread: waits for the lock guard", "Nobody: *with a timeout"]);
    }
}

#[test]
fn the_threads_of_mpi_are_helpers() {
    for mpi in ["openmpi", "mpich"] {
        let program = Program::build("ranks.c", &format!("mpicc.{mpi}"));
        let threads = program.start(&format!("{LOCAL_MPI} ./app")).glance_when_suspected();
        assert!(support::matches(&threads[0], "AnyThread*: waits on the semaphore ready"), "{threads:#?}");
        assert!(threads.len() > 1 && threads[1..].iter().all(|it| it.starts_with("Helper")), "{threads:#?}");
    }
}

#[test]
fn threads_that_get_their_locks_are_never_suspected() {
    for compiler in ["gcc -O1 -fopenmp", "clang -O1 -fopenmp"] {
        let program = Program::build("healthy.c", compiler);
        for case in ["mutex", "spin", "openmp", "relay", "churn"] {
            program.start(&format!("./app {case}")).is_never_suspected(100);
        }
    }
}
