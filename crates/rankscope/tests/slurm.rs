//! Jobs under real Slurm, on the private cluster; and ranks from the variables of other launchers.

use crate::support::{Run, Sandbox};
use rankscope_model::{Kind, RankSet, Report};
use rankscope_record::placement::{self, Placement};

const HELPERS: &str = r#"
await() { for _ in $(seq 900); do "$@" && return; sleep 0.1; done; echo "gave up on $*" >&2; tail -n 30 -- *.out >&2; exit 1; }
has_ended() { [ -z "$(squeue --noheader --jobs "$1")" ]; }
"#;

struct Session {
    sandbox: Sandbox,
    source: &'static str,
    run: Run,
}

impl Session {
    fn of(options: &str, script: &str) -> Option<Self> {
        let sandbox = Sandbox::with(&["slurm/job.c"]);
        sandbox.sh("mpicc.openmpi -g job.c -o openmpi && mpicc.mpich -g job.c -o mpich");
        Self::in_sandbox(sandbox, "job.c", options, script)
    }

    fn in_sandbox(sandbox: Sandbox, source: &'static str, options: &str, script: &str) -> Option<Self> {
        let run = sandbox.on_cluster(options, &format!("{HELPERS}{script}"))?;
        assert_eq!(run.status, 0, "{run}");
        Some(Self { sandbox, source, run })
    }

    #[track_caller]
    fn report(&self, name: &str) -> Report {
        let text = self.sandbox.read(&format!("{name}.json"));
        serde_json::from_str(&text).unwrap_or_else(|_| panic!("no report {name}: {}", self.run))
    }

    #[track_caller]
    fn blames(&self, name: &str, kind: Kind, ranks: &str, marker: &str) -> Report {
        let report = self.report(name);
        let found = report
            .findings
            .iter()
            .map(|it| (it.kind, it.ranks.to_string(), it.location.as_ref().and_then(|at| at.line)));
        let expected = (kind, ranks.to_owned(), Some(self.sandbox.line_of(self.source, marker)));
        assert_eq!(Vec::from_iter(found), [expected], "{name}: {}", self.run);
        report
    }

    #[track_caller]
    fn says(&self, words: &str) {
        assert!(
            self.run.stdout.contains(words) || self.run.stderr.contains(words),
            "no {words:?}: {}",
            self.run
        );
    }
}

fn ranks_in(report: &Report, function: &str) -> String {
    let stacks = report.stacks.iter().filter(|it| it.frames.iter().any(|frame| frame.function() == function));
    stacks.map(|stack| &stack.ranks).collect::<RankSet>().to_string()
}

#[test]
fn crashes_and_deadlocks_are_explained_on_one_node() {
    let script = "
        srun -N1 -n3 --mpi=pmix rankscope run -o pmix.json ./openmpi crash 1
        srun -N1 -n3 --mpi=pmi2 --kill-on-bad-exit rankscope run -o pmi2.json ./mpich crash 1
        srun -N1 -n3 --mpi=pmi2 rankscope run -o deadlock.json ./mpich deadlock 1
        job=$(sbatch --parsable -N1 -n3 --array=1-2 --wrap '
            srun --mpi=pmix rankscope run -o healthy$SLURM_ARRAY_TASK_ID.json ./openmpi nothing &&
            rankscope run -o member$SLURM_ARRAY_TASK_ID.json srun --mpi=pmix ./openmpi abort $SLURM_ARRAY_TASK_ID')
        await has_ended $job";
    let Some(session) = Session::of("", script) else { return };
    for name in ["pmix", "pmi2"] {
        assert_eq!(ranks_in(&session.blames(name, Kind::Segfault, "1", "@crash"), "MPI_Barrier"), "0,2");
    }
    session.blames("deadlock", Kind::Deadlock, "1", "@receive");
    for index in ["1", "2"] {
        assert_eq!(session.report(&format!("healthy{index}")).findings, []);
        let report = session.blames(&format!("member{index}"), Kind::MpiAbort, index, "@abort");
        assert_eq!(report.job.scheduler.unwrap().index.as_deref(), Some(index));
    }
}

#[test]
fn crashes_and_deadlocks_are_explained_on_four_nodes() {
    let script = "
        srun -N4 --ntasks-per-node=2 --mpi=pmix rankscope run -o crash.json ./openmpi crash 5
        salloc -N4 rankscope run -o deadlock.json srun --mpi=pmi2 ./mpich deadlock 2
        true";
    let Some(session) = Session::of("", script) else { return };
    let crash = session.blames("crash", Kind::Segfault, "5", "@crash");
    assert_eq!((ranks_in(&crash, "MPI_Barrier"), crash.job.hosts.len()), ("0-4,6-7".to_owned(), 4));
    assert_eq!(
        ranks_in(&session.blames("deadlock", Kind::Deadlock, "2", "@receive"), "MPI_Barrier"),
        "0-1,3"
    );
}

/// Without MPI, because the MPI plugins of Slurm 22.05 race among the components of a step, and can hang `srun`.
#[test]
fn the_components_of_a_heterogeneous_job_are_one_job() {
    let script = "
        echo '#!/bin/sh
            step() { srun \"$@\" : \"$@\"; }
            finish() { until grep -qs segfault $1; do sleep 0.1; done; touch go; wait; rm -r 0 2 go; }
            step rankscope run -o inside.json ./tasks crash & finish inside.json
            rankscope run -o outer.json srun ./tasks crash : ./tasks crash & finish outer.json
            step ./tasks linger' > script
        job=$(sbatch --parsable -N1 -n1 : -N2 -n2 script)
        await test -e ready
        rankscope stacks --job $job+1 -o look.json";
    let options = "--nodes 3 --set SchedulerParameters=batch_sched_delay=0,bf_interval=1";
    let sandbox = Sandbox::with(&["slurm/tasks.c"]);
    sandbox.sh("gcc -g tasks.c -o tasks");
    let Some(session) = Session::in_sandbox(sandbox, "tasks.c", options, script) else { return };
    for name in ["inside", "outer"] {
        assert_eq!(ranks_in(&session.blames(name, Kind::Segfault, "1", "@crash"), "doze"), "0,2");
    }
    let look = session.report("look");
    assert_eq!([ranks_in(&look, "linger"), ranks_in(&look, "doze")], ["1", "0,2"], "{}", session.run);
}

#[test]
fn the_time_limit_and_scancel_leave_a_report() {
    // The shortest limit is a minute, so the job's end is brought forward.
    let script = "
        limited=$(sbatch --parsable -t5 -N4 -o limit.out --wrap 'srun --mpi=pmix rankscope run -o limit.json ./openmpi linger 1')
        await test -e ready && rm ready && sleep 2
        scontrol update job=$limited EndTime=now+2
        cancelled=$(sbatch --parsable -N4 --wrap 'rankscope run -o cancel.json srun --mpi=pmi2 ./mpich linger 1')
        await test -e ready && sleep 2
        scancel $cancelled
        await has_ended $cancelled && await has_ended $limited
        cat limit.out";
    let Some(session) = Session::of("", script) else { return };
    session.says("DUE TO TIME LIMIT");
    session.says("rankscope: the job has reached its time limit or was cancelled");
    for name in ["limit", "cancel"] {
        let report = session.blames(name, Kind::TimeLimit, "0-3", "@doze");
        assert_eq!(ranks_in(&report, "linger"), "1");
    }
}

#[test]
fn a_full_allocation_is_seen_from_the_login_node_and_runs_on() {
    let script = r#"
        job=$(on login sbatch --parsable -J solver -N4 -n16 -o job.out --wrap 'srun -n8 -c2 --mpi=pmix ./openmpi linger 5')
        await test -e ready && sleep 2
        waiting=$(on login sbatch --parsable --wrap true)
        on login rankscope jobs
        on node2 rankscope jobs
        on login rankscope stacks --job $job --print parity -o whole.json
        on login rankscope stacks --job $waiting
        on login rankscope stacks --job 999
        on --user bob login rankscope stacks --job $job
        slurmd=$(cat /run/cluster/spool/node2.pid)
        on --user root node2 kill -STOP $slurmd
        on login rankscope stacks --job $job --timeout 15 -o part.json
        on --user root node2 kill -CONT $slurmd
        touch go
        squeue() { on login squeue "$@"; }
        await has_ended $job
        on login scontrol show job $job"#;
    let Some(session) = Session::of("--admin", script) else { return };
    let whole = session.report("whole");
    assert_eq!([ranks_in(&whole, "linger"), ranks_in(&whole, "doze")], ["5", "0-4,6-7"]);
    assert_eq!((whole.job.hosts["node3"].to_string(), whole.missing.len()), ("4-5".to_owned(), 0));
    let part = session.report("part");
    assert_eq!(ranks_in(&part, "doze"), "0-1,4,6-7");
    for words in [
        "solver  running",
        "openmpi  2",
        "8 ranks of openmpi on 4 nodes",
        "rank 5 on node3: job.c",
        "parity = 1  ranks 1,3,5,7",
        "job 2 is pending",
        "Slurm has no job 999",
        "job 1 belongs to the user alice",
        "ranks 2-3: not found; node2 did not answer",
        "JobState=COMPLETED",
    ] {
        session.says(words);
    }
}

#[test]
fn each_launch_of_a_job_is_merged_by_itself() {
    let script = "
        mkdir hydra orte
        job=$(sbatch --parsable -N4 -n4 --export=ALL,SLURM_OVERLAP=1 --wrap '
            (cd hydra; mpirun.mpich ../mpich linger 1) & (cd orte; mpirun.openmpi ../openmpi linger 2)')
        serial=$(sbatch --parsable --array=1-2 --wrap 'touch started$SLURM_ARRAY_TASK_ID; sleep 100')
        await test -e hydra/ready -a -e orte/ready -a -e started1 -a -e started2 && sleep 2
        rankscope stacks --job $job -o both.json
        rankscope stacks --job $serial
        rankscope stacks --job ${serial}_1";
    let Some(session) = Session::of("", script) else { return };
    let first = session.report("both");
    let further = &first.glimpse.as_ref().unwrap().further;
    let seen = [&first].into_iter().chain(further).map(|it| (ranks_in(it, "linger"), ranks_in(it, "doze")));
    let mut seen = Vec::from_iter(seen.map(|(odd, others)| format!("{odd} and {others}")));
    seen.sort();
    assert_eq!(seen, ["1 and 0,2-3", "2 and 0-1,3"], "{}", session.run);
    session.says("give one of them: 2_1, 2_2");
    session.says("rankscope: sleep (process");
}

#[test]
fn without_slurm_the_error_says_what_to_do() {
    let sandbox = Sandbox::with(&[]);
    let run = sandbox.run("it=$(command -v rankscope); PATH=/nowhere $it stacks --job 7");
    assert!(run.status == 2 && run.stderr.contains("there is no squeue"), "{run}");
    let run = sandbox.run("rankscope stacks --job 7,8");
    assert!(run.status == 2 && run.stderr.contains("such as 7301"), "{run}");
}

#[test]
fn ranks_are_recognised_from_each_launchers_variables() {
    let step = "SLURM_STEP_ID=0 SLURM_PROCID=6 SLURM_STEP_NUM_TASKS=7 SLURM_NODEID=3 SLURM_STEP_TASKS_PER_NODE=2(x3),1";
    let torch = "RANK=5 WORLD_SIZE=16 LOCAL_WORLD_SIZE=4";
    for (environment, expected) in [
        (step, (placement::SLURM, 6, 7, 1)),
        (&format!("{step} PMI_RANK=6 PMI_SIZE=7"), (placement::PMI, 6, 7, 1)),
        (&format!("{step} PMI_RANK=1 PMI_SIZE=28 MPI_LOCALNRANKS=4"), (placement::PMI, 1, 28, 4)),
        (&format!("{step} {torch} TORCHELASTIC_RUN_ID=none"), (placement::TORCHRUN, 5, 16, 4)),
        (&format!("{step} FLUX_TASK_RANK=2 FLUX_JOB_SIZE=3"), (placement::FLUX, 2, 3, 0)),
        ("PALS_RANKID=9 PALS_LOCAL_SIZE=4 PMIX_RANK=9", (placement::PALS, 9, 0, 4)),
        ("JSM_NAMESPACE_RANK=1 JSM_NAMESPACE_SIZE=4 JSM_NAMESPACE_LOCAL_SIZE=2", (placement::LSF, 1, 4, 2)),
        ("LSF_PM_TASKID=1", (placement::LSF, 0, 0, 0)),
        ("PBS_TASKNUM=4 PBS_VNODENUM=2", (placement::PBS, 2, 0, 0)),
        // Job scripts, and a variable that a user has set.
        ("PBS_TASKNUM=1 PBS_VNODENUM=0", (0, 0, 0, 0)),
        ("SLURM_JOB_ID=7 SLURM_PROCID=0", (0, 0, 0, 0)),
        (torch, (0, 0, 0, 0)),
    ] {
        let variable =
            |name: &str| environment.split(' ').find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
        let found = Placement::from_environment(variable);
        assert_eq!((found.launcher, found.rank, found.size, found.local_size), expected, "{environment}");
    }
}
