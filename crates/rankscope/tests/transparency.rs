//! A job behaves as it does without us, whatever happens to our own processes.

use std::os::unix::process::ExitStatusExt;

use crate::support::{Sandbox, signal, wait_until};
use rankscope_model::Kind;

const WAITS: &str = "#include <stdio.h>\n#include <unistd.h>\n#include <signal.h>\nvolatile int count;\nvoid note(int s) { count++; }\n\
    int main(int n, char **v) {\n  signal(SIGUSR1, note); signal(SIGALRM, note); fclose(fopen(\"ready\", \"w\"));\n\
    while (access(\"go\", F_OK)) { usleep(1000); if (count) fclose(fopen(\"counted\", \"w\")); if (n > 2) raise(SIGALRM); }\n\
    printf(\"%d signals\\n\", count); fflush(stdout); fclose(fopen(\"done\", \"w\"));\n  return n == 2 ? 7 : 0;\n}\n";

fn waiting_program(flags: &str) -> Sandbox {
    let sandbox = Sandbox::with(&[]);
    sandbox.write("app.c", WAITS);
    sandbox.sh(&format!("gcc -g {flags} app.c -o app"));
    sandbox
}

fn wait_for_file(sandbox: &Sandbox, name: &str) {
    wait_until(name, || sandbox.path(name).exists().then_some(()));
}

#[test]
fn a_program_sees_the_same_signals_descriptors_and_input() {
    let sandbox = Sandbox::with(&["run/survivor.c"]);
    for flags in ["", "-static"] {
        sandbox.sh(&format!("gcc -g -O1 -pthread {flags} survivor.c -o app"));
        let under =
            |prefix: &str| sandbox.run(&format!("trap '' HUP PIPE; echo 21 | {prefix} ./app 9</dev/null"));
        let alone = under("");
        assert!(
            alone.stdout.contains("200 faults, own stack 1") && alone.stdout.contains("epoll 0"),
            "{alone}"
        );
        assert_eq!(under("rankscope run --output report.json").is_clean().stdout, alone.stdout);
        let inside = under("PMI_RANK=0 PMI_SIZE=1 MPI_LOCALNRANKS=1 rankscope run --output report.json");
        assert_eq!(inside.stdout, alone.stdout);
        assert_eq!(sandbox.final_report().findings, []);
    }
}

#[test]
fn programs_with_delicate_habits_stay_healthy() {
    let sandbox = Sandbox::with(&["run/delicate.c"]);
    sandbox.sh("gcc -g -O1 -w -pthread delicate.c -Wl,-z,now -o app && gcc -g -O1 -w -pthread -static delicate.c -o static");
    let commands = [
        "./app long_read",
        "./app small_signal_stack",
        "./app small_thread",
        "./app interrupt",
        "./app jump_out",
    ];
    for command in commands.into_iter().chain([
        "./app group_signal",
        "--trap-fp ./app blocked",
        "./static ignored_child",
    ]) {
        sandbox.rankscope(command).is_clean();
    }
}

#[test]
fn an_ignored_signal_is_not_blamed_for_a_later_failure() {
    let sandbox = waiting_program("");
    let job = sandbox.start("trap '' HUP TERM; exec rankscope run --output report.json ./app fail");
    wait_for_file(&sandbox, "ready");
    [libc::SIGHUP, libc::SIGTERM, libc::SIGUSR1].into_iter().for_each(|number| signal(job.pid(), number));
    wait_for_file(&sandbox, "counted");
    sandbox.write("go", "");
    job.finish().blames(Kind::Exit, "0");
}

#[test]
fn the_status_is_the_jobs_own() {
    let sandbox = Sandbox::with(&[]);
    assert_eq!(sandbox.rankscope("sh -c 'exit 77'").raw.code(), Some(77));
    assert_eq!(sandbox.rankscope("sh -c 'kill -USR2 $$'").raw.signal(), Some(libc::SIGUSR2));
}

#[test]
fn failures_that_a_script_handles_are_no_findings() {
    let sandbox = waiting_program("");
    let script = "grep -q x /dev/null; yes | head -1; ./absent 2>/dev/null; ./app & sleep 0.1; kill -9 $!; touch go; ./app fail || ./app";
    sandbox.rankscope(&format!("sh -c '{script}'")).is_clean();
    let script = "rm go ready; ./app & until test -e ready; do sleep 0.01; done; kill -ABRT $!; wait; true";
    sandbox.rankscope(&format!("sh -c '{script}'")).is_clean();
}

#[test]
fn a_crash_that_a_script_swallows_is_not_status_0() {
    let sandbox = Sandbox::with(&["run/nested.c"]);
    sandbox.sh("gcc -g nested.c -o app");
    let run = sandbox.rankscope("sh -c './app; ls >/dev/null; echo over'");
    run.blames(Kind::Segfault, "0")
        .at(sandbox.line_of("nested.c", "@store"))
        .says("turned this into exit status 0");
    sandbox.rankscope("env -i /bin/sh -c ./app").at(sandbox.line_of("nested.c", "@store"));
    sandbox.rankscope("sh -c 'mpirun.mpich -n 2 true; ./app; echo over'").blames(Kind::Segfault, "0");
    sandbox.rankscope("sh -c './app 2>/dev/null || /usr/bin/python3 -c pass; true'").is_clean();
}

#[test]
fn a_signal_reaches_the_job_once() {
    for target in [1, -1] {
        let sandbox = waiting_program("");
        let job = sandbox.start("exec rankscope run --output report.json ./app");
        wait_for_file(&sandbox, "ready");
        signal(target * job.pid(), libc::SIGUSR1);
        wait_for_file(&sandbox, "counted");
        // Long enough for a second copy to show; the test passes however long this takes.
        std::thread::sleep(std::time::Duration::from_millis(200));
        sandbox.write("go", "");
        assert_eq!(job.finish().is_clean().stdout, "1 signals\n");
    }
}

#[test]
fn the_death_of_the_waiter_does_not_reach_the_job() {
    let sandbox = waiting_program("");
    let job = sandbox.start("exec rankscope run --output report.json ./app");
    wait_for_file(&sandbox, "ready");
    signal(job.pid(), libc::SIGKILL);
    job.finish();
    sandbox.write("go", "");
    assert_eq!(sandbox.final_report().findings, []);
    assert_eq!(sandbox.read("stdout"), "0 signals\n");
}

#[test]
fn an_agent_that_starts_after_the_waiters_death_still_watches() {
    let sandbox = waiting_program("");
    // The agent names itself before it reads any message.
    sandbox.write(
        "late.c",
        "#include <unistd.h>\n#include <sys/syscall.h>\n\
         int prctl(int what, long a, long b, long c, long d) {\n\
           while (what == 15 && access(\"late\", F_OK)) usleep(10000);\n\
           return syscall(SYS_prctl, what, a, b, c, d);\n}\n",
    );
    sandbox.sh("gcc -shared -fPIC late.c -o late.so");
    let job = sandbox.start("LD_PRELOAD=$PWD/late.so exec rankscope run --output report.json ./app");
    wait_for_file(&sandbox, "ready");
    signal(job.pid(), libc::SIGKILL);
    job.finish();
    sandbox.write("late", "");
    let is_finished = wait_until("a report", || sandbox.report()).job.finished;
    sandbox.write("go", "");
    assert!(!is_finished);
    assert_eq!(sandbox.final_report().findings, []);
}

#[test]
fn an_agent_that_a_debugger_has_frozen_holds_nobody_for_long() {
    let sandbox = waiting_program("");
    let job = sandbox.start("exec rankscope run --output report.json ./app fail");
    wait_for_file(&sandbox, "ready");
    let agent = sandbox.agent();
    // SAFETY: no pointers. Unlike SIGSTOP, this is a stop that the agent's own timer cannot undo.
    unsafe {
        assert_eq!(libc::ptrace(libc::PTRACE_SEIZE, agent, 0, 0), 0);
        libc::ptrace(libc::PTRACE_INTERRUPT, agent, 0, 0);
    }
    sandbox.write("go", "");
    assert_eq!(job.finish().status, 7);
}

#[test]
fn a_traced_program_outlives_its_tracer() {
    for fate in [libc::SIGKILL, libc::SIGSTOP] {
        let sandbox = waiting_program("-static");
        let job = sandbox.start("exec rankscope run --output report.json ./app with signals");
        wait_for_file(&sandbox, "counted");
        signal(sandbox.agent(), fate);
        sandbox.write("go", "");
        assert_eq!(job.finish().status, 0);
    }
}

#[test]
fn ctrl_c_on_a_terminal_is_explained_in_colour() {
    let sandbox = waiting_program("");
    let typed = "(while ! test -e ready; do sleep 0.02; done; printf '\\003'; while test -e ready; do sleep 0.02; done)";
    for (variable, has_colour) in [("NO_COLOR=", true), ("NO_COLOR=1", false)] {
        let command = "test -t 0 && exec rankscope run --output report.json ./app";
        let run = sandbox.run(&format!(
            "{typed} | (TERM=xterm {variable} script -qec '{command}' /dev/null; s=$?; rm ready; exit $s)"
        ));
        run.blames(Kind::Killed, "0").says("Ctrl-C");
        assert_eq!((run.status, run.stdout.contains("\x1b[")), (130, has_colour), "{run}");
    }
}

#[test]
fn sanitizers_still_work() {
    let sandbox = Sandbox::with(&[]);
    sandbox.write(
        "app.c",
        "#include <stdlib.h>\nint main(int n, char **v) { char *p = malloc(2); p[n] = 1; free(p); }",
    );
    for compiler in ["gcc", "clang"] {
        sandbox.sh(&format!("{compiler} -g -fsanitize=address app.c -o app"));
        sandbox.rankscope("./app").is_clean();
        assert!(sandbox.rankscope("./app overflow").stderr.contains("heap-buffer-overflow"));
    }
}

#[test]
fn a_library_may_use_the_loader_before_the_probe_has_started() {
    let sandbox = Sandbox::with(&[]);
    let early = "#include <dlfcn.h>\n__attribute__((constructor)) void look(void) { dlsym(0, \"absent\"); dlsym(0, \"missing\"); }";
    sandbox.write("early.c", early);
    sandbox.write("app.c", "void look(void); int main(void) { look(); }");
    sandbox.sh("gcc -shared -fPIC early.c -ldl -o libearly.so && gcc app.c $PWD/libearly.so -o app");
    sandbox.rankscope("./app").is_clean();
}

#[test]
fn exceptions_work_in_a_library_that_was_loaded_privately() {
    let sandbox = Sandbox::with(&[]);
    sandbox.write("plugin.cpp", "extern \"C\" int work() { try { throw 5; } catch (int n) { return n; } }");
    let program = "#include <dlfcn.h>\nint main(void) { return ((int (*)(void))dlsym(dlopen(\"./plugin.so\", RTLD_NOW), \"work\"))() - 5; }";
    sandbox.write("app.c", program);
    sandbox.sh("g++ -shared -fPIC plugin.cpp -o plugin.so && gcc app.c -ldl -o app");
    sandbox.rankscope("./app").is_clean();
}

#[test]
fn the_probe_needs_nothing_newer_than_glibc_2_17() {
    let symbols = Sandbox::with(&[]).sh("rankscope run sh -c 'nm -D \"$LD_PRELOAD\"'");
    let minor = |line: &str| line.split_once("@GLIBC_2.")?.1.split('.').next()?.parse::<u32>().ok();
    assert_eq!(symbols.lines().filter_map(minor).max(), Some(17), "{symbols}");
    // A version would also name the library, and these have moved from one to another.
    let has_moved =
        |line: &&str| [" dlsym", " dlopen", " pthread_key_create"].iter().any(|name| line.contains(name));
    assert_eq!(
        symbols.lines().filter(has_moved).map(|line| line.contains('@')).collect::<Vec<_>>(),
        [false; 3]
    );
}

#[test]
fn without_ptrace_or_pidfds_the_line_is_still_named() {
    let sandbox = Sandbox::with(&["run/nested.c", "run/deny.c"]);
    sandbox.write(
        "raw.c",
        "#include <unistd.h>\nint main(int n, char **v) { usleep(1000); syscall(231, n - 1); }",
    );
    sandbox.sh("gcc -g -O2 nested.c -o app && gcc deny.c -o deny && gcc raw.c -o raw");
    for calls in ["pidfd", "ptrace"] {
        let under = |rest| sandbox.run(&format!("./deny {calls} rankscope run --output report.json {rest}"));
        under("./app").blames(Kind::Segfault, "0").at(sandbox.line_of("nested.c", "@store"));
        under("sh -c 'sleep 0.2; ls; true'").is_clean();
        // The probe does not see an exit that bypasses the C library.
        under("./raw").is_clean();
        under("./raw fails").blames(Kind::Exit, "0");
        under("sh -c 'kill -9 $$'").blames(Kind::Killed, "0");
    }
}

#[test]
fn a_program_with_another_loader_is_not_run_again_to_explain_its_failure() {
    let sandbox = Sandbox::with(&["run/loader.c"]);
    sandbox.write("app.c", "int main(void) {}");
    sandbox.sh("gcc -static -nostartfiles -fno-stack-protector loader.c -o ld-other.so; \
                gcc -fpie -pie app.c -Wl,--dynamic-linker=$PWD/ld-other.so -o app");
    assert_eq!((sandbox.rankscope("./app").status, sandbox.read("runs")), (1, "x".into()));
}

#[test]
fn at_the_limit_of_processes_the_job_runs_unwatched() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: it takes a user who has no other process");
    }
    let sandbox = Sandbox::with(&[]);
    sandbox.sh("chmod 777 . && cp \"$(command -v rankscope)\" .");
    for most in [1, 2] {
        let run = sandbox.run(&format!(
            "RANKSCOPE_CACHE=$PWD/cache setpriv --reuid 6101{most} prlimit --nproc={most} ./rankscope run echo ran"
        ));
        assert!(run.stdout == "ran\n" && run.stderr.contains("unwatched: no further process"), "{run}");
    }
}

#[test]
fn a_program_that_names_musls_loader_starts_without_the_probe() {
    let sandbox = Sandbox::with(&[]);
    sandbox.write(
        "app.c",
        "#include <stdio.h>\n#include <stdlib.h>\nint main(void) { puts(getenv(\"LD_PRELOAD\")); }",
    );
    sandbox.sh("ln -s $(ldd /bin/true | grep -o '/[^ ]*ld-linux[^ ]*') ld-musl.so.1; \
                gcc app.c -Wl,--dynamic-linker=$PWD/ld-musl.so.1 -o app");
    for job in ["./app", "env ./app"] {
        let preloaded = sandbox.sh(&format!("LD_PRELOAD=libm.so.6 rankscope run {job}"));
        assert_eq!(preloaded.trim_start_matches(':'), "libm.so.6\n");
    }
}

#[test]
fn a_32_bit_program_starts_without_a_complaint_of_its_loader() {
    let sandbox = Sandbox::with(&[]);
    sandbox.write("app.s", ".globl _start\n_start: push $0\ncall exit\n");
    sandbox.sh("as --32 app.s -o app.o && \
                ld -m elf_i386 -dynamic-linker /lib/ld-linux.so.2 app.o /lib32/libc.so.6 -o app");
    // Some kernels cannot run it.
    let alone = sandbox.run("./app");
    for job in ["./app", "env ./app"].into_iter().filter(|_| alone.status == 0) {
        let run = sandbox.run(&format!("rankscope run {job}"));
        assert!(run.status == 0 && run.stderr.is_empty(), "{run}");
    }
}
