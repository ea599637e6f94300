//! The command lines of DDT and padb, and the ways to install a release.

use crate::support::{Sandbox, wait_until};
use rankscope_model::Kind;

const PROGRAM: &str = r#"
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(int count, char **words) {
  int rank;
  MPI_Init(&count, &words);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (count > 1) {
    if (rank == 0) fclose(fopen("ready", "w"));
    while (rank == 0 && access(words[1], F_OK)) usleep(10000);
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
  }
  int threads = atoi(getenv("OMP_NUM_THREADS"));
  double *cells = malloc(4 * sizeof *cells);
  for (int i = 0; i < 4 + rank; i++)
    cells[i] = threads; // @fill
  free(cells);
  return MPI_Finalize();
}
"#;

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::with(&[]);
    sandbox.write("app.c", PROGRAM);
    sandbox.sh("mpicc.openmpi -g app.c -o app && mkdir bin && ln -s $(command -v mpirun.openmpi) bin/mpirun");
    sandbox
}

#[test]
fn a_job_script_for_ddt_runs_with_the_name_changed() {
    let sandbox = sandbox();
    let fill = sandbox.line_of("app.c", "@fill");
    let run = sandbox.run(&format!(
        "PATH=$PWD/bin:$PATH rankscope --offline -o report.json --mem-debug=thorough --check-bounds=after --cuda \
         --offline-frames none --evaluate='threads * 2;rank' --openmp-threads=3 --trace-at app.c:{fill},2:-:1,i -n 2 ./app"
    ));
    run.blames(Kind::HeapOverflow, "1").at(fill);
    let value =
        |name: &str| run.cause().variables.iter().find(|it| it.name == name).map(|it| it.value.as_str());
    assert_eq!((value("threads * 2"), value("rank")), (Some("6"), Some("1")), "{run}");
    assert!(sandbox.read("report.json").contains("\"visits\""), "{run}");

    let refused = sandbox.run("rankscope --offline --session=old.ddt mpirun ./app");
    assert!(refused.status == 2 && refused.stderr.contains("settings file"), "{refused}");
    // What follows the program's name is the program's.
    assert_eq!(sandbox.sh("rankscope run --offline echo x -n 2 --session"), "x -n 2 --session\n");
}

#[test]
fn padbs_flags_look_into_a_job() {
    let (sandbox, other) = (sandbox(), Sandbox::with(&[]));
    let job = sandbox.start("exec mpirun.openmpi -n 3 ./app go");
    wait_until("the job", || sandbox.path("ready").exists().then_some(()));
    let pid = job.pid();
    for flags in [
        format!("-xt {pid}"),
        format!("--config-option rmgr=mpirun --full-report={pid}"),
        format!("stacks -Ormgr=orte {pid} -X"),
    ] {
        wait_until(&flags, || {
            Some(other.sh(&format!("rankscope {flags}")))
                .filter(|it| it.contains("MPI_Barrier") && it.contains("1-2"))
        });
    }
    assert!(other.sh("rankscope --show-jobs").contains("app"));
    // Other tests' jobs may be running too.
    let all = other.run("rankscope -axt");
    assert!(all.stdout.contains("MPI_Barrier") || all.stderr.contains("rankscope stacks "), "{all}");
    let refused = other.run(&format!("rankscope --kill {pid}"));
    assert!(refused.status == 2 && refused.stderr.contains("scancel"), "{refused}");
    sandbox.write("go", "");
    assert_eq!(job.finish().status, 0);
}

#[test]
fn the_tarball_and_the_wheel_explain_a_crash_outside_the_checkout() {
    let (sandbox, scripts) = (Sandbox::with(&[]), concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts"));
    sandbox.sh(&format!(
        "strip -o binary $(command -v rankscope) && '{scripts}/release' --bin binary --out dist"
    ));
    let said = sandbox.sh(&format!("TMPDIR=/tmp '{scripts}/test-release' dist"));
    assert!(said.contains("tarball: ") && said.contains("wheel: "), "{said}");
}
