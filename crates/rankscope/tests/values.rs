//! The values in a verdict: those that it shows unasked, and those of `--print`.

use crate::support::{Run, Sandbox};
use rankscope_model::Kind;
use rankscope_model::report::Variable;

#[track_caller]
fn variable<'a>(run: &'a Run, name: &str) -> &'a Variable {
    let found = run.cause().variables.iter().find(|variable| variable.name == name);
    found.unwrap_or_else(|| panic!("{name} is not shown: {run}"))
}

#[track_caller]
fn shown<'a>(run: &'a Run, name: &str) -> (&'a str, &'a str) {
    let variable = variable(run, name);
    (&variable.value, variable.note.as_deref().unwrap_or(""))
}

/// Builds `a.out`, and checks the `EXPRESSION => TEXT` that follow one of `marks` in the first source.
fn prints(sources: &[&str], build: &str, marks: &[&str]) {
    let paths: Vec<String> = sources.iter().map(|source| format!("values/{source}")).collect();
    let sandbox = Sandbox::with(&paths.iter().map(String::as_str).collect::<Vec<_>>());
    sandbox.sh(build);
    let text = sandbox.read(sources[0]);
    let marked = text.lines().filter_map(|line| marks.iter().find_map(|mark| line.trim().strip_prefix(mark)));
    let expected: Vec<(&str, &str)> = marked.map(|line| line.trim().split_once(" => ").unwrap()).collect();
    assert!(expected.len() > 5);
    let option = |(expression, _): &(&str, &str)| format!("--print='{}' ", expression.replace('\'', r"'\''"));
    let run = sandbox.rankscope(&(expected.iter().map(option).collect::<String>() + "-- ./a.out"));
    let wrong = expected.iter().filter_map(|(expression, wanted)| {
        let value = &variable(&run, expression).value;
        let is_right = wanted.strip_suffix("...").map_or(value == wanted, |start| value.starts_with(start));
        (!is_right || value.len() > 2000).then(|| format!("{expression} is {value}, not {wanted}"))
    });
    let wrong: Vec<String> = wrong.collect();
    assert!(wrong.is_empty(), "{build}:\n{}", wrong.join("\n"));
}

#[test]
fn expressions_in_c() {
    for compiler in ["gcc", "clang"] {
        let build = format!(
            "{compiler} -g -shared -fPIC expressions_library.c -o libmine.so && \
             {compiler} -g expressions.c expressions_other.c -L. -lmine -Wl,-rpath,$PWD"
        );
        prints(&["expressions.c", "expressions_library.c", "expressions_other.c"], &build, &["//?"]);
    }
}

#[test]
fn libstdcxx_from_gcc() {
    prints(&["library.cpp"], "g++ -g -std=c++20 library.cpp", &["//?"]);
}

#[test]
fn libstdcxx_from_clang() {
    prints(&["library.cpp"], "clang++ -g -std=c++20 library.cpp", &["//?"]);
}

#[test]
fn libcxx_from_clang() {
    prints(&["library.cpp"], "clang++ -g -std=c++20 -stdlib=libc++ library.cpp", &["//?"]);
}

#[test]
fn cycles_and_garbage_lengths_print_bounded() {
    for compiler in ["g++", "clang++ -stdlib=libc++"] {
        prints(&["damaged.cpp"], &format!("{compiler} -g damaged.cpp"), &["//?"]);
    }
}

#[test]
fn fortran_from_gfortran() {
    prints(
        &["fortran.f90", "fortran_module.f90"],
        "gfortran -g fortran_module.f90 fortran.f90",
        &["!?", "!g"],
    );
}

#[test]
fn fortran_from_flang() {
    prints(
        &["fortran.f90", "fortran_module.f90"],
        "flang-new-19 -g fortran_module.f90 fortran.f90",
        &["!?", "!f"],
    );
}

fn faults(compiler: &str) -> Sandbox {
    let sandbox = Sandbox::with(&["values/faults.c"]);
    sandbox.sh(&format!("{compiler} -g faults.c"));
    sandbox
}

#[test]
fn the_null_pointer_that_faulted_is_named_and_the_guarded_one_is_not() {
    for compiler in ["gcc -O0", "clang -O0", "gcc -O1"] {
        let run = faults(compiler).rankscope("./a.out null");
        run.blames(Kind::Segfault, "0").says(": t->next->halo is null");
        assert_eq!((shown(&run, "t->next->halo").0, shown(&run, "spare").0), ("NULL", "NULL"), "{run}");
        assert!(!run.stderr.contains("spare is null"), "{run}");
    }
}

#[test]
fn only_what_no_path_has_written_is_not_yet_assigned() {
    for compiler in ["gcc", "clang"] {
        let run = faults(compiler).rankscope("./a.out unassigned");
        assert_eq!(shown(&run, "forgotten").1, "not yet assigned", "{run}");
        let others = ["assigned", "in_loop", "by_address"].map(|name| shown(&run, name));
        assert_eq!(others, [("2", ""), ("0", ""), ("4", "")], "{run}");
    }
}

#[test]
fn an_index_is_shown_beside_the_bounds_of_an_array_or_a_heap_block() {
    faults("gcc").rankscope("./a.out heap").says("element 1099511627776 of block");
    let sandbox = faults("clang");
    let run = sandbox.rankscope("./a.out index");
    run.says("row = 268435456 is outside the bounds 0:3 of table");
    assert_eq!(shown(&run, "row"), ("268435456", "outside the bounds 0:3 of table"), "{run}");
    sandbox
        .rankscope("./a.out heap")
        .says("row * 4096 = 1099511627776 is outside the bounds 0:99999 of block");
}

#[test]
fn fortran_names_the_dimension_or_the_array_that_is_not_allocated() {
    let sandbox = Sandbox::with(&["values/bounds.f90"]);
    sandbox.sh("gfortran -g bounds.f90");
    sandbox.rankscope("./a.out").says("j + 1 = 900000001 is outside the bounds 1:3 of dimension 2 of u");
    sandbox.rankscope("./a.out never").says("never, which is not allocated");
}

#[test]
fn without_the_source_the_locals_are_shown() {
    let sandbox = faults("gcc");
    sandbox.sh("rm faults.c");
    assert_eq!(shown(&sandbox.rankscope("./a.out null"), "spare").0, "NULL");
}

#[test]
fn the_odd_one_out_is_found_in_globals_and_in_the_shared_frame() {
    let sandbox = Sandbox::with(&["values/odd_one_out.c"]);
    sandbox.sh("mpicc.openmpi -g odd_one_out.c");
    let run = sandbox.rankscope("--print 'tile.width * layers' -- mpirun.openmpi -n 4 ./a.out");
    run.blames(Kind::Segfault, "2").at(sandbox.line_of("odd_one_out.c", "@here"));
    assert_eq!(shown(&run, "t->halo"), ("NULL", "on 3 other ranks it points to valid memory"), "{run}");
    assert_eq!(shown(&run, "layers"), ("-1", "on 3 other ranks it is 2"), "{run}");
    assert_eq!(shown(&run, "neighbours"), ("0", "in main; on 3 other ranks it is 2"), "{run}");
    assert_eq!(shown(&run, "tile.width * layers"), ("-4", "in main; on 3 other ranks it is 8"), "{run}");
    assert_eq!(shown(&run, "same_everywhere"), ("7", ""), "{run}");
    assert!(run.cause().variables.iter().all(|variable| variable.name != "rank"), "{run}");
}

#[test]
fn an_uncaught_exception_is_read_from_memory() {
    let sandbox = Sandbox::with(&["values/uncaught.cpp"]);
    for compiler in ["g++ -static", "clang++ -stdlib=libc++"] {
        sandbox.sh(&format!("{compiler} -g uncaught.cpp"));
        sandbox.rankscope("./a.out").blames(Kind::Exception, "0").says("solver::Diverged: residual grew");
    }
}

#[test]
fn members_and_containers_are_blamed_like_pointers_and_arrays() {
    let sandbox = Sandbox::with(&["values/members.cpp"]);
    sandbox.sh("g++ -g members.cpp");
    sandbox.rankscope("./a.out index").says(": k = 1099511627776 is outside the bounds 0:9 of cells");
    sandbox.rankscope("./a.out ghost").says(": ghost is null");
    sandbox.rankscope("./a.out this").says(": this is null");
}

#[test]
fn bounds_are_read_in_the_frame_that_has_them_or_not_at_all() {
    let sandbox = Sandbox::with(&["values/borrowed_bounds.f90"]);
    sandbox.sh("gfortran -g -fopenmp borrowed_bounds.f90");
    let run = sandbox.rankscope("--print any_rank -- ./a.out contained");
    run.says("slots(n) = -900000000 is outside the bounds 1:100 of a");
    assert_eq!(shown(&run, "automatic").0, "[4, 4, 4, ...] (bounds -1:100; all 4)", "{run}");
    assert_eq!(shown(&run, "any_rank").0, "[3, 3, 3, 3] (bounds 1:2,1:2)", "{run}");
    // The worker thread has no frame of `scatter` itself.
    let run = sandbox.rankscope("./a.out");
    run.says("slots(i) = -900000000 is below the lower bound 1 of a");
    assert_eq!((shown(&run, "i"), shown(&run, "slots").0), (("100", ""), "[1, ...] (bounds 1:*)"), "{run}");
}

#[test]
fn vector_registers_are_those_of_the_faulting_instruction() {
    let sandbox = Sandbox::with(&["values/in_registers.c"]);
    for flags in ["", "-static"] {
        sandbox.sh(&format!("gcc -g -O2 -pthread {flags} in_registers.c"));
        let run = sandbox.rankscope("--print '$xmm0[0]' --print calls ./a.out");
        assert_eq!(
            ["weight", "$xmm0[0]", "calls"].map(|name| shown(&run, name).0),
            ["1.5", "1.5", "8"],
            "{run}"
        );
    }
}

#[test]
fn fortran_stays_fortran_in_shared_units_and_a_common_block_is_the_one_in_use() {
    let sandbox = Sandbox::with(&["values/mixed.F90"]);
    let main = "struct { int k; } block_ = {9}; int *volatile p; void work1(int *); int main() { work1(p); }";
    sandbox.write("main.c", main);
    sandbox.sh("for n in 1 2 3; do gfortran -g -fPIC -c -DNAME=work$n mixed.F90 -o $n.o; done
         gfortran -shared 1.o 2.o 3.o -o libwork.so && dwz libwork.so && gcc main.c ./libwork.so -o shared
         gcc -g -flto -c main.c && gfortran -g -flto -DNAME=work1 mixed.F90 main.o -o linked");
    // At link time GCC gives the members of a common block no place.
    for (program, k) in [("shared", "9"), ("linked", "<optimised out>")] {
        let run =
            sandbox.rankscope(&format!("--print 'cell%FIRST(2)' --print 'size(a)' --print k ./{program}"));
        let values = ["cell%FIRST(2)", "size(a)", "k"].map(|name| shown(&run, name).0);
        assert_eq!(values, ["2", "3", k], "{run}");
    }
}

#[test]
fn type_units_are_found_in_a_split_file() {
    let sandbox = Sandbox::with(&["values/faults.c"]);
    for version in [4, 5] {
        sandbox.sh(&format!("gcc -gdwarf-{version} -gsplit-dwarf -fdebug-types-section faults.c"));
        sandbox.rankscope("./a.out null").says(": t->next->halo is null");
    }
}

#[test]
fn a_library_that_is_only_named_like_mpi_has_its_lines() {
    let sandbox = Sandbox::with(&["values/faults.c"]);
    sandbox.sh("gcc -g -shared -fPIC faults.c -o libmpi_helpers.so && gcc -L. -lmpi_helpers -Wl,-rpath,$PWD");
    sandbox.rankscope("./a.out null").blames(Kind::Segfault, "0").at(sandbox.line_of("faults.c", "@null"));
}

#[test]
fn flangs_extended_reals_have_their_padding() {
    let sandbox = Sandbox::with(&[]);
    let declarations = "real(10) :: w(2); complex(10) :: z; real(10), pointer :: q => null()";
    sandbox.write("wide.f90", &format!("{declarations}\nw = [1.5, 2.5]; z = (1, 2)\nq = w(2) + z\nend\n"));
    sandbox.sh("flang-new-19 -g wide.f90");
    let run = sandbox.rankscope("--print w --print z ./a.out");
    assert_eq!(["w", "z"].map(|name| shown(&run, name).0), ["[1.5, 2.5]", "(1, 2)"], "{run}");
}

/// gfortran then gives the bounds by `DW_OP_GNU_variable_value`.
#[test]
fn bounds_survive_link_time_optimisation() {
    let sandbox = Sandbox::with(&["values/compared/arrays.f90"]);
    sandbox.write("halt.c", "void abort(void); void halt(void) { abort(); }");
    sandbox.sh("gcc -c halt.c && mkdir build && cd build && gfortran -g -flto ../arrays.f90 ../halt.o");
    let run = sandbox.rankscope("--print automatic --print 'shape(explicit)' --print step build/a.out");
    let values = ["automatic", "shape(explicit)", "step"].map(|name| shown(&run, name).0);
    assert_eq!(values, ["[2, 12] (bounds 2:3)", "[3, 2]", "12"], "{run}");
}

#[test]
fn the_length_in_a_declaration_is_no_index() {
    let sandbox = Sandbox::with(&[]);
    sandbox.write(
        "app.c",
        "int main(void) {\n  static char line[80]; int *lost = 0; return line[1] + *lost;\n}\n",
    );
    sandbox.sh("cc -g app.c -o app");
    let run = sandbox.rankscope("./app");
    assert!(run.at(2).stderr.contains("line[1]") && !run.stderr.contains("outside"), "{run}");
}
