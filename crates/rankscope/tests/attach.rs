//! `rankscope stacks` on jobs that were started without it.

use std::fs;

use crate::support::{Job, MPIS, Run, Sandbox, signal, wait_until};
use rankscope_control::Pid;
use rankscope_model::glimpse::{Glimpse, State};
use rankscope_model::{Report, frame};

/// The job runs in one folder and we look from another, so that their outputs stay apart.
struct Scene {
    job: Sandbox,
    eye: Sandbox,
}

/// Launchers put their ranks into groups of their own, so the whole family must be ended.
struct Running<'a>(Job<'a>);

fn children(pid: Pid) -> Vec<Pid> {
    let all = fs::read_dir("/proc").unwrap().flatten().filter_map(|it| it.file_name().to_str()?.parse().ok());
    all.map(Pid).filter(|it| it.stat().is_some_and(|stat| stat.parent == pid)).collect()
}

fn family(pid: Pid) -> Vec<Pid> {
    std::iter::once(pid).chain(children(pid).into_iter().flat_map(family)).collect()
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        for member in family(Pid(self.0.pid())).into_iter().rev() {
            // SAFETY: no pointers. It descends from our child, which has not been reaped.
            unsafe { libc::kill(member.0, libc::SIGKILL) };
        }
    }
}

impl Running<'_> {
    fn pid(&self) -> i32 {
        self.0.pid()
    }
}

impl Scene {
    fn with(program: &str, build: &str) -> Self {
        let (job, eye) =
            (Sandbox::with(&[&format!("attach/{program}")]), Sandbox::with(&["attach/forbid.c"]));
        job.sh(build);
        eye.sh("gcc forbid.c -o forbid");
        Self { job, eye }
    }

    fn plain(flags: &str) -> Self {
        Self::with("plain.c", &format!("gcc -g {flags} plain.c -o plain -pthread"))
    }

    fn start(&self, command: &str) -> Running<'_> {
        Running(self.job.start(command))
    }

    /// `site` is empty, or says what is forbidden.
    fn look_at(&self, site: &str, arguments: &str) -> Run {
        let prefix = if site.is_empty() { String::new() } else { format!("./forbid {site}") };
        self.eye.run(&format!("exec {prefix} rankscope stacks --output report.json {arguments}"))
    }

    fn look(&self, arguments: &str) -> Run {
        self.look_at("", arguments)
    }

    /// Looks until the main threads are at these markers of `file`, in this order.
    fn settle(&self, pid: i32, file: &str, expected: &[(&str, &str)]) -> Run {
        let expected: Vec<_> =
            expected.iter().map(|(ranks, at)| (ranks.to_string(), self.job.line_of(file, at))).collect();
        wait_until(&format!("ranks at {expected:?}"), || {
            Some(self.look(&pid.to_string()))
                .filter(|run| run.report.as_ref().is_some_and(|it| lines(it) == expected))
        })
    }
}

/// Where the main threads are in the user's code.
fn lines(report: &Report) -> Vec<(String, u32)> {
    let line = |frames: &[frame::Frame]| frame::user_location(frames)?.line;
    let mains = report.stacks.iter().filter(|stack| !stack.worker);
    mains.map(|stack| (stack.ranks.to_string(), line(&stack.frames).unwrap_or(0))).collect()
}

fn glimpse(run: &Run) -> &Glimpse {
    run.report().glimpse.as_ref().unwrap()
}

/// "17 on 2; 41 on 0-1,3"
fn values(run: &Run, name: &str) -> String {
    let printed = glimpse(run).values.iter().find(|it| it.name == name).unwrap();
    Vec::from_iter(printed.values.iter().map(|it| format!("{} on {}", it.value, it.ranks))).join("; ")
}

#[track_caller]
fn assert_says(run: &Run, words: &str) {
    assert!(run.stdout.contains(words) || run.stderr.contains(words), "it does not say {words:?}: {run}");
}

fn is_sampling_allowed() -> bool {
    rankscope_control::sample::Sampler::start(Pid(std::process::id() as i32)).is_some()
}

fn is_free(pid: Pid) -> bool {
    pid.threads().iter().all(|thread| thread.status("TracerPid").is_none_or(|it| it == "0"))
}

#[test]
fn the_odd_rank_comes_first_from_any_process_of_the_job() {
    for (mpi, flags) in MPIS.into_iter().zip(["-O0", "-O2"]) {
        let scene = Scene::with("odd.c", &format!("mpicc.{mpi} -g {flags} odd.c -o odd -pthread"));
        scene.job.write("wrap.sh", "sleep 1000 &\n./odd \"$@\" | cat\n");
        let job = scene.start(&format!("mpirun.{mpi} -n 1 ./odd 2 : -n 2 sh wrap.sh 2; true"));
        let first = scene.settle(job.pid(), "odd.c", &[("2", "@odd"), ("0-1", "@waits")]);
        let (processes, launcher) = (&glimpse(&first).processes, glimpse(&first).launcher.unwrap());
        assert!(processes.iter().all(|it| it.program.ends_with("/odd")), "{first}");
        assert!(processes[2].resident_bytes > processes[0].resident_bytes + (150 << 20), "{first}");
        assert_eq!(first.ranks_in("MPI_Barrier"), "0-1");
        assert!(glimpse(&first).held.is_empty() || !is_sampling_allowed(), "{first}");
        [
            "rank 2 stands out",
            "the mutex log_lock, which thread",
            "times the median memory",
            "pthread_mutex_lock(&log_lock)",
        ]
        .iter()
        .for_each(|words| assert_says(&first, words));

        let rank = Pid(processes[1].pid);
        for pid in [launcher, rank.0, rank.stat().unwrap().parent.0, Pid(processes[2].pid).threads()[1].0] {
            let run = scene.look(&format!("--print step --print lines {pid}"));
            assert_eq!(lines(run.report()), lines(first.report()), "{run}");
            assert!(values(&run, "lines").starts_with("77 on 2; <no variable"), "{run}");
            assert_eq!(values(&run, "step"), "17 on 2; 41 on 0-1", "{run}");
        }
        let keeper = format!("odd.c:{} in write_log", scene.job.line_of("odd.c", "@keeps"));
        let run = scene.look(&format!("--full --output report.txt {launcher}"));
        assert_says(&run, &keeper);
        fs::copy(scene.eye.path("report.json"), scene.eye.path("saved.json")).unwrap();
        assert_eq!(scene.eye.sh("rankscope report saved.json"), run.stdout);
        assert_eq!(scene.eye.read("report.txt"), run.stdout);
    }
}

#[test]
fn a_job_under_run_also_shows_its_waits_and_queues() {
    for mpi in MPIS {
        let scene = Scene::with("queued.c", &format!("mpicc.{mpi} -g queued.c -o queued"));
        let job = scene.start(&format!("exec rankscope run -- mpirun.{mpi} -n 3 ./queued"));
        scene.settle(job.pid(), "queued.c", &[("1", "@idles"), ("0", "@receives"), ("2", "@waits")]);
        let run = scene.look(&job.pid().to_string());
        let waits = &run.report().mpi;
        assert_eq!(waits.awaited.to_string(), "1", "{run}");
        assert_eq!(
            Vec::from_iter(waits.sends.iter().map(|it| (it.rank.0, it.call.tag))),
            [(1, Some(17))],
            "{run}"
        );
        assert_says(&run, "the waits end at rank 1");
        assert_says(&run, "rank 0 waits for rank 1 in MPI_Recv (from rank 1, tag 71");
    }
}

#[test]
fn launches_of_one_script_are_kept_apart() {
    let scene = Scene::with("odd.c", "mpicc.mpich -g odd.c -o odd -pthread");
    let job = scene.start("mpirun.mpich -n 2 ./odd 0 & mpirun.mpich -n 2 ./odd 1; wait");
    let (odd, waits) = (scene.job.line_of("odd.c", "@odd"), scene.job.line_of("odd.c", "@waits"));
    let expected = [["0", "1"], ["1", "0"]]
        .map(|[first, second]| vec![(first.to_owned(), odd), (second.to_owned(), waits)]);
    let run = wait_until("both launches", || {
        let run = scene.look(&job.pid().to_string());
        let further = &run.report.as_ref()?.glimpse.as_ref()?.further;
        let mut seen: Vec<_> = further.iter().chain([run.report()]).map(lines).collect();
        seen.sort();
        (seen == expected).then_some(run)
    });
    let one = scene.look(&glimpse(&run).processes[0].pid.to_string());
    let pids = |run| Vec::from_iter(glimpse(run).processes.iter().map(|it| it.pid));
    assert_eq!((pids(&one), glimpse(&one).further.len()), (pids(&run), 0), "{one}");
}

#[test]
fn ranks_of_other_nodes_are_named() {
    let scene = Scene::plain("-O0");
    let job =
        scene.start("for r in 4 5; do PMI_RANK=$r PMI_SIZE=8 MPI_LOCALNRANKS=2 ./plain doze & done; wait");
    let run = scene.settle(job.pid(), "plain.c", &[("4-5", "@dozes")]);
    assert_says(&run, "2 of 8 ranks");
    assert_says(&run, "ranks 0-3,6-7: on other nodes;");
}

#[test]
fn what_srun_started_is_found_by_its_job() {
    let scene = Scene::with("plain.c", "gcc -g plain.c -o plain -pthread && cp plain srun");
    let step = |job: &str, what: &str| {
        format!(
            "for r in 0 1; do SLURM_JOB_ID={job} SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=$r ./plain {what} & done"
        )
    };
    let _daemon = scene.start(&format!("{}; {}; wait", step("7$$", "outlive"), step("8$PPID", "doze")));
    let script = scene.start("SLURM_JOB_ID=8$PPID ./srun doze; true");
    assert!(glimpse(&scene.settle(script.pid(), "plain.c", &[("0-1", "@dozes")])).further.is_empty());
}

#[test]
fn a_script_shows_its_own_frames_and_values() {
    let scene = Scene::with("odd.py", "true");
    let job = scene.start("exec mpirun.openmpi -n 2 /usr/bin/python3 odd.py");
    scene.settle(job.pid(), "odd.py", &[("1", "@loops"), ("0", "@waits")]);
    let run = scene.look(&format!("--print step {}", job.pid()));
    assert_eq!(
        (values(&run, "step"), run.ranks_in("MPI_Barrier")),
        ("41 on 0; 17 on 1".to_owned(), "0".to_owned())
    );
}

#[test]
fn a_running_script_shows_no_value_that_it_never_had() {
    let scene = Scene::with("moving.py", "true");
    let job = scene.start("exec /usr/bin/python3 moving.py");
    let mut checked = 0;
    wait_until("enough values", || {
        let run = scene.look(&format!("--print step {}", job.pid()));
        let step: i64 = glimpse(&run).values[0].values.first()?.value.parse().ok()?;
        assert!(step < 0, "{run}");
        let outermost = run.report().stacks[0].frames.last().unwrap().function();
        assert!(outermost == "<module>" || !run.report().notes.is_empty(), "{run}");
        checked += 1;
        (checked == 15).then_some(())
    });
}

#[test]
fn a_blocked_thread_is_unwound_exactly_without_its_frame_pointer() {
    for flags in ["-O0", "-O2", "-O2 -static"] {
        let scene = Scene::plain(flags);
        let job = scene.start("exec ./plain doze");
        let run = scene.settle(job.pid(), "plain.c", &[("0", "@dozes")]);
        let frames = &run.report().stacks[0].frames;
        assert_eq!(frames.last().unwrap().location.line, Some(scene.job.line_of("plain.c", "@calls-doze")));
        assert!(glimpse(&run).held.is_empty() && frames.iter().all(|frame| !frame.guessed), "{run}");
        let run = scene.look(&format!("--print length --print own {}", job.pid()));
        assert_eq!([values(&run, "length"), values(&run, "own")], ["300 on 0", "5 on 0"], "{run}");
    }
}

#[test]
fn a_handler_is_told_from_the_call_that_it_interrupted() {
    let scene = Scene::plain("-O0");
    let job = scene.start("exec ./plain handle");
    let run = scene.settle(job.pid(), "plain.c", &[("0", "@handles")]);
    assert_says(&run, "handling a signal that came at");
    assert_says(&run, &format!("called from plain.c:{} in handle", scene.job.line_of("plain.c", "@raises")));
}

#[test]
fn a_program_that_was_rebuilt_keeps_its_lines() {
    let scene = Scene::plain("-O0");
    let job = scene.start("exec ./plain doze");
    let before = scene.settle(job.pid(), "plain.c", &[("0", "@dozes")]);
    scene.job.sh("rm plain && gcc -O2 plain.c -o plain -pthread");
    assert_eq!(scene.look(&job.pid().to_string()).report().stacks, before.report().stacks);
}

#[test]
fn frames_beyond_the_copy_belong_to_the_same_moment() {
    let scene = Scene::plain("-O0");
    let job = scene.start("exec ./plain large");
    let mut checked = 0;
    wait_until("enough looks", || {
        let run = scene.look(&job.pid().to_string());
        if let [inner, outer] = &run.report.as_ref()?.stacks.first()?.frames[..]
            && ["first", "second"].contains(&inner.function())
            && run.report().notes.is_empty()
        {
            let line = scene.job.line_of("plain.c", &format!("@{}", inner.function()));
            assert_eq!(outer.location.line, Some(line), "{run}");
            checked += 1;
        }
        (checked == 20).then_some(())
    });
}

#[test]
fn a_process_is_read_after_its_main_thread_has_ended() {
    let scene = Scene::plain("-O0");
    let job = scene.start("exec ./plain outlive");
    let has_all =
        |run: &Run| run.stdout.contains("the main thread has ended") && run.stdout.contains("in doze");
    wait_until("the other thread", || Some(scene.look(&job.pid().to_string())).filter(has_all));
}

#[test]
fn a_stopped_job_stays_stopped_and_keeps_its_pending_signal() {
    let scene = Scene::plain("-O0");
    let job = scene.job.start("exec ./plain spin");
    let pid = Pid(job.pid());
    scene.settle(pid.0, "plain.c", &[("0", "@spins")]);
    let is_stopped = || (pid.stat().unwrap().state == 'T').then_some(());
    signal(pid.0, libc::SIGSTOP);
    wait_until("the stop", is_stopped);
    signal(pid.0, libc::SIGUSR1);
    let run = scene.look(&format!("--print own --print marker {}", pid.0));
    assert_eq!([values(&run, "own"), values(&run, "marker")], ["5 on 0", "1234 on 0"], "{run}");
    assert_eq!((glimpse(&run).processes[0].state, glimpse(&run).held.len()), (State::Stopped, 1));
    assert_says(&run, "stopped by a signal");
    wait_until("the stop again", is_stopped);
    assert!(is_free(pid));
    signal(pid.0, libc::SIGCONT);
    assert_eq!(job.finish().status, 128 + libc::SIGUSR1);
}

#[test]
fn hundreds_of_looks_disturb_no_system_call() {
    let scene = Scene::with("fragile.c", "gcc -g -O1 fragile.c -o fragile -pthread");
    let job = scene.job.start("exec ./fragile");
    wait_until("the start", || scene.job.path("ready").exists().then_some(()));
    let stacks = format!("rankscope stacks {}", job.pid());
    let plain = if is_sampling_allowed() { 200 } else { 20 };
    for (count, command) in [
        (plain, stacks.clone()),
        (5, format!("{stacks} --print errno --print sum")),
        (10, format!("./forbid perf {stacks}")),
    ] {
        let run = scene
            .eye
            .run(&format!("for i in $(seq {count}); do {command} --full >last || exit; done; cat last"));
        assert_eq!(run.status, 0, "{run}{}", scene.job.read("stderr"));
        assert_says(
            &run,
            &format!("fragile.c:{} in write_for_ever", scene.job.line_of("fragile.c", "@full")),
        );
    }
    scene.job.write("stop", "");
    let end = job.finish();
    assert_eq!((end.status, end.stdout.as_str()), (0, "undisturbed\n"), "{end}");
}

#[test]
fn the_job_is_let_go_whatever_happens_to_us() {
    let scene = Scene::plain("-O0");
    let job = scene.start("exec ./plain spin");
    let pid = Pid(job.pid());
    scene.settle(pid.0, "plain.c", &[("0", "@spins")]);
    for ending in [libc::SIGSTOP, libc::SIGKILL, libc::SIGINT].repeat(5) {
        let watcher = scene.eye.start(&format!("exec ./forbid perf rankscope stacks --watch=0.05 {}", pid.0));
        // The tracer lives for a millisecond, so it is caught in the act only now and then.
        let tracer =
            (0..200_000).find_map(|_| pid.status("TracerPid")?.parse().ok().filter(|&it: &i32| it != 0));
        for victim in tracer.into_iter().chain([watcher.pid()]) {
            // SAFETY: no pointers. It is our child or that child's, and no pid comes round so soon.
            unsafe { libc::kill(victim, ending) };
        }
        wait_until("the job to run free", || {
            (is_free(pid) && pid.stat().unwrap().state == 'R').then_some(())
        });
    }
}

#[test]
fn each_kind_of_site_gets_what_it_allows() {
    let scene = Scene::plain("-O0");
    let job = scene.start("exec ./plain spin");
    let expected = lines(scene.settle(job.pid(), "plain.c", &[("0", "@spins")]).report());
    let has_stack = |run: &Run| lines(run.report()) == expected;
    let run = wait_until("a stop", || Some(scene.look_at("perf", &job.pid().to_string())).filter(has_stack));
    assert_eq!(glimpse(&run).held.len(), 1, "{run}");

    let run = scene.look_at("ptrace", &job.pid().to_string());
    assert_says(&run, "ptrace");
    assert!(!is_sampling_allowed() || (has_stack(&run) && run.ranks_in("main") == "0"), "{run}");

    let run = scene.look_at("both", &job.pid().to_string());
    assert_says(&run, "neither perf events nor ptrace are allowed");
    assert_eq!((run.status, glimpse(&run).processes[0].state), (1, State::Running));
}

#[test]
fn a_traced_process_is_read_all_the_same() {
    let scene = Scene::plain("-O0");
    let _job = scene.start("exec ./plain traced");
    let child = wait_until("the child", || scene.job.read("stdout").trim().parse().ok());
    assert_says(&scene.settle(child, "plain.c", &[("0", "@dozes")]), "already traced by plain");
}

#[test]
fn a_wrong_pid_is_explained() {
    let sandbox = Sandbox::with(&[]);
    let refuses = |command: &str, words: &str| {
        let run = sandbox.run(command);
        assert_eq!(run.status, 2, "{run}");
        assert_says(&run, words);
    };
    refuses("rankscope stacks 2000000000", "there is no process 2000000000");
    refuses("rankscope stacks 0", "invalid value");
    refuses("exec rankscope stacks $$", "is this rankscope");
    refuses("rankscope stacks --watch=0 1", "number of seconds");
    // SAFETY: no pointers.
    if unsafe { libc::geteuid() } == 0 {
        let as_nobody = "cp $(command -v rankscope) .; chmod 755 .; setpriv --reuid=65534 ./rankscope";
        refuses(&format!("{as_nobody} stacks $$; exit"), "belongs to the user root");
    }
}

#[test]
fn a_watch_follows_a_script_and_ends_with_it() {
    let scene = Scene::plain("-O0");
    let job = scene.job.start("./plain doze; ./plain spin; true");
    let log = scene.eye.start(&format!("exec rankscope stacks --watch=0.05 {}", job.pid()));
    let terminal = Sandbox::with(&[]);
    let view = terminal
        .start(&format!("TERM=xterm script -qec 'rankscope stacks --watch=0.05 {}' /dev/null", job.pid()));
    for function in ["in doze", "in spin"] {
        for sandbox in [&scene.eye, &terminal] {
            let is_shown = || {
                sandbox
                    .read("stdout")
                    .lines()
                    .any(|it| it.contains(function) && it.contains("at every look for"))
            };
            wait_until(function, || is_shown().then_some(()));
        }
        signal(children(Pid(job.pid()))[0].0, libc::SIGKILL);
    }
    for (run, is_redrawn) in [(log.finish(), false), (view.finish(), true)] {
        assert_eq!((run.status, run.stdout.contains("\x1b[H")), (0, is_redrawn), "{run}");
        assert_says(&run, "the job has ended");
    }
}

#[test]
fn slurms_commands_get_the_credentials_that_they_can_use() {
    let sandbox = Sandbox::with(&[]);
    let answers =
        [("squeue", "7|7|$(id -u)|me|RUNNING|0:01|1:00|node1|None|app"), ("scontrol", "node1"), ("srun", "")];
    for (name, answer) in answers {
        let seen = "$SLURM_SACK_SOCKET,$SLURM_JWT,$SLURM_NTASKS";
        sandbox.write(name, &format!("#!/bin/sh\necho \"{seen}\" >{name}.saw\necho \"{answer}\"\n"));
    }
    sandbox.sh("chmod +x squeue scontrol srun");
    sandbox.run(
        "SLURM_SACK_SOCKET=socket SLURM_JWT=token SLURM_NTASKS=4 PATH=$PWD:$PATH rankscope stacks --job 7",
    );
    assert_eq!(sandbox.read("squeue.saw").trim(), "socket,token,");
    assert_eq!(sandbox.read("srun.saw").trim(), "socket,,");
}
