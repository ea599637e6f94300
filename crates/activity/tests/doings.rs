//! What a thread that needs no other is doing.

mod support;

use rankscope_model::Finding;
use support::{Program, matches};

#[track_caller]
fn assert_says(finding: &Finding, pattern: &str) {
    assert!(finding.evidence.iter().any(|it| matches(it, pattern)), "{pattern}: {:#?}", finding.evidence);
}

fn line(finding: &Finding) -> Option<u32> {
    finding.location.as_ref()?.line
}

#[test]
fn a_blocked_thread_says_on_what() {
    let program = Program::build("blocked.c", "gcc -O0 -D_GNU_SOURCE").printing("attempts * 2");
    let finding = |case: &str, doing: &str| {
        program.start(&format!("./app {case}")).finding(&[&format!("Nobody: {doing}")])
    };
    let fifo = finding("fifo", "is blocked opening the named pipe monitor.fifo");
    assert_says(&fifo, "*waits for a reader*");
    assert_eq!(line(&fifo), program.line_of("@fifo"));
    let values: Vec<_> = fifo.variables.iter().map(|it| (&*it.name, &*it.value)).collect();
    assert_eq!(values, [("attempts", "7"), ("attempts * 2", "14")]);
    assert!(fifo.source.unwrap().lines.concat().contains("O_WRONLY"));
    let (mut writer, writes) = (program.start("./app pipe"), ["Nobody: is blocked writing to a pipe"]);
    writer.glance_until(&writes);
    assert_says(&writer.finding(&writes), "the pipe is full; *`sleep` (pid *)");
    // A stop would have made the write return.
    writer.glance_until(&writes);
    let socket = finding("socket", "is blocked reading from a socket to 127.0.0.1:* (TCP)");
    assert_says(&socket, "the socket's other end belongs to *");
    let pair = finding("pair", "is blocked reading from a socket on this host");
    assert_says(&pair, "the socket's other end belongs to `sleep` (pid *)");
    finding("accept", "is blocked waiting for a connection to a socket at 127.0.0.1:* (TCP)");
    finding("input", "is blocked reading from standard input (a pipe)");
    finding("terminal", "is blocked reading from the terminal /dev/pts/*");
    finding("lock", "is blocked waiting for a lock on the file */results.lock, which `app` (pid *) holds");
    finding("poll", "is blocked polling the named pipe */monitor.fifo");
    finding("child", "waits for its child process `sleep` (pid *)");
    finding("sleep", "is sleeping for 10 min 0 s");
    finding("pause", "waits for a signal");
}

#[test]
fn a_thread_that_cannot_be_stopped_still_has_its_line() {
    let program = Program::build("blocked.c", "gcc -O0 -D_GNU_SOURCE");
    let finding = program.start("./app vfork").finding(&["Nobody: waits for its child process `app`*"]);
    assert_eq!(finding.location.unwrap().function.as_deref(), Some("main"));
}

#[test]
fn a_stopped_process_stays_stopped() {
    let program = Program::build("blocked.c", "gcc -O0 -D_GNU_SOURCE");
    let mut process = program.start("./app stop");
    assert!(line(&process.finding(&["Nobody: is stopped by a signal"])).is_some());
    process.glance_until(&["Nobody: is stopped by a signal"]);
}

/// A loaded machine may give the thread too little time for one round, so a look may be repeated.
#[track_caller]
fn check_loop(program: &Program, command: &str, marker: &str, evidence: &[&str]) {
    let mut process = program.start(command);
    let is_right = |finding: &Finding| {
        let says = |pattern: &&str| finding.evidence.iter().any(|it| matches(it, pattern));
        line(finding) == program.line_of(marker) && evidence.iter().all(says)
    };
    let mut finding = process.finding(&["Nobody: is looping"]);
    for _ in 0..3 {
        if !is_right(&finding) {
            finding = process.finding(&["Nobody: is looping"]);
        }
    }
    assert!(is_right(&finding), "{command}: {:?} {:#?}", finding.location, finding.evidence);
}

const SOLVER: [&str; 2] = ["still changing: sweeps (* to *)", "not changing: * = 0.25*"];
const POLLER: [&str; 2] = ["still changing: tries (* to *)", "within the loop it is sleeping*"];

#[test]
fn the_loop_that_does_not_end_is_found_in_c() {
    for compiler in ["gcc -O0", "gcc -O2", "clang -O2"] {
        let program = Program::build("loops.c", compiler);
        check_loop(&program, "./app solve", "@solve", &SOLVER[..if compiler.ends_with('0') { 2 } else { 1 }]);
        check_loop(&program, "./app nested", "@nested", &["not changing: floor_of_error = 0.25*"]);
        check_loop(&program, "./app await", "@await", &POLLER);
        check_loop(&program, "./app ring", "@ring", &["*hops (* to *)*"]);
        let slow =
            program.start("./app slow").finding(&["Nobody: is sleeping for 10 min 0 s, inside a loop"]);
        assert_eq!(slow.related[0].location.line, program.line_of("@await"));
    }
}

#[test]
fn the_loop_that_does_not_end_is_found_in_fortran() {
    check_loop(
        &Program::build("loops.f90", "gfortran -O0"),
        "./app",
        "@solve",
        &["still changing: *sweeps*", SOLVER[1]],
    );
}

#[test]
fn the_loop_that_does_not_end_is_found_in_python() {
    let program = Program::build("loops.py", "");
    check_loop(&program, "/usr/bin/python3 loops.py solve", "@solve", &SOLVER);
    check_loop(&program, "/usr/bin/python3 loops.py await", "@await", &POLLER);
}

/// Makes a system call fail in the calling thread, as it does at a site that forbids it.
fn forbid(call: libc::c_long) {
    use libc::*;
    let step = |code: u32, k: u32, jf: u8| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, call as u32, 1),
        step(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM as u32, 0),
        step(BPF_RET | BPF_K, SECCOMP_RET_ALLOW, 0),
    ];
    let filter = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: `filter` describes `steps`, and the kernel copies both.
    unsafe {
        assert_eq!(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &raw const filter), 0);
    }
}

#[test]
fn loops_are_found_without_ptrace_or_without_perf_events() {
    for call in [libc::SYS_ptrace, libc::SYS_perf_event_open] {
        let check = move || {
            let program = Program::build("loops.c", "gcc -O0");
            forbid(call);
            check_loop(&program, "./app solve", "@solve", &SOLVER);
            check_loop(&program, "./app nested", "@nested", &[]);
            check_loop(&program, "./app await", "@await", &POLLER);
        };
        std::thread::spawn(check).join().unwrap();
    }
}
