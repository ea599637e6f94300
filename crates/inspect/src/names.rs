//! From the names in symbol tables to the names in the source.

use cpp_demangle::DemangleOptions;

/// Longer mangled names exist, but demangling can take time out of all proportion to them.
const LONGEST_MANGLED: usize = 4096;

pub fn demangle_cpp(symbol: &str) -> Option<String> {
    if !symbol.starts_with("_Z") || symbol.len() > LONGEST_MANGLED {
        return None;
    }
    cpp_demangle::Symbol::new(symbol)
        .ok()?
        .demangle(&DemangleOptions::new().no_params().no_return_type())
        .ok()
}

/// With the types of its parameters.
pub fn signature_cpp(symbol: &str) -> Option<String> {
    let symbol = Some(symbol).filter(|it| it.starts_with("_Z") && it.len() <= LONGEST_MANGLED)?;
    cpp_demangle::Symbol::new(symbol).ok()?.demangle(&DemangleOptions::new().no_return_type()).ok()
}

/// From the name in a `std::type_info`. GCC marks local types with a `*`.
pub fn of_type_info(name: &str) -> String {
    let demangled = demangle_cpp(&format!("_ZTS{}", name.trim_start_matches('*')));
    demangled
        .and_then(|text| Some(text.strip_prefix("typeinfo name for ")?.to_owned()))
        .unwrap_or(name.to_owned())
}

/// Whether a compiler made the function from the body of an OpenMP construct.
pub fn is_outlined(name: &str) -> bool {
    ["._omp_fn.", ".omp_outlined", ".omp_task_entry", "..omp_par"].iter().any(|mark| name.contains(mark))
}

/// The standard's name for any binding of an MPI function: `PMPI_Send`, `mpi_send_f08_`, `ompi_send_f`.
pub fn mpi_function(symbol: &str) -> Option<String> {
    // Open MPI's own `MPI_Finalize` jumps here, and leaves no frame.
    let symbol = if symbol == "ompi_mpi_finalize" { "MPI_Finalize" } else { symbol };
    if let Some(rest) = symbol.strip_prefix('P').unwrap_or(symbol).strip_prefix("MPI_")
        && rest.contains(|letter: char| letter.is_ascii_lowercase())
    {
        return Some(format!("MPI_{}", rest.trim_end_matches("_f08").trim_end_matches("_f")));
    }
    let is_binding =
        ["mpi_", "pmpi_", "pmpir_", "MPI_", "PMPI_"].iter().any(|prefix| symbol.starts_with(prefix));
    let is_open_mpis = symbol.starts_with("ompi_") && symbol.ends_with("_f");
    if !is_binding && !is_open_mpis {
        return None;
    }
    let rest = symbol.split_once('_')?.1.trim_end_matches('_').to_ascii_lowercase();
    let rest = ["_f08ts", "_f08", "_f"].iter().find_map(|suffix| rest.strip_suffix(suffix)).unwrap_or(&rest);
    Some(format!("MPI_{}{}", rest.get(..1)?.to_ascii_uppercase(), rest.get(1..)?))
}

/// What is around a procedure or a variable, which is mostly its module, and its name, in a symbol of
/// gfortran or flang.
pub fn in_fortran(symbol: &str) -> Option<(&str, &str)> {
    let gfortran = symbol.strip_prefix("__").and_then(|rest| rest.split_once("_MOD_"));
    // flang puts a capital before each name: `M` for a module, `P` for a procedure, `E` for a variable.
    gfortran.or_else(|| {
        let path = symbol.strip_prefix("_Q").filter(|it| it.starts_with(['M', 'F', 'P']))?;
        let (around, last) = path.split_at(path.rfind(|it: char| it.is_ascii_uppercase())?);
        Some((around.trim_start_matches('M'), last.strip_prefix(['P', 'E'])?))
    })
}

/// The name of a function or variable for which there is no debug info.
pub fn of_symbol(symbol: &str) -> String {
    // Optimisers name their copies `f.cold`, `f.constprop.0` and so on.
    let symbol = symbol.split('.').next().filter(|stem| !stem.is_empty()).unwrap_or(symbol);
    if let Some((_, name)) = in_fortran(symbol) {
        return name.to_owned();
    }
    // glibc has a version of each string function for each CPU, such as `__strlen_evex`.
    let is_version =
        |rest: &str| ["sse", "ssse", "avx", "evex", "erms", "fma"].iter().any(|it| rest.starts_with(it));
    if let Some((name, _)) =
        symbol.strip_prefix("__").and_then(|it| it.split_once('_')).filter(|it| is_version(it.1))
    {
        return name.to_owned();
    }
    demangle_cpp(symbol).unwrap_or_else(|| symbol.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_binding_of_an_mpi_function_has_one_name() {
        let bindings = [
            "MPI_File_close",
            "PMPI_File_close",
            "pmpi_file_close__",
            "MPI_FILE_CLOSE",
            "mpi_file_close_f08_",
        ];
        for binding in bindings.into_iter().chain(["ompi_file_close_f", "MPI_File_close_f08"]) {
            assert_eq!(mpi_function(binding).as_deref(), Some("MPI_File_close"), "{binding}");
        }
        assert_eq!(mpi_function("ompi_request_default_wait"), None);
        assert_eq!(mpi_function("MPIR_Barrier"), None);
    }

    #[test]
    fn symbols_are_named_as_in_the_source() {
        assert_eq!(of_symbol("__mesh_MOD_deposit._omp_fn.0"), "deposit");
        assert_eq!(of_symbol("_ZN4grid4Tile4fillEd.cold"), "grid::Tile::fill");
        assert_eq!(of_type_info("St12out_of_range"), "std::out_of_range");
        assert_eq!(of_type_info("i"), "int");
        for symbol in
            ["__kernels_avx_MOD_step", "_QMmeshPstep", "_QPstep", "_QMmeshFrunPstep", "_QMmeshEstep"]
        {
            assert_eq!(of_symbol(symbol), "step", "{symbol}");
        }
        assert_eq!(of_symbol("_QQmain"), "_QQmain");
    }
}
