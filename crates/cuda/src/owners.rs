//! Tells the user's GPU code from CUDA's headers and from libraries. A dump does not name the
//! program, so the files of the stack have to speak for themselves.

use std::path::{Path, PathBuf};

use rankscope_inspect::ownership::{INSTALLED, SYSTEM_HEADERS, is_in_python_packages};
use rankscope_model::{Frame, Owner};

/// Parts of the paths of the toolkit's headers, and of the compilers' offloading runtimes.
const TOOLKIT: &str = "/targets/x86_64-linux/ /targets/sbsa-linux/ /include/crt/ /include/cuda/ /include/cccl/ \
    /include/thrust/ /include/cub/ /include/cooperative_groups /hpc_sdk/ /libgomp/ /newlib/ /DeviceRTL/";
/// The toolkit's headers by name, wherever they are.
const TOOLKIT_HEADERS: [&str; 5] = ["sm_", "device_", "cuda_", "math_functions", "vector_functions"];
const RUNTIME_FUNCTIONS: &str = "__ GOMP_ gomp_ GOACC_ std:: cuda:: thrust:: cub:: memcpy memset membar_";
const LIBRARY_FUNCTIONS: &str = "at:: c10:: Kokkos:: RAJA:: amrex:: cutlass cudnn cublas cusparse cufft nccl \
    volta_ turing_ ampere_ sm80_ sm90_ nvjet_";

fn starts_with_any(name: &str, prefixes: &str) -> bool {
    prefixes.split_ascii_whitespace().any(|prefix| name.starts_with(prefix))
}

fn owner_of_file(file: &str) -> Owner {
    let (folder, name) = file.rsplit_once('/').unwrap_or(("", file));
    let is_toolkits = folder.ends_with("/include")
        && folder.split('/').any(|part| part.starts_with("cuda") || part == "nvidia")
        && TOOLKIT_HEADERS.iter().any(|start| name.starts_with(start));
    if is_toolkits || TOOLKIT.split_ascii_whitespace().chain(SYSTEM_HEADERS).any(|mark| file.contains(mark)) {
        return Owner::Runtime;
    }
    let is_installed = folder.split('/').any(|part| INSTALLED.split_ascii_whitespace().any(|it| it == part))
        || is_in_python_packages(Path::new(file))
        || (file.contains("/include/") && (file.starts_with("/usr/") || file.starts_with("/opt/")));
    if is_installed { Owner::Library } else { Owner::User }
}

fn owner_of_function(name: &str) -> Owner {
    match name {
        "" => Owner::Runtime,
        _ if starts_with_any(name, RUNTIME_FUNCTIONS) => Owner::Runtime,
        _ if starts_with_any(name, LIBRARY_FUNCTIONS) => Owner::Library,
        _ => Owner::User,
    }
}

/// `my_code` are the folders that the user has named as theirs.
pub fn assign<'a>(frames: impl Iterator<Item = &'a mut Frame>, my_code: &[PathBuf]) {
    let mut frames: Vec<&mut Frame> = frames.collect();
    let files = frames.iter().filter_map(|frame| frame.location.file.clone());
    let sources: Vec<String> =
        files.filter(|it| !it.contains("/include/") && owner_of_file(it) == Owner::User).collect();
    // A header is the user's if its `include` folder is in the tree of a source that uses it.
    let is_foreign = |file: &str| {
        let tree = file.split_once("/include/").map(|(tree, _)| tree);
        tree.is_some_and(|tree| {
            !sources.is_empty() && !sources.iter().any(|it| Path::new(it).starts_with(tree))
        })
    };
    let has_lines = frames.iter().any(|frame| frame.location.file.is_some());
    for frame in &mut frames {
        frame.owner = match frame.location.file.as_deref() {
            Some(file) if my_code.iter().any(|root| Path::new(file).starts_with(root)) => Owner::User,
            Some(file) if file.starts_with('/') && (!my_code.is_empty() || is_foreign(file)) => {
                owner_of_file(file).max(Owner::Library)
            }
            Some(file) => owner_of_file(file),
            // What has no lines beside code that has them comes from CUDA's mathematical library.
            None if has_lines => owner_of_function(frame.function()).max(Owner::Library).max(frame.owner),
            None => owner_of_function(frame.function()),
        };
    }
}

#[cfg(test)]
mod tests {
    use rankscope_model::Location;

    use super::*;

    fn owners(files: &[&str], my_code: &[PathBuf]) -> Vec<Owner> {
        let frame = |file: &&str| Frame {
            location: Location { file: Some((*file).to_owned()), ..Location::default() },
            ..Frame::default()
        };
        let mut frames: Vec<Frame> = files.iter().map(frame).collect();
        assign(frames.iter_mut(), my_code);
        frames.iter().map(|frame| frame.owner).collect()
    }

    #[test]
    fn headers_are_the_users_only_in_the_users_tree() {
        let files = [
            "/usr/local/cuda-12.2/include/device_atomic_functions.hpp",
            "/sw/kokkos/include/Kokkos_View.hpp",
            "/home/ana/sim/include/grid.h",
            "/home/ana/sim/src/step.cu",
        ];
        assert_eq!(owners(&files, &[]), [Owner::Runtime, Owner::Library, Owner::User, Owner::User]);
        let given = owners(&files, &["/sw/kokkos".into()]);
        assert_eq!(given, [Owner::Runtime, Owner::User, Owner::Library, Owner::Library]);
    }
}
