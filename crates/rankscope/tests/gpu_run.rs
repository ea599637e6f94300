//! `rankscope run` on programs that use a GPU. The driver is a stand-in that replays recorded dumps;
//! `tests/on_gpu.py` runs the like on a real one.

use std::os::unix::fs::PermissionsExt;

use crate::support::{MPIS, Run, Sandbox};
use rankscope_model::Kind;

/// The guilty lines in the recorded dumps.
const SCATTER_LINE: u32 = 16;
const SPIN_LINE: u32 = 15;
/// Makes the third launch the one in the dump of `scatter`, with the addresses that it had.
const SCATTER: &str = "STAND_IN_DUMP=scatter STAND_IN_FAULT=3 STAND_IN_ADDRESSES=7f0f1fe00000,7f0f1fe00800";
const CONSUME: &str = "STAND_IN_DUMP=consume STAND_IN_ADDRESSES=7f6173e00000,7f6173e00200";
/// From `scripts/install-cuda-tools`.
const NVDISASM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/cuda/bin/nvdisasm");

struct Machine(Sandbox);

impl Machine {
    fn with(files: &[&str]) -> Self {
        let files: Vec<String> =
            ["libcuda.c", "host.c"].iter().chain(files).map(|it| format!("gpu_run/{it}")).collect();
        let sandbox = Sandbox::with(&files.iter().map(String::as_str).collect::<Vec<_>>());
        let dumps = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gpu_dumps");
        sandbox.sh(&format!(
            "gcc -shared -fPIC -pthread -Wl,-soname,libcuda.so.1,-Bsymbolic libcuda.c -o libcuda.so.1 && \
             gcc -g host.c -o host && \
             xz -dc {dumps}/wild_index_hidden_by_wrapper.nvcudmp.xz > scatter && \
             xz -dc {dumps}/waits_for_flag_never_set.nvcudmp.xz > consume"
        ));
        Self(sandbox)
    }

    fn shell(&self, variables: &str, command: &str) -> Run {
        let _ = std::fs::remove_file(self.0.path("driver.log"));
        self.0.run(&format!(
            "export LD_LIBRARY_PATH=$PWD RANKSCOPE_NVDISASM={NVDISASM} {variables}; exec {command}"
        ))
    }

    fn run(&self, variables: &str, rest: &str) -> Run {
        self.shell(variables, &format!("rankscope run --output report.json {rest}"))
    }

    /// With the fault in `scatter`.
    fn fault(&self, variables: &str, rest: &str) -> Run {
        self.run(&format!("{SCATTER} {variables}"), rest)
    }

    fn files(&self, part: &str) -> Vec<String> {
        let names = std::fs::read_dir(self.0.path("."))
            .unwrap()
            .map(|it| it.unwrap().file_name().into_string().unwrap());
        names.filter(|name| name.contains(part)).collect()
    }

    #[track_caller]
    fn relates(&self, run: &Run, role: &str, file: &str, marker: &str) {
        let places =
            run.cause().related.iter().filter(|it| it.role == role).map(|it| it.location.file_and_line());
        assert_eq!(
            Vec::from_iter(places),
            [Some(format!("{file}:{}", self.0.line_of(file, marker)))],
            "{role}: {run}"
        );
    }
}

#[test]
fn a_fault_is_told_with_the_launch_and_the_block_however_the_driver_is_found() {
    let machine = Machine::with(&[]);
    machine.0.sh("gcc -g -O2 -DLINKED host.c libcuda.so.1 -o linked");
    let ways = [
        ("", "./host", "@scatter"),
        ("", "./linked", "@scatter"),
        ("PER_THREAD=1", "./host", "@scatter"),
        ("", "./host configured", "@configured"),
        ("STAND_IN_FAULT=5001", "./host many", "@scatter"),
    ];
    for (variables, program, marker) in ways {
        let run = machine.fault(variables, program);
        run.blames(Kind::GpuFault, "0").at(SCATTER_LINE).says("3 GB past the 2 kB block allocated at host.c");
        run.says(&format!(
            "launch of scatter<<<4, 64>>> at host.c:{} (",
            machine.0.line_of("host.c", "@fewer")
        ));
        machine.relates(&run, "launched", "host.c", marker);
        machine.relates(&run, "allocated", "host.c", "@flux");
        assert_eq!(run.stdout, "started\n", "the abort must not lose buffered output");
        assert_eq!(machine.files("rankscope-gpu"), [""; 0]);
    }
    let run = machine.fault("", "./host graph");
    machine.relates(&run, "captured", "host.c", "@captured");
    machine.relates(&run, "graph launched", "host.c", "@graph");
}

#[test]
fn a_free_a_failed_allocation_and_another_gpus_memory_are_named() {
    let machine = Machine::with(&[]);
    let run = machine.fault("", "./host freed,greedy");
    run.says("which had been freed at").says("allocation of 4 TB failed");
    machine.relates(&run, "freed", "host.c", "@freed");
    machine.relates(&run, "failed allocation", "host.c", "@greedy");
    machine.fault("", "./host second").says("block on another GPU (0)");
}

#[test]
fn a_fault_that_the_driver_notices_late_is_not_lost() {
    let machine = Machine::with(&[]);
    for mode in ["exit", "leave", "quick", "checked"] {
        machine
            .fault("STAND_IN_MANNER=late", &format!("./host {mode}"))
            .blames(Kind::GpuFault, "0")
            .at(SCATTER_LINE);
    }
}

#[test]
fn a_kernel_that_is_left_running_does_not_hold_the_exit() {
    Machine::with(&[]).fault("STAND_IN_MANNER=stuck", "./host leave").is_clean();
}

#[test]
fn a_gpu_that_does_not_answer_at_the_exit_is_warned_of_also_behind_a_wrapper() {
    let run = Machine::with(&[]).fault("STAND_IN_MANNER=silent", "sh -c './host leave 2>/dev/null; exit'");
    let warning = "possible GPU fault: the GPU did not answer at the end of rank 0,";
    assert_eq!(
        (run.status, run.report().findings.len(), run.stderr.matches(warning).count()),
        (0, 0, 1),
        "{run}"
    );
    assert!(run.report().notes.iter().any(|it| it.starts_with(warning)), "{run}");
}

#[test]
fn without_a_whole_dump_the_error_code_gives_the_finding() {
    let machine = Machine::with(&[]);
    let ways = [
        ("cut", "./host", "gave its dump up"),
        ("lost", "./host", "left no dump"),
        ("cut", "./host ignored", "went on"),
    ];
    for (manner, program, words) in ways {
        let run = machine.fault(&format!("STAND_IN_MANNER={manner}"), program);
        run.blames(Kind::GpuFault, "0").at(machine.0.line_of("host.c", "@wait"));
        run.says("in kernel scatter").says("error 700").says(words).says("cannot be told apart");
    }
    machine
        .fault("STAND_IN_MANNER=cut", "./host freed")
        .says("argument 1 (0x7f0f1fe00000)")
        .says("had been freed");
}

#[test]
fn a_crash_of_the_drivers_dump_writer_is_not_blamed_on_the_host() {
    let machine = Machine::with(&[]);
    machine.0.write("writer.c", "void write_dump(int *context) { *context = 1; }\n");
    machine.0.sh("gcc -shared -fPIC writer.c -o libcudadebugger.so.1");
    for job in ["./host", "sh -c './host >/dev/null 2>&1 || exit 1'"] {
        let run = machine.fault("STAND_IN_MANNER=crashing", job);
        run.blames(Kind::GpuFault, "0").says("in kernel scatter").says("the driver crashed");
    }
}

#[test]
fn a_program_that_handles_its_errors_can_opt_out() {
    let machine = Machine::with(&[]);
    for (variables, option) in [("", "--no-gpu-dump"), ("CUDA_ENABLE_COREDUMP_ON_EXCEPTION=0", "")] {
        let run = machine.fault(variables, &format!("{option} ./host ignored"));
        assert_eq!(run.is_clean().stdout, "started\nstatus 700\n");
        machine.fault(variables, &format!("{option} ./host")).blames(Kind::GpuFault, "0").says("dump off");
    }
}

#[test]
fn global_memory_is_dumped_only_where_that_is_useful_small_and_safe() {
    let machine = Machine::with(&["debug.fatbin", "debug12.fatbin", "heap.fatbin", "plain.fatbin"]);
    let ways = [
        ("IMAGE=debug.fatbin", "", "full"),
        ("IMAGE=debug12.fatbin OTHER_IMAGE=plain.fatbin", "odd", "full"),
        ("", "", "small"),
        ("IMAGE=plain.fatbin", "", "small"),
        ("IMAGE=debug.fatbin", "large", "small"),
        ("IMAGE=debug.fatbin", "pool", "small"),
        ("IMAGE=debug.fatbin OTHER_IMAGE=heap.fatbin", "", "small"),
        ("IMAGE=heap.fatbin OTHER_IMAGE=debug.fatbin", "", "small"),
        ("IMAGE=debug.fatbin OTHER_IMAGE=host.c", "", "small"),
        ("IMAGE=debug.fatbin STAND_IN_VERSION=12020", "large", "small"),
    ];
    for (variables, mode, kind) in ways {
        machine.fault(variables, &format!("./host {mode}")).at(SCATTER_LINE);
        assert_eq!(machine.0.read("driver.log").trim(), kind, "{variables} {mode}");
    }
    for (driver, words) in
        [("STAND_IN_VERSION=10020", "older than CUDA 11"), ("STAND_IN_MANNER=refusing", "refused")]
    {
        machine.fault(driver, "./host").says(words);
        assert_eq!(machine.0.read("driver.log"), "");
    }
    // The block has been padded, and a copy past its end must fail all the same.
    assert!(machine.run("", "./host odd,overlong").is_clean().stdout.contains("size 8000000, copy 1\n"));
}

#[test]
fn a_driver_that_tells_no_arguments_leaves_the_launch_open() {
    let run = Machine::with(&[]).fault("STAND_IN_VERSION=11080", "./host");
    run.at(SCATTER_LINE).says("cannot be told apart");
    assert!(run.cause().related.iter().all(|it| it.role != "launched"), "{run}");
}

#[test]
fn dumps_are_kept_only_if_asked_for() {
    let machine = Machine::with(&[]);
    machine.shell(SCATTER, "sh -c 'ulimit -c unlimited; exec rankscope run ./host'");
    assert_eq!((machine.files("core"), machine.files("nvcudmp")), (vec![], vec![]));

    machine.fault("", "--save-cores ./host");
    let [saved] = &machine.files("nvcudmp")[..] else { panic!("not one dump") };
    assert_eq!(machine.0.path(saved).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(machine.0.read(saved), machine.0.read("scatter"));

    machine.fault("CUDA_COREDUMP_FILE=mine.%h.%p", "./host").at(SCATTER_LINE);
    assert_eq!((machine.files("mine.").len(), machine.0.read("driver.log").trim()), (1, "small"));
    machine.fault("CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1", "./host").at(SCATTER_LINE);
    assert_eq!((machine.files("core_").len(), machine.0.read("driver.log").trim()), (1, "full"));
}

#[test]
fn faults_are_found_behind_wrappers_in_both_forms() {
    let machine = Machine::with(&[]);
    machine.0.write("job.sh", "case ${OMPI_COMM_WORLD_RANK:-$PMI_RANK} in 0) unset STAND_IN_FAULT; esac\n$1 >/dev/null 2>&1 || exit 1\n");
    machine
        .fault("", "sh job.sh ./host")
        .blames(Kind::GpuFault, "0")
        .at(SCATTER_LINE)
        .says("turned this into exit status 1");
    for mpi in MPIS {
        machine.0.sh(&format!("mpicc.{mpi} -g -DWITH_MPI host.c -o ranks"));
        let run = machine.fault("", &format!("-- mpirun.{mpi} -n 2 sh job.sh ./ranks"));
        run.blames(Kind::GpuFault, "1").at(SCATTER_LINE);
        machine.relates(&run, "launched", "host.c", "@scatter");
        machine.shell(
            SCATTER,
            &format!("mpirun.{mpi} -n 2 rankscope run --output report.json sh job.sh ./ranks"),
        );
        let found: Vec<_> =
            machine.0.final_report().findings.iter().map(|it| (it.kind, it.ranks.to_string())).collect();
        assert_eq!(found, [(Kind::GpuFault, "1".to_owned())]);
        assert_eq!(machine.files("rankscope-gpu"), [""; 0]);
    }
}

#[test]
fn a_device_pointer_on_the_host_is_named_as_that() {
    let machine = Machine::with(&[]);
    let run = machine.run("", "./host touch");
    run.blames(Kind::Segfault, "0")
        .at(machine.0.line_of("host.c", "@touch"))
        .says("host code used a device pointer");
    for mpi in MPIS {
        machine.0.sh(&format!("mpicc.{mpi} -g -DWITH_MPI host.c -o ranks"));
        let run = machine.run("", &format!("-- mpirun.{mpi} -n 1 ./ranks send"));
        run.at(machine.0.line_of("host.c", "@send"))
            .says("in MPI_Allreduce: this MPI was given a device pointer");
        machine.relates(&run, "allocated", "host.c", "@flux");
        for mode in ["message", "message,into"] {
            let run = machine.run("", &format!("-- mpirun.{mpi} -n 2 ./ranks {mode}"));
            machine.relates(
                run.says("a device pointer that it cannot use"),
                "allocated",
                "host.c",
                "@message",
            );
        }
    }
}

#[test]
fn the_log_has_every_step_with_its_line() {
    let machine = Machine::with(&[]);
    machine.run("", "--trace-gpu=log ./host many,greedy").is_clean();
    let count = |words: &str, marker| {
        let wanted = format!("{words} at host.c:{}", machine.0.line_of("host.c", marker));
        machine.0.read("log").lines().filter(|line| line.contains(&wanted)).count()
    };
    assert_eq!(count("launch of scatter<<<4, 64>>>", "@fewer"), 5000);
    assert_eq!(
        (count("copy of 1 kB to the device", "@copy"), count("allocation of 4 TB", "@greedy")),
        (1, 1)
    );
    let refused = machine.run("", "--trace-gpu=missing/log ./host");
    assert!(refused.status != 0 && refused.stderr.contains("cannot write the log"), "{refused}");
}

#[test]
fn under_python_the_scripts_lines_are_given() {
    let machine = Machine::with(&["launch.py"]);
    for mode in ["", "fork"] {
        let run = machine.fault("", &format!("/usr/bin/python3 launch.py {mode}"));
        run.blames(Kind::GpuFault, "0");
        machine.relates(&run, "launched", "launch.py", "@launch");
        machine.relates(&run, "allocated", "launch.py", "@flux");
    }
    let run = machine.run("", "--trace-gpu /usr/bin/python3 launch.py");
    assert_eq!(
        run.stderr.matches(&format!("at launch.py:{}", machine.0.line_of("launch.py", "@launch"))).count(),
        3,
        "{run}"
    );
}

#[test]
fn only_a_kernel_that_does_not_end_is_a_hang() {
    let machine = Machine::with(&[]);
    let stuck = format!("{CONSUME} STAND_IN_FAULT=2 STAND_IN_MANNER=stuck");
    let run = machine.run(&stuck, "--hang-after 1 ./host consume");
    run.blames(Kind::GpuHang, "0").at(SPIN_LINE);
    machine.relates(&run, "launched", "host.c", "@consume");
    assert_eq!((run.status, machine.files("rankscope-gpu")), (124, vec![]));
    let run = machine.run(&stuck, "--hang-after 1 --no-gpu-dump ./host consume");
    run.blames(Kind::GpuHang, "0").at(machine.0.line_of("host.c", "@consume")).says("consume");
    // The host queues all twelve at once, and then only waits.
    for version in [13000, 11080] {
        machine
            .run(
                &format!("STAND_IN_KERNEL_MS=400 STAND_IN_VERSION={version}"),
                "--hang-after 3 ./host consume",
            )
            .is_clean();
    }
    machine.run(&format!("{stuck} STAND_IN_VERSION=11080"), "--hang-after 1 ./host consume").at(SPIN_LINE);
}

#[test]
fn data_that_is_not_on_the_device_is_named() {
    let machine = Machine::with(&["offload.c", "offload.f90"]);
    machine.0.sh("gcc -g -fopenacc -foffload=nvptx-none offload.c -o acc_c && \
         gfortran -g -O1 -fopenacc -foffload=nvptx-none offload.f90 -o acc_f && \
         gcc -g -fopenmp -foffload=nvptx-none offload.c -o omp_c");
    let ways = [
        ("./acc_c absent", "offload.c", "@absent", "flux (800 bytes) is not present"),
        ("./acc_f absent", "offload.f90", "@absent", "flux (2 kB) is not present"),
        ("./omp_c partly", "offload.c", "@omp", "flux (2 kB) is only partly present"),
    ];
    for (program, file, marker, words) in ways {
        let run = machine.run("", &format!("sh -c '{program} 2>/dev/null || exit 1'"));
        run.blames(Kind::RuntimeError, "0").at(machine.0.line_of(file, marker)).says(words);
    }
}

#[test]
fn lookups_and_other_wrappers_work_as_without_us() {
    let machine = Machine::with(&["lookups.c"]);
    machine.0.sh("for n in 1 2 3; do gcc -shared -fPIC -DLAYER=$n lookups.c -o lib$n.so; done; \
         gcc lookups.c -Wl,--no-as-needed -L. -l1 -l2 -l3 -o lookups");
    let alone = machine.shell("", "./lookups").stdout;
    assert!(alone.starts_with("layers 321\n0 1 1 0\n") && alone.ends_with("wrapped\nstarted 0\n"), "{alone}");
    assert_eq!(machine.run("", "./lookups").is_clean().stdout, alone);
    assert!(!machine.run("", "env").stdout.contains("COREDUMP"));
}

#[test]
fn a_constant_that_the_dump_leaves_out_comes_from_the_recorded_copy() {
    let machine = Machine::with(&["scale.nvcudmp.xz"]);
    machine.0.sh("xz -d scale.nvcudmp.xz");
    let variables =
        "STAND_IN_DUMP=scale.nvcudmp STAND_IN_FAULT=1 STAND_IN_ADDRESSES=7f8a2c000000,7f8c45e00000";
    let run = machine.run(variables, "--print factor ./host scale");
    let factor = run.cause().variables.iter().find(|it| it.name == "factor").unwrap();
    assert!(
        factor.value == "2.5" && factor.note.as_ref().is_some_and(|it| it.contains("recorded copy")),
        "{run}"
    );
    run.says("past the 8 GB block");
}
