//! Tells whether a location is in GPU code before any is loaded, from what the program's files carry.
//! Debugging a GPU slows every launch, so it must not start for a breakpoint on the host.

use std::collections::HashMap;
use std::rc::Rc;

use rankscope_cuda::code::MODULE_NAME;
use rankscope_cuda::cubin::Cubin;
use rankscope_cuda::fatbin;
use rankscope_debug::{Refusal, Spot};
use rankscope_inspect::{ElfAddr, Target};
use rankscope_model::{Location, Owner};

use crate::places;

const MOST_BYTES_OF_A_BINARY: usize = 256 << 20;
const LARGEST_PLAIN_MODULE: u64 = 32 << 20;

#[derive(Default)]
pub struct Foresight {
    /// By the path of the binary.
    known: HashMap<String, Rc<[Cubin<'static>]>>,
}

/// What a spot means in a program with GPU code.
#[derive(Default)]
pub struct Meaning {
    /// Where it will be on the GPU.
    pub place: Option<Location>,
    /// The host's places for it are only what stands in for GPU code, or the next function after that.
    pub is_not_on_host: bool,
}

impl Foresight {
    fn cubins(&mut self, target: &Target) -> Vec<Rc<[Cubin<'static>]>> {
        let mut all = Vec::new();
        for module in target.modules() {
            let is_users = target.user_code().owner(module.path(), None, None) == Owner::User;
            let Some(loaded) = is_users.then(|| target.load(module)).flatten() else { continue };
            let Some(section) = loaded.binary.gpu_code() else { continue };
            let read = || {
                let [start, end] = [section.start, section.end].map(|it| loaded.live(ElfAddr(it)));
                let images = fatbin::all_in(&target.memory, start..end)
                    .filter_map(|it| fatbin::unpack(&target.memory, it, LARGEST_PLAIN_MODULE));
                let mut bytes = 0;
                let images = images.take_while(|it| {
                    bytes += it.len();
                    bytes <= MOST_BYTES_OF_A_BINARY
                });
                images.map(|it| Cubin::new(it.leak())).collect()
            };
            all.push(self.known.entry(module.path().to_owned()).or_insert_with(read).clone());
        }
        all
    }

    /// `on_host` gives the places that the host's code has for the spot.
    pub fn meaning(
        &mut self,
        target: &Target,
        spot: &Spot,
        on_host: impl FnOnce() -> Vec<Location>,
    ) -> Result<Meaning, Refusal> {
        let all = self.cubins(target);
        if all.is_empty() {
            return Ok(Meaning::default());
        }
        let on_host = on_host();
        let cubins = || all.iter().flat_map(|it| it.iter());
        let is_kernel =
            |name: &str| cubins().any(|it| places::functions_called(it, name).iter().any(|it| it.is_kernel));
        // The host has a function of a kernel's name, and on its lines, which only launches it.
        let stands_in = |it: &Location| {
            it.function.as_deref().is_some_and(|name| name.starts_with("__device_stub_") || is_kernel(name))
        };
        let only_stands_in = !on_host.is_empty() && on_host.iter().all(stands_in);
        let place = Location { module: Some(MODULE_NAME.into()), ..Location::default() };
        match spot {
            Spot::Line { file, line } => {
                let is_on_host = on_host.iter().any(|it| it.line == Some(*line) && !stands_in(it));
                match cubins()
                    .filter_map(|it| places::line_with_code(it, file, *line))
                    .min_by_key(|it| it.line)
                {
                    Some(start) if start.line == *line || !is_on_host => {
                        let place =
                            Location { file: Some(start.file.into()), line: Some(start.line), ..place };
                        Ok(Meaning { place: Some(place), is_not_on_host: !is_on_host })
                    }
                    None if only_stands_in && !cubins().any(|it| it.lines().names_a_file(file)) => {
                        Err(Refusal::because(format!(
                            "{spot} is in GPU code that has no lines; compile it with `nvcc -g -G`, or stop \
                             at the first instruction of a kernel, with `break KERNEL`"
                        )))
                    }
                    _ => Ok(Meaning::default()),
                }
            }
            Spot::Function { name, .. } => {
                let is_there = cubins().any(|it| {
                    !places::functions_called(it, name).is_empty() || on_host.is_empty() && it.mentions(name)
                });
                let place = is_there.then(|| Location { function: Some(name.clone()), ..place });
                Ok(Meaning { place, is_not_on_host: is_there && is_kernel(name) })
            }
            _ => Ok(Meaning::default()),
        }
    }
}
