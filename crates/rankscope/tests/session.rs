//! How jobs come under the debugger and leave it, and what `run` logs without a prompt.

use crate::support::{Run, Sandbox, signal, wait_until};
use rankscope_model::Kind;

fn relax(builds: &[&str]) -> Sandbox {
    let sandbox = Sandbox::with(&["session/relax.c"]);
    for &name in builds {
        let compiler = match name {
            "serial" => "gcc -DSERIAL".to_owned(),
            "static" => "gcc -DSERIAL -static".to_owned(),
            mpi => format!("mpicc.{mpi}"),
        };
        sandbox.sh(&format!("{compiler} -g relax.c -o {name}"));
    }
    sandbox
}

fn place(sandbox: &Sandbox, marker: &str) -> String {
    format!("relax.c:{}", sandbox.line_of("relax.c", marker))
}

/// `commands` are separated by semicolons.
fn prompt(commands: &str, rest: &str) -> String {
    let commands: String = commands.split("; ").map(|it| format!("-ex '{it}' ")).collect();
    format!("rankscope debug -batch {commands}{rest}")
}

/// Equal lines are folded only if they come at the same time, so tests of one line take one rank's.
#[track_caller]
fn shows(run: &Run, pieces: &[&str]) {
    let all = format!("{}{}", run.stdout, run.stderr);
    pieces.iter().for_each(|piece| assert!(all.contains(piece), "no {piece:?}: {run}"));
}

#[test]
fn ranks_are_stepped_together_and_their_output_is_labelled() {
    let sandbox = relax(&["openmpi"]);
    let commands = format!("break {}; run; next; next; print rank; continue", place(&sandbox, "@print"));
    let run = sandbox.run(&prompt(&commands, "-- mpirun.openmpi -n 3 ./openmpi 10"));
    shows(&run, &["2| I am 2\n", "[2] 2\n", "0| total 112.5\n", "ended with status 0"]);
    assert!(run.stdout.find("I am 2") < run.stdout.find("[2] 2"), "output is not line-buffered: {run}");
}

#[test]
fn programs_behind_wrappers_and_static_ones_are_taken_and_started_anew() {
    let sandbox = relax(&["serial", "static"]);
    sandbox.write("wrap", "echo wrapped; /bin/true; \"$@\"; echo done\n");
    let commands = format!("break {}; run; run; print steps; continue", place(&sandbox, "@total"));
    let run = sandbox.run(&prompt(&commands, "-- mpirun.mpich -n 1 sh wrap ./serial 3 : -n 1 ./static 4"));
    shows(&run, &["0| wrapped", "[0] 3\n[1] 4\n", "1| total 5\n", "0| done", "ended with status 0"]);
    assert!(!format!("{run}").contains("BAD TERMINATION"), "{run}");
}

#[test]
fn a_script_keeps_the_output_that_it_redirects() {
    let sandbox = relax(&["serial", "mpich"]);
    sandbox.write("job", "./serial 1; mpirun.mpich -n 2 ./mpich 3 > kept\n");
    shows(&sandbox.run(&prompt("run", "-- sh job")), &["`--program mpich` takes"]);
    shows(&sandbox.run(&prompt("run", "--program mpich -- sh job")), &["0| total 9\n"]);
    assert!(sandbox.read("kept").contains("total 9\n"));
}

#[test]
fn a_program_reads_its_input_also_in_the_shell_of_an_interactive_step() {
    let sandbox = relax(&[]);
    sandbox.write("words", "one two\n");
    sandbox.write(
        "echo.c",
        "int getchar(), putchar(); int main() { for (int it; (it = getchar()) > 0;) putchar(it); }",
    );
    sandbox.sh("gcc -g echo.c -o echo");
    let step = "SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4";
    let line = format!("{step} {}", prompt("run", "--input words ./echo"));
    shows(&sandbox.run(&format!("script -qec \"{line}\" /dev/null")), &["one two", "ended with status 0"]);
    shows(&sandbox.run(&line), &["one of several ranks"]);
}

#[test]
fn a_job_that_cannot_start_is_explained() {
    let sandbox = relax(&[]);
    for (rest, words) in [("-- ./nowhere", "./nowhere does not exist"), ("-- true", "--program")] {
        let run = sandbox.run(&prompt("run", rest));
        assert!(run.status == 2 && run.stderr.contains(words), "{run}");
    }
}

#[test]
fn a_failing_rank_stops_and_has_the_usual_verdict() {
    let sandbox = relax(&["mpich"]);
    let cases = [
        ("crash", "rank 1 of 2 crashed: write through a null pointer"),
        ("abort", "rank 1 of 2 called MPI_Abort with code 7"),
        ("exit", "rank 1 of 2 exited with status 3"),
        ("receive", "deadlock"),
    ];
    for (what, verdict) in cases {
        let launch = format!("-- mpirun.mpich -n 2 ./mpich 10 {what} 1");
        let run = sandbox.run(&prompt("run; why; focus 1; print what", &launch));
        shows(
            &run,
            &[verdict, &format!("[1] {}", place(&sandbox, &format!("@{what}"))), &format!("\"{what}\"")],
        );
        assert!(!run.stdout.contains("lost"), "{run}");
    }
}

#[test]
fn a_job_runs_to_its_end_when_the_prompt_is_killed() {
    let sandbox = relax(&["mpich"]);
    let commands = format!("break {}; run", place(&sandbox, "@total"));
    let job = sandbox.start(&format!("exec {}", prompt(&commands, "-- mpirun.mpich -n 2 ./mpich 10 wait 1")));
    wait_until("the rank to wait", || sandbox.path("ready").exists().then_some(()));
    signal(job.pid(), libc::SIGKILL);
    job.finish();
    sandbox.write("go", "");
    wait_until("the result", || sandbox.read("stdout").contains("total 65\n").then_some(()));
}

#[test]
fn a_job_that_has_called_runs_to_its_end_when_the_connection_breaks() {
    let sandbox = relax(&["mpich"]);
    let (name, total) = (format!("break-{}", std::process::id()), place(&sandbox, "@total"));
    let listen = prompt(&format!("break {total}; continue"), &format!("--listen={name}"));
    let run = sandbox.run(&format!(
        "{listen} & prompt=$!; rankscope debug --connect={name} -- mpirun.mpich -n 2 ./mpich 10 wait 1 & \
         until [ -e ready ]; do sleep 0.05; done; kill -9 $prompt; touch go; wait $!"
    ));
    assert!(run.status == 0 && run.stdout.contains("total 65\n"), "{run}");
}

#[test]
fn a_stopped_rank_without_the_probe_outlives_its_agent() {
    let sandbox = relax(&["serial"]);
    for ending in ["stepi", "watch steps; rwatch rank; stepi; stepi"] {
        sandbox.sh("rm -f ready go said");
        let commands = format!("frame main; {ending}; echo held");
        let attach = prompt(&commands, "--attach $job").replace("-batch", "");
        let run = sandbox.run(&format!(
            "./serial 10 wait 0 & job=$!; until [ -e ready ]; do sleep 0.05; done; \
             until [ -e go ]; do sleep 0.05; done | {attach} >said & \
             until grep -qs held said; do sleep 0.05; done; \
             kill -9 $(sed -n 's/TracerPid:.//p' /proc/$job/status | grep -v '^0') && touch go; wait $job"
        ));
        assert!(run.status == 0 && run.stdout.contains("total 27.5\n"), "{ending}: {run}");
    }
}

#[test]
fn a_running_job_is_attached_to_and_let_go() {
    let sandbox = relax(&["mpich"]);
    let attach = prompt(&format!("break {}; why", place(&sandbox, "@total")), "--attach $!");
    let script = format!("until [ -e ready ]; do sleep 0.05; done; {attach}; touch go; wait $!");
    let run = sandbox.run(&format!("mpirun.mpich -n 2 ./mpich 10 wait 1 > result & {script}"));
    shows(&run, &["2 ranks", &format!("[1] {}", place(&sandbox, "@wait"))]);
    assert!(run.status == 0 && sandbox.read("result").contains("total 65\n"), "{run}");
}

#[test]
fn a_failed_job_is_held_for_a_prompt_but_not_for_ever() {
    let sandbox = relax(&["mpich"]);
    let name = format!("test-{}", std::process::id());
    let launch = format!("--debug-on-fault={name} -- mpirun.mpich -n 2 ./mpich 10 crash 1");
    let listen = prompt("focus 1; up; print step; why", &format!("--listen={name}"));
    let run = sandbox.run(&format!("rankscope run -o report.json {launch} & {listen}; wait $!"));
    run.blames(Kind::Segfault, "1");
    assert!(run.stdout.contains("[1] 5\n") && run.stdout.contains("rank 1 of 2 crashed"), "{run}");
    let run = sandbox.rankscope(&format!("--wait 0.2 {launch}"));
    shows(run.blames(Kind::Segfault, "1"), &[&format!("debug --listen={name}"), "no prompt has come"]);
}

#[test]
fn ranks_on_several_nodes_are_launched_called_from_and_attached_to() {
    let sandbox = relax(&["openmpi"]);
    let (total, srun) = (place(&sandbox, "@total"), "srun --mpi=pmix ./openmpi 10");
    let script = [
        prompt("run; why", "-- mpirun.openmpi -H node1:1,node2:1 ./openmpi 10 abort 1"),
        format!("sbatch -W -N2 -o called --wrap 'rankscope debug --connect -- {srun}' &"),
        prompt(&format!("break {total}; continue; print total + 1"), "--listen; wait"),
        format!("job=$(sbatch --parsable -N2 -o attached --wrap '{srun} wait 1; touch over')"),
        "until [ -e ready ]; do sleep 0.1; done".to_owned(),
        prompt(&format!("break {total}; print rank * 100"), "--job $job"),
        "touch go; until [ -e over ]; do sleep 0.1; done".to_owned(),
        format!(
            "rankscope run -o report.json --trace-at combine,10:-:-,local -- {}",
            srun.replace("--mpi", "-N2 --mpi")
        ),
    ];
    let Some(run) = sandbox.on_cluster("--nodes 2", &script.join("\n")) else { return };
    shows(&run, &["rank 1 of 2 called MPI_Abort", "ran on node2", "[0-1] 66\n", "[0] 0\n[1] 100\n"]);
    assert!(["called", "attached"].iter().all(|it| sandbox.read(it).contains("total 65\n")), "{run}");
    assert_eq!(visits(&run, 0), ["10 [0] 5", "10 [1] 6"]);
}

/// Each as its number, its ranks and its values.
fn visits(run: &Run, point: usize) -> Vec<String> {
    let mut visits: Vec<_> = run.report().trace.visits.iter().filter(|it| it.point == point).collect();
    visits.sort_by_key(|it| (it.hit, it.ranks.first()));
    visits.iter().map(|it| format!("{} [{}] {}", it.hit, it.ranks, it.values.join(" "))).collect()
}

#[test]
fn tracepoints_are_merged_over_ranks_in_both_forms() {
    let sandbox = relax(&["mpich"]);
    let step = place(&sandbox, "@step");
    let points = format!(
        "--trace-at '{step},step,local if step > 8' --trace-at {step},2:3:2,step --trace-at combin,x \
         --trace-at 'combine if nothing' --break-at combine,-:-:1"
    );
    for line in [
        "rankscope run -o report.json POINTS -- mpirun.mpich -n 2",
        "mpirun.mpich -n 2 rankscope run -o report.json POINTS",
    ] {
        let mut run = sandbox.run(&format!("{} ./mpich 10", line.replace("POINTS", &points)));
        run.report = Some(sandbox.final_report());
        assert_eq!(visits(&run, 0), ["1 [0] 9 4.5", "1 [1] 9 5.5", "2 [0] 10 5", "2 [1] 10 6"], "{run}");
        assert_eq!(visits(&run, 1), ["2 [0-1] 2", "5 [0-1] 5"]);
        let trace = &run.report().trace;
        let with_stack = trace.visits.iter().find(|it| it.point == 4).unwrap();
        assert!(visits(&run, 4)[1].starts_with("1 [1] {local = 1.5, sum = "), "{run}");
        assert_eq!(with_stack.frames[1].location.file_and_line(), Some(step.clone()));
        assert_eq!((run.status, run.report().findings.len()), (0, 0), "{run}");
        shows(
            &run,
            &["total 65\n", "did you mean `combine`?", "no variable `nothing`", "step = 10, local = 6"],
        );
    }
}

#[test]
fn a_long_trace_keeps_its_first_and_last_visits() {
    let sandbox = relax(&["serial"]);
    let run = sandbox.rankscope(&format!("--trace-at {},step ./serial 10500", place(&sandbox, "@step")));
    let (point, kept) = (&run.report().trace.points[0], visits(&run, 0));
    assert_eq!((point.hits, point.dropped, kept.len()), (10_500, 500, 10_000));
    assert_eq!((&*kept[0], &*kept[9999]), ("1 [0] 1", "10500 [0] 10500"));
    assert!(run.stderr.lines().count() < 60, "{run}");
    sandbox.write("kept.json", &sandbox.read("report.json"));
    assert!(sandbox.sh("rankscope report kept.json").contains("[0] step = 5000\n"));
}

#[test]
fn a_traced_job_that_fails_has_its_verdict_too() {
    let sandbox = relax(&["mpich", "static"]);
    let cases = [
        ("./static 10 crash 0", Kind::Segfault, "0"),
        ("mpirun.mpich -n 2 ./mpich 10 crash 1", Kind::Segfault, "1"),
        ("mpirun.mpich -n 2 ./mpich 10 receive 1", Kind::Deadlock, "0-1"),
    ];
    for (launch, kind, ranks) in cases {
        let run = sandbox.rankscope(&format!("--trace-at combine,4:-:1,rank -- {launch}"));
        run.blames(kind, ranks);
        assert_eq!((&*visits(&run, 0)[0], run.report().missing.len()), ("4 [0] 0", 0), "{run}");
    }
}

#[test]
fn sigusr1_takes_a_snapshot() {
    let sandbox = relax(&["mpich"]);
    let job = sandbox.start(
        "exec rankscope run -o report.json --snapshot-interval 1h mpirun.mpich -n 2 ./mpich 10 wait 1",
    );
    wait_until("the rank to wait", || sandbox.path("ready").exists().then_some(()));
    signal(job.pid(), libc::SIGUSR1);
    wait_until("the snapshot", || sandbox.report().filter(|it| !it.trace.snapshots.is_empty()));
    sandbox.write("go", "");
    let run = job.finish();
    let stacks = &run.report().trace.snapshots[0].stacks;
    let waiting = stacks.iter().find(|it| it.frames.iter().any(|frame| frame.function() == "misbehave"));
    assert_eq!((run.status, waiting.map(|it| it.ranks.to_string())), (0, Some("1".to_owned())), "{run}");
}

#[test]
fn diff_names_the_first_value_that_differs() {
    let sandbox = relax(&["mpich"]);
    let step = place(&sandbox, "@step");
    for (name, arguments) in [("good", "10"), ("bad", "10 drift 2"), ("short", "7")] {
        sandbox.sh(&format!(
            "rankscope run -o {name}.json --trace-at {step},total,local mpirun.mpich -n 3 ./mpich {arguments}"
        ));
    }
    sandbox.sh("rankscope run -o plain.json true");
    let cases = [
        ("bad.json", 1, "`local` on rank 2 at visit 5"),
        ("bad.json --tolerance 1e-3", 0, "agree in all 60 values"),
        ("short.json", 1, "the number of visits on ranks 0-2 at visit 8"),
        ("plain.json", 2, "no traced values"),
    ];
    for (rest, status, words) in cases {
        let run = sandbox.run(&format!("rankscope diff good.json {rest}"));
        assert!(run.status == status && format!("{run}").lines().nth(1).unwrap().contains(words), "{run}");
    }
}

#[test]
fn diff_takes_nothing_that_an_optimiser_has_hidden_for_a_difference() {
    let sandbox = relax(&["serial"]);
    sandbox.sh("gcc -DSERIAL -g -O2 relax.c -o fast");
    let point = format!("--break-at {}", place(&sandbox, "@step"));
    for (name, launch) in
        [("good", "serial 9 none 0"), ("fast", "fast 9 none 0"), ("bad", "serial 9 drift 0")]
    {
        sandbox.sh(&format!("rankscope run -o {name}.json {point} ./{launch}"));
    }
    let run = sandbox.run("rankscope diff good.json fast.json");
    assert!(run.status == 0 && run.stdout.contains("values are left out"), "{run}");
    let run = sandbox.run("rankscope diff good.json bad.json");
    assert!(run.status == 1 && run.stdout.contains("`local` on rank 0 at visit 5"), "{run}");
}

#[test]
fn a_bad_tracepoint_is_refused_before_the_job_starts() {
    let sandbox = relax(&[]);
    for (spec, words) in
        [("12,x", "not a location"), ("f,1:0:1", "N:M:P"), ("f,x if", "no condition"), ("f,,x", "missing")]
    {
        let run = sandbox.run(&format!("rankscope run --trace-at '{spec}' touch started"));
        assert!(run.status == 2 && run.stderr.contains(words) && !sandbox.path("started").exists(), "{run}");
    }
}
