//! From the symbols of GPU code to the names in the source.

use rankscope_inspect::names::{demangle_cpp, of_symbol};

/// What Fortran's main program is called where only its symbol is known.
pub const MAIN_PROGRAM: &str = "main program";

/// The function in whose text an OpenMP or OpenACC region stands, by each compiler's way of naming it.
fn host_symbol(symbol: &str) -> Option<&str> {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    // GCC: `spread$_omp_fn$0`
    let gcc = || ["$_omp_fn$", "._omp_fn."].iter().find_map(|mark| Some(symbol.split_once(mark)?.0));
    // LLVM: `__omp_offloading_10302_5a1b_spread_l5`, with more after it for the parts of a region.
    let llvm = || {
        let rest = symbol.strip_prefix("__omp_offloading_")?.splitn(3, '_').nth(2)?;
        let is_line = |after: &str| after.split('_').next().is_some_and(is_number);
        rest.rmatch_indices("_l").find(|(at, _)| is_line(&rest[at + 2..])).map(|(at, _)| &rest[..at])
    };
    // NVIDIA's OpenMP: `nvkernel_spread_F1L5_2`
    let nvidia_openmp = || Some(symbol.strip_prefix("nvkernel_")?.rsplit_once("_F")?.0);
    // NVIDIA's OpenACC: `spread_5_gpu`, or `spread_5_gpu__red` for its reduction.
    let nvidia_openacc = || {
        let stem = symbol.strip_suffix("__red").unwrap_or(symbol).strip_suffix("_gpu")?;
        stem.rsplit_once('_').filter(|(_, line)| is_number(line)).map(|(host, _)| host)
    };
    gcc().or_else(llvm).or_else(nvidia_openmp).or_else(nvidia_openacc)
}

/// Libraries' templates have names of thousands of letters, which lose their arguments here.
pub fn shortened(name: &str) -> String {
    const LONGEST: usize = 100;
    if name.len() <= LONGEST || name.contains("operator<") || name.contains("operator>") {
        return name.to_owned();
    }
    let (mut short, mut depth) = (String::new(), 0);
    for letter in name.chars() {
        match (letter, depth) {
            ('<', 0) => short += "<...>",
            (_, 0) => short.push(letter),
            _ => {}
        }
        depth = (depth + i32::from(letter == '<') - i32::from(letter == '>')).max(0);
    }
    short
}

/// The name, and whether the code is a region that the compiler has moved out of that function.
pub fn of_function(symbol: &str, is_fortran: bool) -> (String, bool) {
    let host = host_symbol(symbol);
    // GCC writes `$` for the `.` in the names of its copies.
    let symbol = host.unwrap_or(symbol);
    let symbol = symbol.split('$').next().filter(|stem| !stem.is_empty()).unwrap_or(symbol);
    let of_flang = || Some(symbol.strip_prefix("_Q")?.rsplit_once('P')?.1.to_owned());
    let name = match symbol {
        "MAIN__" | "MAIN_" | "_QQmain" => MAIN_PROGRAM.to_owned(),
        _ => demangle_cpp(symbol).or_else(of_flang).unwrap_or_else(|| of_symbol(symbol)),
    };
    let name = name.strip_suffix('_').filter(|_| is_fortran).unwrap_or(&name);
    (name.to_owned(), host.is_some())
}

/// A function that optimised code keeps inside a kernel is called `$kernel$function`.
pub fn inside<'a>(symbol: &'a str, kernel: &str) -> &'a str {
    let own = || symbol.strip_prefix('$')?.strip_prefix(kernel)?.strip_prefix('$');
    let helper = || Some(symbol.strip_prefix("$__internal_")?.split_once('$')?.1);
    own().or_else(helper).unwrap_or(symbol)
}

pub fn is_fortran(path: &str) -> bool {
    let extension = path.rsplit_once('.').map_or(String::new(), |(_, it)| it.to_ascii_lowercase());
    ["f", "for", "f77", "f90", "f95", "f03", "f08", "cuf"].contains(&extension.as_str())
}

/// What stands between the commas of a list, where brackets do not enclose them.
pub fn list_items(list: &str) -> Vec<&str> {
    let mut depth = 0_i32;
    let is_separator = |letter| {
        depth += i32::from("(<[{".contains(letter)) - i32::from(")>]}".contains(letter));
        letter == ',' && depth == 0
    };
    list.split(is_separator).map(str::trim).filter(|item| !item.is_empty()).collect()
}

/// The types of a C++ kernel's parameters.
pub fn parameter_types(symbol: &str) -> Option<Vec<String>> {
    // This also bounds the time that demangling takes.
    demangle_cpp(symbol)?;
    let text = cpp_demangle::Symbol::new(symbol).ok()?.demangle(&Default::default()).ok()?;
    let (inner, mut depth) = (text.strip_suffix(')')?, 1);
    let start = inner.rfind(|letter| {
        depth += i32::from(letter == ')') - i32::from(letter == '(');
        depth == 0
    })?;
    Some(list_items(&inner[start + 1..]).into_iter().map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outlined_kernels_have_the_names_of_their_functions() {
        let regions = [
            ("spread$_omp_fn$0", false),
            ("spread_$_omp_fn$3", true),
            ("__transport_MOD_spread$_omp_fn$0$impl", true),
            ("_Z6spreadPdPKii$_omp_fn$1", false),
            ("__omp_offloading_10302_5a1b_spread_l5", false),
            ("__omp_offloading_fd00_9__Z6spreadPd_l12_debug___omp_outlined", false),
            ("__omp_offloading_34_77__QMtransportPspread_l7", true),
            ("nvkernel_spread__F1L7_2_", true),
            ("spread_12_gpu__red", false),
        ];
        for (symbol, is_fortran) in regions {
            assert_eq!(of_function(symbol, is_fortran), ("spread".to_owned(), true), "{symbol}");
        }
        assert_eq!(of_function("solve_on_gpu", false), ("solve_on_gpu".to_owned(), false));
        assert_eq!(inside("$_Z4walkPi$_Z4stepi", "_Z4walkPi"), "_Z4stepi");
    }

    #[test]
    fn parameters_are_split_outside_their_brackets() {
        let types = parameter_types("_Z4callPFfffEN2ns4PairIifEEl").unwrap();
        assert_eq!(types, ["float (*)(float, float)", "ns::Pair<int, float>", "long"]);
    }
}
