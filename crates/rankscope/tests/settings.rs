//! Defaults from files and variables, and what a report says of its job.

use crate::support::{Run, Sandbox};
use rankscope_model::Kind;

const FILES: &str = "export XDG_CONFIG_HOME=$PWD RANKSCOPE_SITE_SETTINGS=$PWD/site.toml;";

fn site(site: &str, user: &str) -> Sandbox {
    let sandbox = Sandbox::with(&["site/divide.c"]);
    sandbox.sh("gcc -g -O0 divide.c -o divide");
    sandbox.write("site.toml", site);
    sandbox.write("rankscope.toml", user);
    sandbox
}

fn run(sandbox: &Sandbox, variables: &str, rest: &str) -> Run {
    sandbox.run(&format!("{FILES} {variables} rankscope run {rest}"))
}

#[track_caller]
fn shows(text: &str, words: &str) {
    assert!(text.contains(words), "{words:?} is not in:\n{text}");
}

#[test]
fn the_command_line_wins_then_variables_then_the_user_then_the_site() {
    let sandbox = site("output = 'report.json'\nprint = ['first + 1', 'first + 2']", "");
    let printed = |variables, options| {
        let run = run(&sandbox, variables, &format!("{options} ./divide crash"));
        let names = run.cause().variables.iter().filter_map(|it| it.name.strip_prefix("first + "));
        names.collect::<Vec<_>>().join(" ")
    };
    assert_eq!(printed("", ""), "1 2");
    sandbox.write("rankscope.toml", "print = 'first + 3'");
    assert_eq!(printed("", ""), "3");
    sandbox.write(
        "rankscope.toml",
        "print = 'first + 3'\n[run]\nprint = 'first + 4'\n[core]\nprint = 'first + 0'",
    );
    assert_eq!(printed("", ""), "4");
    let variable = r#"RANKSCOPE_PRINT='["first + 5", "first + 6"]'"#;
    assert_eq!(printed(variable, ""), "5 6");
    assert_eq!(printed("RANKSCOPE_PRINT='first + 5' RANKSCOPE_RUN_PRINT='first + 7'", ""), "7");
    assert_eq!(printed(variable, "--print 'first + 8'"), "8");
}

#[test]
fn a_user_can_turn_a_sites_flag_off() {
    let sandbox = site("trap-fp = true\noutput = 'report.json'", "");
    let line = sandbox.line_of("divide.c", "@divide");
    run(&sandbox, "", "./divide").blames(Kind::Arithmetic, "0").at(line);
    run(&sandbox, "RANKSCOPE_TRAP_FP=0", "./divide").is_clean();
    run(&sandbox, "", "--no-trap-fp ./divide").is_clean();
    run(&sandbox, "", "--no-settings -o report.json ./divide").is_clean();
    sandbox.write("rankscope.toml", "trap_fp = false");
    run(&sandbox, "", "./divide").is_clean();
    run(&sandbox, "RANKSCOPE_TRAP_FP=yes", "./divide").blames(Kind::Arithmetic, "0");
    // The words of the job's own command are not ours.
    assert_eq!(run(&sandbox, "", "echo --no-settings").stdout, "--no-settings\n");
}

#[test]
fn a_bad_setting_costs_one_warning_and_never_the_job_or_the_other_settings() {
    let sandbox = site("output = 'report.json'\ntrap-fp = true", "");
    let cases = [
        ("hang-after = 'soon'", "`hang-after` at", "give a number of seconds"),
        ("hang-aftr = 3", "`hang-aftr` at", "did you mean `hang-after`?"),
        ("hang-after = [1, 2]", "`hang-after` at", "not a list"),
        ("hang-after = 1979-05-27", "`hang-after` at", "give true, false"),
        ("rnu.check = 'mpi'", "`rnu.check` at", "did you mean `run`?"),
        ("check = ['everything']", "`check` at", "possible values: memory, mpi"),
        ("save-cores = '/proc/nowhere'", "`save-cores` at", "cannot write /proc/nowhere"),
        ("check = 'gpu'", "`check` at", "which is not a program"),
        ("gpu-tool = 'racecheck'", "`gpu-tool` at", "belong to --check gpu"),
    ];
    for (text, key, why) in cases {
        sandbox.write("rankscope.toml", &format!("# mine\ntrap-fp = false\n{text}\n"));
        let run = run(&sandbox, "RANKSCOPE_COMPUTE_SANITIZER=/nowhere", "./divide");
        assert_eq!((run.status, run.stderr.lines().count(), run.report().findings.len()), (0, 1, 0), "{run}");
        [key, "rankscope.toml:3 is ignored", why].into_iter().for_each(|words| shows(&run.stderr, words));
    }
    // A mistake on the command line is still refused.
    let refused = run(&sandbox, "", "--output /proc/nowhere/a.json ./divide");
    assert_eq!((refused.status, refused.stderr.contains("ignored")), (2, false), "{refused}");
}

#[test]
fn what_cannot_be_read_does_not_fall_back_on_a_setting_that_would_end_the_job() {
    let sandbox = site("trap-fp = true", "\ntrap-fp = flase\n");
    let warning = |variables| {
        let run = run(&sandbox, variables, "./divide");
        assert_eq!((run.status, run.stderr.lines().count()), (0, 1), "{run}");
        run.stderr
    };
    shows(&warning(""), "rankscope.toml is ignored, and the site's file with it: line 2, `trap-fp = flase`");
    sandbox.write("rankscope.toml", "");
    shows(
        &warning("RANKSCOPE_TRAP_FP=never"),
        "the variable RANKSCOPE_TRAP_FP is ignored: give true or false",
    );
    sandbox.sh("mkfifo pipe; seq -f 'key%g = 1' 4000 > many.toml; seq -f 'key%g = 1' 9000 > large.toml");
    assert_eq!(run(&sandbox, "RANKSCOPE_SITE_SETTINGS=many.toml", "./divide").stderr.lines().count(), 10);
    shows(&warning("RANKSCOPE_SITE_SETTINGS=large.toml"), "larger than 64 kB");
    shows(&warning("RANKSCOPE_SITE_SETTINGS=pipe"), "pipe is ignored: not a regular file");
    shows(&warning("RANKSCOPE_SITE_SETTINGS=gone.toml"), "gone.toml is ignored: No such file");
}

#[test]
fn in_the_inside_form_one_rank_warns() {
    let sandbox = site("hang-after = -1", "");
    let run = sandbox.run(&format!("{FILES} mpirun.mpich -n 3 rankscope run ./divide"));
    assert_eq!((run.status, run.stderr.matches("is ignored").count()), (0, 1), "{run}");
}

#[test]
fn an_output_for_runs_does_not_make_report_overwrite_it() {
    let sandbox = site("output = 'report.json'", "");
    run(&sandbox, "", "./divide crash").blames(Kind::Segfault, "0");
    let shown = sandbox.sh(&format!("{FILES} rankscope run ./divide crash; rankscope report report.json"));
    shows(&shown, "null pointer");
}

#[test]
fn no_option_is_named_as_a_variable_of_the_probes() {
    let sandbox = Sandbox::with(&[]);
    let job = sandbox.sh("rankscope run --trap-fp --check mpi env");
    let ours: Vec<&str> =
        job.lines().filter_map(|line| line.strip_prefix("RANKSCOPE_")?.split('=').next()).collect();
    let help = sandbox.sh("for command in run stacks core report doctor; do rankscope $command --help; done");
    let options = help.split(|letter: char| !letter.is_alphanumeric() && letter != '-');
    let names: Vec<_> =
        options.filter_map(|it| Some(it.strip_prefix("--")?.replace('-', "_").to_uppercase())).collect();
    assert!(ours.contains(&"AGENT") && names.contains(&"TRAP_FP".to_owned()));
    assert_eq!(names.iter().find(|name| ours.contains(&name.as_str())), None);
}

#[test]
fn the_example_module_puts_every_launch_under_rankscope() {
    let sandbox = site("", "");
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/site");
    sandbox.write("mpi/mpirun", "#!/bin/sh\nexec mpirun.mpich \"$@\"");
    sandbox.write("root/etc/rankscope.toml", "output = 'report.json'");
    sandbox.sh(&format!(
        "mkdir root/bin root/launchers modules && cp \"$(command -v rankscope)\" root/bin && \
         cp {example}/launcher root/launchers/mpirun && chmod +x mpi/mpirun && \
         sed \"s|/opt/rankscope|$PWD/root|\" {example}/rankscope.lua > modules/rankscope.lua"
    ));
    sandbox.write("modules/mpi.lua", &format!("prepend_path('PATH', '{}')", sandbox.path("mpi").display()));
    let job = |line: &str| {
        let start = ". /usr/share/lmod/lmod/init/bash; module use $PWD/modules; module load rankscope mpi";
        sandbox.run(&format!("HOME=$PWD bash -c '{start}; {line}'"))
    };
    for line in ["mpirun -n 1", "rankscope run mpirun -n 1"] {
        let run = job(&format!("{line} ./divide crash"));
        run.blames(Kind::Segfault, "0");
        assert_eq!(run.report().job.modules, ["rankscope", "mpi"]);
        assert_eq!(run.stderr.matches("full report").count(), 1, "{run}");
    }
    let plain = job("NO_RANKSCOPE=1 mpirun -n 1 ./divide crash");
    assert!(plain.status != 0 && plain.report.is_none(), "{plain}");
}

#[test]
fn a_report_names_the_job_the_modules_and_the_compilers_and_no_other_variable() {
    let sandbox = site("", "");
    let slurm = "SLURM_JOB_ID=901 SLURM_ARRAY_JOB_ID=894 SLURM_ARRAY_TASK_ID=7 SLURM_STEP_ID=2 \
                 LOADEDMODULES=gcc/12.2:hdf5/1.14 TOKEN=hunter2";
    let outputs = "-o report.json -o report.txt";
    run(&sandbox, slurm, &format!("{outputs} ./divide crash")).blames(Kind::Segfault, "0");
    let text = sandbox.read("report.txt");
    let lines =
        ["Slurm job 901, step 2, task 7 of the array 894", "modules: gcc/12.2 hdf5/1.14", "built by: GNU C"];
    lines.into_iter().chain(["-O0"]).for_each(|words| shows(&text, words));
    assert!(!(text + &sandbox.read("report.json")).contains("hunter2"));

    let healthy = run(&sandbox, "LSB_JOBID=55 LSB_JOBINDEX=0", &format!("{outputs} ./divide"));
    assert!(healthy.report().job.compilers.is_empty());
    shows(&sandbox.read("report.txt"), "LSF job 55\n");

    sandbox.sh("gcc divide.c -o bare");
    let bare = run(&sandbox, "", &format!("{outputs} ./bare crash"));
    assert!(bare.report().job.compilers.iter().any(|it| it.starts_with("GCC: ")), "{bare}");
}

#[test]
fn a_look_at_a_running_job_names_that_jobs_id_and_not_our_own() {
    let sandbox = Sandbox::with(&[]);
    sandbox.run(
        "PBS_JOBID=12.head sh -c ': > ready; exec sleep 100' & \
         until [ -e ready ] && grep -q sleep /proc/$!/comm; do sleep 0.05; done; \
         PBS_JOBID=99.head rankscope stacks -o report.json $!; kill $!",
    );
    assert_eq!(sandbox.report().unwrap().job.scheduler.unwrap().id, "12.head");
}
