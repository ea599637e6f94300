//! The C++ exception that a thread is handling. `std::terminate` counts as a handler, so this is
//! also the one that nothing caught.

use rankscope_inspect::abi::THREAD_KEYS;
use rankscope_inspect::target::Loaded;
use rankscope_model::end::Thrown;
use rankscope_model::units::file_name;

use crate::record::INCOMPLETE;
use crate::types::Type;
use crate::value::Place;
use crate::{Scope, Value};

/// How the runtimes sign their exceptions: `GNUCC++` and `CLNGC++`. A last byte of 1 marks a rethrown one.
const SIGNATURES: [u64; 2] = [0x474e_5543_432b_2b00, 0x434c_4e47_432b_2b00];
/// From the signature to the thrown object, and from that back to the pointer to its type.
const SIGNATURE_TO_OBJECT: u64 = 32;
const OBJECT_TO_TYPE: i64 = -112;
/// The thread-locals of the runtimes are a few words; stripped ones do not say which word is which.
const WORDS_TRIED: u64 = 8;
const MOST_BASES: usize = 16;

impl Scope<'_> {
    /// The thrown object, if `header` is the runtime's record of an exception.
    fn thrown_object(&self, header: u64) -> Option<u64> {
        // libc++abi's record has two more words at its start.
        [80, 96].into_iter().find_map(|offset| {
            let signature = self.word_at(header, offset).ok().filter(|it| SIGNATURES.contains(&(it & !1)))?;
            match signature & 1 {
                0 => header.checked_add(offset as u64 + SIGNATURE_TO_OBJECT),
                _ => self.word_at(header, if offset == 80 { 0 } else { 8 }).ok(),
            }
        })
    }

    fn caught_in(&self, loaded: Loaded, is_runtime: bool) -> Option<u64> {
        let names = [
            "_ZZN12_GLOBAL__N_110get_globalEvE6global",
            "_ZZN10__cxxabiv112_GLOBAL__N_19__globalsEvE10eh_globals",
        ];
        let named = names.iter().filter_map(|name| Some(loaded.binary.symbol_named(name)?.address.0));
        let mut offsets = named.chain((0..WORDS_TRIED).map(|word| 8 * word).filter(|_| is_runtime));
        let scope = self.outside_frames(loaded);
        offsets.find_map(|offset| self.thrown_object(self.word_at(scope.thread_local(offset).ok()?, 0).ok()?))
    }

    /// libc++abi may keep its pointer with `pthread_setspecific`, which glibc stores near the thread pointer.
    fn caught_by_key(&self) -> Option<u64> {
        THREAD_KEYS.step_by(8).find_map(|offset| {
            let globals = self.word_at(self.thread.thread_pointer?, offset).ok().filter(|&it| it != 0)?;
            self.thrown_object(self.word_at(globals, 0).ok()?)
        })
    }

    /// `what()` of the standard's two families, which keep the text after the vtable pointer.
    fn message(&self, object: u64, mut info: u64) -> Option<String> {
        for _ in 0..MOST_BASES {
            if matches!(self.type_info_name(info)?.as_str(), "std::runtime_error" | "std::logic_error") {
                let (bytes, _) = self.terminated(&Place::Memory(self.word_at(object, 8).ok()?), 2048).ok()?;
                return Some(String::from_utf8_lossy(&bytes).into_owned());
            }
            // Only the description of a class with a single base names that base here.
            let kind = self.word_at(self.word_at(info, 0).ok()?, -8).ok()?;
            self.type_info_name(kind).filter(|name| name.ends_with("__si_class_type_info"))?;
            info = self.word_at(info, 16).ok()?;
        }
        None
    }

    /// The dynamic type and the message of an object whose class only the C++ library's debug info has.
    pub(crate) fn undescribed(&self, value: &Value) -> Option<(String, Option<String>)> {
        let Type::Record(die) = value.ty else { return None };
        let object = value.address().filter(|_| self.record(die).is_err_and(|why| why == INCOMPLETE))?;
        let table = self.word_at(object, 0).ok()?;
        let info = self.word_at(table, -8).ok()?;
        let kind = self.word_at(self.word_at(info, 0).ok()?, -8).ok()?;
        self.type_info_name(kind).filter(|name| name.ends_with("class_type_info"))?;
        Some((self.type_info_name(info)?, self.message(object, info)))
    }

    pub fn current_exception(&self) -> Option<Thrown> {
        let is_runtime =
            |path: &str| ["libstdc++", "libc++abi"].iter().any(|name| file_name(path).starts_with(name));
        let runtimes = self.target.modules().iter().filter(|module| is_runtime(module.path()));
        let in_library =
            runtimes.filter_map(|module| self.target.load(module)).find_map(|it| self.caught_in(it, true));
        let object = in_library.or_else(|| self.caught_in(self.target.executable()?, false));
        let object = object.or_else(|| self.caught_by_key())?;
        let info = self.word_at(object, OBJECT_TO_TYPE).ok()?;
        Some(Thrown {
            type_name: self.type_info_name(info)?,
            message: self.message(object, info),
            ..Thrown::default()
        })
    }
}
