//! Python scripts, under Debian's interpreter and each one in `RANKSCOPE_TEST_PYTHONS`.

use crate::support::{Run, Sandbox};
use rankscope_model::{Frame, Kind, Owner};

const SYSTEM_PYTHON: &str = "/usr/bin/python3";

fn listed(variable: &str) -> Vec<String> {
    let list = std::env::var(variable).unwrap_or_default();
    list.split(':').filter(|path| !path.is_empty()).map(str::to_owned).collect()
}

fn pythons() -> Vec<String> {
    [vec![SYSTEM_PYTHON.to_owned()], listed("RANKSCOPE_TEST_PYTHONS")].concat()
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn headers(sandbox: &Sandbox, python: &str) -> String {
    sandbox.sh(&format!("{python} -c 'import sysconfig; print(sysconfig.get_path(\"include\"), end=\"\")'"))
}

fn variables(run: &Run) -> Vec<(&str, &str)> {
    run.cause().variables.iter().map(|it| (it.name.as_str(), it.value.as_str())).collect()
}

#[track_caller]
fn value<'a>(run: &'a Run, name: &str) -> &'a str {
    let found = variables(run).into_iter().find(|(it, _)| *it == name);
    found.unwrap_or_else(|| panic!("{name} is not shown: {run}")).1
}

/// The script prints its own values of `compared`; `stated` come with the value to expect.
fn check_prints(sandbox: &Sandbox, command: &str, compared: &[&str], stated: &[(&str, &str)]) -> Run {
    let all = compared.iter().copied().chain(stated.iter().map(|(expression, _)| *expression));
    let prints: Vec<String> = all.map(|it| format!("--print={}", quoted(it))).collect();
    let arguments: Vec<String> = compared.iter().map(|it| quoted(it)).collect();
    let run = sandbox.rankscope(&format!("{} -- {command} {}", prints.join(" "), arguments.join(" ")));
    run.blames(Kind::Segfault, "0");
    assert_eq!(run.stdout.lines().count(), compared.len(), "{run}");
    for (expression, expected) in
        compared.iter().copied().zip(run.stdout.lines()).chain(stated.iter().copied())
    {
        assert_eq!(value(&run, expression), expected, "{expression} under {command}");
    }
    run
}

/// Each of the user's frames, by its function without the class, and its line.
fn user_frames(frames: &[Frame]) -> Vec<(&str, u32)> {
    let own = frames.iter().filter(|frame| frame.owner == Owner::User);
    own.map(|frame| (frame.function().rsplit('.').next().unwrap(), frame.location.line.unwrap_or(0)))
        .collect()
}

#[test]
fn the_layouts_are_those_of_the_headers() {
    let sandbox = Sandbox::with(&["../../../python/print_layout.c"]);
    for python in pythons() {
        let include = headers(&sandbox, &python);
        let layout = sandbox.sh(&format!("gcc -w -I {include} print_layout.c && ./a.out"));
        assert!(layout.starts_with("pub const V3_"), "{layout}");
        assert!(include_str!("../../python/src/layout/versions.rs").contains(&layout), "{python}: {layout}");
    }
}

#[test]
fn values_and_expressions_are_as_python_prints_them() {
    let compared = [
        "texts",
        "numbers",
        "table",
        "others",
        "rest, scale, count, captured, LIMIT",
        "mesh.cells",
        "mesh.area, opened.area, grown.area, grown.extra49, mesh.kind, Mesh.kind",
        "slotted.left, slotted.left.high",
        "table[4, 'b'], table[2][-1], wide[69_999], len(wide), 2 in table",
        "texts[3][:1] + texts[2][::-1], long_list[990::4]",
        "sum(long_list) // 7 % 1000, min(long_list), max(count, scale), abs(numbers[7])",
        "sqrt(count) * math.pi, pow(scale, 2), isinf(numbers[6]), floor(-scale)",
        "0 < count <= 7 and numbers[9] is None",
    ];
    let stated = [
        ("mesh", "Mesh(cells=[Cell(index=0, heat=0.5), Cell(index=1, heat=-1e-07)], area=4)"),
        ("slotted", "Slotted(left=Pair(low=1, high=2))"),
        ("loop", "[1, ...]"),
        ("long_list", "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, ...] (length 1000)"),
        ("long_text", &format!("'{}'... (length 1000)", "x".repeat(120))),
        ("later", "<not assigned>"),
        ("crash", "<function>"),
        ("absent", "<no variable is named absent>"),
        ("table['gone']", "<no key 'gone'>"),
        ("slotted.right", "<not assigned>"),
        ("mesh.volume", "<Mesh.volume is computed by code, which rankscope does not run>"),
        ("shifted[1]", "<Shifted.__getitem__ is computed by code, which rankscope does not run>"),
        ("count +", "<cannot parse it: it ends too early>"),
    ];
    let sandbox = Sandbox::with(&["python/values.py"]);
    for python in pythons() {
        let run = check_prints(&sandbox, &format!("{python} values.py"), &compared, &stated);
        run.at(sandbox.line_of("values.py", "@here"));
        let names: Vec<&str> = variables(&run).into_iter().map(|(name, _)| name).take(4).collect();
        assert_eq!(names, ["captured", "count", "mesh.cells[1:]", "table[\"a\"]"]);
        assert_eq!([value(&run, "captured"), value(&run, "table[\"a\"]")], ["9", "1"]);
    }
}

#[test]
fn numpy_arrays_are_summarised_and_indexed() {
    let kinds: Vec<String> = (0..17).map(|index| format!("kinds[{index}][0]")).collect();
    let mut compared: Vec<&str> =
        kinds.iter().map(String::as_str).filter(|it| !it.contains("[14]")).collect();
    compared.extend([
        "scalars[0]",
        "scalars[1]",
        "scalars[2]",
        "scalars[3]",
        "scalars[4]",
        "scalars[5]",
        "backwards[3, -4]",
        "columns[20][5]",
        "field[10:100:7, ::-3].sum()",
        "np.isnan(columns).sum()",
        "np.max(abs(small - 5))",
        "field.max()",
        "(columns[20:30] == field[20:30]).all()",
        "field.T.shape[0] * field.size",
    ]);
    let summary = |shape: &str, rest: &str| format!("array(shape={shape}, dtype=float64, {rest})");
    let whole = summary(
        "(200, 300)",
        "range 0.0 to 59999.0, 2 NaN (first at [7, 299]), 1 infinite (first at [9, 1])",
    );
    let stated = [
        ("columns", whole.as_str()),
        (
            "backwards",
            &summary(
                "(200, 150)",
                "range 1.0 to 59999.0, 1 NaN (first at [192, 0]), 1 infinite (first at [190, 149])",
            ),
        ),
        (
            "endless",
            &summary("(1000000, 1000000)", "range 1.0 to 1.0, in the first 33554432 elements in memory"),
        ),
        ("field < 0", "array(shape=(200, 300), 1 True (first at [9, 1]))"),
        ("small", "array([[1, -2], [3, 4]], dtype=int16)"),
        ("swapped", "array([1.5, -2.0], dtype=float64)"),
        ("kinds[14][0]", "3.0"),
        ("words", "array(shape=(2,), dtype=str)"),
        ("masked", "MaskedArray(shape=(200, 300), dtype=float64)"),
        ("empty", "array(shape=(0, 3), dtype=float64)"),
        ("field[200, 0]", "<index 200 is out of range for length 200>"),
    ];
    let sandbox = Sandbox::with(&["python/arrays.py"]);
    for python in pythons() {
        let run = check_prints(&sandbox, &format!("{python} arrays.py"), &compared, &stated);
        let unasked =
            [("field", whole.as_str()), ("field[row, column]", "nan"), ("row", "7"), ("column", "299")];
        assert_eq!(variables(&run)[..4], unasked);
    }
}

#[test]
fn narrow_reals_have_the_precision_that_this_numpy_gives_them() {
    let compared = [
        "tenth == 0.1, tenth > 0.1, half == 0.1, tenth == double, tenth in [0.1]",
        "float(tenth * 3), float(tenth * half), float(tenth + shorts[0]), float(tenth + longs[0])",
        "(tenths == 0.1).any(), (tenths == double).any(), (halves == 0.1).any(), (waves == 0.1j).any()",
        "float((tenths * 3)[1]), float((tenths * 100001)[1]), float((halves / 3)[1]), float((-tenths)[0])",
        "float((tenths * shorts)[1]), float((tenths * (longs + 1))[1]), float((shorts * 0.1 * tenths)[1])",
        "float(np.sqrt(tenth)), math.sqrt(tenth), float(np.sqrt(shorts)[0]), float(tenths.sum())",
    ];
    let compared: Vec<&str> = compared.iter().flat_map(|line| line.split(", ")).collect();
    let sandbox = Sandbox::with(&["python/precision.py"]);
    for python in pythons() {
        check_prints(&sandbox, &format!("{python} precision.py"), &compared, &[]);
    }
}

fn for_each_with_extension(check: impl Fn(&Sandbox, &str)) {
    let sandbox = Sandbox::with(&["python/stacks.py", "python/kernel.c"]);
    for python in pythons() {
        sandbox.sh(&format!("gcc -g -shared -fPIC -I {} kernel.c -o kernel.so", headers(&sandbox, &python)));
        check(&sandbox, &python);
    }
}

#[test]
fn script_frames_are_woven_among_those_of_an_extension() {
    for_each_with_extension(|sandbox, python| {
        let (script, native) = (|it| sandbox.line_of("stacks.py", it), |it| sandbox.line_of("kernel.c", it));
        let run = sandbox.rankscope(&format!("{python} stacks.py woven"));
        run.blames(Kind::Segfault, "0").at(native("@store"));
        let expected = [
            ("store", native("@store")),
            ("leaf", script("@leaf")),
            ("apply", native("@apply")),
            ("steps", script("@steps")),
            ("__init__", script("@init")),
            ("woven", script("@woven")),
            ("<module>", script("@main")),
        ];
        assert_eq!(user_frames(&run.cause().frames), expected, "{run}");
        assert_eq!(run.cause().frames.len(), expected.len(), "{run}");

        let run = sandbox.rankscope(&format!("{python} stacks.py worker"));
        run.blames(Kind::Segfault, "0").at(script("@bottom"));
        assert_eq!(user_frames(&run.cause().frames), [("descend", script("@bottom"))], "{run}");
    });
}

#[test]
fn recursion_is_folded() {
    for_each_with_extension(|sandbox, python| {
        let run = sandbox.rankscope(&format!("{python} stacks.py recursion"));
        run.blames(Kind::Segfault, "0").at(sandbox.line_of("stacks.py", "@bottom"));
        let frames = &run.cause().frames;
        let functions: Vec<&str> = user_frames(frames).iter().map(|(function, _)| *function).collect();
        assert_eq!(functions, ["descend", "descend", "recursion", "<module>"], "{run}");
        assert_eq!(
            frames.iter().find_map(|it| it.repeat).map(|it| (it.frames, it.times)),
            Some((1, 500)),
            "{run}"
        );
    });
}

#[test]
fn installed_packages_are_not_the_users_unless_named() {
    for_each_with_extension(|sandbox, python| {
        let package = "import ctypes\ndef peek(length):\n    ctypes.string_at(16, length)\n";
        sandbox.write("env/site-packages/package.py", package);
        let run = sandbox.rankscope(&format!("{python} stacks.py installed"));
        run.blames(Kind::Segfault, "0").at(sandbox.line_of("stacks.py", "@installed"));
        assert_eq!(variables(&run), [("size", "8")], "{run}");
        let owner =
            |function| run.cause().frames.iter().find(|it| it.function() == function).map(|it| it.owner);
        assert_eq!(
            [owner("string_at"), owner("peek")],
            [Some(Owner::Runtime), Some(Owner::Library)],
            "{run}"
        );

        let run = sandbox.rankscope(&format!("--my-code . {python} stacks.py installed"));
        run.at(sandbox.line_of("stacks.py", "@installed"));
        let run = sandbox.rankscope(&format!("--my-code env/site-packages {python} stacks.py installed"));
        assert_eq!(variables(run.at(3)), [("length", "8")], "{run}");
    });
}

#[test]
fn an_uncaught_exception_is_a_finding() {
    let sandbox = Sandbox::with(&["python/exceptions.py"]);
    let line = |marker| sandbox.line_of("exceptions.py", marker);
    for python in pythons() {
        for command in ["exceptions.py uncaught", "-m exceptions uncaught", "exceptions.py hooked"] {
            let run = sandbox.rankscope(&format!("--print 'len(weights)' {python} {command}"));
            run.blames(Kind::Exception, "0")
                .at(line("@pick"))
                .says("IndexError")
                .says("list index out of range");
            let outside = "<index 2 is out of range for length 2>";
            let expected = [
                ("weights", "[0.5, 1.5]"),
                ("weights[index]", outside),
                ("index", "2"),
                ("len(weights)", "2"),
            ];
            assert_eq!(variables(&run), expected, "{run}");
            assert_eq!(user_frames(&run.cause().frames)[1], ("uncaught", line("@uncaught")), "{run}");
            assert!(
                run.status == 1 && run.stderr.contains("\nIndexError: list index out of range\n"),
                "{run}"
            );
        }
        let run = sandbox.rankscope(&format!("{python} exceptions.py chained"));
        run.blames(Kind::Exception, "0").at(line("@chained")).says("RuntimeError");
        run.says(
            "no mesh (after FileNotFoundError: [Errno 2] No such file or directory: '/nonexistent/mesh')",
        );

        let run = sandbox.rankscope(&format!("{python} exceptions.py unassigned"));
        assert_eq!(variables(run.at(line("@unassigned"))), [("step", "0")]);
        run.says("UnboundLocalError").says("'total'");

        // From 3.12 on, the exception takes the comprehension's own variable with it.
        let run = sandbox.rankscope(&format!("{python} exceptions.py comprehension"));
        let shown = variables(run.at(line("@comprehension")));
        assert!([("size", "0"), ("sizes", "(2, 0)")].ends_with(&shown) && !shown.is_empty(), "{run}");

        let run = sandbox.rankscope(&format!("{python} exceptions.py recursion"));
        run.blames(Kind::Exception, "0").at(line("@recursion")).says("RecursionError");
        assert!(run.cause().frames.len() <= 3, "{run}");
    }
}

#[test]
fn the_arguments_of_an_exception_do_not_pass_for_its_message() {
    let sandbox = Sandbox::with(&["python/exceptions.py"]);
    for python in pythons() {
        for (way, words) in [
            ("worded", "uncaught Diverged: its arguments are (15), and Python's traceback has its message"),
            ("bare", "uncaught Diverged: its attributes are (step=7), and"),
            ("inherited", "uncaught Stalled: [Errno 11] Try again"),
            ("from_library", "uncaught json.decoder.JSONDecodeError: Expecting property name"),
            ("decoded", "uncaught UnicodeDecodeError: its arguments are ('utf-8', b'\\xff', 0, 1,"),
            ("compiled", "uncaught SyntaxError: invalid syntax (input.py, line 1)"),
        ] {
            sandbox
                .rankscope(&format!("{python} exceptions.py {way}"))
                .blames(Kind::Exception, "0")
                .says(words);
        }
    }
}

#[test]
fn a_traceback_that_the_script_survives_is_no_finding() {
    let sandbox = Sandbox::with(&["python/exceptions.py"]);
    for python in pythons() {
        let run = sandbox.rankscope(&format!("{python} exceptions.py survived"));
        assert_eq!(run.is_clean().stderr.matches("Traceback").count(), 5, "{run}");
        let run = sandbox.rankscope(&format!("{python} -i exceptions.py uncaught"));
        assert!(run.is_clean().stderr.contains("Traceback"), "{run}");
    }
}

#[test]
fn code_without_a_file_shows_all_its_variables() {
    let sandbox = Sandbox::with(&[]);
    for python in pythons() {
        let run = sandbox.rankscope(&format!("{python} -c 'import os; a = 1; b = [a]; b[a]'"));
        assert_eq!(variables(run.blames(Kind::Exception, "0").at(1)), [("a", "1"), ("b", "[1]")], "{run}");
    }
}

#[test]
fn one_mpi4py_rank_is_blamed_while_the_others_wait() {
    let sandbox = Sandbox::with(&["python/ranks.py"]);
    let line = |marker| sandbox.line_of("ranks.py", marker);
    let run = sandbox.rankscope(&format!("mpirun.openmpi -n 3 {SYSTEM_PYTHON} ranks.py fault"));
    assert_eq!(value(run.blames(Kind::Segfault, "1").at(line("@fault")), "rank"), "1");
    let others = run.report().stacks.iter().filter(|stack| !stack.worker && stack.ranks.to_string() != "1");
    for stack in others {
        assert_eq!(user_frames(&stack.frames).len(), 1, "{run}");
        assert!(stack.frames.iter().all(|frame| !frame.module_name().starts_with("python")), "{run}");
    }

    let run = sandbox.rankscope(&format!("mpirun.openmpi -n 3 {SYSTEM_PYTHON} -m mpi4py ranks.py raise"));
    run.blames(Kind::Exception, "1").at(line("@raise")).says("KeyError");
    assert_eq!(
        variables(&run),
        [("shards", "{0: 'a', 2: 'b'}"), ("shards[rank]", "<no key 1>"), ("rank", "1")]
    );
    assert_eq!(user_frames(&run.cause().frames).len(), run.cause().frames.len(), "{run}");
}

#[test]
fn the_odd_value_among_the_ranks_is_shown() {
    let sandbox = Sandbox::with(&["python/odd.py"]);
    let run = sandbox.rankscope(&format!("mpirun.openmpi -n 3 {SYSTEM_PYTHON} -m mpi4py odd.py"));
    run.blames(Kind::Exception, "1").says("ZeroDivisionError");
    let note =
        |name| run.cause().variables.iter().find(|it| it.name == name).and_then(|it| it.note.as_deref());
    assert_eq!(note("cells"), Some("on ranks 0,2 it is a list of length 4"), "{run}");
    assert_eq!((note("mesh"), note("mass")), (Some("on ranks 0,2 it is 'fine'"), None), "{run}");
}

#[test]
fn a_stack_overflow_through_an_extension_is_short() {
    let sandbox = Sandbox::with(&["python/stacks.py", "python/kernel.c"]);
    sandbox
        .sh(&format!("gcc -g -shared -fPIC -I {} kernel.c -o kernel.so", headers(&sandbox, SYSTEM_PYTHON)));
    let run = sandbox.rankscope(&format!("{SYSTEM_PYTHON} stacks.py endless"));
    // Newer interpreters notice in time, and raise `RecursionError`.
    assert!([Kind::StackOverflow, Kind::Exception].contains(&run.cause().kind), "{run}");
    let own = user_frames(&run.cause().frames);
    assert!(own.contains(&("endless", sandbox.line_of("stacks.py", "@endless"))) && own.len() <= 5, "{run}");
    assert_eq!(own.last(), Some(&("<module>", sandbox.line_of("stacks.py", "@main"))), "{run}");
}

#[test]
fn damaged_objects_print_at_once() {
    let sandbox = Sandbox::with(&["python/damaged.py"]);
    for python in pythons() {
        let run =
            sandbox.rankscope(&format!("--print 'sum(endless)' --print 'table[1]' {python} damaged.py"));
        run.blames(Kind::Segfault, "0").at(sandbox.line_of("damaged.py", "@here"));
        assert!(value(&run, "endless").ends_with("(length 1099511627776)"), "{run}");
        assert_eq!(value(&run, "sum(endless)"), "<too large to compute with; take a slice>");
        assert_eq!(
            [value(&run, "dangling"), value(&run, "table"), value(&run, "table[1]")],
            ["[<unreadable>]", "<unreadable>", "<unreadable>"]
        );
    }
}

#[test]
fn a_core_gives_the_same_frames_and_values() {
    let sandbox = Sandbox::with(&["python/values.py"]);
    for python in pythons() {
        sandbox.sh("rm -rf cores");
        let live = sandbox.rankscope(&format!("--save-cores=cores --print mesh {python} values.py"));
        let dead = sandbox.run("rankscope core --output report.json --print mesh cores");
        assert!(value(&dead, "mesh").starts_with("Mesh(cells=[Cell("), "{dead}");
        assert_eq!(variables(&dead), variables(&live));
        assert_eq!(user_frames(&dead.cause().frames), user_frames(&live.cause().frames));
    }
}

#[test]
fn a_program_that_embeds_python_keeps_its_own_frames() {
    let sandbox = Sandbox::with(&["python/host.c"]);
    sandbox.write("plugin.py", "import ctypes\ndef peek(address):\n    ctypes.string_at(address, 8)\n");
    sandbox.sh(&format!("gcc -g host.c $({SYSTEM_PYTHON}-config --includes --ldflags --embed) -o host"));
    let run = sandbox.run("PYTHONHOME=/usr PYTHONPATH=$PWD rankscope run --output report.json ./host");
    assert_eq!(variables(run.blames(Kind::Segfault, "0")), [("address", "16")], "{run}");
    let own = user_frames(&run.cause().frames);
    assert_eq!(
        [own[0], own[own.len() - 1]],
        [("peek", 3), ("main", sandbox.line_of("host.c", "@call"))],
        "{run}"
    );
}

#[test]
fn an_interpreter_that_cannot_be_read_is_reported_so() {
    let sandbox = Sandbox::with(&["python/impostor.c"]);
    for (version, reason) in [
        ("0x036300f0", "Python 3.99 is unknown"),
        ("0x030e00a1", "Python 3.14 (alpha or beta) is unknown"),
        ("0x030d00f0", "cannot read the free-threaded build of Python 3.13"),
        ("0x030c00f0", "laid out unlike that of a standard build"),
    ] {
        sandbox.sh(&format!("gcc -DVERSION={version} impostor.c -o python3"));
        let run = sandbox.rankscope("./python3");
        run.blames(Kind::Segfault, "0").says("the script's frames and values are unknown").says(reason);
    }
}
