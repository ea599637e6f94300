//! Stacks are right whatever the compiler, its flags and the form of the debug info.

use crate::support::{Run, Sandbox};
use rankscope_model::{Kind, Owner};

fn check_nested(sandbox: &Sandbox, run: &Run) {
    run.blames(Kind::Segfault, "0");
    let found: Vec<_> =
        run.cause().frames.iter().map(|it| (it.function(), it.location.line, it.inlined)).collect();
    let frame = |name, inlined| (name, Some(sandbox.line_of("nested.c", &format!("@{name}"))), inlined);
    assert_eq!(
        found,
        [frame("store", true), frame("fill", true), frame("advance", false), frame("main", false)],
        "{run}"
    );
}

fn check_builds(builds: &[String]) {
    for build in builds {
        let sandbox = Sandbox::with(&["run/nested.c"]);
        sandbox.sh(build);
        check_nested(&sandbox, &sandbox.rankscope(&format!("--debug-dir debug ./app # {build}")));
    }
}

#[test]
fn every_level_of_optimisation() {
    let levels = ["-O0", "-O1", "-O2", "-O3", "-Os", "-O2 -flto", "-O2 -fno-asynchronous-unwind-tables"];
    check_builds(
        &["gcc", "clang -fuse-ld=lld"]
            .map(|cc| levels.map(|level| format!("{cc} -g {level} nested.c -o app")))
            .concat(),
    );
}

#[test]
fn every_form_of_dwarf() {
    let forms = ["-gdwarf-2", "-gdwarf-3", "-gdwarf-4", "-gdwarf-5", "-gdwarf-5 -gdwarf64", "-g -gz"];
    let split = ["-gdwarf-4 -gsplit-dwarf", "-gdwarf-5 -gsplit-dwarf"];
    for cc in ["gcc", "clang"] {
        let build = |flags| format!("{cc} -O2 {flags} -c nested.c && {cc} {flags} nested.o -o app");
        check_builds(&forms.map(build));
        check_builds(&split.map(build));
        check_builds(&[format!("{} && llvm-dwp nested.dwo -o app.dwp && rm nested.dwo", build(split[0]))]);
    }
    check_builds(&[
        "clang -O2 -gdwarf-5 -gsplit-dwarf -c nested.c && clang nested.o -o app && llvm-dwp nested.dwo -o app.dwp && rm *.dwo".into(),
        "gcc -O2 -g nested.c -o app && objcopy --compress-debug-sections=zlib-gnu app".into(),
        "gcc -O2 -g nested.c -o app && objcopy --compress-debug-sections=zstd app".into(),
        "gcc -O2 -g nested.c -o app && cp app twin && dwz -m shared.debug app twin".into(),
    ]);
}

#[test]
fn separate_debug_files() {
    let split = "nested.c -o app && objcopy --only-keep-debug app app.debug && strip app";
    check_builds(&[
        format!("gcc -O2 -g {split} && objcopy --add-gnu-debuglink=app.debug app"),
        format!("gcc -O2 -g -Wl,--build-id=none {split} && objcopy --add-gnu-debuglink=app.debug app"),
        format!(
            "gcc -O2 -g -Wl,--build-id=0xabcdef01 {split} && mkdir -p debug/.build-id/ab && mv app.debug debug/.build-id/ab/cdef01.debug"
        ),
    ]);
}

#[test]
fn static_fixed_and_huge_programs() {
    let flags = ["-static", "-static-pie", "-no-pie -fno-pie", "-DHUGE_ARRAYS -mcmodel=medium"];
    check_builds(&flags.map(|flags| format!("gcc -g -O2 {flags} nested.c -o app")));
}

#[test]
fn functions_that_ended_in_a_jump_are_put_back() {
    let sandbox = Sandbox::with(&["run/tail.c"]);
    let lines =
        |markers: &[&str]| markers.iter().map(|marker| sandbox.line_of("tail.c", marker)).collect::<Vec<_>>();
    for compiler in ["gcc", "gcc -fno-plt", "clang"] {
        sandbox.sh(&format!("{compiler} -g -O2 tail.c -o app"));
        for (argument, expected) in
            [("", lines(&["@copy", "@pack", "@main"])), ("callback", lines(&["@callback", "@other"]))]
        {
            let run = sandbox.rankscope(&format!("./app {argument} # {compiler}"));
            let users = run.cause().frames.iter().filter(|frame| frame.owner == Owner::User);
            assert_eq!(users.filter_map(|frame| frame.location.line).collect::<Vec<_>>(), expected, "{run}");
        }
    }
}

#[test]
fn without_debug_info_there_are_function_and_offset() {
    let sandbox = Sandbox::with(&["run/nested.c"]);
    sandbox.sh("gcc -O2 nested.c -o app");
    let run = sandbox.rankscope("./app");
    let location = run.says("compile app with -g").cause().location.clone().unwrap();
    assert_eq!((location.function.as_deref(), location.line), (Some("advance"), None));
    assert!(run.stderr.contains(&format!("advance+{:#x} (app)", location.function_offset.unwrap())), "{run}");
}

#[test]
fn a_debug_file_of_another_build_is_refused() {
    let sandbox = Sandbox::with(&["run/nested.c"]);
    sandbox.sh("gcc -O0 -g nested.c -o old && objcopy --only-keep-debug old app.debug");
    sandbox.sh("gcc -O2 nested.c -o app && objcopy --add-gnu-debuglink=app.debug app");
    let run = sandbox.rankscope("./app");
    assert_eq!(run.cause().location.as_ref().unwrap().line, None);
    assert!(run.stderr.contains("app.debug is from another build"), "{run}");
}

#[test]
fn openmp_regions_have_the_name_of_their_function() {
    let sandbox = Sandbox::with(&["run/region.c"]);
    for compiler in ["gcc -O0", "gcc -O2", "clang -O0", "clang -O2"] {
        sandbox.sh(&format!("{compiler} -g -fopenmp region.c -o app"));
        let run = sandbox.rankscope(&format!("./app # {compiler}"));
        run.at(sandbox.line_of("region.c", "@here")).says("OpenMP worker");
        assert_eq!(
            run.cause().frames.iter().map(|it| (it.function(), it.openmp)).collect::<Vec<_>>(),
            [("relax", true)],
            "{run}"
        );
    }
}

#[test]
fn the_location_is_in_the_tree_of_the_entry_point() {
    let sandbox = Sandbox::with(&[]);
    sandbox.write("spack/opt/linalg/norm.c", "double norm(double *x) { return *x; }");
    sandbox
        .write("project/lib/solve.c", "double norm(double *);\ndouble solve(void) { return norm(0) + 1; }");
    sandbox.write("project/src/main.c", "double solve(void);\n\nint main(void) { return solve(); }");
    sandbox.sh("cd spack/opt/linalg && gcc -g -shared -fPIC norm.c -o ../../../libnorm.so");
    sandbox.sh("cd project/src && gcc -g main.c ../lib/solve.c $(realpath ../../libnorm.so) -o ../../app");
    let run = sandbox.rankscope("./app");
    let owners: Vec<_> = run.at(2).cause().frames.iter().map(|frame| frame.owner).collect();
    assert_eq!(owners, [Owner::Library, Owner::User, Owner::User]);
    assert_eq!(run.cause().related[0].location.function.as_deref(), Some("norm"));
    sandbox.rankscope("--my-code spack ./app").at(1);
    sandbox.rankscope("--my-code project/src ./app").at(3);
}

/// Runs `meanwhile` while the program waits, and then lets it crash in its library.
fn change_under_the_job(meanwhile: &str) -> Run {
    let sandbox = Sandbox::with(&[]);
    sandbox.write("norm.c", "double norm(double *x) {\n  return *x;\n}\n");
    sandbox.write("app.c", "#include <unistd.h>\ndouble norm(double *);\nint main(void) {\n  while (access(\"go\", F_OK)) usleep(1000);\n  return norm(0);\n}\n");
    let build = "gcc -g -shared -fPIC norm.c -o libnorm.so && gcc -g app.c $PWD/libnorm.so -o app";
    sandbox.sh(build);
    let wait = "while ! test -e report.json; do sleep 0.05; done";
    let meanwhile = meanwhile.replace("BUILD", build);
    sandbox.run(&format!("({wait}; {meanwhile}; touch go) & rankscope run --output report.json ./app"))
}

#[test]
fn a_rebuild_during_the_job_is_not_misread() {
    let run = change_under_the_job("sed -i '1i // moved\\n// down' app.c norm.c; BUILD");
    let lines: Vec<_> = run.cause().frames.iter().map(|frame| frame.location.line).collect();
    assert_eq!(lines, [Some(2), Some(5)], "{run}");
    assert!(run.cause().source.as_ref().unwrap().lines.is_empty());
    assert!(run.stderr.contains("norm.c was edited after the job started"), "{run}");
    assert!(run.stderr.contains("app has been rebuilt since the job started"), "{run}");
}

#[test]
fn a_library_overwritten_in_place_is_named() {
    let run = change_under_the_job("gcc -g -O2 -shared -fPIC norm.c -o new.so; cat new.so > libnorm.so");
    assert!(run.stderr.contains("libnorm.so was overwritten in place"), "{run}");
}

#[test]
fn source_that_was_edited_before_the_job_is_doubted() {
    let sandbox = Sandbox::with(&["run/nested.c"]);
    for (compiler, words) in [("gcc", "newer than the program"), ("clang", "edited after it was compiled")] {
        sandbox.sh(&format!("{compiler} -g nested.c -o app && touch -d '1 hour ago' app && echo >> nested.c && touch -d '1 minute ago' nested.c"));
        assert!(sandbox.rankscope("./app").stderr.contains(words));
    }
}

#[test]
fn damaged_debug_info_costs_no_more_than_the_lines() {
    let sandbox = Sandbox::with(&["run/nested.c"]);
    sandbox.sh("gcc -O2 -g nested.c -o whole && objcopy --dump-section .debug_info=info --dump-section .debug_line=line whole");
    let mut random = 1_u64;
    for round in 0..40 {
        let section = ["info", "line"][round % 2];
        let mut bytes = std::fs::read(sandbox.path(section)).unwrap();
        for _ in 0..=round / 4 {
            random = random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            let at = (random >> 33) as usize % bytes.len();
            bytes[at] = (random >> 24) as u8;
        }
        std::fs::write(sandbox.path("damaged"), bytes).unwrap();
        sandbox.sh(&format!("objcopy --update-section .debug_{section}=damaged whole app"));
        sandbox.rankscope("./app").blames(Kind::Segfault, "0").says("null pointer");
    }
}
