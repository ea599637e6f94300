//! `rankscope core` on GPU dumps that were recorded on an H100, each with and without nvdisasm.
//!
//! A dump such as `G_shared` is of `faults.cu`, `nested.cu` or the `sass` crate's `addresses.cu`, run with
//! `shared`. `G` stands for `-g -G`, `O` for `-O3 -lineinfo`, `N` for `-O3` alone,
//! and `12` for nvcc 12.9 in place of 13.0.

mod old_driver;

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Run, Sandbox};
use old_driver::Device;
use rankscope_model::gpu::{Details, Dim};
use rankscope_model::{Confidence, Kind};

const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");

/// The one from `scripts/install-cuda-tools`, or else one on the path.
fn nvdisasm() -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders =
        [Path::new(TESTS).join("../../../target/cuda/bin")].into_iter().chain(std::env::split_paths(&path));
    folders.map(|folder| folder.join("nvdisasm")).find(|program| program.exists())
}

fn core(sandbox: &Sandbox, nvdisasm: Option<&Path>, arguments: &str) -> Run {
    let sources = format!("{TESTS}/programs/gpu_dumps");
    sandbox.run(&format!(
        "RANKSCOPE_NVDISASM='{}' exec rankscope core --output report.json --source-map /tmp/case={sources} \
         --source-map /tmp/src={sources} --source-map /tmp/src={TESTS}/gpu_dumps/cubins {arguments}",
        nvdisasm.unwrap_or(Path::new("")).display()
    ))
}

fn recorded(name: &str) -> String {
    format!("{TESTS}/gpu_dumps/{name}.nvcudmp.xz")
}

fn unpacked(sandbox: &Sandbox, name: &str) -> Vec<u8> {
    sandbox.sh(&format!("xz -dc {} >whole", recorded(name)));
    fs::read(sandbox.path("whole")).unwrap()
}

/// One verdict, and whether it was given with nvdisasm.
struct Verdict {
    run: Run,
    has_listing: bool,
}

/// A verdict without nvdisasm, and one with it where it is installed.
fn verdicts_in(sandbox: &Sandbox, arguments: &str) -> Vec<Verdict> {
    let tools = [None].into_iter().chain(nvdisasm().map(Some));
    tools
        .map(|it| Verdict { run: core(sandbox, it.as_deref(), arguments), has_listing: it.is_some() })
        .collect()
}

fn verdicts(name: &str, prints: &[&str]) -> Vec<Verdict> {
    let prints: String = prints.iter().map(|expression| format!(" --print '{expression}'")).collect();
    verdicts_in(&Sandbox::with(&["gpu_dumps/acc_wild.f90"]), &(recorded(name) + &prints))
}

fn line_of(file: &str, marker: &str) -> u32 {
    Sandbox::with(&[&format!("gpu_dumps/{file}")]).line_of(file, marker)
}

/// Of the builds with `-G` and with `-O3 -lineinfo`, and whether it is the first.
fn in_both_builds(fault: &str) -> impl Iterator<Item = (Verdict, bool)> {
    let of_build =
        move |build| verdicts(&format!("{build}_{fault}"), &[]).into_iter().map(move |it| (it, build == 'G'));
    ['G', 'O'].into_iter().flat_map(of_build)
}

impl Verdict {
    fn gpu(&self) -> &Details {
        self.run.cause().gpu.as_ref().unwrap_or_else(|| panic!("no GPU in the finding: {}", self.run))
    }

    /// There is one finding. A dump has nothing of the host, so no line of the host's is related.
    #[track_caller]
    fn is(&self, kind: Kind, kernel: &str, line: u32) -> &Self {
        let (run, name) = (&self.run, self.gpu().kernel.as_ref().map(|it| it.name.as_str()));
        assert_eq!(
            (run.status, run.report().findings.len(), run.cause().kind, name),
            (0, 1, kind, Some(kernel)),
            "{run}"
        );
        assert!(
            run.cause().related.iter().all(|it| it.location.function.as_deref() != Some("main")),
            "{run}"
        );
        run.at(line);
        assert!(
            run.stderr.contains(&run.cause().location.as_ref().unwrap().file_and_line().unwrap()),
            "{run}"
        );
        self
    }

    #[track_caller]
    fn blames(&self, block: u32, thread: u32) -> &Self {
        let expected = (Some(Dim([block, 0, 0])), Some(Dim([thread, 0, 0])));
        assert_eq!((self.gpu().block, self.gpu().thread), expected, "{}", self.run);
        self
    }

    #[track_caller]
    fn blames_no_thread(&self) -> &Self {
        assert_eq!((self.gpu().thread, self.gpu().address), (None, None), "{}", self.run);
        self
    }

    /// `words` come from the instruction. Without it, the driver's code comes with a warning.
    #[track_caller]
    fn reads(&self, words: &str, opcode: &str) -> &Self {
        let guilty = self.gpu().instructions.iter().find(|it| it.guilty);
        assert_eq!(
            guilty.map(|it| it.text.contains(opcode)),
            self.has_listing.then_some(true),
            "{}",
            self.run
        );
        self.run.says(if self.has_listing { words } else { "can mislead" });
        self
    }

    #[track_caller]
    fn shows(&self, expected: &[(&str, &str)]) -> &Self {
        for (name, value) in expected {
            let found = self.run.cause().variables.iter().find(|it| it.name == *name);
            assert_eq!(found.map(|it| it.value.as_str()), Some(*value), "{name}: {}", self.run);
        }
        self
    }

    fn stack(&self) -> Vec<(&str, u32, bool)> {
        let frames = self.run.cause().frames.iter();
        frames.map(|it| (it.function(), it.location.line.unwrap_or(0), it.inlined)).collect()
    }
}

#[test]
fn a_wild_store_is_told_alike_whichever_code_the_driver_gives() {
    let dumps = [
        ("wild_index_hidden_by_wrapper", 14, 0x7f0f_de9c_2000),
        ("wild_index_reported_as_illegal_instruction", 4, 0x7fa2_269c_2000),
    ];
    for (name, exception, address) in dumps {
        for verdict in verdicts(name, &["cells", "neighbour[cell]", "threadIdx.x", "blockDim", "$R6"]) {
            verdict
                .is(Kind::GpuFault, "scatter", 16)
                .blames(2, 37)
                .reads("8-byte write to an invalid address", "ST.E.64");
            verdict.shows(&[
                ("cell", "165"),
                ("target", "400000000"),
                ("cells", "256"),
                ("neighbour[cell]", "400000000"),
            ]);
            verdict.shows(&[("threadIdx.x", "37"), ("blockDim", "{64, 1, 1}"), ("$R6", "165")]);
            let (gpu, kernel) = (verdict.gpu(), verdict.gpu().kernel.as_ref().unwrap());
            assert_eq!(
                (gpu.exception, gpu.address, gpu.thread_is_likely),
                (Some(exception), Some(address), !verdict.has_listing)
            );
            assert_eq!((kernel.grid, kernel.block), (Some(Dim([4, 1, 1])), Some(Dim([64, 1, 1]))));
            assert_eq!(
                (gpu.device.name.as_str(), gpu.device.architecture.as_str()),
                ("NVIDIA H100 80GB HBM3", "sm_90")
            );
            let stderr = &verdict.run.says("3 GB after flux").stderr;
            assert!(stderr.contains("400000000    the rest of its warp has 161 to 192"), "{stderr}");
        }
    }
}

#[test]
fn after_an_assertion_memory_is_read_and_registers_are_lost() {
    let lost = "<lost: the driver's code has overwritten the registers>";
    let values = [
        ("v", "2"),
        ("x", "4"),
        ("pow(v, 2)", "4"),
        ("weights[2]", "0.25"),
        ("tile[3]", "30"),
        ("history", "{7, 8, 9}"),
        ("grid", "{cells = 8, limit = 25}"),
        ("out", "0x7fa791a00000"),
        ("steps_done", "12"),
        ("i", lost),
        ("$R4", lost),
    ];
    for verdict in verdicts("constant_and_locals", &values.map(|(name, _)| name)) {
        verdict.is(Kind::GpuAssert, "heat", 30).blames(0, 7).shows(&values);
        verdict.shows(&[("energy", lost), ("grid.limit", "25")]).run.says("energy < grid.limit");
    }
}

#[test]
fn the_thread_whose_malloc_failed_is_found() {
    for verdict in verdicts("device_malloc_returns_null", &["count", "this->id", "bucket.id"]) {
        verdict
            .is(Kind::GpuFault, "fill", 17)
            .blames(0, 5)
            .reads("4-byte read through a null pointer", "LD.E");
        verdict.shows(&[
            ("sites", "NULL"),
            ("category", "30730"),
            ("count", "4000000"),
            ("this->id", "5"),
            ("bucket.id", "5"),
        ]);
        verdict.run.says("sites is null").says("device heap");
        assert_eq!(verdict.stack(), [("Bucket::insert", 17, false), ("fill", 24, false)]);
        let confidence = if verdict.has_listing { Confidence::Proven } else { Confidence::Likely };
        assert_eq!((verdict.gpu().address, verdict.run.cause().confidence), (Some(0), confidence));
    }
}

#[test]
fn a_call_into_data_is_blamed_on_its_caller() {
    for verdict in verdicts("call_through_bad_pointer", &[]) {
        verdict
            .is(Kind::GpuFault, "limit", 15)
            .shows(&[("limiters[scheme]", "0x7f32c9e00400"), ("scheme", "1")]);
        verdict.run.says("0x7f32c9e00400 is not code").says("Warp Illegal Instruction");
        let parts: Vec<&str> = verdict.gpu().explanation.iter().map(|it| it.part.as_str()).collect();
        assert_eq!(parts.starts_with(&["CALL", ".ABS", ".NOINC"]), verdict.has_listing, "{}", verdict.run);
    }
}

#[test]
fn a_host_pointer_is_shown_without_a_claim_that_only_the_host_could_prove() {
    for verdict in verdicts("host_pointer_in_kernel", &["n", "x[i]"]) {
        verdict.is(Kind::GpuFault, "axpy", 11).reads("4-byte read from an invalid address", "LD.E");
        verdict.shows(&[("n", "32"), ("a", "2"), ("x", "0x5598936c87b0"), ("x[i]", "<not in the dump>")]);
        assert_eq!(verdict.gpu().address, verdict.has_listing.then_some(0x5598_936c_87b0));
        assert!(verdict.run.cause().evidence.iter().all(|it| !it.contains("host")), "{}", verdict.run);
    }
}

#[test]
fn optimised_code_has_its_inlined_calls_and_its_arguments() {
    for verdict in verdicts("optimised_inlined_load", &["column"]) {
        verdict.is(Kind::GpuFault, "smooth", 8).reads("4-byte read from an invalid address", "LDG.E");
        assert_eq!(verdict.stack(), [("at", 8, true), ("north", 12, true), ("smooth", 19, false)]);
        verdict.shows(&[("field", "0x7fbfc9e00000"), ("pitch", "1073741824")]);
        verdict.shows(&[("column", "<unknown: only code compiled with -G describes its variables>")]);
        match verdict.has_listing {
            true => _ = verdict.run.says("4 GB after field"),
            false => _ = verdict.blames_no_thread(),
        }
    }
}

#[test]
fn an_openacc_region_has_the_name_of_its_program() {
    for verdict in verdicts("openacc_wild_index", &[]) {
        verdict.is(Kind::GpuFault, "acc_wild", 12).reads("8-byte write", "ST.E.64");
        assert_eq!(verdict.gpu().block, Some(Dim([5, 0, 0])));
        if verdict.has_listing {
            verdict.blames(5, 5)
        } else {
            verdict.blames_no_thread()
        };
    }
}

#[test]
fn a_dump_on_demand_says_who_runs_and_who_waits() {
    let described = verdicts("waits_for_flag_never_set", &[]);
    described[0].shows(&[("ready[blockIdx.x]", "0")]);
    for verdict in described.into_iter().chain(verdicts("O_hang", &[])) {
        verdict.is(Kind::GpuHang, "consume", 15).blames(1, 0);
        let crowds =
            verdict.gpu().crowds.iter().map(|it| (it.threads, it.waiting, it.frames[0].location.line));
        assert_eq!(crowds.collect::<Vec<_>>(), [(1, false, Some(15)), (63, true, Some(16))]);
    }
}

#[test]
fn of_a_warp_that_has_ended_only_the_line_is_known() {
    for verdict in verdicts("warp_already_exited", &["threadIdx.x"]) {
        verdict
            .is(Kind::GpuFault, "k_laststore", 23)
            .blames_no_thread()
            .reads("write to an invalid address", "STG.E");
        verdict.shows(&[("threadIdx.x", "<the thread is not in the dump>")]).run.says("had ended");
        assert_eq!((verdict.gpu().block, verdict.gpu().kernel.as_ref().unwrap().grid), (None, None));
    }
}

#[test]
fn an_index_beyond_shared_memory_and_a_misaligned_pointer_name_their_thread() {
    let faults = [
        ("shared", "overflow_shared", 9, "outside the block's shared memory", "ST"),
        ("misaligned", "misalign", 3, "misaligned 8-byte read", "LD"),
    ];
    for (fault, kernel, thread, words, opcode) in faults {
        for (verdict, has_variables) in in_both_builds(fault) {
            verdict
                .is(Kind::GpuFault, kernel, line_of("faults.cu", &format!("@{fault}")))
                .reads(words, opcode);
            if verdict.has_listing || has_variables {
                verdict.blames(0, thread)
            } else {
                verdict.blames_no_thread()
            };
        }
    }
}

#[test]
fn stack_overflows_traps_and_bad_frees_need_no_listing() {
    for (verdict, has_variables) in in_both_builds("recursion") {
        // It is the function's first instructions that overflow.
        verdict
            .is(Kind::GpuFault, "recurse", line_of("faults.cu", "@recursion") - 3)
            .run
            .says("stack overflow");
        assert_eq!(verdict.stack().len(), if has_variables { 11 } else { 1 }, "{}", verdict.run);
    }
    for (verdict, _) in in_both_builds("trap") {
        verdict.is(Kind::GpuFault, "give_up", line_of("faults.cu", "@trap")).blames(0, 40).run.says("trap");
    }
    for (verdict, _) in in_both_builds("free") {
        verdict
            .is(Kind::GpuFault, "bad_free", line_of("faults.cu", "@free"))
            .blames_no_thread()
            .run
            .says("inside free");
    }
}

#[test]
fn an_assertion_has_its_text_and_line_in_every_build() {
    let (line, text) = (line_of("faults.cu", "@assert"), "index < count && \"index in range\"");
    for (verdict, _) in in_both_builds("assert") {
        verdict.is(Kind::GpuAssert, "asserting", line).blames(1, 36).run.says(text).says("27 more");
    }
    for verdict in verdicts("N_assert", &[]) {
        let place = verdict.blames(1, 36).run.cause().location.as_ref().unwrap().file_and_line();
        assert_eq!(place, verdict.has_listing.then(|| format!("faults.cu:{line}")), "{}", verdict.run);
        verdict.run.says(if verdict.has_listing { text } else { "-lineinfo" });
    }
    let without_source =
        Sandbox::with(&[]).run(&format!("rankscope core --output report.json {}", recorded("G_assert")));
    without_source.says(text);
}

#[test]
fn a_fault_in_a_header_of_cuda_is_at_the_users_line() {
    for verdict in ["G_atomic", "O_atomic", "O12_atomic"].into_iter().flat_map(|name| verdicts(name, &[])) {
        verdict.is(Kind::GpuFault, "physics::deposit<float>", line_of("faults.cu", "@atomic"));
        verdict
            .reads("4-byte atomic operation", ".ADD.F32")
            .shows(&[("amount", "0.5")])
            .run
            .says("4 warps of 4 blocks");
        assert!(verdict.stack().len() > 1, "{}", verdict.run);
        assert_eq!(verdict.gpu().thread, verdict.has_listing.then_some(Dim([0, 1, 0])));
    }
}

#[test]
fn a_callers_registers_are_restored() {
    let values = [("x", "0"), ("field.pitch", "17179869184"), ("amount", "0.5"), ("y - threadIdx.y", "0")];
    verdicts("G_atomic", &values.map(|(name, _)| name)).iter().for_each(|verdict| _ = verdict.shows(&values));
}

#[test]
fn a_null_argument_is_named_with_or_without_lines() {
    for (name, pointer) in [("O_null", "in"), ("N_null", "argument 1")] {
        for verdict in verdicts(name, &[]) {
            verdict.reads(&format!("null pointer: {pointer} is null"), "LDG").shows(&[(pointer, "NULL")]);
            let (cause, run) = (verdict.run.cause(), &verdict.run);
            assert_eq!(cause.location.as_ref().unwrap().function.as_deref(), Some("through_null"), "{run}");
            assert!(cause.advice.iter().all(|it| !it.contains("heap")), "{run}");
        }
    }
}

#[test]
fn a_load_that_overwrote_its_address_is_traced_back() {
    for verdict in verdicts("G12_gather", &["stride"]) {
        verdict.is(Kind::GpuFault, "gather", line_of("faults.cu", "@gather")).blames(1, 13);
        verdict.shows(&[("i", "77"), ("from", "900000000"), ("calls", "<not in the dump>")]);
        assert!(verdict.run.stderr.contains("its initial value"), "{}", verdict.run);
    }
    for verdict in verdicts("O_gather", &[]).iter().filter(|it| it.has_listing) {
        verdict.blames(1, 13).run.says("3.4 GB after in");
    }
}

#[test]
fn a_null_function_and_a_wrong_mask_are_told() {
    for verdict in verdicts("G_call", &[]) {
        verdict.is(Kind::GpuFault, "call_null", line_of("faults.cu", "@call")).shows(&[("function", "NULL")]);
        verdict.run.says("call through a null pointer");
    }
    for verdict in verdicts("G_shuffle", &[]) {
        verdict.is(Kind::GpuFault, "shuffle", line_of("faults.cu", "@shuffle")).reads("mask", "WARPSYNC");
        if verdict.has_listing {
            verdict.blames(0, 16)
        } else {
            verdict.blames_no_thread()
        };
    }
}

#[test]
fn the_callers_of_a_function_that_has_returned_are_inferred() {
    let line = |marker| line_of("nested.cu", marker);
    for verdict in verdicts("G_calls", &["scratch[6]"]) {
        verdict
            .is(Kind::GpuFault, "advance", line("@store"))
            .blames_no_thread()
            .run
            .says("callers are inferred");
        assert_eq!(
            verdict.stack()[1..],
            [("push", line("@push"), false), ("advance", line("@advance"), false)]
        );
        verdict.shows(&[
            ("at", "<lost: the thread ran on after the fault, and left the function>"),
            ("scratch[6]", "106"),
        ]);
    }
}

#[test]
fn the_only_thread_in_a_loop_is_likely_and_no_more() {
    for verdict in verdicts("G_walk", &[]) {
        verdict
            .is(Kind::GpuFault, "walk", line_of("nested.cu", "@walk"))
            .blames(0, 4)
            .shows(&[("node", "0x500000000000")]);
        assert!(verdict.gpu().thread_is_likely, "{}", verdict.run);
    }
}

#[test]
fn threads_that_skipped_the_line_are_not_blamed_for_its_values() {
    // Threads 4 to 8 stored through a null pointer that all 32 have.
    let arguments =
        format!("--source-map /tmp/src={TESTS}/../../sass/tests/programs {}", recorded("G_branched"));
    for verdict in verdicts_in(&Sandbox::with(&[]), &arguments) {
        if verdict.has_listing {
            verdict.blames(0, 4)
        } else {
            verdict.blames_no_thread()
        };
        verdict.run.says("null pointer");
    }
}

#[test]
fn a_lambda_in_a_librarys_kernel_is_the_users() {
    for (verdict, has_variables) in in_both_builds("thrust") {
        verdict.run.at(line_of("nested.cu", "@lambda")).says("for_each::static_kernel<...>");
        if has_variables {
            verdict.blames(0, 9).shows(&[("i", "9"), ("far", "17179869184")]);
        }
    }
}

#[test]
fn warps_that_fail_at_another_line_are_listed() {
    for (verdict, _) in in_both_builds("assertions") {
        verdict.is(Kind::GpuAssert, "two_assertions", line_of("nested.cu", "@first")).blames(0, 3);
        let second = format!(
            "2 threads of block (0,0,0) failed too, at nested.cu:{}",
            line_of("nested.cu", "@second")
        );
        verdict.run.says("two_assertions: threadIdx.x != 3").says(&second);
    }
}

#[test]
fn openmp_regions_have_the_names_of_their_functions() {
    for (name, source) in [("omp_c", "offload.c"), ("omp_f", "offload.f90")] {
        for verdict in verdicts(name, &[]) {
            verdict.is(Kind::GpuFault, "spread", line_of(source, "@here")).reads("8-byte write", "ST");
            assert_eq!(verdict.gpu().block, Some(Dim([165, 0, 0])));
        }
    }
}

#[test]
fn a_dump_that_is_cut_short_gives_what_it_can() {
    let sandbox = Sandbox::with(&[]);
    let run = core(&sandbox, None, &recorded("cut_short"));
    assert!(
        run.status == 2
            && run.stderr.contains("cut short at 64 bytes")
            && run.stderr.contains("skip_global_memory"),
        "{run}"
    );

    let whole = unpacked(&sandbox, "device_malloc_returns_null");
    let cut = |length: usize| {
        fs::write(sandbox.path("part"), &whole[..length]).unwrap();
        Verdict { run: core(&sandbox, None, "part"), has_listing: false }
    };
    // In the last headers, in the threads, and in the code.
    cut(whole.len() - 100).is(Kind::GpuFault, "fill", 17).blames(0, 5).run.says("cut short");
    cut(0x50000).is(Kind::GpuFault, "fill", 17).blames_no_thread().run.says("cut short");
    let run = cut(0x48000).run;
    assert!(run.status == 2 && run.stderr.contains("cut short at 288 kB"), "{run}");
}

#[test]
fn a_dump_of_an_unknown_version_is_read_with_a_warning() {
    let sandbox = Sandbox::with(&[]);
    let mut dump = unpacked(&sandbox, "device_malloc_returns_null");
    dump[8] = 9;
    fs::write(sandbox.path("newer"), &dump).unwrap();
    core(&sandbox, None, "newer").at(17).says("unknown version (1.9)");

    let table = u64::from_le_bytes(dump[40..48].try_into().unwrap()) as usize;
    dump[table..].chunks_exact_mut(64).for_each(|header| header[5] = 1);
    fs::write(sandbox.path("foreign"), &dump).unwrap();
    let run = core(&sandbox, None, "foreign");
    assert!(run.status == 2 && run.stderr.contains("unknown version (1.9)"), "{run}");
}

#[test]
fn the_same_fault_in_several_dumps_is_one_finding() {
    let names = [
        "wild_index_hidden_by_wrapper",
        "waits_for_flag_never_set",
        "wild_index_reported_as_illegal_instruction",
        "cut_short",
    ];
    let run = core(&Sandbox::with(&[]), None, &names.map(recorded).join(" "));
    let found: Vec<_> = run.report().findings.iter().map(|it| (it.kind, it.ranks.to_string())).collect();
    assert_eq!(found, [(Kind::GpuFault, "0,2".to_owned()), (Kind::GpuHang, "1".to_owned())], "{run}");
    assert!(
        run.stderr.contains("numbers are not MPI's") && run.stderr.contains("cut_short.nvcudmp.xz is"),
        "{run}"
    );
}

#[test]
fn cubins_of_cuda_12_for_older_gpus_are_read() {
    let sandbox = Sandbox::with(&[]);
    for cubin in ["sm_75_G", "sm_80_G", "sm_75_lineinfo", "sm_80_lineinfo"] {
        fs::write(sandbox.path("dump"), old_driver::dump(&[Device { cubin, warps: 3, exception: 14 }], 1))
            .unwrap();
        for verdict in verdicts_in(&sandbox, "dump --print count --print kept") {
            verdict
                .is(Kind::GpuFault, "store", 3)
                .reads("4-byte write", "ST")
                .run
                .says("3 warps of 3 blocks");
            assert_eq!(verdict.stack(), [("put", 3, true), ("store", 9, false)]);
            assert_eq!(
                (verdict.gpu().device.architecture.as_str(), verdict.gpu().block),
                (&cubin[..5], Some(Dim([0; 3])))
            );
            verdict.shows(&[("count", &old_driver::COUNT.to_string())]);
            match cubin.ends_with('G') {
                true => verdict.shows(&[
                    ("value", &old_driver::STORED.to_string()),
                    ("kept", &old_driver::KEPT.to_string()),
                ]),
                false => verdict.shows(&[("out", &format!("{:#x}", old_driver::OUT))]),
            };
        }
    }
}

#[test]
fn of_several_devices_the_one_that_failed_is_told() {
    let sandbox = Sandbox::with(&[]);
    // All three have their code at one address.
    let devices = [("sm_75_G", 0), ("sm_80_lineinfo", 14), ("sm_75_lineinfo", 14)];
    let devices = devices.map(|(cubin, exception)| Device { cubin, warps: 1, exception });
    fs::write(sandbox.path("dump"), old_driver::dump(&devices, 1)).unwrap();
    let verdict = Verdict { run: core(&sandbox, None, "dump"), has_listing: false };
    verdict
        .is(Kind::GpuFault, "store", 3)
        .run
        .says("on GPU 1 (Tesla, sm_80)")
        .says("GPU 2 failed too, at store.cu:3");
    assert!(!verdict.run.stderr.contains("GPU 0"), "{}", verdict.run);
}

#[test]
fn a_dump_takes_the_rank_of_the_core_that_has_its_thread() {
    let sandbox = Sandbox::with(&["gpu_dumps/abort.c"]);
    let pid = sandbox.sh("gcc -g -o app abort.c && mkdir job && cd job && ulimit -S -c $(ulimit -H -c) && \
         (PMI_RANK=2 PMI_SIZE=4 ../app; ls core* >&2)");
    let dump =
        old_driver::dump(&[Device { cubin: "sm_80_G", warps: 1, exception: 14 }], pid.parse().unwrap());
    fs::write(sandbox.path("job/gpu"), dump).unwrap();
    let run = core(&sandbox, None, "job");
    let found: Vec<_> = run.report().findings.iter().map(|it| (it.kind, it.ranks.to_string())).collect();
    assert_eq!(
        (found, run.ranks_in("main")),
        (vec![(Kind::GpuFault, "2".to_owned())], "2".to_owned()),
        "{run}"
    );
    run.says("rank 2 of 4");
}
