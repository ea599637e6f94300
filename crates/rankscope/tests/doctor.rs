//! `rankscope doctor`, with abilities that are really taken away.

use crate::support::{MPIS, Run, Sandbox};

/// Everything that a trial may write to is below `home`.
const HOME: &str = "mkdir -p home/tmp; unset RANKSCOPE_CACHE XDG_CACHE_HOME XDG_CONFIG_HOME; \
                    export HOME=$PWD/home TMPDIR=$PWD/home/tmp RANKSCOPE_DEADLINE=100;";

fn doctor(sandbox: &Sandbox, before: &str, abilities: &str) -> Run {
    sandbox.run(&format!("{HOME} rankscope=$(command -v rankscope); {before} $rankscope doctor {abilities}"))
}

#[track_caller]
fn grades(run: &Run, ability: &str, grade: &str, words: &str) {
    let is_its = |line: &&str| !line.starts_with(' ') && line.split_whitespace().nth(1) == Some(ability);
    let mut lines = run.stdout.lines().skip_while(|line| !is_its(line));
    let first = lines.next().unwrap_or_else(|| panic!("nothing on {ability}: {run}"));
    let text: String = [first].into_iter().chain(lines.take_while(|line| line.starts_with(' '))).collect();
    assert!(
        first.starts_with(grade) && text.contains(words),
        "{ability} is not {grade} with {words:?}: {run}"
    );
}

#[track_caller]
fn has_left_nothing(sandbox: &Sandbox) {
    assert_eq!(sandbox.sh("find home"), "home\nhome/tmp\n");
}

/// A folder for PATH, with a launcher and a compiler under their plain names.
fn toolchain(sandbox: &Sandbox, launcher: &str, compiler: &str) -> &'static str {
    sandbox.write("bin/mpirun", &format!("#!/bin/sh\nexec mpirun.{launcher} \"$@\""));
    sandbox.write("bin/mpicc", &format!("#!/bin/sh\nexec mpicc.{compiler} \"$@\""));
    "chmod +x bin/*; PATH=$PWD/bin:$PATH"
}

#[test]
fn what_works_is_ok_and_nothing_is_left_behind() {
    for mpi in MPIS {
        let sandbox = Sandbox::with(&[]);
        let abilities = "probe ptrace pidfd launcher mpi settings";
        let run = doctor(&sandbox, toolchain(&sandbox, mpi, mpi), abilities);
        abilities.split(' ').for_each(|ability| grades(&run, ability, "ok", ""));
        assert_eq!(run.status, 0, "{run}");
        has_left_nothing(&sandbox);
    }
}

#[test]
fn a_launcher_from_another_mpi_is_found() {
    let sandbox = Sandbox::with(&[]);
    let run = doctor(&sandbox, toolchain(&sandbox, "openmpi", "mpich"), "mpi");
    grades(&run, "mpi", "broken", "MPICH");
    assert_eq!(run.status, 1);
}

#[test]
fn a_rank_that_is_out_of_sight_on_another_node_is_no_breakage() {
    let sandbox = Sandbox::with(&[]);
    let remote = "unshare -run sh -c 'hostname far && exec \"$@\"' sh \"$@\"";
    sandbox.write("bin/mpirun", &format!("#!/bin/sh\n[ $1 = -n ] && shift 2 || exit\n{remote}\nexit 0"));
    let run = doctor(&sandbox, "chmod +x bin/*; PATH=$PWD/bin:$PATH", "launcher");
    grades(&run, "launcher", "limited", "started a rank on far");
}

#[test]
fn a_filtered_system_call_limits_only_what_needs_it() {
    let sandbox = Sandbox::with(&["site/deny.c"]);
    sandbox.sh("gcc deny.c -o deny");
    let calls = [
        (libc::SYS_ptrace, "ptrace", "call ptrace", "pidfd"),
        (libc::SYS_ptrace, "attach", "seccomp", "pidfd"),
        (libc::SYS_perf_event_open, "perf", "ask your administrator", "ptrace"),
        (libc::SYS_pidfd_open, "pidfd", "pidfd_open", "ptrace"),
    ];
    for (call, ability, words, other) in calls {
        for action in ["refuse", "kill"] {
            let run = doctor(&sandbox, &format!("./deny {action} {call}"), &format!("{ability} {other}"));
            grades(&run, ability, "limited", words);
            grades(&run, other, "ok", "");
        }
    }
    let run = doctor(&sandbox, &format!("./deny refuse {}", libc::SYS_bind), "probe");
    grades(&run, "probe", "broken", "the agent cannot listen");
    grades(&doctor(&sandbox, "ulimit -f 20;", "probe"), "probe", "broken", "`ulimit -f` is too low");
    has_left_nothing(&sandbox);
}

#[test]
fn folders_that_are_mounted_noexec_are_named() {
    let sandbox = Sandbox::with(&[]);
    let under = |folders: &str| {
        // The binary is run through a descriptor, since a mount may cover its folder.
        let mounts = format!("for it in {folders}; do mount -t tmpfs -o noexec none $it || exit; done");
        let script = format!("exec 7<\"$0\"; {mounts}; exec /proc/self/fd/7 \"$@\"");
        doctor(&sandbox, &format!("TMPDIR=$PWD/home/tmp unshare -rm sh -c '{script}'"), "probe")
    };
    let run = under("$HOME /var/tmp /dev/shm /tmp");
    grades(&run, "probe", "broken", "/dev/shm/rankscope-0: mounted noexec");
    grades(&run, "probe", "broken", "fix: set RANKSCOPE_CACHE");
    sandbox.sh("mkdir home/.cache");
    grades(&under("$HOME/.cache"), "probe", "limited", "home/tmp/rankscope-0, which other nodes may not see");
}

#[test]
fn with_an_empty_path_tools_are_absent_and_nothing_is_broken() {
    let sandbox = Sandbox::with(&[]);
    let run = doctor(&sandbox, "PATH= RANKSCOPE_NVDISASM=none", "");
    ["launcher", "mpi", "valgrind", "nvdisasm"].into_iter().for_each(|it| grades(&run, it, "absent", ""));
    grades(&run, "probe", "ok", "home/.cache/rankscope");
    assert_eq!(run.status, 0, "{run}");
    has_left_nothing(&sandbox);
}

#[test]
fn a_launcher_that_hangs_is_ended_by_the_deadline_or_by_a_signal() {
    let sandbox = Sandbox::with(&[]);
    sandbox.write("bin/mpirun", "#!/bin/sh\necho $$ > new; mv new pid; exec sleep 100");
    let before = "chmod +x bin/*; PATH=$PWD/bin:$PATH exec";
    let is_gone = || !std::path::Path::new("/proc").join(sandbox.read("pid").trim()).join("stat").exists();
    let job = sandbox.start(&format!("{HOME} {before} rankscope doctor launcher"));
    crate::support::wait_until("the launcher", || sandbox.path("pid").exists().then_some(()));
    crate::support::signal(job.pid(), libc::SIGINT);
    assert_eq!(job.finish().status, 130);
    assert!(is_gone());
    has_left_nothing(&sandbox);

    let run = doctor(&sandbox, before, "--deadline 1 launcher");
    grades(&run, "launcher", "broken", "did not finish in time");
    assert!(is_gone());
    has_left_nothing(&sandbox);
}

#[test]
fn cores_follow_the_limits() {
    let sandbox = Sandbox::with(&[]);
    grades(&doctor(&sandbox, "ulimit -c unlimited;", "cores"), "cores", "ok", "`core`");
    grades(&doctor(&sandbox, "", "cores"), "cores", "limited", "ulimit -c hard");
    grades(&doctor(&sandbox, "ulimit -c 0;", "cores"), "cores", "limited", "raise the hard limit");
    has_left_nothing(&sandbox);
}

#[test]
fn the_driver_and_the_toolkits_programs_are_called() {
    let sandbox = Sandbox::with(&["site/driver.c"]);
    for (status, grade, words) in
        [(0, "ok", "CUDA 12.8, shows 2 GPUs"), (100, "absent", ""), (803, "limited", "803")]
    {
        sandbox.sh(&format!("gcc -shared -fPIC -DINIT={status} driver.c -o libcuda.so.1"));
        grades(&doctor(&sandbox, "LD_LIBRARY_PATH=$PWD", "gpu"), "gpu", grade, words);
    }
    sandbox.write("bin/nvdisasm", "#!/bin/sh\necho 'tools, release 12.8'");
    sandbox.write("bin/compute-sanitizer", "#!/bin/sh\necho 'a library is missing'; exit 1");
    sandbox.write("bin/valgrind", "#!/bin/sh\necho 'cannot start memcheck'; exit 1");
    let run = doctor(&sandbox, "chmod +x bin/*; PATH=$PWD/bin", "nvdisasm compute-sanitizer valgrind");
    grades(&run, "nvdisasm", "ok", "release 12.8");
    grades(&run, "compute-sanitizer", "limited", "a library is missing");
    grades(&run, "valgrind", "limited", "cannot start memcheck");
}

#[test]
fn settings_are_shown_with_their_origins() {
    let sandbox = Sandbox::with(&[]);
    sandbox.write("site.toml", "hang-after = 300\ntrap-fp = true\n[stacks]\nwatch = 'often'");
    let variables = "RANKSCOPE_SITE_SETTINGS=site.toml RANKSCOPE_TRAP_FP=off RANKSCOPE_DEBUG_DIR=/a:/b";
    let run = doctor(&sandbox, variables, "settings");
    for words in [
        "--hang-after=300 for run, from `hang-after` at site.toml:1",
        "--trap-fp is off for run, from the variable RANKSCOPE_TRAP_FP",
        "--debug-dir=/a --debug-dir=/b for run, stacks, ",
        "`stacks.watch` at site.toml:4 is ignored",
    ] {
        grades(&run, "settings", "broken", words);
    }
}
