//! Finds the entries that `-gsplit-dwarf` has moved into a `.dwo` file or a `.dwp` package.

use std::path::{Path, PathBuf};

use gimli::{DwarfPackage, LittleEndian, SectionId};

use super::file::{self, DwarfFile};
use super::{DebugInfo, Unit};
use crate::Reader;
use crate::elf::image::Image;

fn open_package(binary: &Path) -> Option<DwarfPackage<Reader>> {
    let mut path = binary.as_os_str().to_owned();
    path.push(".dwp");
    let image = Image::open(Path::new(&path))?;
    let section = |id: SectionId| Ok::<_, gimli::Error>(file::section(image, id.dwo_name()));
    DwarfPackage::load(section, Reader::new(&[], LittleEndian)).ok()
}

fn unit_in(dwarf: gimli::Dwarf<Reader>, skeleton: &'static Unit) -> Option<&'static Unit> {
    let file = DwarfFile::new(dwarf, None);
    let mut units = file.unit_offsets().iter().filter_map(|&offset| file.parse_unit(offset));
    // Another id means that the file has been compiled again since the binary was linked.
    let mut raw = units.find(|unit| unit.dwo_id == skeleton.raw.dwo_id)?;
    raw.copy_relocated_attributes(&skeleton.raw);
    Some(Unit::new(file, raw, Some(skeleton)))
}

pub fn load(info: &DebugInfo, skeleton: &'static Unit) -> Option<&'static Unit> {
    let (id, parent) = (skeleton.raw.dwo_id?, &info.file.dwarf);
    let package = info.package.get_or_init(|| open_package(&info.binary_path));
    if let Some(dwarf) = package.as_ref().and_then(|package| package.find_cu(id, parent).ok()?) {
        return unit_in(dwarf, skeleton);
    }
    let name = PathBuf::from(skeleton.string(skeleton.raw.dwo_name().ok()??)?);
    let places =
        [Path::new(&skeleton.folder()).join(&name), info.binary_path.with_file_name(name.file_name()?)];
    let found = places.iter().filter_map(|path| Image::open(path)).find_map(|image| {
        let mut dwarf = file::sections(image, SectionId::dwo_name);
        dwarf.make_dwo(parent);
        unit_in(dwarf, skeleton)
    });
    if found.is_none() {
        let path = places[0].display();
        let problem =
            format!("{path} is missing or from another build, so inlined calls and variables are unknown");
        info.problems.borrow_mut().insert(problem);
    }
    found
}
