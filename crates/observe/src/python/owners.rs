//! Whose code a frame runs, in a process whose entry point is a script.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use rankscope_inspect::Target;
use rankscope_inspect::ownership::{UserCode, is_in_python_packages, is_python_executable};
use rankscope_inspect::target::Module;
use rankscope_model::frame::{Frame, Location, Owner};
use rankscope_model::units::file_name;
use rankscope_python::{Interpreter, ScriptFrame};

pub struct Owners<'a> {
    target: &'a Target,
    pub runtime: &'a Module,
    is_embedded: bool,
    standard_library: Option<PathBuf>,
    /// The script, as the interpreter names it and in full.
    script: Option<(String, String)>,
    user_code: Rc<UserCode>,
}

/// `python -m mpi4py script.py` keeps the name as it was typed, and searches the script's folder first.
fn in_full(python: &Interpreter, file: &str) -> String {
    let beside = || Some(format!("{}/{}", python.first_search_folder()?, file_name(file)));
    let is_relative = !file.starts_with(['/', '<']);
    is_relative.then(beside).flatten().filter(|it| Path::new(it).is_file()).unwrap_or_else(|| file.to_owned())
}

impl<'a> Owners<'a> {
    /// `frames` are one thread's. They show the script where a runner such as `cProfile` is `__main__`.
    pub fn new(
        target: &'a Target,
        runtime: &'a Module,
        python: Option<&Interpreter>,
        frames: &[ScriptFrame],
    ) -> Self {
        let standard_library = python.and_then(Interpreter::standard_library).map(PathBuf::from);
        let is_own = |file: &String| {
            !is_in_python_packages(Path::new(file))
                && standard_library.as_ref().is_none_or(|it| !Path::new(file).starts_with(it))
        };
        let script = python.and_then(|python| {
            let running =
                frames.iter().rev().take(32).filter(|it| it.is_main_module()).filter_map(ScriptFrame::file);
            let script = running.chain(python.main_file()).find(is_own)?;
            Some((script.clone(), in_full(python, &script)))
        });
        let in_tree = script.as_ref().map(|(_, path)| path.clone()).filter(|path| path.starts_with('/'));
        // Without a script, as with `python -m pytest`, the user's modules come from the working directory.
        let in_tree =
            in_tree.or_else(|| Some(format!("{}/-", python?.first_search_folder()?)).filter(is_own));
        let user_code = UserCode::of_script(target, &in_tree.unwrap_or_default());
        Self {
            target,
            runtime,
            is_embedded: !is_python_executable(&target.program),
            standard_library,
            script,
            user_code,
        }
    }

    fn is_standard(&self, path: &Path) -> bool {
        self.standard_library.as_ref().is_some_and(|it| path.starts_with(it)) && !is_in_python_packages(path)
    }

    /// An environment, with its libraries, may lie inside the user's tree.
    fn is_beside_standard_library(&self, path: &Path) -> bool {
        self.standard_library.as_deref().and_then(Path::parent).is_some_and(|it| path.starts_with(it))
    }

    pub fn is_interpreter(&self, frame: &Frame) -> bool {
        let Some(module) = frame.location.module.as_deref() else { return false };
        match self.is_embedded {
            // It may have been linked into the user's program.
            true => {
                module == self.runtime.path() && (frame.owner != Owner::User || frame.location.file.is_none())
            }
            false => module == self.runtime.path() || module == self.target.program,
        }
    }

    pub fn of_native(&self, frame: &Frame) -> Owner {
        let Location { module: Some(module), file, function, .. } = &frame.location else {
            return frame.owner;
        };
        if frame.is_mpi_call() || self.is_interpreter(frame) || self.is_standard(Path::new(module)) {
            return Owner::Runtime;
        }
        match self.user_code.owner(module, file.as_deref(), function.as_deref()) {
            Owner::User if file.is_none() && self.is_beside_standard_library(Path::new(module)) => {
                Owner::Library
            }
            Owner::User => Owner::User,
            _ if self.is_embedded => frame.owner,
            owner => owner,
        }
    }

    fn of_script(&self, file: &str) -> Owner {
        let is_script = self.script.as_ref().is_some_and(|(_, path)| path == file);
        match self.user_code.owner(file, None, None) {
            _ if file.starts_with("<frozen ") || self.is_standard(Path::new(file)) => Owner::Runtime,
            Owner::User => Owner::User,
            _ if is_script && !self.user_code.is_given() => Owner::User,
            _ => Owner::Library,
        }
    }

    pub fn describe(&self, frame: &ScriptFrame) -> Frame {
        let mut file = frame.file().unwrap_or_else(|| "<unreadable>".to_owned());
        if let Some((_, path)) = self.script.as_ref().filter(|(name, _)| *name == file) {
            file.clone_from(path);
        }
        let owner = self.of_script(&file);
        let location = Location {
            file: Some(file),
            line: frame.line(),
            function: frame.function(),
            ..Location::default()
        };
        Frame { location, owner, ..Frame::default() }
    }
}
